"""Standard errors of one fit without a penalty, and the tables that `summary` prints."""

from typing import TYPE_CHECKING

import numpy as np

from manyfit.base.batch import Flags, Floats
from manyfit.models.discriminant.summary import Summary
from manyfit.models.linear.penalised import PenalisedModel
from manyfit_kernels import Status

if TYPE_CHECKING:
    import pandas as pd


def standard_errors(x: Floats, weights: Floats, fitted: Floats | None, used: Flags) -> Floats:
    """From the inverse information: (outputs, 1 + p), intercept first, NaN for a column not `used`.

    `fitted` (n, K - 1) holds the probabilities of all classes but the first. None stands for least
    squares with errors of variance 1.
    """
    centre = np.average(x[:, used], axis=0, weights=weights)
    sd = np.sqrt(np.average((x[:, used] - centre) ** 2, axis=0, weights=weights))
    z = np.column_stack([np.ones(len(x)), (x[:, used] - centre) / sd])
    outputs = range(1 if fitted is None else fitted.shape[1])

    def block(k: int, m: int) -> Floats:
        curvature = 1 if fitted is None else fitted[:, k] * ((k == m) - fitted[:, m])
        return np.asarray((z.T * (weights * curvature)) @ z)

    inverse = np.linalg.inv(np.block([[block(k, m) for m in outputs] for k in outputs]))
    to_units = np.diag(np.r_[1, 1 / sd])
    to_units[0, 1:] = -centre / sd
    errors = np.full((len(outputs), 1 + x.shape[1]), np.nan)
    for k in outputs:
        own = slice(k * z.shape[1], (k + 1) * z.shape[1])
        errors[k, np.r_[True, used]] = np.sqrt(
            (to_units @ inverse[own, own] * to_units).sum(axis=1)
        )
    return errors


def used_columns(model: PenalisedModel) -> Flags:
    """Without a penalty, only a constant or dependent column has a slope of exactly 0."""
    return np.asarray(model.fits_.coef[0].any(axis=0) | (not model.regularised_))


def coefficient_table(
    model: PenalisedModel, estimates: Floats, errors: Floats | None, freedom: float | None = None
) -> "pd.DataFrame":
    """Wald's tests and 95% intervals: by Student's t with `freedom`, or else by the normal."""
    import pandas as pd
    from scipy import stats

    terms = pd.Index(["(intercept)", *model.column_names()], name="term")
    table = pd.DataFrame({"estimate": estimates}, terms)
    if errors is not None:
        law, name = (stats.norm(), "z") if freedom is None else (stats.t(freedom), "t")
        table["standard_error"] = errors
        table[name] = table.estimate / table.standard_error
        table["p_value"] = 2 * law.sf(table[name].abs())
        margin = law.isf(0.025) * errors
        table["low"], table["high"] = estimates - margin, estimates + margin
    return table


def summary_of(
    model: PenalisedModel, rows: float, notes: list[str], tables: "dict[str, pd.DataFrame]"
) -> Summary:
    notes = [*notes]
    if model.penalty_:
        chosen = ", chosen by cross-validation" if model.penalty == "auto" else ""
        notes.append(
            f"The penalty is {model.penalty_:.4g}{chosen}. It shrinks the coefficients, so they "
            "have no valid standard errors. For those, fit the model with penalty=0."
        )
    elif model.regularised_:
        names = np.array(model.column_names(), object)[~used_columns(model)]
        notes.append(f"Left out as constant or redundant: {', '.join(map(str, names))}")
    if model.fits_.status[0] & Status.UNCONVERGED:
        notes.append("The fit did not converge within the limit on iterations.")
    title = f"{type(model).__name__}: {rows:g} rows, {model.n_features_in_} columns"
    return Summary(title, notes, tables)
