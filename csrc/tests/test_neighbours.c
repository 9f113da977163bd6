#include "harness.h"
#include "manyfit.h"

enum { K = 3, CANDIDATES = 2 };

static double squared_distance(int64_t p, const double *a, const double *b) {
    double sum = 0;
    for (int64_t j = 0; j < p; j++) sum += (a[j] - b[j]) * (a[j] - b[j]);
    return sum;
}

/* The first candidates are one neighbour, and the normal kernel of radius 2. */
static void check_query(const trial *t, const mf_table *table, int64_t b, const double *query,
                        const double *votes, const double *sums) {
    double density[K] = {0}, least = INFINITY;
    int32_t nearest = 0;
    for (int64_t i = 0; i < table->rows; i++) {
        const double weight = table->weights[b * table->rows + i];
        const double square =
            squared_distance(table->columns, query, table->x + i * table->columns);
        density[table->y[i]] += weight * exp(-square / 8);
        if (weight > 0 && square < least) least = square, nearest = table->y[i];
    }
    for (int k = 0; k < K; k++) {
        CHECK(near(sums[k], log(density[k]), 1e-10));
        CHECK(isfinite(votes[k]) ? k == nearest : k != nearest);
    }
}

static void search_with(trial *t, const mf_table *table, mf_search search, bool euclidean) {
    const int64_t batch = table->batch, queries = search.queries, each = CANDIDATES * K;
    /* Few of many rows are sifted out, and a large k is found by bisection. */
    const int32_t deepest = search.dimensions ? 100 : table->rows > 200 ? 2 : 7;
    int32_t *k = NEW(INPUT, int32_t, batch *CANDIDATES), *status = NEW(EXACT, int32_t, batch);
    for (int64_t i = 0; i < batch * CANDIDATES; i++) k[i] = i % CANDIDATES ? deepest : 1;
    const double *radius = filled(t, batch * CANDIDATES, 2);
    double *votes = NEW(REAL, double, batch * queries * each);
    double *sums = NEW(REAL, double, batch * queries * each);
    CALL(mf_kernel_sums, TABLE(table), NEEDED(&search),
         euclidean ? MF_KERNEL_NORMAL : MF_KERNEL_BIWEIGHT, CANDIDATES, NEEDED(radius),
         NEEDED(sums), NEEDED(status));
    const mf_table *given = TABLE(table);
    search.queries = SIZE(queries), search.x = NEEDED(search.x);
    CALL(mf_neighbour_votes, given, NEEDED(&search), CANDIDATES, NEEDED(k), NEEDED(votes),
         NEEDED(status));
    for (int64_t b = 0; b < batch; b++) {
        const double total = total_weight(table, b);
        CHECK(status[b] == (isnan(total) ? MF_NONFINITE : total == 0 ? MF_NO_ROWS : 0));
        for (int64_t q = 0, at = b * queries * each; q < queries; q++, at += each) {
            CHECK(!isnan(votes[at]) == !status[b]);
            if (euclidean && !status[b])
                check_query(t, table, b, search.x + q * table->columns, votes + at, sums + at);
        }
    }
}

void test_euclidean_neighbours(trial *t) {
    if (t->size.columns == 0) return;
    const mf_table table = random_table(t, K);
    const int64_t queries = (t->size.rows + t->size.columns) % 19;
    const double *x = random_reals(t, queries * table.columns);
    search_with(t, &table, (mf_search){.queries = queries, .x = x}, true);
}

static void leave_one_out(trial *t, int32_t metrics, int64_t dimensions) {
    if (t->size.columns == 0) return;
    const mf_table table = random_table(t, K);
    uint8_t *wanted = NEW(INPUT, uint8_t, table.batch *table.rows);
    for (int64_t i = 0; i < table.batch * table.rows; i++) wanted[i] = i % 4 != 1;
    const int64_t scales = table.batch * metrics * (dimensions ? dimensions : 1) * table.columns;
    const mf_search search = {.queries = table.rows,
                              .x = table.x,
                              .wanted = wanted,
                              .units = (const int32_t *)numbered(t, table.rows),
                              .metrics = metrics,
                              .dimensions = dimensions,
                              .whitener = random_reals(t, scales)};
    search_with(t, &table, search, false);
}

void test_scaled_neighbours(trial *t) { leave_one_out(t, 1, 0); }
void test_whitened_neighbours(trial *t) { leave_one_out(t, K, (t->size.columns + 1) / 2); }
