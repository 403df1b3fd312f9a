"""Conversion of imbalanced-learn's `sampling_strategy` to a row count for each class."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from fdus.utils.messages import Message, Parameter

PAPER_RATIO = 1.5  # Majority rows per minority row.
_STRATEGY_NAMES = ("auto", "majority", "not minority", "not majority", "all")


def resolve_sampling_strategy(
    strategy: Any, classes: np.ndarray, counts: np.ndarray, clean_counts: np.ndarray
) -> dict[int, int]:
    """Return the number of rows to keep of each class to undersample, by class index.

    `counts` are the sizes of `classes`, and `clean_counts` their sizes without noise. The caller
    evaluates a callable `strategy` first.
    """
    rarest, largest = int(counts.argmin()), len(counts) - 1 - int(counts[::-1].argmax())
    if isinstance(strategy, Mapping):
        return _resolve_mapping_strategy(strategy, classes, counts)
    if isinstance(strategy, str) and strategy in _STRATEGY_NAMES:
        excluded = {"all": None, "not majority": largest}.get(strategy, rarest)
        undersampled = [largest] if strategy == "majority" else set(range(len(counts))) - {excluded}
        ratio = PAPER_RATIO if strategy == "auto" else 1
        return {index: round(ratio * int(clean_counts[rarest])) for index in sorted(undersampled)}
    if isinstance(strategy, Real) and 1 < float(strategy) < np.inf:
        raise ValueError(
            f"sampling_strategy={strategy} must be at most 1: it is minority rows over majority "
            f"rows. For {strategy:g} majority rows per minority row, use {1 / strategy:.3g}."
        )
    if not isinstance(strategy, Real) or not 0 < float(strategy) <= 1:
        raise ValueError(
            f"sampling_strategy={strategy!r} must be a ratio in (0, 1], a dict, a callable, or "
            f"one of {', '.join(map(repr, _STRATEGY_NAMES))}."
        )
    if int(counts[rarest] / float(strategy)) > counts[largest]:
        requested = Parameter("sampling_strategy", float(strategy))
        limit = Parameter("sampling_strategy", float(f"{counts[rarest] / counts[largest]:.3g}"))
        raise ValueError(
            Message(
                t"{requested} needs more majority rows than the {counts[largest]} available. "
                t"The limit is about {limit}."
            )
        )
    target_count = int(clean_counts[rarest] / float(strategy))
    return {index: target_count for index in range(len(counts)) if index != rarest}


def _resolve_mapping_strategy(
    strategy: Mapping[Any, Any], classes: np.ndarray, counts: np.ndarray
) -> dict[int, int]:
    index_by_label = {label: index for index, label in enumerate(classes.tolist())}
    for label, requested_count in strategy.items():
        if label not in index_by_label:
            raise ValueError(
                f"sampling_strategy has the key {label!r}, which is not one of the classes "
                f"{list(index_by_label)}."
            )
        max_count = counts[index_by_label[label]]
        if not isinstance(requested_count, Integral) or not 0 <= int(requested_count) <= max_count:
            raise ValueError(
                f"sampling_strategy[{label!r}] must be an integer from 0 to {max_count}, the size "
                f"of that class, got {requested_count!r}."
            )
    labels = sorted(strategy, key=index_by_label.__getitem__)
    return {index_by_label[label]: int(strategy[label]) for label in labels}
