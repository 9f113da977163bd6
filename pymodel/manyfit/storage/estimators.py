"""An estimator is its parameters and public fitted attributes, which scikit-learn keeps stable."""

import warnings
from itertools import pairwise

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from manyfit_kernels import get_backend


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def fitted_state(estimator: BaseEstimator) -> dict[str, object]:
    return {name: value for name, value in vars(estimator).items() if _is_fitted_name(name)}


def rebuild(
    kind: type[BaseEstimator],
    parameters: dict[str, object],
    fitted: dict[str, object],
    backend: str | None,
) -> BaseEstimator:
    if not all(map(_is_fitted_name, fitted)):
        raise ValueError(f"{kind.__name__} has no fitted attributes {sorted(fitted)}")
    known = kind.__init__.__code__.co_varnames
    if kind.__module__.startswith("sklearn."):  # a later release may have retired a parameter
        parameters = {name: value for name, value in parameters.items() if name in known}
    estimator = kind(**parameters)
    if "backend" in parameters:
        estimator.backend = backend or _if_installed(estimator.backend)
    if isinstance(estimator, SimpleImputer) and fitted:
        _prime(estimator, fitted["statistics_"])
    if isinstance(estimator, Pipeline):
        _pass_names_along(estimator)
    vars(estimator).update(fitted)
    return estimator


def _if_installed(backend: str) -> str:
    try:
        get_backend(backend)
    except ImportError:
        return "auto"
    return backend


def _prime(imputer: SimpleImputer, statistics: object) -> None:
    """Fitting on its own statistics gives an imputer the private state that this release needs."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # the median of an empty column
        imputer.fit(np.asarray(statistics)[None])


def _pass_names_along(pipeline: Pipeline) -> None:
    """`set_output` is kept privately, but shows in the next step having seen column names."""
    steps = [step for _, step in pipeline.steps if isinstance(step, BaseEstimator)]
    for step, following in pairwise(steps):
        if hasattr(following, "feature_names_in_") and hasattr(step, "set_output"):
            step.set_output(transform="pandas")
