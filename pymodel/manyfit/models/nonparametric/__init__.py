"""Discriminant rules that assume no distribution: kernel densities and nearest neighbours."""

from manyfit.models.nonparametric.estimators import KernelDiscriminant, NeighborsClassifier

__all__ = ["KernelDiscriminant", "NeighborsClassifier"]
