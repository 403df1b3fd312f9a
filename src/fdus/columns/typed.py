"""Converting a file's column to one Arrow type, for frames, labels and other libraries."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fdus.columns.base import CellError, CellLocation, Column
from fdus.columns.date import DateColumn
from fdus.columns.date_zones import prepare_zone_inference
from fdus.columns.inference import (
    InferredColumn,
    check_storage_types,
    fit_column,
    infer_columns,
    locate_error,
    summarise_block,
)
from fdus.columns.summary import Summary
from fdus.data import cells as arrow
from fdus.data.formats import (
    EXTENDED_MISSING_TOKENS,
    MISSING_SYMBOLS,
    MISSING_TOKENS,
    MISSING_WORDS,
    as_timestamps,
    clean_text,
    match_pattern,
    match_tokens,
)
from fdus.data.labels import MAX_CLASSES
from fdus.data.rows import Rows
from fdus.data.time_zones import TimeZone, is_fixed_offset
from fdus.utils.messages import Message, Parameter
from fdus.utils.names import format_name_list, normalise_name

EMPTY_ONLY_SENTINELS = frozenset([""])


@dataclass(frozen=True)
class ColumnConverter:
    """Converts one column's cells to `arrow_type`, whichever type a block stores them in.

    Numbers and dates are parsed by `column`. Text is trimmed, and `missing_sentinels` become null.
    """

    kind: str
    arrow_type: pa.DataType = arrow.TEXT_TYPE
    column: Column | None = None
    missing_sentinels: frozenset[str] = MISSING_TOKENS
    has_decimal_point: bool = False  # A stored 2.0 becomes "2.0" as in format 1, and not "2".
    infer_zone: Callable[[], TimeZone] = TimeZone  # Deferred: it is slow, and only frames need it.

    @staticmethod
    def from_inferred_column(column: InferredColumn, is_label: bool = False) -> ColumnConverter:
        """Return the converter for `column`. If `is_label`, words such as "NA" are not missing."""
        kind, summary = column.kind.kind, column.summary
        if kind == "date":
            check_storage_types(column)
            dates = DateColumn.fit_format(summary)
            infer_zone = prepare_zone_inference(summary, dates.format)
            return ColumnConverter(kind, arrow.TIMESTAMP_TYPE, dates, infer_zone=infer_zone)
        if kind == "number":
            return ColumnConverter(kind, _choose_number_type(summary), fit_column(column))
        if (
            summary.n_large_integers
            and not summary.declared_kind
            and summary.storage_types == {"integer"}
        ):
            return ColumnConverter(kind, pa.int64())
        is_declared = summary.name in summary.read_options.types
        sentinels = MISSING_SYMBOLS if is_label else MISSING_TOKENS
        if (is_label and is_declared) or summary.hints.get("missing") == "empty":
            sentinels = EMPTY_ONLY_SENTINELS
        return ColumnConverter(
            kind,
            missing_sentinels=sentinels,
            has_decimal_point=summary.hints.get("floats") == "point",
        )

    @property
    def hints(self) -> dict[str, str]:
        return {"kind": self.kind, **(self.column.hints if self.column else {})}

    def convert_cells(self, cells: pa.Array) -> pa.Array:
        """Return `cells` as `arrow_type`. A text converter leaves bytes and collections as is.

        Dates keep their zones, as in `DateColumn.normalise_cells`.
        """
        if isinstance(self.column, DateColumn):
            return self.column.normalise_cells(arrow.decode_dictionary(cells))
        if self.arrow_type == arrow.TEXT_TYPE:
            if pa.types.is_nested(cells.type) or pa.types.is_large_binary(cells.type):
                return cells
            return self._normalise_texts(cells)
        if cells.type == self.arrow_type or pa.types.is_null(cells.type):
            return cells.cast(self.arrow_type)
        if self.arrow_type == pa.int64() and not pa.types.is_floating(cells.type):
            return self._convert_integers(cells)
        assert self.column is not None
        values = self.column.parse_cells(arrow.decode_dictionary(cells)).astype(float, copy=False)
        return arrow.from_numpy(values, np.isnan(values)).cast(self.arrow_type)

    def convert_to_frame_type(self, cells: pa.Array) -> pa.Array:
        """Return the result of `convert_cells`, with the dates of all blocks in one zone."""
        if not isinstance(self.column, DateColumn):
            return cells
        zone = self.infer_zone()
        zone_name = None if zone.is_naive else zone.names[0]
        if cells.type == pa.timestamp("us", zone_name):
            return cells
        return as_timestamps(replace(self.column, zone=zone).parse_cells(cells), zone_name)

    def _normalise_texts(self, cells: pa.Array) -> pa.Array:
        values, indices = arrow.factorise_cells(cells)
        if self.has_decimal_point and pa.types.is_floating(values.type):
            values = arrow.from_strings(list(map(str, arrow.to_numpy(values))))
        texts = [clean_text(text or "") for text in arrow.as_text(values).to_pylist()]
        normalised = [None if text.lower() in self.missing_sentinels else text for text in texts]
        return arrow.take_cells(arrow.from_strings([*normalised, None]), indices)

    def _convert_integers(self, cells: pa.Array) -> pa.Array:
        """Return `cells` as int64 without converting to floats, which would round large values."""
        if not arrow.is_text(cells):
            return cells.cast(pa.int64())
        text_converter = ColumnConverter(self.kind, missing_sentinels=EXTENDED_MISSING_TOKENS)
        return text_converter.convert_cells(cells).cast(pa.int64())


def _choose_number_type(summary: Summary) -> pa.DataType:
    if summary.storage_types == {"fraction"}:
        return pa.float64()
    texts = summary.texts
    texts = arrow.filter_cells(texts, ~match_tokens(texts, EXTENDED_MISSING_TOKENS))
    non_text_types = summary.storage_types - {"text"}
    if (
        (non_text_types or len(texts))
        and non_text_types <= {"boolean"}
        and match_pattern(texts, r"(?i)true|false").all()
    ):
        return pa.bool_()
    if non_text_types <= {"integer"} and match_pattern(texts, r"^\s*-?\d{1,18}\s*$").all():
        return pa.int64() if non_text_types or len(texts) else pa.float64()
    # Times of day stay text for the estimator to parse, since users would not recognise seconds.
    return arrow.TEXT_TYPE if match_pattern(texts, ":").any() else pa.float64()


def check_labels(summary: Summary, converter: ColumnConverter, declared_labels: list[str]) -> None:
    """Raise if two text labels differ only in case or spacing, or if one may mean missing.

    `declared_labels`, which the file lists as classes, are exempt.
    """
    if converter.arrow_type != arrow.TEXT_TYPE or len(summary.texts) > 5 * MAX_CLASSES:
        return
    name, labels = summary.name, converter.convert_cells(summary.texts).to_pylist()
    label_by_key: dict[str, str] = {}
    for text, label in zip(summary.texts.to_pylist(), labels, strict=True):
        if not label or label in declared_labels:
            continue
        first_label = label_by_key.setdefault(normalise_name(label), label)
        if first_label != label:
            raise LabelError(
                name,
                text,
                "holds labels",
                f"the label {label!r} differs from {first_label!r} only in case or spacing. "
                "Use one spelling if they are one class, or rename one if they are two.",
            )
    ambiguous_labels = [label_by_key[key] for key in sorted(MISSING_WORDS) if key in label_by_key]
    if (
        ambiguous_labels
        and len(label_by_key) > 2
        and converter.missing_sentinels != EMPTY_ONLY_SENTINELS
    ):
        types = Parameter("types", {name: "category"}, "open_table")
        raise ValueError(
            Message(
                t"Column {name!r} has the labels {format_name_list(list(label_by_key.values()))}. "
                t"If {ambiguous_labels[0]!r} is a class, pass {types}. If it is a missing label, "
                t"label those rows or remove them."
            )
        )


def count_unlabelled(summary: Summary, converter: ColumnConverter) -> int:
    """Return the number of rows whose label is null or a missing-value token."""
    if not summary.is_integer_valued:  # Fractional labels are rejected later, and are undercounted.
        return 0
    is_missing = arrow.to_numpy(converter.convert_cells(summary.texts).is_null())
    return int(summary.n_rows - summary.n_present + summary.counts[is_missing].sum())


class LabelError(CellError):
    """A label that is inconsistent with another. Its `problem` is a complete sentence."""

    def with_location(self, location: CellLocation | None) -> ValueError:
        prefix = location.description if location else f"Column {self.name!r}"
        return ValueError(Message(t"{prefix}: {self.problem}"))


def convert_to_frame(rows: Rows) -> Any:
    """Return `rows` for other libraries: an array, a sparse array or a parsed Polars frame."""
    if not isinstance(rows.values, pa.Table):
        return rows.values
    rows = rows.with_default_names()
    columns = {name: rows.get_column(name) for name in rows.names or []}
    if untyped_names := [name for name in columns if name in rows.read_options.untyped_columns]:

        def scan_rows[T](function: Callable[[Rows], T], names: list[str]) -> list[T]:
            return [function(rows)]

        table_summary = summarise_block({}, 0, rows.select_columns(untyped_names))
        for name, column in infer_columns(table_summary, {}, scan_rows).items():
            try:
                converter = ColumnConverter.from_inferred_column(column)
                cells = converter.convert_cells(columns[name])
                columns[name] = converter.convert_to_frame_type(cells)
            except CellError as error:
                raise locate_error(error, scan_rows) from None
    return convert_to_polars(pa.Table.from_arrays(list(columns.values()), list(columns)))


def convert_to_polars(table: pa.Table) -> Any:
    """Return `table` as a Polars frame, which accepts only named time zones.

    A fixed offset becomes the zone that has that offset if it is in whole hours, and else UTC.
    """
    for j, schema_field in enumerate(table.schema):
        if is_fixed_offset(zone := getattr(schema_field.type, "tz", None) or ""):
            hours = int(zone[:3]) if zone.endswith(":00") else 0
            # The names of these zones have the opposite sign.
            zone = f"Etc/GMT{-hours:+d}" if hours and -12 <= hours <= 14 else "UTC"
            column = table[j].cast(pa.timestamp(schema_field.type.unit, zone))
            table = table.set_column(j, schema_field.name, column)
    return arrow.import_polars().from_arrow(table)
