"""Time zones: their UTC offsets, and inferring a zone from the offsets in timestamps.

Instants are seconds since 1970 in UTC. Adding an instant's UTC offset gives its local time.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

type OffsetSamples = tuple[tuple[int, int], ...]  # Pairs of an instant and its UTC offset.

_SECONDS_PER_YEAR = 365 * 86_400
# Transitions are found from 1900 to 2100. The first and last offsets apply beyond those years.
_MIN_INSTANT, _MAX_INSTANT = -2_208_988_800, 4_102_444_800
_TRANSITION_SEARCH_STEP = 6 * 86_400  # Shorter than any period of daylight saving.
_MAX_OFFSET_SAMPLES = 64  # Evenly spaced samples, and as many again on either side of transitions.
_COMPARISON_YEARS = 5  # Zones that agree until this long after the samples count as one.
_FIXED_OFFSET_PATTERN = re.compile(r"([-+])([01]\d|2[0-3]):?([0-5]\d)?")
_INHABITED_REGIONS = ("Africa", "America", "Asia", "Atlantic", "Australia", "Europe", "Pacific")


@dataclass(frozen=True)
class TimeZone:
    """The zone of a column of timestamps.

    `names` holds IANA names or fixed offsets such as "+05:30". It is empty for naive timestamps.
    It has several items if the offsets in training fit several zones: "-05:00" in January may be
    New York or Lima.
    """

    names: tuple[str, ...] = ()

    @property
    def is_naive(self) -> bool:
        return not self.names

    @property
    def is_ambiguous(self) -> bool:
        return len(self.names) > 1

    @property
    def has_offsets(self) -> bool:
        """Whether a local time can differ from its instant."""
        return self.names not in ((), ("UTC",))

    def find_offsets(self, instants: np.ndarray) -> np.ndarray:
        """Return the UTC offset of each of `instants` in the first of `names`."""
        return _look_up_offsets(self.names[0], instants)

    def resolve_offsets(self, instants: np.ndarray, cell_offsets: np.ndarray) -> np.ndarray:
        """Return the UTC offset of each of `instants`, or NaN where it cannot be determined.

        `cell_offsets` are the offsets that the cells are written in, or NaN. A cell's offset is
        kept if one of `names` has it at that instant. Otherwise all `names` must agree, unless the
        first is UTC, which is by far the most likely meaning of "+00:00".
        """
        offsets = self.find_offsets(instants)
        indices = np.flatnonzero((abs(cell_offsets - offsets) > 0) & np.isfinite(instants))
        if len(indices) and self.is_ambiguous:
            candidates = np.array([_look_up_offsets(n, instants[indices]) for n in self.names])
            is_determined = (candidates == candidates[0]).all(axis=0) | (self.names[0] == "UTC")
            offsets[indices] = np.where(
                (candidates == cell_offsets[indices]).any(axis=0),
                cell_offsets[indices],
                np.where(is_determined, candidates[0], np.nan),
            )
        return offsets

    def convert_local_times(self, local_times: np.ndarray) -> np.ndarray:
        """Return the instants of `local_times` in the first of `names`."""
        return local_times - self.find_offsets(local_times - self.find_offsets(local_times))

    def export_offsets(self, graph: Graph, instants: str) -> str:
        """Add nodes that compute `find_offsets` by binary search, and return the output's name."""
        starts, offsets = _get_transitions(self.names[0])
        step_count = max((len(starts) - 1).bit_length(), 1)
        padded_starts = graph("Identity", np.append(starts, [np.nan] * 2**step_count))
        indices: str | np.ndarray = np.zeros(1, np.int64)
        for exponent in reversed(range(step_count)):
            candidates = graph("Add", indices, 2**exponent)
            has_started = graph("LessOrEqual", graph("Gather", padded_starts, candidates), instants)
            indices = graph("Where", has_started, candidates, indices)
        return graph("Gather", offsets, indices)

    @staticmethod
    def load(record: Record, key: str) -> TimeZone:
        """Return the zone whose `names` are in the field `key`, after validating them."""
        names = record.get_list(key, str)
        is_valid = all(map(_find_tzinfo, names))
        record.check_field(is_valid, key, "name time zones that this machine's tzdata has")
        return TimeZone(tuple(names))


def normalise_zone_name(name: str) -> str:
    """Return the name of an Arrow timestamp's zone as `TimeZone` stores it, or raise ValueError."""
    name = "UTC" if name.upper() in ("UTC", "Z", "ETC/UTC") else name
    if not _find_tzinfo(name):
        raise ValueError(f"The time zone {name!r} is unknown. Convert to an IANA zone, or to UTC.")
    return name


def is_fixed_offset(name: str) -> bool:
    return name.startswith(("+", "-"))


def format_offset(offset: float) -> str:
    """Return a UTC offset in seconds as in "+05:30"."""
    hours, minutes = divmod(round(abs(offset) / 60), 60)
    return f"{'-' if offset < 0 else '+'}{hours:02d}:{minutes:02d}"


def sample_offsets(instants: np.ndarray, offsets: np.ndarray) -> OffsetSamples:
    """Return evenly spaced `instants` with their `offsets`, and those around a change of offset."""
    order = np.argsort(instants, kind="stable")
    instants, offsets = np.clip(instants[order], _MIN_INSTANT, _MAX_INSTANT), offsets[order]
    indices = np.linspace(0, len(instants) - 1, _MAX_OFFSET_SAMPLES).astype(np.int64)
    changes = np.flatnonzero(np.diff(offsets))[-_MAX_OFFSET_SAMPLES // 2 :]
    indices = np.unique(np.concatenate([indices, changes, changes + 1]))
    return tuple((int(instants[i] // 1), int(offsets[i])) for i in indices)


@lru_cache(64)
def infer_zone(samples: OffsetSamples) -> TimeZone:
    """Return the zones that have the offsets in `samples`, which are in order of time.

    If no zone has them all, the result is the one that has most of them, or UTC if none has most.
    """
    names = [name for name in _list_regional_zones() if _matches_all_samples(name, samples)]
    if len({offset for _, offset in samples}) == 1:
        names.insert(0, format_offset(samples[0][1]) if samples[0][1] else "UTC")
    if not names:
        match_counts = {
            name: sum(_matches_all_samples(name, (sample,)) for sample in samples)
            for name in ("UTC", *_list_regional_zones())
        }
        name = max(match_counts, key=match_counts.__getitem__)
        return TimeZone((name if 2 * match_counts[name] > len(samples) else "UTC",))
    start = samples[0][0] - _SECONDS_PER_YEAR
    stop = samples[-1][0] + _COMPARISON_YEARS * _SECONDS_PER_YEAR
    name_by_transitions: dict[OffsetSamples, str] = {}
    for name in names:
        name_by_transitions.setdefault(_find_transitions(name, start, stop), name)
    return TimeZone(tuple(name_by_transitions.values()))


@cache
def _list_regional_zones() -> list[str]:
    return sorted(name for name in available_timezones() if name.startswith(_INHABITED_REGIONS))


def _matches_all_samples(name: str, samples: OffsetSamples) -> bool:
    return all(_compute_offset(name, instant) == offset for instant, offset in samples)


@lru_cache(1024)
def _find_tzinfo(name: str) -> tzinfo | None:
    if match := _FIXED_OFFSET_PATTERN.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    return None


def _compute_offset(name: str, instant: int) -> int:
    zone = _find_tzinfo(name)
    assert zone is not None
    # `datetime.fromtimestamp` rejects negative instants on Windows.
    local_time = zone.fromutc(datetime(1970, 1, 1, tzinfo=zone) + timedelta(seconds=instant))
    return int((local_time.utcoffset() or timedelta()).total_seconds())


def _find_transitions(name: str, start: int, stop: int) -> OffsetSamples:
    """Return `start` and each later instant at which the offset changes, with the new offset."""
    transitions = [(start, _compute_offset(name, start))]
    for high in range(start, stop, _TRANSITION_SEARCH_STEP):
        previous_offset, low = transitions[-1][1], high - _TRANSITION_SEARCH_STEP
        if (offset := _compute_offset(name, high)) == previous_offset:
            continue
        while high - low > 1:
            middle = (low + high) // 2
            is_before = _compute_offset(name, middle) == previous_offset
            low, high = (middle, high) if is_before else (low, middle)
        transitions.append((high, offset))
    return tuple(transitions)


@cache
def _get_transitions(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the instants at which each offset starts, of which the first is -inf, and offsets."""
    stop = _MIN_INSTANT if name == "UTC" or is_fixed_offset(name) else _MAX_INSTANT
    starts, offsets = np.array(_find_transitions(name, _MIN_INSTANT, stop), float).T.copy()
    starts[0] = -np.inf
    return starts, offsets


def _look_up_offsets(name: str, instants: np.ndarray) -> np.ndarray:
    starts, offsets = _get_transitions(name)
    return offsets[starts.searchsorted(instants, "right") - 1]
