"""Evaluating the same methods on several data sets, and ranking them across the sets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdus import metrics
from fdus.evaluation.cross_validation import evaluate
from fdus.evaluation.results import Evaluation
from fdus.evaluation.statistics import Ranking, rank_methods
from fdus.utils.messages import Message
from fdus.utils.text_tables import (
    Result,
    TextTable,
    as_json_value,
    format_number,
    format_p_value,
)


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """The result of `compare`: `evaluations` by data set, and the `metric` that ranks methods."""

    evaluations: dict[str, Evaluation]
    metric: str = "average_precision"

    @property
    def methods(self) -> list[str]:
        return next(iter(self.evaluations.values())).methods

    def means(self) -> NDArray:
        """Return the mean of `metric` over the folds, with shape (n_datasets, n_methods)."""
        return np.array(
            [
                [evaluation.mean(method)[self.metric] for method in self.methods]
                for evaluation in self.evaluations.values()
            ]
        )

    def ranking(self) -> Ranking:
        """Return the mean ranks and their significance tests, as a `Ranking`."""
        return rank_methods(self.means() * (-1 if self.metric == "brier" else 1), self.methods)

    def tables(self) -> list[TextTable]:
        """Return tables of the mean scores and of the ranks."""
        means, title = self.means(), metrics.TITLES[self.metric]
        named_scores = zip([*self.evaluations, "Mean"], [*means, means.mean(axis=0)], strict=True)
        rows = [[name, *map(format_number, scores)] for name, scores in named_scores]
        return [
            TextTable(title, ["Data set", *self.methods], rows),
            build_ranking_table(self.ranking(), f"Ranks by {title}"),
        ]

    def summary(self) -> str:
        """Return a paragraph on how the methods rank, and which differences are significant."""
        ranking = self.ranking()
        best = ranking.methods[0]
        worse = [
            name for name in ranking.methods[1:] if ranking.has_significant_difference(best, name)
        ]
        notes = [
            t" {name}: {note}"
            for name, evaluation in self.evaluations.items()
            for note in evaluation.notes
        ]
        return Message(
            f"On {len(self.evaluations)} data sets, {best} has the best mean rank "
            f"({ranking.ranks[0]:.2f}) by {metrics.TITLES[self.metric]}. It is significantly "
            f"ahead of {', '.join(worse) or 'no other method'}.",
            *notes,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the result as a JSON-serialisable dict."""
        ranking = self.ranking()
        return as_json_value(
            {
                "metric": self.metric,
                "mean_ranks": dict(zip(ranking.methods, ranking.ranks.tolist(), strict=True)),
                "friedman_p": ranking.friedman_p,
                "pairwise_p": ranking.p_values.tolist(),
                "datasets": {
                    name: evaluation.to_dict() for name, evaluation in self.evaluations.items()
                },
            }
        )


def compare(
    methods: Any,
    datasets: Any,
    *,
    metric: str = "average_precision",
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Comparison:
    """Evaluate methods on several data sets and rank them across the sets.

    Parameters
    ----------
    methods : list or dict
        As for `fdus.evaluate`.
    datasets : dict or list
        Names mapped to ``(X, y)``, to ``(path, target column)`` or to a path whose file declares
        its target; or a list of such paths and bundled sets' names.
    metric : str, default="average_precision"
        The score to rank by: a key of `fdus.metrics.TITLES`.
    progress : callable, optional
        Called with the number of completed fits and their total, over all sets.
    **options
        Passed to `fdus.evaluate` for every set.
    """
    if metric not in metrics.TITLES:
        raise ValueError(f"metric must be one of {', '.join(metrics.TITLES)}, got {metric=}.")
    if not isinstance(datasets, Mapping):
        datasets = {str(path): path for path in datasets}
    if len(datasets) < 2:
        raise ValueError(
            f"datasets must have at least 2 data sets, got {len(datasets)}. For one, use evaluate."
        )
    evaluations: dict[str, Evaluation] = {}

    def report_progress(completed: int, total: int) -> None:
        if progress:
            progress(len(evaluations) * total + completed, len(datasets) * total)

    for name, dataset in datasets.items():
        arguments = dataset if isinstance(dataset, tuple) else (dataset,)
        evaluations[str(name)] = evaluate(methods, *arguments, progress=report_progress, **options)
    return Comparison(evaluations, metric)


def build_ranking_table(ranking: Ranking, title: str) -> TextTable:
    """Return a table of each method's mean rank and its p-value against the best method."""
    rows = [
        [name, format_number(rank, ".2f"), "–" if name == ranking.methods[0] else format_p_value(p)]
        for name, rank, p in zip(ranking.methods, ranking.ranks, ranking.p_values[0], strict=True)
    ]
    note = (
        f"Friedman's test: p {'' if ranking.friedman_p < 0.001 else '= '}"
        f"{format_p_value(ranking.friedman_p)}. Pairs: Wilcoxon's signed-rank test, with Holm's "
        "correction over all pairs."
    )
    return TextTable(title, ["Method", "Mean rank", f"p against {ranking.methods[0]}"], rows, note)
