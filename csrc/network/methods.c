/* Lays an engine out, and solves the damped system in whichever form the replicate uses. */
#include "network/blocks.h"

enum { MOST_STORED = 1 << 19 }; /* values; the activity of further rows is worked out again */

static void open_systems(engine *e, arena *scratch, demand most) {
    const layout *net = e->net;
    const int64_t order = larger(most.primal ? net->params : 0, most.dual_rows * net->residuals);
    if (order == 0) return;
    e->roots = TAKE(scratch, real, net->units, net->residuals * BLOCK);
    e->residuals = TAKE(scratch, real, net->residuals, BLOCK);
    e->system = TAKE(scratch, real, order, order + 64);
    e->solution = TAKE(scratch, real, 1, order);
    if (most.inverse) e->inverse = TAKE(scratch, real, order, order + 64);
    if (most.primal) primal_open(e, scratch);
    if (most.dual_rows) dual_open(e, scratch, most.dual_rows);
}

static engine *open_engine(arena *scratch, const layout *net, demand most) {
    engine *place = TAKE(scratch, engine, 1, 1), e = {.net = net, .context = scratch->context};
    int64_t gradient_size = 0;
    for (int l = 0; l < net->layers; l++)
        gradient_size += net->size[l + 1] * padded(net->size[l] + 1);
    e.room = most.rows;
    e.data = TAKE(scratch, real, larger(most.rows + ROLES * LANES, BLOCK), block_height(net));
    e.weights = TAKE(scratch, real, 1, net->params);
    e.gradient = TAKE(scratch, real, 1, gradient_size);
    if (most.revisits) {
        e.stored_rows = smaller(round_up(most.rows, BLOCK), MOST_STORED / store_height(net));
        e.stored_weights = TAKE(scratch, real, 1, net->params);
        e.direction = TAKE(scratch, real, 1, net->params);
    }
    e.store = TAKE(scratch, real, store_height(net), BLOCK + e.stored_rows);
    e.signal = TAKE(scratch, real, net->units, BLOCK);
    open_systems(&e, scratch, most);
    if (place) *place = e;
    return place;
}

static void linearise(engine *e, const double *params, const double *is_free) {
    const int64_t residuals = e->net->residuals;
    if (!e->is_dual) primal_choose(e, is_free);
    begin_revisits(e, params);
    for (int64_t first = 0; first < e->rows[MF_ROLE_TRAINING]; first += BLOCK) {
        if (cancelled(e->context)) return;
        const block b = block_at(e, MF_ROLE_TRAINING, first);
        revisit(e, &b);
        output_roots(e, &b);
        for (int64_t r = 0; r < residuals; r++)
            backward(e, &b, e->roots + r * BLOCK, residuals * BLOCK);
        if (e->is_dual) dual_add(e, &b);
        else primal_add(e, &b);
    }
}

/* A large system is factored a slab at a time, so that a cancellation is seen in between. */
static bool factor(engine *e, const damped_system *system) {
    if (cancelled(e->context)) return false;
    if (e->is_dual) dual_form(e, system);
    else primal_form(e, system);
    const int64_t order = e->order, ld = e->ld, slab = order > 1536 ? 192 : order;
    for (int64_t top = 0; top < order; top += slab) {
        const int64_t rows = smaller(order - top, slab), width = order + 1 - top;
        real *above = e->system + top, *corner = above + top * ld;
        product_upper(SUBTRACT, rows, width, top, transposed(above, ld), above, ld, corner, ld);
        if (cancelled(e->context) || cholesky(rows, width, corner, ld, 0) < rows) return false;
    }
    return true;
}

static bool solve(engine *e, const damped_system *system, double *step) {
    if (!factor(e, system)) return false;
    for (int64_t a = 0; a < e->order; a++) e->solution[a] = e->system[a * e->ld + e->order];
    solve_upper(e->order, e->system, e->ld, e->solution);
    if (e->is_dual) dual_step(e, system, step);
    else primal_step(e, step);
    return true;
}

static void solve_again(engine *e, double *x) {
    for (int64_t a = 0; a < e->order; a++) e->solution[a] = (real)x[e->primal.kept[a]];
    solve_upper_transposed(e->order, e->system, e->ld, e->solution);
    solve_upper(e->order, e->system, e->ld, e->solution);
    primal_step(e, x);
}

/* In either form the system is A = G + D with D diagonal, and the answer is order - tr(D A^-1). */
static double effective_parameters(engine *e, const damped_system *system) {
    if (!factor(e, system)) return NAN;
    const int64_t order = e->order, ld = e->ld;
    invert_upper_transposed(order, e->system, ld, e->inverse, ld);
    real *diagonal = e->solution;
    memset(diagonal, 0, (size_t)order * sizeof(real));
    for (int64_t a = 0; a < order; a++) {
        const real *row = e->inverse + a * ld;
        for (int64_t c = 0; c <= a; c++) diagonal[c] += row[c] * row[c];
    }
    double trace = 0;
    for (int64_t a = 0; a < order; a++)
        trace += diagonal[a] * (e->is_dual ? 1 : system->pull[e->primal.kept[a]] + system->damping);
    return (double)order - trace;
}

static void write_matrix(engine *e, double *matrix) {
    const layout *net = e->net;
    const int64_t order = net->params;
    for (int l = 0; l < net->layers; l++)
        for (int64_t a = net->first_param[l]; a < net->first_param[l + 1]; a++) {
            const int64_t place = a - net->first_param[l], width = net->size[l] + 1;
            primal_row(e, l, place / width, place % width, e->primal.row);
            for (int64_t c = a; c < order; c++)
                matrix[a * order + c] = matrix[c * order + a] = e->primal.row[c];
        }
}

engine_methods MF_SYMBOL(network_engine)(void) {
    return (engine_methods){open_engine, load_rows, measure_rows, predict_rows, multiply_rows,
                            linearise, solve, solve_again, effective_parameters, write_matrix};
}
