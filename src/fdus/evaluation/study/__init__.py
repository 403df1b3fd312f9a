"""The experiments of the FDUS paper, rerun with test folds used only for scoring."""

from fdus.evaluation.study.experiments import PARTS
from fdus.evaluation.study.result import Study
from fdus.evaluation.study.runner import reproduce

__all__ = ["PARTS", "Study", "reproduce"]
