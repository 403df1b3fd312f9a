"""Files from warehouses, log collectors and other learners are read right, or rejected by name."""

import gzip
import json
import os
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

import fdus
from fdus.data.files import open_table


def test_int96_timestamps_keep_distant_dates(tmp_path):
    expected = [datetime(1, 1, 1), datetime(2024, 1, 1, 0, 0, 0, 5), None, datetime(9999, 12, 31)]
    table = pa.table({"valid_to": pa.array(expected, pa.timestamp("us"))})
    path = tmp_path / "t.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert open_table(path).read()["valid_to"].to_list() == expected


@pytest.mark.parametrize("name", ["t.arrow", "t.arrows", "t.bin"])
def test_arrow_stream_is_read(tmp_path, small_blocks, name):
    levels = pa.array(["a", "b", None] * 100).dictionary_encode()
    table = pa.table({"x": np.arange(300) / 2, "level": levels, "z": np.arange(300) % 7})
    with pa.ipc.new_stream(tmp_path / name, table.schema) as writer:
        writer.write_table(table, max_chunksize=70)
    opened = open_table(tmp_path / name)
    assert opened.read().to_dict(as_series=False) == table.to_pydict()
    assert opened.read(["z"])["z"].to_list() == table["z"].to_pylist()


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_equals_its_matrix(tmp_path, zero_based):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 5)).round(3) * (rng.random((400, 5)) < 0.6)
    X[0], y = 0, np.where(X[:, 0] + X[:, 4] > 1, 1, -1)
    with gzip.open(tmp_path / "train.txt.gz", "wb") as stream:
        dump_svmlight_file(X, y, stream, zero_based=zero_based, comment="a", query_id=y + 2)
    table = open_table(tmp_path / "train.txt.gz")
    assert table.columns == [*(f"x{j + (not zero_based)}" for j in range(5)), "y"]
    assert_array_equal(table.read().to_numpy(), np.column_stack([X, y]))
    assert_array_equal(table.read(["qid"])["qid"], y + 2)

    model = fdus.BoundaryClassifier(effort=0.1, random_state=0).fit(table)
    X[:, [0, -1]] = 0  # The new file mentions neither the first nor the last column.
    dump_svmlight_file(X, y, str(tmp_path / "new.txt"), zero_based=zero_based)
    assert_array_equal(model.predict_proba(tmp_path / "new.txt"), model.predict_proba(X))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 1:2\n-1 2:x\n", "cannot be read as LIBSVM"),
        ("1 1:2 2000000000:1\n", "load_svmlight_file"),
        ("#separator \\x09\n#path\tconn\n#fields\tts\tuid\n1.5\tC1\n", "a Zeek log"),
        ("#Version: 1.0\n#Fields: date time\n2024-01-01 10:00\n", "a W3C extended log"),
        ("<table><tr><td>a</td></tr></table>", "XML or a web page"),
        ("<style>td{a:b}</style>\n<table>".encode("utf-16"), "XML or a web page"),
        ("MIME-Version: 1.0\nContent-Type: multipart/related\n", "XML or a web page"),
        ("1\t10:01\t1.5\n2\t10:02\t2.5\n", "looks like data"),
        ("1\t10:31\n2\t10:32\n", "looks like data"),
    ],
)
def test_unreadable_format_is_named(write_file, content, message):
    with pytest.raises(ValueError, match=message):
        open_table(write_file(content, "t.xls"))


@pytest.mark.parametrize(("name", "encoding"), [("t.xls", "utf-16"), ("t.xlsx", "utf-8")])
def test_text_under_workbook_extension_is_read(write_file, name, encoding):
    path = write_file("payee\tamount\nCafé\t1.5\nshop\t2\n".encode(encoding), name)
    assert open_table(path).read().rows() == [("Café", 1.5), ("shop", 2)]


@pytest.mark.parametrize("opened", ["lake", "lake/table", "lake/table/data"])
@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_transactional_table_is_rejected(tmp_path, write_file, opened, marker, name):
    path = write_file("", "lake/table/data/part-0.parquet")
    pq.write_table(pa.table({"x": [1.5]}), path)
    assert len(open_table(tmp_path / opened).read()) == 1
    write_file("{}", f"lake/table/{marker}")
    with pytest.raises(ValueError, match=f"table is an? .*{name} table"):
        open_table(tmp_path / opened)


def test_subdirectories_are_read_without_inodes(tmp_path, write_file, monkeypatch):
    for index in range(3):
        write_file(f"x,z\n{index},a\n", f"d/part={index}/t.csv")
    stat = os.stat

    def stat_without_inode(*args, **kwargs):
        mode, _, *others = stat(*args, **kwargs)
        return os.stat_result((mode, 0, *others))

    monkeypatch.setattr(os, "stat", stat_without_inode)
    assert open_table(tmp_path / "d").read()["x"].to_list() == [0, 1, 2]


def test_json_key_may_hold_text_or_object(write_file):
    records = [{"a": "text", "b": None}, {"a": {"x": 1}, "b": {"c": {"d": 2}}}, {"a": None}]
    frame = open_table(write_file("\n".join(map(json.dumps, records)), "t.jsonl")).read()
    assert frame.columns == ["a", "a.x", "b.c.d"]
    assert frame["a"].to_list() == ["text", None, None]


def test_json_with_only_an_empty_key_is_rejected(write_file):
    with pytest.raises(ValueError, match="has no columns"):
        open_table(write_file('{"": 1}', "t.jsonl"))


def test_libsvm_files_of_a_directory_may_differ_in_width(tmp_path, write_file):
    write_file("1 1:2\n", "d/a.txt")
    write_file("-1 3:4\n", "d/b.txt")
    assert open_table(tmp_path / "d").read(["x1", "x3", "y"]).rows() == [(2, 0, 1), (0, 4, -1)]


@pytest.mark.parametrize("header", ["#Fields: see the dictionary\nname,value", "<NAME>,<VALUE>"])
def test_header_like_a_signature_is_read(write_file, header):
    assert open_table(write_file(f"{header}\na,1\nb,2\n")).read().rows() == [("a", 1), ("b", 2)]
