/* The covariance rule: from moments to whiteners. one_lane.c builds it again at a width of one. */
#include "core/elementary.h"
#include "gaussian/rule.h"

#ifndef apply_rule
#define apply_rule apply_rule_in_lanes
#endif

/* Of rounding, in a pivot. Past this, few of its digits mean anything. */
static const double MOST_MAGNIFICATION = 1e12;

static vec per_replicate(const tile *t, const double *values, int64_t stride, vec otherwise) {
    for (int lane = 0; values && lane < LANES; lane++)
        otherwise[lane] = values[replicate_in(t, lane) * stride];
    return otherwise;
}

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
    const int64_t p = t->columns, step = row_step(t), size = matrix_size(t);
    const vec *scatter = (const vec *)t->scatter;
    if (t->matrices == 1) return scatter;
    for (int64_t i = 0; i < p; i++)
        for (int64_t at = i * step + row_start(t, i); at <= i * step + i; at++) {
            vec sum = scatter[at];
            for (int64_t k = 1; k < t->matrices; k++) sum += scatter[k * size + at];
            pooled[at] = sum;
        }
    return pooled;
}

INLINE vec total_scatter(const tile *t, const problem *s, int64_t i, int64_t j) {
    const vec *count = (const vec *)t->count, *mean = (const vec *)t->mean;
    vec sum = s->pooled[i * s->step + j];
    for (int64_t k = 0; k < t->classes; k++, mean += s->p)
        sum += count[k] * (mean[i] - s->overall[i]) * (mean[j] - s->overall[j]);
    return sum;
}

/* Finds the overall mean, gives it to absent classes, and scales or drops each column. */
static void survey(const mf_covariance_rule *rule, const uint8_t *selected, tile *t, problem *s) {
    const vec *count = (const vec *)t->count;
    vec *mean = (vec *)t->mean, varying_columns = {0};
    for (int64_t k = 0; k < t->classes; k++) {
        s->rows += count[k];
        s->freedom += vec_max(count[k] - rule->ddof, splat(0));
    }
    const vec share = ratio_or_zero(splat(1), s->rows);
    s->rows = choose(s->rows > rule->ddof, s->rows - rule->ddof, s->rows);
    const vec unit = 1 / s->rows;
    mask absent = {0};
    for (int64_t k = 0; k < t->classes; k++) absent |= ~(count[k] > 0);
    for (int64_t j = 0; j < s->p; j++) {
        const vec overall = s->overall[j] = overall_mean(t, j, share);
        for (int64_t k = 0; any(absent) && k < t->classes; k++)
            mean[k * s->p + j] = choose(count[k] > 0, mean[k * s->p + j], overall);
        const vec variance = total_scatter(t, s, j, j) * unit, noise = ROUNDING * overall;
        mask varies = variance > noise * noise;
        for (int lane = 0; selected && lane < LANES; lane++)
            varies[lane] &= -(selected[replicate_in(t, lane) * s->p + j] != 0);
        s->variance[j] = rule->dimensions ? splat(1) : choose(varies, variance, splat(1));
        s->scale[j] = s->varying[j] = choose(varies, 1 / vec_sqrt(s->variance[j]), splat(0));
        varying_columns += choose(varies, splat(1), splat(0));
    }
    s->dimensions = per_replicate(t, rule->dimensions, 1, varying_columns);
}

/* Writes covariance k, in scaled units, and returns its multiple of I. */
static vec blend(const mf_covariance_rule *rule, const tile *t, const problem *s, int64_t k,
                 vec *a) {
    const int64_t p = s->p, step = s->step;
    const vec *own = (const vec *)t->scatter + k * s->size, prior = s->prior_rows;
    const vec pooling = s->pooling, apart = 1 - pooling;
    const vec shrinkage = s->shrinkage[k];
    const vec freedom = vec_max(((const vec *)t->count)[k] - rule->ddof, splat(0));
    const vec unit = ratio_or_zero(splat(1), apart * freedom + pooling * s->freedom + prior);
    const vec of_own = apart * unit;
    const vec of_pooled = (apart * ratio_or_zero(prior, s->freedom + prior) + pooling) * unit;
    const vec ridge = of_pooled * prior;

    vec trace = {0};
    for (int64_t j = 0; any(shrinkage > 0) && j < p; j++) {
        const vec diagonal = of_own * own[j * step + j] + of_pooled * s->pooled[j * step + j];
        const vec scaled = diagonal * s->scale[j] * s->scale[j];
        if (rule->standardize) trace += scaled;
        else trace += scaled * s->variance[j];
    }
    const vec level = shrinkage * ratio_or_zero(trace, s->dimensions);
    for (int64_t i = 0; i < p; i++) {
        const vec kept = (1 - shrinkage) * s->scale[i];
        for (int64_t j = row_start(t, i), at = i * step + j; j <= i; j++, at++)
            a[at] = (of_own * own[at] + of_pooled * s->pooled[at]) * kept * s->scale[j];
        vec target = level;
        if (!rule->standardize) target *= s->scale[i] * s->scale[i];
        a[i * step + i] += choose(s->scale[i] > 0, ridge + target, splat(0));
    }
    return ridge + level;
}

/* After a small pivot, a zero one can be rounded past the least. Its row gives it away. */
static void discard_rounding(int64_t p, vec *whitener, const vec *diagonal) {
    for (int64_t i = 0; i < p; i++, whitener += p) {
        const vec magnification = inner_product(i + 1, whitener, whitener, diagonal);
        whitener[i] = choose(magnification < MOST_MAGNIFICATION, whitener[i], splat(0));
    }
}

/* Whitens every covariance, and returns the lanes in which one that is needed is singular. */
static mask attempt(const mf_covariance_rule *rule, const rule_work *work, tile *t,
                    const problem *s) {
    const int64_t p = s->p;
    mask singular = {0};
    for (int64_t k = 0; k < t->matrices; k++) {
        vec *a = (vec *)t->whitener + k * s->size;
        ((vec *)t->floor)[k] = blend(rule, t, s, k, a);
        if (!t->diagonal) {
            for (int64_t j = 0; j < p; j++) s->diagonal[j] = a[j * p + j];
            whiten(p, a, s->spare, work->dense);
            discard_rounding(p, a, s->diagonal);
        }
        mask skipped = {0};
        for (int64_t j = 0; j < p; j++) {
            if (t->diagonal) a[j] = inverse_root(a[j]);
            skipped |= (s->scale[j] > 0) & ~(a[j * s->step + j] > 0);
        }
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

/* The sum of the logarithms of the used columns' variances. With their powers of two taken out,
 * hundreds can share one logarithm. */
static vec log_of_variances(const problem *s) {
    const mask one = (mask)splat(1);
    vec sum = {0};
    for (int64_t from = 0; from < s->p; from += 512) {
        vec running = splat(1);
        mask powers = {0};
        for (int64_t j = from; j < smaller(from + 512, s->p); j++) {
            const mask bits = (mask)choose(s->scale[j] > 0, s->variance[j], splat(1));
            powers += (bits >> MANTISSA_BITS) - EXPONENT_BIAS;
            running *= (vec)((bits & (((sint)1 << MANTISSA_BITS) - 1)) | one);
        }
        sum += vec_log(running) + __builtin_convertvector(powers, vec) * log(2);
    }
    return sum;
}

static void return_to_data_units(tile *t, const problem *s) {
    const int64_t p = s->p;
    const vec log_variances = log_of_variances(s);
    for (int64_t j = 0; j < p; j++)
        ((vec *)t->used)[j] = choose(s->scale[j] > 0, splat(1), splat(0));
    for (int64_t k = 0; k < t->matrices; k++) {
        vec *a = (vec *)t->whitener + k * s->size, log_det = log_variances, running = splat(1);
        for (int64_t i = 0; i < p; i++) {
            vec *row = a + i * s->step;
            running *= choose(row[i] > 0, row[i], splat(1));
            /* Scaled pivots are moderate, so sixteen can share one logarithm. */
            if (i % 16 == 15 || i == p - 1) log_det -= 2 * vec_log(running), running = splat(1);
            for (int64_t j = row_start(t, i); j <= i; j++) row[j] *= s->scale[j];
        }
        ((vec *)t->log_det)[k] = log_det;
    }
}

void apply_rule(const mf_covariance_rule *rule, const rule_work *work, tile *t) {
    const int64_t p = t->columns;
    vec *vectors = (vec *)work->vectors;
    problem s = {.p = p,
                 .step = row_step(t),
                 .size = matrix_size(t),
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
    survey(rule, work->selected, t, &s);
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
