"""Export of a fitted classifier as one ONNX graph, from raw columns to labels and probabilities."""

import json
import os
from typing import Any

import numpy as np

from fdus.columns.category import MIN_CLEAR_LEVEL_ROWS, CategoryColumn
from fdus.columns.date import DateColumn
from fdus.columns.embedded import ObjectCells
from fdus.columns.ordinal import OrdinalColumn
from fdus.columns.schema import Schema
from fdus.data.files.writing import write_atomically
from fdus.features.base import EncodedRows
from fdus.features.ngrams import build_code_point_matrix
from fdus.model.classifier import RareEventClassifier, require_model, require_native_model
from fdus.model.fitted import FittedModel
from fdus.serving.model_file import serialise_classes
from fdus.utils.storage.graph import Graph
from fdus.utils.version import __version__
from fdus.utils.warning import emit_warning


def export_onnx(model: RareEventClassifier, path: str | os.PathLike[str]) -> None:
    """Write a fitted classifier as ONNX, with its encoding, calibration and decision rule.

    A model trained on a frame has one input per used column, with that column's name: doubles for
    numbers, doubles in seconds since 1970 for dates, and strings for categories. A missing value is
    NaN or "". A category with a level of fewer than five training rows, or with many e-mail
    addresses or long numbers, takes the codes from `onnx_inputs` instead, as `COLUMN.code`, so that
    the graph does not hold its values.

    A model trained on an array has one input, the matrix of doubles `X`. The outputs are
    `label` and `probabilities`, as `predict` and `predict_proba` return them.

    Parameters
    ----------
    model : BoundaryClassifier or FDUSClassifier
    path : str or path
    """
    advice = "Use the default estimator, or serve the model from Python."
    _write_graph(require_native_model(model, "exported", advice), path)


def onnx_inputs(model: RareEventClassifier, X: Any, history: Any = None) -> dict[str, np.ndarray]:
    """Return the inputs of the graph that `export_onnx` writes, parsing `X` as `predict` does.

    Parameters
    ----------
    model : fitted BoundaryClassifier or FDUSClassifier
    X : anything that `predict_proba` takes
    history : optional
        As for `predict_proba`.

    Returns
    -------
    dict of arrays
        Every input of the graph, by name.
    """
    fitted_model = require_model(model, "exported", "")
    schema, blocks = fitted_model.schema, []
    for rows in fitted_model.iter_blocks(X, history):
        encoded = schema.encode_rows(rows, fitted_model.estimator_name)
        if schema.has_matrix_input:
            matrix = encoded.sparse.toarray() if schema.is_wide else encoded.values
            blocks.append({"X": matrix.astype(float)})
        else:
            blocks.append(_build_column_inputs(schema, encoded))
    inputs = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    text_names = [column.name for column in schema.columns if column.kind == "text"]
    return inputs | {name: build_code_point_matrix(inputs[name].tolist()) for name in text_names}


def _write_graph(model: FittedModel, path: str | os.PathLike[str]) -> None:
    try:
        classes = serialise_classes(model.classes)["values"]
    except ValueError as error:
        raise ValueError(f"This model cannot be exported: {error}.") from error
    schema = model.schema
    graph = Graph([] if schema.is_wide else [schema.names[j] for j in schema.input_indices])
    inputs = schema.export(graph)
    categories = [column for column in schema.columns if isinstance(column, CategoryColumn)]
    if coded_names := [column.name for column in categories if len(column.rare_codes)]:
        emit_warning(
            f"The graph takes {', '.join(map(repr, coded_names))} as codes, so that it holds no "
            f"e-mail address, long number or value of fewer than {MIN_CLEAR_LEVEL_ROWS} training "
            "rows. Make its inputs with fdus.onnx_inputs."
        )
    scores = [head.export(graph, inputs) for head in model.heads]
    proba = _add_probabilities(graph, graph("Concat", *scores, axis=1), model)
    properties = {"classes": json.dumps(classes), "decision": model.decision}
    if not model.rule.needs_rows:
        labels = graph("Gather", model.classes, _add_decision(graph, proba, model))
        graph.add_output("label", labels, model.classes.dtype)
        properties["threshold"] = json.dumps(np.asarray(model.threshold).tolist())
    else:
        emit_warning(
            f"The rule {model.decision} is no threshold, so the graph gives probabilities and no "
            "label. Apply the rule in the serving code, or set a threshold rule before exporting."
        )
    graph.add_output("probabilities", proba, float, [len(classes)])
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(graph.serialise_model(__version__, properties))


def _add_probabilities(graph: Graph, scores: str, model: FittedModel) -> str:
    """Add nodes that convert the heads' log odds to probabilities. Return the output's name."""
    if len(model.heads) == 1:
        scores = graph("Mul", scores, np.where(model.classes == model.positive_class, 1.0, -1.0))
    # The lower bound keeps the exponential finite, and therefore the normalising sum positive.
    scores = graph("Max", scores, -700.0)
    proba = graph("Div", 1.0, graph("Add", graph("Exp", graph("Neg", scores)), 1.0))
    if len(model.heads) == 1:
        return proba
    return graph("Div", proba, graph("ReduceSum", proba, [1]))


def _add_decision(graph: Graph, proba: str, model: FittedModel) -> str:
    """Add nodes that select each row's class index, as `decide` does. Return the output's name."""
    if len(model.heads) > 1:
        ratios = graph("Div", proba, np.maximum(model.threshold, 1e-12))
        return graph("ArgMax", ratios, axis=1, keepdims=0)
    positive_proba = graph("Gather", proba, model.positive_index, axis=1)
    is_flagged = graph("GreaterOrEqual", positive_proba, model.threshold)
    return graph("Where", is_flagged, model.positive_index, 1 - model.positive_index)


def _build_column_inputs(schema: Schema, encoded: EncodedRows) -> dict[str, np.ndarray]:
    """Return the graph inputs of one block, for a model with one input per column."""
    inputs: dict[str, np.ndarray] = {}
    for j in schema.used_indices:
        column, values = schema.columns[j], encoded.values[:, j]
        if column.has_objects:
            cells = encoded.objects[j]
            assert isinstance(cells, ObjectCells)
            inputs |= cells.build_onnx_inputs()
        elif isinstance(column, OrdinalColumn):
            inputs[column.name] = column.format_ranks(values)
        elif column.n_levels:
            assert isinstance(column, CategoryColumn)
            inputs |= column.build_onnx_inputs(values, schema.names)
        else:
            inputs[column.name] = values.astype(float)
            if isinstance(column, DateColumn) and column.utc_offset_input:
                inputs[column.utc_offset_input] = encoded.utc_offsets[j]
    return inputs
