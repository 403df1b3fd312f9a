from datetime import date, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from fdus.cli import main


@pytest.fixture
def fdus(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command in an empty directory and asserts its exit status."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert exit_info.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return run_command


@pytest.fixture(scope="session")
def claims():
    rng = np.random.default_rng(0)
    is_fraud = np.arange(240) % 8 == 0
    amount = (rng.normal(0, 400, 240) + 1500 * is_fraud).round(2)
    return pl.DataFrame(
        {
            "id": [f"{i:03}" for i in range(240)],
            "amount": pl.Series(amount).scatter([5, 50], None),
            "city": rng.choice(["Köln", "Oslo", "São Paulo"], 240),
            "day": [date(2024, 1, 1) + timedelta(int(n)) for n in rng.integers(300, size=240)],
            "fraud": np.where(is_fraud, "yes", "no"),
        }
    )


@pytest.fixture(scope="session")
def data_path(claims, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "claims.csv"
    claims.write_csv(path)
    return path


@pytest.fixture(scope="session")
def model_path(data_path, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "claims.fdus"
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(data_path), "--target", "fraud", "-o", str(path)])
    return path
