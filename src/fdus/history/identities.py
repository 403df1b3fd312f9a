"""Event identities, by which a repeated event or label counts once.

An event has a content identity, the hash of its time, entity keys and amounts. If it has an id, it
also has an id identity, the hash of its time, entity keys and id: an id alone may be a row number
that restarts in each file. Distinct events may share a content identity, but not an id identity.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fdus.history.hashing import MISSING_KEY, combine_hashes
from fdus.history.index import (
    EVENT_CHANNEL,
    FIRST_AMOUNT_CHANNEL,
    NEGATIVE_CHANNEL,
    POSITIVE_CHANNEL,
    Events,
)
from fdus.utils.jit import compile_kernel

_LABEL_CHANNELS = slice(NEGATIVE_CHANNEL, POSITIVE_CHANNEL + 1)


def compute_identities(events: Events) -> np.ndarray:
    """Return the content and id identities, of shape (n_events, 2). No id gives `MISSING_KEY`."""
    time_and_keys = combine_hashes((events.time + 0.0).view(np.uint64), events.keys)
    identities = np.zeros((len(events), 2), np.uint64)
    amounts = events.values[:, FIRST_AMOUNT_CHANNEL:].astype(np.uint64)
    identities[:, 0] = combine_hashes(time_and_keys, amounts)
    if events.ids.any():
        has_id = events.ids != MISSING_KEY
        identities[:, 1] = combine_hashes(~time_and_keys, events.ids[:, None]) * has_id
    return identities


class IdentityTable:
    """The event, negative and positive counts by identity. It is sorted on the first lookup."""

    def __init__(self, events: Events) -> None:
        identities, counts = events.identities, events.values[:, :FIRST_AMOUNT_CHANNEL]
        assert identities is not None
        keys, counts = identities[:, 0].copy(), counts.astype(np.int8)
        if (has_id := identities[:, 1] != MISSING_KEY).any():
            keys = np.concatenate([keys, identities[has_id, 1]])
            counts = np.concatenate([counts, counts[has_id]])
        self._state = keys, counts, False  # One attribute, so that threads replace it atomically.

    def accumulate_counts(self, identities: np.ndarray, totals: np.ndarray) -> None:
        """Add the counts of `identities` to `totals`, of shape (n_identities, 3)."""
        keys, counts, is_sorted = self._state
        if not is_sorted:
            order = np.argsort(keys)
            keys, counts, _ = self._state = keys[order], counts[order], True
        _sum_counts(keys, counts, identities, totals)


def drop_repeated_events(events: Events) -> Events:
    """Return `events` with one row for each id identity: the last, or the last with a label."""
    if not events.ids.any():
        return events
    identities = compute_identities(events)[:, 1]
    sorted_identities = np.sort(identities[identities != MISSING_KEY])
    if (sorted_identities[1:] != sorted_identities[:-1]).all():
        return events
    order = np.lexsort((events.values[:, _LABEL_CHANNELS].any(axis=1), identities))
    is_repeat = identities[order[:-1]] == identities[order[1:]]
    is_repeat &= identities[order[:-1]] != MISSING_KEY
    return events.take(np.delete(np.arange(len(events)), order[:-1][is_repeat]))


def resolve_repeats(
    events: Events, count_identities: Callable[[np.ndarray], np.ndarray]
) -> tuple[Events, Events | None]:
    """Return what `events` add to an index, and the labels that they replace, if any.

    A row with `EVENT_CHANNEL` 0 only labels an event. `count_identities` returns the index's
    counts, of shape (n_identities, 3).
    """
    identities, changes = compute_identities(events), events.values.copy()
    can_repeat = events.ids.any() or changes[:, _LABEL_CHANNELS].any()
    if not can_repeat and changes[:, EVENT_CHANNEL].all():
        return replace(events, identities=identities), None
    unique = np.unique(identities)
    indices = np.where(identities == MISSING_KEY, -1, np.searchsorted(unique, identities))
    _resolve_counts(indices, count_identities(unique), changes[:, :FIRST_AMOUNT_CHANNEL])
    changes[changes[:, EVENT_CHANNEL] == 0, FIRST_AMOUNT_CHANNEL:] = 0

    def select_changes(values: np.ndarray) -> Events:
        return Events(events.time, events.keys, values, events.ids, identities).take(
            np.flatnonzero(values.any(axis=1))
        )

    if changes[:, _LABEL_CHANNELS].min(initial=0) == 0:
        return select_changes(changes), None
    replaced = np.zeros_like(changes)
    replaced[:, _LABEL_CHANNELS] = changes[:, _LABEL_CHANNELS] < 0
    return select_changes(changes + replaced), select_changes(replaced)


@compile_kernel
def _sum_counts(
    keys: np.ndarray, counts: np.ndarray, identities: np.ndarray, totals: np.ndarray
) -> None:
    """Add to `totals[i]` the rows of `counts` whose sorted `keys` equal `identities[i]`."""
    for i in range(len(identities)):
        index = np.searchsorted(keys, identities[i])
        while index < len(keys) and keys[index] == identities[i]:
            for channel in range(3):
                totals[i, channel] += counts[index, channel]
            index += 1


@compile_kernel
def _resolve_counts(indices: np.ndarray, totals: np.ndarray, counts: np.ndarray) -> None:
    """Replace each row of `counts` (event, negative, positive) by its net change to `totals`.

    `indices` (n_rows, 2) has each row's content and id identity in `totals`, or -1 for no id.
    Events with one content identity have at most one label each. A further label repeats an equal
    label or else replaces the opposite one, and prefers those that no earlier row has matched.
    """
    matched_counts = np.zeros_like(totals)
    for row in range(len(counts)):
        content, id_index = indices[row, 0], indices[row, 1]
        if id_index >= 0 and totals[id_index, 0] > 0:
            counts[row, 0] = 0
        label = counts[row, 1] + 2 * counts[row, 2]  # The channel, or 0 for no label.
        if label:
            opposite, previous = 3 - label, 0
            for channel in (1, 2):
                is_consistent = totals[content, channel] > 0 or totals[content, 0] == 0
                if id_index >= 0 and totals[id_index, channel] > 0 and is_consistent:
                    previous = channel
            capacity = max(totals[content, 0] + counts[row, 0], 1)
            if not previous and totals[content, 1] + totals[content, 2] >= capacity:
                if totals[content, label] > matched_counts[content, label]:
                    previous = label
                elif totals[content, opposite] > matched_counts[content, opposite]:
                    previous = opposite
                else:
                    previous = label if totals[content, label] > 0 else opposite
            if previous:
                counts[row, previous] -= 1
            matched_counts[content, label] += 1
        for channel in range(3):
            totals[content, channel] += counts[row, channel]
            if id_index >= 0:
                totals[id_index, channel] += counts[row, channel]
