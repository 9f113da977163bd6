"""A fitted discriminant as tables to print."""

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from manyfit.base.batch import Values
from manyfit.base.validation import check_table
from manyfit.engine.runner import Execution
from manyfit.models.discriminant import inference
from manyfit.models.error_tables import left_out_log_posteriors, rates_table

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 60


@dataclass(frozen=True, repr=False)
class Summary:
    title: str
    notes: list[str]
    tables: "dict[str, pd.DataFrame]"

    def __repr__(self) -> str:
        style = {"float_format": "{:.4g}".format, "max_rows": _MOST_ROWS}
        tables = [f"{name}\n{table.to_string(**style)}" for name, table in self.tables.items()]
        return "\n\n".join(["\n".join([self.title, *self.notes]), *tables])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def summarise(model: BaseEstimator, X: ArrayLike | None, y: ArrayLike | None) -> Summary:
    import pandas as pd

    means, columns = model.means_, model._column_names()
    classes = pd.Index(model.classes_, name="class")
    title = f"{type(model).__name__}: {model.class_totals_.sum():g} rows, {len(columns)} columns"
    notes = []
    if unused := model.unused_features_:
        notes.append(f"Unused, as constant or redundant: {', '.join(map(str, unused))}")
    if model.regularised_:
        notes.append("A covariance was singular, and has been regularised.")
    tables = {
        "Classes": pd.DataFrame({"rows": model.class_totals_, "prior": model.priors_}, classes),
        "Class means": pd.DataFrame(means.T, columns, model.classes_),
    }
    if hasattr(model, "transform"):
        tables |= _linear_tables(model, columns)
    if X is not None:
        if y is None:
            raise ValueError("a summary of X needs its labels y too")
        tables |= _tests(X, y, model.backend, notes)
        table = check_table(X, y)
        for rows, found in {
            "on the training rows": clone(model).fit(X, y).predict_log_proba(X),
            "by leave-one-out": left_out_log_posteriors(model, table, Execution(progress=False)),
        }.items():
            tables[f"Error rates {rows}"] = rates_table(table, found, model.decision(table))
    return Summary(title, notes, tables)


def _linear_tables(model: BaseEstimator, columns: Values) -> "dict[str, pd.DataFrame]":
    import pandas as pd

    names = [f"variate {number + 1}" for number in range(len(model.f_ratios_))]
    functions = np.column_stack([model.intercept_, model.coef_]).T
    title = "Linear functions" if len(model.classes_) > 2 else "Log odds"
    strength = {"F ratio": model.f_ratios_, "share": model.explained_variance_ratio_}
    return {
        title: pd.DataFrame(
            functions, ["(constant)", *columns], model.classes_[-len(model.coef_) :]
        ),
        "Canonical variates": pd.DataFrame(strength, names),
        "Their coefficients": pd.DataFrame(model.scalings_, columns, names),
    }


def _tests(X: ArrayLike, y: ArrayLike, backend: str, notes: list[str]) -> "dict[str, pd.DataFrame]":
    import pandas as pd

    tables = {}
    try:
        tables["Tests of equal means"] = inference.manova(X, y, backend=backend)
        box = inference.box_m(X, y, backend=backend)
        tables["Test of equal covariances"] = pd.DataFrame([box], ["Box's M"])
    except inference.SingularError as error:
        notes.append(f"Some tests are left out: {error}.")
    return tables
