"""Models by their short names, such as `lda` or `net:hidden=20:solver=scg`."""

import ast
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import manyfit as mf
from manyfit.base.text import listed

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from manyfit.base.decisions import Decision


class Choice(NamedTuple):
    description: str
    estimator: str | None  # its name in manyfit; None for a baseline
    settings: tuple[tuple[str, object], ...] = ()


_DIAGONAL = (("covariance", "diagonal"),)
CLASSIFIERS = {
    "lda": Choice("linear discriminant analysis", "LinearDiscriminant"),
    "qda": Choice("quadratic discriminant analysis", "QuadraticDiscriminant"),
    "rda": Choice("regularised discriminant analysis", "RegularizedDiscriminant"),
    "dlda": Choice("diagonal linear discriminant analysis", "LinearDiscriminant", _DIAGONAL),
    "dqda": Choice("diagonal quadratic discriminant analysis", "QuadraticDiscriminant", _DIAGONAL),
    "logistic": Choice("logistic regression", "LogisticClassifier"),
    "pls": Choice("partial least squares discriminant analysis", "PLSClassifier"),
    "net": Choice("a neural network", "NeuralClassifier"),
    "pruned": Choice(
        "a neural network with weight elimination", "NeuralClassifier", (("elimination", "auto"),)
    ),
    "hybrid": Choice("a hybrid of linear regression and a network", "HybridClassifier"),
    "knn": Choice("nearest neighbours", "NeighborsClassifier"),
    "kernel": Choice("kernel density discriminant analysis", "KernelDiscriminant"),
    "regression": Choice("linear regression on the classes", "LinearRegressionClassifier"),
    "common-mean": Choice(
        "quadratic discriminant analysis for classes with the same mean", "CommonMeanDiscriminant"
    ),
    "uniform": Choice(
        "a discriminant with one variance and one correlation in each class",
        "UniformCovarianceDiscriminant",
    ),
    "absolute": Choice("the absolute linear discriminant", "AbsoluteDiscriminant"),
    "svm": Choice("a support vector machine on standardised columns", None),
    "majority": Choice("a baseline that ignores the features", None),
}
REGRESSORS = {
    "linear": Choice("linear regression", "LinearRegressor"),
    "pls": Choice("partial least squares regression", "PLSRegressor"),
    "net": CLASSIFIERS["net"]._replace(estimator="NeuralRegressor"),
    "pruned": CLASSIFIERS["pruned"]._replace(estimator="NeuralRegressor"),
    "mean": Choice("the mean of the training rows, without any feature", None),
}
USUAL_CLASSIFIERS, USUAL_REGRESSORS = "lda,qda,logistic,net", "linear,pls,net,mean"
FORMER_CLASSIFIERS = "lda,qda,net"
_FORMER_SETTINGS = {
    "net": ("activation=tanh", "decay=mild"),
    "hybrid": ("decay=mild", "network={'activation':'tanh'}"),
    "knn": ("metric=pooled",),
    "kernel": ("metric=pooled",),
}


def model_list() -> str:
    """For --help. The first line of each list stops Click from rewrapping the others."""
    headings = {
        "Models for classes (add settings after the name, as in net:hidden=20):": CLASSIFIERS,
        "Models for a numeric target:": REGRESSORS,
    }
    return "\n\n".join(
        "\n".join(["\b", heading, *(f"  {n:12} {c.description}" for n, c in choices.items())])
        for heading, choices in headings.items()
    )


def split_models(text: str) -> dict[str, str]:
    """Each model's specification by its label, which is the same text unless given as LABEL=."""
    specs: dict[str, str] = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        label, spec = entry.split("=", 1) if "=" in entry.split(":")[0] else (entry, entry)
        if not label or specs.setdefault(label, spec) != spec:
            raise ValueError(
                f"{entry!r} repeats a label or has none; each model needs a label of its own"
            )
    if not specs:
        raise ValueError(f"--models is empty; choose from {', '.join(CLASSIFIERS | REGRESSORS)}")
    for spec in specs.values():
        parse_model(spec)
    return specs


def as_in_first_release(specs: dict[str, str]) -> str:
    """The value of --models that gives these models under the defaults of release 0.1.0."""
    entries = []
    for label, spec in specs.items():
        name, *given = _words(spec)
        named = {setting.partition("=")[0] for setting in given}
        former = [s for s in _FORMER_SETTINGS.get(name.lower(), ()) if s.split("=")[0] not in named]
        spec = ":".join([spec, *former])
        entries.append(spec if label == spec else f"{label}={spec}")
    return ",".join(entries)


def predicts_numbers(specs: Iterable[str]) -> bool | None:
    """Whether these models are regressors. None if they could be of either kind."""
    names = [spec.split(":")[0].lower() for spec in specs]
    numbers = [name for name in names if name not in CLASSIFIERS]
    classes = [name for name in names if name not in REGRESSORS]
    if numbers and classes:
        raise ValueError(f"{classes[0]} predicts classes and {numbers[0]} numbers; choose one kind")
    return bool(numbers) if numbers or classes else None


def parse_model(spec: str, numbers: bool | None = None) -> tuple[Choice, dict[str, object]]:
    """`numbers` says whether the target is numeric, once that is known."""
    name, *parts = _words(spec)
    choices = {None: CLASSIFIERS | REGRESSORS, False: CLASSIFIERS, True: REGRESSORS}[numbers]
    if (choice := choices.get(name.lower())) is None:
        if name.lower() in CLASSIFIERS:
            raise ValueError(
                f"the target is numeric and does not hold classes, which {name} needs; choose from "
                f"{', '.join(REGRESSORS)}, or name the target with --categorical"
            )
        if name.lower() in REGRESSORS:
            raise ValueError(f"{name} predicts numbers, but the target holds classes")
        raise ValueError(f"unknown model {name!r}; choose from {', '.join(choices)}")
    settings = dict(choice.settings)
    for part in parts:
        key, equals, value = part.partition("=")
        if not equals:
            raise ValueError(f"write a model's settings as {name}:SETTING=VALUE, not {spec!r}")
        settings[key] = _value(value)
    return choice, settings


def _words(spec: str) -> list[str]:
    """A model's name and its settings. A colon inside braces belongs to a value."""
    return re.split(r":(?![^{]*})", spec)


def _value(text: str) -> object:
    if re.fullmatch(r"\d+(x\d+)+", text):  # the sizes of several layers
        return tuple(map(int, text.split("x")))
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def build_model(
    spec: str, decision: "Decision", classes: dict[str, int], seed: int, backend: str
) -> "BaseEstimator":
    """`classes` holds the rows of each class, and is empty for a numeric target."""
    choice, settings = parse_model(spec, numbers=not classes)
    if choice.estimator is None:
        from manyfit.cli.baselines import Majority, Mean, support_vector_machine

        if choice is CLASSIFIERS["svm"]:
            return support_vector_machine(settings, decision, classes)
        model = Majority() if classes else Mean()
    else:
        model = getattr(mf, choice.estimator)()
    common = {**decision._asdict(), "random_state": seed, "backend": backend}
    shared = {key: value for key, value in common.items() if key in model.get_params()}
    return configured(model, spec, shared | settings)


def configured(model: "BaseEstimator", spec: str, settings: dict[str, object]) -> "BaseEstimator":
    known = model.get_params()
    if unknown := [key for key in settings if key not in known]:
        raise ValueError(f"{spec} has no setting {unknown[0]!r}; it has {listed(known, 40)}")
    return model.set_params(**settings)
