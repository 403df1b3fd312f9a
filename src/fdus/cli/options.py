"""Click declarations of the arguments and options that several commands share.

An option has the name of the library parameter that it sets, which `fdus.cli.flags` relies on.
"""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from pathlib import Path

import click

from fdus.cli.option_groups import ColumnRoles, FileOptions, ModelOptions, ScoringOptions

type Callback = Callable[..., None]
type Decorator = Callable[[Callback], Callback]

# Click does not check paths, because the library's errors for them are more specific.
PATH = click.Path(path_type=Path, readable=False)

DATA_HELP = "A file, a directory of files or a bundled data set's name."
RULE_HELP = (
    "f1, balanced_accuracy, or a constraint: recall=0.9, precision=0.8, fpr=0.01, flag=0.02, "
    "cost=10, cut=0.5, cost=COLUMN, and with time alerts=100/day or top=100/day."
)


def group_options(
    name: str,
    group_type: type[ColumnRoles | FileOptions | ModelOptions | ScoringOptions],
    *options: Decorator,
) -> Decorator:
    """Return a decorator that adds `options`, and passes them as one argument called `name`.

    The argument is an instance of `group_type`, which has a field for each option.
    """

    def add_options(callback: Callback) -> Callback:
        @wraps(callback)
        def call_with_group(**values: object) -> None:
            group_values: dict = {
                field.name: values.pop(field.name) for field in fields(group_type)
            }
            callback(**values, **{name: group_type(**group_values)})

        decorated: Callback = call_with_group
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return add_options


data_argument = click.argument("data", metavar="DATA", help=DATA_HELP)
model_argument = click.argument(
    "model_path", metavar="MODEL", type=PATH, help="A model file from `fdus fit`."
)

table_output = click.option(
    "--output",
    "-o",
    "output_path",
    metavar="FILE",
    type=PATH,
    help="CSV, TSV or Parquet; by default standard output.",
)
target = click.option(
    "--target", "-t", metavar="COLUMN", help="The labels, unless the file declares them."
)
sample_weight = click.option(
    "--weight",
    "sample_weight",
    metavar="COLUMN",
    help="How many rows each row represents. For amounts, see cost=COLUMN.",
)
random_state = click.option(
    "--seed",
    "random_state",
    metavar="N",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="Seed of every random choice.",
)
n_jobs = click.option(
    "--jobs",
    "-j",
    "n_jobs",
    metavar="N",
    default=-1,
    show_default=True,
    help="Cores to use; -1 is all.",
)
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on a Dask cluster, as in tcp://host:8786."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")

_decision = click.option("--decision", metavar="RULE", help=f"When to flag a row: {RULE_HELP}")
_images = click.option(
    "--images",
    "image_folder",
    metavar="FOLDER",
    type=PATH,
    help="The base directory of image paths; by default that of DATA.",
)

column_roles = group_options(
    "roles",
    ColumnRoles,
    sample_weight,
    click.option("--groups", metavar="COLUMN", help="Rows that share a value stay in one fold."),
    click.option("--time", metavar="COLUMN", help="Test only on later rows."),
)

file_options = group_options(
    "file_options",
    FileOptions,
    click.option("--drop", metavar="COLUMN", multiple=True, help="Exclude a column. Repeatable."),
    click.option(
        "--type",
        "types",
        metavar="COLUMN=KIND",
        multiple=True,
        help="number, category, date, text (free text) or image. Repeatable.",
    ),
    click.option(
        "--missing",
        metavar="VALUE",
        multiple=True,
        help="Read this as a missing value. Repeatable.",
    ),
    click.option("--decimal", metavar="MARK", help="The decimal mark: . or ,"),
    click.option("--dates", metavar="ORDER", help="dmy, mdy or ymd."),
    click.option("--separator", metavar="CHAR", help="Such as ';' or tab."),
    click.option("--encoding", metavar="NAME", help="Such as cp1252; UTF-8 by default."),
    click.option(
        "--header-row", metavar="N", type=int, help="The row of column names; 0 if there is none."
    ),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
)

model_options = group_options(
    "model_options",
    ModelOptions,
    click.option(
        "--effort",
        metavar="NUMBER",
        type=float,
        help="Above 1, trade time for accuracy (boundary only).",
    ),
    _decision,
    click.option(
        "--positive", metavar="CLASS", help="The class to find; by default the minority class."
    ),
    click.option(
        "--monotone",
        metavar="COLUMN=up|down",
        multiple=True,
        help="The probability only rises, or only falls, with the column. Repeatable.",
    ),
    click.option(
        "--encoder",
        "encoders",
        metavar="COLUMN=NAME",
        multiple=True,
        help="A pretrained encoder of text or images. Repeatable.",
    ),
    _images,
    click.option(
        "--entity",
        "entities",
        metavar="COLUMN",
        multiple=True,
        help="Learn from each entity's history. Needs --time. Repeatable.",
    ),
    click.option(
        "--label-delay", metavar="SPAN", help="How late labels arrive, as in 7d. Needs --time."
    ),
    click.option(
        "--event-id", metavar="COLUMN", help="Count a repeated event once. Needs --entity."
    ),
)

scoring_options = group_options(
    "scoring_options",
    ScoringOptions,
    _decision,
    click.option("--history", metavar="DATA", help="Earlier rows, with their labels where known."),
    _images,
    click.option(
        "--encoder",
        "encoders",
        metavar="COLUMN=FOLDER",
        multiple=True,
        help="The directory that now holds the model's encoder. Repeatable.",
    ),
)
