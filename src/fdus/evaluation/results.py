"""The result of cross-validating methods on one table."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from fdus.data.sources import Block
from fdus.evaluation import intervals, statistics
from fdus.evaluation.constraint_check import ConstraintCheck, check_constraint
from fdus.evaluation.measurement import Measurement
from fdus.evaluation.predictions import Predictions
from fdus.model.classifier import RareEventClassifier
from fdus.model.monitoring.leaks import Leak
from fdus.utils.text_tables import TextTable, as_json_value, format_number, format_p_value

TIMING_TITLES = {"fit_seconds": "Fit (s)", "predict_seconds": "Predict (s)"}
FOLD_METRIC_TITLES = intervals.ESTIMATE_TITLES | TIMING_TITLES
CORRECTED_AVERAGE_PRECISION = "corrected_average_precision"  # A column of `Evaluation.scores`.


@dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation(Measurement):
    """The result of `fdus.evaluate`. It also has the attributes and methods of `Measurement`.

    `predictions` holds each method's out-of-fold predictions in the first repeat, and `models`
    the estimators fitted on the last fold of that repeat.

    Attributes
    ----------
    scores : polars.DataFrame
        One row per method, repeat and fold. A score that is undefined on a fold is null.
        `average_precision` is the standard estimate, which is too high on a small fold. `mean`,
        `intervals`, `differences` and the tables use `corrected_average_precision` in its place.
    protocol : str
        A description of the folds.
    test_to_train : float
        Test rows per training row.
    periods : list of dict
        With `time`, each fold's `train_from`, `train_to`, `test_from` and `test_to`, as text.
    leaks : list of Leak
        The columns that alone nearly determine the label.
    sample : Block
        A stratified sample of the table, for reports.
    all_predictions : dict of str to Predictions
        `predictions` with the unlabelled test rows, which count towards `alerts` and `flag`.
    alert_scale : float
        The factor on the test rows' alerts per period. It is 1 unless folds with both `time` and
        `groups` omit rows.
    """

    scores: pl.DataFrame
    protocol: str
    test_to_train: float
    sample: Block
    all_predictions: dict[str, Predictions]
    alert_scale: float = 1.0
    periods: list[dict[str, str]] = field(default_factory=list)
    leaks: list[Leak] = field(default_factory=list)

    @cached_property
    def best(self) -> str:
        """The name of the method with the highest mean average precision."""
        return max(self.methods, key=lambda name: self.mean(name)["average_precision"])

    @property
    def metric_names(self) -> list[str]:
        return [metric for metric in FOLD_METRIC_TITLES if metric in self.scores.columns]

    def mean(self, method: str | None = None) -> dict[str, float]:
        """Return a method's mean scores over the folds; by default the best method's."""
        return self._aggregate_scores(
            self._get_fold_scores(method), pl.col(self.metric_names).mean()
        )

    def std(self, method: str | None = None) -> dict[str, float]:
        """Return the standard deviation of a method's `scores` between folds."""
        return self._aggregate_scores(
            self._select_method_rows(method), pl.col(self.metric_names).std()
        )

    def promise(self, method: str | None = None) -> ConstraintCheck | None:
        """Return whether the decision rule met its constraint, or None if it has none."""
        return check_constraint(self._get_jackknife(method), self.alert_scale)

    def differences(self, metric: str = "average_precision") -> list[dict[str, Any]]:
        """Return a record per other method that compares it with the best one by `metric`.

        A record has `method`, its mean `difference`, and the `p` of a t-test that allows for
        overlapping training sets. The same scores choose the best method, so Holm's correction
        covers every pair of methods.
        """
        other_methods = [name for name in self.methods if name != self.best]
        scores = {name: self._get_fold_scores(name)[metric] for name in self.methods}
        # The pairs with the best method come first.
        fold_differences = [
            (scores[second] - scores[first]).drop_nulls()
            for first, second in combinations([self.best, *other_methods], 2)
        ]
        p_values = statistics.holm(
            [
                statistics.corrected_t_test(differences, self.test_to_train)[1]
                for differences in fold_differences
            ]
        )
        return [
            {"method": name, "difference": differences.mean(), "p": float(p)}
            for name, differences, p in zip(other_methods, fold_differences, p_values, strict=False)
        ]

    def tables(self) -> list[TextTable]:
        """Return tables of the scores, the tests between methods and, with `time`, the periods."""
        return [*self.build_score_tables(), *self.build_period_tables()]

    def build_score_tables(self) -> list[TextTable]:
        """Return tables of the scores and, for several methods, of the tests between them."""
        means = [self.mean(name) for name in self.methods]
        standard_deviations = [self.std(name) for name in self.methods]
        rows = [
            [FOLD_METRIC_TITLES[metric]]
            + [
                format_number(mean[metric])
                + ("" if np.isnan(std[metric]) else f" ±{std[metric]:.3f}")
                for mean, std in zip(means, standard_deviations, strict=True)
            ]
            for metric in self.metric_names
        ]
        note = (
            "Mean ± standard deviation between folds. Average precision is corrected for the bias "
            "of small folds. For Brier, lower is better. F1, G-means, recall and precision follow "
            f"the decision rule: {self._describe_rules()}. A first fit also loads compiled code."
        )
        if any(
            self.predictions[name].rule and not isinstance(model, RareEventClassifier)
            for name, model in self.models.items()
        ):
            note += " A peer's time leaves out the extra fits that tune its threshold."
        tables = [TextTable("Scores", ["Score", *self.methods], rows, note)]
        if tests := self.differences():
            tables.append(
                TextTable(
                    f"Average precision against {self.best}",
                    ["Method", "Difference", "p"],
                    [
                        [
                            test["method"],
                            format_number(test["difference"], "+.3f"),
                            format_p_value(test["p"]),
                        ]
                        for test in tests
                    ],
                    "Corrected resampled t-test with Holm's correction over all pairs. Below 0.05, "
                    "chance is an unlikely cause.",
                )
            )
        return tables

    def build_period_tables(self) -> list[TextTable]:
        """Return a table of each fold's periods and the best method's scores, given times."""
        metric_names = ["average_precision", "recall", "precision"]
        if "precision_at_budget" in self.metric_names:
            metric_names[-1] = "precision_at_budget"
        metric_names += ["value_caught"] * ("value_caught" in self.metric_names)
        fold_scores = self._get_fold_scores(self.best).select(metric_names).rows()
        rows = [
            [
                f"{period['train_from']} to {period['train_to']}",
                f"{period['test_from']} to {period['test_to']}",
                *map(format_number, scores),
            ]
            for period, scores in zip(self.periods, fold_scores, strict=False)
        ]
        if not rows:
            return []
        header = ["Trained on", "Tested on", *map(FOLD_METRIC_TITLES.__getitem__, metric_names)]
        note = f"The scores are those of {self.best}."
        return [TextTable("The folds' periods", header, rows, note, label_column_count=2)]

    def sentences(self) -> list[str]:
        """Return the summary's sentences: the data, the best method's scores, the comparison."""
        constraint_check, opening_phrase = self.promise(), "On rows it has not seen"
        if self.predictions[self.best].rule is None:
            opening_phrase += ", and deciding by its own predict"
        return [
            self._describe_data(),
            *self._describe_scores(opening_phrase),
            *([str(constraint_check)] if constraint_check else []),
            *self._describe_comparison(),
            f"Measured on {self.protocol}.",
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as a JSON-serialisable dict."""
        return as_json_value(
            {
                "rows": self.n_rows,
                "labelled_rows": int(self.class_counts.sum()),
                "protocol": self.protocol,
                "best": self.best,
                "methods": {
                    name: {"mean": self.mean(name), "std": self.std(name)} for name in self.methods
                },
                "differences": self.differences(),
                "folds": self.scores.to_dicts(),
                "periods": self.periods,
                "leaks": [leak.to_dict() for leak in self.leaks],
                **self._serialise_common_fields(),
            }
        )

    def _describe_comparison(self) -> list[str]:
        tests = self.differences()
        worse = [test["method"] for test in tests if test["p"] < statistics.SIGNIFICANCE_LEVEL]
        inconclusive = [test["method"] for test in tests if test["method"] not in worse]
        sentences = [f"It is clearly ahead of {', '.join(worse)}."] if worse else []
        if inconclusive:
            sentences.append(f"Its lead over {', '.join(inconclusive)} could be chance.")
        return sentences

    def _describe_rules(self) -> str:
        names_by_rule: dict[str, list[str]] = {}
        for name, predictions in self.predictions.items():
            rule_text = predictions.rule.text if predictions.rule else "its own predict"
            names_by_rule.setdefault(rule_text, []).append(name)
        if len(names_by_rule) == 1:
            return next(iter(names_by_rule))
        return "; ".join(f"{rule} for {', '.join(names)}" for rule, names in names_by_rule.items())

    def _make_jackknife(self, method: str) -> intervals.Jackknife:
        average_precision = self.mean(method)["average_precision"]
        return intervals.Jackknife(
            self.all_predictions[method], {"average_precision": average_precision}
        )

    def _select_method_rows(self, method: str | None) -> pl.DataFrame:
        return self.scores.filter(pl.col("method") == self._resolve_method_name(method))

    def _get_fold_scores(self, method: str | None) -> pl.DataFrame:
        """Return a method's rows of `scores`, in which `average_precision` is corrected."""
        rows = self._select_method_rows(method)
        return rows.with_columns(average_precision=pl.col(CORRECTED_AVERAGE_PRECISION))

    @staticmethod
    def _aggregate_scores(scores: pl.DataFrame, statistic: pl.Expr) -> dict[str, float]:
        return scores.select(statistic.fill_null(np.nan)).row(0, named=True)
