/* A group's passes over the rows. group_rows_32.c builds them in float32 too. */
#include "core/elementary.h"
#include "linear/group.h"

#if MF_REAL_BITS == 64
#define OWN(name) name##_64
#else
#define OWN(name) name##_32
#endif

enum { PARTS = GROUP / LANES }; /* vectors in a group */

/* Probabilities stay so far from zero that their products are normal numbers. */
static const real MOST_LOG_ODDS = EXP_LIMIT / 4;

INLINE vec read_weights(const mf_table *table, int64_t b, int64_t row) {
    const int64_t at = b * table->rows + row;
    vec values = splat(0);
    if (row + LANES > table->rows || !(table->weights || table->counts))
        for (int i = 0; i < smaller(LANES, table->rows - row); i++)
            values[i] = (real)table_weight(table, b, row + i);
    else if (table->weights) {
        typedef double doubles __attribute__((vector_size(LANES * 8), aligned(8), may_alias));
        values = __builtin_convertvector(*(const doubles *)(table->weights + at), vec);
    } else {
        /* Compilers widen bytes well only as a loop, and to integers. */
        int32_t whole[LANES];
        for (int i = 0; i < LANES; i++) whole[i] = table->counts[at + i];
        for (int i = 0; i < LANES; i++) values[i] = (real)whole[i];
    }
    return values;
}

void OWN(load_weights)(group *g, const mf_table *table, int64_t first) {
    for (int part = 0; part < PARTS; part++)
        for (int64_t row = 0; row < g->rows; row += LANES) {
            vec square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++)
                square[i] = read_weights(table, smaller(first + part * LANES + i, table->batch - 1),
                                         row);
            store_transposed(square, g->OWN(weight) + row * GROUP + part * LANES, GROUP);
        }
}

INLINE vec bounded_exp(vec x) {
    vec power;
    const vec rest = exp_parts(vec_max(splat(-MOST_LOG_ODDS), x), &power);
    return power + power * rest;
}

INLINE vec odds_against(vec eta) { return bounded_exp(vec_min(splat(MOST_LOG_ODDS), -eta)); }

/* Overwrite one row's log odds with their softmax's terms, and return the reciprocal of the sum. */
INLINE vec softmax_terms(int64_t outputs, vec *eta) {
    vec top = splat(0);
    for (int64_t k = 0; k < outputs; k++) top = vec_max(top, eta[k * PARTS]);
    vec sum = bounded_exp(-top);
    for (int64_t k = 0; k < outputs; k++) sum += eta[k * PARTS] = bounded_exp(eta[k * PARTS] - top);
    return 1 / sum;
}

static void block_predictors(const group *g, const real *beta, int64_t top, int64_t rows) {
    const int64_t ld = g->outputs * GROUP;
    product(SET, rows, ld, g->width, by_rows(g->OWN(z) + top * g->width, g->width), beta, ld,
            g->block, ld);
}

#if MF_REAL_BITS == 32
void block_probabilities(const group *g, const real *beta, int64_t top, int64_t rows) {
    const int64_t outputs = g->outputs;
    block_predictors(g, beta, top, rows);
    for (vec *eta = g->block, *end = eta + rows * outputs; eta < end; eta += outputs) {
        if (outputs == 1) *eta = 1 / (1 + odds_against(*eta));
        else {
            const vec inverse = softmax_terms(outputs, eta);
            for (int64_t k = 0; k < outputs; k++) eta[k] *= inverse;
        }
    }
}
#endif

/* Overwrite a block's log odds with its weighted residuals. */
static void block_residuals(const group *g, int64_t top, int64_t rows) {
    static const real signs[] = {1, -1};
    const int64_t outputs = g->outputs;
    const int32_t *y = g->y + top;
    const vec *weight = (const vec *)(g->OWN(weight) + top * GROUP);
    vec *block = g->block;
    if (outputs == 1) /* The wrong class's probability keeps its digits when it is tiny. */
        for (int64_t i = 0; i < rows; i++) {
            const real sign = signs[y[i]];
            UNROLLED for (int part = 0; part < PARTS; part++, block++, weight++)
                *block = sign * *weight / (1 + odds_against(sign * *block));
        }
    else
        for (int64_t i = 0; i < rows; i++)
            UNROLLED for (int part = 0; part < PARTS; part++, weight++) {
                vec *eta = block + i * outputs * PARTS + part;
                const vec factor = *weight * softmax_terms(outputs, eta);
                for (int64_t k = 0; k < outputs; k++) eta[k * PARTS] *= factor;
                if (y[i] < outputs) eta[y[i] * PARTS] -= *weight;
            }
}

void OWN(gradient)(group *g) {
    const int64_t ld = g->outputs * GROUP, size = g->order * GROUP;
    real *restrict beta = g->coefficients, *restrict sums = g->sums;
    for (int64_t i = 0; i < size; i++) beta[i] = (real)g->beta[i];
    for (int64_t top = 0; top < g->rows; top += GROUP_BLOCK) {
        const int64_t rows = smaller(GROUP_BLOCK, g->rows - top);
        block_predictors(g, beta, top, rows);
        block_residuals(g, top, rows);
        product(top ? ADD : SET, g->width, ld, rows,
                transposed(g->OWN(z) + top * g->width, g->width), g->block, ld, sums, ld);
    }
    double share[GROUP];
    for (int lane = 0; lane < GROUP; lane++) share[lane] = 1 / g->total[lane];
    for (int64_t i = 0; i < size; i += GROUP)
        for (int lane = 0; lane < GROUP; lane++)
            g->gradient[i + lane] = sums[i + lane] * share[lane];
}
