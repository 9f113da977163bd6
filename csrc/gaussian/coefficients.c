/* From whiteners to the coefficients of the scores. one_lane.c builds it again at a width of one.
 */
#include "core/elementary.h"
#include "gaussian/stages.h"

#ifndef prepare_scores
#define prepare_scores prepare_scores_in_lanes
#endif

static void times_lower(const tile *t, const vec *w, const vec *x, vec *restrict out) {
    const int64_t p = t->columns;
    if (t->diagonal)
        for (int64_t i = 0; i < p; i++) out[i] = w[i] * x[i];
    else
        for (int64_t i = 0; i < p; i++) out[i] = inner_product(i + 1, w + i * p, x, NULL);
}

/* The log ratio of class k's density to class 0's, in which the quadratic terms cancel. */
static vec linear_score(const tile *t, int64_t k, const score_work *work) {
    const int64_t p = t->columns;
    const vec *w = (const vec *)t->whitener, *base = (const vec *)t->mean, *mean = base + k * p;
    vec *restrict spare = (vec *)work->spare, *whitened = (vec *)work->shift, constant = {0};
    for (int64_t j = 0; j < p; j++) spare[j] = mean[j] - base[j];
    times_lower(t, w, spare, whitened);
    for (int64_t i = 0; i < p; i++, w += row_step(t)) {
        spare[i] = splat(0);
        for (int64_t j = row_start(t, i); j <= i; j++) spare[j] += w[j] * whitened[i];
    }
    for (int64_t j = 0; j < p; j++) {
        ((vec *)work->slope)[j * t->classes + k] = spare[j];
        constant -= spare[j] * (mean[j] + base[j]) / 2;
    }
    return constant;
}

void prepare_scores(const tile *t, const score_request *request, const score_work *work) {
    const int64_t p = t->columns;
    /* If only absent classes have a prior above 0, the training shares stand in. */
    mask by_priors = {0};
    for (int64_t k = 0; request->priors && k < t->classes; k++)
        if (request->priors[k] > 0) by_priors |= ((const vec *)t->count)[k] > 0;
    for (int64_t k = 0; k < t->classes; k++) {
        const int64_t matrix = smaller(k, t->matrices - 1);
        const vec count = ((const vec *)t->count)[k];
        vec constant = ((const vec *)t->log_det)[matrix] / -2;
        if (t->matrices > 1 || request->distances)
            times_lower(t, (const vec *)t->whitener + matrix * matrix_size(t),
                        (const vec *)t->mean + k * p, (vec *)work->shift + k * p);
        else constant = k > 0 ? linear_score(t, k, work) : splat(0);
        constant = choose(count > 0, constant, splat(-INFINITY));
        for (int lane = 0; lane < LANES; lane++)
            if (t->status[lane] & MF_FAILED) constant[lane] = NAN;
        ((vec *)work->constant)[k] = constant;
        if (!request->predicted) continue;
        const vec given = splat(request->priors ? request->priors[k] : 0);
        ((vec *)work->log_prior)[k] = vec_log(choose(by_priors & (count > 0), given, count));
    }
}
