"""A `Table` as a source of blocks, read locally or on a Dask cluster's workers."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

import pyarrow.compute as pc

from fdus.columns.keys import DIFFERENCES, KeyRule
from fdus.columns.time_column import TimeParser
from fdus.data.cells import is_text, set_nulls, to_numpy
from fdus.data.cluster import is_connected, map_on_workers
from fdus.data.files.table import Table
from fdus.data.rows import Rows
from fdus.data.sources import Block, RoleOptions, Source, make_block
from fdus.utils.parallel import map_in_threads

_GROUP_KEY_RULE = KeyRule(frozenset(DIFFERENCES), frozenset(["none"]))


class TableSource(Source):
    """A file or a directory of files, read again in each pass.

    A block has the same key locally and on a cluster's workers, so both give the same model.
    """

    def __init__(self, table: Table, roles: dict[str, str], unlabelled: bool = False) -> None:
        self.table, self.roles, self.column_by_role = table, roles, roles
        self._role_columns = list(dict.fromkeys(roles.values()))
        # A group is a key, so it is not parsed as a number, which would merge 1.1 and 1.10.
        self._parsed_columns = [name for role, name in roles.items() if role != "group"]
        table.keep_text(set(self._role_columns) - set(self._parsed_columns))
        self._all_columns = list(dict.fromkeys([*table.columns, *self._role_columns]))
        if not is_connected():  # One pass then serves both label type inference and training.
            table.cache_columns(self._all_columns)
        self.time_parser = (
            _fit_time_parser(table, roles["time"]) if "time" in roles else TimeParser()
        )
        self._role_options = RoleOptions(unlabelled, self.time_parser)

    def keep_text(self, names: Collection[str]) -> None:
        self.table.keep_text(names)

    def map_blocks[T](
        self, func: Callable[[Block], T], n_jobs: int | None = 1, needs_features: bool = True
    ) -> Iterator[T]:
        columns = (
            self._all_columns if needs_features else self._role_columns or self._all_columns[:1]
        )
        process_rows = partial(_apply_to_rows, func, self.roles, self._role_options)
        return map_table_blocks(process_rows, self.table, columns, self._parsed_columns, n_jobs)


def map_table_blocks[T](
    func: Callable[[Rows], T],
    table: Table,
    columns: list[str],
    parsed: Collection[str] = (),
    n_jobs: int | None = 1,
) -> Iterator[T]:
    """Yield `func` of each block of `table.iter_rows(columns, parsed)`, in order.

    It runs on the cluster if one is connected, and otherwise in `n_jobs` threads.
    """
    if not is_connected() or not (
        partitions := table.parts(table.get_columns_to_parse(columns, parsed))
    ):
        return map_in_threads(func, table.iter_rows(columns, parsed), n_jobs)
    return map_on_workers(
        func, [partial(partition.iter_rows, columns, parsed) for partition in partitions]
    )


def _fit_time_parser(table: Table, name: str) -> TimeParser:
    hints = table.get_hints(name)
    if hints.get("kind") == "number":
        return TimeParser()
    return TimeParser.fit(
        lambda: (rows.get_column(0) for rows in table.iter_rows([name], [name])), None, hints, name
    )


def _apply_to_rows[T](
    func: Callable[[Block], T], roles: dict[str, str], options: RoleOptions, rows: Rows
) -> T:
    if "group" in roles and is_text(groups := rows.get_column(roles["group"])):
        keys = _GROUP_KEY_RULE.make_keys(groups)
        keys = set_nulls(keys, to_numpy(pc.binary_length(keys)) == 0)
        (index,) = rows.get_column_indices([roles["group"]])
        rows = replace(rows, values=rows.values.set_column(index, "", keys))
    return func(make_block(rows.key, rows, roles, options))
