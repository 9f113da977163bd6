"""Models by their short names, such as `lda` or `net:hidden=20:solver=scg`."""

import ast
import re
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
CHOICES = {
    "lda": Choice("linear discriminant analysis", "LinearDiscriminant"),
    "qda": Choice("quadratic discriminant analysis", "QuadraticDiscriminant"),
    "rda": Choice("regularised discriminant analysis", "RegularizedDiscriminant"),
    "dlda": Choice("diagonal linear discriminant analysis", "LinearDiscriminant", _DIAGONAL),
    "dqda": Choice("diagonal quadratic discriminant analysis", "QuadraticDiscriminant", _DIAGONAL),
    "net": Choice("a neural network", "NeuralClassifier"),
    "pruned": Choice(
        "a neural network with weight elimination", "NeuralClassifier", (("elimination", "auto"),)
    ),
    "hybrid": Choice("a hybrid of linear regression and a network", "HybridClassifier"),
    "knn": Choice("nearest neighbours", "NeighborsClassifier"),
    "kernel": Choice("kernel density discriminant analysis", "KernelDiscriminant"),
    "regression": Choice("linear regression on the classes", "LinearRegressionClassifier"),
    "common-mean": Choice("a quadratic rule with one mean", "CommonMeanDiscriminant"),
    "uniform": Choice("a rule with uniform covariances", "UniformCovarianceDiscriminant"),
    "absolute": Choice("the absolute linear discriminant", "AbsoluteDiscriminant"),
    "svm": Choice("a support vector machine on standardised columns", None),
    "majority": Choice("the best guess without any feature", None),
}


def model_list() -> str:
    """For --help. The first line stops Click from rewrapping the others."""
    lines = [f"  {name:12} {choice.description}" for name, choice in CHOICES.items()]
    return "\n".join(["\b", "Models (settings follow the name, as in net:hidden=20):", *lines])


def split_models(text: str) -> list[str]:
    specs = [spec.strip() for spec in text.split(",") if spec.strip()]
    if not specs:
        raise ValueError(f"--models is empty; choose from {', '.join(CHOICES)}")
    for spec in specs:
        parse_model(spec)
    return list(dict.fromkeys(specs))


def parse_model(spec: str) -> tuple[Choice, dict[str, object]]:
    name, *parts = spec.split(":")
    if (choice := CHOICES.get(name.lower())) is None:
        raise ValueError(f"unknown model {name!r}; choose from {', '.join(CHOICES)}")
    settings = dict(choice.settings)
    for part in parts:
        key, equals, value = part.partition("=")
        if not equals:
            raise ValueError(f"write a model's settings as {name}:SETTING=VALUE, not {spec!r}")
        settings[key] = _value(value)
    return choice, settings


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
    choice, settings = parse_model(spec)
    if choice.estimator is None:
        from manyfit.cli.baselines import Majority, support_vector_machine

        if choice is CHOICES["svm"]:
            return support_vector_machine(settings, decision, classes)
    model = getattr(mf, choice.estimator)() if choice.estimator else Majority()
    common = {**decision._asdict(), "random_state": seed, "backend": backend}
    shared = {key: value for key, value in common.items() if key in model.get_params()}
    return configured(model, spec, shared | settings)


def configured(model: "BaseEstimator", spec: str, settings: dict[str, object]) -> "BaseEstimator":
    known = model.get_params()
    if unknown := [key for key in settings if key not in known]:
        raise ValueError(f"{spec} has no setting {unknown[0]!r}; it has {listed(known, 40)}")
    return model.set_params(**settings)
