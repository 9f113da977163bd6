/* Limited-memory BFGS for a group, with Newton's matrices in place of the identity. */
#undef MF_REAL_BITS
#define MF_REAL_BITS 32

#include "linear/group.h"

enum { ITERATIONS = 60, SHORTENINGS = 4 };

/* These are squares of Newton's decrement. */
static const float RUNAWAY = 1e3f;
static const float FAR = 1e-2f;          /* A longer step may overshoot. */
static const float NEAR = 1e-3f;         /* From here, a matrix hardly changes any more. */
static const float ROUGH_LIMIT = 1e-12f; /* Below this, a float32 gradient is mostly rounding. */

/* A minimum is unique if its matrix has no eigenvalue below this one. An earlier matrix can show
 * that if no log odds have drifted far since, for the drift bounds the change in the curvature. */
static const float LEAST_EIGENVALUE = 2e-6f, TRUSTED_DRIFT = 3;
static const double POOLED_PRICE = 4; /* in passes over the rows */

typedef struct {
    int64_t count;
    vec inverse[GROUP_MEMORY]; /* of each move's product with its turn; 0 where it is not used */
} history;

static float worst_of(vec values, mask among) {
    return -vec_least(choose(among, -values, splat(0)));
}

/* The gradient with the penalty. Its terms cancel, so they are added in float64. */
static void fill_slope(const group *g) {
    const double coupling = ridge_coupling(g);
    for (int64_t j = 0, at = 0; j < g->width; j++) {
        const double *ridge = g->ridge + j * GROUP;
        double centre[GROUP] = {0};
        for (int64_t k = 0; k < g->outputs; k++)
            for (int i = 0; i < GROUP; i++) centre[i] += coupling * g->beta[at + k * GROUP + i];
        for (int64_t k = 0; k < g->outputs; k++, at += GROUP)
            for (int i = 0; i < GROUP; i++)
                g->slope[at + i] =
                    (float)(g->gradient[at + i] + ridge[i] * (g->beta[at + i] - centre[i]));
    }
}

static void remember(const group *g, history *past) {
    const int64_t slot = past->count++ % GROUP_MEMORY, order = g->order;
    vec *move = (vec *)g->moves + slot * order, *turn = (vec *)g->turns + slot * order;
    for (int64_t i = 0; i < order; i++) {
        move[i] = ((vec *)g->step)[i];
        turn[i] = ((vec *)g->slope)[i] - ((vec *)g->previous_slope)[i];
    }
    const vec curvature = inner(order, move, turn);
    past->inverse[slot] = choose(curvature > 1e-30f, 1 / curvature, splat(0));
}

/* Write the next step, and return the square of its length in the matrix's metric. */
static vec find_step(const group *g, const history *past) {
    const int64_t order = g->order, kept = smaller(past->count, GROUP_MEMORY);
    const vec *slope = (vec *)g->slope, *moves = (vec *)g->moves, *turns = (vec *)g->turns;
    vec *step = (vec *)g->step, weight[GROUP_MEMORY];
    for (int64_t i = 0; i < order; i++) step[i] = -slope[i];
    for (int64_t age = 0; age < kept; age++) {
        const int64_t slot = (past->count - 1 - age) % GROUP_MEMORY;
        const vec factor = inner(order, moves + slot * order, step) * past->inverse[slot];
        for (int64_t i = 0; i < order; i++) step[i] -= factor * turns[slot * order + i];
        weight[age] = factor;
    }
    solve_matrices(g, g->step);
    for (int64_t age = kept - 1; age >= 0; age--) {
        const int64_t slot = (past->count - 1 - age) % GROUP_MEMORY;
        const vec factor =
            weight[age] - inner(order, turns + slot * order, step) * past->inverse[slot];
        for (int64_t i = 0; i < order; i++) step[i] += factor * moves[slot * order + i];
    }
    return vec_abs(inner(order, step, slope));
}

/* Move, and shorten a long step that ends too steeply uphill. `descent` is its slope at first. */
static void take_step(group *g, vec descent, bool in_float64) {
    vec *step = (vec *)g->step;
    mask is_long = descent > FAR;
    memcpy(g->previous_slope, g->slope, (size_t)g->order * sizeof(vec));
    for (int64_t i = 0; i < g->order * GROUP; i++) g->beta[i] += g->step[i];
    for (int tries = 0;; tries++) {
        (in_float64 ? gradient_64 : gradient_32)(g);
        fill_slope(g);
        is_long &= inner(g->order, step, (vec *)g->slope) > descent / 2;
        if (tries == SHORTENINGS || !any(is_long)) return;
        const vec cut = choose(is_long, splat(0.5), splat(0));
        for (int64_t i = 0; i < g->order; i++) {
            for (int lane = 0; lane < GROUP; lane++)
                g->beta[i * GROUP + lane] -= cut[lane] * step[i][lane];
            step[i] -= cut * step[i];
        }
        descent -= cut * descent;
    }
}

/* Two steps of inverse iteration, since rounding can hide a dependent column from the pivots. */
static void give_up_flat(group *g) {
    vec *probe = (vec *)g->step;
    for (int64_t i = 0; i < g->order; i++) probe[i] = irregular(i, 0);
    solve_matrices(g, g->step);
    const vec before = inner(g->order, probe, probe);
    solve_matrices(g, g->step);
    const vec after = inner(g->order, probe, probe);
    *(mask *)g->is_sound &= after * (LEAST_EIGENVALUE * LEAST_EIGENVALUE) < before;
}

static mask matrices_hold(const group *g) {
    if (g->is_pooled) return (mask){0};
    vec square = splat(0);
    for (int64_t i = 0; i < g->order; i++) {
        const vec move = narrowed(g->beta + i * GROUP) - ((vec *)g->beta_at_matrices)[i];
        square += move * move;
    }
    return vec_sqrt(square) * (float)g->longest_row <= TRUSTED_DRIFT;
}

/* The work of each replicate's own matrix and its factor, in passes over the rows. */
static double own_price(const group *g) {
    const double order = (double)g->order, outputs = (double)g->outputs, width = (double)g->width;
    const double products = outputs * (outputs + 1) * (width + 2) * (width + 2) / 4;
    const double factor = order * order * order / 4 / (double)g->rows;
    return 0.5 + (products + factor) / (2 * order + 24 * outputs);
}

void minimise_group(group *g, double tolerance, bool is_exact) {
    const float goal = (float)(tolerance * tolerance);
    const double price = own_price(g);
    const bool may_pool = price > 2 * POOLED_PRICE;
    mask running = *(mask *)g->is_sound;
    vec *step = (vec *)g->step, *last_step = (vec *)g->last_step;
    history past = {0};
    bool renews = !g->has_matrices, pools = true, is_factored = false, in_float64 = false;
    float previous = INFINITY, worst_at_matrices = INFINITY;
    if (!g->has_gradient) gradient_32(g);
    g->has_gradient = true;
    fill_slope(g);
    for (int iteration = 0; iteration < ITERATIONS && !cancelled(g->context); iteration++) {
        if (renews) form_matrices(g, pools), past.count = 0;
        if (renews || !is_factored) {
            factor_matrices(g), is_factored = true;
            if (is_exact && !g->is_pooled) give_up_flat(g);
        } else remember(g, &past);

        const vec square = find_step(g, &past);
        running &= *(mask *)g->is_sound &= (square < RUNAWAY) | ~running;
        /* An exact fit ends only on a float64 gradient, and under its own recent matrix. */
        const mask is_trusted = is_exact ? matrices_hold(g) : running;
        const mask ends = running & is_trusted & (square <= (in_float64 == is_exact ? goal : -1));
        running &= ~ends;
        for (int64_t i = 0; i < g->order; i++) {
            last_step[i] = choose(ends, step[i], last_step[i]);
            step[i] = choose(running, step[i], splat(0));
        }
        if (!any(running)) return;

        /* Renew the matrices if the steps that remain at this rate would cost more. */
        const float worst = worst_of(square, running), rate = renews ? 0 : worst / previous;
        if (renews) worst_at_matrices = worst;
        const bool needs_own = worst < NEAR && any(running & ~is_trusted);
        const bool pooling_helps = worst_at_matrices > fmaxf(NEAR, 10 * worst);
        pools = may_pool && !needs_own && pooling_helps;
        const double passes = (pools ? POOLED_PRICE : price) + 2;
        const float target = any(running & ~is_trusted) && worst < 10 * FAR ? NEAR / 100 : goal;
        renews = needs_own || (past.count > passes / 8 && worst * pow(rate, passes) > target);
        in_float64 |= is_exact && worst * (rate > 0 ? fminf(rate, 0.01f) : 1e-3f) < ROUGH_LIMIT;
        previous = worst;

        take_step(g, square, in_float64);
    }
    *(mask *)g->is_sound &= ~running;
}
