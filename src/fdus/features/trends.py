"""A significance test for whether the label depends on a timestamp or on the time of year.

New rows mostly come from one short period after all training rows. A spurious effect of such a
feature therefore does not average out over them, but shifts all of their scores.
"""

import numpy as np

MIN_TREND_Z_SCORE = 3.0  # The false positive rate is about 0.003.

_TREND_TEST_BIN_COUNT = 8


def has_trend(values: np.ndarray, y: np.ndarray, weight: np.ndarray) -> bool:
    """Return whether the positive rate differs significantly between quantile bins of `values`.

    Either a test for a linear trend or a chi-squared test may be significant. NaN has its own
    bin, which only the chi-squared test uses. All arguments have shape (n_rows,).
    """
    is_missing = np.isnan(values)
    if is_missing.all() or y.all() or not y.any():
        return False
    n_bins = _TREND_TEST_BIN_COUNT
    bin_edges = np.quantile(values[~is_missing], np.arange(1, n_bins) / n_bins)
    bin_indices = np.where(is_missing, n_bins, np.searchsorted(bin_edges, values))
    base_rate = weight @ y / weight.sum()
    residuals = weight * (y - base_rate)
    bin_residuals = np.bincount(bin_indices, residuals, n_bins + 1)
    bin_weights = np.bincount(bin_indices, weight, n_bins + 1)
    variance = (residuals @ residuals) * bin_weights / bin_weights.sum() + 1e-12

    mean_rank = np.average(np.arange(n_bins), weights=bin_weights[:-1])
    centred_ranks = np.append(np.arange(n_bins) - mean_rank, 0)
    slope_z = abs(centred_ranks @ bin_residuals) / np.sqrt(centred_ranks**2 @ variance + 1e-12)

    # The Wilson-Hilferty transformation converts the chi-squared statistic to a z-score.
    degrees_of_freedom = max(int(np.count_nonzero(bin_weights)) - 1, 1)
    cube_root = np.cbrt((bin_residuals**2 / variance).sum() / degrees_of_freedom)
    cube_root_variance = 2 / (9 * degrees_of_freedom)
    chi_squared_z = (cube_root - 1 + cube_root_variance) / np.sqrt(cube_root_variance)
    return bool(max(slope_z, chi_squared_z) > MIN_TREND_Z_SCORE)
