"""Running the pending jobs in parallel, with one checkpoint file per completed job."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import joblib
import polars as pl
import sklearn

from fdus import metrics
from fdus.data.files.writing import write_atomically
from fdus.evaluation.results import TIMING_TITLES
from fdus.evaluation.study import experiments
from fdus.evaluation.study.experiments import Job
from fdus.evaluation.study.jobs import JobResult, make_fdus_model, make_model, run_job
from fdus.evaluation.study.result import Study
from fdus.utils.messages import Message, Parameter
from fdus.utils.version import __version__


def reproduce(
    folder: str | os.PathLike[str] | None = None,
    *,
    repeats: int = 20,
    sets: Iterable[str] | None = None,
    tables: Iterable[str | int] | None = None,
    max_members: int = 2000,
    random_state: int = 0,
    n_jobs: int | None = -1,
    progress: Callable[[int, int], None] | None = None,
) -> Study:
    """Rerun the experiments of the FDUS paper.

    Parameters
    ----------
    folder : path, optional
        The output directory. It stores each completed job, so that the same call resumes an
        interrupted study, and more repeats, sets or tables extend it. `scores.csv`, `sizes.csv`
        and `results.md` are written there too.
    repeats : int, default=20
        The number of repeats of five-fold cross-validation.
    sets : list of str, optional
        Names from `fdus.datasets.names`; by default all 20.
    tables : list of str or int, optional
        Keys of `PARTS`: 1 to 7, "figure6", "figure7" and "leaks"; by default all.
    max_members : int, default=2000
        The largest ensemble size in Figure 6.
    random_state : int, default=0
    n_jobs : int, default=-1
        The number of workers of the active joblib backend. The scores do not depend on it.
    progress : callable, optional
        Called with the number of completed jobs and their total.

    Returns
    -------
    Study
    """
    for name, value, minimum in [
        ("repeats", repeats, 1),
        ("max_members", max_members, 10),
        ("random_state", random_state, 0),
    ]:
        if not isinstance(value, int) or value < minimum:
            raise ValueError(
                Message(t"{Parameter(name, value)} must be an integer of at least {minimum}.")
            )
    sets = experiments.select_datasets(sets)
    parts = experiments.select_names(tables, experiments.PARTS, "table", Parameter("tables"))
    jobs = experiments.list_jobs(sets, parts, repeats)
    directory = None
    if folder is not None:
        directory = StudyDirectory(folder, _build_settings(random_state, max_members))
    results = directory.load_completed_jobs(jobs) if directory else {}
    report_progress = progress or (lambda completed, total: None)
    report_progress(len(results), len(jobs))
    calls = [
        joblib.delayed(run_job)(job, random_state, max_members)
        for job in jobs
        if job not in results
    ]
    for job, result in joblib.Parallel(n_jobs, return_as="generator_unordered")(calls):
        if directory:
            directory.save_job_result(job, result)
        results[job] = result
        report_progress(len(results), len(jobs))
    frames = _build_result_frames({job: results[job] for job in jobs})
    patience = make_fdus_model().patience
    assert patience is not None
    study = Study(*frames, sets, parts, repeats, random_state, patience)
    if directory:
        directory.write_results(study)
    return study


def _build_settings(seed: int, max_members: int) -> dict[str, Any]:
    """Return everything besides the job itself that a job's scores depend on."""
    settings = {
        "seed": seed,
        "largest ensemble": max_members,
        "fdus version": __version__,
        "scikit-learn version": sklearn.__version__,
    }
    return settings | {
        f"{run} setup": repr(make_model(run).get_params()) for run in experiments.METHOD_TITLES
    }


def _build_result_frames(results: dict[Job, JobResult]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the frames `scores` and `size_curves` of `StudyScores`."""
    key_schema = {"dataset": pl.String, "run": pl.String, "repeat": pl.Int64, "fold": pl.Int64}
    score_schema = dict.fromkeys(metrics.TITLES | TIMING_TITLES, pl.Float64)
    scores = [fold | job._asdict() for job, result in results.items() for fold in result["folds"]]
    curves = [
        (job.dataset, size, auc)
        for job, result in results.items()
        for size, auc in enumerate(result["curve"], 1)
    ]
    return (
        pl.DataFrame(scores, key_schema | score_schema),
        pl.DataFrame(curves, {"dataset": str, "size": int, "roc_auc": float}, orient="row"),
    )


class StudyDirectory:
    """A study's output directory, which is created if it does not exist.

    The constructor raises ValueError if `path` is not empty and holds no study of these `settings`.
    """

    def __init__(self, path: str | os.PathLike[str], settings: dict[str, Any]) -> None:
        self.path = Path(path)
        settings_path = self.path / "settings.json"
        # Ignore hidden files, which include the temporary files of a killed process.
        if not any(self.path.glob("[!.]*")):
            self.path.mkdir(parents=True, exist_ok=True)
            _write_text_atomically(settings_path, json.dumps({"fdus study": settings}, indent=1))
        document = json.loads(settings_path.read_bytes()) if settings_path.is_file() else None
        advice = Message(t"Pass a new directory as {Parameter('folder')}.")
        if not isinstance(document, dict) or "fdus study" not in document:
            raise ValueError(Message(t"{self.path} holds files that are not a study's. {advice}"))
        for name, value in settings.items():
            if (stored_value := document["fdus study"].get(name)) != value:
                raise ValueError(
                    Message(
                        t"{self.path} holds a study whose {name} is {stored_value}, not {value}, "
                        t"so its scores cannot be combined with new ones. {advice}"
                    )
                )
        (self.path / "jobs").mkdir(exist_ok=True)

    def load_completed_jobs(self, jobs: list[Job]) -> dict[Job, JobResult]:
        paths = {job: self._get_job_path(job) for job in jobs}
        return {job: json.loads(path.read_bytes()) for job, path in paths.items() if path.exists()}

    def save_job_result(self, job: Job, result: JobResult) -> None:
        _write_text_atomically(self._get_job_path(job), json.dumps(result))

    def write_results(self, study: Study) -> None:
        _write_text_atomically(self.path / "scores.csv", study.scores.write_csv())
        _write_text_atomically(self.path / "sizes.csv", study.size_curves.write_csv())
        _write_text_atomically(self.path / "results.md", study.to_markdown())

    def _get_job_path(self, job: Job) -> Path:
        return self.path / "jobs" / f"{job.dataset}.{job.run}.{job.repeat}.json"


def _write_text_atomically(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
