/* Scores are worked on in blocks of [K][BLOCK], with the rows of one replicate along the vectors. */
#ifndef MF_SCORING_BLOCK_H
#define MF_SCORING_BLOCK_H

#include "core/simd.h"
#include "scoring/kernels.h"

#define decide_block MF_SYMBOL(decide_block)

enum { BLOCK = 72 }; /* whole tiles of a product on every instruction set */

/* Copies up to BLOCK values. A whole block is copied inline, since its size is a constant. */
#define COPY_ROWS(to, from, rows) \
    ((rows) == BLOCK ? memcpy(to, from, BLOCK * sizeof *(to)) \
                     : memcpy(to, from, (size_t)(rows) * sizeof *(to)))

/* Replicate b's scores of the rows from `top` on. The last vector is filled up with zeros. */
INLINE void load_block(const mf_scores *scores, int64_t b, int64_t top, int64_t rows,
                       double *block) {
    const int64_t step = scores->row_step;
    const double *from = scores->values + b * scores->batch_step + top * step;
    for (int64_t k = 0; k < scores->classes; k++, from += scores->class_step, block += BLOCK) {
        *(vec *)(block + padded(rows) - LANES) = splat(0);
        if (step == 1) COPY_ROWS(block, from, rows);
        for (int64_t r = 0; step != 1 && r < rows; r++) block[r] = from[r * step];
    }
}

/* Writes the answers [BLOCK]. `block` is [2 * K][BLOCK], and its first half holds log densities.
 * With `posteriors` they become log posteriors, and otherwise they are spoilt. */
void decide_block(const mf_decision *decision, int64_t classes, const double *log_prior,
                  int64_t prior_step, int64_t rows, bool posteriors, double *block,
                  int16_t *answers);

#endif
