"""Inputs for the golden model files. Their predictions are recorded, so never edit them."""

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from fdus.data.files import open_table

CODES = {
    "zip": ["007", "7", "7.0", "010", "10", "1e1", "99", None],
    "grade": [1, 2, 3, 10, 1, 2, 4, None],
    "size": [0.5, 1.0, 2.5, 1.0, 0.5, 2.0, 2.5, None],
    "answer": ["True", "yes", "no", "FALSE", "1", " Yes ", "y", None],
    "active": [True, False, True, False, True, False, True, None],
    "region": ["NA", "EU", "n/a", "na", "-", "?", "", None],
    "price": ["1.5", "20.25", " 3 ", "1e1", "-2", "7.75", "", None],
    "member": [True, False, False, True, True, False, True, False],
}


def make_codes_pandas():
    return pd.DataFrame(CODES)


def make_codes_polars():
    return pl.DataFrame(CODES)


def make_claims_polars():
    return pl.DataFrame(
        {
            "amount": [1234.5, 80.0, None, 2999.99],
            "rate": [12.5, 3.0, 40.0, None],
            "opened": ["2024-02-01", "2023-12-24", None, "2024-07-13"],
            "city": ["Köln", " oslo", "Lima", None],
            "zip": ["01067", "80331", "1067", None],
            "insured": ["yes", "no", "YES", None],
            "visits": [3, 0, None, 12],
        }
    )


def make_wide_dense():
    indices = np.arange(6 * 200).reshape(6, 200)
    return np.where(indices % 23 < indices // 200, indices % 7 / 4, 0.0)


def make_wide_sparse():
    return sparse.csr_array(make_wide_dense())


INPUT_FACTORIES = {  # By the input's key in answers.json.
    "codes_pandas": make_codes_pandas,
    "codes_polars": make_codes_polars,
    "claims_polars": make_claims_polars,
    "wide_dense": make_wide_dense,
    "wide_sparse": make_wide_sparse,
}


def open_input(name, directory):
    """Return the golden input `name`. The messy file is in Windows-1252, which is never guessed."""
    if name in INPUT_FACTORIES:
        return INPUT_FACTORIES[name]()
    path = directory / name
    return open_table(path, encoding="cp1252") if path.name == "claims_messy.csv" else path
