#include "neighbours/product.h"

#include "core/elementary.h"
#include "dense/dense.h"

enum {
    SEARCHES = 2, /* the terms cost about as much as so many plain searches, */
    SPEED = 16,   /* and the product is at least so many times as quick as one */
    REPLICATES = 32,
    CACHED_TERMS = 1 << 15,
};

/* Terms are relative to that of the table's nearest row, which a replicate may lack. Terms that
 * underflow add nothing to a sum above this, whatever their weights. */
static const double LEAST_SUM = 1e-150, MOST_WEIGHT = 1e100;

static void keep_distances(rule *self, const searcher *s, int64_t first, int count,
                           const vec *distance) {
    (void)s;
    const shared_terms *shared = (shared_terms *)self;
    for (int i = 0; i < count; i++)
        memcpy(shared->distance + (first + i) * shared->ld + shared->waiting,
               distance + i * VECTORS, VECTORS * sizeof *distance);
}

static void load_weights(shared_terms *shared, const searcher *s) {
    const mf_table *table = shared->request->table;
    for (int64_t b = 0; b < table->batch; b++) {
        double *restrict weights = shared->weights + b * shared->rows;
        /* The search itself writes over the first replicate's sums. */
        bool valid = b > 0;
        for (const row_set *set = s->sets; set < s->sets + s->n_sets; set++) {
            const int64_t end = set->start + set->count;
            for (int64_t i = set->start; i < end; i++)
                weights[i] = table_weight(table, b, s->row[i]);
            for (int64_t i = set->start; table->weights && i < end; i++)
                valid &= weights[i] >= 0 && weights[i] < MOST_WEIGHT;
        }
        shared->answered[b] = valid;
    }
    shared->is_loaded = true;
}

/* Fill candidate c's terms, and what each class's log sums are then too high by. */
static void fill_terms(const shared_terms *shared, const searcher *s, int32_t c) {
    const int64_t ld = shared->ld;
    const double rate = shared->rate[c];
    for (int32_t t = 0; t < s->n_sets; t++) {
        const int64_t start = s->sets[t].start, end = start + s->sets[t].count;
        for (int64_t j = 0; j < round_up(shared->waiting, PACKET); j += LANES) {
            vec nearest = splat(EVERYWHERE);
            for (int64_t i = start; i < end; i++)
                nearest = vec_min(*(vec *)(shared->distance + i * ld + j), nearest);
            for (int64_t i = start; i < end; i++)
                *(vec *)(shared->terms + i * ld + j) =
                    vec_exp((nearest - *(vec *)(shared->distance + i * ld + j)) * rate);
            *(vec *)(shared->excess + t * ld + j) = nearest * rate;
        }
    }
}

/* Write replicate b's log sums of class t and candidate c, from its `sums` of the terms. */
static void write_sums(const shared_terms *shared, int64_t b, int32_t t, int32_t c,
                       double *restrict sums) {
    const search_request *request = shared->request;
    const int64_t queries = request->search->queries, count = shared->waiting;
    const int64_t classes = request->table->classes, each = request->candidates * classes;
    const double *excess = shared->excess + t * shared->ld;
    mask is_sound = ~(mask){0};
    for (int64_t j = 0; j < count; j += PACKET)
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            vec *sum = (vec *)(sums + j) + v;
            is_sound &= *sum > LEAST_SUM;
            *sum = vec_log(*sum) - ((const vec *)(excess + j))[v] - CLASS_TILT * (double)t;
        }
    shared->answered[b] &= !any(~is_sound);
    /* A compiler would otherwise use a scatter instruction, which is slower than plain stores. */
    volatile double *out = request->log_sum + b * queries * each + c * classes + t;
    const int32_t *query = shared->query;
    for (int64_t j = 0; request->search->wanted && j < count; j++)
        sums[j] = is_wanted(request->search, b, query[j]) ? sums[j] : 0;
    for (int64_t j = 0; j < count; j++) out[query[j] * each] = sums[j];
}

/* A few replicates at a time, so that their weights and their answers stay in the cache. */
static void answer_waiting(shared_terms *shared, const searcher *s) {
    const int64_t batch = shared->request->table->batch, ld = shared->ld;
    if (!shared->is_loaded) load_weights(shared, s);
    for (int32_t c = 0; c < shared->request->candidates; c++) {
        fill_terms(shared, s, c);
        for (int64_t first = 1; first < batch; first += REPLICATES)
            for (int32_t t = 0; t < s->n_sets; t++) {
                const int64_t count = smaller(REPLICATES, batch - first), start = s->sets[t].start;
                product(SET, count, round_up(shared->waiting, PACKET), s->sets[t].count,
                        by_rows(shared->weights + first * shared->rows + start, shared->rows),
                        shared->terms + start * ld, ld, shared->sums, ld);
                for (int64_t i = 0; i < count; i++)
                    write_sums(shared, first + i, t, c, shared->sums + i * ld);
            }
    }
    shared->waiting = 0;
}

/* Only the last packet can be short, so the waiting queries have no gaps. */
static void answer(rule *self, searcher *s) {
    shared_terms *shared = (shared_terms *)self;
    for (int v = 0; v < VECTORS; v++) self->reach[v] = splat(EVERYWHERE);
    for (int32_t t = 0; t < s->n_sets; t++) walk_set(s, s->sets + t, self);
    for (int i = 0; i < s->packet_size; i++) shared->query[shared->waiting++] = s->packet_rows[i];
    if (shared->waiting + PACKET > shared->ld) answer_waiting(shared, s);
}

shared_terms take_shared_terms(arena *scratch, const search_request *request,
                               const double *radius) {
    const mf_table *table = request->table;
    shared_terms shared = {.base = {.answer = answer, .visit = keep_distances}, .request = request};
    const int64_t searches = SEARCHES + table->batch / SPEED;
    bool pays = !table->y_batched && sharing_queries(request) > searches * request->search->queries;
    for (int64_t i = 0; pays && i < table->batch * request->candidates; i++)
        pays = radius[i] == radius[i % request->candidates];
    if (!pays) return shared;
    shared.rows = table->rows + (int64_t)PACKET * table->classes;
    shared.answered = TAKE(scratch, bool, 1, table->batch);
    shared.weights = TAKE(scratch, double, table->batch, shared.rows);
    shared.ld = leading_dimension(3 * PACKET * (1 + CACHED_TERMS / (3 * PACKET * shared.rows)));
    shared.query = TAKE(scratch, int32_t, 1, shared.ld);
    shared.distance = TAKE(scratch, double, shared.rows, shared.ld);
    shared.terms = TAKE(scratch, double, shared.rows, shared.ld);
    shared.excess = TAKE(scratch, double, table->classes, shared.ld);
    shared.sums = TAKE(scratch, double, REPLICATES, shared.ld);
    return shared;
}

mf_error sum_shared_terms(shared_terms *shared, searcher *s, const double *rate) {
    bool usable = false;
    shared->rate = rate;
    MF_TRY(search_all_rows(s, &shared->base, &usable));
    if (!usable) shared->answered = NULL;
    else if (shared->waiting) answer_waiting(shared, s);
    return MF_OK;
}
