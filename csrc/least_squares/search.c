/* Levenberg-Marquardt over a callback. The JAX twin, nonlinear_search.py, explains the rules. */
#include <float.h>

#include "core/damping.h"
#include "least_squares/least_squares.h"
#include "least_squares/normal_equations.h"
#include "training/elimination.h"

enum { RUNNING = -1 };
static const double FIRST_DAMPING = 1e-3, CAUTION = 1e4;
/* DBL_EPSILON to the powers -0.75 and 0.5. */
static const double MOST_CAUTION = 0x1p39, ROOT_EPSILON = 0x1p-26;

typedef struct {
    double *params, *gram;
    double cost, rss, total_weight;
} point;

typedef struct {
    const mf_problems *problems;
    normal_system system;
    double *residuals, *jacobian, *inverse, *start, *step;
    point best, trial;
} search;

static mf_error take_search(mf_context *context, const mf_problems *problems, search *s) {
    const int64_t n = problems->parameters;
    arena scratch = arena_open(context);
    *s = (search){.problems = problems, .system = take_normal_system(&scratch, n)};
    s->residuals = TAKE(&scratch, double, 1, problems->rows);
    s->jacobian = TAKE(&scratch, double, problems->rows, n);
    double **squares[] = {&s->inverse, &s->best.gram, &s->trial.gram};
    for (int i = 0; i < 3; i++) *squares[i] = TAKE(&scratch, double, n + 1, s->system.ld);
    double **vectors[] = {&s->start, &s->step, &s->best.params, &s->trial.params};
    for (int i = 0; i < 4; i++) *vectors[i] = TAKE(&scratch, double, 1, n);
    return arena_close(&scratch);
}

static double diagonal(const search *s, int64_t j) { return s->best.gram[j * s->system.ld + j]; }
static double slope(const search *s, int64_t j) {
    return s->best.gram[j * s->system.ld + s->system.n];
}

static double within(const mf_problems *problems, int64_t j, double value) {
    if (problems->lower && value < problems->lower[j]) return problems->lower[j];
    return problems->upper && value > problems->upper[j] ? problems->upper[j] : value;
}

/* Whether parameter j presses against a bound. */
static bool held(const search *s, int64_t j) {
    const double *lower = s->problems->lower, *upper = s->problems->upper;
    return (lower && s->best.params[j] <= lower[j] && slope(s, j) >= 0) ||
           (upper && s->best.params[j] >= upper[j] && slope(s, j) <= 0);
}

static void add_penalty(const search *s, const point *at) {
    const mf_problems *p = s->problems;
    const int64_t n = s->system.n, ld = s->system.ld;
    for (int64_t j = 0; j < n; j++) {
        const double scale = p->elimination_scale ? p->elimination_scale[j] : 1;
        const elimination_terms terms = eliminate(splat(at->params[j] / scale), 1);
        const double curvature = p->elimination[j] * terms.pull[0] / (2 * scale * scale);
        at->gram[j * ld + j] += curvature;
        at->gram[j * ld + n] += curvature * at->params[j];
        at->gram[n * ld + n] += p->elimination[j] * terms.cost[0];
    }
}

/* Fill in the trial point, whose cost is NaN unless all is finite. False if told to stop. */
static bool evaluate(search *s, int64_t b) {
    const mf_problems *p = s->problems;
    point *at = &s->trial;
    at->cost = NAN;
    for (int64_t j = 0; j < p->parameters; j++)
        if (!isfinite(at->params[j])) return true;
    if (p->residual(p->user, b, at->params, s->residuals, s->jacobian)) return false;
    at->total_weight = residual_gram(&s->system, p->rows, s->jacobian, s->residuals,
                                     p->weights ? p->weights + b * p->rows : NULL,
                                     p->counts ? p->counts + b * p->rows : NULL, at->gram);
    const double *corner = at->gram + p->parameters * (s->system.ld + 1);
    at->rss = *corner;
    if (p->elimination) add_penalty(s, at);
    if (gram_is_finite(&s->system, at->gram)) at->cost = *corner;
    return true;
}

/* Set the next trial, and return its predicted decrease. */
static double plan(search *s, double damping) {
    const normal_system *system = &s->system;
    for (int64_t j = 0; j < system->n; j++) {
        const double unit = !held(s, j) && diagonal(s, j) > 0 ? 1 / sqrt(diagonal(s, j)) : 0;
        const double size = fmax(fabs(s->best.params[j]), fabs(s->start[j]));
        const double caution =
            size > 0 ? CAUTION * s->best.cost * (unit / size) * (unit / size) : 1;
        system->units[j] = unit;
        system->extra[j] = damping * (caution > MOST_CAUTION ? MOST_CAUTION : fmax(caution, 1));
    }
    const double predicted = damped_step(system, s->best.gram, s->step);
    for (int64_t j = 0; j < system->n; j++)
        s->trial.params[j] =
            isnan(predicted) ? NAN : within(s->problems, j, s->best.params[j] + s->step[j]);
    return predicted;
}

static int32_t verdict(search *s, bool accepted, double last_predicted, double predicted) {
    const normal_system *system = &s->system;
    const double cost = s->best.cost;
    double signal = 0, steepest = 0;
    for (int64_t j = 0; j < system->n; j++) {
        const double scaled = slope(s, j) * system->units[j];
        signal += diagonal(s, j) * s->best.params[j] * s->best.params[j];
        steepest = scaled * scaled > steepest ? scaled * scaled : steepest;
        system->extra[j] = 4 * DBL_EPSILON;
    }
    const double rounding = accepted ? 0 : 4 * DBL_EPSILON * sqrt(cost) * sqrt(signal);
    const double enough = s->problems->tolerance * cost + rounding;
    /* The undamped step gains more than the damped one, so it is seldom worth solving for. */
    if (!(predicted > enough) && damped_step(system, s->best.gram, s->step) <= enough) return 0;
    if (accepted || !(last_predicted <= DBL_EPSILON * cost)) return RUNNING;
    return steepest <= ROOT_EPSILON * (cost + DBL_EPSILON * signal) ? 0 : MF_UNCONVERGED;
}

static mf_error minimise(const mf_context *context, search *s, int64_t b, int32_t *iterations,
                         int32_t *status) {
    const mf_problems *p = s->problems;
    const double *start = p->start + (p->start_batched ? b * p->parameters : 0);
    for (int64_t j = 0; j < p->parameters; j++)
        s->trial.params[j] = s->start[j] = within(p, j, start[j]);
    s->best.cost = INFINITY;
    double damping = FIRST_DAMPING, increase = 2, predicted = INFINITY;
    for (*iterations = 1;; ++*iterations) {
        if (cancelled(context) || !evaluate(s, b)) return MF_CANCELLED;
        const double fall = s->best.cost - s->trial.cost, last_predicted = predicted;
        const bool accepted = fall > 0;
        if (accepted) {
            const point spare = s->best;
            s->best = s->trial;
            s->trial = spare;
        }
        *status = isinf(s->best.cost) ? MF_NONFINITE : s->best.total_weight ? RUNNING : MF_NO_ROWS;
        if (*status != RUNNING) return MF_OK;
        const double surplus = *iterations == 1 ? 0 : 2 * fall / predicted - 1;
        const double decrease = fmax(0.1, 1 - surplus * surplus * surplus);
        damping = next_damping(damping, accepted, decrease, increase);
        increase = accepted ? 2 : 2 * increase;
        predicted = plan(s, damping);
        *status = verdict(s, accepted, last_predicted, predicted);
        if (*status == RUNNING && *iterations == p->max_iterations) *status = MF_UNCONVERGED;
        if (*status != RUNNING) return MF_OK;
    }
}

/* Leave the inverse of the scaled curvature in `factor`. False if rounding would dominate it. */
static bool invert_curvature(const search *s) {
    const normal_system *system = &s->system;
    const int64_t n = system->n, ld = system->ld;
    for (int64_t j = 0; j < n; j++) {
        if (!held(s, j) && !(diagonal(s, j) > 0)) return false;
        system->extra[j] = 0;
    }
    if (!factor_scaled(system, s->best.gram)) return false;
    invert_upper_transposed(n, system->factor, ld, s->inverse, ld);
    product_upper(SET, n, n, n, transposed(s->inverse, ld), s->inverse, ld, system->factor, ld);
    for (int64_t j = 0; j < n; j++)
        if (!(system->factor[j * ld + j] * 64 * DBL_EPSILON < 1)) return false;
    return true;
}

static void write_covariance(const search *s, bool determined, double *covariance) {
    const int64_t n = s->system.n;
    const double *units = s->system.units, *inverse = s->system.factor;
    double spare = determined ? s->best.total_weight : 0;
    for (int64_t j = 0; determined && j < n; j++) spare -= !held(s, j);
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = i; j < n; j++)
            covariance[i * n + j] = covariance[j * n + i] =
                spare > 0
                    ? inverse[i * s->system.ld + j] * (s->best.rss / spare) * units[i] * units[j]
                    : NAN;
}

mf_error MF_SYMBOL(least_squares)(mf_context *context, const mf_problems *problems,
                                  const mf_solutions *out) {
    const int64_t n = problems->parameters;
    search s;
    MF_TRY(take_search(context, problems, &s));
    for (int64_t b = 0; b < problems->batch; b++) {
        int32_t iterations, status;
        MF_TRY(minimise(context, &s, b, &iterations, &status));
        const bool found = !(status & MF_FAILED), determined = found && invert_curvature(&s);
        out->status[b] = status | (found && !determined ? MF_SINGULAR : 0);
        for (int64_t j = 0; j < n; j++) out->params[b * n + j] = found ? s.best.params[j] : NAN;
        if (out->covariance) write_covariance(&s, determined, out->covariance + b * n * n);
        if (out->rss) out->rss[b] = found ? s.best.rss : NAN;
        if (out->iterations) out->iterations[b] = iterations;
    }
    return MF_OK;
}
