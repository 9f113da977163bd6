#include "harness.h"
#include "manyfit.h"

enum { K = 3, TABLES = 2, SETS = 2 };

/* The first table's first set of queries is its own rows, which real refits also answer. */
static void check_against_refits(trial *t, const mf_labellings *in, const mf_linear_rule *rule,
                                 const mf_relabelled *found) {
    const int64_t L = in->labellings, n = in->rows;
    const mf_table table = {L, n, in->columns, K, 0, 1, in->queries, in->y, NULL, NULL};
    const mf_covariance_rule same = {.ddof = 1, .regularise = 1, .standardize = 1,
                                     .shrinkage = filled(t, L, rule->shrinkage)};
    int16_t *predicted = NEW(LOCAL, int16_t, L * n);
    int32_t *status = NEW(LOCAL, int32_t, L);
    double *scores = NEW(LOCAL, double, L * n * K);
    CALL(mf_refit_discriminants, &table, 1, &same, rule->priors, 0, predicted, scores, status);
    for (int64_t l = 0; l < L; l++) {
        if (found->status[l] & MF_FAILED) continue;
        int32_t confusion[K][K + 1] = {{0}};
        for (int64_t at = l * n; at < (l + 1) * n; at++) {
            const double *ours = found->log_posterior + at * K, *theirs = scores + at * K;
            for (int k = 1; k < K; k++) CHECK(near(ours[k] - ours[0], theirs[k] - theirs[0], 1e-7));
            confusion[in->y[at]][predicted[at]]++;
        }
        CHECK(!memcmp(confusion, found->confusion + l * K * (K + 1), sizeof confusion));
    }
}

void test_relabelling(trial *t) {
    const int64_t L = t->size.batch, n = t->size.rows, p = t->size.columns;
    const double *x = random_reals(t, TABLES * n * p);
    int32_t *y = NEW(INPUT, int32_t, L * n);
    for (int64_t at = 0; at < L * n; at++)
        y[at] = at % n < K ? (int32_t)(at % n) : (int32_t)((uniform(t) + 1) * 1.49);
    const double *priors = filled(t, K, 1. / K);
    for (int estimator = MF_SHRINK_OAS; estimator >= MF_SHRINK_FIXED; estimator--) {
        const mf_linear_rule rule = {(mf_shrinkage)estimator, 0.3, 1, 1, 1, priors, NULL, 0};
        const int64_t answers = TABLES * SETS * L;
        int32_t *confusion = NEW(LOCAL, int32_t, answers * K * (K + 1));
        int32_t *status = NEW(LOCAL, int32_t, TABLES * L);
        double *misranked = NEW(LOCAL, double, answers * K);
        double *posteriors = NEW(estimator ? LOCAL : REAL, double, answers * n * K);
        const mf_labellings in = {TABLES, SIZE(n), SIZE(p), SIZE(L), SETS, n, K, 0,
                                  NEEDED(x), NEEDED(y), NEEDED(x), NEEDED(y)};
        const mf_relabelled found = {NEEDED(confusion), misranked, L, posteriors, NEEDED(status)};
        CALL(mf_relabel_discriminants, NEEDED(&in), NEEDED(&rule), NEEDED(&found));
        if (estimator != MF_SHRINK_FIXED) continue;
        for (int64_t at = 0; at < TABLES * L; at++) CHECK(!status[at] == (n > K && p > 0));
        if (n > K && p > 0) check_against_refits(t, &in, &rule, &found);
    }
}
