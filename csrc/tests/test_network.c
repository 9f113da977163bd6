#include "harness.h"
#include "manyfit.h"

enum { K = 3, HISTORY = 3 };

typedef struct {
    int32_t sizes[4];
    mf_network network;
    int64_t parameters;
} design;

/* The hidden layer's width follows the shape, so that it is ragged too. */
static void lay_out(const trial *t, int32_t layers, mf_activation units, mf_output output,
                    design *d) {
    const int32_t hidden =
        (int32_t)(1 + (t->size.batch + t->size.rows) % (t->size.columns > 9 ? 2 : 9));
    *d = (design){{(int32_t)t->size.columns, hidden, 2}, {layers, d->sizes, units, output}, 0};
    d->sizes[layers] = K;
    for (int l = 0; l < layers; l++) d->parameters += (d->sizes[l] + 1) * d->sizes[l + 1];
}

/* One hidden layer and a softmax, unit by unit. */
static void forward(const design *d, const double *params, const double *x, double *outputs) {
    const int32_t p = d->sizes[0], hidden = d->sizes[1];
    const double *second = params + hidden * (p + 1);
    for (int k = 0; k < K; k++) outputs[k] = second[k * (hidden + 1) + hidden];
    for (int h = 0; h < hidden; h++, params += p + 1) {
        double sum = params[p];
        for (int j = 0; j < p; j++) sum += params[j] * x[j];
        const double activity = d->network.activation == MF_UNITS_RELU ? fmax(sum, 0) : tanh(sum);
        for (int k = 0; k < K; k++) outputs[k] += second[k * (hidden + 1) + h] * activity;
    }
    const double total = exp(outputs[0]) + exp(outputs[1]) + exp(outputs[2]);
    for (int k = 0; k < K; k++) outputs[k] = exp(outputs[k]) / total;
}

static void check_outputs(trial *t, mf_activation units) {
    const int64_t batch = t->size.batch, n = t->size.rows, p = t->size.columns;
    if (p == 0) return;
    design d;
    lay_out(t, 2, units, MF_OUTPUT_SOFTMAX, &d);
    const int64_t count = d.parameters;
    const mf_table table = random_table(t, K);
    double *params = NEW(REAL, double, batch *count), *outputs = NEW(REAL, double, batch * n * K);
    const uint32_t *replicates = numbered(t, batch);
    CALL(mf_network_start, NEEDED(&d.network), 1, SIZE(batch), NEEDED(replicates), SIZE(1),
         NEEDED(params));
    CALL(mf_network_outputs, NEEDED(&d.network), NEEDED(&(mf_network_data){.table = TABLE(&table)}),
         NEEDED(params), 0, NEEDED(outputs));
    double *loss = NEW(REAL, double, batch), *gradient = NEW(REAL, double, batch *count);
    double *matrix = NEW(REAL, double, batch * count * count);
    CALL(mf_network_normal_equations, NEEDED(&d.network),
         NEEDED(&(mf_network_data){.table = TABLE(&table)}), NEEDED(params), NEEDED(loss),
         NEEDED(gradient), NEEDED(matrix));
    for (int64_t b = 0; b < batch; b++) {
        /* By the last output's bias: the loss, its slope and its curvature. */
        double expected[K], entropy = 0, slope = 0, curvature = 0;
        for (int64_t i = 0; i < n; i++) {
            const double weight = table.weights[b * n + i];
            forward(&d, params + b * count, table.x + i * p, expected);
            for (int k = 0; k < K; k++)
                CHECK(near(outputs[(b * n + i) * K + k], expected[k], 1e-12));
            entropy -= weight * log(expected[table.y[i]]);
            slope += weight * (expected[K - 1] - (table.y[i] == K - 1));
            curvature += weight * expected[K - 1] * (1 - expected[K - 1]);
        }
        const double total = total_weight(&table, b);
        CHECK(near(loss[b], entropy / total, 1e-12));
        CHECK(near(gradient[(b + 1) * count - 1], slope / total, 1e-12));
        CHECK(near(matrix[(b + 1) * count * count - 1], curvature / total, 1e-12));
    }
}

void test_network_outputs(trial *t) { check_outputs(t, MF_UNITS_TANH); }
void test_relu_outputs(trial *t) { check_outputs(t, MF_UNITS_RELU); }

static void train_units(trial *t, int32_t layers, mf_activation units, mf_output output,
                        mf_trainer trainer) {
    const int64_t batch = t->size.batch, n = t->size.rows, p = t->size.columns;
    if (p == 0) return;
    design d;
    lay_out(t, layers, units, output, &d);
    const mf_table table = random_table(t, K);
    double *centre = NEW(LOCAL, double, batch *p), *gain = NEW(LOCAL, double, batch *p);
    CALL(mf_column_scaling, TABLE(&table), layers % 2 ? MF_SCALE_RANGE : MF_SCALE_STANDARD,
         NEEDED(centre), NEEDED(gain));
    uint8_t *roles = NEW(INPUT, uint8_t, batch *n),
            *mask = NEW(INPUT, uint8_t, batch *d.parameters);
    for (int64_t i = 0; i < batch * n; i++)
        roles[i] = i % n > 30 && i % 2 ? MF_ROLE_TEST : MF_ROLE_TRAINING;
    for (int64_t j = 0; j < batch * d.parameters; j++) mask[j] = j % d.parameters != 0;
    /* Rounding in float32 can turn an accepted step into a refused one. */
    const role kind = trainer.precision == MF_FLOAT64 && n > 9 ? REAL : LOCAL;
    double *params = NEW(kind, double, batch *d.parameters);
    double *history = NEW(kind, double, batch * HISTORY * 3);
    mf_network_outcome *outcomes = NEW(LOCAL, mf_network_outcome, batch);
    const uint32_t *replicates = numbered(t, batch);
    CALL(mf_network_start, &d.network, 1, batch, replicates, 1, params);
    mf_training settings = mf_training_defaults();
    settings.max_epochs = HISTORY - 1, settings.decay = 1e-3, settings.elimination = 1e-4;
    const mf_network_data data = {
        .table = TABLE(&table), .roles = roles, .centre = NEEDED(centre), .gain = NEEDED(gain)};
    if (trainer.system == MF_SYSTEM_TRUNCATED) {
        double *sample = NEW(INPUT, double, batch *n);
        for (int64_t i = 0; i < batch * n; i++)
            sample[i] = i % n > 30 && i % 3 ? 0 : table.weights[i];
        trainer.curvature_weights = sample;
    }
    trainer.settings = NEEDED(&settings), trainer.mask = mask,
    trainer.history_length = SIZE(HISTORY);
    CALL(mf_network_train, NEEDED(&d.network), NEEDED(&data), NEEDED(&trainer), NEEDED(params),
         NEEDED(outcomes), NEEDED(history));
    for (int64_t b = 0; b < batch; b++) {
        const bool usable = total_weight(&table, b) > 0;
        CHECK(usable == !(outcomes[b].status & MF_FAILED));
        CHECK(usable ? params[b * d.parameters] == 0 : isnan(params[b * d.parameters]));
        const double first = history[b * HISTORY * 3], last = outcomes[b].losses[MF_ROLE_TRAINING];
        if (usable)
            CHECK(isfinite(last) && (n < 15 || trainer.solver == MF_SOLVER_BAYES || last <= first));
    }
}

static void train(trial *t, int32_t layers, mf_output output, mf_trainer trainer) {
    train_units(t, layers, MF_UNITS_TANH, output, trainer);
}

void test_primal_training(trial *t) {
    train(t, 2, MF_OUTPUT_SOFTMAX, (mf_trainer){.system = MF_SYSTEM_PRIMAL});
}
void test_iterative_training(trial *t) {
    train(t, 2, MF_OUTPUT_SOFTMAX,
          (mf_trainer){.system = MF_SYSTEM_ITERATIVE, .count_parameters = 1});
}
void test_truncated_training(trial *t) {
    train(t, 2, MF_OUTPUT_SOFTMAX,
          (mf_trainer){.system = MF_SYSTEM_TRUNCATED, .count_parameters = 1});
}
void test_dual_training(trial *t) {
    if (t->size.rows < 100) train(t, 2, MF_OUTPUT_TANH, (mf_trainer){.system = MF_SYSTEM_DUAL});
}
void test_deep_training(trial *t) {
    train(t, 3, MF_OUTPUT_LOGISTIC, (mf_trainer){.precision = MF_MIXED});
}
void test_relu_training(trial *t) {
    train_units(t, 3, MF_UNITS_RELU, MF_OUTPUT_SOFTMAX, (mf_trainer){.system = MF_SYSTEM_PRIMAL});
}
void test_float32_training(trial *t) {
    train(t, 2, MF_OUTPUT_LINEAR, (mf_trainer){.precision = MF_FLOAT32});
}
void test_scg_training(trial *t) {
    train(t, 3, MF_OUTPUT_SOFTMAX, (mf_trainer){.solver = MF_SOLVER_SCG});
}
void test_momentum_training(trial *t) {
    train(t, 1, MF_OUTPUT_TANH, (mf_trainer){.solver = MF_SOLVER_MOMENTUM});
}
void test_bayes_training(trial *t) {
    train(t, 2, MF_OUTPUT_LINEAR, (mf_trainer){.solver = MF_SOLVER_BAYES});
}

void test_elimination_penalty(trial *t) {
    const int64_t batch = t->size.batch, count = t->size.rows;
    const double *w = random_reals(t, batch * count), *strength = filled(t, batch, 3);
    const double *scale = filled(t, batch, 0.5);
    double *value = NEW(REAL, double, batch), *gradient = NEW(REAL, double, batch *count);
    double *curvature = NEW(REAL, double, batch *count);
    CALL(mf_elimination_penalty, SIZE(batch), SIZE(count), NEEDED(w), NEEDED(strength),
         NEEDED(scale), NEEDED(value), NEEDED(gradient), NEEDED(curvature));
    for (int64_t b = 0; b < batch; b++) {
        double sum = 0;
        for (int64_t j = b * count; j < (b + 1) * count; j++) {
            const double below = w[j] * w[j] + 0.25;
            sum += 3 * w[j] * w[j] / below;
            CHECK(near(curvature[j], 1.5 / (below * below), 1e-13));
            CHECK(near(gradient[j], curvature[j] * w[j], 1e-13));
        }
        CHECK(near(value[b], sum, 1e-13));
    }
}

void test_pruning(trial *t) {
    const int64_t batch = t->size.batch;
    if (t->size.columns == 0) return;
    design d;
    lay_out(t, 3, MF_UNITS_TANH, MF_OUTPUT_LINEAR, &d);
    const int64_t count = batch * d.parameters;
    const double *threshold = filled(t, batch, 0.5), *before = random_reals(t, count);
    double *params = memcpy(NEW(REAL, double, count), before, (size_t)count * sizeof *before);
    uint8_t *mask = NEW(EXACT, uint8_t, count);
    CALL(mf_network_prune, NEEDED(&d.network), SIZE(batch), NEEDED(threshold), NEEDED(params),
         NEEDED(mask));
    for (int64_t j = 0; j < count; j++) {
        CHECK(mask[j] == 1 || (mask[j] == 0 && params[j] == 0));
        const bool first_weight = j % d.parameters < d.sizes[0];
        if (first_weight && mask[j]) CHECK(params[j] == before[j] && fabs(before[j]) >= 0.5);
    }
}
