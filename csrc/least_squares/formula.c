/* Evaluates a formula on a block of values at a time. Its Jacobian comes from one backward pass, by
 * reverse-mode differentiation, so no exponential is taken twice. */
#include <float.h>

#include "core/elementary.h"
#include "least_squares/pool.h"

/* Some rows of a vector of fits, or some vectors of one fit's rows. */
typedef struct {
    int64_t column, columns; /* the first fit's, among all that the solver asks about */
    int64_t top, rows, count;
    bool is_lone;
} block;

#define EACH_VECTOR for (int64_t i = 0; i < count; i++)

INLINE vec *values_of(const pool *p, int64_t node) { return p->nodes + 2 * node * FORMULA_BLOCK; }
INLINE vec *slopes_of(const pool *p, int64_t node) { return values_of(p, node) + FORMULA_BLOCK; }

INLINE vec by_lanes(double (*function)(double), vec a) {
    for (int lane = 0; lane < LANES; lane++) a[lane] = function(a[lane]);
    return a;
}

INLINE bool is_ordinary(vec a) { return !any(~(a >= DBL_MIN)); }

INLINE vec any_log(vec a) { return is_ordinary(a) ? vec_log(a) : by_lanes(log, a); }

INLINE vec any_power(vec base, vec exponent) {
    const vec quick = vec_exp(exponent * vec_log(base));
    const mask is_hard = ~(base >= DBL_MIN) | (quick != quick);
    if (!any(is_hard)) return quick;
    for (int lane = 0; lane < LANES; lane++)
        base[lane] = is_hard[lane] ? pow(base[lane], exponent[lane]) : quick[lane];
    return base;
}

/* Values that differ by row. A fit's begin `apart` after the previous problem's. */
static void load_rows(const pool *p, const block *at, const double *from, int64_t apart, vec *out) {
    const int64_t *problem = p->asked + at->column, count = at->count;
    from += at->top;
    if (at->is_lone) {
        from += *problem * apart;
        out[count - 1] = splat(*from);
        memcpy(out, from, (size_t)at->rows * sizeof *from);
    } else if (apart == 0) EACH_VECTOR out[i] = splat(from[i]);
    else
        EACH_VECTOR
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                out[i][lane] = from[problem[lane] * apart + i];
}

static void store_rows(const block *at, const vec *values, double *to, int64_t step) {
    to += at->top * step + at->column;
    const int64_t rows = at->rows;
    if (at->is_lone)
        for (int64_t i = 0; i < rows; i++) to[i * step] = ((const double *)values)[i];
    else
        for (int64_t i = 0; i < rows; i++) *(vec *)(to + i * step) = values[i];
}

static void forward(mf_operation operation, int64_t count, const vec *a, const vec *b,
                    vec *restrict out) {
    switch (operation) {
    case MF_ADD: EACH_VECTOR out[i] = a[i] + b[i]; break;
    case MF_SUBTRACT: EACH_VECTOR out[i] = a[i] - b[i]; break;
    case MF_MULTIPLY: EACH_VECTOR out[i] = a[i] * b[i]; break;
    case MF_DIVIDE: EACH_VECTOR out[i] = a[i] / b[i]; break;
    case MF_POWER: EACH_VECTOR out[i] = any_power(a[i], b[i]); break;
    case MF_MAXIMUM: EACH_VECTOR out[i] = choose(a[i] != a[i], a[i], vec_max(a[i], b[i])); break;
    case MF_LESS: EACH_VECTOR out[i] = only(a[i] < b[i], splat(1)); break;
    case MF_LESS_EQUAL: EACH_VECTOR out[i] = only(a[i] <= b[i], splat(1)); break;
    case MF_KEEP: EACH_VECTOR out[i] = only(b[i] != 0, a[i]); break;
    case MF_EXP: EACH_VECTOR out[i] = vec_exp(a[i]); break;
    case MF_LOG: EACH_VECTOR out[i] = any_log(a[i]); break;
    case MF_SQRT: EACH_VECTOR out[i] = vec_sqrt(a[i]); break;
    case MF_TANH: EACH_VECTOR out[i] = vec_tanh(a[i]); break;
    case MF_EXPM1: EACH_VECTOR out[i] = by_lanes(expm1, a[i]); break;
    case MF_LOG1P: EACH_VECTOR out[i] = by_lanes(log1p, a[i]); break;
    case MF_SIN: EACH_VECTOR out[i] = by_lanes(sin, a[i]); break;
    case MF_COS: EACH_VECTOR out[i] = by_lanes(cos, a[i]); break;
    case MF_ARCTAN: EACH_VECTOR out[i] = by_lanes(atan, a[i]); break;
    case MF_ERF: EACH_VECTOR out[i] = by_lanes(erf, a[i]); break;
    case MF_ERFC: EACH_VECTOR out[i] = by_lanes(erfc, a[i]); break;
    default: break;
    }
}

/* Zero times infinity or NaN is zero. So a dose of 0 may lie under a fitted exponent, and a branch
 * that was not taken may be undefined. */
INLINE vec chain(vec slope, vec partial) {
    return only((slope != 0) & (partial != 0), slope * partial);
}

/* The derivative of a power by its base. */
INLINE vec by_base(vec base, vec exponent, vec value) {
    if (is_ordinary(vec_abs(base))) return exponent * value / base;
    return chain(exponent, any_power(base, exponent - 1));
}

/* Pass the `slope` of the result in a node's `value` on to its operand a. */
static void back_to_first(mf_operation operation, int64_t count, const vec *a, const vec *b,
                          const vec *value, const vec *slope, vec *restrict out) {
    const double bell = (operation == MF_ERF ? 1 : -1) * 1.1283791670955126; /* 2 / sqrt(pi) */
    switch (operation) {
    case MF_ADD:
    case MF_SUBTRACT: EACH_VECTOR out[i] += slope[i]; break;
    case MF_MULTIPLY: EACH_VECTOR out[i] += chain(slope[i], b[i]); break;
    case MF_DIVIDE: EACH_VECTOR out[i] += chain(slope[i], 1 / b[i]); break;
    case MF_POWER: EACH_VECTOR out[i] += chain(slope[i], by_base(a[i], b[i], value[i])); break;
    case MF_MAXIMUM: EACH_VECTOR out[i] += only(a[i] >= b[i], slope[i]); break;
    case MF_KEEP: EACH_VECTOR out[i] += only(b[i] != 0, slope[i]); break;
    case MF_EXP: EACH_VECTOR out[i] += chain(slope[i], value[i]); break;
    case MF_LOG: EACH_VECTOR out[i] += chain(slope[i], 1 / a[i]); break;
    case MF_SQRT: EACH_VECTOR out[i] += chain(slope[i], 0.5 / value[i]); break;
    case MF_TANH: EACH_VECTOR out[i] += chain(slope[i], 1 - value[i] * value[i]); break;
    case MF_EXPM1: EACH_VECTOR out[i] += chain(slope[i], vec_exp(a[i])); break;
    case MF_LOG1P: EACH_VECTOR out[i] += chain(slope[i], 1 / (1 + a[i])); break;
    case MF_SIN: EACH_VECTOR out[i] += chain(slope[i], by_lanes(cos, a[i])); break;
    case MF_COS: EACH_VECTOR out[i] -= chain(slope[i], by_lanes(sin, a[i])); break;
    case MF_ARCTAN: EACH_VECTOR out[i] += chain(slope[i], 1 / (1 + a[i] * a[i])); break;
    case MF_ERF:
    case MF_ERFC: EACH_VECTOR out[i] += chain(slope[i], bell * vec_exp(-a[i] * a[i])); break;
    default: break;
    }
}

static void back_to_second(mf_operation operation, int64_t count, const vec *a, const vec *b,
                           const vec *value, const vec *slope, vec *restrict out) {
    switch (operation) {
    case MF_ADD: EACH_VECTOR out[i] += slope[i]; break;
    case MF_SUBTRACT: EACH_VECTOR out[i] -= slope[i]; break;
    case MF_MULTIPLY: EACH_VECTOR out[i] += chain(slope[i], a[i]); break;
    case MF_DIVIDE: EACH_VECTOR out[i] -= chain(slope[i], value[i] / b[i]); break;
    case MF_POWER: EACH_VECTOR out[i] += chain(slope[i], chain(value[i], any_log(a[i]))); break;
    case MF_MAXIMUM: EACH_VECTOR out[i] += only(a[i] < b[i], slope[i]); break;
    default: break;
    }
}

static void evaluate_block(const pool *p, const block *at) {
    const mf_formula *formula = p->problems->formula;
    const int64_t n = p->n, rows = p->problems->rows, count = at->count;
    for (int64_t j = 0; at->top == 0 && j < n; j++) {
        const double *given = p->params + j * at->columns + at->column;
        EACH_VECTOR values_of(p, j)[i] = at->is_lone ? splat(*given) : *(const vec *)given;
    }
    for (int64_t s = 0; s < formula->steps; s++) {
        /* What is the same in every row is left from the first block. */
        if (at->top > 0 && !(p->depends[n + s] & ON_ROW)) continue;
        const int32_t *step = formula->program + 3 * s;
        vec *out = values_of(p, n + s);
        if (step[0] == MF_NUMBER) EACH_VECTOR out[i] = splat(formula->numbers[step[1]]);
        else if (step[0] == MF_SHARED) load_rows(p, at, formula->numbers + step[1], 0, out);
        else if (step[0] == MF_OWN)
            load_rows(p, at, formula->own + step[1] * rows, formula->own_count * rows, out);
        else
            forward((mf_operation)step[0], count, values_of(p, step[1]), values_of(p, step[2]), out);
    }
    store_rows(at, values_of(p, n + formula->steps - 1), p->outputs, at->columns);
}

static void differentiate_block(const pool *p, const block *at, double *jacobian) {
    const mf_formula *formula = p->problems->formula;
    const int64_t n = p->n, last = n + formula->steps - 1, count = at->count;
    for (int64_t node = 0; node <= last; node++)
        if (p->depends[node] & ON_PARAMETERS)
            UNROLLED for (int i = 0; i < FORMULA_BLOCK; i++)
                slopes_of(p, node)[i] = splat(node == last);
    for (int64_t node = last; node >= n; node--) {
        if (!(p->depends[node] & ON_PARAMETERS)) continue;
        const int32_t *step = formula->program + 3 * (node - n);
        const mf_operation operation = (mf_operation)step[0];
        const vec *a = values_of(p, step[1]), *b = values_of(p, step[2]);
        const vec *value = values_of(p, node), *slope = slopes_of(p, node);
        if (p->depends[step[1]] & ON_PARAMETERS)
            back_to_first(operation, count, a, b, value, slope, slopes_of(p, step[1]));
        if (p->depends[step[2]] & ON_PARAMETERS)
            back_to_second(operation, count, a, b, value, slope, slopes_of(p, step[2]));
    }
    for (int64_t j = 0; j < n; j++)
        store_rows(at, slopes_of(p, j), jacobian + j * at->columns, n * at->columns);
}

void read_formula(const pool *p) {
    const mf_formula *formula = p->problems->formula;
    memset(p->depends, ON_PARAMETERS, (size_t)p->n);
    for (int64_t s = 0; s < formula->steps; s++) {
        const int32_t *step = formula->program + 3 * s;
        if (step[0] > MF_OWN) p->depends[p->n + s] = p->depends[step[1]] | p->depends[step[2]];
        else p->depends[p->n + s] = step[0] == MF_NUMBER ? 0 : ON_ROW;
    }
}

void evaluate_formula(const pool *p, int64_t columns, double *jacobian) {
    block at = {.columns = columns};
    for (; at.column < columns; at.column += at.is_lone ? 1 : LANES) {
        at.is_lone = at.column + LANES > columns;
        const int64_t each = at.is_lone ? LANES : 1; /* rows in a vector */
        for (at.top = 0; at.top < p->problems->rows; at.top += at.rows) {
            at.rows = smaller(FORMULA_BLOCK * each, p->problems->rows - at.top);
            at.count = (at.rows + each - 1) / each;
            evaluate_block(p, &at);
            if (jacobian) differentiate_block(p, &at, jacobian);
        }
    }
}
