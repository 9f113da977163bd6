/* Damped Gauss-Newton steps, from the Gram matrix of a Jacobian and its residuals. */
#ifndef MF_NORMAL_EQUATIONS_H
#define MF_NORMAL_EQUATIONS_H

#include "dense/dense.h"

#define take_normal_system MF_SYMBOL(take_normal_system)
#define residual_gram MF_SYMBOL(residual_gram)
#define factor_scaled MF_SYMBOL(factor_scaled)
#define damped_step MF_SYMBOL(damped_step)

/* Working memory for n parameters. A Gram matrix is the upper triangle of [n + 1][ld]: the
 * curvature, bordered on the right by half the gradient and, in the corner, the cost. */
typedef struct {
    int64_t n, ld;
    double *plain, *weighted; /* a block of rows of [J r], and the same times their weights */
    double *factor;           /* [n][ld] */
    double *units;            /* [n] what brings the curvature's diagonal to 1; 0 holds one still */
    double *extra;            /* [n] added to that diagonal */
} normal_system;

normal_system take_normal_system(arena *scratch, int64_t n);

/* Write [J r]' W [J r], with W from `weights`, else `counts`, else ones. Returns the sum of the
 * weights. A negative weight makes the matrix NaN. */
double residual_gram(const normal_system *system, int64_t rows, const double *jacobian,
                     const double *residuals, const double *weights, const uint8_t *counts,
                     double *gram);

/* Factor the scaled and damped curvature. False unless it is positive definite. */
bool factor_scaled(const normal_system *system, const double *gram);

/* Write the step [n] and return its predicted decrease, or return NaN. */
double damped_step(const normal_system *system, const double *gram, double *step);

INLINE bool gram_is_finite(const normal_system *system, const double *gram) {
    /* No entry exceeds the diagonal's largest, and whatever spoils one spoils the diagonal. */
    bool finite = true;
    for (int64_t j = 0; j <= system->n; j++) finite &= isfinite(gram[j * system->ld + j]) != 0;
    return finite;
}

#endif
