/* A model of curve_fits.py as each of the two kinds of callback. */
#include <stdint.h>

#include "curve_fit_shapes.h"

/* An mf_residual_fn. `user` is [1 + problems][ROWS]: the points x, then each problem's y. */
int32_t one_problem(void *user, int64_t problem, const double *restrict params,
                    double *restrict residuals, double *restrict jacobian) {
    const double *x = user, *y = x + (1 + problem) * ROWS;
    /* The derivatives are formed by column, since only then does the loop vectorise. */
    double columns[PARAMETERS][ROWS];
    for (int i = 0; i < ROWS; i++) {
        double d[PARAMETERS];
        residuals[i] = SHAPE(params, x[i], d) - y[i];
        for (int j = 0; j < PARAMETERS; j++) columns[j][i] = d[j];
    }
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < PARAMETERS; j++) jacobian[i * PARAMETERS + j] = columns[j][i];
    return 0;
}

/* An mf_batch_residual_fn. `user` is the points x, and the solver subtracts `observed`. */
int32_t many_problems(void *user, int64_t count, const int64_t *problems,
                      const double *restrict params, double *restrict values,
                      double *restrict jacobian) {
    const double *x = user;
    (void)problems;
    for (int i = 0; i < ROWS; i++) {
        const double at = x[i];
#pragma GCC ivdep
        for (int64_t k = 0; k < count; k++) {
            double p[PARAMETERS], d[PARAMETERS];
            for (int j = 0; j < PARAMETERS; j++) p[j] = params[j * count + k];
            values[i * count + k] = SHAPE(p, at, d);
            for (int j = 0; j < PARAMETERS; j++) jacobian[(i * PARAMETERS + j) * count + k] = d[j];
        }
    }
    return 0;
}
