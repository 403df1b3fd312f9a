import pickle
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from fdus import datasets
from fdus.data.files import open_table

CSV_TEXT = "a,y\n" + "".join(f"{i}.5,{'pq'[i % 2]}\n" for i in range(1000))


def test_parquet_keeps_stored_types(tmp_path):
    path = tmp_path / "[t].parquet"
    pl.DataFrame(
        {
            "f": pl.Series([1.5, np.nan], dtype=pl.Float32),
            "code": pl.Series(["1", "2 "], dtype=pl.Categorical),
            "day": [date(2024, 1, 31), None],
            "money": [Decimal("1.25"), None],
            "n": [-999, 2],
            "list": [[1], [2]],
        }
    ).write_parquet(path)
    frame = open_table(path, drop=["list"], missing=["-999"]).read()
    assert frame["f"].dtype == pl.Float32
    assert frame.rows() == [(1.5, "1", date(2024, 1, 31), 1.25, None), (None, "2", None, None, 2)]
    overridden_table = open_table(path, types={"code": "number", "n": "category"})
    assert overridden_table.read(["code", "n"]).rows() == [(1, "-999"), (2, "2")]
    with pytest.raises(ValueError, match=r"open_table\(drop=\['list'\]\)"):
        open_table(path).read()


def test_excel_columns_are_typed(tmp_path):
    path = tmp_path / "t.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as workbook:
        sheet = workbook.add_worksheet("Data")
        sheet.write(1, 1, "A title")
        sheet.write_row(3, 1, ["id", "x", "day", "flag", "bad"])
        for i in range(30):
            cells = [f"{i:03}", (i + 1) / 3e12, datetime(2024, 2, 1), i > 0, i if i < 29 else "x"]
            sheet.write_row(4 + i + (i > 5), 1, cells)
        workbook.add_worksheet("Notes").write(0, 0, "Read me")
        workbook.add_worksheet("More").write_row(0, 0, ["a", "b"])
    with pytest.raises(ValueError, match=r"'Data', 'More'.*open_table\(sheet=NAME\)"):
        open_table(path)
    frame = open_table(path, sheet="Data", drop=["bad"]).read()
    assert frame.height == 30
    assert frame.row(0) == ("000", pytest.approx(1 / 3e12, 1e-14, 0), datetime(2024, 2, 1), False)
    with pytest.raises(ValueError, match="row 35: column 'bad' has 'x'"):
        open_table(path, sheet="Data").read()


def test_arff_columns_have_declared_types(write_file):
    text = """% A comment
@RELATION r
@ATTRIBUTE 'the size' NUMERIC
@attribute note string
@attribute class {0,'b c'}
@DATA
1.5, 'it\\'s, so', 0
% Another
?,"x",'b c'
{1 'p, q'}
"""
    table = open_table(write_file(text, "t.arff"))
    assert (table.columns, table.target) == (["the size", "note", "class"], "class")
    assert table.read().rows() == [(1.5, "it's, so", "0"), (None, "x", "b c"), (0, "p, q", "0")]


def test_keel_output_is_target(write_file):
    header = (
        "@relation r\n@attribute c{1, 2}\n@attribute x real[0,9]\n@inputs x\n@outputs c\n@data\n"
    )
    table = open_table(write_file(header + "1, 1.234\n2, <null>\n", "t.dat"))
    assert table.target == "c"
    assert table.read().rows() == [("1", 1.234), ("2", None)]


def test_directory_combines_formats_and_partition_values(write_file, tmp_path):
    write_file("a,b\n1,x\n", "data/y=no/1.csv")
    write_file("b;a\nz;2.5\n", "data/y=yes/deeper/2.csv")
    pl.DataFrame({"b": ["w"], "a": [3]}).write_parquet(tmp_path / "data/y=yes/3.parquet")
    for name in ["_SUCCESS", ".1.csv.crc", "README.txt", "_temporary/4.csv", "notes.md"]:
        write_file("something else", f"data/{name}")
    rows = open_table(tmp_path / "data").read().rows()
    assert rows == [(1, "x", "no"), (3, "w", "yes"), (2.5, "z", "yes")]
    write_file("a,c\n1,2\n", "data/y=yes/5.csv")
    with pytest.raises(ValueError, match=r"5\.csv has 'b', 'c'"):
        open_table(tmp_path / "data")


def test_partitions_are_small_and_cover_table(tmp_path, small_blocks):
    frame = pl.DataFrame({"a": np.arange(5000.0), "y": np.arange(5000) % 2})
    frame[:3000].write_parquet(tmp_path / "1.parquet", row_group_size=700)
    frame[3000:].write_csv(tmp_path / "2.csv")
    table = open_table(tmp_path)
    assert_frame_equal(table.read(), frame)
    assert len(table.parts()) > 3
    assert max(len(pickle.dumps(item)) for item in [table, *table.parts()]) < 5000
    partitions = pickle.loads(pickle.dumps(table.parts()))
    labels = [block["y"].to_list() for partition in partitions for block in partition.blocks(["y"])]
    assert labels == [block["y"].to_list() for block in table.blocks()]
    assert_frame_equal(pickle.loads(pickle.dumps(table)).read(), frame)
    assert pl.concat(table.take(np.array([0, 2999, 4999])))["a"].to_list() == [0, 2999, 4999]


def test_small_file_is_parsed_once(write_file):
    path = write_file(CSV_TEXT)
    table = open_table(path)
    table.read()
    path.unlink()
    assert table.read().shape == (1000, 2)


def test_bundled_datasets_load():
    assert len(datasets.names()) == 20
    assert set(datasets.published()["dataset"]) == set(datasets.names())
    for name in datasets.names():
        X, y = datasets.load(name)
        assert 0 < (y == "positive").sum() < (y == "negative").sum() < len(X) == len(y)
    X, y = datasets.load("yeast5")
    assert (X.shape, (y == "positive").sum()) == ((1484, 8), 44)
    assert set(datasets.load("kr-vs-k-three_vs_eleven")[0].dtypes) == {pl.String}
    with pytest.raises(FileNotFoundError, match="Did you mean 'yeast5'"):
        open_table("yeest5")


def test_column_names_ignore_case_and_typos_get_suggestion(write_file):
    assert open_table(write_file(CSV_TEXT), target="Y ").target == "y"
    with pytest.raises(ValueError, match="Did you mean 'size'"):
        open_table(write_file("size,y\n1,p\n"), target="sise")


def test_regex_like_names_are_literal_and_empty_table_raises(write_file):
    table = open_table(write_file("*,^a$,ab\nx,1,\nz,2,3\n"))
    assert table.read().rows() == [("x", 1, None), ("z", 2, 3)]
    assert table.read(["*"], raw=True).rows() == [("x",), ("z",)]
    with pytest.raises(ValueError, match="no rows"):
        open_table(write_file("a,b\n")).read()


def test_duplicates_of_dropped_and_target_columns_are_dropped(write_file):
    path = write_file("a,s,s,y,y\n1,2,3,p,p\n")
    assert open_table(path, target="y").columns == ["a", "s", "s.1", "y"]
    assert open_table(path, drop=["s"]).columns == ["a", "y", "y.1"]


def test_declared_date_format_is_applied(write_file):
    header = '@relation r\n@attribute d date "yy/MM/dd"\n@attribute c {a,A}\n@data\n'
    table = open_table(write_file(header + "24/01/15,a\n24/01/16,A\n", "t.arff"))
    assert table.read().rows() == [(datetime(2024, 1, 15), "a"), (datetime(2024, 1, 16), "A")]


def test_fixed_offset_time_zone_becomes_utc(tmp_path):
    timestamps = pa.array([0], pa.timestamp("us", "+05:30"))
    pq.write_table(pa.table({"at": timestamps}), tmp_path / "t.parquet")
    for raw in (False, True):
        assert open_table(tmp_path / "t.parquet").read(raw=raw).item().timestamp() == 0
