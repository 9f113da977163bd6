/* Reduces the model's values and Jacobian to the cost, its gradient and its curvature. */
#include "dense/dense.h"
#include "least_squares/least_squares.h"
#include "least_squares/losses.h"
#include "least_squares/pool.h"
#include "training/elimination.h"

/* Up to this many parameters, the sums of all lanes are formed at once, mostly in registers. */
enum { FEW = 8 };

/* A block of rows, and what multiplies their Jacobian. */
typedef struct {
    int64_t rows;
    const double *jacobian;
    mask used[ROW_BLOCK];
    vec slope[ROW_BLOCK], curvature[ROW_BLOCK], information[ROW_BLOCK];
} block;

INLINE vec load_or(const double *by_row, int64_t at, double absent) {
    return by_row ? *(const vec *)(by_row + at) : splat(absent);
}

INLINE void weigh_rows(const pool *p, int64_t first, int64_t top, mf_curve_loss loss, block *b) {
    const vec damping = group_of(p, first).state->damping;
    const vec least_share = vec_min(splat(1), vec_max(splat(0.01), damping / FIRST_DAMPING));
    struct point_sums sums = *p->tried.sums;
    for (int64_t i = 0; i < b->rows; i++) {
        const int64_t at = (top + i) * p->width + first;
        const double *values = p->found.values + (top + i) * p->found.value_step + first;
        const vec weight = load_or(p->weights, at, 1);
        const mask used = b->used[i] = weight != 0;
        const vec value = only(used, *(const vec *)values);
        const vec observed = only(used, load_or(p->observed, at, 0));
        const vec per_sigma = only(used, load_or(p->inverse_sigma, at, 1));
        const vec r = (value - observed) * per_sigma;
        loss_terms terms = {r * r, r, splat(1), splat(1)};
        if (loss == MF_CURVE_POISSON) terms = poisson_loss(value, observed);
        if (is_robust(loss)) terms = robust_loss(loss, r, p->problems->loss_scale, least_share);
        const vec precision = weight * per_sigma * per_sigma;
        b->slope[i] = weight * per_sigma * terms.psi;
        b->curvature[i] = precision * terms.curvature;
        sums.rss += weight * terms.cost;
        sums.magnitude += b->curvature[i] * value * value;
        if (!is_robust(loss)) continue;
        b->information[i] = precision;
        sums.psi_square += weight * terms.psi * terms.psi;
        sums.bend += weight * terms.bend;
        sums.bend_square += weight * terms.bend * terms.bend;
    }
    *p->tried.sums = sums;
}

/* `n` is a constant wherever this is inlined. */
INLINE void add_few(const int n, const answers *found, const block *b, const vec *weights,
                    vec *gram) {
    const int size = (int)packed(n, n);
    vec sums[(FEW + 1) * (FEW + 2) / 2], row[FEW];
    _Pragma("GCC unroll 64") for (int k = 0; k < size; k++) sums[k] = gram[k];
    for (int64_t i = 0; i < b->rows; i++) {
        const double *from = b->jacobian + i * found->row_step;
        UNROLLED for (int j = 0; j < n; j++) {
            row[j] = only(b->used[i], *(const vec *)(from + j * found->column_step));
            const vec weighted = row[j] * weights[i];
            UNROLLED for (int k = 0; k <= j; k++) sums[packed(j, k)] += weighted * row[k];
            sums[packed(n, j)] += row[j] * b->slope[i];
        }
    }
    _Pragma("GCC unroll 64") for (int k = 0; k < size; k++) gram[k] = sums[k];
}

/* With many parameters, a matrix product for each lane is quicker. */
static void add_many(const pool *p, int64_t lanes, const block *b, const vec *weights, vec *gram) {
    const int64_t n = p->n, ld = padded(n + 1);
    for (int64_t lane = 0; lane < lanes; lane++) {
        int64_t kept = 0;
        for (int64_t i = 0; i < b->rows; i++) {
            if (!b->used[i][lane]) continue;
            const double *from = b->jacobian + i * p->found.row_step + lane;
            double *plain = p->plain + kept * ld, *weighted = p->weighted + kept++ * ld;
            const double weight = weights[i][lane];
            *(vec *)(plain + ld - LANES) = *(vec *)(weighted + ld - LANES) = splat(0);
            for (int64_t j = 0; j < n; j++) plain[j] = from[j * p->found.column_step];
            for (int64_t j = 0; j < n; j++) weighted[j] = weight * plain[j];
            weighted[n] = b->slope[i][lane];
        }
        if (kept == 0) continue;
        product_upper(SET, n + 1, n + 1, kept, transposed(p->plain, ld), p->weighted, ld,
                      p->products, ld);
        for (int64_t k = 0; k < n; k++)
            for (int64_t j = k; j <= n; j++) gram[packed(j, k)][lane] += p->products[k * ld + j];
    }
}

static void add_block(const pool *p, int64_t lanes, const block *b, const vec *weights, vec *gram) {
    switch (p->n) {
    case 1: add_few(1, &p->found, b, weights, gram); break;
    case 2: add_few(2, &p->found, b, weights, gram); break;
    case 3: add_few(3, &p->found, b, weights, gram); break;
    case 4: add_few(4, &p->found, b, weights, gram); break;
    case 5: add_few(5, &p->found, b, weights, gram); break;
    case 6: add_few(6, &p->found, b, weights, gram); break;
    case 7: add_few(7, &p->found, b, weights, gram); break;
    case FEW: add_few(FEW, &p->found, b, weights, gram); break;
    default: add_many(p, lanes, b, weights, gram);
    }
}

/* Turn sums of differences into sums of derivatives. Equal bounds leave no room for a nudge. */
static void divide_by_nudges(const pool *p, const vec *nudge, vec *gram) {
    for (int64_t j = 0; j < p->n; j++) {
        const vec unit = p->units[j] = only(nudge[j] != 0, 1 / nudge[j]);
        for (int64_t k = 0; k <= j; k++)
            gram[packed(j, k)] = gram[packed(j, k)] * unit * p->units[k];
        gram[packed(p->n, j)] *= unit;
    }
}

static void add_penalty(const pool *p, const point *at) {
    const mf_problems *given = p->problems;
    for (int64_t j = 0; j < p->n; j++) {
        const double scale = given->elimination_scale ? given->elimination_scale[j] : 1;
        const elimination_terms terms = eliminate(at->params[j] / scale, 1);
        const vec curvature = given->elimination[j] * terms.pull / (2 * scale * scale);
        at->gram[packed(j, j)] += curvature;
        if (p->robust) at->information[packed(j, j)] += curvature;
        at->gram[packed(p->n, j)] += curvature * at->params[j];
        at->sums->cost += given->elimination[j] * terms.cost;
    }
}

void linearise(const pool *p, int64_t first) {
    const int64_t n = p->n, rows = p->problems->rows, lanes = smaller(LANES, p->running - first);
    const mf_curve_loss loss = p->problems->loss;
    const group g = group_of(p, first);
    const point *at = &p->tried;
    memset(at->sums, 0, (size_t)p->point_size * sizeof(vec));
    memcpy(at->params, g.trial, (size_t)n * sizeof(vec));
    block b;
    for (int64_t top = 0; top < rows; top += ROW_BLOCK) {
        b.rows = smaller(ROW_BLOCK, rows - top);
        b.jacobian = p->found.jacobian + top * p->found.row_step + first;
        /* The squared loss gets a loop of its own, free of the others' branches. */
        if (loss == MF_CURVE_SQUARED) weigh_rows(p, first, top, MF_CURVE_SQUARED, &b);
        else weigh_rows(p, first, top, loss, &b);
        add_block(p, lanes, &b, b.curvature, at->gram);
        if (p->robust) add_block(p, lanes, &b, b.information, at->information);
    }
    if (p->problems->differences) divide_by_nudges(p, g.nudge, at->gram);
    if (p->problems->differences && p->robust) divide_by_nudges(p, g.nudge, at->information);
    at->sums->cost = at->sums->rss;
    if (p->problems->elimination) add_penalty(p, at);
    /* No entry exceeds the diagonal's largest, and whatever spoils one spoils the diagonal. */
    mask finite = is_finite(at->sums->cost);
    for (int64_t j = 0; j < n; j++) finite &= is_finite(at->gram[packed(j, j)]);
    at->sums->cost = choose(finite, at->sums->cost, splat(NAN));
}
