"""The members' kernels, importance sampling and calibration, against reference implementations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from fdus.boundary.sampling import sample_near_boundary
from fdus.columns.options import ColumnOptions
from fdus.data.inputs import open_source
from fdus.data.sampling import count_classes
from fdus.members.calibration import fit_calibration
from fdus.members.importance_sampling import (
    compute_hardness,
    compute_sampling_weights,
    sample_poisson,
    sample_systematic,
)
from fdus.members.kernel_svm import KernelSVM
from fdus.members.mlp import MLP
from fdus.members.mlp_kernels import (
    SOFT_CLIP_LIMIT,
    compute_gradient,
    run_gradient_descent,
    unpack_parameters,
)

N_INPUTS, N_UNITS = 5, 8
N_PARAMETERS = N_INPUTS * N_UNITS + N_UNITS * N_UNITS // 2 + N_UNITS // 2 + N_INPUTS


def run_reference_network(inputs, w1, w2, w_out):
    for weights in (w1, w2):
        inputs = np.maximum(inputs @ weights, 0)
        inputs[:, 0] = 1
    return inputs @ w_out


def test_mlp_score_and_contributions_match_reference():
    rng = np.random.default_rng(0)
    shapes = [(N_INPUTS - 1,), (3, N_INPUTS, N_UNITS), (3, N_UNITS, 4), (3, 4), (150, N_INPUTS - 1)]
    center, *layers, X = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    X[0, 0] = np.nan
    imputed = np.nan_to_num(X)
    clipped = imputed / np.sqrt(1 + (imputed / SOFT_CLIP_LIMIT) ** 2)
    inputs = np.column_stack([clipped - center, np.ones(150)])
    expected = np.mean(
        [run_reference_network(inputs, *network) for network in zip(*layers, strict=True)], axis=0
    )
    mlp = MLP(center, *layers)
    assert_allclose(mlp.score(X), expected, atol=1e-4)
    contributions, baseline = mlp.contributions(X)
    assert_allclose(contributions.sum(axis=1) + baseline, expected, atol=1e-4)


def test_mlp_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    parameters = rng.normal(scale=0.6, size=N_PARAMETERS).astype(np.float32)
    batch = rng.normal(size=(16, N_INPUTS)).astype(np.float32)
    y, weight = rng.random(16) < 0.5, rng.random(16)

    def compute_loss(values):
        w1, w2, w_out, input_scale = unpack_parameters.py_func(values, N_INPUTS, N_UNITS)
        log_odds = run_reference_network(batch * input_scale, w1, w2, w_out)
        return np.mean(weight * (np.logaddexp(0, log_odds) - y * log_odds))

    gradient = np.empty_like(parameters)
    compute_gradient(batch, y, weight, N_UNITS, parameters, gradient)
    expected = [
        (compute_loss(parameters + step) - compute_loss(parameters - step)) / 2e-6
        for step in np.eye(N_PARAMETERS) * 1e-6
    ]
    assert_allclose(gradient, expected, atol=1e-5)


def test_gradient_descent_step_matches_adamw():
    rng = np.random.default_rng(0)
    state = np.zeros((4, N_PARAMETERS), np.float32)
    state[0] = parameters = rng.normal(scale=0.6, size=N_PARAMETERS).astype(np.float32)
    inputs, y = np.ones((16, N_INPUTS), np.float32), rng.random(16) < 0.5
    inputs[:, :-1] = rng.normal(size=(16, N_INPUTS - 1))
    gradient = np.empty_like(parameters)
    compute_gradient(inputs, y, np.ones(16), N_UNITS, parameters, gradient)
    batch_rows, noise = np.arange(16)[None], np.zeros(50, np.float32)
    step_sizes, decay_factors = np.array([0.01]), np.array([0.9])
    run_gradient_descent(
        inputs, y, batch_rows, np.ones((1, 16)), noise, step_sizes, decay_factors, N_UNITS, state
    )
    expected = 0.9 * parameters - 0.01 * 0.1 * gradient / np.sqrt(0.01 * gradient**2 + 1e-14)
    assert_allclose(state[0, :-N_INPUTS], expected[:-N_INPUTS], atol=1e-5)


def test_kernel_svm_score_and_contributions_match_reference():
    rng = np.random.default_rng(0)
    landmarks, coef = rng.normal(size=(4, 700)), rng.normal(size=700)
    X = rng.normal(size=(300, 4)).astype(np.float32)
    X[0, 0], X[:, 3] = np.nan, 0
    imputed = np.nan_to_num(X)
    points = 0.7 * imputed / np.sqrt(1 + (imputed / SOFT_CLIP_LIMIT) ** 2)
    expected = [2 + coef @ (1 + ((landmarks.T - point) ** 2).sum(axis=1)) ** -2 for point in points]
    svm = KernelSVM(0.7, landmarks, coef, 2.0)
    assert_allclose(svm.score(X), expected, atol=1e-5)
    contributions, baseline = svm.contributions(X)
    assert_allclose(contributions.sum(axis=1) + baseline, expected, atol=1e-5)
    assert not contributions[:, 3].any()

    # Soft clipping is negligible near 0, so a Riemann sum gives the integrated gradients.
    row, steps = np.float32([0.4, -0.3, 0.2, 0.1]), np.eye(4, dtype=np.float32) / 100
    path = np.linspace(0.01, 0.99, 50, dtype=np.float32)[:, None] * row
    gradient = [np.mean(svm.score(path + step) - svm.score(path - step)) * 50 for step in steps]
    assert_allclose(svm.contributions(row[None])[0][0], row * gradient, rtol=0.02)


def test_inverse_probability_weights_make_poisson_sample_unbiased():
    rng = np.random.default_rng(0)
    hardness = compute_hardness(np.linspace(-2, 60, 50))
    sampling_weights = compute_sampling_weights(hardness, np.ones(50), 0.2)
    total_weight, sample_sizes = np.zeros(50), []
    for rows, probability in sample_poisson(np.arange(50), sampling_weights, 15, rng, 6000):
        total_weight[rows] += 1 / probability
        sample_sizes.append(len(rows))
    assert_allclose(total_weight / 6000, 1, atol=0.15)
    assert np.mean(sample_sizes) == pytest.approx(15, rel=0.2)


def test_systematic_sample_counts_are_within_one_of_expected():
    rng = np.random.default_rng(0)
    sampling_weights = rng.random(30)
    counts = np.bincount(sample_systematic(sampling_weights, 100, rng), minlength=30)
    assert counts.sum() == 100
    assert abs(counts - 100 * sampling_weights / sampling_weights.sum()).max() < 1


def test_sample_of_large_table_concentrates_near_boundary_and_is_unbiased(make_overlapping_classes):
    X, y, p = make_overlapping_classes(150_000, offset=-6)
    source = open_source(X, y)
    _, sample = sample_near_boundary(
        source, count_classes(source), ColumnOptions(), 1.0, np.random.default_rng(0)
    )
    assert len(sample.weight) < 25_000
    assert np.isin(np.flatnonzero(y), sample.source_indices).all()
    is_sampled = np.isin(np.arange(len(y)), sample.source_indices)
    hard_fraction = is_sampled[(y == 0) & (p > 0.1)].mean()
    easy_fraction = is_sampled[(y == 0) & (p < 0.001)].mean()
    assert hard_fraction > 4 * easy_fraction > 0.05
    weighted_mean = sample.weight @ X[sample.source_indices] / len(y)
    assert weighted_mean == pytest.approx(X.mean(axis=0), abs=0.05)


def test_calibration_recovers_weights_and_clips_negative_weight_to_zero():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(40_000, 3))
    y = rng.random(40_000) < expit(scores @ [2.0, 0.5, -0.3] - 3)
    weights, bias = fit_calibration(scores, y, np.ones(len(y)), y.mean())
    assert weights == pytest.approx([2, 0.5, 0], abs=0.08)
    assert bias == pytest.approx(-3, abs=0.08)


def test_calibration_is_finite_on_separable_scores_and_gives_base_rate_for_one_class():
    y = np.arange(100) < 10
    weights, bias = fit_calibration(np.where(y, 4.0, -4.0)[:, None], y, np.ones(100), 0.1)
    assert 0.9 < expit(4 * weights[0] + bias) < 0.9999
    weights, bias = fit_calibration(np.ones((5, 1)), np.zeros(5, bool), np.ones(5), 0.1)
    assert weights[0] < 0.01
    assert bias == pytest.approx(logit(0.1))
