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
    """A test whose statistic is converted to an F ratio.

    Attributes
    ----------
    statistic : float
        The test's own statistic, such as Hotelling's T squared.
    F : float
        The equivalent F ratio.
    df1, df2 : float
        Its degrees of freedom.
    p_value : float
        The probability of so large an F under the null hypothesis.
    """

    statistic: float
    F: float
    df1: float
    df2: float
    p_value: float


class ChiSquareTest(NamedTuple):
    """A test whose statistic is converted to a chi-square.

    Attributes
    ----------
    statistic : float
        The test's own statistic, such as Box's M.
    chi2 : float
        Its chi-square approximation.
    df : float
        The degrees of freedom.
    p_value : float
        The probability of so large a chi-square under the null hypothesis.
    """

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
    """Test whether the class means are equal, by one-way multivariate analysis of variance.

    The tests assume normal classes with one covariance matrix. Constant and redundant columns are
    dropped, and do not count in the degrees of freedom.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        The table of numbers, as an array or a DataFrame.
    y : array-like of shape (n_rows,)
        Each row's class.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.

    Returns
    -------
    DataFrame
        A row each for "wilks", "pillai", "hotelling_lawley" and "roy", with the ``statistic``, its
        approximate ``F``, ``df1``, ``df2`` and ``p_value``. Roy's F is an upper bound.

    Raises
    ------
    ValueError
        If the pooled covariance matrix is singular, as with more columns than rows.

    See Also
    --------
    Permutation : A test that assumes no distribution.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> mf.manova(X, y)[["statistic", "F", "df1", "df2"]].round(3)
                      statistic         F  df1    df2
    wilks                 0.023   199.145  8.0  288.0
    pillai                1.192    53.466  8.0  290.0
    hotelling_lawley     32.477   580.532  8.0  286.0
    roy                  32.192  1166.957  4.0  145.0
    """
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
    """Test whether the classes have equal covariance matrices, by Box's M.

    The test is sensitive to heavy tails as well, so a small p-value does not show that QDA will
    predict better than LDA. `compare` answers that question.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        The table of numbers, as an array or a DataFrame.
    y : array-like of shape (n_rows,)
        Each row's class.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.

    Returns
    -------
    ChiSquareTest
        A named tuple of ``statistic``, ``chi2``, ``df`` and ``p_value``.

    Raises
    ------
    ValueError
        If a class's covariance matrix is singular.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> test = mf.box_m(X, y)
    >>> round(test.chi2, 1), test.df, test.p_value < 0.001
    (140.9, 20.0, True)
    """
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
    """Fisher's linear function between two classes, A and B, as `fisher_function` returns it.

    A row's score is ``coefficients @ row``. The row is assigned to A if that is at least ``R0``.

    Attributes
    ----------
    groups : tuple
        The labels of A and B.
    coefficients : Series
        A coefficient for each column.
    RA, RB : float
        The scores of A's mean and of B's mean.
    R0 : float
        The cut-off, midway between them.
    D2 : float
        The squared Mahalanobis distance between the means.
    shares : Series
        Each column's share of ``D2``. They sum to 1, and may be negative.
    test : FTest
        Hotelling's test that the means are equal.
    """

    groups: tuple[Hashable, Hashable]
    coefficients: "pd.Series"
    RA: float
    RB: float
    R0: float
    D2: float
    shares: "pd.Series"
    test: FTest


def fisher_function(
    X: ArrayLike, y: ArrayLike, pair: Sequence[Hashable] | None = None, *, backend: str = "auto"
) -> FisherFunction:
    """Find Fisher's linear discriminant function between two classes, in its textbook form.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        The table of numbers, as an array or a DataFrame.
    y : array-like of shape (n_rows,)
        Each row's class.
    pair : sequence of two class labels, optional
        The two classes to compare. It may be left out if there are only two. The rows of other
        classes are ignored.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.

    Returns
    -------
    FisherFunction
        The ``coefficients``; the cut-off ``R0``, at or above which a row goes to the first class;
        the classes' mean scores ``RA`` and ``RB``; the squared Mahalanobis distance ``D2`` with
        each column's ``shares`` of it; and Hotelling's ``test``.

    Raises
    ------
    ValueError
        If the pooled covariance matrix is singular, as with more columns than rows.

    See Also
    --------
    LinearDiscriminant : The same rule as a classifier, for any number of classes.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> found = mf.fisher_function(X, y, pair=(1, 2))
    >>> found.coefficients.round(2).tolist(), round(found.R0, 2), round(found.D2, 2)
    ([3.56, 5.58, -6.97, -12.39], -16.66, 14.22)
    """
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
    """Test whether two classes have equal means, by Hotelling's T squared.

    The test assumes normal classes with one covariance matrix.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        The table of numbers, as an array or a DataFrame.
    y : array-like of shape (n_rows,)
        Each row's class.
    pair : sequence of two class labels, optional
        The two classes to compare. It may be left out if there are only two. The rows of other
        classes are ignored.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.

    Returns
    -------
    FTest
        A named tuple of the ``statistic`` T squared, its ``F``, ``df1``, ``df2`` and ``p_value``.

    Raises
    ------
    ValueError
        If the pooled covariance matrix is singular, as with more columns than rows.

    See Also
    --------
    manova : The tests for any number of classes.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> test = mf.hotelling(X, y, pair=(1, 2))
    >>> round(test.statistic, 1), round(test.F, 1), test.df1, test.df2
    (355.5, 86.1, 4.0, 95.0)
    """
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
