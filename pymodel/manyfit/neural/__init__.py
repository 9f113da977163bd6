"""Feed-forward networks, trained many at a time."""

from manyfit.neural.estimators import NeuralClassifier, NeuralRegressor
from manyfit.neural.refits import input_survival, split_losses

__all__ = ["NeuralClassifier", "NeuralRegressor", "input_survival", "split_losses"]
