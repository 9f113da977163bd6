"""The C kernels, through cffi. They take and return NumPy arrays, and release the GIL."""

from manyfit_kernels.c.draws import bootstrap_counts, random_bits, shuffled_ranks
from manyfit_kernels.c.gaussian import (
    column_moments,
    discriminant_scores,
    fit_gaussians,
    moments,
    refit_discriminants,
    squared_distances,
)
from manyfit_kernels.c.library import supported_isas, use_isa
from manyfit_kernels.c.linear import fit_linear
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

__all__ = [
    "bootstrap_counts",
    "column_moments",
    "column_scaling",
    "damped_update",
    "discriminant_scores",
    "elimination_penalty",
    "fit_gaussians",
    "fit_linear",
    "kernel_sums",
    "least_squares",
    "moments",
    "neighbour_votes",
    "network_normal_equations",
    "network_outputs",
    "network_start",
    "prune_network",
    "random_bits",
    "refit_discriminants",
    "relabel_discriminants",
    "shuffled_ranks",
    "squared_distances",
    "supported_isas",
    "train_network",
    "use_isa",
]
