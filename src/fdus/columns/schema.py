"""The schema, which encodes raw rows as one float per column. It never uses the labels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from fdus.columns.base import CellError, Column, IgnoredColumn, locate_cell
from fdus.columns.options import ColumnOptions
from fdus.data.cells import COLLECTION_TYPES, decode_dictionary, factorise_cells
from fdus.data.formats import MAX_PYTHON_LOOP_VALUES, nullify_sentinels
from fdus.data.rows import Rows, is_sparse
from fdus.features.base import EncodedRows, OnnxCellsLike
from fdus.features.scaled import MAX_FEATURE_VALUE
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record


class LeftOutWarning(UserWarning):
    """Training excluded columns that are constant, empty or identifiers."""


@dataclass(frozen=True)
class Schema:
    """The fitted input columns. Encoded column `i` holds the values of `columns[input_indices[i]]`.

    Unless `is_wide`, even excluded columns keep their index, so a float array needs no copy.
    """

    columns: list[Column]
    has_names: bool
    is_wide: bool  # Training input was sparse, and only some of its columns are made dense.
    input_indices: np.ndarray
    missing_sentinels: Sequence[str] = ()  # The user's additional spellings of a missing value.
    # The `file_read_options` of a model that was saved in format 1.
    format1_read_options: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def from_columns(columns: list[Column], missing_sentinels: Sequence[str]) -> Schema:
        """Return the schema of named, dense `columns`."""
        return Schema(columns, True, False, np.arange(len(columns)), missing_sentinels)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def used_indices(self) -> list[int]:
        return [j for j, column in enumerate(self.columns) if column.kind != IgnoredColumn.kind]

    @cached_property
    def used_names(self) -> list[str]:
        return [self.names[j] for j in self.used_indices]

    @property
    def left_out(self) -> dict[str, str]:
        """The exclusion reason of each unused column, by name."""
        return {
            column.name: column.note for column in self.columns if column.kind == IgnoredColumn.kind
        }

    @property
    def ambiguous_types(self) -> dict[str, str]:
        """The `types` that give a subset of the training rows, such as a fold, the same kinds."""
        return {column.name: column.kind for column in self.columns if column.is_kind_ambiguous}

    @cached_property
    def high_cardinality_names(self) -> set[str]:
        """The columns with so many levels that one lookup per frame beats one per block."""
        return {column.name for column in self.columns if column.n_levels > MAX_PYTHON_LOOP_VALUES}

    @cached_property
    def _has_only_numbers(self) -> bool:
        return all(self.columns[j].kind == "number" for j in self.used_indices)

    @cached_property
    def _zoned_indices(self) -> list[int]:
        return [j for j in self.used_indices if self.columns[j].has_utc_offsets]

    @cached_property
    def _has_objects(self) -> bool:
        return any(column.has_objects for column in self.columns)

    @property
    def file_read_options(self) -> dict[str, Any]:
        """The `reading` with which `open_table` parses a file as the training data was parsed."""
        used_columns = [self.columns[j] for j in self.used_indices] if self.has_names else []
        hints = {column.name: {"kind": column.kind, **column.hints} for column in used_columns}
        read_options = {
            "columns": hints,
            "missing": list(self.missing_sentinels),
            "typed": not self.has_names,
        }
        return self.format1_read_options or read_options

    def apply_options(self, options: ColumnOptions) -> Schema:
        """Return the schema with those `options` applied that may change after training."""
        return replace(self, columns=[column.apply_options(options) for column in self.columns])

    def parse_column(self, rows: Rows, name: str) -> np.ndarray:
        """Return the number column `name` of `rows`, parsed as in training, of shape (n_rows,)."""
        index = self.names.index(name)
        rows = rows.with_default_names() if rows.names is None else rows
        if not self.has_names and name not in (rows.names or ()):
            name = (rows.names or [])[index]
        schema = Schema.from_columns(
            [replace(self.columns[index], name=name)], self.missing_sentinels
        )
        return schema.encode_rows(rows.select_columns([name])).values[:, 0].astype(np.float64)

    def encode_rows(self, rows: Rows, estimator_name: str = "the model") -> EncodedRows:
        """Return `rows` parsed, with `values` of shape (n_rows, len(input_indices)).

        Columns are matched by name if both the schema and `rows` have names, otherwise by position.
        `estimator_name` is for the error message.
        """
        source_indices = self.used_indices  # The index in `rows` of each used column.
        if self.has_names and rows.names is not None and rows.names != self.names:
            source_indices = rows.get_column_indices(self.used_names)
        elif rows.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {rows.shape[1]} features, but {estimator_name} is expecting "
                f"{len(self.columns)} features as input."
            )
        encoded = self._parse_rows(rows, source_indices)
        for j in self._zoned_indices:
            get_cells = partial(rows.get_column, source_indices[self.used_indices.index(j)])
            try:
                offsets = self.columns[j].find_utc_offsets(encoded.values[:, j], get_cells)
            except CellError as error:
                raise error.with_location(locate_cell(error, get_cells(), rows)) from None
            encoded.utc_offsets[j] = offsets
        return encoded

    def _parse_rows(self, rows: Rows, source_indices: list[int]) -> EncodedRows:
        """Return `rows` parsed, without UTC offsets. `source_indices` locates each used column."""
        is_aligned = source_indices is self.used_indices
        if self.is_wide:
            return self._encode_wide(rows if is_aligned else rows.select_columns(self.names))
        sentinels = [
            sentinel
            for sentinel in self.missing_sentinels
            if sentinel not in rows.read_options.missing_sentinels
        ]
        if isinstance(rows.values, np.ndarray) and not sentinels and not self._has_objects:
            if rows.values.dtype == object:
                with suppress(CellError, OverflowError):  # The general path below names the row.
                    return self._encode_python_rows(rows.values.tolist(), source_indices)
            elif self._has_only_numbers and is_aligned:
                is_float = rows.values.dtype in (np.float32, np.float64)
                return EncodedRows(rows.values if is_float else rows.values.astype(np.float64))
        values, objects = np.zeros((rows.shape[0], len(self.columns)), order="F"), {}
        for j, source_index in zip(self.used_indices, source_indices, strict=True):
            column = self.columns[j]
            cells = nullify_sentinels(rows.get_cells(source_index), sentinels)
            values[:, j] = _parse_column_cells(column, cells, rows)
            if column.has_objects:
                objects[j] = column.wrap_cells(decode_dictionary(cells), rows)
        return EncodedRows(values, objects)

    def encode_used_columns(self, rows: Rows) -> EncodedRows:
        """Return `encode_rows`, with 0 in each excluded column, so that rows can be compared."""
        encoded, is_used = self.encode_rows(rows), np.isin(self.input_indices, self.used_indices)
        if encoded.values[:, ~is_used].any():
            return replace(encoded, values=np.where(is_used, encoded.values, 0))
        return encoded

    def _encode_python_rows(self, rows: list[list[Any]], source_indices: list[int]) -> EncodedRows:
        """Return `rows` parsed cell by cell, which for a few rows is faster than Arrow."""
        values = np.zeros((len(rows), len(self.columns)))
        for row_values, row in zip(values, rows, strict=True):
            for j, source_index in zip(self.used_indices, source_indices, strict=True):
                cell = row[source_index]
                if isinstance(cell, COLLECTION_TYPES):
                    raise self.columns[j].make_cell_error(str(cell))
                row_values[j] = self.columns[j].value(cell)
        return EncodedRows(values)

    def _encode_wide(self, rows: Rows) -> EncodedRows:
        """Return the columns `input_indices` as dense `values`, and all columns as `sparse`."""
        from scipy import sparse

        values = rows.values
        if isinstance(values, pa.Table) or values.dtype == object:
            parsed_columns = [
                _parse_column_cells(column, rows.get_cells(j), rows)
                for j, column in enumerate(self.columns)
            ]
            values = np.column_stack(parsed_columns)
        dense = values[:, self.input_indices]
        matrix = sparse.csr_array(values, dtype=float, copy=True)
        np.nan_to_num(matrix.data, copy=False, posinf=MAX_FEATURE_VALUE, neginf=-MAX_FEATURE_VALUE)
        dense = dense.toarray() if is_sparse(dense) else dense
        return EncodedRows(dense.astype(float), sparse=matrix)

    def store(self) -> dict[str, Any]:
        """Return the schema for a model file. Wide input's columns have no state to store."""
        stored_columns = [] if self.is_wide else self.columns
        return {
            "named": bool(self.has_names),
            "wide": bool(self.is_wide),
            "names": self.names,
            "columns": [
                {"kind": column.tag, "note": column.note, **column.store()}
                for column in stored_columns
            ],
            "source": self.input_indices,
            "missing": list(self.missing_sentinels),
            "reading": self.format1_read_options,
        }

    @staticmethod
    def load(record: Record) -> Schema:
        """Return the schema from the `record` that `store` wrote."""
        names, is_wide = load_column_names(record), record.get_value("wide", bool)
        input_indices = record.array("source", "int64", low=0, high=len(names) - 1)
        columns = [Column.kinds["number"](name) for name in names]
        if not is_wide:
            is_identity = input_indices.tolist() == list(range(len(names)))
            record.check_field(is_identity, "source", "list every column index in order")
            column_records = record.get_children("columns", len(names))
            columns = list(map(_load_column, names, column_records, strict=True))
        sentinels = tuple(record.get_list("missing", str))
        read_options = load_file_read_options(record.get_child("reading"))
        has_names = record.get_value("named", bool)
        schema = Schema(columns, has_names, is_wide, input_indices, sentinels, read_options)
        record.check_field(schema.used_indices, "columns", "include a used column")
        return schema

    @property
    def has_matrix_input(self) -> bool:
        """Whether the exported graph has one input for all columns."""
        return self.is_wide or (self._has_only_numbers and not self.has_names)

    def export(self, graph: Graph) -> EncodedRows[OnnxCellsLike]:
        """Add the inputs to `graph`, and return the encoded rows as names of graph values."""
        if self.has_matrix_input:
            matrix = graph.add_input(graph.reserve_name("X"), float, [len(self.columns)])
            return EncodedRows(graph("Gather", matrix, self.input_indices, axis=1), sparse=matrix)
        exported = {j: self.columns[j].export(graph) for j in self.used_indices}
        values = {j: graph("Unsqueeze", value, [1]) for j, (value, _) in exported.items() if value}
        objects: dict[int, OnnxCellsLike] = {
            j: cells for j, (_, cells) in exported.items() if cells is not None
        }
        if not values:
            return EncodedRows(None, objects)
        placeholder = next(iter(values.values()))  # For the columns that no feature reads.
        column_values = [values.get(j, placeholder) for j in self.input_indices]
        utc_offsets = {
            j: self.columns[j].export_utc_offsets(graph, str(exported[j][0]))
            for j in self._zoned_indices
        }
        return EncodedRows(graph("Concat", *column_values, axis=1), objects, None, utc_offsets)


def _load_column(name: str, record: Record) -> Column:
    kind = Column.tags[record.get_choice("kind", Column.tags)]
    return kind.load(name, record.get_value("note", str), record)


def load_column_names(record: Record) -> list[str]:
    """Return the field "names" of `record`, which must be non-empty and distinct."""
    names = record.get_list("names", str)
    record.check_field(0 < len(set(names)) == len(names), "names", "hold distinct names")
    return names


def load_file_read_options(record: Record) -> dict[str, Any]:
    """Return `record` as a validated `reading` for `open_table`. It may be empty."""
    if record.fields:
        record.get_list("missing", str)
        columns = record.get_child("columns")
        for name in columns.fields:
            is_text = all(type(hint) is str for hint in columns.get_value(name, dict).values())
            columns.check_field(is_text, name, "hold text")
    return record.fields


def _parse_column_cells(column: Column, cells: pa.Array, rows: Rows) -> np.ndarray:
    """Return the values of `cells`, a column of `rows`, of shape (n_rows,).

    A dictionary is parsed once for all the slices of a table that share it.
    """
    if pa.types.is_nested(cells.type) and not column.has_objects:
        raise ValueError(f"Column {column.name!r} holds collections, but did not in training.")
    if pa.types.is_dictionary(cells.type):
        texts, indices = factorise_cells(cells)
        cached_texts, values = rows.parse_cache.get(column, (None, None))
        with suppress(CellError):  # The invalid text may be in the dictionary but not in `rows`.
            if cached_texts is None or not cached_texts.equals(texts):
                values = np.append(column.parse_cells(texts), column.value(None))
                rows.parse_cache[column] = texts, values
            return values.take(indices)
    try:
        return column.parse_cells(decode_dictionary(cells))
    except CellError as error:
        raise error.with_location(locate_cell(error, cells, rows)) from None
