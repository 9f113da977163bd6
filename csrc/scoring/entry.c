#include <math.h>

#include "scoring/kernels.h"

static mf_error check_scores(const mf_scores *scores) {
    if (!scores || !scores->values || scores->classes < 1 || scores->classes > INT16_MAX)
        return MF_BAD_ARGUMENT;
    return mf_check_extents(scores->batch, scores->rows, scores->classes, 1);
}

/* Checks the truth, and describes it as a table without columns. */
static mf_error as_table(const mf_scores *scores, mf_table *table) {
    MF_TRY(check_scores(scores));
    *table = (mf_table){.batch = scores->batch, .rows = scores->rows, .classes = scores->classes,
                        .y_batched = scores->truth_batched, .x = scores->values,
                        .y = scores->truth};
    return mf_check_table(table);
}

mf_error mf_check_decision(const mf_decision *decision, int32_t classes) {
    if (!decision || !(decision->reject >= 0 && decision->reject <= 1)) return MF_BAD_ARGUMENT;
    for (int64_t i = 0; decision->costs && i < (int64_t)classes * classes; i++)
        if (!(decision->costs[i] >= 0 && decision->costs[i] < INFINITY)) return MF_BAD_ARGUMENT;
    return MF_OK;
}

mf_error mf_classify(mf_context *context, const mf_scores *log_density, const double *log_prior,
                     const mf_decision *decision, int16_t *predicted, double *log_posterior) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(check_scores(log_density));
    MF_TRY(mf_check_decision(decision, log_density->classes));
    if (!log_prior || !predicted) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, classify, f64)(context, log_density, log_prior, decision, predicted,
                                         log_posterior);
}

mf_error mf_posterior_losses(mf_context *context, const mf_scores *log_posterior, int32_t brier,
                             double *losses) {
    mf_isa isa;
    mf_table table;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(as_table(log_posterior, &table));
    if (!losses) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, posterior_losses, f64)(context, log_posterior, &table, brier, losses);
}

mf_error mf_misranked(mf_context *context, const mf_scores *log_posterior, int64_t weightings,
                      const double *weights, const uint8_t *counts, double *shares) {
    mf_isa isa;
    mf_table table;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(as_table(log_posterior, &table));
    MF_TRY(mf_check_extents(table.batch, weightings, table.rows, 1));
    if (!shares || weightings < 1) return MF_BAD_ARGUMENT;
    table.batch *= weightings;
    table.weights = weights;
    table.counts = counts;
    return MF_SELECT(isa, misranked, f64)(context, log_posterior, &table, weightings, shares);
}

mf_error mf_row_totals(mf_context *context, int64_t batch, int64_t rows, const double *values,
                       const double *weights, const uint8_t *counts, double *totals) {
    mf_isa isa;
    const mf_table table = {
        .batch = batch, .rows = rows, .x = values, .weights = weights, .counts = counts};
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(mf_check_table(&table));
    if (!values || !totals) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, row_totals, f64)(context, &table, values, totals);
}

mf_error mf_count_answers(mf_context *context, int64_t batch, int64_t rows, int32_t classes,
                          const int16_t *predicted, const uint8_t *counts, uint32_t *votes) {
    mf_isa isa;
    const mf_table table = {.batch = batch, .rows = rows, .classes = classes, .counts = counts};
    MF_TRY(mf_check_context(context, &isa));
    if (!predicted || !counts || !votes || classes < 1 || classes > INT16_MAX)
        return MF_BAD_ARGUMENT;
    MF_TRY(mf_check_extents(batch, rows, classes, 1));
    return MF_SELECT(isa, count_answers, f64)(context, &table, predicted, votes);
}
