"""A report's methods paragraph, written so that it can go into a paper."""

from collections.abc import Mapping

import numpy as np

from manyfit import __version__
from manyfit.base.measures import MEASURES
from manyfit.base.text import counted, listed
from manyfit.evaluation import Comparison
from manyfit.files import Dataset


def methods_paragraph(
    comparison: Comparison,
    bootstrap: Comparison | None,
    data: Dataset | None,
    descriptions: Mapping[str, str],
    further: list[str],
) -> str:
    """`further` describes the analyses that the page holds beside the comparison."""
    best = comparison[comparison.best]
    scored = [name for name, result in comparison.items() if not result.failure]
    names = [f"{descriptions[name]} ({name})" if name in descriptions else name for name in scored]
    classes = "" if best.classes is None else f" in {len(np.unique(best.y))} classes"
    titles = listed((MEASURES[name].title for name in best.table.index), len(best.table))
    sentences = [
        f"We evaluated {listed(names, len(names))} on {counted(len(best.y), 'row')}{classes}."
    ]
    if best.refitted:
        same = ", with the same resamples for every model" * (len(scored) > 1)
        sentences.append(
            f"Performance ({titles}) was estimated by {best.plan}{same}, refitting from the start "
            "in each resample."
        )
    else:
        sentences.append(
            f"Performance ({titles}) was measured on new rows, and nothing was refitted."
        )
    if best.positive is not None:
        called = f", predicted at a probability of {best.threshold} or more" * (
            best.threshold is not None
        )
        sentences.append(f"The positive class was {best.positive}{called}.")
    sentences += [*(_preparation(data) if data else ()), best.method, comparison.method]
    if bootstrap:
        sentences.append(
            "The .632+ (Efron and Tibshirani 1997) and optimism-corrected estimates (Harrell, Lee "
            f"and Mark 1996) are from {bootstrap[bootstrap.best].plan}."
        )
    run = f" (backend {best.backend}, seed {best.seed})" * best.refitted
    sentences += [*further, f"Computed with manyfit {__version__}{run}."]
    return " ".join(filter(None, sentences))


def _preparation(data: Dataset) -> list[str]:
    sentences = []
    if data.groups is not None:
        sentences.append(
            f"The rows of one {data.audit.named('groups')[0].name} were held out together."
        )
    if data.audit.named("categorical"):
        sentences.append("Categorical columns were one-hot encoded.")
    if np.isnan(data.X.to_numpy()).any():
        sentences.append(
            "Missing values were imputed with the mean of each resample's training rows."
        )
    return sentences
