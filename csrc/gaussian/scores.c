/* Scores in float64 for one replicate, with its rows along the vectors. */
#include "dense/dense.h"
#include "gaussian/stages.h"

enum {
    BLOCK = 72, /* rows scored together: whole tiles on every instruction set */
    BAND = 8,   /* rows of a triangular whitener that go into one product */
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
    work.scores = TAKE(scratch, double, t->classes, BLOCK);
    work.rows = TAKE(scratch, int32_t, 1, BLOCK);
    return work;
}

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

/* Keeps the first of the best. NaN never wins, so a failed fit leaves class -1. */
static void classify_block(const tile *t, int64_t lane, int64_t rows, const score_work *work,
                           int16_t *predicted) {
    for (int64_t r = 0; r < rows; r += LANES) {
        vec best = splat(-INFINITY);
        mask choice = ~(mask){0};
        for (int64_t k = 0; k < t->classes; k++) {
            const vec score =
                *(const vec *)(work->scores + k * BLOCK + r) + work->log_prior[k * t->width + lane];
            const mask better = score > best;
            best = choose(better, score, best);
            choice = (better & k) | (~better & choice);
        }
        for (int64_t i = r; i < smaller(r + LANES, rows); i++)
            predicted[work->rows[i]] = (int16_t)choice[i - r];
    }
}

void score_one(const mf_context *context, const mf_table *table, const tile *t, int64_t lane,
               const score_request *request, row_choice wanted, const score_work *work) {
    const int64_t n = table->rows, p = t->columns, classes = t->classes, b = t->first + lane;
    const double *x = table_x(table, b);
    double *scores = request->scores ? request->scores + b * n * classes : NULL;
    if (wanted == HELD_OUT_ROWS) {
        memset(request->predicted + b * n, 0xFF, (size_t)n * sizeof(int16_t));
        if (scores) memset(scores, 0, (size_t)(n * classes) * sizeof(double));
    }
    for (int64_t next = 0; next < n && !cancelled(context);) {
        int64_t rows = 0;
        for (; next < n && rows < BLOCK; next++) {
            work->rows[rows] = (int32_t)next;
            rows += wanted == UNSURE_ROWS ? request->predicted[b * n + next] == UNSURE
                                          : wanted == ALL_ROWS || table_weight(table, b, next) == 0;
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
