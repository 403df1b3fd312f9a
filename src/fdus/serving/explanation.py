"""Additive attribution of each row's log odds to the input columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from fdus.columns.category import CategoryColumn
from fdus.data.cells import from_numpy, import_polars, take_cells
from fdus.data.rows import Rows, is_sparse, require_columns
from fdus.model.classifier import RareEventClassifier, require_native_model
from fdus.model.decision import IncompletePeriodError
from fdus.model.fitted import FittedModel
from fdus.model.head import convert_log_odds_to_proba
from fdus.serving import output
from fdus.serving.reasons import (
    Reason,
    ReasonTable,
    compute_word_effects,
    find_text_column_indices,
    format_reasons,
    select_top_effects,
)
from fdus.utils.messages import Message, Parameter
from fdus.utils.parallel import limit_native_threads, map_in_threads
from fdus.utils.text_tables import Result, TextTable, format_number, format_percent

_MAX_DISPLAYED_ROWS, _MAX_DISPLAYED_COLUMNS = 5, 10  # In the tables that a notebook displays.


@dataclass(frozen=True, repr=False)
class Explanation(Result):
    """The effect of each column on each row's log odds.

    `base + values.sum(axis=1)` equals `score` to single precision.

    Attributes
    ----------
    values : ndarray or sparse array of shape (rows, columns) or (rows, columns, classes)
        Each training column's contribution to the log odds of `positive_class_` or, for more than
        two classes, of each class against the rest. Sparse if the model has wide sparse input.
    base : float or ndarray of shape (classes,)
        The part of the log odds that is attributed to no column.
    score : ndarray of shape (rows,) or (rows, classes)
        The log odds that `predict_proba` converts to probabilities.
    feature_names : list of str
        The names of the training columns, in order.
    """

    values: Any
    base: Any
    score: np.ndarray
    feature_names: list[str]
    model: FittedModel = field(kw_only=True)
    blocks: list[Rows] = field(kw_only=True)
    X: Any = field(kw_only=True)  # The original input: a rule may read non-feature columns.

    @cached_property
    def rows(self) -> Rows:
        return self.blocks[0] if len(self.blocks) == 1 else Rows.from_parts(self.blocks)

    @cached_property
    def proba(self) -> np.ndarray:
        """The probabilities, as `predict_proba` returns them."""
        if self.score.ndim == 2:
            return convert_log_odds_to_proba(self.score, 1)
        return convert_log_odds_to_proba(self.score[:, None], self.model.positive_index)

    @cached_property
    def prediction(self) -> np.ndarray:
        """The labels, as `predict` returns them."""
        return self.model.decide(self.proba, self.X)

    def get_effects(self, label: Any = None) -> Any:
        """Return the `values` for the class `label`, with shape (n_rows, n_columns).

        The default is the positive class or, with more than two classes, each row's prediction.
        """
        head_indices = self._get_head_indices(label)
        if self.score.ndim == 1:
            return self.values if label in (None, self.model.positive_class) else -self.values
        if not is_sparse(self.values):
            return self.values[np.arange(len(head_indices)), :, head_indices]
        from scipy import sparse

        rows, columns, heads = self.values.coords
        mask = heads == head_indices[rows]
        entries = self.values.data[mask], (rows[mask], columns[mask])
        return sparse.csr_array(entries, self.values.shape[:2])

    def _get_head_indices(self, label: Any) -> np.ndarray:
        """Return, for each row, the index of the head of `label`, or of its prediction if None."""
        classes = self.model.classes
        if label not in [None, *classes.tolist()]:
            raise ValueError(f"label={label!r} is not a class. Pass one of {classes.tolist()}.")
        if len(classes) == 2:
            return np.zeros(len(self.score), np.int64)
        if label is None:
            return classes.searchsorted(self.prediction)
        return np.full(len(self.score), classes.tolist().index(label))

    def find_reasons(
        self,
        row_indices: Sequence[int] | np.ndarray,
        top: int = 3,
        *,
        positive_only: bool = True,
        label: Any = None,
    ) -> list[list[Reason]]:
        """Return up to `top` reasons for each of `row_indices`, as `select_top_effects` ranks them.

        `label` is as in `get_effects`.
        """
        indices = np.asarray(row_indices, np.int64)
        top_effects = select_top_effects(self.get_effects(label)[indices], top, positive_only)
        head_indices = self._get_head_indices(label)[indices]
        return ReasonTable(
            self.model, self.rows.take(indices), head_indices, *top_effects
        ).to_lists()

    @cached_property
    def words(self) -> dict[str, list[Any]]:
        """For each free-text column and each row, the most influential words with their effects.

        An effect is in standard deviations of that column's text score, and is positive if the word
        raises the score of the class. With more than two classes, a row has a list for each class.
        """
        schema, words = self.model.schema, {}
        for j in find_text_column_indices(schema):
            by_head = [
                compute_word_effects(schema, head, self.rows, j, 5) for head in self.model.heads
            ]
            by_row = by_head[0] if len(by_head) == 1 else map(list, zip(*by_head, strict=True))
            words[schema.names[j]] = list(by_row)
        return words

    def to_columns(self, top: int | None, positive_only: bool) -> output.OutputColumns:
        """Return output columns for each row's `top` reasons, or for all effects if it is None."""
        schema, effects = self.model.schema, self.get_effects()
        if top is not None:
            if top < 1:
                raise ValueError(
                    Message(
                        t"The number of reasons must be at least 1, got {Parameter('top', top)}."
                    )
                )
            top_effects = select_top_effects(effects, top, positive_only)
            head_indices = self._get_head_indices(None)
            return ReasonTable(self.model, self.rows, head_indices, *top_effects).to_columns()
        if schema.is_wide:
            raise ValueError(
                Message(
                    t"A model with wide sparse input has too many effects to list. Request only "
                    t"the largest, as with {Parameter('top', 3)}."
                )
            )
        if self.score.ndim == 1:
            score, base = self.score, np.full(len(self.score), self.base)
        else:
            head_indices = self._get_head_indices(None)
            score = self.score[np.arange(len(head_indices)), head_indices]
            base = self.base[head_indices]
        arrays = {"log_odds": score, "base": base} | {
            f"effect_{column.name}": effects[:, j]
            for j, column in enumerate(schema.columns)
            if column.kind != "ignored"
        }
        return {name: from_numpy(values) for name, values in arrays.items()}

    def to_frame(self, top: int | None = None, *, flagged: bool = False) -> Any:
        """Return the explanation as a Polars frame, with the columns that `fdus explain` writes.

        Parameters
        ----------
        top : int, optional
            Return this many reasons per row instead of every column's effect: `reason_1` names a
            column, `value_1` is the row's value in it, and `effect_1` is its contribution.
        flagged : bool
            Return only the flagged rows, in descending order of risk, and only the reasons that
            raise the risk. `position` is a row's zero-based index in `X`.

        Returns
        -------
        polars.DataFrame
        """
        try:
            labels = self.prediction
        except IncompletePeriodError:  # The reasons do not depend on the rule.
            if flagged:
                raise
            labels = None
        columns = output.build_prediction_columns(self.model, self.proba, labels)
        columns |= self.to_columns(top, positive_only=flagged)
        if flagged:
            indices = output.find_flagged_indices(self.model, self.prediction)
            indices = indices[output.argsort_by_risk(self.model, self.proba[indices])]
            columns = {"position": from_numpy(indices)} | {
                name: take_cells(cells, indices) for name, cells in columns.items()
            }
        return import_polars().from_arrow(output.build_arrow_table(columns))

    def plot(self, row: int | None = None, *, column: str | None = None, **options: Any) -> Any:
        """Plot each column's mean effect, one `row`'s reasons, or one `column`'s effect by value.

        Requires the `report` extra.

        Parameters
        ----------
        row : int, optional
            The index of a row of `X`.
        column : str, optional
            The name of a number, date or category column.
        **options
            `ax`, the axes to draw on; `label`, the class to explain; and without `column`, `top`,
            the number of bars.

        Returns
        -------
        matplotlib.axes.Axes
        """
        if row is not None and column is not None:
            raise ValueError(f"Pass either row or column, got row={row!r} and column={column!r}.")
        if column is not None:
            return self._plot_column(column, **options)
        return self._plot_mean_effects(**options) if row is None else self._plot_row(row, **options)

    def _plot_mean_effects(self, top: int = 12, label: Any = None, ax: Any = None) -> Any:
        from fdus.serving.effect_plots import plot_mean_effects

        return plot_mean_effects(
            ax, self.feature_names, self.compute_mean_absolute_effects(label), top
        )

    def _plot_row(self, row: int, top: int = 12, label: Any = None, ax: Any = None) -> Any:
        from fdus.serving.effect_plots import plot_row_effects

        (reasons,) = self.find_reasons(
            [range(len(self.score))[row]], top, positive_only=False, label=label
        )
        effects = np.array([reason.effect for reason in reasons])
        return plot_row_effects(ax, list(map(str, reasons)), effects)

    def _plot_column(self, name: str, label: Any = None, ax: Any = None) -> Any:
        from fdus.serving.effect_plots import plot_column_effects

        model, schema = self.model, self.model.schema
        require_columns([name], schema.names)
        j = schema.names.index(name)
        if label is None and not model.is_binary:
            label = model.classes.tolist()[model.class_prior.argmin()]
        encoded, effects = schema.encode_rows(self.rows), self.get_effects(label)[:, [j]]
        values = encoded.sparse[:, [j]].toarray()[:, 0] if schema.is_wide else encoded.values[:, j]
        effects = (effects.toarray() if is_sparse(effects) else effects)[:, 0]
        column, rows = schema.columns[j], self.rows
        if isinstance(column, CategoryColumn):
            [index] = rows.get_column_indices([name]) if schema.has_names and rows.names else [j]
            column = column.with_level_names(rows.get_cells(index), values)
        return plot_column_effects(ax, column, values, effects)

    def compute_mean_absolute_effects(self, label: Any = None) -> np.ndarray:
        """Return each column's mean absolute effect on the class `label`; see `get_effects`."""
        return abs(self.get_effects(label)).sum(axis=0) / max(len(self.score), 1)

    def summary(self) -> str:
        n_rows, n_columns = self.values.shape[:2]
        return f"What each of {n_columns:,} columns adds to the log odds of {n_rows:,} rows."

    def tables(self) -> list[TextTable]:
        effects = self.compute_mean_absolute_effects()
        order = np.argsort(-effects, kind="stable")[:_MAX_DISPLAYED_COLUMNS]
        by_column = [
            [self.feature_names[j], format_number(effects[j])] for j in order if effects[j]
        ]
        indices = output.argsort_by_risk(self.model, self.proba)[:_MAX_DISPLAYED_ROWS]
        risks = output.compute_risk(self.model, self.proba[indices])
        by_row = [
            [str(index), format_percent(risk), format_reasons(reasons)]
            for index, risk, reasons in zip(indices, risks, self.find_reasons(indices), strict=True)
        ]
        titles = ["Position", "Risk", "Strongest reasons"]
        return [
            TextTable("Columns that move the score most", ["Column", "Mean effect"], by_column),
            TextTable("The most suspicious rows", titles, by_row, label_column_count=3),
        ]


def explain(model: RareEventClassifier, X: Any, history: Any = None) -> Explanation:
    """Attribute each row's log odds to the input columns.

    The method is path attribution for trees, DeepLIFT for networks, and integrated gradients for
    the kernel SVM. The attributions sum to the score, but they are not Shapley values.

    Parameters
    ----------
    model : fitted BoundaryClassifier or FDUSClassifier
    X : anything that `predict_proba` takes
        The result is held in memory, whatever the input.
    history : optional
        As for `predict_proba`. Each history feature is a column of the result.

    Returns
    -------
    Explanation
    """
    fitted_model = require_native_model(model, "explained", "Use shap on its predict_proba.")
    return explain_rows(fitted_model, X, history)


def explain_rows(model: FittedModel, X: Any, history: Any = None) -> Explanation:
    """Return the explanation of `X`, as `explain` does. `model` must have no user estimators."""
    blocks = list(model.iter_blocks(X, history=history))
    with limit_native_threads():
        results = list(map_in_threads(partial(_explain_block, model), blocks, model.n_jobs))
    effects, bases, scores = zip(*results, strict=True)
    values = _concatenate_sparse(effects) if model.schema.is_wide else _concatenate_dense(effects)
    score, base = np.concatenate(scores), np.array(bases[0])
    names = list(model.schema.names)
    if len(model.heads) == 1:
        return Explanation(
            values, float(base[0]), score[:, 0], names, model=model, blocks=blocks, X=X
        )
    return Explanation(values, base, score, names, model=model, blocks=blocks, X=X)


def _explain_block(
    model: FittedModel, rows: Rows
) -> tuple[tuple[Any, ...], tuple[float, ...], np.ndarray]:
    """Return each head's effect matrix and base, and the log odds as (n_rows, n_heads)."""
    encoded = model.schema.encode_rows(rows, model.estimator_name)
    contributions = [head.compute_contributions(model.schema, encoded) for head in model.heads]
    effects, bases = zip(*contributions, strict=True)
    return effects, bases, np.column_stack([head.score(encoded) for head in model.heads])


def _concatenate_dense(effects: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Return `effects[block][head]` as one array, with a third axis if there are several heads."""
    by_head = [np.concatenate(blocks) for blocks in zip(*effects, strict=True)]
    return by_head[0] if len(by_head) == 1 else np.stack(by_head, axis=2)


def _concatenate_sparse(effects: Sequence[Sequence[Any]]) -> Any:
    """Return the sparse equivalent of `_concatenate_dense`: CSR for one head, otherwise COO."""
    from scipy import sparse

    by_head = [sparse.vstack(blocks, format="csr") for blocks in zip(*effects, strict=True)]
    if len(by_head) == 1:
        return by_head[0]
    stacked, (n_rows, n_columns) = sparse.hstack(by_head, format="coo"), by_head[0].shape
    heads, columns = np.divmod(stacked.col, n_columns)
    shape = n_rows, n_columns, len(by_head)
    return sparse.coo_array((stacked.data, (stacked.row, columns, heads)), shape)
