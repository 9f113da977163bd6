/* A pool of fits that advance together, one in each vector lane.
 *
 * A pool of width 1 would leave most lanes idle, so it puts consecutive rows in them instead.
 *
 * pool.c admits and retires fits, model.c calls the caller's function or formula.c, linearise.c
 * reduces the answers to a quadratic model of the cost, and search.c takes the steps. */
#ifndef MF_POOL_H
#define MF_POOL_H

#include "core/simd.h"

#define evaluate_model MF_SYMBOL(evaluate_model)
#define read_formula MF_SYMBOL(read_formula)
#define evaluate_formula MF_SYMBOL(evaluate_formula)
#define linearise MF_SYMBOL(linearise)
#define begin_search MF_SYMBOL(begin_search)
#define advance_search MF_SYMBOL(advance_search)
#define conclude_search MF_SYMBOL(conclude_search)

enum { RUNNING = -1, ROW_BLOCK = 64, FORMULA_BLOCK = 12 };
enum { ON_ROW = 1, ON_PARAMETERS = 2 };
static const double FIRST_DAMPING = 1e-3, ROOT_EPSILON = 0x1p-26;

/* Where entry (j, k <= j) of a symmetric matrix lies in its packed lower triangle. */
INLINE int64_t packed(int64_t j, int64_t k) { return j * (j + 1) / 2 + k; }

/* Parameters, and what is known there. Its vectors are consecutive, from `sums` on. */
typedef struct {
    struct point_sums {
        vec cost, rss;                      /* with and without the penalty */
        vec magnitude;                      /* the model's squared length, weighted as J is */
        vec psi_square, bend, bend_square;  /* a robust loss's slope and curvature, summed */
    } *sums;
    vec *params;      /* [n] */
    vec *gram;        /* packed, of order n + 1: the curvature, with half the gradient as row n */
    vec *information; /* what the covariance inverts: `gram` itself, unless the loss is robust */
} point;

/* LANES fits. Its vectors are consecutive, from `state` on, so that a fit can change lanes. */
typedef struct {
    struct search_state {
        vec damping, increase, predicted, iterations;
        vec total_weight, observations;
    } *state;
    vec *start, *trial, *nudge; /* [n] each; `nudge` is the step of a forward difference */
    point best;
} group;

/* The model's answers. The entries of consecutive slots are adjacent. */
typedef struct {
    double *values, *jacobian;
    int64_t value_step, row_step, column_step; /* between rows of each, and between parameters */
} answers;

typedef struct {
    const mf_problems *problems;
    int64_t n, width, running; /* the running fits are in slots 0 .. running - 1 */
    int64_t point_size, group_size;
    bool robust;
    vec *groups;
    int64_t *problem;                           /* [width] */
    double *weights, *observed, *inverse_sigma; /* [rows][width] each, or null */

    /* What passes to and from the model. */
    int64_t *asked;
    double *params, *outputs, *singles;
    answers found;
    vec *nodes;       /* [nodes][2][FORMULA_BLOCK] a formula's values, and its result's slopes */
    uint8_t *depends; /* [nodes] ON_ROW, ON_PARAMETERS, both or neither */

    /* Working memory for one group at a time. */
    point tried;
    vec *units, *extra, *step, *factor, *inverse;
    double *plain, *weighted, *products;
} pool;

INLINE point point_at(const pool *p, vec *at) {
    vec *params = at + sizeof(struct point_sums) / sizeof(vec), *gram = params + p->n;
    return (point){(struct point_sums *)at, params, gram,
                   p->robust ? gram + packed(p->n, p->n) : gram};
}

/* The group that holds a slot. */
INLINE group group_of(const pool *p, int64_t slot) {
    vec *at = p->groups + slot / LANES * p->group_size;
    vec *start = at + sizeof(struct search_state) / sizeof(vec);
    return (group){(struct search_state *)at, start, start + p->n, start + 2 * p->n,
                   point_at(p, start + 3 * p->n)};
}

INLINE double lower_bound(const pool *p, int64_t j) {
    return p->problems->lower ? p->problems->lower[j] : -INFINITY;
}
INLINE double upper_bound(const pool *p, int64_t j) {
    return p->problems->upper ? p->problems->upper[j] : INFINITY;
}
/* NaN stays NaN. */
INLINE vec within(const pool *p, int64_t j, vec value) {
    return vec_min(splat(upper_bound(p, j)), vec_max(splat(lower_bound(p, j)), value));
}
INLINE mask is_finite(vec value) { return vec_abs(value) < INFINITY; }
INLINE vec only(mask where, vec value) { return (vec)(where & (mask)value); }

/* Fill `found` at every running fit's trial. False if the model asks to stop. */
bool evaluate_model(pool *p);

/* Fill `depends`. */
void read_formula(const pool *p);
/* Answer as an `mf_batch_residual_fn` would. */
void evaluate_formula(const pool *p, int64_t columns, double *jacobian);

/* Fill `tried` for the group from slot `first`. Its cost is NaN unless all is finite. */
void linearise(const pool *p, int64_t first);

/* Start a problem in a slot. False if its start is not finite. */
bool begin_search(const pool *p, int64_t slot, const double *start);

/* Judge `tried`, and choose the next trials. Returns each lane's status, or RUNNING. */
mask advance_search(const pool *p, const group *g);

/* Leave the covariances in `factor`, packed. Returns the lanes whose data determine them. */
mask conclude_search(const pool *p, const group *g);

#endif
