"""Resolving input paths and bundled data set names, and finding the data files in a directory."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import filterfalse
from pathlib import Path

from fdus.utils.names import format_suggestion

COMPRESSION_EXTENSIONS = (".gz", ".bz2", ".xz", ".zst", ".zip")
PARQUET_EXTENSIONS = (".parquet", ".pq", ".parq")
EXCEL_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
FEATHER_EXTENSIONS = (".feather", ".arrow", ".arrows", ".ipc")
LIBSVM_EXTENSIONS = (".libsvm", ".svmlight")
JSON_LINES_EXTENSIONS = (".jsonl", ".ndjson")
TEXT_EXTENSIONS = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".arff", "")
# Matches hidden files, READMEs, licences, Spark's _SUCCESS and Excel's ~$book.xlsx lock files.
# It must not match _day=1, license_type=A or licenses.csv, which are data.
_IGNORED_NAME_PATTERN = re.compile(
    r"(\.|~\$).*|(_|readme)[^=]*|licen[cs]e(\.\w+|[^=.]*(\.txt)?)", re.IGNORECASE
)
# The metadata of table formats in which a transaction log says which Parquet files are current.
_TABLE_FORMAT_MARKERS = {
    "_delta_log": "a Delta Lake",
    ".hoodie": "an Apache Hudi",
    "metadata/*.metadata.json": "an Apache Iceberg",
}


def get_keel_dataset_paths() -> dict[str, Path]:
    """Return the path of each bundled KEEL data set, sorted by name."""
    directory = Path(__file__).parents[2] / "datasets" / "keel"
    paths = directory.glob("*.dat.gz")
    return dict(sorted((path.name.removesuffix(".dat.gz"), path) for path in paths))


def get_bundled_dataset_paths() -> dict[str, Path]:
    """Return the path of each bundled data set by name: the KEEL data sets, and "claims"."""
    claims_path = Path(__file__).parents[2] / "datasets" / "claims.csv.gz"
    return get_keel_dataset_paths() | {"claims": claims_path}


def get_format_extension(path: Path) -> str:
    """Return the lower-case extension of the file format, such as ".csv" for "a.csv.gz"."""
    is_compressed = path.suffix.lower() in COMPRESSION_EXTENSIONS
    return (path.with_suffix("") if is_compressed else path).suffix.lower()


def resolve_input_path(name: str | os.PathLike[str]) -> Path:
    """Return the existing file or directory `name`, or else the bundled data set of that name."""
    path, bundled_paths = Path(name), get_bundled_dataset_paths()
    if path.is_file() or path.is_dir():
        return path
    if path.exists():
        raise ValueError(
            f"{path} is a pipe or device, which cannot be read more than once. Save it to a file."
        )
    if str(name) in bundled_paths:
        return bundled_paths[str(name)]
    siblings = [str(sibling) for sibling in path.parent.glob("*")]
    prefix = str(path)[: -len(path.name)]
    raise FileNotFoundError(
        f"There is no file, directory or bundled data set {str(name)!r}."
        + format_suggestion(str(name), [*siblings, *bundled_paths], prefix=prefix)
    )


def walk_files(root: Path, is_ignored: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """Yield the files under `root`, depth first in name order, or `root` if it is no directory."""
    stack, visited_paths = [root], set()
    while stack:
        path = stack.pop()
        if not path.is_dir():
            yield path
            continue
        # Symbolic links can form cycles. Inodes cannot show them, being 0 on some Windows drives.
        if (real_path := path.resolve()) not in visited_paths:
            visited_paths.add(real_path)
            stack += sorted(filterfalse(is_ignored, path.iterdir()), reverse=True)


def find_data_files(directory: Path) -> list[Path]:
    """Return the files under `directory` that have a supported extension, in name order."""
    extensions = (
        *TEXT_EXTENSIONS,
        *PARQUET_EXTENSIONS,
        *FEATHER_EXTENSIONS,
        *JSON_LINES_EXTENSIONS,
        *EXCEL_EXTENSIONS,
        *LIBSVM_EXTENSIONS,
        ".npz",
    )
    paths = walk_files(directory, lambda path: bool(_IGNORED_NAME_PATTERN.fullmatch(path.name)))
    data_paths = [path for path in paths if get_format_extension(path) in extensions]
    parents = {path.parent for path in data_paths if path.suffix.lower() in PARQUET_EXTENSIONS}
    for root in sorted({root for parent in parents for root in (parent.resolve() / "_").parents}):
        for pattern, description in _TABLE_FORMAT_MARKERS.items():
            if any(root.glob(pattern)):
                raise ValueError(
                    f"{root} is {description} table, whose files include deleted and replaced "
                    "rows. Export its current version to Parquet, or pass that as a frame."
                )
    return data_paths
