"""The page content for a `Study` or a `Comparison`."""

from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes

from fdus import metrics
from fdus.evaluation.comparison import Comparison
from fdus.evaluation.statistics import Ranking
from fdus.evaluation.study import Study, experiments
from fdus.report.content import Chart, Page, Section
from fdus.report.study_plots import plot_critical_difference, plot_size_curve, plot_stability


def build_study_page(study: Study, title: str) -> Page:
    """Return the page for the result of `reproduce`, with a section per table group."""
    sections = [
        Section(group.title, group.description, _build_group_charts(study, group.key), group.tables)
        for group in study.build_table_groups()
    ]
    citation = (
        "The experiments of Zhou, Liu, Yuan and Jiang (Applied Sciences 2024, 14(13), 5421), "
        "beside the published figures."
    )
    return Page(title, f"{citation} {study.summary()}", sections)


def build_comparison_page(comparison: Comparison, title: str) -> Page:
    """Return the page for the result of `compare`."""
    score_table, rank_table = comparison.tables()
    chart = _build_rank_chart(comparison.ranking(), metrics.TITLES[comparison.metric])
    sections = [
        Section(score_table.title, tables=[score_table]),
        Section(rank_table.title, "", [chart], [rank_table]),
    ]
    return Page(title, comparison.summary(), sections)


def _build_group_charts(study: Study, group_key: str) -> list[Chart]:
    """Return the charts, if any, that accompany the table group `group_key`."""

    def build_dataset_charts(plot_function: Callable[..., Axes], height: float) -> list[Chart]:
        return [
            Chart(dataset, partial(plot_function, study, dataset), size=(3.4, height))
            for dataset in study.sets
        ]

    if group_key == "ranks":
        return [
            _build_rank_chart(study.ranking(metric), experiments.PAPER_METRIC_TITLES[metric])
            for metric, table in experiments.TABLE_BY_METRIC.items()
            if study.has_any_part(table)
        ]
    if group_key == "sizes":
        return build_dataset_charts(plot_size_curve, 2.2)
    return build_dataset_charts(plot_stability, 2.7) if group_key == "stability" else []


def _build_rank_chart(ranking: Ranking, metric_title: str) -> Chart:
    return Chart(
        f"Critical differences in {metric_title}",
        partial(plot_critical_difference, ranking),
        "A bar joins methods that do not differ significantly.",
        (4.2, 1.1 + 0.27 * len(ranking.methods)),
    )
