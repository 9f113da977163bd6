"""Milliseconds of one core for the default and the pruned networks, alone and in `evaluate`.

Usage: python bench/default_speed.py. Run it under two releases to compare them.
"""

import time
from functools import partial

from sklearn import datasets
from threadpoolctl import threadpool_limits

import manyfit as mf

SEEDS = 5
TABLES = {
    "iris": datasets.load_iris(return_X_y=True),
    "wine": datasets.load_wine(return_X_y=True),
    "breast cancer": datasets.load_breast_cancer(return_X_y=True),
    "noisy 300 x 10": datasets.make_classification(300, 10, flip_y=0.3, random_state=0),
    "digits, 500 rows": [part[:500] for part in datasets.load_digits(return_X_y=True)],
    "diabetes, as numbers": datasets.load_diabetes(return_X_y=True),
}


def milliseconds(network, x, y, elimination, *, batched: bool) -> float:
    """The mean over the seeds, which differ in the epochs that they need."""
    began = time.process_time()
    seeds = 1 if elimination and batched else SEEDS
    for seed in range(seeds):
        model = network(elimination=elimination, random_state=seed, backend="c")
        if batched:
            mf.evaluate(model, x, y, mf.KFold(5, 1 if elimination else 4), n_jobs=1)
        else:
            model.fit(x, y)
    return 1000 * (time.process_time() - began) / seeds


if __name__ == "__main__":
    milliseconds(mf.NeuralClassifier, *TABLES["iris"], None, batched=True)  # for the imports
    print("| table | default, fit | default, 20 folds | pruned, fit | pruned, 5 folds |")
    print("| --- | ---: | ---: | ---: | ---: |")
    with threadpool_limits(1):
        for name, (x, y) in TABLES.items():
            network = mf.NeuralRegressor if y.dtype == float else mf.NeuralClassifier
            run = partial(milliseconds, network, x, y)
            cells = [run(how, batched=way) for how in (None, "auto") for way in (False, True)]
            print("|", name, "|", " | ".join(f"{cell:.1f}" for cell in cells), "|", flush=True)
