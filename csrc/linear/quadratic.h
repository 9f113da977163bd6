/* Newton's quadratic model of a loss, with an elastic net's penalty, and its minimum. */
#ifndef MF_LINEAR_QUADRATIC_H
#define MF_LINEAR_QUADRATIC_H

#include "dense/dense.h"

#define take_quadratic MF_SYMBOL(take_quadratic)
#define factor_support MF_SYMBOL(factor_support)
#define solve_support MF_SYMBOL(solve_support)
#define minimise_with_lasso MF_SYMBOL(minimise_with_lasso)

typedef struct {
    int64_t order, ld;
    double *hessian;       /* [order][ld] of the loss alone */
    double *ridge, *lasso; /* [order] each coefficient's penalties */
    bool *is_free;         /* [order] the others stay at zero */
    double *beta, *slope;  /* [order] for the lasso: the coefficients, and the model's gradient */

    bool is_factored;   /* The caller clears this on changing the matrix or the ridge. */
    int32_t *support;   /* the coefficients that the factor covers */
    int64_t size, rank; /* of the factor */
    bool is_inverted, *is_missing;
    double *factor, *inverse, *right, *half, *move;
} quadratic;

quadratic take_quadratic(arena *scratch, int64_t most_order);
/* Factor the penalised matrix on the free coefficients, less those that the lasso holds at zero. */
void factor_support(quadratic *q, double damping, double least_pivot);
/* Overwrite vector[order] with the factored matrix's inverse times it; zero off the support. */
void solve_support(const quadratic *q, double *vector);
/* Move `beta` to the penalised minimum, keeping `slope` up to date. */
void minimise_with_lasso(const mf_context *context, quadratic *q);

#endif
