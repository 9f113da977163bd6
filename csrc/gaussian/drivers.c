/* Runs the stages over a batch, tile by tile. */
#include "dense/dense.h"
#include "gaussian/stages.h"

enum {
    LANE_COLUMNS =
        40, /* past this, a tile of lanes leaves the cache and one replicate fills vectors */
    TILES = GROUP / LANES,
};

static int64_t width_for(int64_t batch, int64_t columns) {
    return columns <= LANE_COLUMNS && 2 * batch > LANES ? LANES : 1;
}

static tile tile_for(int64_t width, int64_t columns, int64_t classes, int64_t matrices) {
    return (tile){
        .width = width, .columns = columns, .classes = classes, .matrices = matrices, .size = 1};
}

static bool shared_rows(const mf_table *table) { return !table->x_batched && !table->y_batched; }

static void take_moments(arena *scratch, tile *t) {
    const int64_t p = t->columns;
    t->count = TAKE(scratch, double, t->classes, t->width);
    t->mean = TAKE(scratch, double, t->classes * p, t->width);
    t->scatter = TAKE(scratch, double, t->matrices * matrix_size(t), t->width);
    t->status = TAKE(scratch, int32_t, 1, t->width);
}

static rule_work take_rule(arena *scratch, tile *t) {
    const int64_t p = t->columns;
    t->whitener = TAKE(scratch, double, t->matrices * matrix_size(t) + DOTS, t->width);
    t->log_det = TAKE(scratch, double, t->matrices, t->width);
    t->floor = TAKE(scratch, double, t->matrices, t->width);
    t->used = TAKE(scratch, double, p, t->width);
    rule_work work = {0};
    work.pooled = TAKE(scratch, double, t->matrices > 1 ? matrix_size(t) : 0, t->width);
    work.total = TAKE(scratch, double, p * row_step(t), t->width);
    work.vectors = TAKE(scratch, double, RULE_VECTORS * p, t->width);
    work.shrinkage = TAKE(scratch, double, t->matrices, t->width);
    work.dense = TAKE(scratch, double, t->width == 1 ? 2 * row_step(t) : 0, leading_dimension(p));
    return work;
}

/* Products read whole bands of a whitener, so its upper triangle must be zero. */
static void clear_whiteners(const tile *t) {
    const int64_t values = (t->matrices * matrix_size(t) + DOTS) * t->width;
    memset(t->whitener, 0, (size_t)values * sizeof(double));
}

static void run_rule(const mf_covariance_rule *rule, const rule_work *work, tile *t) {
    (t->width == 1 ? apply_rule_to_one : apply_rule_in_lanes)(rule, work, t);
}

/* Copy between a tile's array and the caller's, which has `count` values a replicate. */
static void load(const tile *t, double *lanes, const double *source, int64_t count) {
    for (int64_t lane = 0; lane < t->width; lane++) {
        const double *values = source + replicate_in(t, lane) * count;
        for (int64_t i = 0; i < count; i++) lanes[i * t->width + lane] = values[i];
    }
}

static void store(const tile *t, const double *lanes, double *target, int64_t count) {
    int64_t done = 0;
    for (; t->size == LANES && done + LANES <= count; done += LANES) {
        vec square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = ((const vec *)lanes)[done + i];
        store_transposed(square, target + t->first * count + done, count);
    }
    for (int64_t lane = 0; lane < t->size; lane++)
        for (int64_t i = done; i < count; i++)
            target[(t->first + lane) * count + i] = lanes[i * t->width + lane];
}

static void store_status(const tile *t, int32_t *status) {
    memcpy(status + t->first, t->status, (size_t)t->size * sizeof *status);
}

/* Tiles that take their moments together, and share the arrays of the later stages. */
typedef struct {
    tile tiles[TILES];
    int64_t capacity, count;
    bool by_products;
    moment_work work;
} group;

static void take_group(arena *scratch, const mf_table *table, const tile *model, group *g) {
    g->by_products = model->width > 1 && shared_rows(table) && !model->absolute_about;
    g->capacity = g->by_products ? TILES : 1;
    for (int64_t i = 0; i < g->capacity; i++) {
        g->tiles[i] = *model;
        take_moments(scratch, g->tiles + i);
    }
    g->work = take_moment_work(scratch, table, model, g->by_products);
}

/* Fills the group with the moments of the replicates from `first` on, and returns the next. */
static int64_t fill_group(const mf_context *context, const mf_table *table, int64_t first,
                          group *g) {
    for (g->count = 0; g->count < g->capacity && first < table->batch; g->count++) {
        tile *t = g->tiles + g->count;
        t->first = first;
        t->size = smaller(table->batch - first, t->width);
        first += t->size;
    }
    if (g->by_products) moments_of_group(context, table, &g->work, g->tiles, g->count);
    for (int64_t lane = 0; !g->by_products && lane < g->tiles->width; lane++)
        moments_of_one(context, table, &g->work, g->tiles, lane);
    return first;
}

/* The caller's matrices are whole, where a tile holds only their lower triangles. */
static void store_symmetric(const tile *t, double *scatter) {
    const int64_t p = t->columns;
    for (int64_t lane = 0; lane < t->size; lane++)
        for (int64_t k = 0; k < t->matrices; k++) {
            const double *lower = t->scatter + k * p * p * t->width + lane;
            double *full = scatter + ((t->first + lane) * t->matrices + k) * p * p;
            for (int64_t i = 0; i < p; i++)
                for (int64_t j = 0; j <= i; j++)
                    full[i * p + j] = full[j * p + i] = lower[(i * p + j) * t->width];
        }
}

/* With no later stage, lanes pay only where they share the table's products. */
static tile tile_for_moments(const mf_table *table, int64_t matrices, bool diagonal) {
    const int64_t p = table->columns;
    const int64_t width = shared_rows(table) ? width_for(table->batch, diagonal ? 1 : p) : 1;
    tile model = tile_for(width, p, larger(table->classes, 1), matrices);
    model.diagonal = diagonal;
    return model;
}

mf_error MF_SYMBOL(weighted_moments)(mf_context *context, const mf_table *table, bool diagonal,
                                     const mf_moments *out) {
    const int64_t p = table->columns;
    const tile model = tile_for_moments(table, out->matrices, diagonal);
    arena scratch = arena_open(context);
    group g;
    take_group(&scratch, table, &model, &g);
    MF_TRY(arena_close(&scratch));

    for (int64_t next = 0; next < table->batch;) {
        next = fill_group(context, table, next, &g);
        if (cancelled(context)) return MF_CANCELLED;
        for (const tile *t = g.tiles; t < g.tiles + g.count; t++) {
            store(t, t->count, out->count, t->classes);
            store(t, t->mean, out->mean, t->classes * p);
            store_status(t, out->status);
            if (diagonal) store(t, t->scatter, out->scatter, t->matrices * p);
            else store_symmetric(t, out->scatter);
        }
    }
    return MF_OK;
}

mf_error MF_SYMBOL(best_columns)(mf_context *context, const mf_table *table, int64_t count,
                                 int32_t *chosen) {
    const tile model = tile_for_moments(table, 1, true);
    arena scratch = arena_open(context);
    ranked_column *heaps = TAKE(&scratch, ranked_column, model.width, count);
    group g;
    take_group(&scratch, table, &model, &g);
    MF_TRY(arena_close(&scratch));

    for (int64_t next = 0; next < table->batch && count > 0;) {
        next = fill_group(context, table, next, &g);
        if (cancelled(context)) return MF_CANCELLED;
        for (const tile *t = g.tiles; t < g.tiles + g.count; t++)
            (t->width == 1 ? choose_columns_of_one : choose_columns_in_lanes)(t, count, heaps,
                                                                              chosen);
    }
    return MF_OK;
}

mf_error MF_SYMBOL(fit_gaussians)(mf_context *context, const mf_moments *moments,
                                  const mf_covariance_rule *rule, const mf_gaussians *out) {
    const int64_t p = moments->columns;
    tile t = tile_for(width_for(moments->batch, p), p, moments->classes, moments->matrices);
    arena scratch = arena_open(context);
    take_moments(&scratch, &t);
    const rule_work work = take_rule(&scratch, &t);
    MF_TRY(arena_close(&scratch));

    clear_whiteners(&t);
    for (; t.first < moments->batch; t.first += t.size) {
        if (cancelled(context)) return MF_CANCELLED;
        t.size = smaller(moments->batch - t.first, t.width);
        load(&t, t.count, moments->count, t.classes);
        load(&t, t.mean, moments->mean, t.classes * p);
        load(&t, t.scatter, moments->scatter, t.matrices * p * p);
        for (int64_t lane = 0; lane < t.width; lane++)
            t.status[lane] = moments->status[replicate_in(&t, lane)];
        run_rule(rule, &work, &t);
        store(&t, t.count, out->count, t.classes);
        store(&t, t.mean, out->mean, t.classes * p);
        store(&t, t.whitener, out->whitener, t.matrices * p * p);
        store(&t, t.log_det, out->log_det, t.matrices);
        store(&t, t.floor, out->floor, t.matrices);
        store_status(&t, out->status);
        for (int64_t lane = 0; lane < t.size; lane++)
            for (int64_t j = 0; j < p; j++)
                out->used[(t.first + lane) * p + j] = t.used[j * t.width + lane] > 0;
    }
    return MF_OK;
}

mf_error MF_SYMBOL(score_gaussians)(mf_context *context, const mf_gaussians *fits,
                                    const mf_table *rows, const score_request *request) {
    const int64_t p = fits->columns;
    tile t = tile_for(1, p, fits->classes, fits->matrices);
    arena scratch = arena_open(context);
    const score_work work = take_score_work(&scratch, rows, &t, EVERY_ROW);
    MF_TRY(arena_close(&scratch));

    keep_columns(rows, &work);
    for (; t.first < fits->batch; t.first++) {
        t.count = fits->count + t.first * t.classes;
        t.mean = fits->mean + t.first * t.classes * p;
        t.whitener = fits->whitener + t.first * t.matrices * p * p;
        t.log_det = fits->log_det + t.first * t.matrices;
        t.status = fits->status + t.first;
        prepare_scores_of_one(&t, request, &work);
        score_one(context, rows, &t, 0, request, ALL_ROWS, &work);
        if (cancelled(context)) return MF_CANCELLED;
    }
    return MF_OK;
}

/* Lanes classify every row at once. That is the cheaper way unless few are wanted, as in a fold. */
static bool worth_sharing_rows(const mf_table *table, const tile *t, const score_request *request) {
    if (t->width == 1 || table->x_batched || is_edited(t)) return false;
    if (!request->held_out_only || t->matrices == 1) return true;
    int64_t wanted = 0;
    for (int64_t i = 0; i < table->rows; i++) wanted += table_weight(table, 0, i) == 0;
    return 8 * wanted > table->rows;
}

mf_error MF_SYMBOL(refit_discriminants)(mf_context *context, const mf_table *table,
                                        int32_t matrices, const mf_covariance_rule *rule,
                                        const score_request *request, int32_t *status) {
    const bool diagonal = request->options.diagonal;
    const int64_t width = width_for(table->batch, diagonal ? 1 : table->columns);
    tile model = tile_for(width, table->columns, table->classes, matrices);
    model.diagonal = diagonal;
    model.fills = request->options.fills;
    model.absolute_about = request->options.absolute_about;
    const bool shared = worth_sharing_rows(table, &model, request);
    /* A screen's bound grows with the columns, and leaves too many rows of a wide table unsure. */
    const bool screened = shared && !request->scores && !request->options.log_posterior &&
                          table->columns <= larger(table->rows, LANE_COLUMNS);
    const bool in_lanes = shared && !screened && table->columns > LANE_COLUMNS;
    const row_choice wanted = screened                 ? UNSURE_ROWS
                              : request->held_out_only ? HELD_OUT_ROWS
                                                       : ALL_ROWS;
    arena scratch = arena_open(context);
    rule_work for_rule = take_rule(&scratch, &model);
    for_rule.estimator = request->options.estimator;
    for_rule.selected = request->options.selected;
    for_rule.table = table;
    const score_method method = in_lanes ? IN_LANES : wanted == ALL_ROWS ? EVERY_ROW : SOME_ROWS;
    const score_work for_scores = take_score_work(&scratch, table, &model, method);
    const screen_terms terms = matrices == 1 ? LINEAR : model.diagonal ? SQUARES : PRODUCTS;
    const screen s = screened
                         ? take_screen(&scratch, table, LANES, terms, request->options.decision)
                         : (screen){0};
    double *spare = TAKE(&scratch, double, 2 * s.terms, LANES);
    group g;
    take_group(&scratch, table, &model, &g);
    MF_TRY(arena_close(&scratch));

    if (!diagonal) clear_whiteners(&model);
    keep_columns(table, &for_scores);
    if (screened) load_screen(table, &s);
    for (int64_t next = 0; next < table->batch;) {
        next = fill_group(context, table, next, &g);
        for (tile *t = g.tiles; t < g.tiles + g.count && !cancelled(context); t++) {
            run_rule(rule, &for_rule, t);
            store_status(t, status);
            if (t->width == 1) prepare_scores_of_one(t, request, &for_scores);
            else prepare_scores_in_lanes(t, request, &for_scores);
            if (in_lanes) sum_in_lanes(context, table, t, &for_scores);
            bool unsure[LANES];
            if (screened) {
                expand_scores(t, &for_scores, &s, spare);
                screen_rows(&s, t->size, request->predicted + t->first * table->rows, unsure);
            }
            for (int64_t lane = 0; lane < t->size; lane++)
                if (!screened || unsure[lane])
                    score_one(context, table, t, lane, request, wanted, &for_scores);
        }
        if (cancelled(context)) return MF_CANCELLED;
    }
    return MF_OK;
}
