"""Saving and loading model files, as specified in `docs/model-format.md`.

Every later release must read them. Stored names are string literals, here and in each component's
`store`, and never derived from a class, so renaming an identifier cannot change the format.
"""

import io
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from fdus.boundary.classifier import DEFAULT_MEMBER_KINDS, BoundaryClassifier
from fdus.columns.schema import Schema
from fdus.features.base import FeatureSet
from fdus.history.durations import serialise_label_delay
from fdus.history.timeline import Timeline
from fdus.model.classifier import RareEventClassifier, require_native_model
from fdus.model.fitted import FittedModel
from fdus.model.head import Head
from fdus.model.monitoring.profile import TrainingProfile
from fdus.model.provenance import Provenance
from fdus.model.thresholds import DecisionThresholds
from fdus.paper.classifier import FDUSClassifier
from fdus.paper.fitted import FDUSModel
from fdus.serving import format1
from fdus.utils.messages import Message
from fdus.utils.storage.container import pack_document, unpack_document
from fdus.utils.storage.records import Record, read_model_file
from fdus.utils.version import __version__

_CLASSIFIERS_BY_METHOD: dict[str, type[RareEventClassifier]] = {
    "boundary": BoundaryClassifier,
    "fdus": FDUSClassifier,
}
_MAX_CLASSES = 200
_MAX_LABEL_LENGTH = 1000  # In characters.
_LABEL_TYPES: dict[str, type] = {
    "bool": bool,
    "str": str,
    "object": str,
    **{f"{sign}int{bits}": int for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": float for bits in (16, 32, 64)},
}
_SCALAR_TYPES = (str, int, float, type(None))  # Of a stored estimator parameter.


def save(model: RareEventClassifier, path: str | os.PathLike[str]) -> None:
    """Write a fitted classifier atomically to one file of arrays and JSON.

    Parameters
    ----------
    model : BoundaryClassifier or FDUSClassifier
        A model with a scikit-learn `estimator` or `clusterer` is rejected: it needs pickle.
    path : str or path
    """
    from fdus.data.files.writing import write_atomically  # `load` must not import file readers.

    fitted_model = require_native_model(model, "saved", "Use pickle for it.")
    try:
        content = pack_document(_build_document(model, fitted_model))
        # Validate the content, so that an unloadable model fails here instead of in `load`.
        _read_model(Record(*unpack_document(io.BytesIO(content))))
    except ValueError as error:
        raise ValueError(Message(t"This model cannot be saved: {error}.")) from error
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def load(path: str | os.PathLike[str]) -> RareEventClassifier:
    """Return the classifier that `save` wrote to `path`.

    Loading executes no code from the file, and validates every field that it reads.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    BoundaryClassifier or FDUSClassifier

    Raises
    ------
    ValueError
        If the file is truncated, altered, over the size limits or of a newer format.
    """
    return read_model_file(path, _read_model)


def _build_document(estimator: RareEventClassifier, model: FittedModel) -> dict[str, Any]:
    """Return the document that stores the parameters of `estimator` and its fitted `model`."""
    method = next(
        (name for name, cls in _CLASSIFIERS_BY_METHOD.items() if type(estimator) is cls), None
    )
    if method is None:
        raise ValueError(
            f"a model file cannot store the subclass {type(estimator).__name__}. Use pickle"
        )
    document = {
        "written_by": __version__,
        "method": method,
        "settings": _serialise_parameters(estimator),
        "provenance": model.provenance.store(),
        "labels": serialise_classes(model.classes),
        "positive": model.positive_index,
        "prior": model.class_prior,
        "schema": model.schema.store(),
        "heads": [head.store() for head in model.heads],
        **model.thresholds.store(),
        "importances": model.feature_importances,
    }
    if model.timeline is not None:
        document["timeline"] = model.timeline.store()
    if model.profile is not None:
        document["profile"] = model.profile.store()
    if isinstance(model, FDUSModel):
        document |= model.store()
    return document


def serialise_classes(classes: np.ndarray) -> dict[str, Any]:
    """Return the dtype name and values of `classes`. Raise ValueError for an unsupported dtype."""
    dtype_name = "str" if classes.dtype.kind == "U" else classes.dtype.name
    values = classes.tolist()
    if type(values[0]) is not _LABEL_TYPES.get(dtype_name):
        raise ValueError(
            f"its labels are of type {type(values[0]).__name__}. Train on labels that are "
            "numbers, booleans or strings"
        )
    return {"type": dtype_name, "values": values}


def _serialise_parameters(estimator: RareEventClassifier) -> dict[str, Any]:
    parameters = estimator.get_params(deep=False)
    if isinstance(estimator.random_state, np.random.RandomState):
        parameters["random_state"] = None  # Training advanced it, so it cannot reproduce the fit.
    if "member_kinds" in parameters:  # Classes are stored by `kind`, and the default is omitted.
        kinds = tuple(getattr(kind, "kind", kind) for kind in parameters.pop("member_kinds"))
        parameters |= {} if kinds == DEFAULT_MEMBER_KINDS else {"member_kinds": kinds}
    return {name: _serialise_parameter(name, value) for name, value in parameters.items()}


def _serialise_parameter(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):  # Keys may be column indices, but JSON keys must be strings.
        return {
            "keys": [_serialise_scalar(name, key) for key in value],
            "values": [_serialise_scalar(name, item) for item in value.values()],
        }
    if isinstance(value, Collection) and not isinstance(value, str):
        return [_serialise_scalar(name, item) for item in value]
    return _serialise_scalar(name, value)


def _serialise_scalar(name: str, value: Any) -> Any:
    value = serialise_label_delay(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, _SCALAR_TYPES):
        raise ValueError(
            f"its {name} is a {type(value).__name__} object, which a model file cannot store. "
            f"Use pickle, or call set_params({name}=None) first, which does not affect predictions"
        )
    return value


def _read_model(record: Record) -> RareEventClassifier:
    """Return the classifier in a document. Raise ValueError if a field is invalid."""
    estimator = _CLASSIFIERS_BY_METHOD[record.get_choice("method", _CLASSIFIERS_BY_METHOD)]()
    _restore_parameters(record.get_child("settings"), estimator)
    classes = _read_classes(record.get_child("labels"))
    class_count, is_fdus = len(classes), isinstance(estimator, FDUSClassifier)
    head_count = class_count if class_count > 2 else 1
    head_records = record.get_children("heads", head_count)
    if record.arrays.format_version == 1:
        provenance, schema, features = format1.read_model_parts(record, head_records)
    else:
        provenance = Provenance.load(record.get_child("provenance"), class_count)
        schema = Schema.load(record.get_child("schema"))
        features = [FeatureSet.load(head.get_children("features"), schema) for head in head_records]
    timeline = profile = None
    if record.has_value("timeline"):
        timeline = Timeline.load(record.get_child("timeline"), classes)
    if record.has_value("profile"):
        profile = TrainingProfile.load(record.get_child("profile"), schema, class_count)
    rule_names = ["f1", "balanced_accuracy", *(["vote"] if is_fdus else [])]
    model = FittedModel(
        classes=classes,
        class_prior=record.array("prior", "float64", (class_count,), 0, 1),
        positive_index=record.get_count("positive", 1),
        schema=schema,
        heads=tuple(map(Head.load, head_records, features, strict=True)),
        thresholds=DecisionThresholds.load(record, rule_names, head_count),
        feature_importances=record.array("importances", "float64", (len(schema.columns),), 0),
        timeline=timeline,
        profile=profile,
        provenance=provenance,
        estimator_name=type(estimator).__name__,
        decision=estimator.decision,
        n_jobs=estimator.n_jobs,
    )
    if is_fdus:
        model = FDUSModel.load(record, model)
    estimator.model_ = model.with_decision(estimator.decision)
    return estimator


def _read_classes(record: Record) -> np.ndarray:
    dtype_name = record.get_choice("type", _LABEL_TYPES)
    label_type = _LABEL_TYPES[dtype_name]
    values = record.get_list("values", label_type)
    record.check_field(2 <= len(values) <= _MAX_CLASSES, "values", f"be 2 to {_MAX_CLASSES} labels")
    is_short = all(len(str(value)) <= _MAX_LABEL_LENGTH for value in values)
    record.check_field(is_short, "values", f"have at most {_MAX_LABEL_LENGTH} characters each")
    if label_type in (int, float):
        limits: Any = np.iinfo(dtype_name) if label_type is int else np.finfo(dtype_name)
        is_in_range = all(int(limits.min) <= value <= int(limits.max) for value in values)
        record.check_field(is_in_range, "values", f"fit in {dtype_name}")
    classes = np.array(values, dtype_name)
    record.check_field(np.unique(classes).tolist() == values, "values", "be distinct and ascending")
    return classes


def _restore_parameters(record: Record, estimator: RareEventClassifier) -> None:
    """Set the parameters of `estimator` from `record`, ignoring names that this release lacks."""
    record.get_value("decision", str)  # Raises unless it is present and a string.
    for name in estimator.get_params(deep=False).keys() & record.fields.keys():
        setattr(estimator, name, _read_parameter(record, name))
    if estimator.n_jobs is not None:
        is_valid = type(estimator.n_jobs) is int and estimator.n_jobs
        record.check_field(is_valid, "n_jobs", "be a non-zero integer or null")


def _read_parameter(record: Record, name: str) -> Any:
    value = record.fields[name]
    if isinstance(value, dict):
        keys, values = (_read_scalars(record.get_child(name), key) for key in ("keys", "values"))
        record.check_field(len(keys) == len(values), name, "have a value for each key")
        return dict(zip(keys, values, strict=True))
    return _read_scalars(record, name) if isinstance(value, list) else value


def _read_scalars(record: Record, key: str) -> list[Any]:
    values = record.get_value(key, list)
    record.check_field(
        all(isinstance(value, _SCALAR_TYPES) for value in values), key, "contain only scalars"
    )
    return values
