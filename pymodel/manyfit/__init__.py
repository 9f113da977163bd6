"""Refit small classifiers thousands to millions of times, and say how sure the comparison is."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from manyfit.analyses.bootstrap_statistic import *  # noqa: F403
    from manyfit.analyses.curves import *  # noqa: F403
    from manyfit.analyses.dominance import *  # noqa: F403
    from manyfit.analyses.error_rates import *  # noqa: F403
    from manyfit.analyses.importance import *  # noqa: F403
    from manyfit.analyses.network_refits import *  # noqa: F403
    from manyfit.analyses.scan import *  # noqa: F403
    from manyfit.analyses.stability import *  # noqa: F403
    from manyfit.evaluation import *  # noqa: F403
    from manyfit.models.discriminant import *  # noqa: F403
    from manyfit.models.grids import *  # noqa: F403
    from manyfit.models.hopfield import *  # noqa: F403
    from manyfit.models.hybrid import *  # noqa: F403
    from manyfit.models.linear import *  # noqa: F403
    from manyfit.models.neural import *  # noqa: F403
    from manyfit.models.nonparametric import *  # noqa: F403
    from manyfit.models.tuning import *  # noqa: F403
    from manyfit.storage import *  # noqa: F403
    from manyfit.studies import *  # noqa: F403

__version__ = "0.1.0"

# Loaded on first use, so that the command line can answer --help without scikit-learn.
_MODULES = {
    "analyses.bootstrap_statistic": ("bootstrap_statistic",),
    "analyses.curves": ("CurveFits", "fit_curves"),
    "analyses.dominance": ("Dominance", "dominance"),
    "analyses.error_rates": ("error_rates", "leave_one_out_proba"),
    "analyses.importance": ("importance",),
    "analyses.network_refits": ("input_survival", "split_losses"),
    "analyses.scan": ("Scan", "scan"),
    "analyses.stability": ("Stability", "stability"),
    "models.discriminant": (
        "AbsoluteDiscriminant",
        "CommonMeanDiscriminant",
        "LinearDiscriminant",
        "LinearRegressionClassifier",
        "QuadraticDiscriminant",
        "RegularizedDiscriminant",
        "StepwiseSelector",
        "UniformCovarianceDiscriminant",
        "box_m",
        "fisher_function",
        "hotelling",
        "manova",
    ),
    "evaluation": (
        "Bootstrap",
        "Comparison",
        "Counts",
        "Holdout",
        "KFold",
        "LearningCurve",
        "LeaveOneOut",
        "NestedKFold",
        "Normal",
        "Permutation",
        "Result",
        "Simulation",
        "compare",
        "evaluate",
        "validate",
    ),
    "models.grids": ("Grid",),
    "models.hopfield": ("HopfieldMemory",),
    "models.hybrid": ("HybridClassifier",),
    "models.linear": ("LinearRegressor", "LogisticClassifier", "PLSClassifier", "PLSRegressor"),
    "models.neural": ("NeuralClassifier", "NeuralRegressor"),
    "models.nonparametric": ("KernelDiscriminant", "NeighborsClassifier"),
    "models.tuning": ("Tuned",),
    "storage": ("load", "save"),
    "studies": ("STUDIES", "run_study"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'manyfit' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"manyfit.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
