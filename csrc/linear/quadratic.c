/* Coordinate descent finds which coefficients are not zero, and a factorisation finds their values.
 * Descent alone would take thousands of sweeps on correlated columns. */
#include "linear/quadratic.h"

enum {
    SWEEPS = 8,
    ROUNDS = 100,
    FEW_ENTERING = 3,
    MOST_INVERTED = 96, /* A small triangular solve mostly waits, where a product does not. */
};

/* A support may be singular. The step along its null space is then long, and ends at a zero. */
static const double DAMPING = 1e-11;
/* A coefficient stays at zero if its gradient passes the penalty only by rounding. */
static const double ENTRY_MARGIN = 1 + 1e-10;

quadratic take_quadratic(arena *scratch, int64_t most_order) {
    const int64_t ld = padded(most_order) + 64 / sizeof(double);
    quadratic q = {0};
    q.hessian = TAKE(scratch, double, most_order, ld);
    q.factor = TAKE(scratch, double, most_order, ld);
    q.inverse = TAKE(scratch, double, smaller(most_order, MOST_INVERTED), padded(MOST_INVERTED));
    double **vectors[] = {&q.ridge, &q.lasso, &q.beta, &q.slope, &q.right, &q.half, &q.move};
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++)
        *vectors[i] = TAKE(scratch, double, 1, ld);
    q.is_free = TAKE(scratch, bool, 1, ld);
    q.is_missing = TAKE(scratch, bool, 1, ld);
    q.support = TAKE(scratch, int32_t, 1, ld);
    return q;
}

static bool is_in_support(const quadratic *q, int64_t i) {
    return q->is_free[i] && (q->lasso[i] == 0 || q->beta[i] != 0);
}

/* Give the factor one more row and column, for coefficient i. */
static void extend_factor(quadratic *q, int32_t i, double damping, double least_pivot) {
    const int64_t size = q->size++;
    double pivot = q->hessian[i * q->ld + i] + q->ridge[i] + damping;
    for (int64_t a = 0; a < size; a++) q->right[a] = q->hessian[i * q->ld + q->support[a]];
    solve_upper_transposed(size, q->factor, q->ld, q->right);
    for (int64_t a = 0; a < size; a++)
        q->factor[a * q->ld + size] = q->right[a], pivot -= q->right[a] * q->right[a];
    q->factor[size * q->ld + size] = pivot > least_pivot ? sqrt(pivot) : 0;
    q->support[size] = i, q->rank += pivot > least_pivot, q->is_inverted = false;
}

/* Along a path, a few coefficients enter at a time and they seldom leave. */
static bool update_factor(quadratic *q, double damping, double least_pivot) {
    int64_t entering = -q->size;
    for (int64_t i = 0; i < q->order; i++) entering += q->is_missing[i] = is_in_support(q, i);
    for (int64_t a = 0; a < q->size; a++) {
        if (!q->is_missing[q->support[a]]) return false;
        q->is_missing[q->support[a]] = false;
    }
    if (entering > 1 + q->size / 8 || (entering > 0 && damping == 0)) return false;
    for (int32_t i = 0; entering > 0 && i < q->order; i++)
        if (q->is_missing[i]) extend_factor(q, i, damping, least_pivot);
    return true;
}

void factor_support(quadratic *q, double damping, double least_pivot) {
    if (q->is_factored && update_factor(q, damping, least_pivot)) return;
    const int64_t ld = q->ld;
    int64_t size = 0;
    for (int32_t i = 0; i < q->order; i++) q->support[size] = i, size += is_in_support(q, i);
    int64_t leading = 0;
    while (leading < size && q->support[leading] == leading) leading++;
    for (int64_t a = 0; a < size; a++) {
        const double *from = q->hessian + q->support[a] * q->ld;
        double *row = q->factor + a * ld;
        *(vec *)(row + padded(size) - LANES) = splat(0);
        memcpy(row, from, (size_t)leading * sizeof *row);
        for (int64_t b = larger(leading, a); b < size; b++) row[b] = from[q->support[b]];
        row[a] += q->ridge[q->support[a]] + damping;
    }
    q->rank = cholesky(size, size, q->factor, ld, least_pivot);
    q->size = size, q->is_factored = true;
    /* Only the lasso is damped, and its support keeps changing. */
    q->is_inverted = size <= MOST_INVERTED && damping == 0;
    if (q->is_inverted) invert_upper_transposed(size, q->factor, ld, q->inverse, padded(size));
}

void solve_support(const quadratic *q, double *vector) {
    const int64_t ld = q->ld, size = q->size, room = padded(size);
    for (int64_t a = 0; a < room; a++)
        q->right[a] = a < size ? vector[q->support[a]] : 0, q->half[a] = 0;
    if (q->is_inverted) {
        add_dot_products(1, size, room, q->right, room, q->inverse, room, q->half, room);
        product(SET, 1, size, size, by_rows(q->half, room), q->inverse, room, q->right, room);
    } else {
        solve_upper_transposed(size, q->factor, ld, q->right);
        solve_upper(size, q->factor, ld, q->right);
    }
    memset(vector, 0, (size_t)q->order * sizeof *vector);
    for (int64_t a = 0; a < q->size; a++) vector[q->support[a]] = q->right[a];
}

/* Update the slopes for a change in coefficient i. */
static void add_row(const quadratic *q, int64_t i, double change) {
    const vec *row = (const vec *)(q->hessian + i * q->ld);
    vec *slope = (vec *)q->slope;
    for (int64_t v = 0, count = padded(q->order) / LANES; v < count; v++)
        slope[v] += change * row[v];
}

static int sign_of(double value) { return (value > 0) - (value < 0); }

/* Returns how many penalised coefficients changed their sign, or left or reached zero. */
static int sweep(const quadratic *q, bool only_zeros) {
    int changed = 0;
    for (int64_t i = 0; i < q->order; i++) {
        if (!q->is_free[i] || (only_zeros && is_in_support(q, i))) continue;
        const double curvature = q->hessian[i * q->ld + i] + DAMPING, old = q->beta[i];
        const double pull = curvature * old - q->slope[i];
        const bool held = fabs(pull) <= q->lasso[i] * (old == 0 ? ENTRY_MARGIN : 1);
        const double value =
            held ? 0 : (pull - copysign(q->lasso[i], pull)) / (curvature + q->ridge[i]);
        changed += q->lasso[i] > 0 && sign_of(value) != sign_of(old);
        if (value != old) add_row(q, i, value - old), q->beta[i] = value;
    }
    return changed;
}

/* Head for the minimum under the present signs. Returns false if a zero comes in the way. */
static bool reach_minimum(quadratic *q) {
    factor_support(q, DAMPING, 0);
    for (int64_t i = 0; i < q->order; i++)
        q->move[i] = -q->slope[i] - q->ridge[i] * q->beta[i] - q->lasso[i] * sign_of(q->beta[i]);
    solve_support(q, q->move);
    double length = 1;
    int64_t blocking = -1;
    for (int64_t i = 0; i < q->order; i++)
        if (q->lasso[i] > 0 && q->beta[i] * (q->beta[i] + length * q->move[i]) < 0)
            length = -q->beta[i] / q->move[i], blocking = i;
    for (int64_t i = 0; i < q->order; i++)
        q->beta[i] += q->move[i] = i == blocking ? -q->beta[i] : length * q->move[i];
    if (q->size * 2 < q->order)
        for (int64_t a = 0; a < q->size; a++) add_row(q, q->support[a], q->move[q->support[a]]);
    else product(ADD, 1, q->order, q->order, by_rows(q->move, 0), q->hessian, q->ld, q->slope, 0);
    return blocking < 0;
}

void minimise_with_lasso(const mf_context *context, quadratic *q) {
    /* While the factor still serves, it is quicker than descent. */
    bool is_settled = q->is_factored && reach_minimum(q);
    for (int round = 0; round < ROUNDS; round++) {
        const int entered = is_settled ? sweep(q, true) : 0;
        if (is_settled && entered == 0) return;
        const int64_t sweeps = is_settled && entered <= FEW_ENTERING ? 0 : SWEEPS + q->size / 8;
        for (int64_t done = 0; done < sweeps && sweep(q, false);) done++;
        while (!(is_settled = reach_minimum(q)))
            if (cancelled(context)) return;
    }
}
