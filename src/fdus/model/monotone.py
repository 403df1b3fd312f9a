"""The `monotone` parameter, parsed into monotonic constraints."""

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

from fdus.columns.schema import Schema
from fdus.data.rows import require_columns
from fdus.history.features import HistoryPlan
from fdus.utils.messages import Message, Parameter

_SIGNS = {"up": 1, "down": -1, 1: 1, 0: 0, -1: -1}


def parse_direction(column: Any, direction: Any) -> int:
    """Return 1 for "up" or 1, -1 for "down" or -1, and 0 for no constraint on `column`."""
    key = direction.lower() if isinstance(direction, str) else direction
    if not isinstance(key, Hashable) or key not in _SIGNS:
        raise ValueError(
            Message(
                t"{Parameter('monotone', {column: direction})} must have the direction 'up', for a "
                t"probability that is non-decreasing in the column, or 'down'."
            )
        )
    return _SIGNS[key]


def parse_directions(monotone: Any) -> dict[Any, int]:
    """Return `parse_direction` of each item of the parameter `monotone`, which may be None."""
    if monotone is not None and not isinstance(monotone, Mapping):
        example = Parameter("monotone", {"debt": "up"})
        raise ValueError(
            Message(t"{Parameter('monotone', monotone)} must be a dict, as in {example}.")
        )
    return {key: parse_direction(key, direction) for key, direction in (monotone or {}).items()}


def constrain_history_features(directions: dict[Any, int], plan: HistoryPlan) -> dict[Any, int]:
    """Return `directions` with a constraint on each feature of `plan` that its columns affect."""
    derived_directions = {}
    for name, direction in directions.items():
        if direction and name in (plan.time_column, *plan.entity_columns):
            raise ValueError(
                Message(
                    t"{Parameter('monotone')} names {name!r}, which is the time or an entity. "
                    t"Its features have no order in it, so omit it."
                )
            )
        for feature, sign in plan.find_derived_features(name).items() if direction else ():
            derived_directions[feature] = sign * direction
    return directions | derived_directions


def parse_monotonic_constraints(monotone: Any, schema: Schema, n_classes: int) -> dict[int, int]:
    """Return 1 (non-decreasing) or -1 (non-increasing) by the index of each constrained column.

    The keys of `monotone` are column names or, if the input has no names, column indices.
    """
    monotone = parse_directions(monotone)
    parameter = Parameter("monotone")
    if n_classes > 2 and any(monotone.values()):
        raise ValueError(
            Message(
                t"{parameter} is for two classes, but the target has {n_classes}. Train one class "
                t"against the rest."
            )
        )
    if schema.is_wide and any(monotone.values()):
        raise ValueError(
            Message(t"{parameter} needs dense columns, but the input is a wide sparse matrix.")
        )
    directions = {}
    for key, direction in monotone.items():
        name = f"x{key}" if isinstance(key, Integral) and not schema.has_names else str(key)
        require_columns([name], schema.names)
        column_index = schema.names.index(name)
        column = schema.columns[column_index]
        if direction and column.kind != "ignored" and 0.0 not in column.periods:
            raise ValueError(
                Message(
                    t"{parameter} names column {name!r}, which is read as {column.kind} and has "
                    t"no order. Give it as a number, a date or an ordered categorical."
                )
            )
        if direction:
            directions[column_index] = int(direction)
    return directions
