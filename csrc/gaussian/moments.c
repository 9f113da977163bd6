/* One replicate's moments, in two passes over its rows. */
#include "gaussian/moments.h"

#include "dense/dense.h"

enum {
    BLOCK_ROWS = 128,
    TOGETHER = 4, /* rows that share each update of a sum, whose latency would otherwise show */
};

moment_work take_moment_work(arena *scratch, const mf_table *table, const tile *model,
                             bool in_groups) {
    const int64_t p = table->columns, ld = leading_dimension(p);
    moment_work work = {0};
    work.order = TAKE(scratch, int32_t, 1, table->rows);
    work.class_start = TAKE(scratch, int32_t, 1, table->classes + 3);
    work.held = TAKE(scratch, int32_t, 1, table->rows + TOGETHER);
    work.held_weight = TAKE(scratch, double, 1, table->rows + TOGETHER);
    work.mean = TAKE(scratch, double, 1, ld);
    work.origin = TAKE(scratch, double, 1, ld);
    work.block = TAKE(scratch, double, model->diagonal ? 0 : BLOCK_ROWS, ld);
    work.sums = TAKE(scratch, double, model->diagonal ? 1 : p, ld);
    if (in_groups) take_product_work(scratch, table, model, &work);
    return work;
}

void sort_by_class(const mf_table *table, int64_t b, moment_work *work) {
    if (work->sorted && !table->y_batched) return;
    const int32_t *y = table->classes ? table_y(table, b) : NULL;
    int32_t *next = work->class_start + 1;
    memset(work->class_start, 0, (size_t)(table->classes + 3) * sizeof *next);
    for (int64_t i = 0; i < table->rows; i++) next[(y ? y[i] : 0) + 1]++;
    for (int64_t k = 0; k < table->classes; k++) next[k + 1] += next[k];
    for (int64_t i = 0; i < table->rows; i++) work->order[next[y ? y[i] : 0]++] = (int32_t)i;
    work->sorted = true;
}

/* Lists the rows of class k that have weight, without a branch that a resample would defeat. The
 * first of them is then repeated at a weight of 0, so that rows can be taken TOGETHER. */
static int64_t hold_rows(const mf_table *table, int64_t b, const moment_work *work, int64_t k) {
    const mf_table own = *table; /* a copy, which no store below can be taken to change */
    const int32_t *order = work->order, end = work->class_start[k + 1];
    int32_t *restrict rows = work->held;
    double *restrict weights = work->held_weight;
    int64_t held = 0;
    for (int64_t at = work->class_start[k]; at < end; at++) {
        const double weight = table_weight(&own, b, order[at]);
        rows[held] = order[at];
        weights[held] = weight;
        held += weight != 0;
    }
    for (int64_t at = held; held && at < held + TOGETHER; at++) rows[at] = rows[0], weights[at] = 0;
    return held;
}

/* Adds the held rows' weighted differences from `centre`, or those of their squares, to `sums`. */
INLINE void add_deviations(const double *x, tile t, int64_t b, const moment_work *work,
                           int64_t held, const double *centre, bool squares, double *sums) {
    for (int64_t at = 0; at < held; at += TOGETHER) {
        const double *row[TOGETHER];
        double weight[TOGETHER];
        UNROLLED for (int r = 0; r < TOGETHER; r++)
            row[r] = x + work->held[at + r] * t.columns, weight[r] = work->held_weight[at + r];
        for (int64_t j = 0; j < t.columns; j += LANES) {
            vec sum = {0};
            UNROLLED for (int r = 0; r < TOGETHER; r++) {
                const vec apart = cells_of(&t, b, row[r], j) - *(const vec *)(centre + j);
                sum += squares ? weight[r] * apart * apart : weight[r] * apart;
            }
            *(vec *)(sums + j) += sum;
        }
    }
}

/* Sums differences from the class's first row, so that a constant column's mean is exact. */
static double class_mean(const double *x, const tile *t, int64_t b, const moment_work *work,
                         int64_t held, int32_t *status) {
    const int64_t p = t->columns;
    double *mean = work->mean, *origin = work->origin, total = 0;
    memset(mean, 0, (size_t)padded(p) * sizeof *mean);
    if (held == 0) return 0;
    bool sound = true;
    for (int64_t at = 0; at < held; at++) {
        total += work->held_weight[at];
        sound &= work->held_weight[at] > 0;
    }
    if (!sound || total == INFINITY) *status |= MF_NONFINITE;
    for (int64_t j = 0; j < p; j += LANES)
        *(vec *)(origin + j) = cells_of(t, b, x + work->held[0] * p, j);
    add_deviations(x, *t, b, work, held, origin, false, mean);
    for (int64_t j = 0; j < padded(p); j++) mean[j] = origin[j] + mean[j] / total;
    return total;
}

/* The tile is a copy, so that no store can be taken to change it. */
static void add_class_scatter(const mf_context *context, const double *x, tile t, int64_t b,
                              const moment_work *work, int64_t held) {
    const int64_t p = t.columns, ld = leading_dimension(p);
    const int32_t *listed = work->held;
    const double *mean = work->mean;
    double *root = work->held_weight, *block = work->block;
    for (int64_t at = 0; at < held; at++) root[at] = sqrt(root[at]);
    for (int64_t top = 0; top < held && !cancelled(context); top += BLOCK_ROWS) {
        const int64_t rows = smaller(held - top, BLOCK_ROWS);
        for (int64_t r = 0; r < rows; r++) {
            const double *row = x + listed[top + r] * p, factor = root[top + r];
            const double *later = x + listed[top + r + 2] * p;
            for (int64_t j = 0; j < p; j += LANES) {
                __builtin_prefetch(later + j);
                *(vec *)(block + r * ld + j) =
                    factor * (cells_of(&t, b, row, j) - *(const vec *)(mean + j));
            }
        }
        product_upper(ADD, p, p, rows, transposed(block, ld), block, ld, work->sums, ld);
    }
}

void moments_of_one(const mf_context *context, const mf_table *table, moment_work *work, tile *t,
                    int64_t lane) {
    const int64_t p = t->columns, b = replicate_in(t, lane), step = row_step(t);
    const int64_t ld = t->diagonal ? 0 : leading_dimension(p);
    const size_t bytes = (size_t)(t->diagonal ? padded(p) : p * ld) * sizeof(double);
    const double *x = table_x(table, b);
    int32_t status = 0;
    sort_by_class(table, b, work);
    for (int64_t k = 0; k < t->classes && !cancelled(context); k++) {
        const int64_t held = hold_rows(table, b, work, k);
        t->count[k * t->width + lane] = class_mean(x, t, b, work, held, &status);
        for (int64_t j = 0; j < p; j++) t->mean[(k * p + j) * t->width + lane] = work->mean[j];
        if (k < t->matrices) memset(work->sums, 0, bytes);
        if (t->diagonal) add_deviations(x, *t, b, work, held, work->mean, true, work->sums);
        else add_class_scatter(context, x, *t, b, work, held);
        if (t->matrices == 1 && k < t->classes - 1) continue;
        double *scatter = t->scatter + smaller(k, t->matrices - 1) * matrix_size(t) * t->width;
        for (int64_t i = 0; i < p; i++) {
            for (int64_t j = row_start(t, i); j <= i; j++)
                scatter[(i * step + j) * t->width + lane] = work->sums[j * ld + i];
            if (!isfinite(work->sums[i * ld + i])) status |= MF_NONFINITE;
        }
    }
    t->status[lane] = status | presence(t, lane);
}
