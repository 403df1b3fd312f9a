"""The base classes of text and image columns, whose cells a pretrained encoder can embed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fdus.columns.base import CONSTANT_REASON, Column
from fdus.columns.category import normalise_category
from fdus.columns.encoders.encoder import Encoder
from fdus.columns.options import ColumnOptions
from fdus.columns.summary import Summary
from fdus.data import cells as arrow
from fdus.data.splits.inner import InnerSplits
from fdus.features.base import FeatureGroup, ObjectCellsLike
from fdus.features.embedding_scores import EmbeddingScores
from fdus.features.out_of_fold import jitter_duplicate_scores
from fdus.utils.names import match_column_name
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

# A column with this few repeating values is a category, even if they are sentences or paths.
MAX_FORCED_CATEGORY_LEVELS = 20
_MAX_SAMPLED_TEXTS = 200
_MAX_MISSING_SENTINEL_BYTES = 12  # Enough for a missing-value token such as "N/A" with padding.
_IMAGE_SUFFIX_PATTERN = re.compile(r"\.(png|jpe?g|tiff?|webp)\s*$", re.IGNORECASE)


def get_column_option(name: str, option: Mapping[Any, str]) -> str | None:
    """Return the entry of `types` or `encoders` for the column `name`, or None.

    A key of `option` may differ from `name` in case, or be the index of an unnamed column.
    """
    inexact_matches = (
        value
        for key, value in option.items()
        if match_column_name(str(key), [name]) or f"x{key}" == name
    )
    return option.get(name) or next(inexact_matches, None)


def has_few_levels(summary: Summary) -> bool:
    return summary.n_distinct <= min(MAX_FORCED_CATEGORY_LEVELS, max(summary.n_present / 2, 1))


def sample_texts(summary: Summary) -> list[str]:
    """Return up to `_MAX_SAMPLED_TEXTS` evenly spaced distinct texts, without missing values."""
    texts = summary.texts
    indices = np.arange(0, len(texts), len(texts) // _MAX_SAMPLED_TEXTS + 1)
    sample = arrow.take_cells(texts, indices).to_pylist()
    return [text for text in sample if normalise_category(text)]


def has_image_paths(summary: Summary) -> bool:
    """Return whether over 80% of a sample of the texts end in an image file's suffix."""
    if summary.storage_types != {"text"}:
        return False
    texts = sample_texts(summary)
    return sum(bool(_IMAGE_SUFFIX_PATTERN.search(text)) for text in texts) > 0.8 * len(texts)


def compute_non_missing_mask(cells: pa.Array) -> np.ndarray:
    """Return a mask of shape (n_rows,) that is False for null, empty and "N/A"-like cells.

    Only some readers convert such tokens to null.
    """
    if pa.types.is_large_binary(cells.type):
        return arrow.to_numpy(pc.binary_length(cells), 0) > 0
    texts = arrow.as_text(cells)
    byte_counts = arrow.to_numpy(pc.binary_length(texts), 0)
    mask = byte_counts > 0
    short_indices = np.flatnonzero(mask & (byte_counts <= _MAX_MISSING_SENTINEL_BYTES))
    if len(short_indices):
        short_texts, indices = arrow.factorise_cells(arrow.take_cells(texts, short_indices))
        is_present = np.array([normalise_category(text) != "" for text in short_texts.to_pylist()])
        mask[short_indices] = is_present[indices]
    return mask


@dataclass(frozen=True, eq=False)
class EmbeddableColumn(Column):
    """A column whose value is 0, or NaN if the cell is missing. `wrap_cells` gives the content."""

    encoder: Encoder | None = None
    n_jobs: int | None = -1

    has_objects = True

    def apply_options(self, options: ColumnOptions) -> Self:
        encoder, encoder_name = self.encoder, get_column_option(self.name, options.encoders)
        if encoder is not None and encoder_name is not None:
            encoder = replace(encoder, name=encoder_name)  # Its digest is verified on each use.
        return replace(self, encoder=encoder, n_jobs=options.n_jobs)

    def get_exclusion_reason(self, summary: Summary) -> str:
        is_constant = summary.n_distinct == 1 and summary.n_present == summary.n_rows
        return CONSTANT_REASON if is_constant else ""

    def value(self, cell: Any) -> float:
        return 0.0 if compute_non_missing_mask(arrow.as_cells([cell]))[0] else np.nan

    def parse_cells(self, cells: pa.Array) -> np.ndarray:
        if pa.types.is_nested(cells.type):
            raise ValueError(f"Column {self.name!r} holds collections, but did not in training.")
        return np.where(compute_non_missing_mask(cells), 0.0, np.nan)

    def learn(
        self,
        column_index: int,
        objects: ObjectCellsLike,
        y: np.ndarray,
        weight: np.ndarray,
        splits: InnerSplits,
        skip_costly_features: bool,
    ) -> list[tuple[FeatureGroup, np.ndarray]]:
        assert isinstance(objects, ObjectCells)
        if skip_costly_features or self.encoder is None or np.isnan(objects.embedding[:, 0]).all():
            return []
        group, scores = EmbeddingScores.fit(
            column_index, objects.embedding, self.encoder.part_lengths, y, weight, splits
        )
        jitter_duplicate_scores(scores, objects.compute_digests())
        return [(group, scores)]

    def store(self) -> dict[str, Any]:
        return {} if self.encoder is None else {"encoder": self.encoder.store()}

    @classmethod
    def load(cls, name: str, note: str, record: Record) -> Self:
        encoder = Encoder.load(record.get_child("encoder")) if record.has_value("encoder") else None
        return cls(name, note, encoder)

    @property
    def embedding_input_name(self) -> str:
        return f"{self.name}.embedding"

    def export_embedding(self, graph: Graph) -> str | None:
        """Add the embedding to the inputs of `graph`. Return its name, or None if it has none."""
        if self.encoder is None:
            return None
        return graph.add_input(
            graph.reserve_name(self.embedding_input_name), np.float32, [self.encoder.embedding_size]
        )


class ObjectCells:
    """The cells of an `EmbeddableColumn`. They are hashed, opened and encoded lazily."""

    def __init__(self, column: EmbeddableColumn) -> None:
        self.column = column

    def take(self, rows: np.ndarray) -> ObjectCells:
        raise NotImplementedError

    def compute_digests(self) -> np.ndarray:
        """Return a uint64 hash of each cell, of shape (n_rows,)."""
        raise NotImplementedError

    def _get_non_missing_mask(self) -> np.ndarray:
        raise NotImplementedError

    def _read_content(self, row: int) -> bytes:
        """Return the bytes that determine the embedding of `row`."""
        raise NotImplementedError

    def _prepare_encoder_input(self, row: int, content: bytes) -> str | np.ndarray:
        """Return the `content` of `row` as a text or as pixels."""
        raise NotImplementedError

    @cached_property
    def embedding(self) -> np.ndarray:
        """The float32 embeddings, of shape (n_rows, embedding_size), NaN for a missing cell."""
        encoder, is_present = self.column.encoder, self._get_non_missing_mask()
        assert encoder is not None
        embedding = np.full((len(is_present), encoder.embedding_size), np.nan, np.float32)
        rows = np.flatnonzero(is_present).tolist()
        embedding[is_present] = encoder.embed_rows(
            rows, self._read_content, self._prepare_encoder_input, self.column.n_jobs
        )
        return embedding

    def build_onnx_inputs(self) -> dict[str, np.ndarray]:
        """Return the arrays that the exported graph takes for these cells, by input name."""
        return {self.column.embedding_input_name: self.embedding} if self.column.encoder else {}
