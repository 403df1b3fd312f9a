"""BoundaryClassifier: three kinds of member, each trained near its own decision boundary."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from fdus.boundary.strategy import BoundaryStrategy, resolve_member_kinds
from fdus.members.base import Member
from fdus.model.classifier import RareEventClassifier
from fdus.utils.messages import Message, Parameter

DEFAULT_MEMBER_KINDS = ("networks", "boosted_trees", "networks", "voting_trees")


class BoundaryClassifier(RareEventClassifier):
    """A classifier of rare classes in raw tables, with calibrated probabilities and no tuning.

    Small MLPs, boosted trees and bagged trees are trained on importance samples near the decision
    boundary. Their validation scores determine early stopping, blend weights and the threshold.

    Parameters
    ----------
    effort : float
        Trades time for accuracy, from 0.1 to 100. Time grows about in proportion.
    decision : str
        How `predict` turns probabilities into labels. `set_decision` changes it after training.

        - "f1" or "balanced_accuracy" maximises that score (macro-averaged if multiclass).
        - "recall=0.9", "precision=0.8", "fpr=0.01" and "flag=0.02" (a fraction of all rows) are
          constraints, met on validation rows.
        - "cut=0.5" is a fixed threshold.
        - "cost=10" means that a false negative costs as much as ten false positives.
        - "cost=amount/5" means that a false negative costs the row's `amount`, and a false
          positive 5.
        - "top=100/day", "top=100/day by amount" and "alerts=100/day" are budgets. They need `time`.
    positive : class label, optional
        The positive one of two classes, to which constraints and `threshold_` refer. By default it
        is the minority class by weight or, near balance, the one labelled 1, true or yes.
    types : dict, optional
        "number", "category", "date", "text" or "image" for any column. It overrides inference.
    monotone : dict, optional
        Monotonic constraints by number, date or ordered categorical column: "up" or 1 if the
        probability must be non-decreasing in it, and "down" or -1 if non-increasing. Only boosted
        trees are then trained. It is for two classes.
    encoders : dict, optional
        A pretrained encoder's name or directory for a text or image column.
    image_folder : path, optional
        The base directory of image paths: by default the table's, or else the working directory.
    entities : list of str, optional
        Columns, such as a card number, whose history gives features. They need `time` in `fit`.
    label_delay : str or number, optional
        How long after a row its label is known, such as "7d". It needs `time` in `fit`.
    event_id : str, optional
        With `entities`: the column by which a repeated event counts once. By default it is the
        column that training finds to be a row identifier, if any.
    member_kinds : sequence of str or of `Member` subclasses
        The kinds of member, in training order: "networks", "boosted_trees", "voting_trees" or
        your own. A kind that is listed again may replace its first member with a better one.
    random_state : int or RandomState, optional
        Seeds every random choice.
    n_jobs : int
        The number of threads; -1 uses all cores. The model does not depend on it.

    Attributes
    ----------
    classes_, class_prior_ : ndarray
        The labels, sorted, and their fractions of the training weight.
    positive_class_, threshold_
        The positive one of two classes, and the probability from which `predict` returns it.
    feature_importances_ : ndarray
        Each input column's fraction of the mean absolute contribution. A history feature counts
        for its entity, its date column or the time column.
    feature_names_in_ : ndarray
        The names of the input columns, if they had names.
    history_
        With `entities`: the `names` of the history features, and how far back they `reach`.
    schema_ : Schema
        `schema_.columns` has each column's `name`, `kind` and `note`, and `schema_.left_out` has
        the reason for each excluded column.
    heads_ : list of Head
        The members and their weights: one head for two classes, and otherwise one per class.
    """

    def __init__(
        self,
        effort: float = 1.0,
        *,
        decision: str = "f1",
        positive: Any = None,
        types: Mapping[Any, str] | None = None,
        monotone: Mapping[Any, int | str] | None = None,
        encoders: Mapping[Any, Any] | None = None,
        image_folder: Any = None,
        entities: Sequence[str] | None = None,
        label_delay: Any = None,
        event_id: str | None = None,
        member_kinds: Sequence[str | type[Member]] = DEFAULT_MEMBER_KINDS,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.effort = effort
        self.decision = decision
        self.positive = positive
        self.types = types
        self.monotone = monotone
        self.encoders = encoders
        self.image_folder = image_folder
        self.entities = entities
        self.label_delay = label_delay
        self.event_id = event_id
        self.member_kinds = member_kinds
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _make_strategy(self) -> BoundaryStrategy:
        if not (isinstance(self.effort, Real) and 0.1 <= float(self.effort) <= 100):
            effort = Parameter("effort", self.effort)
            raise ValueError(Message(t"{effort} must be a number from 0.1 to 100."))
        return BoundaryStrategy(
            effort=self.effort,
            monotone=self.monotone,
            member_kinds=resolve_member_kinds(self.member_kinds),
        )
