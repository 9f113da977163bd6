/* Classifies a shared x under a tile of fits in float32, where a score is one product with the
 * rows' pairwise products. A rigorous bound on its rounding marks each row that is too close to
 * call, and the caller scores those in float64: the classes are those of float64 throughout. */
#ifndef MF_GAUSSIAN_SCREEN_H
#define MF_GAUSSIAN_SCREEN_H

#include "core/simd.h"

#define take_screen MF_SYMBOL_AT(take_screen, 32)
#define load_screen MF_SYMBOL_AT(load_screen, 32)
#define screen_rows MF_SYMBOL_AT(screen_rows, 32)

enum { UNSURE = -2 };

/* With u = (x - centre) / scale, the terms are u, and then nothing more, the squares of u, or the
 * lower triangle of u u'. */
typedef enum { LINEAR, SQUARES, PRODUCTS } screen_terms;

/* Class k's score less class 0's is offset + coefficients . terms. */
typedef struct {
    int64_t rows, columns, classes, width, terms;
    screen_terms kind;
    mf_decision decision;
    float *costs, *odds;    /* [K][K] scaled to at most 1, and [K][block] */
    double *centre, *scale; /* [p] */
    float *coefficients;    /* [terms][K - 1][width] */
    float *offset, *length; /* [K][width]; the second is the coefficients' Euclidean length */
    float *u;               /* [blocks][p + 1][block]: u, then a bound on the terms' length */
    float *products, *scores;
} screen;

screen take_screen(arena *scratch, const mf_table *table, int64_t width, screen_terms kind,
                   mf_decision decision);
void load_screen(const mf_table *table, const screen *s);
/* Writes predicted [size][rows], and whether each replicate has any row that is UNSURE. */
void screen_rows(const screen *s, int64_t size, int16_t *predicted, bool *unsure);

#endif
