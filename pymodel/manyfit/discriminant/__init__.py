"""Discriminant analysis on class moments: the Gaussian rules, and what is read off them."""

from manyfit.discriminant.bootstrap import bootstrap_statistic
from manyfit.discriminant.equal_mean import (
    AbsoluteDiscriminant,
    CommonMeanDiscriminant,
    UniformCovarianceDiscriminant,
)
from manyfit.discriminant.error_rates import error_rates, leave_one_out_proba
from manyfit.discriminant.estimators import (
    LinearDiscriminant,
    QuadraticDiscriminant,
    RegularizedDiscriminant,
)
from manyfit.discriminant.inference import box_m, fisher_function, hotelling, manova
from manyfit.discriminant.regression import LinearRegressionClassifier
from manyfit.discriminant.stepwise import StepwiseSelector

__all__ = [
    "AbsoluteDiscriminant",
    "CommonMeanDiscriminant",
    "LinearDiscriminant",
    "LinearRegressionClassifier",
    "QuadraticDiscriminant",
    "RegularizedDiscriminant",
    "StepwiseSelector",
    "UniformCovarianceDiscriminant",
    "bootstrap_statistic",
    "box_m",
    "error_rates",
    "fisher_function",
    "hotelling",
    "leave_one_out_proba",
    "manova",
]
