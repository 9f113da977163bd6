"""What the reference shows. The site and the tests of the docstrings both ask here."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

from sklearn.base import BaseEstimator

from manyfit import Normal
from manyfit.base import BatchedClassifier, BatchedModel
from manyfit.evaluation.plans.standard import Plan
from manyfit_kernels import Backend, available_backends

DOCS = Path(__file__).parent

# The engine calls these on a model. Each is documented once, on the base class that introduces it.
HOOKS = {
    BatchedModel: {"check_settings", "effort", "fit_batch", "setting"},
    BatchedClassifier: {"log_density", "log_posterior"},
}

# An estimator's other methods have no underscore only because the engine calls them.
OF_ESTIMATORS = {
    *("fit", "predict", "predict_proba", "predict_log_proba", "decision_function", "score"),
    *("transform", "get_feature_names_out", "summary", "left_out_proba", "class_log_densities"),
}
# The pictures call these on results.
INTERNAL = {"place_of", "values"}


def entries():
    """The objects that reference.md lists, by their full names."""
    page, found = (DOCS / "reference.md").read_text(encoding="utf-8"), {}
    absent = {"c", "jax"} - set(available_backends())
    for module, block in re.findall(r"currentmodule:: (\S+)(.*?)```", page, re.DOTALL):
        for name in re.findall(r"^   ~?([\w.]+)$", block, re.MULTILINE):
            if name.partition(".")[0] not in absent:
                found[f"{module}.{name}"] = resolve_name(f"{module}.{name}")
    return found


def public_methods(cls):
    """The names of the methods that manyfit gives a class for its users to call or to define."""
    # A plan or a population is only ever handed to `evaluate`, and kernels.md has the kernels.
    if not inspect.isclass(cls) or cls is Backend or issubclass(cls, Plan | Normal):
        return []
    names = [
        name
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if name[0] != "_" and name not in INTERNAL and method.__module__.startswith("manyfit")
    ]
    if issubclass(cls, BaseEstimator):
        return [name for name in names if name in OF_ESTIMATORS or name in HOOKS.get(cls, ())]
    return names
