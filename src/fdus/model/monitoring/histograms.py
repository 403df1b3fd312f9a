"""Weighted histograms and moments of a table, which are additive over its blocks."""

from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from fdus.model.monitoring.bins import N_HISTOGRAM_BINS
from fdus.utils.storage.records import Record

# The edges are at integer log odds, so they disclose nothing about the training rows.
PROBA_BIN_EDGES = 1 / (1 + np.exp(-np.arange(-9.0, 6.0)))
_MAX_STORED_SUM = 1e100  # So that products of the sums in a model file stay finite.


@dataclass(frozen=True)
class Histograms:
    """Weighted sums over sampled rows. `Histograms()` has no rows, and `+` merges two blocks.

    `proba` is a row's probability of any class other than the negative one. Without rows, the
    arrays are the scalar 0.
    """

    total_weight: float = 0.0  # The number of rows that the sample represents.
    squared_weight_sum: float = 0.0
    bin_counts: Any = 0.0  # Of shape (n_monitored, N_HISTOGRAM_BINS).
    proba_bin_counts: Any = 0.0  # Of shape (len(PROBA_BIN_EDGES) + 1,).
    proba_sum: float = 0.0
    squared_proba_sum: float = 0.0

    @staticmethod
    def from_bin_counts(
        bin_counts: np.ndarray, weight: np.ndarray, proba: np.ndarray, proba_weight: np.ndarray
    ) -> Histograms:
        """Return the histograms of rows with `weight`, and of `proba` with `proba_weight`.

        The two may be different samples of rows, if both weights have the same sum.
        """
        proba_bin_counts = np.bincount(
            PROBA_BIN_EDGES.searchsorted(proba), proba_weight, len(PROBA_BIN_EDGES) + 1
        )
        weighted_proba = proba_weight * proba
        return Histograms(
            weight.sum(),
            weight @ weight,
            bin_counts,
            proba_bin_counts,
            weighted_proba.sum(),
            weighted_proba @ proba,
        )

    def __add__(self, other: Histograms) -> Histograms:
        if not self.total_weight or not other.total_weight:
            return self if self.total_weight else other
        return Histograms(
            *(getattr(self, field.name) + getattr(other, field.name) for field in fields(self))
        )

    @property
    def effective_sample_size(self) -> float:
        """The size of an unweighted sample of equal precision (Kish's formula)."""
        return float(self.total_weight**2 / self.squared_weight_sum) if self.total_weight else 0.0

    @cached_property
    def bin_fractions(self) -> np.ndarray:
        return self.bin_counts / self.total_weight

    @property
    def proba_mean(self) -> float:
        return float(self.proba_sum / self.total_weight)

    @property
    def proba_variance(self) -> float:
        return max(float(self.squared_proba_sum / self.total_weight) - self.proba_mean**2, 0.0)

    def store(self) -> dict[str, Any]:
        sums = np.array(
            [self.total_weight, self.squared_weight_sum, self.proba_sum, self.squared_proba_sum]
        )
        return {"sums": sums, "counts": self.bin_counts, "risk_counts": self.proba_bin_counts}

    @staticmethod
    def load(record: Record, n_columns: int) -> Histograms:
        total_weight, squared_weight_sum, proba_sum, squared_proba_sum = record.array(
            "sums", "float64", (4,), 0, _MAX_STORED_SUM
        )
        upper_bound = 2 * total_weight
        is_valid = (
            min(total_weight, squared_weight_sum) > 1 / _MAX_STORED_SUM
            and max(proba_sum, squared_proba_sum) < upper_bound
        )
        record.check_field(is_valid, "sums", "be sums over a non-empty sample")
        bin_counts = record.array(
            "counts", "float64", (n_columns, N_HISTOGRAM_BINS), 0, upper_bound
        )
        proba_bin_counts = record.array(
            "risk_counts", "float64", (len(PROBA_BIN_EDGES) + 1,), 0, upper_bound
        )
        return Histograms(
            total_weight,
            squared_weight_sum,
            bin_counts,
            proba_bin_counts,
            proba_sum,
            squared_proba_sum,
        )


@lru_cache(maxsize=8)
def sample_spaced_indices(n_rows: int, size: int) -> np.ndarray:
    """Return at most `size` sorted row indices, one at random from each of `size` equal strata.

    The seed is fixed. Neither sorted nor periodic rows bias such a sample.
    """
    if size >= n_rows:
        return np.arange(n_rows)
    boundaries = np.arange(size + 1) * n_rows // size
    return np.random.default_rng(0).integers(boundaries[:-1], boundaries[1:])
