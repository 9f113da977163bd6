"""Linear models refitted by scikit-learn and its Intel extension, glum, ikpls and NumPy."""

from importlib import import_module

import numpy as np
from scipy.linalg.lapack import dsyevr

from manyfit.benchmark.tables import Sample

from harness import Side
from peers import out_of_bag, resamples
from peers.loops import in_chunks

_NUMPY_CELLS = 100_000  # replicates x rows that stay in cache
_LEAST_CHUNK = 64  # replicates that repay a product's pass over a large table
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


def ridge(sample: Sample, penalty: float, package: str) -> Side:
    """The columns are standardised in NumPy, which is quicker than a Pipeline."""
    model = import_module(f"{package}.linear_model").Ridge

    def predict(x, y, rows):
        sd = x.std(axis=0)
        return model(penalty * len(y) / y.std()).fit(x / sd, y).predict(rows / sd)

    return loop(predict, sample)


def intelex_logistic(sample: Sample) -> Side:
    from sklearnex.linear_model import LogisticRegression

    return loop(lambda x, y, rows: LogisticRegression(C=1e12).fit(x, y).predict(rows), sample)


def tuned_logistic(sample: Sample, solver: str) -> Side:
    """The inner folds hold whole rows with their counts, so that no copy validates its original."""
    from sklearn.linear_model import LogisticRegressionCV

    strengths = 1 / np.geomspace(3 * len(sample.y), 0.03, 8)
    model = LogisticRegressionCV(Cs=strengths, cv=5, scoring="neg_log_loss", solver=solver)

    def predict(drawn):
        mean = np.average(sample.x, axis=0, weights=drawn)
        z = (sample.x - mean) / np.sqrt(np.average((sample.x - mean) ** 2, axis=0, weights=drawn))
        return model.fit(z[drawn > 0], sample.y[drawn > 0], drawn[drawn > 0]).predict(z)

    def run(count: int) -> float:
        counts = resamples(sample, count)
        return out_of_bag(sample, counts, [predict(1.0 * drawn) for drawn in counts])

    return Side(run, 3)


def lasso_path(sample: Sample, penalties: np.ndarray) -> Side:
    """Its answer is the least out-of-bag error along the path."""
    from sklearn.linear_model import lasso_path

    def run(count: int) -> float:
        counts, sums = resamples(sample, count), 0
        for drawn in counts:
            x, y = sample.x.repeat(drawn, axis=0), sample.y.repeat(drawn)
            mean, sd, level = x.mean(axis=0), x.std(axis=0), y.mean()
            coef = lasso_path((x - mean) / sd, y - level, alphas=penalties, precompute=True)[1]
            sums += (drawn == 0) * (coef.T @ ((sample.x - mean) / sd).T + level - sample.y) ** 2
        times = (counts == 0).sum(axis=0)
        return float((sums[:, times > 0] / times[times > 0]).mean(axis=1).min())

    return Side(run, 10)


def ikpls(sample: Sample, components: int) -> Side:
    from ikpls.numpy import PLS

    def predict(x, y, rows):
        model = PLS(algorithm=1)
        model.fit(x, y, components)
        return model.predict(rows, components).ravel()

    return loop(predict, sample)


def _over_replicates(predict, sample: Sample, tolerance: float | None = None) -> Side:
    chunk = max(_LEAST_CHUNK, _NUMPY_CELLS // sum(sample.x.shape))

    def run(count: int) -> float:
        counts = resamples(sample, count)
        return out_of_bag(sample, counts, in_chunks(predict, counts, chunk))

    return Side(run, chunk, tolerance=tolerance)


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
    return _over_replicates(lambda w: newton(start, w, _WARM_STEPS) @ z.T > 0, sample, 1e-5)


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


def numpy_pca(sample: Sample, components: int) -> Side:
    """A scaler, PCA and LDA for two classes. LAPACK finds only the leading eigenvectors, of the
    columns' correlations or of the drawn rows' products, whichever is the smaller matrix."""
    x, members = sample.x - sample.x.mean(axis=0), np.eye(2)[sample.y]
    squares = x**2

    def axes(share, mean, gain):
        rows = np.flatnonzero(share)
        z = x[rows] - mean
        z *= gain
        root, is_wide = np.sqrt(share[rows])[:, None], x.shape[1] > len(rows)
        if not is_wide:
            z *= root
        square = z @ z.T * root * root.T if is_wide else z.T @ z
        order = len(square)
        vectors = dsyevr(square.T, range="I", il=order - components + 1, iu=order)[1]
        return ((vectors * root).T @ z if is_wide else vectors.T) * gain

    def predict(weights):
        share = weights / len(x)
        mean = share @ x
        gain = 1 / np.sqrt(share @ squares - mean**2)
        slopes = np.concatenate([axes(*own) for own in zip(share, mean, gain, strict=True)])
        scores = (slopes @ x.T).reshape(len(share), components, -1)
        weighted, priors = scores * share[:, None], share @ members
        centres = weighted @ members / priors[:, None]
        within = weighted @ scores.mT - centres * priors[:, None] @ centres.mT
        coef = np.linalg.solve(within, centres[..., 1:] - centres[..., :1]).mT
        cut = coef @ centres.mean(axis=2, keepdims=True)
        return (coef @ scores - cut)[:, 0] > np.log(priors[:, :1] / priors[:, 1:])

    return _over_replicates(predict, sample)
