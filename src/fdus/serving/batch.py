"""Block-wise scoring of a file, for `fdus predict` and `fdus explain`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from fdus.data.cells import from_numpy, take_cells
from fdus.data.files.source import map_table_blocks
from fdus.data.inputs import TableInput
from fdus.data.rows import Rows
from fdus.history.opened import History
from fdus.model.fitted import FittedModel
from fdus.model.monitoring.histograms import Histograms
from fdus.serving import output
from fdus.utils.messages import Message, Parameter


@dataclass(frozen=True)
class _ScoredBlock:
    """A block's probabilities and drift histograms, and explanations of `explained_indices`."""

    proba: np.ndarray
    histograms: Histograms
    explained_indices: np.ndarray | None = None
    explanation_columns: output.OutputColumns = field(default_factory=dict)


@dataclass(frozen=True)
class BatchScorer:
    """A model and the options that determine the output table.

    With `is_flagged_only`, the output has only the flagged rows, in descending order of risk.
    `reason_count` is the number of reasons per row, or None for every column's effect. Features
    are held one block at a time. Flagged rows are buffered for sorting, and a rule without a
    threshold buffers all probabilities.
    """

    model: FittedModel
    history: History | None = None
    is_flagged_only: bool = False
    has_explanations: bool = False
    reason_count: int | None = None

    def iter_tables(self, table: TableInput, keep: Sequence[str]) -> Iterator[pa.Table]:
        """Yield the output in blocks. Its first columns are verbatim copies of those in `keep`."""
        names = list(dict.fromkeys(map(table.data.resolve_column_name, keep)))
        kept_blocks = table.data.iter_arrow_blocks(names, raw=True) if names else None
        flagged_blocks: list[tuple[pa.Table, np.ndarray]] = []
        start, histograms = 0, Histograms()
        for scored, labels in self._iter_predictions(table):
            kept_block = next(kept_blocks) if kept_blocks else None
            block = self._build_output_block(scored, labels, kept_block, start)
            start, histograms = start + len(labels), histograms + scored.histograms
            if self.is_flagged_only:
                flagged_indices = output.find_flagged_indices(self.model, labels)
                flagged_blocks.append((block, scored.proba[flagged_indices]))
            else:
                yield block
        if self.is_flagged_only:
            blocks, proba = zip(*flagged_blocks, strict=True)
            order = output.argsort_by_risk(self.model, np.concatenate(proba))
            yield pa.concat_tables(blocks).take(from_numpy(order))
        if self.model.profile:
            self.model.profile.warn_if_drifted(histograms)

    def _iter_predictions(self, table: TableInput) -> Iterator[tuple[_ScoredBlock, np.ndarray]]:
        """Yield each scored block with its predicted labels."""
        if self._has_threshold:
            for scored in self._score_blocks(table):
                yield scored, self.model.decide(scored.proba)
            return
        # A budget rule ranks the rows of each period, which may span blocks, so score all first.
        first_pass = list(replace(self, has_explanations=False)._score_blocks(table))
        labels = self.model.decide(np.concatenate([scored.proba for scored in first_pass]), table)
        label_blocks = np.split(
            labels, np.cumsum([len(scored.proba) for scored in first_pass])[:-1]
        )
        blocks = self._score_blocks(table) if self.has_explanations else first_pass
        yield from zip(blocks, label_blocks, strict=True)

    @property
    def _has_threshold(self) -> bool:
        return not self.model.rule.needs_rows

    def _score_blocks(self, table: TableInput) -> Iterable[_ScoredBlock]:
        model = self.model
        return map_table_blocks(
            self._score_block, table.data, model.find_input_columns(table), n_jobs=model.n_jobs
        )

    def _score_block(self, rows: Rows) -> _ScoredBlock:
        """Score and optionally explain `rows`. With a cluster, this runs on the workers."""
        proba, histograms = self.model.score_rows(rows, self.history)
        if not self.has_explanations:
            return _ScoredBlock(proba, histograms)
        from fdus.serving.explanation import explain_rows

        indices = np.arange(len(proba))
        if self.is_flagged_only and self._has_threshold:
            indices = output.find_flagged_indices(self.model, self.model.decide(proba))
            rows = rows.take(indices)
        columns = explain_rows(self.model, rows, self.history).to_columns(
            self.reason_count, positive_only=self.is_flagged_only
        )
        return _ScoredBlock(proba, histograms, indices, columns)

    def _build_output_block(
        self, scored: _ScoredBlock, labels: np.ndarray, kept_block: pa.Table | None, start: int
    ) -> pa.Table:
        """Return the output for one block, whose first row has the index `start` in the input."""
        indices = (
            output.find_flagged_indices(self.model, labels) if self.is_flagged_only else slice(None)
        )
        predictions = output.build_prediction_columns(
            self.model, scored.proba[indices], labels[indices]
        )
        reasons, position_column = scored.explanation_columns, {}
        if isinstance(indices, np.ndarray):
            if scored.explained_indices is not None:
                offsets = scored.explained_indices.searchsorted(indices)
                reasons = {name: take_cells(cells, offsets) for name, cells in reasons.items()}
            position_column = {"position": from_numpy(start + indices)}
            kept_block = None if kept_block is None else kept_block.take(from_numpy(indices))
        kept_columns = (
            {}
            if kept_block is None
            else dict(zip(kept_block.column_names, kept_block.columns, strict=True))
        )
        if duplicates := kept_columns.keys() & (predictions | reasons).keys():
            keep = Parameter("keep", [min(duplicates)])
            raise ValueError(
                Message(t"{keep} conflicts with an output column. Rename the input column.")
            )
        # A kept column named "position" replaces the generated one.
        return output.build_arrow_table(position_column | kept_columns | predictions | reasons)
