"""Detecting the format of each file, and opening its reader."""

import re
from pathlib import Path
from urllib.parse import unquote

from fdus.data.files.locating import (
    COMPRESSION_EXTENSIONS,
    EXCEL_EXTENSIONS,
    FEATHER_EXTENSIONS,
    JSON_LINES_EXTENSIONS,
    LIBSVM_EXTENSIONS,
    PARQUET_EXTENSIONS,
    find_data_files,
    get_format_extension,
)
from fdus.data.files.readers.arff import ArffReader, is_arff
from fdus.data.files.readers.base import LayoutOptions, Reader
from fdus.data.files.readers.delimited import DelimitedReader
from fdus.data.files.readers.json_lines import JsonLinesReader
from fdus.data.files.readers.libsvm import LIBSVM_SIGNATURE, LibsvmReader
from fdus.data.files.readers.stored import (
    ArrowStreamReader,
    FeatherReader,
    NumpyReader,
    ParquetReader,
)
from fdus.data.files.readers.streams import TextFile, open_bytes
from fdus.data.files.readers.workbooks import WorkbookReader
from fdus.utils.names import format_name_list
from fdus.utils.storage.container import MAGIC

_CONVERT_HINT = "Save it as CSV or Parquet."
_RENAME_HINT = "Rename it with the extension {}."
# For each unsupported format: the pattern of its first bytes, a description and a hint.
_UNSUPPORTED_SIGNATURES = [
    (re.escape(MAGIC), "an fdus model, not a table", "Check the order of the arguments."),
    (rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\x00", "a Stata file", _CONVERT_HINT),
    (rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB", "a SAS file", _CONVERT_HINT),
    (rb"\$FL[23]@\(#\)", "an SPSS file", _CONVERT_HINT),
    (rb"SQLite format 3\x00", "an SQLite database", _CONVERT_HINT),
    (rb"\x89HDF\r\n", "an HDF5 file", _CONVERT_HINT),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", _CONVERT_HINT),
    (rb"%PDF-\d", "a PDF document", _CONVERT_HINT),
    (rb"\x93NUMPY", "one NumPy array", "Save it with numpy.savez(path, X=X, y=y)."),
    (rb"\x80[\x02-\x05]", "a Python pickle", _CONVERT_HINT),
    (rb"Obj\x01", "an Avro file", _CONVERT_HINT),
    (rb"ORC[\x00-\x08\x0b-\x1f]", "an ORC file", _CONVERT_HINT),
    (rb"#separator \\x", "a Zeek log", "Convert it with `zeek-cut -m`, or log as JSON."),
    (
        rb"(\xef\xbb\xbf)?#(Version|Software): (.*\n#)+?Fields: ",
        "a W3C extended log",
        "Keep only its data rows, below the names from '#Fields:'.",
    ),
    (rb"(?s).{257}ustar[\x00 ]", "a tar archive", "Extract it first."),
    (rb"\x1f\x8b\x08", "compressed", _RENAME_HINT.format(".gz")),
    (rb"BZh\d1AY&SY", "compressed", _RENAME_HINT.format(".bz2")),
    (rb"\xfd7zXZ\x00", "compressed", _RENAME_HINT.format(".xz")),
    (rb"\x28\xb5\x2f\xfd", "compressed", _RENAME_HINT.format(".zst")),
]
# HTML is often saved as ".xls". This is matched without NULs, so that it also finds UTF-16.
_MARKUP_SIGNATURE = (
    rb"(?i)[\xbb\xbf\xef\xfe\xff]*\s*"
    rb"(MIME-Version:|<(\?xml|!|(html|head|meta|style|body|div|table)\b))"
)
_UNSUPPORTED_EXTENSIONS = {
    ".dta": "a Stata file",
    ".sas7bdat": "a SAS file",
    ".xpt": "a SAS file",
    ".sav": "an SPSS file",
    ".por": "an SPSS file",
    ".rds": "an R file",
    ".rdata": "an R file",
    ".pkl": "a Python pickle",
    ".xml": "XML",
}
_SIGNATURE_BY_EXTENSION = {
    ".parquet": rb"PAR1\x15",
    ".feather": rb"ARROW1\x00",
    ".arrows": rb"(?s)\xff{4}.{3}\x00",
    ".xls": rb"\xd0\xcf\x11\xe0",
    ".npz": rb"(?s)PK\x03\x04.{26}\w+\.npy",
    ".xlsx": rb"(?s)PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/|mimetype)",
    ".zip": rb"PK\x03\x04",
    ".jsonl": rb'(\xef\xbb\xbf)?\{\s*"[^"\n]*"\s*:',
    ".libsvm": LIBSVM_SIGNATURE,
}


def open_readers(path: Path, layout: LayoutOptions | None = None) -> list[Reader]:
    """Return a reader for the file `path`, or for each data file under the directory `path`."""
    layout = layout or LayoutOptions()
    return _open_directory(path, layout) if path.is_dir() else [_open_file(path, layout)]


def _open_directory(path: Path, layout: LayoutOptions) -> list[Reader]:
    """Return a reader for each non-empty data file. A subdirectory `name=value` adds a column."""
    readers = [_open_file(file, layout) for file in find_data_files(path) if file.stat().st_size]
    if not readers:
        raise ValueError(f"The directory {path} contains no table, such as a CSV or Parquet file.")
    names = dict.fromkeys(name for reader in readers for name in reader.columns)
    readers = [reader.with_expected_columns(names) for reader in readers]
    for reader in readers:
        for directory_name in reader.path.relative_to(path).parts[:-1]:
            name, equals_sign, value = map(unquote, directory_name.partition("="))
            if equals_sign and name and name not in reader.columns + reader.hidden_columns:
                reader.columns.append(name)
                reader.partition_values[name] = (
                    None if value == "__HIVE_DEFAULT_PARTITION__" else value
                )
        if mismatched_names := sorted(set(reader.columns) ^ set(readers[0].columns)):
            raise ValueError(
                f"Only one of {readers[0].path} and {reader.path} has "
                f"{format_name_list(mismatched_names)}. All files in a directory must have the "
                "same columns."
            )
    return readers


def _open_file(path: Path, layout: LayoutOptions) -> Reader:
    extension = _detect_format(path)
    if (
        extension in (*PARQUET_EXTENSIONS, *FEATHER_EXTENSIONS, *EXCEL_EXTENSIONS, ".npz")
        and path.suffix.lower() in COMPRESSION_EXTENSIONS
    ):
        raise ValueError(
            f"{path} is compressed, which is supported only for text files. Decompress it first."
        )
    if extension in PARQUET_EXTENSIONS:
        return ParquetReader(path)
    if extension in FEATHER_EXTENSIONS:
        return (ArrowStreamReader if extension == ".arrows" else FeatherReader)(path)
    if extension in EXCEL_EXTENSIONS:
        return WorkbookReader(path, layout)
    if extension == ".npz":
        return NumpyReader(path)
    if extension in LIBSVM_EXTENSIONS and layout.separator is layout.header_row is None:
        return LibsvmReader(path)
    file = TextFile(path, layout.encoding)
    if extension in (*JSON_LINES_EXTENSIONS, ".json"):
        return JsonLinesReader(file)
    return (ArffReader if is_arff(file) else DelimitedReader)(file, layout)


def _detect_format(path: Path) -> str:
    """Return the extension that matches the file's signature, or else the extension of `path`."""
    path_extension = get_format_extension(path)
    if path_extension in _UNSUPPORTED_EXTENSIONS:
        raise ValueError(
            f"{path} is {_UNSUPPORTED_EXTENSIONS[path_extension]}, which is not supported. "
            f"{_CONVERT_HINT}"
        )
    with open_bytes(path) as read:
        first_bytes = read(512)
    if not first_bytes:
        raise ValueError(f"{path} is empty.")
    if re.match(_MARKUP_SIGNATURE, first_bytes.replace(b"\0", b"")):
        raise ValueError(f"{path} is XML or a web page. {_CONVERT_HINT}")
    for signature, description, hint in _UNSUPPORTED_SIGNATURES:
        if re.match(signature, first_bytes):
            raise ValueError(f"{path} is {description}. {hint}")
    matching_extensions = (
        extension
        for extension, signature in _SIGNATURE_BY_EXTENSION.items()
        if re.match(signature, first_bytes)
    )
    # Every workbook has a signature. Banks often name delimited text as one.
    default_extension = ".txt" if path_extension in EXCEL_EXTENSIONS else path_extension
    detected_extension = next(matching_extensions, default_extension)
    if detected_extension == ".zip" and path_extension not in (*EXCEL_EXTENSIONS, ".npz"):
        raise ValueError(f"{path} is a zip archive. {_RENAME_HINT.format('.zip')}")
    return path_extension if detected_extension == ".zip" else detected_extension
