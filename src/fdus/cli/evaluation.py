"""The commands that evaluate methods, check a saved model and reproduce the paper's study."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import fdus
from fdus.cli import options
from fdus.cli.display import print_json, print_result, print_text, track_progress
from fdus.cli.extensions import require_extension
from fdus.cli.option_groups import (
    ColumnRoles,
    FileOptions,
    ModelOptions,
    ScoringOptions,
    connect_cluster,
    make_estimators,
    reject_ambiguous_positive,
    split_commas,
)

if TYPE_CHECKING:
    from fdus.evaluation.check_result import Check
    from fdus.evaluation.comparison import Comparison
    from fdus.evaluation.results import Evaluation
    from fdus.evaluation.study import Study

# `evaluate` takes these itself, because they also determine the folds and the metrics.
_EVALUATE_PARAMETERS = ("positive", "types", "entities", "label_delay")

_amount_option = click.option(
    "--amount", metavar="COLUMN", help="Also measure the recall weighted by this amount."
)
_report_option = click.option(
    "--report",
    "report_path",
    metavar="FILE.html",
    type=options.PATH,
    help="Also write one HTML page.",
)


def _make_repeats_option(default: int) -> options.Decorator:
    return click.option(
        "--repeats",
        metavar="N",
        type=click.IntRange(1),
        default=default,
        show_default=True,
        help="Repeats of the cross-validation.",
    )


@click.command("evaluate")
@click.argument(
    "data",
    metavar="DATA...",
    nargs=-1,
    required=True,
    help=f"{options.DATA_HELP} With several, the methods are ranked.",
)
@options.target
@click.option(
    "--method", "-m", metavar="NAME", multiple=True, help="By default boundary. Repeatable."
)
@click.option(
    "--folds",
    "cv",
    metavar="N",
    type=click.IntRange(2),
    default=5,
    show_default=True,
    help="Folds in each repeat.",
)
@_make_repeats_option(default=1)
@options.column_roles
@_amount_option
@options.random_state
@options.n_jobs
@options.scheduler
@options.as_json
@_report_option
@options.model_options
@options.file_options
@reject_ambiguous_positive()
def evaluate_methods(
    data: tuple[str, ...],
    target: str | None,
    method: tuple[str, ...],
    cv: int,
    repeats: int,
    roles: ColumnRoles,
    amount: str | None,
    random_state: int,
    n_jobs: int,
    scheduler: str | None,
    as_json: bool,
    report_path: Path | None,
    model_options: ModelOptions,
    file_options: FileOptions,
) -> None:
    """Cross-validate one method, or several on the same folds."""
    tables = {path: file_options.open_labelled_table(path, target) for path in data}
    _check_report_path(report_path, [table.path for table in tables.values()])
    first_table, *other_tables = tables.values()
    role_columns = roles.resolve_columns(first_table)
    parameters = model_options.build_parameters(first_table, file_options, role_columns)
    keyword_arguments: dict[str, Any] = {
        **{name: parameters.pop(name) for name in _EVALUATE_PARAMETERS},
        **role_columns,
        "cv": cv,
        "repeats": repeats,
        "amount": amount and first_table.resolve_column_name(amount),
        "random_state": random_state,
        "n_jobs": n_jobs,
    }
    method_names = split_commas(method) or ["boundary"]
    estimators = make_estimators(method_names, random_state, n_jobs, parameters)
    result: Evaluation | Comparison
    with connect_cluster(scheduler), track_progress("Evaluating") as advance:
        if other_tables:
            from fdus.evaluation.comparison import compare

            result = compare(estimators, tables, progress=advance, **keyword_arguments)
        else:
            result = fdus.evaluate(estimators, first_table, progress=advance, **keyword_arguments)
    title = None if other_tables else f"Evaluation of {Path(data[0]).name}"
    _output_result(result, as_json, report_path, title)


@click.command("check")
@options.model_argument
@options.data_argument
@click.option("--target", "-t", metavar="COLUMN", help="The labels; by default as in training.")
@click.option(
    "--by",
    metavar="COLUMN",
    multiple=True,
    help="Results by a column, or by day, week or month. Repeatable.",
)
@click.option(
    "--against",
    metavar="MODEL",
    type=options.PATH,
    help="Compare with another model, on the same rows.",
)
@options.group_options(
    "roles",
    ColumnRoles,
    options.sample_weight,
    click.option(
        "--groups", metavar="COLUMN", help="Rows that share a value are resampled together."
    ),
    click.option("--time", metavar="COLUMN", help="Give results by period."),
)
@_amount_option
@options.n_jobs
@options.as_json
@_report_option
@options.scoring_options
@options.file_options
def check_model(
    model_path: Path,
    data: str,
    target: str | None,
    by: tuple[str, ...],
    against: Path | None,
    roles: ColumnRoles,
    amount: str | None,
    n_jobs: int,
    as_json: bool,
    report_path: Path | None,
    scoring_options: ScoringOptions,
    file_options: FileOptions,
) -> None:
    """Measure a saved model on new rows, and look for drift."""
    table = file_options.open_table(data)
    history = file_options.open_history_table(scoring_options.history)
    input_paths = [model_path, against, table.path, None if history is None else history.path]
    _check_report_path(report_path, [path for path in input_paths if path is not None])
    estimator = scoring_options.load_estimator(model_path, n_jobs)
    other_estimator = None if against is None else scoring_options.load_estimator(against, n_jobs)
    with track_progress("Checking"):
        result = fdus.check(
            estimator,
            table,
            target,
            against=other_estimator,
            by=by,
            amount=amount and table.resolve_column_name(amount),
            history=history,
            **roles.resolve_columns(table),
        )
    _output_result(result, as_json, report_path, f"Check of {model_path.name} on {Path(data).name}")


@click.command("reproduce")
@click.option(
    "--output",
    "-o",
    "output_directory",
    metavar="FOLDER",
    type=options.PATH,
    default=Path("fdus-study"),
    show_default=True,
    help="Stores the scores; a rerun resumes.",
)
@_make_repeats_option(default=20)
@click.option(
    "--set", "sets", metavar="NAME", multiple=True, help="Only this bundled set. Repeatable."
)
@click.option(
    "--table",
    "tables",
    metavar="PART",
    multiple=True,
    help="Only 1 to 7, figure6, figure7 or leaks. Repeatable.",
)
@click.option(
    "--max-members",
    metavar="N",
    default=2000,
    show_default=True,
    help="Figure 6's largest ensemble.",
)
@options.random_state
@options.n_jobs
@options.scheduler
@options.as_json
@_report_option
def reproduce_study(
    output_directory: Path,
    repeats: int,
    sets: tuple[str, ...],
    tables: tuple[str, ...],
    max_members: int,
    random_state: int,
    n_jobs: int,
    scheduler: str | None,
    as_json: bool,
    report_path: Path | None,
) -> None:
    """Rerun the paper's study, beside its published figures."""
    from fdus.evaluation import study

    if report_path is not None and report_path.parent == output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
    _check_report_path(report_path, [])
    with connect_cluster(scheduler), track_progress("Running the study") as advance:
        result = study.reproduce(
            output_directory,
            repeats=repeats,
            sets=split_commas(sets) or None,
            tables=split_commas(tables) or None,
            max_members=max_members,
            random_state=random_state,
            n_jobs=n_jobs,
            progress=advance,
        )
    _output_result(result, as_json, report_path)
    print_text(f"The raw scores are in {output_directory}.", stderr=True)


def _check_report_path(report_path: Path | None, input_paths: list[Path]) -> None:
    """Raise before the computation if `report_path` is invalid or `fdus[report]` is missing."""
    if report_path is not None:
        import fdus.report  # noqa: F401
        from fdus.data.files.writing import check_output_path

        check_output_path(report_path, input_paths)
        require_extension(report_path, "HTML", (".html", ".htm"))


def _output_result(
    result: Evaluation | Comparison | Check | Study,
    as_json: bool,
    report_path: Path | None,
    title: str | None = None,
) -> None:
    """Print `result`, and write it as an HTML page with `title` if `report_path` is set."""
    # The report is written first, because printing to a closed pipe ends the process.
    if report_path is not None:
        from fdus.report import write_report

        with track_progress("Rendering the report"):
            write_report(result, report_path, title=title)
        print_text(f"Wrote the report to {report_path}.", stderr=True)
    if as_json:
        print_json(result.to_dict())
    else:
        print_result(result)
