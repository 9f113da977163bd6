/* The loss of each fit of a path, on its replicate's rows of positive weight. */
#include "core/elementary.h"
#include "dense/dense.h"
#include "linear/linear.h"

enum { BLOCK = 6 * LANES, BLOCK_COLUMNS = 128 };

static const double MOST_LOG_LOSS = 30;

typedef struct {
    int64_t count, row[BLOCK];
    double weight[BLOCK], target[BLOCK];
    double columns[BLOCK_COLUMNS][BLOCK];
} block;

/* Take the next rows from `*next`. The padding repeats the first, with weight 0. */
static void take_rows(block *rows, const mf_table *table, const double *targets, int64_t b,
                      int64_t *next) {
    int64_t count = 0, i = *next;
    for (; i < table->rows && count < BLOCK; i++) {
        const double weight = table_weight(table, b, i);
        rows->row[count] = i, rows->weight[count] = weight, count += weight > 0;
    }
    *next = i, rows->count = padded(count);
    for (i = count; i < rows->count; i++) rows->row[i] = rows->row[0], rows->weight[i] = 0;
    const int64_t first = table->y_batched ? b * table->rows : 0;
    for (i = 0; i < rows->count; i++)
        rows->target[i] =
            table->classes ? table->y[first + rows->row[i]] : targets[first + rows->row[i]];
}

static void add_slopes(block *rows, const double *x, int64_t p, const double *coef, int64_t fits,
                       double *eta) {
    for (int64_t left = 0; left < p; left += BLOCK_COLUMNS) {
        const int64_t columns = smaller(BLOCK_COLUMNS, p - left);
        for (int64_t i = 0; i < rows->count; i++)
            for (int64_t j = 0; j < columns; j++)
                rows->columns[j][i] = x[rows->row[i] * p + left + j];
        product(ADD, fits, rows->count, columns, by_rows(coef + left, p), rows->columns[0], BLOCK,
                eta, BLOCK);
    }
}

INLINE vec row_losses(int64_t classes, const vec *eta, vec target) {
    enum { STEP = BLOCK / LANES };
    if (classes == 0) return (*eta - target) * (*eta - target) / 2;
    if (classes <= 2) {
        const vec against = vec_min(splat(MOST_LOG_LOSS + 1), (1 - 2 * target) * *eta);
        return vec_min(splat(MOST_LOG_LOSS), vec_log(1 + vec_exp(against)));
    }
    vec top = eta[0], sum = splat(0), own = splat(0);
    for (int64_t k = 1; k < classes; k++) top = vec_max(top, eta[k * STEP]);
    for (int64_t k = 0; k < classes; k++) {
        sum += vec_exp(vec_max(splat(-EXP_LIMIT / 2), eta[k * STEP] - top));
        own = choose(target == (double)k, eta[k * STEP], own);
    }
    return vec_min(splat(MOST_LOG_LOSS), vec_log(sum) + (top - own));
}

mf_error MF_SYMBOL(linear_losses)(mf_context *context, const mf_table *table,
                                  const double *targets, int64_t steps, const double *coef,
                                  const double *intercept, double *losses) {
    const int64_t outputs = outputs_for(table->classes), fits = steps * outputs, p = table->columns;
    arena scratch = arena_open(context);
    block *rows = TAKE(&scratch, block, 1, 1);
    double *eta = TAKE(&scratch, double, fits, BLOCK);
    MF_TRY(arena_close(&scratch));
    for (int64_t b = 0; b < table->batch; b++, losses += steps) {
        if (cancelled(context)) return MF_CANCELLED;
        for (int64_t s = 0; s < steps; s++) losses[s] = 0;
        for (int64_t next = 0; next < table->rows;) {
            take_rows(rows, table, targets, b, &next);
            for (int64_t f = 0; f < fits; f++)
                for (int i = 0; i < BLOCK; i++) eta[f * BLOCK + i] = intercept[b * fits + f];
            add_slopes(rows, table_x(table, b), p, coef + b * fits * p, fits, eta);
            for (int64_t s = 0; s < steps; s++) {
                vec sum = splat(0);
                for (int64_t i = 0; i < rows->count; i += LANES)
                    sum += *(vec *)(rows->weight + i) *
                           row_losses(table->classes, (vec *)(eta + s * outputs * BLOCK + i),
                                      *(vec *)(rows->target + i));
                losses[s] += vec_sum(sum);
            }
        }
    }
    return MF_OK;
}
