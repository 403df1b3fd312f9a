"""Encoded rows, the interface of a feature group, and the feature set of one head."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

if TYPE_CHECKING:
    from scipy import sparse

    from fdus.features.ngrams import Ngrams

# The protocols describe classes of `fdus.columns`, a higher layer that cannot be imported here.


class ColumnLike(Protocol):
    """A fitted input column. `n_levels` is 0 unless the column is a category."""

    @property
    def kind(self) -> str: ...

    @property
    def n_levels(self) -> int: ...


class SchemaLike(Protocol):
    """The input columns. Encoded column `i` holds the values of `columns[input_indices[i]]`."""

    @property
    def columns(self) -> Sequence[ColumnLike]: ...

    @property
    def input_indices(self) -> np.ndarray: ...

    @property
    def is_wide(self) -> bool: ...


class ObjectCellsLike(Protocol):
    """The cells of a text or image column."""

    @property
    def embedding(self) -> np.ndarray:
        """Return an array of shape (n_rows, embedding_size), with NaN for missing cells."""

    def take(self, rows: np.ndarray, /) -> Self:
        """Return the cells that `rows` selects."""

    def compute_digests(self) -> np.ndarray:
        """Return a hash of each cell's content, of shape (n_rows,)."""


class TextCellsLike(ObjectCellsLike, Protocol):
    """The cells of a text column."""

    @property
    def ngrams(self) -> Ngrams: ...

    @property
    def shared_ngrams(self) -> tuple[np.ndarray, Ngrams]:
        """Return the result of `ngrams.drop_singletons()`."""


class OnnxCellsLike(Protocol):
    """The cells of a text or image column in an ONNX graph, as names of graph values."""

    @property
    def embedding(self) -> str | None: ...

    @property
    def ngrams(self) -> tuple[str, str, str] | None:
        """Return the names of the n-grams' row indices, their buckets and the row count."""


@dataclass(frozen=True)
class EncodedRows[Cells: ObjectCellsLike | OnnxCellsLike = ObjectCellsLike]:
    """Rows that a schema has parsed. In an ONNX graph, the fields hold names of graph values.

    Attributes
    ----------
    values : float array of shape (n_rows, n_columns)
        Numbers, dates in seconds, and category codes.
    objects : dict
        The cells of each text or image column, by column index. Their class depends on the
        column, so code that reads them specifies `Cells`.
    sparse : sparse array of shape (n_rows, n_input_columns), or None
        All columns of wide sparse input, of which `values` has a subset.
    utc_offsets : dict of float arrays of shape (n_rows,)
        The seconds to add for local time, by the index of each date column that has such a zone.
    """

    values: Any
    objects: dict[int, Cells] = field(default_factory=dict)
    sparse: Any = None
    utc_offsets: dict[int, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def take[T: ObjectCellsLike](self: EncodedRows[T], rows: np.ndarray) -> EncodedRows[T]:
        """Return the rows that the indices or boolean mask `rows` select."""
        objects = {column_index: cells.take(rows) for column_index, cells in self.objects.items()}
        sparse = None if self.sparse is None else self.sparse[rows]
        utc_offsets = {index: offsets[rows] for index, offsets in self.utc_offsets.items()}
        return EncodedRows(self.values[rows], objects, sparse, utc_offsets)

    @cached_property
    def flat_view(self) -> tuple[np.ndarray, int, int]:
        """Return `values` flattened and read-only, and its row and column strides in elements.

        One compiled kernel then handles both C and Fortran order.
        """
        values = self.values
        is_column_major = abs(values.strides[0]) < abs(values.strides[1])
        flat_values = np.asarray(values).ravel("F" if is_column_major else "C").view()
        flat_values.flags.writeable = False
        if is_column_major:
            return flat_values, 1, len(values)
        return flat_values, values.shape[1], 1


class FeatureGroup:
    """Fitted features of one kind. A subclass that sets `kind` is registered for model files."""

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type[FeatureGroup]]] = {}

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            FeatureGroup.kinds[cls.kind] = cls

    @property
    def source_columns(self) -> list[tuple[int, ...]]:
        """Return, for each feature, the indices of the encoded columns that it is computed from."""
        raise NotImplementedError

    def transform_into(self, encoded: EncodedRows, out: np.ndarray, feature_offset: int) -> None:
        """Write the features, of about unit variance, to `out` from column `feature_offset` on."""
        raise NotImplementedError

    def attribute_to_sources(self, contributions: np.ndarray, encoded: EncodedRows) -> np.ndarray:
        """Return `contributions` divided among each feature's source columns, by default equally.

        `contributions` has shape (n_rows, n_features). The result has one column for each index
        in `source_columns`, in order.
        """
        source_counts = np.array([len(column_indices) for column_indices in self.source_columns])
        return (contributions / np.maximum(source_counts, 1)).repeat(source_counts, axis=1)

    def attribute_to_sparse_columns(
        self, contributions: np.ndarray, encoded: EncodedRows
    ) -> sparse.csr_array | None:
        """Return the contributions of the columns of `encoded.sparse`, or None if it is unused."""

    def store(self) -> dict[str, Any]:
        """Return the fields to write to a model file."""
        raise NotImplementedError

    @classmethod
    def load(cls, record: Record, schema: SchemaLike) -> Self:
        """Return the group that `store` wrote. Validate every index: kernels check no bounds."""
        raise NotImplementedError

    def export(self, graph: Graph, inputs: EncodedRows[OnnxCellsLike]) -> str:
        """Add ONNX nodes that compute the features in float64, and return their output's name."""
        raise NotImplementedError


@dataclass(frozen=True)
class FeatureSet:
    """The features of one head: the features of `groups`, concatenated in order."""

    groups: list[FeatureGroup]

    @cached_property
    def group_offsets(self) -> list[int]:
        """Return the index of each group's first feature, followed by the feature count."""
        return list(accumulate((len(group.source_columns) for group in self.groups), initial=0))

    @cached_property
    def source_columns(self) -> list[tuple[int, ...]]:
        """Return, for each feature, the indices of the encoded columns that it is computed from."""
        return [indices for group in self.groups for indices in group.source_columns]

    @property
    def feature_count(self) -> int:
        return self.group_offsets[-1]

    def transform(self, encoded: EncodedRows) -> np.ndarray:
        """Return the float32 feature matrix, of shape (n_rows, n_features)."""
        out = np.empty((len(encoded), self.feature_count), np.float32)
        for group, feature_offset in zip(self.groups, self.group_offsets, strict=False):
            group.transform_into(encoded, out, feature_offset)
        return out

    def attribute_to_columns(
        self, contributions: np.ndarray, encoded: EncodedRows, schema: SchemaLike
    ) -> Any:
        """Return the input columns' contributions, given the features' `contributions`.

        The result has shape (n_rows, n_input_columns), and is sparse if `encoded.sparse` is set.
        """
        from scipy import sparse

        group_contributions = np.split(contributions, self.group_offsets[1:-1], axis=1)
        pairs = list(zip(self.groups, group_contributions, strict=True))
        source_contributions = np.hstack(
            [group.attribute_to_sources(values, encoded) for group, values in pairs]
        )
        column_indices = np.array(
            [index for indices in self.source_columns for index in indices], np.int64
        )
        source_count = len(column_indices)
        indicator_matrix = sparse.csr_array(
            (
                np.ones(source_count),
                schema.input_indices[column_indices],
                np.arange(source_count + 1),
            ),
            (source_count, len(schema.columns)),
        )
        if encoded.sparse is None:
            return source_contributions @ indicator_matrix
        sparse_contributions = (
            group.attribute_to_sparse_columns(values, encoded) for group, values in pairs
        )
        return sum(
            (matrix for matrix in sparse_contributions if matrix is not None),
            sparse.csr_array(source_contributions) @ indicator_matrix,
        )

    def store(self) -> list[dict[str, Any]]:
        """Return one model-file record for each group."""
        return [{"kind": group.kind, **group.store()} for group in self.groups]

    @staticmethod
    def load(records: list[Record], schema: SchemaLike) -> FeatureSet:
        """Return the feature set that `store` wrote."""
        kinds = FeatureGroup.kinds
        return FeatureSet(
            [kinds[record.get_choice("kind", kinds)].load(record, schema) for record in records]
        )

    def export(self, graph: Graph, inputs: EncodedRows[OnnxCellsLike]) -> str:
        """Add ONNX nodes that compute the feature matrix, and return their output's name.

        The float64 output is rounded through float32, as in `transform`, so that a value at a
        tree's threshold takes the same branch.
        """
        features = graph("Concat", *(group.export(graph, inputs) for group in self.groups), axis=1)
        return graph.add_cast(graph.add_cast(features, np.float32), float)


def filled(X: np.ndarray) -> np.ndarray:
    """Return `X` with NaN imputed as 0, a scaled feature's median, and values clipped to ±1000.

    The result is finite, so it can be used to compute distances.
    """
    return np.clip(np.where(X == X, X, np.float32(0)), -1e3, 1e3)
