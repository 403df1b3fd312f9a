"""Parsing and validation of the per-row values beside `X`: labels, weights, groups and times."""

from typing import Any

import numpy as np
import pyarrow as pa

from fdus.data import cells as arrow
from fdus.data.cells import as_cells, as_text, factorise_cells, is_pandas, to_numpy
from fdus.data.formats import MISSING_TOKENS, NumberFormat, clean_text
from fdus.utils.messages import Message, Parameter

MAX_CLASSES = 200
UNLABELLED = 255  # The class index of a row whose label is missing.


def read_labels(
    y: Any, unlabelled: bool = False, keeps_blank: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's index into them as uint8.

    A missing label gets the index `UNLABELLED` if `unlabelled` is set, and else raises ValueError.
    Blank text is missing, as in a file, unless `keeps_blank` is set.
    """
    if not hasattr(y, "shape") and not hasattr(y, "to_pylist"):
        array = np.asarray(y)  # Among strings, NumPy converts NaN to "nan".
        has_nan = array.dtype.kind == "U" and (array == "nan").any()
        y = np.asarray(y, object) if has_nan and any(map(arrow.is_missing, y)) else array
    if len(getattr(y, "shape", (0,))) != 1:
        from sklearn.utils import column_or_1d  # Slow to import.

        y = column_or_1d(y, warn=True)
    labels, label_indices = _factorise_labels(y)
    is_used = np.bincount(label_indices, minlength=len(labels) + 1) > 0
    is_used[:-1] &= labels == labels
    if labels.dtype.kind in "UO" and not keeps_blank:
        is_used[:-1] &= np.strings.strip(labels.astype(str)) != ""
    classes, class_by_used_label = np.unique(labels[is_used[:-1]], return_inverse=True)
    if classes.dtype.kind == "f" and not all(value.is_integer() for value in classes[:1000]):
        raise ValueError(
            Message(
                t"Unknown label type: continuous. {Parameter('y')} must contain class labels, but "
                t"has fractional or infinite values. Bin it into classes, or use another target."
            )
        )
    check_class_count(len(classes))
    class_by_label = np.full(len(labels) + 1, UNLABELLED, np.uint8)
    class_by_label[:-1][is_used[:-1]] = class_by_used_label
    class_indices = class_by_label[label_indices]
    if not unlabelled and (is_unlabelled := class_indices == UNLABELLED).any():
        raise ValueError(
            Message(
                t"{Parameter('y')} has no label (NaN or empty) in {is_unlabelled.sum()} of its "
                t"rows, the first at position {is_unlabelled.argmax()}. Label or remove those rows."
            )
        )
    return classes, class_indices


def _factorise_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct labels and each row's index into them. Null gets `len(labels)`."""
    if is_pandas(y) and y.dtype.name == "category":
        # `as_cells` would convert numeric categories to text, but predictions must keep the type.
        labels = np.array(y.dtype.categories.tolist())
        return labels, np.where(y.array.codes < 0, len(labels), y.array.codes.astype(np.int64))
    if isinstance(y, np.ndarray) and y.dtype.kind == "U":
        return np.unique(y, return_inverse=True)
    values, indices = factorise_cells(as_cells(y))
    if arrow.is_numeric(values) or pa.types.is_boolean(values.type):
        return to_numpy(values), indices
    has_object_dtype = getattr(y, "dtype", None) is np.dtype(object)
    return np.array(as_text(values).to_pylist(), object if has_object_dtype else str), indices


def match_labels(y: Any, classes: np.ndarray) -> np.ndarray:
    """Return each label's index into a model's `classes` as uint8, or `UNLABELLED` if missing.

    A label without an exact match may differ in type, case or padding, as "1.0" does from 1.
    """

    def normalise_label(label: Any) -> float | str:
        text = clean_text(arrow.format_cell(label) or "").lower()
        number = NumberFormat().parse_text(text)
        return number if abs(number) < arrow.MAX_EXACT_INTEGER else text

    class_by_text = {arrow.format_cell(label): i for i, label in enumerate(classes.tolist())}
    class_by_normalised = {normalise_label(label): i for i, label in enumerate(classes.tolist())}
    labels, label_indices = read_labels(y, unlabelled=True, keeps_blank=True)
    class_by_label = np.full(UNLABELLED + 1, UNLABELLED, np.uint8)
    for label_index, label in enumerate(labels.tolist()):
        class_index = class_by_text.get(
            arrow.format_cell(label), class_by_normalised.get(normalise_label(label))
        )
        if class_index is None and normalise_label(label) not in MISSING_TOKENS:
            class_list = ", ".join(map(repr, classes[:12].tolist()))
            raise ValueError(f"The label {label!r} is not among the model's classes: {class_list}.")
        class_by_label[label_index] = UNLABELLED if class_index is None else class_index
    return class_by_label[label_indices]


def check_class_count(class_count: int) -> None:
    if class_count > MAX_CLASSES:
        raise ValueError(
            Message(
                t"{Parameter('y')} has {class_count} distinct values, and the limit is "
                t"{MAX_CLASSES} classes. Check that it is not a measurement or an identifier."
            )
        )


def check_classes(classes: np.ndarray) -> None:
    """Raise ValueError if there are fewer than two `classes`."""
    if len(classes) < 2:
        content = f"only one class, {classes.tolist()[0]!r}" if len(classes) else "no rows"
        raise ValueError(f"The data has {content}. Training needs rows of at least two classes.")


def check_label_spellings(labels: list[Any], seen_labels: dict[str, Any]) -> None:
    """Raise ValueError if two labels differ only in case or surrounding whitespace.

    `seen_labels` is updated in place, so that the check can span several blocks.
    """
    for label in labels:
        first_spelling = seen_labels.setdefault(str(label).strip().casefold(), label)
        if first_spelling != label:
            raise ValueError(
                f"The labels {first_spelling!r} and {label!r} differ only in case or spaces. Use "
                "one spelling if they are one class, or rename one if they are two."
            )


def read_weights(weights: Any) -> np.ndarray:
    """Return finite, non-negative float64 weights of shape (n_rows,), or raise ValueError."""
    parameter = Parameter("sample_weight")
    if isinstance(weights, pa.Array) or arrow.is_polars(weights):
        cells = arrow.decode_dictionary(as_cells(weights))
        weights = cells.to_pylist() if arrow.is_text(cells) else to_numpy(cells)
    try:
        weights = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(Message(t"{parameter} must be numeric: {error}.")) from error
    if weights.ndim != 1:
        raise ValueError(
            Message(t"{parameter} must have one value per row, got shape {weights.shape}.")
        )
    if not np.isfinite(weights).all():
        raise ValueError(
            Message(t"{parameter} contains NaN or infinity. Give every row a finite weight.")
        )
    if (weights < 0).any():
        raise ValueError(Message(t"{parameter} cannot be negative, got {weights.min()}."))
    return weights


def read_groups(groups: Any) -> np.ndarray:
    """Return the groups as an object array of strings, which compare equal across block dtypes."""
    names, indices = factorise_cells(_require_non_missing(as_text(as_cells(groups)), "groups"))
    return np.array(names.to_pylist(), object)[indices]


def read_times(times: Any) -> np.ndarray:
    """Return timestamps as `datetime64[us]`, and others as numbers. Text needs a `TimeParser`."""
    cells = _require_non_missing(arrow.decode_dictionary(as_cells(times)), "time")
    if arrow.is_timestamp(cells):
        return to_numpy(cells).view("M8[us]")
    if not (arrow.is_numeric(cells) or pa.types.is_temporal(cells.type) or not len(cells)):
        raise ValueError(
            Message(
                t"{Parameter('time')} must contain numbers or dates, but its first value is "
                t"{cells[0].as_py()!r}."
            )
        )
    return arrow.to_floats(cells)


def _require_non_missing(cells: pa.Array, parameter_name: str) -> pa.Array:
    missing_count = to_numpy(cells.is_null(nan_is_null=True)).sum()
    if missing_count:
        raise ValueError(
            Message(
                t"{Parameter(parameter_name)} is missing in {missing_count} of the rows. Fill in "
                t"the values or remove those rows."
            )
        )
    return cells


def as_numeric_times(time: Any) -> Any:
    """Return a datetime64 array as seconds since 1970, and a numeric array or None unchanged.

    The result is in the same unit as a parsed `label_delay`.
    """
    if time is None or time.dtype.kind != "M":
        return time
    return time.astype("M8[us]").astype(np.int64) / 1e6
