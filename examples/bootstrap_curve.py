"""Bootstrap a curve fit: 2,000 refits of Michaelis-Menten kinetics, each a row of weights.

This shows the kernels inside a JAX program. Resampling the rows suits many points that were sampled
at random. For a designed experiment use `manyfit.fit_curves`, whose bootstrap keeps x fixed.
"""

import jax
import numpy as np

from manyfit_kernels.jax import bootstrap_counts, least_squares

jax.config.update("jax_enable_x64", True)

substrate = np.geomspace(0.02, 2, 60)
rate = 210 * substrate / (0.06 + substrate) + np.random.default_rng(0).normal(0, 8, 60)


def residual(params):
    return params["v_max"] * substrate / (params["k_m"] + substrate) - rate


fit = least_squares(residual, {"v_max": 100.0, "k_m": 1.0})

counts = bootstrap_counts(seed=0, replicates=np.arange(2000), rows=len(rate))
refits = jax.vmap(lambda weights: least_squares(residual, fit.params, weights=weights))(counts)

print(f"{np.sum(refits.status == 0)} of {len(counts)} refits converged")
for name, estimate in fit.params.items():
    low, high = np.percentile(refits.params[name], [2.5, 97.5])
    print(
        f"{name} = {estimate:.4g}, 95% interval {low:.4g} to {high:.4g}; standard error "
        f"{refits.params[name].std():.3g} by bootstrap, {fit.standard_errors[name]:.3g} by formula"
    )
