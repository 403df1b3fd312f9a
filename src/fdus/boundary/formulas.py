"""The search for differences, ratios and products that explain a pilot model's residuals."""

from itertools import combinations

import numpy as np

from fdus.boundary.pilot_model import PilotModel, fit_pilot_forests
from fdus.features.arithmetic import DIFFERENCE, PRODUCT, RATIO, Formula, evaluate_formulas
from fdus.features.base import EncodedRows
from fdus.utils.jit import compile_vector_kernel

MAX_FORMULA_COLUMNS = 64  # High, because a relation between two weak columns can matter most.
FORMULA_SAMPLE_SIZE = 4000  # Formulas are dense, so they need fewer rows than crosses do.
MAX_SCREENING_CELLS = 3_000_000  # Candidates times rows in screening, which takes about 10 ms.
MAX_FORMULA_CANDIDATES = 40  # Trees select among these, which drops the redundant ones.
# Of the trees' total gain. A formula with less was used once, on noise.
MIN_FORMULA_GAIN_FRACTION = 0.005
MIN_FORMULA_Z_SCORE = 1.5  # Low, because useless formulas cost time but no measurable accuracy.
MAX_FORMULA_CLASSES = 8  # With more classes, the search and the extra features cost too much.
MAX_FORMULAS = 8  # 16 gave no improvement.

_N_SCREENING_BIN_EDGES = 12
_IDENTITY_OPERATOR = -1  # Evaluates to the left column.


def choose_formulas(pilot_model: PilotModel, effort: float) -> list[Formula]:
    """Return at most `MAX_FORMULAS` formulas that improve on `pilot_model`.

    All pairs of the highest-gain numeric or date columns are screened, boosted trees select among
    the best, and the selection as a whole must pass a cross-validation test.
    """
    if len(pilot_model.training_set.sample.class_counts.classes) > MAX_FORMULA_CLASSES:
        return []
    pilot_model = pilot_model.truncate_sample(round(FORMULA_SAMPLE_SIZE * effort**0.5))
    columns = pilot_model.training_set.columns
    values = pilot_model.training_set.encoded.values[pilot_model.rows]
    sorted_values = np.sort(values[:200], axis=0)
    unique_counts = (sorted_values[1:] > sorted_values[:-1]).sum(axis=0) + 1
    column_indices = [
        index
        for index in pilot_model.rank_columns()
        if columns[index].periods and unique_counts[index] > 2
    ]
    column_indices = column_indices[: round(MAX_FORMULA_COLUMNS * effort**0.25)]
    is_date = [len(columns[index].periods) > 1 for index in column_indices]
    candidates = np.array(
        [
            (operator, left, right)
            for left, right in combinations(range(len(column_indices)), 2)
            if is_date[left] == is_date[right]
            for operator in ([DIFFERENCE] if is_date[left] else [DIFFERENCE, RATIO, PRODUCT])
        ]
    )
    if not len(candidates):
        return []
    if len(candidates) > MAX_FORMULA_CANDIDATES:
        candidates = _screen_candidates(candidates, values[:, column_indices], pilot_model, effort)
    # Order each formula's operands, so that the splits that select it share one feature.
    operands = np.array(column_indices)[candidates[:, 1:]]
    operand_order = pilot_model.training_set.column_ranks[operands].argsort(axis=1)
    candidates[:, 1:] = np.take_along_axis(operands, operand_order, axis=1)
    formula_values = evaluate_formulas(EncodedRows(values), candidates).values
    formula_values = formula_values.clip(-1e30, 1e30).astype(np.float32)
    y, feature_count = pilot_model.y[pilot_model.rows], pilot_model.X.shape[1]
    X = np.hstack([pilot_model.X, formula_values])
    forest, _ = next(fit_pilot_forests(X, y, pilot_model.weight))
    gains = forest.compute_feature_gains(feature_count + len(candidates))
    selected = np.argsort(-gains[feature_count:], kind="stable")[:MAX_FORMULAS]
    selected = selected[gains[feature_count + selected] > MIN_FORMULA_GAIN_FRACTION * gains.sum()]
    if not len(selected) or not _has_validation_gain(pilot_model, formula_values[:, selected]):
        return []
    return [Formula(*candidate) for candidate in candidates[selected].tolist()]


def _screen_candidates(
    candidates: np.ndarray, values: np.ndarray, pilot_model: PilotModel, effort: float
) -> np.ndarray:
    """Return the `candidates` whose chi-squared statistic most exceeds that of either operand.

    Each candidate is a row (operator, left, right), whose operands are columns of `values`.
    """
    n_rows = max(round(MAX_SCREENING_CELLS * effort / len(candidates)), 300)
    g, h = (array[:n_rows].astype(np.float32) for array in pilot_model.compute_gradients())
    identities = np.array([(_IDENTITY_OPERATOR, j, j) for j in range(values.shape[1])])
    statistics = np.empty(len(identities) + len(candidates))
    compute_chi_squared(
        values[:n_rows].T.astype(np.float32, order="C"),
        g,
        h,
        np.vstack([identities, candidates]),
        (DIFFERENCE, RATIO, PRODUCT),
        statistics,
    )
    improvements = statistics[len(identities) :] - statistics[candidates[:, 1:]].max(axis=1)
    return candidates[np.argsort(-improvements, kind="stable")[:MAX_FORMULA_CANDIDATES]]


def _has_validation_gain(pilot_model: PilotModel, formula_values: np.ndarray) -> bool:
    """Return whether `formula_values` significantly reduce a two-fold cross-validated log loss."""
    y, weight = pilot_model.y[pilot_model.rows], pilot_model.weight
    is_even_fold = pilot_model.training_set.splits.fold[pilot_model.rows] % 2 == 0
    loss_reduction = np.zeros(len(y))
    for sign, X in ((1, pilot_model.X), (-1, np.hstack([pilot_model.X, formula_values]))):
        fits = fit_pilot_forests(X, y, weight, [~is_even_fold, is_even_fold])
        for is_validation, (_, log_odds) in zip((is_even_fold, ~is_even_fold), fits, strict=True):
            log_loss = np.logaddexp(0, log_odds) - y * log_odds
            loss_reduction += is_validation * sign * weight * log_loss
    return bool(loss_reduction.sum() > MIN_FORMULA_Z_SCORE * np.linalg.norm(loss_reduction))


@compile_vector_kernel
def compute_chi_squared(
    values: np.ndarray,
    g: np.ndarray,
    h: np.ndarray,
    formulas: np.ndarray,
    operators: tuple[int, int, int],
    out: np.ndarray,
) -> None:
    """Fill `out` with each formula's chi-squared statistic of the residuals `g` over its bins.

    `values` has shape (n_columns, n_rows), and `h` has the residuals' variances. A formula's bin
    edges are its values in rows 1 to `_N_SCREENING_BIN_EDGES`.
    """
    difference, ratio, product = operators
    results = np.empty(len(g), np.float32)
    edges = np.empty(_N_SCREENING_BIN_EDGES + 2, np.float32)
    lowest, zero = np.float32(-3e38), np.float32(0)
    for index in range(len(formulas)):
        operator = formulas[index, 0]
        left, right = values[formulas[index, 1]], values[formulas[index, 2]]
        for i in range(len(g)):
            a, b = left[i], right[i]
            x = a - b if operator == difference else a * b if operator == product else a
            x = a / b if operator == ratio else x
            results[i] = x if x > lowest else lowest  # Missing values go to the lowest bin.
        edges[0], edges[-1] = -np.inf, np.inf
        for row in range(1, _N_SCREENING_BIN_EDGES + 1):  # Insertion sort.
            k = row
            while edges[k - 1] > results[row]:
                edges[k] = edges[k - 1]
                k -= 1
            edges[k] = results[row]
        # A repeated value, such as 0, gets a separate bin.
        for k in range(1, _N_SCREENING_BIN_EDGES):
            if edges[k] == edges[k + 1]:
                edges[k] -= abs(edges[k]) * np.float32(1e-6) + np.float32(1e-30)
        out[index], g_below, h_below = 0, zero, zero
        for k in range(1, len(edges)):
            g_sum, h_sum, upper_edge = zero, zero, edges[k]
            for i in range(len(g)):
                g_sum += g[i] if results[i] <= upper_edge else zero
                h_sum += h[i] if results[i] <= upper_edge else zero
            newton_step = (g_sum - g_below) / (h_sum - h_below + 1)
            out[index] += newton_step * (g_sum - g_below)
            g_below, h_below = g_sum, h_sum
