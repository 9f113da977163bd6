/* What the two ways to a replicate's moments share. */
#ifndef MF_GAUSSIAN_MOMENTS_H
#define MF_GAUSSIAN_MOMENTS_H

#include "gaussian/stages.h"

#define take_product_work MF_SYMBOL(take_product_work)
#define sort_by_class MF_SYMBOL(sort_by_class)

/* The part of `take_moment_work` that only a group needs. */
void take_product_work(arena *scratch, const mf_table *table, const tile *model, moment_work *work);
void sort_by_class(const mf_table *table, int64_t b, moment_work *work);

INLINE int32_t presence(const tile *t, int64_t lane) {
    int64_t present = 0;
    for (int64_t k = 0; k < t->classes; k++) present += t->count[k * t->width + lane] != 0;
    return (present < t->classes ? MF_CLASS_ABSENT : 0) | (present == 0 ? MF_NO_ROWS : 0);
}

#endif
