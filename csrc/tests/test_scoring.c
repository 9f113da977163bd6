#include "harness.h"
#include "manyfit.h"

enum { K = 3, WEIGHTINGS = 2 };

static double score_at(const mf_scores *s, int64_t b, int64_t i, int64_t k) {
    return s->values[b * s->batch_step + i * s->row_step + k * s->class_step];
}

static double share_by_pairs(const mf_scores *s, int64_t b, int64_t i, const uint8_t *counts) {
    const int32_t k = s->truth[i];
    double above = 0, rivals = 0;
    for (int64_t j = 0; j < s->rows; j++) {
        const double gap = score_at(s, b, j, k) - score_at(s, b, i, k);
        if (s->truth[j] != k) above += counts[j] * ((gap > 0) + (gap == 0) / 2.), rivals += counts[j];
    }
    return above / rivals;
}

void test_scoring(trial *t) {
    const int64_t B = t->size.batch, n = t->size.rows;
    const double *density = random_reals(t, B * n * K), *log_prior = filled(t, B * K, -1);
    int32_t *truth = NEW(INPUT, int32_t, n);
    uint8_t *counts = NEW(INPUT, uint8_t, WEIGHTINGS * B * n);
    for (int64_t i = 0; i < n; i++) truth[i] = (int32_t)(i % K);
    for (int64_t i = 0; i < WEIGHTINGS * B * n; i++) counts[i] = (uint8_t)(2 + uniform(t));
    int16_t *predicted = NEW(EXACT, int16_t, B * n);
    double *posterior = NEW(REAL, double, B * n * K), *losses = NEW(REAL, double, B * n);
    double *shares = NEW(LOCAL, double, WEIGHTINGS * B * n), *totals = NEW(REAL, double, n);

    const mf_scores given = {SIZE(B), SIZE(n), K, 0, NEEDED(density), n * K, K, 1, NULL};
    const mf_decision decision = {NULL, 0.4};
    CALL(mf_classify, NEEDED(&given), NEEDED(log_prior), NEEDED(&decision), NEEDED(predicted),
         posterior);
    const mf_scores found = {B, n, K, 0, posterior, n * K, 1, n, NEEDED(truth)};
    CALL(mf_posterior_losses, NEEDED(&found), 0, NEEDED(losses));
    CALL(mf_misranked, NEEDED(&found), WEIGHTINGS, NULL, counts, NEEDED(shares));
    CALL(mf_row_totals, B, n, NEEDED(losses), NULL, counts, NEEDED(totals));
    uint32_t *votes = NEW(EXACT, uint32_t, (K + 1) * n);
    CALL(mf_count_answers, B, n, K, predicted, NEEDED(counts), NEEDED(votes));

    for (int64_t i = 0; i < n; i++) {
        double total = 0;
        for (int64_t b = 0; b < B; b++) {
            double sum = 0;
            int best = 0;
            for (int k = 0; k < K; k++) {
                sum += exp(score_at(&given, b, i, k));
                best = score_at(&given, b, i, k) > score_at(&given, b, i, best) ? k : best;
            }
            const double loss = log(sum) - score_at(&given, b, i, truth[i]);
            CHECK(predicted[b * n + i] == (exp(score_at(&given, b, i, best)) < 0.4 * sum ? -1 : best));
            CHECK(near(losses[b * n + i], loss, 1e-13));
            total += counts[b * n + i] * loss;
            for (int64_t at = b * n; n > 1 && at < WEIGHTINGS * B * n; at += B * n)
                CHECK(near(shares[at + i], share_by_pairs(&found, b, i, counts + at), 1e-14));
        }
        CHECK(near(totals[i], total, 1e-12));
        uint32_t cast[K + 1] = {0};
        for (int64_t at = i; at < B * n; at += n) cast[(predicted[at] + K + 1) % (K + 1)] += counts[at];
        for (int k = 0; k <= K; k++) CHECK(votes[k * n + i] == cast[k]);
    }
}

/* Gaps that each replicate fills with its own medians, beside tables that were filled beforehand. */
void test_refit_options(trial *t) {
    mf_table table = random_table(t, K), gapped = table, columns = table;
    const int64_t B = table.batch, n = table.rows, p = table.columns;
    double *x = NEW(INPUT, double, n * p), *by_column = NEW(INPUT, double, n * p);
    int32_t *order = NEW(INPUT, int32_t, n * p);
    for (int64_t i = 0; i < n * p; i++) {
        x[i] = i % 11 == 5 ? NAN : table.x[i];
        by_column[i % p * n + i / p] = i / p + 1 < n ? (double)(i / p) : NAN;
        order[i] = (int32_t)(i % n);
    }
    gapped.x = x, columns.x = by_column;
    double *means = NEW(LOCAL, double, B * p), *medians = NEW(LOCAL, double, B * p);
    CALL(mf_known_centres, TABLE(&columns), NULL, NEEDED(means));
    CALL(mf_known_centres, &columns, order, medians);
    for (int64_t j = 0; B > 0 && n > 8 && j < p; j++) {
        double sum = 0, count = 0, below = 0, above = 0;
        for (int64_t i = 0; i + 1 < n; i++) {
            const double weight = table.weights[i], value = (double)i;
            sum += weight * value, count += weight;
            below += weight * (value < medians[j]), above += weight * (value > medians[j]);
        }
        CHECK(near(means[j], sum / count, 1e-13) && 2 * below <= count && 2 * above <= count);
    }

    const double *fills = random_reals(t, B * p), costs[K * K] = {0, 1, 2, 3, 0, 1, 2, 3, 0};
    double *stacked = NEW(INPUT, double, B * n * p);
    for (int64_t i = 0; i < B * n * p; i++)
        stacked[i] = isnan(x[i % (n * p)]) ? fills[i / (n * p) * p + i % p] : x[i % (n * p)];
    table.x = stacked, table.x_batched = 1;
    const mf_covariance_rule rule = {.ddof = 1, .regularise = 1, .standardize = 1};
    for (int diagonal = 0; diagonal < 2; diagonal++) {
        int16_t *predicted = NEW(LOCAL, int16_t, B * n);
        int32_t *status = NEW(LOCAL, int32_t, B);
        double *ours = NEW(LOCAL, double, B * n * K), *theirs = NEW(LOCAL, double, B * n * K);
        mf_refit_options options = {diagonal ? MF_SHRINK_FIXED : MF_SHRINK_LEDOIT_WOLF, diagonal,
                                    fills, NULL, {costs, 0.35}, ours, NULL};
        CALL(mf_refit_discriminants_with, &gapped, K, &rule, NULL, 0, NEEDED(&options), predicted,
             NULL, status);
        options.fills = NULL, options.log_posterior = theirs;
        int16_t *again = NEW(LOCAL, int16_t, B * n);
        int32_t *same = NEW(LOCAL, int32_t, B);
        CALL(mf_refit_discriminants_with, &table, K, &rule, NULL, 0, &options, again, NULL, same);
        for (int64_t i = 0; n > 8 * K && i < B * n * K; i++)
            CHECK(status[i / (n * K)] & MF_FAILED || near(exp(ours[i]), exp(theirs[i]), 1e-7));
        options.log_posterior = NULL;
        int16_t *screened = NEW(LOCAL, int16_t, B * n);
        int32_t *third = NEW(LOCAL, int32_t, B);
        mf_table shared = table;
        shared.x_batched = 0;
        CALL(mf_refit_discriminants_with, &shared, K, &rule, NULL, 0, &options, screened, NULL, third);
        CHECK(B == 0 || n <= 8 * K || !memcmp(screened, again, (size_t)n * sizeof *again));

        /* Absolute deviations about values below every cell only shift the columns. */
        double *low = NEW(INPUT, double, B * p), *shifted = NEW(LOCAL, double, B * n * K);
        for (int64_t i = 0; i < B * p; i++) low[i] = -100;
        options.fills = fills, options.absolute_about = low, options.log_posterior = shifted;
        int16_t *folded = NEW(LOCAL, int16_t, B * n);
        int32_t *last = NEW(LOCAL, int32_t, B);
        CALL(mf_refit_discriminants_with, &gapped, K, &rule, NULL, 0, &options, folded, NULL, last);
        for (int64_t i = 0; n > 8 * K && i < B * n * K; i++)
            CHECK(status[i / (n * K)] & MF_FAILED || near(exp(ours[i]), exp(shifted[i]), 1e-7));
    }
}
