"""Setting the models' findings against each other, which makes a comparison of their results."""

from itertools import combinations

import numpy as np

from manyfit.base.intervals import TAIL
from manyfit.evaluation.comparison import Comparison, Difference
from manyfit.evaluation.plans.standard import Plan
from manyfit.evaluation.results import Result
from manyfit.evaluation.statistics.estimates import Finding


def paired(results: dict[str, Result], findings: dict[str, Finding], plan: Plan) -> Comparison:
    """`findings` are those of the models that have an estimate."""
    if len(findings) < 2:
        return Comparison(results, ())
    pairs = list(combinations(enumerate(findings), 2))
    lossy = [results[name].fits.failed > 0 for name in findings]
    # Each pair gets Bonferroni's share of the 5%, so that all the intervals hold at once.
    ends = plan.differences(list(findings.values()), lossy, TAIL / len(pairs))
    if next(iter(findings.values())).evidence[0].scoring.measure.higher_is_better:
        ends = ends.mT
    cells = np.moveaxis(ends, 0, -1).tolist()
    return Comparison(results, tuple(Difference(a, b, *cells[i][j]) for (i, a), (j, b) in pairs))
