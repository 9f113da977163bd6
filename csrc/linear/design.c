#include "linear/design.h"

#include <float.h>

enum { BLOCK_ROWS = 128, ROUNDING_ULPS = 4 };

design take_design(arena *scratch, const mf_table *table, int64_t most_columns) {
    const int64_t outputs = outputs_for(table->classes), stride = padded(table->rows + 1);
    design d = {.width = table->columns + 1, .height = smaller(stride, BLOCK_ROWS)};
    d.ld = leading_dimension(d.height), d.stride = stride;
    d.z = TAKE(scratch, double, round_up(stride, d.height) / d.height * d.ld, d.width);
    d.weight = TAKE(scratch, double, 1, stride);
    d.target = TAKE(scratch, double, 1, stride);
    d.centre = TAKE(scratch, double, 1, d.width);
    d.gain = TAKE(scratch, double, 1, d.width);
    d.class_share = TAKE(scratch, double, 1, table->classes);
    d.place = TAKE(scratch, int32_t, 1, table->classes);
    d.row = TAKE(scratch, int32_t, 1, stride);
    d.eta = TAKE(scratch, double, outputs, stride);
    d.probability = TAKE(scratch, double, outputs, stride);
    d.eta_at_hessian = TAKE(scratch, double, outputs, stride);
    d.residual = TAKE(scratch, double, outputs, d.ld);
    d.sums = TAKE(scratch, double, outputs, padded(d.width));
    d.packed = TAKE(scratch, double, most_columns, d.ld);
    d.weighted = TAKE(scratch, double, most_columns, d.ld);
    d.square = TAKE(scratch, double, most_columns, padded(most_columns));
    return d;
}

/* The rows of non-zero weight. The padding repeats the first, with weight 0. */
static int32_t choose_rows(design *d, const mf_table *table, int64_t b) {
    int64_t count = 0;
    for (int64_t i = 0; i < table->rows; i++) {
        const double weight = table_weight(table, b, i);
        d->row[count] = (int32_t)i, d->weight[count] = weight;
        count += (weight > 0) | !(weight >= 0);
    }
    if (count == 0) return MF_NO_ROWS;
    d->rows = padded(count);
    for (int64_t i = count; i < d->rows; i++) d->row[i] = d->row[0], d->weight[i] = 0;
    vec total = splat(0), least = splat(INFINITY);
    for (const vec *w = (vec *)d->weight; w < (vec *)(d->weight + d->rows); w++)
        total += *w, least = vec_min(choose(*w == 0, least, *w), least);
    d->total = vec_sum(total), d->least_share = vec_least(least) / d->total;
    return vec_least(least) > 0 && d->total < INFINITY ? 0 : MF_NONFINITE;
}

static int32_t read_labels(design *d, const mf_table *table, int64_t b) {
    const int32_t *y = table_y(table, b);
    for (int64_t i = 0; i < d->rows; i++) d->target[i] = y[d->row[i]];
    d->classes = 0;
    for (int32_t k = 0; k < table->classes; k++) {
        vec sum = splat(0);
        const vec number = splat((double)d->classes);
        for (int64_t i = 0; i < d->rows; i += LANES) {
            vec *label = (vec *)(d->target + i);
            const mask member = *label == (double)k;
            sum += choose(member, *(vec *)(d->weight + i), splat(0));
            *label = choose(member, number, *label);
        }
        d->place[k] = any(sum > 0) ? (int32_t)d->classes : -1;
        if (d->place[k] >= 0) d->class_share[d->classes++] = vec_sum(sum) / d->total;
    }
    return d->classes < table->classes ? MF_CLASS_ABSENT : 0;
}

/* Differences from the first training row, so that a constant column is exactly zero. */
static void gather_columns(design *d, const double *x) {
    const int64_t p = d->width - 1, ld = d->ld;
    const double *origin = x + d->row[0] * p;
    for (int64_t i = 0; i < d->rows; i += LANES) {
        double *out = d->z + i / d->height * d->width * ld + i % d->height;
        *(vec *)out = splat(1);
        for (int64_t j = 0; j < p && p < LANES; j++)
            for (int r = 0; r < LANES; r++)
                out[(j + 1) * ld + r] = x[d->row[i + r] * p + j] - origin[j];
        for (int64_t next = 0; next < p && p >= LANES; next += LANES) {
            const int64_t j = smaller(next, p - LANES);
            vec square[LANES];
            UNROLLED for (int r = 0; r < LANES; r++)
                square[r] = *(const vec *)(x + d->row[i + r] * p + j) - *(const vec *)(origin + j);
            store_transposed(square, out + (j + 1) * ld, ld);
        }
    }
}

#define EACH_VECTOR(value, weight)                                                         \
    for (int64_t top = 0, block = 0; top < d->rows; top += d->height, block += block_step) \
        for (vec *value = (vec *)(column + block), *weight = (vec *)(d->weight + top),     \
                 *end = value + smaller(d->height, d->rows - top) / LANES;                 \
             value < end; value++, weight++)

/* Standardise differences from `origin`, whose blocks lie `block_step` apart. Returns the standard
 * deviation, which is 0 if only rounding varies. */
static double standardise(const design *d, double *column, int64_t block_step, double origin,
                          double *centre) {
    vec sum = splat(0), squares = splat(0);
    EACH_VECTOR(value, weight) sum += *weight * *value;
    const double mean = vec_sum(sum);
    EACH_VECTOR(value, weight) squares += *weight * (*value - mean) * (*value - mean);
    *centre = origin + mean;
    const double sd = sqrt(vec_sum(squares));
    const bool constant = sd <= ROUNDING_ULPS * DBL_EPSILON * fabs(*centre) && sd < INFINITY;
    const double gain = constant ? 0 : 1 / sd;
    EACH_VECTOR(value, weight) *value = (*value - mean) * gain;
    return constant ? 0 : sd;
}

int32_t fill_design(design *d, const mf_table *table, const double *targets, int64_t b) {
    int32_t status = choose_rows(d, table, b);
    if (status) return status;
    d->classes = 0, d->target_mean = 0, d->target_sd = 1;
    if (table->classes) status = read_labels(d, table, b);
    d->outputs = outputs_for(d->classes);
    const double share = 1 / d->total;
    for (int64_t i = 0; i < d->rows; i++) d->weight[i] *= share;
    if (!table->classes) {
        const double *y = targets + (table->y_batched ? b * table->rows : 0), origin = y[d->row[0]];
        for (int64_t i = 0; i < d->rows; i++) d->target[i] = y[d->row[i]] - origin;
        d->target_sd = standardise(d, d->target, d->height, origin, &d->target_mean);
    }
    const double *x = table_x(table, b), *origin = x + d->row[0] * table->columns;
    gather_columns(d, x);
    bool finite = isfinite(d->target_sd);
    d->centre[0] = 0, d->gain[0] = 1;
    for (int64_t j = 1; j < d->width; j++) {
        const double sd =
            standardise(d, d->z + j * d->ld, d->width * d->ld, origin[j - 1], d->centre + j);
        d->gain[j] = sd > 0 ? 1 / sd : 0;
        finite &= isfinite(sd) != 0;
    }
    memset(d->eta_at_hessian, 0, (size_t)(d->outputs * d->stride) * sizeof(double));
    return finite ? status : MF_NONFINITE;
}
