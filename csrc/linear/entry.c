#include <math.h>

#include "linear/linear.h"

mf_error mf_fit_linear(mf_context *context, const mf_table *table, const double *targets,
                       const mf_penalty_path *path, const mf_linear_fits *fits) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(mf_check_table(table));
    if (!path || !path->penalty || !fits || (table->classes == 0 && !targets))
        return MF_BAD_ARGUMENT;
    if (!fits->coef || !fits->intercept || !fits->penalty || !fits->status) return MF_BAD_ARGUMENT;
    if (!(path->l1_ratio >= 0 && path->l1_ratio <= 1 && path->tolerance > 0))
        return MF_BAD_ARGUMENT;
    MF_TRY(mf_check_extents(table->batch, path->steps, table->classes, table->columns + 1));
    for (int64_t i = 0; i < table->batch * path->steps; i++)
        if (!(path->penalty[i] >= 0 && path->penalty[i] < INFINITY)) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, fit_linear, f64)(context, table, targets, path, fits);
}
