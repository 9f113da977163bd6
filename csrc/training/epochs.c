/* Runs any solver epoch by epoch: the record of losses, the best point and the stopping rule. */
#include "training/fit.h"

/* Weight elimination whose strength follows the accuracy and whose scale follows the weights. */
static void adapt_penalty(fit *f, double accuracy) {
    const mf_training *settings = f->settings;
    if (isnan(accuracy)) accuracy = measure(f, MF_ROLE_TRAINING, f->current.params, NULL).accuracy;
    f->outcome.elimination = settings->elimination * exp(-settings->adaptation * (1 - accuracy));
    double least = INFINITY;
    for (int64_t j = 0; j < f->length && settings->adaptive_scale; j++)
        if (f->is_weight[j] && f->is_free[j]) least = fmin(least, fabs(f->current.params[j]));
    f->outcome.elimination_scale = fmax(settings->elimination_scale, isinf(least) ? 0 : least);
    penalise(f, &f->current);
}

/* Returns false if a role that has rows has no finite loss. */
static bool close_epoch(fit *f, double *record) {
    const mf_training *settings = f->settings;
    const double *params = f->current.params;
    const score validation = measure(f, MF_ROLE_VALIDATION, params, NULL);
    const double losses[ROLES] = {f->current.loss, validation.loss,
                                  measure(f, MF_ROLE_TEST, params, NULL).loss};
    if (record) memcpy(record, losses, sizeof losses);
    const bool adapts = settings->adaptation > 0 || settings->adaptive_scale;
    if (adapts) adapt_penalty(f, validation.accuracy);

    /* Objectives under different penalties cannot be compared, so there the latest is kept. */
    const bool validates = f->has_rows[MF_ROLE_VALIDATION] && settings->max_failures > 0;
    const double value = validates ? validation.loss : f->current.objective;
    if (value < f->best_score || (!validates && (adapts || f->solver == MF_SOLVER_BAYES))) {
        memcpy(f->best, params, (size_t)f->length * sizeof *params);
        memcpy(f->outcome.losses, losses, sizeof losses);
        f->outcome.objective = f->current.objective;
        f->outcome.best_epoch = f->outcome.epochs;
        f->best_score = value;
        f->failures = 0;
    } else if (validates && value > f->best_score) {
        f->failures++;
    }
    bool finite = isfinite(f->current.objective + f->current.gradient_norm);
    for (int role = 0; role < ROLES; role++) finite &= !f->has_rows[role] || isfinite(losses[role]);
    return finite;
}

static mf_stop verdict(const fit *f) {
    const mf_training *settings = f->settings;
    if (f->current.loss <= settings->goal) return MF_STOP_GOAL;
    if (f->current.gradient_norm <= settings->min_gradient) return MF_STOP_MIN_GRADIENT;
    if (f->damping > settings->max_damping) return MF_STOP_MAX_DAMPING;
    if (f->failures >= larger(settings->max_failures, 1)) return MF_STOP_VALIDATION;
    if (f->stalls >= settings->patience) return MF_STOP_TOLERANCE;
    if (f->outcome.epochs >= settings->max_epochs) return MF_STOP_MAX_EPOCHS;
    return MF_STOP_NONE;
}

void run_fit(fit *f, double *history, int64_t history_length) {
    mf_network_outcome *outcome = &f->outcome;
    f->best_score = INFINITY;
    f->failures = f->stalls = 0;
    measure_point(f, &f->current);
    bool finite = close_epoch(f, history_length ? history : NULL);
    begin_steps(f);
    while (finite && !(outcome->stop = verdict(f)) && !cancelled(f->context)) {
        if (!take_step(f)) continue;
        const int64_t epoch = ++outcome->epochs;
        finite = close_epoch(f, epoch < history_length ? history + epoch * ROLES : NULL);
    }
    if (!finite) outcome->status = MF_NONFINITE;
    else if (outcome->stop == MF_STOP_MAX_EPOCHS) outcome->status = MF_UNCONVERGED;
}
