"""Output columns shared by the scoring commands and `Explanation.to_frame`."""

import numpy as np
import pyarrow as pa

from fdus.data.cells import as_cells, from_numpy, take_cells
from fdus.model.fitted import FittedModel

OutputColumns = dict[str, pa.Array]


def build_prediction_columns(
    model: FittedModel, proba: np.ndarray, labels: np.ndarray | None
) -> OutputColumns:
    """Return `prediction` and the probability of the positive class, or else of each class.

    `prediction` is null if `labels` is None.
    """
    classes = model.classes
    if len(classes) == 2:
        probabilities = {"probability": proba[:, model.positive_index]}
    else:
        probabilities = {
            f"probability_{label}": proba[:, k] for k, label in enumerate(classes.tolist())
        }
    if labels is None:
        prediction = pa.nulls(len(proba), as_cells(classes).type)
    else:  # Gathering by index is much faster than converting an array of strings.
        prediction = take_cells(as_cells(classes), classes.searchsorted(labels))
    return {"prediction": prediction} | {name: from_numpy(p) for name, p in probabilities.items()}


def _get_baseline_class_index(model: FittedModel) -> int:
    """Return the index of the class that is never flagged: negative, or else the most frequent."""
    is_binary = len(model.classes) == 2
    return 1 - model.positive_index if is_binary else int(model.class_prior.argmax())


def find_flagged_indices(model: FittedModel, labels: np.ndarray) -> np.ndarray:
    """Return the indices of the rows whose predicted `labels` are not the baseline class."""
    return np.flatnonzero(labels != model.classes[_get_baseline_class_index(model)])


def compute_risk(model: FittedModel, proba: np.ndarray) -> np.ndarray:
    """Return each row's total probability of the classes other than the baseline class."""
    return np.delete(proba, _get_baseline_class_index(model), axis=1).sum(axis=1)


def argsort_by_risk(model: FittedModel, proba: np.ndarray) -> np.ndarray:
    """Return the row indices in descending order of risk. The sort is stable."""
    return np.argsort(-compute_risk(model, proba), kind="stable")


def build_arrow_table(columns: OutputColumns) -> pa.Table:
    return pa.Table.from_arrays(list(columns.values()), list(columns))
