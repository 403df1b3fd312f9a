import gzip
import runpy
from pathlib import Path

import polars as pl
import pytest

import fdus

ROOT = Path(__file__).parents[2]


def test_bundled_claims_match_generator_output():
    script = runpy.run_path(str(ROOT / "benchmarks" / "make_claims.py"))
    bundled_bytes = Path(fdus.datasets.__file__).with_name("claims.csv.gz").read_bytes()
    assert gzip.decompress(bundled_bytes).decode() == script["generate_claims_csv"]()


@pytest.mark.filterwarnings("error::fdus.DriftWarning")
def test_claims_is_learnable_but_not_separable_and_not_in_paper_datasets():
    assert "claims" not in fdus.datasets.names()
    X, y = fdus.datasets.load("claims")
    model = fdus.BoundaryClassifier(random_state=0, n_jobs=1).fit(X[:3500], y[:3500])
    kinds = {column.name: column.kind for column in model.schema_.columns}
    assert [kinds[name] for name in ("claim_id", "filed", "amount", "driver_age", "garage")] == [
        "ignored",
        "date",
        "number",
        "number",
        "category",
    ]
    is_true_positive = model.predict(X[3500:])[y[3500:] == "yes"] == "yes"
    assert 0.2 < is_true_positive.mean() < 0.9
    assert model.leaks_ == []
    with pytest.warns(fdus.DriftWarning, match="'note': 100% of its values are missing"):
        model.predict(X[3500:].with_columns(note=pl.lit("")))
