"""The runs behind engine/release_0_1_0. Release 0.1.0 wrote those files by running this script.

They stand for what users have stored, so they are never written again.
"""

import os

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import manyfit as mf

ROWS = np.arange(30)
X, y = np.c_[np.sin(7.0 * ROWS).round(6), (np.cos(3.0 * ROWS) + ROWS % 2).round(6)], ROWS % 2
LDA = mf.LinearDiscriminant()
RUNS = {
    "models": (
        {
            "lda": LDA,
            "rda": mf.RegularizedDiscriminant(),
            "tuned": mf.Tuned(mf.QuadraticDiscriminant(), {"shrinkage": [0, 0.5]}),
            "scaled": make_pipeline(StandardScaler(), mf.KernelDiscriminant(metric="diagonal")),
        },
        X,
        y,
    ),
    "function": ({"lda": make_pipeline(FunctionTransformer(lambda x: x**3), LDA)}, X, y),
    "defaults": ({"knn": mf.NeighborsClassifier()}, np.r_[X, X], np.r_[y, y]),
    "networks": ({"net": mf.NeuralClassifier(2), "hybrid": mf.HybridClassifier(2)}, X, y),
    "regressor": ({"net": mf.NeuralRegressor(2)}, X[:, :1], X[:, 1]),
    "pruned": ({"net": mf.NeuralRegressor(2, decay=0.01, elimination=0.01)}, X[:, :1], X[:, 1]),
}

if __name__ == "__main__":
    assert not hasattr(mf.NeighborsClassifier, "metric_"), "only release 0.1.0 writes these files"
    for name, run in RUNS.items():
        if not os.path.exists(f"{name}.npz"):
            mf.compare(*run, mf.Bootstrap(8), checkpoint=f"{name}.npz")
