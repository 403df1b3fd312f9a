"""Dask frames and arrays as sources. Each partition is processed on the worker that holds it."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import dask.array as da
import numpy as np

from fdus.data.cells import is_pandas
from fdus.data.cluster import is_dask, make_tasks, run_tasks
from fdus.data.labels import check_label_spellings, read_labels
from fdus.data.rows import Rows, get_column_names, require_columns, take_rows
from fdus.data.sources import (
    PARAMETER_BY_ROLE,
    Block,
    RoleOptions,
    Source,
    iter_block_keys,
    make_block,
    make_chunk_slices,
    map_roles_to_columns,
)
from fdus.utils.messages import Message

# A partition's row count, and an order-sensitive checksum of its labels.
PartitionFingerprint = tuple[int, int]


class DaskSource(Source):
    """A source backed by a Dask frame or array.

    `roles` maps "y", "weight", "group" and "time" to column names of `X`, or to collections that
    are partitioned like `X`.
    """

    def __init__(self, X: Any, roles: dict[str, Any], options: RoleOptions) -> None:
        if X.ndim != 2:
            raise ValueError(f"X must have 2 dimensions (rows and columns), got {X.ndim}.")
        self.X, self.roles, self.options = X, roles, options
        self.column_by_role = map_roles_to_columns(roles)
        self._role_columns = list(
            dict.fromkeys(value for value in roles.values() if isinstance(value, str))
        )
        require_columns(self._role_columns, get_column_names(X) or [])
        self._fingerprints: dict[int, PartitionFingerprint] = {}
        self._partitions = _get_partitions(X)
        self._role_partitions = [
            dict(zip(roles, partitions, strict=True))
            for partitions in zip(*map(self._align_partitions, roles.values()), strict=True)
        ] or [{}] * len(self._partitions)

    def map_blocks[T](
        self, func: Callable[[Block], T], n_jobs: int | None = 1, needs_features: bool = True
    ) -> Iterator[T]:
        partitions = self._partitions
        if not needs_features and self.roles and not _is_partitioned_by_size(self.X):
            partitions = (
                _get_partitions(self.X[self._role_columns])
                if self._role_columns
                else [None] * len(partitions)
            )
        feature_count = self.X.shape[1] - len(self._role_columns)
        map_partition = partial(
            _map_partition_blocks, func, self.options, feature_count, len(partitions)
        )
        arguments = list(
            zip(range(len(partitions)), partitions, self._role_partitions, strict=True)
        )
        seen_labels: dict[str, Any] = {}
        task_results = run_tasks(make_tasks(map_partition, arguments))
        for index, (fingerprint, classes, results) in enumerate(task_results):
            check_label_spellings(classes, seen_labels)
            _check_unchanged(index, fingerprint, self._fingerprints.setdefault(index, fingerprint))
            yield from results

    def take_rows(self, values: Any, indices: np.ndarray) -> Any:
        """Return the rows of `values` at the sorted `indices`, as a lazy Dask collection.

        `values` is `X`, a column name or an aligned collection. A pass must have been completed,
        since that records the partition sizes.
        """
        values = self.X[values] if isinstance(values, str) else values
        starts = [0, *accumulate(row_count for row_count, _ in self._fingerprints.values())]
        index_chunks = np.split(indices, np.searchsorted(indices, starts[1:-1]))
        # Each task also gets the labels, to verify that the row order has not changed.
        y = self.roles["y"]
        labels = self._align_partitions(
            self.X[y] if isinstance(y, str) and values is not self.X else y
        )
        arguments = [
            (i, self._fingerprints[i], partition, labels[i], index_chunks[i] - starts[i])
            for i, partition in enumerate(self._align_partitions(values))
        ]
        tasks = make_tasks(_take_partition_rows, arguments)
        if not _is_frame(values):
            row_counts = [len(chunk) for chunk in index_chunks]
            return _concatenate_tasks(tasks, row_counts, values.shape[1:], values.dtype)
        import dask.dataframe as dd

        return dd.from_delayed(tasks, dd.utils.make_meta(values), values.divisions)

    def _align_partitions(self, values: Any) -> list[Any]:
        """Return one item per partition of `X`: a column name, or a partition of `values`."""
        if isinstance(values, str):
            return [values] * len(self._partitions)
        if not _is_frame(self.X) and not _is_frame(values):
            values = values if is_dask(values) else np.asarray(values)
            if values.shape[0] == self.X.shape[0]:  # False for an unknown length, which is NaN.
                values = values if is_dask(values) else da.from_array(values, -1)
                values = values.rechunk({0: self.X.chunks[0]})
        partitions = _get_partitions(values) if is_dask(values) else []
        if len(partitions) != len(self._partitions):
            received = (
                f"{len(partitions)} partitions"
                if partitions
                else "in-memory values that cannot be aligned"
            )
            raise ValueError(
                "y, sample_weight, groups and time must be column names or be partitioned like X. "
                f"Expected {len(self._partitions)} partitions, got {received}."
            )
        return partitions


def map_partitions_to_array(func: Callable[[Any], np.ndarray], X: Any) -> da.Array:
    """Return a lazy array that concatenates `func` of each partition of `X`.

    `func` is first called on zero rows, to get the result's shape and dtype and to fail early.
    """
    partitions = _get_partitions(X)
    if _is_frame(X):
        from dask.dataframe.utils import make_meta

        empty_result, row_counts = func(make_meta(X)), [np.nan] * len(partitions)
    else:
        empty_result, row_counts = func(np.empty((0, *X.shape[1:]), X.dtype)), X.chunks[0]
    tasks = make_tasks(func, [(partition,) for partition in partitions])
    return _concatenate_tasks(tasks, row_counts, empty_result.shape[1:], empty_result.dtype)


def compute_partitions(X: Any) -> Iterator[Any]:
    """Yield the partitions of `X`, computed one at a time."""
    return (partition.compute() for partition in _get_partitions(X))


def _is_frame(X: Any) -> bool:
    return hasattr(X, "divisions")


def _is_partitioned_by_size(X: Any) -> bool:
    """Return whether `X` is repartitioned by bytes, so that selecting columns moves boundaries."""
    nodes = X.expr.walk() if _is_frame(X) else ()
    repartitions = (node for node in nodes if type(node).__name__.startswith("Repartition"))
    return any(getattr(repartition, "partition_size", None) for repartition in repartitions)


def _get_partitions(X: Any) -> list[Any]:
    if _is_frame(X):
        # Full optimisation merges partitions when few columns are read, so passes would disagree.
        return X.simplify().to_delayed(optimize_graph=False)
    return list(X.rechunk(dict.fromkeys(range(1, X.ndim), -1)).to_delayed().ravel())


def _concatenate_tasks(
    tasks: list[Any], row_counts: Sequence[float], row_shape: tuple[int, ...], dtype: Any
) -> da.Array:
    return da.concatenate(
        [
            da.from_delayed(task, (row_count, *row_shape), dtype)
            for task, row_count in zip(tasks, row_counts, strict=True)
        ]
    )


def _map_partition_blocks[T](
    func: Callable[[Block], T],
    options: RoleOptions,
    feature_count: int,
    partition_count: int,
    partition_index: int,
    X: Any,
    roles: dict[str, Any],
) -> tuple[PartitionFingerprint, list[Any], list[T]]:
    """Return a partition's fingerprint, its classes, and `func` of each of its blocks."""
    for role, values in roles.items():
        if is_pandas(X) and is_pandas(values) and not X.index.equals(values.index):
            raise ValueError(
                Message(
                    t"In partition {partition_index}, X and {PARAMETER_BY_ROLE[role]} have "
                    t"different row indices. Put them in one frame, and pass the column's name."
                )
            )
    X = Rows(np.empty((len(next(iter(roles.values()))), 0))) if X is None else X
    full_block = make_block((), X, roles, options)
    full_block = replace(full_block, X=replace(full_block.X, origin=f"Partition {partition_index}"))
    keyed_chunks = zip(
        make_chunk_slices(len(full_block), feature_count),
        iter_block_keys(partition_index, partition_count),
        strict=False,
    )
    results = [func(replace(full_block.take(chunk), key=key)) for chunk, key in keyed_chunks]
    return _compute_fingerprint(full_block.y), full_block.classes.tolist(), results


def _take_partition_rows(
    partition_index: int,
    expected: PartitionFingerprint,
    partition: Any,
    y: Any,
    indices: np.ndarray,
) -> Any:
    class_indices = read_labels(partition[y] if isinstance(y, str) else y)[1]
    _check_unchanged(partition_index, _compute_fingerprint(class_indices), expected)
    return take_rows(partition, indices)


def _compute_fingerprint(y: np.ndarray) -> PartitionFingerprint:
    return len(y), zlib.crc32(y.tobytes())


def _check_unchanged(
    partition_index: int, actual: PartitionFingerprint, expected: PartitionFingerprint
) -> None:
    if actual != expected:
        raise ValueError(
            f"The rows of partition {partition_index} or their order change between computations, "
            "as after a merge or a shuffle. Call persist() on X first, or write it to Parquet."
        )
