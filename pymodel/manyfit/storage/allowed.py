"""All that a saved file may name. A name is fixed for good; its module may change."""

import importlib
from typing import Any

_MODULES: dict[str, dict[str, str]] = {
    "estimator": {
        "manyfit": (
            "AbsoluteDiscriminant CommonMeanDiscriminant HybridClassifier KernelDiscriminant "
            "LinearDiscriminant LinearRegressionClassifier LinearRegressor LogisticClassifier "
            "NeighborsClassifier NeuralClassifier NeuralRegressor PLSClassifier PLSRegressor "
            "QuadraticDiscriminant RegularizedDiscriminant StepwiseSelector Tuned "
            "UniformCovarianceDiscriminant"
        ),
        "manyfit.files.encoder": "TableEncoder",
        "sklearn.decomposition": "PCA",
        "sklearn.feature_selection": "SelectKBest SelectPercentile VarianceThreshold",
        "sklearn.impute": "SimpleImputer",
        "sklearn.pipeline": "Pipeline",
        "sklearn.preprocessing": "MaxAbsScaler MinMaxScaler RobustScaler StandardScaler",
    },
    "record": {
        "manyfit.analyses.bootstrap_statistic": "Distribution",
        "manyfit.analyses.curves.results": "CurveFits",
        "manyfit.models.discriminant.diagonal": "DiagonalFits",
        "manyfit.models.discriminant.equal_mean": "AbsoluteFits",
        "manyfit.models.discriminant.estimators": "TunedFits",
        "manyfit.models.discriminant.fits": "GaussianFits",
        "manyfit.models.discriminant.inference": "ChiSquareTest FisherFunction FTest",
        "manyfit.models.discriminant.regression": "RegressionFits",
        "manyfit.models.discriminant.span": "Span",
        "manyfit.models.discriminant.summary": "Summary",
        "manyfit.evaluation.comparison": "Comparison Difference Selected",
        "manyfit.evaluation.statistics.curves": "Curve Roc Scores",
        "manyfit.evaluation.results": "Result",
        "manyfit.evaluation.statistics.totals": "Fits",
        "manyfit.models.linear.paths": "LinearFits",
        "manyfit.models.linear.pls": "PLSFits",
        "manyfit.models.tuning": "Choices",
        "manyfit.models.neural.model": "NetworkFits",
        "manyfit.models.nonparametric.base": "NeighbourFits",
        "manyfit.models.nonparametric.metric": "Metric",
        "manyfit.analyses.dominance": "Dominance",
        "manyfit.analyses.scan.results": "Cluster Scan",
        "manyfit.analyses.stability": "Stability",
        "manyfit.models.hybrid": "HybridFits",
        "manyfit.studies.findings": "Findings",
        "manyfit_kernels.gaussian": "Gaussians",
    },
    "enum": {"manyfit_kernels.codes": "Status"},
    "function": {"sklearn.feature_selection": "chi2 f_classif f_regression mutual_info_classif"},
}
_HOMES = {
    name: (kind, module)
    for kind, modules in _MODULES.items()
    for module, names in modules.items()
    for name in names.split()
}


def look_up(name: str, kind: str) -> Any:
    if name not in _HOMES or _HOMES[name][0] != kind:
        raise ValueError(f"it names {name!r}, which this release does not load")
    return getattr(importlib.import_module(_HOMES[name][1]), name)


def stored_name(thing: object) -> str:
    name: str = getattr(thing, "__name__", repr(thing))
    if name not in _HOMES or look_up(name, _HOMES[name][0]) is not thing:
        steps = " ".join(v for k, v in _MODULES["estimator"].items() if k.startswith("sklearn."))
        raise TypeError(
            f"{getattr(thing, '__module__', '')}.{name} cannot be saved; a file holds manyfit's "
            f"models and results, and from scikit-learn only {steps.replace(' ', ', ')}"
        )
    return name
