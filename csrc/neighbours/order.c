#include "neighbours/order.h"

#include "core/elementary.h"

enum {
    SEARCHES = 8,          /* making the lists costs about as much as so many plain searches */
    LONGEST = 512,         /* beyond this, keeping a list in order is too slow, */
    MOST_LISTED = 1 << 24, /* or all the lists take too much memory */
};

shared_order take_order(arena *scratch, const search_request *request, int64_t deepest) {
    const mf_table *table = request->table;
    const int64_t queries = request->search->queries;
    shared_order order = {0};
    if (sharing_queries(request) <= SEARCHES * queries) return order;
    /* The first replicate shows what share of the rows one holds. The margin is some five standard
     * deviations of the number of a list's rows that it holds. */
    double held = 0;
    for (int64_t i = 0; i < table->rows; i++) held += table_weight(table, 0, i) > 0;
    const double needed = ((double)deepest + 4 * sqrt((double)deepest) + 6) * (double)table->rows;
    if (needed > held * (double)smaller(LONGEST, MOST_LISTED / queries)) return order;
    order.length = smaller((int64_t)(needed / fmax(held, 1)), table->rows) + 1;
    order.distance = TAKE(scratch, double, queries, order.length);
    order.row = TAKE(scratch, int32_t, queries, order.length);
    vec **by_row[] = {&order.weight, &order.places, &order.label};
    for (int i = 0; i < 3; i++) *by_row[i] = TAKE(scratch, vec, 1, table->rows);
    order.k = TAKE(scratch, vec, 1, request->candidates);
    order.limits = TAKE(scratch, vec, 1, request->candidates);
    order.sums = TAKE(scratch, vec, request->candidates, table->classes);
    return order;
}

/* The last replicate fills any spare lanes. Returns the lanes whose weights are not valid. */
static mask load_lanes(const shared_order *order, const search_request *request, int64_t first,
                       const int32_t *k) {
    const mf_table *table = request->table;
    for (int lane = 0; lane < LANES; lane++) {
        const int64_t b = smaller(first + lane, table->batch - 1);
        for (int32_t c = 0; c < request->candidates; c++)
            order->k[c][lane] = k[b * request->candidates + c];
        for (int64_t i = 0; i < table->rows; i++) {
            const double weight = order->weight[i][lane] = table_weight(table, b, i);
            order->places[i][lane] = weight > 0 ? (double)places(weight, order->length) : 0;
            order->label[i][lane] = table_y(table, b)[i];
        }
    }
    mask valid = ~(mask){0};
    for (int64_t i = 0; i < table->rows; i++)
        valid &= (order->weight[i] >= 0) & (order->weight[i] < INFINITY);
    return ~valid;
}

/* Set each candidate's limit, and return the greatest: infinity if the list ends too soon. */
INLINE vec find_limits(const shared_order *order, int32_t candidates, int64_t query, vec depth) {
    const double *distance = order->distance + query * order->length;
    const int32_t *row = order->row + query * order->length;
    vec *restrict limits = order->limits, filled = {0}, reach = {0};
    memset(limits, 0, (size_t)candidates * sizeof *limits);
    for (int64_t i = 0; i < order->length && any(filled < depth); i++) {
        const vec away = splat(distance[i] * (1 + TIE_TOLERANCE));
        for (int32_t c = 0; c < candidates; c++)
            limits[c] = choose(filled < order->k[c], away, limits[c]);
        reach = choose(filled < depth, away, reach);
        filled += order->places[row[i]];
    }
    return choose(reach < distance[order->length - 1], reach, splat(INFINITY));
}

INLINE void add_votes(const shared_order *order, const search_request *request, int32_t candidates,
                      int64_t query, vec reach) {
    const double *distance = order->distance + query * order->length;
    const int32_t *row = order->row + query * order->length, classes = request->table->classes;
    const int32_t *y = request->table->y_batched ? NULL : request->table->y;
    const vec fade = fading(reach);
    vec *restrict sums = order->sums;
    memset(sums, 0, (size_t)(candidates * classes) * sizeof *sums);
    for (int64_t i = 0; i < order->length && any(distance[i] <= reach); i++) {
        const vec vote = (1 - distance[i] * fade) * order->weight[row[i]];
        for (int32_t c = 0; c < candidates; c++) {
            const vec counted = choose(distance[i] <= order->limits[c], vote, splat(0));
            if (y) sums[c * classes + y[row[i]]] += counted;
            for (int32_t t = 0; !y && t < classes; t++)
                sums[c * classes + t] += choose(order->label[row[i]] == t, counted, splat(0));
        }
    }
}

mask vote_in_order(const shared_order *order, const search_request *request, int64_t first,
                   const int32_t *k) {
    const mf_search *search = request->search;
    const int32_t candidates = request->candidates, classes = request->table->classes;
    const int64_t lanes = smaller(LANES, request->table->batch - first);
    const int64_t each = (int64_t)candidates * classes, size = search->queries * each;
    mask unanswered = load_lanes(order, request, first, k);
    vec depth = {0};
    for (int32_t c = 0; c < candidates; c++) depth = vec_max(order->k[c], depth);
    for (int64_t query = 0; query < search->queries; query++) {
        mask wanted = ~(mask){0};
        for (int lane = 0; search->wanted && lane < LANES; lane++)
            wanted[lane] = -(lane < lanes && is_wanted(search, first + lane, query));
        const vec reach = find_limits(order, candidates, query, choose(wanted, depth, splat(0)));
        unanswered |= wanted & (reach == INFINITY);
        add_votes(order, request, candidates, query, choose(reach < INFINITY, reach, splat(0)));
        double *out = request->log_sum + first * size + query * each;
        for (int64_t at = 0, t = 0; at < each; at++, t = t + 1 < classes ? t + 1 : 0) {
            const vec logs = vec_log(order->sums[at]) - CLASS_TILT * (double)t;
            const vec shown = choose(wanted, logs, splat(0));
            for (int lane = 0; lane < lanes; lane++) out[lane * size + at] = shown[lane];
        }
    }
    return unanswered;
}
