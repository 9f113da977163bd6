#include "linear/newton.h"

enum {
    MEMORY = 12,
    ITERATIONS = 500,
    HALVINGS = 50,
    SMALL_ORDER = 128,      /* Up to here, a lasso's working set is every column. */
    MOST_LASSO_ORDER = 4096 /* A lasso that needs more coefficients ends unconverged. */
};

static const double DEPENDENT_PIVOT = 1e-10; /* of a column's variance */
/* Under a weaker ridge, least squares refines its answer from the rows themselves. */
static const double UNREFINED_RIDGE = 1e-6;
/* With a rarer class, 1 - p would be too rough for the null model's matrix to be scaled by it. */
static const double LEAST_NULL_SHARE = 1e-9;
static const double FIRM_RIDGE = 1e-5;
/* Past this change in a linear predictor, an old matrix cannot vouch for a finite optimum. */
static const double TRUSTED_DRIFT = 3;

newton take_newton(arena *scratch, const mf_table *table, int64_t width, bool only_lasso) {
    const int64_t outputs = outputs_for(table->classes);
    newton n = {.context = scratch->context, .most_columns = width};
    if (only_lasso) n.most_columns = smaller(width, larger(MOST_LASSO_ORDER / outputs, 2));
    n.rows = take_design(scratch, table, width, n.most_columns);
    n.model = take_quadratic(scratch, outputs * n.most_columns);
    double **vectors[] = {&n.beta, &n.gradient, &n.step, &n.previous_beta, &n.previous_gradient};
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++)
        *vectors[i] = TAKE(scratch, double, outputs, width);
    n.moves = TAKE(scratch, double, MEMORY * outputs, width);
    n.turns = TAKE(scratch, double, MEMORY * outputs, width);
    n.excess = TAKE(scratch, double, 1, width);
    n.is_used = TAKE(scratch, bool, 1, width);
    n.columns = TAKE(scratch, int32_t, 1, width);
    return n;
}

static int64_t size_of(const newton *n) { return n->rows.outputs * n->rows.width; }

/* The size, as the penalty measures it, of a unit of column j's standardised coefficient. */
static double penalised_unit(const newton *n, int64_t j) {
    return j == 0 ? 0 : n->standardize ? 1 : n->rows.gain[j];
}

static double penalty_at(const newton *n, const double *beta) {
    double sum = 0;
    for (int64_t k = 0; n->ridge + n->lasso > 0 && k < n->rows.outputs; k++)
        for (int64_t j = 1; j < n->rows.width; j++) {
            const double size = fabs(beta[k * n->rows.width + j]) * penalised_unit(n, j);
            sum += size * (n->lasso + n->ridge / 2 * size);
        }
    return sum;
}

void restart(newton *n, const double *start) {
    design *d = &n->rows;
    memset(n->beta, 0, (size_t)size_of(n) * sizeof(double));
    for (int64_t j = 0; j < d->width; j++) n->is_used[j] = d->gain[j] > 0;
    for (int64_t k = 0; k < d->outputs; k++) {
        double *beta = n->beta + k * d->width;
        beta[0] = null_intercept(d, k);
        if (!start) continue;
        beta[0] = dot(d->width, start + k * d->width, d->centre) + start[k * d->width];
        for (int64_t j = 1; j < d->width; j++)
            beta[j] = n->is_used[j] ? start[k * d->width + j] / d->gain[j] : 0;
    }
    evaluate_gradient(d, n->beta, n->gradient);
    d->is_null = !start && d->least_share > LEAST_NULL_SHARE;
    n->has_hessian = false, n->count = 0, n->model.size = 0;
}

/* Adding the same to every class's predictor changes nothing, which makes a matrix singular. So
 * the last class then holds still wherever no penalty settles the matter. */
static void describe_coefficients(newton *n) {
    quadratic *q = &n->model;
    for (int64_t k = 0, i = 0; k < n->rows.outputs; k++)
        for (int64_t a = 0; a < n->count; a++, i++) {
            const double unit = penalised_unit(n, n->columns[a]), ridge = n->ridge * unit * unit;
            q->is_factored = q->is_factored && q->ridge[i] == ridge;
            q->ridge[i] = ridge, q->lasso[i] = n->lasso * unit;
            const bool is_last = k > 0 && k == n->rows.outputs - 1;
            const bool is_reference = is_last && n->has_hessian && ridge + q->lasso[i] == 0;
            q->is_free[i] = n->is_used[n->columns[a]] && !is_reference;
        }
}

static void renew_hessian(newton *n) {
    quadratic *q = &n->model;
    q->order = n->rows.outputs * n->count, q->ld = leading_dimension(q->order);
    form_hessian(n->context, &n->rows, n->columns, n->count, q->hessian, q->ld);
    n->has_hessian = true, n->remembered = 0, q->is_factored = false;
    describe_coefficients(n);
}

static void work_on_all_columns(newton *n) {
    n->has_hessian = n->has_hessian && n->count == n->rows.width;
    n->count = n->rows.width;
    for (int32_t j = 0; j < n->count; j++) n->columns[j] = j;
}

/* If a column outside the working set should enter, make a new set of the columns in use and the
 * strongest of the others. Returns whether any should. */
static bool widen_working_set(newton *n) {
    const int64_t width = n->rows.width;
    int64_t active = 0;
    double most = 0;
    bool is_missing = n->count == 0;
    for (int64_t j = 0, a = 0; j < width; j++) {
        double excess = j == 0 ? INFINITY : 0;
        for (int64_t i = j; i < size_of(n); i += width) {
            const double over = fabs(n->gradient[i]) - n->lasso * penalised_unit(n, j) * (1 + 1e-9);
            excess = n->beta[i] != 0 ? INFINITY : over > excess ? over : excess;
        }
        n->excess[j] = excess, active += excess == INFINITY;
        if (excess < INFINITY && excess > most) most = excess;
        if (a < n->count && n->columns[a] == j) a++;
        else is_missing |= excess > 0;
    }
    if (!is_missing) return false;
    const int64_t room = smaller(n->most_columns, active + larger(active, 32)) - active;
    double low = 0, high = most;
    for (int halving = 0; halving < 12; halving++) {
        const double middle = (low + high) / 2;
        int64_t above = -active;
        for (int64_t j = 0; j < width; j++) above += n->excess[j] > middle;
        *(above >= room ? &low : &high) = middle;
    }
    n->count = 0, n->has_hessian = false;
    for (int64_t j = 0, entered = 0; j < width; j++)
        if (n->excess[j] == INFINITY || (n->excess[j] > low && entered++ < room))
            n->columns[n->count++] = (int32_t)j;
    return true;
}

void drop_dependent_columns(newton *n) {
    quadratic *q = &n->model;
    n->ridge = n->lasso = 0;
    work_on_all_columns(n);
    renew_hessian(n);
    /* At the null model, the first output's block is a multiple of the columns' correlations. */
    for (int64_t i = n->count; i < q->order; i++) q->is_free[i] = false;
    factor_support(q, 0, DEPENDENT_PIVOT * q->hessian[0]);
    for (int64_t a = 0; a < q->size; a++)
        n->is_used[q->support[a]] = q->factor[a * q->ld + a] > 0;
}

/* Both kinds of step return the square of its length in the matrix's metric. */
static double lasso_step(newton *n) {
    quadratic *q = &n->model;
    memset(q->slope, 0, (size_t)padded(q->order) * sizeof(double));
    for (int64_t k = 0, i = 0; k < n->rows.outputs; k++)
        for (int64_t a = 0; a < n->count; a++, i++) {
            const int64_t at = k * n->rows.width + n->columns[a];
            q->beta[i] = n->beta[at], q->slope[i] = n->gradient[at];
        }
    minimise_with_lasso(n->context, q);
    memset(n->step, 0, (size_t)size_of(n) * sizeof(double));
    double square = 0;
    for (int64_t k = 0, i = 0; k < n->rows.outputs; k++)
        for (int64_t a = 0; a < n->count; a++, i++) {
            const int64_t at = k * n->rows.width + n->columns[a];
            const double step = n->step[at] = q->beta[i] - n->beta[at];
            square += step * (q->slope[i] - n->gradient[at] + q->ridge[i] * step);
        }
    return square;
}

/* In place of a matrix: the ridge, and the loss's mean curvature along the last step. */
static void scale_by_diagonal(const newton *n, double *vector) {
    const quadratic *q = &n->model;
    double curvature = 1;
    if (n->remembered) {
        const int64_t at = (n->remembered - 1) % MEMORY * q->order;
        double square = 0, overlap = 0;
        for (int64_t i = 0; i < q->order; i++) {
            const double turn = q->is_free[i] * (n->gradient[i] - n->previous_gradient[i]);
            square += turn * turn, overlap += turn * n->moves[at + i];
        }
        curvature = overlap > 0 ? square / overlap : 1;
    }
    for (int64_t i = 0; i < q->order; i++) vector[i] *= q->is_free[i] / (curvature + q->ridge[i]);
}

/* Limited-memory BFGS, with the factored matrix in place of the identity. */
static double smooth_step(newton *n) {
    const quadratic *q = &n->model;
    const int64_t size = q->order, kept = smaller(n->remembered, MEMORY);
    double *step = n->step, *downhill = q->slope, weight[MEMORY], inverse[MEMORY];
    for (int64_t i = 0; i < size; i++)
        step[i] = downhill[i] = -n->gradient[i] - q->ridge[i] * n->beta[i];
    for (int64_t age = 0; age < kept; age++) {
        const int64_t at = (n->remembered - 1 - age) % MEMORY * size;
        inverse[age] = 1 / dot(size, n->moves + at, n->turns + at);
        weight[age] = dot(size, n->moves + at, step) * inverse[age];
        for (int64_t i = 0; i < size; i++) step[i] -= weight[age] * n->turns[at + i];
    }
    if (n->has_hessian) solve_support(q, step);
    else scale_by_diagonal(n, step);
    for (int64_t age = kept - 1; age >= 0; age--) {
        const int64_t at = (n->remembered - 1 - age) % MEMORY * size;
        const double factor = weight[age] - dot(size, n->turns + at, step) * inverse[age];
        for (int64_t i = 0; i < size; i++) step[i] += factor * n->moves[at + i];
    }
    return dot(size, step, downhill);
}

static void remember_step(newton *n) {
    const int64_t size = size_of(n), at = n->remembered % MEMORY * size;
    for (int64_t i = 0; i < size; i++) {
        const double move = n->moves[at + i] = n->beta[i] - n->previous_beta[i];
        n->turns[at + i] = n->gradient[i] - n->previous_gradient[i] + n->model.ridge[i] * move;
    }
    n->remembered = dot(size, n->moves + at, n->turns + at) > 0 ? n->remembered + 1 : 0;
}

/* Evaluate the gradient a share of the way along the step, and return the change in the penalty. */
static double move_to(newton *n, double share) {
    for (int64_t i = 0; i < size_of(n); i++) n->beta[i] = n->previous_beta[i] + share * n->step[i];
    evaluate_gradient(&n->rows, n->beta, n->gradient);
    return penalty_at(n, n->beta) - penalty_at(n, n->previous_beta);
}

/* The model of least squares is exact, so a whole step needs no pass over the rows. */
static void step_in_model(newton *n) {
    const quadratic *q = &n->model;
    if (n->lasso > 0) memcpy(n->gradient, q->slope, (size_t)q->order * sizeof(double));
    for (int64_t i = 0; i < q->order; i++) {
        n->beta[i] += n->step[i];
        if (n->lasso == 0) n->gradient[i] += dot(q->order, q->hessian + i * q->ld, n->step);
    }
}

/* Halve the step until the objective falls, up to rounding. Returns the share taken, or 0. */
static double search_line(newton *n, double square) {
    const int64_t size = size_of(n);
    const double drift = n->rows.drift, allowed = -1e-4 * square;
    memcpy(n->previous_beta, n->beta, (size_t)size * sizeof(double));
    memcpy(n->previous_gradient, n->gradient, (size_t)size * sizeof(double));
    /* Along a step that moves no log odds by more than `reach`, the curvature's logarithm changes
     * by no more than that. The slopes at its two ends then bound the change in the loss. */
    double change = move_to(n, 1);
    const double reach = (drift + n->rows.drift) * (n->rows.outputs > 1 ? 2 : 1);
    const double late = fmin(0.5 + reach / 12, 1);
    change += (1 - late) * dot(size, n->previous_gradient, n->step);
    if (change + late * dot(size, n->gradient, n->step) <= allowed + 1e-14) return 1;
    move_to(n, 0);
    const double before = current_loss(&n->rows);
    double share = 1;
    for (int halving = 0; halving < HALVINGS; halving++, share /= 2) {
        change = move_to(n, share);
        if (change + current_loss(&n->rows) - before <= share * allowed + 1e-12) return share;
    }
    return 0;
}

/* Whether the steps that remain at this rate would cost more than a new matrix and a few steps. */
static bool is_slow(const newton *n, double square, double previous, int64_t age) {
    const double price = (double)n->model.order * (double)n->count / (double)n->rows.width / 6;
    if (n->rows.drift == 0 || (double)age < price / 8) return false;
    const double goal = n->tolerance * n->tolerance;
    return square * pow(square / previous, price + 4) > goal;
}

/* A large matrix costs more than all the passes that a firm ridge needs without one. Returns
 * false, short of the minimum, once the rate so far says that a matrix would be quicker. */
static bool minimise_without_matrix(newton *n) {
    quadratic *q = &n->model;
    const double goal = n->tolerance * n->tolerance, price = (double)size_of(n) / 5;
    q->order = size_of(n);
    describe_coefficients(n);
    const double level = fmin(n->ridge, 1e-3); /* The curvature of an intercept is seldom less. */
    double first = 0;
    for (int age = 0; !cancelled(n->context); age++) {
        const double square = smooth_step(n);
        double bound = 0; /* on the square of Newton's decrement, from the ridge alone */
        for (int64_t i = 0; i < q->order; i++)
            if (q->is_free[i])
                bound += q->slope[i] * q->slope[i] / (q->ridge[i] > 0 ? q->ridge[i] : level);
        if (bound <= goal) return true;
        if (age == 0) first = bound;
        if (age > price / 8 && !(bound * pow(bound / first, price / age) < goal)) break;
        mark_predictors(&n->rows);
        if (age > 2 * price || search_line(n, square) == 0) break;
        remember_step(n);
    }
    return false;
}

ending minimise(newton *n, double ridge, double lasso, double least_pivot) {
    const design *d = &n->rows;
    const bool may_diverge = d->classes > 0 && ridge + lasso == 0;
    const bool selects = lasso > 0 && (size_of(n) > SMALL_ORDER || n->most_columns < d->width);
    n->ridge = ridge, n->lasso = lasso, n->remembered = 0;
    if (!selects) work_on_all_columns(n);
    /* A new ridge needs a new factor, and a small matrix costs little more than that. */
    if (lasso == 0 && size_of(n) <= SMALL_ORDER && d->drift > 1) n->has_hessian = false;
    if (n->has_hessian) describe_coefficients(n);
    const bool is_firm = d->classes && lasso == 0 && ridge >= FIRM_RIDGE;
    if (is_firm && !n->has_hessian && size_of(n) > SMALL_ORDER && minimise_without_matrix(n))
        return CONVERGED;
    double previous = INFINITY;
    int64_t age = 0;
    for (int iteration = 0; iteration < ITERATIONS && !cancelled(n->context); iteration++) {
        /* So small a loss leaves no row on the wrong side. */
        const bool has_run_off = may_diverge && iteration > 0 && d->drift > TRUSTED_DRIFT;
        if (has_run_off && current_loss(d) < 0.69 * d->least_share) return UNBOUNDED;
        const bool widened = selects && widen_working_set(n);
        if (!n->has_hessian) renew_hessian(n), age = 0, previous = INFINITY;
        if (lasso == 0) factor_support(&n->model, 0, least_pivot);
        if (lasso == 0 && n->model.rank < n->model.size && least_pivot > 0) return UNBOUNDED;
        const double square = lasso > 0 ? lasso_step(n) : smooth_step(n);
        const bool is_short = square <= n->tolerance * n->tolerance;
        if (is_short && !(may_diverge && d->drift > TRUSTED_DRIFT))
            return widened && n->count == n->most_columns ? UNCONVERGED : CONVERGED;
        if (is_short || is_slow(n, square, previous, age)) {
            n->has_hessian = false;
            continue;
        }
        if (!d->classes && n->count == d->width && (lasso > 0 || ridge >= UNREFINED_RIDGE)) {
            step_in_model(n);
            continue;
        }
        const bool was_fresh = d->drift == 0;
        const double share = search_line(n, square);
        if (share == 0) break;
        if (share < 1 && !was_fresh && n->model.order < SMALL_ORDER) n->has_hessian = false;
        if (lasso == 0 && d->classes) remember_step(n);
        previous = square, age++;
    }
    memset(n->step, 0, (size_t)size_of(n) * sizeof(double));
    return may_diverge ? UNBOUNDED : UNCONVERGED;
}
