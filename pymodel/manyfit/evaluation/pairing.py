"""Setting the models' findings against each other, which makes a comparison of their results."""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from manyfit.base.batch import Floats
from manyfit.base.intervals import TAIL
from manyfit.base.measures import Scoring
from manyfit.evaluation.comparison import Comparison, Difference, Selected
from manyfit.evaluation.plans.standard import Plan
from manyfit.evaluation.results import Result
from manyfit.evaluation.statistics.contrasts import Contrasts, simultaneous_tails
from manyfit.evaluation.statistics.estimates import Finding
from manyfit.evaluation.statistics.selection import winners_optimism

_MULTIPLICITY = (
    "The intervals of the pairwise differences are simultaneous, with critical values simulated "
    "from the estimates' correlation (Edwards and Berry 1987). The models that could be the best "
    "were identified by multiple comparisons with the best (Hsu 1996)."
)
_SELECTION = (
    "The best model's estimate was corrected for selection bias by bootstrapping the held-out "
    "losses (Tsamardinos, Greasidou and Borboudakis 2018)."
)


def paired(results: dict[str, Result], findings: dict[str, Finding], plan: Plan) -> Comparison:
    """`findings` are those of the models that have an estimate."""
    if len(findings) < 2:
        return Comparison(results, ())
    names, found = list(findings), list(findings.values())
    scoring = found[0].evidence[0].scoring
    contrasts = plan.contrasts(found, [results[name].fits.failed > 0 for name in names])
    ends, shown = partial(_ends, contrasts, scoring), partial(_shown, scoring)
    of_all, of_each = simultaneous_tails(contrasts.apart)
    cells = shown(contrasts.gap, *ends(of_all)).tolist()
    pairs = combinations(enumerate(names), 2)
    ranked = Comparison(results, tuple(Difference(a, b, *cells[i][j]) for (i, a), (j, b) in pairs))
    best = names.index(ranked.best)

    # A model is as far behind the true best as it is behind its strongest rival.
    behind, is_rival = contrasts.gap[:, best], ~np.eye(len(names), dtype=bool)
    low, high = (np.fmax.reduce(np.where(is_rival, end, np.nan), axis=1) for end in ends(of_each))
    shortfalls = {
        name: Difference(name, ranked.best, *values)
        for name, values in zip(names, shown(behind, low, high).tolist(), strict=True)
        if name != ranked.best
    }
    rivals = np.flatnonzero(np.isfinite(behind))
    influence, weight = plan.influences([found[place] for place in rivals])
    optimism = winners_optimism(behind[rivals], influence, weight, results[ranked.best].seed)
    return replace(
        ranked,
        shortfalls=shortfalls,
        selected=_selected(results[ranked.best], optimism, scoring),
        method=" ".join([plan.difference_method(found[best]), _MULTIPLICITY, _SELECTION]),
    )


def differences_from_first(findings: list[Finding], lossy: list[bool], plan: Plan) -> Floats:
    """Each other loss minus the first, with its own interval, (m - 1, 3). No winner is chosen."""
    contrasts = plan.contrasts(findings, lossy)
    ends = _ends(contrasts, findings[0].evidence[0].scoring, TAIL)
    return np.stack([contrasts.gap, *ends], axis=-1)[1:, 0]


def _ends(contrasts: Contrasts, scoring: Scoring, tail: Floats | float) -> tuple[Floats, Floats]:
    margin = contrasts.margin(tail)
    low = np.minimum(contrasts.least - margin, contrasts.gap)
    high = np.maximum(margin - contrasts.least.T, contrasts.gap)
    return np.maximum(low, -scoring.largest), np.minimum(high, scoring.largest)


def _shown(scoring: Scoring, gap: Floats, low: Floats, high: Floats) -> Floats:
    flips = scoring.measure.higher_is_better
    return np.stack([0 - gap, -high, -low] if flips else [gap, low, high], axis=-1)


def _selected(winner: Result, optimism: float, scoring: Scoring) -> Selected:
    """The correction is itself uncertain, so the interval's better end moves only half as far."""
    measure = scoring.measure
    low, high = measure.shown_interval(*winner.interval)
    moved = np.array([measure.shown(winner.error), low, high]) + optimism * np.array([1, 0.5, 1])
    loss, low, high = np.minimum(moved, scoring.largest).tolist()
    return Selected(winner.name, float(measure.shown(loss)), measure.shown_interval(low, high))
