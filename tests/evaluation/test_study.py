import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from fdus import datasets
from fdus.evaluation.study import Study, experiments, jobs, measurements, reproduce

SMALL_STUDY_OPTIONS = {"sets": ["ecoli1"], "max_members": 20, "n_jobs": 1}
TIMING_COLUMNS = ["fit_seconds", "predict_seconds"]


def test_killed_study_resumes_to_identical_scores(tmp_path):
    options = SMALL_STUDY_OPTIONS | {"tables": [2, "leaks"], "repeats": 3}
    script = (
        "import os, sys; from fdus.evaluation.study import reproduce\n"
        "exit_after_three_jobs = lambda completed, _: completed == 3 and os._exit(9)\n"
        f"reproduce(sys.argv[1], **{options}, progress=exit_after_three_jobs)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 9
    calls = []
    resumed = reproduce(tmp_path, **options, progress=lambda *call: calls.append(call))
    uninterrupted = reproduce(**options)
    assert calls == [(3, 6), (4, 6), (5, 6), (6, 6)]
    assert_frame_equal(
        resumed.scores.drop(TIMING_COLUMNS),
        uninterrupted.scores.drop(TIMING_COLUMNS),
        check_exact=True,
    )
    assert resumed.size_curves.equals(uninterrupted.size_curves)
    assert_frame_equal(pl.read_csv(tmp_path / "scores.csv"), resumed.scores)
    assert (tmp_path / "results.md").read_text("utf-8") == uninterrupted.to_markdown()


def test_directory_with_different_settings_is_rejected(tmp_path, monkeypatch):
    reproduce(tmp_path, tables=[1], **SMALL_STUDY_OPTIONS)
    with pytest.raises(ValueError, match="seed is 0, not 1"):
        reproduce(tmp_path, tables=[1], random_state=1, **SMALL_STUDY_OPTIONS)
    original_class = jobs.FDUSClassifier
    monkeypatch.setattr(
        jobs, "FDUSClassifier", lambda **parameters: original_class(ratio=9, **parameters)
    )
    with pytest.raises(ValueError, match="fdus setup"):
        reproduce(tmp_path, tables=[1], **SMALL_STUDY_OPTIONS)


def test_directory_with_unrelated_files_is_rejected_and_unchanged(tmp_path):
    (tmp_path / "scores.csv").write_text("mine")
    with pytest.raises(ValueError, match="not a study's"):
        reproduce(tmp_path, tables=[1], **SMALL_STUDY_OPTIONS)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_all_parts_run_and_tables_include_published_scores():
    study = reproduce(repeats=1, **SMALL_STUDY_OPTIONS)
    tables = {table.title: table for table in study.tables()}
    auc = study.scores.filter(run="rus")["roc_auc"].mean()
    cells = dict(zip(tables["Table 5: AUC"].columns, tables["Table 5: AUC"].rows[0], strict=True))
    assert cells["RUS"] == f"{auc:.3f} (0.844)"
    assert tables["Table 3: AUC"].rows[0][1].endswith("(0.931)")
    assert tables["Table 4: G-mean"].rows[0][2].endswith("(0.790)")
    assert tables["Table 1"].rows == [["ecoli1", "7 (7)", "336 (336)", "3.36 (3.36)"]]
    assert study.scores["roc_auc"].min() > 0.6
    assert len(json.loads(json.dumps(study.to_dict(), allow_nan=False))["verdicts"]) == 14


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sets": ["yeast"]}, "mean 'yeast5'"),
        ({"tables": [8]}, "no table"),
        ({"repeats": 0}, "repeats=0 must be an integer"),
    ],
)
def test_invalid_arguments_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        reproduce(**options)


def test_published_scores_cover_every_dataset():
    assert sorted(experiments.PUBLISHED_DATASET_STATISTICS) == datasets.names()
    for metric, table in experiments.TABLE_BY_METRIC.items():
        for run in experiments.PAPER_METHOD_TITLES:
            assert np.isfinite(
                experiments.get_published_scores(table, run, metric, datasets.names())
            ).all()


def make_synthetic_study(means, deviations, curve):
    """Return a study with normal scores, given each run's mean and standard deviation."""
    rng, sets = np.random.default_rng(0), datasets.names()
    rows = [
        {"dataset": name, "run": run, "repeat": repeat}
        | dict.fromkeys(
            experiments.PAPER_METRIC_TITLES,
            means.get(run, 0.9) + rng.normal(0, deviations.get(run, 0.001)),
        )
        for name, run, repeat in experiments.list_jobs(sets, list(experiments.PARTS), 3)
    ]
    curves = pl.concat(pl.DataFrame({"dataset": name, "roc_auc": curve}) for name in sets)
    return Study(pl.DataFrame(rows), curves, sets, list(experiments.PARTS), 3, 0, 8)


def test_every_claim_can_hold_and_fail():
    rng, sizes = np.random.default_rng(1), np.arange(400)
    means = {"fdus": 0.98, "dbscan": 0.98, "svc": 0.98, "svm": 0.95}
    confirming_study = make_synthetic_study(means, {"fdus": 1e-5}, rng.normal(0.9, 0.001, 400))
    assert {verdict.verdict for verdict in confirming_study.verdicts()} == {"held"}
    sawtooth = 0.9 + 0.05 * (sizes % 8 == 7) + 0.01 * np.sin(sizes * np.pi / 2)
    zero_deviations = dict.fromkeys(["svm", "linear", "logistic"], 0)
    refuting_study = make_synthetic_study({"fdus": 0.8}, zero_deviations | {"fdus": 0.01}, sawtooth)
    assert {verdict.verdict for verdict in refuting_study.verdicts()} == {"did not hold"}
    assert (
        replace(confirming_study, sets=confirming_study.sets[:3]).verdicts()[1].verdict
        == "undecided"
    )


def test_periodicity_test_ignores_random_walk_drift():
    walks = np.random.default_rng(0).normal(size=(200, 500)).cumsum(axis=1)
    assert np.mean([measurements.compute_periodicity_p_value(walk) < 0.05 for walk in walks]) < 0.1
    assert measurements.compute_periodicity_p_value(walks[0] + 2 * np.sin(np.arange(500))) < 0.001
    assert measurements.compute_periodicity_p_value(np.ones(50)) == 1


def test_algorithm_2_stops_after_more_than_theta_sizes_without_improvement():
    assert measurements.find_stopping_point(np.array([1, 3, 2, 3, 4, 1, 1, 1, 9]), 2) == (5, 8)
