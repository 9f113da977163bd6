/* Levenberg-Marquardt, a fit to a lane. The JAX twin, nonlinear_search.py, explains the rules. */
#include <float.h>

#include "core/damping.h"
#include "dense/dense.h"
#include "least_squares/pool.h"

/* Past this order, a blocked factorisation of each lane in turn is the quicker. */
enum { LARGE_ORDER = 48 };

static const double CAUTION = 1e4, MOST_CAUTION = 0x1p39; /* DBL_EPSILON to the power -0.75 */

INLINE mask with_code(mask where, sint code, mask otherwise) {
    return (where & code) | (~where & otherwise);
}

/* The lanes in which parameter j presses against a bound. */
INLINE mask held(const pool *p, const point *at, int64_t j) {
    const vec slope = at->gram[packed(p->n, j)];
    return ((at->params[j] <= lower_bound(p, j)) & (slope >= 0)) |
           ((at->params[j] >= upper_bound(p, j)) & (slope <= 0));
}

/* Set the units that bring the diagonal to 1. A unit of 0 holds its parameter still. */
static void set_units(const pool *p, const point *at, const vec *matrix) {
    for (int64_t j = 0; j < p->n; j++) {
        const vec diagonal = matrix[packed(j, j)];
        p->units[j] = only(~held(p, at, j) & (diagonal > 0), 1 / vec_sqrt(diagonal));
    }
}

static void factor_lane(const pool *p, const vec *matrix, int64_t lane) {
    const int64_t n = p->n, ld = padded(n + 1);
    double *upper = p->products;
    memset(upper, 0, (size_t)(n * ld) * sizeof *upper);
    for (int64_t j = 0; j < n; j++) {
        for (int64_t k = 0; k < j; k++)
            upper[k * ld + j] = matrix[packed(j, k)][lane] * p->units[j][lane] * p->units[k][lane];
        upper[j * ld + j] = 1 + p->extra[j][lane];
    }
    const bool positive = cholesky(n, n, upper, ld, 0) == n;
    for (int64_t j = 0; j < n; j++) {
        const double per_root = upper[j * ld + j] = positive ? 1 / upper[j * ld + j] : NAN;
        for (int64_t k = 0; k < j; k++)
            p->factor[packed(j, k)][lane] = upper[k * ld + j] * upper[k * ld + k];
        p->factor[packed(j, j)][lane] = per_root * per_root;
    }
}

/* Factor the scaled matrix plus diag(extra) as L D L', with 1 / D on the diagonal. That is NaN in
 * a lane whose matrix is not positive definite. */
static void factor_scaled(const pool *p, const vec *matrix) {
    if (p->n > LARGE_ORDER) {
        for (int64_t lane = 0; lane < smaller(LANES, p->width); lane++)
            factor_lane(p, matrix, lane);
        return;
    }
    for (int64_t j = 0; j < p->n; j++) {
        vec *row = p->factor + packed(j, 0), pivot = 1 + p->extra[j];
        for (int64_t k = 0; k < j; k++) {
            vec entry = matrix[packed(j, k)] * p->units[j] * p->units[k];
            for (int64_t i = 0; i < k; i++) entry -= row[i] * p->factor[packed(k, i)];
            row[k] = entry;
        }
        for (int64_t k = 0; k < j; k++) {
            const vec multiplier = row[k] * p->factor[packed(k, k)];
            pivot -= multiplier * row[k];
            row[k] = multiplier;
        }
        row[j] = choose(pivot > 0, 1 / pivot, splat(NAN));
    }
}

/* Write the step and return its predicted decrease, or NaN. */
static vec damped_step(const pool *p, const vec *gram) {
    const int64_t n = p->n;
    const vec *slope = gram + packed(n, 0);
    vec *step = p->step, decrease = {0};
    factor_scaled(p, gram);
    for (int64_t j = 0; j < n; j++) {
        vec entry = -slope[j] * p->units[j];
        for (int64_t k = 0; k < j; k++) entry -= p->factor[packed(j, k)] * step[k];
        step[j] = entry;
    }
    for (int64_t j = n - 1; j >= 0; j--) {
        vec entry = step[j] * p->factor[packed(j, j)];
        for (int64_t k = n - 1; k > j; k--) entry -= p->factor[packed(k, j)] * step[k];
        step[j] = entry;
        decrease += entry * (p->extra[j] * entry - slope[j] * p->units[j]);
    }
    for (int64_t j = 0; j < n; j++) step[j] *= p->units[j];
    return decrease;
}

bool begin_search(const pool *p, int64_t slot, const double *start) {
    const group g = group_of(p, slot);
    const int64_t lane = slot % LANES;
    bool finite = true;
    for (int64_t j = 0; j < p->n; j++) {
        const double value = within(p, j, splat(start[j]))[0];
        g.trial[j][lane] = g.start[j][lane] = value;
        finite &= isfinite(value) != 0;
    }
    g.best.sums->cost[lane] = g.state->predicted[lane] = INFINITY;
    g.state->damping[lane] = FIRST_DAMPING;
    g.state->increase[lane] = 2;
    g.state->iterations[lane] = 0;
    return finite;
}

/* Set the next trial, and return its predicted decrease. */
static vec plan(const pool *p, const group *g) {
    const point *best = &g->best;
    set_units(p, best, best->gram);
    for (int64_t j = 0; j < p->n; j++) {
        const vec size = vec_max(vec_abs(best->params[j]), vec_abs(g->start[j]));
        const vec relative = p->units[j] / size;
        const vec caution = only(size > 0, CAUTION * best->sums->cost * relative * relative);
        p->extra[j] = g->state->damping * vec_min(splat(MOST_CAUTION), vec_max(caution, splat(1)));
    }
    const vec predicted = damped_step(p, best->gram);
    mask finite = is_finite(predicted);
    for (int64_t j = 0; j < p->n; j++) {
        g->trial[j] = within(p, j, best->params[j] + p->step[j]);
        finite &= is_finite(g->trial[j]);
    }
    /* The model is never shown NaN. It sees the best point again, which gains nothing. */
    for (int64_t j = 0; j < p->n; j++) g->trial[j] = choose(finite, g->trial[j], best->params[j]);
    return predicted;
}

static mask verdict(const pool *p, const group *g, mask accepted, vec last_predicted) {
    const point *best = &g->best;
    const vec cost = best->sums->cost;
    vec signal = {0}, steepest = {0};
    for (int64_t j = 0; j < p->n; j++) {
        const vec scaled = best->gram[packed(p->n, j)] * p->units[j];
        signal += best->gram[packed(j, j)] * best->params[j] * best->params[j];
        steepest = vec_max(scaled * scaled, steepest);
        p->extra[j] = splat(4 * DBL_EPSILON);
    }
    vec enough = p->problems->tolerance * cost;
    if (any(~accepted))
        enough += only(~accepted, 4 * DBL_EPSILON * vec_sqrt(cost) * vec_sqrt(signal));
    /* The undamped step gains more than the damped one, so it is seldom worth solving for. */
    mask converged = ~(g->state->predicted > enough);
    if (any(converged)) converged &= damped_step(p, best->gram) <= enough;
    const mask stalled = ~accepted & (last_predicted <= DBL_EPSILON * cost);
    const mask level = steepest <= ROOT_EPSILON * (cost + DBL_EPSILON * signal);
    const mask exhausted = g->state->iterations >= (double)p->problems->max_iterations;
    mask status = with_code(stalled | exhausted, MF_UNCONVERGED, (mask){0} + RUNNING);
    status = with_code(converged | (stalled & level), 0, status);
    status = with_code(g->state->total_weight == 0, MF_NO_ROWS, status);
    return with_code(~is_finite(cost), MF_NONFINITE, status);
}

mask advance_search(const pool *p, const group *g) {
    struct search_state *state = g->state;
    const vec fall = g->best.sums->cost - p->tried.sums->cost, last_predicted = state->predicted;
    const mask accepted = fall > 0;
    vec *best = (vec *)g->best.sums;
    const vec *tried = (vec *)p->tried.sums;
    for (int64_t i = 0; i < p->point_size; i++) best[i] = choose(accepted, tried[i], best[i]);
    const vec surplus = only(state->iterations > 0, 2 * fall / last_predicted - 1);
    const vec decrease = vec_max(1 - surplus * surplus * surplus, splat(0.1));
    const vec change = choose(accepted, decrease, state->increase);
    state->damping = vec_max(state->damping * change, splat(LEAST_DAMPING));
    state->increase = choose(accepted, splat(2), 2 * state->increase);
    state->iterations += 1;
    state->predicted = plan(p, g);
    return verdict(p, g, accepted, last_predicted);
}

/* What multiplies the inverse of the information, given the number of free parameters. */
static vec dispersion(const pool *p, const group *g, vec free) {
    const struct point_sums *sums = g->best.sums;
    const vec total = g->state->total_weight, observations = g->state->observations;
    const mask enough = (total > free) & (observations > free);
    const vec spare = choose(enough, observations - free, splat(NAN));
    if (p->robust) {
        const vec bend = sums->bend / total, square = bend * bend;
        const vec correction = 1 + free / observations * (sums->bend_square / total / square - 1);
        const vec value = correction * correction * sums->psi_square / (spare * square);
        return choose(bend > 0, value, splat(NAN));
    }
    if (p->problems->absolute_sigma || p->problems->loss == MF_CURVE_POISSON) return splat(1);
    return sums->rss / spare;
}

mask conclude_search(const pool *p, const group *g) {
    const int64_t n = p->n;
    const vec *information = g->best.information;
    const bool is_exact = p->problems->formula && !p->problems->differences;
    mask determined = ~(mask){0};
    vec free = {0}, *inverse = p->inverse;
    if (p->robust) set_units(p, &g->best, information); /* Otherwise `plan` has set them. */
    for (int64_t j = 0; j < n; j++) {
        const mask moves = ~held(p, &g->best, j);
        /* An exact derivative of 0 cannot say whether the bound is what holds its parameter. */
        const bool is_open = is_exact && lower_bound(p, j) < upper_bound(p, j);
        determined &= (~moves & -(sint)!is_open) | (information[packed(j, j)] > 0);
        free += only(moves, splat(1));
        p->extra[j] = splat(0);
    }
    factor_scaled(p, information);
    /* Invert L a row at a time. Each row then adds its term to L'^-1 D^-1 L^-1, in the rows of
     * `factor` that have been used. */
    for (int64_t i = 0; i < n; i++) {
        vec *row = inverse + packed(i, 0), *spent = p->factor + packed(i, 0);
        const vec per_pivot = spent[i];
        for (int64_t j = 0; j < i; j++) {
            row[j] = -spent[j];
            for (int64_t k = 0; k < j; k++) row[k] -= spent[j] * inverse[packed(j, k)];
        }
        row[i] = splat(1);
        for (int64_t j = 0; j < i; j++) {
            const vec scaled = row[j] * per_pivot;
            for (int64_t k = 0; k <= j; k++) p->factor[packed(j, k)] += scaled * row[k];
            spent[j] = scaled;
        }
    }
    /* Past this inflation of a variance, rounding would dominate it. */
    for (int64_t j = 0; j < n; j++) determined &= p->factor[packed(j, j)] * (64 * DBL_EPSILON) < 1;
    const vec variance = choose(determined, dispersion(p, g, free), splat(NAN));
    for (int64_t j = 0; j < n; j++)
        for (int64_t k = 0; k <= j; k++)
            p->factor[packed(j, k)] *= variance * p->units[j] * p->units[k];
    return determined;
}
