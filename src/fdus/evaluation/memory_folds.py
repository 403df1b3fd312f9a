"""Fitting and predicting on the folds of an in-memory table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fdus.columns.typed import convert_to_frame
from fdus.data.cells import is_pandas
from fdus.data.labels import UNLABELLED
from fdus.data.positive import choose_positive
from fdus.data.rows import is_sparse, take_rows
from fdus.data.sampling import ClassCounts, count_classes
from fdus.data.sources import Block, MemorySource, Source
from fdus.evaluation.methods import is_table_estimator
from fdus.evaluation.predictions import FoldScorer, Predictions
from fdus.evaluation.routing import route_fit_argument, route_sample_weight
from fdus.utils.messages import Message, Parameter


def drop_absent_classes(block: Block) -> Block:
    """Return `block` without the classes that have no row in it, and with `y` renumbered.

    A class is absent from a training split if, for example, its only row is a test row.
    """
    is_present = np.bincount(block.y, minlength=len(block.classes))[: len(block.classes)] > 0
    new_indices = np.full(UNLABELLED + 1, UNLABELLED, block.y.dtype)
    new_indices[: len(is_present)] = np.cumsum(is_present) - 1
    return replace(block, classes=block.classes[is_present], y=new_indices[block.y])


@dataclass(frozen=True)
class MemoryFolds:
    """An in-memory table whose splits are arrays of row indices.

    `frame` holds the features in the user's container type, for other libraries' estimators. It
    is None until `attach_frame` sets it. `copy_hashes` has each row's set of copies, which the
    confidence intervals treat as its group.
    """

    block: Block
    frame: Any
    class_counts: ClassCounts
    scorer: FoldScorer
    copy_hashes: np.ndarray | None = None

    def select_rows(self, row_indices: np.ndarray) -> Source:
        return MemorySource(self.block.take(row_indices))

    def select_other_rows(
        self, row_filter: Callable[[Block], np.ndarray], row_indices: np.ndarray
    ) -> np.ndarray | None:
        """Return the rows of `row_filter` that are not in `row_indices`, or None if none is."""
        other_indices = np.setdiff1d(np.flatnonzero(row_filter(self.block)), row_indices)
        return other_indices if len(other_indices) else None

    def fit(self, model: Any, row_indices: np.ndarray) -> None:
        # Unlabelled rows serve only as history, and to count the rows per period.
        if not (is_table_estimator(model) and hasattr(model, "label_delay")):
            row_indices = row_indices[self.block.y[row_indices] != UNLABELLED]
        block = drop_absent_classes(self.block.take(row_indices))
        if len(block.classes) < 2:
            raise ValueError(
                Message(
                    t"The training rows of a fold have fewer than two classes. Each class needs "
                    t"rows in two or more groups or periods. Add rows, or change {Parameter('cv')}."
                )
            )
        if is_table_estimator(model):  # The block carries weights, groups and times.
            model.fit(MemorySource(block), None)
            return
        if (weight := block.weight) is not None:  # Leaf sizes and penalties are in units of weight.
            weight = weight * count_classes(MemorySource(block)).compute_weight_scale()
        fit_arguments = route_sample_weight(model, weight)
        fit_arguments |= route_fit_argument(model, "groups", block.group)
        fit_arguments |= route_fit_argument(model, "time", block.time)
        model.fit(take_rows(self.frame, row_indices), block.classes[block.y], **fit_arguments)

    def predict(self, model: Any, row_indices: np.ndarray) -> Predictions:
        block = self.block.take(row_indices)
        X = block.X if is_table_estimator(model) else take_rows(self.frame, row_indices)
        predictions = self.scorer.make_predictor(model)(X, block)
        if self.copy_hashes is not None:
            predictions = replace(predictions, group=self.copy_hashes[row_indices])
        return replace(predictions, rows=row_indices).apply_rule(self.scorer.rule)


def load_memory_folds(
    source: Source, class_counts: ClassCounts, scorer: FoldScorer | None = None
) -> MemoryFolds:
    """Load `source` into memory. Other libraries' estimators also need `attach_frame`."""
    classes = class_counts.classes
    if isinstance(source, MemorySource):
        block = source.full_block
    else:
        block = Block.from_blocks(
            list(source.map_blocks(partial(Block.with_classes, classes=classes)))
        )
    if scorer is None:
        is_binary = len(classes) == 2
        scorer = FoldScorer(
            choose_positive(classes, class_counts.weight_totals) if is_binary else None
        )
    return MemoryFolds(block, None, class_counts, replace(scorer, log=MemorySource(block)))


def attach_frame(
    folds: MemoryFolds, X: Any, source: Source, role_columns: list[str]
) -> MemoryFolds:
    """Return `folds` with `frame` set to the user's `X`, without the `role_columns`.

    If `X` is None, the frame is built from the block.
    """
    # Other libraries accept neither dicts nor records, and only a frame can drop columns by name.
    is_records = isinstance(X, list | tuple) and isinstance(X[0], Mapping)
    is_columnar = isinstance(X, pa.Table | Mapping) and not is_sparse(X)
    if X is None or is_records or is_columnar or not isinstance(source, MemorySource):
        return replace(folds, frame=convert_to_frame(folds.block.X))
    if role_columns:
        X = X.drop(columns=role_columns) if is_pandas(X) else X.drop(role_columns)
    return replace(folds, frame=X)
