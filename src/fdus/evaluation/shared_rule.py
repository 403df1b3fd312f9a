"""Giving every method of an evaluation the decision rule of the classifier it is compared with."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from fdus.columns.options import ColumnOptions
from fdus.data.labels import UNLABELLED
from fdus.data.positive import choose_positive
from fdus.data.sampling import count_classes
from fdus.data.sources import MemorySource
from fdus.evaluation.memory_folds import MemoryFolds, drop_absent_classes
from fdus.evaluation.methods import is_table_estimator
from fdus.evaluation.peers import PEERS, EncodedClassifier
from fdus.evaluation.threshold_tuning import TunedThresholds, prepare_tuning_set
from fdus.history.timeline import read_timeline
from fdus.model.classifier import RareEventClassifier
from fdus.model.decision import DecisionRule, parse_decision


def find_reference_estimator(estimators: Iterable[Any]) -> Any:
    """Return the first of our classifiers among `estimators`, else the first peer, else None."""
    candidates = [e for e in estimators if isinstance(e, RareEventClassifier | EncodedClassifier)]
    return min(candidates, key=lambda e: isinstance(e, EncodedClassifier), default=None)


def configure_peer(method: Any, estimator: Any, reference: Any) -> Any:
    """Return `estimator`, with the rule and history settings of `reference` if `method` names it.

    A peer that the user built keeps its own settings.
    """
    if isinstance(method, str) and method in PEERS:
        estimator.set_params(
            decision=_get_transferable_rule(reference).text,
            entities=reference.entities,
            label_delay=reference.label_delay,
            event_id=reference.event_id,
            random_state=reference.random_state,
        )
    return estimator


@dataclass(frozen=True)
class SharedRule:
    """A decision rule for the user's own estimators, and the settings of their inner folds."""

    rule: DecisionRule
    options: ColumnOptions
    label_delay: float

    @staticmethod
    def from_reference(reference: Any, label_delay: float) -> SharedRule:
        options = reference._parse_column_options(("types", "image_folder"))
        return SharedRule(_get_transferable_rule(reference), options, label_delay)

    def applies_to(self, estimator: Any) -> bool:
        """Return whether `estimator` has no decision rule or threshold of its own."""
        return not any(
            is_table_estimator(component)
            or isinstance(component, FixedThresholdClassifier | TunedThresholdClassifierCV)
            for component in [estimator, *estimator.get_params().values()]
        )

    def tune_thresholds(
        self, estimator: Any, folds: MemoryFolds, train_indices: np.ndarray
    ) -> TunedThresholds:
        """Return the thresholds for `estimator`, from clones that are fitted on inner folds."""
        log = MemorySource(folds.block.take(train_indices))
        event_counts = read_timeline(log, self.options, None)[2]
        train_indices = train_indices[folds.block.y[train_indices] != UNLABELLED]
        source = MemorySource(drop_absent_classes(folds.block.take(train_indices)))
        class_counts = count_classes(source)
        training_set = prepare_tuning_set(source, class_counts, self.options, self.label_delay)
        row_indices = train_indices[training_set.sample.source_indices]
        is_trained_class = np.isin(folds.block.classes, class_counts.classes)

        def score_split(_: int, train: np.ndarray, validation: np.ndarray) -> np.ndarray:
            folds.fit(model := clone(estimator), row_indices[train])
            return folds.predict(model, row_indices[validation]).proba[:, is_trained_class]

        positive_index = folds.scorer.positive_index
        if positive_index is None:
            positive_index = choose_positive(class_counts.classes, class_counts.weight_totals)
        has_probabilities = hasattr(estimator, "predict_proba")
        return TunedThresholds.fit(
            training_set, positive_index, score_split, event_counts, has_probabilities
        )


def _get_transferable_rule(reference: Any) -> DecisionRule:
    """Return the rule of `reference`. A majority vote becomes the most probable class."""
    rule = parse_decision(reference.decision)
    return parse_decision("cut=0.5") if rule.name == "vote" else rule
