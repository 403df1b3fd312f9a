"""The input of `check`: its rows, with their labels, weights, groups, times and segments."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fdus.columns.base import Column
from fdus.columns.category import CategoryColumn
from fdus.columns.keys import KeyRule, infer_category_rule
from fdus.columns.ordinal import OrdinalColumn
from fdus.columns.time_column import TimeParser
from fdus.data.cells import (
    as_cells,
    as_text,
    factorise_cells,
    from_strings,
    is_zoned_type,
    to_floats,
    to_numpy,
)
from fdus.data.cluster import is_dask
from fdus.data.formats import format_iso_timestamps
from fdus.data.inputs import SCORING_BLOCK_CELLS, Input, TableInput
from fdus.data.labels import UNLABELLED, match_labels, read_weights
from fdus.data.rows import Rows, require_columns
from fdus.data.sources import Block, make_block_slices
from fdus.data.splits.units import hash_names
from fdus.data.time_zones import TimeZone, normalise_zone_name
from fdus.evaluation.segments import (
    PERIODS,
    Segments,
    segment_by_level,
    segment_by_number,
    segment_by_period,
)
from fdus.model.fitted import FittedModel
from fdus.utils.messages import Message, Parameter, Placeholder
from fdus.utils.names import match_column_name

_PARAMETER_BY_ROLE = {
    "target": Parameter("y"),
    "weight": Parameter("sample_weight"),
    "groups": Parameter("groups"),
    "time": Parameter("time"),
}

# The result of `factorise_cells`: the distinct values, and each row's index into them.
type FactorisedColumn = tuple[pa.Array, np.ndarray]
# One block's columns to segment by, keyed by name.
type SegmentColumns = dict[str, FactorisedColumn]


@dataclass(frozen=True)
class CheckInput:
    """The rows that `check` scores with `models`, of which the first is the one being checked.

    `roles` maps "target", "weight", "groups" and "time", where present, to a column name or to
    parsed values. `segment_keys` has a (column name, period) pair for each segmentation. A name of
    None stands for the time role, and a period of None is chosen automatically.
    """

    X: Input
    models: list[FittedModel]
    roles: dict[str, str | np.ndarray]
    segment_keys: list[tuple[str | None, str | None]]
    feature_names: frozenset[str]  # The columns of `X` that a model reads.

    def iter_blocks(self) -> Iterator[tuple[int, Rows]]:
        """Yield the index of each block's first row, and the block's rows."""
        if not isinstance(table := self.X, TableInput):
            blocks = self.X.iter_blocks(cell_count=SCORING_BLOCK_CELLS)
        else:
            role_columns = {
                role: name for role, name in self.roles.items() if isinstance(name, str)
            }
            features = [name for model in self.models for name in model.find_input_columns(table)]
            non_features = [*role_columns.values(), *self._segment_column_names]
            parsed_columns = [name for role, name in role_columns.items() if role != "target"]
            columns = list(dict.fromkeys(features + non_features))
            blocks = (
                rows.take(chunk)
                for rows in table.data.iter_rows(columns, parsed_columns)
                for chunk in make_block_slices(rows, SCORING_BLOCK_CELLS)
            )
        start = 0
        for rows in blocks:
            yield start, rows
            start += rows.shape[0]

    def parse_block(self, start: int, rows: Rows) -> tuple[Block, SegmentColumns]:
        """Return `rows`, which begin at index `start`, as a block, and their segment columns."""
        model, n_rows, role_values = self.models[0], rows.shape[0], {}
        for role, argument in self.roles.items():
            if isinstance(argument, str):
                role_values[role] = _parse_role_values(role, rows.get_column(argument), model)
            else:
                role_values[role] = argument[start : start + n_rows]
                if len(role_values[role]) < n_rows:
                    raise ValueError(
                        Message(
                            t"{Parameter('X')} has more rows than the {len(argument):,} values of "
                            t"{_PARAMETER_BY_ROLE[role]}."
                        )
                    )
        segment_columns = {
            name: factorise_cells(rows.get_column(name)) for name in self._segment_column_names
        }
        if not model.schema.has_names and rows.names:  # Such a model matches columns by position.
            role_columns = [name for name in self.roles.values() if isinstance(name, str)]
            rows = rows.select_columns([name for name in rows.names if name not in role_columns])
        y = role_values.get("target", np.full(n_rows, UNLABELLED, np.uint8))
        weight, group, times = map(role_values.get, ("weight", "groups", "time"))
        time, utc_offset = (None, None) if times is None else _parse_times(times, model)
        block = Block((start,), rows, model.classes, y, weight, group, time, utc_offset)
        return block, segment_columns

    def check_length(self, n_rows: int) -> None:
        """Raise ValueError if a role that was passed as values does not have `n_rows` of them."""
        for role, argument in self.roles.items():
            if not isinstance(argument, str) and len(argument) != n_rows:
                raise ValueError(
                    Message(
                        t"{Parameter('X')} has {n_rows:,} rows, but {_PARAMETER_BY_ROLE[role]} "
                        t"has {len(argument):,} values."
                    )
                )

    def check_target_is_not_feature(self) -> None:
        """Raise ValueError if the label column is an input of one of the models."""
        if isinstance(target := self.roles.get("target"), str) and target in self.feature_names:
            raise ValueError(
                Message(
                    t"Column {target!r} is an input of the model, so it cannot also be the label. "
                    t"Name the column of the outcomes with {Parameter('y', Placeholder('COLUMN'))}."
                )
            )

    def build_segmentations(
        self, columns_by_block: list[SegmentColumns], time: np.ndarray | None
    ) -> list[Segments]:
        """Return a segmentation for each of `segment_keys`, from the results of `parse_block`."""
        segmentations = []
        for name, period in self.segment_keys:
            if name is None:
                assert time is not None
                segmentations.append(segment_by_period(time, period))
            else:
                chunks = [columns[name] for columns in columns_by_block]
                segmentations.append(self._segment_by_column(name, period, chunks))
        return segmentations

    @property
    def _segment_column_names(self) -> list[str]:
        return [name for name, _ in self.segment_keys if name]

    def _segment_by_column(
        self, name: str, period: str | None, chunks: Sequence[FactorisedColumn]
    ) -> Segments:
        """Segment by a column, with the model's kind for it, or else one inferred from `chunks`."""
        values, indices = _concatenate_dictionaries(chunks)
        columns = self.models[0].schema.columns
        column = next((column for column in columns if column.name == name), None)
        kind = column.kind if column and column.kind != "ignored" else None
        parsed: np.ndarray | None
        if column and kind in ("number", "date"):
            parsed = np.asarray(column.parse_cells(values), float)
            if column.has_utc_offsets:
                parsed = parsed + column.find_utc_offsets(parsed, lambda: values)
            parsed = _convert_seconds_to_dates(parsed) if kind == "date" else parsed
        elif isinstance(time_column := self.roles.get("time"), str) and name == time_column:
            parsed = _convert_to_local_times(*_parse_times(values, self.models[0]))
        else:
            parsed = None if kind else _parse_numbers_or_dates(values)
        if parsed is not None and parsed.dtype.kind == "M":
            return segment_by_period(
                np.append(parsed, np.array(["NaT"], parsed.dtype))[indices], period, name
            )
        if period is not None:
            raise ValueError(
                Message(t"{Parameter('by', period)} needs dates, but column {name!r} has none.")
            )
        if parsed is not None:
            return segment_by_number(name, np.append(parsed, np.nan)[indices])
        key_rule = _find_key_rule(self.models[0], name, column)
        return _segment_by_category(name, [*as_text(values).to_pylist(), ""], indices, key_rule)


def open_check_input(
    X: Any, models: list[FittedModel], role_arguments: dict[str, Any], by: list[str]
) -> CheckInput:
    """Open `X`, and resolve the roles and the segment keys in `by`.

    A role that is None in `role_arguments` defaults to the column that had it when the first model
    was trained, and else to the one that the file declares.
    """
    model = models[0]
    rows = model.open_input(X).convert_to_rows(keep_types=True)
    table = rows.data if isinstance(rows, TableInput) else None
    names = [*rows.column_names, *(table.hidden if table else ())]

    name_set = set(names)

    def find_column(name: str) -> str | None:
        if name in name_set:
            return name
        return None if table is None else match_column_name(name, names)

    def require_column(name: str) -> str:
        if table is None:
            require_columns([name], names)
        return name if table is None else table.resolve_column_name(name)

    roles: dict[str, str | np.ndarray] = {
        role: resolved_name
        for role, name in model.provenance.roles.items()
        if (resolved_name := find_column(name))
    }
    if table is not None:
        declared_roles = {"target": table.target, "weight": table.weight}
        roles = {role: name for role, name in declared_roles.items() if name} | roles
    # Labels that were computed from a column, as by `shift`, keep its name.
    if "target" in roles and roles["target"] in list(map(find_column, model.schema.names)):
        del roles["target"]
    for role, argument in role_arguments.items():
        if isinstance(argument, str):
            roles[role] = require_column(argument)
        elif argument is not None:
            values = argument.compute() if is_dask(argument) else argument
            roles[role] = _parse_role_values(role, values, model)

    date_columns = [column.name for column in model.schema.columns if column.kind == "date"]
    segment_keys: list[tuple[str | None, str | None]] = []
    for name in dict.fromkeys(by):
        if name.lower() not in PERIODS or find_column(name):
            segment_keys.append((require_column(name), None))
        elif "time" in roles or len(date_columns) == 1:
            column_name = None if "time" in roles else require_column(date_columns[0])
            segment_keys.append((column_name, name.lower()))
        else:
            raise ValueError(
                Message(
                    t"{Parameter('by', name)} needs each row's time. "
                    t"Pass {Parameter('time', Placeholder('COLUMN'))}."
                )
            )
    used_names = (name for fitted in models for name in fitted.schema.used_names)
    feature_names = frozenset(filter(None, map(find_column, used_names)))
    return CheckInput(rows, models, roles, segment_keys, feature_names)


def _parse_role_values(role: str, values: Any, model: FittedModel) -> Any:
    if role == "target":
        return match_labels(values, model.classes)
    if role == "groups":  # The rows whose group is missing form one additional group.
        names, indices = factorise_cells(as_text(as_cells(values)))
        return hash_names(np.array([*names.to_pylist(), ""]))[indices]
    if role == "weight":
        return read_weights(values)
    return as_cells(values)


def _parse_times(cells: Any, model: FittedModel) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the times and their UTC offsets, in the model's zone or else in their own."""
    if model.timeline:
        try:
            return model.timeline.parse_times(cells)
        except ValueError:  # Times that only segment the rows may be of another kind.
            if model.history_plan or model.rule.period is not None:
                raise
    return TimeParser.fit(lambda: [cells], None)(cells)


def _concatenate_dictionaries(chunks: Sequence[FactorisedColumn]) -> FactorisedColumn:
    """Return `chunks` as one column, whose values may repeat. Index `len(values)` means missing."""
    dictionaries = [values for values, _ in chunks]
    if len({dictionary.type for dictionary in dictionaries}) > 1:
        dictionaries = list(map(_format_with_offsets, dictionaries))
    offsets = np.cumsum([0, *map(len, dictionaries)])
    shifted_indices = [
        np.where(indices == len(values), offsets[-1], indices + offset)
        for (values, indices), offset in zip(chunks, offsets, strict=False)
    ]
    return pa.concat_arrays(dictionaries), np.concatenate(shifted_indices)


def _format_with_offsets(values: pa.Array) -> pa.Array:
    """Return `as_text` of `values`, except that zoned timestamps keep their UTC offsets."""
    if not is_zoned_type(values.type):
        return as_text(values)
    instants, zone = to_floats(values), TimeZone((normalise_zone_name(values.type.tz),))
    return format_iso_timestamps(instants, zone.find_offsets(instants))


def _find_key_rule(model: FittedModel, name: str, column: Column | None) -> KeyRule | None:
    """Return the rule by which `model` matches the entity or category `name`, if it is one."""
    reader = model.timeline.event_reader if model.timeline else None
    if reader and reader.key_rules and name in reader.plan.entity_columns:
        return reader.key_rules[reader.plan.entity_columns.index(name)]
    column = column.category if isinstance(column, OrdinalColumn) else column
    return column.key_rule if isinstance(column, CategoryColumn) else None


def _segment_by_category(
    name: str, texts: list[str], indices: np.ndarray, key_rule: KeyRule | None
) -> Segments:
    """Return a segment per key of `texts`, named by its most frequent spelling.

    If `key_rule` is None, it is inferred from `texts`.
    """
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(indices, minlength=len(texts)).tolist(), strict=True):
        counts[text] += count
    if key_rule is None:
        used_counts = +counts  # A dictionary may have values that no row has.
        used_texts, row_counts = from_strings(list(used_counts)), np.array([*used_counts.values()])
        key_rule = infer_category_rule(used_texts, row_counts, "" in used_counts)
    # "None" has the key of a missing value, but is a separate level.
    level_by_text = {
        text: key_rule.make_key(text) or key_rule.normalise_text(text) for text in counts
    }
    name_by_level = {"": ""}
    for text, _ in counts.most_common():
        name_by_level.setdefault(level_by_text[text], text.strip())
    index_by_level = {level: index for index, level in enumerate(name_by_level)}
    level_indices = np.array([index_by_level[level_by_text[text]] for text in texts])
    return segment_by_level(name, list(name_by_level.values()), level_indices[indices])


def _parse_numbers_or_dates(values: pa.Array) -> np.ndarray | None:
    if pa.types.is_floating(values.type):
        return to_numpy(values)
    try:
        return _convert_to_local_times(*TimeParser.fit(lambda: [values], None)(values))
    except ValueError:
        return None


def _convert_to_local_times(times: np.ndarray, utc_offsets: np.ndarray | None) -> np.ndarray:
    return times if utc_offsets is None else times + utc_offsets.astype("m8[s]")


def _convert_seconds_to_dates(seconds: np.ndarray) -> np.ndarray:
    is_missing = np.isnan(seconds)
    dates = np.where(is_missing, 0, seconds).astype(np.int64).astype("M8[s]")
    return np.where(is_missing, np.datetime64("NaT", "s"), dates)
