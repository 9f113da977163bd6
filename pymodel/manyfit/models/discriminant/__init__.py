"""Discriminant analysis on class moments: the Gaussian rules, and what is read off them."""

from manyfit.models.discriminant.equal_mean import (
    AbsoluteDiscriminant,
    CommonMeanDiscriminant,
    UniformCovarianceDiscriminant,
)
from manyfit.models.discriminant.estimators import (
    LinearDiscriminant,
    QuadraticDiscriminant,
    RegularizedDiscriminant,
)
from manyfit.models.discriminant.inference import box_m, fisher_function, hotelling, manova
from manyfit.models.discriminant.regression import LinearRegressionClassifier
from manyfit.models.discriminant.stepwise import StepwiseSelector

__all__ = [
    "AbsoluteDiscriminant",
    "CommonMeanDiscriminant",
    "LinearDiscriminant",
    "LinearRegressionClassifier",
    "QuadraticDiscriminant",
    "RegularizedDiscriminant",
    "StepwiseSelector",
    "UniformCovarianceDiscriminant",
    "box_m",
    "fisher_function",
    "hotelling",
    "manova",
]
