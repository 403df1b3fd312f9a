"""Routing weights, groups and times to the `fit` method of another library's estimator."""

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from fdus.utils.messages import Message, Parameter


def route_sample_weight(estimator: Any, weight: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return the keyword arguments of `fit` for `weight`. Raise ValueError if there are none."""
    if weight is None:
        return {}
    if not (fit_arguments := route_fit_argument(estimator, "sample_weight", weight)):
        advice = "Omit the weights, or this method."
        if get_config()["enable_metadata_routing"]:
            advice = f"Call set_fit_request(sample_weight=True) on its classifier. {advice}"
        class_name = type(estimator).__name__
        raise ValueError(
            Message(t"{class_name} cannot train with {Parameter('sample_weight')}. {advice}")
        )
    return fit_arguments


def route_fit_argument(
    estimator: Any, name: str, values: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return the keyword arguments of `fit` that pass `values` to the consumer of `name`.

    The dict is empty if `values` is None or nothing in `estimator` consumes `name`.
    """
    return {} if values is None else dict.fromkeys(_find_fit_keywords(estimator, name), values)


def _find_fit_keywords(estimator: Any, name: str) -> list[str]:
    if estimator is None or isinstance(estimator, str):  # Such as "passthrough".
        return []
    if get_config()["enable_metadata_routing"]:
        routing = get_routing_for_object(estimator)
        if isinstance(routing, MetadataRouter):
            return [name] * bool(routing.consumes("fit", [name]))
    if hasattr(estimator, "steps"):
        if any(hasattr(step, "fit_resample") for _, step in estimator.steps):
            return []  # The values would no longer match the resampled rows.
        step_name, final_step = estimator.steps[-1]
        return [f"{step_name}__{keyword}" for keyword in _find_fit_keywords(final_step, name)]
    if hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions"):
        if name != "groups":  # A search forwards the others to the estimator that it tunes.
            return _find_fit_keywords(estimator.estimator, name)
        return [name] * hasattr(estimator.cv, "split")
    if isinstance(getattr(estimator, "estimators", None), list):  # Voting and stacking.
        members = [member for _, member in estimator.estimators if member != "drop"]
        is_supported = all(has_fit_parameter(member, name) for member in members)
        return [name] * (name == "sample_weight" and is_supported)
    return [name] * has_fit_parameter(estimator, name)
