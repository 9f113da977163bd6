"""Train a feature extractor through an LDA head that is refitted inside every gradient step."""

import jax
import jax.numpy as jnp
import numpy as np

from manyfit_kernels.gaussian import CovarianceRule
from manyfit_kernels.jax import discriminant_scores, fit_gaussians, moments

# Three rings, which no linear rule can tell apart.
rng = np.random.default_rng(0)
y = np.arange(600) % 3
angle = rng.uniform(0, 2 * np.pi, 600)
x = (1 + y + rng.normal(0, 0.15, 600))[:, None] * np.c_[np.cos(angle), np.sin(angle)]
train, test = np.arange(600) < 300, np.arange(600) >= 300


def log_posteriors(params, fitted_on):
    """The head has no parameters of its own: it is fitted to the rows that `fitted_on` marks."""
    features = jnp.tanh(x @ params["weights"] + params["biases"])
    head = fit_gaussians(
        moments(features, y, fitted_on[None], 3, pooled=True), CovarianceRule(shrinkage=0.05)
    )
    return jax.nn.log_softmax(discriminant_scores(head, features)[0])


def loss(params):
    return -jnp.mean(log_posteriors(params, train)[np.arange(600), y], where=train)


def step(params, _):
    return jax.tree.map(lambda p, g: p - 0.5 * g, params, jax.grad(loss)(params)), None


@jax.jit
def accuracy(params):
    return jnp.mean(log_posteriors(params, train).argmax(axis=1) == y, where=test)


start = {"weights": rng.normal(0, 0.3, (2, 8)), "biases": rng.normal(0, 0.3, 8)}
trained, _ = jax.lax.scan(step, start, length=100)
print(f"test accuracy {accuracy(start):.3f} before training, {accuracy(trained):.3f} after")
