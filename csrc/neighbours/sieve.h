/* Spares a search most of its distances. A float32 product gives a rigorous lower bound on each,
 * and only the rows that a bound cannot exclude are measured: the answers do not change. */
#ifndef MF_SIEVE_H
#define MF_SIEVE_H

#include "core/simd.h"

#define take_sieve MF_SYMBOL_AT(take_sieve, 32)
#define load_sieve MF_SYMBOL_AT(load_sieve, 32)
#define aim_sieve MF_SYMBOL_AT(aim_sieve, 32)
#define bound_span MF_SYMBOL_AT(bound_span, 32)
#define sift MF_SYMBOL_AT(sift, 32)

enum { SPAN = 64 * 48 }; /* rows whose bounds stay in cache; whole blocks at any vector width */

/* With u = (x - centre) * gain, a bound is |q|^2 + |r|^2 - 2 q . r, its squares a little shrunk.
 * Points and queries come as the search keeps them, in blocks of `packet`. */
typedef struct {
    int64_t dimensions, packet;
    double *centre, gain;
    float *rows;     /* [blocks][dimensions + 1][block]: r, then its square */
    float *queries;  /* [dimensions + 1][packet]: -2 q, then 1 */
    double *squares; /* [packet] of the queries */
    float *bounds;   /* [blocks of a span][packet][block], less the query's square */
    int32_t *taken;  /* [SPAN] */
    int64_t first, count; /* of the span */
} sieve;

sieve take_sieve(arena *scratch, int64_t rows, int64_t dimensions, int64_t packet);
void load_sieve(sieve *s, const double *points, int64_t count);
void aim_sieve(const sieve *s, const double *packet);
void bound_span(sieve *s, int64_t first, int64_t count);
/* List the span's rows that are not yet taken and may lie within a query's squared reach[packet].
 * Unless `nearest` is 0, list only about so many for each query, those that look nearest. */
int64_t sift(const sieve *s, const double *reach, int64_t nearest, int32_t *listed);

#endif
