"""Features that are looked up by category code, such as a one-hot encoding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdus.features.base import EncodedRows, FeatureGroup, OnnxCellsLike, SchemaLike
from fdus.utils.jit import compile_kernel
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record


@dataclass(frozen=True)
class LookupFeatures(FeatureGroup):
    """Feature `i` is `table[table_offsets[i] + code]`, for the code in `column_indices[i]`."""

    kind = "lookup"
    column_indices: np.ndarray
    table_offsets: np.ndarray
    table: np.ndarray

    @staticmethod
    def from_tables(tables: list[tuple[int, np.ndarray]]) -> LookupFeatures:
        """Return one feature for each pair of a column index and an array of values by code."""
        sizes = np.array([len(table) for _, table in tables], np.int64)
        concatenated = np.concatenate([table for _, table in tables]).astype(np.float32)
        column_indices = np.array([column_index for column_index, _ in tables], np.int64)
        return LookupFeatures(column_indices, sizes.cumsum() - sizes, concatenated)

    @staticmethod
    def fit_one_hot(
        encoded: EncodedRows, level_counts: dict[int, int], weight: np.ndarray
    ) -> LookupFeatures:
        """Return the one-hot encoding of the columns whose indices are the keys of `level_counts`.

        A column with two levels gets one indicator. Code 0, an unseen level, is encoded as each
        indicator's weighted mean.
        """
        tables = []
        for column_index, n_levels in level_counts.items():
            indicators = np.eye(n_levels + 1)
            codes = encoded.values[:, column_index].astype(np.int64)
            indicators[:, 0] = np.bincount(codes, weight, n_levels + 1) / weight.sum()
            tables += [(column_index, table) for table in indicators[1 + (n_levels == 2) :]]
        return LookupFeatures.from_tables(tables)

    @property
    def source_columns(self) -> list[tuple[int, ...]]:
        return [(column_index,) for column_index in self.column_indices.tolist()]

    def transform_into(self, encoded: EncodedRows, out: np.ndarray, feature_offset: int) -> None:
        flat_values, row_stride, column_stride = encoded.flat_view
        column_offsets = (self.column_indices * column_stride).astype(np.uint64)
        _look_up_codes(
            flat_values,
            row_stride,
            column_offsets,
            self.table_offsets,
            self.table,
            out,
            feature_offset,
        )

    def store(self) -> dict[str, Any]:
        return {"slot": self.column_indices, "start": self.table_offsets, "table": self.table}

    @classmethod
    def load(cls, record: Record, schema: SchemaLike) -> LookupFeatures:
        column_indices = record.array("slot", "int64", low=0, high=len(schema.input_indices) - 1)
        table = record.array("table", "float32", low=-1e8, high=1e8)
        table_offsets = record.array("start", "int64", column_indices.shape, 0, len(table))
        n_levels = np.array(
            [schema.columns[j].n_levels for j in schema.input_indices[column_indices]], np.int64
        )
        is_in_bounds = n_levels.all() and (table_offsets + n_levels < len(table)).all()
        record.check_field(
            is_in_bounds, "start", "give an index within the table for every code of a category"
        )
        return LookupFeatures(column_indices, table_offsets, table)

    def export(self, graph: Graph, inputs: EncodedRows[OnnxCellsLike]) -> str:
        values = graph("Gather", inputs.values, self.column_indices, axis=1)
        codes = graph.add_cast(values, np.int64)
        return graph("Gather", self.table.astype(float), graph("Add", codes, self.table_offsets))


@compile_kernel
def _look_up_codes(
    flat_values: np.ndarray,
    row_stride: int,
    column_offsets: np.ndarray,
    table_offsets: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
    feature_offset: int,
) -> None:
    """Write the features to the matrix `out`, from column `feature_offset` on.

    `column_offsets`, into a row of `flat_values`, and `table_offsets` are (n_features,). Every
    value must be a code from 0 to its column's level count, never NaN.
    """
    for row in range(len(out)):
        for i in range(len(column_offsets)):
            code = np.int64(flat_values[np.uint64(row * row_stride) + column_offsets[i]])
            out[row, np.uint64(feature_offset + i)] = table[np.uint64(table_offsets[i] + code)]
