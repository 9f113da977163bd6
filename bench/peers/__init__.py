"""Other tools doing our jobs. A bootstrap's answer is its out-of-bag error on our resamples."""

import numpy as np

from manyfit.benchmark.tables import Sample
from manyfit_kernels import get_backend


def has_classes(sample: Sample) -> bool:
    return sample.y.dtype.kind != "f"


def resamples(sample: Sample, count: int) -> np.ndarray:
    """Those of `Bootstrap(count, stratify=True)` at seed 0. No peer can fit without some class."""
    numbers = np.arange(count, dtype=np.uint32)
    strata = sample.y if has_classes(sample) else None
    return np.asarray(get_backend().bootstrap_counts(0, numbers, len(sample.y), strata))


def out_of_bag(sample: Sample, counts: np.ndarray, predicted: np.ndarray) -> float:
    left_out = counts == 0
    predicted = np.asarray(predicted)
    losses = predicted != sample.y if has_classes(sample) else (predicted - sample.y) ** 2
    times, wrong = left_out.sum(axis=0), (left_out * losses).sum(axis=0)
    return float(np.mean(wrong[times > 0] / times[times > 0]))
