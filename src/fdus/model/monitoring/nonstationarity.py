"""Columns that change over time within the training rows, so that further change is not drift."""

import numpy as np

from fdus.columns.base import Column
from fdus.columns.date import BIRTH_NAME_PATTERN
from fdus.model.monitoring.bins import N_QUANTILE_BINS

MIN_TIME_CORRELATION = 0.9  # A number this correlated with time is expected to leave its range.
RECENT_TIME_QUANTILE = 0.75  # The rows after this quantile of time are a proxy for new rows.
# Dates whose central 80% span this many seconds, 15 years, need years to move by a quarter.
_MIN_STATIONARY_DATE_SPAN = 15 * 365 * 86_400
_MAX_STATIONARY_DATE_CORRELATION = 0.3


def build_time_matrix(
    columns: list[Column], values: np.ndarray, column_indices: np.ndarray, time: np.ndarray | None
) -> np.ndarray:
    """Return the rows' temporal orderings, of shape (n_rows, n_orderings).

    That is the rank of `time` or, if it is None, each date among `columns`, which are at
    `column_indices` of `values`.
    """
    if time is not None:
        return np.unique(time, return_inverse=True)[1][:, None].astype(np.float64)
    return values[:, column_indices[_get_date_mask(columns)]].astype(np.float64)


def get_time_dependent_mask(
    columns: list[Column], values: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return the mask of the `columns` that are dates, or correlate with time, as a year does.

    `values` has shape (n_rows, len(columns)), and `times` is from `build_time_matrix`.
    """
    if not times.size:
        return _get_date_mask(columns)
    with np.errstate(all="ignore"):  # A constant or overflowing column counts as uncorrelated.
        correlation = _centre_and_normalise(times).T @ _centre_and_normalise(values)
    return _get_date_mask(columns) | (abs(correlation) > MIN_TIME_CORRELATION).any(axis=0)


def get_stationary_date_mask(
    columns: list[Column], values: np.ndarray, time: np.ndarray | None
) -> np.ndarray:
    """Return the mask of the dates that span decades and do not advance, as birth dates do.

    They are uncorrelated with `time`, of shape (n_rows,), or else with the latest date column. The
    latest itself is assumed to advance, unless it is named as a birth date.
    """
    mask = np.zeros(len(columns), bool)
    indices = np.flatnonzero(_get_date_mask(columns) & np.isfinite(values).any(axis=0))
    if not len(indices):
        return mask
    low, high = np.nanquantile(values[:, indices], [0.1, 0.9], axis=0)
    ordering = values[:, indices[high.argmax()]] if time is None else time
    with np.errstate(all="ignore"):
        correlation = _centre_and_normalise(ordering) @ _centre_and_normalise(values[:, indices])
    is_birth_date = [bool(BIRTH_NAME_PATTERN.search(columns[i].name)) for i in indices]
    is_advancing = abs(correlation) > _MAX_STATIONARY_DATE_CORRELATION
    mask[indices] = (high - low > _MIN_STATIONARY_DATE_SPAN) & (~is_advancing | is_birth_date)
    return mask


def estimate_unseen_level_rate(
    column: Column, codes: np.ndarray, weight: np.ndarray, times: np.ndarray
) -> float:
    """Return the expected fraction of unseen levels among a column's new, non-missing values.

    That is the fraction of rows whose level occurs once (the Good-Turing estimate) or, if larger,
    the fraction of recent rows whose level no earlier row has, as with invoice numbers. It is 0
    for a column that is not categorical.
    """
    is_present = codes != (column.missing_code or -1) if column.n_levels else np.zeros(0, bool)
    if not is_present.any():
        return 0.0
    codes, weight, times = codes[is_present].astype(np.int64), weight[is_present], times[is_present]

    def compute_unseen_fraction(is_unseen_code: np.ndarray, rows: np.ndarray | slice) -> float:
        is_unseen_code[0] = True  # The code of levels that are too infrequent to keep.
        return min(float(np.average(is_unseen_code[codes[rows]], weights=weight[rows])), 1.0)

    fractions = [compute_unseen_fraction(np.bincount(codes) == 1, slice(None))]
    # Few levels are assumed to be a fixed set, even if they depend on a date, as age groups do.
    orderings = times.T[np.isfinite(times).any(axis=0)] if column.n_levels > N_QUANTILE_BINS else ()
    for time in orderings:
        is_recent = time > np.nanquantile(time, RECENT_TIME_QUANTILE, method="lower")
        if is_recent.any():
            earlier_counts = np.bincount(codes[~is_recent], minlength=column.n_levels + 1)
            fractions.append(compute_unseen_fraction(earlier_counts == 0, is_recent))
    return max(fractions)


def _get_date_mask(columns: list[Column]) -> np.ndarray:
    return np.array([any(column.periods) for column in columns], bool)


def _centre_and_normalise(values: np.ndarray) -> np.ndarray:
    """Return columns of mean 0 and norm 1, with non-finite values imputed by the mean."""
    is_finite = np.isfinite(values)
    mean = np.where(is_finite, values, 0).sum(axis=0) / is_finite.sum(axis=0)
    centred = np.where(is_finite, values - mean, 0)
    return centred / np.linalg.norm(centred, axis=0)
