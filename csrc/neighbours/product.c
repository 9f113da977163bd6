#include "neighbours/product.h"

#include "core/elementary.h"
#include "dense/dense.h"

enum {
    SEARCHES = 2, /* the terms cost about as much as so many plain searches, */
    SPEED = 16,   /* and the product is at least so many times as quick as one */
};

/* Terms are relative to that of the table's nearest row, which a replicate may lack. Terms that
 * underflow add nothing to a sum above this, whatever their weights. */
static const double LEAST_SUM = 1e-150, MOST_WEIGHT = 1e100;

static void keep_distances(rule *self, const searcher *s, int64_t first, int count,
                           const vec *distance) {
    (void)s;
    memcpy(((shared_terms *)self)->distance + first * VECTORS, distance,
           (size_t)count * VECTORS * sizeof *distance);
}

static void load_weights(shared_terms *shared, const searcher *s) {
    const mf_table *table = shared->request->table;
    for (int64_t b = 0; b < table->batch; b++) {
        /* The search itself writes over the first replicate's sums. */
        bool valid = b > 0;
        for (const row_set *set = s->sets; set < s->sets + s->n_sets; set++)
            for (int64_t i = set->start; i < set->start + set->count; i++) {
                const double weight = table_weight(table, b, s->row[i]);
                shared->weights[b * shared->rows + i] = weight;
                valid &= weight >= 0 && weight < MOST_WEIGHT;
            }
        shared->answered[b] = valid;
    }
    shared->is_loaded = true;
}

/* Write every replicate's log sums of class t and candidate c, for the packet's queries. */
static void write_sums(shared_terms *shared, const searcher *s, int32_t t, int32_t c,
                       const vec *nearest) {
    const search_request *request = shared->request;
    const mf_search *search = request->search;
    const int64_t classes = request->table->classes, each = request->candidates * classes;
    for (int64_t b = 1; b < request->table->batch; b++) {
        const vec *sums = shared->sums + b * VECTORS;
        vec logs[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            shared->answered[b] &= !any(~(sums[v] > LEAST_SUM));
            logs[v] = vec_log(sums[v]) - nearest[v] * shared->rate[c] - CLASS_TILT * (double)t;
        }
        double *out = request->log_sum + b * search->queries * each + c * classes + t;
        for (int i = 0; i < s->packet_size; i++) {
            const int64_t query = s->packet_rows[i];
            out[query * each] = is_wanted(search, b, query) ? ((const double *)logs)[i] : 0;
        }
    }
}

static void answer(rule *self, searcher *s) {
    shared_terms *shared = (shared_terms *)self;
    if (!shared->is_loaded) load_weights(shared, s);
    for (int32_t t = 0; t < s->n_sets; t++) {
        const row_set *set = s->sets + t;
        const vec *distance = shared->distance + set->start * VECTORS;
        vec nearest[VECTORS];
        for (int v = 0; v < VECTORS; v++) self->reach[v] = nearest[v] = splat(EVERYWHERE);
        walk_set(s, set, self);
        for (int64_t i = 0; i < set->count * VECTORS; i++)
            nearest[i % VECTORS] = vec_min(distance[i], nearest[i % VECTORS]);
        for (int32_t c = 0; c < s->request->candidates; c++) {
            for (int64_t i = 0; i < set->count * VECTORS; i++)
                shared->terms[i] = vec_exp((nearest[i % VECTORS] - distance[i]) * shared->rate[c]);
            product(SET, s->request->table->batch, PACKET, set->count,
                    by_rows(shared->weights + set->start, shared->rows),
                    (const double *)shared->terms, PACKET, (double *)shared->sums, PACKET);
            write_sums(shared, s, t, c, nearest);
        }
    }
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
    shared.distance = TAKE(scratch, vec, shared.rows, VECTORS);
    shared.terms = TAKE(scratch, vec, shared.rows, VECTORS);
    shared.sums = TAKE(scratch, vec, table->batch, VECTORS);
    return shared;
}

mf_error sum_shared_terms(shared_terms *shared, searcher *s, const double *rate) {
    bool usable = false;
    shared->rate = rate;
    MF_TRY(search_all_rows(s, &shared->base, &usable));
    if (!usable) shared->answered = NULL;
    return MF_OK;
}
