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
 * Without a penalty, that says that every slope is zero. */
static void fit_path(trial *t, int32_t classes) {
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
    const double l1_ratio = table.rows > 30 ? 1 : 0.5;
    const mf_table *given = TABLE(&table);
    const mf_penalty_path path = {SIZE(STEPS), NEEDED(penalty), l1_ratio, 1, 1e-10, NULL};
    const mf_linear_fits out = {NEEDED(fits.coef), NEEDED(fits.intercept), NEEDED(fits.penalty),
                                NEEDED(fits.status)};
    CALL(mf_fit_linear, given, classes ? NULL : NEEDED(targets), NEEDED(&path), NEEDED(&out));
    for (int64_t at = 0; at < count; at++) {
        const double total = total_weight(&table, at / STEPS), *coef = fits.coef + at * outputs * p;
        const int32_t failure = isnan(total) ? MF_NONFINITE : total == 0 ? MF_NO_ROWS : 0;
        CHECK((fits.status[at] & (MF_FAILED | MF_UNCONVERGED)) == failure);
        for (int64_t i = 0; !fits.status[at] && l1_ratio == 1 && i < outputs * p; i++) {
            double sd;
            const double slope = slope_of_loss(&table, targets, at / STEPS, coef,
                                               fits.intercept + at * outputs, i / p, i % p, &sd);
            CHECK(fabs(slope) <= penalty[at] * sd + 1e-8);
            CHECK(coef[i] == 0 || fabs(slope + copysign(penalty[at] * sd, coef[i])) < 1e-8);
        }
    }
}

void test_linear_regression(trial *t) { fit_path(t, 0); }
void test_binomial_regression(trial *t) { fit_path(t, 2); }
void test_multinomial_regression(trial *t) { fit_path(t, MOST_OUTPUTS); }
