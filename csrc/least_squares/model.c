/* Asks the caller's function about every running fit, with forward differences if need be. */
#include "least_squares/pool.h"

/* The step in parameter j that balances rounding against truncation and stays within bounds. */
static vec choose_nudge(const pool *p, const group *g, int64_t j) {
    const vec at = g->trial[j];
    /* Rounding is set by the change that would double the model, and truncation by the parameter's
     * size. Near zero, its uncertainty stands for that size. On a plateau both are unbounded. */
    const vec curvature = g->best.gram[packed(j, j)];
    const vec doubling = vec_sqrt(g->best.sums->magnitude / curvature);
    const vec uncertainty = vec_max(vec_sqrt(g->best.sums->cost / curvature), 1e-4 * doubling);
    const vec balanced = vec_sqrt(doubling * vec_max(uncertainty, vec_abs(at)));
    const vec least = vec_min(balanced, 1e3 * vec_max(vec_abs(g->start[j]), splat(1)));
    const vec size = vec_max(only(g->state->iterations > 0, least), vec_abs(at));
    const vec length = ROOT_EPSILON * choose(size > 0, size, splat(1));
    const vec above = upper_bound(p, j) - at, below = at - lower_bound(p, j);
    return choose((above >= length) | (above >= below), length, -length);
}

/* Lay out a column for each fit, after a column for each of its nudged parameters if any. */
static void write_columns(const pool *p, int64_t copies) {
    const int64_t n = p->n, count = p->running;
    for (int64_t copy = 0; copy < copies; copy++)
        memcpy(p->asked + copy * count, p->problem, (size_t)count * sizeof *p->problem);
    for (int64_t first = 0; first < count; first += LANES) {
        const group g = group_of(p, first);
        const int64_t lanes = smaller(LANES, count - first);
        for (int64_t j = 0; j < n; j++)
            for (int64_t copy = 0; copy < copies; copy++) {
                vec value = g.trial[j];
                if (copies > 1 && copy == j) {
                    value = within(p, j, value + choose_nudge(p, &g, j));
                    g.nudge[j] = value - g.trial[j];
                }
                double *to = p->params + (j * copies + copy) * count + first;
                if (lanes == LANES) *(vec *)to = value;
                else memcpy(to, &value, (size_t)lanes * sizeof *to);
            }
    }
}

/* to[i][lane] = from[lane][i], for i below `length`. */
static void interleave(int64_t lanes, int64_t length, const double *from, int64_t from_step,
                       double *to, int64_t to_step) {
    int64_t i = 0;
    for (; lanes == LANES && i + LANES <= length; i += LANES) {
        vec square[LANES];
        UNROLLED for (int lane = 0; lane < LANES; lane++)
            square[lane] = *(const vec *)(from + lane * from_step + i);
        store_transposed(square, to + i * to_step, to_step);
    }
    for (; i < length; i++)
        for (int64_t lane = 0; lane < lanes; lane++)
            to[i * to_step + lane] = from[lane * from_step + i];
}

/* Stand in for a batched function by calling `residual` on each column. */
static bool call_singly(const pool *p, int64_t columns, double *jacobian) {
    const mf_problems *model = p->problems;
    const int64_t n = p->n, rows = model->rows, lanes = p->running;
    const int64_t length = jacobian ? rows * (n + 1) : rows, step = length + n;
    if (columns == 1) /* One column is laid out alike for both kinds of function. */
        return !model->residual(model->user, p->asked[0], p->params, p->outputs, jacobian);
    for (int64_t first = 0; first < columns; first += lanes) {
        for (int64_t lane = 0; lane < lanes; lane++) {
            double *own = p->singles + lane * step, *params = own + length;
            for (int64_t j = 0; j < n; j++) params[j] = p->params[j * columns + first + lane];
            if (model->residual(model->user, p->asked[first + lane], params, own,
                                jacobian ? own + rows : NULL))
                return false;
        }
        /* The Jacobian follows the residuals on both sides, so one pass moves both. */
        interleave(lanes, length, p->singles, step, p->outputs + first, columns);
    }
    return true;
}

bool evaluate_model(pool *p) {
    const mf_problems *model = p->problems;
    const int64_t n = p->n, count = p->running, copies = model->differences ? n + 1 : 1;
    const int64_t columns = copies * count;
    double *jacobian = model->differences ? NULL : p->outputs + model->rows * count;
    write_columns(p, copies);
    p->found = jacobian ? (answers){p->outputs, jacobian, count, n * count, count}
                        : (answers){p->outputs + n * count, p->outputs, columns, columns, count};
    if (model->formula) evaluate_formula(p, columns, jacobian);
    else if (model->residual ? !call_singly(p, columns, jacobian)
                             : model->batch_residual(model->user, columns, p->asked, p->params,
                                                     p->outputs, jacobian))
        return false;
    /* The nudged values become differences here. `linearise` divides their sums by the nudges. */
    for (int64_t i = 0; !jacobian && i < model->rows; i++) {
        const double *restrict values = p->found.values + i * columns;
        for (int64_t j = 0; j < n; j++) {
            double *restrict nudged = p->outputs + i * columns + j * count;
            for (int64_t slot = 0; slot < count; slot++) nudged[slot] -= values[slot];
        }
    }
    return true;
}
