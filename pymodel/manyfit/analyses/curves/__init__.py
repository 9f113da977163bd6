"""One model fitted to many curves, from a NumPy function such as SciPy's `curve_fit` takes."""

from manyfit.analyses.curves.fitting import fit_curves
from manyfit.analyses.curves.results import CurveFits

__all__ = ["CurveFits", "fit_curves"]
