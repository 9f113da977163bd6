"""Resampling: plans, measures, estimates with honest intervals, and comparisons of models."""

from manyfit.evaluation.api import compare, evaluate
from manyfit.evaluation.comparison import Comparison
from manyfit.evaluation.plans import Bootstrap, Counts, Holdout, KFold, LeaveOneOut
from manyfit.evaluation.results import Result

__all__ = [
    "Bootstrap",
    "Comparison",
    "Counts",
    "Holdout",
    "KFold",
    "LeaveOneOut",
    "Result",
    "compare",
    "evaluate",
]
