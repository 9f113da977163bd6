#include "dense/tile.h"

enum {
    DEPTH = 128,      /* a strip of b this deep stays in the first-level cache */
    BLOCK_ROWS = 192, /* and this many rows of a in the second */
};

INLINE void tile(int rows, int vectors, accumulation mode, int64_t k, strided a, const real *b,
                 int64_t ldb, real *c, int64_t ldc) {
    vec sum[TILE_ROWS][TILE_VECTORS] = {0};
    add_tile(rows, vectors, k, a, b, ldb, sum);
    const real sign = mode == SUBTRACT ? -1 : 1;
    UNROLLED for (int i = 0; i < rows; i++) {
        vec *out = (vec *)(c + i * ldc);
        UNROLLED for (int v = 0; v < vectors; v++) {
            if (mode == SET) out[v] = sum[i][v];
            else out[v] += sign * sum[i][v];
        }
    }
}

INLINE void strip(int vectors, accumulation mode, int64_t m, int64_t k, strided a, const real *b,
                  int64_t ldb, real *c, int64_t ldc) {
    UNROLLED for (int rows = TILE_ROWS; rows > 0; rows--)
        for (; is_next_height(rows, m); m -= rows, a.at += rows * a.row_step, c += rows * ldc)
            tile(rows, vectors, mode, k, a, b, ldb, c, ldc);
}

/* A function for each width, with a unit stride spelled out, keeps every address in a register. */
#define STRIP(name, vectors)                                                                     \
    static __attribute__((noinline)) void name(accumulation mode, int64_t m, int64_t k,          \
                                               const strided *a, const real *b, int64_t ldb,     \
                                               real *c, int64_t ldc) {                           \
        const strided unit = transposed(a->at, a->column_step);                                  \
        if (a->row_step == 1) strip(vectors, mode, m, k, unit, b, ldb, c, ldc);                  \
        else strip(vectors, mode, m, k, *a, b, ldb, c, ldc);                                     \
    }
STRIP(strip_of_one, 1)
STRIP(strip_of_two, 2)
STRIP(strip_of_three, 3)

static void block(accumulation mode, bool upper, int64_t first_row, int64_t m, int64_t n, int64_t k,
                  strided a, const real *b, int64_t ldb, real *c, int64_t ldc) {
    for (int64_t j = upper ? first_row / LANES * LANES : 0; j < n;) {
        const int64_t left = (n - j + LANES - 1) / LANES;
        /* Four vectors go as two and two, since a strip of one cannot fill the pipeline. */
        const int64_t vectors = left == 4 ? 2 : smaller(left, TILE_VECTORS);
        const int64_t rows = upper ? smaller(m, j + vectors * LANES - first_row) : m;
        if (vectors == 3) strip_of_three(mode, rows, k, &a, b + j, ldb, c + j, ldc);
        else if (vectors == 2) strip_of_two(mode, rows, k, &a, b + j, ldb, c + j, ldc);
        else strip_of_one(mode, rows, k, &a, b + j, ldb, c + j, ldc);
        j += vectors * LANES;
    }
}

static void blocked(accumulation mode, bool upper, int64_t m, int64_t n, int64_t k, strided a,
                    const real *b, int64_t ldb, real *c, int64_t ldc) {
    /* A single row of tiles reads b once, so blocking the depth would gain nothing. */
    const int64_t depth = m <= TILE_ROWS || k < DEPTH * 3 / 2 ? larger(k, 1) : DEPTH;
    for (int64_t l = 0; l < k || (l == 0 && mode == SET); l += depth)
        for (int64_t i = 0; i < m; i += BLOCK_ROWS) {
            strided part = a;
            part.at += i * a.row_step + l * a.column_step;
            block(mode == SET && l > 0 ? ADD : mode, upper, i, smaller(m - i, BLOCK_ROWS), n,
                  smaller(k - l, depth), part, b + l * ldb, ldb, c + i * ldc, ldc);
        }
}

void product(accumulation mode, int64_t m, int64_t n, int64_t k, strided a, const real *b,
             int64_t ldb, real *c, int64_t ldc) {
    blocked(mode, false, m, n, k, a, b, ldb, c, ldc);
}

void product_upper(accumulation mode, int64_t m, int64_t n, int64_t k, strided a, const real *b,
                   int64_t ldb, real *c, int64_t ldc) {
    blocked(mode, true, m, n, k, a, b, ldb, c, ldc);
}
