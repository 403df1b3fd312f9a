import csv
import datetime
import decimal
import os
import subprocess
import sys

import pyarrow as pa
import pytest

from fdus.data.files.readers import open_readers
from fdus.data.files.writing import check_output_path, write_table

TABLE = pa.table({"n": [-1.5, None, 3.0], "text": ['a,"b', "é\nx", None], "k": [1, 2, 3]})


@pytest.mark.parametrize(
    "extension", ["csv", "tsv", "csv.gz", "csv.bz2", "csv.xz", "tsv.zst", "csv.zip", "parquet"]
)
def test_written_table_round_trips(tmp_path, extension):
    path = tmp_path / f"out.{extension}"
    assert write_table([TABLE[:0], TABLE[:1], TABLE[1:]], path) == 3
    ((cells, _),) = open_readers(path)[0].iter_chunks(TABLE.column_names)
    assert cells.cast(TABLE.schema).equals(TABLE)
    assert list(tmp_path.iterdir()) == [path]


def test_arrow_types_are_formatted_as_csv(tmp_path):
    columns = {
        "float": [1.0, 0.1 + 0.2],
        "a, b": pa.array(["no", "=x,y"]).dictionary_encode(),
        "view": pa.array(["yes", None], pa.string_view()),
        "flag": [True, None],
        "day": [datetime.date(2024, 1, 31), None],
        "money": [decimal.Decimal("-1.25"), None],
        "nothing": [None, None],
    }
    write_table([pa.table(columns)], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        'float,"a, b",view,flag,day,money,nothing',
        "1.0,no,yes,true,2024-01-31,-1.25,",
        '0.30000000000000004,"\'=x,y",,,,,',
    ]
    with pytest.raises(ValueError, match=r"'list' has type list.*\.parquet"):
        write_table([pa.table({"list": [[1]]})], tmp_path / "out.csv")


def test_gzip_header_has_final_file_name(tmp_path):
    write_table([TABLE], tmp_path / "out.csv.gz")
    assert (tmp_path / "out.csv.gz").read_bytes()[10:].startswith(b"out.csv\0")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_file_size_limit_raises_and_leaves_no_file(tmp_path):
    script = """
import resource, sys
import numpy as np, pyarrow as pa
from fdus.data.cells import from_numpy, from_strings
from fdus.data.files.writing import write_table

columns = [from_numpy(np.random.default_rng(0).random(9000)), from_strings(["=a,b"] * 9000)]
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
for name in ["out.csv", "out.csv.gz", "out.csv.zip", "out.parquet"]:
    try:
        write_table([pa.Table.from_arrays(columns, ["x", "text"])], f"{sys.argv[1]}/{name}")
    except OSError as error:
        print(error)
assert "pandas" not in sys.modules
"""
    result = subprocess.run(
        [sys.executable, "-B", "-c", script, tmp_path], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("cannot be written: File too large") == 4
    assert not list(tmp_path.iterdir())


def test_formulas_are_escaped_and_numbers_are_not(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "-cmd|x", "-A1", "-e1"]
    formulas.append("\xa0=1")
    literals = ["-1.5", "-1,5", "+3", "-1e-5", "-$5", "-1 234,5", "-", "a=b", "007"]
    write_table([pa.table({"=h": formulas + literals})], tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as stream:
        cells = [row[0] for row in csv.reader(stream)]
    assert cells == ["'" + text for text in ["=h", *formulas]] + literals


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_escaped_formulas_are_read_back_unchanged(tmp_path, name):
    cells = ["+ve", "-ve", "'+ve", "''=1", "@a,b", " =1", "'tis", "'-5", "-5", "'", None]
    table = pa.table({"@name": cells, "k": list(map(str, range(len(cells))))})
    write_table([table], tmp_path / name)
    assert "\n'+ve" in (tmp_path / name).read_text()
    ((actual, _),) = open_readers(tmp_path / name)[0].iter_chunks(table.column_names)
    assert actual.to_pydict() == table.to_pydict()


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("error_type", [ValueError, KeyboardInterrupt])
def test_failure_preserves_existing_file(write_file, tmp_path, name, error_type):
    def iter_blocks():
        yield TABLE
        raise error_type

    path = write_file("old", name)
    with pytest.raises(error_type):
        write_table(iter_blocks(), path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_permissions_are_default_or_preserved(write_file, tmp_path):
    existing_path = write_file("old")
    write_table([TABLE], tmp_path / "new.csv")
    assert (tmp_path / "new.csv").stat().st_mode == existing_path.stat().st_mode
    existing_path.chmod(0o600)
    write_table([TABLE], existing_path)
    assert existing_path.stat().st_mode & 0o777 == 0o600


def test_output_path_must_not_be_or_be_inside_input(write_file, tmp_path):
    input_file = write_file("a\n1\n", "in/t.csv")
    (tmp_path / "soft.csv").symlink_to(input_file)
    os.link(input_file, tmp_path / "hard.csv")
    for output_path in [input_file, tmp_path / "soft.csv", tmp_path / "hard.csv"]:
        for input_path in [input_file, input_file.parent]:
            with pytest.raises(ValueError, match="input"):
                check_output_path(output_path, [input_path])
    with pytest.raises(ValueError, match="inside the input directory"):
        check_output_path(input_file.parent / "new.csv", [input_file.parent])
    check_output_path(input_file.parent / "new.csv", [input_file])
