/* The share of other classes' rows that outscore each row, from which AUC follows. */
#include <float.h>

#include "core/elementary.h"
#include "scoring/block.h"
#include "scoring/order.h"
#include "scoring/sort.h"

enum {
    /* Whole weights with a small total share one double, so that a single pass sums several. */
    FIELDS = 3,
    FIELD_BITS = 17,
    MOST_FOR_SHORT_KEYS = 2048, /* rows, beyond which too many keys of 32 bits are equal */
};

/* Above this log posterior, one minus the posterior loses digits. */
static const double NEARLY_CERTAIN = -1e-3;

typedef struct {
    const mf_scores *scores;
    const mf_table *table;
    int64_t n, length, weightings, fields; /* `length` is n in whole runs of the sort */
    ordering steps;
    rankings order;
    double *block, *exact; /* [K][BLOCK], and each lane's scores [length] */
    double *rest;          /* [length] */
    int64_t rest_of;       /* the replicate that `rest` belongs to */
    int32_t *truth;        /* [length] */
    uint8_t *wanted;       /* [length] the rows that have any weight; also a spare */
    /* [passes][2 * length], with `length` more before and after. The first half of a pass is by row
     * and the second is 0 or waste, so that a class's own slots can be sent to either. */
    double *weight, *below;
    double *total; /* [passes][length] the weight of each row's rivals */
} ranker;

static int64_t passes(const ranker *r) { return (r->weightings + r->fields - 1) / r->fields; }

static void load_truth(const ranker *r, int64_t b) {
    memcpy(r->truth, table_y(r->table, b), (size_t)r->n * sizeof *r->truth);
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

/* Returns the largest score in each lane. */
static vec copy_scores(const ranker *r, int64_t b, int64_t k, double *to) {
    const mf_scores *scores = r->scores;
    const int64_t n = r->n, step = scores->row_step, ahead = look_ahead(n, scores->batch_step);
    const double *from = scores->values + b * scores->batch_step + k * scores->class_step;
    vec most = splat(-INFINITY);
    for (int64_t i = r->length - SORT_RUN; i < r->length; i += LANES) *(vec *)(to + i) = splat(-1);
    if (step != 1 || n < LANES) {
        for (int64_t i = 0; i < n; i++) to[i] = from[i * step];
        for (int64_t i = 0; i < n; i += LANES) most = vec_max(*(vec *)(to + i), most);
        return most;
    }
    for (int64_t next = 0; next < n; next += LANES) {
        const int64_t i = smaller(next, n - LANES);
        most = vec_max(*(vec *)(to + i) = *(const vec *)(from + i), most);
        prefetch_rows(from, i + ahead, 1);
    }
    return most;
}

static bool has_certain_rival(const ranker *r, int64_t k, const double *scores) {
    mask certain = {0};
    for (int64_t i = 0; i < r->n; i += LANES)
        certain |= (*(const vec *)(scores + i) > NEARLY_CERTAIN) & (load_labels(r->truth + i) != k);
    return any(certain);
}

/* The log odds for two classes. For more, log posteriors serve unless a rival is nearly certain. */
static void load_ranking(ranker *r, int64_t b, int64_t k, double *exact) {
    const int64_t n = r->n;
    const bool two = r->scores->classes == 2;
    const vec most = copy_scores(r, b, k, exact);
    if (two) copy_scores(r, b, 1, r->rest);
    else if (!any(most > NEARLY_CERTAIN) || !has_certain_rival(r, k, exact)) return;
    else if (r->rest_of != b) find_rest(r, r->rest_of = b);
    const double *rest = r->rest;
    for (int64_t i = 0; i < n; i += LANES) {
        const vec own = *(vec *)(exact + i), odds = own - *(const vec *)(rest + i);
        *(vec *)(exact + i) = two ? odds : choose(own > NEARLY_CERTAIN, odds, own);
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

/* Whole weights are doubled, so that half of one is whole. */
static void load_weights(const ranker *r, int64_t b) {
    const int64_t n = r->n;
    for (int64_t s = 0; s < r->weightings; s++) {
        const int64_t at = s / r->fields * 2 * r->length, replicate = s * r->scores->batch + b;
        double *weight = r->weight + at;
        if (s % r->fields == 0) memset(r->below + at, 0, (size_t)n * sizeof *r->below);
        if (r->table->weights || !r->table->counts) {
            const double *own = table_weights(r->table, replicate, weight);
            if (own != weight) memcpy(weight, own, (size_t)n * sizeof *weight);
            continue;
        }
        const uint8_t *counts = r->wanted;
        const double unit = (double)((int64_t)2 << s % r->fields * FIELD_BITS);
        const bool is_first = s % r->fields == 0;
        COPY_ROWS(r->wanted, r->table->counts + replicate * n, n);
        for (int64_t i = 0; i < n; i += LANES) {
            vec *packed = (vec *)(weight + i);
            *packed = unit * load_counts(counts + i) + (is_first ? splat(0) : *packed);
        }
    }
}

/* With `reversed`, the class of the ranking and its rivals change places. */
static void rank_class(const ranker *r, int64_t lane, int32_t k, bool reversed) {
    const int64_t n = r->n, length = r->length;
    const int32_t *truth = r->truth;
    for (int64_t pass = 0; pass < passes(r); pass++) {
        const double *weight = r->weight + (2 * pass - reversed) * length;
        double *below = r->below + (2 * pass - !reversed) * length;
        double *total = r->total + pass * length;
        const vec rivals = splat(r->steps.sweep(&r->order, lane, weight, below));
        for (int64_t i = 0; i < n; i += LANES)
            *(vec *)(total + i) = choose(load_labels(truth + i) == k, rivals, *(vec *)(total + i));
    }
}

INLINE vec field_of(vec packed, int64_t field) {
    const mask whole = (mask)(packed + 0x1p52) >> field * FIELD_BITS & ((1 << FIELD_BITS) - 1);
    return (vec)(whole | (mask)splat(0x1p52)) - 0x1p52;
}

static void store_shares(const ranker *r, double *shares) {
    const int64_t n = r->n, fields = r->fields;
    /* Two classes share a ranking, which the second reads from the other end. */
    const int32_t *truth = r->truth, reversed = r->scores->classes == 2 ? 1 : -1;
    for (int64_t s = 0; s < r->weightings; s++) {
        const double *belows = r->below + s / fields * 2 * r->length;
        const double *totals = r->total + s / fields * r->length;
        double *out = shares + s * r->scores->batch * n;
        for (int64_t next = 0; next < n; next += LANES) {
            const int64_t i = larger(smaller(next, n - LANES), 0);
            vec below = *(const vec *)(belows + i), all = *(const vec *)(totals + i);
            if (fields > 1) below = field_of(below, s % FIELDS), all = field_of(all, s % FIELDS);
            const vec share = choose(load_labels(truth + i) == reversed, below, all - below) / all;
            if (n >= LANES) *(vec *)(out + i) = share;
            else for (int row = 0; row < n; row++) out[row] = share[row];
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

/* Rankings are numbered by replicate, and then by class. */
static int64_t rankings_each(const ranker *r) {
    return r->scores->classes == 2 ? 1 : r->scores->classes;
}

static void sort_rankings(ranker *r, int64_t first, int64_t lanes) {
    bool partial = false;
    for (int64_t lane = 0; lane < lanes; lane++) {
        const int64_t b = (first + lane) / rankings_each(r), k = (first + lane) % rankings_each(r);
        double *exact = r->exact + lane * r->length;
        if (r->table->y_batched) load_truth(r, b);
        if (k == 0 || lane == 0) partial = find_wanted(r, b);
        load_ranking(r, b, k, exact);
        r->steps.enter(&r->order, lane, exact, r->truth, (int32_t)k, partial ? r->wanted : NULL);
    }
    r->steps.sort(&r->order, lanes);
}

static void read_ranking(ranker *r, int64_t ranking, int64_t lane, double *shares) {
    const int64_t n = r->n, each = rankings_each(r), b = ranking / each, k = ranking % each;
    if (r->table->y_batched) load_truth(r, b);
    if (k == 0) load_weights(r, b);
    for (int64_t s = k; s < r->weightings && n < 32 * BLOCK; s += each)
        prefetch_rows(shares, (s * r->scores->batch + b) * n, n);
    r->steps.settle(&r->order, lane, r->exact + lane * r->length);
    rank_class(r, lane, (int32_t)k, false);
    if (r->scores->classes == 2) rank_class(r, lane, 1, true);
    if (k == each - 1) store_shares(r, shares + b * n);
}

static mf_error take_scratch(mf_context *context, ranker *r, int64_t count) {
    const int64_t length = r->length;
    arena scratch = arena_open(context);
    r->order = (rankings){.rows = r->n, .length = length, .slots = 1};
    while (r->order.slots < 2 * length - 1) r->order.slots = 2 * r->order.slots + 1;
    r->order.keys = TAKE(&scratch, double, 1, length);
    r->order.sorted = TAKE(&scratch, double, length, LANES);
    r->order.doubtful = TAKE(&scratch, int64_t, 1, length);
    r->order.run = TAKE(&scratch, int64_t, 1, length);
    r->order.ties = TAKE(&scratch, int64_t, 1, length);
    r->block = TAKE(&scratch, double, r->scores->classes, BLOCK);
    r->exact = TAKE(&scratch, double, smaller(count, r->steps.lanes), length);
    r->rest = TAKE(&scratch, double, 1, length);
    r->truth = TAKE(&scratch, int32_t, 1, length);
    r->wanted = TAKE(&scratch, uint8_t, 1, length);
    r->weight = TAKE(&scratch, double, 2 * passes(r) + 1, length);
    r->below = TAKE(&scratch, double, 2 * passes(r) + 1, length);
    r->total = TAKE(&scratch, double, passes(r), length);
    MF_TRY(arena_close(&scratch));

    memset(r->weight, 0, (size_t)((2 * passes(r) + 1) * length) * sizeof(double));
    r->weight += length, r->below += length;
    return MF_OK;
}

mf_error MF_SYMBOL(misranked)(mf_context *context, const mf_scores *scores, const mf_table *table,
                              int64_t weightings, double *shares) {
    const int64_t n = scores->rows;
    const ordering fine = MF_SYMBOL_AT(ordering, 64)(), quick = MF_SYMBOL_AT(ordering, 32)();
    ranker r = {.scores = scores, .table = table, .n = n, .length = round_up(n, SORT_RUN),
                .weightings = weightings, .fields = weightings > 1 ? fields_for(table) : 1,
                .steps = n > MOST_FOR_SHORT_KEYS ? fine : quick, .rest_of = -1};
    const int64_t count = scores->batch * rankings_each(&r);
    MF_TRY(take_scratch(context, &r, count));

    if (count) load_truth(&r, 0);
    for (int64_t next = 0; next < count && n > 0;) {
        if (cancelled(context)) return MF_CANCELLED;
        const int64_t lanes = smaller(count - next, r.steps.lanes);
        sort_rankings(&r, next, lanes);
        for (int64_t lane = 0; lane < lanes; lane++) {
            read_ranking(&r, next++, lane, shares);
            /* Scores that hardly vary, as under a heavy penalty, need the longer keys. */
            if (r.order.reordered > SORT_RUN + n / 4 && r.steps.lanes > fine.lanes) {
                r.steps = fine;
                break;
            }
        }
    }
    return MF_OK;
}
