"""Turning an event log into a training source: its labelled rows with their history features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fdus.columns.base import IDENTIFIER_REASON, CellError, Column
from fdus.columns.category import CategoryColumn
from fdus.columns.inference import (
    decide_exclusion_reason,
    fit_column,
    infer_columns,
    locate_error,
    select_text_columns,
    summarise_block,
)
from fdus.columns.keys import DEFAULT_KEY_RULE, KeyRule, infer_entity_rule
from fdus.columns.options import ColumnOptions
from fdus.columns.schema import Schema
from fdus.columns.summary import ID_NAME_PATTERN, Summary, TableSummary, ValueCounts
from fdus.data import cells as arrow
from fdus.data.formats import match_pattern
from fdus.data.labels import as_numeric_times
from fdus.data.rows import ParseCache, Rows, require_columns
from fdus.data.sampling import ClassCounts
from fdus.data.sources import Block, DerivedSource, Source
from fdus.history.coverage import MATCH_RATE_FRACTION
from fdus.history.event_index import EventIndex
from fdus.history.event_reader import EventReader, collect_events, get_key_cells
from fdus.history.features import HistoryPlan
from fdus.history.hashing import format_key_cells, hash_entity_column
from fdus.history.identities import drop_repeated_events
from fdus.history.selection import select_history_features
from fdus.history.time_grid import measure_time_periods
from fdus.history.timeline import Timeline
from fdus.utils.messages import Message, Parameter
from fdus.utils.names import match_column_name
from fdus.utils.warning import emit_warning

MAX_AMOUNT_COLUMNS = 8  # Each adds 16 bytes per row to every entity's index.
MIN_DISTINCT_AMOUNTS = 10  # A column with fewer values is a flag or an ordinal, not an amount.
MAX_CACHED_FEATURE_BYTES = 2**29  # Features up to this size are computed once for all passes.
# The rows that determine the amounts' scales. They are contiguous chunks, so that entities recur.
_SCALE_SAMPLE_ROWS = 20_000
_MIN_DISTINCT_ID_FRACTION = 0.9  # As for integer ids. The other rows may be redelivered events.


def fit_history_features(
    timeline: Timeline,
    log: Source,
    class_counts: ClassCounts,
    positive_index: int,
    options: ColumnOptions,
    rng: np.random.Generator,
) -> tuple[Timeline, Source]:
    """Return `timeline` with history features selected, and the labelled rows with those features.

    `log` includes the unlabelled rows. With more than two classes, `positive_index` is ignored and
    every class but the majority class counts as positive.
    """
    n_jobs, class_indices = options.n_jobs, np.arange(len(class_counts.classes))
    is_positive = (
        class_indices == positive_index
        if len(class_indices) == 2
        else class_indices != class_counts.weight_totals.argmax()
    )
    key_rules, id_column, columns, sample = _infer_log_columns(log, options)
    entities = list(key_rules)
    amounts, scales = _select_amount_columns(
        [column for column in columns if column.kind == "number"], key_rules, sample
    )
    dates = [
        column
        for column in columns
        if column.kind == "date" and column.name != timeline.time_column and timeline.is_date
    ]
    plan = HistoryPlan(
        str(timeline.time_column),
        timeline.is_date,
        timeline.label_delay,
        entities,
        [column.name for column in amounts],
        scales,
        [column.name for column in dates],
    )
    schema = Schema.from_columns(amounts + dates, sample.read_options.missing_sentinels)
    reader = EventReader(
        plan, schema, class_counts.classes, is_positive, tuple(key_rules.values()), (), id_column
    )

    events = collect_events(log.map_blocks(reader.read_block_events, n_jobs))
    row_count, events = len(events), drop_repeated_events(events)
    entity_indices = list(range(len(entities) + 1))
    periods = measure_time_periods(events.time, timeline.is_date)
    event_index = EventIndex.from_events(events, entity_indices, n_jobs, timeline.is_date, periods)
    *entity_indexes, global_index = map(event_index.get_entity_index, entity_indices)
    start_time = global_index.time[-1 - int(MATCH_RATE_FRACTION * len(events))]
    match_rates = tuple(index.compute_match_rate(start_time) for index in entity_indexes)
    zone = timeline.parser.date_column.zone if timeline.parser.date_column else None
    plan = select_history_features(plan, event_index, events, zone, rng, n_jobs)
    reader = replace(reader, plan=plan, match_rates=match_rates, time_periods=periods)
    if conflicts := set(reader.plan.names).intersection(sample.names or ()):
        raise ValueError(f"Column {min(conflicts)!r} has the name of a history feature. Rename it.")
    can_cache = 4 * row_count * len(reader.plan.names) <= MAX_CACHED_FEATURE_BYTES
    source = _HistoryFeatureSource(
        log, _FeatureAppender(reader, event_index.drop_unused_entities(reader.plan), can_cache)
    )
    labelled_source = source if row_count == class_counts.n_rows else source.filter_labelled_rows()
    return replace(timeline, event_reader=reader.drop_unused_amounts()), labelled_source


class _LogColumns(NamedTuple):
    key_rules: dict[str, KeyRule]  # By the resolved name of each entity column.
    id_column: str | None
    usable_columns: list[Column]  # Numbers and dates.
    sample: Rows


def _infer_log_columns(log: Source, options: ColumnOptions) -> _LogColumns:
    """Return what one pass shows about the columns of `log`."""

    def scan_text[T](func: Callable[[Rows], T], names: list[str]) -> Iterator[T]:
        log.keep_text(names)
        return log.map_blocks(lambda block: func(block.X), options.n_jobs)

    requested_entities, kinds = list(options.entities), options.declared_kinds
    for role, description in (("y", "label"), ("time", "time"), ("weight", "weight")):
        if log.column_by_role.get(role) in requested_entities:
            raise ValueError(
                Message(
                    t"Column {log.column_by_role[role]!r} is the {description} column, so it "
                    t"cannot be an entity. Remove it from {Parameter('entities')}."
                )
            )
    log.keep_text([*requested_entities, *select_text_columns(kinds)])
    summary, samples, key_counts = None, list[Rows](), dict[str, ValueCounts]()
    for block_summary, block_key_counts, block_sample in log.map_blocks(
        partial(_summarise_block, requested_entities, kinds), options.n_jobs
    ):
        summary = summary.merge_summary(block_summary) if summary else block_summary
        for name, counts in block_key_counts.items():
            if key_counts.setdefault(name, counts) is not counts:
                key_counts[name].add_counts(counts)
        if sum(rows.shape[0] for rows in samples) < _SCALE_SAMPLE_ROWS:
            samples.append(block_sample)
    sample, group_name = Rows.from_parts(samples), log.column_by_role.get("group")
    log_names = [*(sample.names or ()), *([group_name] if group_name else ())]
    entities = list(
        dict.fromkeys(match_column_name(name, log_names) or name for name in requested_entities)
    )
    require_columns(entities, log_names)
    assert summary is not None
    kinds = {match_column_name(name, log_names) or name: kind for name, kind in kinds.items()}
    inferred_columns = infer_columns(summary, kinds, scan_text)
    usable_columns, identifiers = [], []
    for name, inferred in inferred_columns.items():
        column: Column = CategoryColumn(name)  # It recognises an identifier without being fitted.
        if has_values := inferred.kind.kind in ("number", "date"):
            try:
                column = fit_column(inferred)
            except CellError as error:
                raise locate_error(error, scan_text) from None
        elif inferred.kind.kind != "category" or not inferred.summary.has_all_texts:
            continue
        reason = decide_exclusion_reason(column, inferred.summary, name in kinds)
        is_text_id = not has_values and name not in kinds and _is_text_id(inferred.summary)
        if reason == IDENTIFIER_REASON or is_text_id:
            identifiers.append(inferred.summary)
        elif has_values and not reason:
            usable_columns.append(column)
    id_column = max(identifiers, key=_rank_identifier).name if identifiers else None
    if options.event_id:
        id_column = match_column_name(options.event_id, log_names) or options.event_id
        require_columns([id_column], sample.names or [])
    key_rules = {name: _infer_key_rule(key_counts.get(name)) for name in entities}
    usable_columns = [column for column in usable_columns if column.name != id_column]
    return _LogColumns(key_rules, id_column, usable_columns, sample)


def _is_text_id(summary: Summary) -> bool:
    """Return whether a column holds codes with digits that repeat as rarely as integer ids may."""
    is_nearly_unique = summary.n_distinct >= _MIN_DISTINCT_ID_FRACTION * summary.n_rows
    return is_nearly_unique and match_pattern(summary.texts, r"^[^\s@]*\d[^\s@]*$").mean() > 0.5


def _rank_identifier(summary: Summary) -> tuple[bool, bool, int]:
    """Return a sort key that prefers an event's own id to a row number, which repeats lack."""
    is_row_number = summary.minimum in (0, 1) and summary.maximum <= summary.n_rows
    return not is_row_number, bool(ID_NAME_PATTERN.search(summary.name)), summary.n_distinct


def _infer_key_rule(key_counts: ValueCounts | None) -> KeyRule:
    return infer_entity_rule(*key_counts.merge_parts()) if key_counts else DEFAULT_KEY_RULE


def _summarise_block(
    entities: list[str], kinds: dict[str, str], block: Block
) -> tuple[TableSummary, dict[str, ValueCounts], Rows]:
    """Return a summary of other columns, the text counts of `entities`, and the first rows."""
    names = block.X.names
    if names is None:
        raise ValueError(
            Message(t"{Parameter('entities')} requires named columns. Pass a data frame or a file.")
        )
    group_name = block.X.read_options.column_by_role.get("group")
    candidates = [*names, *([group_name] if group_name and block.group is not None else [])]
    entity_names = set(filter(None, (match_column_name(name, candidates) for name in entities)))
    key_counts = {}
    for name in entity_names:
        cells = get_key_cells(block.X, block.group, name)
        if arrow.is_numeric(cells):  # A number has one spelling.
            _warn_if_keys_are_rounded(name, cells)
        else:
            key_counts[name] = ValueCounts.from_cells(format_key_cells(cells))
    rows = block.X.select_columns([name for name in names if name not in entity_names])
    if not rows.names:  # A summary needs a column.
        rows = Rows(np.full((len(block), 1), np.nan), [""])
    sample = block.X.take(np.arange(min(len(block), _SCALE_SAMPLE_ROWS // 4)))
    return summarise_block(kinds, len(block), rows), key_counts, sample


def _warn_if_keys_are_rounded(name: str, cells: pa.Array) -> None:
    if pa.types.is_floating(cells.type) and (np.spacing(abs(arrow.to_numpy(cells))) > 1).any():
        emit_warning(
            f"Entity column {name!r} holds floats that are too large to be exact, so distinct ids "
            "may have been rounded to one. Read the column as text or as integers."
        )


def _select_amount_columns(
    candidates: list[Column], key_rules: dict[str, KeyRule], sample: Rows
) -> tuple[list[Column], np.ndarray]:
    """Return the number columns to compare with an entity's baseline, and their scales.

    A column's scale is a tenth of its median non-zero magnitude in `sample`.
    """
    if not candidates:
        return [], np.empty(0)
    schema = Schema.from_columns(candidates, sample.read_options.missing_sentinels)
    columns = schema.encode_rows(sample.select_columns(schema.names)).values.T.astype(np.float64)
    magnitudes = [abs(values[np.isfinite(values) & (values != 0)]) for values in columns]
    indices = [
        j for j, values in enumerate(magnitudes) if len(np.unique(values)) >= MIN_DISTINCT_AMOUNTS
    ]
    if len(indices) > MAX_AMOUNT_COLUMNS:
        keys_by_entity = [
            hash_entity_column(sample.get_column(name), rule)
            for name, rule in key_rules.items()
            if name in (sample.names or ())
        ]
        similarities = {
            j: max(
                (_compute_within_entity_similarity(columns[j], keys) for keys in keys_by_entity),
                default=0,
            )
            for j in indices
        }
        indices = sorted(sorted(indices, key=lambda j: -similarities[j])[:MAX_AMOUNT_COLUMNS])
    scales = np.array([np.median(magnitudes[j]) / 10 for j in indices])
    return [candidates[j] for j in indices], scales


def _compute_within_entity_similarity(values: np.ndarray, keys: np.ndarray) -> float:
    """Return a score that is higher if consecutive `values` of the same key have closer ranks.

    It is 0 if the values are constant within every key.
    """
    order = np.argsort(keys, kind="stable")
    ranks = np.searchsorted(np.sort(values), values)[order] / len(values)
    differences = abs(np.diff(ranks))[keys[order][1:] == keys[order][:-1]]
    return float(1 - differences.mean() / (ranks.std() + 1e-12)) + 1 if differences.any() else 0.0


@dataclass
class _FeatureAppender:
    """A picklable callable that appends history features to a block and passes it to `func`."""

    event_reader: EventReader
    event_index: EventIndex
    is_cache_enabled: bool
    cache: ParseCache = field(default_factory=ParseCache)  # Features by block key.

    def __call__[T](self, func: Callable[[Block], T], block: Block) -> T:
        reader, features = self.event_reader, self.cache.get(block.key)
        if features is None:
            features = self.event_index.compute_features(
                reader.plan,
                reader.read_block_events(block, needs_ids=False),
                reader.read_dates(block.X),
                as_numeric_times(block.local_time),
            )
            if self.is_cache_enabled:
                self.cache[block.key] = features
        return func(replace(block, X=block.X.with_numeric_columns(reader.plan.names, features)))


@dataclass
class _HistoryFeatureSource(DerivedSource):
    """The blocks of `source`, with history features as additional columns."""

    appender: _FeatureAppender

    def map_blocks[T](
        self, func: Callable[[Block], T], n_jobs: int | None = 1, needs_features: bool = True
    ) -> Iterator[T]:
        return self.source.map_blocks(
            partial(self.appender, func) if needs_features else func, n_jobs, needs_features
        )
