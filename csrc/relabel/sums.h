/* Each class's sum of the training rows, under many labellings. A table holds the sum of every
 * subset of a few rows, so that one addition does the work of a product's several. */
#ifndef MF_RELABEL_SUMS_H
#define MF_RELABEL_SUMS_H

#include "relabel/tile.h"

#define take_class_sums MF_SYMBOL(take_class_sums)
#define find_members MF_SYMBOL(find_members)
#define sum_classes MF_SYMBOL(sum_classes)

typedef struct {
    int64_t classes, rows, tiles; /* `tiles` counts all those of the call */
    int64_t at_once;              /* tiles that share each table of subsets */
    lanes *count;                 /* [tiles][K] */
    lanes *sums;                  /* [at_once][K][rank] */

    uint16_t *subsets; /* [passes][tiles][K - 1][TILE][groups] each class's places in a table */
    vec *table, *strip, *running;
} class_sums;

class_sums take_class_sums(arena *scratch, const mf_labellings *in);

/* Reads the labellings, of which the last also fills the last tile. */
void find_members(const mf_labellings *in, const class_sums *s);

/* Fills `sums` for up to `at_once` tiles from `first` on, and for all classes but the last. */
void sum_classes(const basis *b, const class_sums *s, int64_t first);

#endif
