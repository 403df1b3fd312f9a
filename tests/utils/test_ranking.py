import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fdus.utils.ranking import accumulate_by_score

SCORES = st.sampled_from([-np.inf, -0.0, 0.0, 0.5, np.inf]) | st.floats(allow_nan=False)
# Multiples of 1/8 sum exactly in any order.
SUMMANDS = st.integers(-80, 80).map(lambda numerator: numerator / 8)
ROWS = st.lists(st.tuples(SCORES, SUMMANDS, SUMMANDS, st.booleans()), max_size=60)


def accumulate_by_brute_force(rows):
    thresholds = sorted({row[0] for row in rows}, reverse=True)
    return thresholds, [
        [sum(row[column_index] for row in rows if row[0] >= threshold) for threshold in thresholds]
        for column_index in (1, 2)
    ]


@pytest.mark.parametrize("is_masked", [False, True])
@given(rows=ROWS)
@example(rows=[])
@example(rows=[(0.5, 1.0, 2.0, False)])
def test_cumulative_sums_match_brute_force(is_masked, rows):
    scores, *summands, row_mask = np.array(rows, float).reshape(-1, 4).T
    thresholds, sums = accumulate_by_score(scores, summands, row_mask > 0 if is_masked else None)
    expected = accumulate_by_brute_force([row for row in rows if row[3] or not is_masked])
    assert (thresholds.tolist(), [column.tolist() for column in sums]) == expected
