"""The components of partial least squares, and how many of them each replicate should keep."""

from typing import NamedTuple

import numpy as np

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, Table, ratio_or_zero
from manyfit.models.linear.base import linear_predictors
from manyfit.models.linear.folds import held_out_losses, least_loss
from manyfit.models.linear.stand_ins import StandIns, shifted_targets, stand_ins, suits_stand_ins
from manyfit.models.row_products import row_shares
from manyfit.models.shifted import Shifted, shifted_columns
from manyfit_kernels import Backend
from manyfit_kernels.linear import PLSComponents
from manyfit_kernels.shapes import Array

_FEW_REPLICATES, _CACHED_SCORES = 4, 200_000
_TALL, _TALL_FOR_FOLDS = 10, 25  # rows for each column, from which stand-ins save time
_ROUNDING = 1e-12  # of a sum of squared errors, as a share of the largest such sum


class PLSFits(NamedTuple):
    coef: Array  # (B, M, p) in the table's units, or (B, M, A) on the scores
    intercept: Array  # (B, M)
    components: Array  # (B,) how many are in use
    sharpness: Array  # (B,) a classifier's log posteriors are its outputs times this
    status: Array  # (B,)


def extract(
    kernels: Backend, batch: Batch, count: int, scale: bool, directions: bool
) -> PLSComponents:
    """A tall table's components may come with their directions in place of their scores.

    The columns' `mean` is in the table's units, and the targets' is that of the shifted ones.
    """
    table = batch.table
    # The C kernel fills its vectors with replicates of one table, whose scores fit in the cache.
    is_wasteful = table.x.ndim == 3 or batch.size < _FEW_REPLICATES
    is_wasteful |= table.rows * count > _CACHED_SCORES
    is_tall = suits_stand_ins(kernels, table, _TALL)
    if is_wasteful and is_tall and (few := stand_ins(kernels, batch)):
        found = kernels.fit_pls(few.x, few.y, few.trained, count, scale=scale)
        mean, target_mean = np.split(few.mean, [table.columns], axis=1)
        return found._replace(mean=mean, target_mean=target_mean, scores=None)
    x, y = table.derived(shifted_columns), table.derived(shifted_targets).values
    found = kernels.fit_pls(x.values, y, batch.weights, count, scale=scale, directions=directions)
    return found._replace(mean=found.mean + x.origin[..., 0, :]) if directions else found


def with_scores(found: PLSComponents, table: Table) -> PLSComponents:
    if found.scores is not None:
        return found
    slopes = found.mix @ found.directions
    level = np.vecdot(slopes, found.mean[:, None])
    return found._replace(scores=linear_predictors(slopes, -level, table.x))


def fits_on_scores(
    found: PLSComponents, origin: Array, weights: Array, counts: Array, n_classes: int
) -> PLSFits:
    """The targets as a linear model of the first `counts` (B,) scores. `origin` is their shift."""
    xp, first = namespace(found.mix), np.arange(found.mix.shape[1]) < counts[:, None]
    in_use = first & (found.mix.diagonal(axis1=1, axis2=2) > 0)
    effects = ratio_or_zero(found.effects.mT, found.target_gain[..., None]) * in_use[:, None]
    centre = origin[..., 0, :] + found.target_mean
    if n_classes == 2:
        effects = xp.concatenate([-effects, effects], axis=1)
        centre = xp.concatenate([1 - centre, centre], axis=1)
    # With normal scores, two classes' log odds are the difference of their fitted values over the
    # summed residual variance. One row's worth of error keeps an exact fit from certainty.
    rows = weights.sum(axis=1, dtype=xp.float64) if n_classes else 0
    residual = xp.maximum((centre * (1 - centre)).sum(axis=1) - (effects**2).sum(axis=(1, 2)), 0)
    sharpness = ((centre > 1e-12).sum(axis=1) - 1) * (rows + 1) / (rows * residual + 1)
    return PLSFits(effects, centre, in_use.sum(axis=1), sharpness, found.status)


def fits_on_columns(fits: PLSFits, found: PLSComponents) -> PLSFits:
    coef = fits.coef @ found.mix @ found.directions
    level = namespace(coef).vecdot(coef, found.mean[:, None])
    return fits._replace(coef=coef, intercept=fits.intercept - level)


def best_counts(kernels: Backend, batch: Batch, most: int, scale: bool) -> Array:
    """Each replicate's number of components with the least cross-validated squared error, (B,)."""
    y = batch.table.derived(shifted_targets)

    def score(training: Batch, tested: Array) -> Array:
        found = with_scores(extract(kernels, training, most, scale, directions=False), batch.table)
        return kernels.compile(_squared_errors)(found, y.values, tested)

    def score_stand_ins(few: StandIns) -> Array:
        found = kernels.fit_pls(few.x, few.y, few.trained, most, scale=scale, directions=False)
        return _squared_errors(found, few.y, few.tested)

    is_tall = suits_stand_ins(kernels, batch.table, _TALL_FOR_FOLDS)
    errors = held_out_losses(kernels, batch, score, score_stand_ins if is_tall else None)
    return kernels.compile(_best_count, "scale")(errors, y, batch.weights, scale)


def _squared_errors(found: PLSComponents, y: Array, weights: Array) -> Array:
    """Each target's weighted sum with each number of components, (B, A * M).

    The square is expanded, so that no array holds every row's fitted values for every number.
    """
    xp, weights = namespace(found.scores), weights.astype(np.float64)[:, None]
    effects = ratio_or_zero(found.effects, found.target_gain[:, None])
    centred, weighted = y.mT - found.target_mean[..., None], found.scores * weights
    order = effects.shape[1]
    overlaps = weighted @ found.scores.mT * (2 * np.tri(order) - np.eye(order))
    changes = effects * (overlaps @ effects - 2 * (weighted @ centred.mT))
    errors = xp.vecdot(centred * weights, centred)[:, None] + changes.cumsum(axis=1)
    return errors.reshape(len(errors), -1)


def _best_count(errors: Array, y: Shifted, weights: Array, scale: bool) -> Array:
    errors = errors.reshape(len(errors), -1, y.values.shape[-1])
    if scale:
        errors = errors * y.moments(row_shares(weights))[1] ** 2
    losses = errors.sum(axis=2)
    return least_loss(losses, _ROUNDING * losses.max(axis=1, keepdims=True)) + 1
