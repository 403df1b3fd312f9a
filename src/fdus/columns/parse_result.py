"""Parsing a text column in candidate formats, and distinguishing invalid values from codes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fdus.columns.base import CONSTANT_REASON, EMPTY_REASON, AmbiguityError, CellError
from fdus.columns.summary import Summary
from fdus.data.cells import filter_cells, take_cells
from fdus.data.formats import (
    MAX_PYTHON_LOOP_VALUES,
    DateFormat,
    NumberFormat,
    find_unparsed_texts,
    match_pattern,
)
from fdus.utils.messages import Message, Parameter, Placeholder

MAX_LOW_CARDINALITY = 20  # A column with more distinct values is not a short list of levels.
# Letters and digits together, as in V57 or 2A004.
_CODE_PATTERN = r"^\s*([\w./-]*\d[\w./-]*\pL|[\w./-]*\pL[\w./-]*\d)[\w./-]*\s*$"
# Codes such as SKU40 or V57 that, unlike O12 or l8, cannot be a mistyped number.
UNAMBIGUOUS_CODE_PATTERN = r"^\s*(\pL[\w./-]*\pL[\w./-]*\d[\w./-]*|[A-HJ-NP-Z]\d\d[\d.]*)\s*$"


def subsample_texts(texts: pa.Array) -> pa.Array:
    """Return at most `MAX_PYTHON_LOOP_VALUES` of `texts`, evenly spaced."""
    if len(texts) <= MAX_PYTHON_LOOP_VALUES:
        return texts
    indices = np.arange(MAX_PYTHON_LOOP_VALUES) * len(texts) // MAX_PYTHON_LOOP_VALUES
    return take_cells(texts, indices)


@dataclass(frozen=True)
class ParseResult[F: NumberFormat | DateFormat]:
    """The candidate `formats` that fail on the fewest rows, and the output of the first of them.

    `values` and `failed_mask` have one element for each of `summary.texts`. A missing or invalid
    text has the value NaN, and only an invalid one is in `failed_mask`.
    """

    summary: Summary
    formats: list[F]
    values: np.ndarray
    failed_mask: np.ndarray
    ambiguous_text: str | None  # A text that two of `formats` parse differently.

    @classmethod
    def from_summary(cls, summary: Summary, formats: Sequence[F]) -> ParseResult[F] | None:
        """Return the result for the candidate `formats`.

        Return None if no kind is declared and every format fails on most of a subsample.
        """
        texts = summary.texts
        if len(texts) > MAX_PYTHON_LOOP_VALUES and not summary.declared_kind:
            subsample = subsample_texts(texts)
            if all(
                find_unparsed_texts(subsample, candidate.parse_array(subsample)).mean() > 0.75
                for candidate in formats
            ):
                return None
        values_by_format = [candidate.parse_array(texts) for candidate in formats]
        failed_masks = [find_unparsed_texts(texts, values) for values in values_by_format]
        failure_counts = [summary.counts[mask].sum() for mask in failed_masks]
        best_indices = [i for i, count in enumerate(failure_counts) if count == min(failure_counts)]
        values, other_values = values_by_format[best_indices[0]], values_by_format[best_indices[-1]]
        ambiguous_indices = np.flatnonzero((values < other_values) | (values > other_values))
        ambiguous_text = (
            texts[int(ambiguous_indices[0])].as_py() if len(ambiguous_indices) else None
        )
        best_formats = [formats[i] for i in best_indices]
        return cls(summary, best_formats, values, failed_masks[best_indices[0]], ambiguous_text)

    @property
    def parsed_mask(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @property
    def is_format_match(self) -> bool:
        """Whether the column is in the format except for typos, as opposed to codes or words."""
        counts, parsed_mask = self.summary.counts, self.parsed_mask
        n_parsed_rows, n_failed_rows = counts[parsed_mask].sum(), counts[self.failed_mask].sum()
        n_parsed_texts, n_failed_texts = parsed_mask.sum(), self.failed_mask.sum()
        if not n_parsed_rows or not n_failed_rows:
            return bool(n_parsed_rows)
        if n_parsed_texts <= MAX_LOW_CARDINALITY:
            # Unlike a typo, a level such as "5more" recurs or is a large fraction of a short table.
            return bool(n_failed_rows < 3 * n_failed_texts and n_failed_rows < n_parsed_rows / 4)
        # Measurements are fractional and seldom repeat. Only many failures make them categories.
        has_fractions = (self.values > np.floor(self.values)).any()
        is_measurement = has_fractions and n_parsed_texts > n_parsed_rows / 2
        failed_texts = filter_cells(self.summary.texts, self.failed_mask)
        code_pattern = _CODE_PATTERN if n_failed_texts > 2 else UNAMBIGUOUS_CODE_PATTERN
        if not is_measurement and match_pattern(failed_texts, code_pattern).mean() >= 0.5:
            return False
        max_failure_ratio = 0.02 if n_failed_texts > MAX_LOW_CARDINALITY else 0.25
        return bool(n_failed_texts < n_parsed_texts * max_failure_ratio)

    def reject_invalid_values(self, kind: str) -> None:
        """Raise `CellError` for the first text in `failed_mask`. `kind` is "number" or "date"."""
        if not self.failed_mask.any():
            return
        name, n_failed_rows = self.summary.name, self.summary.counts[self.failed_mask].sum()
        comparison = " like the others" if self.parsed_mask.any() else ""
        total = f" ({n_failed_rows:,} invalid cells in total)" if n_failed_rows > 1 else ""
        if self.summary.read_options.path:
            missing_hint = t"pass {Parameter('missing', [Placeholder('VALUE')], 'open_table')}"
            types = Parameter("types", {name: "category"}, "open_table")
        else:
            missing_hint = t"leave it empty"
            types = Parameter("types", {name: "category"})
        category_hint = (
            "" if self.summary.declared_kind else t", or pass {types} if the column is categorical"
        )
        problem = Message(
            t"which is not a {kind}{comparison}{total}. Correct it, or {missing_hint} if it is a "
            t"missing value{category_hint}."
        )
        text = self.summary.texts[int(self.failed_mask.argmax())].as_py()
        raise CellError(name, text, f"holds {kind}s", problem)

    def reject_ambiguous_format(
        self, kind: str, ambiguity: str, parameter_name: str, choices: tuple[str, str]
    ) -> None:
        """Raise `AmbiguityError` if there is an `ambiguous_text`.

        `ambiguity` follows "whether" in the message. `parameter_name` is the parameter of
        `open_table` that resolves it, and `choices` are the values to suggest.
        """
        if not self.ambiguous_text:
            return
        if self.summary.read_options.path:
            first, second = (Parameter(parameter_name, value, "open_table") for value in choices)
            hint = t"Pass {first} or {second} to set the format"
        else:
            hint = t"Convert the column to {kind}s"
        problem = Message(t"and no {kind} in it shows whether {ambiguity}. {hint}.")
        raise AmbiguityError(self.summary.name, self.ambiguous_text, f"holds {kind}s", problem)

    @property
    def is_conclusive(self) -> bool:
        """Whether exactly one format parses every cell."""
        return len(self.formats) == 1 and not self.failed_mask.any()

    @property
    def exclusion_reason(self) -> str:
        """`EMPTY_REASON` or `CONSTANT_REASON` if it applies to the parsed values, otherwise ""."""
        if not self.parsed_mask.any():
            return EMPTY_REASON
        is_complete = self.summary.counts[self.parsed_mask].sum() == self.summary.n_rows
        return CONSTANT_REASON if is_complete and self.values.min() == self.values.max() else ""
