"""Validation of the estimator parameters that become `ColumnOptions`."""

import os
from collections.abc import Mapping
from typing import Any

from fdus.columns.base import (
    Column,
    IgnoredColumn,
)
from fdus.columns.options import ColumnOptions
from fdus.utils.messages import Message, Parameter


def parse_column_options(
    types: Any = None,
    encoders: Any = None,
    image_folder: Any = None,
    entities: Any = None,
    n_jobs: int | None = 1,
    event_id: Any = None,
) -> ColumnOptions:
    """Return an estimator's column parameters, validated. Raise ValueError for an invalid one."""
    types, encoders = types or {}, encoders or {}
    if not isinstance(types, Mapping):
        parameter, example = Parameter("types", types), Parameter("types", {"zip": "category"})
        raise ValueError(Message(t"{parameter} must be a dict, as in {example}."))
    check_kinds(types)
    if not isinstance(encoders, Mapping) or not all(
        encoder and isinstance(encoder, str | os.PathLike) for encoder in encoders.values()
    ):
        raise ValueError(
            Message(
                t"{Parameter('encoders', encoders)} must map each column to a name on Hugging Face "
                t"or a directory."
            )
        )
    is_sequence = isinstance(entities, list | tuple) or hasattr(entities, "tolist")
    entity_names = [] if entities is None else list(entities) if is_sequence else [entities]
    if not all(isinstance(name, str) for name in entity_names):
        parameter, example = Parameter("entities", entities), Parameter("entities", ["card"])
        raise ValueError(Message(t"{parameter} must name columns, as in {example}."))
    if event_id is not None and (
        not isinstance(event_id, str) or not entity_names or event_id in entity_names
    ):
        raise ValueError(
            Message(
                t"{Parameter('event_id', event_id)} needs {Parameter('entities')}, and must name "
                t"one other column."
            )
        )
    options = ColumnOptions(
        {str(name): kind for name, kind in types.items()},
        {str(name): os.fspath(encoder) for name, encoder in encoders.items()},
        os.fspath(image_folder or ""),
        tuple(dict.fromkeys(map(str, entity_names))),
        n_jobs,
        event_id,
    )
    for name, kind in options.types.items():
        if name in options.encoders and not Column.kinds[kind].has_objects:
            raise ValueError(
                Message(
                    t"{Parameter('encoders')} only applies to text and image columns, got "
                    t"{Parameter('types', {name: kind})}. Omit that column from one of them."
                )
            )
    return options


def check_kinds(types: Mapping[Any, str]) -> None:
    """Raise ValueError if `types` has a kind that users cannot declare."""
    valid_kinds = sorted(Column.kinds.keys() - {IgnoredColumn.kind})
    for name, kind in types.items():
        if kind not in valid_kinds:
            choices, parameter = ", ".join(map(repr, valid_kinds)), Parameter("types", {name: kind})
            raise ValueError(Message(t"A column's kind must be one of {choices}, got {parameter}."))
