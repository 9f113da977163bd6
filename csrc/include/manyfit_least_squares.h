#ifndef MANYFIT_LEAST_SQUARES_H
#define MANYFIT_LEAST_SQUARES_H

#include "manyfit.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
/* BEGIN DECLARATIONS */

/* ---- Least squares on the caller's own model ---- */

/* Write the residuals [rows] of problem number `problem` at `params`, and their derivatives
 * `jacobian` [rows][parameters]. Rows of weight 0 are not read. Where the model is undefined, write
 * NaN: the step is then refused. Return 0, or anything else to end the call with MF_CANCELLED. */
typedef int32_t (*mf_residual_fn)(void *user, int64_t problem, const double *params,
                                  double *residuals, double *jacobian);

/* `batch` problems, each to minimise the sum of weight * residual^2, plus for each parameter
 * elimination * u^2 / (1 + u^2), where u is the parameter over its elimination_scale. */
typedef struct {
    int64_t batch, rows, parameters;
    mf_residual_fn residual;
    void *user;                  /* passed to `residual` as it is */
    int32_t start_batched;       /* non-zero: start is [batch][parameters] */
    const double *start;         /* [parameters], moved inside the bounds if need be */
    const double *weights;       /* [batch][rows] frequencies, or null */
    const uint8_t *counts;       /* [batch][rows], read if `weights` is null; or null for ones */
    const double *lower, *upper; /* [parameters] each, or null for no bound */
    const double *elimination;   /* [parameters], or null for no penalty */
    const double *elimination_scale; /* [parameters], or null for ones */
    int32_t max_iterations;          /* calls of `residual` for each problem; 0 means 1000 */
    double tolerance; /* stop when no step would gain this share of the cost; 0 means 5e-14 */
} mf_problems;

/* Only `params` and `status` are required. A status is 0, MF_NONFINITE or MF_NO_ROWS (the numbers
 * are then NaN), or holds MF_UNCONVERGED or MF_SINGULAR (`params` is then the best point found;
 * MF_SINGULAR says that the data do not determine it, and the covariance is NaN). */
typedef struct {
    double *params;      /* [batch][parameters] */
    double *covariance;  /* [batch][parameters][parameters]; zeros for one held at a bound */
    double *rss;         /* [batch] the weighted sum of squares, without the penalty */
    int32_t *iterations; /* [batch] */
    int32_t *status;     /* [batch] */
} mf_solutions;

/* Levenberg-Marquardt, with damping scaled so that the parameters' units do not matter. */
mf_error mf_least_squares(mf_context *context, const mf_problems *problems,
                          const mf_solutions *solutions);

/* Solve (J'WJ + damping diag(scale)) step = -J'Wr for each problem. A parameter that affects no
 * residual gets a step of 0.
 *   jacobian   in   [batch][rows][parameters]
 *   residuals  in   [batch][rows]
 *   weights    in   [batch][rows], or null for ones
 *   damping    in   [batch]
 *   scale      in   [batch][parameters], or null for the diagonal of J'WJ
 *   step       out  [batch][parameters]  NaN where the status is not 0
 *   decrease   out  [batch]              of the weighted sum of squares, were the model linear
 *   status     out  [batch]              0, MF_SINGULAR, MF_NONFINITE or MF_NO_ROWS */
mf_error mf_damped_update(mf_context *context, int64_t batch, int64_t rows, int64_t parameters,
                          const double *jacobian, const double *residuals, const double *weights,
                          const double *damping, const double *scale, double *step,
                          double *decrease, int32_t *status);

/* END DECLARATIONS */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
