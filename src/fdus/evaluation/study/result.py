"""The study's result: tables of measured and published scores, as text, JSON or Markdown."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fdus import datasets
from fdus.evaluation import statistics
from fdus.evaluation.comparison import build_ranking_table
from fdus.evaluation.study import verdicts
from fdus.evaluation.study.experiments import (
    CLUSTERER_TITLES,
    HYPERPLANE_TITLES,
    METHOD_TITLES,
    N_FOLDS,
    PAPER_METRIC_TITLES,
    PUBLISHED_DATASET_STATISTICS,
    SAMPLED_BEFORE_SPLIT_RUN,
    SIZED_ON_TEST_RUN,
    TABLE_BY_METRIC,
    get_published_scores,
)
from fdus.evaluation.study.measurements import (
    StudyScores,
    compute_first_cycle_normality,
    compute_periodicity_p_value,
)
from fdus.evaluation.study.verdicts import Verdict
from fdus.utils.text_tables import (
    Result,
    TextTable,
    as_json_value,
    format_number,
    format_p_value,
)

PUBLISHED_VALUE_NOTE = "The published figure is in brackets."


class TableGroup(NamedTuple):
    """A titled section of the study's output. `key` identifies it to the report."""

    key: str
    title: str
    description: str
    tables: list[TextTable]


def iter_table_groups(study: StudyScores) -> Iterator[TableGroup]:
    """Yield the table groups of the parts that were run, the main results first."""
    metrics = [metric for metric, table in TABLE_BY_METRIC.items() if study.has_any_part(table)]
    if metrics:
        text = (
            "Boundary is BoundaryClassifier, which the paper does not have. It uses its own "
            "F1 threshold; the other methods use their plain vote. G-mean is the paper's, "
            "√(precision · recall), unless marked usual. USS is reconstructed from its "
            "abstract, and some details of CBIS and UA-KF could not be confirmed."
        )
        tables = [_build_method_means_table(study)] + [
            _build_per_dataset_table(study, TABLE_BY_METRIC[metric], METHOD_TITLES, metric)
            for metric in metrics
        ]
        yield TableGroup("methods", "The comparison (Tables 5 to 7)", text, tables)
    if metrics and len(study.sets) > 1:
        tables = [
            build_ranking_table(study.ranking(metric), f"Ranks by {PAPER_METRIC_TITLES[metric]}")
            for metric in metrics
        ]
        yield TableGroup("ranks", "Ranks across data sets", "", tables)
    if study.has_any_part("leaks"):
        text = (
            "The two leaky protocols let test rows shape the result, so their scores do not "
            "estimate performance on new rows. They show how far a protocol alone moves the "
            "figures. We do not know which protocol the authors used. First repeat only."
        )
        yield TableGroup("leaks", "Why the figures differ", text, [_build_leakage_table(study)])
    for part, title, run_titles in [
        ("3", "Clusterers", CLUSTERER_TITLES),
        ("4", "Hyperplanes", HYPERPLANE_TITLES),
    ]:
        if study.has_any_part(part):
            tables = [
                _build_per_dataset_table(study, part, run_titles, metric)
                for metric in PAPER_METRIC_TITLES
            ]
            yield TableGroup(part, f"{title} (Table {part})", "", tables)
    if study.has_any_part("2", "figure6"):
        max_members = len(study.get_size_curve(study.sets[0]))
        text = (
            f"Test AUC with 1 to {max_members:,} members, averaged over the folds of the first "
            "repeat only. These curves choose nothing in the other tables."
        )
        yield TableGroup(
            "sizes",
            "Ensemble size (Figure 6 and Table 2)",
            text,
            [_build_ensemble_size_table(study)],
        )
    if study.has_any_part("figure7") and study.repeats > 1:
        rows = [
            [title, format_number(deviation, ".4f")]
            for title, deviation in study.compute_auc_standard_deviations().items()
        ]
        table = TextTable(
            "Spread of AUC between repeats",
            ["Method", "Standard deviation"],
            rows,
            "Averaged over data sets. Each repeat has new folds and new seeds.",
        )
        yield TableGroup("stability", "Stability (Figure 7)", "", [table])
    if study.has_any_part("1"):
        yield TableGroup("sets", "Data sets (Table 1)", "", [_build_dataset_summary_table(study)])


def _format_with_published(measured: float, published: float, spec: str = ".3f") -> str:
    return format_number(measured, spec) + ("" if np.isnan(published) else f" ({published:{spec}})")


def _build_per_dataset_table(
    study: StudyScores, table: str, run_titles: dict[str, str], metric: str
) -> TextTable:
    measured = study.compute_mean_scores(run_titles, metric)
    published = np.column_stack(
        [get_published_scores(table, run, metric, study.sets) for run in run_titles]
    )
    named_scores = zip(
        [*study.sets, "Mean"],
        [*measured, measured.mean(0)],
        [*published, published.mean(0)],
        strict=True,
    )
    rows = [
        [name, *map(_format_with_published, measured_row, published_row, strict=True)]
        for name, measured_row, published_row in named_scores
    ]
    title = f"Table {table}: {PAPER_METRIC_TITLES[metric]}"
    return TextTable(title, ["Data set", *run_titles.values()], rows, PUBLISHED_VALUE_NOTE)


def _build_method_means_table(study: StudyScores) -> TextTable:
    metric_titles = PAPER_METRIC_TITLES | {
        "g_mean": "Usual G-mean",
        "average_precision": "Average precision",
    }
    measured = {
        metric: study.compute_mean_scores(METHOD_TITLES, metric).mean(axis=0)
        for metric in metric_titles
    }

    def compute_published_mean(run: str, metric: str) -> float:
        table = TABLE_BY_METRIC.get(metric, "5")
        return get_published_scores(table, run, metric, study.sets).mean()

    rows = [
        [title]
        + [
            _format_with_published(measured[metric][i], compute_published_mean(run, metric))
            for metric in metric_titles
        ]
        for i, (run, title) in enumerate(METHOD_TITLES.items())
    ]
    return TextTable(
        "Means over the data sets", ["Method", *metric_titles.values()], rows, PUBLISHED_VALUE_NOTE
    )


def _build_leakage_table(study: StudyScores) -> TextTable:
    protocols = {
        "fdus": "Test folds untouched",
        SIZED_ON_TEST_RUN: "Leaky: ensemble size chosen on the test fold",
        SAMPLED_BEFORE_SPLIT_RUN: "Leaky: undersampled before splitting",
    }
    measured = [
        study.compute_mean_scores(protocols, metric, first_repeat=True).mean(axis=0)
        for metric in PAPER_METRIC_TITLES
    ]
    published = [
        get_published_scores(table, "fdus", metric, study.sets).mean()
        for metric, table in TABLE_BY_METRIC.items()
    ]
    named_scores = zip(
        ["Published", *protocols.values()], [published, *np.transpose(measured)], strict=True
    )
    rows = [[name, *map(format_number, scores)] for name, scores in named_scores]
    return TextTable("FDUS under each protocol", ["Protocol", *PAPER_METRIC_TITLES.values()], rows)


def _build_ensemble_size_table(study: StudyScores) -> TextTable:
    curves = [study.get_size_curve(name) for name in study.sets]
    periodicity_p_values = statistics.holm([compute_periodicity_p_value(curve) for curve in curves])
    rows = []
    for name, curve, periodicity_p in zip(study.sets, curves, periodicity_p_values, strict=True):
        last_size, w, p = compute_first_cycle_normality(curve, study.patience)
        published_w, published_p = PUBLISHED_DATASET_STATISTICS[name][3:]
        rows.append(
            [
                name,
                format_p_value(periodicity_p),
                f"2–{last_size}",
                _format_with_published(w, published_w),
                _format_with_published(p, published_p),
            ]
        )
    note = (
        "Periodicity: Fisher's test on the steps between sizes, with Holm's correction. The first "
        "cycle ends where Algorithm 2 would stop; a dash marks a flat one, which cannot be tested. "
    )
    columns = ["Data set", "Periodicity p", "First cycle", "Shapiro–Wilk W", "Shapiro–Wilk p"]
    return TextTable("Table 2: tests of the curve", columns, rows, note + PUBLISHED_VALUE_NOTE)


def _build_dataset_summary_table(study: StudyScores) -> TextTable:
    rows = []
    for name in study.sets:
        X, y = datasets.load(name)
        counts = np.unique(y, return_counts=True)[1]
        measured = X.width, X.height, counts.max() / counts.min()
        published, specs = PUBLISHED_DATASET_STATISTICS[name][:3], ["d", ",d", ".2f"]
        rows.append([name, *map(_format_with_published, measured, published, specs, strict=True)])
    return TextTable(
        "Table 1", ["Data set", "Columns", "Rows", "Imbalance ratio"], rows, PUBLISHED_VALUE_NOTE
    )


class Study(StudyScores, Result):
    """The result of `reproduce`, with the published figures. `scores` holds the raw scores."""

    def verdicts(self) -> list[Verdict]:
        """Return each claim of the paper with its verdict and the evidence."""
        return list(verdicts.evaluate_claims(self))

    def build_table_groups(self) -> list[TableGroup]:
        """Return the tables in titled groups, the verdicts first."""
        title, rows = "The paper's claims", [list(verdict) for verdict in self.verdicts()]
        table = TextTable(title, ["Claim", "Verdict", "Evidence"], rows, label_column_count=3)
        verdict_groups = [TableGroup("claims", title, "", [table])] if rows else []
        return [*verdict_groups, *iter_table_groups(self)]

    def tables(self) -> list[TextTable]:
        """Return every table, as text."""
        return [table for group in self.build_table_groups() for table in group.tables]

    def summary(self) -> str:
        """Return a paragraph that gives the study's settings and counts its verdicts."""
        settings_text = (
            f"{_format_count(self.repeats, 'repeat')} of {N_FOLDS} folds on "
            f"{_format_count(len(self.sets), 'data set')}, with seed {self.seed}."
        )
        counts = Counter(verdict.verdict for verdict in self.verdicts())
        grades = [
            verdicts.CLAIM_HELD,
            verdicts.CLAIM_PARTLY_HELD,
            verdicts.CLAIM_FAILED,
            verdicts.CLAIM_UNDECIDED,
        ]
        counts_text = ", ".join(f"{counts[grade]} {grade}" for grade in grades if counts[grade])
        return (
            f"{settings_text} The paper's claims: {counts_text}." if counts_text else settings_text
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the settings, verdicts and mean scores as a JSON-serialisable dict."""
        grouped = self.scores.drop("repeat", "fold").group_by("dataset", "run", maintain_order=True)
        return as_json_value(
            {
                "repeats": self.repeats,
                "seed": self.seed,
                "sets": self.sets,
                "tables": self.parts,
                "verdicts": [verdict._asdict() for verdict in self.verdicts()],
                "means": grouped.mean().to_dicts(),
            }
        )

    def to_markdown(self) -> str:
        """Return the summary and every table, under headings of levels 3 and 4."""
        paragraphs = [self.summary()]
        for group in self.build_table_groups():
            paragraphs += [f"### {group.title}", group.description]
            for table in group.tables:
                paragraphs += [f"#### {table.title}" * (len(group.tables) > 1), table.to_markdown()]
        return "\n\n".join(filter(None, paragraphs)) + "\n"


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
