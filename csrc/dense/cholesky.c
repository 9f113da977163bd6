/* Left-looking: a product updates a panel of rows, then the panel is solved in registers. */
#include "dense/dense.h"

enum {
    PANEL = 8,
    SLAB = 96, /* past this order, most of the update is done for a slab of panels at once */
};

/* A panel's diagonal block of U, with the reciprocals of the diagonal: zero where skipped. */
typedef struct {
    real u[PANEL][PANEL], reciprocal[PANEL];
} corner;

/* Overwrite columns [from, to) of the panel's rows with U'^-1 times them. */
INLINE void solve_rows(int rows, const corner *block, real *a, int64_t lda, int64_t from,
                       int64_t to) {
    for (int64_t j = from; j < to; j += LANES) {
        vec row[PANEL];
        UNROLLED for (int i = 0; i < PANEL; i++) {
            if (i >= rows) break;
            row[i] = *(vec *)(a + i * lda + j);
            UNROLLED for (int l = 0; l < i; l++) row[i] -= block->u[l][i] * row[l];
            row[i] *= block->reciprocal[i];
            *(vec *)(a + i * lda + j) = row[i];
        }
    }
}

static void solve_panel(int rows, const corner *block, real *a, int64_t lda, int64_t from,
                        int64_t to) {
    if (rows == PANEL) solve_rows(PANEL, block, a, lda, from, to);
    else solve_rows(rows, block, a, lda, from, to);
}

static int factor_corner(int rows, const real *a, int64_t lda, real least_pivot, corner *block) {
    real rest[PANEL][PANEL];
    UNROLLED for (int i = 0; i < PANEL; i++)
        UNROLLED for (int j = i; j < PANEL; j++) rest[i][j] = j < rows ? a[i * lda + j] : 0;
    int rank = 0;
    UNROLLED for (int i = 0; i < PANEL; i++) {
        const bool kept = i < rows && rest[i][i] > least_pivot;
        /* The next pivot waits only for the division, not for the square root. */
        const real inverse = kept ? 1 / rest[i][i] : 0;
        rank += kept;
        block->reciprocal[i] = real_sqrt(inverse);
        UNROLLED for (int j = i + 1; j < PANEL; j++) {
            block->u[i][j] = rest[i][j] * block->reciprocal[i];
            UNROLLED for (int l = j; l < PANEL; l++)
                rest[j][l] -= rest[i][j] * rest[i][l] * inverse;
        }
    }
    return rank;
}

int64_t cholesky(int64_t n, int64_t columns, real *a, int64_t lda, real least_pivot) {
    int64_t rank = 0;
    const int64_t slab = n > 3 * SLAB ? SLAB : n;
    for (int64_t top = 0; top < n; top += slab) {
        const int64_t bottom = smaller(top + slab, n);
        product_upper(SUBTRACT, bottom - top, columns - top, top, transposed(a + top, lda), a + top,
                      lda, a + top * lda + top, lda);
        for (int64_t i = top; i < bottom; i += PANEL) {
            const int rows = (int)smaller(n - i, PANEL);
            const int64_t from = i / LANES * LANES;
            real *panel = a + i * lda;
            /* Whatever lies left of the diagonal rides along in the vectors: keep it tame. */
            for (int r = 0; r < rows; r++)
                for (int64_t j = from; j < i + r; j++) panel[r * lda + j] = 0;
            product(SUBTRACT, rows, columns - from, i - top, transposed(a + top * lda + i, lda),
                    a + top * lda + from, lda, panel + from, lda);
            corner block;
            rank += factor_corner(rows, panel + i, lda, least_pivot, &block);
            solve_panel(rows, &block, panel, lda, from, columns);
        }
    }
    return rank;
}

/* Solve `rows` rows from `top`. What follows them is solved, and fills whole vectors. */
INLINE void solve_back(int rows, int64_t top, int64_t n, const real *u, int64_t ldu, real *x) {
    u += top * ldu + top, x += top;
    vec known[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) known[i] = splat(0);
    for (int64_t j = n - top - LANES; j >= rows; j -= LANES)
        UNROLLED for (int i = 0; i < LANES; i++)
            if (i < rows) known[i] += *(const vec *)(u + i * ldu + j) * *(const vec *)(x + j);
    const vec sums = sum_each(known);
    real solved[LANES] = {0};
    UNROLLED for (int i = LANES - 1; i >= 0; i--) {
        if (i >= rows) continue;
        const real *row = u + i * ldu;
        real rest = x[i] - sums[i];
        UNROLLED for (int j = LANES - 1; j > i; j--)
            if (j < rows) rest -= row[j] * solved[j];
        x[i] = solved[i] = rest * (row[i] > 0 ? 1 / row[i] : 0);
    }
}

void solve_upper(int64_t n, const real *u, int64_t ldu, real *x) {
    for (int64_t left = n; left >= LANES; left -= LANES)
        solve_back(LANES, left - LANES, n, u, ldu, x);
    solve_back((int)(n % LANES), 0, n, u, ldu, x);
}

/* Solve `rows` rows from `top`, and take them out of the rest, which fills whole vectors. */
INLINE void solve_forward(int rows, int64_t top, int64_t n, const real *u, int64_t ldu, real *x) {
    u += top * ldu + top, x += top;
    real solved[LANES] = {0};
    UNROLLED for (int i = 0; i < LANES; i++) {
        if (i >= rows) break;
        real rest = x[i];
        UNROLLED for (int l = 0; l < i; l++) rest -= u[l * ldu + i] * solved[l];
        x[i] = solved[i] = u[i * ldu + i] > 0 ? rest * (1 / u[i * ldu + i]) : 0;
    }
    for (int64_t j = rows; j < n - top; j += LANES) {
        vec rest = *(vec *)(x + j);
        UNROLLED for (int i = 0; i < LANES; i++)
            if (i < rows) rest -= solved[i] * *(const vec *)(u + i * ldu + j);
        *(vec *)(x + j) = rest;
    }
}

void solve_upper_transposed(int64_t n, const real *u, int64_t ldu, real *x) {
    solve_forward((int)(n % LANES), 0, n, u, ldu, x);
    for (int64_t top = n % LANES; top < n; top += LANES) solve_forward(LANES, top, n, u, ldu, x);
}

void invert_upper_transposed(int64_t n, const real *u, int64_t ldu, real *inverse, int64_t ldi) {
    enum { STRIP = 6 * LANES };
    for (int64_t i = 0; i < n; i++) {
        memset(inverse + i * ldi, 0, (size_t)padded(n) * sizeof(real));
        inverse[i * ldi + i] = 1;
    }
    /* A strip of columns is zero above its diagonal, so its work starts there. */
    for (int64_t j = 0; j < n; j += STRIP) {
        const int64_t to = smaller(j + STRIP, n);
        for (int64_t i = j; i < n; i += PANEL) {
            const int rows = (int)smaller(n - i, PANEL);
            real *panel = inverse + i * ldi;
            product(SUBTRACT, rows, to - j, i - j, transposed(u + j * ldu + i, ldu),
                    inverse + j * ldi + j, ldi, panel + j, ldi);
            corner block;
            for (int r = 0; r < rows; r++) {
                const real *row = u + (i + r) * ldu + i;
                block.reciprocal[r] = row[r] > 0 ? 1 / row[r] : 0;
                for (int c = r + 1; c < rows; c++) block.u[r][c] = row[c];
            }
            solve_panel(rows, &block, panel, ldi, j, to);
        }
    }
}
