/* Kernel sums, one class after another. */
#include "core/elementary.h"
#include "neighbours/product.h"

/* A term of the normal kernel this far below the nearest row's, in logs, is lost in rounding. */
static const double NEGLIGIBLE = 37;
/* Below this a square would be subnormal, which is slow. */
static const double SQUARABLE = 1e-150;

typedef struct {
    rule base;
    mf_kernel kernel;
    double *rate;         /* [candidates] 1 / radius^2, and half of that for the normal kernel */
    double range;         /* the reach; for the normal kernel, the reach beyond the nearest row */
    vec *sums;            /* [candidates][VECTORS] of the class being walked */
    vec nearest[VECTORS]; /* normal terms are relative to this row's, so none underflows alone */
} summing;

INLINE vec profile(mf_kernel kernel, vec u) {
    if (kernel == MF_KERNEL_UNIFORM)
        return choose(u <= 1 + TIE_TOLERANCE, 1 - TIE_BREAK * u, splat(0));
    const vec rest = choose(u < 1 - TIE_TOLERANCE, 1 - u, splat(0));
    if (kernel == MF_KERNEL_EPANECHNIKOV) return rest;
    return kernel == MF_KERNEL_BIWEIGHT ? rest * rest : rest * rest * rest;
}

INLINE void add_compact(mf_kernel kernel, summing *sums, const searcher *s, int64_t first,
                        int count, const vec *distance) {
    for (int32_t c = 0; c < s->request->candidates; c++) {
        vec sum[VECTORS] = {0};
        for (int i = 0; i < count; i++)
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                const vec u = distance[i * VECTORS + v] * sums->rate[c];
                sum[v] += profile(kernel, u) * s->weight[first + i];
            }
        for (int v = 0; v < VECTORS; v++) sums->sums[c * VECTORS + v] += sum[v];
    }
}

static void visit_compact(rule *self, const searcher *s, int64_t first, int count,
                          const vec *distance) {
    summing *sums = (summing *)self;
    UNROLLED for (mf_kernel kernel = MF_KERNEL_UNIFORM; kernel < MF_KERNEL_NORMAL; kernel++)
        if (sums->kernel == kernel) add_compact(kernel, sums, s, first, count, distance);
}

/* Whether candidate c's terms are the squares of those before, which saves the exponentials. */
INLINE bool doubles(const double *rate, int32_t c) {
    return c > 0 && fabs(rate[c] - 2 * rate[c - 1]) <= 1e-15 * rate[c];
}

INLINE vec squared(vec term) {
    term = choose(term > SQUARABLE, term, splat(0));
    return term * term;
}

static void visit_normal(rule *self, const searcher *s, int64_t first, int count,
                         const vec *distance) {
    summing *sums = (summing *)self;
    for (int v = 0; v < VECTORS; v++) {
        const vec before = sums->nearest[v];
        vec nearest = before, term[LEAF], rescale = {0};
        for (int i = 0; i < count; i++) nearest = vec_min(distance[i * VECTORS + v], nearest);
        for (int32_t c = 0; c < s->request->candidates; c++) {
            const double rate = sums->rate[c];
            const bool by_squaring = doubles(sums->rate, c);
            vec sum = {0};
            for (int i = 0; i < count; i++) {
                term[i] = by_squaring ? squared(term[i])
                                      : vec_exp((nearest - distance[i * VECTORS + v]) * rate);
                sum += term[i] * s->weight[first + i];
            }
            rescale = by_squaring ? squared(rescale) : vec_exp((nearest - before) * rate);
            sums->sums[c * VECTORS + v] = sums->sums[c * VECTORS + v] * rescale + sum;
        }
        sums->nearest[v] = nearest;
        self->reach[v] = nearest + sums->range;
    }
}

static void answer(rule *self, searcher *s) {
    summing *sums = (summing *)self;
    const bool normal = sums->kernel == MF_KERNEL_NORMAL;
    const int64_t candidates = s->request->candidates;
    for (int32_t t = 0; t < s->n_sets; t++) {
        sums->sums = s->sums + t * candidates * VECTORS;
        for (int v = 0; v < VECTORS; v++) {
            sums->nearest[v] = splat(normal ? EVERYWHERE : 0);
            self->reach[v] = sums->nearest[v] + sums->range;
        }
        walk_set(s, s->sets + t, self);
        for (int64_t i = 0; i < candidates * VECTORS; i++)
            sums->sums[i] =
                vec_log(sums->sums[i]) - sums->nearest[i % VECTORS] * sums->rate[i / VECTORS];
    }
}

/* The log of a replicate's total weight over its least: how far small terms could add up. */
static double log_weight_ratio(const mf_table *table, int64_t b) {
    double total = 0, least = INFINITY;
    for (int64_t i = 0; i < table->rows; i++) {
        const double weight = table_weight(table, b, i);
        total += weight;
        least = weight > 0 && weight < least ? weight : least;
    }
    return log(total / least);
}

/* Returns a status. */
static int32_t set_radii(summing *sums, const search_request *request, int64_t b,
                         const double *radius) {
    const bool normal = sums->kernel == MF_KERNEL_NORMAL;
    double widest = 0;
    for (int32_t c = 0; c < request->candidates; c++) {
        const double square = radius[c] * radius[c];
        if (!(radius[c] > 0 && square > 1 / LARGEST_SQUARE && square < LARGEST_SQUARE))
            return MF_NONFINITE;
        sums->rate[c] = (normal ? 0.5 : 1) / square;
        widest = square > widest ? square : widest;
    }
    sums->range = widest * (normal ? 2 * (NEGLIGIBLE + log_weight_ratio(request->table, b))
                                   : 1 + 2 * TIE_TOLERANCE);
    return 0;
}

mf_error MF_SYMBOL(kernel_sums)(mf_context *context, const search_request *request,
                                mf_kernel kernel, const double *radius) {
    arena scratch = arena_open(context);
    searcher s;
    take_searcher(&scratch, request, true, &s);
    summing sums = {.base.answer = answer, .kernel = kernel};
    sums.base.visit = kernel == MF_KERNEL_NORMAL ? visit_normal : visit_compact;
    sums.rate = TAKE(&scratch, double, 1, request->candidates);
    shared_terms shared = {0};
    if (kernel == MF_KERNEL_NORMAL) shared = take_shared_terms(&scratch, request, radius);
    MF_TRY(arena_close(&scratch));
    if (shared.answered && set_radii(&sums, request, 0, radius)) shared.answered = NULL;
    if (shared.answered) MF_TRY(sum_shared_terms(&shared, &s, sums.rate));
    for (int64_t b = 0; b < request->table->batch; b++) {
        request->status[b] = 0;
        if (shared.answered && shared.answered[b]) continue;
        const int32_t status = set_radii(&sums, request, b, radius + b * request->candidates);
        MF_TRY(search_replicate(&s, b, status, &sums.base));
    }
    return MF_OK;
}
