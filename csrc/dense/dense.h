/* Dense linear algebra on one problem: matrix products and a Cholesky factorisation.
 * Matrices are row-major. Rows are read and written in whole vectors, so every row that is not
 * broadcast needs room for padded(columns) values. Only `add_dot_products` sums that padding.
 */
#ifndef MF_DENSE_H
#define MF_DENSE_H

#include "core/simd.h"

#define product MF_SYMBOL(product)
#define product_upper MF_SYMBOL(product_upper)
#define add_dot_products MF_SYMBOL(add_dot_products)
#define cholesky MF_SYMBOL(cholesky)
#define solve_upper MF_SYMBOL(solve_upper)
#define solve_upper_transposed MF_SYMBOL(solve_upper_transposed)
#define invert_upper_transposed MF_SYMBOL(invert_upper_transposed)

/* The left factor of a product is broadcast, so it needs no padding and may have any strides. */
typedef struct {
    const real *at;
    int64_t row_step, column_step;
} strided;

INLINE strided by_rows(const real *a, int64_t lda) { return (strided){a, lda, 1}; }
INLINE strided transposed(const real *a, int64_t lda) { return (strided){a, 1, lda}; }

typedef enum { SET, ADD, SUBTRACT } accumulation;

/* c[m][n] =, += or -= a[m][k] b[k][n]. */
void product(accumulation mode, int64_t m, int64_t n, int64_t k, strided a, const real *b,
             int64_t ldb, real *c, int64_t ldc);

/* The same where only c[i][j] with j >= i is wanted. Entries left of those may change. */
void product_upper(accumulation mode, int64_t m, int64_t n, int64_t k, strided a, const real *b,
                   int64_t ldb, real *c, int64_t ldc);

/* c[m][n] += a[m][k] b[n][k]', with vectors along k, which must be a multiple of LANES. */
void add_dot_products(int64_t m, int64_t n, int64_t k, const real *a, int64_t lda, const real *b,
                      int64_t ldb, real *c, int64_t ldc);

/* Overwrite the upper triangle of a[n][n] with U, where a = U'U, and return its rank. A pivot that
 * is NaN or not above `least_pivot` is skipped: its row of U is zeroed. Columns n .. columns - 1
 * hold right-hand sides b, and become U'^-1 b. Entries left of the diagonal may change. */
int64_t cholesky(int64_t n, int64_t columns, real *a, int64_t lda, real least_pivot);

/* Overwrite x[n] with U^-1 x, or U'^-1 x. Skipped rows give zeros. x needs no padding. */
void solve_upper(int64_t n, const real *u, int64_t ldu, real *x);
void solve_upper_transposed(int64_t n, const real *u, int64_t ldu, real *x);

/* Write the lower triangular U'^-1 to all of inverse[n][padded(n)]. Skipped rows give zeros. */
void invert_upper_transposed(int64_t n, const real *u, int64_t ldu, real *inverse, int64_t ldi);

/* A leading dimension for n columns whose rows do not all fall into the same cache sets. */
INLINE int64_t leading_dimension(int64_t n) {
    const int64_t ld = padded(n);
    return ld * (int64_t)sizeof(real) % 256 == 0 ? ld + 64 / (int64_t)sizeof(real) : ld;
}

#endif
