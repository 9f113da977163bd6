"""Linear functions of a pooled fit: classification functions and canonical variates."""

from typing import NamedTuple

import numpy as np

from manyfit.base.batch import Floats, ratio_or_zero
from manyfit.models.discriminant.diagonal import DiagonalFits
from manyfit.models.discriminant.fits import GaussianFits

_LEAST_SHARE = 1e-12  # of the first variate's F ratio: anything less is rounding


class Variates(NamedTuple):
    centre: Floats  # (B, p) the prior-weighted mean of the class means
    scalings: Floats  # (B, r, p) each of unit pooled variance; zeros past the rank
    f_ratios: Floats  # (B, r) variance between classes over variance within


def centred_means(fits: GaussianFits | DiagonalFits, priors: Floats) -> tuple[Floats, Floats]:
    mean = np.asarray(fits.mean)
    centre = np.einsum("bk,bkp->bp", priors, mean)
    return centre, mean - centre[:, None]


def canonical_variates(fits: GaussianFits | DiagonalFits, priors: Floats, ddof: float) -> Variates:
    """From a K x K eigenproblem, with `priors` (B, K). The first class has negative scores."""
    count = np.asarray(fits.count)
    centre, apart = centred_means(fits, priors)
    weight = priors * count.sum(axis=1, keepdims=True) / max(count.shape[1] - ddof, 1)
    weighted = apart * np.sqrt(weight)[..., None]
    solved = fits.precision_times(weighted)
    values, vectors = np.linalg.eigh(weighted @ solved.mT)
    rank = min(count.shape[1] - 1, apart.shape[2])
    values, vectors = values[:, ::-1][:, :rank], vectors.mT[:, ::-1][:, :rank]
    values = np.where(values > _LEAST_SHARE * values[:, :1], values, 0)
    sign = np.where(vectors[..., 0] > 0, -1.0, 1.0)
    scalings = ratio_or_zero(sign, np.sqrt(values))[..., None] * vectors @ solved
    return Variates(centre, scalings, values)
