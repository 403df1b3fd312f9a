"""The paper's 20 data sets and its published results, bundled for offline use.

The data sets were prepared by the KEEL project (Alcalá-Fdez et al., 2011) from data of the UCI
Machine Learning Repository and others. The results are Tables 3 to 7 of Zhou, Liu, Yuan and Jiang,
Applied Sciences 2024, 14(13), 5421, doi:10.3390/app14135421.
"""

# Polars is imported late, and `inspect.signature` would evaluate the annotations that name it.
from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fdus.data.cells import import_polars
from fdus.data.files import open_table
from fdus.data.files.locating import get_bundled_dataset_paths, get_keel_dataset_paths
from fdus.utils.names import format_suggestion

if TYPE_CHECKING:
    import polars as pl

__all__ = ["load", "names", "published"]


def names() -> list[str]:
    """Return the sorted names of the paper's 20 data sets. `load` also accepts "claims"."""
    return list(get_keel_dataset_paths())


def load(name: str) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the features and labels of a bundled data set.

    Parameters
    ----------
    name : str
        One of `names`, or "claims": simulated insurance claims with the irregularities of a real
        export, labelled "yes" (fraud) or "no". ``benchmarks/make_claims.py`` generates them.

    Returns
    -------
    X : polars.DataFrame
        The features. Nominal attributes are strings, even if they look like numbers.
    y : ndarray of shape (n_rows,)
        The labels, "positive" (the minority class) and "negative", or "yes" and "no" for "claims".
    """
    paths = get_bundled_dataset_paths()
    if name not in paths:
        raise ValueError(
            f"There is no bundled data set {name!r}.{format_suggestion(name, paths)} "
            "fdus.datasets.names() lists them."
        )
    table = open_table(paths[name])
    X = table.read()
    return X, X.drop_in_place(table.target or table.header[-1]).to_numpy().astype(str)


def published() -> pl.DataFrame:
    """Return the paper's Tables 3 to 7, with columns table, dataset, method, metric and value.

    The paper's "glass-0-1-6_vs_4-5-6" appears under its KEEL name, glass-0-1-2-3_vs_4-5-6.
    """
    return import_polars().read_csv(Path(__file__).with_name("published.csv").read_bytes())
