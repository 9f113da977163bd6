/* libmanyfit: nearest-neighbour votes and kernel density sums. */
#ifndef MANYFIT_NEIGHBOURS_H
#define MANYFIT_NEIGHBOURS_H

#include "manyfit.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
/* BEGIN DECLARATIONS */

/* ---- Neighbours ----
 * Both kernels measure the distance from query rows to each replicate's rows of positive weight,
 * and serve several candidate settings from the one pass. Scratch grows with rows + queries.
 *   log_sum  out  [batch][queries][candidates][classes]  NaN for a query that is not finite and in
 *                 a failed replicate; otherwise 0 for a query that is not wanted
 *   status   out  [batch]  0, MF_NONFINITE or MF_NO_ROWS */

typedef struct {
    int64_t queries;
    int32_t x_batched;     /* non-zero: x is [batch][queries][columns] */
    const double *x;       /* [queries][columns] */
    const uint8_t *wanted; /* [batch][queries], or null for all */
    /* Null, or [rows] where the queries are the table's rows: none sees a row of its own unit. */
    const int32_t *units;
    int32_t metrics;    /* 0 for Euclidean distance, 1 for one whitener, or one for each class */
    int64_t dimensions; /* of whitened coordinates; 0 for a whitener that only scales columns */
    const double *whitener; /* [batch][metrics][dimensions][columns] or [batch][metrics][columns] */
} mf_search;

typedef enum {
    MF_KERNEL_UNIFORM = 0,
    MF_KERNEL_EPANECHNIKOV = 1,
    MF_KERNEL_BIWEIGHT = 2,
    MF_KERNEL_TRIWEIGHT = 3,
    MF_KERNEL_NORMAL = 4
} mf_kernel;

/* The log of each class's weight among the k nearest rows and all rows tied with the k-th. A row
 * fills as many of the k places as its weight, rounded, and at least one. Equal votes are parted,
 * by at most 1e-10 of their size, in favour of the class whose rows are nearer.
 *   k  in  [batch][candidates]  each at least 1 */
mf_error mf_neighbour_votes(mf_context *context, const mf_table *table, const mf_search *search,
                            int32_t candidates, const int32_t *k, double *log_sum, int32_t *status);

/* The log of each class's sum of weight * g(u), with u = (distance / radius)^2. The normal kernel
 * has g = exp(-u / 2); the others have (1 - u)^kernel for u <= 1, and 0 beyond.
 *   radius  in  [batch][candidates]  a replicate fails unless each is positive and finite */
mf_error mf_kernel_sums(mf_context *context, const mf_table *table, const mf_search *search,
                        mf_kernel kernel, int32_t candidates, const double *radius, double *log_sum,
                        int32_t *status);

/* END DECLARATIONS */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
