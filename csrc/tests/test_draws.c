#include "harness.h"

void test_library_facts(trial *t) {
    CHECK(strcmp(mf_version(), MF_VERSION) == 0);
    for (mf_error error = MF_OK; error <= MF_CANCELLED; error++)
        CHECK(strcmp(mf_error_string(error), mf_error_string((mf_error)99)) != 0);
    CHECK(mf_isa_supported(MF_ISA_BASELINE) && !mf_isa_supported((mf_isa)99));
    uint32_t word = 0;
    for (mf_isa isa = MF_ISA_BEST; isa <= MF_ISA_AVX512 + 1; isa++)
        CHECK(mf_random_bits(&(mf_context){.isa = isa}, 0, 0, 1, &(uint32_t){0}, 1, &word) ==
              (mf_isa_supported(isa) ? MF_OK : MF_UNSUPPORTED_ISA));
}

void test_random_bits(trial *t) {
    const int64_t batch = t->size.batch, words = t->size.rows;
    const uint32_t *replicates = numbered(t, batch);
    uint32_t *bits = NEW(EXACT, uint32_t, batch *words);
    CALL(mf_random_bits, 0, 0, SIZE(batch), NEEDED(replicates), SIZE(words), NEEDED(bits));
    /* The known answer of Threefry-2x32-20 for a key and a counter of zeros. */
    if (batch > 0 && words > 1) CHECK(bits[0] == 0x6b200159 && bits[1] == 0x99ba4efe);
}

void test_random_normals(trial *t) {
    const int64_t batch = t->size.batch, count = t->size.rows;
    const uint32_t *replicates = numbered(t, batch);
    double *normals = NEW(REAL, double, batch *count);
    CALL(mf_random_normals, 0, 0, SIZE(batch), NEEDED(replicates), SIZE(count), NEEDED(normals));
    if (batch > 0 && count > 0)
        CHECK(near(erfc(-normals[0] / sqrt(2)) / 2, (0x6b200159 + 0.5) / 0x1p32, 1e-14));
}

void test_stratified_draws(trial *t) {
    const int64_t batch = t->size.batch, rows = t->size.rows;
    const uint32_t *replicates = numbered(t, batch);
    int32_t *strata = NEW(INPUT, int32_t, rows), *ranks = NEW(EXACT, int32_t, batch *rows);
    uint8_t *counts = NEW(EXACT, uint8_t, batch *rows), *plain = NEW(EXACT, uint8_t, batch *rows);
    for (int64_t i = 0; i < rows; i++) strata[i] = i % 2;
    CALL(mf_bootstrap_counts, 1, MF_FOR_RESAMPLE, SIZE(batch), NEEDED(replicates), SIZE(rows),
         strata, NEEDED(counts));
    CALL(mf_bootstrap_counts, 1, MF_FOR_RESAMPLE, batch, replicates, rows, NULL, plain);
    CALL(mf_shuffled_ranks, 1, MF_FOR_SPLIT, SIZE(batch), NEEDED(replicates), SIZE(rows), strata,
         NEEDED(ranks));
    for (int64_t first = 0; first < batch * rows; first += rows) {
        int64_t drawn[2] = {0}, all = 0, rank_sum = 0;
        for (int64_t i = 0; i < rows; i++) {
            drawn[strata[i]] += counts[first + i];
            all += plain[first + i];
            rank_sum += ranks[first + i];
            CHECK((ranks[first + i] >= (rows + 1) / 2) == strata[i]);
        }
        CHECK(drawn[0] == (rows + 1) / 2 && drawn[1] == rows / 2 && all == rows);
        CHECK(rank_sum == rows * (rows - 1) / 2);
    }
    if (rows == 0) return;
    strata[rows - 1] = (int32_t)rows;
    EXPECT(MF_BAD_ARGUMENT, mf_shuffled_ranks, 1, 0, batch, replicates, rows, strata, ranks);
}
