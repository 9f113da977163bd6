#include "harness.h"

enum { K = 3 };
static const mf_covariance_rule RULE = {.ddof = 1, .regularise = 1, .standardize = 1};

static void check_moments(const trial *t, const mf_table *table, const mf_moments *m, int64_t b,
                          bool square) {
    const int64_t n = table->rows, p = table->columns;
    const double *w = table->weights + b * n, *mean = m->mean + b * K * p;
    for (int64_t j = 0; j < p; j++) {
        const int64_t other = (j + square) % p;
        double count[K] = {0}, sum[K] = {0}, scatter[K] = {0};
        for (int64_t i = 0; i < n; i++) {
            const int32_t k = table->y[i];
            const double *x = table->x + i * p;
            count[k] += w[i];
            sum[k] += w[i] * x[j];
            scatter[k % m->matrices] +=
                w[i] * (x[j] - mean[k * p + j]) * (x[other] - mean[k * p + other]);
        }
        for (int k = 0; k < K; k++)
            CHECK(m->count[b * K + k] == count[k] &&
                  near(mean[k * p + j] * count[k], sum[k], 1e-12));
        for (int c = 0; c < m->matrices; c++) {
            const int64_t at = (b * m->matrices + c) * p + j;
            CHECK(near(m->scatter[square ? at * p + other : at], scatter[c], 1e-11));
        }
    }
}

/* Scores are defined up to a constant for each row, so compare the classes' differences. */
static void check_scores(const trial *t, const mf_gaussians *g, int64_t b, const double *distances,
                         const double *scores, const double *fused, int16_t predicted) {
    const double *count = g->count + b * K, *log_det = g->log_det + b * g->matrices;
    CHECK(predicted >= 0 && predicted < K && count[predicted] > 0);
    for (int k = 0; k < K; k++) {
        const double gap = scores[k] - scores[predicted];
        const double further = distances[k] + log_det[k % g->matrices] - distances[predicted] -
                               log_det[predicted % g->matrices];
        CHECK(near(gap, count[k] > 0 ? -further / 2 : -INFINITY, 1e-6));
        CHECK(near(fused[k] - fused[predicted], gap, 1e-6));
        CHECK(gap + log(count[k] / count[predicted]) < 1e-6);
    }
}

static mf_moments new_moments(trial *t, int32_t matrices, int64_t matrix_size) {
    const int64_t batch = t->size.batch, p = t->size.columns;
    const mf_moments m = {SIZE(batch),
                          SIZE(p),
                          K,
                          matrices,
                          NEEDED(NEW(REAL, double, batch *K)),
                          NEEDED(NEW(LOCAL, double, batch * K * p)),
                          NEEDED(NEW(LOCAL, double, batch * matrices * matrix_size)),
                          NEEDED(NEW(EXACT, int32_t, batch))};
    return m;
}

static void test_discriminant(trial *t, int32_t matrices) {
    const int64_t batch = t->size.batch, n = t->size.rows, p = t->size.columns;
    const int64_t blocks = batch * matrices;
    const mf_table table = random_table(t, K);
    const mf_moments m = new_moments(t, matrices, p * p);
    CALL(mf_weighted_moments, TABLE(&table), NEEDED(&m));
    const mf_gaussians g = {SIZE(batch),
                            SIZE(p),
                            K,
                            matrices,
                            NEEDED(NEW(LOCAL, double, batch *K)),
                            NEEDED(NEW(LOCAL, double, batch * K * p)),
                            NEEDED(NEW(LOCAL, double, blocks * p * p)),
                            NEEDED(NEW(LOCAL, double, blocks)),
                            NEEDED(NEW(LOCAL, double, blocks)),
                            NEEDED(NEW(LOCAL, uint8_t, batch *p)),
                            NEEDED(NEW(EXACT, int32_t, batch))};
    CALL(mf_fit_gaussians, NEEDED(&m), NEEDED(&RULE), NEEDED(&g));
    double *scores = NEW(REAL, double, batch * n * K),
           *distances = NEW(REAL, double, batch * n * K);
    CALL(mf_discriminant_scores, NEEDED(&g), TABLE(&table), NEEDED(scores));
    CALL(mf_squared_distances, NEEDED(&g), TABLE(&table), NEEDED(distances));
    double *fused = NEW(LOCAL, double, batch * n * K);
    /* With no columns, or a row a class, classes tie. */
    int16_t *predicted = NEW(p > 0 && n > 9 ? EXACT : LOCAL, int16_t, batch *n);
    int32_t *status = NEW(EXACT, int32_t, batch);
    CALL(mf_refit_discriminants, TABLE(&table), matrices, NEEDED(&RULE), NULL, 0, NEEDED(predicted),
         fused, NEEDED(status));
    for (int64_t b = 0; b < batch; b++) {
        const bool usable = total_weight(&table, b) > 0;
        CHECK(status[b] == g.status[b] && usable == !(status[b] & MF_FAILED));
        if (usable) check_moments(t, &table, &m, b, true);
        for (int64_t i = b * n; i < (b + 1) * n; i++) {
            if (!usable) CHECK(predicted[i] == -1 && isnan(scores[i * K]));
            else
                check_scores(t, &g, b, distances + i * K, scores + i * K, fused + i * K,
                             predicted[i]);
        }
    }
    EXPECT(MF_BAD_ARGUMENT, mf_refit_discriminants, &table, 2, &RULE, NULL, 0, predicted, NULL,
           status);
}

void test_column_moments(trial *t) {
    const int64_t batch = t->size.batch, p = t->size.columns;
    const int32_t matrices = batch % 2 ? K : 1;
    const mf_table table = random_table(t, K);
    const mf_moments m = new_moments(t, matrices, p);
    CALL(mf_column_moments, TABLE(&table), NEEDED(&m));
    for (int64_t b = 0; b < batch; b++) {
        const bool usable = total_weight(&table, b) > 0;
        CHECK(usable == !(m.status[b] & (MF_NONFINITE | MF_NO_ROWS)));
        if (usable) check_moments(t, &table, &m, b, false);
    }
}

/* The second half of the columns is made to separate the classes far better than the first. */
void test_best_columns(trial *t) {
    mf_table table = random_table(t, K);
    const int64_t n = table.rows, p = table.columns, count = p / 2;
    double *x = NEW(INPUT, double, n * p);
    for (int64_t i = 0; i < n * p; i++)
        x[i] = table.x[i] + (i % p >= p - count ? 1e3 * table.y[i / p] : 0);
    table.x = x;
    int32_t *chosen = NEW(n > 8 * K ? EXACT : LOCAL, int32_t, table.batch *count);
    CALL(mf_best_columns, TABLE(&table), count, NEEDED(chosen));
    for (int64_t i = 0; n > 8 * K && i < table.batch * count; i++)
        CHECK(chosen[i] == p - count + i % count);
    EXPECT(MF_BAD_ARGUMENT, mf_best_columns, &table, p + 1, chosen);
}

void test_linear_discriminant(trial *t) { test_discriminant(t, 1); }
void test_quadratic_discriminant(trial *t) { test_discriminant(t, K); }

/* Counts and a copy of the table for each replicate give what weights and a shared table give. */
void test_table_layouts(trial *t) {
    const int64_t batch = t->size.batch, n = t->size.rows, p = t->size.columns;
    mf_table shared = random_table(t, K), own = shared;
    double *x = NEW(INPUT, double, batch * n * p), *weights = random_weights(t, batch * n);
    int32_t *y = NEW(INPUT, int32_t, batch *n), *status = NEW(EXACT, int32_t, batch);
    uint8_t *counts = NEW(INPUT, uint8_t, batch *n);
    for (int64_t i = 0; i < batch * n * p; i++) x[i] = shared.x[i % (n * p)];
    for (int64_t i = 0; i < batch * n; i++) y[i] = shared.y[i % n], counts[i] = (uint8_t)weights[i];
    shared.weights = weights;
    own = (mf_table){batch, n, p, K, 1, 1, x, y, NULL, counts};
    mf_covariance_rule rule = RULE;
    rule.pooling = filled(t, batch, 0.3), rule.shrinkage = filled(t, batch * K, 0.1);
    const double priors[K] = {0.5, 0.3, 0.2};
    int16_t *all = NEW(EXACT, int16_t, batch *n), *held_out = NEW(LOCAL, int16_t, batch *n);
    CALL(mf_refit_discriminants, &own, K, &rule, priors, 0, all, NULL, status);
    CALL(mf_refit_discriminants, &shared, K, &rule, priors, 1, held_out, NULL, status);
    for (int64_t i = 0; i < batch * n; i++)
        CHECK(held_out[i] == all[i] || (counts[i] > 0 && held_out[i] == -1));
    if (batch * n == 0) return;
    y[batch * n - 1] = K;
    EXPECT(MF_BAD_ARGUMENT, mf_refit_discriminants, &own, K, &rule, NULL, 0, all, NULL, status);
    own.y = NULL;
    EXPECT(MF_BAD_ARGUMENT, mf_refit_discriminants, &own, K, &rule, NULL, 0, all, NULL, status);
}
