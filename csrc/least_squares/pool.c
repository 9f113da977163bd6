/* Each slot takes the next problem when its fit ends, so a slow fit does not hold up the rest. */
#include "least_squares/pool.h"

#include "dense/dense.h"
#include "least_squares/least_squares.h"

/* Past this many numbers in flight, a function for one problem is given fewer lanes. */
enum { MOST_IN_FLIGHT = 1 << 22 };

/* The last slots of a row are read as a whole vector, which may pass the array's end. */
static double *take_slots(arena *scratch, int64_t rows, int64_t columns) {
    return TAKE(scratch, double, 1, rows * columns + LANES);
}

static mf_error take_pool(mf_context *context, const mf_problems *problems, pool *p) {
    const int64_t n = problems->parameters, rows = problems->rows, ld = padded(n + 1);
    const int64_t wanted = problems->residual
                               ? smaller(LANES, MOST_IN_FLIGHT / ((rows + 1) * (n + 1)))
                               : problems->width;
    const int64_t most = smaller(wanted, problems->batch);
    const int64_t width = most < 1 || (!problems->batch_residual && 2 * most < LANES) ? 1 : most;
    MF_TRY(mf_check_extents(width, rows, n + 1, 1));
    const bool robust = is_robust(problems->loss);
    *p = (pool){.problems = problems, .n = n, .width = width, .robust = robust};
    p->point_size = (int64_t)(sizeof(struct point_sums) / sizeof(vec)) + n +
                    packed(n, n) * (robust ? 2 : 1);
    p->group_size = (int64_t)(sizeof(struct search_state) / sizeof(vec)) + 3 * n + p->point_size;

    arena scratch = arena_open(context);
    p->groups = TAKE(&scratch, vec, padded(width) / LANES, p->group_size);
    p->problem = TAKE(&scratch, int64_t, 1, width);
    if (problems->weights || problems->counts || problems->observed || problems->sigma)
        p->weights = take_slots(&scratch, rows, width);
    if (problems->observed) p->observed = take_slots(&scratch, rows, width);
    if (problems->sigma) p->inverse_sigma = take_slots(&scratch, rows, width);
    const int64_t columns = width * (problems->differences ? n + 1 : 1);
    p->asked = TAKE(&scratch, int64_t, 1, columns);
    p->params = TAKE(&scratch, double, n, columns);
    /* A lone fit reads whole vectors of rows. */
    p->outputs = take_slots(&scratch, (rows + LANES) * (n + 1), width);
    if (problems->residual) p->singles = TAKE(&scratch, double, width, rows * (n + 1) + n);
    const int64_t nodes = problems->formula ? n + problems->formula->steps : 0;
    p->nodes = TAKE(&scratch, vec, nodes, 2 * FORMULA_BLOCK);
    p->depends = TAKE(&scratch, uint8_t, 1, nodes);
    vec *tried = TAKE(&scratch, vec, 1, p->point_size);
    vec **vectors[] = {&p->units, &p->extra, &p->step};
    for (int i = 0; i < 3; i++) *vectors[i] = TAKE(&scratch, vec, 1, n);
    p->factor = TAKE(&scratch, vec, 1, packed(n, 0));
    p->inverse = TAKE(&scratch, vec, 1, packed(n, 0));
    p->plain = TAKE(&scratch, double, ROW_BLOCK, ld);
    p->weighted = TAKE(&scratch, double, ROW_BLOCK, ld);
    p->products = TAKE(&scratch, double, n + 1, ld);
    MF_TRY(arena_close(&scratch));
    p->tried = point_at(p, tried);
    if (problems->formula) read_formula(p);
    /* Idle lanes compute too, and stray subnormal numbers would slow their neighbours. */
    memset(p->groups, 0, (size_t)(padded(width) / LANES * p->group_size) * sizeof(vec));
    memset(p->factor, 0, (size_t)packed(n, 0) * sizeof(vec));
    return MF_OK;
}

/* Copy a problem's rows into its slot, and count them. */
static void load_rows(const pool *p, int64_t slot, int64_t b) {
    const mf_problems *from = p->problems;
    const int64_t rows = from->rows;
    double total = p->weights ? 0 : (double)rows, used = total;
    bool whole = true;
    for (int64_t i = 0; p->weights && i < rows; i++) {
        const int64_t at = b * rows + i, to = i * p->width + slot;
        double weight = from->weights ? from->weights[at] : from->counts ? from->counts[at] : 1;
        if (from->weights) whole &= weight == floor(weight);
        if (weight < 0) weight = NAN;
        if (from->observed) {
            p->observed[to] = from->observed[at];
            if (isnan(from->observed[at])) weight = 0;
        }
        if (from->sigma) {
            const double sigma = from->sigma[from->sigma_batched ? at : i];
            p->inverse_sigma[to] = sigma > 0 ? 1 / sigma : NAN;
            if (isnan(sigma) || sigma == INFINITY) weight = 0;
        }
        p->weights[to] = weight;
        total += weight;
        used += weight != 0;
    }
    const group g = group_of(p, slot);
    g.state->total_weight[slot % LANES] = total;
    /* Fractions cannot be frequencies. They are relative precisions, of one observation each. */
    g.state->observations[slot % LANES] = whole ? total : used;
}

static void write_failure(const mf_solutions *out, int64_t n, int64_t b, int32_t status) {
    out->status[b] = status;
    for (int64_t j = 0; j < n; j++) out->params[b * n + j] = NAN;
    for (int64_t j = 0; out->covariance && j < n * n; j++) out->covariance[b * n * n + j] = NAN;
    if (out->rss) out->rss[b] = NAN;
    if (out->iterations) out->iterations[b] = 1;
}

static void write_fit(const pool *p, const mf_solutions *out, int64_t slot, int32_t status) {
    const int64_t n = p->n, b = p->problem[slot], lane = slot % LANES;
    const group g = group_of(p, slot);
    out->status[b] = status;
    for (int64_t j = 0; j < n; j++) out->params[b * n + j] = g.best.params[j][lane];
    for (int64_t j = 0; out->covariance && j < n; j++)
        for (int64_t k = 0; k <= j; k++)
            out->covariance[(b * n + j) * n + k] = out->covariance[(b * n + k) * n + j] =
                p->factor[packed(j, k)][lane];
    if (out->rss) out->rss[b] = g.best.sums->rss[lane];
    if (out->iterations) out->iterations[b] = (int32_t)g.state->iterations[lane];
}

/* Give a slot the next problem that can start. False if none is left. */
static bool admit(const pool *p, const mf_solutions *out, int64_t slot, int64_t *next) {
    const mf_problems *from = p->problems;
    while (*next < from->batch) {
        const int64_t b = p->problem[slot] = (*next)++;
        if (begin_search(p, slot, from->start + (from->start_batched ? b * p->n : 0))) {
            load_rows(p, slot, b);
            return true;
        }
        write_failure(out, p->n, b, MF_NONFINITE);
    }
    return false;
}

static void move_fit(const pool *p, int64_t from, int64_t to) {
    const vec *source = (vec *)group_of(p, from).state;
    vec *target = (vec *)group_of(p, to).state;
    for (int64_t i = 0; i < p->group_size; i++) target[i][to % LANES] = source[i][from % LANES];
    p->problem[to] = p->problem[from];
    double *by_row[] = {p->weights, p->observed, p->inverse_sigma};
    for (int k = 0; k < 3; k++)
        for (int64_t i = 0; by_row[k] && i < p->problems->rows; i++)
            by_row[k][i * p->width + to] = by_row[k][i * p->width + from];
}

/* Advance the group from slot `first`, and refill the slots of the fits that end. */
static void advance_group(pool *p, const mf_solutions *out, int64_t first, int64_t *next) {
    const group g = group_of(p, first);
    const int64_t lanes = smaller(LANES, p->running - first);
    linearise(p, first);
    const mask status = advance_search(p, &g);
    mask determined = {0};
    bool concluded = false;
    for (int64_t lane = lanes - 1; lane >= 0; lane--) {
        const int64_t slot = first + lane;
        const int32_t code = (int32_t)status[lane];
        if (code == RUNNING) continue;
        if (!concluded) determined = conclude_search(p, &g), concluded = true;
        if (code & MF_FAILED) write_failure(out, p->n, p->problem[slot], code);
        else write_fit(p, out, slot, code | (determined[lane] ? 0 : MF_SINGULAR));
        if (!admit(p, out, slot, next)) move_fit(p, --p->running, slot);
    }
}

mf_error MF_SYMBOL(least_squares)(mf_context *context, const mf_problems *problems,
                                  const mf_solutions *out) {
    pool p;
    MF_TRY(take_pool(context, problems, &p));
    int64_t next = 0;
    while (p.running < p.width && admit(&p, out, p.running, &next)) p.running++;
    while (p.running > 0) {
        if (cancelled(context) || !evaluate_model(&p)) return MF_CANCELLED;
        /* Last slot first: a fit that moves down into a gap has then taken its step already. */
        for (int64_t first = padded(p.running) - LANES; first >= 0; first -= LANES)
            advance_group(&p, out, first, &next);
    }
    return MF_OK;
}
