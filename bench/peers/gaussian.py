"""The Gaussian rules as an expert would write them in NumPy, for all replicates at once.

Each is a `rule` for `loops.expert`. None checks its input or has an answer to a singular matrix.
"""

from itertools import product

import numpy as np
from scipy.linalg import blas, lapack
from scipy.special import fdtrc, gammaln

from manyfit.base.batch import Batch, Table
from manyfit.benchmark.reference import Products
from manyfit.engine.inner import inner_ranks
from manyfit_kernels import Purpose, get_backend

from peers.loops import best_class

_MOST_PRODUCTS = 2_000_000  # cells, beyond which they cost more to read than to make again


class _OneByOne(Products):
    """For a table whose products are too many: BLAS on each replicate's own rows."""

    def moments(self, weights, pooled):
        shape, p = (len(weights), len(self.members)), self.x.shape[1]
        count, mean, scatter = np.empty(shape), np.empty((*shape, p)), np.empty((*shape, p, p))
        for b, k in np.ndindex(shape):
            rows = self.members[k][weights[b, self.members[k]] > 0]
            x, own = self.x.take(rows, axis=0), weights[b, rows]
            count[b, k], mean[b, k] = own.sum(), own @ x / own.sum()
            x *= np.sqrt(own)[:, None]
            scatter[b, k] = x.T @ x - count[b, k] * np.outer(mean[b, k], mean[b, k])
        return count, mean, scatter.sum(axis=1, keepdims=True) if pooled else scatter

    def scores(self, count, mean, covariance):
        if covariance.shape[1] == 1:
            slopes = [lapack.dposv(c[0].T, m.T)[1].T for c, m in zip(covariance, mean, strict=True)]
            return self.linear_scores(count, mean, np.array(slopes))
        scores = np.empty((*count.shape, len(self.x)))
        for at in np.ndindex(count.shape):
            whitener = lapack.dtrtri(lapack.dpotrf(covariance[at].T, lower=1)[0], lower=1)[0]
            z = blas.dtrmm(1.0, whitener, (self.x - mean[at]).T, lower=1, overwrite_b=1).T
            constant = np.log(count[at]) + np.log(whitener.diagonal()).sum()
            scores[at] = constant - np.einsum("ij,ij->i", z, z) / 2
        return scores


def shared(x, y) -> Products:
    return (Products if x.size * x.shape[1] / 2 <= _MOST_PRODUCTS else _OneByOne)(x, y)


def _diagonals(matrices):
    return np.einsum("...ii->...i", matrices)


def _overall(count, mean):
    return count[:, None] @ mean / count.sum(axis=1)[:, None, None]


def _between(count, mean):
    apart = mean - _overall(count, mean)
    return (count[..., None] * apart).mT @ apart


def _total_variance(count, mean, scatter):
    """Up to a factor for each replicate, (B, 1, p)."""
    return _diagonals(scatter.sum(axis=1) + _between(count, mean))[:, None]


def shrunk(covariance, intensity, target):
    """Toward the multiple of the diagonal `target` that keeps the trace in its units."""
    level = (_diagonals(covariance) / target).mean(axis=-1, keepdims=True)
    covariance = covariance * (1 - np.asarray(intensity))[..., None, None]
    _diagonals(covariance)[:] += np.asarray(intensity)[..., None] * level * target
    return covariance


def textbook(x, y, pooled: bool):
    table = shared(x, y)
    return lambda weights: table.discriminant(weights, pooled, ddof=0)


def fixed_shrinkage(x, y, intensity: float):
    """LDA, shrunk toward the identity in the columns' own units."""
    table, target = shared(x, y), 1 / x.var(axis=0)

    def predict(weights):
        count, mean, scatter = table.moments(weights, pooled=True)
        covariance = scatter / count.sum(axis=1)[:, None, None, None]
        return table.scores(count, mean, shrunk(covariance, intensity, target))

    return predict


def estimated_shrinkage(x, y, pooled: bool):
    """Ledoit and Wolf's intensity for LDA, or that of OAS for QDA."""
    table, p = shared(x, y), x.shape[1]
    powers = np.c_[table.x**2, -2 * table.x, np.ones_like(x)]

    def fourth_moment(weights, mean, precision):
        factors = np.concatenate([np.ones_like(mean), mean, mean**2], axis=2) * np.tile(
            precision, 3
        )
        each = enumerate(table.members)
        return sum(np.vecdot((factors[:, k] @ powers[r].T) ** 2, weights[:, r]) for k, r in each)

    def predict(weights):
        count, mean, scatter = table.moments(weights, pooled)
        rows = count.sum(axis=1, keepdims=True) if pooled else count
        covariance, variance = (
            scatter / rows[..., None, None],
            _total_variance(count, mean, scatter),
        )
        trace = (_diagonals(covariance) / variance).sum(axis=2)
        square = np.vecdot(np.matvec(covariance**2, 1 / variance), 1 / variance)
        spread = square - trace**2 / p
        if pooled:
            fourth = fourth_moment(weights, mean, 1 / variance)[:, None]
            intensity = (fourth / rows - square) / (rows * spread)
        else:
            intensity = (square + trace**2) / ((rows + 1) * spread)
        return table.scores(count, mean, shrunk(covariance, intensity.clip(0, 1), variance))

    return predict


def _column_moments(x, y):
    """The terms 1, x and x squared; and a function from weights to counts, means and variances."""
    x = x - x.mean(axis=0)
    terms, p = np.c_[np.ones(len(x)), x, x**2], x.shape[1]
    classes = [(y == k, terms[y == k]) for k in range(y.max() + 1)]

    def moments(weights):
        sums = np.stack([weights[:, rows] @ own for rows, own in classes], axis=1)
        count, mean = sums[..., 0], sums[..., 1 : p + 1] / sums[..., :1]
        return count, mean, sums[..., p + 1 :] / sums[..., :1] - mean**2

    return terms, moments


def diagonal(x, y):
    terms, moments = _column_moments(x, y)

    def predict(weights):
        count, mean, variance = moments(weights)
        slope = mean / variance
        constant = np.log(count) - (np.vecdot(slope, mean) + np.log(variance).sum(axis=2)) / 2
        coefficients = np.concatenate([constant[..., None], slope, -0.5 / variance], axis=2)
        return (coefficients.reshape(count.size, -1) @ terms.T).reshape(*count.shape, -1)

    return predict


def predictive(x, y):
    """Geisser's multivariate t for each class."""
    table, p = shared(x, y), x.shape[1]

    def predict(weights):
        count, mean, scatter = table.moments(weights, pooled=False)
        spread = scatter * (1 + 1 / count)[..., None, None]
        constant = np.log(count) + gammaln(count / 2) - gammaln((count - p) / 2)
        scores = np.log(table.distances(mean, np.linalg.inv(spread), 1.0))
        scores *= count[..., None] / -2
        return scores + (constant - np.linalg.slogdet(spread)[1] / 2)[..., None]

    return predict


def _friedman_scores(table, moments, pooling, intensity):
    (count, mean, scatter), pooling = moments, np.reshape(pooling, (-1, 1, 1, 1))
    freedom = (count - 1)[..., None, None]
    above, below = (
        (1 - pooling) * own + pooling * own.sum(axis=1, keepdims=True) for own in (scatter, freedom)
    )
    covariance = shrunk(above / below, np.reshape(intensity, (-1, 1)), _total_variance(*moments))
    return table.scores(count, mean, covariance)


def friedman(x, y, pooling: float, intensity: float):
    table = shared(x, y)
    return lambda w: _friedman_scores(table, table.moments(w, False), pooling, intensity)


def posteriors(scores):
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def brier_losses(scores, y):
    misses = posteriors(scores) - (y == np.arange(scores.shape[1])[:, None])
    return np.einsum("bkn,bkn->bn", misses, misses)


def inner_folds(x, y, folds: int = 5):
    """A function from weights to the rows (folds, B, n) that manyfit's own tuning holds out."""
    table = Table(x, y, np.arange(y.max() + 1))

    def held_out(weights):
        batch = Batch(table, weights, 0, np.zeros(len(weights), np.uint32))
        ranks = inner_ranks(get_backend(), batch, Purpose.TUNING)
        return ranks % folds == np.arange(folds)[:, None, None]

    return held_out


def tuned_friedman(x, y, poolings, intensities):
    """The candidates share each fold's moments."""
    table, held_out = shared(x, y), inner_folds(x, y)
    grid = np.array(list(product(poolings, intensities)))

    def predict(weights):
        brier = np.zeros((len(grid), len(weights)))
        for tested in held_out(weights):
            moments = table.moments(weights * ~tested, pooled=False)
            for place, candidate in enumerate(grid):
                losses = brier_losses(_friedman_scores(table, moments, *candidate), y)
                brier[place] += np.vecdot(losses, weights * tested)
        return _friedman_scores(table, table.moments(weights, False), *grid[brier.argmin(0)].T)

    return predict


def common_mean(x, y, uniform: bool = False):
    table = shared(x, y)

    def predict(weights):
        count, mean, scatter = table.moments(weights, pooled=False)
        apart = mean - _overall(count, mean)
        covariance = scatter / count[..., None, None] + apart[..., None] * apart[..., None, :]
        covariance = _uniform(count, covariance) if uniform else covariance
        return table.scores(count, mean - apart, covariance)

    return predict


def _uniform(count, covariance):
    """One variance for each class and one common correlation, by alternating between the two."""
    p, unit = covariance.shape[2], np.sqrt(count[:, None] @ _diagonals(covariance))
    units = unit[..., None] * unit[..., None, :]
    along = (covariance / units).sum(axis=(2, 3)) / p
    own = np.stack([(_diagonals(covariance / units).sum(axis=2) - along) / (p - 1), along])
    shape = own.sum(axis=2, keepdims=True)
    for _ in range(10):
        size = np.tensordot([p - 1, 1], own / shape, 1) / p
        shape = (count * own / size).sum(axis=2, keepdims=True) / count.sum(axis=1, keepdims=True)
    across, along = (size * shape)[..., None, None]
    return (across * np.eye(p) + (along - across) / p) * units


def own_columns(own, y, weights, ddof=0):
    """The scores of LDA where every replicate has a table of its own, (B, p, n)."""
    member = weights[:, None] * (y == np.arange(y.max() + 1)[:, None])
    count, total = member.sum(axis=2), member @ own.mT
    mean = total / count[..., None]
    scatter = (own * weights[:, None]) @ own.mT - total.mT @ mean
    slope = np.linalg.solve(scatter / (count - ddof).sum(axis=1)[:, None, None], mean.mT).mT
    return slope @ own + (np.log(count) - np.vecdot(slope, mean) / 2)[..., None]


def absolute(x, y):
    columns = x.T.copy()

    def predict(weights):
        rows = weights.sum(axis=1, keepdims=True)
        folded = np.abs(columns - (weights @ x / rows)[..., None])
        return own_columns(folded, y, weights, ddof=1)

    return predict


def regression(x, y):
    table = shared(x, y)

    def predict(weights):
        count, mean, scatter = table.moments(weights, pooled=True)
        centre, total = _overall(count, mean), scatter[:, 0] + _between(count, mean)
        slope = np.linalg.solve(total, (count[..., None] * (mean - centre)).mT).mT
        constant = count / count.sum(axis=1, keepdims=True) - np.vecdot(slope, centre)
        return slope @ table.x.T + constant[..., None]

    return predict


def top_columns(x, y, kept: int):
    """LDA on the columns with the largest F."""
    moments, columns = _column_moments(x, y)[1], x.T.copy()

    def predict(weights):
        count, mean, variance = moments(weights)
        between = count[:, None] @ (mean - _overall(count, mean)) ** 2
        f = (between / (count[:, None] @ variance))[:, 0]
        return own_columns(columns[np.argpartition(f, -kept)[:, -kept:]], y, weights)

    return predict


def stepwise(x, y, most: int, level: float = 0.15):
    """LDA after selection by Wilks' lambda, by sweeping the within and the total scatter."""
    table = shared(x, y)

    def predict(weights):
        count, mean, scatter = table.moments(weights, pooled=True)
        swept = np.stack([scatter[:, 0], scatter[:, 0] + _between(count, mean)])
        chosen, live = np.zeros(mean[:, 0].shape, bool), np.arange(len(weights))
        between, rows = count.shape[1] - 1, count.sum(axis=1)
        while len(live):
            (within, total), inside = _diagonals(swept)[:, live], chosen[live]
            size, ratio = inside.sum(axis=1), np.where(inside, within / total, total / within)
            weak, strong = np.where(inside, ratio, np.inf), np.where(inside, 0, ratio)
            freedom = rows[live] - between - 1 - size + [[1], [0]]
            f = (np.array([weak.min(axis=1), strong.max(axis=1)]) - 1) * freedom / between
            to_leave, to_enter = fdtrc(between, freedom, f)
            leaves = (size > 1) & (to_leave > level)
            moves = leaves | (size == 0) | ((size < most) & (to_enter <= level))
            column = np.where(leaves, weak.argmin(axis=1), strong.argmax(axis=1))[moves]
            _sweep(swept, live := live[moves], column, chosen)
        precision = -swept[0] * (chosen[:, :, None] & chosen[:, None]) * rows[:, None, None]
        return table.linear_scores(count, mean, mean @ precision)

    return predict


def _sweep(matrices, live, column, chosen):
    line, pivot = matrices[:, live, column], matrices[:, live, column, column, None]
    matrices[:, live] -= line[..., None] * (line / pivot)[..., None, :]
    line = line / np.abs(pivot)
    matrices[:, live, column] = line
    matrices.mT[:, live, column] = line
    matrices[:, live, column, column] = -1 / pivot[..., 0]
    chosen[live, column] ^= True


def wide(x, y):
    """LDA with the covariance (W + p I) / (n + p) on standardised columns, by Woodbury."""
    (terms, moments), (n, p) = _column_moments(x, y), x.shape
    x = terms[:, 1 : p + 1].copy()

    def one(weights, count, mean, variance):
        centre, rows = count @ mean / n, np.flatnonzero(weights)
        gain = 1 / np.sqrt(count @ (variance + (mean - centre) ** 2) / n)
        residual, apart = x[rows], (mean - centre) * gain
        residual -= mean[y[rows]]
        residual *= gain
        mix = np.linalg.solve(
            residual @ residual.T + np.diag(p / weights[rows]), residual @ apart.T
        )
        slope = (apart - mix.T @ residual) * gain * (n + p) / p
        return slope @ x.T + (np.log(count) - np.vecdot(slope, mean + centre) / 2)[:, None]

    return lambda weights: np.array(list(map(one, weights, *moments(weights))))


def tuned_shrinkage(x, y, intensities):
    """LDA, shrunk as its inner folds choose: by their errors, and then by the Brier score."""
    table, held_out, grid = shared(x, y), inner_folds(x, y), np.array(intensities)

    def scores(weights, intensity):
        count, mean, scatter = table.moments(weights, pooled=True)
        covariance = scatter / count.sum(axis=1)[:, None, None, None]
        target = _total_variance(count, mean, scatter)
        return table.scores(count, mean, shrunk(covariance, intensity[:, None], target))

    def predict(weights):
        tested = held_out(weights)
        trained = np.tile((weights * ~tested).reshape(-1, len(y)), (len(grid), 1))
        found = scores(trained, grid.repeat(len(trained) // len(grid)))
        losses = np.stack([brier_losses(found, y), best_class(found) != y])
        sums = np.vecdot(losses.reshape(2, len(grid), *tested.shape), weights * tested).sum(axis=2)
        return scores(weights, grid[np.lexsort(sums, axis=0)[0]])

    return predict


def imputed(x, y):
    """LDA, after each replicate has filled the gaps with its own means."""
    seen, columns = ~np.isnan(x), np.nan_to_num(x).T.copy()

    def predict(weights):
        means = (weights @ columns.T) / (weights @ seen)
        return own_columns(columns + means[..., None] * ~seen.T, y, weights)

    return predict


def left_out_error(x, y) -> float:
    """Of LDA, in closed form: a row's removal changes the scatter by a matrix of rank one."""
    own, count = y == np.arange(y.max() + 1)[:, None], np.bincount(y)
    mean = own @ x / count[:, None]
    whitener = np.linalg.inv(np.linalg.cholesky((x - mean[y]).T @ (x - mean[y]))).T
    z, mean, gain = x @ whitener, mean @ whitener, count[y] / (count[y] - 1)
    residual, apart = z - mean[y], (z - mean[:, None]) * np.where(own, gain, 1)[..., None]
    along = np.vecdot(apart, residual) ** 2 / (1 / gain - np.vecdot(residual, residual))
    scores = np.log(count[:, None] - own) - (len(x) - 1) * (np.vecdot(apart, apart) + along) / 2
    return float(np.mean(scores.argmax(axis=0) != y))


def relabelled_errors(x, labellings, cv):
    """LDA's error under each labelling. They share the total scatter, so Woodbury's identity
    leaves each only a system of the order of the classes."""
    member, wrong = labellings[:, None] == np.arange(labellings.max() + 1)[:, None], 0
    for train, test in cv:
        z = x - x[train].mean(axis=0)
        z = z @ np.linalg.inv(np.linalg.cholesky(z[train].T @ z[train])).T
        own = 1.0 * member[..., train]
        count, total = own.sum(axis=2), own @ z[train]
        inner = count[..., None] * np.eye(count.shape[1]) - total @ total.mT
        slope = len(train) * np.linalg.solve(inner, total)
        constant = np.log(count) - np.vecdot(slope, total) / (2 * count)
        wrong += (best_class(slope @ z[test].T + constant[..., None]) != labellings[:, test]).sum(1)
    return wrong / len(x)


def errors_without_each_column(x, y, weights, tested):
    """LDA's error with all the columns, then without each, from one inverse for each fit."""
    table = _OneByOne(x, y) if len(weights) < x.shape[1] else shared(x, y)
    count, mean, scatter = table.moments(1.0 * weights, pooled=True)
    precision = np.linalg.inv(scatter[:, 0]) * count.sum(axis=1)[:, None, None]
    slope = mean @ precision
    lost = slope.mT[..., None] * (precision / _diagonals(precision)[..., None])[:, :, None]
    slopes, wrong = np.concatenate([slope[:, None], slope[:, None] - lost], axis=1), 0
    constants = np.log(count)[:, None] - np.vecdot(slopes, mean[:, None]) / 2
    for slope, constant, rows in zip(slopes, constants, tested, strict=True):
        wrong += (best_class(slope @ table.x[rows].T + constant[..., None]) != y[rows]).sum(axis=1)
    return wrong / tested.sum()
