"""All dispatch on the type of `X`: `open_source` for training, and `open_input` for scoring."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fdus.columns.date_inference import is_date_name
from fdus.columns.schema import Schema
from fdus.columns.time_column import TimeParser
from fdus.data.cells import as_cells, decode_dictionary, is_pandas
from fdus.data.cluster import is_dask
from fdus.data.rows import MAX_PYTHON_LOOP_ROWS, Rows, as_rows, get_column_names, require_columns
from fdus.data.sources import (
    BLOCK_CELLS,
    MemoryMappedSource,
    MemorySource,
    RoleOptions,
    Source,
    make_block,
    make_block_slices,
    map_roles_to_columns,
)
from fdus.utils.messages import Message, Parameter
from fdus.utils.names import format_name_list, format_suggestion, match_column_name

# The file readers and Dask are imported on first use: scoring an array or a frame needs neither.
if TYPE_CHECKING:
    from fdus.data.files.table import Table

SCORING_BLOCK_CELLS = 250_000  # A block's values and features then fit in the CPU cache.


@dataclass(frozen=True)
class Input:
    """Rows that are read in blocks: an array, a frame, records or a Dask collection."""

    data: Any

    @property
    def column_names(self) -> list[str]:
        """The names of the columns, or an empty list if they have only indices."""
        names = self.data.names if isinstance(self.data, Rows) else get_column_names(self.data)
        return names or []

    def convert_to_rows(self, keep_types: bool = False) -> Input:
        """Return the input with in-memory data converted to `Rows`, for several passes over it.

        Unless `keep_types` is set, the cells of a few rows stay Python objects, which parse faster.
        """
        return (
            self if is_dask(self.data) else Input(as_rows(self.data, allow_objects=not keep_types))
        )

    def iter_blocks(
        self,
        columns: Sequence[str] | None = None,
        optional: Sequence[str] = (),
        cell_count: int = BLOCK_CELLS,
    ) -> Iterator[Rows]:
        """Yield blocks of about `cell_count` values.

        They hold at least `columns`, by default all, and those of `optional` that the input has.
        """
        data = self.data
        if columns is not None and (
            is_dask(data) or (is_pandas(data) and len(data) > MAX_PYTHON_LOOP_ROWS)
        ):
            require_columns(columns, self.column_names)
            data = data[[name for name in data.columns if str(name) in (*columns, *optional)]]
        return _split_frames(_iter_partitions(data), cell_count)

    def iter_feature_blocks(self, schema: Schema) -> Iterator[Rows]:
        """Yield the blocks that `schema.encode_rows` takes."""
        return _split_frames(
            _iter_partitions(self.data), SCORING_BLOCK_CELLS, schema.high_cardinality_names
        )


@dataclass(frozen=True)
class TableInput(Input):
    """A file or a directory of files, of which only the requested columns are parsed."""

    data: Table

    @property
    def column_names(self) -> list[str]:
        return self.data.columns

    def convert_to_rows(self, keep_types: bool = False) -> Input:
        return self

    def iter_blocks(
        self,
        columns: Sequence[str] | None = None,
        optional: Sequence[str] = (),
        cell_count: int = BLOCK_CELLS,
    ) -> Iterator[Rows]:
        names = self.column_names if columns is None else columns
        present_names = [name for name in optional if match_column_name(name, self.column_names)]
        return _split_frames(
            self.data.iter_rows(list(dict.fromkeys([*names, *present_names]))), cell_count
        )

    def iter_feature_blocks(self, schema: Schema) -> Iterator[Rows]:
        return self.iter_blocks(self.find_feature_columns(schema), cell_count=SCORING_BLOCK_CELLS)

    def find_feature_columns(self, schema: Schema) -> list[str]:
        """Return the columns that `schema` encodes. Raise ValueError if the table lacks any."""
        table = self.data
        if not schema.has_names:
            return [name for name in table.columns if name != table.target]
        available_names = [*table.columns, *table.hidden]
        inexact_names = set(schema.used_names).difference(available_names)
        if missing_names := [
            name
            for name in schema.used_names
            if name in inexact_names and not match_column_name(name, available_names)
        ]:
            unused_names = [name for name in table.columns if name not in schema.used_names]
            suggestion = format_suggestion(missing_names[0], unused_names)
            raise ValueError(
                f"{table.path} lacks {format_name_list(missing_names)}, which the model was "
                f"trained on.{suggestion.replace('Did you mean', 'Is it called')}"
            )
        return schema.used_names


def open_input(
    X: Any, schema: Schema, other_columns: Mapping[str, Mapping[str, str]] | None = None
) -> Input:
    """Return the rows to score. A file is read as the training data of `schema` was.

    `other_columns` has the read options of columns that are not features, such as the time.
    """
    if isinstance(X, Input):
        return X
    if (table := as_table(X)) is None:
        return Input(X)
    read_options = schema.file_read_options
    if other_columns:
        read_options = {**read_options, "columns": {**other_columns, **read_options["columns"]}}
    return TableInput(table.with_options(reading=read_options, unlabelled=True))


def open_source(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    unlabelled: bool = False,
    types: Mapping[str, str] | None = None,
) -> Source:
    """Return the rows to train on. The arguments after `X` are values or column names.

    With `unlabelled`, some labels or all of `y` may be missing. `types` may declare the kind of the
    time column.
    """
    if isinstance(X, Source):
        return X
    table = as_table(X, y)
    if table is not None:
        y = table.target if y is None else y
        sample_weight = table.weight if sample_weight is None else sample_weight
    if y is None and not unlabelled:
        raise ValueError(  # scikit-learn's estimator checks match the first sentence.
            Message(
                t"fit requires y to be passed, but the target y is None. Pass the labels, or the "
                t"name of their column, as {Parameter('y')}."
            )
        )
    arguments = {"y": y, "weight": sample_weight, "group": groups, "time": time}
    roles = {role: value for role, value in arguments.items() if value is not None}
    time_name = map_roles_to_columns(roles).get("time", "")
    time_kinds = (
        kind for name, kind in (types or {}).items() if match_column_name(name, [time_name])
    )
    time_kind = next(time_kinds, None)
    if table is not None:
        return _open_table_source(table, roles, unlabelled, time_kind)
    is_memory_mapped = isinstance(X, np.memmap) and X.ndim == 2 and X.size > BLOCK_CELLS
    if isinstance(time, str) and not (is_memory_mapped or is_dask(X) or is_pandas(X)):
        X = as_rows(X)  # Convert once, for both the time column and the block.
    time_parser = TimeParser() if time is None else _fit_time_parser(X, time, time_kind)
    options = RoleOptions(unlabelled, time_parser)
    source: Source
    if is_dask(X):
        from fdus.data.dask_source import DaskSource

        source = DaskSource(X, roles, options)
    elif is_memory_mapped:
        source = MemoryMappedSource(X, roles, options)
    else:
        source = MemorySource(make_block((0,), X, roles, options))
    source.time_parser = time_parser
    return source


def as_table(X: Any, y: Any = None) -> Table | None:
    """Return `X` opened if it is a path, `X` itself if it is a `Table`, and else None."""
    if isinstance(X, str | os.PathLike):
        from fdus.data.files.table import open_table

        return open_table(X, target=y if isinstance(y, str) else None)
    module = sys.modules.get("fdus.data.files.table")
    return X if module and isinstance(X, module.Table) else None


def _open_table_source(
    table: Table, roles: dict[str, Any], unlabelled: bool, time_kind: str | None
) -> Source:
    from fdus.data.files.source import TableSource

    if not all(isinstance(value, str) for value in roles.values()):
        raise ValueError("If X is a file, y, sample_weight, groups and time must be column names.")
    roles = {role: table.resolve_column_name(name) for role, name in roles.items()}
    if unlabelled or roles["y"] != table.target:
        table = table.with_options(target=roles.get("y"), unlabelled=unlabelled)
    if time_kind in ("date", "number"):
        table = table.with_column_kind(roles["time"], time_kind)
    return TableSource(table, roles, unlabelled)


def _fit_time_parser(X: Any, time: Any, declared_kind: str | None) -> TimeParser:
    """Return the parser of `time`, which holds one value per row or names a column of `X`."""
    name = time if isinstance(time, str) else str(getattr(time, "name", ""))
    if isinstance(time, str):
        require_columns([time], Input(X).column_names)
        time = X.get_column(time) if isinstance(X, Rows) else X.rename(columns=str)[time]
    is_numeric = getattr(getattr(time, "dtype", None), "kind", "O") in "miuf"
    if is_numeric and declared_kind != "date" and not is_date_name(name):
        return TimeParser()

    def read_cells() -> Iterator[pa.Array]:
        return (decode_dictionary(as_cells(partition)) for partition in _iter_partitions(time))

    return TimeParser.fit(read_cells, declared_kind, name=name)


def _iter_partitions(X: Any) -> Iterable[Any]:
    if not is_dask(X):
        return [X]
    from fdus.data.dask_source import compute_partitions

    return compute_partitions(X)


def _split_frames(
    frames: Iterable[Any], cell_count: int, dictionary_columns: Collection[str] = ()
) -> Iterator[Rows]:
    """Yield blocks. Those of one frame share a dictionary for each of `dictionary_columns`."""
    for frame in frames:
        rows = as_rows(frame, allow_objects=True)
        slices = make_block_slices(rows, cell_count) if rows.shape[0] > MAX_PYTHON_LOOP_ROWS else []
        if len(slices) > 1:
            yield from map(rows.with_dictionary_encoding(dictionary_columns).take, slices)
        else:
            yield rows
