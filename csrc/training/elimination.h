/* The weight-elimination penalty of Weigend, Rumelhart and Huberman (1991), at strength 1. */
#ifndef MF_ELIMINATION_H
#define MF_ELIMINATION_H

#include "core/simd.h"

typedef struct {
    vec cost;
    vec pull; /* the cost's derivative, divided by the weight */
} elimination_terms;

INLINE elimination_terms eliminate(vec w, double inverse_square_scale) {
    const vec square = w * w * inverse_square_scale, rest = 1 / (1 + square);
    return (elimination_terms){square * rest, 2 * inverse_square_scale * rest * rest};
}

#endif
