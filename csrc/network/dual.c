/* The damped step from one equation for each residual. With L the diagonal that the penalty and the
 * damping add, and q the penalty's gradient,
 *
 *     step = -L^-1 (q + J' (I + J L^-1 J')^-1 (residuals - J L^-1 q)).
 *
 * J is never formed: each unit adds (root root') times a Gram matrix of its inputs to J L^-1 J'. */
#include "network/blocks.h"

enum { PANEL_ROWS = 48 };

/* Room for a vector that starts at any of n places. */
INLINE int64_t roomy(int64_t n) { return leading_dimension(n + LANES); }
INLINE int64_t row_count(const engine *e) { return e->rows[MF_ROLE_TRAINING]; }
INLINE int64_t equations(const engine *e) { return row_count(e) * e->net->residuals; }

INLINE real *kept_inputs(const engine *e, int l) {
    const int64_t before = l ? e->net->inputs + e->net->first_unit[l - 1] + l : 0;
    return e->dual.inputs + before * roomy(row_count(e));
}
INLINE real *kept_roots(const engine *e, int l, int64_t unit) {
    return e->dual.roots + (e->net->first_unit[l] + unit) * roomy(equations(e));
}

void dual_open(engine *e, arena *scratch, int64_t rows) {
    const layout *net = e->net;
    /* `roomy` does not always grow with its argument, so allow for its largest addition. */
    const int64_t ld = rows + 64, order_ld = rows * net->residuals + 64;
    e->dual = (dual_work){
        .inputs = TAKE(scratch, real, net->inputs + net->units + net->layers, ld),
        .roots = TAKE(scratch, real, net->units, order_ld),
        .residuals = TAKE(scratch, real, 1, order_ld),
        .table_gram = TAKE(scratch, real, rows, ld),
        .gram = TAKE(scratch, real, rows, ld),
        .panel = TAKE(scratch, real, BLOCK, order_ld),
        .inverse = TAKE(scratch, real, 1, net->params),
    };
}

/* Copy a block's values to their place in a longer row, which ends in a vector of zeros. */
static void keep(const block *b, const real *from, real *to, int64_t length, int64_t place) {
    memcpy(to + place, from, (size_t)b->rows * sizeof(real));
    if (place + b->rows == length) AT(to + length) = splat(0);
}

void dual_add(engine *e, const block *b) {
    const layout *net = e->net;
    const int64_t rows = row_count(e), order = equations(e);
    for (int l = e->dual.has_table_gram; l < net->layers; l++) {
        const columns inputs = layer_inputs(e, b, l);
        real *kept = kept_inputs(e, l);
        for (int64_t i = 0; i <= net->size[l]; i++)
            keep(b, inputs.at + i * inputs.stride, kept + i * roomy(rows), rows, b->first);
    }
    for (int64_t r = 0; r < net->residuals; r++) {
        const int64_t place = r * rows + b->first;
        keep(b, e->residuals + r * BLOCK, e->dual.residuals, order, place);
        for (int64_t u = 0; u < net->units; u++)
            keep(b, e->roots + (u * net->residuals + r) * BLOCK, kept_roots(e, 0, u), order, place);
    }
}

/* The Gram matrix of a layer's inputs but the 1, each counted `factors` times if that is given. */
static void form_gram(engine *e, int l, const real *factors, real *gram) {
    const int64_t rows = row_count(e), ld = roomy(rows), width = e->net->size[l];
    const real *inputs = kept_inputs(e, l);
    real *scaled = e->dual.panel;
    memset(gram, 0, (size_t)(rows * ld) * sizeof(real));
    for (int64_t i = 0; i < width && !cancelled(e->context);) {
        int64_t count = 0;
        for (; i < width && count < BLOCK; i++) {
            if (factors && factors[i] == 0) continue;
            const real root = factors ? real_sqrt(factors[i]) : 1;
            for (int64_t n = 0; n < rows; n += LANES)
                AT(scaled + count * ld + n) = root * AT(inputs + i * ld + n);
            count++;
        }
        product_upper(ADD, rows, rows, count, transposed(scaled, ld), scaled, ld, gram, ld);
    }
    for (int64_t n = 1; n < rows && e->net->residuals > 1; n++)
        for (int64_t m = 0; m < n; m++) gram[n * ld + m] = gram[m * ld + n];
}

/* Add (roots' roots) (factor gram + offset), entry by entry, for some units of one layer. */
static void add_units(engine *e, const real *roots, int64_t units, const real *gram, real factor,
                      real offset) {
    const int64_t rows = row_count(e), order = e->order, ld = e->ld;
    real *panel = e->dual.panel;
    for (int64_t top = 0; top < order && !cancelled(e->context); top += PANEL_ROWS) {
        const int64_t count = smaller(order - top, PANEL_ROWS);
        product(SET, count, order - top, units, transposed(roots + top, ld), roots + top, ld,
                panel + top, ld);
        for (int64_t a = top; a < top + count; a++) {
            const real *restrict products = panel + (a - top) * ld;
            const real *restrict inner = gram + a % rows * roomy(rows);
            real *restrict row = e->system + a * ld;
            for (int64_t from = a - a % rows; from < order; from += rows)
                for (int64_t m = larger(a - from, 0); m < rows; m++)
                    row[from + m] += products[from + m] * (factor * inner[m] + offset);
        }
    }
}

/* Whether a layer's weights share one entry of the diagonal, and its biases another. */
static bool is_even(const real *inverse, int64_t units, int64_t width) {
    int uneven = 0;
    for (int64_t u = 0; u < units; u++) {
        for (int64_t i = 0; i < width; i++) uneven |= inverse[u * (width + 1) + i] != inverse[0];
        uneven |= inverse[u * (width + 1) + width] != inverse[width];
    }
    return !uneven;
}

static void add_layer(engine *e, int l) {
    const int64_t width = e->net->size[l], units = e->net->size[l + 1];
    const real *inverse = e->dual.inverse + e->net->first_param[l];
    if (is_even(inverse, units, width)) {
        real *gram = l ? e->dual.gram : e->dual.table_gram;
        if (l || !e->dual.has_table_gram) form_gram(e, l, NULL, gram);
        e->dual.has_table_gram |= l == 0;
        add_units(e, kept_roots(e, l, 0), units, gram, inverse[0], inverse[width]);
        return;
    }
    for (int64_t u = 0; u < units; u++, inverse += width + 1) {
        form_gram(e, l, inverse, e->dual.gram);
        add_units(e, kept_roots(e, l, u), 1, e->dual.gram, 1, inverse[width]);
    }
}

/* Subtract J times e->weights from e->solution. */
static void subtract_jacobian_product(engine *e) {
    const layout *net = e->net;
    const int64_t rows = row_count(e);
    for (int l = 0; l < net->layers; l++)
        for (int64_t first = 0; first < rows; first += BLOCK) {
            const int64_t count = smaller(rows - first, BLOCK), width = net->size[l] + 1;
            product(SET, net->size[l + 1], count, width,
                    by_rows(e->weights + net->first_param[l], width), kept_inputs(e, l) + first,
                    roomy(rows), e->signal, BLOCK);
            for (int64_t u = 0; u < net->size[l + 1]; u++)
                for (int64_t at = first; at < e->order; at += rows) {
                    const real *roots = kept_roots(e, l, u) + at, *sums = e->signal + u * BLOCK;
                    for (int64_t n = 0; n < count; n++) e->solution[at + n] -= roots[n] * sums[n];
                }
        }
}

void dual_form(engine *e, const damped_system *system) {
    const int64_t order = e->order = equations(e), ld = e->ld = roomy(order);
    for (int64_t j = 0; j < e->net->params; j++) {
        const double inverse = system->is_free[j] / (system->pull[j] + system->damping);
        e->dual.inverse[j] = (real)inverse;
        e->weights[j] = (real)(inverse * system->pull[j] * system->params[j]);
    }
    memcpy(e->solution, e->dual.residuals, (size_t)order * sizeof(real));
    subtract_jacobian_product(e);
    memset(e->system, 0, (size_t)(order * ld) * sizeof(real));
    for (int64_t a = 0; a < order; a++) {
        e->system[a * ld + a] = 1;
        e->system[a * ld + order] = e->solution[a];
    }
    for (int l = 0; l < e->net->layers; l++) add_layer(e, l);
}

void dual_step(engine *e, const damped_system *system, double *step) {
    const layout *net = e->net;
    const int64_t rows = row_count(e);
    for (int64_t first = 0; first < rows; first += BLOCK) {
        const int64_t count = smaller(rows - first, BLOCK);
        memset(e->signal, 0, (size_t)(net->units * BLOCK) * sizeof(real));
        for (int64_t u = 0; u < net->units; u++)
            for (int64_t at = first; at < e->order; at += rows) {
                const real *roots = kept_roots(e, 0, u) + at, *solution = e->solution + at;
                real *signal = e->signal + u * BLOCK;
                for (int64_t n = 0; n < count; n++) signal[n] += roots[n] * solution[n];
            }
        for (int l = 0; l < net->layers; l++)
            add_to_gradient(e, l, (columns){kept_inputs(e, l) + first, roomy(rows)}, count, !first);
    }
    take_gradient(e, step);
    for (int64_t j = 0; j < net->params; j++)
        step[j] = -e->dual.inverse[j] * (step[j] + system->pull[j] * system->params[j]);
}
