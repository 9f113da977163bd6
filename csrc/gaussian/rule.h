/* What the covariance rule knows of a tile, which the estimates of shrinkage also need. */
#ifndef MF_GAUSSIAN_RULE_H
#define MF_GAUSSIAN_RULE_H

#include <float.h>

#include "gaussian/stages.h"

#ifndef estimate_shrinkage
#define estimate_shrinkage MF_SYMBOL(estimate_shrinkage_in_lanes)
#endif

typedef struct {
    int64_t p, step, size; /* the columns, and `row_step` and `matrix_size` */
    const vec *pooled;    /* [p][p] scatter */
    vec *variance;        /* [p] total; 1 where the columns are not to be rescaled */
    vec *varying;         /* [p] 1 / sd, or 0 for a constant column */
    vec *scale;           /* [p] the same, and 0 for a column dropped as redundant too */
    vec *overall, *spare; /* [p] */
    vec *diagonal;        /* [p] of the covariance being whitened */
    vec *precision;       /* [p] the square of the units in which the rule shrinks */
    vec *shrinkage;       /* [matrices] */
    vec rows, freedom, dimensions, pooling;
    vec prior_rows; /* the weight of the regularising prior; 0 for the textbook rule */
} problem;

INLINE vec ratio_or_zero(vec a, vec b) { return choose(b > 0, a / b, splat(0)); }

/* A column whose spread is this small beside its mean holds nothing but rounding. */
static const double ROUNDING = 4 * DBL_EPSILON;

/* Summed as differences from a class mean, so that a constant column's is exact. */
INLINE vec overall_mean(const tile *t, int64_t j, vec row_share) {
    const vec *count = (const vec *)t->count, *mean = (const vec *)t->mean + j;
    vec origin = {0}, sum = {0};
    for (int64_t k = 0; k < t->classes; k++)
        origin = choose(count[k] > 0, mean[k * t->columns], origin);
    for (int64_t k = 0; k < t->classes; k++) sum += count[k] * (mean[k * t->columns] - origin);
    return origin + sum * row_share;
}

/* Fills `s->shrinkage` with Ledoit and Wolf's intensity, or oracle approximating shrinkage. */
void estimate_shrinkage(const mf_covariance_rule *rule, const rule_work *work, const tile *t,
                        const problem *s);

#endif
