"""Validating output paths, and writing tables atomically."""

import errno
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from fdus.data.files.locating import (
    COMPRESSION_EXTENSIONS,
    EXCEL_EXTENSIONS,
    FEATHER_EXTENSIONS,
    JSON_LINES_EXTENSIONS,
    PARQUET_EXTENSIONS,
    get_format_extension,
    walk_files,
)

if TYPE_CHECKING:
    import pyarrow as pa

PathLike = str | os.PathLike[str]


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success, and is deleted on failure."""
    check_output_path(path)
    final_path = Path(path).resolve()
    temporary_path = final_path.with_name(f".{os.urandom(4).hex()}.{final_path.name[-100:]}")
    try:
        yield temporary_path
        if final_path.exists():
            shutil.copymode(final_path, temporary_path)
        temporary_path.replace(final_path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(f"{path} cannot be written: {os.strerror(error.errno)}.") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def check_output_path(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Raise an error if `path` is not writable, is one of `inputs` or is inside one of them."""
    final_path = Path(path).resolve()
    for input_path in map(Path, inputs):
        ancestors = [*final_path.parents, Path(path).parent.resolve()]
        if input_path.is_dir() and input_path.resolve() in ancestors:
            raise ValueError(
                f"{path} is inside the input directory {input_path}. Choose a path outside it."
            )
        input_files = filter(Path.exists, walk_files(input_path))
        if final_path.exists() and any(map(final_path.samefile, input_files)):
            raise ValueError(
                f"Writing {path} would overwrite the input {input_path}. Choose another path."
            )
    if Path(path).exists() and not Path(path).is_file():
        raise ValueError(f"{path} is a directory or a device. The output must be a regular file.")
    if not final_path.parent.is_dir():
        raise FileNotFoundError(
            f"{path} cannot be written: there is no directory {final_path.parent}."
        )
    if not os.access(final_path.parent, os.W_OK):
        raise PermissionError(f"{path} cannot be written: its directory is read-only.")


def is_parquet_output(path: PathLike | None) -> bool:
    """Return whether `path` is written as Parquet, not text. Raise ValueError for other formats."""
    if path is None:
        return False
    extension = get_format_extension(Path(path))
    is_compressed = Path(path).suffix.lower() in COMPRESSION_EXTENSIONS
    unsupported_extensions = (
        *EXCEL_EXTENSIONS,
        *FEATHER_EXTENSIONS,
        *JSON_LINES_EXTENSIONS,
        ".arff",
        ".dat",
        ".npz",
        ".json",
        ".html",
    )
    if extension in unsupported_extensions or (extension in PARQUET_EXTENSIONS and is_compressed):
        raise ValueError(
            f"{path} cannot be written: the format is not supported for output. "
            "Use .csv, .tsv, .csv.gz or .parquet."
        )
    return extension in PARQUET_EXTENSIONS


def write_table(
    blocks: Iterable[pa.Table], path: PathLike | None = None, *, separator: str = ","
) -> int:
    """Write `blocks` one at a time, and return the number of rows.

    Parameters
    ----------
    blocks : iterable of pyarrow.Table
        At least one block, all with the same columns. Any input of `pyarrow.table` is accepted.
    path : str or path, optional
        The extension selects the format and compression. By default, CSV on standard output.
    separator : str, default=","
        The field separator. A TSV file always gets a tab, and a CSV file never a tab or a space.
    """
    import pyarrow as pa

    tables = (block if isinstance(block, pa.Table) else pa.table(block) for block in blocks)
    if path is None:
        sys.stdout.flush()
        return _write_text(tables, sys.stdout.buffer, separator)
    is_parquet, path = is_parquet_output(path), Path(path)
    if get_format_extension(path) in (".tsv", ".tab"):
        separator = "\t"
    elif get_format_extension(path) == ".csv" and separator in "\t ":
        separator = ","
    with (
        write_atomically(path) as temporary_path,
        _open_output_stream(temporary_path, path) as stream,
    ):
        return (
            _write_parquet(tables, stream) if is_parquet else _write_text(tables, stream, separator)
        )


@contextmanager
def _open_output_stream(temporary_path: Path, final_path: Path) -> Iterator[IO[bytes]]:
    """Yield a stream into `temporary_path`, compressed according to the suffix of `final_path`."""
    from fdus.data.files.readers.streams import open_compressed

    suffix = final_path.suffix.lower()
    with ExitStack() as stack:
        stream: Any = stack.enter_context(temporary_path.open("wb"))
        stream.raw.name = final_path.name  # A gzip header records this name.
        if suffix == ".zip":
            import zipfile

            archive = stack.enter_context(zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED))
            stream = stack.enter_context(archive.open(final_path.stem, "w", force_zip64=True))
        elif suffix in COMPRESSION_EXTENSIONS:
            stream = stack.enter_context(open_compressed(stream, suffix, "wb"))
        yield stream


def _write_text(tables: Iterable[pa.Table], stream: IO[bytes], separator: str) -> int:
    from fdus.data.files.csv_text import format_header, format_rows

    n_rows = 0
    for table_index, table in enumerate(tables):
        header = [] if table_index else [format_header(table.column_names, separator)]
        for buffer in [*header, *(format_rows(batch, separator) for batch in table.to_batches())]:
            while buffer:  # A write to unbuffered standard output may be partial.
                buffer = buffer[stream.write(buffer) :]
        n_rows += len(table)
    stream.flush()
    return n_rows


def _write_parquet(tables: Iterator[pa.Table], stream: IO[bytes]) -> int:
    from pyarrow.parquet import ParquetWriter

    # The input's metadata, such as a pandas index, does not describe the output rows.
    tables = (table.replace_schema_metadata() for table in tables)
    first_table = next(tables)
    n_rows = len(first_table)
    with ParquetWriter(stream, first_table.schema, compression="zstd") as writer:
        writer.write_table(first_table)
        for table in tables:
            writer.write_table(table.cast(first_table.schema))
            n_rows += len(table)
    return n_rows
