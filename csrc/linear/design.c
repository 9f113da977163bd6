#include "linear/design.h"

enum { LEAST_BLOCK_ROWS = 128, BLOCK_CELLS = 4800 };

design take_design(arena *scratch, const mf_table *table, int64_t width, int64_t most_columns) {
    const int64_t outputs = outputs_for(table->classes), stride = padded(table->rows + 1);
    design d = {.width = width};
    d.height = smaller(stride, larger(LEAST_BLOCK_ROWS, padded(BLOCK_CELLS / d.width)));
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
    int32_t *restrict row = d->row;
    if (!table->weights && table->counts) {
        const uint8_t *counts = table->counts + b * table->rows;
        const int32_t n = (int32_t)table->rows;
        UNROLLED for (int32_t i = 0; i < n; i++)
            row[count] = i, count += counts[i] != 0;
        for (int64_t i = 0; i < count; i++) d->weight[i] = counts[row[i]];
    } else
        for (int32_t i = 0; i < table->rows; i++) {
            const double weight = table_weight(table, b, i);
            row[count] = i, d->weight[count] = weight;
            count += (weight > 0) | !(weight >= 0);
        }
    if (count == 0) return MF_NO_ROWS;
    d->count = count, d->rows = padded(count);
    for (int64_t i = count; i < d->rows; i++) row[i] = row[0], d->weight[i] = 0;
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

void start_columns(design *d, int64_t columns, bool is_triangular) {
    d->width = columns + 1, d->is_triangular = is_triangular;
    d->centre[0] = 0, d->gain[0] = 1;
    double *ones = d->z;
    for (int64_t top = 0; top < d->rows; top += d->height, ones += d->width * d->ld)
        for (int64_t i = 0; i < d->height; i += LANES) *(vec *)(ones + i) = splat(1);
}

bool fill_columns(design *filled, const mf_table *table, int64_t b) {
    start_columns(filled, table->columns, false);
    const design d = *filled; /* A copy cannot be changed by the stores. */
    const int64_t p = table->columns, cells = table->rows * p, block_size = d.width * d.ld;
    const double *x = table_x(table, b);
    bool finite = true;
    for (int64_t j = 0; j < p; j += LANES) {
        const int64_t count = smaller(LANES, p - j);
        const vec origin = load_cells(x, d.heaviest * p + j, cells);
        vec offset;
        const vec gain = column_gains(&d, x, p, cells, j, origin, &offset);
        for (int64_t c = 0; c < count; c++) {
            d.centre[1 + j + c] = origin[c] + offset[c], d.gain[1 + j + c] = gain[c];
            finite &= !isnan(gain[c]);
        }
        double *out = d.z + (1 + j) * d.ld;
        for (int64_t top = 0; top < d.rows; top += d.height, out += block_size)
            for (int64_t i = 0; i < smaller(d.height, d.rows - top); i += LANES) {
                vec square[LANES], columns[LANES];
                UNROLLED for (int r = 0; r < LANES; r++) {
                    const vec values = load_cells(x, d.row[top + i + r] * p + j, cells);
                    square[r] = (values - origin - offset) * gain;
                }
                if (count == LANES) store_transposed(square, out + i, d.ld);
                else store_transposed(square, (double *)columns, LANES);
                for (int c = 0; count < LANES && c < count; c++)
                    *(vec *)(out + c * d.ld + i) = columns[c];
            }
    }
    return finite;
}

/* Least squares' targets are a table of one column. */
static bool fill_targets(design *d, const double *y, int64_t rows) {
    const vec origin = load_cells(y, d->heaviest, rows);
    vec offset;
    const double gain = column_gains(d, y, 1, rows, 0, origin, &offset)[0];
    for (int64_t i = 0; i < d->rows; i++)
        d->target[i] = (y[d->row[i]] - origin[0] - offset[0]) * gain;
    d->target_mean = origin[0] + offset[0], d->target_sd = gain > 0 ? 1 / gain : 0;
    return !isnan(gain);
}

int32_t fill_rows(design *d, const mf_table *table, const double *targets, int64_t b) {
    int32_t status = choose_rows(d, table, b);
    if (status) return status;
    d->classes = 0, d->target_mean = 0, d->target_sd = 1;
    if (table->classes) status = read_labels(d, table, b);
    d->outputs = outputs_for(d->classes);
    int64_t top = 0; /* Any row will do among counts, which differ by little. */
    for (int64_t i = 1; table->weights && i < d->rows; i++)
        if (d->weight[i] > d->weight[top]) top = i;
    const double share = 1 / d->total;
    for (int64_t i = 0; i < d->rows; i += LANES) *(vec *)(d->weight + i) *= share;
    d->heaviest = d->row[top];
    memset(d->eta_at_hessian, 0, (size_t)(d->outputs * d->stride) * sizeof(double));
    if (table->classes) return status;
    const int64_t n = table->rows;
    return fill_targets(d, targets + (table->y_batched ? b * n : 0), n) ? 0 : MF_NONFINITE;
}
