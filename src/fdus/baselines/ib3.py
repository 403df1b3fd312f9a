"""IB3 (Aha, Kibler and Albert, 1991): instance selection by classification record."""

from dataclasses import dataclass

import numpy as np

from fdus.utils.jit import compile_kernel


@dataclass(frozen=True)
class InstanceStore:
    """The rows that IB3 stored, in ascending order, with their classification records."""

    row_indices: np.ndarray
    success_counts: np.ndarray
    trial_counts: np.ndarray
    is_acceptable: np.ndarray


def run_ib3(
    X: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    uniform: np.ndarray,
    z_accept: float,
    z_drop: float,
) -> InstanceStore:
    """Run IB3 over the rows of `X` in `order`, and return its final store.

    If no stored row is acceptable at step `t`, `uniform[t]` in [0, 1) selects the distance rank of
    the reference row.
    """
    X, labels = np.ascontiguousarray(X, np.float64), labels.astype(np.int64)
    store, successes, trials = np.zeros((3, len(X)), np.int64)
    label_counts, is_acceptable = np.zeros(labels.max() + 1, np.int64), np.zeros(len(X), bool)
    store_size = _select_instances(
        X, labels, order, uniform, float(z_accept), float(z_drop),
        store, successes, trials, label_counts, is_acceptable,
    )  # fmt: skip
    indices = store[:store_size]
    return InstanceStore(indices, successes[indices], trials[indices], is_acceptable[indices])


@compile_kernel
def compute_wilson_bound(successes: int, trials: int, z: float) -> float:
    """Return the upper bound of the Wilson score interval, or its lower bound if `z` < 0."""
    spread = np.sqrt(successes * (trials - successes) / trials + z * z / 4)
    return (successes + z * z / 2 + z * spread) / (trials + z * z)


@compile_kernel
def _is_acceptable(successes: int, trials: int, label_count: int, n_rows: int, z: float) -> bool:
    """Return whether a row's accuracy is significantly above the frequency of its label."""
    return trials > 0 and (
        compute_wilson_bound(successes, trials, -z) > compute_wilson_bound(label_count, n_rows, z)
    )


@compile_kernel
def _select_instances(
    X: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    uniform: np.ndarray,
    z_accept: float,
    z_drop: float,
    store: np.ndarray,
    successes: np.ndarray,
    trials: np.ndarray,
    label_counts: np.ndarray,
    is_acceptable: np.ndarray,
) -> int:
    """Fill the last five arrays, and return the number of row indices in `store`.

    `store` stays sorted, so that the lower index wins a tie in distance.
    """
    squared_distances, store_size = np.empty(len(X)), 0
    for t in range(len(order)):
        # `reference` is the index in `store` of the acceptable row nearest to `query`.
        query, reference = order[t], -1
        for i in range(store_size):
            row, total = store[i], 0.0
            for j in range(X.shape[1]):
                total += (X[row, j] - X[query, j]) ** 2
            squared_distances[i] = total
            if (reference < 0 or total < squared_distances[reference]) and _is_acceptable(
                successes[row], trials[row], label_counts[labels[row]], t, z_accept
            ):
                reference = i
        if store_size and reference < 0:
            rank = int(uniform[t] * store_size)
            reference = np.argsort(squared_distances[:store_size], kind="mergesort")[rank]
        is_misclassified = not store_size or labels[store[reference]] != labels[query]
        label_counts[labels[query]] += 1

        # Update the rows at least as near as the reference, and drop the significantly poor ones.
        write_index = 0
        for i in range(store_size):
            row = store[i]
            if squared_distances[i] <= squared_distances[reference]:
                trials[row] += 1
                successes[row] += labels[row] == labels[query]
                min_base_rate = compute_wilson_bound(label_counts[labels[row]], t + 1, -z_drop)
                if compute_wilson_bound(successes[row], trials[row], z_drop) < min_base_rate:
                    continue
            store[write_index] = row
            write_index += 1
        store_size = write_index + is_misclassified
        if is_misclassified:
            while write_index and store[write_index - 1] > query:
                store[write_index] = store[write_index - 1]
                write_index -= 1
            store[write_index] = query
    for row in store[:store_size]:
        label_count = label_counts[labels[row]]
        is_acceptable[row] = _is_acceptable(
            successes[row], trials[row], label_count, len(order), z_accept
        )
    return store_size
