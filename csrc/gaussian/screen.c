/* Built with the float64 stages that it serves, but on vectors of float32. */
#undef MF_REAL_BITS
#define MF_REAL_BITS 32

#include "gaussian/screen.h"

#include <float.h>

#include "dense/dense.h"

enum { STEP = 3, BLOCK = STEP * LANES, SAMPLE = 64 };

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
INLINE void classify(const screen *s, int64_t lane, const vec *length, mask *restrict choice) {
    const float rounding = (float)(s->terms + 16) * FLT_EPSILON / 2;
    vec best[STEP], highest[STEP], second[STEP];
    UNROLLED for (int v = 0; v < STEP; v++) {
        best[v] = highest[v] = second[v] = splat(-INFINITY);
        choice[v] = (mask){0};
    }
    for (int64_t k = 0, at = lane; k < s->classes; k++, at += s->width) {
        const float offset = s->offset[at], slope = rounding * s->length[at];
        if (offset == -INFINITY) continue;
        UNROLLED for (int v = 0; v < STEP; v++) {
            const vec score = ((const vec *)s->scores)[at * STEP + v] + offset;
            const vec error = slope * length[v] + rounding * (1 + fabsf(offset));
            const mask better = score - error > best[v];
            choice[v] = (better & (sint)k) | (~better & choice[v]);
            best[v] = vec_max(best[v], score - error);
            second[v] = vec_max(second[v], vec_min(highest[v], score + error));
            highest[v] = vec_max(highest[v], score + error);
        }
    }
    UNROLLED for (int v = 0; v < STEP; v++) {
        const mask sure = (best[v] > second[v]) & (length[v] < MOST_LENGTH);
        choice[v] = (sure & choice[v]) | (~sure & UNSURE);
    }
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
    const screen own = *s; /* a copy, which no store below can be taken to change */
    mask doubts[LANES] = {0};
    memset(s->scores, 0, (size_t)(s->width * BLOCK) * sizeof(float));
    for (int64_t top = 0; top < n; top += BLOCK) {
        const int64_t rows = smaller(n - top, BLOCK);
        const float *u = s->u + top * (p + 1);
        product(SET, others, rows, s->terms, transposed(s->coefficients, others), form_terms(s, u),
                BLOCK, s->scores + s->width * BLOCK, BLOCK);
        for (int64_t lane = 0; lane < size; lane++) {
            mask choice[STEP];
            classes16 last[STEP], *out = (classes16 *)(predicted + lane * n + top);
            classify(&own, lane, (const vec *)u + p * STEP, choice);
            UNROLLED for (int v = 0; v < STEP; v++) {
                (rows == BLOCK ? out : last)[v] = __builtin_convertvector(choice[v], classes16);
                doubts[lane] |= choice[v];
            }
            if (rows < BLOCK) memcpy(out, last, (size_t)rows * sizeof *predicted);
        }
    }
    for (int64_t lane = 0; lane < size; lane++) {
        const bool moderate = is_moderate(s, lane);
        for (int64_t i = 0; !moderate && i < n; i++) predicted[lane * n + i] = UNSURE;
        unsure[lane] = !moderate || any(doubts[lane] < 0);
    }
}
