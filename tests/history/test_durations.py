from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from fdus.history.durations import DAY, parse_label_delay


@pytest.mark.parametrize(
    "delay",
    ["7d", "7 Days", "1w", "168h", timedelta(7), pd.Timedelta("7D"), np.timedelta64(7, "D")],
)
def test_label_delay_formats_are_equivalent(delay):
    assert parse_label_delay(delay, is_date=True) == 7 * DAY


@pytest.mark.parametrize(
    ("delay", "is_date", "message"),
    [
        (7, True, "has no unit"),
        ("7d", False, "`time` is numeric"),
        ("3m", True, "not a valid duration"),  # Minutes or months?
        ("5ms", True, "not a valid duration"),
        (-1, False, "not a valid duration"),
        (timedelta(-1), True, "not a valid duration"),
    ],
)
def test_invalid_label_delay_raises(delay, is_date, message):
    with pytest.raises(ValueError, match=message):
        parse_label_delay(delay, is_date)
