#include "core/elementary.h"
#include "linear/design.h"

/* The odds of the less likely class. */
INLINE vec lesser_odds(vec eta) {
    vec power;
    const vec rest = exp_parts(vec_max(splat(-EXP_LIMIT / 2), -vec_abs(eta)), &power);
    return power + power * rest;
}

/* In terms of the wrong class's probability, which keeps its digits when it is tiny. */
INLINE vec binomial_residual(const design *d, int64_t i) {
    const vec sign = 1 - 2 * *(vec *)(d->target + i), eta = *(vec *)(d->eta + i);
    const vec odds = lesser_odds(eta), larger_share = 1 / (1 + odds);
    const vec smaller_share = *(vec *)(d->probability + i) = odds * larger_share;
    return *(vec *)(d->weight + i) * sign * choose(sign * eta > 0, larger_share, smaller_share);
}

/* Store the probabilities. Returns the sum of their terms, and the exponent of the row's own. */
INLINE vec softmax_terms(const design *d, int64_t i, vec *own) {
    const int64_t step = d->stride / LANES;
    const vec *eta = (vec *)(d->eta + i), label = *(vec *)(d->target + i);
    vec *term = (vec *)(d->probability + i), top = eta[0], sum = splat(0);
    for (int64_t k = 1; k < d->outputs; k++) top = vec_max(top, eta[k * step]);
    for (int64_t k = 0; k < d->outputs; k++) {
        const vec below = eta[k * step] - top;
        sum += term[k * step] = vec_exp(vec_max(splat(-EXP_LIMIT / 4), below));
        *own = choose(label == (double)k, below, *own);
    }
    const vec inverse = 1 / sum;
    for (int64_t k = 0; k < d->outputs; k++) term[k * step] *= inverse;
    return sum;
}

/* The weighted residuals of a block. A copy of the design cannot be changed by these stores. */
INLINE void fill_residuals(const design d, int64_t top, int64_t rows) {
    vec *out = (vec *)d.residual, own = splat(0);
    if (d.classes == 0)
        for (int64_t i = top; i < top + rows; i += LANES)
            *out++ = *(vec *)(d.weight + i) * (*(vec *)(d.eta + i) - *(vec *)(d.target + i));
    else if (d.outputs == 1)
        for (int64_t i = top; i < top + rows; i += LANES) *out++ = binomial_residual(&d, i);
    else
        for (int64_t i = top; i < top + rows; i += LANES, out++) {
            softmax_terms(&d, i, &own);
            for (int64_t k = 0; k < d.outputs; k++) {
                const vec share = *(vec *)(d.probability + k * d.stride + i);
                const vec miss = choose(*(vec *)(d.target + i) == (double)k, share - 1, share);
                out[k * d.ld / LANES] = *(vec *)(d.weight + i) * miss;
            }
        }
}

void evaluate_gradient(design *d, const double *beta, double *gradient) {
    const int64_t width = d->width, outputs = d->outputs, ld_sums = padded(width);
    const double *z = d->z;
    memset(d->sums, 0, (size_t)(outputs * ld_sums) * sizeof(double));
    for (int64_t top = 0; top < d->rows; top += d->height, z += width * d->ld) {
        const int64_t rows = smaller(d->height, d->rows - top);
        const int64_t used = d->is_triangular ? smaller(width, 1 + top + rows) : width;
        /* A few columns past a whole number of vectors are quicker one by one. */
        const int64_t whole = used % LANES > LANES / 4 ? used : used / LANES * LANES;
        product(SET, outputs, rows, used, by_rows(beta, width), z, d->ld, d->eta + top, d->stride);
        fill_residuals(*d, top, rows);
        add_dot_products(outputs, whole, rows, d->residual, d->ld, z, d->ld, d->sums, ld_sums);
        for (int64_t k = 0; k < outputs; k++)
            for (int64_t j = whole; j < used; j++)
                d->sums[k * ld_sums + j] += dot(rows, d->residual + k * d->ld, z + j * d->ld);
    }
    vec drift = splat(0);
    for (int64_t k = 0; k < outputs; k++) {
        memcpy(gradient + k * width, d->sums + k * ld_sums, (size_t)width * sizeof(double));
        for (int64_t i = k * d->stride; d->classes && i < k * d->stride + d->rows; i += LANES)
            drift = vec_max(drift, vec_abs(*(vec *)(d->eta + i) - *(vec *)(d->eta_at_hessian + i)));
    }
    d->drift = -vec_least(-drift), d->is_null = false;
}

double current_loss(const design *d) {
    vec sum = splat(0);
    for (int64_t i = 0; i < d->rows; i += LANES) {
        const vec eta = *(vec *)(d->eta + i), target = *(vec *)(d->target + i);
        vec loss, own = splat(0);
        if (d->classes == 0) loss = (eta - target) * (eta - target) / 2;
        else if (d->outputs == 1)
            loss = vec_max(splat(0), (1 - 2 * target) * eta) + vec_log(1 + lesser_odds(eta));
        else loss = vec_log(softmax_terms(d, i, &own));
        sum += *(vec *)(d->weight + i) * (loss - own);
    }
    return vec_sum(sum);
}

/* Add to the lower triangle of `square` one block of rows' part in outputs k and l. */
static void add_block(const design *d, const double *z, int64_t top, int64_t k, int64_t l,
                      const int32_t *columns, int64_t count) {
    const int64_t rows = smaller(d->height, d->rows - top), ld = d->ld, ld_square = padded(count);
    const double *first = d->probability + k * d->stride, *second = d->probability + l * d->stride;
    double *restrict curvature = d->residual, *restrict weighted = d->weighted;
    memcpy(curvature, d->weight + top, (size_t)rows * sizeof(double));
    for (int64_t i = 0; d->classes && i < rows; i += LANES)
        *(vec *)(curvature + i) *=
            *(const vec *)(first + top + i) * ((double)(k == l) - *(const vec *)(second + top + i));
    if (count < d->width) {
        for (int64_t a = 0; a < count; a++)
            memcpy(d->packed + a * ld, z + columns[a] * ld, (size_t)rows * sizeof(double));
        z = d->packed;
    }
    if (d->is_triangular) count = smaller(count, 1 + top + rows);
    for (int64_t from = 0; from < count; from += LANES) {
        const int64_t strip = smaller(LANES, count - from);
        for (int64_t a = 0; a < strip; a++)
            for (int64_t i = 0; i < rows; i += LANES)
                *(vec *)(weighted + a * ld + i) =
                    *(vec *)(curvature + i) * *(const vec *)(z + (from + a) * ld + i);
        add_dot_products(count - from, strip, rows, z + from * ld, ld, weighted, ld,
                         d->square + from * ld_square + from, ld_square);
    }
}

void form_hessian(const mf_context *context, design *d, const int32_t *columns, int64_t count,
                  double *hessian, int64_t ld) {
    const int64_t ld_square = padded(count), order = d->outputs * count;
    for (int64_t i = 0; i < order; i++)
        *(vec *)(hessian + i * ld + padded(order) - LANES) = splat(0);
    for (int64_t k = 0; k < d->outputs; k++)
        for (int64_t l = 0; l <= k; l++) {
            /* Without slopes, every block is a multiple of the first. */
            const bool is_known = d->is_null && k > 0;
            const double *share = d->probability;
            double factor = 1;
            if (is_known)
                factor = share[k * d->stride] * ((double)(k == l) - share[l * d->stride]) /
                         (share[0] * (1 - share[0]));
            else memset(d->square, 0, (size_t)(count * ld_square) * sizeof(double));
            const double *z = d->z;
            const int64_t end = is_known ? 0 : d->rows;
            for (int64_t top = 0; top < end && !cancelled(context); top += d->height)
                add_block(d, z, top, k, l, columns, count), z += d->width * d->ld;
            double *below = hessian + (k * ld + l) * count, *above = hessian + (l * ld + k) * count;
            for (int64_t a = 0; a < count; a++)
                for (int64_t b = 0; b <= a; b++) {
                    const double value = factor * d->square[a * ld_square + b];
                    below[a * ld + b] = below[b * ld + a] = value;
                    if (k != l) above[a * ld + b] = above[b * ld + a] = value;
                }
        }
    mark_predictors(d);
}

void mark_predictors(design *d) {
    for (int64_t k = 0; d->classes && k < d->outputs; k++)
        memcpy(d->eta_at_hessian + k * d->stride, d->eta + k * d->stride,
               (size_t)d->rows * sizeof(double));
    d->drift = 0;
}
