"""Resampling: plans, measures, estimates with honest intervals, and comparisons of models."""

from manyfit.evaluation.api import compare, evaluate
from manyfit.evaluation.comparison import Comparison
from manyfit.evaluation.grids import Grid
from manyfit.evaluation.learning import LearningCurve
from manyfit.evaluation.nested import NestedKFold
from manyfit.evaluation.permutation import Permutation
from manyfit.evaluation.plans import Bootstrap, Counts, Holdout, KFold, LeaveOneOut
from manyfit.evaluation.results import Result
from manyfit.evaluation.simulation import Normal, Simulation
from manyfit.evaluation.tuning import Tuned

__all__ = [
    "Bootstrap",
    "Comparison",
    "Counts",
    "Grid",
    "Holdout",
    "KFold",
    "LearningCurve",
    "LeaveOneOut",
    "NestedKFold",
    "Normal",
    "Permutation",
    "Result",
    "Simulation",
    "Tuned",
    "compare",
    "evaluate",
]
