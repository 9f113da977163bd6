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

/* Row i of every problem has the mean exp(design[i] . params). */
static int32_t log_linear(void *user, int64_t count, const int64_t *problems, const double *params,
                          double *means, double *jacobian) {
    const model *m = user;
    const int64_t n = m->size.columns;
    for (int64_t k = 0; k < count; k++) {
        if (problems[k] < 0 || problems[k] >= m->size.batch || problems[k] == m->stop_at) return 1;
        for (int64_t i = 0; i < m->size.rows; i++) {
            const double *row = m->design + i * n;
            double z = 0;
            for (int64_t j = 0; j < n; j++) z += row[j] * params[j * count + k];
            const double mean = means[i * count + k] = exp(z);
            for (int64_t j = 0; jacobian && j < n; j++)
                jacobian[(i * n + j) * count + k] = mean * row[j];
        }
    }
    return 0;
}

static int32_t one_log_linear(void *user, int64_t problem, const double *params, double *means,
                              double *jacobian) {
    return log_linear(user, 1, &problem, params, means, jacobian);
}

static double true_parameter(int64_t problem) { return (double)(problem % 7 + 1) / 50; }

/* Every loss, with each kind of callback and of Jacobian, must recover exact data. */
void test_curve_losses(trial *t) {
    const int64_t batch = t->size.batch, n = t->size.columns % 11 + 1, m = t->size.rows + 3 * n;
    model data = {{batch, m, n}, random_reals(t, m * n), -1};
    double *observed = NEW(INPUT, double, batch *m), *sigma = NEW(INPUT, double, batch *m);
    for (int64_t at = 0; at < batch * m; at++) {
        double z = 0;
        for (int64_t j = 0; j < n; j++) z += data.design[at % m * n + j] * true_parameter(at / m);
        observed[at] = at / m == 1 || at % m == 1 ? NAN : exp(z);
        sigma[at] = 2 + uniform(t);
    }
    double *params = NEW(REAL, double, batch *n);
    int32_t *status = NEW(EXACT, int32_t, batch);
    const mf_solutions out = {params, NEW(LOCAL, double, batch *n *n), NULL, NULL, status};
    mf_problems problems = {.batch = batch,
                            .rows = m,
                            .parameters = n,
                            .user = &data,
                            .start = filled(t, n, 0),
                            .observed = observed,
                            .loss_scale = 0.5};
    for (int kind = 0; kind < 10; kind++) {
        problems.loss = (mf_curve_loss)(kind % 5);
        problems.sigma = problems.loss == MF_CURVE_POISSON ? NULL : sigma;
        problems.differences = problems.sigma_batched = kind % 2;
        problems.residual = kind % 3 ? NULL : one_log_linear;
        problems.batch_residual = kind % 3 ? log_linear : NULL;
        problems.width = 3 * (kind - 1) * (kind > 0);
        CALL(mf_least_squares, &problems, &out);
        for (int64_t b = 0; b < batch; b++) {
            CHECK(status[b] == (b == 1 ? MF_NO_ROWS : 0));
            for (int64_t j = 0; b != 1 && j < n; j++)
                CHECK(near(params[b * n + j], true_parameter(b), 1e-7));
        }
    }
    problems.batch_residual = log_linear;
    EXPECT(MF_BAD_ARGUMENT, mf_least_squares, &problems, &out);
    problems.residual = NULL, data.stop_at = batch - 1;
    EXPECT(batch ? MF_CANCELLED : MF_OK, mf_least_squares, &problems, &out);
    problems.sigma = sigma;
    EXPECT(MF_BAD_ARGUMENT, mf_least_squares, &problems, &out);
}

/* The model is (first + second) * exp(shared / 2) + own * sin(second) - 1. */
void test_formula(trial *t) {
    const int64_t batch = t->size.batch, m = t->size.rows + 4;
    double *numbers = random_reals(t, 2 + m), *own = random_reals(t, batch * m);
    double *observed = NEW(INPUT, double, batch *m);
    numbers[0] = 2, numbers[1] = 1;
    for (int64_t at = 0; at < batch * m; at++) {
        const double second = true_parameter(at / m);
        observed[at] = (1 + second) * exp(numbers[2 + at % m] / 2) + own[at] * sin(second) - 1;
    }
    int32_t program[][3] = {{MF_NUMBER, 0},  {MF_NUMBER, 1},       {MF_SHARED, 2},
                            {MF_OWN, 0},     {MF_DIVIDE, 4, 2},    {MF_EXP, 6, 6},
                            {MF_ADD, 0, 1},  {MF_MULTIPLY, 8, 7},  {MF_SIN, 1, 1},
                            {MF_MULTIPLY, 5, 10}, {MF_ADD, 9, 11}, {MF_SUBTRACT, 12, 3}};
    const mf_formula formula = {12, 2 + m, 1, (const int32_t *)program, numbers, own};
    double *params = NEW(REAL, double, batch * 2);
    const mf_solutions out = {.params = params, .status = NEW(EXACT, int32_t, batch)};
    mf_problems problems = {batch, m, 2, .start = filled(t, 2, 0), .observed = observed,
                            .formula = &formula};
    for (; problems.differences < 2; problems.differences++) {
        CALL(mf_least_squares, &problems, &out);
        for (int64_t b = 0; b < batch; b++) {
            CHECK(out.status[b] == 0 && near(params[2 * b], 1, 1e-7));
            CHECK(near(params[2 * b + 1], true_parameter(b), 1e-7));
        }
    }
    /* A step may not read past its numbers, its columns or the nodes before it. */
    const int wrong[][3] = {{2, 1, 3}, {3, 1, 1}, {4, 2, 6}, {5, 1, -1}, {5, 0, MF_ERFC + 1}};
    for (int i = 0; i < 5; i++) {
        int32_t *place = program[wrong[i][0]] + wrong[i][1];
        const int32_t right = *place;
        *place = wrong[i][2];
        EXPECT(MF_BAD_ARGUMENT, mf_least_squares, &problems, &out);
        *place = right;
    }
}
