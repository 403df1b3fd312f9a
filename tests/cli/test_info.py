import json
import re
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import fdus as library
from fdus.model.classifier import info

FORMAT1_DIRECTORY = Path(__file__).parents[1] / "serving" / "format1"


def test_info_reports_training_roles_and_class_counts(fdus, claims):
    claims.with_columns(w=pl.when(pl.col("fraud") == "no").then(2).otherwise(1)).write_csv("t.csv")
    flags = ["--weight", "w", "--groups", "id", "--decision", "recall=0.8"]
    fit_info = json.loads(fdus("fit", "t.csv", "-t", "fraud", "-o", "m", "--json", *flags).out)
    model_info = json.loads(fdus("info", "m", "--json").out)
    kinds = {column["name"]: column["kind"] for column in model_info.pop("columns")}
    assert model_info.items() <= fit_info.items()
    assert (kinds["w"], kinds["id"], kinds["day"]) == ("weights", "groups", "date")
    assert (model_info["target"], model_info["release"]) == ("fraud", library.__version__)
    assert model_info["classes"] == {"no": 210, "yes": 30}
    assert model_info["shares"]["yes"] == pytest.approx(30 / 450)
    assert model_info["held_out"]["recall"] == pytest.approx(0.8, abs=0.07)
    output = fdus("info", "m").out
    assert (
        "predicts the class 'yes' of 'fraud' from 3 columns" in output and "on 240 rows" in output
    )
    assert re.search(r"amount +number +\d+%", output) and "Caught (recall)" in output


def test_fit_and_info_report_leaking_column(fdus, claims):
    claims.with_columns(paid=pl.col("fraud") == "no").write_csv("t.csv")
    assert "--drop paid" in fdus("fit", "t.csv", "-t", "fraud", "-o", "m").out
    assert "--drop paid" in fdus("info", "m").out


def test_format_1_model_works_with_every_command(fdus):
    model_path, data_path = (
        FORMAT1_DIRECTORY / "claims.fdus",
        FORMAT1_DIRECTORY / "claims_messy.csv",
    )
    expected = json.loads((FORMAT1_DIRECTORY / "answers.json").read_text())["claims"][
        data_path.name
    ]["labels"]
    assert "holds neither the label column's name" in fdus("info", model_path).out
    for command in ("predict", "explain"):
        fdus(command, model_path, data_path, "--encoding", "cp1252", "-o", "out.csv")
        assert pl.read_csv("out.csv")["prediction"].to_list() == expected
    fdus("export", model_path, "-o", "m.onnx")
    fdus("decide", model_path, "cut=0.25", "-o", "m")
    model_info = json.loads(fdus("info", "m", "--json").out)
    assert (model_info["release"], model_info["threshold"], model_info["target"]) == (
        "0.1.0",
        0.25,
        None,
    )
    assert model_info["classes"] == {"fraud": None, "ok": None} and model_info["limits"]


def test_html_summary_escapes_column_names(claims):
    X = pd.DataFrame({"<script>": claims["amount"].to_numpy()})
    y = pd.Series(claims["fraud"].to_list(), name="<b>")
    model = library.BoundaryClassifier(effort=0.1).fit(X, y, sample_weight=(y == "no") + 1)
    html = info(model)._repr_html_()
    assert "&lt;script&gt;" in html and "<script>" not in html and "<b>" not in html
    assert model.model_.provenance.roles == {"target": "<b>"}
