"""`Table`: a file or a directory of files, read in blocks with consistent column types."""

# Polars is imported late, and `inspect.signature` would evaluate the annotations that name it.
from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fdus.columns.base import AmbiguityError, CellError, Column
from fdus.columns.inference import InferredColumn, infer_columns, locate_error, summarise_block
from fdus.columns.option_parsing import check_kinds
from fdus.columns.summary import TableSummary
from fdus.columns.typed import ColumnConverter, check_labels, convert_to_polars, count_unlabelled
from fdus.data import cells as arrow
from fdus.data.files.locating import resolve_input_path
from fdus.data.files.raw import FilePartition, RawTable
from fdus.data.files.readers import LayoutOptions, Reader, open_readers
from fdus.data.rows import ReadOptions, Rows, as_arrow_table
from fdus.utils.messages import Message, Parameter
from fdus.utils.names import format_name_list, format_suggestion, match_column_name

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class TableOptions:
    """The arguments of `open_table` that control how cells are interpreted."""

    target: str | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    drop: Sequence[str] = ()
    missing: Sequence[str] = ()
    decimal: str | None = None
    dates: str | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)
    unlabelled: bool = False  # Allow missing labels even though `target` is set.

    def __post_init__(self) -> None:
        check_kinds(self.types)
        for name, value, choices in (
            ("decimal", self.decimal, (".", ",")),
            ("dates", self.dates, ("dmy", "mdy", "ymd")),
        ):
            if value is not None and value not in choices:
                raise ValueError(
                    Message(
                        t"{Parameter(name, value, 'open_table')} is invalid: the value must be "
                        t"one of {format_name_list(choices)}."
                    )
                )


def open_table(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    types: Mapping[str, str] | None = None,
    drop: Sequence[str] = (),
    missing: Sequence[str] = (),
    decimal: str | None = None,
    dates: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
    reading: Mapping[str, Any] | None = None,
) -> Table:
    """Open a file, a directory of files or a bundled data set.

    Parameters
    ----------
    path : str or path
        CSV or TSV (also compressed), Parquet, Feather, JSON Lines, Excel, ARFF, KEEL or ``.npz``.
    target : str, optional
        The label column, by default the one that the file declares. Its values are checked for
        ambiguous classes, and "NA" in it is not treated as a missing value. If `target` is passed,
        every row must have a label.
    types : dict, optional
        The kind of any column: "number", "category", "date", "text" (free text) or "image". If the
        target is given the kind "category", only its empty cells are missing.
    drop : list of str, optional
        Columns to exclude.
    missing : list of str, optional
        Additional strings that mean a missing value.
    decimal : {".", ","}, optional
        The decimal separator. By default it is inferred.
    dates : {"dmy", "mdy", "ymd"}, optional
        The order of day, month and year in dates. By default it is inferred.
    separator : str, optional
        The field separator of a text file. By default it is detected.
    encoding : str, optional
        The encoding of a text file, such as "cp1252". By default that of its byte-order mark, or
        else UTF-8.
    header_row : int, optional
        The 1-based number of the row of column names, or 0 if there is none.
    sheet : str, optional
        The name of the sheet to read from a workbook.
    reading : dict, optional
        `Table.reading` of another table, such as a model's training data. Columns of the same name
        get the same kind and missing values. Its date and decimal formats apply where this file's
        are ambiguous.

    Returns
    -------
    Table
    """
    options = TableOptions(target, types or {}, drop, missing, decimal, dates, reading or {})
    layout = LayoutOptions(separator, encoding, header_row, sheet)
    resolved_path = resolve_input_path(path)
    return Table(resolved_path, open_readers(resolved_path, layout), options)


class Table:
    """Named columns that can be read repeatedly in bounded memory. See `open_table`.

    Attributes
    ----------
    path : pathlib.Path
        The file or directory.
    columns : list of str
        The column names, excluding dropped columns.
    header : list of str
        The column names, including dropped columns.
    hidden : list of str
        Columns that are read only if requested by name: a data frame's index, or row weights.
    target, weight : str or None
        The label and weight columns, if they were passed or the file declares them.
    separator : str
        The field separator of a text file, otherwise a comma.
    is_stored : bool
        Whether the files store their types, as Parquet does, so that raw blocks are not text.
    """

    def __init__(self, path: Path, readers: list[Reader], options: TableOptions) -> None:
        expected_names = options.reading.get("columns", ())
        readers = [reader.with_expected_columns(expected_names) for reader in readers]
        first_reader = readers[0]
        self.path, self._readers, self._options = path, readers, options
        self.header, self.hidden = first_reader.columns, first_reader.hidden_columns
        self.weight, self.separator = first_reader.weight, first_reader.separator
        self.is_stored = all(reader.dtypes for reader in readers)
        self.target = (
            self.resolve_column_name(options.target) if options.target else first_reader.target
        )
        dropped = set(map(self.resolve_column_name, options.drop))
        if options.target and self.target in dropped:
            raise ValueError(
                Message(
                    t"Column {self.target!r} is dropped, but it is the target. Remove it from "
                    t"{Parameter('drop', owner='open_table')}."
                )
            )
        # A second column with the target's name would leak the labels.
        dropped |= {
            duplicate_name
            for duplicate_name, original_name in first_reader.original_name_by_duplicate.items()
            if original_name in (*dropped, self.target)
        }
        self.columns = [name for name in self.header if name not in dropped or name == self.target]
        self._mixed_type_columns = {
            name for name in self.header if len({reader.dtypes.get(name) for reader in readers}) > 1
        }
        partitions = [
            FilePartition(reader, str(reader.path), file_index)
            for file_index, reader in enumerate(readers)
        ]
        self._raw_table = RawTable(partitions, self._build_read_options())
        # An inference error is stored here, and raised only if its column is read.
        self._converter_by_column: dict[str, ColumnConverter | ValueError] = {}

    def _build_read_options(self) -> ReadOptions:
        """Return the options merged with the files' declarations, using the files' column names."""
        options, reader, names = self._options, self._readers[0], [*self.header, *self.hidden]
        exact_names = set(names)
        saved_hints = {name: {"pattern": pattern} for name, pattern in reader.date_formats.items()}
        for name, hints in options.reading.get("columns", {}).items():
            if resolved_name := name if name in exact_names else match_column_name(name, names):
                saved_hints[resolved_name] = {**hints, **saved_hints.get(resolved_name, {})}
        dictionary_kinds = {
            name: "category"
            for name, dtype in reader.dtypes.items()
            if pa.types.is_dictionary(dtype) and not arrow.is_zoned_type(dtype.value_type)
        }
        saved_kinds = {
            name: hints["kind"]
            for name, hints in saved_hints.items()
            if hints.get("kind") in Column.kinds
        }
        declared_kinds = {**dictionary_kinds, **reader.kinds, **saved_kinds}
        user_kinds = {self.resolve_column_name(name): kind for name, kind in options.types.items()}
        format_overrides = {"decimal": options.decimal, "dates": options.dates}
        untyped_names = {
            name for name in names if any(name not in reader.dtypes for reader in self._readers)
        }
        kinds = declared_kinds | user_kinds
        return ReadOptions(
            user_kinds,
            declared_kinds,
            {key: value for key, value in format_overrides.items() if value},
            saved_hints,
            list(dict.fromkeys([*options.missing, *options.reading.get("missing", [])])),
            untyped_names,
            {name for name in untyped_names if kinds.get(name, "number") == "number"},
            all(reader.has_decimal_point for reader in self._readers),
            self.path,
        )

    def __repr__(self) -> str:
        return f"Table({str(self.path)!r}, {len(self.columns)} columns)"

    def with_options(self, **changes: Any) -> Table:
        """Return a table of the same files, with `changes` applied to its `TableOptions`."""
        options = replace(self._options, **changes)
        return self if options == self._options else Table(self.path, self._readers, options)

    def with_column_kind(self, name: str, kind: str) -> Table:
        """Return a table of the same files, with the kind of the column `name` declared."""
        return self.with_options(types={**self._options.types, name: kind})

    def resolve_column_name(self, name: str) -> str:
        """Return the column that matches `name`, or raise ValueError with the nearest name."""
        aliases = self._readers[0].aliases
        if column := match_column_name(name, self.header) or match_column_name(name, self.hidden):
            return column
        if alias := match_column_name(name, list(aliases)):
            return aliases[alias]
        hint = format_suggestion(name, self.header) or f" It has {format_name_list(self.header)}."
        raise ValueError(f"{self.path} has no column {name!r}.{hint}")

    @property
    def reading(self) -> dict[str, Any]:
        """The column kinds, formats and missing values, as JSON data to pass to `open_table`."""
        self.resolve_column_types(self.columns)
        converters = {name: self._converter_by_column.get(name) for name in self.columns}
        hints = {
            name: converter.hints
            for name, converter in converters.items()
            if isinstance(converter, ColumnConverter)
        }
        return {"columns": hints, "missing": list(self._raw_table.read_options.missing_sentinels)}

    def get_hints(self, name: str) -> dict[str, str]:
        """Return the kind and format of one column, if inferred or specified, as in `reading`."""
        self.resolve_column_types([name])
        converter = self._converter_by_column.get(name)
        if isinstance(converter, ColumnConverter):
            return converter.hints
        kind = self._raw_table.read_options.types.get(name)
        return {"kind": kind} if kind else {}

    def blocks(
        self, columns: Sequence[str] | None = None, *, raw: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows in order, as Polars frames with the same boundaries on every call.

        Parameters
        ----------
        columns : list of str, optional
            The columns to read, by default `Table.columns`.
        raw : bool, default=False
            Return the cells unmodified: text verbatim, and stored types unchanged.
            Otherwise a column has one type in all blocks, and missing values are null.
        """
        return map(convert_to_polars, self.iter_arrow_blocks(columns, raw=raw))

    def read(self, columns: Sequence[str] | None = None, *, raw: bool = False) -> pl.DataFrame:
        """Return all rows as one Polars frame. `columns` and `raw` are as in `blocks`."""
        return arrow.import_polars().concat(self.blocks(columns, raw=raw))

    def take(
        self, rows: np.ndarray, columns: Sequence[str] | None = None, *, raw: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows at the sorted indices `rows`. `columns` and `raw` are as in `blocks`."""
        return map(convert_to_polars, self.take_arrow_rows(rows, columns, raw=raw))

    def take_arrow_rows(
        self, rows: np.ndarray, columns: Sequence[str] | None = None, *, raw: bool = False
    ) -> Iterator[pa.Table]:
        """Yield the blocks of `take` as Arrow tables, without importing Polars."""
        offset = 0
        for block in self.iter_arrow_blocks(columns, raw=raw):
            start, stop = np.searchsorted(rows, [offset, offset + block.num_rows])
            yield block.take(arrow.from_numpy(np.asarray(rows[start:stop], np.int64) - offset))
            offset += block.num_rows

    def parts(self, parsed: Collection[str] | None = None) -> list[Table]:
        """Return small picklable partitions whose blocks, in order, are the table's blocks.

        All partitions use the same types for the columns `parsed`, by default all columns.
        """
        self.resolve_column_types(self.columns if parsed is None else parsed)
        partitions = []
        for raw_table in self._raw_table.split_partitions():
            partitions.append(partition := copy(self))
            partition._raw_table, partition._readers = raw_table, [raw_table.partitions[0].reader]
        return partitions

    def iter_arrow_blocks(
        self, columns: Sequence[str] | None = None, *, raw: bool = False
    ) -> Iterator[pa.Table]:
        """Yield `blocks` as Arrow tables, without importing Polars."""
        requested_names = self.columns if columns is None else list(columns)
        names = self._resolve_column_names(requested_names)
        if raw:
            # If a column's type differs between files, only text can represent every value.
            blocks = self._raw_table.iter_raw_columns(names, self._mixed_type_columns)
        else:
            blocks = (
                self._restore_stored_types(rows) for rows in self.iter_rows(names, parsed=names)
            )
        return (pa.Table.from_arrays(arrays, requested_names) for arrays in blocks)

    def iter_rows(self, columns: Sequence[str], parsed: Collection[str] = ()) -> Iterator[Rows]:
        """Yield blocks of `columns` for a schema to encode.

        The columns that `get_columns_to_parse` returns are converted to one type in all blocks,
        using the formats inferred from this table. The others are as in `RawTable.iter_rows`.
        """
        names = self._resolve_column_names(columns)
        functions = self._get_conversion_functions(self.get_columns_to_parse(names, parsed))
        for rows in self._raw_table.iter_rows(names):
            arrays = [
                functions.get(name, _return_unchanged)(rows.get_cells(j))
                for j, name in enumerate(names)
            ]
            yield replace(rows, values=as_arrow_table(arrays), names=list(columns))

    def get_columns_to_parse(
        self, columns: Sequence[str], parsed: Collection[str] = ()
    ) -> list[str]:
        """Return `parsed`, and those of `columns` whose saved kind is "number" or "date".

        If the option `reading` has a true "typed" entry, all of `columns` are included.
        """
        hints = self._raw_table.read_options.saved_hints
        names = self._resolve_column_names(columns)
        if not self._options.reading.get("typed"):
            names = [
                name for name in names if hints.get(name, {}).get("kind") in ("number", "date")
            ]
        return list(dict.fromkeys([*names, *self._resolve_column_names(list(parsed))]))

    def keep_text(self, names: Collection[str]) -> None:
        """Make later reads return the columns `names` as text, even if their cells are numeric."""
        self._raw_table.keep_text(
            list(filter(None, (match_column_name(name, self.header) for name in names)))
        )

    def cache_columns(self, names: Sequence[str]) -> None:
        """Parse the columns `names` of text files in one pass and cache them, if they are small."""
        self._raw_table.cache_columns(names)

    def resolve_column_types(self, names: Collection[str]) -> None:
        """Infer the types of the columns `names`. This takes a pass unless they are known."""
        names = [
            name
            for name in names
            if name not in self._converter_by_column and self._is_type_inferred(name)
        ]
        if not names:
            return
        self._converter_by_column = self._converter_by_column | self._infer_converters(names)
        if any(isinstance(self._converter_by_column[name], AmbiguityError) for name in names):
            all_names = [
                name
                for name in dict.fromkeys([*self.header, *names])
                if self._is_type_inferred(name)
            ]
            if len(all_names) > len(names):  # Another column's format may resolve the ambiguity.
                converters = self._infer_converters(all_names)
                self._converter_by_column = self._converter_by_column | converters

    def _infer_converters(self, names: list[str]) -> dict[str, ColumnConverter | ValueError]:
        summary = reduce(
            TableSummary.merge_summary,
            self._raw_table.map_blocks(partial(summarise_block, {}, 0), names),
        )
        converters: dict[str, ColumnConverter | ValueError] = {}
        for name, column in infer_columns(summary, {}, self._raw_table.scan_text).items():
            try:
                converters[name] = (
                    self._build_label_converter(column)
                    if name == self.target
                    else ColumnConverter.from_inferred_column(column)
                )
            except ValueError as error:
                converters[name] = error
        return converters

    def _build_label_converter(self, column: InferredColumn) -> ColumnConverter:
        """Return the target's converter. Raise ValueError for ambiguous or missing labels."""
        summary, name = column.summary, column.summary.name
        is_stored_text = (
            summary.storage_types == {"text"}
            and name not in self._raw_table.read_options.untyped_columns
        )
        if is_stored_text and not summary.declared_kind:  # It stays text, even "0" and "1".
            column = InferredColumn(Column.kinds["category"], summary)
        converter = ColumnConverter.from_inferred_column(column, is_label=True)
        check_labels(summary, converter, self._readers[0].levels.get(name, []))
        needs_labels = self._options.target and not self._options.unlabelled
        if needs_labels and (unlabelled_count := count_unlabelled(summary, converter)):
            for rows in self._raw_table.iter_rows([name]):
                labels = converter.convert_cells(rows.get_cells(0))
                is_missing = arrow.to_numpy(labels.is_null(nan_is_null=True))
                if is_missing.any():
                    location = rows.describe_row_location(int(is_missing.argmax()))
                    raise ValueError(
                        f"{location} has no label in column {name!r} ({unlabelled_count:,} such "
                        "rows in total). Label those rows or remove them."
                    )
        return converter

    def _is_type_inferred(self, name: str) -> bool:
        """Return whether the column's type comes from its cells, and not from the files' schema."""
        read_options = self._raw_table.read_options
        if (
            name in read_options.untyped_columns
            or name == self.target
            or name in self._mixed_type_columns
        ):
            return True
        dtype = self._readers[0].dtypes[name]
        kind = read_options.types.get(name) or read_options.declared_types.get(name)
        is_date = pa.types.is_timestamp(dtype) or pa.types.is_date(dtype)
        is_number = pa.types.is_floating(dtype) or pa.types.is_integer(dtype)
        return kind not in (None, "date" if is_date else "number" if is_number else None)

    def _get_conversion_functions(
        self, names: list[str]
    ) -> dict[str, Callable[[pa.Array], pa.Array]]:
        """Return the function that converts each column, or raise its stored inference error."""
        self.resolve_column_types(names)
        functions: dict[str, Callable[[pa.Array], pa.Array]] = {}
        for name in names:
            converter = self._converter_by_column.get(name)
            if isinstance(converter, ValueError):
                raise (
                    locate_error(converter, self._raw_table.scan_text)
                    if isinstance(converter, CellError)
                    else converter
                )
            functions[name] = converter.convert_cells if converter else _normalise_text
        return functions

    def _resolve_column_names(self, names: Sequence[str]) -> list[str]:
        exact_names = set(self.header)
        return [name if name in exact_names else self.resolve_column_name(name) for name in names]

    def _restore_stored_types(self, rows: Rows) -> list[pa.Array]:
        """Return the columns with dates in their stored type, durations as floats, NaN as null."""
        columns = []
        for j, name in enumerate(rows.names or []):
            cells, dtype = rows.get_cells(j), self._readers[0].dtypes.get(name)
            if pa.types.is_nested(cells.type) or pa.types.is_large_binary(cells.type):
                raise ValueError(
                    Message(
                        t"Column {name!r} has the unsupported type {dtype}. Exclude it with "
                        t"{Parameter('drop', [name], 'open_table')}."
                    )
                )
            if isinstance(converter := self._converter_by_column.get(name), ColumnConverter):
                try:
                    cells = converter.convert_to_frame_type(cells)
                except CellError as error:
                    raise locate_error(error, self._raw_table.scan_text) from None
            if pa.types.is_duration(cells.type):
                cells = arrow.from_numpy(arrow.to_floats(cells))
            if pa.types.is_floating(cells.type):
                cells = arrow.set_nulls(cells, np.isnan(arrow.to_numpy(cells, 0)))
            is_date = (
                dtype is not None
                and pa.types.is_temporal(dtype)
                and name not in self._converter_by_column
            )
            columns.append(cells.cast(dtype) if is_date and arrow.is_timestamp(cells) else cells)
        return columns


def _return_unchanged(cells: pa.Array) -> pa.Array:
    return cells


def _normalise_text(cells: pa.Array) -> pa.Array:
    return ColumnConverter("category").convert_cells(cells) if arrow.is_text(cells) else cells
