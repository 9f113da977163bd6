"""Feed-forward networks, trained many at a time."""

from manyfit.models.neural.estimators import NeuralClassifier, NeuralRegressor

__all__ = ["NeuralClassifier", "NeuralRegressor"]
