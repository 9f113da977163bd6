#include "gaussian/kernels.h"
#include "scoring/kernels.h"

static mf_error check_sizes(int64_t batch, int64_t height, int64_t columns, int32_t classes,
                            int32_t matrices) {
    if (classes < 1 || classes > INT16_MAX || (matrices != 1 && matrices != classes))
        return MF_BAD_ARGUMENT;
    return mf_check_extents(batch, classes, height, columns);
}

static mf_error check_moments(const mf_moments *m, bool square) {
    if (!m || !m->count || !m->mean || !m->scatter || !m->status) return MF_BAD_ARGUMENT;
    return check_sizes(m->batch, square ? m->columns : 1, m->columns, m->classes, m->matrices);
}

static mf_error check_gaussians(const mf_gaussians *g) {
    if (!g || !g->count || !g->mean || !g->whitener || !g->log_det || !g->floor || !g->used ||
        !g->status)
        return MF_BAD_ARGUMENT;
    return check_sizes(g->batch, g->columns, g->columns, g->classes, g->matrices);
}

static bool within(const double *values, int64_t count, double most) {
    for (int64_t i = 0; values && i < count; i++)
        if (!(values[i] >= 0 && values[i] <= most)) return false;
    return true;
}

static mf_error check_rule(const mf_covariance_rule *rule, int64_t batch, int32_t matrices) {
    const bool valid =
        rule && within(&rule->ddof, 1, INT32_MAX) && within(rule->pooling, batch, 1) &&
        within(rule->shrinkage, batch * matrices, 1) && within(rule->dimensions, batch, INT32_MAX);
    return valid ? MF_OK : MF_BAD_ARGUMENT;
}

static mf_error fill_moments(mf_context *context, const mf_table *table, const mf_moments *moments,
                             bool square) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(mf_check_table(table));
    MF_TRY(check_moments(moments, square));
    if (moments->batch != table->batch || moments->columns != table->columns ||
        moments->classes != larger(table->classes, 1))
        return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, weighted_moments, f64)(context, table, !square, moments);
}

mf_error mf_weighted_moments(mf_context *context, const mf_table *table,
                             const mf_moments *moments) {
    return fill_moments(context, table, moments, true);
}

mf_error mf_column_moments(mf_context *context, const mf_table *table, const mf_moments *moments) {
    return fill_moments(context, table, moments, false);
}

mf_error mf_known_centres(mf_context *context, const mf_table *columns, const int32_t *order,
                          double *centres) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(mf_check_table(columns));
    if (!centres || columns->x_batched) return MF_BAD_ARGUMENT;
    for (int64_t i = 0; order && i < columns->rows * columns->columns; i++)
        if (order[i] < 0 || order[i] >= columns->rows) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, known_centres, f64)(context, columns, order, centres);
}

mf_error mf_best_columns(mf_context *context, const mf_table *table, int64_t count,
                         int32_t *chosen) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(mf_check_table(table));
    MF_TRY(check_sizes(table->batch, 1, table->columns, table->classes, 1));
    if (!chosen || count < 0 || count > table->columns) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, best_columns, f64)(context, table, count, chosen);
}

mf_error mf_fit_gaussians(mf_context *context, const mf_moments *moments,
                          const mf_covariance_rule *rule, const mf_gaussians *gaussians) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(check_moments(moments, true));
    MF_TRY(check_gaussians(gaussians));
    MF_TRY(check_rule(rule, moments->batch, moments->matrices));
    if (gaussians->batch != moments->batch || gaussians->columns != moments->columns ||
        gaussians->classes != moments->classes || gaussians->matrices != moments->matrices)
        return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, fit_gaussians, f64)(context, moments, rule, gaussians);
}

static mf_error score(mf_context *context, const mf_gaussians *gaussians, const mf_table *rows,
                      const score_request *request) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(check_gaussians(gaussians));
    if (!rows || !request->scores) return MF_BAD_ARGUMENT;
    mf_table unlabelled = *rows;
    unlabelled.classes = 0;
    MF_TRY(mf_check_table(&unlabelled));
    MF_TRY(mf_check_extents(rows->batch, rows->rows, gaussians->classes, 1));
    if (rows->batch != gaussians->batch || rows->columns != gaussians->columns)
        return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, score_gaussians, f64)(context, gaussians, &unlabelled, request);
}

mf_error mf_discriminant_scores(mf_context *context, const mf_gaussians *gaussians,
                                const mf_table *rows, double *scores) {
    return score(context, gaussians, rows, &(score_request){.scores = scores});
}

mf_error mf_squared_distances(mf_context *context, const mf_gaussians *gaussians,
                              const mf_table *rows, double *distances) {
    return score(context, gaussians, rows,
                 &(score_request){.distances = true, .scores = distances});
}

mf_error mf_refit_discriminants_with(mf_context *context, const mf_table *table, int32_t matrices,
                                     const mf_covariance_rule *rule, const double *priors,
                                     int32_t held_out_only, const mf_refit_options *options,
                                     int16_t *predicted, double *scores, int32_t *status) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(mf_check_table(table));
    MF_TRY(check_sizes(table->batch, table->columns, table->columns, table->classes, matrices));
    MF_TRY(check_rule(rule, table->batch, matrices));
    if (!predicted || !status || !within(priors, table->classes, 1e300)) return MF_BAD_ARGUMENT;
    if (!options || (uint32_t)options->estimator > MF_SHRINK_OAS) return MF_BAD_ARGUMENT;
    if (options->diagonal && options->estimator != MF_SHRINK_FIXED) return MF_BAD_ARGUMENT;
    MF_TRY(mf_check_decision(&options->decision, table->classes));
    const score_request request = {priors, held_out_only, false, predicted, scores, *options};
    return MF_SELECT(isa, refit_discriminants, f64)(context, table, matrices, rule, &request,
                                                    status);
}

mf_error mf_refit_discriminants(mf_context *context, const mf_table *table, int32_t matrices,
                                const mf_covariance_rule *rule, const double *priors,
                                int32_t held_out_only, int16_t *predicted, double *scores,
                                int32_t *status) {
    return mf_refit_discriminants_with(context, table, matrices, rule, priors, held_out_only,
                                       &(mf_refit_options){0}, predicted, scores, status);
}
