"""The search for feature crosses and integer codes that explain a pilot model's residuals."""

from collections.abc import Iterable, Iterator

import numpy as np

from fdus.boundary.pilot_model import PilotModel
from fdus.features.target_encoding import CrossHasher, CrossTerm, FeatureCross
from fdus.model.training import MAX_ONE_HOT_LEVELS
from fdus.utils.jit import compile_kernel

MAX_CROSS_TERMS = 12  # Of categories, and of integer columns. Candidates grow quadratically.
N_PARENT_TERMS = 6  # Every initial two-term cross contains one of this many highest-gain terms.
MAX_CROSS_LENGTH = 3  # Longer crosses have too few rows per level.
MAX_CROSS_CANDIDATES = 40  # Candidates kept from one selection step to the next.
MIN_FIRST_CROSS_Z_SCORE = 3.7  # The best of some hundreds of noise candidates rarely reaches it.
# The minimum z-score of later crosses, and the maximum number of crosses. Each cross costs one
# lookup per scored row.
LATER_CROSS_LIMITS = (2.7, 8)
# These limits apply instead if high-cardinality columns give this fraction of the pilot model's
# gain. They are then the only signal, and weak crosses add up.
HIGH_CARDINALITY_CROSS_LIMITS = (1.5, 16)
MIN_HIGH_CARDINALITY_GAIN_FRACTION = 0.9
# For a cross that would store the levels of a column that has no signal by itself. Each pair of
# rows enters the statistic twice, so on noise its standard deviation is up to sqrt(2).
MIN_UNSUPPORTED_CROSS_Z_SCORE = MIN_FIRST_CROSS_Z_SCORE * 2**0.5


def choose_crosses(pilot_model: PilotModel, effort: float) -> list[FeatureCross]:
    """Return crosses chosen by forward selection, with a score test of out-of-fold encodings.

    The candidates are the integer columns with repeated values, the highest-gain categorical and
    integer columns crossed with one more term, and each selected cross with one more term.
    """
    columns, ranked_indices = pilot_model.training_set.columns, pilot_model.rank_columns()
    category_indices = [index for index in ranked_indices if columns[index].n_levels]
    integer_indices = list(_iter_repeating_integer_columns(pilot_model, ranked_indices))
    category_terms = [CrossTerm(index) for index in category_indices[:MAX_CROSS_TERMS]]
    integer_terms = [CrossTerm(index) for index in integer_indices[:MAX_CROSS_TERMS]]
    if not category_terms and not integer_terms:
        return []
    threshold_terms = pilot_model.find_best_splits(MAX_CROSS_TERMS // 2)
    terms = category_terms + integer_terms + threshold_terms
    gains, column_ranks = pilot_model.compute_column_gains(), pilot_model.training_set.column_ranks

    def extend_cross(cross: FeatureCross) -> list[FeatureCross]:
        used_indices = {term.column_index for term in cross}
        new_terms = [term for term in terms if term.column_index not in used_indices]
        return [
            tuple(sorted((*cross, term), key=lambda term: column_ranks[term.column_index]))
            for term in new_terms
            if len(cross) < MAX_CROSS_LENGTH
        ]

    selection = _ForwardSelection(
        pilot_model, terms, [(term,) for term in category_terms + threshold_terms]
    )
    ranked_terms = sorted(
        category_terms + integer_terms, key=lambda term: -gains[term.column_index]
    )
    parent_terms = ranked_terms[: round(N_PARENT_TERMS * effort**0.5)]
    selection.add_candidates([(term,) for term in integer_terms])
    selection.add_candidates(cross for term in parent_terms for cross in extend_cross((term,)))
    high_cardinality_terms = integer_terms + [
        term for term in category_terms if columns[term.column_index].n_levels > MAX_ONE_HOT_LEVELS
    ]
    high_cardinality_gain = sum(gains[term.column_index] for term in high_cardinality_terms)
    is_high_cardinality = high_cardinality_gain > MIN_HIGH_CARDINALITY_GAIN_FRACTION * gains.sum()
    min_later_z_score, max_count = (
        HIGH_CARDINALITY_CROSS_LIMITS if is_high_cardinality else LATER_CROSS_LIMITS
    )
    selected: list[FeatureCross] = []
    level_tests = pilot_model.training_set.make_level_tests(pilot_model.y)
    while len(selected) < max_count * effort**0.25:
        cross, z_score = selection.find_best_candidate()
        if cross is None or z_score < (min_later_z_score if selected else MIN_FIRST_CROSS_Z_SCORE):
            break
        if z_score < MIN_UNSUPPORTED_CROSS_Z_SCORE and not level_tests.supports_cross(cross):
            selection.discard_best_candidate()
            continue
        selected.append(cross)
        selection.accept_candidate(cross)
        selection.add_candidates(extend_cross(cross))
    return selected


def _iter_repeating_integer_columns(
    pilot_model: PilotModel, column_indices: list[int]
) -> Iterator[int]:
    """Yield the indices of integer columns with repeats, and too many values for a few splits."""
    training_set = pilot_model.training_set
    sampled_values = training_set.encoded.values[:: len(pilot_model.y) // 2000 + 1]
    for column_index in column_indices:
        if training_set.columns[column_index].is_integer_valued:
            values = sampled_values[:, column_index][np.isfinite(sampled_values[:, column_index])]
            if 4 < len(np.unique(values)) < len(values):
                yield column_index


class _ForwardSelection:
    """The state of a forward selection of crosses of `terms`, on the pilot model's rows.

    A candidate has two vectors: its target encoding and its frequency encoding, each scaled by the
    square root of the Hessian. These and the residual are kept orthogonal to an intercept, the
    pilot model's log odds, `existing_crosses` and the accepted candidates.
    """

    def __init__(
        self, pilot_model: PilotModel, terms: list[CrossTerm], existing_crosses: list[FeatureCross]
    ) -> None:
        training_set = pilot_model.training_set
        weight, splits = training_set.sample.weight, training_set.splits
        order = np.argsort(splits.fold[pilot_model.rows], kind="stable")
        self._rows, self._y = pilot_model.rows[order], pilot_model.y.astype(np.uint8)
        self._fold_offsets = np.searchsorted(splits.fold[self._rows], np.arange(splits.n_folds + 1))
        class_totals = np.bincount(self._y, weight)
        self._class_weight = (class_totals / class_totals.min()).astype(np.float32)
        self._balanced_weight = (weight / self._class_weight[self._y]).astype(np.float32)
        self._hash_table = np.zeros((1 << (2 * len(weight)).bit_length(), 2), np.float32)
        hasher = CrossHasher.from_crosses([(term,) for term in terms])
        keys = hasher.compute_keys(training_set.encoded)
        self._hashes = dict(zip(terms, _hash_keys(keys), strict=True))

        g, h = (values[order] for values in pilot_model.compute_gradients())
        self._sqrt_hessian = np.sqrt(h + 1e-12).astype(np.float32)
        self._residual = (g / self._sqrt_hessian).astype(np.float32)
        self._basis = np.empty((0, len(order)), np.float32)
        self._candidates: list[FeatureCross] = []
        self._candidate_vectors = np.empty((0, len(order)), np.float32)
        self._seen_crosses = set(existing_crosses)
        log_odds = pilot_model.log_odds[order].astype(np.float32)
        existing_vectors = self._encode_crosses(existing_crosses)
        self._project_out(
            np.vstack([self._sqrt_hessian, self._sqrt_hessian * log_odds, existing_vectors])
        )

    def add_candidates(self, crosses: Iterable[FeatureCross]) -> None:
        new_crosses = [cross for cross in dict.fromkeys(crosses) if cross not in self._seen_crosses]
        self._seen_crosses.update(new_crosses)
        self._candidates += new_crosses
        vectors = self._encode_crosses(new_crosses)
        self._candidate_vectors = np.vstack(
            [self._candidate_vectors, vectors - vectors @ self._basis.T @ self._basis]
        )

    def find_best_candidate(self) -> tuple[FeatureCross | None, float]:
        """Return the best candidate and its z-score. Keep only the best `MAX_CROSS_CANDIDATES`."""
        if not self._candidates:
            return None, 0.0
        vectors, residual = self._candidate_vectors, self._residual
        z_scores = (vectors @ residual / np.sqrt(vectors**2 @ residual**2 + 0.01)).reshape(-1, 2)
        # The test of the frequency encoding is two-sided: its effect may have either sign.
        z_scores = np.maximum(z_scores[:, 0], abs(z_scores[:, 1]))
        kept = np.argsort(-z_scores, kind="stable")[:MAX_CROSS_CANDIDATES]
        self._candidates = [self._candidates[i] for i in kept]
        vector_pairs = vectors.reshape(len(z_scores), 2, -1)
        self._candidate_vectors = vector_pairs[kept].reshape(2 * len(kept), -1)
        return self._candidates[0], float(z_scores[kept[0]])

    def discard_best_candidate(self) -> None:
        self._candidates, self._candidate_vectors = (
            self._candidates[1:],
            self._candidate_vectors[2:],
        )

    def accept_candidate(self, cross: FeatureCross) -> None:
        offset = 2 * self._candidates.index(cross)
        self._project_out(self._candidate_vectors[offset : offset + 2])

    def _project_out(self, vectors: np.ndarray) -> None:
        """Remove the span of `vectors` from the residual and from every candidate."""
        eigenvalues, eigenvectors = np.linalg.eigh(vectors.astype(np.float64) @ vectors.T)
        is_nonzero = eigenvalues > 1e-2
        whitening = (eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero])).T
        basis = whitening.astype(np.float32) @ vectors
        self._basis = np.vstack([self._basis, basis])
        self._residual -= basis @ self._residual @ basis
        self._candidate_vectors = (
            self._candidate_vectors - self._candidate_vectors @ basis.T @ basis
        )

    def _encode_crosses(self, crosses: list[FeatureCross]) -> np.ndarray:
        """Return the two scaled vectors of each cross, of shape (2 * len(crosses), n_rows)."""
        encodings = np.empty((len(crosses), 2, len(self._rows)), np.float32)
        for cross, encoding_pair in zip(crosses, encodings, strict=True):
            hashes = sum(self._hashes[term] for term in cross)
            encode_out_of_fold(
                hashes,
                self._y,
                self._balanced_weight,
                self._class_weight,
                self._rows,
                self._fold_offsets,
                self._hash_table,
                encoding_pair,
            )
        return encodings.reshape(-1, len(self._rows)) * self._sqrt_hessian


def _hash_keys(keys: np.ndarray) -> np.ndarray:
    """Return uint32 hashes of `keys`, whose sums rarely collide in their low bits."""
    bits = keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return ((bits ^ bits >> 29) * np.uint64(0xBF58476D1CE4E5B9) >> 32).astype(np.uint32)


@compile_kernel
def encode_out_of_fold(
    hashes: np.ndarray,
    y: np.ndarray,
    balanced_weight: np.ndarray,
    class_weight: np.ndarray,
    rows: np.ndarray,
    fold_offsets: np.ndarray,
    hash_table: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out`, of shape (2, len(rows)), with approximate target and frequency encodings.

    Fold `k` is `rows[fold_offsets[k]:fold_offsets[k + 1]]`, and is encoded from all other rows of
    `hashes`. A row's weight is its `balanced_weight` times its `class_weight`. `hash_table` is a
    buffer of shape (a power of two, 2), which is all zeros before and after the call.
    """
    mask = np.uint32(len(hash_table) - 1)
    for i in range(len(hashes)):
        hash_table[hashes[i] & mask, y[i]] += balanced_weight[i]
    for fold in range(len(fold_offsets) - 1):
        for i in range(fold_offsets[fold], fold_offsets[fold + 1]):
            row = np.uint64(rows[i])
            hash_table[hashes[row] & mask, y[row]] -= balanced_weight[row]
        for i in range(fold_offsets[fold], fold_offsets[fold + 1]):
            bucket = hashes[np.uint64(rows[i])] & mask
            negative, positive = hash_table[bucket, 0], hash_table[bucket, 1]
            level_weight = negative * class_weight[0] + positive * class_weight[1]
            out[0, np.uint64(i)] = (positive - negative) / (positive + negative + np.float32(1))
            out[1, np.uint64(i)] = level_weight / (abs(level_weight) + np.float32(5))
        for i in range(fold_offsets[fold], fold_offsets[fold + 1]):
            row = np.uint64(rows[i])
            hash_table[hashes[row] & mask, y[row]] += balanced_weight[row]
    for bucket in range(len(hash_table)):
        hash_table[bucket, 0] = hash_table[bucket, 1] = 0
