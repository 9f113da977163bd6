"""All that a saved file may name. A name is fixed for good; its module may change."""

import importlib
from typing import Any

_MODULES: dict[str, dict[str, str]] = {
    "estimator": {
        "manyfit.discriminant": (
            "AbsoluteDiscriminant CommonMeanDiscriminant LinearDiscriminant "
            "LinearRegressionClassifier QuadraticDiscriminant RegularizedDiscriminant "
            "StepwiseSelector UniformCovarianceDiscriminant"
        ),
        "manyfit.evaluation": "Tuned",
        "manyfit.files.encoder": "TableEncoder",
        "manyfit.neural": "NeuralClassifier NeuralRegressor",
        "manyfit.nonparametric": "KernelDiscriminant NeighborsClassifier",
        "manyfit.patterns": "HybridClassifier",
        "sklearn.decomposition": "PCA",
        "sklearn.feature_selection": "SelectKBest SelectPercentile VarianceThreshold",
        "sklearn.impute": "SimpleImputer",
        "sklearn.pipeline": "Pipeline",
        "sklearn.preprocessing": "MaxAbsScaler MinMaxScaler RobustScaler StandardScaler",
    },
    "record": {
        "manyfit.discriminant.bootstrap": "Distribution",
        "manyfit.discriminant.diagonal": "DiagonalFits",
        "manyfit.discriminant.equal_mean": "AbsoluteFits",
        "manyfit.discriminant.estimators": "TunedFits",
        "manyfit.discriminant.fits": "GaussianFits",
        "manyfit.discriminant.inference": "ChiSquareTest FisherFunction FTest",
        "manyfit.discriminant.regression": "RegressionFits",
        "manyfit.discriminant.span": "Span",
        "manyfit.discriminant.summary": "Summary",
        "manyfit.evaluation.comparison": "Comparison Difference",
        "manyfit.evaluation.curves": "Curve Roc Scores",
        "manyfit.evaluation.results": "Fits Result",
        "manyfit.evaluation.tuning": "Choices",
        "manyfit.neural.model": "NetworkFits",
        "manyfit.nonparametric.base": "NeighbourFits",
        "manyfit.nonparametric.metric": "Metric",
        "manyfit.patterns.dominant": "Dominance",
        "manyfit.patterns.hybrid": "HybridFits",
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


def stored_name(thing: Any) -> str:
    name: str = getattr(thing, "__name__", repr(thing))
    if name not in _HOMES or look_up(name, _HOMES[name][0]) is not thing:
        steps = " ".join(v for k, v in _MODULES["estimator"].items() if k.startswith("sklearn."))
        raise TypeError(
            f"{getattr(thing, '__module__', '')}.{name} cannot be saved; a file holds manyfit's "
            f"models and results, and from scikit-learn only {steps.replace(' ', ', ')}"
        )
    return name
