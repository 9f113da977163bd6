/* Newton's method for one penalty, which reuses its matrix while that still serves. */
#ifndef MF_LINEAR_NEWTON_H
#define MF_LINEAR_NEWTON_H

#include "linear/design.h"
#include "linear/quadratic.h"

#define take_newton MF_SYMBOL(take_newton)
#define restart MF_SYMBOL(restart)
#define drop_dependent_columns MF_SYMBOL(drop_dependent_columns)
#define minimise MF_SYMBOL(minimise)

typedef struct {
    mf_context *context;
    design rows;
    quadratic model;
    bool standardize;
    double tolerance, ridge, lasso;
    double *beta, *gradient; /* The gradient leaves the penalty out. */
    bool *is_used;           /* [width] false for a constant or dependent column */

    /* The model covers a working set of columns: all of them, except for a lasso on many. */
    int32_t *columns;
    int64_t count, most_columns;
    bool has_hessian;
    double *excess; /* [width] of each column's gradient over the lasso */

    double *step, *previous_beta, *previous_gradient;
    double *moves, *turns; /* BFGS's latest changes in the coefficients and in the gradient */
    int64_t remembered;
} newton;

typedef enum { CONVERGED, UNCONVERGED, UNBOUNDED } ending;

newton take_newton(arena *scratch, const mf_table *table, int64_t width, bool only_lasso);
/* Begin at coefficients [outputs][width] in the table's units, or if null at the null model. */
void restart(newton *n, const double *start);
/* At the null model, stop using columns that depend on earlier ones, as R's lm does. */
void drop_dependent_columns(newton *n);
/* The answer is `beta` plus `step`, which is too short to be worth evaluating. UNBOUNDED means that
 * a pivot fell to a positive `least_pivot`, or that no penalty restrains separated classes. */
ending minimise(newton *n, double ridge, double lasso, double least_pivot);

#endif
