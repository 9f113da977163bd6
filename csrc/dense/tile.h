/* The inner loop of a matrix product: a few rows by a few vectors, summed in registers. */
#ifndef MF_TILE_H
#define MF_TILE_H

#include "dense/dense.h"

enum { TILE_ROWS = MF_REGISTERS / 4, TILE_VECTORS = 3 };

/* sum[rows][vectors] += a[rows][k] b[k][vectors] */
INLINE void add_tile(int rows, int vectors, int64_t k, strided a, const real *b, int64_t ldb,
                     vec sum[TILE_ROWS][TILE_VECTORS]) {
    for (int64_t l = 0; l < k; l++) {
        vec right[TILE_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) right[v] = ((const vec *)(b + l * ldb))[v];
        UNROLLED for (int i = 0; i < rows; i++) {
            const real left = a.at[i * a.row_step + l * a.column_step];
            UNROLLED for (int v = 0; v < vectors; v++) sum[i][v] += left * right[v];
        }
    }
}

/* Whether the next tile of m rows should have this height, if no greater one should. One or two
 * rows cannot fill the pipeline, so ten rows go as five and five, and not as eight and two. */
INLINE bool is_next_height(int height, int64_t m) {
    if (height > 5 && height < TILE_ROWS) return false;
    return m == height || m >= height + (height > 3 ? 3 : 0);
}

#endif
