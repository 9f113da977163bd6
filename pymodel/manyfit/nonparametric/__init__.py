"""Discriminant rules that assume no distribution: kernel densities and nearest neighbours."""

from manyfit.nonparametric.estimators import KernelDiscriminant, NeighborsClassifier

__all__ = ["KernelDiscriminant", "NeighborsClassifier"]
