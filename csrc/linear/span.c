#include "linear/span.h"

enum { PANEL = 32 };

/* A row with less of the total variance outside the span of the others lies inside it. */
static const double LEAST_REST = 1e-14;

span take_span(arena *scratch, const mf_table *table, const mf_penalty_path *path) {
    const int64_t n = table->rows, p = table->columns;
    const int64_t fits = path->steps * outputs_for(table->classes);
    /* Few resamples leave out over half of the rows. */
    if (path->l1_ratio > 0 || n >= 2 * p) return (span){0};
    span s = {scratch->context, table, smaller(n, p - 1), .standardize = path->standardize};
    s.ld = leading_dimension(s.most_rows);
    s.step = cached_columns(s.most_rows), s.ld_block = leading_dimension(s.step);
    s.factor = TAKE(scratch, double, s.most_rows, s.ld);
    s.rest = TAKE(scratch, double, 1, s.ld);
    s.root = TAKE(scratch, double, 1, s.ld);
    s.centre = TAKE(scratch, double, 1, padded(p));
    s.gain = TAKE(scratch, double, 1, padded(p));
    s.block = TAKE(scratch, double, n, s.ld_block);
    s.mix = TAKE(scratch, double, fits, s.ld);
    s.slopes = TAKE(scratch, double, fits, s.ld_block);
    return s;
}

/* Fill the block with the design's rows, centred, scaled and weighted, in some of the columns. */
static bool scale_block(const span *s, const design *d, const double *x, int64_t left,
                        int64_t width) {
    const int64_t p = s->table->columns, ld = s->ld_block;
    /* Copying reads the table along its rows, which is much the quickest way. */
    for (int64_t i = 0; i < d->count; i++) {
        double *copy = s->block + d->row[i] * ld;
        *(vec *)(copy + padded(width) - LANES) = splat(0);
        memcpy(copy, x + d->row[i] * p + left, (size_t)width * sizeof(double));
    }
    vec poison = splat(0);
    for (int64_t j = 0; j < width; j += LANES) {
        const vec origin = *(vec *)(s->block + d->heaviest * ld + j);
        vec offset, gain = column_gains(d, s->block, ld, INT64_MAX, j, origin, &offset);
        poison += 0 * gain;
        if (!s->standardize) gain = choose(gain > 0, splat(1), gain);
        *(vec *)(s->centre + left + j) = origin + offset, *(vec *)(s->gain + left + j) = gain;
        for (int64_t i = 0; i < d->count; i++) {
            const vec values = *(vec *)(s->block + d->row[i] * ld + j);
            *(vec *)(s->block + i * ld + j) = (values - origin - offset) * gain * s->root[i];
        }
    }
    return !isnan(vec_sum(poison));
}

INLINE void swap(double *a, double *b) {
    const double first = *a;
    *a = *b, *b = first;
}

/* Exchange rows k < m, in the design and in the upper triangle. */
static void exchange(const span *s, design *d, int64_t k, int64_t m) {
    const int64_t ld = s->ld;
    double *a = s->factor;
    for (int64_t i = 0; i < k; i++) swap(a + i * ld + k, a + i * ld + m);
    for (int64_t i = k + 1; i < m; i++) swap(a + k * ld + i, a + i * ld + m);
    for (int64_t i = m + 1; i < d->count; i++) swap(a + k * ld + i, a + m * ld + i);
    double *each[] = {s->rest, s->root, d->weight, d->target};
    for (size_t i = 0; i < sizeof each / sizeof *each; i++) swap(each[i] + k, each[i] + m);
    const int32_t row = d->row[k];
    d->row[k] = d->row[m], d->row[m] = row;
}

/* Cholesky's method, taking next a row that is far from the span of the earlier ones. Row k of the
 * factor then holds every weighted row's coordinate k. Returns the rank. */
static int64_t factor_products(const span *s, design *d) {
    const int64_t n = d->count, ld = s->ld;
    double *a = s->factor, *restrict rest = s->rest, least = 0;
    for (int64_t i = 0; i < n; i++) {
        least += LEAST_REST * (rest[i] = a[i * ld + i]);
        for (int64_t j = n; j < d->rows; j++) a[i * ld + j] = 0;
    }
    for (int64_t i = n; i < ld; i++) rest[i] = 0;
    /* Centred rows span one dimension less than their number. */
    for (int64_t k = 0, top = 0; k < n - 1; k++) {
        if (k == top + PANEL) {
            if (cancelled(s->context)) return k;
            const double *panel = a + top * ld + k;
            product_upper(SUBTRACT, n - k, n - k, PANEL, transposed(panel, ld), panel, ld,
                          a + k * ld + k, ld);
            top = k;
        }
        const int64_t from = k / LANES * LANES;
        vec most = splat(0);
        for (int64_t i = from; i < n; i += LANES) most = vec_max(*(vec *)(rest + i), most);
        const double farthest = -vec_least(-most);
        if (farthest <= least) return k;
        int64_t m = k;
        while (rest[m] < farthest / 2) m++;
        if (m > k) exchange(s, d, k, m);
        double *restrict row = a + k * ld;
        product(SUBTRACT, 1, n - from, k - top, transposed(a + top * ld + k, ld),
                a + top * ld + from, ld, row + from, ld);
        const double pivot = sqrt(rest[k]), inverse = 1 / pivot;
        memset(row, 0, (size_t)(k + 1) * sizeof(double));
        for (int64_t i = from; i < n; i += LANES) {
            const vec value = *(vec *)(row + i) *= inverse;
            *(vec *)(rest + i) -= value * value;
        }
        row[k] = pivot, rest[k] = 0;
    }
    return n - 1;
}

bool fill_coordinates(span *s, design *d, int64_t b) {
    const int64_t p = s->table->columns, ld = s->ld;
    memset(s->factor, 0, (size_t)(d->count * ld) * sizeof(double));
    for (int64_t i = 0; i < d->rows; i++) s->root[i] = sqrt(d->weight[i]);
    for (int64_t left = 0; left < p && !cancelled(s->context); left += s->step) {
        const int64_t width = smaller(s->step, p - left);
        if (!scale_block(s, d, table_x(s->table, b), left, width)) return false;
        add_row_products(d->count, width, s->block, s->ld_block, s->factor, ld);
    }
    s->rank = factor_products(s, d);
    /* A last, constant column stands for all the directions outside the span. */
    start_columns(d, s->rank + 1, true);
    for (int64_t i = 0; i < d->rows; i++) s->rest[i] = s->root[i] > 0 ? 1 / s->root[i] : 0;
    for (int64_t k = 0; k <= s->rank; k++) {
        const double *row = s->factor + k * ld;
        const double gain = k < s->rank ? 1 / sqrt(dot(d->count, row, row)) : 0;
        d->centre[1 + k] = 0, d->gain[1 + k] = gain;
        double *out = d->z + (1 + k) * d->ld;
        for (int64_t top = 0; top < d->rows; top += d->height, out += d->width * d->ld)
            for (int64_t i = top; i < smaller(top + d->height, d->rows); i += LANES)
                *(vec *)(out + i - top) = *(const vec *)(row + i) * *(vec *)(s->rest + i) * gain;
    }
    return true;
}

void lift_fits(const span *s, const design *d, int64_t b, int64_t fits, double *coef,
               double *intercept) {
    const int64_t p = s->table->columns, rank = s->rank, ld = s->ld_block;
    for (int64_t f = 0; f < fits; f++) {
        double *mix = memcpy(s->mix + f * s->ld, coef + f * p, (size_t)rank * sizeof(double));
        solve_upper(rank, s->factor, s->ld, mix);
        for (int64_t i = 0; i < rank; i++) mix[i] *= s->root[i];
    }
    for (int64_t left = 0; left < p; left += s->step) {
        const int64_t width = smaller(s->step, p - left);
        const double *restrict centre = s->centre + left, *restrict gain = s->gain + left;
        for (int64_t i = 0; i < rank; i++) {
            const double *restrict x = table_x(s->table, b) + d->row[i] * p + left;
            double *restrict row = s->block + i * ld;
            for (int64_t j = 0; j < width; j++) row[j] = x[j] - centre[j];
        }
        product(SET, fits, width, rank, by_rows(s->mix, s->ld), s->block, ld, s->slopes, ld);
        for (int64_t f = 0; f < fits; f++) {
            double *restrict out = coef + f * p + left;
            for (int64_t j = 0; j < width; j++) out[j] = s->slopes[f * ld + j] * gain[j] * gain[j];
            intercept[f] -= dot(width, out, centre);
        }
    }
}
