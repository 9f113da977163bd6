"""Each kernel as a job of any batch size and precision, with its check and its operation count."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from manyfit.benchmark import reference
from manyfit.benchmark.tables import Sample
from manyfit_kernels import Backend
from manyfit_kernels.network import Architecture, Training
from manyfit_kernels.shapes import Array

HIDDEN, EPOCHS = 10, 10
_CHECKED = 4  # replicates


class Workload(ABC):
    """Inputs are drawn and put on the device once. Use it inside `kernels.float64()`."""

    name: ClassVar[str]
    unit: ClassVar[str] = "fit"
    float32_in_c: ClassVar[bool] = False

    def __init__(self, kernels: Backend, sample: Sample, batch: int, precision: str) -> None:
        self.kernels, self.sample, self.precision = kernels, sample, precision
        self.numbers = np.arange(batch, dtype=np.uint32)
        self.counts = kernels.bootstrap_counts(0, self.numbers, len(sample.y), sample.y)
        self.checked_counts = np.asarray(self.counts[:_CHECKED], np.float64)
        self.standard = (sample.x - sample.x.mean(axis=0)) / sample.x.std(axis=0)
        self.x, self.y = (
            self.place(self.standard),
            self.counts.__array_namespace__().asarray(sample.y),
        )

    def place(self, values: Array) -> Array:
        return self.counts.__array_namespace__().asarray(values, dtype=self.precision)

    @abstractmethod
    def run(self) -> Array: ...

    @abstractmethod
    def error(self) -> float:
        """The largest difference from float64 NumPy, in values of order 1."""

    @staticmethod
    @abstractmethod
    def flops(sample: Sample) -> float:
        """For one replicate, by the cheapest method known."""


def _products(columns: int) -> int:
    return (columns + 1) * (columns + 2) // 2


def _largest(found: Array, expected: Array) -> float:
    return float(np.abs(np.asarray(found[:_CHECKED]) - expected).max())


class Covariance(Workload):
    name = "covariance"

    def run(self) -> Array:
        return self.kernels.moments(self.x, self.y, self.counts, self.sample.classes)

    def error(self) -> float:
        members = [self.sample.y == k for k in range(self.sample.classes)]
        expected = [
            [
                np.atleast_2d(np.cov(self.standard[rows].T, fweights=counts[rows]))
                for rows in members
            ]
            for counts in self.checked_counts
        ]
        return _largest(self.run().covariance(), expected)

    @staticmethod
    def flops(sample: Sample) -> float:
        return 2.0 * len(sample.x) * _products(sample.x.shape[1])


class Quadratic(Workload):
    name = "qda"
    pooled = False

    def run(self, scores: bool = False) -> Array:
        problem = self.x, self.y, self.counts, self.sample.classes, self.pooled
        return self.kernels.refit_discriminants(*problem, scores=scores)

    def error(self) -> float:
        y = self.sample.y
        expected = reference.discriminant_scores(self.standard, y, self.checked_counts, self.pooled)
        found = np.asarray(self.run(scores=True).scores[:_CHECKED]) + np.log(np.bincount(y))
        return _largest(softmax(found, axis=2), softmax(expected.mT, axis=2))

    @staticmethod
    def flops(sample: Sample) -> float:
        """Moments, then K - 1 differences of scores, and K inverses."""
        return sample.classes * (Covariance.flops(sample) + float(sample.x.shape[1]) ** 3)


class Linear(Quadratic):
    name = "lda"
    pooled = True

    @staticmethod
    def flops(sample: Sample) -> float:
        n, p = sample.x.shape
        return float(Covariance.flops(sample) + p**3 / 3 + 2 * (sample.classes - 1) * p * (n + p))


def architecture(sample: Sample) -> Architecture:
    return Architecture((sample.x.shape[1], HIDDEN, targets(sample).shape[1]), output="tanh")


def targets(sample: Sample) -> Array:
    """An output for each class, but for two classes only one."""
    return np.eye(sample.classes)[sample.y][:, int(sample.classes == 2) :]


class Marquardt(Workload):
    name = "lm"
    float32_in_c = True

    def __init__(self, kernels: Backend, sample: Sample, batch: int, precision: str) -> None:
        super().__init__(kernels, sample, batch, precision)
        self.start = self.place(kernels.network_start(architecture(sample), 0, self.numbers)[:, 0])

    def run(self, epochs: int = EPOCHS) -> Array:
        training = Training(max_epochs=epochs, min_gradient=0.0)
        problem = self.x, self.y, self.counts, self.start, training
        return self.kernels.train_network(architecture(self.sample), *problem)

    def error(self) -> float:
        """After one epoch: later ones magnify rounding."""
        x = np.column_stack([self.standard, np.ones(len(self.standard))])
        wanted, starts = targets(self.sample), self.start[:_CHECKED]
        expected = [
            reference.levenberg_marquardt(start, x, wanted, counts, HIDDEN, epochs=1)
            for start, counts in zip(
                np.asarray(starts, np.float64), self.checked_counts, strict=True
            )
        ]
        return _largest(self.run(epochs=1).params, expected)

    @staticmethod
    def flops(sample: Sample) -> float:
        """The three blocks of the normal equations, and one factorisation, in each epoch."""
        (n, p), k = sample.x.shape, architecture(sample).sizes[-1]
        hidden = _products(HIDDEN - 1) * _products(p)
        mixed, output = HIDDEN * (p + 1) * k * (HIDDEN + 1), k * _products(HIDDEN)
        drawn = 0.632 * n
        return float(
            EPOCHS
            * (2 * drawn * (hidden + mixed + output) + architecture(sample).parameters ** 3 / 3)
        )


class Elimination(Workload):
    name = "elimination"
    unit = "penalty"

    def __init__(self, kernels: Backend, sample: Sample, batch: int, precision: str) -> None:
        super().__init__(kernels, sample, batch, precision)
        self.weights = self.place(
            kernels.network_start(architecture(sample), 0, self.numbers)[:, 0]
        )

    def run(self) -> Array:
        return self.kernels.elimination_penalty(self.weights, 1.0, 0.5)

    def error(self) -> float:
        u = np.asarray(self.weights[:_CHECKED], np.float64) / 0.5
        found = self.run()
        value = _largest(found.value / u.shape[1], (u**2 / (1 + u**2)).mean(axis=1))
        return max(value, _largest(found.gradient, 4 * u / (1 + u**2) ** 2))

    @staticmethod
    def flops(sample: Sample) -> float:
        return 8.0 * architecture(sample).parameters


WORKLOADS: dict[str, type[Workload]] = {
    "covariance": Covariance,
    "lda": Linear,
    "qda": Quadratic,
    "lm": Marquardt,
    "elimination": Elimination,
}
