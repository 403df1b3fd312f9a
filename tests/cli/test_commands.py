import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import fdus as library


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "--target 'fraud'"),
        ("-t fruad", "Did you mean 'fraud'?"),
        ("-t fraud --method bondary", "Did you mean 'boundary'?"),
        ("-t fraud --method fdus --effort 2", "--effort is not a setting of fdus"),
        ("-t fraud --method rus", "cannot be saved"),
        ("-t fraud --decision best", "is not a rule"),
        ("-t fraud --type city", "needs a column and a kind"),
        ("-t fraud --type city=word", "must be one of"),
        ("-t fraud --type city=number", "column 'city' has"),
        ("-t fraud --monotone amount=more", "--monotone amount=more must have the direction 'up'"),
        ("-t fraud --monotone amount=up -m fdus", "--monotone is not a setting of fdus"),
        ("-t fraud --type city=date --type city=text", "both date and text"),
        ("-t fraud --positive maybe", "is not a class"),
        ("-t fraud --drop fraud", "is dropped"),
        ("-t fraud --groups cty", "Did you mean 'city'?"),
        ("-t fraud -o nowhere/m", "there is no directory"),
    ],
)
def test_invalid_argument_prints_one_line_and_writes_nothing(fdus, data_path, arguments, expected):
    result = fdus("fit", data_path, "-o", "m", *arguments.split(), status=1)
    assert expected in result.err
    assert (result.out, result.err.count("\n"), list(Path().iterdir())) == ("", 1, [])


def test_keyboard_interrupt_prints_nothing(fdus, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(library.BoundaryClassifier, "fit", raise_interrupt)
    assert fdus("fit", "iris0", "-o", "m", status=130).err.strip() == ""


def test_closed_pipe_prints_no_error():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [sys.executable, "-m", "fdus", "datasets", "--json"]
    assert subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE).stderr == b""
    os.close(write_descriptor)


def test_help_imports_no_slow_library():
    command = [sys.executable, "-X", "importtime", "-m", "fdus", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predict" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "polars", "sklearn", "numba", "rich.console"}


def test_resample_copies_csv_lines_verbatim(fdus, claims):
    lines = claims.write_csv(separator=";", decimal_comma=True, null_value="n/a").splitlines()
    Path("t.csv").write_bytes("\n".join(lines).encode())
    sampled = fdus(
        "resample", "t.csv", "-t", "fraud", "--drop", "day", "--ratio", 2
    ).out.splitlines()
    assert sampled == [line for line in lines if line in sampled]
    n_minority = sum(line.endswith("yes") for line in sampled)
    assert n_minority >= 25
    assert (sampled[0], len(sampled)) == (lines[0], 1 + 3 * n_minority)


def test_resample_with_baseline_writes_parquet(fdus, claims, data_path):
    fdus("resample", data_path, "-t", "fraud", "-m", "rus", "-o", "out.parquet")
    sampled = pl.read_parquet("out.parquet").with_columns(pl.col("day").dt.date())
    assert 30 < sampled.height < 120
    assert sampled.equals(claims.filter(pl.col("id").is_in(sampled["id"].to_list())))


def test_evaluate_prints_json_for_each_method_and_fold(fdus, data_path):
    flags = ["-t", "fraud", "-m", "boundary,rus", "--folds", 2, "--groups", "id"]
    result = json.loads(fdus("evaluate", data_path, *flags, "--json").out)
    assert list(result["methods"]) == ["boundary", "rus"]
    assert len(result["folds"]) == 4
    assert result["methods"]["boundary"]["mean"]["roc_auc"] > 0.9


def test_evaluate_writes_report_for_bundled_dataset(fdus):
    output = fdus("evaluate", "iris0", "--folds", 2, "--report", "r.html").out
    assert "150 rows, of which 50" in output
    assert "Evaluation of iris0" in Path("r.html").read_text(encoding="utf-8")


def test_evaluate_ranks_methods_across_datasets(fdus):
    output = fdus("evaluate", "iris0", "ecoli1", "-m", "rus", "-m", "uss", "--folds", 2).out
    assert "On 2 data sets" in output


def test_reproduce_writes_scores_to_output_directory(fdus):
    flags = ["--set", "iris0", "--table", 4, "--repeats", 1, "--jobs", 1]
    assert "iris0" in fdus("reproduce", *flags, "-o", "study").out
    assert pl.read_csv("study/scores.csv").height == 4 * 5


def test_datasets_lists_sizes_and_class_counts(fdus):
    expected = {"name": "yeast5", "rows": 1484, "features": 8, "positives": 44, "ratio": 32.7}
    *_, last_keel_dataset, claims = json.loads(fdus("datasets", "--json").out)
    assert last_keel_dataset == expected | {"simulated": False}
    assert claims["simulated"] and 0 < claims["positives"] < claims["rows"] / 5
    assert "1,484" in fdus("datasets").out


def test_nearly_balanced_labels_require_positive_flag(fdus, claims):
    labels = pl.when(pl.col("amount").fill_null(0) > 50).then(pl.lit("left"))
    claims.select("amount", side=labels.otherwise(pl.lit("right"))).write_csv("t.csv")
    error = fdus("fit", "t.csv", "-t", "side", "-o", "m", status=1).err
    assert "'left' and 'right' are nearly balanced" in error and "--positive" in error
    for label in ("left", "right"):
        fdus("fit", "t.csv", "-t", "side", "-o", "m", "--positive", label)
        assert library.load("m").positive_class_ == label


def test_resample_preserves_fixed_offset_time_zone(fdus, claims):
    timestamp_type = pa.timestamp("us", "+05:30")
    table = claims.to_arrow().append_column("at", pa.array(range(240), timestamp_type))
    parquet.write_table(table, "t.parquet")
    fdus("resample", "t.parquet", "-t", "fraud", "-m", "rus", "-o", "out.parquet")
    sampled = parquet.read_table("out.parquet")
    assert sampled["at"].type == timestamp_type
    assert sampled["at"].cast(pa.int64()).equals(sampled["id"].cast(pa.int64()))
