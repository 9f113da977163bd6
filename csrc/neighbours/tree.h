/* The layout of a search's points, and the k-d tree over them. */
#ifndef MF_TREE_H
#define MF_TREE_H

#include "core/simd.h"

#define spatial_order MF_SYMBOL(spatial_order)
#define bound_boxes MF_SYMBOL(bound_boxes)

enum { VECTORS = 2, PACKET = VECTORS * LANES, LEAF = 64 };

/* Points lie in blocks of PACKET: [block][dimension][PACKET]. */
INLINE double coordinate(const double *points, int64_t dimensions, int64_t point, int64_t j) {
    return points[(point / PACKET * dimensions + j) * PACKET + point % PACKET];
}

/* A k-d tree is implicit in the order of its points: node i has children 2i + 1 and 2i + 2, and
 * gives this many of its points to the first. */
INLINE int64_t first_half(int64_t count) { return round_up(count / 2, PACKET); }

typedef struct {
    double key;
    int32_t row;
} keyed_row;

/* Put rows[count], whose coordinates are `points`, in the order of a tree with the given leaves. */
void spatial_order(const double *points, int64_t dimensions, int64_t count, int64_t leaf,
                   keyed_row *keys, int32_t *rows);
/* Fill the boxes of `node` and of all below it, for points that are in that order. */
void bound_boxes(const double *points, int64_t dimensions, int64_t count, int64_t node,
                 double *boxes);

#endif
