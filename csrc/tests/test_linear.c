#include "harness.h"
#include "manyfit.h"

enum { STEPS = 3, MOST_OUTPUTS = 3 };

/* The weighted mean of output k's residual times column j, and that column's deviation. */
static double slope_of_loss(const mf_table *table, const double *targets, int64_t b,
                            const double *coef, const double *intercept, int64_t k, int64_t j,
                            double *sd) {
    const int64_t p = table->columns, outputs = table->classes > 2 ? table->classes : 1;
    const double total = total_weight(table, b);
    double slope = 0, mean = 0, square = 0;
    for (int64_t i = 0; i < table->rows; i++) {
        const double *row = table->x + i * p, share = table->weights[b * table->rows + i] / total;
        double eta[MOST_OUTPUTS] = {0}, sum = 0;
        for (int64_t c = 0; c < outputs; c++) {
            eta[c] = intercept[c];
            for (int64_t l = 0; l < p; l++) eta[c] += coef[c * p + l] * row[l];
            sum += exp(eta[c]);
        }
        const double residual = !table->classes ? eta[0] - targets[i]
                                : outputs == 1  ? 1 / (1 + exp(-eta[0])) - table->y[i]
                                                : exp(eta[k]) / sum - (table->y[i] == k);
        slope += share * residual * row[j];
        mean += share * row[j], square += share * row[j] * row[j];
    }
    *sd = sqrt(fmax(square - mean * mean, 0));
    return slope;
}

/* At a lasso's minimum no slope of the loss passes the penalty, and a coefficient in use meets it.
 * A ridge's own slope cancels the loss's. Without a penalty, every slope is zero. */
static void fit_path(trial *t, int32_t classes, bool is_ridge) {
    mf_table table = random_table(t, classes ? classes : 1);
    table.classes = classes;
    const int64_t p = table.columns, count = table.batch * STEPS;
    const int64_t outputs = classes > 2 ? classes : 1;
    const double *targets = random_reals(t, table.rows);
    double *penalty = NEW(INPUT, double, count);
    for (int64_t i = 0; i < count; i++) penalty[i] = (double[]){0.1, 0.02, 0}[i % STEPS];
    const mf_linear_fits fits = {NEW(REAL, double, count * outputs * p),
                                 NEW(REAL, double, count * outputs), NEW(REAL, double, count),
                                 NEW(EXACT, int32_t, count)};
    /* Among very few rows, columns tie and the lasso has many minima. */
    const double l1_ratio = is_ridge ? 0 : table.rows > 30 ? 1 : 0.5;
    const mf_table *given = TABLE(&table);
    const mf_penalty_path path = {SIZE(STEPS), NEEDED(penalty), l1_ratio, 1, 1e-10, NULL};
    const mf_linear_fits out = {NEEDED(fits.coef), NEEDED(fits.intercept), NEEDED(fits.penalty),
                                NEEDED(fits.status)};
    CALL(mf_fit_linear, given, classes ? NULL : NEEDED(targets), NEEDED(&path), NEEDED(&out));
    for (int64_t at = 0; at < count; at++) {
        const double total = total_weight(&table, at / STEPS), *coef = fits.coef + at * outputs * p;
        const int32_t failure = isnan(total) ? MF_NONFINITE : total == 0 ? MF_NO_ROWS : 0;
        CHECK((fits.status[at] & (MF_FAILED | MF_UNCONVERGED)) == failure);
        for (int64_t i = 0; !fits.status[at] && l1_ratio != 0.5 && i < outputs * p; i++) {
            double sd;
            const double slope = slope_of_loss(&table, targets, at / STEPS, coef,
                                               fits.intercept + at * outputs, i / p, i % p, &sd);
            const double pull = is_ridge ? sd * sd * coef[i] : copysign(sd, coef[i]);
            CHECK(is_ridge || fabs(slope) <= penalty[at] * sd + 1e-8);
            CHECK(coef[i] == 0 || fabs(slope + penalty[at] * pull) < 1e-8);
        }
    }
}

void test_linear_regression(trial *t) { fit_path(t, 0, false); }
void test_binomial_regression(trial *t) { fit_path(t, 2, false); }
void test_multinomial_regression(trial *t) { fit_path(t, MOST_OUTPUTS, false); }
void test_binomial_ridge(trial *t) { fit_path(t, 2, true); }
void test_multinomial_ridge(trial *t) { fit_path(t, MOST_OUTPUTS, true); }

void test_linear_losses(trial *t) {
    const mf_table table = random_table(t, 2);
    const int64_t n = table.rows, p = table.columns, count = table.batch * STEPS;
    const double *coef = random_reals(t, count * p), *intercept = random_reals(t, count);
    double *losses = NEW(REAL, double, count);
    const mf_table *given = TABLE(&table);
    CALL(mf_linear_losses, given, NULL, SIZE(STEPS), NEEDED(coef), NEEDED(intercept),
         NEEDED(losses));
    for (int64_t at = 0; at < count; at++) {
        double sum = 0;
        for (int64_t i = 0; i < n; i++) {
            double eta = intercept[at];
            for (int64_t j = 0; j < p; j++) eta += coef[at * p + j] * table.x[i * p + j];
            const double loss = fmin(log1p(exp(table.y[i] ? -eta : eta)), 30);
            sum += fmax(table.weights[at / STEPS * n + i], 0) * loss;
        }
        CHECK(near(losses[at], sum, 1e-11));
    }
}

/* Scores are uncorrelated, and an effect is a score's covariance with a scaled target. */
void test_partial_least_squares(trial *t) {
    enum { COMPONENTS = 2, TARGETS = 3 };
    const mf_table table = random_table(t, 1);
    const int64_t batch = table.batch, n = table.rows, p = table.columns;
    const double *y = random_reals(t, n * TARGETS);
    double *mean = NEW(LOCAL, double, batch * p), *gain = NEW(LOCAL, double, batch * p);
    double *centre = NEW(LOCAL, double, batch * TARGETS);
    double *unit = NEW(LOCAL, double, batch * TARGETS);
    double *directions = NEW(LOCAL, double, batch * COMPONENTS * p);
    double *mix = NEW(LOCAL, double, batch * COMPONENTS * COMPONENTS);
    double *scores = NEW(LOCAL, double, batch * COMPONENTS * n);
    double *effects = NEW(LOCAL, double, batch * COMPONENTS * TARGETS);
    int32_t *status = NEW(EXACT, int32_t, batch);
    const mf_table *given = TABLE(&table);
    const mf_pls_settings settings = {SIZE(COMPONENTS), SIZE(TARGETS), NEEDED(y), 1};
    const mf_pls_components out = {NEEDED(mean),   NEEDED(gain),    NEEDED(centre),
                                   NEEDED(unit),   directions,      NEEDED(mix),
                                   NEEDED(scores), NEEDED(effects), NEEDED(status)};
    CALL(mf_fit_pls, given, NEEDED(&settings), NEEDED(&out));
    for (int64_t b = 0; b < batch; b++) {
        const double total = total_weight(&table, b), *first = scores + b * COMPONENTS * n;
        CHECK(status[b] == (isnan(total) ? MF_NONFINITE : total == 0 ? MF_NO_ROWS : 0));
        double overlap = 0, effect = 0;
        for (int64_t i = 0; i < n; i++) {
            const double part = table.weights[b * n + i] / total * first[n + i];
            overlap += part * first[i], effect += part * y[i * TARGETS] * unit[b * TARGETS];
        }
        CHECK(status[b] || fabs(overlap) < 1e-9);
        CHECK(status[b] || fabs(effect - effects[(b * COMPONENTS + 1) * TARGETS]) < 1e-9);
    }
}

void test_row_products(trial *t) {
    const mf_table table = random_table(t, 1);
    const int64_t n = table.rows, p = table.columns;
    const double *gain = random_reals(t, table.batch * p);
    double *products = NEW(REAL, double, table.batch * n * n);
    const mf_table *given = TABLE(&table);
    CALL(mf_row_products, given, NEEDED(gain), NEEDED(products));
    for (int64_t at = 0; at < table.batch * n * n; at++) {
        const int64_t b = at / n / n, i = at / n % n, k = at % n;
        double sum = 0;
        for (int64_t j = 0; table.weights[b * n + i] && table.weights[b * n + k] && j < p; j++)
            sum += table.x[i * p + j] * table.x[k * p + j] * gain[b * p + j] * gain[b * p + j];
        CHECK(fabs(products[at] - sum) < 1e-12);
    }
}

void test_leading_eigenvectors(trial *t) {
    const int64_t batch = t->size.batch, n = t->size.columns, count = (n + 1) / 2;
    const double *lower = random_reals(t, batch * n * n);
    double *values = NEW(REAL, double, batch * count);
    double *vectors = NEW(LOCAL, double, batch * count * n);
    CALL(mf_leading_eigenvectors, SIZE(batch), SIZE(n), SIZE(count), NEEDED(lower), NEEDED(values),
         NEEDED(vectors));
    for (int64_t at = 0; at < batch * count; at++) {
        const double *a = lower + at / count * n * n, *vector = vectors + at * n;
        double square = 0;
        for (int64_t i = 0; i < n; i++) {
            double image = 0;
            for (int64_t j = 0; j < n; j++) image += a[j < i ? i * n + j : j * n + i] * vector[j];
            CHECK(fabs(image - values[at] * vector[i]) < 1e-12);
            square += vector[i] * vector[i];
        }
        CHECK(near(square, 1, 1e-12) && (at % count == 0 || values[at] <= values[at - 1]));
    }
}
