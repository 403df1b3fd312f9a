import gzip
import io
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from libraries import open_onnx_session
from polars.testing import assert_frame_equal

import fdus as library
from fdus.data.files.readers import base


def parse_output(text):
    return pl.read_csv(io.StringIO(text), infer_schema=False).with_columns(
        pl.col("^probability.*$").cast(float)
    )


def format_european_csv(claims):
    text = claims.write_csv(separator=";", decimal_comma=True, date_format="%d/%m/%Y")
    return f"Claims 2024\n\n{text}\n;;;;\n"


def format_arff(claims):
    types = ["string", "real", "{Köln, Oslo, 'São Paulo'}", "date", "{no, yes}"]
    header = "".join(
        f"@attribute {name} {arff_type}\n"
        for name, arff_type in zip(claims.columns, types, strict=True)
    )
    return f"@relation c\n{header}@data\n{claims.write_csv(include_header=False, null_value='?')}"


def write_directory(claims, path):
    path.mkdir()
    claims[:100].write_csv(path / "1.csv")
    claims[100:].select(reversed(claims.columns)).write_parquet(path / "2.parquet")


WRITERS = {
    "t.tsv": lambda table, path: table.write_csv(
        path, separator="\t", null_value="n/a", include_bom=True
    ),
    "t.csv.gz": lambda table, path: path.write_bytes(gzip.compress(table.write_csv().encode())),
    "european.csv": lambda table, path: path.write_bytes(format_european_csv(table).encode()),
    "utf16.txt": lambda table, path: path.write_bytes(
        table.write_csv(separator="\t").encode("utf-16")
    ),
    "t.parquet": lambda table, path: table.write_parquet(path),
    "t.xlsx": lambda table, path: table.write_excel(path),
    "t.arff": lambda table, path: path.write_bytes(format_arff(table).encode()),
    "t.dat.gz": lambda table, path: path.write_bytes(gzip.compress(format_arff(table).encode())),
    "directory": write_directory,
}


@pytest.mark.parametrize("file_name", WRITERS)
def test_each_file_format_scores_like_plain_csv(fdus, claims, data_path, model_path, file_name):
    WRITERS[file_name](claims, Path(file_name))
    expected = parse_output(fdus("predict", model_path, data_path, "--keep", "id").out)
    assert_frame_equal(
        parse_output(fdus("predict", model_path, file_name, "--keep", "id").out), expected
    )
    if file_name != "directory":  # Its blocks differ, so a fit samples different rows.
        fdus("fit", file_name, "--target", "fraud", "-o", "m")
        assert_frame_equal(
            parse_output(fdus("predict", "m", data_path, "--keep", "id").out), expected
        )


def test_encoding_applies_to_directory_and_history(fdus, claims):
    for encoding in ["utf-8", "cp1252"]:
        Path(encoding).mkdir()
        log = claims.sort("day")
        Path(encoding, "old.csv").write_bytes(log[:200].write_csv().encode(encoding))
        Path(f"{encoding}.csv").write_bytes(log[200:].write_csv().encode(encoding))
    options = ["--encoding", "cp1252"]
    fdus("fit", "cp1252", "-t", "fraud", "--time", "day", "--entity", "city", "-o", "m", *options)
    expected = fdus("predict", "m", "utf-8.csv", "--history", "utf-8", "--keep", "city").out
    result = fdus("predict", "m", "cp1252.csv", "--history", "cp1252", "--keep", "city", *options)
    assert result.out == expected
    assert "Köln" in expected


def test_multiclass_npz_is_fitted_scored_and_explained(fdus):
    y = np.repeat([0, 1, 2], [120, 30, 20])
    np.savez("t.npz", X=np.random.default_rng(0).normal(size=(170, 2)) + 6 * y[:, None], y=y)
    assert "highest relative to its threshold" in fdus("fit", "t.npz", "-o", "m").out
    scored = parse_output(fdus("predict", "m", "t.npz").out)
    assert scored.columns == ["prediction", "probability_0", "probability_1", "probability_2"]
    assert (scored["prediction"].cast(int).to_numpy() == y).mean() > 0.95
    explained = pl.read_csv(io.StringIO(fdus("explain", "m", "t.npz").out))
    total = explained["base"] + explained["effect_x0"] + explained["effect_x1"]
    np.testing.assert_allclose(total, explained["log_odds"], atol=1e-4)
    assert (total > 0).mean() > 0.9


def test_fit_prints_inferred_column_kinds(fdus, claims):
    claims.with_columns(w=2.0, note=pl.lit("x")).rename({"city": "[/b]:smile:\x1b"}).write_csv(
        "t.csv"
    )
    output = fdus("fit", "t.csv", "-t", "Fraud", "-o", "m", "--weight", "w", "--drop", "note").out
    for pattern in [
        "id +left out +a row identifier",
        "amount +number",
        r"\[/b\]:smile:\\x1b +category +3 categories",
        "day +date",
        "w +weights",
        "note +left out +dropped",
        "yes +30 ",
        "flagged as 'yes' .* threshold 0",
    ]:
        assert re.search(pattern, output), output


def test_fit_passes_options_to_estimator(fdus, data_path):
    flags = ["--method", "fdus", "--seed", 3, "--decision", "cut=0.25", "--time", "day"]
    model_info = json.loads(fdus("fit", data_path, "-t", "fraud", "-o", "m", "--json", *flags).out)
    assert (model_info["threshold"], model_info["classes"]) == (0.25, {"no": 210, "yes": 30})
    model = library.load("m")
    assert (type(model).__name__, model.random_state) == ("FDUSClassifier", 3)
    assert "day" not in model.feature_names_in_


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(base, "MAX_BLOCK_CELLS", 200)


def test_predict_matches_library_across_blocks(fdus, claims, data_path, model_path, small_blocks):
    scored = parse_output(fdus("predict", model_path, data_path, "-k", "id").out)
    model = library.load(model_path)
    assert scored.columns == ["id", "prediction", "probability"]
    assert scored["id"].equals(claims["id"])
    assert scored["prediction"].to_list() == model.predict(claims).tolist()
    np.testing.assert_allclose(scored["probability"], model.predict_proba(claims)[:, 1], rtol=1e-5)


def test_predict_parses_small_file_with_training_formats(fdus, claims, data_path):
    Path("t.csv").write_bytes(format_european_csv(claims).encode())
    fdus("fit", "t.csv", "-t", "fraud", "-o", "m", "--missing", "-999")
    Path("new.csv").write_text("DAY;city;amount;x\n01/02/2024;Oslo;1.234;\n1/2/2024;Oslo;-999;\n")
    Path("iso.csv").write_text("day,city,amount\n2024-02-01,Oslo,1234\n2024-02-01,Oslo,\n")
    assert fdus("predict", "m", "new.csv").out == fdus("predict", "m", "iso.csv").out


def test_level_na_from_frame_is_not_read_as_missing(fdus, claims):
    X = claims.select("amount", region=pl.col("fraud").replace({"yes": "NA", "no": "EU"}))
    model = library.BoundaryClassifier(random_state=0).fit(X, claims["fraud"])
    library.save(model, "m")
    X.write_csv("t.csv")
    probability = parse_output(fdus("predict", "m", "t.csv").out)["probability"]
    np.testing.assert_allclose(probability, model.predict_proba(X)[:, 1], rtol=1e-5)


def test_decision_rule_changes_without_refit(fdus, data_path, model_path):
    flagged = fdus("predict", model_path, data_path, "--decision", "cut=0").out
    assert set(parse_output(flagged)["prediction"]) == {"yes"}
    fdus("decide", model_path, "cut=0", "-o", "m")
    assert fdus("predict", "m", data_path).out == flagged


def test_failed_predict_writes_no_file(fdus, claims, model_path):
    claims.rename({"amount": "amont"}).write_csv("t.csv")
    assert "lacks 'amount'" in fdus("predict", model_path, "t.csv", "-o", "out.csv", status=1).err
    Path("t.csv").write_text("amount,city,day\nlots,Oslo,2024-01-01\n")
    error = fdus("predict", model_path, "t.csv", "-o", "out.csv", status=1).err
    assert "row 2: column 'amount' has 'lots'" in error
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


def test_no_command_overwrites_its_input(fdus, data_path, model_path):
    original_bytes = data_path.read_bytes(), model_path.read_bytes()
    for arguments in [
        ["fit", data_path, "-t", "fraud", "-o", data_path],
        ["predict", model_path, data_path, "-o", data_path],
        ["predict", model_path, data_path, "-o", model_path],
        ["explain", model_path, data_path, "-o", data_path],
        ["export", model_path, "-o", model_path],
        ["decide", model_path, "f1", "-o", model_path],
        ["resample", data_path, "-t", "fraud", "-o", data_path],
        ["evaluate", data_path, "-t", "fraud", "--report", data_path],
    ]:
        assert "would overwrite the input" in fdus(*arguments, status=1).err
    assert (data_path.read_bytes(), model_path.read_bytes()) == original_bytes


def test_explain_effects_sum_to_log_odds(fdus, data_path, model_path):
    fdus("explain", model_path, data_path, "--keep", "id", "-o", "out.parquet")
    explained = pl.read_parquet("out.parquet")
    assert explained.columns[4:] == ["base", "effect_amount", "effect_city", "effect_day"]
    total = explained[:, 4:].sum_horizontal().to_numpy()
    np.testing.assert_allclose(1 / (1 + np.exp(-total)), explained["probability"], atol=1e-5)
    assert explained["effect_amount"].abs().mean() > explained["effect_city"].abs().mean()


def test_exported_onnx_model_predicts_label(fdus, model_path):
    fdus("export", model_path, "-o", "m.onnx")
    row = {"amount": np.array([2000.0]), "city": np.array(["Oslo"]), "day": np.array([1.71e9])}
    assert open_onnx_session("m.onnx").run(["label"], row)[0].tolist() == ["yes"]


def test_flagged_rows_have_reasons_and_are_sorted_by_probability(
    fdus, claims, data_path, model_path, small_blocks
):
    scored = parse_output(fdus("predict", model_path, data_path, "-k", "id").out)
    flagged = scored.filter(prediction="yes").sort("probability", descending=True)
    assert 10 < len(flagged) < 60
    for command in (["predict"], ["explain"], ["explain", "--top", 2]):
        alerts = parse_output(fdus(*command, model_path, data_path, "--flagged", "-k", "id").out)
        assert_frame_equal(alerts[:, 1:4], flagged)
        assert alerts["position"].cast(int).equals(alerts["id"].cast(int))
    assert set(alerts["reason_1"]) == {"amount"} and alerts.columns[-1] == "effect_2"
    assert alerts["value_1"].cast(float).equals(claims["amount"][alerts["id"].cast(int)])
    empty_output = fdus(
        "explain", model_path, data_path, "--flagged", "--top", 2, "--decision", "cut=1"
    ).out
    assert (
        empty_output.startswith("position,prediction,probability,reason_1")
        and empty_output.count("\n") == 1
    )


def test_predict_prints_positive_class_and_drift_warning(fdus, claims, model_path):
    pl.concat([claims] * 5).write_csv("t.csv")
    assert (
        fdus("predict", model_path, "t.csv").err == "The probability is that of the class 'yes'.\n"
    )
    pl.concat([claims] * 5).with_columns(pl.col("amount") * 100).write_csv("t.csv")
    warning, _ = fdus("predict", model_path, "t.csv").err.splitlines()
    assert warning.startswith("Warning: ") and "'amount'" in warning


def test_type_monotone_and_positive_flags_reach_model(fdus, claims):
    visits = np.random.default_rng(0).integers(5, size=240)
    claims.with_columns(visits=visits, fraud=(pl.col("fraud") == "yes") * 1).write_csv("t.csv")
    flags = ["--type", "Visits=category", "--monotone", "AMOUNT=down", "--positive", 0]
    fdus("fit", "t.csv", "-t", "fraud", "-o", "m", *flags)
    model = library.load("m")
    assert (model.positive_class_, model.schema_.columns[-1].kind) == (0, "category")
    rows = claims[[0] * 200].with_columns(amount=np.linspace(-2000, 3000, 200), visits=1)
    rows.write_csv("new.csv")
    probability = parse_output(fdus("predict", "m", "new.csv").out)["probability"]
    assert probability.diff().max() <= 0 and probability[0] > probability[-1] + 0.3
