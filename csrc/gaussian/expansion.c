/* A tile's scores expanded in the terms of a screen. */
#include "gaussian/stages.h"

typedef float narrow __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

/* Writes class k's coefficients, and returns its score at the centre. */
static vec expand_linear(const tile *t, const score_work *work, const screen *s, int64_t k,
                         vec *restrict terms) {
    vec score = {0};
    for (int64_t j = 0; j < t->columns; j++) {
        terms[j] = splat(0);
        if (k == 0) continue;
        const vec slope = ((const vec *)work->slope)[j * t->classes + k];
        terms[j] = slope * s->scale[j];
        score += slope * s->centre[j];
    }
    return score;
}

static vec expand_quadratic(const tile *t, const score_work *work, const screen *s, int64_t k,
                            vec *restrict terms) {
    const int64_t p = t->columns, step = row_step(t);
    const vec *w = (const vec *)t->whitener + k * matrix_size(t);
    const vec *shift = (const vec *)work->shift + k * p;
    vec *restrict apart = (vec *)work->spare, *products = terms + p, score = {0};
    for (int64_t i = 0; i < p; i++) {
        vec sum = shift[i];
        for (int64_t j = row_start(t, i); j <= i; j++) sum -= w[i * step + j] * s->centre[j];
        apart[i] = sum;
        score -= sum * sum / 2;
    }
    for (int64_t i = 0; t->diagonal && i < p; i++) {
        const vec root = w[i] * s->scale[i];
        terms[i] = root * apart[i];
        products[i] = root * root / -2;
    }
    for (int64_t i = 0; !t->diagonal && i < p; products += ++i) {
        vec slope = {0};
        for (int64_t m = i; m < p; m++) slope += w[m * p + i] * apart[m];
        terms[i] = slope * s->scale[i];
        for (int64_t j = 0; j <= i; j += DOTS) {
            vec sums[DOTS] = {0};
            for (int64_t m = i; m < p; m++)
                UNROLLED for (int d = 0; d < DOTS; d++) sums[d] -= w[m * p + i] * w[m * p + j + d];
            UNROLLED for (int d = 0; d < DOTS; d++)
                if (j + d <= i) products[j + d] = sums[d] * (s->scale[i] * s->scale[j + d]);
        }
        products[i] *= 0.5;
    }
    return score;
}

void expand_scores(const tile *t, const score_work *work, const screen *s, double *spare) {
    vec *base = (vec *)spare, *own = base + s->terms, base_score = {0};
    for (int64_t k = 0; k < t->classes; k++) {
        vec squares = {0};
        const vec score =
            (s->kind == LINEAR ? expand_linear : expand_quadratic)(t, work, s, k, k ? own : base);
        for (int64_t term = 0; k > 0 && term < s->terms; term++) {
            const vec difference = own[term] - base[term];
            squares += difference * difference;
            ((narrow *)s->coefficients)[term * (t->classes - 1) + k - 1] =
                __builtin_convertvector(difference, narrow);
        }
        /* Any constant may be taken from every offset; this one keeps them small. */
        const vec constant = ((const vec *)work->constant)[k];
        if (k == 0) base_score = score + choose(constant > -INFINITY, constant, splat(0));
        const vec offset = score + constant - base_score + ((const vec *)work->log_prior)[k];
        /* Only an impossible class may have an offset of -infinity: overflow must not give one. */
        const mask overflows = (offset < -1e30) & (offset > -INFINITY);
        ((narrow *)s->offset)[k] =
            __builtin_convertvector(choose(overflows, splat(NAN), offset), narrow);
        ((narrow *)s->length)[k] = __builtin_convertvector(vec_sqrt(squares), narrow);
    }
}
