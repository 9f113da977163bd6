/* One replicate's training rows, standardised, and the loss of a linear model on them.
 *
 * Coefficients are [outputs][width], each row an intercept and then a slope for each column. */
#ifndef MF_LINEAR_DESIGN_H
#define MF_LINEAR_DESIGN_H

#include <float.h>

#include "dense/dense.h"
#include "linear/linear.h"

#define take_design MF_SYMBOL(take_design)
#define fill_rows MF_SYMBOL(fill_rows)
#define start_columns MF_SYMBOL(start_columns)
#define fill_columns MF_SYMBOL(fill_columns)
#define evaluate_gradient MF_SYMBOL(evaluate_gradient)
#define current_loss MF_SYMBOL(current_loss)
#define mark_predictors MF_SYMBOL(mark_predictors)
#define form_hessian MF_SYMBOL(form_hessian)

typedef struct {
    int64_t width;      /* the table's columns, after a column of ones */
    int64_t count, rows; /* those of non-zero weight, and as many padded to whole vectors */
    int64_t heaviest;   /* a row of the table */
    int64_t height, ld; /* of a block of rows, which stays in the cache */
    int64_t stride;     /* of the arrays that have a value for each output and row */
    int64_t classes;    /* that are present; 0 for least squares */
    int64_t outputs;
    bool is_triangular; /* Row i is zero past column 1 + i. */
    bool is_null;       /* The gradient was last evaluated at the null model. */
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

/* A vector of the table's cells. Lanes past the end of a row hold the next row's, or zero. */
INLINE vec load_cells(const double *x, int64_t at, int64_t cells) {
    if (__builtin_expect(at + LANES <= cells, 1)) return *(const vec *)(x + at);
    vec last = splat(0);
    memcpy(&last, x + at, (size_t)(cells - at) * sizeof(double));
    return last;
}

/* The means and 1 / sd of a vector of columns from j. Sums are of differences from the heaviest
 * row, so a constant column's are exactly zero, and no variance loses more than n roundings. */
INLINE vec column_gains(const design *d, const double *x, int64_t p, int64_t cells, int64_t j,
                        vec origin, vec *offset) {
    enum { ROUNDING_ULPS = 4 };
    vec sum[2] = {0}, squares[2] = {0};
    for (int64_t i = 0; i < d->rows; i += 2)
        UNROLLED for (int r = 0; r < 2; r++) {
            const vec moved = load_cells(x, d->row[i + r] * p + j, cells) - origin;
            const vec weighted = d->weight[i + r] * moved;
            sum[r] += weighted, squares[r] += weighted * moved;
        }
    *offset = sum[0] + sum[1];
    const vec variance = squares[0] + squares[1] - *offset * *offset;
    const vec sd = vec_sqrt(vec_max(splat(0), variance));
    const vec noise = ROUNDING_ULPS * DBL_EPSILON * vec_abs(origin + *offset);
    return choose(sd < INFINITY, choose(sd <= noise, splat(0), 1 / sd), splat(NAN));
}

/* How many columns of so many rows make a block that stays in the cache. */
INLINE int64_t cached_columns(int64_t rows) {
    enum { BLOCK_CELLS = 32768, LEAST_COLUMNS = 128, MOST_COLUMNS = 384 };
    return larger(LEAST_COLUMNS, smaller(MOST_COLUMNS, padded(BLOCK_CELLS / (rows + 1))));
}

/* Add the inner products of `count` rows, which are padded with zeros, to an upper triangle. */
INLINE void add_row_products(int64_t count, int64_t width, const double *rows, int64_t ld,
                             double *sums, int64_t ld_sums) {
    for (int64_t j = 0; j < count; j += LANES)
        add_dot_products(smaller(j + LANES, count), smaller(LANES, count - j), padded(width), rows,
                         ld, rows + j * ld, ld, sums + j, ld_sums);
}

/* Output k's best intercept without slopes. Of more than two classes, the last has 0. */
INLINE double null_intercept(const design *d, int64_t k) {
    const double *share = d->class_share;
    if (d->classes < 2) return 0;
    return log(d->classes == 2 ? share[1] / share[0] : share[k] / share[d->classes - 1]);
}

/* `width` bounds the design's, and `most_columns` those that `form_hessian` will be given. */
design take_design(arena *scratch, const mf_table *table, int64_t width, int64_t most_columns);
/* Returns the replicate's status. The design is unusable if that is a failure. */
int32_t fill_rows(design *d, const mf_table *table, const double *targets, int64_t replicate);
/* Set the width, and write the column of ones. */
void start_columns(design *d, int64_t columns, bool is_triangular);
/* Write the standardised columns of those rows. Returns whether all are finite. */
bool fill_columns(design *d, const mf_table *table, int64_t replicate);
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
