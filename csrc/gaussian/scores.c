#include "dense/dense.h"
#include "gaussian/stages.h"

enum {
    BLOCK = 72,                   /* rows scored together: whole tiles on every instruction set */
    BAND = 8,                     /* rows of a triangular whitener that go into one product */
    TILE_ROWS = MF_REGISTERS / 4, /* rows whose distances build up in registers */
};

score_work take_score_work(arena *scratch, const tile *t) {
    const int64_t p = t->columns, lanes = t->classes * t->width;
    score_work work;
    work.shift = TAKE(scratch, double, lanes, p);
    work.slope = TAKE(scratch, double, lanes, p);
    work.constant = TAKE(scratch, double, lanes, 1);
    work.log_prior = TAKE(scratch, double, lanes, 1);
    work.spare = TAKE(scratch, double, p, t->width);
    work.columns = TAKE(scratch, double, p, BLOCK);
    work.whitened = TAKE(scratch, double, p, BLOCK);
    work.scores = TAKE(scratch, double, lanes, BLOCK);
    work.rows = TAKE(scratch, int32_t, 1, BLOCK);
    return work;
}

/* Keeps the first of the best. NaN never wins, so a failed fit leaves class -1. */
INLINE void consider(vec score, int64_t k, vec *best, mask *choice) {
    const mask better = score > *best;
    *best = choose(better, score, *best);
    *choice = (better & k) | (~better & *choice);
}

/* ---- One replicate, with rows along the vectors ---- */

static void distances_of_block(const tile *t, int64_t lane, int64_t rows, const score_work *work) {
    const int64_t p = t->columns, width = t->width;
    for (int64_t k = 0; k < t->classes; k++) {
        for (int64_t i = 0; k < t->matrices && i < p; i += BAND) {
            const strided band = {t->whitener + (k * p + i) * p * width + lane, p * width, width};
            product(SET, smaller(p - i, BAND), rows, smaller(p, i + BAND), band, work->columns,
                    BLOCK, work->whitened + i * BLOCK, BLOCK);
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

static void scores_of_block(const tile *t, int64_t lane, int64_t rows, const score_work *work) {
    const int64_t width = t->width;
    if (t->matrices > 1) distances_of_block(t, lane, rows, work);
    else {
        const strided slopes = {work->slope + width + lane, width, t->classes * width};
        memset(work->scores, 0, BLOCK * sizeof(double));
        product(SET, t->classes - 1, rows, t->columns, slopes, work->columns, BLOCK,
                work->scores + BLOCK, BLOCK);
    }
    const double factor = t->matrices > 1 ? -0.5 : 1;
    for (int64_t k = 0; k < t->classes; k++)
        for (int64_t r = 0; r < rows; r += LANES) {
            vec *score = (vec *)(work->scores + k * BLOCK + r);
            *score = factor * *score + work->constant[k * width + lane];
        }
}

static void classify_block(const tile *t, int64_t lane, int64_t rows, const score_work *work,
                           int16_t *predicted) {
    for (int64_t r = 0; r < rows; r += LANES) {
        vec best = splat(-INFINITY);
        mask choice = ~(mask){0};
        for (int64_t k = 0; k < t->classes; k++) {
            const vec score = *(const vec *)(work->scores + k * BLOCK + r);
            consider(score + work->log_prior[k * t->width + lane], k, &best, &choice);
        }
        for (int64_t i = r; i < smaller(r + LANES, rows); i++)
            predicted[work->rows[i]] = (int16_t)choice[i - r];
    }
}

void score_one(const mf_context *context, const mf_table *table, const tile *t, int64_t lane,
               const score_request *request, const score_work *work) {
    const int64_t n = table->rows, p = t->columns, classes = t->classes, b = t->first + lane;
    const double *x = table_x(table, b);
    double *scores = request->scores ? request->scores + b * n * classes : NULL;
    if (request->held_out_only) {
        memset(request->predicted + b * n, 0xFF, (size_t)n * sizeof(int16_t));
        if (scores) memset(scores, 0, (size_t)(n * classes) * sizeof(double));
    }
    for (int64_t next = 0; next < n && !cancelled(context);) {
        int64_t rows = 0;
        for (; next < n && rows < BLOCK; next++) {
            work->rows[rows] = (int32_t)next;
            rows += !request->held_out_only || table_weight(table, b, next) == 0;
        }
        for (int64_t r = 0; r < rows; r += LANES) {
            const double *source[LANES];
            for (int i = 0; i < LANES; i++)
                source[i] = x + work->rows[smaller(r + i, rows - 1)] * p;
            for (int64_t j = 0; j < p; j++) {
                vec column;
                UNROLLED for (int i = 0; i < LANES; i++) column[i] = source[i][j];
                *(vec *)(work->columns + j * BLOCK + r) = column;
            }
        }
        if (request->distances) distances_of_block(t, lane, rows, work);
        else scores_of_block(t, lane, rows, work);
        if (request->predicted) classify_block(t, lane, rows, work, request->predicted + b * n);
        for (int64_t r = 0; scores && r < rows; r++)
            for (int64_t k = 0; k < classes; k++)
                scores[work->rows[r] * classes + k] = work->scores[k * BLOCK + r];
    }
}

/* ---- A replicate in each lane, on a shared x ---- */

/* Adds the squares of `height` whitened coordinates, from coordinate i on, for a tile of rows. */
INLINE void add_squares(int height, int64_t i, int64_t p, const vec *w, const vec *shift,
                        const double *const *x, vec *sum) {
    vec z[2][TILE_ROWS];
    UNROLLED for (int h = 0; h < height; h++)
        UNROLLED for (int r = 0; r < TILE_ROWS; r++) z[h][r] = shift[i + h];
    for (int64_t j = 0; j <= i; j++)
        UNROLLED for (int r = 0; r < TILE_ROWS; r++)
            UNROLLED for (int h = 0; h < height; h++) z[h][r] -= w[(i + h) * p + j] * x[r][j];
    UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
        if (height == 2) z[1][r] -= w[(i + 1) * p + i + 1] * x[r][i + 1];
        UNROLLED for (int h = 0; h < height; h++) sum[r] += z[h][r] * z[h][r];
    }
}

static void quadratic_in_lanes(const tile *t, const double *x, int64_t rows,
                               const score_work *work) {
    const int64_t p = t->columns;
    for (int64_t k = 0; k < t->classes; k++) {
        const vec *w = (const vec *)t->whitener + k * p * p,
                  *shift = (const vec *)work->shift + k * p;
        for (int64_t top = 0; top < rows; top += TILE_ROWS) {
            const double *row[TILE_ROWS];
            UNROLLED for (int r = 0; r < TILE_ROWS; r++)
                row[r] = x + smaller(top + r, rows - 1) * p;
            vec sum[TILE_ROWS] = {0};
            if (p % 2) add_squares(1, 0, p, w, shift, row, sum);
            for (int64_t i = p % 2; i < p; i += 2) add_squares(2, i, p, w, shift, row, sum);
            UNROLLED for (int r = 0; r < TILE_ROWS; r++)
                ((vec *)work->scores)[(top + r) * t->classes + k] = -0.5 * sum[r];
        }
    }
}

static void linear_in_lanes(const tile *t, const double *x, int64_t rows, const score_work *work) {
    const int64_t ld = t->classes * LANES;
    for (int64_t r = 0; r < rows; r++) *(vec *)(work->scores + r * ld) = splat(0);
    product(SET, rows, ld - LANES, t->columns, by_rows(x, t->columns), work->slope + LANES, ld,
            work->scores + LANES, ld);
}

void score_lanes(const mf_table *table, const tile *t, const score_request *request,
                 const score_work *work) {
    typedef int16_t classes16 __attribute__((vector_size(LANES * sizeof(int16_t))));
    const int64_t n = table->rows, classes = t->classes, size = t->size;
    const vec *constant = (const vec *)work->constant, *log_prior = (const vec *)work->log_prior;
    for (int64_t top = 0; top < n; top += BLOCK) {
        const int64_t rows = smaller(n - top, BLOCK);
        const vec *scores = (const vec *)work->scores;
        if (t->matrices > 1) quadratic_in_lanes(t, table->x + top * t->columns, rows, work);
        else linear_in_lanes(t, table->x + top * t->columns, rows, work);

        classes16 chosen[BLOCK];
        for (int64_t r = 0; r < rows; r++) {
            vec best = splat(-INFINITY);
            mask choice = ~(mask){0};
            for (int64_t k = 0; k < classes; k++)
                consider(scores[r * classes + k] + constant[k] + log_prior[k], k, &best, &choice);
            chosen[r] = __builtin_convertvector(choice, classes16);
        }
        for (int64_t lane = 0; lane < size; lane++) {
            const int64_t at = (t->first + lane) * n + top;
            int16_t *restrict predicted = request->predicted + at;
            for (int64_t r = 0; r < rows; r++) predicted[r] = chosen[r][lane];
            for (int64_t r = 0; request->scores && r < rows; r++)
                for (int64_t k = 0; k < classes; k++)
                    request->scores[(at + r) * classes + k] =
                        scores[r * classes + k][lane] + constant[k][lane];
        }
    }
}
