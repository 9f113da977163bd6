"""Scans against MNE and nilearn, and their family-wise error on noise.

python bench/scan_study.py peers
python bench/scan_study.py null [data sets] [design ...]
"""

import sys

import numpy as np
from scipy.signal import lfilter
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import StratifiedKFold

import manyfit as mf
from manyfit.analyses.scan.corrections import by_maximum

ROWS, SUBJECTS = 36, np.arange(36) // 2
DESIGNS = {
    "plain": (mf.KFold(5, 1), None),
    "repeats": (mf.KFold(3, 2), None),
    "groups": (mf.KFold(3, 1), SUBJECTS),
    "groups+repeats": (mf.KFold(3, 2), SUBJECTS),
}


def null(count=2000, *designs):
    """Each table is 36 x 3 x 8, and neighbouring places correlate at about 0.7."""
    print("| design | maximum statistic | cluster mass |\n| --- | --- | --- |")
    for name in designs or DESIGNS:
        (plan, groups), rejected = DESIGNS[name], np.zeros(2)
        for seed in range(int(count)):
            rng = np.random.default_rng(seed)
            noise = rng.normal(size=(ROWS, 3, 8))
            if groups is not None:
                noise += rng.normal(size=noise.shape)[groups]
            x, model = lfilter([1], [1, -0.7], noise), mf.LinearDiscriminant(shrinkage=0.1)
            options = {"correction": "cluster", "random_state": seed, "n_jobs": 1}
            found = mf.scan(model, x, SUBJECTS % 2, plan, 99, groups, **options)
            by_max = by_maximum(np.vstack([found.error, found.permuted]))
            rejected += [by_max.min() <= 0.05, found.p_adjusted.min() <= 0.05]
        shares = " | ".join(f"{each / int(count):.1%}" for each in rejected)
        print(f"| {name} | {shares} |", flush=True)


def peers():
    import nibabel
    from mne.decoding import GeneralizingEstimator, SlidingEstimator, cross_val_multiscore
    from nilearn.decoding import SearchLight
    from sklearn.neighbors import radius_neighbors_graph

    rng, y, folds = np.random.default_rng(0), np.arange(100) % 2, StratifiedKFold(5)
    theirs = LinearDiscriminantAnalysis("lsqr", 0.1)
    ours = mf.LinearDiscriminant(shrinkage=0.1, ddof=0, standardize=False)
    x = rng.normal(size=(100, 12, 10)) + 0.3 * y[:, None, None]
    for kind in (SlidingEstimator, GeneralizingEstimator):
        for measure, scoring in (("error", "accuracy"), ("auc", "roc_auc")):
            peer = kind(theirs, scoring=scoring, verbose=False)
            scores = cross_val_multiscore(peer, x, y, cv=folds, verbose=False).mean(axis=0)
            across = kind is GeneralizingEstimator
            found = mf.scan(ours, x, y, folds, measure=measure, across=across).error
            gap = np.abs((found if measure == "auc" else 1 - found) - scores).max()
            print(f"{kind.__name__}, {scoring}: the largest difference is {gap:.1e}")

    volumes, mask = rng.normal(size=(4, 4, 4, 100)) + 0.2 * y, np.ones((4, 4, 4), np.int8)
    light = SearchLight(nibabel.Nifti1Image(mask, np.eye(4)), radius=2, estimator=theirs, cv=folds)
    light.fit(nibabel.Nifti1Image(volumes, np.eye(4)), y)
    spheres = radius_neighbors_graph(np.argwhere(mask), 2, include_self=True)
    found = mf.scan(ours, volumes[mask > 0].T, y, folds, windows=spheres).error
    gap = np.abs(1 - found - light.scores_[mask > 0]).max()
    print(f"SearchLight, accuracy: the largest difference is {gap:.1e}")


if __name__ == "__main__":
    {"null": null, "peers": peers}[sys.argv[1]](*sys.argv[2:])
