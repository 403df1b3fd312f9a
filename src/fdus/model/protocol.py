"""scikit-learn's estimator protocol, without importing scikit-learn until it is the caller.

Importing `BaseEstimator` takes longer than loading a model and scoring a small file.
"""

import inspect
from collections import defaultdict
from copy import deepcopy
from functools import partialmethod
from typing import Any, Self

_ROUTED_METHODS = ("fit", "fit_resample", "predict", "predict_proba", "score")


class Estimator:
    """A replacement for `BaseEstimator`. A subclass's constructor only stores its parameters."""

    @classmethod
    def _get_param_defaults(cls) -> dict[str, Any]:
        parameters = inspect.signature(cls).parameters.values()
        return {
            parameter.name: parameter.default
            for parameter in parameters
            if parameter.kind != parameter.VAR_KEYWORD
        }

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters, and with `deep` those of nested estimators."""
        params = {name: getattr(self, name) for name in sorted(self._get_param_defaults())}
        for name, value in list(params.items()) if deep else ():
            if hasattr(value, "get_params") and not isinstance(value, type):
                params |= {f"{name}__{key}": item for key, item in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set `params`, and return the estimator. `estimator__C` sets a nested estimator's `C`."""
        names = sorted(self._get_param_defaults())
        nested_params: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in params.items():
            name, _, nested_key = key.partition("__")
            if name not in names:
                raise ValueError(
                    f"Invalid parameter {name!r} for estimator {self}. "
                    f"Valid parameters are: {names!r}."
                )
            if nested_key:
                nested_params[name][nested_key] = value
            else:
                setattr(self, name, value)
        for name, inner_params in nested_params.items():
            getattr(self, name).set_params(**inner_params)
        return self

    def __repr__(self) -> str:
        defaults, params = self._get_param_defaults(), self.get_params(deep=False).items()
        changed = [
            f"{name}={value!r}" for name, value in params if repr(value) != repr(defaults.get(name))
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _repr_html_(self) -> str:
        from sklearn.utils import estimator_html_repr

        return estimator_html_repr(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    def __sklearn_clone__(self) -> Self:
        from sklearn.base import clone

        params = self.get_params(deep=False).items()
        cloned = type(self)(**{name: clone(value, safe=False) for name, value in params})
        if "_routing_aliases" in vars(self):
            cloned._routing_aliases = deepcopy(self._routing_aliases)
        return cloned

    def _get_routing_aliases(self) -> dict[str, dict[str, Any]]:
        """Return, by method, the requested alias of each of its parameters other than X and y."""
        aliases = {}
        for method in filter(lambda name: hasattr(type(self), name), _ROUTED_METHODS):
            parameters = inspect.signature(getattr(self, method)).parameters.values()
            names = [
                parameter.name
                for parameter in parameters
                if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            ]
            aliases[method] = {name: None for name in names if name not in ("X", "y")}
        return aliases | vars(self).get("_routing_aliases", {})

    def get_metadata_routing(self) -> Any:
        """Return the `MetadataRequest` that scikit-learn's meta-estimators route by."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for method, aliases in self._get_routing_aliases().items():
            # fit_resample is a routed method only once imbalanced-learn has made it one.
            for name, alias in aliases.items() if hasattr(request, method) else ():
                getattr(request, method).add_request(param=name, alias=alias)
        return request

    def _set_method_request(self, method: str, /, **aliases: Any) -> Self:
        from sklearn import get_config
        from sklearn.utils.metadata_routing import UNCHANGED

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                f"set_{method}_request needs metadata routing. Enable it with "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        by_method = self._get_routing_aliases()
        current = by_method.get(method, {})
        if unknown := aliases.keys() - current.keys():
            raise TypeError(f"{method} takes no {min(unknown)!r}. It takes {sorted(current)}.")
        changed = {name: alias for name, alias in aliases.items() if alias is not UNCHANGED}
        self._routing_aliases: dict[str, dict[str, Any]] = by_method | {method: current | changed}
        return self

    set_fit_request = partialmethod(_set_method_request, "fit")
    set_fit_resample_request = partialmethod(_set_method_request, "fit_resample")
    set_predict_request = partialmethod(_set_method_request, "predict")
    set_predict_proba_request = partialmethod(_set_method_request, "predict_proba")
    set_score_request = partialmethod(_set_method_request, "score")


class Classifier:
    """A replacement for scikit-learn's `ClassifierMixin`."""

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        tags.target_tags.required = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict`. It misleads on imbalanced data: prefer `fdus.check`."""
        from sklearn.metrics import accuracy_score

        predicted = self.predict(X)  # type: ignore[attr-defined]
        return accuracy_score(y, predicted, sample_weight=sample_weight)


def check_fitted(estimator: object, attribute: str) -> None:
    """Raise scikit-learn's NotFittedError unless `fit` has set `attribute`."""
    if not hasattr(estimator, attribute):
        from sklearn.exceptions import NotFittedError

        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")
