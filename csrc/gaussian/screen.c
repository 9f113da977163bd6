/* Built with the float64 stages that it serves, but on vectors of float32. */
#undef MF_REAL_BITS
#define MF_REAL_BITS 32

#include "gaussian/screen.h"

#include <float.h>

#include "core/elementary.h"
#include "dense/dense.h"
#include "scoring/kernels.h"

enum { STEP = 3, BLOCK = STEP * LANES, SAMPLE = 64, LEAST_LOG = -40 };

static const float LEAST_ODDS = 1e-17f; /* above e^LEAST_LOG, which stands for anything smaller */
static const float MOST_LENGTH = 1e15f; /* the product of two such is still finite */

screen take_screen(arena *scratch, const mf_table *table, int64_t width, screen_terms kind,
                   mf_decision decision) {
    const int64_t p = table->columns;
    const int64_t terms = kind == PRODUCTS ? p * (p + 3) / 2 : kind == SQUARES ? 2 * p : p;
    screen s = {.rows = table->rows, .columns = p, .classes = table->classes, .width = width,
                .terms = terms, .kind = kind, .decision = decision};
    s.costs = TAKE(scratch, float, decision.costs ? s.classes : 0, s.classes);
    s.odds = TAKE(scratch, float, s.classes, BLOCK);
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
    const int64_t cells = s->decision.costs ? s->classes * s->classes : 0;
    double dearest = DBL_MIN;
    for (int64_t i = 0; i < cells; i++) dearest = fmax(dearest, s->decision.costs[i]);
    for (int64_t i = 0; i < cells; i++) s->costs[i] = (float)(s->decision.costs[i] / dearest);
    choose_units(table, s);
    for (int64_t top = 0; top < s->rows; top += BLOCK) {
        float *u = s->u + top * (p + 1), *length = u + p * BLOCK;
        const int64_t rows = smaller(s->rows - top, BLOCK);
        memset(u, 0, (size_t)((p + 1) * BLOCK) * sizeof *u);
        for (int64_t j = 0; j < p; j++, u += BLOCK) {
            const double centre = s->centre[j], gain = 1 / s->scale[j];
            for (int64_t r = 0; r < rows; r++)
                u[r] = (float)((table->x[(top + r) * p + j] - centre) * gain);
            const float of_squares = s->kind == SQUARES;
            for (int r = 0; r < BLOCK; r++)
                length[r] += u[r] * u[r] * (1 + of_squares * u[r] * u[r]);
        }
        for (int r = 0; r < BLOCK; r++)
            length[r] = s->kind == PRODUCTS ? length[r] + 1 : sqrtf(length[r]);
    }
}

static const float *form_terms(const screen *s, const float *u) {
    if (s->kind == LINEAR) return u;
    const vec *in = (const vec *)u;
    vec *restrict out = (vec *)s->products;
    for (int64_t i = 0; i < s->columns * STEP; i++) *out++ = in[i];
    for (int64_t i = 0; i < s->columns; i++) {
        const vec first[STEP] = {in[i * STEP], in[i * STEP + 1], in[i * STEP + 2]};
        for (int64_t j = s->kind == SQUARES ? i : 0; j <= i; j++)
            UNROLLED for (int v = 0; v < STEP; v++) *out++ = first[v] * in[j * STEP + v];
    }
    return s->products;
}

/* Class k's scores in one lane, and a bound on their rounding. */
INLINE vec score_of(const screen *s, int64_t at, int v, const vec *length, vec *error) {
    const float rounding = (float)(s->terms + 16) * FLT_EPSILON / 2, offset = s->offset[at];
    *error = rounding * s->length[at] * length[v] + rounding * (1 + fabsf(offset));
    return ((const vec *)s->scores)[at * STEP + v] + offset;
}

/* A class is sure if the least that its score can be passes the most that any other's can. */
INLINE void classify(const screen *s, int64_t lane, const vec *length, mask *restrict choice) {
    vec best[STEP], highest[STEP], second[STEP];
    UNROLLED for (int v = 0; v < STEP; v++) {
        best[v] = highest[v] = second[v] = splat(-INFINITY);
        choice[v] = (mask){0};
    }
    for (int64_t k = 0, at = lane; k < s->classes; k++, at += s->width) {
        if (s->offset[at] == -INFINITY) continue;
        UNROLLED for (int v = 0; v < STEP; v++) {
            vec error;
            const vec score = score_of(s, at, v, length, &error);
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

/* Finds numbers in proportion to the posteriors, their total, and a factor that bounds the error in
 * any ratio of their sums. The factor is NaN where no bound holds. */
INLINE void find_odds(const screen *s, int64_t lane, const vec *length, vec *total, vec *margin) {
    vec top[STEP], worst[STEP], *odds = (vec *)s->odds;
    UNROLLED for (int v = 0; v < STEP; v++)
        top[v] = splat(-INFINITY), worst[v] = total[v] = splat(0);
    for (int64_t k = 0, at = lane; k < s->classes; k++, at += s->width)
        UNROLLED for (int v = 0; v < STEP; v++) {
            vec error;
            odds[k * STEP + v] = score_of(s, at, v, length, &error);
            top[v] = vec_max(top[v], odds[k * STEP + v]);
            if (s->offset[at] != -INFINITY) worst[v] = vec_max(worst[v], error);
        }
    for (int64_t k = 0; k < s->classes; k++)
        UNROLLED for (int v = 0; v < STEP; v++) {
            vec power;
            const vec log_odds = vec_max(splat(LEAST_LOG), odds[k * STEP + v] - top[v]);
            const vec rest = exp_parts(log_odds, &power);
            total[v] += odds[k * STEP + v] = power + power * rest;
        }
    const float rounding = 2 * (float)(s->classes - LEAST_LOG) * FLT_EPSILON;
    UNROLLED for (int v = 0; v < STEP; v++) {
        const mask bounded = (worst[v] < 0.1f) & (length[v] < MOST_LENGTH);
        margin[v] = choose(bounded, 1 + rounding + 2.5f * worst[v], splat(NAN));
    }
}

INLINE void choose_cheapest(const screen *s, const vec *margin, mask *restrict choice) {
    vec least[STEP], second[STEP];
    UNROLLED for (int v = 0; v < STEP; v++) least[v] = second[v] = splat(INFINITY);
    for (int64_t answer = 0; answer < s->classes; answer++) {
        vec cost[STEP] = {0};
        for (int64_t k = 0; k < s->classes; k++)
            UNROLLED for (int v = 0; v < STEP; v++)
                cost[v] += s->costs[k * s->classes + answer] * ((const vec *)s->odds)[k * STEP + v];
        UNROLLED for (int v = 0; v < STEP; v++) {
            const mask better = cost[v] < least[v];
            choice[v] = (better & (sint)answer) | (~better & choice[v]);
            second[v] = vec_min(second[v], vec_max(least[v], cost[v]));
            least[v] = vec_min(least[v], cost[v]);
        }
    }
    UNROLLED for (int v = 0; v < STEP; v++) {
        const mask sure = least[v] * margin[v] + LEAST_ODDS * (float)s->classes < second[v];
        choice[v] = (sure & choice[v]) | (~sure & UNSURE);
    }
}

/* `classify` under costs or rejection. */
static void decide(const screen *s, int64_t lane, const vec *length, mask *restrict choice) {
    const float least_share = (float)(s->decision.reject - REJECTION_SLACK);
    vec total[STEP], margin[STEP];
    UNROLLED for (int v = 0; v < STEP; v++) choice[v] = (mask){0};
    find_odds(s, lane, length, total, margin);
    if (s->decision.costs) choose_cheapest(s, margin, choice);
    else classify(s, lane, length, choice);
    UNROLLED for (int v = 0; v < STEP; v++) {
        const vec shortfall = least_share * total[v];
        const mask accepted = shortfall * margin[v] < 1, rejected = shortfall > margin[v];
        choice[v] = rejected | (accepted & choice[v]) | (~accepted & UNSURE);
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
            const vec *length = (const vec *)u + p * STEP;
            if (own.decision.costs || own.decision.reject > 0) decide(&own, lane, length, choice);
            else classify(&own, lane, length, choice);
            UNROLLED for (int v = 0; v < STEP; v++) {
                (rows == BLOCK ? out : last)[v] = __builtin_convertvector(choice[v], classes16);
                doubts[lane] |= choice[v] == UNSURE;
            }
            if (rows < BLOCK) memcpy(out, last, (size_t)rows * sizeof *predicted);
        }
    }
    for (int64_t lane = 0; lane < size; lane++) {
        const bool moderate = is_moderate(s, lane);
        for (int64_t i = 0; !moderate && i < n; i++) predicted[lane * n + i] = UNSURE;
        unsure[lane] = !moderate || any(doubts[lane]);
    }
}
