import io
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fdus.features.base import EncodedRows
from fdus.model.monitoring.bins import (
    FIRST_VALUE_BIN,
    MISSING_BIN,
    N_HISTOGRAM_BINS,
    UNSEEN_BIN,
    HistogramBins,
)
from fdus.model.monitoring.histograms import Histograms, sample_spaced_indices
from fdus.model.monitoring.reference import ReferenceDistribution
from fdus.utils.storage.container import pack_document, unpack_document
from fdus.utils.storage.records import Record

NUMERIC_COLUMN = SimpleNamespace(n_levels=0)
CATEGORICAL_COLUMN = SimpleNamespace(n_levels=40, missing_code=3)
SCHEMA = SimpleNamespace(columns=[NUMERIC_COLUMN, CATEGORICAL_COLUMN], input_indices=np.arange(2))


def fit_bins(n_rows=500):
    """Return bins for `SCHEMA`, with the random values and weights that they were fitted on."""
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(size=n_rows), rng.integers(41, size=n_rows)])
    values[::9, 0] = np.nan
    weight = rng.random(n_rows)
    bins = HistogramBins.fit(np.arange(2), SCHEMA.columns, values, weight, [False] * 2)
    return bins, values, weight


def fit_edges(values):
    bins = HistogramBins.fit(
        np.arange(1), [NUMERIC_COLUMN], values[:, None], np.ones(len(values)), [False]
    )
    return bins.edges[np.isfinite(bins.edges)]


def test_bin_counts_match_searchsorted():
    bins, values, weight = fit_bins()
    values[1:4, 0] = np.inf, -np.inf, bins.edges[0, 5]
    numbers, codes = values[:, 0], values[:, 1].astype(int)
    numeric_bins = np.where(
        np.isnan(numbers), MISSING_BIN, FIRST_VALUE_BIN + bins.edges[0].searchsorted(numbers)
    )
    expected = [
        np.bincount(indices, weight, N_HISTOGRAM_BINS)
        for indices in (numeric_bins, bins.level_bins[codes])
    ]
    for order in "CF":
        encoded = EncodedRows(np.asarray(values, order=order))
        assert_allclose(
            bins.compute_bin_counts(encoded, np.arange(500), weight), expected, atol=1e-9
        )
    assert (bins.level_bins[0], bins.level_bins[3]) == (UNSEEN_BIN, MISSING_BIN)


def test_distances_match_brute_force_over_intervals_and_levels():
    bins, rng = fit_bins()[0], np.random.default_rng(1)
    training_fractions, new_fractions = np.zeros((2, 2, N_HISTOGRAM_BINS))
    training_fractions[:, FIRST_VALUE_BIN:], new_fractions[:, FIRST_VALUE_BIN:] = rng.dirichlet(
        np.ones(N_HISTOGRAM_BINS - 2), (2, 2)
    )
    training_histograms, new_histograms = (
        Histograms(1e4, 1e4, 1e4 * fractions, np.ones(1))
        for fractions in (training_fractions, new_fractions)
    )
    reference = ReferenceDistribution(
        ["number", "category"], bins, training_histograms, np.ones(2), np.zeros(2)
    )
    actual = {
        drift.column: drift.distance for drift in reference.measure_drift(new_histograms).columns
    }
    change = new_fractions - training_fractions
    interval_changes = [
        abs(change[0, start:stop].sum())
        for stop in range(N_HISTOGRAM_BINS + 1)
        for start in range(stop)
    ]
    assert actual == pytest.approx(
        {"number": max(interval_changes), "category": change[1].clip(0).sum()}
    )


@pytest.mark.parametrize("n_rows", [2, 19, 20, 45, 2000])
@pytest.mark.parametrize("zero_fraction", [0, 0.5, 0.99])
def test_edges_disclose_no_value_and_ignore_outliers(n_rows, zero_fraction):
    values = np.sort(np.random.default_rng(n_rows).lognormal(size=n_rows))
    values[: int(zero_fraction * n_rows)] = 0
    edges = fit_edges(values)
    assert not np.isin(edges, values).any()
    assert bool(len(edges)) == (n_rows >= 20)
    values[-5:] *= 1000
    assert_array_equal(fit_edges(values), edges)


@pytest.mark.parametrize(
    ("field", "corrupt_field"),
    [
        ("slot", lambda column_indices: column_indices + 1),
        ("edges", lambda edges: edges[:, ::-1]),
        ("edges", lambda edges: edges[:, 1:]),
        ("table", lambda level_bins: level_bins[:-1]),
        ("table", lambda level_bins: level_bins + N_HISTOGRAM_BINS),
        ("mode", lambda mode_bins: mode_bins + N_HISTOGRAM_BINS),
    ],
)
def test_load_rejects_arrays_that_would_index_out_of_bounds(field, corrupt_field):
    def load_bins(document):
        return HistogramBins.load(
            Record(*unpack_document(io.BytesIO(pack_document(document)))), SCHEMA
        )

    bins = fit_bins()[0]
    document = bins.store()
    assert_array_equal(load_bins(document).level_offsets, bins.level_offsets)
    with pytest.raises(ValueError, match=f"model.{field} must"):
        load_bins(document | {field: corrupt_field(document[field])})


def test_spaced_sample_is_stratified_and_aperiodic():
    rows = sample_spaced_indices(8000, 1000)
    assert_array_equal(rows // 8, np.arange(1000))
    assert np.mean(rows % 2) == pytest.approx(0.5, abs=0.06)
