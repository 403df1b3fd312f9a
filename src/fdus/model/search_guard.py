"""A check against scikit-learn searches whose scorer cannot pass a history.

Such a scorer raises, but the search turns that into a NaN score, and then selects its first
candidate. Only a failure of every fit stops a search, and only the call stack shows one to `fit`.
"""

import inspect

_SEARCH_FUNCTION = ("sklearn.model_selection._validation", "_fit_and_score")


def reject_scorer_without_history(estimator: object) -> None:
    """Raise ValueError if scikit-learn is fitting `estimator` for one of its built-in scorers."""
    if not type(estimator).__module__.startswith("fdus."):  # A subclass may supply the history.
        return
    frame = inspect.currentframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != _SEARCH_FUNCTION:
        frame = frame.f_back
    if frame is None:
        return
    searched, scorer = frame.f_locals.get("estimator"), frame.f_locals.get("scorer")
    final_estimator = getattr(searched, "steps", [("", searched)])[-1][1]
    scorers = getattr(scorer, "_scorers", {"": scorer}).values()
    if final_estimator is estimator and any(
        type(item).__module__.startswith("sklearn.") for item in scorers
    ):
        raise ValueError(
            "A model with entities needs a history to score, which scikit-learn's built-in scorers "
            "do not pass. Use fdus.evaluate, or a function such as scoring=lambda model, X, y: "
            "average_precision_score(y, model.predict_proba(X, history=log)[:, 1])."
        )
