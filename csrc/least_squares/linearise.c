/* Reduces the model's values and Jacobian to the cost, its gradient and its curvature. */
#include "dense/dense.h"
#include "least_squares/least_squares.h"
#include "least_squares/losses.h"
#include "least_squares/pool.h"
#include "training/elimination.h"

/* Up to this many parameters, the sums of all lanes are formed at once, mostly in registers. */
enum { FEW = 8 };

/* A block of rows, and what multiplies their Jacobian: a vector for each row, or for a lone fit a
 * lane for each. */
typedef struct {
    int64_t rows;
    const double *jacobian;
    mask used[ROW_BLOCK];
    vec slope[ROW_BLOCK], curvature[ROW_BLOCK], information[ROW_BLOCK];
} block;

INLINE vec load_or(const double *by_row, int64_t at, double absent) {
    return by_row ? *(const vec *)(by_row + at) : splat(absent);
}

INLINE vec lane_numbers(void) {
    vec numbers;
    for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

/* Values that lie `step` apart. */
INLINE vec gather(const double *from, int64_t step) {
    vec values;
    UNROLLED for (int i = 0; i < LANES; i++) values[i] = from[i * step];
    return values;
}

INLINE void weigh_rows(const pool *p, int64_t first, int64_t top, mf_curve_loss loss, bool lone,
                       block *b) {
    const vec own = group_of(p, first).state->damping, damping = lone ? splat(own[0]) : own;
    const vec least_share = vec_min(splat(1), vec_max(splat(0.01), damping / FIRST_DAMPING));
    const int64_t each = lone ? LANES : 1; /* rows in a vector */
    struct point_sums sums = *p->tried.sums;
    for (int64_t i = 0; i * each < b->rows; i++) {
        const int64_t row = top + i * each, at = row * p->width + first;
        const double *from = p->found.values + row * p->found.value_step + first;
        const vec values = lone ? gather(from, p->found.value_step) : *(const vec *)from;
        vec weight = load_or(p->weights, at, 1);
        if (lone) weight = only(lane_numbers() < (double)(b->rows - i * each), weight);
        const mask used = b->used[i] = weight != 0;
        const vec value = only(used, values);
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

/* `n` and `lone` are constants wherever this is inlined. */
INLINE void add_few(const int n, const bool lone, const answers *found, const block *b,
                    const vec *weights, vec *gram) {
    const int size = (int)packed(n, n), each = lone ? LANES : 1;
    vec sums[(FEW + 1) * (FEW + 2) / 2], row[FEW];
    _Pragma("GCC unroll 64") for (int k = 0; k < size; k++) sums[k] = gram[k];
    for (int64_t i = 0; i * each < b->rows; i++) {
        UNROLLED for (int j = 0; j < n; j++) {
            const double *from = b->jacobian + i * each * found->row_step + j * found->column_step;
            row[j] = only(b->used[i], lone ? gather(from, found->row_step) : *(const vec *)from);
            const vec weighted = row[j] * weights[i];
            UNROLLED for (int k = 0; k <= j; k++) sums[packed(j, k)] += weighted * row[k];
            sums[packed(n, j)] += row[j] * b->slope[i];
        }
    }
    _Pragma("GCC unroll 64") for (int k = 0; k < size; k++)
        gram[k] = lone ? only(lane_numbers() == 0, splat(vec_sum(sums[k]))) : sums[k];
}

/* Copy a row of the Jacobian, and the same times its weight with its slope beside it. */
INLINE void pack_row(int64_t n, const double *from, int64_t step, double weight, double slope,
                     double *plain, double *weighted) {
    int64_t j = 0;
    for (; j + LANES <= n; j += LANES) {
        const vec part = step == 1 ? *(const vec *)(from + j) : gather(from + j * step, step);
        *(vec *)(plain + j) = part, *(vec *)(weighted + j) = part * weight;
    }
    *(vec *)(plain + j) = *(vec *)(weighted + j) = splat(0);
    for (; j < n; j++) plain[j] = from[j * step], weighted[j] = weight * from[j * step];
    weighted[n] = slope;
}

/* With many parameters, a matrix product for each fit is quicker. */
static void add_many(const pool *p, int64_t lanes, const block *b, const vec *weights, vec *gram) {
    const int64_t n = p->n, ld = padded(n + 1), apart = p->width == 1 ? 1 : LANES, rows = b->rows;
    const answers found = p->found;
    double *plain = p->plain, *weighted = p->weighted, *products = p->products;
    for (int64_t lane = 0; lane < lanes; lane++) {
        for (int64_t i = 0; i < rows;) {
            const accumulation mode = i ? ADD : SET;
            int64_t kept = 0;
            for (; i < rows && kept < ROW_BLOCK; i++) {
                const int64_t at = i * apart + lane;
                if (!((const sint *)b->used)[at]) continue;
                pack_row(n, b->jacobian + i * found.row_step + lane, found.column_step,
                         ((const double *)weights)[at], ((const double *)b->slope)[at],
                         plain + kept * ld, weighted + kept * ld);
                kept++;
            }
            product_upper(mode, n + 1, n + 1, kept, transposed(plain, ld), weighted, ld, products,
                          ld);
        }
        for (int64_t j = 0; j <= n; j++)
            for (int64_t k = 0; k <= smaller(j, n - 1); k++)
                gram[packed(j, k)][lane] += products[k * ld + j];
    }
}

static void add_block(const pool *p, int64_t lanes, const block *b, const vec *weights, vec *gram) {
    UNROLLED for (int n = 1; n <= FEW; n++) {
        if (n == p->n && p->width == 1) add_few(n, true, &p->found, b, weights, gram);
        else if (n == p->n) add_few(n, false, &p->found, b, weights, gram);
    }
    if (p->n > FEW) add_many(p, lanes, b, weights, gram);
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
    for (int64_t top = 0; top < rows; top += b.rows) {
        b.rows = smaller(ROW_BLOCK * (p->width == 1 ? LANES : 1), rows - top);
        b.jacobian = p->found.jacobian + top * p->found.row_step + first;
        /* The squared loss gets a loop of its own, free of the others' branches. */
        if (p->width == 1) weigh_rows(p, first, top, loss, true, &b);
        else if (loss == MF_CURVE_SQUARED) weigh_rows(p, first, top, MF_CURVE_SQUARED, false, &b);
        else weigh_rows(p, first, top, loss, false, &b);
        add_block(p, lanes, &b, b.curvature, at->gram);
        if (p->robust) add_block(p, lanes, &b, b.information, at->information);
    }
    for (vec *sum = (vec *)at->sums; p->width == 1 && sum < at->params; sum++)
        *sum = splat(vec_sum(*sum));
    if (p->problems->differences) divide_by_nudges(p, g.nudge, at->gram);
    if (p->problems->differences && p->robust) divide_by_nudges(p, g.nudge, at->information);
    at->sums->cost = at->sums->rss;
    if (p->problems->elimination) add_penalty(p, at);
    /* No entry exceeds the diagonal's largest, and whatever spoils one spoils the diagonal. */
    mask finite = is_finite(at->sums->cost);
    for (int64_t j = 0; j < n; j++) finite &= is_finite(at->gram[packed(j, j)]);
    at->sums->cost = choose(finite, at->sums->cost, splat(NAN));
}
