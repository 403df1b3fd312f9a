"""Inference of column kinds and the schema, shared by files, frames, records and Dask."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from fdus.columns.base import (
    CONSTANT_REASON,
    EMPTY_REASON,
    IDENTIFIER_REASON,
    CellError,
    CellLocation,
    Column,
    EntityColumn,
    IgnoredColumn,
    locate_cell,
)
from fdus.columns.options import ColumnOptions
from fdus.columns.ordinal import OrdinalColumn
from fdus.columns.parse_result import MAX_LOW_CARDINALITY
from fdus.columns.schema import LeftOutWarning, Schema
from fdus.columns.summary import NUMERIC_STORAGE_TYPES, Summary, TableSummary
from fdus.columns.unparsed import ADVICE_BY_CAUSE, find_unparsed_cause
from fdus.data.rows import Rows, is_sparse, require_columns
from fdus.data.sampling import ClassCounts, WeightedSample, build_stratified_sample
from fdus.data.sources import Block, DerivedSource, Source
from fdus.utils.messages import Message, Parameter
from fdus.utils.names import match_column_name
from fdus.utils.warning import emit_warning

MAX_DENSE_COLUMNS = 128  # Of a sparse matrix, this many columns with the most entries become dense.
_EVENT_ID_REASON = "the event id"
_DEFAULT_OPTIONS = ColumnOptions()


class ScanFunction(Protocol):
    """A function that makes one pass over a table."""

    def __call__[T](self, function: Callable[[Rows], T], names: list[str], /) -> Iterable[T]:
        """Yield `function` of each block. It needs only the columns `names`, as unparsed text."""


def select_text_columns(types: Mapping[str, str]) -> set[str]:
    """Return the columns of `types` that must be read as text, even if they look like numbers."""
    return {name for name, kind in types.items() if kind not in ("number", "date")}


def summarise_block(types: Mapping[str, str], total_row_count: int, rows: Rows) -> TableSummary:
    """Return the summary of `rows`, one block of a source of `total_row_count` rows.

    Numbers are also counted as text in columns that are declared to be neither number nor date.
    """
    kinds = {**rows.read_options.declared_types, **rows.read_options.types, **types}
    return TableSummary(rows, select_text_columns(kinds), total_row_count, _has_uniform_format)


def _has_uniform_format(texts: pa.Array) -> bool:
    return any(kind.has_uniform_format(texts) for kind in Column.kinds.values())


class InferredColumn(NamedTuple):
    """A column's inferred kind, and the summary that the kind is fitted from."""

    kind: type[Column]
    summary: Summary


def infer_columns(
    table_summary: TableSummary, types: Mapping[str, str], scan: ScanFunction
) -> dict[str, InferredColumn]:
    """Return each column's kind and summary, with the `hints` that resolve its format.

    `scan` is called at most once, for the columns that have to be recounted as text.
    """
    types = {**table_summary.read_options.types, **types}
    summaries = table_summary.build_column_summaries(types)
    rescan_names = [name for name, summary in summaries.items() if _has_mixed_storage(summary)]
    kinds = {
        name: _choose_kind(summary, types)
        for name, summary in summaries.items()
        if name not in rescan_names
    }
    rescan_names += [
        name for name, kind in kinds.items() if kind.is_text_pass_required(summaries[name])
    ]
    if rescan_names:
        block_summaries = scan(partial(_summarise_text, rescan_names), rescan_names)
        text_summary = reduce(TableSummary.merge_summary, block_summaries)
        for name, summary in text_summary.build_column_summaries(types).items():
            kinds[name], summaries[name] = _choose_kind(summary, types), summary
    columns = {name: InferredColumn(kinds[name], summary) for name, summary in summaries.items()}
    _propagate_hints(columns)
    return columns


def _has_mixed_storage(summary: Summary) -> bool:
    """Return whether blocks store the column in types whose only common representation is text."""
    return (
        len(summary.storage_types - {"bytes", "collection"}) > 1
        and not summary.storage_types <= NUMERIC_STORAGE_TYPES
    )


def _choose_kind(summary: Summary, types: Mapping[str, str]) -> type[Column]:
    kinds = sorted(Column.kinds.values(), key=lambda kind: kind.inference_order)
    if not summary.declared_kind:
        return next(kind for kind in kinds if kind.recognise(summary))
    declared_kind = Column.kinds[summary.declared_kind]
    is_stored_as_category = summary.declared_kind == "category" and summary.name not in types
    if is_stored_as_category and summary.n_distinct > summary.n_present / 2:
        # Users often convert every string column to a categorical dtype, including free text.
        return next(
            (kind for kind in kinds if kind.has_objects and kind.recognise(summary)), declared_kind
        )
    return declared_kind


def _summarise_text(names: list[str], rows: Rows) -> TableSummary:
    return TableSummary(rows.with_default_names().select_columns(names), names)


def _propagate_hints(columns: dict[str, InferredColumn]) -> None:
    """Set the `hints` of each column's summary.

    In descending precedence they come from the user's options, the column's cells, the other
    columns if those agree, and the saved hints of another table.
    """
    hints_by_column = {name: kind.infer_hints(summary) for name, (kind, summary) in columns.items()}
    values_by_key = defaultdict(set)
    for hints in hints_by_column.values():
        for key, value in hints.items():
            values_by_key[key].add(value)
    shared_hints = {key: min(values) for key, values in values_by_key.items() if len(values) == 1}
    for name, (_, summary) in columns.items():
        read_options = summary.read_options
        summary.hints = {
            **read_options.saved_hints.get(name, {}),
            **shared_hints,
            **hints_by_column[name],
            **read_options.format_overrides,
        }


def fit_column(column: InferredColumn, options: ColumnOptions = _DEFAULT_OPTIONS) -> Column:
    """Return `column.kind` fitted to `column.summary`. An invalid cell raises `CellError`."""
    check_storage_types(column)
    return column.kind.fit(column.summary, options)


def check_storage_types(column: InferredColumn) -> None:
    """Raise ValueError if the column holds bytes or collections that its kind cannot use."""
    kind, summary = column
    if summary.storage_types & {"bytes", "collection"} and not kind.has_objects:
        content = "bytes" if "bytes" in summary.storage_types else "collections such as lists"
        drop = Parameter("drop", [summary.name], "open_table")
        hint = t"Pass {drop}" if summary.read_options.path else t"Drop it"
        raise ValueError(
            Message(
                t"Column {summary.name!r} holds {content}, which are not supported. {hint}, or "
                t"split it into one column per item."
            )
        )


def decide_exclusion_reason(column: Column, summary: Summary, is_declared: bool) -> str:
    """Return the reason to exclude `column` from training, or "" if there is none.

    A column whose kind the user declared is only excluded if it is empty or constant.
    """
    if not summary.n_present:
        return EMPTY_REASON
    if (
        summary.n_present == summary.n_rows
        and summary.minimum == summary.maximum
        and not summary.n_large_integers
        and not _has_mixed_storage(summary)
    ):
        return CONSTANT_REASON
    reason = column.get_exclusion_reason(summary)
    return "" if is_declared and reason not in (EMPTY_REASON, CONSTANT_REASON) else reason


def locate_error(error: CellError, scan: ScanFunction) -> ValueError:
    """Return `error` with the first row that holds its cell, which takes a pass with `scan`."""
    locations = scan(partial(_locate_error_in_block, error), [error.name])
    return error.with_location(next(filter(None, locations), None))


def _locate_error_in_block(error: CellError, rows: Rows) -> CellLocation | None:
    return locate_cell(error, rows.with_default_names().get_column(error.name), rows)


@dataclass
class _SummarisingSource(DerivedSource):
    """A source that also summarises its blocks during a pass, unless they are wide and sparse."""

    summarise_rows: Callable[[Rows], TableSummary]
    table_summary: TableSummary | None = None

    def map_blocks[T](
        self, func: Callable[[Block], T], n_jobs: int | None = 1, needs_features: bool = True
    ) -> Iterator[T]:
        for summary, result in self.source.map_blocks(
            partial(_summarise_and_apply, self.summarise_rows, func), n_jobs
        ):
            self.table_summary = (
                self.table_summary.merge_summary(summary)
                if self.table_summary and summary
                else summary
            )
            yield result


def _summarise_and_apply[T](
    summarise_rows: Callable[[Rows], TableSummary], function: Callable[[Block], T], block: Block
) -> tuple[TableSummary | None, T]:
    return None if _is_wide(block.X) else summarise_rows(block.X), function(block)


def _is_wide(rows: Rows) -> bool:
    return is_sparse(rows.values) and rows.shape[1] > MAX_DENSE_COLUMNS


def infer_schema(
    source: Source,
    class_counts: ClassCounts,
    sample_sizes: np.ndarray | int,
    seed: int,
    options: ColumnOptions = _DEFAULT_OPTIONS,
) -> tuple[Schema, WeightedSample]:
    """Return the schema of `source`, and a sample of about `sample_sizes` rows of each class.

    Both come from one pass, unless some columns have to be read again as text.
    """
    n_jobs = options.n_jobs

    def scan_blocks[T](function: Callable[[Rows], T], names: list[str]) -> Iterator[T]:
        source.keep_text(names)
        return source.map_blocks(lambda block: function(block.X), n_jobs)

    types = options.declared_kinds
    source.keep_text(select_text_columns(types))
    summarising_source = _SummarisingSource(
        source, partial(summarise_block, types, class_counts.n_rows)
    )
    sample = build_stratified_sample(summarising_source, class_counts, sample_sizes, seed, n_jobs)
    rows = sample.block.X
    names, has_names = rows.with_default_names().names or [], rows.names is not None
    types = _match_types(types, names, rows.read_options.column_by_role)
    if summarising_source.table_summary is None:
        return _build_wide_schema(rows, names, types), sample
    inferred_columns = infer_columns(summarising_source.table_summary, types, scan_blocks)
    if _has_codes_parsed_as_numbers(inferred_columns, rows):
        sample = build_stratified_sample(source, class_counts, sample_sizes, seed, n_jobs)
    try:
        columns = _fit_columns(inferred_columns, {**rows.read_options.types, **types}, options)
    except CellError as error:
        raise locate_error(error, scan_blocks) from None
    missing_sentinels = tuple(rows.read_options.missing_sentinels)
    schema = Schema(columns, has_names, False, np.arange(len(columns)), missing_sentinels)
    _report_excluded_columns(schema, class_counts.n_rows)
    return schema, sample


def _has_codes_parsed_as_numbers(columns: dict[str, InferredColumn], rows: Rows) -> bool:
    """Return whether the sampled `rows` may hold a file's codes as numbers, such as 1.10 as 1.1."""
    return any(
        column.kind.kind != "number"
        and name in rows.read_options.narrowed_columns
        and name not in column.summary.read_options.narrowed_columns
        for name, column in columns.items()
    )


def _match_types(
    types: dict[str, str], names: list[str], column_by_role: Mapping[str, str]
) -> dict[str, str]:
    """Return `types` keyed by `names`. A key may differ in case, or be an unnamed column's index.

    A key that names the column of a role, such as the target, is dropped. An unknown key raises.
    """
    matched_types: dict[str, str] = {}
    for key, kind in types.items():
        name = match_column_name(key, names) or (f"x{key}" if f"x{key}" in names else None)
        if name is None and not match_column_name(key, list(column_by_role.values())):
            require_columns([key], names)
        matched_types |= {name: kind} if name else {}
    return matched_types


def _build_wide_schema(rows: Rows, names: list[str], types: dict[str, str]) -> Schema:
    if set(types.values()) - {"number"}:
        raise ValueError(
            Message(
                t"Sparse input with more than {MAX_DENSE_COLUMNS} columns can hold only numbers, "
                t"got the kinds {types}. Omit {Parameter('types')} and {Parameter('encoders')}."
            )
        )
    entry_counts = np.bincount(rows.values.indices, minlength=rows.shape[1])
    dense_indices = np.sort(np.argsort(-entry_counts, kind="stable")[:MAX_DENSE_COLUMNS])
    columns = list(map(Column.kinds["number"], names))
    return Schema(columns, rows.names is not None, True, dense_indices)


def _fit_columns(
    inferred_columns: dict[str, InferredColumn], types: dict[str, str], options: ColumnOptions
) -> list[Column]:
    """Return the fitted columns in order, with excluded columns and entities as `IgnoredColumn`."""
    entities = {match_column_name(name, list(inferred_columns)) for name in options.entities}
    columns = {
        name: fit_column(inferred_column, options)
        for name, inferred_column in inferred_columns.items()
        if name not in entities
    }
    reasons = {
        name: decide_exclusion_reason(column, inferred_columns[name].summary, name in types)
        for name, column in columns.items()
    }
    if all(reasons.values()):  # If no feature would remain, use integer identifiers as numbers.
        reasons |= {
            name: ""
            for name, column in columns.items()
            if column.is_integer_valued and reasons[name] == IDENTIFIER_REASON
        }
    reasons |= {
        name: find_unparsed_cause(inferred_columns[name].summary, True) or reason
        for name, reason in reasons.items()
        if reason == IDENTIFIER_REASON and columns[name].kind == "category"
    }
    if event_id := options.event_id and match_column_name(options.event_id, list(columns)):
        reasons[event_id] = _EVENT_ID_REASON
    for name in set(options.ordinal_columns) & columns.keys():
        summary = inferred_columns[name].summary
        if columns[name].kind == "category" and name in summary.read_options.ordered_levels:
            columns[name] = OrdinalColumn.fit(summary, options)
    columns |= {name: IgnoredColumn(name, reason) for name, reason in reasons.items() if reason}
    _warn_about_unparsed_columns(
        inferred_columns[name].summary
        for name, column in columns.items()
        if column.kind in ("category", "text")
    )
    return [columns.get(name) or EntityColumn(name) for name in inferred_columns]


def _warn_about_unparsed_columns(summaries: Iterable[Summary]) -> None:
    """Warn if undeclared category or text columns have many values that are dates or amounts."""
    causes = {
        summary.name: cause
        for summary in summaries
        if not summary.declared_kind
        and len(summary.texts) > MAX_LOW_CARDINALITY
        and (cause := find_unparsed_cause(summary, False))
    }
    if causes:
        listing = ", ".join(f"{name!r} ({cause})" for name, cause in causes.items())
        advice = "".join(ADVICE_BY_CAUSE[cause] for cause in dict.fromkeys(causes.values()))
        emit_warning(
            Message(
                t"Read as categories or free text: {listing}.{advice} To keep a column as it is, "
                t"declare its kind with {Parameter('types')}."
            )
        )


def _report_excluded_columns(schema: Schema, n_rows: int) -> None:
    """Raise ValueError if every column is excluded, and warn if some are."""
    unparsed = {n: reason for n, reason in schema.left_out.items() if reason in ADVICE_BY_CAUSE}
    advice = "".join(text for key, text in ADVICE_BY_CAUSE.items() if key in unparsed.values())
    if not schema.used_indices and unparsed:
        name, reason = next(iter(unparsed.items()))
        raise ValueError(f"No column is usable as a feature: {name!r} holds {reason}.{advice}")
    if not schema.used_indices:
        raise ValueError(
            "No column is usable as a feature: each is constant, empty or a row identifier "
            f"(the rows are identical, or n_samples={n_rows} is too few)."
        )
    reported_reasons = {IDENTIFIER_REASON, *ADVICE_BY_CAUSE}
    if schema.has_names:  # In arrays, columns of zeros are expected, as after one-hot encoding.
        reported_reasons |= {CONSTANT_REASON, EMPTY_REASON}
    reasons = {
        name: reason for name, reason in schema.left_out.items() if reason in reported_reasons
    }
    if not reasons:
        return
    descriptions = [f"{name!r} ({reason})" for name, reason in reasons.items()]
    remainder = f" and {len(descriptions) - 10} more" if len(descriptions) > 10 else ""
    has_identifier = IDENTIFIER_REASON in reasons.values()
    hint = t" To use one, declare its kind with {Parameter('types')}." if has_identifier else ""
    listing = ", ".join(descriptions[:10])
    message = Message(t"Left out of training: {listing}{remainder}.{advice}{hint}")
    emit_warning(message, LeftOutWarning)
