"""The number of events that a log has over time, including rows that training omits."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fdus.data.labels import as_numeric_times
from fdus.data.sources import Block

_MAX_POINTS_PER_BLOCK = 1024  # A point then holds about 0.1% of a block's rows.
# Class-balancing and sampling weights differ more between classes, and exposures less.
_MAX_CLASS_WEIGHT_RATIO = 1.5


@dataclass(frozen=True)
class EventCounts:
    """The rows of a log, aggregated into points that each hold consecutive times.

    `times`, `row_counts` and `weight_totals` have shape (n_points,), and are in no order.
    """

    times: np.ndarray
    row_counts: np.ndarray
    weight_totals: np.ndarray
    has_fractional_weights: bool  # Whether any weight is between 0 and 1, and so is not a count.
    totals_by_class: dict[Any, np.ndarray]  # The total weight, and the rows with a positive one.

    @staticmethod
    def from_block(block: Block) -> EventCounts:
        """Return the counts of `block`, which must have times."""
        order = np.argsort(times := as_numeric_times(block.time))
        starts = np.arange(0, len(block), len(block) // _MAX_POINTS_PER_BLOCK + 1)
        weight = np.ones(len(block)) if block.weight is None else block.weight
        class_totals = np.column_stack(
            [np.bincount(block.y, values, len(block.classes)) for values in (weight, weight > 0)]
        )
        return EventCounts(
            times[order[starts]].astype(np.float64),
            np.diff(starts, append=len(block)),
            np.add.reduceat(weight[order], starts),
            bool(((weight > 0) & (weight < 1)).any()),
            dict(zip(block.classes.tolist(), class_totals, strict=False)),
        )

    @staticmethod
    def from_parts(parts: Sequence[EventCounts]) -> EventCounts:
        totals_by_class: dict[Any, np.ndarray] = defaultdict(lambda: np.zeros(2))
        for part in parts:
            for label, totals in part.totals_by_class.items():
                totals_by_class[label] += totals
        return EventCounts(
            np.concatenate([part.times for part in parts]),
            np.concatenate([part.row_counts for part in parts]),
            np.concatenate([part.weight_totals for part in parts]),
            any(part.has_fractional_weights for part in parts),
            dict(totals_by_class),
        )

    def count_events(self) -> np.ndarray | None:
        """Return the events that each point represents, or None if the weights conceal that.

        A weight is a number of events, but no log has fewer events than rows: a row of zero weight
        is scored like any other. Weights below 1 are not counts. They are ignored unless they
        depend on the class, as those of a sample do, whose size before sampling is then unknown.
        """
        if not self.has_fractional_weights:
            is_sample = self.weight_totals.sum() > self.row_counts.sum()
            return self.weight_totals if is_sample else self.row_counts
        means = [weight / count for weight, count in self.totals_by_class.values() if count]
        return self.row_counts if max(means) <= _MAX_CLASS_WEIGHT_RATIO * min(means) else None

    def find_time_range(self) -> tuple[float, float]:
        """Return the 1st and 99th percentile of the times' magnitudes, to two digits."""
        percentiles = np.quantile(
            abs(self.times), [0.01, 0.99], weights=self.row_counts, method="inverted_cdf"
        )
        return float(f"{percentiles[0]:.2g}"), float(f"{percentiles[1]:.2g}")
