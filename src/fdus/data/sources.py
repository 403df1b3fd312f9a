"""Blocks of rows and their sources. Every algorithm reads its data in passes over a `Source`.

A role is a per-row value other than the features: "y", "weight", "group" or "time".
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from fdus.data.cells import is_pandas
from fdus.data.labels import (
    UNLABELLED,
    check_label_spellings,
    read_groups,
    read_labels,
    read_times,
    read_weights,
)
from fdus.data.rows import Rows, as_rows, get_column_names, is_sparse, require_columns
from fdus.utils.messages import Message, Parameter
from fdus.utils.parallel import map_in_threads

BLOCK_CELLS = 1_000_000
PARAMETER_BY_ROLE = {
    "y": Parameter("y"),
    "weight": Parameter("sample_weight"),
    "group": Parameter("groups"),
    "time": Parameter("time"),
}
_PER_ROW_FIELDS = ("y", "weight", "group", "time", "utc_offset")
# Returns the `time` and `utc_offset` of a `Block`, given the values of the time column.
type TimeReader = Callable[[Any], tuple[np.ndarray, np.ndarray | None]]


def _read_naive_times(values: Any) -> tuple[np.ndarray, None]:
    return read_times(values), None


@dataclass(frozen=True)
class RoleOptions:
    """Options for reading the roles: whether labels may be missing, and the parser of times."""

    unlabelled: bool = False
    time_parser: TimeReader = _read_naive_times


@dataclass(frozen=True)
class Block:
    """A batch of feature rows with their roles, each of shape (n_rows,).

    `y` holds uint8 indices into the block's own `classes`, or `UNLABELLED`. `group` holds strings,
    and `time` numbers or `datetime64[us]`. For times with a zone, `time` holds the instants in
    UTC, and `utc_offset` the seconds to add for local time.
    """

    key: tuple[int, ...]  # Unique within the source, and the same in every pass.
    X: Rows
    classes: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None = None
    group: np.ndarray | None = None
    time: np.ndarray | None = None
    utc_offset: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def local_time(self) -> np.ndarray | None:
        """`time` in its own zone, which determines hours, weekdays and budget periods."""
        if self.time is None or self.utc_offset is None:
            return self.time
        return self.time + self.utc_offset.astype("m8[s]")

    def take(self, rows: slice | np.ndarray) -> Block:
        """Return the rows that a slice, an index array or a boolean mask selects."""
        roles = {role: getattr(self, role) for role in _PER_ROW_FIELDS}
        selected_roles: dict[str, Any] = {
            role: values[rows] for role, values in roles.items() if values is not None
        }
        return replace(self, X=self.X.take(rows), **selected_roles)

    def with_classes(self, classes: np.ndarray) -> Block:
        """Return the block with `y` indexing `classes`, the sorted classes of the entire source."""
        if len(classes) == len(self.classes):
            return self
        new_indices = np.full(UNLABELLED + 1, UNLABELLED, np.uint8)
        new_indices[: len(self.classes)] = np.searchsorted(
            classes, self.classes.astype(classes.dtype)
        )
        return replace(self, classes=classes, y=new_indices[self.y])

    def make_rng(self, seed: int) -> np.random.Generator:
        """Return a generator that depends only on `seed` and `key`, not on the order of reading."""
        return np.random.default_rng([seed, *self.key])

    @staticmethod
    def from_blocks(blocks: Sequence[Block]) -> Block:
        """Return `blocks` concatenated. All must have the same `classes`."""
        blocks = [block for block in blocks if len(block)] or blocks[:1]
        if len(blocks) == 1:
            return blocks[0]
        roles: dict[str, Any] = {
            role: np.concatenate([getattr(block, role) for block in blocks])
            for role in _PER_ROW_FIELDS
            if getattr(blocks[0], role) is not None
        }
        return replace(blocks[0], X=Rows.from_parts([block.X for block in blocks]), **roles)


def make_block(key: tuple[int, ...], X: Any, roles: dict[str, Any], options: RoleOptions) -> Block:
    """Return a block. `roles` maps each role to its values, or to a column to remove from `X`."""
    column_by_role = map_roles_to_columns(roles)
    role_columns = [value for value in roles.values() if isinstance(value, str)]
    if role_columns and is_pandas(X):
        # Drop the columns before converting: the rest may have one dtype, and then needs no copy.
        require_columns(role_columns, get_column_names(X) or [])
        X = X.rename(columns=str)
        roles = {
            role: X[value] if isinstance(value, str) else value for role, value in roles.items()
        }
        X = X.drop(columns=role_columns)
        # A pass that needs no features reads only the role columns.
        rows = as_rows(X) if X.shape[1] else Rows(np.empty((len(X), 0)))
    elif role_columns:
        rows = as_rows(X)
        roles = {
            role: rows.get_column(value) if isinstance(value, str) else value
            for role, value in roles.items()
        }
        rows = rows.select_columns([name for name in rows.names or [] if name not in role_columns])
    else:
        rows = as_rows(X)
    if "y" in roles:
        classes, y = read_labels(roles["y"], options.unlabelled)
    else:
        classes, y = np.empty(0), np.full(rows.shape[0], UNLABELLED, np.uint8)
    # A file checks its own labels, and may declare classes that differ only in case.
    if rows.read_options.path is None:
        check_label_spellings(classes.tolist(), {})
    readers = {"weight": read_weights, "group": read_groups}
    optional_roles = {role: read(roles[role]) for role, read in readers.items() if role in roles}
    utc_offset = None
    if "time" in roles:
        optional_roles["time"], utc_offset = options.time_parser(roles["time"])
    for role, values in {"y": y, **optional_roles}.items():
        _check_length(role, values, rows.shape[0])
    rows = replace(rows, read_options=replace(rows.read_options, column_by_role=column_by_role))
    return Block(key, rows, classes, y, **optional_roles, utc_offset=utc_offset)


def _check_length(role: str, values: Any, n_rows: int) -> None:
    if len(values) != n_rows:
        raise ValueError(
            Message(
                t"Found inconsistent numbers of samples: X has {n_rows} rows, but "
                t"{PARAMETER_BY_ROLE[role]} has {len(values)}."
            )
        )


def make_block_slices(rows: Rows, cell_count: int = BLOCK_CELLS) -> list[slice]:
    """Return the `make_chunk_slices` of `rows`. Sparse rows count as at most 256 columns."""
    n_rows, column_count = rows.shape
    return make_chunk_slices(
        n_rows, min(column_count, 256) if is_sparse(rows.values) else column_count, cell_count
    )


def make_chunk_slices(n_rows: int, column_count: int, cell_count: int = BLOCK_CELLS) -> list[slice]:
    """Return one or more slices that divide the rows into chunks of about `cell_count` cells."""
    chunk_size = max(cell_count // max(column_count, 16), 256)
    return [slice(start, start + chunk_size) for start in range(0, max(n_rows, 1), chunk_size)]


class Source:
    """Rows with their roles, which can be read repeatedly, always in the same blocks."""

    # The name of the column that each role was taken from.
    column_by_role: Mapping[str, str] = {}
    # The parser that was fitted to the times. A source that is built from blocks has none.
    time_parser: TimeReader | None = None

    def map_blocks[T](
        self, func: Callable[[Block], T], n_jobs: int | None = 1, needs_features: bool = True
    ) -> Iterator[T]:
        """Yield `func` of each block in order, in one pass. `func` must have no side effects.

        With `needs_features=False`, the blocks may lack their feature columns.
        """
        raise NotImplementedError

    def filter_rows(self, predicate: Callable[[Block], np.ndarray]) -> Source:
        """Return a source of the rows in the mask `predicate(block)`, which ignores features."""
        return _FilteredSource(self, predicate)

    def filter_labelled_rows(self) -> Source:
        return self.filter_rows(_has_label)

    def keep_text(self, names: Collection[str]) -> None:
        """Read the columns `names` of a text file as text, even where they look like numbers."""


def _has_label(block: Block) -> np.ndarray:
    return block.y != UNLABELLED


def map_roles_to_columns(roles: dict[str, Any]) -> dict[str, str]:
    """Return the column or series name of each role that has one."""
    # The `name` of a Dask array is a key of its task graph.
    candidates = {role: value for role, value in roles.items() if not hasattr(value, "chunks")}
    names = {
        role: value if isinstance(value, str) else getattr(value, "name", "")
        for role, value in candidates.items()
    }
    return {role: name for role, name in names.items() if isinstance(name, str) and name}


@dataclass
class DerivedSource(Source):
    """The base class of sources that transform the blocks of another `source`."""

    source: Source

    def __post_init__(self) -> None:
        self.column_by_role, self.time_parser = self.source.column_by_role, self.source.time_parser

    def keep_text(self, names: Collection[str]) -> None:
        self.source.keep_text(names)


@dataclass
class _FilteredSource(DerivedSource):
    predicate: Callable[[Block], np.ndarray]

    def map_blocks[T](
        self, func: Callable[[Block], T], n_jobs: int | None = 1, needs_features: bool = True
    ) -> Iterator[T]:
        predicate = self.predicate
        return self.source.map_blocks(
            lambda block: func(block.take(np.flatnonzero(predicate(block)))), n_jobs, needs_features
        )


@dataclass
class MemorySource(Source):
    """A source backed by an array or a frame in memory."""

    full_block: Block

    def __post_init__(self) -> None:
        self.column_by_role = self.full_block.X.read_options.column_by_role
        self.full_block = replace(self.full_block, X=self.full_block.X.with_dictionary_encoding())

    def map_blocks[T](
        self, func: Callable[[Block], T], n_jobs: int | None = 1, needs_features: bool = True
    ) -> Iterator[T]:
        no_features = Rows(np.empty((len(self.full_block), 0)))
        full_block = self.full_block if needs_features else replace(self.full_block, X=no_features)
        slices = make_block_slices(self.full_block.X)
        return map_in_threads(
            lambda index: func(replace(full_block.take(slices[index]), key=(index,))),
            range(len(slices)),
            n_jobs if needs_features else 1,
        )


@dataclass
class MemoryMappedSource(Source):
    """A source backed by a memory map. Roles are read per block, as they may be mapped too."""

    X: np.ndarray
    roles: dict[str, Any]
    options: RoleOptions

    def __post_init__(self) -> None:
        for role, values in self.roles.items():
            _check_length(role, values, len(self.X))

    def map_blocks[T](
        self, func: Callable[[Block], T], n_jobs: int | None = 1, needs_features: bool = True
    ) -> Iterator[T]:
        def map_chunk(indexed_chunk: tuple[int, slice]) -> T:
            index, chunk = indexed_chunk
            roles = {
                role: getattr(values, "iloc", values)[chunk] for role, values in self.roles.items()
            }
            rows = Rows(np.asarray(self.X[chunk]), row_numbers=chunk.start)
            return func(make_block((index,), rows, roles, self.options))

        return map_in_threads(map_chunk, enumerate(make_chunk_slices(*self.X.shape)), n_jobs)


def iter_block_keys(partition_index: int, partition_count: int) -> Iterator[tuple[int, ...]]:
    """Yield block keys for one partition, unique however many blocks the others have."""
    return ((key,) for key in count(partition_index, partition_count))
