/* Scores in float64 for one replicate, with its rows along the vectors. */
#include "dense/dense.h"
#include "gaussian/stages.h"
#include "scoring/block.h"

enum {
    MOST_KEPT = 1 << 22, /* cells of a table that is kept transposed */
    BAND = 8,            /* rows of a triangular whitener that go into one product */
};

score_work take_score_work(arena *scratch, const mf_table *table, const tile *t, bool all_rows) {
    const int64_t p = t->columns, lanes = t->classes * t->width;
    score_work work = {0};
    work.shift = TAKE(scratch, double, lanes, p);
    work.slope = TAKE(scratch, double, lanes, p);
    work.constant = TAKE(scratch, double, lanes, 1);
    work.log_prior = TAKE(scratch, double, lanes, 1);
    work.spare = TAKE(scratch, double, p, t->width);
    work.columns = TAKE(scratch, double, p, BLOCK);
    work.whitened = TAKE(scratch, double, row_step(t), BLOCK);
    work.scores = TAKE(scratch, double, 2 * t->classes, BLOCK);
    work.rows = TAKE(scratch, int32_t, 1, BLOCK);
    if (!all_rows || table->x_batched || table->batch < 2 || table->rows * p > MOST_KEPT)
        return work;
    for (int64_t i = 0; t->fills && i < table->rows * p; i++)
        work.gap_count += isnan(table->x[i]) != 0;
    work.kept = TAKE(scratch, double, round_up(table->rows, BLOCK), p);
    work.gaps = TAKE(scratch, int32_t, work.gap_count, 2);
    return work;
}

void keep_columns(const mf_table *table, const score_work *work) {
    const int64_t n = table->rows, p = table->columns;
    int32_t *gap = work->gaps;
    /* Sums run over whole blocks, and what an earlier call left there might be slow to add. */
    if (!work->kept) memset(work->columns, 0, (size_t)(p * BLOCK) * sizeof(double));
    for (int64_t i = 0; work->kept && i < round_up(n, BLOCK); i++)
        for (int64_t j = 0, at = i / BLOCK * BLOCK * p + i % BLOCK; j < p; j++, at += BLOCK) {
            work->kept[at] = i < n ? table->x[i * p + j] : 0;
            if (work->gap_count && isnan(work->kept[at])) *gap++ = (int32_t)at, *gap++ = (int32_t)j;
        }
}

static void distances_of_block(const tile *t, int64_t lane, int64_t rows, const double *columns,
                               const score_work *work) {
    const int64_t p = t->columns, width = t->width;
    for (int64_t k = 0; k < t->classes; k++) {
        for (int64_t i = 0; k < t->matrices && i < p; i += BAND) {
            const strided band = {t->whitener + (k * p + i) * p * width + lane, p * width, width};
            product(SET, smaller(p - i, BAND), rows, smaller(p, i + BAND), band, columns, BLOCK,
                    work->whitened + i * BLOCK, BLOCK);
        }
        for (int64_t r = 0; r < rows; r += LANES) {
            vec sum = {0};
            for (int64_t i = 0; i < p; i++) {
                const vec z = *(const vec *)(work->whitened + i * BLOCK + r) -
                              work->shift[(k * p + i) * width + lane];
                sum += z * z;
            }
            *(vec *)(work->scores + k * BLOCK + r) = sum;
        }
    }
}

/* A shared covariance's linear scores, or the distances under diagonal ones. Many rows' sums stay
 * in registers, which hides the latency of each. */
INLINE void sum_over_columns(const tile *t, int64_t lane, int64_t rows, const double *columns,
                             const score_work *work, bool squares) {
    enum { STEP = BLOCK / LANES, AT_ONCE = 9 };
    const int64_t width = t->width, classes = t->classes, p = t->columns;
    for (int64_t k = 0; k < classes; k++)
        for (int64_t first = 0; first * LANES < rows; first += AT_ONCE) {
            vec sums[AT_ONCE];
            UNROLLED for (int v = 0; v < AT_ONCE; v++) sums[v] = splat(0);
            for (int64_t j = 0; (squares || k > 0) && j < p; j++) {
                const int64_t at = (squares ? k * p + j : j * classes + k) * width + lane;
                const double factor = (squares ? t->whitener : work->slope)[at];
                const vec *column = (const vec *)columns + j * STEP + first;
                UNROLLED for (int v = 0; v < AT_ONCE; v++) {
                    const vec z = factor * column[v] - (squares ? work->shift[at] : 0);
                    if (squares) sums[v] += z * z;
                    else sums[v] += factor * column[v];
                }
            }
            vec *scores = (vec *)work->scores + k * STEP + first;
            UNROLLED for (int v = 0; v < AT_ONCE; v++) scores[v] = sums[v];
        }
}

static void scores_of_block(const tile *t, int64_t lane, int64_t rows, const double *columns,
                            const score_work *work) {
    if (t->matrices == 1) sum_over_columns(t, lane, rows, columns, work, false);
    else if (t->diagonal) sum_over_columns(t, lane, rows, columns, work, true);
    else distances_of_block(t, lane, rows, columns, work);
    const double factor = t->matrices > 1 ? -0.5 : 1;
    for (int64_t k = 0; k < t->classes; k++)
        for (int64_t r = 0; r < rows; r += LANES) {
            vec *score = (vec *)(work->scores + k * BLOCK + r);
            *score = factor * *score + work->constant[k * t->width + lane];
        }
}

/* Lists up to BLOCK of the wanted rows from `*next` on, and returns how many. */
static int64_t choose_rows(const mf_table *table, int64_t b, const score_request *request,
                           row_choice wanted, int64_t *next, int32_t *chosen) {
    const int64_t n = table->rows;
    int64_t rows = 0, at = *next;
    for (; wanted == ALL_ROWS && rows < smaller(n - at, BLOCK); rows++)
        chosen[rows] = (int32_t)(at + rows);
    for (at += rows; at < n && rows < BLOCK; at++) {
        chosen[rows] = (int32_t)at;
        rows += wanted == UNSURE_ROWS ? request->predicted[b * n + at] == UNSURE
                                      : table_weight(table, b, at) == 0;
    }
    *next = at;
    return rows;
}

static const double *gather_columns(const mf_table *table, const tile *t, int64_t b, int64_t rows,
                                    const score_work *work) {
    const int64_t p = t->columns;
    const double *x = table_x(table, b);
    for (int64_t r = 0; r < rows; r += LANES) {
        const double *source[LANES];
        for (int i = 0; i < LANES; i++) source[i] = x + work->rows[smaller(r + i, rows - 1)] * p;
        for (int64_t j = 0; j < p; j++) {
            vec column;
            UNROLLED for (int i = 0; i < LANES; i++) column[i] = source[i][j];
            if (t->fills) column = choose(column == column, column, splat(t->fills[b * p + j]));
            *(vec *)(work->columns + j * BLOCK + r) = column;
        }
    }
    return work->columns;
}

void score_one(const mf_context *context, const mf_table *table, const tile *t, int64_t lane,
               const score_request *request, row_choice wanted, const score_work *work) {
    const int64_t n = table->rows, p = t->columns, classes = t->classes, b = t->first + lane;
    const int64_t first_score = b * n * classes;
    double *scores = request->scores, *posteriors = request->options.log_posterior;
    if (wanted == HELD_OUT_ROWS) {
        memset(request->predicted + b * n, 0xFF, (size_t)n * sizeof(int16_t));
        if (scores) memset(scores + first_score, 0, (size_t)(n * classes) * sizeof(double));
        if (posteriors) memset(posteriors + first_score, 0, (size_t)(n * classes) * sizeof(double));
    }
    for (int64_t i = 0; i < work->gap_count; i++)
        work->kept[work->gaps[2 * i]] = t->fills[b * p + work->gaps[2 * i + 1]];
    for (int64_t next = 0; next < n && !cancelled(context);) {
        const int64_t rows = choose_rows(table, b, request, wanted, &next, work->rows);
        if (rows == 0) break;
        const double *columns =
            work->kept ? work->kept + (next - rows) * p : gather_columns(table, t, b, rows, work);
        (request->distances ? distances_of_block : scores_of_block)(t, lane, rows, columns, work);
        for (int64_t k = 0; scores && k < classes; k++)
            for (int64_t r = 0; r < rows; r++)
                scores[first_score + work->rows[r] * classes + k] = work->scores[k * BLOCK + r];
        if (!request->predicted) continue;
        int16_t answers[BLOCK];
        decide_block(&request->options.decision, classes, work->log_prior + lane, t->width, rows,
                     posteriors, work->scores, answers);
        if (wanted == ALL_ROWS) COPY_ROWS(request->predicted + b * n + next - rows, answers, rows);
        for (int64_t r = 0; wanted != ALL_ROWS && r < rows; r++)
            request->predicted[b * n + work->rows[r]] = answers[r];
        for (int64_t k = 0; posteriors && k < classes; k++) {
            double *to = posteriors + first_score + k * n;
            const double *from = work->scores + k * BLOCK;
            if (wanted == ALL_ROWS) store_rows(to + next - rows, from, rows, n, n * classes);
            for (int64_t r = 0; wanted != ALL_ROWS && r < rows; r++) to[work->rows[r]] = from[r];
        }
    }
}
