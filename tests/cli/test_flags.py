"""Messages on the command line name flags in place of the library's parameters."""

import inspect
import json
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import fdus as library
from fdus.cli import root_command
from fdus.cli.flags import FlagFormatter
from fdus.data.files import open_table
from fdus.evaluation.study import reproduce
from fdus.model.monitoring.leaks import Leak
from fdus.utils.messages import Message, Parameter, Placeholder
from fdus.utils.text_tables import TextTable

COLUMN = Placeholder("COLUMN")
MESSAGE = Message(t"Pass {Parameter('drop', ['unit price'], owner='open_table')}.")
RENDERED_MESSAGE = "Pass --drop 'unit price'."


def format_parameter(command_name, parameter):
    return FlagFormatter(root_command.commands, command_name).format_parameter(parameter)


@pytest.mark.parametrize(
    ("command_name", "parameter", "expected"),
    [
        ("fit", Parameter("y"), "--target"),
        ("fit", Parameter("target", "fraud", owner="open_table"), "--target fraud"),
        ("fit", Parameter("sheet", owner="open_table"), "--sheet"),
        ("fit", Parameter("sample_weight", COLUMN), "--weight COLUMN"),
        ("fit", Parameter("random_state", 0), "--seed 0"),
        ("fit", Parameter("n_jobs", -1), "--jobs -1"),
        ("fit", Parameter("header_row", 0), "--header-row 0"),
        ("fit", Parameter("image_folder", "my photos"), "--images 'my photos'"),
        ("fit", Parameter("entities", ["card", "shop"]), "--entity card --entity shop"),
        ("fit", Parameter("types", {"zip": "category"}), "--type zip=category"),
        ("fit", Parameter("types", {"a b": "date", 0: "text"}), "--type 'a b'=date --type 0=text"),
        ("fit", Parameter("encoders", {COLUMN: Placeholder("<x>")}), "--encoder COLUMN=<x>"),
        ("fit", Parameter("monotone", {"a": 1, "b": -1}), "--monotone a=up --monotone b=down"),
        ("fit", Parameter("drop", ("$total",)), "--drop '$total'"),
        ("fit", Parameter("missing", [""]), "--missing ''"),
        ("fit", Parameter("separator", ";"), "--separator ';'"),
        ("fit", Parameter("separator", "\t"), "--separator tab"),
        ("fit", Parameter("label_delay", None), "no --label-delay"),
        ("fit", Parameter("entities", []), "no --entity"),
        ("fit", Parameter("X"), "DATA"),
        ("evaluate", Parameter("cv", 5), "--folds 5"),
        ("evaluate", Parameter("methods", ["rus", "uss"]), "--method rus --method uss"),
        ("explain", Parameter("flagged", True), "--flagged"),
        ("explain", Parameter("flagged", False), "no --flagged"),
        ("resample", Parameter("sampling_strategy", 1 / 49), "--ratio 49"),
        ("resample", Parameter("sampling_strategy", "not minority"), "--ratio 1"),
        ("reproduce", Parameter("folder", "study"), "--output study"),
        ("decide", Parameter("decision", "f2"), "f2"),
        # The running command has no such flag.
        ("predict", Parameter("entities", [COLUMN]), "--entity COLUMN"),
        ("info", Parameter("decision", "f1"), "--decision f1"),
        (None, Parameter("cv"), "--folds"),
        # No command has such a flag.
        ("fit", Parameter("patience", 3), "patience=3"),
        ("fit", Parameter("reading", owner="open_table"), "open_table(reading=...)"),
        ("info", Parameter("X"), "`X`"),
    ],
)
def test_parameter_is_formatted_as_flag(command_name, parameter, expected):
    assert format_parameter(command_name, parameter) == expected


@pytest.mark.parametrize(
    ("function", "names_without_flag"),
    [
        (open_table, {"path", "reading"}),
        (library.BoundaryClassifier.fit, {"self", "X"}),
        (library.evaluate, {"X", "progress"}),
        (library.check, {"model", "X"}),
        (reproduce, {"progress"}),
    ],
)
def test_options_are_named_after_library_parameters(function, names_without_flag):
    names = inspect.signature(function).parameters
    flags = {name: format_parameter(None, Parameter(name)) for name in names}
    assert {name for name in names if not flags[name].startswith("--")} == names_without_flag


def test_library_errors_name_flags_of_running_command(fdus, data_path, model_path):
    fit_error = fdus("fit", data_path, "-t", "fraud", "-o", "m", "--effort", 0.01, status=1).err
    assert fit_error.startswith("Error: --effort 0.01 ")
    predict_error = fdus("predict", model_path, data_path, "--decision", "top 3", status=1).err
    assert predict_error.startswith("Error: --decision 'top 3' ")
    decide_error = fdus("decide", model_path, "best", "-o", "m", status=1).err
    assert decide_error.startswith("Error: best ")
    history_error = fdus("predict", model_path, data_path, "--history", data_path, status=1).err
    assert "--entity COLUMN" in history_error


def test_error_from_another_process_names_flags(fdus, model_path, monkeypatch):
    def raise_unpickled_error(model, path):
        raise pickle.loads(pickle.dumps(ValueError(Message(t"{Parameter('cv')}: {MESSAGE}"))))

    monkeypatch.setattr(library, "export_onnx", raise_unpickled_error, raising=False)
    error = fdus("export", model_path, "-o", "m.onnx", status=1).err
    assert error == f"Error: --folds: {RENDERED_MESSAGE}\n"


def test_warning_from_worker_thread_names_flags(fdus, model_path, monkeypatch):
    def warn_in_thread(model, path):
        with ThreadPoolExecutor(1) as executor:
            executor.submit(warnings.warn, MESSAGE).result()

    monkeypatch.setattr(library, "export_onnx", warn_in_thread, raising=False)
    assert fdus("export", model_path, "-o", "m.onnx").err == f"Warning: {RENDERED_MESSAGE}\n"


def test_summary_and_table_name_flags(fdus, model_path, monkeypatch):
    table = TextTable("Title", ["Note"], [[MESSAGE]], note=MESSAGE)
    monkeypatch.setattr(library.ModelInfo, "tables", lambda self: [table])
    monkeypatch.setattr(library.ModelInfo, "summary", lambda self: MESSAGE)
    assert fdus("info", model_path).out.count(RENDERED_MESSAGE) == 3


def test_json_notes_name_flags(fdus, model_path, monkeypatch):
    model_info = replace(library.info(library.load(model_path)), limits=[MESSAGE])
    monkeypatch.setattr(library, "info", lambda estimator: model_info, raising=False)
    assert json.loads(fdus("info", model_path, "--json").out)["limits"] == [RENDERED_MESSAGE]


def test_leak_note_of_fit_names_flags(fdus, claims, monkeypatch):
    claims.with_columns(paid=claims["fraud"] == "no").write_csv("t.csv")
    monkeypatch.setattr(Leak, "__str__", lambda self: MESSAGE)
    assert RENDERED_MESSAGE in fdus("fit", "t.csv", "-t", "fraud", "-o", "m", "--effort", 0.1).out


def test_notes_name_flags_in_reports_and_json_but_are_plain_text_in_python(
    fdus, claims, model_path
):
    claims.drop("fraud").write_csv("unlabelled.csv")
    output = fdus("check", model_path, "unlabelled.csv", "--report", "r.html", "--json").out
    assert "--target COLUMN" in output
    assert "--target COLUMN" in Path("r.html").read_text("utf-8")
    document = library.check(library.load(model_path), "unlabelled.csv").to_dict()
    assert "y=COLUMN" in document["summary"]
    assert {type(text) for text in [document["summary"], *document["notes"]]} == {str}
