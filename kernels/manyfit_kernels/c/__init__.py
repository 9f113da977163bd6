"""The C kernels, through cffi. They take and return NumPy arrays, and release the GIL."""

from manyfit_kernels.c.draws import bootstrap_counts, random_bits, random_normals, shuffled_ranks
from manyfit_kernels.c.gaussian import (
    best_columns,
    column_moments,
    discriminant_scores,
    fit_gaussians,
    known_centres,
    moments,
    refit_discriminants,
    squared_distances,
)
from manyfit_kernels.c.library import supported_isas, use_isa
from manyfit_kernels.c.linear import (
    fit_linear,
    fit_pls,
    leading_eigenvectors,
    linear_losses,
    row_products,
)
from manyfit_kernels.c.neighbours import kernel_sums, neighbour_votes
from manyfit_kernels.c.network import (
    column_scaling,
    elimination_penalty,
    network_normal_equations,
    network_outputs,
    network_start,
    prune_network,
    train_network,
)
from manyfit_kernels.c.nonlinear import damped_update, least_squares
from manyfit_kernels.c.relabel import relabel_discriminants
from manyfit_kernels.c.scoring import (
    classify,
    count_answers,
    misranked,
    posterior_losses,
    row_totals,
)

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
    "supported_isas",
    "train_network",
    "use_isa",
]
