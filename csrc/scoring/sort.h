#ifndef MF_SCORING_SORT_H
#define MF_SCORING_SORT_H

#include "core/simd.h"

#define sort_lanes MF_SYMBOL(sort_lanes)

enum { SORT_RUN = 16 };

/* Puts each lane of keys[count] in ascending order. `count` is a multiple of SORT_RUN, and no key
 * is NaN. */
void sort_lanes(vec *keys, int64_t count);

#endif
