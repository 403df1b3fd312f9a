"""The commands that resample a table and list the bundled data sets."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import click

import fdus
from fdus.cli import options
from fdus.cli.display import print_json, print_table, print_text, track_progress
from fdus.cli.option_groups import FileOptions, connect_cluster

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from fdus.model.resampling import Sampler

_SIMULATED_DATASET = "claims"


class _DatasetSummary(TypedDict):
    """A record of `fdus datasets --json`. `ratio` is negative rows per positive row."""

    name: str
    rows: int
    features: int
    positives: int
    ratio: float
    simulated: bool


@click.command("resample")
@options.data_argument
@options.table_output
@options.target
@click.option(
    "--method",
    "-m",
    metavar="NAME",
    default="wuc",
    show_default=True,
    help="wuc, the paper's sampler, or a baseline.",
)
@click.option(
    "--ratio",
    "sampling_strategy",
    metavar="NUMBER",
    type=click.FloatRange(1),
    callback=lambda context, option, ratio: _convert_ratio(ratio),
    help="Majority rows per minority row; wuc keeps 1.5.",
)
@options.random_state
@options.n_jobs
@options.scheduler
@options.file_options
def resample_table(
    data: str,
    output_path: Path | None,
    target: str | None,
    method: str,
    sampling_strategy: str | float | None,
    random_state: int,
    n_jobs: int,
    scheduler: str | None,
    file_options: FileOptions,
) -> None:
    """Write the rows that an undersampler keeps, verbatim."""
    from fdus.data.files.writing import check_output_path, is_parquet_output, write_table

    table = file_options.open_labelled_table(data, target)
    is_text_output = not is_parquet_output(output_path)
    if output_path is not None:
        check_output_path(output_path, [table.path])
    sampler = _make_sampler(method, sampling_strategy, random_state, n_jobs)
    with connect_cluster(scheduler), track_progress("Sampling rows"):
        indices = sampler.fit(table, table.target).sample_indices_
    blocks = table.iter_arrow_blocks(table.header, raw=is_text_output or table.is_stored)
    write_table(_select_rows(blocks, indices), output_path, separator=table.separator)
    destination = f" in {output_path}" if output_path else ""
    print_text(f"Kept {len(indices):,} rows{destination}.", stderr=True)


@click.command("datasets")
@options.as_json
def list_datasets(as_json: bool) -> None:
    """List the bundled data sets."""
    from fdus.utils.text_tables import TextTable

    summaries = list(map(_summarise_dataset, [*fdus.datasets.names(), _SIMULATED_DATASET]))
    if as_json:
        print_json(summaries)
        return
    columns = ["Name", "Rows", "Features", "Positives", "Ratio"]
    rows = [
        [
            summary["name"],
            *(f"{summary[key]:,}" for key in ("rows", "features", "positives", "ratio")),
        ]
        for summary in summaries
    ]
    note = (
        f"{_SIMULATED_DATASET} is simulated. The others are from the KEEL project (Alcalá-Fdez et "
        "al., 2011). Pass a name as any command's DATA."
    )
    print_table(TextTable("Bundled sets", columns, rows, note))


def _convert_ratio(ratio: float | None) -> str | float | None:
    """Return the `sampling_strategy` that keeps `ratio` majority rows per minority row."""
    if ratio is None:
        return None
    return "not minority" if ratio == 1 else 1 / ratio  # A float is valid only for two classes.


def _make_sampler(
    name: str, sampling_strategy: str | float | None, random_state: int, n_jobs: int
) -> Sampler:
    from fdus.utils.names import format_suggestion

    sampler_types: dict[str, Callable[..., Sampler]] = {
        "wuc": fdus.WUCSampler,
        **fdus.baselines.SAMPLERS,
    }
    if name not in sampler_types:
        raise ValueError(
            f"There is no sampler {name!r}.{format_suggestion(name, sampler_types)} "
            f"Choose from {', '.join(sampler_types)}."
        )
    sampler = sampler_types[name](random_state=random_state, n_jobs=n_jobs)
    if sampling_strategy is None:
        return sampler
    if "sampling_strategy" not in sampler.get_params():
        raise ValueError(
            f"--ratio is not a setting of {name}, which determines the ratio. Omit it."
        )
    return sampler.set_params(sampling_strategy=sampling_strategy)


def _select_rows(blocks: Iterable[pa.Table], indices: np.ndarray) -> Iterator[pa.Table]:
    """Yield each block with only the rows at `indices`, which are sorted and span all blocks.

    The blocks are Arrow tables because Polars lacks some of the types that a file may store.
    """
    from fdus.data.cells import from_numpy

    offset = 0
    for block in blocks:
        start, stop = indices.searchsorted([offset, offset + len(block)])
        yield block.take(from_numpy(indices[start:stop] - offset))
        offset += len(block)


def _summarise_dataset(name: str) -> _DatasetSummary:
    X, y = fdus.datasets.load(name)
    is_simulated = name == _SIMULATED_DATASET
    positive_count = int((y == ("yes" if is_simulated else "positive")).sum())
    return _DatasetSummary(
        name=name,
        rows=X.height,
        features=X.width,
        positives=positive_count,
        ratio=round(X.height / positive_count - 1, 1),
        simulated=is_simulated,
    )
