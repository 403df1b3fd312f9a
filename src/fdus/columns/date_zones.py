"""The time zone of a date column: inferring it from training cells, and applying it to new ones."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from fdus.columns.base import CellError
from fdus.columns.summary import Summary
from fdus.data import cells as arrow
from fdus.data.date_spellings import rewrite_date_texts
from fdus.data.formats import DateFormat, match_pattern
from fdus.data.time_zones import (
    TimeZone,
    infer_zone,
    is_fixed_offset,
    normalise_zone_name,
    sample_offsets,
)

_SECONDS_PER_DAY = 86_400


class TimeZoneError(CellError):
    """A timestamp that cannot be converted to the time zone of its column."""


def has_numeric_offsets(texts: pa.Array) -> bool:
    """Return whether any text has an offset such as "+00:00", unlike "Z" and epoch numbers."""
    return bool(match_pattern(rewrite_date_texts(texts), r":.*[-+]").any())


def prepare_zone_inference(summary: Summary, date_format: DateFormat) -> Callable[[], TimeZone]:
    """Return a small picklable function that infers the zone of the cells in `summary`."""
    if summary.storage_types <= {"date"}:
        names = tuple(set(map(normalise_zone_name, summary.zone_names)))
        if len(names) != 1 or not is_fixed_offset(names[0]):
            return partial(TimeZone, names if len(names) < 2 else ("UTC",))
        # A frame has a fixed offset if it was parsed from text that has only that offset.
        instants = np.linspace(summary.minimum, summary.maximum)
        return partial(infer_zone, sample_offsets(instants, TimeZone(names).find_offsets(instants)))
    offsets = date_format.parse_utc_offsets(summary.texts)
    if not (is_zoned := ~np.isnan(offsets)).any():
        return TimeZone
    texts = arrow.filter_cells(summary.texts, is_zoned)
    if not has_numeric_offsets(texts):
        return partial(TimeZone, ("UTC",))
    return partial(infer_zone, sample_offsets(date_format.parse_array(texts), offsets[is_zoned]))


def align_to_zone(
    name: str, zone: TimeZone, values: np.ndarray, is_zoned: np.ndarray | bool, cells: pa.Array
) -> np.ndarray:
    """Return `values`, the parsed `cells` of the column `name`, with plain dates in `zone`.

    Raise `TimeZoneError` for any other cell that is naive while `zone` is not, or the reverse. A
    plain date is a naive midnight, or midnight in UTC, as JSON encoders write dates.
    """
    if not np.any(is_mismatch := is_zoned == zone.is_naive):
        return values
    if (is_invalid := is_mismatch & (values % _SECONDS_PER_DAY > 0)).any():
        problem = (
            "which has a time zone or is an epoch number, while the times in training had no "
            "zone. Convert it to the local time of the training data, and remove the zone."
            if zone.is_naive
            else "which has no time zone, while the times in training had one. Add its zone or "
            "UTC offset, as in 2024-01-31 03:00-05:00."
        )
        raise _make_error(name, cells, is_invalid, problem)
    if zone.is_naive:
        return values
    return np.where(is_mismatch, zone.convert_local_times(values), values)


def resolve_utc_offsets(
    name: str, zone: TimeZone, date_format: DateFormat, values: np.ndarray, cells: pa.Array
) -> np.ndarray:
    """Return the UTC offsets of `values`, the parsed `cells`, in an ambiguous `zone`."""
    if arrow.is_timestamp(cells) and cells.type.tz:
        cell_offsets = TimeZone((normalise_zone_name(cells.type.tz),)).find_offsets(values)
    else:
        cell_offsets = date_format.parse_utc_offsets(arrow.as_text(cells))
    offsets = zone.resolve_offsets(values, cell_offsets)
    if (is_undetermined := np.isnan(offsets)).any():
        problem = (
            "whose local time is unknown: the UTC offsets in training do not show whether "
            "daylight saving applies on that date. Give it in local time with its offset, as in "
            "training, or train on a column that has a named time zone."
        )
        raise _make_error(name, cells, is_undetermined, problem)
    return offsets


def _make_error(name: str, cells: pa.Array, is_invalid: np.ndarray, problem: str) -> TimeZoneError:
    text = arrow.as_text(cells.slice(int(is_invalid.argmax()), 1))[0].as_py()
    if getattr(cells.type, "tz", None):  # `as_text` omits the zone.
        problem = f"in UTC, {problem}"
    return TimeZoneError(name, text, "holds dates", problem)
