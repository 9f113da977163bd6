/* k nearest neighbours: the walk finds every k-th distance, and the rows that it kept then vote. */
#include "core/elementary.h"
#include "neighbours/order.h"

enum {
    GROUP = 8,   /* rows that are dismissed by one test */
    SHALLOW = 8, /* up to this k, inserting a row costs less than asking whether to */
    DEEP = 96,   /* past this k, bisecting for the k-th distance beats keeping a sorted list */
};

/* What one vector of queries has found so far. */
typedef struct {
    vec *nearest;   /* [depth] the least distances in order, a row's as often as it has places */
    vec *distance;  /* [count] of the rows that were within reach when they were met */
    double *places; /* [count] */
    int64_t *row, count;
    int64_t full; /* past DEEP: the count at which to trim. `nearest` only bounds the k-th */
} shortlist;

typedef struct {
    rule base;
    const int32_t *k;
    int64_t depth; /* the largest k, or all the places that the replicate's rows fill */
    shortlist found[VECTORS];
    vec *limits; /* [candidates] */
    shared_order order;
} voting;

/* Merge copies of a distance into a sorted list, without branching on where they belong. */
INLINE void insert(vec *nearest, int64_t depth, vec distance, int64_t copies) {
    for (int64_t j = depth - 1; j >= 0; j--) {
        const vec floor = j >= copies ? nearest[j - copies] : splat(0);
        nearest[j] = vec_min(vec_max(floor, distance), nearest[j]);
    }
}

/* A distance within which each lane's rows fill from k to `most` places, or the least within which
 * they fill k; `high` if none under it does. Halving the bits ends within 64 passes. */
static vec bisect(const shortlist *list, double k, double most, vec high) {
    vec low = {0}, filled = splat(INFINITY);
    while (any((low < high) & (filled > most))) {
        const vec middle = (vec)((mask)low + (((mask)high - (mask)low) >> 1));
        vec inside = {0}, below = low, above = high;
        for (int64_t i = 0; i < list->count; i++) {
            const vec away = list->distance[i];
            const mask within = away <= middle;
            inside += choose(within, splat(list->places[i]), splat(0));
            below = vec_max(choose(within, away, low), below);
            above = vec_min(choose(within, high, away), above);
        }
        const mask enough = inside >= k;
        low = choose(enough, low, above);
        high = choose(enough, below, high);
        filled = choose(enough, inside, filled);
    }
    return high;
}

/* Tighten the bound on the k-th distance, and drop the rows that are now out of every reach. */
static void trim(shortlist *list, int64_t depth) {
    vec *bound = list->nearest + depth - 1;
    *bound = bisect(list, (double)depth, 1.25 * (double)depth, *bound);
    const vec reach = *bound * (1 + TIE_TOLERANCE);
    int64_t kept = 0;
    for (int64_t i = 0; i < list->count; i++) {
        list->distance[kept] = list->distance[i];
        list->places[kept] = list->places[i];
        list->row[kept] = list->row[i];
        kept += any(list->distance[kept] <= reach);
    }
    list->count = kept;
    list->full = kept + kept / 2 + depth;
}

/* The distance within which each lane's rows fill k places, and a little more for ties. */
static vec limit(const shortlist *list, int64_t depth, int64_t k) {
    k = smaller(k, depth);
    const vec kth = depth > DEEP ? bisect(list, (double)k, (double)k, list->nearest[depth - 1])
                                 : list->nearest[k - 1];
    return kth * (1 + TIE_TOLERANCE);
}

static void visit(rule *self, const searcher *s, int64_t first, int count, const vec *distance) {
    voting *votes = (voting *)self;
    const int64_t depth = votes->depth;
    for (int v = 0; v < VECTORS; v++) {
        shortlist *list = votes->found + v;
        vec reach = self->reach[v];
        for (int from = 0; from < count; from += GROUP) {
            const int to = (int)smaller(from + GROUP, count);
            vec least = splat(INFINITY);
            for (int i = from; i < to; i++) least = vec_min(distance[i * VECTORS + v], least);
            if (!any(least <= reach)) continue;
            for (int i = from; i < to; i++) {
                const vec away = distance[i * VECTORS + v];
                if (depth > SHALLOW && !any(away <= reach)) continue;
                const int64_t copies = places(s->weight[first + i], depth);
                if (depth > DEEP) list->places[list->count] = (double)copies;
                else insert(list->nearest, depth, away, copies);
                list->distance[list->count] = away;
                list->row[list->count++] = first + i;
            }
            if (depth > DEEP && list->count >= list->full) trim(list, depth);
            reach = list->nearest[depth - 1] * (1 + TIE_TOLERANCE);
        }
        self->reach[v] = reach;
    }
}

/* The distance of the farthest row that was not left out. */
static vec farthest(const shortlist *list) {
    vec far = {0};
    for (int64_t i = 0; i < list->count; i++)
        far = choose(list->distance[i] < EVERYWHERE, vec_max(list->distance[i], far), far);
    return far;
}

static void count_votes(voting *votes, const searcher *s, int v) {
    shortlist *list = votes->found + v;
    const int64_t candidates = s->request->candidates;
    vec *restrict limits = votes->limits;
    vec reach = {0};
    if (votes->depth > DEEP) trim(list, votes->depth);
    for (int64_t c = 0; c < candidates; c++) {
        limits[c] = limit(list, votes->depth, votes->k[c]);
        reach = vec_max(limits[c], reach);
    }
    if (any(reach >= EVERYWHERE)) reach = choose(reach < EVERYWHERE, reach, farthest(list));
    const vec fade = fading(reach);
    for (int64_t i = 0; i < list->count; i++) {
        const vec away = list->distance[i], vote = (1 - away * fade) * s->weight[list->row[i]];
        vec *restrict sums = s->sums + s->label[list->row[i]] * candidates * VECTORS + v;
        for (int64_t c = 0; c < candidates; c++)
            sums[c * VECTORS] += choose(away <= limits[c], vote, splat(0));
    }
}

static void find_nearest(voting *votes, searcher *s) {
    rule *self = &votes->base;
    for (int v = 0; v < VECTORS; v++) {
        votes->found[v].count = 0;
        votes->found[v].full = 2 * votes->depth;
        self->reach[v] = splat(EVERYWHERE);
        for (int64_t j = 0; j < votes->depth; j++) votes->found[v].nearest[j] = splat(EVERYWHERE);
    }
    for (int32_t t = 0; t < s->n_sets; t++) walk_set(s, s->sets + t, self);
}

static void answer(rule *self, searcher *s) {
    voting *votes = (voting *)self;
    find_nearest(votes, s);
    for (int v = 0; v < VECTORS; v++) count_votes(votes, s, v);
    const int64_t sums = (int64_t)s->request->table->classes * s->request->candidates * VECTORS;
    for (int64_t i = 0; i < sums; i++) s->sums[i] = vec_log(s->sums[i]);
}

/* In place of `answer`, fill the packet's lists of the shared order. */
static void list_nearest(rule *self, searcher *s) {
    voting *votes = (voting *)self;
    const shared_order *order = &votes->order;
    find_nearest(votes, s);
    for (int i = 0; i < s->packet_size; i++) {
        const shortlist *list = votes->found + i / LANES;
        const double reach = self->reach[i / LANES][i % LANES];
        const int64_t query = s->packet_rows[i];
        for (int64_t j = 0; j < order->length; j++)
            order->distance[query * order->length + j] = INFINITY;
        for (int64_t j = 0; j < list->count; j++)
            if (list->distance[j][i % LANES] <= reach)
                enlist(order, query, list->distance[j][i % LANES], s->row[list->row[j]]);
    }
}

/* Any k past the places that a replicate's rows fill takes them all, so one more is deep enough. */
static int64_t depth_needed(const search_request *request, int64_t b, const int32_t *k) {
    int64_t depth = 1, filled = 0;
    for (int32_t c = 0; c < request->candidates; c++)
        depth = larger(depth, k[b * request->candidates + c]);
    for (int64_t i = 0; i < request->table->rows && filled < depth; i++) {
        const double weight = table_weight(request->table, b, i);
        filled += weight > 0 ? places(weight, depth) : 0;
    }
    return smaller(depth, filled + 1);
}

mf_error MF_SYMBOL(neighbour_votes)(mf_context *context, const search_request *request,
                                    const int32_t *k) {
    const mf_table *table = request->table;
    int64_t deepest = 1;
    for (int64_t b = 0; b < table->batch; b++)
        deepest = larger(deepest, depth_needed(request, b, k));
    arena scratch = arena_open(context);
    searcher s;
    take_searcher(&scratch, request, request->search->metrics > 1, &s);
    voting votes = {.base = {.answer = answer, .visit = visit}};
    votes.order = take_order(&scratch, request, deepest);
    deepest = larger(deepest, votes.order.length);
    votes.limits = TAKE(&scratch, vec, 1, request->candidates);
    for (int v = 0; v < VECTORS; v++) {
        votes.found[v].nearest = TAKE(&scratch, vec, 1, deepest);
        votes.found[v].places = TAKE(&scratch, double, deepest > DEEP, table->rows);
        votes.found[v].distance = TAKE(&scratch, vec, 1, table->rows);
        votes.found[v].row = TAKE(&scratch, int64_t, 1, table->rows);
    }
    MF_TRY(arena_close(&scratch));
    bool shares = false;
    if (votes.order.length) {
        votes.base.answer = list_nearest, votes.depth = votes.base.nearest = votes.order.length;
        MF_TRY(search_all_rows(&s, &votes.base, &shares));
        votes.base.answer = answer;
    }
    mask unanswered = ~(mask){0};
    for (int64_t b = 0; b < table->batch; b++) {
        if (cancelled(context)) return MF_CANCELLED;
        if (shares && b % LANES == 0) unanswered = vote_in_order(&votes.order, request, b, k);
        request->status[b] = 0;
        if (!unanswered[b % LANES]) continue;
        votes.k = k + b * request->candidates;
        votes.depth = votes.base.nearest = depth_needed(request, b, k);
        MF_TRY(search_replicate(&s, b, 0, &votes.base));
    }
    return MF_OK;
}
