#include "dense/dense.h"

/* Rows of a whose sums with a vector's worth of b's rows fit in the registers. */
enum { ROOM = 3 * MF_REGISTERS / 4 / LANES, TILE_ROWS = ROOM < 3 ? ROOM : 3 };
enum { QUARTER = (LANES + 3) / 4 };

INLINE void tile(int rows, int columns, int64_t k, const real *a, int64_t lda, const real *const *b,
                 real *c, int64_t ldc) {
    vec sum[TILE_ROWS][LANES] = {0};
    for (int64_t l = 0; l < k; l += LANES) {
        vec left[TILE_ROWS];
        UNROLLED for (int i = 0; i < rows; i++) left[i] = *(const vec *)(a + i * lda + l);
        UNROLLED for (int j = 0; j < columns; j++) {
            const vec right = load_once(b[j] + l);
            UNROLLED for (int i = 0; i < rows; i++) sum[i][j] += left[i] * right;
        }
    }
    UNROLLED for (int i = 0; i < rows; i++) *(vec *)(c + i * ldc) += sum_each(sum[i]);
}

INLINE void strip(int columns, int64_t m, int64_t k, const real *a, int64_t lda,
                  const real *const *b, real *c, int64_t ldc) {
    int64_t i = 0;
    UNROLLED for (int height = TILE_ROWS; height > 0; height--)
        for (; i + height <= m; i += height)
            tile(height, columns, k, a + i * lda, lda, b, c + i * ldc, ldc);
}

void add_dot_products(int64_t m, int64_t n, int64_t k, const real *a, int64_t lda, const real *b,
                      int64_t ldb, real *c, int64_t ldc) {
    for (int64_t j = 0; j < n; j += LANES) {
        const real *rows[LANES];
        UNROLLED for (int at = 0; at < LANES; at++) rows[at] = b + smaller(j + at, n - 1) * ldb;
        /* The last strip is as many quarters of a vector as it needs. */
        UNROLLED for (int width = QUARTER; width <= LANES; width += QUARTER)
            if (round_up(smaller(n - j, LANES), QUARTER) == width)
                strip(width, m, k, a, lda, rows, c + j, ldc);
    }
}
