"""The kernel SVM member of saved models. It scores, explains and exports, but is never trained."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdus.members.base import MAX_STORED_UNITS, MAX_STORED_WEIGHT, Member
from fdus.members.mlp import export_soft_clip
from fdus.members.mlp_kernels import soft_clip_features
from fdus.utils.jit import compile_vector_kernel
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(4)
_MAX_KERNEL_MATRIX_CELLS = 100_000  # Kernel values in memory at a time.


@dataclass(frozen=True)
class KernelSVM(Member):
    """An SVM whose score is `bias` plus the sum over the landmarks of `coef / (1 + d²)²`.

    `d` is the distance from the landmark to the row, after the row is soft-clipped as for the MLP
    and multiplied by `scale`.
    """

    kind = "radial"
    scale: float
    landmarks: np.ndarray  # (n_features, n_landmarks)
    coef: np.ndarray  # (n_landmarks,)
    bias: float

    def score(self, X: np.ndarray) -> np.ndarray:
        out = np.empty(len(X))
        chunk_size = _MAX_KERNEL_MATRIX_CELLS // sum(self.landmarks.shape) + 1
        for start in range(0, len(X), chunk_size):
            chunk = slice(start, start + chunk_size)
            points = _preprocess_features(X[chunk]) * self.scale
            kernel_matrix = compute_kernel_matrix(points, self.landmarks)
            out[chunk] = np.einsum("ij,j->i", kernel_matrix, self.coef)
        return out + self.bias

    def contributions(self, X: np.ndarray) -> tuple[np.ndarray, float]:
        """Return integrated gradients (Sundararajan et al., 2017) from a baseline at the medians.

        Nearby landmarks have large coefficients that cancel, so their terms cannot be attributed
        separately.
        """
        points, contributions = _preprocess_features(X) * self.scale, np.zeros(X.shape)
        for alpha, weight in zip((_QUADRATURE_NODES + 1) / 2, _QUADRATURE_WEIGHTS / 2, strict=True):
            kernel_matrix = compute_kernel_matrix(alpha * points, self.landmarks)
            slopes = -4 * weight * self.coef * kernel_matrix * np.sqrt(kernel_matrix)
            gradient = alpha * points * slopes.sum(axis=1)[:, None] - slopes @ self.landmarks.T
            contributions += points * gradient
        baseline = float(self.score(np.zeros((1, X.shape[1]), np.float32))[0])
        # The small quadrature error is divided among the features by magnitude.
        error = self.score(X) - baseline - contributions.sum(axis=1)
        relative_error = error / (abs(contributions).sum(axis=1) + 1e-300)
        return contributions + abs(contributions) * relative_error[:, None], baseline

    def store(self) -> dict[str, Any]:
        return {
            "scale": self.scale,
            "anchors": self.landmarks,
            "heights": self.coef,
            "bias": self.bias,
        }

    @classmethod
    def load(cls, record: Record, feature_count: int) -> KernelSVM:
        landmarks = record.array(
            "anchors", "float64", (feature_count, None), -MAX_STORED_WEIGHT, MAX_STORED_WEIGHT
        )
        record.check_field(
            landmarks.shape[1] <= MAX_STORED_UNITS,
            "anchors",
            f"have at most {MAX_STORED_UNITS} columns",
        )
        coef = record.array(
            "heights", "float64", landmarks.shape[1:], -MAX_STORED_WEIGHT, MAX_STORED_WEIGHT
        )
        for key in ("scale", "bias"):
            record.check_field(
                abs(record.get_number(key)) <= MAX_STORED_WEIGHT,
                key,
                f"be within ±{MAX_STORED_WEIGHT:g}",
            )
        return KernelSVM(record.get_number("scale"), landmarks, coef, record.get_number("bias"))

    def export(self, graph: Graph, X: str) -> str:
        points = graph("Mul", export_soft_clip(graph, X), self.scale)
        # For a point x and a landmark z, 1 + d² is |x|² - 2 x·z + (1 + |z|²).
        cross_terms = graph("MatMul", points, -2 * self.landmarks)
        point_terms = graph("Add", graph("ReduceSumSquare", points, [1]), cross_terms)
        divisor = graph("Add", point_terms, 1 + (self.landmarks**2).sum(axis=0))
        kernel_matrix = graph("Div", 1.0, graph("Mul", divisor, divisor))
        return graph("Add", graph("MatMul", kernel_matrix, self.coef[:, None]), self.bias)


def _preprocess_features(X: np.ndarray) -> np.ndarray:
    return soft_clip_features(X).astype(np.float64)


def compute_kernel_matrix(points: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Return the rational quadratic kernel `1 / (1 + d²)²`, of shape (n_rows, n_landmarks).

    It is as accurate as an RBF kernel, and needs no exponential.
    """
    out = np.ones((len(points), landmarks.shape[1]))
    _fill_kernel_matrix(points, landmarks, out)
    return out


@compile_vector_kernel
def _fill_kernel_matrix(points: np.ndarray, landmarks: np.ndarray, out: np.ndarray) -> None:
    """Write the kernel matrix to `out` (n_rows, n_landmarks), which must be all ones.

    `points` is (n_rows, n_features), and `landmarks` is (n_features, n_landmarks).
    """
    for row in range(len(points)):
        sums = out[row]
        for j in range(len(landmarks)):
            x, coordinates = points[row, j], landmarks[j]
            for i in range(len(sums)):
                sums[i] += (x - coordinates[i]) * (x - coordinates[i])
        for i in range(len(sums)):
            sums[i] = 1 / (sums[i] * sums[i])
