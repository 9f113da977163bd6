"""Write the files of the present format version, which every later release must still open.

Run it once for a version: python tests/storage/make_fixtures.py
"""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import manyfit as mf
from manyfit.cli import run
from manyfit.storage.archive import VERSION


def models():
    steps = SimpleImputer(), MinMaxScaler(), StandardScaler(), SelectKBest(k=3), PCA(2)
    return {
        "pipeline": make_pipeline(*steps, mf.LinearDiscriminant(priors="equal")),
        "stepwise": make_pipeline(mf.StepwiseSelector(), mf.QuadraticDiscriminant()),
        "diagonal": mf.QuadraticDiscriminant(covariance="diagonal"),
        "regularised": mf.RegularizedDiscriminant(),
        "tuned": mf.Tuned(mf.LinearDiscriminant(), {"shrinkage": [0.1, 0.5]}),
        "regression": mf.LinearRegressionClassifier(),
        "common mean": mf.CommonMeanDiscriminant(),
        "uniform": mf.UniformCovarianceDiscriminant(),
        "absolute": mf.AbsoluteDiscriminant(),
        "neighbours": mf.NeighborsClassifier(),
        "kernel": mf.KernelDiscriminant(),
        "network": mf.NeuralClassifier(3, elimination=0.001, random_state=0),
        "hybrid": mf.HybridClassifier(hidden=2, random_state=0),
    }


def main():
    folder = Path(__file__).parent / f"version{VERSION}"
    folder.mkdir(exist_ok=True)
    assert run(["fit", "iris", "--model", "qda", "--output", str(folder / "iris.manyfit")]) == 0
    X, y = (part[::5] for part in load_iris(return_X_y=True))
    wide = np.random.default_rng(0).normal(size=(6, 10))
    fitted = {name: (model.fit(X, y), X[::4] + 0.1) for name, model in models().items()}
    fitted["wide"] = mf.QuadraticDiscriminant().fit(wide, [0, 1] * 3), wide + 0.5
    cases = {
        name: (model, rows, model.predict_proba(rows)) for name, (model, rows) in fitted.items()
    }
    mf.save(cases, folder / "models.manyfit")
    pair = {"lda": mf.LinearDiscriminant(), "qda": mf.QuadraticDiscriminant()}
    comparison = mf.compare(pair, X, y, mf.KFold(5, 2), posteriors=True)
    mf.save((comparison, comparison.table), folder / "comparison.manyfit")


if __name__ == "__main__":
    main()
