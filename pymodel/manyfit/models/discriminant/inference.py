"""Classical tests on labelled rows, and Fisher's function for two groups.

Constant and redundant columns are dropped, and do not count in the degrees of freedom.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, fdtrc

from manyfit.base.batch import Floats, Table, Values
from manyfit.base.estimators import to_host
from manyfit.base.validation import check_table
from manyfit.models.discriminant.scatter import between_scatter
from manyfit_kernels import Status, get_backend
from manyfit_kernels.gaussian import CovarianceRule, Gaussians, Moments

if TYPE_CHECKING:
    import pandas as pd


class SingularError(ValueError):
    """A test needs a covariance that the rows do not determine."""


class FTest(NamedTuple):
    statistic: float
    F: float
    df1: float
    df2: float
    p_value: float


class ChiSquareTest(NamedTuple):
    statistic: float
    chi2: float
    df: float
    p_value: float


def _f_test(statistic: float, f: float, df1: float, df2: float) -> FTest:
    return FTest(*map(float, (statistic, f, df1, df2, fdtrc(df1, df2, f))))


def _fit(table: Table, weights: Values, pooled: bool, backend: str) -> tuple[Moments, Gaussians]:
    name = "the pooled covariance" if pooled else "the covariance of a class"
    if table.columns > table.rows:
        raise SingularError(f"{name} is singular, with more columns than rows")
    kernels = get_backend(backend)
    with kernels.float64():
        moments = kernels.moments(table.x, table.y, weights[None], table.n_classes, pooled)
        fit = to_host(kernels.fit_gaussians(moments, CovarianceRule(regularise=False)))
        if fit.status[0] & Status.FAILED or not fit.used.any():
            raise SingularError(f"{name} is singular")
        return to_host(moments), fit


def manova(X: ArrayLike, y: ArrayLike, *, backend: str = "auto") -> "pd.DataFrame":
    """Wilks', Pillai's, Hotelling and Lawley's, and Roy's tests that the class means are equal."""
    import pandas as pd

    table = check_table(X, y)
    moments, fit = _fit(table, np.ones(table.rows), True, backend)
    p, q, v = int(fit.used.sum()), table.n_classes - 1, table.rows - table.n_classes
    s, most, whitener = min(p, q), max(p, q), fit.whitener[0, 0]
    roots = np.linalg.eigvalsh(whitener @ between_scatter(moments)[0] @ whitener.T)[-s:] / v

    wilks, pillai, trace = np.prod(1 / (1 + roots)), np.sum(roots / (1 + roots)), roots.sum()
    power = np.sqrt((p * p * q * q - 4) / (p * p + q * q - 5)) if p * p + q * q > 5 else 1.0
    rao_df = (v - (p - q + 1) / 2) * power - (p * q - 2) / 2
    # Each F is a ratio of explained to unexplained, times its degrees of freedom.
    parts = {
        "wilks": (wilks, wilks ** (-1 / power) - 1, p * q, rao_df),
        "pillai": (pillai, pillai / (s - pillai), p * q, s * (v - p + s)),
        "hotelling_lawley": (trace, trace / s, p * q, s * (v - p - 1) + 2),
        "roy": (roots[-1], roots[-1], most, v - most + q),
    }
    tests = [
        _f_test(value, ratio * df2 / df1, df1, df2) for value, ratio, df1, df2 in parts.values()
    ]
    return pd.DataFrame(tests, list(parts))


def box_m(X: ArrayLike, y: ArrayLike, *, backend: str = "auto") -> ChiSquareTest:
    """Box's test that the class covariances are equal. Heavy tails also make it reject."""
    table = check_table(X, y)
    _, separate = _fit(table, np.ones(table.rows), False, backend)
    _, pooled = _fit(table, np.ones(table.rows), True, backend)
    v, p, others = separate.count[0] - 1, int(pooled.used.sum()), table.n_classes - 1
    statistic = max(float(v @ (pooled.log_det[0] - separate.log_det[0])), 0.0)
    correction = ((1 / v).sum() - 1 / v.sum()) * (2 * p * p + 3 * p - 1) / (6 * (p + 1) * others)
    chi2, df = float((1 - correction) * statistic), p * (p + 1) * others / 2
    return ChiSquareTest(statistic, chi2, df, float(chdtrc(df, chi2)))


@dataclass(frozen=True)
class FisherFunction:
    """R = coefficients . x, which is at least R0 on the side of group A, the first of `groups`."""

    groups: tuple[Hashable, Hashable]
    coefficients: "pd.Series"
    RA: float  # the score of A's mean
    RB: float
    R0: float
    D2: float  # the squared Mahalanobis distance between the means
    shares: "pd.Series"  # of D2; they sum to 1, and may be negative
    test: FTest  # Hotelling's T^2


def fisher_function(
    X: ArrayLike, y: ArrayLike, pair: Sequence[Hashable] | None = None, *, backend: str = "auto"
) -> FisherFunction:
    """Fisher's function between two classes: `pair`, or the only two. Other rows are ignored."""
    import pandas as pd

    table = check_table(X, y)
    a, b, labels = _find_pair(table, pair)
    _, fit = _fit(table, np.isin(table.y, (a, b)), True, backend)
    mean, whitener, (n_a, n_b) = fit.mean[0], fit.whitener[0, 0], fit.count[0, [a, b]]
    difference: Floats = mean[a] - mean[b]
    coefficients = pd.Series(whitener.T @ (whitener @ difference), table.feature_names)
    d2, r_a, r_b = (float(coefficients @ vector) for vector in (difference, mean[a], mean[b]))
    n, p = n_a + n_b, int(fit.used.sum())
    t2 = n_a * n_b / n * d2
    test = _f_test(t2, t2 * (n - p - 1) / ((n - 2) * p), p, n - p - 1)
    shares = coefficients * difference / d2
    return FisherFunction(labels, coefficients, r_a, r_b, (r_a + r_b) / 2, d2, shares, test)


def hotelling(
    X: ArrayLike, y: ArrayLike, pair: Sequence[Hashable] | None = None, *, backend: str = "auto"
) -> FTest:
    """Hotelling's T^2 test that two classes have equal means: `pair`, or the only two."""
    return fisher_function(X, y, pair, backend=backend).test


def _find_pair(
    table: Table, pair: Sequence[Hashable] | None
) -> tuple[int, int, tuple[Hashable, Hashable]]:
    assert table.classes is not None
    labels = table.classes.tolist()
    pair = labels if pair is None else list(pair)
    if len(pair) != 2 or pair[0] == pair[1] or not all(label in labels for label in pair):
        raise ValueError(f"pair must name two of the classes {labels}")
    return labels.index(pair[0]), labels.index(pair[1]), (pair[0], pair[1])
