"""Creating estimators by name: the package's classifiers, the paper's baselines, and peers.

scikit-learn is imported lazily, to keep it out of the start-up time of `fdus fit`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fdus.boundary.classifier import BoundaryClassifier
from fdus.model.estimator import TableEstimator
from fdus.paper.classifier import FDUSClassifier
from fdus.utils.messages import Message, Parameter
from fdus.utils.names import format_suggestion
from fdus.utils.parallel import count_threads

_NATIVE_CLASSIFIERS = {"boundary": BoundaryClassifier, "fdus": FDUSClassifier}


@dataclass(frozen=True)
class SharedParameters:
    """The parameters of `evaluate` that are set on every `TableEstimator`, unless they are None."""

    positive: Any
    types: Mapping[str, str] | None
    entities: Sequence[str] | None
    label_delay: Any


def method_names() -> list[str]:
    """Return every name that `make_method` accepts, whether or not its library is installed."""
    from fdus.baselines import CLASSIFIERS
    from fdus.evaluation.peers import PEERS

    return [*_NATIVE_CLASSIFIERS, *CLASSIFIERS, *PEERS]


def make_method(name: str, random_state: Any = None, n_jobs: int | None = -1) -> TableEstimator:
    """Return an unfitted classifier that accepts raw tables. `name` is one of `method_names`."""
    if name in _NATIVE_CLASSIFIERS:
        return _NATIVE_CLASSIFIERS[name](random_state=random_state, n_jobs=n_jobs)
    from fdus.baselines import CLASSIFIERS
    from fdus.evaluation.peers import PEERS, EncodedClassifier, make_peer

    if name in PEERS:
        return EncodedClassifier(make_peer(name, random_state, n_jobs))
    if name in CLASSIFIERS:
        return CLASSIFIERS[name](random_state=random_state, n_jobs=n_jobs)
    names = method_names()
    raise ValueError(
        f"There is no method {name!r}.{format_suggestion(name, names)} "
        f"Choose from {', '.join(names)}."
    )


def name_methods(methods: Any) -> dict[str, Any]:
    """Return `methods`, which is one method or a list or dict of them, keyed by unique names."""
    if isinstance(methods, Mapping):
        method_by_name = {str(name): method for name, method in methods.items()}
    else:
        method_by_name = {}
        for method in methods if isinstance(methods, list | tuple) else [methods]:
            base_name = name = method if isinstance(method, str) else type(method).__name__
            suffix = 1
            while name in method_by_name:
                name = f"{base_name} {(suffix := suffix + 1)}"
            method_by_name[name] = method
    if not method_by_name:
        example = Parameter("methods", "boundary")
        raise ValueError(Message(t"No method was given. Pass at least one, as in {example}."))
    return method_by_name


def prepare_estimator(
    method: Any, seed: int, n_jobs: int | None, parameters: SharedParameters
) -> Any:
    """Return a new unfitted estimator for `method`, which is a name or an estimator.

    `seed` replaces each `random_state` that is None. `parameters` also reach a `TableEstimator`
    that is nested, as in a pipeline.
    """
    estimator = (
        make_method(method, seed, n_jobs) if isinstance(method, str) else _clone_estimator(method)
    )
    for key, value in estimator.get_params().items():
        name = key.rpartition("__")[2]
        if name == "random_state" and value is None:
            estimator.set_params(**{key: seed})
        elif name in ("n_jobs", "thread_count") and value and (value == -1 or n_jobs == 1):
            # CatBoost accepts no negative count but -1.
            estimator.set_params(**{key: n_jobs if n_jobs == -1 else count_threads(n_jobs)})
        elif name == "decision_function_shape":  # "ovo" scores pairs of classes, not classes.
            estimator.set_params(**{key: "ovr"})
    components: list[Any] = [estimator, *estimator.get_params().values()]
    for component in filter(is_table_estimator, components):
        for name, value in vars(parameters).items():
            if name == "types" and value:  # Baselines honour it too, without such a parameter.
                component.types = {**(getattr(component, "types", None) or {}), **value}
            elif value is not None and name in component.get_params(deep=False):
                component.set_params(**{name: value})
    return estimator


def is_table_estimator(estimator: object) -> bool:
    """Return whether `estimator` reads raw tables through a schema, as every named method does."""
    return isinstance(estimator, TableEstimator)


def is_fitted(method: Any) -> bool:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    if isinstance(method, str):
        return False
    try:
        check_is_fitted(method)
    except NotFittedError, TypeError:
        return False
    return True


def get_common_parameter(estimators: Iterable[object], name: str) -> Any:
    """Return the value of parameter `name` in the table estimators, or None if none sets it.

    Raise ValueError if they set different values.
    """
    table_estimators = filter(is_table_estimator, estimators)
    values = [getattr(estimator, name, None) for estimator in table_estimators]
    values = [value for value in values if value is not None]
    if any(value != values[0] for value in values):
        raise ValueError(
            Message(
                t"The methods differ in {Parameter(name)}: {values}. To compare them, use one "
                t"value for all."
            )
        )
    return values[0] if values else None


def _clone_estimator(method: Any) -> Any:
    from sklearn.base import clone

    # Inspect the class too, as a stacking instance has no predict_proba until it is fitted.
    can_rank = any(hasattr(type(method), name) for name in ("predict_proba", "decision_function"))
    if isinstance(method, type) or not (can_rank or hasattr(method, "predict_proba")):
        raise ValueError(
            "A method must be a name, or a classifier instance with predict_proba or "
            f"decision_function, got {method!r}."
        )
    if (estimator := clone(method)) is method:
        raise ValueError(
            f"A {type(method).__name__} cannot be refitted, so it may have been trained on the "
            "test rows. Evaluate the estimator that it wraps."
        )
    return estimator
