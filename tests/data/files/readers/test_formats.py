import datetime
import io
import os
import pickle
import subprocess
import sys
import zipfile
from compression import bz2, gzip, lzma, zstd

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import feather, parquet

from fdus.data.files.readers import LayoutOptions, open_readers
from fdus.utils.storage.container import MAGIC

CSV_TEXT = "a,y\n" + "".join(f"{i}.5,{'pq'[i % 2]}\n" for i in range(1000))
WRITERS = {
    "parquet": lambda table, path: parquet.write_table(table, path, row_group_size=170),
    "feather": lambda table, path: feather.write_feather(table, path, chunksize=170),
}


def compress_zip(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("t.csv", content)
    return buffer.getvalue()


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstd.compress,
    "zip": compress_zip,
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_file_is_read_and_truncation_raises(write_file, read_rows, tmp_path, suffix):
    path = tmp_path / f"t.csv.{suffix}"
    path.write_bytes(COMPRESSORS[suffix](CSV_TEXT.encode()))
    assert read_rows(path) == read_rows(write_file(CSV_TEXT))
    with pytest.raises(ValueError, match=rf"extension \.{suffix}"):
        read_rows(write_file(path.read_bytes()))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="truncated"):
        read_rows(path)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_invalid_compression_header_raises(write_file, read_rows, suffix):
    with pytest.raises(ValueError, match=rf"t\.csv\.{suffix} is corrupt"):
        read_rows(write_file(CSV_TEXT, f"t.csv.{suffix}"))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_concatenated_compressed_streams_are_all_read(write_file, read_rows, suffix):
    content = b"".join(
        COMPRESSORS[suffix](part.encode()) for part in (CSV_TEXT[:999], CSV_TEXT[999:])
    )
    assert read_rows(write_file(content, f"t.csv.{suffix}")) == read_rows(write_file(CSV_TEXT))


def test_encrypted_archive_raises(tmp_path, read_rows):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CSV_TEXT)
        archive.infolist()[0].flag_bits |= 1
    with pytest.raises(ValueError, match="encrypted"):
        read_rows(tmp_path / "t.zip")


@pytest.mark.parametrize("name", ["t.parquet", "t.feather", "t.npz", "t.json"])
def test_content_that_contradicts_extension_raises(write_file, read_rows, name):
    with pytest.raises(ValueError, match=name):
        read_rows(write_file(CSV_TEXT, name))


def test_unsupported_format_is_detected_by_signature(write_file, read_rows, tmp_path):
    files = [
        ("an fdus model", MAGIC + bytes(99)),
        ("an SPSS file", b"$FL2@(#) SPSS DATA FILE"),
        ("a SAS file", bytes(12) + b"\xc2\xea\x81\x60\xb3\x14"),
        ("a Python pickle", pickle.dumps([1])),
    ]
    for version in (114, 118):
        pd.DataFrame({"a": [1.5]}).to_stata(tmp_path / "t.dta", version=version)
        files.append(("a Stata file", (tmp_path / "t.dta").read_bytes()))
    for description, content in files:
        with pytest.raises(ValueError, match=f"t.csv is {description}"):
            read_rows(write_file(content))


@pytest.mark.parametrize("extension", WRITERS)
def test_stored_types_are_kept_and_chunks_ignore_partitioning(tmp_path, small_chunks, extension):
    columns = [np.arange(2000), pa.array(["u", "v"] * 1000).dictionary_encode(), [[1]] * 2000]
    table = pa.table([*columns, np.ones(2000)], names=["a.b", "a", "list", "a"])
    WRITERS[extension](table, tmp_path / "[t].csv")
    (reader,) = open_readers(tmp_path / "[t].csv")
    assert reader.columns == ["a.b", "a", "list", "a.1"]
    assert list(reader.dtypes.values()) == table.schema.types
    chunks = list(reader.iter_chunks(["a.1", "a.b"]))
    assert [i + 1 for cells, _ in chunks for i in cells["a.b"].to_pylist()] == list(range(1, 2001))
    assert chunks[0].cells.to_pylist()[0] == {"a.1": 1, "a.b": 0}
    partitions = pickle.loads(pickle.dumps(reader.split_partitions()))
    assert len(partitions) > 2
    row_numbers = [
        chunk.row_numbers.tolist()
        for partition in partitions
        for chunk in partition.iter_chunks(["a", "list"])
    ]
    assert row_numbers == [[i + 1 for i in cells["a.b"].to_pylist()] for cells, _ in chunks]


@pytest.mark.parametrize("extension", WRITERS)
@pytest.mark.parametrize("name", [None, "key"])
def test_data_frame_index_is_hidden(tmp_path, extension, name):
    frame = pd.DataFrame({"a": [1.5, 2.5, 3.5]}, pd.Index([7, 3, 9], name=name))
    WRITERS[extension](pa.Table.from_pandas(frame), tmp_path / f"t.{extension}")
    (reader,) = open_readers(tmp_path / f"t.{extension}")
    assert reader.columns == ["a"]
    assert next(reader.iter_chunks(reader.hidden_columns)).cells[0].to_pylist() == [7, 3, 9]


def test_periods_keep_their_type_before_pandas_is_imported(tmp_path):
    pd.DataFrame({"p": pd.period_range("2024-01", periods=2, freq="M")}).to_parquet(tmp_path / "t")
    script = """
import pickle, sys
(cells, _), = pickle.load(sys.stdin.buffer).iter_chunks(["p"])
assert cells["p"].type.extension_name == "pandas.period"
"""
    (reader,) = open_readers(tmp_path / "t")
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(reader), check=True)


def test_int128_is_read_as_exact_text(tmp_path, read_rows):
    numbers = pl.Series([2**100, -3, None], dtype=pl.Int128)
    pl.DataFrame({"n": numbers, "y": [0, 1, 0]}).write_parquet(tmp_path / "t.parquet")
    assert read_rows(tmp_path / "t.parquet")[1:] == [(str(2**100), 0), ("-3", 1), (None, 0)]


def test_json_lines_are_flattened_and_other_json_raises(write_file, read_rows):
    text = """{"id": 12345678901234567890, "code": 7, "at": {"city": "Köln"}, "ok": true}

{"code": "V57", "at": null, "late": 1.50}
"""
    expected = [
        ("id", "code", "at.city", "ok", "late"),
        ("12345678901234567890", "7", "Köln", "true", None),
        (None, "V57", None, None, "1.50"),
    ]
    assert (
        read_rows(write_file(text, "t.jsonl")) == read_rows(write_file(text, "t.txt")) == expected
    )
    with pytest.raises(ValueError, match="row 4 is not a JSON object of one row"):
        read_rows(write_file(text + '{"id": 1', "t.jsonl"))
    for orient in ["columns", "records", "split"]:
        with pytest.raises(ValueError, match="an object on each line"):
            read_rows(write_file(pd.DataFrame({"a": [1, 2]}).to_json(orient=orient), "t.json"))


def test_workbook_sheet_is_read_as_text(write_file, tmp_path):
    path = tmp_path / "t.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as workbook:
        sheet = workbook.add_worksheet("Data")
        sheet.write(1, 1, "A title")
        sheet.write_row(3, 1, ["id", "x", "day", "flag", "took", "error"])
        for i in range(30):
            row = 4 + i + (i > 5)
            sheet.write_row(row, 1, [f"{i:03}", (i + 1) / 3e12, datetime.date(2024, 2, 1), i > 0])
            sheet.write(row, 5, 1.5, workbook.add_format({"num_format": "[h]:mm"}))
            sheet.write_formula(row, 6, "=nothing()", None, "#NAME?")
        sheet.write(37, 1, "Source: the bank")
        workbook.add_worksheet("Notes").write(0, 0, "Read me")
        workbook.add_worksheet("More").write_row(0, 0, ["a", "b"])
    with pytest.raises(ValueError, match=r"'Data', 'More'.*open_table\(sheet=NAME\)"):
        open_readers(path)
    (reader,) = open_readers(write_file(path.read_bytes(), "book.csv"), LayoutOptions(sheet="Data"))
    ((cells, row_numbers),) = reader.iter_chunks(reader.columns)
    first_row = cells.to_pylist()[0]
    assert float(first_row.pop("x")) == pytest.approx(1 / 3e12, rel=1e-14, abs=0)
    assert list(first_row.values()) == ["000", "2024-02-01", "false", "129600", None]
    assert (len(row_numbers), row_numbers[0], row_numbers[-1]) == (30, 5, 35)


def test_sheet_above_cell_limit_raises(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["a", "b"])
        sheet.write("XFD1048576", "x")
    with pytest.raises(ValueError, match="spans too many cells"):
        open_readers(tmp_path / "t.xlsx")


ARFF_TEXT = """% A comment
@RELATION r
@ATTRIBUTE 'the size' NUMERIC % in metres
@attribute note string
@attribute class {0,'b c'} % checked
@DATA
1.5, 'it\\'s, "so', 0
% Another
?,"5 % é",'b c' % checked
{1 'p, q'}
2\t5%\t'b c'
"""


def test_arff_parses_quotes_comments_and_sparse_rows(write_file, read_rows):
    path = write_file(ARFF_TEXT, "t.arff")
    (reader,) = open_readers(path)
    assert (reader.target, reader.levels, reader.weight) == ("class", {"class": ["0", "b c"]}, None)
    assert read_rows(path) == [
        ("the size", "note", "class"),
        ("1.5", "it's, \"so", "0"),
        ("?", "5 % é", "b c"),
        ("0", "p, q", "0"),
        ("2", "5%", "b c"),
    ]
    with pytest.raises(ValueError, match="row 12 has the label 'd'"):
        read_rows(write_file(ARFF_TEXT + "1,x,d\n", "t.arff"))


def test_arff_row_weights_are_hidden_column(write_file):
    (reader,) = open_readers(write_file(ARFF_TEXT + "1,x,0, {5}\n{0 2}, {0.5}\n", "t.arff"))
    ((cells, _),) = reader.iter_chunks([reader.weight, "class"])
    assert reader.weight not in reader.columns
    assert cells[0].to_pylist() == ["1", "1", "1", "1", "5", "0.5"]
    assert set(cells[1].to_pylist()) == {"0", "b c"}


@pytest.mark.parametrize(
    ("pattern", "cell"),
    [
        ("yy/MM/dd", "24/01/15"),
        ("yyyy-dd-MM'T'HH:mm", "2024-15-01T00:00"),
        ("d MMM yyyy", "15 Jan 2024"),
    ],
)
def test_arff_date_pattern_is_converted(write_file, pattern, cell):
    (reader,) = open_readers(
        write_file(f'@attribute d date "{pattern}"\n@data\n"{cell}"\n', "t.arff")
    )
    timestamp = datetime.datetime.strptime(cell, reader.date_formats["d"])
    assert timestamp == datetime.datetime(2024, 1, 15)


def test_keel_output_is_target(write_file, read_rows):
    header = (
        "@relation r\n@attribute c{1, 2}\n@attribute x real[0,9]\n@inputs x\n@outputs c\n@data\n"
    )
    path = write_file(header + "1, 1.234\n2, <null>\n", "t.dat")
    assert open_readers(path)[0].target == "c"
    assert read_rows(path)[1:] == [("1", "1.234"), ("2", "<null>")]


def test_npz_is_read_and_corrupt_or_pickled_arrays_raise(tmp_path, read_rows):
    path = tmp_path / "t.npz"
    np.savez(path, X=np.eye(2, dtype=">f4"), y=[["a"], ["b"]])
    assert open_readers(path)[0].target == "y"
    assert read_rows(path) == [("x0", "x1", "y"), (1, 0, "a"), (0, 1, "b")]
    np.savez_compressed(path, X=np.arange(900.0).reshape(30, 30))
    path.write_bytes(path.read_bytes()[:70] + b"\xff" * 30 + path.read_bytes()[100:])
    with pytest.raises(ValueError, match="cannot be read as NumPy arrays"):
        read_rows(path)
    np.savez(path, X=np.eye(2).astype(object))
    with pytest.raises(ValueError, match="pickle"):
        read_rows(path)


def test_directory_combines_formats_and_partition_values(write_file, read_rows, tmp_path):
    write_file("a,b\n1,x\n", "data/license_type=A/1.csv")
    write_file("b;a\nz;2.5\n", "data/license_type=B/deeper/licenses.csv")
    write_file('{"a": 3, "b": "w"}', "data/license_type=__HIVE_DEFAULT_PARTITION__/3.jsonl")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    for name in ["_SUCCESS", ".1.csv.crc", "README.txt", "LICENSE-MIT", "_tmp/4.csv", "notes.md"]:
        write_file("something else", f"data/{name}")
    assert read_rows(tmp_path / "data")[1:] == [
        ("1", "x", "A"),
        ("2.5", "z", "B"),
        ("3", "w", None),
    ]
    write_file("a,c\n1,2\n", "data/license_type=B/5.csv")
    with pytest.raises(ValueError, match=r"5\.csv has 'b', 'c'"):
        read_rows(tmp_path / "data")


def test_directory_deeper_than_recursion_limit_is_read(tmp_path, read_rows):
    directories = [tmp_path]
    for _ in range(1100):
        directories.append(directories[-1] / "d")
        directories[-1].mkdir()
    (directories[-1] / "t.csv").write_text("a,b\n1,2\n")
    try:
        assert read_rows(tmp_path)[1:] == [("1", "2")]
    finally:
        (directories[-1] / "t.csv").unlink()
        for directory in reversed(directories[1:]):
            directory.rmdir()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_reading_avoids_slow_imports_and_works_after_fork(write_file, tmp_path):
    write_file("a,y\n" + "1.5,p\n" * 400_000, "data/k=1/t.csv")
    parquet.write_table(pa.table({"a": [1.5], "y": ["p"]}), tmp_path / "data/k=1/t.parquet")
    script = """
import os, pathlib, sys
from fdus.data.files.readers import open_readers

def count_rows():
    readers = open_readers(pathlib.Path(sys.argv[1]))
    chunks = (chunk for reader in readers for chunk in reader.iter_chunks(reader.columns, ["a"]))
    return sum(len(chunk.row_numbers) for chunk in chunks)

assert count_rows() == 400_001
assert "pandas" not in sys.modules
if not os.fork():
    os._exit(count_rows() != 400_001)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "data"], check=True, timeout=120)
