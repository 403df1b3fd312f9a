"""The reader of the parts of model file format 1 that differ from format 2.

Format 1 stores scaled values, which the specification calls slots, in the schema. Each head's
features refer to those values by index, and share one lookup table.
"""

from itertools import groupby
from typing import Any

import numpy as np

from fdus.columns.base import Column, IgnoredColumn
from fdus.columns.category import CategoryColumn
from fdus.columns.date import DateColumn
from fdus.columns.format1 import Format1CategoryColumn, Format1NumberColumn
from fdus.columns.schema import Schema, load_column_names, load_file_read_options
from fdus.data.formats import DEFAULT_FIRST_YEAR, MISSING_TOKENS, TIME_ONLY_FORMAT
from fdus.features.base import FeatureGroup, FeatureSet
from fdus.features.lookup import LookupFeatures
from fdus.features.scaled import NO_SENTINEL, ScaledFeatures
from fdus.features.sparse_score import SparseScore
from fdus.model.provenance import Provenance
from fdus.utils.storage.records import Record

_COLUMN_CLASSES = {
    "number": Format1NumberColumn,
    "date": DateColumn,
    "category": Format1CategoryColumn,
    "ignored": IgnoredColumn,
}
_YEAR_1900_TIMESTAMP = -2_208_988_800.0


def read_model_parts(
    model: Record, heads: list[Record]
) -> tuple[Provenance, Schema, list[FeatureSet]]:
    """Return the provenance, the schema and each head's features of a format 1 `model`."""
    schema, scaled = _read_schema(model)
    features = [_read_features(head, schema, scaled) for head in heads]
    return Provenance(model.get_value("written_by", str)), schema, features


def _read_schema(model: Record) -> tuple[Schema, ScaledFeatures]:
    """Return the schema, and the scaled values that format 1 stores in it."""
    record = model.get_child("schema")
    columns, is_wide = _read_columns(record), record.get_value("wide", bool)
    source_indices = record.array("source", "int64", low=0, high=len(columns) - 1)
    period, center, scale = (
        record.array(key, "float64", source_indices.shape) for key in ("period", "center", "scale")
    )
    record.check_field(
        not is_wide or {column.kind for column in columns} == {"number"},
        "wide",
        "be false unless all columns are numbers",
    )
    has_names = record.get_value("named", bool)
    time_of_day_indices = set(source_indices[abs(center - _YEAR_1900_TIMESTAMP) < 86_400])
    saved_options = load_file_read_options(model.get_child("reading"))
    read_options = _build_file_read_options(
        columns if has_names else [], saved_options, time_of_day_indices
    )
    input_indices = source_indices if is_wide else np.arange(len(columns))
    schema = Schema(columns, has_names, is_wide, input_indices, (), read_options)
    column_indices = np.arange(len(source_indices)) if is_wide else source_indices
    tail_compression = np.zeros(len(column_indices))
    sentinels = np.full(len(column_indices), NO_SENTINEL)
    scaled = ScaledFeatures(column_indices, period, center, scale, tail_compression, sentinels)
    return schema, scaled


def _read_columns(record: Record) -> list[Column]:
    names = load_column_names(record)
    kinds, notes = (record.get_list(key, str, len(names)) for key in ("kinds", "notes"))
    record.check_field(
        set(kinds) <= set(_COLUMN_CLASSES), "kinds", f"contain only {', '.join(_COLUMN_CLASSES)}"
    )
    categories = iter(record.get_children("categories", kinds.count("category")))
    return [
        _COLUMN_CLASSES[kind](
            name, note, *(_read_levels(next(categories)) if kind == "category" else ())
        )
        for name, kind, note in zip(names, kinds, notes, strict=True)
    ]


def _read_levels(record: Record) -> tuple[list[str], list[str]]:
    """Return a category's sorted keys, and the spellings that were seen in training."""
    spellings = record.get_list("spellings", str)
    record.check_field(len(set(spellings)) == len(spellings), "spellings", "be distinct")
    keys = sorted(set(map(Format1CategoryColumn.normalise_text, spellings)))
    record.check_field(keys and record.get_list("keys", str) == keys, "keys", "match the spellings")
    return keys, spellings


def _build_file_read_options(
    columns: list[Column], saved_options: dict[str, Any], time_of_day_indices: set[int]
) -> dict[str, Any]:
    """Return the options with which a file is parsed as the release that wrote format 1 parsed it.

    `time_of_day_indices` are the columns of spreadsheet times, which it read as dates in 1900.
    """
    hints_by_name = {}
    for j, column in enumerate(columns):
        hints = {**saved_options.get("columns", {}).get(column.name, {}), "kind": column.kind}
        if column.kind == "date":
            hints["first_year"] = str(DEFAULT_FIRST_YEAR)
            if j in time_of_day_indices:
                hints["pattern"] = TIME_ONLY_FORMAT
        if isinstance(column, CategoryColumn):
            hints["floats"] = "point"
            # A training frame can have a token such as "NA" as a level.
            if set(column.levels) & (MISSING_TOKENS - {""}):
                hints["missing"] = "empty"
        if column.kind != "ignored":
            hints_by_name[column.name] = hints
    return {"columns": hints_by_name, "missing": saved_options.get("missing", []), "typed": True}


def _read_features(record: Record, schema: Schema, scaled: ScaledFeatures) -> FeatureSet:
    """Return the features of the head in `record`.

    Members refer to features by index, so only consecutive features of one kind form a group.
    """
    scaled_indices = record.array("slot", "int64", low=0, high=len(scaled.column_indices) - 1)
    table = record.array("table", "float32", low=-1e8, high=1e8)
    offsets = record.array("start", "int64", scaled_indices.shape, -1, len(table))
    column_indices = scaled.column_indices[scaled_indices]
    n_levels = np.array([schema.columns[j].n_levels for j in schema.input_indices[column_indices]])
    is_valid = np.where(n_levels, (offsets >= 0) & (offsets + n_levels < len(table)), offsets < 0)
    record.check_field(
        is_valid.all(), "start", "keep every category code within table, and be -1 for a number"
    )
    groups: list[FeatureGroup] = []
    for is_lookup, group in groupby(range(len(offsets)), lambda i: offsets[i] >= 0):
        indices = list(group)
        if is_lookup:
            groups.append(LookupFeatures(column_indices[indices], offsets[indices], table))
        else:
            groups.append(scaled.select_features(scaled_indices[indices]))
    return FeatureSet(groups + ([SparseScore.load(record, schema)] if schema.is_wide else []))
