"""Grids of settings. Candidates that differ only in a model's batched settings are one batch."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from manyfit.base.batch import Floats
from manyfit.engine.fingerprint import fingerprint

Settings = Mapping[str, Sequence[object]] | Sequence[Mapping[str, Sequence[object]]]


class Candidate(NamedTuple):
    name: str
    model: BaseEstimator
    params: dict[str, object]
    batched: dict[str, float]  # those of `params` that the final step takes for each replicate


def runs_of(candidates: Sequence[Candidate]) -> list[list[int]]:
    """Divide one batch of candidates into runs, each of which its first model can refit at once.

    A setting of 0 switches something off, such as elimination or regularising. The model reads
    that from its own parameter, as it does alone, so a run is all zeros or has none.
    """
    runs: dict[tuple[bool, ...], list[int]] = {}
    for place, candidate in enumerate(candidates):
        runs.setdefault(tuple(v == 0 for v in candidate.batched.values()), []).append(place)
    return list(runs.values())


def settings_of(run: Sequence[Candidate]) -> dict[str, Floats]:
    """The values that a run's candidates give to their batched settings, each (candidates,)."""
    names = [name for name, value in run[0].batched.items() if value != 0]
    return {name: np.array([candidate.batched[name] for candidate in run]) for name in names}


class Grid(Mapping[str, BaseEstimator]):
    """One model at every combination of some settings, for `compare`.

    It is a mapping from names such as "shrinkage=0.1" to models. Those that differ only in a
    numeric setting, such as a shrinkage or a penalty, are refitted together as one batch.

    The best estimate of a grid is optimistic, because the winner was chosen on the same rows. Quote
    the comparison's ``selected``, or evaluate a `Tuned` model.

    Parameters
    ----------
    model : estimator or Pipeline
        The model to vary.
    grid : dict or list of dicts
        Lists of values by parameter name, as for scikit-learn's ``GridSearchCV``.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> grid = mf.Grid(mf.QuadraticDiscriminant(), {"shrinkage": [0.01, 0.5, 1]})
    >>> mf.compare(grid, X, y).table["error"].round(3)
    model
    shrinkage=0.01    0.007
    shrinkage=0.5     0.011
    shrinkage=1       0.024
    Name: error, dtype: float64
    """

    def __init__(self, model: BaseEstimator, grid: Settings) -> None:
        from sklearn.model_selection import ParameterGrid

        try:
            combinations = list(ParameterGrid(grid))
        except TypeError as error:
            raise ValueError(f"grid must map parameters to lists of values: {error}") from None
        if not any(combinations):
            raise ValueError("grid must name at least one parameter")
        self._models: dict[str, Any] = {}
        batches: dict[str, list[Candidate]] = {}
        for params in combinations:
            name = " ".join(f"{key}={value}" for key, value in params.items())
            if name in self._models:
                raise ValueError(f"grid holds {name} twice")
            self._models[name] = clone(model).set_params(**clone(params, safe=False))
            # A grid may replace the last step itself, by one with other batched settings.
            prefix, last = "", self._models[name]
            while type(last) is Pipeline:
                step, last = last.steps[-1]
                prefix += f"{step}__"
            batchable = {prefix + key: key for key in getattr(last, "batched_settings", ())}
            batched = {
                batchable[key]: float(value)
                for key, value in params.items()
                if key in batchable and isinstance(value, Real)
            }
            shape = {k: () if batchable.get(k) in batched else v for k, v in params.items()}
            candidate = Candidate(name, self._models[name], params, batched)
            batches.setdefault(fingerprint(shape) if batched else name, []).append(candidate)
        self.batches = list(batches.values())

    def __getitem__(self, name: str) -> BaseEstimator:
        return self._models[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)


def batches_of(models: Mapping[str, BaseEstimator]) -> list[list[Candidate]]:
    if isinstance(models, Grid):
        return models.batches
    return [[Candidate(name, model, {}, {})] for name, model in models.items()]
