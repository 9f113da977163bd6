"""A model at every time point or searchlight, with a permutation test."""

from manyfit.analyses.scan.api import scan
from manyfit.analyses.scan.results import Scan

__all__ = ["Scan", "scan"]
