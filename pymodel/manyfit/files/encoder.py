"""The step that turns named columns of numbers and categories into features."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from manyfit.base.text import listed
from manyfit.files.categories import spelling_key
from manyfit.files.options import MAX_CELLS, check_size


def category_codes(values: Any, categories: Sequence[str]) -> NDArray[np.intp]:
    """Each value's place among the categories, allowing for another spelling; -1 if it has none."""
    exact = {category: place for place, category in enumerate(categories)}
    near: dict[str, int] = {}
    for category, place in exact.items():
        key = spelling_key(category)
        near[key] = -1 if key in near else place
    codes, texts = pd.factorize(np.asarray(values, dtype=object))
    places = [exact.get(text, near.get(spelling_key(text), -1)) for text in map(str, texts)]
    return np.asarray(np.array([*places, -1])[codes])


class TableEncoder(TransformerMixin, BaseEstimator):
    """Picks a DataFrame's columns by name, one-hot encodes categories and fills missing cells.

    `columns` maps each name to its categories, or to None for numbers. Two categories give one
    feature. A missing cell or an unseen category takes the training mean of its features.
    `missing`, `units` and `decimal` record how the training file wrote its cells, for reading
    others like it.
    """

    def __init__(
        self,
        columns: Mapping[str, Sequence[str] | None],
        missing: Sequence[str] = (),
        units: Mapping[str, str] | None = None,
        decimal: str = ".",
    ) -> None:
        self.columns = columns
        self.missing = missing
        self.units = units
        self.decimal = decimal

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        names: list[str] = []
        for name, levels in self.columns.items():
            if levels is None:
                names.append(name)
            else:
                names += [f"{name}={level}" for level in levels[len(levels) == 2 :]]
        return np.array(names, dtype=object)

    def encode(self, X: pd.DataFrame) -> pd.DataFrame:
        """The features, with NaN for what is missing or unseen. Nothing is learnt from the rows."""
        if not isinstance(X, pd.DataFrame):
            raise ValueError("this model matches columns by name, so X must be a DataFrame")
        if absent := [name for name in self.columns if name not in X.columns]:
            raise ValueError(f"X lacks the columns {listed(map(repr, absent))}")
        names = self.get_feature_names_out()
        check_size(len(X) * len(names), MAX_CELLS, "cells once its categories are encoded")
        numeric = [name for name, levels in self.columns.items() if levels is None]
        numbers = iter(X[numeric].to_numpy(np.float64, na_value=np.nan).T)
        blocks = [
            next(numbers) if levels is None else _one_hot(X[name], levels)
            for name, levels in self.columns.items()
        ]
        return pd.DataFrame(np.column_stack(blocks), index=X.index, columns=names, copy=False)

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        self.means_ = np.nan_to_num(self.encode(X).mean().to_numpy())
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        encoded = self.encode(X)
        filled = np.where(encoded.isna(), self.means_, encoded)
        return pd.DataFrame(filled, index=encoded.index, columns=encoded.columns, copy=False)


def _one_hot(values: Any, levels: Sequence[str]) -> NDArray[np.float64]:
    codes = category_codes(values, levels)[:, None]
    return np.where(codes < 0, np.nan, codes == np.arange(int(len(levels) == 2), len(levels)))
