"""The commands that score a table, and write an output row for each input row or each alert."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fdus.cli import options
from fdus.cli.display import print_text, track_progress
from fdus.cli.option_groups import FileOptions, ScoringOptions, connect_cluster

if TYPE_CHECKING:
    import pyarrow as pa

    from fdus.data.inputs import TableInput
    from fdus.history.opened import History
    from fdus.model.fitted import FittedModel
    from fdus.serving.batch import BatchScorer

_keep_option = click.option(
    "--keep", "-k", metavar="COLUMN", multiple=True, help="Copy a column verbatim. Repeatable."
)
_flagged_option = click.option(
    "--flagged", is_flag=True, help="Only the flagged rows, the highest scores first."
)


@click.command("predict")
@options.model_argument
@options.data_argument
@options.table_output
@_keep_option
@_flagged_option
@options.n_jobs
@options.scheduler
@options.scoring_options
@options.file_options
def write_predictions(
    model_path: Path,
    data: str,
    output_path: Path | None,
    keep: tuple[str, ...],
    flagged: bool,
    n_jobs: int,
    scheduler: str | None,
    scoring_options: ScoringOptions,
    file_options: FileOptions,
) -> None:
    """Write a prediction and a probability for each row, in order."""
    from fdus.serving.batch import BatchScorer

    with connect_cluster(scheduler):
        model, table, history = _open_inputs(
            model_path, data, output_path, n_jobs, scoring_options, file_options
        )
        _write_batch(BatchScorer(model, history, flagged), table, keep, output_path)


@click.command("explain")
@options.model_argument
@options.data_argument
@options.table_output
@_keep_option
@click.option(
    "--top",
    metavar="N",
    type=click.IntRange(1),
    help="The N strongest reasons, with the row's values.",
)
@_flagged_option
@options.n_jobs
@options.scheduler
@options.scoring_options
@options.file_options
def write_explanations(
    model_path: Path,
    data: str,
    output_path: Path | None,
    keep: tuple[str, ...],
    top: int | None,
    flagged: bool,
    n_jobs: int,
    scheduler: str | None,
    scoring_options: ScoringOptions,
    file_options: FileOptions,
) -> None:
    """Write each row's prediction, and what each column adds to it."""
    from fdus.serving.batch import BatchScorer

    with connect_cluster(scheduler):
        model, table, history = _open_inputs(
            model_path, data, output_path, n_jobs, scoring_options, file_options
        )
        batch = BatchScorer(model, history, flagged, has_explanations=True, reason_count=top)
        _write_batch(batch, table, keep, output_path)


def _open_inputs(
    model_path: Path,
    data: str,
    output_path: Path | None,
    n_jobs: int,
    scoring_options: ScoringOptions,
    file_options: FileOptions,
) -> tuple[FittedModel, TableInput, History | None]:
    """Return the model, the table to score, and the history extended by that table.

    Raise ValueError if `output_path` would overwrite one of them.
    """
    from fdus.data.files.writing import check_output_path
    from fdus.data.inputs import TableInput

    model = scoring_options.load_estimator(model_path, n_jobs).get_model()
    table = model.open_input(file_options.open_table(data, reading=model.schema.file_read_options))
    assert isinstance(table, TableInput)
    history_path = scoring_options.history
    if output_path is not None:
        history_paths = [history_path] if history_path else []
        check_output_path(output_path, [model_path, table.data.path, *history_paths])
    if history_path is None and model.history_plan is None:
        return model, table, None
    history = model.open_history(file_options.open_history_table(history_path))
    return model, table, history.with_later_rows(table)


def _write_batch(
    batch: BatchScorer, table: TableInput, keep: Sequence[str], output_path: Path | None
) -> None:
    """Score `table`, and write the columns `keep` and the scores to `output_path` or stdout."""
    from fdus.data.files.writing import write_table

    def count_rows(blocks: Iterable[pa.Table]) -> Iterator[pa.Table]:
        written_count = 0
        for block in blocks:
            yield block
            advance(written_count := written_count + len(block))

    writes_to_terminal = output_path is None and sys.stdout.isatty()
    with track_progress("Scoring rows", is_enabled=not writes_to_terminal) as advance:
        n_rows = write_table(count_rows(batch.iter_tables(table, keep)), output_path)
    notes = []
    if output_path is not None:
        notes.append(f"Wrote {n_rows:,} {'flagged ' * batch.is_flagged_only}rows to {output_path}.")
    if len(batch.model.classes) == 2:
        notes.append(f"The probability is that of the class {batch.model.positive_class!r}.")
    if notes:
        print_text(" ".join(notes), stderr=True)
