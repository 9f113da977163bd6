/* The covariance rule: from moments to whiteners. one_lane.c builds it again at a width of one. */
#include <float.h>

#include "core/elementary.h"
#include "gaussian/stages.h"

#ifndef apply_rule
#define apply_rule apply_rule_in_lanes
#endif

/* A column whose spread is this small beside its mean holds nothing but rounding. */
static const double ROUNDING = 4 * DBL_EPSILON;
/* Of rounding, in a pivot. Past this, few of its digits mean anything. */
static const double MOST_MAGNIFICATION = 1e12;

typedef struct {
    int64_t p;
    const vec *pooled;    /* [p][p] scatter */
    vec *variance;        /* [p] total; 1 where the columns are not to be rescaled */
    vec *varying;         /* [p] 1 / sd, or 0 for a constant column */
    vec *scale;           /* [p] the same, and 0 for a column dropped as redundant too */
    vec *overall, *spare; /* [p] */
    vec *diagonal;        /* [p] of the covariance being whitened */
    vec *precision;       /* [p] the square of the units in which the rule shrinks */
    vec *shrinkage;       /* [matrices] */
    vec rows, freedom, dimensions, pooling;
    vec prior_rows; /* the weight of the regularising prior; 0 for the textbook rule */
} problem;

static vec per_replicate(const tile *t, const double *values, int64_t stride, vec otherwise) {
    for (int lane = 0; values && lane < LANES; lane++)
        otherwise[lane] = values[replicate_in(t, lane) * stride];
    return otherwise;
}

static vec ratio_or_zero(vec a, vec b) { return choose(b > 0, a / b, splat(0)); }

static vec inverse_root(vec pivot) {
    const mask kept = pivot > LEAST_PIVOT;
    return choose(kept, 1 / vec_sqrt(choose(kept, pivot, splat(1))), splat(0));
}

/* Grows the whitener a row at a time: with l = W a_i, the new row is [-l'W, 1] / sqrt(pivot). */
static void whiten(int64_t p, vec *a, vec *restrict l, double *dense) {
    if (LANES == 1) {
        whiten_one(p, (double *)a, dense);
        return;
    }
    for (int64_t i = 0; i < p; i++) {
        vec *row = a + i * p, pivot = row[i];
        for (int64_t j = 0; j < i; j++) {
            vec sum = a[j * p] * row[0];
            for (int64_t m = 1; m <= j; m++) sum += a[j * p + m] * row[m];
            l[j] = sum;
            pivot -= sum * sum;
        }
        row[i] = inverse_root(pivot);
        for (int64_t m = 0; m < i; m++) {
            vec sum = l[m] * a[m * p + m];
            for (int64_t j = m + 1; j < i; j++) sum += l[j] * a[j * p + m];
            row[m] = -sum * row[i];
        }
    }
}

static const vec *pool_scatter(const tile *t, vec *pooled) {
    const int64_t p = t->columns;
    const vec *scatter = (const vec *)t->scatter;
    if (t->matrices == 1) return scatter;
    for (int64_t i = 0; i < p; i++)
        for (int64_t j = t->diagonal ? i : 0; j <= i; j++) {
            vec sum = scatter[i * p + j];
            for (int64_t k = 1; k < t->matrices; k++) sum += scatter[(k * p + i) * p + j];
            pooled[i * p + j] = sum;
        }
    return pooled;
}

static vec total_scatter(const tile *t, const problem *s, int64_t i, int64_t j) {
    const vec *count = (const vec *)t->count, *mean = (const vec *)t->mean;
    vec sum = s->pooled[i * s->p + j];
    for (int64_t k = 0; k < t->classes; k++, mean += s->p)
        sum += count[k] * (mean[i] - s->overall[i]) * (mean[j] - s->overall[j]);
    return sum;
}

/* Finds the overall mean, gives it to absent classes, and scales or drops each column. */
static void survey(const mf_covariance_rule *rule, tile *t, problem *s) {
    const vec *count = (const vec *)t->count;
    vec *mean = (vec *)t->mean, varying_columns = {0};
    for (int64_t k = 0; k < t->classes; k++) {
        s->rows += count[k];
        s->freedom += vec_max(count[k] - rule->ddof, splat(0));
    }
    const vec share = ratio_or_zero(splat(1), s->rows);
    s->rows = choose(s->rows > rule->ddof, s->rows - rule->ddof, s->rows);
    for (int64_t j = 0; j < s->p; j++) {
        vec origin = {0}, sum = {0};
        for (int64_t k = 0; k < t->classes; k++)
            origin = choose(count[k] > 0, mean[k * s->p + j], origin);
        for (int64_t k = 0; k < t->classes; k++) sum += count[k] * (mean[k * s->p + j] - origin);
        const vec overall = s->overall[j] = origin + sum * share;
        for (int64_t k = 0; k < t->classes; k++)
            mean[k * s->p + j] = choose(count[k] > 0, mean[k * s->p + j], overall);
        const vec variance = total_scatter(t, s, j, j) / s->rows, noise = ROUNDING * overall;
        const mask varies = variance > noise * noise;
        s->variance[j] = rule->dimensions ? splat(1) : choose(varies, variance, splat(1));
        s->scale[j] = s->varying[j] = choose(varies, 1 / vec_sqrt(s->variance[j]), splat(0));
        varying_columns += choose(varies, splat(1), splat(0));
    }
    s->dimensions = per_replicate(t, rule->dimensions, 1, varying_columns);
}

/* A row's weighted |residual|^4 about its class mean, in each lane. */
static vec fourth_power(const mf_table *table, const tile *t, const problem *s, int64_t i,
                        int64_t k, vec weight) {
    const vec *mean = (const vec *)t->mean + k * s->p;
    vec square = {0};
    for (int64_t j = 0; j < s->p; j++) {
        vec value = splat(table->x[i * s->p + j]);
        if (t->fills) value = filled_lanes(t, j, value[0]);
        for (int lane = 0; table->x_batched && lane < LANES; lane++) {
            const int64_t b = replicate_in(t, lane);
            value[lane] = filled(t, b, j, table_x(table, b)[i * s->p + j]);
        }
        square += (value - mean[j]) * (value - mean[j]) * s->precision[j];
    }
    return choose(weight == 0, splat(0), weight * square * square);
}

/* Sums those over the rows of each matrix. Where the lanes' labels differ, each takes its turn. */
static void sum_fourth_powers(const mf_table *table, const tile *t, const problem *s, vec *sums) {
    int64_t replicates[LANES];
    for (int lane = 0; lane < LANES; lane++) replicates[lane] = replicate_in(t, lane);
    for (int64_t k = 0; k < t->matrices; k++) sums[k] = splat(0);
    for (int64_t i = 0; i < table->rows; i++) {
        vec weight, label = splat(table->y[i]);
        UNROLLED for (int lane = 0; lane < LANES; lane++)
            weight[lane] = table_weight(table, replicates[lane], i);
        for (int lane = 0; table->y_batched && lane < LANES; lane++)
            label[lane] = table_y(table, replicates[lane])[i];
        for (int lane = 0; any(weight != 0); lane++) {
            const int64_t k = (int64_t)label[lane];
            const vec own = choose(label == (double)k, weight, splat(0));
            sums[smaller(k, t->matrices - 1)] += fourth_power(table, t, s, i, k, own);
            weight = choose(label == (double)k, splat(0), weight);
        }
    }
}

/* Ledoit and Wolf's intensity, or that of oracle approximating shrinkage. */
static void estimate_shrinkage(const mf_covariance_rule *rule, const rule_work *work, const tile *t,
                               const problem *s) {
    const int64_t p = s->p;
    const bool is_oas = work->estimator == MF_SHRINK_OAS;
    for (int64_t j = 0; j < p; j++) {
        s->precision[j] = choose(s->varying[j] > 0, splat(1), splat(0));
        if (rule->standardize) s->precision[j] /= s->variance[j];
    }
    if (!is_oas) sum_fourth_powers(work->table, t, s, s->shrinkage);
    for (int64_t k = 0; k < t->matrices; k++) {
        const vec *scatter = (const vec *)t->scatter + k * p * p;
        vec rows = {0}, trace = {0}, squares = {0};
        for (int64_t c = 0; c < t->classes; c++)
            if (t->matrices == 1 || c == k) rows += ((const vec *)t->count)[c];
        for (int64_t i = 0; i < p; i++, scatter += p) {
            vec beside = {0};
            for (int64_t j = 0; j < i; j++) beside += scatter[j] * scatter[j] * s->precision[j];
            const vec diagonal = scatter[i] * s->precision[i];
            trace += diagonal;
            squares += diagonal * diagonal + 2 * beside * s->precision[i];
        }
        trace = ratio_or_zero(trace, rows), squares = ratio_or_zero(squares, rows * rows);
        const vec spread = squares - ratio_or_zero(trace * trace, s->dimensions);
        const vec intensity =
            is_oas ? ratio_or_zero(squares + trace * trace, (rows + 1) * spread)
                   : ratio_or_zero(ratio_or_zero(s->shrinkage[k], rows) - squares, rows * spread);
        s->shrinkage[k] = vec_min(vec_max(intensity, splat(0)), splat(1));
    }
}

/* Writes covariance k, in scaled units, and returns its multiple of I. */
static vec blend(const mf_covariance_rule *rule, const tile *t, const problem *s, int64_t k,
                 vec *a) {
    const int64_t p = s->p;
    const vec *own = (const vec *)t->scatter + k * p * p, prior = s->prior_rows;
    const vec pooling = s->pooling, apart = 1 - pooling;
    const vec shrinkage = s->shrinkage[k];
    const vec freedom = vec_max(((const vec *)t->count)[k] - rule->ddof, splat(0));
    const vec unit = ratio_or_zero(splat(1), apart * freedom + pooling * s->freedom + prior);
    const vec of_own = apart * unit;
    const vec of_pooled = (apart * ratio_or_zero(prior, s->freedom + prior) + pooling) * unit;
    const vec ridge = of_pooled * prior;

    vec trace = {0};
    for (int64_t j = 0; j < p; j++) {
        const vec diagonal = of_own * own[j * p + j] + of_pooled * s->pooled[j * p + j];
        const vec scaled = diagonal * s->scale[j] * s->scale[j];
        if (rule->standardize) trace += scaled;
        else trace += scaled * s->variance[j];
    }
    const vec level = shrinkage * ratio_or_zero(trace, s->dimensions);
    for (int64_t i = 0; i < p; i++) {
        const vec kept = (1 - shrinkage) * s->scale[i];
        for (int64_t j = t->diagonal ? i : 0; j <= i; j++)
            a[i * p + j] =
                (of_own * own[i * p + j] + of_pooled * s->pooled[i * p + j]) * kept * s->scale[j];
        vec target = level;
        if (!rule->standardize) target *= s->scale[i] * s->scale[i];
        a[i * p + i] += choose(s->scale[i] > 0, ridge + target, splat(0));
    }
    return ridge + level;
}

/* After a small pivot, a zero one can be rounded past the least. Its row gives it away. */
static void discard_rounding(int64_t p, vec *whitener, const vec *diagonal) {
    for (int64_t i = 0; i < p; i++, whitener += p) {
        vec magnification = {0};
        for (int64_t j = 0; j <= i; j++) magnification += whitener[j] * whitener[j] * diagonal[j];
        whitener[i] = choose(magnification < MOST_MAGNIFICATION, whitener[i], splat(0));
    }
}

/* Whitens every covariance, and returns the lanes in which one that is needed is singular. */
static mask attempt(const mf_covariance_rule *rule, const rule_work *work, tile *t,
                    const problem *s) {
    const int64_t p = s->p;
    mask singular = {0};
    for (int64_t k = 0; k < t->matrices; k++) {
        vec *a = (vec *)t->whitener + k * p * p;
        ((vec *)t->floor)[k] = blend(rule, t, s, k, a);
        for (int64_t j = 0; j < p; j++) s->diagonal[j] = a[j * p + j];
        for (int64_t j = 0; t->diagonal && j < p; j++) a[j * p + j] = inverse_root(a[j * p + j]);
        if (!t->diagonal) whiten(p, a, s->spare, work->dense);
        if (!t->diagonal) discard_rounding(p, a, s->diagonal);
        mask skipped = {0};
        for (int64_t j = 0; j < p; j++) skipped |= (s->scale[j] > 0) & ~(a[j * p + j] > 0);
        if (t->matrices > 1) skipped &= ((const vec *)t->count)[k] > 0;
        singular |= skipped;
    }
    return singular;
}

/* In the given lanes, drops the columns that are redundant in all classes together. */
static bool drop_redundant(const rule_work *work, const tile *t, const problem *s, mask where) {
    const int64_t p = s->p;
    vec *total = (vec *)work->total;
    const vec unit = 1 / s->rows;
    for (int64_t i = 0; i < p; i++)
        for (int64_t j = 0; j <= i; j++)
            total[i * p + j] = total_scatter(t, s, i, j) * unit * s->scale[i] * s->scale[j];
    whiten(p, total, s->spare, work->dense);
    mask dropped = {0};
    for (int64_t j = 0; j < p; j++) {
        const mask redundant = where & (s->scale[j] > 0) & ~(total[j * p + j] > 0);
        s->scale[j] = choose(redundant, splat(0), s->scale[j]);
        dropped |= redundant;
    }
    return any(dropped);
}

static void return_to_data_units(tile *t, const problem *s) {
    const int64_t p = s->p;
    vec log_variances = {0};
    for (int64_t j = 0; j < p; j++) {
        ((vec *)t->used)[j] = choose(s->scale[j] > 0, splat(1), splat(0));
        log_variances += choose(s->scale[j] > 0, vec_log(s->variance[j]), splat(0));
    }
    for (int64_t k = 0; k < t->matrices; k++) {
        vec *a = (vec *)t->whitener + k * p * p, log_det = log_variances, running = splat(1);
        for (int64_t i = 0; i < p; i++) {
            running *= choose(a[i * p + i] > 0, a[i * p + i], splat(1));
            /* Scaled pivots are moderate, so sixteen can share one logarithm. */
            if (i % 16 == 15 || i == p - 1) log_det -= 2 * vec_log(running), running = splat(1);
            for (int64_t j = t->diagonal ? i : 0; j <= i; j++) a[i * p + j] *= s->scale[j];
        }
        ((vec *)t->log_det)[k] = log_det;
    }
}

void apply_rule(const mf_covariance_rule *rule, const rule_work *work, tile *t) {
    const int64_t p = t->columns;
    vec *vectors = (vec *)work->vectors;
    problem s = {.p = p,
                 .pooled = pool_scatter(t, (vec *)work->pooled),
                 .variance = vectors,
                 .varying = vectors + p,
                 .scale = vectors + 2 * p,
                 .overall = vectors + 3 * p,
                 .spare = vectors + 4 * p,
                 .diagonal = vectors + 5 * p,
                 .precision = vectors + 6 * p,
                 .shrinkage = (vec *)work->shrinkage};
    s.pooling = t->matrices == 1 ? splat(1) : per_replicate(t, rule->pooling, 1, splat(0));
    survey(rule, t, &s);
    if (work->estimator != MF_SHRINK_FIXED) estimate_shrinkage(rule, work, t, &s);
    for (int64_t k = 0; work->estimator == MF_SHRINK_FIXED && k < t->matrices; k++)
        s.shrinkage[k] =
            per_replicate(t, rule->shrinkage ? rule->shrinkage + k : NULL, t->matrices, splat(0));
    mask alive;
    for (int lane = 0; lane < LANES; lane++) alive[lane] = -!(t->status[lane] & MF_FAILED);

    /* A lane that has passed repeats the same arithmetic, so its neighbours cannot change it. */
    mask singular = alive & attempt(rule, work, t, &s), regularised = {0};
    if (any(singular) && !t->diagonal && drop_redundant(work, t, &s, singular))
        singular = alive & attempt(rule, work, t, &s);
    if (any(singular) && rule->regularise) {
        regularised = singular;
        s.prior_rows = choose(singular, s.dimensions, splat(0));
        for (int64_t j = 0; j < p; j++) s.scale[j] = choose(singular, s.varying[j], s.scale[j]);
        singular = alive & attempt(rule, work, t, &s);
    }
    return_to_data_units(t, &s);
    for (int lane = 0; lane < LANES; lane++)
        t->status[lane] |=
            (regularised[lane] ? MF_REGULARISED : 0) | (singular[lane] ? MF_SINGULAR : 0);
}
