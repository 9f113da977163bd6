"""Refit small classifiers thousands to millions of times, and say how sure the comparison is."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from manyfit.discriminant import *  # noqa: F403
    from manyfit.evaluation import *  # noqa: F403
    from manyfit.neural import *  # noqa: F403
    from manyfit.nonparametric import *  # noqa: F403
    from manyfit.patterns import *  # noqa: F403
    from manyfit.storage import *  # noqa: F403
    from manyfit.studies import *  # noqa: F403

__version__ = "0.1.0"

# Loaded on first use, so that the command line can answer --help without scikit-learn.
_PACKAGES = {
    "discriminant": (
        "AbsoluteDiscriminant",
        "CommonMeanDiscriminant",
        "LinearDiscriminant",
        "LinearRegressionClassifier",
        "QuadraticDiscriminant",
        "RegularizedDiscriminant",
        "StepwiseSelector",
        "UniformCovarianceDiscriminant",
        "bootstrap_statistic",
        "box_m",
        "error_rates",
        "fisher_function",
        "hotelling",
        "leave_one_out_proba",
        "manova",
    ),
    "evaluation": (
        "Bootstrap",
        "Comparison",
        "Counts",
        "Grid",
        "Holdout",
        "KFold",
        "LearningCurve",
        "LeaveOneOut",
        "NestedKFold",
        "Normal",
        "Permutation",
        "Result",
        "Simulation",
        "Tuned",
        "compare",
        "evaluate",
    ),
    "neural": ("NeuralClassifier", "NeuralRegressor", "input_survival", "split_losses"),
    "nonparametric": ("KernelDiscriminant", "NeighborsClassifier"),
    "patterns": ("Dominance", "HopfieldMemory", "HybridClassifier", "dominance"),
    "storage": ("load", "save"),
    "studies": ("STUDIES", "run_study"),
}
_HOMES = {name: package for package, names in _PACKAGES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'manyfit' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"manyfit.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
