"""Selection of the positive class: the one that decision rules and `probability` refer to."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fdus.utils.messages import Message, Parameter, Placeholder
from fdus.utils.warning import emit_warning

# From this minority fraction, a labelling convention such as yes/no takes precedence over rarity.
MIN_CONVENTION_FRACTION = 1 / 3
# From this minority fraction, another sample could have the other class as its minority.
MIN_AMBIGUOUS_FRACTION = 0.4
_POSITIVE_LABELS = {"1", "true", "t", "yes", "y", "positive", "pos", "+"}
_NEGATIVE_LABELS = {"0", "-1", "false", "f", "no", "n", "negative", "neg", "-"}


class TossUpWarning(UserWarning):
    """Two classes are nearly balanced, and neither `positive` nor their labels select one.

    Its attribute `classes` is the tuple of the two labels, in sorted order.
    """

    def __init__(self, *args: object, classes: Sequence[Any] = ()) -> None:
        super().__init__(*args)
        self.classes = tuple(classes)


def choose_positive(classes: np.ndarray, weight_totals: np.ndarray, positive: Any = None) -> int:
    """Return the index of the positive class. `weight_totals` has shape (n_classes,).

    It is `positive` if that is given, as a label or as its text. Otherwise it is the minority
    class, unless the classes are nearly balanced and their labels follow a convention such as
    yes/no. With more than two classes there is no positive class, and the result is 1.
    """
    if positive is not None:
        return _find_class_index(classes, positive)
    if len(classes) != 2:
        return 1
    if (
        min(weight_totals) >= MIN_CONVENTION_FRACTION * sum(weight_totals)
        and (conventional_index := _find_conventional_positive(classes)) is not None
    ):
        return conventional_index
    return int(weight_totals[1] <= weight_totals[0])


def is_positive_ambiguous(classes: np.ndarray, weight_totals: np.ndarray) -> bool:
    """Return whether the default of `choose_positive` could differ on another sample."""
    is_balanced = len(classes) == 2 and (
        min(weight_totals) >= MIN_AMBIGUOUS_FRACTION * sum(weight_totals)
    )
    return bool(is_balanced and _find_conventional_positive(classes) is None)


def resolve_positive(classes: np.ndarray, weight_totals: np.ndarray, positive: Any = None) -> int:
    """Return the result of `choose_positive`, and issue a `TossUpWarning` if it is ambiguous."""
    positive_index = choose_positive(classes, weight_totals, positive)
    if positive is None and is_positive_ambiguous(classes, weight_totals):
        labels = classes.tolist()
        fraction = weight_totals[positive_index] / sum(weight_totals)
        message = Message(
            t"The classes {labels[0]!r} and {labels[1]!r} are nearly balanced. "
            t"{labels[positive_index]!r} is taken as the positive one, with {fraction:.1%} of the "
            t"data, but another sample may reverse that. Pass "
            t"{Parameter('positive', Placeholder('CLASS'))}."
        )
        emit_warning(TossUpWarning(message, classes=labels))
    return positive_index


def _normalise_label(label: Any) -> str:
    """Return the canonical text of `label`, which is "1" for 1, 1.0, "+1" and " 1.0"."""
    text = str(label).strip().casefold().removesuffix(".0")
    return text.removeprefix("+") or text


def _find_conventional_positive(classes: np.ndarray) -> int | None:
    """Return the index of the class whose label means yes, or whose opposite's means no."""
    labels = [_normalise_label(label) for label in classes.tolist()]
    for index, other_index in ((1, 0), (0, 1)):
        label, other_label = labels[index], labels[other_index]
        if label in _POSITIVE_LABELS and other_label in _NEGATIVE_LABELS:
            return index
        # One match suffices only if it is a word: 1 and 2, or F and M, follow no convention.
        matches = {label} & _POSITIVE_LABELS | {other_label} & _NEGATIVE_LABELS
        if any(len(match) > 2 for match in matches):
            return index
        if other_label in {prefix + label for prefix in ("not ", "not_", "non-", "no ", "no_")}:
            return index
    return None


def _find_class_index(classes: np.ndarray, positive: Any) -> int:
    labels, parameter = classes.tolist(), Parameter("positive", positive)
    if len(labels) > 2:
        raise ValueError(
            Message(
                t"{parameter} is for two classes, but {Parameter('y')} has {len(labels)}. Omit it, "
                t"or train that class against the rest."
            )
        )
    if positive in labels:
        return labels.index(positive)
    digit_by_boolean = {"true": "1", "false": "0"}
    *label_texts, positive_text = (
        digit_by_boolean.get(text, text) for text in map(_normalise_label, [*labels, positive])
    )
    if positive_text not in label_texts:
        raise ValueError(Message(t"{parameter} is not a class. Pass one of {labels}."))
    return label_texts.index(positive_text)
