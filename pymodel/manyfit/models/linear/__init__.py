"""Logistic and linear regression, and partial least squares."""

from manyfit.models.linear.least_squares import LinearRegressor
from manyfit.models.linear.logistic import LogisticClassifier
from manyfit.models.linear.pls import PLSClassifier, PLSRegressor

__all__ = ["LinearRegressor", "LogisticClassifier", "PLSClassifier", "PLSRegressor"]
