/* Shrinkage that each replicate estimates. one_lane.c builds it again at a width of one. */
#include "gaussian/rule.h"

/* Row i's cell in column j, as each lane's replicate sees it. */
INLINE vec cell_in_lanes(const mf_table *table, const tile *t, int64_t i, int64_t j) {
    vec value = filled_lanes(t, j, table->x[i * t->columns + j]);
    for (int lane = 0; (table->x_batched || t->absolute_about) && lane < LANES; lane++) {
        const int64_t b = replicate_in(t, lane);
        value[lane] = cells_of(t, b, table_x(table, b) + i * t->columns, j)[0];
    }
    return value;
}

/* A row's weighted |residual|^4 about its class mean, in each lane. */
static vec fourth_power(const mf_table *table, const tile *t, const problem *s, int64_t i,
                        int64_t k, vec weight) {
    const vec *mean = (const vec *)t->mean + k * s->p;
    vec square = {0};
    const bool shared = !table->x_batched && !is_edited(t);
    for (int64_t j = 0; shared && j < s->p; j++)
        square += squared(table->x[i * s->p + j] - mean[j]) * s->precision[j];
    for (int64_t j = 0; !shared && j < s->p; j++)
        square += squared(cell_in_lanes(table, t, i, j) - mean[j]) * s->precision[j];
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

void estimate_shrinkage(const mf_covariance_rule *rule, const rule_work *work, const tile *t,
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
            const vec beside = inner_product(i, scatter, scatter, s->precision);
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
