"""LDA under many labellings of one table. The JAX twin documents the function."""

import numpy as np
from numpy.typing import ArrayLike

from manyfit_kernels.c.library import Struct, call, dense, lib
from manyfit_kernels.c.tracing import traceable
from manyfit_kernels.relabel import (
    DEFAULT_LINEAR_RULE,
    SHRINKAGE_CODES,
    LinearRule,
    Relabelled,
    relabel_shape,
)


@traceable
def relabel_discriminants(
    x: ArrayLike,
    labellings: ArrayLike,
    queries: ArrayLike,
    truth: ArrayLike,
    n_classes: int,
    rule: LinearRule = DEFAULT_LINEAR_RULE,
    ranks: bool = False,
    scored: int = 0,
) -> Relabelled:
    x, queries = dense(x, np.float64), dense(queries, np.float64)
    priors, costs = (a if a is None else dense(a, np.float64) for a in (rule.priors, rule.costs))
    rule = rule._replace(priors=priors, costs=costs)
    labellings, truth = np.asarray(labellings), np.asarray(truth)
    shape = relabel_shape(x, labellings, queries, truth, n_classes, rule, scored)
    described = Struct(
        "mf_labellings",
        **shape._asdict(),
        classes=n_classes,
        queries_batched=queries.ndim == 4,
        x=x,
        y=dense(labellings, np.int32),
        queries=queries,
        truth=dense(truth, np.int32),
    )
    settings = rule._asdict()
    if isinstance(rule.shrinkage, str):
        settings |= {"estimator": SHRINKAGE_CODES[rule.shrinkage], "shrinkage": 0.0}
    each = (shape.tables, shape.sets, shape.labellings, n_classes)
    found = Relabelled(
        np.empty((*each, n_classes + 1), np.int32),
        np.empty(each) if ranks else None,
        np.empty((shape.tables, shape.sets, scored, shape.tested, n_classes)),
        np.empty((shape.tables, shape.labellings), np.int32),
    )
    results = Struct("mf_relabelled", **found._asdict(), scored=scored)
    call(lib.mf_relabel_discriminants, described, Struct("mf_linear_rule", **settings), results)
    return found
