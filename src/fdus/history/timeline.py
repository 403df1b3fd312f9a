"""The fitted time settings of a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fdus.columns.date import DateColumn
from fdus.columns.options import ColumnOptions
from fdus.columns.time_column import TimeParser
from fdus.data.epochs import detect_epoch_scales
from fdus.data.inputs import open_input
from fdus.data.labels import UNLABELLED, as_numeric_times
from fdus.data.rows import Rows
from fdus.data.sources import Block, Source
from fdus.history.durations import parse_label_delay
from fdus.history.event_counts import EventCounts
from fdus.history.event_reader import EventReader, check_event_count
from fdus.utils.messages import Message, Parameter, Placeholder
from fdus.utils.storage.records import Record

_OPTIONAL_STRING_KEYS = ("time", "target", "order")
# Numeric times that are this many times outside the training range are in another unit, such as
# milliseconds for seconds. No model is used for 100 times the duration of its training data.
_MAX_TIME_RATIO = 100


@dataclass(frozen=True)
class Timeline:
    """The time settings of a fitted model."""

    time_column: str | None  # None if `time` had no name.
    target_column: str | None  # None if `y` had no name.
    parser: TimeParser
    is_date: bool  # Whether the timestamps are dates, as opposed to numbers.
    label_delay: float  # In seconds if `is_date`, otherwise in the time column's unit.
    event_reader: EventReader | None = None  # None if the model has no entities.
    # The range of the magnitudes of numeric times in training. A file of format 2 has none.
    time_range: tuple[float, float] | None = None

    @cached_property
    def file_read_options(self) -> dict[str, dict[str, str]]:
        """The kind and format of the time and entity columns, as in `Table.reading["columns"]`."""
        hints = (
            {name: {"kind": "category"} for name in self.event_reader.plan.entity_columns}
            if self.event_reader
            else {}
        )
        if self.time_column is not None:
            date_column = self.parser.date_column
            date_hints = date_column.hints if date_column else {}
            if date_column and date_column.zone is None:  # Format 2 infers each file's century.
                del date_hints["first_year"]
            hints[self.time_column] = {"kind": "date" if self.is_date else "number", **date_hints}
        return hints

    def read_timestamps(self, rows: Rows) -> np.ndarray:
        """Return the time column of `rows` as float64. Dates become seconds since the epoch."""
        assert self.time_column is not None
        times = self._align_times(self.parser.parse_times(rows.get_column(self.time_column)))
        return np.asarray(as_numeric_times(times), np.float64)

    def read_local_timestamps(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return `read_timestamps`, and the same times in the zone of the training data."""
        assert self.time_column is not None
        times, utc_offsets = self.parse_times(rows.get_column(self.time_column))
        timestamps = np.asarray(as_numeric_times(times), np.float64)
        return timestamps, timestamps if utc_offsets is None else timestamps + utc_offsets

    def parse_times(self, values: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the `time` and `utc_offset` of a `Block`, given the values of a time column."""
        times, utc_offsets = self.parser(values)
        return self._align_times(times), utc_offsets

    def _align_times(self, times: np.ndarray) -> np.ndarray:
        """Return parsed `times` in the unit of training. Raise ValueError if that is unknown."""
        name = Parameter("time", self.time_column) if self.time_column else Parameter("time")
        if len(times) and (times.dtype.kind == "M") != self.is_date:
            expected = "dates" if self.is_date else "numbers"
            raise ValueError(
                f"Column {self.time_column or 'time'!r} contained {expected} in training, but "
                f"does not in these rows. Convert it to {expected}."
            )
        if self.time_range is None or not len(times):
            return times
        low, high = self.time_range
        if self._epoch_scale == self._epoch_scale:  # Not NaN.
            scales = detect_epoch_scales(times)
            if (is_rescaled := abs(scales - self._epoch_scale) > 0).any():
                times = np.where(is_rescaled, times / scales * self._epoch_scale, times)
        # The median tolerates a few mistyped times.
        magnitude = abs(times[0] if len(times) == 1 else np.median(times))
        if magnitude < low / _MAX_TIME_RATIO or magnitude > high * _MAX_TIME_RATIO > 0:
            raise ValueError(
                Message(
                    t"{name} was from about {low:g} to {high:g} in training, but is about "
                    t"{magnitude:.2g} in these rows. Convert it to the unit of the training data."
                )
            )
        return times

    @cached_property
    def _epoch_scale(self) -> float:
        """The units per second if the numeric times are epoch numbers, and otherwise NaN."""
        low_scale, high_scale = detect_epoch_scales(np.array(self.time_range)).tolist()
        return low_scale if low_scale == high_scale else np.nan

    def iter_blocks(
        self, X: Any, names: Sequence[str], optional_names: Sequence[str] = ()
    ) -> Iterator[Rows]:
        """Yield blocks of `X` with the time column, `names`, and any `optional_names` it has."""
        assert self.time_column is not None and self.event_reader is not None
        data = open_input(X, self.event_reader.schema, self.file_read_options)
        return data.iter_blocks(
            [self.time_column, *(name for name in names if name != self.time_column)],
            optional_names,
        )

    def store(self) -> dict[str, Any]:
        """Return the timeline for a model file."""
        date_column = self.parser.date_column
        date_order = date_column.hints.get("dates") if date_column else None
        strings = {"time": self.time_column, "target": self.target_column, "order": date_order}
        strings = {key: value for key, value in strings.items() if value is not None}
        document: dict[str, Any] = {**strings, "is_date": self.is_date, "delay": self.label_delay}
        if date_column and date_column.zone is not None:
            document["date"] = date_column.store()
        if self.time_range is not None:
            document["range"] = dict(zip(("low", "high"), self.time_range, strict=True))
        if self.event_reader:
            document["history"] = self.event_reader.store()
        return document

    @staticmethod
    def load(record: Record, classes: np.ndarray) -> Timeline:
        """Return the timeline that `store` wrote to `record`, after validating it."""
        time_column, target_column, date_order = (
            record.get_value(key, str) if record.has_value(key) else None
            for key in _OPTIONAL_STRING_KEYS
        )
        record.check_field(date_order in (None, "dmy", "mdy", "ymd"), "order", "be dmy, mdy or ymd")
        is_date, label_delay = record.get_value("is_date", bool), record.get_number("delay")
        record.check_field(label_delay >= 0, "delay", "not be negative")
        parser, time_range = TimeParser.from_date_order(date_order), None
        if record.has_value("date"):
            record.check_field(is_date, "date", "be absent unless the time is a date")
            parser = TimeParser(DateColumn.load("time", "", record.get_child("date")))
        if record.has_value("range"):
            low, high = map(record.get_child("range").get_number, ("low", "high"))
            is_valid = not is_date and 0 <= low <= high
            record.check_field(is_valid, "range", "bound the magnitude of a numeric time")
            time_range = low, high
        reader = None
        if record.has_value("history"):
            reader = EventReader.load(
                record.get_child("history"),
                record.get_value("time", str),
                is_date,
                label_delay,
                classes,
            )
        return Timeline(
            time_column, target_column, parser, is_date, label_delay, reader, time_range
        )


def _count_block_rows(block: Block) -> tuple[int, int, bool | None, EventCounts | None]:
    """Return the row count, the labelled row count, `is_date` and the events over time.

    The last two are None if `block` has no timestamps.
    """
    labelled_count = int((block.y != UNLABELLED).sum())
    if block.time is None or not len(block):
        return len(block), labelled_count, None, None
    return len(block), labelled_count, block.time.dtype.kind == "M", EventCounts.from_block(block)


def _check_single_epoch_unit(event_counts: EventCounts) -> None:
    """Raise ValueError if numeric times are epoch numbers in several units."""
    scales = detect_epoch_scales(event_counts.times)
    if not np.isnan(scales).any() and scales.min() < scales.max():
        types = Parameter("types", {Placeholder("COLUMN"): "date"})
        raise ValueError(
            Message(
                t"{Parameter('time')} mixes epoch numbers in different units, such as "
                t"{event_counts.times.min():.0f} and {event_counts.times.max():.0f}. Convert them "
                t"to one unit, or pass {types} to read them as dates."
            )
        )


def read_timeline(
    log: Source, options: ColumnOptions, label_delay: Any
) -> tuple[Timeline | None, Source, EventCounts | None]:
    """Return the timeline of `log`, its labelled rows, and the counts of all its rows over time.

    Without a time the result is None, `log` and None. This takes one pass over times and labels.
    """
    row_counts, labelled_counts, is_date_by_block, counts_by_block = zip(
        *log.map_blocks(_count_block_rows, options.n_jobs, needs_features=False), strict=True
    )
    time_parameter = Parameter("time", Placeholder("COLUMN"))
    if not set(is_date_by_block) - {None}:
        if (options.entities or label_delay is not None) and sum(row_counts):
            raise ValueError(
                Message(
                    t"{Parameter('entities')} and {Parameter('label_delay')} need the time of each "
                    t"row. Train with {time_parameter}."
                )
            )
        return None, log, None
    if not sum(labelled_counts):
        raise ValueError(
            Message(t"No row has a label. Pass the labels or their column as {Parameter('y')}.")
        )
    time_column, is_date = log.column_by_role.get("time"), True in is_date_by_block
    if options.entities:
        check_event_count(sum(row_counts))
        if time_column is None:
            raise ValueError(
                Message(
                    t"With {Parameter('entities')}, the time must be the name of a column, so that "
                    t"it can be read from the rows to score. Train with {time_parameter}."
                )
            )
    delay = parse_label_delay(label_delay, is_date)
    event_counts, time_range = EventCounts.from_parts(list(filter(None, counts_by_block))), None
    if not is_date:
        _check_single_epoch_unit(event_counts)
        time_range = event_counts.find_time_range()
    parser = log.time_parser if isinstance(log.time_parser, TimeParser) else TimeParser()
    target_column = log.column_by_role.get("y")
    timeline = Timeline(time_column, target_column, parser, is_date, delay, None, time_range)
    is_all_labelled = sum(labelled_counts) == sum(row_counts)
    return timeline, log if is_all_labelled else log.filter_labelled_rows(), event_counts
