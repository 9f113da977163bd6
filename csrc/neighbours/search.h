/* The search that both rules share. A packet of queries, one a lane, meets the training rows a leaf
 * at a time, and the rule folds each leaf's squared distances into what it keeps. Distances come
 * from differences, not from dot products, so that near rows keep their precision and ties hold. */
#ifndef MF_SEARCH_H
#define MF_SEARCH_H

#include "core/simd.h"
#include "neighbours/neighbours.h"
#include "neighbours/sieve.h"
#include "neighbours/tree.h"

#define take_searcher MF_SYMBOL(take_searcher)
#define search_replicate MF_SYMBOL(search_replicate)
#define search_all_rows MF_SYMBOL(search_all_rows)
#define sharing_queries MF_SYMBOL(sharing_queries)
#define walk_set MF_SYMBOL(walk_set)

/* As in manyfit_kernels/neighbours.py. */
static const double TIE_TOLERANCE = 1e-9, TIE_BREAK = 1e-10, CLASS_TILT = 2e-14;
static const double LARGEST_SQUARE = 1e300;
/* Beyond every true distance, yet short of the infinite distance of a row that is left out. */
static const double EVERYWHERE = 1e301;

/* Training rows that are searched together, under one metric. */
typedef struct {
    int64_t start, count; /* among the searcher's training rows; start is a multiple of PACKET */
    double *boxes;        /* [node][dimension][low, high], or null where there is no tree */
    const double *whitener, *origin;
} row_set;

typedef struct {
    const mf_context *context;
    const search_request *request;
    int64_t dimensions;
    int32_t n_sets; /* one, or one for each class */
    row_set *sets;
    /* The replicate's training rows, set after set. */
    int32_t *row, *label;
    double *weight, *points, *boxes;
    /* Its wanted queries, and the current packet of them. */
    const double *query_x;
    int32_t *query;
    vec *packet;
    const row_set *packet_set; /* whose metric the packet is in */
    const int32_t *packet_rows;
    int packet_size;
    mask packet_units[VECTORS], packet_finite[VECTORS];
    vec *sums; /* [class][candidate][VECTORS]: the rule leaves its log sums here */
    double *centred, *unordered;
    keyed_row *keys;
    /* For a rule that wants only the nearest rows of one set. */
    bool may_sift, sifts;
    sieve sieve;
    int32_t *listed;
} searcher;

/* The part of a rule that the search sees. A rule's own state follows it in a larger struct. */
typedef struct rule rule;
struct rule {
    vec reach[VECTORS]; /* rows at a greater squared distance do not matter */
    int64_t nearest;    /* rows that will fix the reach; 0 if they do not */
    /* Answer the searcher's packet, by walking its sets. */
    void (*answer)(rule *self, searcher *s);
    /* Take in the distances, [count][VECTORS], to the training rows from `first` on. */
    void (*visit)(rule *self, const searcher *s, int64_t first, int count, const vec *distance);
};

void take_searcher(arena *scratch, const search_request *request, bool by_class, searcher *s);
/* Write replicate b's log sums and status; `status` holds what the caller already found wrong. */
mf_error search_replicate(searcher *s, int64_t b, int32_t status, rule *r);
/* The queries that all the replicates want together, if they measure the same distances; else 0. */
int64_t sharing_queries(const search_request *request);
/* Let a rule answer every query once, as if each row had a weight of 1, and keep what it finds.
 * It writes over the first replicate's log sums. `usable` is false if some value is not finite. */
mf_error search_all_rows(searcher *s, rule *r, bool *usable);
/* Visit every leaf of a set that is within the rule's reach of the packet, nearer leaves first. */
void walk_set(searcher *s, const row_set *set, rule *r);

INLINE bool is_wanted(const mf_search *search, int64_t b, int64_t query) {
    return !search->wanted || search->wanted[b * search->queries + query];
}

#endif
