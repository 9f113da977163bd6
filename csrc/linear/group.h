/* Logistic regression without a lasso, for a group of replicates that share a table: one replicate
 * in each lane of a float32 vector.
 *
 * Newton's matrix and the early gradients are float32. The coefficients, and the gradients that
 * decide a tight tolerance, are float64. A replicate that this cannot vouch for is left to the
 * solver in newton.h, which handles separation and dependent columns.
 *
 * With more than two classes, each output is a class's log odds against the last class.
 * Coefficients are [width][outputs][GROUP], with the intercepts first. */
#ifndef MF_LINEAR_GROUP_H
#define MF_LINEAR_GROUP_H

#include "linear/lanes.h"

#define take_group MF_SYMBOL_AT(take_group, 64)
#define fit_group MF_SYMBOL_AT(fit_group, 64)
#define load_weights_64 MF_SYMBOL_AT(load_group_weights, 64)
#define load_weights_32 MF_SYMBOL_AT(load_group_weights, 32)
#define gradient_64 MF_SYMBOL_AT(group_gradient, 64)
#define gradient_32 MF_SYMBOL_AT(group_gradient, 32)
#define block_probabilities MF_SYMBOL(block_probabilities)
#define form_matrices MF_SYMBOL_AT(form_matrices, 32)
#define factor_matrices MF_SYMBOL_AT(factor_matrices, 32)
#define solve_matrices MF_SYMBOL_AT(solve_matrices, 32)
#define minimise_group MF_SYMBOL_AT(minimise_group, 32)

enum {
    GROUP = MF_VEC_BYTES / sizeof(float),
    LEAST_IN_GROUP = GROUP / 4 + 1, /* Fewer replicates are quicker one by one. */
    GROUP_BLOCK = 96, /* rows whose predictors stay in the first-level cache */
    GROUP_MEMORY = 8, /* steps that BFGS remembers */
};

typedef struct {
    mf_context *context;
    int64_t rows, width, outputs, order;
    const int32_t *y;

    /* The table, scaled once for all replicates, after a column of ones: [rows][width]. */
    bool has_table;
    double *z_64, *origin, *gain, longest_row;
    float *z_32;

    double *weight_64, total[GROUP]; /* [rows][GROUP], and their sums */
    float *weight_32;
    int32_t is_sound[GROUP]; /* all ones until a replicate is given up */
    double *mean, *variance; /* [width][GROUP] of each replicate's scaled columns */

    double *ridge;           /* [width][GROUP] */
    double *beta, *gradient; /* The gradient leaves the penalty out. */
    float *last_step;        /* The answer is `beta` plus this. */
    bool has_gradient, has_matrices;

    /* The loss's second derivatives for each pair of outputs: each replicate's own, as
     * [pairs][width][width][GROUP], or their mean, as [pairs][width][width padded to GROUP]. */
    bool is_pooled;
    bool has_pooled; /* That mean may be an earlier group's. */
    float *own_matrices, *pooled_matrices, *factors, *beta_at_matrices;

    float *slope, *previous_slope, *step, *moves, *turns; /* scratch */
    void *coefficients, *sums, *block, *weighted;
} group;

/* group.c. The group has no rows if it does not suit the problem. */
group take_group(arena *scratch, const mf_table *table, const mf_penalty_path *path);
/* Fit up to GROUP replicates from `first`, and return a bit for each that is done. */
uint32_t fit_group(group *g, const mf_table *table, const mf_penalty_path *path,
                   const mf_linear_fits *fits, int64_t first);

/* group_rows.c, in both precisions. Lanes past the end of the batch repeat the last replicate. */
void load_weights_64(group *g, const mf_table *table, int64_t first);
void load_weights_32(group *g, const mf_table *table, int64_t first);
void gradient_64(group *g);
void gradient_32(group *g);
/* Write [rows][outputs][GROUP] to `block`, for some rows from `top`. */
void block_probabilities(const group *g, const real *beta, int64_t top, int64_t rows);

/* group_matrices.c. A replicate whose penalised matrix has a small pivot is given up. */
void form_matrices(group *g, bool pooled);
void factor_matrices(group *g);
void solve_matrices(const group *g, float *vector);

/* group_newton.c. With `is_exact`, the gradient ends in float64, and each replicate's own matrix
 * must show that its minimum is unique. */
void minimise_group(group *g, double tolerance, bool is_exact);

/* The ridge shrinks each class toward the mean of all, so it ties the outputs by this factor. */
INLINE double ridge_coupling(const group *g) {
    return g->outputs > 1 ? 1 / (double)(g->outputs + 1) : 0;
}

INLINE vec narrowed(const double *values) {
    vec narrow;
    for (int lane = 0; lane < LANES; lane++) narrow[lane] = (float)values[lane];
    return narrow;
}

#endif
