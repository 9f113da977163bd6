"""`manyfit predict`: a saved model's classes and posteriors, or numbers, for the rows of a file."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from manyfit.base.text import counted
from manyfit.cli.decisions import ThresholdOptions
from manyfit.cli.options import BackendName, Json, LayoutOptions, Source, option
from manyfit.cli.output import check_outputs, print_json, remark

if TYPE_CHECKING:
    import pandas as pd

    from manyfit.files import NewRows, TableEncoder


def predict(
    saved: Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by manyfit fit.")],
    source: Source,
    *,
    output: Annotated[
        Path | None,
        option("Write the CSV to this file, instead of printing it.", "FILE", "--output", "-o"),
    ] = None,
    calling: ThresholdOptions,
    backend: BackendName = "auto",
    as_json: Json = False,
    layout: LayoutOptions,
) -> None:
    """Predict a table's rows with a saved model.

    Columns are matched by name. The output is CSV, with the rows in their original order. It has
    the columns that the model does not use, such as identifiers, and then the prediction. A
    classifier adds the probability of each class.
    """
    from manyfit.base.atomic import replacing
    from manyfit.evaluation.scorecard import at_threshold, check_positive
    from manyfit.files import csv_text, read_new_rows
    from manyfit.storage import load

    check_outputs({"--output": output}, [saved, source])
    model = load(saved, backend=backend)
    encoder, classes = encoder_of(model, saved), getattr(model, "classes_", None)
    positive = calling.positive_among([] if classes is None else classes.tolist())
    if positive is not None and calling.threshold is None:
        raise ValueError("--positive has no effect on predictions without --threshold")
    rows = read_new_rows(source, encoder, layout.layout())
    predicted = model.predict(rows.frame)
    if predicted.size != len(predicted):
        raise ValueError(f"the model in {saved} has several targets; predict with it in Python")
    predicted = predicted.ravel()
    posteriors = None if classes is None else model.predict_proba(rows.frame)
    if calling.threshold is not None:
        place = check_positive(positive, model.classes_)
        log_posterior = model.predict_log_proba(rows.frame)
        predicted = model.classes_[at_threshold(log_posterior, place, calling.threshold)]
        remark(
            f"predicting {model.classes_[place]} when its probability is at least "
            f"{calling.threshold}"
        )
    for note in rows.notes:
        remark(note)
    if output is not None or not as_json:
        data = csv_text(_table(rows, classes, predicted, posteriors)).encode()
        if output is None:
            sys.stdout.buffer.write(data)
        else:
            with replacing(output) as stream:
                stream.write(data)
            remark(f"wrote {counted(len(predicted), 'row')} to {output}")
    if as_json:
        print_json(
            {
                "rows": len(predicted),
                "classes": classes,
                "predicted": predicted,
                "posteriors": posteriors,
                "columns": rows.others.to_dict("list"),
                "notes": rows.notes,
            }
        )


def encoder_of(model: Any, saved: Path) -> "TableEncoder":
    """The model's own; for one fitted in Python on a DataFrame, one that reads its columns."""
    from manyfit.files import TableEncoder

    if not (hasattr(model, "predict") and _is_fitted(model)):
        raise ValueError(f"{saved} does not hold a fitted model")
    first = model[0] if hasattr(model, "steps") else model
    if isinstance(first, TableEncoder):
        return first
    if not hasattr(model, "feature_names_in_"):
        raise ValueError(f"the model in {saved} has no column names; fit it on a DataFrame")
    return TableEncoder(dict.fromkeys(model.feature_names_in_))


def _is_fitted(model: Any) -> bool:
    last = model[-1] if hasattr(model, "steps") else model
    return hasattr(last, "n_features_in_")


def _table(rows: "NewRows", classes: Any, predicted: Any, posteriors: Any) -> "pd.DataFrame":
    import pandas as pd

    names = [] if classes is None else [f"p_{label}" for label in classes]
    answers = pd.DataFrame(posteriors, range(len(predicted)), names)
    answers.insert(0, "predicted", predicted)
    carried = rows.others.rename(columns=lambda n: f"{n} (input)" if n in answers else n)
    return pd.concat([carried, answers], axis=1)
