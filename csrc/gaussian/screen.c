#undef MF_REAL_BITS
#define MF_REAL_BITS 32

#include "gaussian/screen.h"

#include <float.h>

#include "dense/dense.h"

enum { BLOCK = 3 * LANES, SAMPLE = 64 };

static const float MOST_LENGTH = 1e15f; /* the product of two such is still finite */

screen take_screen(arena *scratch, const mf_table *table, int64_t width, bool quadratic) {
    const int64_t p = table->columns, terms = quadratic ? p * (p + 3) / 2 : p;
    screen s = {.rows = table->rows, .columns = p, .classes = table->classes, .width = width,
                .terms = terms, .quadratic = quadratic};
    s.centre = TAKE(scratch, double, 1, p);
    s.scale = TAKE(scratch, double, 1, p);
    s.coefficients = TAKE(scratch, float, terms, s.classes * width);
    s.offset = TAKE(scratch, float, s.classes, width);
    s.length = TAKE(scratch, float, s.classes, width);
    s.u = TAKE(scratch, float, round_up(s.rows, BLOCK), p + 1);
    s.products = TAKE(scratch, float, terms, BLOCK);
    s.scores = TAKE(scratch, float, s.classes * width, BLOCK);
    return s;
}

/* A poor choice of units only leaves more rows unsure, so a sample of the rows will do. */
static void choose_units(const mf_table *table, const screen *s) {
    const int64_t p = s->columns, taken = smaller(s->rows, SAMPLE), step = s->rows / SAMPLE * p;
    for (int64_t j = 0; j < p; j++) {
        const double *column = table->x + j;
        double sum = 0, spread = 0;
        for (int64_t i = 0; i < taken; i++) sum += column[i * larger(step, p)];
        s->centre[j] = isfinite(sum) && taken ? sum / (double)taken : 0;
        for (int64_t i = 0; i < taken; i++)
            spread += fabs(column[i * larger(step, p)] - s->centre[j]);
        const bool usable = isfinite(spread) && spread > 1e-12 * fabs(s->centre[j]) + DBL_MIN;
        s->scale[j] = usable ? spread / (double)taken : 1;
    }
}

void load_screen(const mf_table *table, const screen *s) {
    const int64_t p = s->columns;
    choose_units(table, s);
    for (int64_t top = 0; top < s->rows; top += BLOCK) {
        float *u = s->u + top * (p + 1), *length = u + p * BLOCK;
        const int64_t rows = smaller(s->rows - top, BLOCK);
        memset(u, 0, (size_t)((p + 1) * BLOCK) * sizeof *u);
        for (int64_t j = 0; j < p; j++, u += BLOCK) {
            const double centre = s->centre[j], gain = 1 / s->scale[j];
            for (int64_t r = 0; r < rows; r++)
                u[r] = (float)((table->x[(top + r) * p + j] - centre) * gain);
            for (int r = 0; r < BLOCK; r++) length[r] += u[r] * u[r];
        }
        for (int r = 0; r < BLOCK; r++)
            length[r] = s->quadratic ? length[r] + 1 : sqrtf(length[r]);
    }
}

static const float *form_terms(const screen *s, const float *u) {
    enum { STEP = BLOCK / LANES };
    if (!s->quadratic) return u;
    const vec *in = (const vec *)u;
    vec *restrict out = (vec *)s->products;
    for (int64_t i = 0; i < s->columns * STEP; i++) *out++ = in[i];
    for (int64_t i = 0; i < s->columns; i++) {
        const vec first[STEP] = {in[i * STEP], in[i * STEP + 1], in[i * STEP + 2]};
        for (int64_t j = 0; j <= i; j++)
            UNROLLED for (int v = 0; v < STEP; v++) *out++ = first[v] * in[j * STEP + v];
    }
    return s->products;
}

/* A class is sure if the least that its score can be passes the most that any other's can. */
INLINE mask classify(const screen *s, int64_t lane, int64_t r, vec length) {
    const float rounding = (float)(s->terms + 16) * FLT_EPSILON / 2;
    vec best = splat(-INFINITY), highest = best, second = best;
    mask choice = {0};
    for (int64_t k = 0, at = lane; k < s->classes; k++, at += s->width) {
        const float offset = s->offset[at];
        if (offset == -INFINITY) continue;
        const vec score = *(const vec *)(s->scores + at * BLOCK + r) + offset;
        const vec error = rounding * s->length[at] * length + rounding * (1 + fabsf(offset));
        const mask better = score - error > best;
        choice = (better & (sint)k) | (~better & choice);
        best = vec_max(best, score - error);
        second = vec_max(second, vec_min(highest, score + error));
        highest = vec_max(highest, score + error);
    }
    const mask sure = (best > second) & (length < MOST_LENGTH);
    return (sure & choice) | (~sure & UNSURE);
}

static bool is_moderate(const screen *s, int64_t lane) {
    bool moderate = true;
    for (int64_t at = lane; at < s->classes * s->width; at += s->width)
        moderate &= s->offset[at] == -INFINITY ||
                    (s->length[at] < MOST_LENGTH && fabsf(s->offset[at]) < MOST_LENGTH);
    return moderate;
}

void screen_rows(const screen *s, int64_t size, int16_t *predicted, bool *unsure) {
    typedef int16_t classes16 __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
    const int64_t n = s->rows, p = s->columns, others = (s->classes - 1) * s->width;
    mask doubts[LANES] = {0};
    memset(s->scores, 0, (size_t)(s->width * BLOCK) * sizeof(float));
    for (int64_t top = 0; top < n; top += BLOCK) {
        const int64_t rows = smaller(n - top, BLOCK);
        const float *u = s->u + top * (p + 1);
        product(SET, others, rows, s->terms, transposed(s->coefficients, others), form_terms(s, u),
                BLOCK, s->scores + s->width * BLOCK, BLOCK);
        for (int64_t r = 0; r < rows; r += LANES)
            for (int64_t lane = 0; lane < size; lane++) {
                const mask choice = classify(s, lane, r, *(const vec *)(u + p * BLOCK + r));
                const classes16 narrow = __builtin_convertvector(choice, classes16);
                int16_t *out = predicted + lane * n + top + r;
                /* A spill past a replicate's last row would land on classes already written. */
                if (r + LANES <= rows) *(classes16 *)out = narrow;
                else for (int64_t i = 0; i < rows - r; i++) out[i] = narrow[i];
                doubts[lane] |= choice < 0;
            }
    }
    for (int64_t lane = 0; lane < size; lane++) {
        const bool moderate = is_moderate(s, lane);
        for (int64_t i = 0; !moderate && i < n; i++) predicted[lane * n + i] = UNSURE;
        unsure[lane] = !moderate || any(doubts[lane]);
    }
}
