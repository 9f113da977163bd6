"""A call of every batched kernel, by family, for the tests of what all kernels promise.

Each function takes the kernels, arrays that the replicates share, and arrays with a row for each.
"""

import numpy as np

from manyfit_kernels.neighbours import Search
from manyfit_kernels.network import Architecture, Training
from support import three_classes

NETWORK = Architecture((3, 2, 3))


def arrays():
    rng = np.random.default_rng(0)
    x, y = three_classes()
    shared = {"x": x, "y": y, "queries": rng.normal(size=(7, 3))}
    shared["gapped"] = np.where(np.arange(180).reshape(60, 3) % 11, x, np.nan)
    shared["costs"] = np.array([[0, 1, 2.0], [3, 0, 1], [2, 3, 0]])
    each = {
        "replicates": np.arange(12),
        "weights": rng.poisson(2, (12, 60)) * 1.0,
        "params": rng.normal(size=(12, NETWORK.parameters)),
        "k": rng.integers(1, 6, (12, 2)),
        "radius": rng.uniform(1, 2, (12, 2)),
        "jacobian": rng.normal(size=(12, 60, 3)),
    }
    return shared, each


def draws(kernels, shared, each):
    return (
        kernels.random_bits(1, each["replicates"], 5, 0),
        kernels.random_normals(1, each["replicates"], 5, 0),
        kernels.bootstrap_counts(1, each["replicates"], 60, shared["y"]),
        kernels.shuffled_ranks(1, each["replicates"], 60, shared["y"]),
    )


def discriminants(kernels, shared, each):
    table = (shared["x"], shared["y"], each["weights"], 3)
    moments = kernels.moments(*table)
    gaussians = kernels.fit_gaussians(moments)
    return (
        moments,
        kernels.column_moments(*table),
        kernels.best_columns(*table, 2),
        kernels.discriminant_scores(gaussians, shared["queries"]),
        kernels.squared_distances(gaussians, shared["queries"]),
        kernels.refit_discriminants(*table, pooled=True),
    )


def decisions(kernels, shared, each):
    fills = kernels.known_centres(shared["gapped"].T, each["weights"])
    options = {"fills": fills, "estimator": "oas", "costs": shared["costs"], "reject": 0.5}
    table = (shared["gapped"], shared["y"], each["weights"], 3)
    refits = kernels.refit_discriminants(*table, **options, posteriors=True)
    return (
        refits,
        kernels.classify(refits.scores, fills, shared["costs"], posteriors=True),
        kernels.posterior_losses(refits.scores, shared["y"], brier=True),
        kernels.misranked(refits.scores, shared["y"], each["weights"][:, None]),
    )


def regressions(kernels, shared, each):
    problem = (shared["x"], shared["y"], each["weights"], 3, each["radius"] / 100)
    path = kernels.fit_linear(*problem, tolerance=1e-13)
    return path, kernels.linear_losses(*problem[:4], path.coef, path.intercept)


def components(kernels, shared, each):
    """An eigenvector has either sign, so only its square is compared."""
    x, roots = shared["x"], each["jacobian"]
    # An older NumPy rounds a matrix product differently for each layout of its factors.
    matrices = sum(roots[:, row, :, None] * roots[:, row, None] for row in range(6))
    values, vectors = kernels.leading_eigenvectors(matrices, 2)
    pls = kernels.fit_pls(x, shared["y"][:, None] * 1.0, each["weights"], 2)
    return pls, kernels.row_products(x, each["weights"], pls.gain), values, vectors**2


def neighbours(kernels, shared, each):
    search = (shared["x"], shared["y"], each["weights"], 3, Search(shared["queries"]))
    return (
        kernels.neighbour_votes(*search, each["k"]),
        kernels.kernel_sums(*search, each["radius"], "normal"),
    )


def networks(kernels, shared, each):
    problem = (NETWORK, shared["x"], shared["y"], each["weights"], each["params"])
    scaling = kernels.column_scaling(shared["x"], each["weights"])
    training = Training(decay=0.01, damping=1.0, max_epochs=2)
    return (
        kernels.network_start(NETWORK, 1, each["replicates"]),
        kernels.network_outputs(NETWORK, each["params"], shared["queries"], scaling),
        kernels.network_normal_equations(*problem),
        kernels.train_network(*problem, training),
        kernels.elimination_penalty(each["params"], 0.1, 0.5),
        kernels.prune_network(NETWORK, each["params"], 0.5),
    )


def updates(kernels, shared, each):
    return (kernels.damped_update(each["jacobian"], each["weights"] - 2, 0.1, each["weights"]),)


FAMILIES = [draws, discriminants, decisions, regressions, components, neighbours, networks, updates]


def leaves(result):
    if isinstance(result, tuple):
        return [leaf for part in result for leaf in leaves(part)]
    return [] if result is None else [result]


def assert_close(found, expected, tolerance):
    for ours, theirs in zip(leaves(found), leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        allowed = tolerance if ours.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, allowed, allowed)
