/* What one row adds to the cost. The JAX twin, curve_losses.py, explains the terms. */
#ifndef MF_CURVE_LOSSES_H
#define MF_CURVE_LOSSES_H

#include "core/elementary.h"

static const double LEAST_MEAN = 1e-14;

typedef struct {
    vec cost;
    vec psi, bend; /* half its first and second derivatives */
    vec curvature; /* what a step takes for `bend`; never negative */
} loss_terms;

INLINE loss_terms poisson_loss(vec mean, vec count) {
    const mask none = count == 0;
    const vec ratio = mean / count;
    const vec half = choose(none, mean, count * (ratio - 1 - vec_log(ratio)));
    const vec fisher = 1 / choose(none, vec_max(splat(LEAST_MEAN), mean), mean);
    return (loss_terms){choose((mean >= 0) & (count >= 0), 2 * half, splat(NAN)),
                        choose(none, splat(1), (mean - count) * fisher), fisher, fisher};
}

INLINE loss_terms robust_loss(mf_curve_loss loss, vec r, double scale, vec least_share) {
    const vec u = vec_abs(r) * (1 / scale), z = u * u;
    vec rho, weight, bend;
    if (loss == MF_CURVE_SOFT_L1) {
        const vec root = vec_sqrt(1 + z);
        rho = 2 * z / (1 + root), weight = 1 / root, bend = weight * weight * weight;
    } else if (loss == MF_CURVE_HUBER) {
        rho = choose(u <= 1, z, 2 * u - 1), weight = 1 / vec_max(u, splat(1));
        bend = choose(u <= 1, splat(1), splat(0));
    } else {
        const vec sum = 1 + z;
        weight = 1 / sum, bend = (1 - z) * weight * weight;
        /* The second term restores what rounding 1 + z lost. */
        rho = vec_log(sum) + (z - (sum - 1)) * weight;
    }
    return (loss_terms){scale * scale * rho, weight * r, bend, vec_max(bend, least_share * weight)};
}

#endif
