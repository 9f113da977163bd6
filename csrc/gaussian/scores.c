/* Scores in float64 for one replicate, with its rows along the vectors. */
#include "dense/dense.h"
#include "gaussian/stages.h"
#include "scoring/block.h"

enum {
    MOST_KEPT = 1 << 19, /* cells of a table that is kept transposed */
    BAND = 8,            /* rows of a triangular whitener that go into one product */
    FEW_COLUMNS = 32,    /* up to which a whitener's products are too small to repay storing */
    LANE_ROWS = 8,       /* whose sums in lanes run together */
    STEP = BLOCK / LANES,
};

score_work take_score_work(arena *scratch, const mf_table *table, const tile *t,
                           score_method method) {
    const int64_t p = t->columns, lanes = t->classes * t->width;
    score_work work = {0};
    work.shift = TAKE(scratch, double, lanes, p);
    work.slope = TAKE(scratch, double, lanes, p);
    work.constant = TAKE(scratch, double, lanes, 1);
    work.log_prior = TAKE(scratch, double, lanes, 1);
    work.spare = TAKE(scratch, double, p, t->width);
    work.columns = TAKE(scratch, double, padded(p), BLOCK);
    work.whitened = TAKE(scratch, double, row_step(t), BLOCK);
    work.scores = TAKE(scratch, double, 2 * t->classes, BLOCK);
    work.rows = TAKE(scratch, int32_t, 1, BLOCK);
    if (method == IN_LANES) work.sums = TAKE(scratch, double, table->rows, lanes);
    if (method != EVERY_ROW || table->x_batched || t->absolute_about ||
        table->batch < 2 || table->rows * padded(p) > MOST_KEPT)
        return work;
    for (int64_t i = 0; t->fills && i < table->rows * p; i++)
        work.gap_count += isnan(table->x[i]) != 0;
    work.kept = TAKE(scratch, double, round_up(table->rows, BLOCK), padded(p));
    work.gaps = TAKE(scratch, int32_t, work.gap_count, 2);
    return work;
}

/* Writes replicate b's listed rows as columns [padded(p)][BLOCK]. The last row is repeated as far
 * as any sum over the columns reads, since what was left there might be slow to add. */
static void transpose_rows(const double *x, tile t, int64_t b, const int32_t *listed, int64_t rows,
                           double *columns) {
    const int64_t p = t.columns;
    for (int64_t r = 0; r < round_up(rows, 3 * LANES); r += LANES) {
        const double *source[LANES];
        UNROLLED for (int i = 0; i < LANES; i++)
            source[i] = x + listed[smaller(r + i, rows - 1)] * p;
        for (int64_t j = 0; j < p; j += LANES) {
            vec square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) square[i] = cells_of(&t, b, source[i], j);
            store_transposed(square, columns + j * BLOCK + r, BLOCK);
        }
    }
}

void keep_columns(const mf_table *table, const score_work *work) {
    const int64_t n = table->rows, p = table->columns;
    int32_t *gap = work->gaps;
    for (int64_t top = 0; work->kept && top < n; top += BLOCK) {
        const int64_t rows = smaller(n - top, BLOCK), start = top * padded(p);
        for (int64_t r = 0; r < rows; r++) work->rows[r] = (int32_t)(top + r);
        transpose_rows(table->x, (tile){.columns = p}, 0, work->rows, rows, work->kept + start);
        for (int64_t j = 0; work->gap_count && j < p; j++)
            for (int64_t at = start + j * BLOCK; at < start + j * BLOCK + rows; at++)
                if (isnan(work->kept[at])) *gap++ = (int32_t)at, *gap++ = (int32_t)j;
    }
}

static void distances_by_products(const tile *t, int64_t lane, int64_t rows, const double *columns,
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

typedef enum { SLOPES, SCALED_SQUARES, WHITENED_SQUARES } column_terms;

/* Class k's sums for some vectors of rows. They stay in registers, which hides their latency. */
INLINE void sum_vectors(column_terms terms, int vectors, const tile *t, int64_t lane, int64_t k,
                        const vec *columns, const score_work *work, vec *scores) {
    const int64_t width = t->width, classes = t->classes, p = t->columns;
    const double *whitener = t->whitener + smaller(k, t->matrices - 1) * matrix_size(t) * width;
    vec sums[9], z[9];
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] = splat(0);
    for (int64_t i = 0; terms == SLOPES && k > 0 && i < p; i++) {
        const double slope = work->slope[(i * classes + k) * width + lane];
        UNROLLED for (int v = 0; v < vectors; v++) sums[v] += slope * columns[i * STEP + v];
    }
    for (int64_t i = 0; terms != SLOPES && i < p; i++) {
        const double *row = whitener + (terms == WHITENED_SQUARES ? i * p * width : 0) + lane;
        const double shift = work->shift[(k * p + i) * width + lane];
        UNROLLED for (int v = 0; v < vectors; v++)
            z[v] = row[i * width] * columns[i * STEP + v] - shift;
        for (int64_t j = 0; terms == WHITENED_SQUARES && j < i; j++)
            UNROLLED for (int v = 0; v < vectors; v++)
                z[v] += row[j * width] * columns[j * STEP + v];
        UNROLLED for (int v = 0; v < vectors; v++) sums[v] += z[v] * z[v];
    }
    UNROLLED for (int v = 0; v < vectors; v++) scores[v] = sums[v];
}

INLINE void sum_over_columns(column_terms terms, const tile *t, int64_t lane, int64_t rows,
                             const double *columns, const score_work *work) {
    const int most = terms == WHITENED_SQUARES && MF_REGISTERS < 32 ? 6 : 9;
    const int64_t vectors = round_up(rows, 3 * LANES) / LANES;
    for (int64_t k = 0; k < t->classes; k++) {
        const vec *from = (const vec *)columns;
        vec *to = (vec *)work->scores + k * STEP;
        int64_t v = 0;
        for (; v + most <= vectors; v += most)
            sum_vectors(terms, most, t, lane, k, from + v, work, to + v);
        for (; v < vectors; v += 3) sum_vectors(terms, 3, t, lane, k, from + v, work, to + v);
    }
}

/* A shared covariance's `linear` scores, or else the squared distances. */
static void sums_of_block(const tile *t, int64_t lane, bool linear, int64_t rows,
                          const double *columns, const score_work *work) {
    if (linear) sum_over_columns(SLOPES, t, lane, rows, columns, work);
    else if (t->diagonal) sum_over_columns(SCALED_SQUARES, t, lane, rows, columns, work);
    else if (t->columns <= FEW_COLUMNS && t->matrices == t->classes)
        sum_over_columns(WHITENED_SQUARES, t, lane, rows, columns, work);
    else distances_by_products(t, lane, rows, columns, work);
}

/* Class k's sums for LANE_ROWS rows from `top` on, of which the last may be repeated. */
INLINE void sum_rows_in_lanes(const mf_table *table, const tile *t, bool linear, int64_t top,
                              int64_t k, const score_work *work) {
    const int64_t p = t->columns, classes = t->classes;
    const vec *slope = (const vec *)work->slope + k, *shift = (const vec *)work->shift + k * p;
    const vec *whitener = (const vec *)t->whitener + (linear ? 0 : k * p);
    const double *row[LANE_ROWS];
    vec sums[LANE_ROWS] = {0};
    UNROLLED for (int r = 0; r < LANE_ROWS; r++)
        row[r] = table->x + smaller(top + r, table->rows - 1) * p;
    for (int64_t j = 0; (!linear || k > 0) && j < p; j++)
        UNROLLED for (int r = 0; r < LANE_ROWS; r++) {
            if (linear) sums[r] += slope[j * classes] * row[r][j];
            else sums[r] += squared(whitener[j] * row[r][j] - shift[j]);
        }
    for (int64_t r = 0; r < smaller(table->rows - top, LANE_ROWS); r++)
        ((vec *)work->sums)[(top + r) * classes + k] = sums[r];
}

void sum_in_lanes(const mf_context *context, const mf_table *table, const tile *t,
                  const score_work *work) {
    for (int64_t top = 0; top < table->rows && !cancelled(context); top += LANE_ROWS)
        for (int64_t k = 0; k < t->classes; k++) {
            if (t->matrices == 1) sum_rows_in_lanes(table, t, true, top, k, work);
            else sum_rows_in_lanes(table, t, false, top, k, work);
        }
}

static void read_lane(const tile *t, int64_t lane, int64_t rows, const score_work *work) {
    for (int64_t k = 0; k < t->classes; k++)
        for (int64_t r = 0; r < padded(rows); r++)
            work->scores[k * BLOCK + r] =
                work->sums[(work->rows[smaller(r, rows - 1)] * t->classes + k) * LANES + lane];
}

static void sums_to_scores(const tile *t, int64_t lane, int64_t rows, const score_work *work) {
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

/* From [K][BLOCK] to [rows][K]. A constant number of classes lets the compiler use shuffles. */
INLINE void interleave(int64_t classes, int64_t rows, const double *restrict from,
                       double *restrict to) {
    for (int64_t r = 0; r < rows; r++)
        for (int64_t k = 0; k < classes; k++) to[r * classes + k] = from[k * BLOCK + r];
}

static void store_scores(int64_t classes, int64_t rows, const score_work *work, double *scores) {
    const int32_t *listed = work->rows;
    double *first = scores + listed[0] * classes;
    if (listed[rows - 1] - listed[0] >= rows)
        for (int64_t r = 0; r < rows; r++)
            interleave(classes, 1, work->scores + r, scores + listed[r] * classes);
    else if (classes == 2) interleave(2, rows, work->scores, first);
    else if (classes == 3) interleave(3, rows, work->scores, first);
    else if (classes == 4) interleave(4, rows, work->scores, first);
    else interleave(classes, rows, work->scores, first);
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
        if (work->sums) {
            read_lane(t, lane, rows, work);
        } else {
            const double *columns = work->columns;
            if (work->kept) columns = work->kept + (next - rows) * padded(p);
            else transpose_rows(table_x(table, b), *t, b, work->rows, rows, work->columns);
            sums_of_block(t, lane, t->matrices == 1 && !request->distances, rows, columns, work);
        }
        if (!request->distances) sums_to_scores(t, lane, rows, work);
        if (scores) store_scores(classes, rows, work, scores + first_score);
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
