"""Linear models refitted by scikit-learn, glum, ikpls and NumPy over replicates."""

import numpy as np

from manyfit.benchmark.tables import Sample

from harness import Side
from peers import out_of_bag, resamples

_NUMPY_CELLS = 100_000  # replicates x rows that stay in cache
_WARM_STEPS = 4


def loop(predict, sample: Sample, tolerance: float | None = None) -> Side:
    """`predict(x, y, rows)` fits the first two, and answers for the third."""

    def run(count: int) -> float:
        counts = resamples(sample, count)
        rows = (np.repeat(np.arange(len(drawn)), drawn) for drawn in counts)
        return out_of_bag(
            sample, counts, [predict(sample.x[r], sample.y[r], sample.x) for r in rows]
        )

    return Side(run, 2, tolerance=tolerance)


def glum(sample: Sample, family: str, ridge: float = 0.0) -> Side:
    from glum import GeneralizedLinearRegressor

    def predict(x, y, rows):
        alpha = ridge / y.std()
        model = GeneralizedLinearRegressor(family=family, alpha=alpha, scale_predictors=True)
        fitted = model.fit(x, y).predict(rows)
        return fitted > 0.5 if family == "binomial" else fitted

    return loop(predict, sample)


def ridge(sample: Sample, penalty: float) -> Side:
    """The columns are standardised in NumPy, which is quicker than a Pipeline."""
    from sklearn.linear_model import Ridge

    def predict(x, y, rows):
        sd = x.std(axis=0)
        return Ridge(penalty * len(y) / y.std()).fit(x / sd, y).predict(rows / sd)

    return loop(predict, sample)


def ikpls(sample: Sample, components: int) -> Side:
    from ikpls.numpy import PLS

    def predict(x, y, rows):
        model = PLS(algorithm=1)
        model.fit(x, y, components)
        return model.predict(rows, components).ravel()

    return loop(predict, sample)


def _over_replicates(predict, sample: Sample) -> Side:
    chunk = max(8, _NUMPY_CELLS // sum(sample.x.shape))

    def run(count: int) -> float:
        counts = resamples(sample, count)
        parts = np.split(counts, range(chunk, count, chunk))
        return out_of_bag(sample, counts, np.concatenate([predict(1.0 * part) for part in parts]))

    return Side(run, chunk)


def numpy_logistic(sample: Sample) -> Side:
    """A few Newton steps from the fit on all rows, with no test of convergence or separation."""
    z = np.c_[np.ones(len(sample.y)), sample.x]
    row, column = np.tril_indices(z.shape[1])
    products = z[:, row] * z[:, column]
    place = np.zeros((z.shape[1],) * 2, int)
    place[row, column] = place[column, row] = np.arange(len(row))

    def newton(beta, weights, steps):
        for _ in range(steps):
            fitted = 1 / (1 + np.exp(-beta @ z.T))
            hessian = ((weights * fitted * (1 - fitted)) @ products)[:, place]
            gradient = (weights * (sample.y - fitted)) @ z
            beta = beta + np.linalg.solve(hessian, gradient[..., None])[..., 0]
        return beta

    start = newton(np.zeros((1, z.shape[1])), np.ones((1, len(z))), 12)
    return _over_replicates(lambda w: newton(start, w, _WARM_STEPS) @ z.T > 0, sample)


def numpy_ridge(sample: Sample, penalty: float) -> Side:
    both = np.c_[sample.x, sample.y]
    products, p = (both[:, :, None] * both[:, None]).reshape(len(both), -1), sample.x.shape[1]

    def predict(weights):
        mean = weights @ both / len(both)
        square = (weights @ products / len(both)).reshape(-1, p + 1, p + 1)
        square -= mean[:, :, None] * mean[:, None]
        inflated = 1 + np.eye(p) * penalty / np.sqrt(square[:, p:, p:])
        coef = np.linalg.solve(square[:, :p, :p] * inflated, square[:, :p, p:])[..., 0]
        return coef @ sample.x.T + (mean[:, p] - np.vecdot(coef, mean[:, :p]))[:, None]

    return _over_replicates(predict, sample)


def numpy_pls(sample: Sample, components: int) -> Side:
    """The targets are deflated, and each new score is made orthogonal to the earlier ones."""
    x = sample.x - sample.x.mean(axis=0)
    squares = x**2

    def predict(weights):
        share = weights / len(x)
        precision = 1 / (share @ squares - (share @ x) ** 2)
        residual, scores = sample.y - (share @ sample.y)[:, None], [np.ones_like(share)]
        for _ in range(components):
            score = ((share * residual) @ x * precision) @ x.T
            for earlier in scores:
                score -= np.vecdot(share * earlier, score)[:, None] * earlier
            scores.append(score / np.sqrt(np.vecdot(share * score, score))[:, None])
            residual = residual - np.vecdot(share * scores[-1], residual)[:, None] * scores[-1]
        return sample.y - residual

    return _over_replicates(predict, sample)
