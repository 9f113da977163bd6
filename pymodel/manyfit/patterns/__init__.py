"""Pattern recognition built on the networks: the regression hybrid, dominance, and a memory."""

from manyfit.patterns.dominant import Dominance, dominance
from manyfit.patterns.hopfield import HopfieldMemory
from manyfit.patterns.hybrid import HybridClassifier

__all__ = ["Dominance", "HopfieldMemory", "HybridClassifier", "dominance"]
