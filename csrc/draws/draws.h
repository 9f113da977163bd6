#ifndef MF_DRAWS_H
#define MF_DRAWS_H

#include "core/call.h"

typedef struct {
    uint32_t seed, purpose;
    int64_t batch;
    const uint32_t *replicates;
    int64_t rows;
    const int32_t *strata;
} draw_request;

typedef void random_words_kernel(uint32_t seed, uint32_t purpose, uint32_t replicate, int64_t words,
                                 uint32_t *bits);
typedef void normals_kernel(const uint32_t *bits, int64_t count, double *normals);
typedef mf_error counts_kernel(mf_context *context, const draw_request *request, uint8_t *counts);
typedef mf_error ranks_kernel(mf_context *context, const draw_request *request, int32_t *ranks);

/* Other kernels draw through MF_SYMBOL_AT(random_words, 64). */
MF_DECLARE(random_words_kernel, random_words, f64);
MF_DECLARE(normals_kernel, normals_of_words, f64);
MF_DECLARE(counts_kernel, bootstrap_counts, f64);
MF_DECLARE(ranks_kernel, shuffled_ranks, f64);

#endif
