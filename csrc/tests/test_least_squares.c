#include "harness.h"
#include "manyfit.h"

static double dot(int64_t n, const double *a, const double *b) {
    double sum = 0;
    for (int64_t j = 0; j < n; j++) sum += a[j] * b[j];
    return sum;
}

void test_damped_update(trial *t) {
    const int64_t batch = t->size.batch, m = t->size.rows, n = t->size.columns;
    const double *jacobian = random_reals(t, batch * m * n),
                 *weights = random_weights(t, batch * m);
    const double *residuals = random_reals(t, batch * m);
    double *damping = NEW(INPUT, double, batch), *scale = NEW(INPUT, double, batch *n);
    for (int64_t b = 0; b < batch; b++) damping[b] = b == 1 ? NAN : 0.5;
    for (int64_t j = 0; j < batch * n; j++) scale[j] = 2 + uniform(t);
    if (n == 0) {
        EXPECT(MF_BAD_ARGUMENT, mf_damped_update, batch, m, n, jacobian, residuals, NULL, damping,
               NULL, scale, scale, &(int32_t){0});
        return;
    }
    double *step = NEW(REAL, double, batch *n), *decrease = NEW(REAL, double, batch);
    int32_t *status = NEW(EXACT, int32_t, batch);
    CALL(mf_damped_update, batch, m, n, jacobian, residuals, NULL, damping, NULL, step, decrease,
         status);
    CALL(mf_damped_update, SIZE(batch), SIZE(m), SIZE(n), NEEDED(jacobian), NEEDED(residuals),
         weights, NEEDED(damping), scale, NEEDED(step), NEEDED(decrease), NEEDED(status));
    for (int64_t b = 0; b < batch; b++) {
        const double *w = weights + b * m;
        CHECK(status[b] == (b == 1 ? MF_NONFINITE : dot(m, w, w) == 0 ? MF_NO_ROWS : 0));
        for (int64_t j = b * n; j < (b + 1) * n; j++) {
            double gradient = damping[b] * scale[j] * step[j];
            for (int64_t i = b * m; i < (b + 1) * m; i++)
                gradient += weights[i] * jacobian[i * n + j % n] *
                            (residuals[i] + dot(n, jacobian + i * n, step + b * n));
            CHECK(status[b] ? isnan(step[j]) : fabs(gradient) < 1e-10);
        }
    }
}

/* Each row is a cubic in a linear form, less its value where every parameter is 1. */
typedef struct {
    shape size;
    const double *design;
    int64_t stop_at;
} model;

static int32_t cubic(void *user, int64_t problem, const double *params, double *residuals,
                     double *jacobian) {
    const model *m = user;
    const int64_t n = m->size.columns;
    for (int64_t i = 0; i < m->size.rows; i++) {
        const double *row = m->design + i * n;
        double z = 0;
        for (int64_t j = 0; j < n; j++) z += row[j] * (params[j] - 1);
        residuals[i] = problem == 1 ? NAN : z + z * z * z / 100;
        for (int64_t j = 0; j < n; j++) jacobian[i * n + j] = (1 + 3 * z * z / 100) * row[j];
    }
    return problem == m->stop_at;
}

static void check_limits(trial *t, mf_problems problems, const mf_solutions *out) {
    const int64_t n = problems.parameters;
    double *lower = filled(t, n, -INFINITY);
    problems.lower = lower, problems.upper = filled(t, n, 0.5);
    problems.elimination = filled(t, n, 0.01), problems.elimination_scale = filled(t, n, 0.1);
    CALL(mf_least_squares, &problems,
         &(mf_solutions){.params = out->params, .status = out->status});
    for (int64_t j = 0; j < problems.batch * n; j++) CHECK(!(out->params[j] > 0.5));
    lower[n - 1] = 0.6;
    EXPECT(MF_BAD_ARGUMENT, mf_least_squares, &problems, out);
}

void test_least_squares(trial *t) {
    const int64_t batch = t->size.batch, m = t->size.rows, n = t->size.columns;
    model data = {t->size, random_reals(t, m * n), -1};
    const double *start = random_reals(t, batch * n);
    uint8_t *counts = NEW(INPUT, uint8_t, batch *m);
    for (int64_t i = 0; i < batch * m; i++) counts[i] = (uint8_t)((i % m + 1) % 5);
    const mf_problems problems = {.batch = SIZE(batch),
                                  .rows = SIZE(m),
                                  .parameters = SIZE(n),
                                  .residual = NEEDED(cubic),
                                  .user = &data,
                                  .start_batched = 1,
                                  .start = NEEDED(start),
                                  .counts = counts};
    const bool determined = m - m / 5 >= n;
    double *params = NEW(determined ? REAL : LOCAL, double, batch *n);
    int32_t *status = NEW(EXACT, int32_t, batch);
    const mf_solutions out = {NEEDED(params), NEW(REAL, double, n ? batch * n * n : 0),
                              NEW(REAL, double, n ? batch : 0), NEW(LOCAL, int32_t, n ? batch : 0),
                              NEEDED(status)};
    memset(status, 0, (size_t)batch * sizeof *status);
    EXPECT(n ? MF_OK : MF_BAD_ARGUMENT, mf_least_squares, NEEDED(&problems), NEEDED(&out));
    if (n == 0) return;
    for (int64_t b = 0; b < batch; b++) {
        CHECK(status[b] == (m == 0       ? MF_NO_ROWS
                            : b == 1     ? MF_NONFINITE
                            : determined ? 0
                                         : MF_SINGULAR));
        if (m > 0 && b != 1) CHECK(out.rss[b] < 1e-20);
        for (int64_t j = 0; status[b] == 0 && j < n; j++) CHECK(near(params[b * n + j], 1, 1e-9));
    }
    data.stop_at = batch - 1;
    EXPECT(batch ? MF_CANCELLED : MF_OK, mf_least_squares, &problems, &out);
    data.stop_at = -1;
    check_limits(t, problems, &out);
}
