/* A tile of labellings, one in each lane. Every array's last axis is the TILE labellings. */
#ifndef MF_RELABEL_TILE_H
#define MF_RELABEL_TILE_H

#include "relabel/basis.h"

#define fit_tile MF_SYMBOL(fit_tile)
#define score_tile MF_SYMBOL(score_tile)

enum { VECTORS = 3, TILE = VECTORS * LANES };

typedef vec lanes[VECTORS];

/* Slopes and scores are those of each class against the last, so they take K - 1 arrays. */
typedef struct {
    int64_t classes, rows, tested;
    int64_t first, size;    /* the first labelling, and how many lanes are real ones */
    const lanes *y, *truth; /* [rows] only for Ledoit-Wolf, and [tested] */
    lanes *count;           /* [K] */
    lanes *sums;            /* [K][rank] of each class's rows */
    lanes *slopes;          /* [K - 1][rank] */
    lanes *constants;       /* [K - 1] */
    lanes *by_row;          /* [K][the larger of rows and tested] */
    vec *spare;             /* [VECTORS * rank + K * K + 2 * K + 3 * tested] */
    int32_t status[TILE];
} tile;

/* Takes the counts, and the sums of all classes but the last. */
void fit_tile(const basis *b, const mf_linear_rule *rule, tile *t);

/* Answers the query set `set`, and writes the results numbered from `at`, which counts sets. */
void score_tile(const basis *b, const mf_linear_rule *rule, const tile *t, int64_t set, int64_t at,
                int64_t labellings, const mf_relabelled *results);

#endif
