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

mf_error mf_linear_losses(mf_context *context, const mf_table *table, const double *targets,
                          int64_t steps, const double *coef, const double *intercept,
                          double *losses) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(mf_check_table(table));
    if (!coef || !intercept || !losses || (table->classes == 0 && !targets)) return MF_BAD_ARGUMENT;
    MF_TRY(mf_check_extents(table->batch, steps, table->classes, table->columns + 1));
    return MF_SELECT(isa, linear_losses, f64)(context, table, targets, steps, coef, intercept,
                                              losses);
}

mf_error mf_fit_pls(mf_context *context, const mf_table *table, const mf_pls_settings *settings,
                    const mf_pls_components *out) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(mf_check_table(table));
    if (!settings || !settings->targets || !out || (out->directions && (!out->mean || !out->gain)))
        return MF_BAD_ARGUMENT;
    if (!out->target_mean || !out->target_gain || !out->mix || !out->scores || !out->effects)
        return MF_BAD_ARGUMENT;
    const int64_t targets = settings->target_columns, components = settings->components;
    MF_TRY(mf_check_extents(table->batch, components, targets, table->rows + table->columns));
    if (!out->status || targets < 1 || components < 1) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, fit_pls, f64)(context, table, settings, out);
}

mf_error mf_row_products(mf_context *context, const mf_table *table, const double *gain,
                         double *products) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(mf_check_table(table));
    MF_TRY(mf_check_extents(table->batch, table->rows, table->rows, 1));
    if (!gain || !products) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, row_products, f64)(context, table, gain, products);
}

mf_error mf_leading_eigenvectors(mf_context *context, int64_t batch, int64_t order, int64_t count,
                                 const double *matrices, double *values, double *vectors) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(mf_check_extents(batch, order, order, count));
    if (!matrices || !values || !vectors || count > order) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, leading_eigenvectors, f64)(context, batch, order, count, matrices, values,
                                                     vectors);
}
