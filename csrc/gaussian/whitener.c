/* Whitens one large covariance with the dense kernels. It is apart from the rule that calls it,
 * since the rule's one-replicate build has vectors of one lane and these need full ones. */
#include "dense/dense.h"
#include "gaussian/stages.h"

void whiten_one(int64_t p, double *matrix, double *dense) {
    const int64_t ld = leading_dimension(p);
    double *inverse = dense + p * ld;
    for (int64_t i = 0; i < p; i++) {
        memset(dense + i * ld, 0, (size_t)ld * sizeof(double));
        for (int64_t j = 0; j <= i; j++) dense[j * ld + i] = matrix[i * p + j];
    }
    cholesky(p, p, dense, ld, LEAST_PIVOT);
    invert_upper_transposed(p, dense, ld, inverse, ld);
    for (int64_t i = 0; i < p; i++)
        memcpy(matrix + i * p, inverse + i * ld, (size_t)(i + 1) * sizeof(double));
}
