/* Scores are worked on in blocks of [K][BLOCK], with one replicate's rows along the vectors. */
#ifndef MF_SCORING_BLOCK_H
#define MF_SCORING_BLOCK_H

#include "core/simd.h"
#include "scoring/kernels.h"

#define decide_block MF_SYMBOL(decide_block)

enum { BLOCK = 72 }; /* whole tiles of a product on every instruction set */

/* Copies a few values inline, where memcpy would take longer to start than to finish. */
INLINE void copy_bytes(char *restrict to, const char *restrict from, int64_t bytes) {
    int64_t at = 0;
    for (; at + MF_VEC_BYTES <= bytes; at += MF_VEC_BYTES) {
        memcpy(to + at, from + at, MF_VEC_BYTES);
        __asm__(""); /* This keeps the compiler from turning the loop back into a call. */
    }
    const int64_t last = bytes - MF_VEC_BYTES;
    if (last >= 0) memcpy(to + last, from + last, MF_VEC_BYTES);
    else memcpy(to, from, (size_t)bytes);
}
#define COPY_ROWS(to, from, rows) \
    copy_bytes((char *)(to), (const char *)(from), (rows) * (int64_t)sizeof *(to))

/* Compilers widen integers a piece at a time, where AVX-512 has one instruction. */
INLINE mask load_labels(const int32_t *from) {
#if defined(X86) && MF_VEC_BYTES == 64
    return (mask)_mm512_cvtepi32_epi64(_mm256_loadu_si256((const void *)from));
#else
    mask labels;
    UNROLLED for (int i = 0; i < LANES; i++) labels[i] = from[i];
    return labels;
#endif
}

INLINE vec load_counts(const uint8_t *from) {
#if defined(X86) && MF_VEC_BYTES == 64
    return _mm512_cvtepi64_pd(_mm512_cvtepu8_epi64(_mm_loadl_epi64((const void *)from)));
#elif defined(X86) && MF_VEC_BYTES == 32
    int32_t four;
    memcpy(&four, from, sizeof four);
    return _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(four)));
#else
    vec counts;
    UNROLLED for (int i = 0; i < LANES; i++) counts[i] = from[i];
    return counts;
#endif
}

/* A batch's scores outgrow the cache, and are visited in pieces too short for a processor to
 * foresee. This asks for those that lie `ahead` values further on, which need not exist. */
INLINE void prefetch_rows(const double *from, int64_t ahead, int64_t rows) {
    for (int64_t r = 0; r < rows; r += 8)
        __builtin_prefetch((const void *)((uintptr_t)from + 8 * (uintptr_t)(ahead + r)), 0, 2);
}

/* The same rows of the next replicate, or in a tall table some later rows of this one. */
INLINE int64_t look_ahead(int64_t rows, int64_t batch_step) {
    return rows > 32 * BLOCK ? 4 * BLOCK : batch_step;
}

/* Replicate b's scores of the rows from `top` on. The last vector is filled up with zeros. */
INLINE void load_block(const mf_scores *scores, int64_t b, int64_t top, int64_t rows,
                       double *block) {
    const int64_t step = scores->row_step;
    const double *from = scores->values + b * scores->batch_step + top * step;
    for (int64_t k = 0; k < scores->classes; k++, from += scores->class_step, block += BLOCK) {
        *(vec *)(block + padded(rows) - LANES) = splat(0);
        if (step == 1) COPY_ROWS(block, from, rows);
        if (step == 1) prefetch_rows(from, look_ahead(scores->rows, scores->batch_step), rows);
        for (int64_t r = 0; step != 1 && r < rows; r++) block[r] = from[r * step];
    }
}

/* The reverse for one class, into the output of a batch with `each` values for a replicate. */
INLINE void store_rows(double *to, const double *from, int64_t rows, int64_t n, int64_t each) {
    COPY_ROWS(to, from, rows);
    prefetch_rows(to, look_ahead(n, each), rows);
}

/* Writes the answers [BLOCK]. `block` is [2 * K][BLOCK], and its first half holds log densities.
 * With `posteriors` they become log posteriors, and otherwise they are spoilt. */
void decide_block(const mf_decision *decision, int64_t classes, const double *log_prior,
                  int64_t prior_step, int64_t rows, bool posteriors, double *block,
                  int16_t *answers);

#endif
