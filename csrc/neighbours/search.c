#include "neighbours/search.h"

#include "dense/dense.h"

enum {
    TILE = LANES < 4 ? 4 : LANES, /* training rows whose distances stay in registers */
    TREE_ROWS = 512,              /* fewer rows or queries than this do not repay a tree, */
    TREE_DIMENSIONS = 24,         /* and in more dimensions than this its boxes exclude little */
    SIEVE_QUERIES = 64,           /* fewer do not repay a sieve, */
    SIEVE_ROWS = 48,              /* nor do fewer rows for each that is wanted, */
    SIEVE_DIMENSIONS = 9,         /* or fewer dimensions; */
    SIEVE_NEEDS_TREE = 2048,      /* and from this many rows, it serves a tree's branches */
    SIFTED_BRANCH = 768,          /* of at most this many rows, and over a third as many */
};

/* An upper bound on the node numbers in a tree of `count` points. */
static int64_t tree_nodes(int64_t count) { return count / (LEAF / 8); }

void take_searcher(arena *scratch, const search_request *request, bool by_class, searcher *s) {
    const mf_table *table = request->table;
    const mf_search *search = request->search;
    const int64_t d = search->dimensions ? search->dimensions : table->columns;
    *s = (searcher){.context = scratch->context, .request = request, .dimensions = d};
    s->n_sets = by_class ? table->classes : 1;
    const int64_t rows = table->rows + (int64_t)PACKET * s->n_sets;
    const int64_t ordered = d <= TREE_DIMENSIONS ? larger(rows, search->queries + PACKET) : 0;
    s->sets = TAKE(scratch, row_set, 1, s->n_sets);
    s->row = TAKE(scratch, int32_t, 1, rows);
    s->label = TAKE(scratch, int32_t, 1, rows);
    s->weight = TAKE(scratch, double, 1, rows);
    s->points = TAKE(scratch, double, rows, d);
    s->boxes = TAKE(scratch, double, ordered ? tree_nodes(rows) : 0, 2 * d);
    s->query = TAKE(scratch, int32_t, 1, search->queries);
    s->packet = TAKE(scratch, vec, d, VECTORS);
    s->sums = TAKE(scratch, vec, (int64_t)table->classes * request->candidates, VECTORS);
    s->centred = TAKE(scratch, double, search->dimensions ? table->columns : 0, PACKET);
    s->unordered = TAKE(scratch, double, ordered, d);
    s->keys = TAKE(scratch, keyed_row, 1, ordered);
    s->may_sift = !by_class && d >= SIEVE_DIMENSIONS && search->queries >= SIEVE_QUERIES;
    if (!s->may_sift) return;
    s->sieve = take_sieve(scratch, rows, d, PACKET);
    s->listed = TAKE(scratch, int32_t, 1, SPAN + 1);
}

/* Whiten up to PACKET rows of x into one block, the last row filling any spare lanes. Queries and
 * training rows share this arithmetic, so copies of a row are at distance 0 exactly. */
static void pack_block(const searcher *s, const row_set *set, const double *x, const int32_t *rows,
                       int64_t count, double *block, mask *finite) {
    const int64_t p = s->request->table->columns, d = s->dimensions;
    const bool full = s->request->search->dimensions;
    vec *gathered = (vec *)(full ? s->centred : block);
    const double *from[PACKET];
    for (int i = 0; i < PACKET; i++) from[i] = x + rows[smaller(i, count - 1)] * p;
    for (int64_t j = 0; j < p; j++)
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            vec value = {0};
            UNROLLED for (int i = 0; i < LANES; i++) value[i] = from[v * LANES + i][j];
            if (set->whitener) value = (value - set->origin[j]) * (full ? 1 : set->whitener[j]);
            gathered[j * VECTORS + v] = value;
        }
    if (full)
        product(SET, d, PACKET, p, by_rows(set->whitener, p), s->centred, PACKET, block, PACKET);
    vec square[VECTORS] = {0};
    for (int64_t j = 0; j < d; j++)
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            const vec value = ((const vec *)block)[j * VECTORS + v];
            square[v] += value * value;
        }
    for (int v = 0; v < VECTORS; v++) finite[v] &= square[v] < LARGEST_SQUARE;
}

/* Returns whether every row is finite. */
static bool pack(const searcher *s, const row_set *set, const double *x, const int32_t *rows,
                 int64_t count, double *points) {
    mask finite[VECTORS] = {~(mask){0}, ~(mask){0}};
    for (int64_t i = 0; i < count; i += PACKET)
        pack_block(s, set, x, rows + i, count - i, points + i * s->dimensions, finite);
    return !any(~(finite[0] & finite[1]));
}

static void order_rows(const searcher *s, const row_set *set, const double *x, int64_t leaf,
                       int32_t *rows, int64_t count) {
    pack(s, set, x, rows, count, s->unordered);
    spatial_order(s->unordered, s->dimensions, count, leaf, s->keys, rows);
}

/* Deal the rows of positive weight into their sets. Returns a status. */
static int32_t gather_sets(searcher *s, int64_t b) {
    const mf_table *table = s->request->table;
    const int32_t *y = table_y(table, b);
    const bool by_class = s->n_sets > 1;
    for (int32_t t = 0; t < s->n_sets; t++) s->sets[t] = (row_set){0};
    bool valid = true;
    for (int64_t i = 0; i < table->rows; i++) {
        const double weight = table_weight(table, b, i);
        valid &= weight >= 0 && weight < INFINITY;
        s->sets[by_class ? y[i] : 0].count += weight > 0;
    }
    int64_t start = 0;
    for (int32_t t = 0; t < s->n_sets; t++) {
        s->sets[t].start = start;
        /* One spare slot lets the loop below write every row without a branch. */
        start += round_up(s->sets[t].count + 1, PACKET);
        s->sets[t].count = 0;
    }
    int64_t total = 0;
    for (int64_t i = 0; i < table->rows; i++) {
        row_set *set = s->sets + (by_class ? y[i] : 0);
        const bool kept = table_weight(table, b, i) > 0;
        s->row[set->start + set->count] = (int32_t)i;
        set->count += kept, total += kept;
    }
    return !valid ? MF_NONFINITE : total ? 0 : MF_NO_ROWS;
}

/* Whiten each set's rows, and build its tree if `trees`. Returns the set with the most rows, or
 * null if a row is not finite. */
static const row_set *index_sets(searcher *s, int64_t b, bool trees) {
    const mf_table *table = s->request->table;
    const mf_search *search = s->request->search;
    const int64_t p = table->columns, d = s->dimensions;
    const double *x = table_x(table, b), *origin = NULL;
    const row_set *largest = s->sets;
    for (int32_t t = 0; t < s->n_sets; t++) {
        row_set *set = s->sets + t;
        int32_t *rows = s->row + set->start;
        double *points = s->points + set->start * d;
        if (!set->count) continue;
        if (set->count > largest->count) largest = set;
        /* Measuring from a row of the data keeps a distant origin from costing precision. */
        if (!origin || search->metrics > 1) origin = x + rows[0] * p;
        const int64_t metric = b * search->metrics + (search->metrics > 1 ? t : 0);
        set->origin = origin;
        if (search->metrics)
            set->whitener = search->whitener + metric * larger(search->dimensions, 1) * p;
        if (trees && set->count >= TREE_ROWS) {
            set->boxes = s->boxes + 2 * d * tree_nodes(set->start);
            order_rows(s, set, x, LEAF, rows, set->count);
        }
        if (!pack(s, set, x, rows, set->count, points)) return NULL;
        if (s->sifts) load_sieve(&s->sieve, points, set->count);
        if (set->boxes) bound_boxes(points, d, set->count, 0, set->boxes);
        for (int64_t i = set->start; i < set->start + set->count; i++) {
            s->weight[i] = table_weight(table, b, s->row[i]);
            s->label[i] = table_y(table, b)[s->row[i]];
        }
    }
    return largest;
}

INLINE const double *point_at(const searcher *s, int64_t i) {
    return s->points + i / PACKET * PACKET * s->dimensions + i % PACKET;
}

/* The packet's squared distances, [TILE][VECTORS], from some points. `ahead` is read next. */
INLINE void measure_tile(const searcher *s, const double *const *points, uintptr_t ahead,
                         vec *distance) {
    vec sum[TILE][VECTORS] = {0};
    for (int64_t j = 0; j < s->dimensions; j++) {
        if (ahead) __builtin_prefetch((const double *)ahead + j * PACKET, 0, 2);
        UNROLLED for (int t = 0; t < TILE; t++)
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                const vec gap = s->packet[j * VECTORS + v] - points[t][j * PACKET];
                sum[t][v] += gap * gap;
            }
    }
    UNROLLED for (int t = 0; t < TILE; t++)
        UNROLLED for (int v = 0; v < VECTORS; v++) distance[t * VECTORS + v] = sum[t][v];
}

static void hand_over(const searcher *s, int64_t first, int count, vec *distance, rule *r) {
    const int32_t *units = s->request->search->units;
    for (int i = 0; units && i < count; i++)
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            vec *own = distance + i * VECTORS + v;
            *own = choose(s->packet_units[v] == units[s->row[first + i]], splat(INFINITY), *own);
        }
    r->visit(r, s, first, count, distance);
}

static void visit_leaf(const searcher *s, int64_t first, int count, rule *r) {
    const uintptr_t block_bytes = (uintptr_t)s->dimensions * PACKET * sizeof(double);
    vec distance[LEAF * VECTORS];
    for (int i = 0; i < count; i += TILE) {
        const double *tile = point_at(s, first + i), *points[TILE];
        UNROLLED for (int t = 0; t < TILE; t++) points[t] = tile + t;
        measure_tile(s, points, (uintptr_t)tile + block_bytes, distance + i * VECTORS);
    }
    hand_over(s, first, count, distance, r);
}

static void visit_sifted(const searcher *s, int64_t nearest, rule *r) {
    const int64_t count = sift(&s->sieve, (const double *)r->reach, nearest, s->listed);
    for (int64_t i = 0; i < count; i += TILE) {
        const double *points[TILE];
        vec distance[TILE * VECTORS];
        for (int t = 0; t < TILE; t++)
            points[t] = point_at(s, s->listed[smaller(i + t, count - 1)]);
        measure_tile(s, points, 0, distance);
        for (int t = 0; t < smaller(count - i, TILE); t++)
            hand_over(s, s->listed[i + t], 1, distance + t * VECTORS, r);
    }
}

/* The rows that look nearest go first, since the reach that they leave excludes most others. */
static void walk_sieve(searcher *s, int64_t count, rule *r) {
    for (int64_t first = 0; first < count; first += SPAN) {
        bound_span(&s->sieve, first, smaller(count - first, SPAN));
        if (first == 0) visit_sifted(s, r->nearest + (s->request->search->units != NULL), r);
        visit_sifted(s, 0, r);
    }
}

/* Each query's squared distance from a box, and their sum as a guide to which box is nearer. */
INLINE double box_gap(const searcher *s, const double *box, vec *gap) {
    for (int v = 0; v < VECTORS; v++) gap[v] = splat(0);
    for (int64_t j = 0; j < s->dimensions; j++)
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            const vec at = s->packet[j * VECTORS + v];
            const vec outside = at - vec_min(vec_max(at, splat(box[2 * j])), splat(box[2 * j + 1]));
            gap[v] += outside * outside;
        }
    return vec_sum(gap[0] + gap[1]);
}

INLINE bool is_in_reach(const vec *gap, const rule *r) {
    return any((gap[0] <= r->reach[0]) | (gap[1] <= r->reach[1]));
}

static void walk_node(searcher *s, const double *boxes, int64_t node, int64_t first,
                      int64_t count, rule *r) {
    if (count <= LEAF) {
        visit_leaf(s, first, (int)count, r);
        return;
    }
    const int64_t half = first_half(count), size = 2 * s->dimensions;
    vec gap[2][VECTORS];
    const double to_first = box_gap(s, boxes + size * (2 * node + 1), gap[0]);
    const double to_second = box_gap(s, boxes + size * (2 * node + 2), gap[1]);
    /* The sieve serves where boxes exclude nothing, once the nearest leaves have set a reach. */
    if (s->sifts && count <= SIFTED_BRANCH && count > SIFTED_BRANCH / 3 && is_in_reach(gap[0], r) &&
        is_in_reach(gap[1], r) && !any(vec_max(r->reach[0], r->reach[1]) >= EVERYWHERE)) {
        bound_span(&s->sieve, first, count);
        visit_sifted(s, 0, r);
        return;
    }
    for (int turn = 0; turn < 2; turn++) {
        const int side = turn ^ (to_second < to_first);
        if (is_in_reach(gap[side], r))
            walk_node(s, boxes, 2 * node + 1 + side, first + side * half,
                      side ? count - half : half, r);
    }
}

void walk_set(searcher *s, const row_set *set, rule *r) {
    if (!set->count) return;
    if (!s->packet_set || s->packet_set->whitener != set->whitener)
        pack_block(s, set, s->query_x, s->packet_rows, s->packet_size, (double *)s->packet,
                   s->packet_finite);
    s->packet_set = set;
    if (s->sifts) aim_sieve(&s->sieve, (const double *)s->packet);
    if (set->boxes) walk_node(s, set->boxes, 0, set->start, set->count, r);
    else if (s->sifts) walk_sieve(s, set->count, r);
    else
        for (int64_t i = 0; i < set->count; i += LEAF)
            visit_leaf(s, set->start + i, (int)smaller(set->count - i, LEAF), r);
}

static void answer_packet(searcher *s, const int32_t *queries, int count, rule *r, double *out) {
    const int32_t *units = s->request->search->units;
    const int64_t classes = s->request->table->classes, candidates = s->request->candidates;
    s->packet_set = NULL, s->packet_rows = queries, s->packet_size = count;
    for (int v = 0; v < VECTORS; v++) s->packet_finite[v] = ~(mask){0};
    for (int i = 0; units && i < PACKET; i++)
        s->packet_units[i / LANES][i % LANES] = units[queries[smaller(i, count - 1)]];
    memset(s->sums, 0, (size_t)(classes * candidates) * VECTORS * sizeof(vec));
    r->answer(r, s);
    for (int i = 0; i < count; i++) {
        const bool finite = s->packet_finite[i / LANES][i % LANES];
        const double *sums = (const double *)s->sums + i;
        double *answers = out + queries[i] * candidates * classes;
        for (int64_t c = 0; c < candidates; c++)
            for (int64_t t = 0; t < classes; t++)
                *answers++ =
                    finite ? sums[(t * candidates + c) * PACKET] - CLASS_TILT * (double)t : NAN;
    }
}

mf_error search_replicate(searcher *s, int64_t b, int32_t status, rule *r) {
    const search_request *request = s->request;
    const mf_table *table = request->table;
    const mf_search *search = request->search;
    const int64_t size = search->queries * request->candidates * table->classes;
    double *out = request->log_sum + b * size;
    s->query_x = search->x + (search->x_batched ? b : 0) * search->queries * table->columns;
    int64_t count = 0;
    for (int64_t i = 0; i < search->queries; i++) {
        s->query[count] = (int32_t)i;
        count += is_wanted(search, b, i);
    }
    const int32_t of_rows = gather_sets(s, b);
    if (of_rows) status = of_rows;
    s->sifts = s->may_sift && r->nearest && count >= SIEVE_QUERIES &&
               s->sets->count >= SIEVE_ROWS * r->nearest;
    const bool trees = count >= TREE_ROWS && s->dimensions <= TREE_DIMENSIONS &&
                       !(s->sifts && s->sets->count < SIEVE_NEEDS_TREE);
    const row_set *largest = status ? NULL : index_sets(s, b, trees);
    request->status[b] = status ? status : largest ? 0 : MF_NONFINITE;
    if (!largest) {
        for (int64_t i = 0; i < size; i++) out[i] = NAN;
        return MF_OK;
    }
    if (count < search->queries) memset(out, 0, (size_t)size * sizeof *out);
    if (largest->boxes) order_rows(s, largest, s->query_x, PACKET, s->query, count);
    for (int64_t i = 0; i < count; i += PACKET) {
        if (cancelled(s->context)) return MF_CANCELLED;
        answer_packet(s, s->query + i, (int)smaller(count - i, PACKET), r, out);
    }
    return MF_OK;
}

int64_t sharing_queries(const search_request *request) {
    const mf_search *search = request->search;
    if (search->metrics || search->x_batched || request->table->x_batched) return 0;
    int64_t count = 0;
    for (int64_t b = 0; b < request->table->batch; b++)
        for (int64_t i = 0; i < search->queries; i++) count += is_wanted(search, b, i);
    return count;
}

mf_error search_all_rows(searcher *s, rule *r, bool *usable) {
    const search_request *request = s->request;
    mf_table table = *request->table;
    mf_search search = *request->search;
    table.weights = NULL, table.counts = NULL, search.wanted = NULL;
    int32_t status = 0;
    search_request once = *request;
    once.table = &table, once.search = &search, once.status = &status;
    s->request = &once;
    const mf_error error = search_replicate(s, 0, 0, r);
    s->request = request;
    *usable = error == MF_OK && status == 0;
    const int64_t each = (int64_t)request->candidates * table.classes;
    for (int64_t i = 0; *usable && i < search.queries; i++)
        *usable = !isnan(once.log_sum[i * each]);
    return error;
}
