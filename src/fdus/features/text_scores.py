"""Three features from a text: two linear SVM scores of its n-grams, and its log n-gram count."""

import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from fdus.data.splits.inner import InnerSplits
from fdus.features.base import EncodedRows, FeatureGroup, OnnxCellsLike, SchemaLike, TextCellsLike
from fdus.features.linear_svm import (
    SIMD_LANE_COUNT,
    allocate_aligned_table,
    compute_column_sums,
    compute_row_sums,
    fit_sparse_svms,
)
from fdus.features.ngrams import N_BUCKETS, Ngrams, attribute_to_words
from fdus.features.out_of_fold import (
    assign_fold_models,
    fit_standardisation,
    is_informative,
    jitter_duplicate_scores,
)
from fdus.utils.jit import compile_kernel
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

TEXT_MODEL_COUNT = SIMD_LANE_COUNT // 2  # Each of the two scores uses half of the lanes.
SVM_C = 0.25  # Rare or noisy labels do better with 0.15, and clean labels with 0.4.
ADDITIVE_SMOOTHING = 0.4  # Added to an n-gram's row count in each class.
# Added to a text's n-gram count, so that a single word cannot score as high as a long text.
LENGTH_PSEUDOCOUNT = 20
MAX_TEXT_PARAMETER = 1e8  # Bounds the magnitude of each value in a model file.


@dataclass(frozen=True)
class TextScores(FeatureGroup):
    """The two SVM scores and the log n-gram count of one text column, standardised.

    A score is the sum of the `weights` of the text's buckets, divided by
    `sqrt(n-gram count + LENGTH_PSEUDOCOUNT)`. The first SVM scales n-grams by their log-count ratio
    (Wang and Manning, 2012), and the second by their inverse document frequency. Both scores are
    NaN for an empty text.
    """

    kind = "text_scores"
    column_index: int
    buckets: np.ndarray  # (n_buckets,)
    weights: np.ndarray  # (n_buckets, 2)
    center: np.ndarray  # (3,)
    scale: np.ndarray  # (3,)

    @staticmethod
    def fit(
        column_index: int,
        texts: TextCellsLike,
        y: np.ndarray,
        weight: np.ndarray,
        splits: InnerSplits,
    ) -> tuple[TextScores, np.ndarray]:
        """Return the fitted group, and its out-of-fold features of shape (n_rows, 3)."""
        ngram_counts, (buckets, rows) = texts.ngrams.counts, texts.shared_ngrams
        has_text, row_scale = ngram_counts > 1, (ngram_counts + LENGTH_PSEUDOCOUNT) ** -0.5
        model_weights, model_indices = assign_fold_models(y, weight, splits, TEXT_MODEL_COUNT)
        model_weights *= has_text[:, None]
        prior_variance = _compute_prior_variances(rows, len(buckets), y, model_weights)
        cost = SVM_C * np.tile(model_weights, 2)
        coef, intercept = fit_sparse_svms(rows, row_scale, y, cost, prior_variance)

        lane_scores = compute_row_sums(rows, coef) * row_scale[:, None] + intercept
        out_of_fold_lanes = np.column_stack([model_indices, model_indices + TEXT_MODEL_COUNT])
        scores = np.take_along_axis(lane_scores, out_of_fold_lanes, axis=1)
        values = np.column_stack([scores, np.log(ngram_counts)])
        center, scale = fit_standardisation(values[has_text])
        scale[:2] *= is_informative(scores[has_text], y[has_text], weight[has_text])
        values[~has_text, :2] = np.nan
        jitter_duplicate_scores(values[:, :2], texts.compute_digests())

        final_lanes = np.s_[TEXT_MODEL_COUNT - 1 :: TEXT_MODEL_COUNT]  # Trained on all rows.
        nonzero = np.flatnonzero((coef[:, TEXT_MODEL_COUNT - 1] != 0) | (coef[:, -1] != 0))
        nonzero = nonzero if scale[:2].any() else nonzero[:0]  # Store no n-gram without signal.
        # Sorted by bucket, because the order of occurrence would reveal the training texts.
        nonzero = nonzero[np.argsort(buckets[nonzero])]
        final_center = center - np.append(intercept[final_lanes], 0)
        group = TextScores(
            column_index, buckets[nonzero], coef[:, final_lanes][nonzero], final_center, scale
        )
        return group, (values - center) * scale

    @property
    def source_columns(self) -> list[tuple[int, ...]]:
        return [(self.column_index,)] * 3

    @cached_property
    def _dense_weights(self) -> np.ndarray:
        dense_weights = np.zeros((N_BUCKETS, 2), np.float32)
        dense_weights[self.buckets] = self.weights
        return dense_weights

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_dense_weights"}

    def transform_into(self, encoded: EncodedRows, out: np.ndarray, feature_offset: int) -> None:
        ngrams = cast(TextCellsLike, encoded.objects[self.column_index]).ngrams
        ngram_counts, values = ngrams.counts, np.empty((len(out), 3))
        _sum_ngram_weights(ngrams.buckets, ngrams.row_offsets, self._dense_weights, values)
        row_scale = np.where(ngram_counts > 1, (ngram_counts + LENGTH_PSEUDOCOUNT) ** -0.5, np.nan)
        values[:, :2] *= row_scale[:, None]
        values[:, 2] = np.log(ngram_counts)
        out[:, feature_offset : feature_offset + 3] = (values - self.center) * self.scale

    def compute_word_contributions(
        self, texts: list[str], ngram_counts: np.ndarray
    ) -> list[dict[str, float]]:
        """Return, for each text, each word's contribution to the mean of the two scaled scores."""
        weights, results = self._dense_weights @ (self.scale[:2] / 2), []
        for text, ngram_count in zip(texts, ngram_counts, strict=True):
            contributions: dict[str, float] = {}
            for word, word_weight in zip(*attribute_to_words(text, weights), strict=True):
                if unicodedata.category(word[0]).startswith("P") and word not in "!?":
                    continue  # Other punctuation is not a useful explanation.
                contribution = float(word_weight * (ngram_count + LENGTH_PSEUDOCOUNT) ** -0.5)
                contributions[word.lower()] = contributions.get(word.lower(), 0) + contribution
            results.append({word: total for word, total in contributions.items() if total})
        return results

    def store(self) -> dict[str, Any]:
        return {
            "slot": self.column_index,
            "buckets": self.buckets,
            "weights": self.weights,
            "center": self.center,
            "scale": self.scale,
        }

    @classmethod
    def load(cls, record: Record, schema: SchemaLike) -> TextScores:
        column_index = record.get_count("slot", len(schema.input_indices) - 1)
        column = schema.columns[schema.input_indices[column_index]]
        record.check_field(column.kind == "text", "slot", "be the index of a text column")
        buckets = record.array("buckets", "uint32", low=1, high=N_BUCKETS - 1)
        weights = record.array(
            "weights", "float32", (len(buckets), 2), -MAX_TEXT_PARAMETER, MAX_TEXT_PARAMETER
        )
        center = record.array("center", "float64", (3,), -MAX_TEXT_PARAMETER, MAX_TEXT_PARAMETER)
        scale = record.array("scale", "float64", (3,), 0, MAX_TEXT_PARAMETER)
        return TextScores(column_index, buckets, weights, center, scale)

    def export(self, graph: Graph, inputs: EncodedRows[OnnxCellsLike]) -> str:
        ngrams = inputs.objects[self.column_index].ngrams
        assert ngrams is not None
        rows, buckets, n_rows = ngrams
        # Row 0 of the table is for unseen buckets, and row 1 for bucket 0, which is not an n-gram.
        # The third column counts the n-grams.
        table = np.vstack([np.zeros((2, 2)), self.weights])
        table = np.column_stack([table, np.arange(len(table)) != 1]).astype(np.float32)
        table_indices = graph(
            "LabelEncoder",
            buckets,
            keys_int64s=[0, *self.buckets.tolist()],
            values_int64s=list(range(1, len(table))),
            default_int64=0,
        )
        terms = graph.add_cast(graph("Gather", table, table_indices), float)
        zeros = graph("Expand", 0.0, graph("Concat", n_rows, [3], axis=0))
        row_indices = graph("Expand", graph("Unsqueeze", rows, [1]), [1, 3])
        sums = graph("ScatterElements", zeros, row_indices, terms, reduction="add")
        ngram_counts = graph("Gather", sums, [2], axis=1)
        norms = graph("Sqrt", graph("Add", ngram_counts, float(LENGTH_PSEUDOCOUNT)))
        norms = graph("Where", graph("Greater", ngram_counts, 1.0), norms, np.nan)
        scores = graph("Div", graph("Gather", sums, [0, 1], axis=1), norms)
        values = graph("Concat", scores, graph("Log", ngram_counts), axis=1)
        return graph("Mul", graph("Sub", values, self.center), self.scale)


def _compute_prior_variances(
    rows: Ngrams, n_features: int, y: np.ndarray, model_weights: np.ndarray
) -> np.ndarray:
    """Return the prior variance of each n-gram's coefficient, of shape (n_features, n_lanes).

    The first half of the lanes have each model's squared log-count ratio between the classes, and
    the second half have the squared inverse document frequency.
    """
    class_weights = np.hstack([model_weights * y[:, None], model_weights * ~y[:, None]])
    counts = compute_column_sums(rows, class_weights, n_features)
    variance = allocate_aligned_table(n_features)
    n_rows = np.float32(len(y) + 1)
    document_frequency = np.minimum(counts[:, TEXT_MODEL_COUNT - 1] + counts[:, -1], n_rows)
    idf = np.log(n_rows / (document_frequency + 1)) + 1
    total_smoothing = np.float32(ADDITIVE_SMOOTHING * n_features + 1e-9)
    class_totals = rows.counts.astype(np.float32) @ class_weights + total_smoothing
    counts += ADDITIVE_SMOOTHING
    counts /= class_totals
    np.log(counts, out=counts)
    variance[:, :TEXT_MODEL_COUNT] = counts[:, :TEXT_MODEL_COUNT] - counts[:, TEXT_MODEL_COUNT:]
    variance[:, TEXT_MODEL_COUNT:] = idf[:, None]
    return np.square(variance, out=variance)


@compile_kernel
def _sum_ngram_weights(
    buckets: np.ndarray, row_offsets: np.ndarray, dense_weights: np.ndarray, out: np.ndarray
) -> None:
    """Write to `out[:, :2]` the sums of `dense_weights` (N_BUCKETS, 2) over each row's buckets."""
    for row in range(len(out)):
        count_ratio_score = idf_score = 0.0
        for i in range(row_offsets[row], row_offsets[row + 1]):
            bucket = buckets[np.uint64(i)]
            count_ratio_score += dense_weights[bucket, 0]
            idf_score += dense_weights[bucket, 1]
        out[row, 0], out[row, 1] = count_ratio_score, idf_score
