"""Loading and scoring a model import no library whose import time would dominate theirs."""

import subprocess
import sys

import pytest

import fdus

SLOW_MODULES = {"sklearn", "joblib", "pandas", "polars", "dask", "matplotlib", "onnx", "rich"}
SLOW_MODULES |= {
    f"scipy.{submodule}" for submodule in ("stats", "linalg", "optimize", "sparse", "special")
}
SCORING_SCRIPT = """
import sys, fdus
model = fdus.load("m")
row = dict(amount=3.5, visits=1, label="red", shop="s1", opened="1971-01-01", member=False)
print(model.predict(row), model.predict_proba("t.csv"))
"""


def get_imported_modules(*arguments, directory):
    command = [sys.executable, "-X", "importtime", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=directory)
    assert result.returncode == 0, result.stderr[-2000:]
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("fdus", ["-c", SCORING_SCRIPT]),
        ("boundary", ["-m", "fdus", "predict", "m", "t.csv", "-k", "id", "-o", "out.csv"]),
    ],
    ids=["python", "command"],
)
def test_scoring_imports_no_slow_modules(fit_model, method, arguments, tmp_path):
    model, X, _ = fit_model(method, "frame", 2)
    fdus.save(model, tmp_path / "m")
    X.to_csv(tmp_path / "t.csv", index=False)
    modules = get_imported_modules(*arguments, directory=tmp_path)
    if any("compiling" in line for line in modules):  # The first JIT compilation imports SciPy.
        modules = get_imported_modules(*arguments, directory=tmp_path)
    assert "numba" in modules
    assert sorted(modules & SLOW_MODULES) == []
