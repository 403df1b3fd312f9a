"""Free-text columns in any script, with features from n-grams and an optional encoder."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fdus.columns.base import Column, OnnxObjectCells
from fdus.columns.embedded import (
    EmbeddableColumn,
    ObjectCells,
    compute_non_missing_mask,
    get_column_option,
    has_few_levels,
    has_image_paths,
    sample_texts,
)
from fdus.columns.encoders.encoder import Encoder
from fdus.columns.options import ColumnOptions
from fdus.columns.summary import Summary
from fdus.data import cells as arrow
from fdus.data.rows import Rows
from fdus.data.splits.inner import InnerSplits
from fdus.features.base import EncodedRows, FeatureGroup, FeatureSet, ObjectCellsLike
from fdus.features.ngrams import Ngrams, count_words, export_ngrams, hash_ngrams, normalise_unicode
from fdus.features.text_scores import TextScores
from fdus.utils.messages import Message, Parameter
from fdus.utils.storage.graph import Graph

# Mean words per cell. Names of people and places have fewer than a phrase.
MIN_PHRASE_WORDS = 2.5
MIN_SENTENCE_WORDS = 5
MIN_HIGH_CARDINALITY = 20_000


class TextColumn(EmbeddableColumn):
    """A column of free text."""

    kind = "text"
    inference_order = 40

    @classmethod
    def recognise(cls, summary: Summary) -> bool:
        """Return whether the cells are phrases that seldom repeat, or many distinct sentences."""
        if summary.storage_types != {"text"} or has_few_levels(summary):
            return False
        word_counts = [count_words(text[:500]) for text in sample_texts(summary)]
        is_high_cardinality = summary.n_distinct >= min(summary.n_present / 5, MIN_HIGH_CARDINALITY)
        min_word_count = MIN_PHRASE_WORDS if is_high_cardinality else MIN_SENTENCE_WORDS
        return bool(word_counts and np.mean(word_counts) >= min_word_count)

    @classmethod
    def fit(cls, summary: Summary, options: ColumnOptions) -> Column:
        kind = get_column_option(summary.name, {**summary.read_options.types, **options.types})
        encoder_name = get_column_option(summary.name, options.encoders)
        has_images = "bytes" in summary.storage_types or has_image_paths(summary)
        # A column that only `encoders` names is declared as text, but may hold images.
        if kind == "image" or (encoder_name and not kind and has_images):
            return Column.kinds["image"].fit(summary, options)
        if summary.storage_types & {"bytes", "collection"}:
            types = Parameter("types", {summary.name: "image"})
            raise ValueError(
                Message(
                    t"Column {summary.name!r} holds bytes or collections, not text. Decode or join "
                    t"them or, if they are images, pass {types}."
                )
            )
        encoder = None if encoder_name is None else Encoder.from_name(encoder_name)
        note = "free text" if encoder is None else f"free text, also encoded by {encoder.name}"
        return cls(summary.name, note, encoder).apply_options(options)

    def wrap_cells(self, cells: pa.Array, rows: Rows) -> TextCells:
        return TextCells(self, cells)

    def learn(
        self,
        column_index: int,
        objects: ObjectCellsLike,
        y: np.ndarray,
        weight: np.ndarray,
        splits: InnerSplits,
        skip_costly_features: bool,
    ) -> list[tuple[FeatureGroup, np.ndarray]]:
        assert isinstance(objects, TextCells)
        return [
            TextScores.fit(column_index, objects, y, weight, splits),
            *super().learn(column_index, objects, y, weight, splits, skip_costly_features),
        ]

    def export(self, graph: Graph) -> tuple[str, OnnxObjectCells]:
        length = graph.reserve_name(f"{self.name}.length")  # A named dimension takes any size.
        code_points = graph.add_input(self.name, np.int32, [length])
        n_rows = graph("Shape", code_points, end=1)
        ngrams = *export_ngrams(graph, code_points), n_rows
        return graph("Expand", 0.0, n_rows), OnnxObjectCells(self.export_embedding(graph), ngrams)


class TextCells(ObjectCells):
    """The cells of a text column, with their hashed n-grams."""

    def __init__(self, column: EmbeddableColumn, cells: pa.Array) -> None:
        super().__init__(column)
        self._cells = cells

    def take(self, rows: np.ndarray) -> TextCells:
        return TextCells(
            self.column, arrow.take_cells(self._cells, np.arange(len(self._cells))[rows])
        )

    @cached_property
    def _texts(self) -> pa.Array:
        return normalise_unicode(_replace_missing_with_empty(arrow.as_text(self._cells)))

    @cached_property
    def strings(self) -> list[str]:
        """The texts, with "" for a missing one."""
        return self._texts.to_pylist()

    @cached_property
    def _ngrams_and_digests(self) -> tuple[Ngrams, np.ndarray]:
        return hash_ngrams(self._texts)

    @property
    def ngrams(self) -> Ngrams:
        return self._ngrams_and_digests[0]

    @cached_property
    def shared_ngrams(self) -> tuple[np.ndarray, Ngrams]:
        """The buckets that occur in several rows, and the n-grams as indices into those."""
        return self.ngrams.drop_singletons()

    def compute_digests(self) -> np.ndarray:
        return self._ngrams_and_digests[1]

    def _get_non_missing_mask(self) -> np.ndarray:
        return self.ngrams.counts > 1

    def _read_content(self, row: int) -> bytes:
        return " ".join(self.strings[row].split()).encode()

    def _prepare_encoder_input(self, row: int, content: bytes) -> str:
        return content.decode()

    def build_onnx_inputs(self) -> dict[str, np.ndarray]:
        """Return the inputs with the texts as objects, for `build_code_point_matrix`."""
        return {self.column.name: np.array(self.strings, object)} | super().build_onnx_inputs()


def _replace_missing_with_empty(texts: pa.Array) -> pa.Array:
    is_present = compute_non_missing_mask(texts)
    if is_present.all():
        return texts
    return pc.if_else(arrow.from_numpy(is_present), texts, arrow.from_strings([""])[0])


def find_top_words(
    features: FeatureSet, encoded: EncodedRows, column_index: int, top: int = 5
) -> list[list[tuple[str, float]]]:
    """Return, for each row, up to `top` words with the largest contributions to the text's score.

    A contribution is in standard deviations of that score, and is positive if it favours the class.
    """
    texts = encoded.objects[column_index]
    assert isinstance(texts, TextCells)
    (text_scores,) = (
        group
        for group in features.groups
        if isinstance(group, TextScores) and group.column_index == column_index
    )
    contributions = text_scores.compute_word_contributions(texts.strings, texts.ngrams.counts)
    return [
        sorted(contribution_by_word.items(), key=lambda pair: -abs(pair[1]))[:top]
        for contribution_by_word in contributions
    ]
