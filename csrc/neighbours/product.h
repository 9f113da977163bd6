/* Replicates that measure the same distances with the same radii share the normal kernel's terms,
 * and one matrix product with their weights then gives all their sums. */
#ifndef MF_NEIGHBOURS_PRODUCT_H
#define MF_NEIGHBOURS_PRODUCT_H

#include "neighbours/search.h"

#define take_shared_terms MF_SYMBOL(take_shared_terms)
#define sum_shared_terms MF_SYMBOL(sum_shared_terms)

typedef struct {
    rule base;
    const search_request *request; /* with the replicates' own weights, which the searcher lacks */
    const double *rate; /* [candidates] 1 / (2 radius^2) */
    bool *answered;     /* [batch]; null where sharing would not pay */
    bool is_loaded;
    int64_t rows;             /* with the gaps between the searcher's sets */
    int64_t waiting, ld;      /* the queries that have been measured and not answered, and room */
    int32_t *query;           /* [waiting] */
    double *weights;          /* [batch][rows], in the searcher's order */
    double *distance, *terms; /* [rows][ld] */
    double *excess, *sums;    /* [classes][ld], and [a few replicates][ld] */
} shared_terms;

shared_terms take_shared_terms(arena *scratch, const search_request *request, const double *radius);

/* Write the log sums of the replicates that it marks as `answered`. Each of the others needs a
 * search of its own, because its weights are not valid or its nearest rows are too far away. */
mf_error sum_shared_terms(shared_terms *shared, searcher *s, const double *rate);

#endif
