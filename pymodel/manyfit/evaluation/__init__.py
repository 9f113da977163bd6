"""Resampling: plans, measures, estimates with honest intervals, and comparisons of models."""

from manyfit.evaluation.api import compare, evaluate
from manyfit.evaluation.comparison import Comparison
from manyfit.evaluation.fitted import validate
from manyfit.evaluation.plans.learning import LearningCurve
from manyfit.evaluation.plans.nested import NestedKFold
from manyfit.evaluation.plans.permutation import Permutation
from manyfit.evaluation.plans.simulation import Normal, Simulation
from manyfit.evaluation.plans.standard import Bootstrap, Counts, Holdout, KFold, LeaveOneOut
from manyfit.evaluation.results import Result

__all__ = [
    "Bootstrap",
    "Comparison",
    "Counts",
    "Holdout",
    "KFold",
    "LearningCurve",
    "LeaveOneOut",
    "NestedKFold",
    "Normal",
    "Permutation",
    "Result",
    "Simulation",
    "compare",
    "evaluate",
    "validate",
]
