"""Loading and scoring of the public data sets in paper/, extended/, multiclass/ and large/."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedStratifiedKFold

from fdus import metrics
from fdus.data.files import open_table

SUITES = ["paper", "extended", "large", "multiclass"]


def load_suite(data_directory, suite):
    """Yield (name, X, y, folds) for each data set of `suite`, with class indices in `y`.

    `fars` is stored in large/, but belongs to the suite `multiclass`.
    """
    paths = sorted(Path(data_directory, suite).iterdir())
    paths += sorted(Path(data_directory, "large").glob("fars*")) if suite == "multiclass" else []
    for path in paths:
        name, is_large = path.name.split(".")[0], path.parent.name == "large"
        if name == "fars" and suite == "large":
            continue
        table = open_table(path)
        X = table.read().to_pandas()
        y = np.unique(X.pop(table.target or "y").to_numpy(str), return_inverse=True)[1]
        splitter = RepeatedStratifiedKFold(
            n_splits=3 if is_large else 5, n_repeats=1 if is_large else 3, random_state=0
        )
        yield name, X, y, list(splitter.split(y, y))


def compute_scores(y, proba, labels):
    scores = metrics.score(y, labels, proba, classes=np.arange(proba.shape[1]))
    return {name: scores[name] for name in ("roc_auc", "average_precision", "f1", "brier")}


def format_markdown(frame, digits=4):
    """Return `frame` as a Markdown table, with its index as the first column."""
    frame = pd.DataFrame(frame).reset_index()
    cells = frame.map(lambda cell: f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell))
    rows = [list(map(str, frame.columns)), ["---"] * frame.shape[1], *cells.to_numpy().tolist()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
