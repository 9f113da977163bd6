"""Settings and results of LDA under many labellings of one table, for both backends.

There are T tables of n rows, L labellings, K classes, and Q sets of m rows to answer.
"""

from typing import NamedTuple

from manyfit_kernels.codes import MAX_CLASSES
from manyfit_kernels.shapes import Array, check_integer, check_shape

SHRINKAGE_CODES = {"ledoit_wolf": 1, "oas": 2}
LEAST_EIGENVALUE = 1e-7  # of a standardised covariance; a labelling that may be below is declined
LEAST_SHARE = 1e-6  # of the total scatter that must be left within the classes


class LinearRule(NamedTuple):
    shrinkage: float | str = 0.0  # from 0 to 1, "ledoit_wolf" or "oas"
    ddof: float = 1.0  # this and the next two are as in CovarianceRule
    regularise: bool = True
    standardize: bool = True
    priors: Array | None = None  # (K,); None for each labelling's class shares
    costs: Array | None = None  # (K, K) by truth and answer
    reject: float = 0.0  # a row whose top posterior is lower gets no class


class Relabelled(NamedTuple):
    confusion: Array  # (T, Q, L, K, K + 1) int32, by truth and answer; the last answer is none
    misranked: Array | None  # (T, Q, L, K) pairs in the wrong order, of which ties count half
    log_posterior: Array  # (T, Q, scored, m, K)
    status: Array  # (T, L); SINGULAR where a labelling is left to an ordinary refit


class RelabelShape(NamedTuple):
    tables: int
    rows: int
    columns: int
    labellings: int
    sets: int
    tested: int


def relabel_shape(
    x: Array,
    labellings: Array,
    queries: Array,
    truth: Array,
    n_classes: int,
    rule: LinearRule,
    scored: int,
) -> RelabelShape:
    if x.ndim != 3:
        raise ValueError(f"x has shape {tuple(x.shape)}; expected (tables, rows, columns)")
    if queries.ndim not in (3, 4):
        raise ValueError(
            f"queries has shape {tuple(queries.shape)}; expected (sets, rows, columns)"
        )
    (tables, rows, p), (sets, tested) = x.shape, queries.shape[-3:-1]
    count = len(labellings)
    check_shape("queries", queries, (sets, tested, p), (tables, sets, tested, p))
    for name, labels, width in (("labellings", labellings, rows), ("truth", truth, tested)):
        check_shape(name, labels, (count, width))
        check_integer(name, labels)
    if not 2 <= n_classes <= MAX_CLASSES:
        raise ValueError(f"n_classes must be between 2 and {MAX_CLASSES}, not {n_classes}")
    if not 0 <= scored <= count:
        raise ValueError(f"scored must be from 0 to the {count} labellings, not {scored}")
    given = rule.shrinkage
    if not (given in SHRINKAGE_CODES if isinstance(given, str) else 0 <= given <= 1):
        raise ValueError(f"shrinkage must be from 0 to 1, 'ledoit_wolf' or 'oas', not {given!r}")
    if rule.priors is not None:
        check_shape("priors", rule.priors, (n_classes,))
    if rule.costs is not None:
        check_shape("costs", rule.costs, (n_classes, n_classes))
    return RelabelShape(tables, rows, p, count, sets, tested)


DEFAULT_LINEAR_RULE = LinearRule()
