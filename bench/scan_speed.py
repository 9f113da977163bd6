"""Scans against scikit-learn, nilearn and the NumPy short cut, on one core.

    python bench/scan_speed.py [small] [large] [searchlights] [memory] [cores] [--cpu]

Each job has five folds, 1,000 permutations and LDA with shrinkage 0.1. manyfit is timed on the
whole job, through the public call. A peer is timed on a few fits and scaled to the whole job.
"memory" and "cores" rerun the large job, and are left out unless they are named. --cpu counts
processor time, which a busy machine disturbs less. The searchlights need nilearn.
"""

import sys
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
from sklearn import config_context
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import manyfit as mf

PERMUTATIONS, FOLDS, SHRINKAGE = 1000, 5, 0.1
SHAPES = {"small": (200, 32, 150), "large": (590, 306, 265)}
CLOCK = time.process_time if "--cpu" in sys.argv else time.perf_counter


def seconds(task, repeats=1, clock=CLOCK):
    def once():
        start = clock()
        task()
        return clock() - start

    return min(once() for _ in range(repeats))


def simulated(shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    y = np.arange(shape[0]) % 2
    return x, y, list(StratifiedKFold(FOLDS).split(y, y))


def scan(x, y, shrinkage=SHRINKAGE, n_jobs=1, **options):
    model = mf.LinearDiscriminant(shrinkage=shrinkage)
    return mf.scan(model, x, y, permutations=PERMUTATIONS, n_jobs=n_jobs, progress=False, **options)


def sklearn_loop(x, y, folds, solver):
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for train, test in folds:
            model = LinearDiscriminantAnalysis(solver, SHRINKAGE).fit(x[train], y[train])
            np.mean(model.predict(x[test]) != y[test])


def numpy_short_cut(x, labellings, folds):
    """The error of two-class LDA under every labelling, by Sherman and Morrison's formula."""
    wrong = 0
    for train, test in folds:
        z = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
        values, axes = np.linalg.eigh(z[train].T @ z[train])
        z, members = z @ axes, labellings[:, train]
        n, ones = len(train), members.sum(axis=1, keepdims=True)
        sums, share = members @ z[train], n / (ones * (n - ones))
        trace = values.sum() - share * np.vecdot(sums, sums)[:, None]
        kept = (1 - SHRINKAGE) / (n - 2)
        slopes = sums / (kept * values + SHRINKAGE * trace / ((n - 2) * len(values)))
        overlap = np.vecdot(slopes, sums)[:, None]
        middle = overlap * (1 / ones - 1 / (n - ones)) / 2
        prior = np.log(ones / (n - ones)) * (1 / share - kept * overlap)
        wrong += ((slopes @ z[test].T > middle - prior) != labellings[:, test]).sum(axis=1)
    return wrong / len(x)


def row(job, ours, peer, theirs):
    print(
        f"| {job} | {ours:.3g} s | {peer} | {theirs:,.3f} s | {theirs / ours:,.2f}x |", flush=True
    )


def time_course(name):
    x, y, folds = simulated(SHAPES[name])
    job, places, repeats = " x ".join(map(str, x.shape)), x.shape[2], 5 if name == "small" else 1
    ours, first = seconds(partial(scan, x, y), repeats), x[..., 0].astype(float)
    loops = [seconds(partial(sklearn_loop, first, y, folds, s), 5) for s in ("lsqr", "eigen")]
    row(job, ours, "scikit-learn, scaled from 5 fits", min(loops) * places * (PERMUTATIONS + 1))

    labellings = np.random.default_rng(0).permuted(np.tile(y * 1.0, (PERMUTATIONS + 1, 1)), axis=1)
    labellings[0] = y
    short_cut = partial(numpy_short_cut, first, labellings, folds)
    assert np.isclose(short_cut()[0], scan(x[..., :1], y, plan=folds).error[0])
    row(job, ours, "NumPy short cut, scaled from 1 place", seconds(short_cut, 5) * places)
    for title, options in (
        ("AUC", {"measure": "auc"}),
        ("Ledoit-Wolf", {"shrinkage": "ledoit_wolf"}),
    ):
        row(job, ours, f"manyfit with {title}", seconds(partial(scan, x, y, **options), repeats))


def searchlights():
    from nilearn.decoding.searchlight import search_light
    from sklearn.neighbors import radius_neighbors_graph

    x, y, folds = simulated((200, 20_000))
    voxels = np.argwhere(np.ones((25, 25, 32)))
    spheres = radius_neighbors_graph(voxels, 2.0, include_self=True).tolil()
    ours = seconds(partial(scan, x, y, windows=spheres))
    model, some = LinearDiscriminantAnalysis("lsqr", SHRINKAGE), spheres[::500]
    with warnings.catch_warnings(action="ignore"):
        peer = partial(search_light, x, y, model, some, cv=folds, n_jobs=1, verbose=0)
        theirs = seconds(peer, 2) * 500 * (PERMUTATIONS + 1)
    row("20,000 searchlights", ours, "nilearn, scaled from 200 fits", theirs)


def memory():
    x, y, _ = simulated(SHAPES["large"])
    tracemalloc.start()
    scan(x, y, n_jobs=2)
    print(f"The large job allocates at most {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB.")
    tracemalloc.stop()


def cores():
    x, y, _ = simulated(SHAPES["large"])
    one, two = (seconds(partial(scan, x, y, n_jobs=n), 1, time.perf_counter) for n in (1, 2))
    print(f"The large job takes {one:.1f} s on one core and {two:.1f} s on two: {one / two:.2f}x.")


def main():
    jobs = {name: partial(time_course, name) for name in SHAPES}
    jobs |= {job.__name__: job for job in (searchlights, memory, cores)}
    print("| job | manyfit | against | its time | ratio |\n| --- | --- | --- | --- | --- |")
    with threadpool_limits(1):
        for name in [each for each in sys.argv[1:] if each != "--cpu"] or list(jobs)[:3]:
            jobs[name]()


if __name__ == "__main__":
    main()
