"""The signature of every kernel. The type checker holds both backends and their callers to it.

The JAX twins' docstrings give the shapes and the meaning of each argument.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

# The command line imports this package before it knows whether it will need NumPy.
if TYPE_CHECKING:
    from manyfit_kernels.gaussian import CovarianceRule, Gaussians, Moments, Refits
    from manyfit_kernels.linear import LinearPath, PLSComponents
    from manyfit_kernels.neighbours import ClassSums, Search
    from manyfit_kernels.network import (
        Architecture,
        NormalEquations,
        Penalty,
        Pruned,
        Scaling,
        TrainedNetworks,
        Training,
    )
    from manyfit_kernels.nonlinear import DampedUpdate, LeastSquaresFit
    from manyfit_kernels.relabel import LinearRule, Relabelled
    from manyfit_kernels.scoring import Classified
    from manyfit_kernels.shapes import Array


class ScoringKernels(Protocol):
    """Decisions and measures, which `manyfit_kernels.scoring` also offers in plain NumPy."""

    def classify(
        self,
        log_density: Array,
        log_prior: Array,
        costs: Array | None = ...,
        reject: float | None = ...,
        posteriors: bool = ...,
    ) -> Classified: ...

    def posterior_losses(self, log_posterior: Array, y: Array, brier: bool = ...) -> Array: ...

    def misranked(self, log_posterior: Array, y: Array, among: Array) -> Array: ...

    def count_answers(self, predicted: Array, counts: Array, classes: int) -> Array: ...

    def row_totals(self, values: Array, weights: Array) -> Array: ...


class Kernels(ScoringKernels, Protocol):
    """What `manyfit_kernels.c` and `manyfit_kernels.jax` both offer."""

    def random_bits(self, seed: int, replicates: Array, words: int, purpose: int) -> Array: ...

    def random_normals(self, seed: int, replicates: Array, count: int, purpose: int) -> Array: ...

    def bootstrap_counts(
        self,
        seed: int,
        replicates: Array,
        rows: int,
        strata: Array | None = ...,
        purpose: int = ...,
    ) -> Array: ...

    def shuffled_ranks(
        self,
        seed: int,
        replicates: Array,
        rows: int,
        strata: Array | None = ...,
        purpose: int = ...,
    ) -> Array: ...

    def moments(
        self, x: Array, y: Array | None, weights: Array, n_classes: int = ..., pooled: bool = ...
    ) -> Moments: ...

    def column_moments(
        self, x: Array, y: Array | None, weights: Array, n_classes: int = ..., pooled: bool = ...
    ) -> Moments: ...

    def known_centres(self, columns: Array, weights: Array, order: Array | None = ...) -> Array: ...

    def best_columns(
        self, x: Array, y: Array, weights: Array, n_classes: int, count: int
    ) -> Array: ...

    def fit_gaussians(self, moments: Moments, rule: CovarianceRule = ...) -> Gaussians: ...

    def discriminant_scores(self, gaussians: Gaussians, x: Array) -> Array: ...

    def squared_distances(self, gaussians: Gaussians, x: Array) -> Array: ...

    def refit_discriminants(
        self,
        x: Array,
        y: Array,
        weights: Array,
        n_classes: int,
        pooled: bool = ...,
        rule: CovarianceRule = ...,
        priors: Array | None = ...,
        held_out_only: bool = ...,
        scores: bool = ...,
        *,
        estimator: str | None = ...,
        diagonal: bool = ...,
        fills: Array | None = ...,
        selected: Array | None = ...,
        absolute_about: Array | None = ...,
        costs: Array | None = ...,
        reject: float | None = ...,
        posteriors: bool = ...,
    ) -> Refits: ...

    def fit_linear(
        self,
        x: Array,
        y: Array,
        weights: Array,
        n_classes: int,
        penalty: Array,
        l1_ratio: float = ...,
        *,
        standardize: bool = ...,
        tolerance: float = ...,
        start: Array | None = ...,
    ) -> LinearPath: ...

    def linear_losses(
        self, x: Array, y: Array, weights: Array, n_classes: int, coef: Array, intercept: Array
    ) -> Array: ...

    def fit_pls(
        self,
        x: Array,
        targets: Array,
        weights: Array,
        components: int,
        *,
        scale: bool = ...,
        directions: bool = ...,
    ) -> PLSComponents: ...

    def row_products(self, x: Array, weights: Array, gain: Array) -> Array: ...

    def leading_eigenvectors(self, matrices: Array, count: int) -> tuple[Array, Array]: ...

    def relabel_discriminants(
        self,
        x: Array,
        labellings: Array,
        queries: Array,
        truth: Array,
        n_classes: int,
        rule: LinearRule = ...,
        ranks: bool = ...,
        scored: int = ...,
    ) -> Relabelled: ...

    def neighbour_votes(
        self, x: Array, y: Array, weights: Array, n_classes: int, search: Search, k: Array
    ) -> ClassSums: ...

    def kernel_sums(
        self,
        x: Array,
        y: Array,
        weights: Array,
        n_classes: int,
        search: Search,
        radius: Array,
        kernel: str,
    ) -> ClassSums: ...

    def column_scaling(self, x: Array, weights: Array, kind: str = ...) -> Scaling: ...

    def network_start(
        self, architecture: Architecture, seed: int, replicates: Array, starts: int = ...
    ) -> Array: ...

    def train_network(
        self,
        architecture: Architecture,
        x: Array,
        y: Array,
        weights: Array,
        start: Array,
        training: Training = ...,
        *,
        solver: str = ...,
        scaling: Scaling | None = ...,
        roles: Array | None = ...,
        mask: Array | None = ...,
        history: int = ...,
        system: str = ...,
        mixed: bool = ...,
        count_parameters: bool = ...,
        lanes: int | None = ...,
        curvature_weights: Array | None = ...,
    ) -> TrainedNetworks: ...

    def network_outputs(
        self,
        architecture: Architecture,
        params: Array,
        x: Array,
        scaling: Scaling | None = ...,
        raw: bool = ...,
    ) -> Array: ...

    def network_normal_equations(
        self,
        architecture: Architecture,
        x: Array,
        y: Array,
        weights: Array,
        params: Array,
        scaling: Scaling | None = ...,
    ) -> NormalEquations: ...

    def elimination_penalty(self, weights: Array, strength: Array, scale: Array) -> Penalty: ...

    def prune_network(
        self, architecture: Architecture, params: Array, threshold: Array
    ) -> Pruned: ...

    def damped_update(
        self,
        jacobian: Array,
        residuals: Array,
        damping: Array,
        weights: Array | None = ...,
        scale: Array | None = ...,
    ) -> DampedUpdate: ...

    def least_squares(
        self,
        residual: Callable[..., Array],
        start: Array,
        args: Any = ...,
        *,
        weights: Array | None = ...,
        observed: Array | None = ...,
        sigma: Array | None = ...,
        absolute_sigma: bool = ...,
        loss: str = ...,
        loss_scale: float = ...,
        bounds: tuple[Array, Array] | None = ...,
        elimination: Array | None = ...,
        elimination_scale: Array = ...,
        max_iterations: int = ...,
        tolerance: float | None = ...,
    ) -> LeastSquaresFit:
        """These are the arguments that the twins share. The C twin also takes a Jacobian."""
