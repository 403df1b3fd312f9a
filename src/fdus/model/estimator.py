"""The base of every estimator that reads raw tables."""

from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any, Concatenate, Self

import numpy as np

from fdus.columns.option_parsing import parse_column_options
from fdus.columns.options import ColumnOptions
from fdus.columns.schema import Schema
from fdus.model.protocol import Estimator

_COLUMN_PARAMETERS = ("types", "encoders", "image_folder", "entities", "event_id", "n_jobs")
_SCORING_PARAMETERS = ("encoders", "image_folder", "n_jobs")  # They also apply after a fit.


class _FeatureNamesDescriptor:
    """`feature_names_in_`, read from the schema.

    Unlike a property it can be shadowed by assignment, as shap does on its copy of an estimator.
    """

    def __get__(self, estimator: TableEstimator | None, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        if not estimator.schema_.has_names:
            raise AttributeError("feature_names_in_ is not set: the training data had no names.")
        return np.array(estimator._get_input_names(), dtype=object)


class TableEstimator(Estimator):
    """An estimator that reads raw tables through a `schema_`."""

    schema_: Schema
    feature_names_in_ = _FeatureNamesDescriptor()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set `params` for the next fit, and return the estimator.

        A fitted model also applies a new `image_folder`, `n_jobs`, or directory of its `encoders`.
        """
        super().set_params(**params)
        if params.keys() & _SCORING_PARAMETERS and hasattr(self, "schema_"):
            self._configure_columns(self._parse_column_options(_SCORING_PARAMETERS))
        return self

    @property
    def n_features_in_(self) -> int:
        return len(self._get_input_names())

    def _get_input_names(self) -> list[str]:
        return self.schema_.names

    def _parse_column_options(self, names: tuple[str, ...] = _COLUMN_PARAMETERS) -> ColumnOptions:
        """Return validated options, from the parameters in `names` that this estimator has."""
        params = {name: getattr(self, name) for name in names if hasattr(self, name)}
        return parse_column_options(**params)

    def _configure_columns(self, options: ColumnOptions) -> None:
        self.schema_ = self.schema_.apply_options(options)


def make_fit_atomic[E: Estimator, **P](
    fit: Callable[Concatenate[E, P], E],
) -> Callable[Concatenate[E, P], E]:
    """Decorate a `fit` that sets several attributes, so that it sets either all or none."""

    @wraps(fit)
    def fit_copy(estimator: E, /, *args: P.args, **kwargs: P.kwargs) -> E:
        estimator.__dict__ = vars(fit(copy(estimator), *args, **kwargs))
        return estimator

    return fit_copy
