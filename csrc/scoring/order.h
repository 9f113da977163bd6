/* Putting rankings in order, one in each lane. A ranking is one replicate's scores for one class.
 *
 * Each score becomes a key whose low bits are a slot: the row's number, plus `length` if the row is
 * of that class. Keys have 32 or 64 bits, and where they are too coarse the scores decide. */
#ifndef MF_SCORING_ORDER_H
#define MF_SCORING_ORDER_H

#include "core/simd.h"

enum { MOST_RANKINGS = MF_VEC_BYTES / sizeof(float) };

typedef struct {
    int64_t rows, length;          /* `length` is `rows` in whole runs of the sort */
    int64_t slots;                 /* a mask of the bits that a slot takes */
    int64_t counts[MOST_RANKINGS]; /* the rows in each lane */
    void *keys, *sorted;           /* [length] of one ranking, and [length] vectors */
    /* [length] each: the places where some lane passes between a class and its rivals without a
     * change of key, the slots of a run of equal keys, and the first and last places of ties */
    int64_t *doubtful, *run, *ties;
    int64_t doubts, tie_ends;
    int64_t reordered; /* the rows of the lane just settled that their keys left out of order */
} rankings;

/* The steps in their order, for one width of key. A NaN counts as the lowest score. */
typedef struct {
    int64_t lanes;
    /* `scores` and `truth` have `length` values. `wanted`, unless NULL, marks the rows to keep. */
    void (*enter)(rankings *, int64_t lane, const double *scores, const int32_t *truth, int32_t k,
                  const uint8_t *wanted);
    void (*sort)(rankings *, int64_t lanes);
    /* Makes one lane's order exact between the class and its rivals, and finds their ties. */
    void (*settle)(rankings *, int64_t lane, const double *scores);
    /* Gives each slot of the lane just settled the weight of the slots below it, plus half that of
     * those that tie with it. Returns the weight of all. */
    double (*sweep)(const rankings *, int64_t lane, const double *weight, double *below);
} ordering;

ordering MF_SYMBOL_AT(ordering, 32)(void), MF_SYMBOL_AT(ordering, 64)(void);

#endif
