"""Which methods the reference shows. The site and the tests of the docstrings both ask here."""

import inspect

from manyfit.base import BatchedClassifier, BatchedModel
from manyfit.evaluation.plans.standard import Plan

# The engine calls these on a model. They are documented once, on the base classes.
HOOKS = {"check_settings", "effort", "fit_batch", "log_density", "log_posterior", "setting"}

# These have no underscore only because other modules of manyfit call them.
INTERNAL = {
    *("architecture", "category_codes", "check_rows", "column_names", "critical_values"),
    *("decision", "encode", "failure_cause", "holds_whole_estimators", "ignores_units"),
    *("in_training_unit", "leave_one_out", "outcome", "place_of", "predictors", "read_table"),
    *("refit", "seeded", "stays_batched", "sweep_weights", "target_count", "targets"),
    *("transform_batch", "values"),
}


def public_methods(cls):
    """The names of the methods that manyfit gives a class for its users to call or to define."""
    if issubclass(cls, Plan):
        return ["split"] if hasattr(cls, "split") else []
    hidden = INTERNAL if cls in (BatchedClassifier, BatchedModel) else INTERNAL | HOOKS
    return [
        name
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if name[0] != "_" and name not in hidden and method.__module__.startswith("manyfit")
    ]
