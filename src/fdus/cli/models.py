"""The commands that create, describe, change and export a model file."""

import warnings
from dataclasses import replace
from pathlib import Path

import click

import fdus
from fdus.cli import options
from fdus.cli.display import print_json, print_result, print_table, print_text, track_progress
from fdus.cli.extensions import require_extension
from fdus.cli.option_groups import (
    ColumnRoles,
    FileOptions,
    ModelOptions,
    connect_cluster,
    make_estimators,
    reject_ambiguous_positive,
)
from fdus.utils.messages import Message


def _make_output_option(metavar: str, help: str) -> options.Decorator:
    return click.option(
        "--output",
        "-o",
        "output_path",
        metavar=metavar,
        type=options.PATH,
        required=True,
        help=help,
    )


@click.command("fit")
@options.data_argument
@_make_output_option("MODEL", "The file to write.")
@options.target
@click.option(
    "--method",
    "-m",
    metavar="NAME",
    default="boundary",
    show_default=True,
    help="boundary, or fdus as published.",
)
@options.column_roles
@options.random_state
@options.n_jobs
@options.scheduler
@options.as_json
@options.model_options
@options.file_options
@reject_ambiguous_positive()
def fit_model(
    data: str,
    output_path: Path,
    target: str | None,
    method: str,
    roles: ColumnRoles,
    random_state: int,
    n_jobs: int,
    scheduler: str | None,
    as_json: bool,
    model_options: ModelOptions,
    file_options: FileOptions,
) -> None:
    """Train a model and save it."""
    from fdus.columns.schema import LeftOutWarning
    from fdus.data.files.writing import check_output_path
    from fdus.model.classifier import RareEventClassifier

    table = file_options.open_labelled_table(data, target)
    check_output_path(output_path, [table.path])
    role_columns = roles.resolve_columns(table)
    parameters = model_options.build_parameters(table, file_options, role_columns)
    estimator = make_estimators([method], random_state, n_jobs, parameters)[method]
    if not isinstance(estimator, RareEventClassifier):
        raise ValueError(
            f"--method {method} is for comparison in `fdus evaluate`, and cannot be saved. "
            "Use boundary or fdus."
        )
    with (
        connect_cluster(scheduler),
        track_progress("Fitting"),
        warnings.catch_warnings(action="ignore", category=LeftOutWarning),  # They are in a table.
    ):
        estimator.fit(table, table.target, **role_columns)
    fdus.save(estimator, output_path)
    model_info = fdus.info(estimator).align_with_header(table.header)
    if as_json:
        print_json({"model": str(output_path), "method": method, **model_info.to_dict()})
        return
    column_table, *other_tables = model_info.tables()
    hint = "Change how a column is read with --type COLUMN=KIND or --drop COLUMN."
    note = Message(column_table.note, " ", hint) if column_table.note else hint
    for text_table in (replace(column_table, note=note), *other_tables):
        print_table(text_table)
    for line in (model_info.describe_rule(), *map(str, model_info.leaks)):
        print_text(line)
    print_text(f"Saved the {method} model to {output_path}.")


@click.command("info")
@options.model_argument
@options.as_json
def print_model_info(model_path: Path, as_json: bool) -> None:
    """Describe a model's target, columns and training."""
    model_info = fdus.info(fdus.load(model_path))
    if as_json:
        print_json(model_info.to_dict())
    else:
        print_result(model_info)


@click.command("decide")
@options.model_argument
@click.argument("decision", metavar="RULE", help=options.RULE_HELP)
@_make_output_option("MODEL", "The new model file to write.")
def change_decision(model_path: Path, decision: str, output_path: Path) -> None:
    """Save a model with another decision rule, without retraining."""
    from fdus.data.files.writing import check_output_path

    check_output_path(output_path, [model_path])
    estimator = fdus.load(model_path).set_decision(decision)
    fdus.save(estimator, output_path)
    print_text(fdus.info(estimator).describe_rule())
    print_text(f"Saved the model to {output_path}.")


@click.command("export")
@options.model_argument
@_make_output_option("FILE.onnx", "The file to write.")
def export_model(model_path: Path, output_path: Path) -> None:
    """Write a model as ONNX, with its encoding and its threshold."""
    from fdus.data.files.writing import check_output_path

    check_output_path(output_path, [model_path])
    require_extension(output_path, "ONNX", (".onnx",))
    fdus.export_onnx(fdus.load(model_path), output_path)
    print_text(f"Exported the model to {output_path}.")
