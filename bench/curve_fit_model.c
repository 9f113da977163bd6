/* The model of curve_fits.py, a peak on a decaying background, as an mf_residual_fn. */
#include <math.h>
#include <stdint.h>

/* `user` is [1 + problems][ROWS]: the points x, then each problem's y. */
int32_t peak_on_decay(void *user, int64_t problem, const double *restrict p,
                      double *restrict residuals, double *restrict jacobian) {
    const double *x = user, *y = x + (1 + problem) * ROWS, per_width = 1 / p[4];
    for (int i = 0; i < ROWS; i++, jacobian += 5) {
        const double z = (x[i] - p[3]) * per_width;
        const double decay = exp(-p[1] * x[i]), peak = exp(-0.5 * z * z);
        residuals[i] = p[0] * decay + p[2] * peak - y[i];
        jacobian[0] = decay;
        jacobian[1] = -p[0] * x[i] * decay;
        jacobian[2] = peak;
        jacobian[3] = p[2] * peak * z * per_width;
        jacobian[4] = jacobian[3] * z;
    }
    return 0;
}
