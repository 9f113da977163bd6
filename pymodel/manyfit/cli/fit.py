"""`manyfit fit`: fit one model to all rows, save it, and describe it."""

from collections.abc import Hashable
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from manyfit.base.text import listed
from manyfit.cli.decisions import DecisionOptions, ThresholdOptions, describe
from manyfit.cli.models import build_model, parse_model, predicts_numbers
from manyfit.cli.options import (
    BackendName,
    ColumnOptions,
    Groups,
    Json,
    LayoutOptions,
    Seed,
    Source,
    option,
)
from manyfit.cli.output import (
    check_outputs,
    print_entries,
    print_json,
    print_paragraphs,
    print_table,
)
from manyfit.cli.progress import waiting

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 60


def fit(
    source: Source,
    *,
    output: Annotated[Path, option("The file to save the model in.", "FILE", "--output", "-o")],
    spec: Annotated[
        str | None,
        option(
            "The model, from the list in manyfit compare --help. By default lda, or for a numeric "
            "target linear.",
            *("MODEL", "--model", "-m"),
        ),
    ] = None,
    columns: ColumnOptions,
    groups: Groups = None,
    decisions: DecisionOptions,
    positive: Annotated[
        str | None,
        option(
            "Of two classes, the one whose odds a logistic model's table shows. By default the "
            "second in sorted order.",
            "CLASS",
        ),
    ] = None,
    reject: Annotated[
        float | None,
        option(
            "Predict no class for a row whose highest probability is below this.", "PROBABILITY"
        ),
    ] = None,
    seed: Seed = 0,
    backend: BackendName = "auto",
    as_json: Json = False,
    layout: LayoutOptions,
) -> None:
    """Fit one model to all rows, save it and describe it.

    The saved file also records how text and missing cells are handled, so manyfit predict can
    read new tables as they are. A model that tunes itself keeps each group's rows together, as
    it does in manyfit compare.
    """
    if spec is not None and parse_model(spec)[0].estimator is None:
        raise ValueError(f"{spec} is a baseline for manyfit compare, and cannot be saved")
    check_outputs({"--output": output}, [source])
    from sklearn.pipeline import Pipeline

    from manyfit.models.linear import LogisticClassifier
    from manyfit.storage import save

    with waiting(f"Fitting {spec or source}"):
        numbers = spec is not None and predicts_numbers([spec])
        data = columns.read(source, layout, groups=groups, numeric_target=numbers or None)
        labels = list(data.audit.classes)
        spec = spec or ("lda" if labels else "linear")
        choice, _ = parse_model(spec, numbers=not labels)
        decision = decisions.decision(labels, reject)
        model = build_model(spec, decision, data.audit.classes, seed, backend)
        if positive is not None and not (
            isinstance(model, LogisticClassifier) and len(labels) == 2
        ):
            raise ValueError(
                "--positive chooses whose odds ratios are shown, so it needs --model logistic and "
                "two classes"
            )
        event = ThresholdOptions(positive).positive_among(labels)
        pipeline = Pipeline([("encode", data.encoder), ("model", model)])
        pipeline.fit(data.frame, data.y, model__groups=data.groups)
        save(pipeline, output)
        notes, tables = _summary(model, data.encoder.transform(data.frame), data.y, event)
    if as_json:
        facts = {"rows": data.audit.rows, "model": spec, "seed": seed, "saved": str(output)}
        print_json({**facts, "notes": notes, "tables": tables, "audit": data.audit.to_dict()})
        return
    facts_shown = [("Model", choice.description), ("Seed", str(seed)), ("Saved", str(output))]
    print_entries([*data.audit.entries(), *describe(decision, labels), *facts_shown])
    for title, table in tables.items():
        print_table(title, table, _MOST_ROWS)
    print()
    print_paragraphs(notes)


def _summary(
    model: Any, X: Any, y: Any, positive: Hashable
) -> "tuple[list[str], dict[str, pd.DataFrame]]":
    import numpy as np
    import pandas as pd

    from manyfit.models.linear.base import LinearModel

    notes, tables = [], {}
    if hasattr(model, "summary"):
        about = {} if positive is None else {"positive": positive}
        summary = model.summary(**about) if isinstance(model, LinearModel) else model.summary(X, y)
        notes, tables = list(summary.notes), dict(summary.tables)
    elif found := _fitted_values(model):
        tables["Fitted"] = pd.DataFrame({"value": found})
    if hasattr(model, "surviving_inputs_") and not model.surviving_inputs_.all():
        notes.append(
            f"Inputs that survive pruning: {listed(X.columns[model.surviving_inputs_], 40)}."
        )
    if not hasattr(model, "classes_"):
        rmse = np.sqrt(np.mean((model.predict(X) - y) ** 2))
        notes.append(
            f"On its own training rows the model's RMSE is {rmse:.4g}; always predicting the mean "
            f"gives {np.std(y):.4g}. Expect a larger error on new rows, which manyfit compare "
            "estimates."
        )
        return notes, tables
    predicted = pd.Series(model.predict(X)).fillna("(no class)").to_numpy()
    confusion = pd.crosstab(y, predicted, rownames=["truth"], colnames=["answer"])
    tables["Predicted classes of the training rows"] = confusion
    unanswered = " or unanswered" * (getattr(model, "reject", None) is not None)
    notes.append(
        f"The model gets {np.mean(predicted != y):.1%} of its own training rows wrong{unanswered}. "
        "Expect a larger error on new rows, which manyfit compare estimates."
    )
    return notes, tables


def _fitted_values(model: Any) -> dict[str, str]:
    found = {}
    for name, value in vars(model).items():
        if name.endswith("_") and isinstance(value, str | Real) and name != "n_features_in_":
            found[name[:-1]] = f"{value:.4g}" if isinstance(value, float) else str(value)
    return {name: text for name, text in found.items() if text != "nan"}
