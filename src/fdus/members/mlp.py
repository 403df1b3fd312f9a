"""The MLP member: one small network for each split, trained on importance samples.

It learns oblique and curved decision boundaries, which trees can only approximate in steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fdus.members.base import MAX_STORED_UNITS, MAX_STORED_WEIGHT, Member
from fdus.members.importance_sampling import SplitIndices, sample_systematic
from fdus.members.mlp_kernels import (
    SOFT_CLIP_LIMIT,
    prepare_inputs,
    run_forward_pass,
    run_gradient_descent,
    soft_clip_features,
    unpack_parameters,
)
from fdus.members.task import MIN_RELIABLE_MINORITY_ROWS, BinaryTask, Trained
from fdus.utils.parallel import raise_if_cancelled
from fdus.utils.seeds import generate_seed, make_rng
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

MLP_SAMPLING_ROUNDS = 4  # Each later round rescores the majority rows for new sampling weights.
MLP_MIN_MINORITY_ROWS_PER_FEATURE = 25  # With this many, the MLP needs no feature selection.
MLP_BATCH_MINORITY_FRACTION = 0.25  # Enough for every mini-batch to have some minority rows.
MLP_MAX_WHITENED_FEATURES = 256  # Whitening takes cubic time, so more features are only scaled.
# Irrelevant features degrade an MLP, so it is also trained on this many selected features if the
# task has at least 4 times as many.
MLP_SELECTED_FEATURE_COUNTS = (16, 64)

_MAX_STEPS_PER_CALL = 500  # A kernel cannot be interrupted, so cancellation is checked in between.

LayerWeights = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class MLP(Member):
    """Networks with two hidden layers. The score is their mean output.

    Their input is `prepare_inputs(X, center)`.
    """

    kind = "networks"
    center: np.ndarray  # (n_features,)
    first_layer: np.ndarray  # (n_networks, n_features + 1, n_first_units)
    second_layer: np.ndarray  # (n_networks, n_first_units, n_second_units)
    output_layer: np.ndarray  # (n_networks, n_second_units)

    @classmethod
    def train(
        cls, task: BinaryTask, rng: np.random.Generator, earlier: Sequence[Trained[Member]]
    ) -> Trained[Member]:
        """Return the candidate MLP that has the lowest calibrated validation loss.

        The candidates are the MLPs in `earlier`, or else a new one on all features but the
        formulas. If there are few minority rows per feature, further candidates use the features
        with the highest gain in an `earlier` member.
        """
        candidates = [result for result in earlier if isinstance(result.member, MLP)]
        features = np.delete(np.arange(task.feature_count), list(task.formula_feature_indices))
        candidates = candidates or [_train_splits(task, rng, dict.fromkeys(task.plan, features))]
        needs_selection = (
            task.minority_count < MLP_MIN_MINORITY_ROWS_PER_FEATURE * task.feature_count
        )
        subset_sizes = [
            size
            for size in MLP_SELECTED_FEATURE_COUNTS
            if needs_selection and 4 * size <= task.feature_count
        ]
        for result in earlier:
            if not (result.compute_feature_gains and subset_sizes):
                continue
            ranked_features = {
                k: features[np.argsort(-result.compute_feature_gains(k)[features], kind="stable")]
                for k in task.plan
            }
            for size in subset_sizes:
                top_features = {k: ranked_features[k][:size] for k in task.plan}
                candidates.append(_train_splits(task, rng, top_features))
        return min(candidates, key=task.compute_calibrated_loss)

    def score(self, X: np.ndarray) -> np.ndarray:
        return run_forward_pass(
            prepare_inputs(X, self.center), self.first_layer, self.second_layer, self.output_layer
        )

    def contributions(self, X: np.ndarray) -> tuple[np.ndarray, float]:
        """Return contributions by DeepLIFT's rescale rule (Shrikumar et al., 2017).

        The baseline is the score of a row at `center`.
        """
        inputs = prepare_inputs(X, self.center).astype(np.float64)
        multipliers, baseline = np.zeros(inputs.shape), 0.0
        for w1, w2, w_out in zip(
            self.first_layer, self.second_layer, self.output_layer, strict=True
        ):
            hidden1, baseline1, slope1 = _apply_rescale_rule(inputs @ w1, w1[-1].astype(np.float64))
            _, baseline2, slope2 = _apply_rescale_rule(hidden1 @ w2, baseline1 @ w2)
            multipliers += ((slope2 * w_out) @ w2.T * slope1) @ w1.T
            baseline += baseline2 @ w_out
        n_networks = len(self.output_layer)
        return (multipliers * inputs)[:, :-1] / n_networks, baseline / n_networks

    def store(self) -> dict[str, Any]:
        return {
            "center": self.center,
            "first": self.first_layer,
            "second": self.second_layer,
            "last": self.output_layer,
        }

    @classmethod
    def load(cls, record: Record, feature_count: int) -> MLP:
        def read_array(key: str, *shape: int | None) -> np.ndarray:
            values = record.array(key, "float32", shape, -MAX_STORED_WEIGHT, MAX_STORED_WEIGHT)
            record.check_field(values.size, key, "not be empty")
            return values

        first_layer = read_array("first", None, feature_count + 1, None)
        second_layer = read_array("second", len(first_layer), first_layer.shape[2], None)
        record.check_field(
            max(second_layer.shape) <= MAX_STORED_UNITS,
            "second",
            f"have no axis longer than {MAX_STORED_UNITS}",
        )
        output_layer = read_array("last", len(first_layer), second_layer.shape[2])
        return MLP(read_array("center", feature_count), first_layer, second_layer, output_layer)

    def export(self, graph: Graph, X: str) -> str:
        inputs = graph("Sub", export_soft_clip(graph, X), self.center.astype(float))
        first_layer, second_layer = self.first_layer.astype(float), self.second_layer.astype(float)
        # Unit 0 of a hidden layer is the bias unit, so it gets weights of 0 and a bias of 1.
        first_layer[:, :, 0], second_layer[:, :, 0] = 0, 0
        first_layer[:, -1, 0], second_layer[:, 0, 0] = 1, 1
        outputs = []
        for w1, w2, w_out in zip(
            first_layer, second_layer, self.output_layer.astype(float), strict=True
        ):
            hidden = graph("Relu", graph("Add", graph("MatMul", inputs, w1[:-1]), w1[-1]))
            hidden = graph("Relu", graph("MatMul", hidden, w2))
            outputs.append(graph("MatMul", hidden, w_out[:, None] / len(first_layer)))
        return graph("Sum", *outputs)


def export_soft_clip(graph: Graph, X: str) -> str:
    """Add ONNX nodes for `soft_clip_features`, and return their output's name."""
    imputed = graph.fill_missing(X)
    scaled_squares = graph("Mul", graph("Mul", imputed, imputed), SOFT_CLIP_LIMIT**-2)
    return graph("Div", imputed, graph("Sqrt", graph("Add", scaled_squares, 1.0)))


def _apply_rescale_rule(
    inputs: np.ndarray, baseline_inputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ReLU activations of the rows and of the baseline, and the slopes between them.

    The pre-activations `inputs` are (n_rows, n_units), and `baseline_inputs` are (n_units,).
    """
    outputs, baseline_outputs = np.maximum(inputs, 0), np.maximum(baseline_inputs, 0)
    outputs[:, 0] = baseline_outputs[0] = 1
    input_change = np.where(inputs == baseline_inputs, 1, inputs - baseline_inputs)
    return outputs, baseline_outputs, (outputs - baseline_outputs) / input_change


@dataclass(frozen=True)
class _Hyperparameters:
    """The settings for training one network. The schedules are (n_rounds, steps_per_round)."""

    n_units: int  # In the first hidden layer. The second has half as many.
    batch_size: int
    input_noise_std: float
    step_sizes: np.ndarray  # The learning rate times Adam's bias correction.
    weight_decay_factors: np.ndarray  # Each step multiplies the weights by its factor.

    @staticmethod
    def from_minority_count(minority_count: int, effort: float) -> _Hyperparameters:
        """Return settings in which fewer rows give a smaller, more strongly regularised network."""
        data_scale = max(minority_count / 100, 1)
        n_units = 32 if data_scale < 3 else 64 if data_scale * effort < 150 or effort <= 1 else 128
        batch_size = 32 if data_scale < 3 else 64 if data_scale < 15 else 128
        n_steps = MLP_SAMPLING_ROUNDS * round(50 * data_scale**0.5 * effort)
        t = np.arange(1, n_steps + 1).reshape(MLP_SAMPLING_ROUNDS, -1)
        # A warm-up of 10 steps, and a linear decay.
        learning_rates = 0.03 * np.minimum(t / 10, 1) * (1 - (t - 1) / t.size)
        step_sizes = learning_rates * np.sqrt(1 - 0.99**t) / (1 - 0.9**t)
        weight_decay = 0.7 / data_scale**0.65 / effort**0.5
        input_noise_std = 0.35 / data_scale**0.6
        return _Hyperparameters(
            n_units, batch_size, input_noise_std, step_sizes, 1 - learning_rates * weight_decay
        )


def _train_splits(
    task: BinaryTask, rng: np.random.Generator, split_features: dict[int, np.ndarray]
) -> Trained[Member]:
    """Return an MLP whose network for split `k` uses the feature indices `split_features[k]`."""
    # With few minority rows, more effort would overfit.
    effort = min(task.effort, max(task.minority_count / MIN_RELIABLE_MINORITY_ROWS, 1))
    hyperparameters = _Hyperparameters.from_minority_count(task.minority_count, effort)
    seeds = {k: generate_seed(rng) for k in task.plan}
    # A scaled feature's median is 0. Each split's own centre is folded into its biases.
    origin = np.zeros(task.feature_count, np.float32)

    def train_split(k: int) -> tuple[MLP, np.ndarray]:
        X, split, rng = task.matrix(k), SplitIndices.from_task(task, k), make_rng(seeds[k])
        rows, weight = _sample_whitening_rows(task, split, rng)
        center, whitening = _fit_whitening(X, rows, weight, split_features[k])
        inputs = prepare_inputs(X, center)
        inputs = inputs @ whitening if whitening.ndim == 2 else inputs * whitening
        w1, w2, w_out = _train_network(task, inputs, split, hyperparameters, rng)
        validation_scores = run_forward_pass(inputs[split.validation_indices], w1, w2, w_out)
        w1 = whitening @ w1 if whitening.ndim == 2 else whitening[:, None] * w1
        w1[:, -1] -= center @ w1[:, :-1]
        return MLP(origin, w1, w2, w_out), validation_scores

    results = task.each_split(train_split)
    networks = [results[k][0] for k in task.kept]
    layers = zip(
        *((mlp.first_layer, mlp.second_layer, mlp.output_layer) for mlp in networks), strict=True
    )
    return Trained(
        MLP(origin, *map(np.concatenate, layers)),
        task.gather({k: scores for k, (_, scores) in results.items()}),
        lambda k, rows: results[k][0].score(task.matrix(k)[rows]),
    )


def _sample_whitening_rows(
    task: BinaryTask, split: SplitIndices, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return sampled training rows, and weights that sum to 1 and give the minority class 30%."""
    class_samples = [
        class_rows[sample_systematic(task.weight[class_rows], size, rng)]
        for class_rows, size in ((split.minority_indices, 600), (split.majority_indices, 1400))
    ]
    sampled_rows = np.concatenate(class_samples)
    counts = np.bincount(sampled_rows)
    rows = np.flatnonzero(counts)
    return rows, (counts[rows] / len(sampled_rows)).astype(np.float32)


def _fit_whitening(
    X: np.ndarray, rows: np.ndarray, weight: np.ndarray, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre (n_features,), and a ZCA whitening of the `features` of `prepare_inputs`.

    The whitening is a matrix (n_features + 1, len(features) + 1). For more than
    `MLP_MAX_WHITENED_FEATURES`, it is a vector (n_features + 1,) that scales all non-constant
    columns of `X`.

    The signal is often in small differences between correlated columns, which gradient descent
    learns slowly without whitening. Directions with no variance are suppressed, not amplified.
    `rows` must be training rows, or validation rows would be less novel than new data.
    """
    X_sample = soft_clip_features(X[rows])
    center = weight @ X_sample
    X_sample = X_sample - center
    scale = 1 / (np.sqrt(weight @ X_sample**2) + np.float32(0.1))
    if len(features) > MLP_MAX_WHITENED_FEATURES:
        return center, np.append(scale * (X[0] != X).any(axis=0), np.float32(1))
    X_scaled = (X_sample * scale)[:, features] * np.sqrt(weight, dtype=np.float64)[:, None]
    variances, axes = np.linalg.eigh(X_scaled.T @ X_scaled)
    axis_scales = abs(variances) ** 0.5 / (variances + 0.003)
    whitening = np.zeros((len(scale) + 1, len(features) + 1), np.float32)
    whitening[features, :-1] = scale[features, None] * (axes * axis_scales) @ axes.T
    whitening[-1, -1] = 1
    return center, whitening


def _train_network(
    task: BinaryTask,
    inputs: np.ndarray,
    split: SplitIndices,
    hyperparameters: _Hyperparameters,
    rng: np.random.Generator,
) -> LayerWeights:
    """Return the three layers of one split's network, each with a leading axis of length 1."""
    n_inputs, n_units = inputs.shape[1], hyperparameters.n_units
    n_parameters = (n_inputs + n_units // 2) * n_units + n_units // 2 + n_inputs
    optimiser_state = np.zeros((4, n_parameters), np.float32)
    w1, w2, w_out, input_scale = unpack_parameters(optimiser_state[0], n_inputs, n_units)
    for layer, init_scale in ((w1, 1.0), (w2, 1.0), (w_out, 0.3)):
        layer[:] = rng.standard_normal(layer.shape, np.float32) * (init_scale / len(layer) ** 0.5)
    input_scale[:] = 1
    noise_std = np.float32(hyperparameters.input_noise_std)
    noise = rng.standard_normal(n_inputs + 2003, np.float32) * noise_std

    def copy_layers() -> LayerWeights:
        return (w1 * input_scale[:, None])[None], w2[None].copy(), w_out[None].copy()

    minority, majority = split.minority_indices, split.majority_indices
    if not len(minority) or not len(majority):
        return copy_layers()
    log_odds, majority_weight = np.zeros(len(majority)), task.weight[majority]
    for round_index, (step_sizes, decay_factors) in enumerate(
        zip(hyperparameters.step_sizes, hyperparameters.weight_decay_factors, strict=True)
    ):
        if round_index:
            log_odds = run_forward_pass(inputs[majority], *copy_layers())
        sample_size = len(step_sizes) * hyperparameters.batch_size
        sampling_weights = split.compute_majority_sampling_weights(task, log_odds)
        minority_size = int(sample_size * MLP_BATCH_MINORITY_FRACTION)
        minority_rows = minority[sample_systematic(task.weight[minority], minority_size, rng)]
        indices = sample_systematic(sampling_weights, sample_size - len(minority_rows), rng)
        target_probability = majority_weight[indices] / majority_weight.sum()
        sampling_probability = sampling_weights[indices] / sampling_weights.sum()
        importance_weights = target_probability / sampling_probability
        order = rng.permutation(sample_size).reshape(-1, hyperparameters.batch_size)
        batch_rows = np.concatenate([minority_rows, majority[indices]])[order]
        batch_weights = np.concatenate([np.ones(len(minority_rows)), importance_weights])[order]
        for start in range(0, len(step_sizes), _MAX_STEPS_PER_CALL):
            raise_if_cancelled()
            steps = slice(start, start + _MAX_STEPS_PER_CALL)
            run_gradient_descent(
                inputs,
                task.y,
                batch_rows[steps],
                batch_weights[steps],
                noise,
                step_sizes[steps],
                decay_factors[steps],
                n_units,
                optimiser_state,
            )
    return copy_layers()
