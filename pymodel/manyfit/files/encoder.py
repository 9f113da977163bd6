"""The step that turns named columns of numbers and categories into features."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from manyfit.base.text import listed
from manyfit.files.categories import clean, spelling_key
from manyfit.files.cells import Texts, packed
from manyfit.files.grid import marks_in
from manyfit.files.numbers import Floats, Reading, is_marked, parse_number, read_numbers
from manyfit.files.options import check_size

_LOST_BY_PANDAS = {"NA", "N/A", "n/a", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None"}
_ADVICE = "read the file with manyfit.files.read_new_rows"


def category_key(value: object, decimal: str = ".") -> str:
    """What survives another spelling, or a program that takes 01 for 1 and a date for a time."""
    number = parse_number(str(value), decimal if isinstance(value, str) else ".")
    if number and not number.unit and abs(number.value) < 1e15:
        return f"{number.value:.15g}"
    return spelling_key(str(value)).removesuffix(" 00:00:00")


class TableEncoder(TransformerMixin, BaseEstimator):
    """A Pipeline step that turns named columns of numbers and categories into features.

    It picks a DataFrame's columns by name and one-hot encodes the categories; a column of two
    categories becomes a single feature. A missing cell, or a category that was never seen, takes
    the training mean of its features. `read_table` makes one for you as ``Dataset.encoder``.

    Parameters
    ----------
    columns : dict
        Each column's name, mapped to its list of categories, or to None if it holds numbers.
    missing : sequence of str, default=()
        The texts that meant "no value" in the training file, as in `Layout`.
    units : dict, optional
        The unit, such as "cm", in which the training file wrote each column that had one.
    decimal : {".", ","}, default="."
        The training file's decimal mark.

    Attributes
    ----------
    means_ : ndarray of shape (n_features,)
        The training mean of each feature.

    Examples
    --------
    >>> import pandas as pd
    >>> from manyfit.files import TableEncoder
    >>> frame = pd.DataFrame({"age": [30, None, 50], "sex": ["f", "m", "m"]})
    >>> TableEncoder({"age": None, "sex": ["f", "m"]}).fit_transform(frame)
        age  sex=m
    0  30.0    0.0
    1  40.0    1.0
    2  50.0    1.0
    """

    def __init__(
        self,
        columns: Mapping[str, Sequence[str] | None],
        missing: Sequence[str] = (),
        units: Mapping[str, str] | None = None,
        decimal: str = ".",
    ) -> None:
        self.columns, self.missing, self.units, self.decimal = columns, missing, units, decimal

    def get_feature_names_out(self, input_features: Any = None) -> Texts:
        """Give the names of the features.

        Parameters
        ----------
        input_features : object, optional
            Ignored.

        Returns
        -------
        ndarray of str
            A numeric column's own name, and "column=category" for an indicator.
        """
        names: list[str] = []
        for name, levels in self.columns.items():
            names += [f"{name}={v}" for v in levels[len(levels) == 2 :]] if levels else [name]
        return np.array(names, dtype=object)

    def encode(self, X: pd.DataFrame) -> pd.DataFrame:
        """The features, with NaN for what is missing or unseen. Nothing is learnt from the rows."""
        if not isinstance(X, pd.DataFrame):
            raise ValueError("this model matches columns by name, so X must be a DataFrame")
        kinds = dict(zip(X.columns.tolist(), (dtype.kind for dtype in X.dtypes), strict=True))
        if absent := [name for name in self.columns if name not in kinds]:
            raise ValueError(f"X lacks the columns {listed(map(repr, absent))}")
        if twice := [name for name in X.columns[X.columns.duplicated()] if name in self.columns]:
            raise ValueError(f"X has more than one column named {listed(map(repr, twice))}")
        names = self.get_feature_names_out()
        check_size(len(X) * len(names), "cells", " once its categories are encoded")
        # Taking thousands of columns from a DataFrame one at a time would take seconds.
        ready = [n for n, levels in self.columns.items() if levels is None and kinds[n] in "fiub"]
        numbers = dict(zip(ready, X[ready].to_numpy(np.float64, na_value=np.nan).T, strict=True))
        blocks = []
        for name, levels in self.columns.items():
            if levels is not None:
                blocks.append(self._one_hot(name, X[name], levels))
            elif name in numbers:
                blocks.append(self._without_marks(name, numbers[name]))
            else:
                blocks.append(self._from_text(name, X[name]))
        return pd.DataFrame(np.column_stack(blocks), index=X.index, columns=names, copy=False)

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn the means with which missing cells are filled.

        Parameters
        ----------
        X : DataFrame
            The training rows.
        y : object, optional
            Ignored.

        Returns
        -------
        self
            The fitted encoder.
        """
        self.means_ = np.nan_to_num(self.encode(X).mean().to_numpy())
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Encode rows, and fill their missing cells.

        Parameters
        ----------
        X : DataFrame
            Rows that have all of ``columns``, in any order. Other columns are ignored.

        Returns
        -------
        DataFrame
            The features.
        """
        encoded = self.encode(X)
        filled = np.where(encoded.isna(), self.means_, encoded)
        return pd.DataFrame(filled, index=encoded.index, columns=encoded.columns, copy=False)

    def category_codes(self, name: str, cells: Texts) -> NDArray[np.intp]:
        """Each cell's index among the column's categories; -1 if it is missing or unseen."""
        exact = {level: place for place, level in enumerate(self.columns[name] or ())}
        near: dict[str, list[int]] = {}
        for level, place in exact.items():
            near.setdefault(category_key(level, self.decimal), []).append(place)
        marks, blank = marks_in(name, self.missing), exact.get("", -1)

        def code(cell: object) -> int:
            value = clean(cell).strip() if isinstance(cell, str) else cell
            if value in exact:
                return exact[str(value)]
            text, places = str(value), near.get(category_key(value, self.decimal), [])
            if len(places) > 1 and not isinstance(cell, str):
                raise ValueError(f"{text} matches several categories of {name!r}; {_ADVICE}")
            if text in marks or (text in _LOST_BY_PANDAS and not places):
                return blank
            return places[0] if len(places) == 1 else -1

        codes, distinct = pd.factorize(cells)
        # None says outright that a cell is missing. NaN is what pandas makes of several words.
        lost = (codes < 0) & np.array([cell is not None for cell in cells], bool)
        if lost.any() and (words := sorted(_LOST_BY_PANDAS & set(exact))):
            raise ValueError(
                f"NaN in {name!r} may be the category {words[0]!r} or a missing cell; {_ADVICE}"
            )
        return np.where(lost, blank, np.array([*map(code, distinct), -1])[codes])

    def _one_hot(self, name: str, column: pd.Series, levels: Sequence[str]) -> Floats:
        codes = self.category_codes(name, column.astype(object).to_numpy())[:, None]
        return np.where(codes < 0, np.nan, codes == np.arange(int(len(levels) == 2), len(levels)))

    def _without_marks(self, name: str, values: Floats) -> Floats:
        marked = is_marked(values, marks_in(name, self.missing), self.decimal)
        return np.where(marked, np.nan, values)

    def _from_text(self, name: str, column: pd.Series) -> Floats:
        if column.empty:
            return np.zeros(0)
        marks = marks_in(name, self.missing)
        cells = [clean(str(cell)).strip() if pd.notna(cell) else "" for cell in column]
        reading = read_numbers(packed(cells), ".", marks)
        # Where commas were left as text, 1.234 in another column has been misread as a fraction.
        commas = self.decimal == "," and not {",", "."}.isdisjoint("".join(set(cells) - marks))
        if commas or reading.stray.any():
            raise ValueError(f"{name!r} holds text where the model needs numbers; {_ADVICE}")
        return self.in_training_unit(name, reading)

    def in_training_unit(self, name: str, reading: Reading) -> Floats:
        """Bare numbers are taken to be in that unit, unless it is a percentage."""
        unit, known = (self.units or {}).get(name, ""), ~np.isnan(reading.values)
        if reading.unit != unit and (reading.unit or unit == "%") and known.any():
            raise ValueError(
                f"column {name!r} is in {reading.unit or 'plain numbers'}, but the model was "
                f"trained on {unit or 'plain numbers'}; write it in the same way"
            )
        return reading.values
