"""Decisions and measures. `manyfit_kernels.scoring` documents each function."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit_kernels.c.library import Struct, call, class_numbers, dense, lib, weights_or_counts
from manyfit_kernels.c.tracing import traceable
from manyfit_kernels.scoring import (
    Classified,
    check_answers,
    check_totals,
    check_weightings,
    scores_shape,
)
from manyfit_kernels.shapes import check_shape


@traceable
def classify(
    log_density: ArrayLike,
    log_prior: ArrayLike,
    costs: ArrayLike | None = None,
    reject: float | None = None,
    posteriors: bool = False,
) -> Classified:
    scores, (batch, rows, classes) = _scores(log_density)
    log_prior = dense(log_prior, np.float64)
    check_shape("log_prior", log_prior, (batch, classes))
    predicted = np.empty((batch, rows), np.int16)
    by_class = np.empty((batch, classes, rows)) if posteriors else None
    call(lib.mf_classify, scores, log_prior, decision(costs, reject, classes), predicted, by_class)
    return Classified(predicted, None if by_class is None else by_class.mT)


@traceable
def posterior_losses(
    log_posterior: ArrayLike, y: ArrayLike, brier: bool = False
) -> NDArray[np.float64]:
    scores, (batch, rows, _) = _scores(log_posterior, y)
    losses = np.empty((batch, rows))
    call(lib.mf_posterior_losses, scores, bool(brier), losses)
    return losses


@traceable
def misranked(log_posterior: ArrayLike, y: ArrayLike, among: ArrayLike) -> NDArray[np.float64]:
    (scores, (batch, rows, _)), among = _scores(log_posterior, y), np.asarray(among)
    weightings = check_weightings(among, batch, rows)
    shares, weights = np.empty((weightings, batch, rows)), weights_or_counts(among.swapaxes(0, 1))
    call(lib.mf_misranked, scores, weightings, *weights, shares)
    return shares.swapaxes(0, 1)


@traceable
def row_totals(values: ArrayLike, weights: ArrayLike) -> NDArray[np.float64]:
    values, weights = dense(values, np.float64), np.asarray(weights)
    check_totals(values, weights)
    totals = np.empty(values.shape[1])
    call(lib.mf_row_totals, *values.shape, values, *weights_or_counts(weights), totals)
    return totals


@traceable
def count_answers(predicted: ArrayLike, counts: ArrayLike, classes: int) -> NDArray[np.uint32]:
    predicted, counts = dense(predicted, np.int16), np.asarray(counts)
    counts = dense(counts.view(np.uint8) if counts.dtype == bool else counts, np.uint8)
    check_answers(predicted, counts, classes)
    votes = np.empty((classes + 1, predicted.shape[1]), np.uint32)
    call(lib.mf_count_answers, *predicted.shape, classes, predicted, counts, votes)
    return votes


def decision(costs: ArrayLike | None, reject: float | None, classes: int) -> Struct:
    if costs is not None:
        costs = dense(costs, np.float64)
        check_shape("costs", costs, (classes, classes))
    return Struct("mf_decision", costs=costs, reject=0.0 if reject is None else float(reject))


def _scores(values: ArrayLike, y: ArrayLike | None = None) -> tuple[Struct, tuple[int, int, int]]:
    """An array that is dense in some order of its axes is read where it lies."""
    values, labels = np.asarray(values), None if y is None else np.asarray(y)
    batch, rows, classes = shape = scores_shape(values, labels)
    order = sorted(range(3), key=lambda axis: -values.strides[axis])
    stored = dense(values.transpose(order), np.float64)
    steps = [stored.strides[order.index(axis)] // stored.itemsize for axis in range(3)]
    return Struct(
        "mf_scores",
        batch=batch,
        rows=rows,
        classes=classes,
        values=stored,
        **dict(zip(("batch_step", "row_step", "class_step"), steps, strict=True)),
        truth=None if labels is None else class_numbers(labels, classes),
        truth_batched=labels is not None and labels.ndim == 2,
    ), shape
