/* Each replicate's fits along its penalties, with a finite answer where there is no optimum. */
#include "linear/group.h"
#include "linear/newton.h"
#include "linear/span.h"

/* Under separation the curvature vanishes while the steps stay long, and this pivot shows it. */
static const double VANISHED_PIVOT = 1e-13;
/* A fit from the caller's start counts only if it is curved enough to have forgotten that start. */
static const double FORGETFUL_PIVOT = 1e-7;
static const double INTERPOLATING_LOSS = 1e-12, INTERPOLATING_RIDGE = 1e-8;
/* A looser tolerance would be met on the way to infinity, before any pivot had vanished. */
static const double SEPARATING_TOLERANCE = 1e-9;
static const double ABSENT_INTERCEPT = -1000;

typedef struct {
    double penalty;
    int32_t status;
} verdict;

static bool uses_every_column(const newton *n) {
    for (int64_t j = 0; j < n->rows.width; j++)
        if (!n->is_used[j]) return false;
    return true;
}

/* Whether the last fit gave every row's own class well over half of the probability. */
static bool separates_classes(const design *d) {
    for (int64_t i = 0; i < d->count; i++) {
        const int64_t own = (int64_t)d->target[i];
        const bool is_right = d->outputs > 1 ? d->probability[own * d->stride + i] > 0.51
                                             : (own ? d->eta[i] : -d->eta[i]) > 0.04;
        if (!is_right) return false;
    }
    return true;
}

static verdict fit_under_substitute(newton *n, double ridge) {
    restart(n, NULL);
    const int32_t status = minimise(n, ridge, 0, 0) ? MF_UNCONVERGED : 0;
    return (verdict){ridge * n->rows.target_sd, status | MF_REGULARISED};
}

static verdict fit_without_penalty(newton *n) {
    const design *d = &n->rows;
    n->tolerance = fmin(n->tolerance, SEPARATING_TOLERANCE);
    /* So few rows are usually separated, and the ridge's own fit is the quickest proof of that. */
    if (d->classes && d->count < 2 * d->width) {
        const verdict found = fit_under_substitute(n, 1 / d->total);
        if (separates_classes(d)) return found;
    }
    restart(n, NULL);
    drop_dependent_columns(n);
    const bool is_whole = uses_every_column(n);
    const ending end = minimise(n, 0, 0, d->classes ? VANISHED_PIVOT : 0);
    const bool interpolates = !d->classes && !is_whole && current_loss(d) < INTERPOLATING_LOSS;
    if (end != UNBOUNDED && !interpolates)
        return (verdict){0, (is_whole ? 0 : MF_REGULARISED) | (end ? MF_UNCONVERGED : 0)};
    return fit_under_substitute(n, interpolates ? INTERPOLATING_RIDGE : 1 / d->total);
}

/* `continues` says that the solver holds this replicate's fit under another penalty. */
static verdict fit_one(newton *n, double penalty, double l1_ratio, const double *start,
                       bool continues) {
    /* glmnet's lambda is in the units of the targets. */
    const double scaled = n->rows.target_sd > 0 ? penalty / n->rows.target_sd : penalty;
    const double ridge = scaled * (1 - l1_ratio), lasso = scaled * l1_ratio;
    if (start && lasso == 0 && !continues) {
        restart(n, start);
        if (uses_every_column(n) && minimise(n, ridge, 0, FORGETFUL_PIVOT) == CONVERGED)
            return (verdict){penalty, 0};
    }
    if (penalty == 0) return fit_without_penalty(n);
    if (!continues) restart(n, NULL);
    return (verdict){penalty, minimise(n, ridge, lasso, 0) ? MF_UNCONVERGED : 0};
}

/* Output k's coefficients in the table's units, times `factor`. Returns the intercept. */
static double write_output(const newton *n, int64_t k, double factor, double *coef) {
    const design *d = &n->rows;
    const double *beta = n->beta + k * d->width, *step = n->step + k * d->width;
    const int64_t last = (d->outputs - 1) * d->width;
    double intercept = beta[0] + step[0] - (last ? n->beta[last] + n->step[last] : 0);
    bool is_null = true;
    for (int64_t i = 0; i < d->outputs * d->width && is_null; i++)
        is_null = i % d->width == 0 || n->beta[i] + n->step[i] == 0;
    /* Without slopes, classes of equal weight must tie exactly. */
    if (is_null) intercept = null_intercept(d, k);
    for (int64_t j = 1; j < d->width; j++) {
        const double slope = (beta[j] + step[j]) * d->gain[j];
        coef[j - 1] = factor * slope, intercept -= slope * d->centre[j];
    }
    return factor * intercept + d->target_mean;
}

static void write_fit(const newton *n, const mf_table *table, double *coef, double *intercept) {
    const design *d = &n->rows;
    const int64_t p = table->columns;
    if (table->classes <= 2) {
        if (d->classes == 1) *intercept = d->place[0] < 0 ? -ABSENT_INTERCEPT : ABSENT_INTERCEPT;
        else *intercept = write_output(n, 0, d->target_sd, coef);
    }
    for (int64_t k = 0; table->classes > 2 && k < table->classes; k++) {
        const int32_t place = d->place[k];
        if (place < 0 || d->classes == 1) intercept[k] = place < 0 ? ABSENT_INTERCEPT : 0;
        else if (d->classes == 2) intercept[k] = write_output(n, 0, place - 0.5, coef + k * p);
        else intercept[k] = write_output(n, place, 1, coef + k * p);
    }
}

/* Without a penalty, the span also decides which of many solutions is taken. So that must not
 * depend on the replicate. */
static bool works_in_span(const span *s, const design *d, const double *penalty, int64_t steps) {
    if (d->count > s->most_rows) return false;
    for (int64_t i = 0; i < steps && s->most_rows < s->table->rows; i++)
        if (penalty[i] == 0) return false;
    return true;
}

static void fit_replicate(newton *n, span *wide, const mf_table *table, const double *targets,
                          const mf_penalty_path *path, const mf_linear_fits *fits, int64_t b) {
    const int64_t outputs = outputs_for(table->classes), size = outputs * table->columns;
    const int64_t first = b * path->steps;
    design *d = &n->rows;
    int32_t status = fill_rows(d, table, targets, b);
    const bool is_sound = !(status & MF_FAILED);
    const bool in_span = is_sound && works_in_span(wide, d, path->penalty + first, path->steps);
    if (is_sound && !(in_span ? fill_coordinates(wide, d, b) : fill_columns(d, table, b)))
        status = MF_NONFINITE;
    n->standardize = path->standardize && !in_span;
    const double *start = status || !table->classes || in_span ? NULL : path->start;
    for (int64_t s = 0, at = first; s < path->steps; s++, at++) {
        if (cancelled(n->context)) return;
        verdict found = {path->penalty[at], 0};
        memset(fits->coef + at * size, 0, (size_t)size * sizeof(double));
        memset(fits->intercept + at * outputs, 0, (size_t)outputs * sizeof(double));
        if (!(status & MF_FAILED)) {
            const bool continues = s > 0 && path->penalty[at - 1] > 0;
            n->tolerance = path->tolerance;
            if (d->classes != 1)
                found = fit_one(n, found.penalty, path->l1_ratio, start, continues);
            write_fit(n, table, fits->coef + at * size, fits->intercept + at * outputs);
        }
        fits->penalty[at] = found.penalty, fits->status[at] = status | found.status;
    }
    if (in_span && !(status & MF_FAILED))
        lift_fits(wide, d, b, path->steps * outputs, fits->coef + first * size,
                  fits->intercept + first * outputs);
}

mf_error MF_SYMBOL(fit_linear)(mf_context *context, const mf_table *table, const double *targets,
                               const mf_penalty_path *path, const mf_linear_fits *fits) {
    bool only_lasso = path->l1_ratio > 0;
    for (int64_t i = 0; i < table->batch * path->steps; i++) only_lasso &= path->penalty[i] > 0;
    arena scratch = arena_open(context);
    span wide = take_span(&scratch, table, path);
    const int64_t columns = wide.most_rows == table->rows ? table->rows : table->columns;
    newton n = take_newton(&scratch, table, columns + 1, only_lasso);
    group together = take_group(&scratch, table, path);
    MF_TRY(arena_close(&scratch));
    bool groups_pay = together.rows > 0;
    for (int64_t first = 0; first < table->batch; first += GROUP) {
        const int64_t count = smaller(GROUP, table->batch - first);
        const bool is_tried = groups_pay && count >= LEAST_IN_GROUP;
        const uint32_t done = is_tried ? fit_group(&together, table, path, fits, first) : 0;
        groups_pay = __builtin_popcount(done) >= LEAST_IN_GROUP;
        for (int64_t i = 0; i < count; i++) {
            if (!(done >> i & 1)) fit_replicate(&n, &wide, table, targets, path, fits, first + i);
            if (cancelled(context)) return MF_CANCELLED;
        }
    }
    return MF_OK;
}
