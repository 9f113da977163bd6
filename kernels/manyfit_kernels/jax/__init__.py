"""The JAX kernels: pure functions that follow their inputs' dtype and compose under jit."""

from manyfit_kernels.jax.components import fit_pls, leading_eigenvectors, row_products
from manyfit_kernels.jax.covariance_rule import fit_gaussians
from manyfit_kernels.jax.discriminant import (
    discriminant_scores,
    refit_discriminants,
    squared_distances,
)
from manyfit_kernels.jax.draws import bootstrap_counts, random_bits, random_normals, shuffled_ranks
from manyfit_kernels.jax.elimination import elimination_penalty, prune_network
from manyfit_kernels.jax.gaps import known_centres
from manyfit_kernels.jax.linear import fit_linear, linear_losses
from manyfit_kernels.jax.neighbours import kernel_sums, neighbour_votes
from manyfit_kernels.jax.network import (
    column_scaling,
    network_normal_equations,
    network_outputs,
    network_start,
    train_network,
)
from manyfit_kernels.jax.nonlinear import least_squares
from manyfit_kernels.jax.normal_equations import damped_update
from manyfit_kernels.jax.relabel import relabel_discriminants
from manyfit_kernels.jax.scatter import column_moments, moments
from manyfit_kernels.jax.scoring import (
    classify,
    count_answers,
    misranked,
    posterior_losses,
    row_totals,
)
from manyfit_kernels.jax.selection import best_columns

__all__ = [
    "best_columns",
    "bootstrap_counts",
    "classify",
    "column_moments",
    "column_scaling",
    "count_answers",
    "damped_update",
    "discriminant_scores",
    "elimination_penalty",
    "fit_gaussians",
    "fit_linear",
    "fit_pls",
    "kernel_sums",
    "known_centres",
    "leading_eigenvectors",
    "least_squares",
    "linear_losses",
    "misranked",
    "moments",
    "neighbour_votes",
    "network_normal_equations",
    "network_outputs",
    "network_start",
    "posterior_losses",
    "prune_network",
    "random_bits",
    "random_normals",
    "refit_discriminants",
    "relabel_discriminants",
    "row_products",
    "row_totals",
    "shuffled_ranks",
    "squared_distances",
    "train_network",
]
