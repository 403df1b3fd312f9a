"""Reasons: the columns with the largest effects on a row, with the row's values in them."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from fdus.columns.schema import Schema
from fdus.data.cells import as_text, format_with_offset, from_numpy, from_strings, take_cells
from fdus.data.rows import Rows, is_sparse
from fdus.model.fitted import FittedModel
from fdus.model.head import Head
from fdus.serving.output import OutputColumns

MAX_CELL_LENGTH = 200  # In characters. A reason truncates a longer value.
_MAX_REASON_WORDS = 5


@dataclass(frozen=True)
class Reason:
    """The `effect` of one column on a row's log odds. `cell` is its value, or None if missing."""

    column: str
    cell: str | None
    effect: float
    words: str | None = None  # For free text, the most influential words, comma-separated.

    def __str__(self) -> str:
        if self.words:
            return f"{self.column} has “{self.words}”"
        return f"{self.column} = {'empty' if self.cell is None else self.cell}"


def format_reasons(reasons: list[Reason]) -> str:
    return "; ".join(f"{reason} ({reason.effect:+.2f})" for reason in reasons)


def select_top_effects(
    effects: Any, top: int, positive_only: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the column indices and values of each row's `top` largest effects by magnitude.

    `effects` is a dense or sparse matrix, and both results have shape (n_rows, top). Effects that
    are zero, or with `positive_only` negative, are excluded, and the index -1 pads the result.
    """
    column_indices = np.full((effects.shape[0], top), -1)
    top_effects = np.zeros(column_indices.shape)
    if is_sparse(effects):
        entries = effects.tocoo()
        order = np.lexsort((-(entries.data if positive_only else abs(entries.data)), entries.row))
        rows = entries.row[order]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        is_top = ranks < top
        order, coordinates = order[is_top], (rows[is_top], ranks[is_top])
        column_indices[coordinates] = entries.col[order]
        top_effects[coordinates] = entries.data[order]
    else:
        sort_keys = -(effects if positive_only else abs(effects))
        order = np.argsort(sort_keys, axis=1, kind="stable")[:, :top]
        column_indices[:, : order.shape[1]] = order
        top_effects[:, : order.shape[1]] = np.take_along_axis(effects, order, axis=1)
    column_indices[top_effects <= 0 if positive_only else top_effects == 0] = -1
    return column_indices, top_effects


@dataclass(frozen=True)
class ReasonTable:
    """The reasons of `rows`. `head_indices` has the head that each row's reasons explain.

    `column_indices` and `effects` are the result of `select_top_effects`.
    """

    model: FittedModel
    rows: Rows
    head_indices: np.ndarray
    column_indices: np.ndarray
    effects: np.ndarray

    def to_columns(self) -> OutputColumns:
        """Return `reason_1`, `value_1`, `words_1` (with free text only), `effect_1`, and so on."""
        schema, cells, words = self.model.schema, self._get_cell_texts(), self._find_words()
        distinct_indices, inverse = np.unique(self.column_indices, return_inverse=True)
        names = from_strings(
            [None if j < 0 else schema.names[j] for j in distinct_indices.tolist()]
        )
        columns = {}
        for k, indices in enumerate(self.column_indices.T):
            columns[f"reason_{k + 1}"] = take_cells(names, inverse.reshape(cells.shape)[:, k])
            columns[f"value_{k + 1}"] = from_strings(cells[:, k].tolist())
            if find_text_column_indices(schema):
                columns[f"words_{k + 1}"] = from_strings(words[:, k].tolist())
            columns[f"effect_{k + 1}"] = from_numpy(self.effects[:, k].round(3), indices < 0)
        return columns

    def to_lists(self) -> list[list[Reason]]:
        """Return each row's reasons, from the largest effect to the smallest."""
        names = self.model.schema.names
        matrices = (
            self.column_indices.tolist(),
            self._get_cell_texts(),
            self.effects.tolist(),
            self._find_words(),
        )
        return [
            [Reason(names[j], *fields) for j, *fields in zip(*row, strict=True) if j >= 0]
            for row in zip(*matrices, strict=True)
        ]

    def _get_cell_texts(self) -> np.ndarray:
        """Return each reason's value as a string or None, in the shape of `column_indices`."""
        schema, rows, cells = self.model.schema, self.rows, np.full(self.column_indices.shape, None)
        for j in np.unique(self.column_indices[self.column_indices >= 0]).tolist():
            row_indices, ranks = np.nonzero(self.column_indices == j)
            is_matched_by_name = schema.has_names and rows.names
            input_index = rows.get_column_indices([schema.names[j]])[0] if is_matched_by_name else j
            values = take_cells(rows.get_cells(input_index), row_indices)
            cells[row_indices, ranks] = _format_cells(values)
        return cells

    def _find_words(self) -> np.ndarray:
        """Return, for each free-text reason, the top words whose effect has the reason's sign."""
        schema, words = self.model.schema, np.full(self.column_indices.shape, None)
        for j, (k, head) in product(find_text_column_indices(schema), enumerate(self.model.heads)):
            mask = (self.column_indices == j) & (self.head_indices == k)[:, None]
            row_indices, ranks = np.nonzero(mask)
            word_effects = compute_word_effects(
                schema, head, self.rows.take(row_indices), j, 2 * _MAX_REASON_WORDS
            )
            for row, rank, pairs in zip(row_indices, ranks, word_effects, strict=True):
                same_sign = [word for word, effect in pairs if effect * self.effects[row, rank] > 0]
                words[row, rank] = ", ".join(same_sign[:_MAX_REASON_WORDS]) or None
        return words


def find_text_column_indices(schema: Schema) -> list[int]:
    return [j for j, column in enumerate(schema.columns) if column.kind == "text"]


def compute_word_effects(
    schema: Schema, head: Head, rows: Rows, column_index: int, top: int
) -> list[list[tuple[str, float]]]:
    """Return each row's `top` (word, effect) pairs of a text column, by absolute effect."""
    from fdus.columns.text import find_top_words

    if not rows.shape[0]:
        return []
    return find_top_words(head.features, schema.encode_rows(rows), column_index, top=top)


def _format_cells(cells: pa.Array) -> list[str | None]:
    """Return `cells` as single-line strings of at most `MAX_CELL_LENGTH`, or None where empty."""
    if pa.types.is_large_binary(cells.type) or pa.types.is_nested(cells.type):
        return ["(image)" if is_valid else None for is_valid in cells.is_valid().to_pylist()]
    if getattr(cells.type, "tz", None):
        return list(map(format_with_offset, cells.to_pylist()))
    texts = (" ".join((cell or "").split()) for cell in as_text(cells).to_pylist())
    return [
        (text if len(text) <= MAX_CELL_LENGTH else text[: MAX_CELL_LENGTH - 1] + "…") or None
        for text in texts
    ]
