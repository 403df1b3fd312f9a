"""The base of both classifiers: `fit` builds a `FittedModel`, and the other methods use it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fdus.columns.options import ColumnOptions
from fdus.columns.schema import Schema
from fdus.data.inputs import open_source
from fdus.data.positive import resolve_positive
from fdus.data.sampling import count_classes
from fdus.data.sources import Source
from fdus.history.features import HistoryPlan
from fdus.history.opened import History
from fdus.history.timeline import read_timeline
from fdus.history.training import fit_history_features
from fdus.model.decision import parse_decision
from fdus.model.estimator import TableEstimator
from fdus.model.fitted import FittedModel
from fdus.model.head import Head
from fdus.model.head_training import fit_heads
from fdus.model.importances import compute_importances
from fdus.model.monitoring.leaks import Leak
from fdus.model.monitoring.profile import TrainingProfile
from fdus.model.monotone import constrain_history_features, parse_directions
from fdus.model.preparation import prepare_training_set
from fdus.model.protocol import Classifier, check_fitted
from fdus.model.provenance import Provenance
from fdus.model.search_guard import reject_scorer_without_history
from fdus.model.strategy import TrainingStrategy
from fdus.model.summary import ModelInfo, describe_model
from fdus.model.thresholds import fit_validation_thresholds
from fdus.model.weights import warn_if_weights_are_amounts
from fdus.utils.messages import Message
from fdus.utils.parallel import limit_native_threads
from fdus.utils.progress import report_stage
from fdus.utils.seeds import make_rng


class RareEventClassifier(Classifier, TableEstimator):
    """The base classifier. A subclass has the parameters below, and supplies a strategy."""

    decision: str
    positive: Any
    encoders: Mapping[Any, Any] | None
    label_delay: Any
    random_state: Any
    n_jobs: int | None

    model_: FittedModel  # The only fitted state, so a fit that raises changes nothing.

    def _make_strategy(self) -> TrainingStrategy:
        """Validate the subclass's own parameters, and return the strategy for one fit."""
        raise NotImplementedError

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, time: Any = None
    ) -> Self:
        """Train, calibrate and tune the decision threshold on `X`. Return the classifier.

        If it raises or is interrupted, a classifier that was already fitted keeps its model.

        Parameters
        ----------
        X : array, sparse matrix, frame, path or Dask collection
            Raw rows: strings, dates and missing values need no preprocessing.
        y, sample_weight, groups, time : one value per row, or the name of a column of `X`
            Inner folds never split a group, and with `time` they validate on later rows only.
            With `entities` or a `label_delay`, labels that are not known yet may be missing.
        """
        strategy, options = self._make_strategy(), self._parse_column_options()
        rule, rng = parse_decision(self.decision), make_rng(self.random_state)
        directions = parse_directions(strategy.monotone)
        options = replace(options, ordinal_columns=tuple(filter(directions.get, directions)))
        if options.entities:
            reject_scorer_without_history(self)
        is_event_log = bool(options.entities) or self.label_delay is not None
        full_source = open_source(X, y, sample_weight, groups, time, is_event_log, options.types)
        timeline, source, event_counts = None, full_source, None
        if time is not None or is_event_log or isinstance(X, Source):
            timeline, source, event_counts = read_timeline(full_source, options, self.label_delay)
        class_counts = count_classes(source, self.n_jobs)
        positive_index = resolve_positive(
            class_counts.classes, class_counts.weight_totals, self.positive
        )
        with limit_native_threads():
            if timeline and options.entities:
                with report_stage("Reading the history"):
                    timeline, source = fit_history_features(
                        timeline, full_source, class_counts, positive_index, options, rng
                    )
                assert timeline.event_reader is not None
                plan = timeline.event_reader.plan
                strategy.monotone = constrain_history_features(directions, plan)
            with report_stage("Sampling rows"):
                training_set = prepare_training_set(source, class_counts, options, strategy, rng)
            warn_if_weights_are_amounts(sample_weight, training_set.sample.user_weight)
            if timeline:
                training_set = training_set.with_label_delay(timeline.label_delay)
            rule.check_inputs(training_set.schema, timeline, len(class_counts.classes))
            heads, validation_proba = fit_heads(training_set, strategy, positive_index, rng)
            training_set = training_set.drop_unused_levels(head.features for head in heads)
            importances = compute_importances(heads, training_set, validation_proba, rng)
            # History features are not monitored for drift: they change as the log grows.
            history_names = (
                timeline.event_reader.plan.names if timeline and timeline.event_reader else ()
            )
            model = FittedModel(
                classes=class_counts.classes,
                class_prior=class_counts.prior,
                positive_index=positive_index,
                schema=training_set.schema,
                heads=heads,
                thresholds=fit_validation_thresholds(
                    validation_proba, training_set.sample, positive_index, event_counts
                ),
                feature_importances=importances,
                timeline=timeline,
                profile=TrainingProfile.fit(
                    training_set, validation_proba, positive_index, importances, history_names
                ),
                provenance=Provenance.from_fit_arguments(
                    full_source, class_counts.counts, y, sample_weight, groups, time
                ),
                estimator_name=type(self).__name__,
                decision=self.decision,
                n_jobs=self.n_jobs,
            )
        self.model_ = strategy.finalise_model(model).with_decision(self.decision)
        return self

    def get_model(self) -> FittedModel:
        """Return the fitted model, with the current `decision` and `n_jobs`.

        Raise scikit-learn's NotFittedError if there is none.
        """
        check_fitted(self, "model_")
        model = self.model_
        if (model.decision, model.n_jobs) == (self.decision, self.n_jobs):
            return model
        return replace(model, decision=self.decision, n_jobs=self.n_jobs)

    def predict_proba(self, X: Any, history: Any = None) -> Any:
        """Return class probabilities at the training class prior, of shape (n_rows, n_classes).

        A Dask collection gives a lazy Dask array, here and in `predict`.

        Parameters
        ----------
        X : array, sparse matrix, frame, records, path or Dask collection
        history : frame, path, Dask frame or the result of `open_history`, optional
            For a model with `entities`: earlier rows, with their labels where those are known.
        """
        return self.get_model().predict_proba(X, history)

    def predict(self, X: Any, history: Any = None) -> Any:
        """Return each row's label by the `decision` rule. It need not be the most probable class.

        Parameters
        ----------
        X, history
            As for `predict_proba`.
        """
        return self.decide(self.predict_proba(X, history), X)

    def decide(self, proba: Any, X: Any = None) -> Any:
        """Return the labels for `proba`, the output of `predict_proba`.

        Parameters
        ----------
        proba : array of shape (n_rows, n_classes)
        X : the rows that were scored, optional
            A rule with a budget for each period, or with an amount, needs them.
        """
        return self.get_model().decide(proba, X)

    def set_decision(self, decision: str) -> Self:
        """Change the `decision` rule of a fitted classifier, and return the classifier.

        A constraint that cannot be met raises ValueError.
        """
        self.model_, self.decision = self.get_model().with_decision(decision), decision
        return self

    def open_history(self, log: Any, y: Any = None) -> History:
        """Return an event log indexed once, for fast scoring against it and appending to it.

        Parameters
        ----------
        log : frame, records, path or Dask frame
        y : one label per row, or the name of a column, optional
            By default the column that held the labels in training or, if they had no name, the
            one column that training lacked. Labels that are not known yet are missing.
        """
        return self.get_model().open_history(log, y)

    def history_features(self, X: Any, history: Any) -> dict[str, np.ndarray]:
        """Return the history features of `X` by name, which an exported graph takes as inputs.

        Parameters
        ----------
        X, history
            As for `predict_proba`.
        """
        return self.get_model().compute_history_features(X, history)

    def _get_input_names(self) -> list[str]:
        """Return the schema's columns, with those that history features need in place of them."""
        model = self._get_model_for("n_features_in_")
        if (plan := model.history_plan) is None:
            return model.schema.names
        names = [name for name in model.schema.names if name not in plan.names]
        return list(dict.fromkeys([plan.time_column, *names, *plan.entity_columns]))

    def _configure_columns(self, options: ColumnOptions) -> None:
        schema = self.model_.schema.apply_options(options)
        self.model_ = replace(self.model_, schema=schema, n_jobs=options.n_jobs)

    def _repr_html_(self) -> str:
        if not hasattr(self, "model_"):
            return super()._repr_html_()
        return describe_model(self.get_model(), repr(self))._repr_html_()

    def _get_model_for(self, attribute: str) -> FittedModel:
        """Return the fitted model, or raise AttributeError without importing scikit-learn."""
        if not hasattr(self, "model_"):
            raise AttributeError(f"{attribute} is set by fit.")
        return self.get_model()

    @property
    def classes_(self) -> np.ndarray:
        return self._get_model_for("classes_").classes

    @property
    def class_prior_(self) -> np.ndarray:
        return self._get_model_for("class_prior_").class_prior

    @property
    def schema_(self) -> Schema:  # type: ignore[override]
        return self._get_model_for("schema_").schema

    @property
    def heads_(self) -> list[Head]:
        return list(self._get_model_for("heads_").heads)

    @property
    def feature_importances_(self) -> np.ndarray:
        model = self._get_model_for("feature_importances_")
        if (plan := model.history_plan) is None:
            return model.feature_importances
        names, sources = (
            self._get_input_names(),
            dict(zip(plan.names, plan.source_columns, strict=True)),
        )
        indices = [names.index(sources.get(name, name)) for name in model.schema.names]
        return np.bincount(indices, model.feature_importances, len(names))

    @property
    def history_(self) -> HistoryPlan | None:
        """The `names` of the history features, and how far back they `reach`. None without any."""
        return self._get_model_for("history_").history_plan

    @property
    def leaks_(self) -> list[Leak]:
        """The columns that alone nearly determined the label in training: possible target leaks."""
        profile = self._get_model_for("leaks_").profile
        return profile.leaks if profile else []

    @property
    def positive_class_(self) -> Any:
        """The positive one of two classes, to which `threshold_` and constraints refer."""
        model = self._get_model_for("positive_class_")
        if not model.is_binary:
            raise AttributeError("positive_class_ is set only for two classes.")
        return model.positive_class

    @property
    def threshold_(self) -> float | np.ndarray:
        """The probability at which a row is flagged, or one per class for more than two classes."""
        model = self._get_model_for("threshold_")
        if model.rule.needs_rows:
            raise AttributeError(
                Message(
                    t"threshold_ is not set: {model.rule.parameter} depends on each row's time "
                    t"or amount."
                )
            )
        return model.threshold


def require_model(estimator: object, action: str, advice: str) -> FittedModel:
    """Return the fitted model of a BoundaryClassifier or an FDUSClassifier.

    For any other object, raise ValueError saying that it cannot be `action`, such as "saved",
    followed by `advice`.
    """
    if not isinstance(estimator, RareEventClassifier):
        raise ValueError(
            f"A {type(estimator).__name__} cannot be {action}: only BoundaryClassifier and "
            f"FDUSClassifier can. {advice}".strip()
        )
    return estimator.get_model()


def info(model: RareEventClassifier) -> ModelInfo:
    """Return a description of a fitted model: its target, its columns and its training.

    Parameters
    ----------
    model : fitted BoundaryClassifier or FDUSClassifier

    Returns
    -------
    ModelInfo
    """
    return describe_model(require_model(model, "described", ""), repr(model))


def require_native_model(estimator: object, action: str, advice: str) -> FittedModel:
    """Return `require_model(...)`. Also raise ValueError if members are the user's estimators."""
    model = require_model(estimator, action, advice)
    for class_name in filter(None, (head.external_class_name for head in model.heads)):
        raise ValueError(
            f"This model cannot be {action}: its members are {class_name} objects, not "
            f"fdus's built-in trees. {advice}"
        )
    return model
