#include "draws/draws.h"

static mf_error check_request(const mf_context *context, const draw_request *request,
                              const void *out, mf_isa *isa) {
    MF_TRY(mf_check_context(context, isa));
    MF_TRY(mf_check_extents(request->batch, request->rows, 1, 1));
    if (request->rows > INT32_MAX) return MF_TOO_LARGE;
    if (!request->replicates || !out) return MF_BAD_ARGUMENT;
    for (int64_t i = 0; request->strata && i < request->rows; i++)
        if (request->strata[i] < 0 || request->strata[i] >= request->rows) return MF_BAD_ARGUMENT;
    return MF_OK;
}

mf_error mf_random_bits(mf_context *context, uint32_t seed, uint32_t purpose, int64_t batch,
                        const uint32_t *replicates, int64_t words, uint32_t *bits) {
    const draw_request request = {seed, purpose, batch, replicates, words, NULL};
    mf_isa isa;
    MF_TRY(check_request(context, &request, bits, &isa));
    for (int64_t b = 0; b < batch; b++)
        MF_SELECT(isa, random_words, f64)(seed, purpose, replicates[b], words, bits + b * words);
    return MF_OK;
}

mf_error mf_random_normals(mf_context *context, uint32_t seed, uint32_t purpose, int64_t batch,
                           const uint32_t *replicates, int64_t count, double *normals) {
    const draw_request request = {seed, purpose, batch, replicates, count, NULL};
    mf_isa isa;
    MF_TRY(check_request(context, &request, normals, &isa));
    arena scratch = arena_open(context);
    uint32_t *bits = TAKE(&scratch, uint32_t, 1, count);
    MF_TRY(arena_close(&scratch));
    for (int64_t b = 0; b < batch; b++) {
        MF_SELECT(isa, random_words, f64)(seed, purpose, replicates[b], count, bits);
        MF_SELECT(isa, normals_of_words, f64)(bits, count, normals + b * count);
    }
    return MF_OK;
}

mf_error mf_bootstrap_counts(mf_context *context, uint32_t seed, uint32_t purpose, int64_t batch,
                             const uint32_t *replicates, int64_t rows, const int32_t *strata,
                             uint8_t *counts) {
    const draw_request request = {seed, purpose, batch, replicates, rows, strata};
    mf_isa isa;
    MF_TRY(check_request(context, &request, counts, &isa));
    return MF_SELECT(isa, bootstrap_counts, f64)(context, &request, counts);
}

mf_error mf_shuffled_ranks(mf_context *context, uint32_t seed, uint32_t purpose, int64_t batch,
                           const uint32_t *replicates, int64_t rows, const int32_t *strata,
                           int32_t *ranks) {
    const draw_request request = {seed, purpose, batch, replicates, rows, strata};
    mf_isa isa;
    MF_TRY(check_request(context, &request, ranks, &isa));
    return MF_SELECT(isa, shuffled_ranks, f64)(context, &request, ranks);
}
