"""Conversion of arrays, frames and records to `Rows`, stored as a dense, CSR or Arrow table."""

import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fdus.data import cells as arrow
from fdus.data.cells import (
    as_cells,
    as_text,
    decode_dictionary,
    import_polars,
    is_pandas,
    is_polars,
)

# Up to this many rows to score, parsing cell by cell in Python is faster than calling Arrow.
MAX_PYTHON_LOOP_ROWS = 32


@dataclass(frozen=True)
class ReadOptions:
    """What the user and the file format specify about a table, before its cells are parsed.

    Attributes
    ----------
    types : mapping
        The column kinds that the user specified, by column name.
    declared_types : mapping
        The column kinds that the file or frame declares, by column name.
    format_overrides : mapping
        The user's `decimal` and `dates` options.
    saved_hints : mapping
        Parsing hints saved from another table, such as the training data, by column name.
    missing_sentinels : sequence of str
        The user's sentinels for a missing value, which have already been replaced by null.
    untyped_columns : collection of str
        Columns that the format can only store as text, so that their type implies no kind.
    narrowed_columns : collection of str
        The untyped columns that a block may hold as numbers; see `narrow_to_numbers`.
    has_decimal_point : bool
        Whether the format implies that the dot in 1.234 is a decimal point.
    path : Path or None
        The file or directory that the rows come from.
    column_by_role : mapping
        The name of the column that each role, such as "y", was taken from.
    ordered_levels : mapping
        The levels of each ordered categorical column, in ascending order.
    """

    types: Mapping[str, str] = field(default_factory=dict)
    declared_types: Mapping[str, str] = field(default_factory=dict)
    format_overrides: Mapping[str, str] = field(default_factory=dict)
    saved_hints: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    missing_sentinels: Sequence[str] = ()
    untyped_columns: Collection[str] = ()
    narrowed_columns: Collection[str] = ()
    has_decimal_point: bool = True
    path: Path | None = None
    column_by_role: Mapping[str, str] = field(default_factory=dict)
    ordered_levels: Mapping[str, pa.Array] = field(default_factory=dict)

    @property
    def directory(self) -> Path | None:
        return self.path if self.path is None or self.path.is_dir() else self.path.parent


_DEFAULT_READ_OPTIONS = ReadOptions()


class ParseCache(dict[Any, Any]):
    """Parse results that the slices of one table share. It is pickled as empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ParseCache, ()


@dataclass(frozen=True)
class Rows:
    """Unparsed feature rows, with their column names if they have any.

    Attributes
    ----------
    values : ndarray, CSR array or Arrow table of shape (n_rows, n_columns)
        An ndarray has object dtype only for a few rows; see `as_rows`.
    origin : str
        The file or partition that `row_numbers` refer to, or "" for data in memory.
    row_numbers : int or ndarray of shape (n_rows,)
        Each row's number for messages, or the first number if they are consecutive.
    key : tuple of int
        The identifier of a file's block, which does not depend on how the table is partitioned.
    """

    values: Any
    names: list[str] | None = None
    read_options: ReadOptions = _DEFAULT_READ_OPTIONS
    origin: str = ""
    row_numbers: int | np.ndarray = 0
    key: tuple[int, ...] = (0,)
    parse_cache: ParseCache = field(default_factory=ParseCache)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def directory(self) -> Path | None:
        return self.read_options.directory

    def describe_row_location(self, row_index: int) -> str:
        """Return the location of a row for a message, as in "train.csv, row 4"."""
        number = self._get_row_numbers(row_index)
        return f"{self.origin}, row {number}" if self.origin else f"the row at position {number}"

    def _get_row_numbers(self, indices: Any) -> Any:
        if isinstance(self.row_numbers, int):
            return self.row_numbers + indices
        return self.row_numbers[indices]

    def take(self, rows: slice | np.ndarray) -> Rows:
        """Return the rows that a slice, an index array or a boolean mask selects."""
        values, row_numbers = self.values, self.row_numbers
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            if not isinstance(rows, np.ndarray) or rows.dtype.kind not in "iu":
                rows = np.arange(self.shape[0])[rows]
            if isinstance(values, pa.Table):
                values = as_arrow_table(
                    [arrow.take_cells(self.get_cells(j), rows) for j in range(self.shape[1])]
                )
            else:
                values = values[rows]
            return replace(self, values=values, row_numbers=self._get_row_numbers(rows))
        start = rows.indices(self.shape[0])[0]
        row_numbers = row_numbers + start if isinstance(row_numbers, int) else row_numbers[rows]
        return replace(self, values=values[rows], row_numbers=row_numbers)

    def select_columns(self, names: list[str]) -> Rows:
        """Return the columns in `names`, in that order."""
        if names == self.names:
            return self
        column_indices = self.get_column_indices(names)
        is_table = isinstance(self.values, pa.Table)
        values = self.values.select(column_indices) if is_table else self.values[:, column_indices]
        return replace(self, values=values, names=names)

    def with_default_names(self) -> Rows:
        """Return these rows, with the column names x0, x1, ... if they have none."""
        return self if self.names else replace(self, names=[f"x{j}" for j in range(self.shape[1])])

    def with_numeric_columns(self, names: list[str], values: np.ndarray) -> Rows:
        """Return these rows with `values`, shape (n_rows, len(names)), appended as numbers.

        The new columns get the kind "number", which bypasses inference.
        """
        if isinstance(self.values, pa.Table):
            existing_columns = map(self.get_cells, range(self.shape[1]))
            combined = as_arrow_table([*existing_columns, *map(arrow.from_numpy, values.T)])
        elif self.values.dtype.kind in "iu" and self.values.itemsize == 8:
            # `np.hstack` would cast 64-bit integers to floats, which can round them.
            arrow_rows = _from_columns(list(self.values.T), self.names)
            return arrow_rows.with_numeric_columns(names, values)
        else:
            combined = np.hstack([self.values, values])
        read_options = replace(
            self.read_options, types={**self.read_options.types, **dict.fromkeys(names, "number")}
        )
        return replace(
            self, values=combined, names=(self.names or []) + names, read_options=read_options
        )

    def get_column_indices(self, names: Sequence[str]) -> list[int]:
        """Return the index of each of `names`. Raise ValueError if any is missing."""
        index_by_name = {name: index for index, name in enumerate(self.names or [])}
        if not all(map(index_by_name.__contains__, names)):
            require_columns(names, self.names or [])
        return [index_by_name[name] for name in names]

    def get_cells(self, column_index: int) -> pa.Array:
        """Return a column as it is stored, so text may be dictionary-encoded."""
        if isinstance(self.values, pa.Table):
            column = self.values.column(column_index)
            return column.chunk(0) if column.num_chunks == 1 else as_cells(column)
        if is_sparse(self.values):
            return as_cells(self.values[:, [column_index]].toarray().ravel())
        return as_cells(self.values[:, column_index])

    def get_column(self, column: int | str) -> pa.Array:
        """Return a column by index or name, without dictionary encoding."""
        column_index = self.get_column_indices([column])[0] if isinstance(column, str) else column
        return decode_dictionary(self.get_cells(column_index))

    def with_dictionary_encoding(self, names: Collection[str] | None = None) -> Rows:
        """Return these rows with the text columns in `names`, by default all, dictionary-encoded.

        Each distinct text is then parsed only once.
        """
        if not isinstance(self.values, pa.Table):
            return self
        columns = list(map(self.get_cells, range(self.shape[1])))
        for j, name in enumerate(self.with_default_names().names or []):
            if columns[j].type == arrow.TEXT_TYPE and (names is None or name in names):
                columns[j] = columns[j].dictionary_encode()
        return replace(self, values=as_arrow_table(columns))

    @staticmethod
    def from_parts(parts: Sequence[Rows]) -> Rows:
        """Return the rows of `parts` concatenated. All must have the same columns."""
        first, arrays = parts[0], [part.values for part in parts]
        if is_sparse(first.values):
            values = sys.modules["scipy.sparse"].vstack(arrays, format="csr")
        elif all(
            isinstance(array, np.ndarray) and array.dtype == first.values.dtype for array in arrays
        ):
            values = np.concatenate(arrays)
        else:
            columns = ([part.get_cells(j) for part in parts] for j in range(first.shape[1]))
            values = as_arrow_table(list(map(_concatenate_cells, columns)))
        row_numbers = np.concatenate(
            [part._get_row_numbers(np.arange(part.shape[0])) for part in parts]
        )
        has_one_origin = all(part.origin == first.origin for part in parts)
        origin = (
            first.origin
            if has_one_origin
            else f"a part of {first.read_options.path or 'the table'}"
        )
        return replace(first, values=values, origin=origin, row_numbers=row_numbers)


def as_arrow_table(columns: list[pa.Array]) -> pa.Table:
    """Return a table with empty column names, since `Rows` stores the names separately."""
    return pa.Table.from_arrays(columns, [""] * len(columns))


def _concatenate_cells(parts: list[pa.Array]) -> pa.Array:
    """Return `parts` concatenated. Mixed types become float64 if that is exact, and else text."""
    arrow_types = {part.type for part in parts if part.null_count < len(part)} or {parts[0].type}
    if len(arrow_types) > 1:
        is_numeric = all(arrow.is_numeric(part) or part.null_count == len(part) for part in parts)
        if is_numeric and not any(
            (abs(arrow.to_numpy(part, 0)) > arrow.MAX_EXACT_INTEGER).any() for part in parts
        ):
            parts = [arrow.from_numpy(arrow.to_numpy(part).astype(float)) for part in parts]
        elif all(getattr(arrow_type, "tz", None) for arrow_type in arrow_types):
            parts = [part.cast(pa.timestamp("us", "UTC")) for part in parts]
        else:
            parts = list(map(as_text, parts))
        return pa.concat_arrays(parts)
    arrow_type = arrow_types.pop()
    return pa.concat_arrays(
        [part if part.type == arrow_type else pa.nulls(len(part), arrow_type) for part in parts]
    )


def is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def require_columns(required_names: Sequence[str], available_names: Sequence[str]) -> None:
    """Raise ValueError, with a suggestion, if any required column is not available."""
    available = set(available_names)
    missing_names = [name for name in required_names if name not in available]
    if not missing_names:
        return
    candidates = {str(name).casefold(): name for name in available.difference(required_names)}
    matches = get_close_matches(missing_names[0].casefold(), candidates, n=1)
    name_list = ", ".join(map(repr, missing_names[:5])) + (
        ", ..." if len(missing_names) > 5 else ""
    )
    suggestion = f" Is {candidates[matches[0]]!r} meant as {missing_names[0]!r}?" if matches else ""
    raise ValueError(f"The data has no column {name_list}.{suggestion}")


def get_column_names(X: Any) -> list[str] | None:
    """Return the column names of `X` as strings, or None. Raise ValueError for a duplicate."""
    arrow_names = getattr(X, "column_names", None) if not is_pandas(X) else None
    names = [
        str(name)
        for name in (arrow_names if arrow_names is not None else getattr(X, "columns", ()))
    ]
    if len(set(names)) < len(names):
        duplicate = Counter(names).most_common(1)[0][0]
        raise ValueError(f"The column name {duplicate!r} is duplicated. Use unique column names.")
    return names or None


def collect_if_lazy(X: Any) -> Any:
    """Return `X` collected if it is a Polars LazyFrame, and otherwise unchanged."""
    return import_polars().LazyFrame.collect(X) if is_polars(X) and hasattr(X, "collect") else X


def as_rows(X: Any, allow_objects: bool = False) -> Rows:
    """Return an array, a sparse matrix, a frame, a dict or a list of dicts as `Rows`.

    With `allow_objects`, up to `MAX_PYTHON_LOOP_ROWS` rows may stay Python objects. That suits
    scoring, where the column kinds need not be inferred from the types.
    """
    if isinstance(X, Rows):
        return X
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf" and X.shape[1]:
        return Rows(X)
    if isinstance(X, Mapping) and not is_sparse(X):
        if not X or not all(
            isinstance(value, list | np.ndarray) or is_pandas(value) for value in X.values()
        ):
            return _from_records([X], allow_objects)
        return _from_columns(list(X.values()), list(map(str, X)))
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return _from_records(X, allow_objects)
    X = collect_if_lazy(X)
    names = get_column_names(X)
    if names and is_pandas(X):
        return _from_pandas(X, names, allow_objects)
    if names and is_polars(X):
        return _from_columns(X.get_columns(), names)
    if names and hasattr(X, "__arrow_c_stream__"):
        table = X if isinstance(X, pa.Table) else pa.table(X)
        index_names = (table.schema.pandas_metadata or {}).get("index_columns", [])
        names = [
            name for name in names if name not in index_names or not name.startswith("__index")
        ]
        return _from_columns([table.column(name) for name in names], names)
    return _from_array(X)


def _from_columns(columns: Sequence[Any], names: list[str] | None) -> Rows:
    arrays = list(map(as_cells, columns))
    if len(lengths := sorted(set(map(len, arrays)))) > 1:
        raise ValueError(
            f"All columns must have the same length, got {lengths[0]} to {lengths[-1]} rows."
        )
    declared_types = {
        name: "category"
        for name, cells in zip(names or (), arrays, strict=False)
        if pa.types.is_dictionary(cells.type)
    }
    ordered_levels = find_ordered_levels(names or [], columns, arrays)
    read_options = ReadOptions(declared_types=declared_types, ordered_levels=ordered_levels)
    return Rows(as_arrow_table(arrays), names, read_options)


def find_ordered_levels(
    names: Sequence[str], columns: Sequence[Any], arrays: Sequence[pa.Array]
) -> dict[str, pa.Array]:
    """Return the levels of each ordered categorical of `columns`, whose `as_cells` are `arrays`."""
    return {
        name: cells.dictionary
        for name, column, cells in zip(names, columns, arrays, strict=False)
        if pa.types.is_dictionary(cells.type) and _is_ordered(column)
    }


def _is_ordered(column: Any) -> bool:
    """Return whether a categorical `column` of any library declares an order of its levels."""
    if is_polars(column):
        return type(column.dtype).__name__ == "Enum"
    dtype = column.dtype if hasattr(column, "dtype") else column.type
    return bool(getattr(getattr(dtype, "pyarrow_dtype", dtype), "ordered", False))


def _from_records(records: Sequence[Mapping[Any, Any]], allow_objects: bool) -> Rows:
    """Return one column for each key of any record, with missing values where it is absent."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    names = list(map(str, keys))
    if not allow_objects or len(records) > MAX_PYTHON_LOOP_ROWS:
        return _from_columns([[record.get(key) for record in records] for key in keys], names)
    cells = np.fromiter((record.get(key) for record in records for key in keys), object)
    return Rows(cells.reshape(len(records), len(keys)), names)


def _from_pandas(frame: Any, names: list[str], allow_objects: bool) -> Rows:
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes):
        if len(dtypes) == 1:
            return Rows(frame.to_numpy(), names)
        if (
            len(frame) < 1000
            and not (abs(values := frame.to_numpy(float)) >= arrow.MAX_EXACT_INTEGER).any()
        ):
            return Rows(values, names)
    elif all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        from scipy import sparse

        return Rows(sparse.csr_array(frame.sparse.to_coo()), names)
    if allow_objects and len(frame) <= MAX_PYTHON_LOOP_ROWS:
        return Rows(frame.to_numpy(object), names)
    return _from_columns([column for _, column in frame.items()], names)


def _from_array(X: Any) -> Rows:
    if hasattr(X, "filled") and X.mask.any():  # A masked array.
        X = X.astype(float if X.dtype.kind in "biuf" else object).filled(np.nan)
    if isinstance(X, list | tuple):
        array = np.asarray(X)
        # If any item is a string, NumPy converts the numbers to strings too.
        X = np.asarray(X, dtype=object) if array.dtype.kind in "US" else array
    if not (isinstance(X, np.ndarray) and X.ndim == 2 and X.shape[1]) or isinstance(X, np.matrix):
        from sklearn.utils import check_array  # Slow to import.

        X = check_array(
            X, accept_sparse="csr", dtype=None, ensure_all_finite=False, ensure_min_samples=0
        )
    if is_sparse(X):
        return Rows(sys.modules["scipy.sparse"].csr_array(X))
    if X.dtype.kind in "biuf":
        return Rows(np.asarray(X))
    rows = _from_columns(list(X.T), None)
    if any(map(pa.types.is_nested, rows.values.schema.types)):
        raise TypeError(  # scikit-learn's estimator checks match this wording.
            "A cell of X contains a collection, but each argument must be a string, a number, a "
            "boolean or a date. Put each item in a separate column."
        )
    return rows


def take_rows(X: Any, indices: np.ndarray) -> Any:
    """Return the rows of the user's container at `indices`, keeping its type, dtypes and index."""
    if is_pandas(X) or hasattr(X, "to_pylist"):
        return X.take(indices)
    if isinstance(X, list | tuple):
        return [X[index] for index in indices]
    if isinstance(X, Mapping) and not is_sparse(X):
        return {name: take_rows(column, indices) for name, column in X.items()}
    if is_polars(X):
        return (
            X.collect()[indices].lazy() if isinstance(X, import_polars().LazyFrame) else X[indices]
        )
    if is_sparse(X):
        return X.tocsr()[indices].asformat(X.format)
    return X[indices] if hasattr(X, "__getitem__") else np.asarray(X)[indices]
