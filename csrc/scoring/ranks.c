/* The share of other classes' rows that outscore each row, from which AUC follows.
 *
 * A ranking is one replicate's rows in order of their scores for one class, and each lane of the
 * sort takes a ranking. The low bits of a key are replaced by a slot: twice the row's number, plus
 * 1 if the row is of that class. Keys that agree in all other bits are put in order afterwards. */
#include <float.h>

#include "core/elementary.h"
#include "scoring/block.h"
#include "scoring/sort.h"

/* Whole weights with a small total share one double, so that a single pass sums several. */
enum { FIELDS = 3, FIELD_BITS = 17 };

/* Above this log posterior, one minus the posterior loses digits. */
static const double NEARLY_CERTAIN = -1e-3;

typedef struct {
    const mf_scores *scores;
    const mf_table *table;
    int64_t n, length, weightings, fields, slots; /* `length` is n in whole runs; `slots` a mask */
    double *block, *exact, *keys;   /* [K][BLOCK]; [lanes][length] scores, and keys to be sorted */
    double *sorted;                 /* [length][LANES] */
    double *rest, *truth, *widened; /* [length] for one replicate; `rest` also serves as a spare */
    uint8_t *wanted;                /* [length] the rows that have any weight */
    double *weight, *below;         /* [passes][2 * length] by slot; odd slots have no weight */
    double *total;                  /* [passes][length] the weight of each row's rivals */
    int64_t *run;                   /* [length] */
} ranker;

static int64_t passes(const ranker *r) { return (r->weightings + r->fields - 1) / r->fields; }

static void load_truth(const ranker *r, int64_t b) {
    const int32_t *y = table_y(r->table, b);
    for (int64_t i = 0; i < r->n; i++) r->truth[i] = y[i];
}

/* The log of the posterior that is left beside a class that is nearly certain. */
static void find_rest(const ranker *r, int64_t b) {
    for (int64_t top = 0; top < r->n; top += BLOCK) {
        const int64_t rows = smaller(r->n - top, BLOCK), end = r->scores->classes * BLOCK;
        load_block(r->scores, b, top, rows, r->block);
        for (int64_t i = 0; i < rows; i += LANES) {
            vec most = splat(-DBL_MAX), sum = {0};
            mask certain = {0};
            for (int64_t at = i; at < end; at += BLOCK) {
                vec *score = (vec *)(r->block + at);
                certain |= *score > NEARLY_CERTAIN;
                *score = choose(*score > NEARLY_CERTAIN, splat(-INFINITY), *score);
                most = vec_max(*score, most);
            }
            if (!any(certain)) continue;
            for (int64_t at = i; at < end; at += BLOCK)
                sum += exp_of_negative(*(vec *)(r->block + at) - most);
            *(vec *)(r->rest + top + i) = most + vec_log(sum);
        }
    }
}

static void copy_scores(const ranker *r, int64_t b, int64_t k, double *to) {
    const mf_scores *scores = r->scores;
    const double *from = scores->values + b * scores->batch_step + k * scores->class_step;
    if (scores->row_step == 1) memcpy(to, from, (size_t)r->n * sizeof *to);
    if (scores->row_step == 1 && r->n < 32 * BLOCK) prefetch_rows(from, scores->batch_step, r->n);
    for (int64_t i = 0; scores->row_step != 1 && i < r->n; i++) to[i] = from[i * scores->row_step];
}

/* Writes a ranking's scores and keys. A NaN counts as the lowest score. */
static void form_keys(const ranker *shared, int64_t b, int64_t k, double *exact, double *keys) {
    const ranker copy = *shared, *r = &copy; /* which no store below can be taken to change */
    const bool two = r->scores->classes == 2;
    copy_scores(r, b, k, exact);
    if (two) copy_scores(r, b, 1, r->rest);
    mask slot;
    for (int lane = 0; lane < LANES; lane++) slot[lane] = 2 * lane;
    for (int64_t i = 0; i < r->n; i += LANES, slot += 2 * LANES) {
        const vec own = *(vec *)(exact + i), odds = own - *(const vec *)(r->rest + i);
        const vec score = two ? odds : choose(own > NEARLY_CERTAIN, odds, own);
        /* A key must stay finite and normal, whatever its low bits become. */
        vec key = vec_min(vec_max(score, splat(-1e300)), splat(1e300));
        key = choose(vec_abs(key) < 1e-300, splat(1e-300), key);
        const mask is_own = *(const vec *)(r->truth + i) == (double)k;
        *(vec *)(exact + i) = vec_max(score, splat(-INFINITY));
        *(mask *)(keys + i) = ((mask)key & ~r->slots) | (slot - is_own);
    }
}

/* Whether some rows may have no weight at all, as those outside a fold. They need no place. */
static bool find_wanted(const ranker *r, int64_t b) {
    const int64_t n = r->n;
    uint8_t *restrict wanted = r->wanted;
    if (r->table->weights || !r->table->counts) return false;
    const int64_t weightings = r->weightings, apart = r->scores->batch * n;
    const uint8_t *restrict counts = r->table->counts + b * n;
    for (int64_t s = 0; s < weightings; s++)
        if (!memchr(counts + s * apart, 0, (size_t)n)) return false;
    memcpy(wanted, counts, (size_t)n);
    for (int64_t s = 1; s < weightings; s++)
        for (int64_t i = 0; i < n; i++) wanted[i] |= counts[s * apart + i];
    return true;
}

static int64_t keep_wanted(const ranker *r, double *keys) {
    int64_t count = 0;
    for (int64_t i = 0; i < r->n; i++) {
        keys[count] = keys[i];
        count += r->wanted[i] != 0;
    }
    return count;
}

/* Weights are doubled, so that half of a whole weight is whole. */
static void load_weights(const ranker *r, int64_t b) {
    const int64_t n = r->n;
    for (int64_t s = 0; s < r->weightings; s++) {
        const double *own = table_weights(r->table, s * r->scores->batch + b, r->widened);
        const double unit = (double)((int64_t)2 << s % r->fields * FIELD_BITS);
        double *restrict packed = r->rest;
        double *restrict weight = r->weight + s / r->fields * 2 * r->length;
        if (s % r->fields == 0) memset(packed, 0, (size_t)n * sizeof *packed);
        for (int64_t i = 0; i < n; i++) packed[i] += unit * own[i];
        if ((s + 1) % r->fields && s + 1 < r->weightings) continue;
        for (int64_t i = 0; i < n; i++) weight[2 * i] = packed[i], weight[2 * i + 1] = 0;
    }
    memset(r->below, 0, (size_t)(passes(r) * 2 * r->length) * sizeof(double));
}

/* Shell's sort of slots by their exact scores. Nearly always those are all equal. */
static void order_run(int64_t *run, int64_t size, const double *exact) {
    for (int64_t gap = size; gap > 1;) {
        gap = gap < 5 ? 1 : gap * 5 / 11;
        for (int64_t i = gap; i < size; i++) {
            const int64_t slot = run[i];
            int64_t at = i;
            for (; at >= gap && exact[run[at - gap] / 2] > exact[slot / 2]; at -= gap)
                run[at] = run[at - gap];
            run[at] = slot;
        }
    }
}

typedef struct {
    const sint *keys; /* one in every LANES */
    int64_t count;
    const double *exact;
    bool has_runs; /* of keys that differ only in their slots */
} ranking;

INLINE int64_t key_at(ranking order, int64_t place) {
    int64_t bits;
    memcpy(&bits, order.keys + place * LANES, sizeof bits);
    return bits;
}

/* `sweep` for the keys from `*place` on that differ only in their slots. */
static double sweep_run(const ranker *r, ranking order, int64_t *place, int64_t flip, double sum,
                        const double *weight, double *below) {
    const int64_t first = key_at(order, *place);
    int64_t *run = r->run, size = 0;
    bool equal = true;
    for (; *place < order.count && !((key_at(order, *place) ^ first) & ~r->slots); ++*place) {
        run[size] = (key_at(order, *place) & r->slots) ^ flip;
        equal &= order.exact[run[size++] / 2] == order.exact[(first & r->slots) / 2];
    }
    if (!equal) order_run(run, size, order.exact);
    for (int64_t start = 0, end = 0; start < size; start = end) {
        const double before = sum, score = order.exact[run[start] / 2];
        for (; end < size && order.exact[run[end] / 2] == score; end++) sum += weight[run[end]];
        for (int64_t i = start; i < end; i++) below[run[i]] = (before + sum) / 2;
    }
    return sum;
}

/* Gives each slot the weight of the rivals below it, plus half that of those that tie with it.
 * Returns the weight of all the rivals. With `flip` the class and its rivals change places. */
static double sweep(const ranker *r, ranking order, int64_t flip, const double *restrict weight,
                    double *restrict below) {
    const int64_t slots = r->slots;
    double sum = 0;
    int64_t place = 0;
    for (; !order.has_runs && place + 2 <= order.count; place += 2) {
        const int64_t first = (key_at(order, place) & slots) ^ flip;
        const int64_t second = (key_at(order, place + 1) & slots) ^ flip;
        below[first] = sum;
        below[second] = sum + weight[first];
        sum += weight[first] + weight[second];
    }
    while (place < order.count) {
        const int64_t key = key_at(order, place), slot = (key & slots) ^ flip;
        if (__builtin_expect(!((key ^ key_at(order, place + 1)) & ~slots), 0)) {
            int64_t next = place;
            sum = sweep_run(r, order, &next, flip, sum, weight, below);
            place = next;
            continue;
        }
        below[slot] = sum;
        sum += weight[slot];
        place++;
    }
    return sum;
}

static void rank_class(const ranker *r, ranking order, int64_t k, int64_t flip) {
    for (int64_t pass = 0; pass < passes(r); pass++) {
        const int64_t at = pass * r->length;
        const vec rivals = splat(sweep(r, order, flip, r->weight + 2 * at, r->below + 2 * at));
        for (int64_t i = 0; i < r->n; i += LANES) {
            vec *total = (vec *)(r->total + at + i);
            *total = choose(*(const vec *)(r->truth + i) == (double)k, rivals, *total);
        }
    }
}

INLINE vec field_of(vec packed, int64_t field) {
    const mask whole = (mask)(packed + 0x1p52) >> field * FIELD_BITS & ((1 << FIELD_BITS) - 1);
    return (vec)(whole | (mask)splat(0x1p52)) - 0x1p52;
}

static void store_shares(const ranker *shared, double *shares) {
    const ranker copy = *shared, *r = &copy;
    const bool two = r->scores->classes == 2;
    for (int64_t s = 0; s < r->weightings; s++) {
        const int64_t at = s / r->fields * r->length;
        double *out = shares + s * r->scores->batch * r->n;
        for (int64_t i = 0; s % r->fields == 0 && i < r->n; i++)
            r->rest[i] = r->below[2 * (at + i) + 1];
        for (int64_t i = 0; i < r->n; i += LANES) {
            vec below = *(const vec *)(r->rest + i), all = *(const vec *)(r->total + at + i);
            if (r->fields > 1) below = field_of(below, s % FIELDS), all = field_of(all, s % FIELDS);
            /* Two classes share a ranking, which the second reads from the other end. */
            const mask reversed = *(const vec *)(r->truth + i) == (two ? 1.0 : -1.0);
            const vec share = choose(reversed, below, all - below) / all;
            if (i + LANES <= r->n) *(vec *)(out + i) = share;
            else memcpy(out + i, &share, (size_t)(r->n - i) * sizeof *out);
        }
    }
}

static int64_t fields_for(const mf_table *table) {
    if (table->weights || !table->counts) return 1;
    for (int64_t b = 0; b < table->batch; b++) {
        uint32_t sum = 0;
        const uint8_t *counts = table->counts + b * table->rows;
        for (int64_t i = 0; i < smaller(table->rows, 1 << 24); i++) sum += counts[i];
        if (table->rows > 1 << 24 || sum >= 1 << (FIELD_BITS - 1)) return 1;
    }
    return FIELDS;
}

/* Sorts the rankings from `first` on, one in each lane. */
static void sort_rankings(const ranker *r, int64_t first, int64_t size, int64_t each,
                          ranking *orders) {
    int64_t longest = 0;
    bool partial = false;
    for (int64_t lane = 0; lane < size; lane++) {
        const int64_t b = (first + lane) / each, k = (first + lane) % each;
        double *exact = r->exact + lane * r->length, *keys = r->keys + lane * r->length;
        if (k == 0 || lane == 0) {
            if (r->table->y_batched) load_truth(r, b);
            if (r->scores->classes != 2) find_rest(r, b);
            partial = find_wanted(r, b);
        }
        form_keys(r, b, k, exact, keys);
        const int64_t count = partial ? keep_wanted(r, keys) : r->n;
        orders[lane] = (ranking){(const sint *)r->sorted + lane, count, exact, false};
        longest = larger(longest, round_up(count, SORT_RUN));
    }
    for (int64_t lane = 0; lane < size; lane++)
        for (int64_t i = orders[lane].count; i < longest; i++)
            r->keys[lane * r->length + i] = INFINITY;
    for (int64_t i = 0; i < longest; i += LANES) {
        vec square[LANES];
        UNROLLED for (int lane = 0; lane < LANES; lane++)
            square[lane] = *(const vec *)(r->keys + smaller(lane, size - 1) * r->length + i);
        store_transposed(square, r->sorted + i * LANES, LANES);
    }
    sort_lanes((vec *)r->sorted, longest);
    ((vec *)r->sorted)[longest] = splat(INFINITY);
    mask runs = {0};
    for (const vec *key = (vec *)r->sorted; key < (vec *)r->sorted + longest; key++)
        runs |= (key[0] < INFINITY) & ((((mask)key[0] ^ (mask)key[1]) & ~r->slots) == 0);
    for (int64_t lane = 0; lane < size; lane++) orders[lane].has_runs = runs[lane];
}

mf_error MF_SYMBOL(misranked)(mf_context *context, const mf_scores *scores, const mf_table *table,
                              int64_t weightings, double *shares) {
    const int64_t n = scores->rows, length = round_up(n, SORT_RUN), classes = scores->classes;
    const int64_t each = classes == 2 ? 1 : classes, rankings = scores->batch * each;
    ranker r = {.scores = scores, .table = table, .n = n, .length = length, .slots = 1,
                .weightings = weightings, .fields = weightings > 1 ? fields_for(table) : 1};
    while (r.slots < 2 * length) r.slots = 2 * r.slots + 1;
    arena scratch = arena_open(context);
    r.block = TAKE(&scratch, double, classes, BLOCK);
    r.exact = TAKE(&scratch, double, smaller(rankings, LANES), length);
    r.keys = TAKE(&scratch, double, smaller(rankings, LANES), length);
    r.sorted = TAKE(&scratch, double, length + 1, LANES);
    r.rest = TAKE(&scratch, double, 1, length);
    r.truth = TAKE(&scratch, double, 1, length);
    r.widened = TAKE(&scratch, double, 1, length);
    r.wanted = TAKE(&scratch, uint8_t, 1, length);
    r.weight = TAKE(&scratch, double, 2 * passes(&r), length);
    r.below = TAKE(&scratch, double, 2 * passes(&r), length);
    r.total = TAKE(&scratch, double, passes(&r), length);
    r.run = TAKE(&scratch, int64_t, 1, length);
    MF_TRY(arena_close(&scratch));

    if (rankings) load_truth(&r, 0);
    for (int64_t first = 0; first < rankings && n > 0; first += LANES) {
        if (cancelled(context)) return MF_CANCELLED;
        const int64_t size = smaller(rankings - first, LANES);
        ranking orders[LANES];
        sort_rankings(&r, first, size, each, orders);
        for (int64_t lane = 0; lane < size; lane++) {
            const int64_t b = (first + lane) / each, k = (first + lane) % each;
            if (table->y_batched) load_truth(&r, b);
            if (k == 0) load_weights(&r, b);
            for (int64_t s = k; s < weightings && n < 32 * BLOCK; s += each)
                prefetch_rows(shares, (s * scores->batch + b) * n, n);
            rank_class(&r, orders[lane], k, 0);
            if (classes == 2) rank_class(&r, orders[lane], 1, 1);
            if (k == each - 1) store_shares(&r, shares + b * n);
        }
    }
    return MF_OK;
}
