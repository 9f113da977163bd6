/* LDA for a tile of labellings. With S the sums of all classes but the last, the within-class
 * scatter is T - S M S', where M^-1 = diag(n_k) - n_k n_l / n. So a covariance a (T - S M S') + c I
 * is a tridiagonal D less K - 1 terms of rank one, and by Woodbury's identity the slopes against
 * the last class are D^-1 S (M^-1 - a S' D^-1 S)^-1. */
#include "relabel/tile.h"

/* Past this cancellation, too few digits of the within-class scatter are left. */
static const double LEAST_SHARE = 1e-6;

static vec dot(int64_t r, const lanes *a, const lanes *b, int v) {
    vec sums[4] = {0};
    int64_t j = 0;
    for (; j + 4 <= r; j += 4)
        UNROLLED for (int i = 0; i < 4; i++) sums[i] += a[j + i][v] * b[j + i][v];
    for (; j < r; j++) sums[0] += a[j][v] * b[j][v];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* The rows are centred, so the classes' sums add up to 0. */
static void sum_last_class(int64_t r, const tile *t) {
    lanes *sums = t->sums, *rest = sums + (t->classes - 1) * r;
    for (int64_t j = 0; j < r; j++)
        UNROLLED for (int v = 0; v < VECTORS; v++) rest[j][v] = -sums[j][v];
    for (sums += r; sums < rest; sums += r)
        for (int64_t j = 0; j < r; j++)
            UNROLLED for (int v = 0; v < VECTORS; v++) rest[j][v] -= sums[j][v];
}

/* The sum of |row - its class mean|^4, given each row's products with the sums in `by_row`. */
static vec fourth_moment(const basis *b, const tile *t, int v, const vec *share, const vec *own) {
    const int64_t last = t->classes - 1;
    vec total = {0};
    for (int64_t i = 0; i < t->rows; i++) {
        vec rest = {0}, moved = {0};
        for (int64_t k = 0; k <= last; k++) {
            const vec overlap = k < last ? t->by_row[k * t->rows + i][v] : rest;
            moved = choose(t->y[i][v] == (double)k, (own[k] - 2 * overlap) * share[k], moved);
            rest -= overlap;
        }
        total += (b->length[i] + moved) * (b->length[i] + moved);
    }
    return total;
}

static vec estimated_shrinkage(const basis *b, const mf_linear_rule *rule, const tile *t, int v,
                               const vec *share, const vec *own, vec trace) {
    const int64_t r = b->rank;
    const double n = (double)t->rows;
    vec squares = splat(b->squares);
    for (int64_t k = 0; k < t->classes; k++) {
        const lanes *s = (const lanes *)t->sums + k * r;
        vec form = b->diagonal[r - 1] * s[r - 1][v] * s[r - 1][v];
        for (int64_t j = 0; j + 1 < r; j++)
            form += s[j][v] * (b->diagonal[j] * s[j][v] + 2 * b->beside[j] * s[j + 1][v]);
        squares += own[k] * own[k] - 2 * form * share[k];
        for (int64_t l = 0; l < k; l++) {
            const vec overlap = dot(r, s, (const lanes *)t->sums + l * r, v);
            squares += 2 * overlap * overlap * share[k] * share[l];
        }
    }
    const vec spread = squares - trace * trace / b->dimensions;
    const vec intensity = rule->estimator == MF_SHRINK_OAS
                              ? (squares + trace * trace) / ((n + 1) * spread)
                              : (fourth_moment(b, t, v, share, own) - squares / n) / spread;
    return choose(spread > 0, vec_min(vec_max(intensity, splat(0)), splat(1)), splat(0));
}

/* A labelling's covariance is a (T - S M S') + c I, and `trace` is that of T - S M S'. */
typedef struct {
    vec a, c, trace;
} blend;

/* Writes D^-1 S to the slopes, for D = a T + c I. Each step waits for the one before, so all the
 * tile's vectors go side by side. */
static void solve_tridiagonal(const basis *b, tile *t, const blend *of) {
    const int64_t r = b->rank;
    const double *diagonal = b->diagonal, *beside = b->beside;
    lanes *inverse = (lanes *)t->spare, a, c, taken = {0};
    UNROLLED for (int v = 0; v < VECTORS; v++) a[v] = of[v].a, c[v] = of[v].c;
    for (int64_t j = 0; j < r; j++)
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            const vec link = a[v] * beside[j], unit = 1 / (a[v] * diagonal[j] + c[v] - taken[v]);
            inverse[j][v] = unit, taken[v] = link * link * unit;
        }
    for (int64_t k = 0; k + 1 < t->classes; k++) {
        lanes *u = t->slopes + k * r, *sums = t->sums + k * r, down = {0}, up = {0};
        for (int64_t j = 0; j < r; j++)
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                const vec value = sums[j][v] - down[v], unit = inverse[j][v];
                down[v] = value * (a[v] * beside[j] * unit);
                u[j][v] = value * unit;
            }
        for (int64_t j = r - 1; j >= 0; j--)
            UNROLLED for (int v = 0; v < VECTORS; v++)
                up[v] = u[j][v] -= a[v] * beside[j] * inverse[j][v] * up[v];
    }
}

/* Multiplies the slopes by (M^-1 - a S' D^-1 S)^-1, through its L D L' in h. Returns det C / det D,
 * Wilks' lambda, or NaN where a pivot has lost its digits. */
static vec apply_woodbury(int64_t r, tile *t, int v, vec a, vec *h) {
    const int64_t q = t->classes - 1;
    lanes *u = t->slopes;
    vec wilks = splat(1), rows_left = splat((double)t->rows);
    for (int64_t k = 0; k < q; k++) {
        const vec count = t->count[k][v];
        for (int64_t l = 0; l <= k; l++) {
            vec entry = count * ((double)(l == k) - t->count[l][v] / (double)t->rows) -
                        a * dot(r, (const lanes *)t->sums + l * r, (const lanes *)u + k * r, v);
            for (int64_t m = 0; m < l; m++) entry -= h[k * q + m] * h[l * q + m] * h[m * q + m];
            if (l < k) entry /= h[l * q + l];
            h[k * q + l] = entry;
        }
        const vec share = h[k * q + k] * rows_left / (count * (rows_left - count));
        wilks *= choose(share > LEAST_SHARE, share, splat(NAN));
        rows_left -= count;
    }
    for (int64_t k = 0; k < q; k++)
        for (int64_t l = 0; l < k; l++)
            for (int64_t j = 0; j < r; j++) u[k * r + j][v] -= h[k * q + l] * u[l * r + j][v];
    for (int64_t k = q - 1; k >= 0; k--) {
        const vec unit = 1 / h[k * q + k];
        for (int64_t j = 0; j < r; j++) u[k * r + j][v] *= unit;
        for (int64_t l = k + 1; l < q; l++)
            for (int64_t j = 0; j < r; j++) u[k * r + j][v] -= h[l * q + k] * u[l * r + j][v];
    }
    return wilks;
}

static blend find_blend(const basis *b, const mf_linear_rule *rule, const tile *t, int v) {
    const int64_t r = b->rank, K = t->classes;
    const lanes *sums = (const lanes *)t->sums;
    vec *share = t->spare, *own = share + K, trace = splat(b->trace);
    for (int64_t k = 0; k < K; k++) {
        share[k] = 1 / vec_max(t->count[k][v], splat(1));
        trace -= own[k] = dot(r, sums + k * r, sums + k * r, v) * share[k];
    }
    const double freedom = (double)t->rows - (double)K * rule->ddof;
    if (b->regularised) {
        const vec a = splat(1 / (freedom + b->dimensions));
        return (blend){a, a * b->dimensions, trace};
    }
    const vec shrinkage = rule->estimator == MF_SHRINK_FIXED
                              ? splat(rule->shrinkage)
                              : estimated_shrinkage(b, rule, t, v, share, own, trace);
    return (blend){(1 - shrinkage) / freedom, shrinkage * trace / (freedom * b->dimensions), trace};
}

static void finish_lanes(const basis *b, tile *t, int v, blend of) {
    const int64_t r = b->rank, K = t->classes;
    const lanes *sums = (const lanes *)t->sums;
    const vec wilks = apply_woodbury(r, t, v, of.a, t->spare);
    const mask sound = (vec_max(of.c, (of.a * b->least + of.c) * wilks) > LEAST_EIGENVALUE) &
                       (of.trace > LEAST_SHARE * b->trace);
    const vec in_last = vec_max(t->count[K - 1][v], splat(1));
    mask absent = t->count[K - 1][v] == 0;
    for (int64_t k = 0; k + 1 < K; k++) {
        const lanes *slope = (const lanes *)t->slopes + k * r;
        absent |= t->count[k][v] == 0;
        t->constants[k][v] = -(dot(r, slope, sums + k * r, v) / vec_max(t->count[k][v], splat(1)) +
                               dot(r, slope, sums + (K - 1) * r, v) / in_last) / 2;
    }
    for (int lane = 0; lane < LANES; lane++)
        t->status[v * LANES + lane] = absent[lane]     ? MF_SINGULAR | MF_CLASS_ABSENT
                                      : !sound[lane]   ? MF_SINGULAR
                                      : b->regularised ? MF_REGULARISED
                                                       : 0;
}

void fit_tile(const basis *b, const mf_linear_rule *rule, tile *t) {
    sum_last_class(b->rank, t);
    for (int64_t k = 0; rule->estimator == MF_SHRINK_LEDOIT_WOLF && k + 1 < t->classes; k++)
        product(SET, t->rows, TILE, b->rank, transposed(b->z, b->ld),
                (double *)(t->sums + k * b->rank), TILE, (double *)(t->by_row + k * t->rows), TILE);
    blend blends[VECTORS];
    for (int v = 0; v < VECTORS; v++) blends[v] = find_blend(b, rule, t, v);
    solve_tridiagonal(b, t, blends);
    for (int v = 0; v * LANES < t->size; v++) finish_lanes(b, t, v, blends[v]);
}
