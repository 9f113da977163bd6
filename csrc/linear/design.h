/* One replicate's training rows, standardised, and the loss of a linear model on them.
 *
 * Coefficients are [outputs][width], each row an intercept and then a slope for each column. */
#ifndef MF_LINEAR_DESIGN_H
#define MF_LINEAR_DESIGN_H

#include "dense/dense.h"
#include "linear/linear.h"

#define take_design MF_SYMBOL(take_design)
#define fill_design MF_SYMBOL(fill_design)
#define evaluate_gradient MF_SYMBOL(evaluate_gradient)
#define current_loss MF_SYMBOL(current_loss)
#define mark_predictors MF_SYMBOL(mark_predictors)
#define form_hessian MF_SYMBOL(form_hessian)

typedef struct {
    int64_t width;      /* the table's columns, after a column of ones */
    int64_t rows;       /* those of non-zero weight, padded to whole vectors */
    int64_t height, ld; /* of a block of rows, which stays in the cache */
    int64_t stride;     /* of the arrays that have a value for each output and row */
    int64_t classes;    /* that are present; 0 for least squares */
    int64_t outputs;
    double total, least_share; /* the sum of the weights, and the smallest as a share of it */
    double target_mean, target_sd;
    double *z;               /* [blocks][width][ld] with vectors along the rows */
    double *weight, *target; /* [rows] shares, and standardised targets or class numbers */
    double *centre, *gain;   /* [width] the mean, and 1 / sd or 0 for a constant column */
    double *class_share;     /* [classes] */
    int32_t *place;          /* each of the table's classes among those present, or -1 */
    int32_t *row;            /* [rows] in the table */

    /* What `evaluate_gradient` leaves behind. `drift` is the largest change in a linear predictor
     * since `form_hessian`, and its exponential bounds the change in the curvature. */
    double *eta, *probability, *eta_at_hessian, drift;
    double *residual, *sums, *packed, *weighted, *square; /* scratch */
} design;

INLINE double dot(int64_t size, const double *a, const double *b) {
    vec even = splat(0), odd = splat(0);
    int64_t i = 0;
    for (; i + 2 * LANES <= size; i += 2 * LANES) {
        even += *(const vec *)(a + i) * *(const vec *)(b + i);
        odd += *(const vec *)(a + i + LANES) * *(const vec *)(b + i + LANES);
    }
    if (i + LANES <= size) even += *(const vec *)(a + i) * *(const vec *)(b + i), i += LANES;
    double sum = vec_sum(even + odd);
    for (; i < size; i++) sum += a[i] * b[i];
    return sum;
}

/* Output k's best intercept without slopes. Of more than two classes, the last has 0. */
INLINE double null_intercept(const design *d, int64_t k) {
    const double *share = d->class_share;
    if (d->classes < 2) return 0;
    return log(d->classes == 2 ? share[1] / share[0] : share[k] / share[d->classes - 1]);
}

/* `most_columns` bounds the columns that `form_hessian` will be given. */
design take_design(arena *scratch, const mf_table *table, int64_t most_columns);
/* Returns the replicate's status. The design is unusable if that is a failure. */
int32_t fill_design(design *d, const mf_table *table, const double *targets, int64_t replicate);
/* The loss is half the mean deviance or squared error. Its logarithms are dear and seldom needed,
 * so it is a call of its own, at the coefficients whose gradient was last evaluated. */
void evaluate_gradient(design *d, const double *beta, double *gradient);
double current_loss(const design *d);
/* The loss's second derivatives where it was last evaluated, for every output's coefficients of
 * `count` ascending columns: a full symmetric matrix of order outputs * count. */
void form_hessian(const mf_context *context, design *d, const int32_t *columns, int64_t count,
                  double *hessian, int64_t ld);
/* Measure `drift` from here on, as `form_hessian` does. */
void mark_predictors(design *d);

#endif
