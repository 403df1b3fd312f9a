"""Differences, ratios and products of two numeric columns, and differences of two dates."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fdus.features.base import EncodedRows, FeatureGroup, FeatureSet, OnnxCellsLike, SchemaLike
from fdus.features.scaled import NO_SENTINEL, ScaledFeatures
from fdus.utils.jit import compile_kernel
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

DIFFERENCE, RATIO, PRODUCT = range(3)


class Formula(NamedTuple):
    """An `operator`, which is `DIFFERENCE`, `RATIO` or `PRODUCT`, and its two encoded columns."""

    operator: int
    left_column_index: int
    right_column_index: int


@dataclass(frozen=True)
class ArithmeticFeatures(FeatureGroup):
    """One feature for each formula: its result, standardised by `scaler`."""

    kind = "arithmetic"
    formulas: np.ndarray  # (n_formulas, 3): the fields of `Formula`.
    scaler: ScaledFeatures
    operand_medians: np.ndarray  # (2 * n_formulas,): the baseline for `attribute_to_sources`.

    @staticmethod
    def fit(encoded: EncodedRows, formulas: Sequence[Formula]) -> ArithmeticFeatures:
        """Return the features for `formulas`, with their scaling fitted to `encoded`."""
        formula_array, formula_count = np.array(formulas, np.int64), len(formulas)
        scaler = ScaledFeatures.fit(
            evaluate_formulas(encoded, formula_array),
            np.arange(formula_count),
            np.zeros(formula_count),
            may_have_sentinel=False,
        )
        operand_indices = formula_array[:, 1:].ravel()
        medians = ScaledFeatures.fit(encoded, operand_indices, np.zeros(2 * formula_count)).center
        return ArithmeticFeatures(formula_array, scaler, medians)

    @property
    def source_columns(self) -> list[tuple[int, ...]]:
        return [(left, right) for _, left, right in self.formulas.tolist()]

    def transform_into(self, encoded: EncodedRows, out: np.ndarray, feature_offset: int) -> None:
        self.scaler.transform_into(evaluate_formulas(encoded, self.formulas), out, feature_offset)

    def attribute_to_sources(self, contributions: np.ndarray, encoded: EncodedRows) -> np.ndarray:
        """Return `contributions` divided between each formula's operands by their effects.

        An operand's effect is the absolute change in the feature when the operand goes from its
        median to its value, summed over the other operand's median and value.
        """
        operands = encoded.values[:, self.formulas[:, 1:].ravel()].astype(np.float64)
        operand_indices = np.arange(operands.shape[1])
        formulas = np.column_stack([self.formulas[:, 0], operand_indices.reshape(-1, 2)])

        def compute_features(use_left: bool, use_right: bool) -> np.ndarray:
            is_used = np.where(operand_indices % 2, use_right, use_left)
            values = np.where(is_used, operands, self.operand_medians)
            results = evaluate_formulas(EncodedRows(values), formulas)
            return np.nan_to_num(FeatureSet([self.scaler]).transform(results).astype(np.float64))

        baseline, with_right, with_left, with_both = (
            compute_features(*flags) for flags in product((False, True), repeat=2)
        )
        left_effect = abs(with_left - baseline) + abs(with_both - with_right) + 1e-9
        right_effect = abs(with_right - baseline) + abs(with_both - with_left) + 1e-9
        total_effect = left_effect + right_effect
        fractions = np.stack([left_effect, right_effect], axis=2) / total_effect[:, :, None]
        return (contributions[:, :, None] * fractions).reshape(operands.shape)

    def store(self) -> dict[str, Any]:
        return {
            "operator": self.formulas[:, 0],
            "slots": self.formulas[:, 1:],
            "medians": self.operand_medians,
            "center": self.scaler.center,
            "scale": self.scaler.scale,
            "bend": self.scaler.tail_compression,
        }

    @classmethod
    def load(cls, record: Record, schema: SchemaLike) -> ArithmeticFeatures:
        operators = record.array("operator", "int64", low=DIFFERENCE, high=PRODUCT)
        formula_count = len(operators)
        column_indices = record.array(
            "slots", "int64", (formula_count, 2), 0, len(schema.input_indices) - 1
        )
        center = record.array("center", "float64", (formula_count,))
        scale = record.array("scale", "float64", (formula_count,))
        tail_compression = record.array("bend", "float64", (formula_count,), 0)
        scaler = ScaledFeatures(
            np.arange(formula_count),
            np.zeros(formula_count),
            center,
            scale,
            tail_compression,
            np.full(formula_count, NO_SENTINEL),
        )
        medians = record.array("medians", "float64", (2 * formula_count,))
        return ArithmeticFeatures(np.column_stack([operators, column_indices]), scaler, medians)

    def export(self, graph: Graph, inputs: EncodedRows[OnnxCellsLike]) -> str:
        operators, *operand_indices = self.formulas.T
        left, right = (
            graph("Gather", inputs.values, indices, axis=1) for indices in operand_indices
        )
        ratios, products = graph("Div", left, right), graph("Mul", left, right)
        results = graph("Where", operators == RATIO, ratios, products)
        results = graph("Where", operators == DIFFERENCE, graph("Sub", left, right), results)
        return self.scaler.export(graph, EncodedRows(results))


def evaluate_formulas(encoded: EncodedRows, formulas: np.ndarray) -> EncodedRows:
    """Return the results of `formulas`, as rows whose `values` have shape (n_rows, n_formulas).

    Division by zero gives infinity, and 0 / 0 gives NaN.
    """
    out = np.empty((len(encoded), len(formulas)))
    _evaluate_formulas_kernel(*encoded.flat_view, formulas, out)
    return EncodedRows(out)


@compile_kernel
def _evaluate_formulas_kernel(
    flat_values: np.ndarray,
    row_stride: int,
    column_stride: int,
    formulas: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the results of `formulas` (n_formulas, 3) to `out` (n_rows, n_formulas).

    The first three arguments are an `EncodedRows.flat_view` that has every operand's column.
    """
    for row in range(len(out)):
        row_offset = row * row_stride
        for i in range(len(formulas)):
            left = np.float64(flat_values[np.uint64(row_offset + formulas[i, 1] * column_stride)])
            right = np.float64(flat_values[np.uint64(row_offset + formulas[i, 2] * column_stride)])
            if formulas[i, 0] == DIFFERENCE:
                out[row, i] = left - right
            else:
                out[row, i] = left / right if formulas[i, 0] == RATIO else left * right
