/* Replicates that measure the same distances share one list of each query's nearest rows. A
 * replicate then reads its votes off the list, passing over the rows that it lacks. */
#ifndef MF_ORDER_H
#define MF_ORDER_H

#include "neighbours/search.h"

#define take_order MF_SYMBOL(take_order)
#define vote_in_order MF_SYMBOL(vote_in_order)

typedef struct {
    int64_t length;   /* of each list; 0 where sharing would not pay */
    double *distance; /* [queries][length] ascending, and infinite after the last row */
    int32_t *row;     /* [queries][length] */
    /* For LANES replicates at a time. */
    vec *weight, *places, *label; /* [rows] */
    vec *k, *limits;              /* [candidates] */
    vec *sums;                    /* [candidates][classes] */
} shared_order;

/* The places among the k that a row fills. */
INLINE int64_t places(double weight, int64_t most) {
    return weight < 1 ? 1 : weight < (double)most ? (int64_t)(weight + 0.5) : most;
}

/* What a vote loses for each unit of distance, so that the nearer class wins a tied count. */
INLINE vec fading(vec reach) {
    return choose(reach > 1 / LARGEST_SQUARE, TIE_BREAK / reach, splat(0));
}

/* `deepest` is the largest k. */
shared_order take_order(arena *scratch, const search_request *request, int64_t deepest);

/* Put a row in its place in a query's list, unless it lies beyond the end. */
INLINE void enlist(const shared_order *order, int64_t query, double away, int32_t row) {
    double *distance = order->distance + query * order->length;
    int32_t *rows = order->row + query * order->length;
    int64_t at = order->length - 1;
    if (!(away < distance[at])) return;
    for (; at > 0 && distance[at - 1] > away; at--)
        distance[at] = distance[at - 1], rows[at] = rows[at - 1];
    distance[at] = away, rows[at] = row;
}

/* Write the log sums of the replicates from `first` on, one in each lane. Returns the lanes that
 * need a search of their own, because a list is too short or their weights are not valid. */
mask vote_in_order(const shared_order *order, const search_request *request, int64_t first,
                   const int32_t *k);

#endif
