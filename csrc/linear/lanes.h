/* What the kernels with one replicate in each lane share. */
#ifndef MF_LINEAR_LANES_H
#define MF_LINEAR_LANES_H

#include "dense/dense.h"
#include "linear/linear.h"

/* Where row n of a packed lower triangle begins. */
INLINE int64_t triangle(int64_t n) { return n * (n + 1) / 2; }

/* Entry i of the k-th of some fixed starting vectors, which follow no pattern that data would. */
INLINE vec irregular(int64_t i, int64_t k) {
    return splat((real)((i + 7 * k + 31) * (i + k + 57) % 1009 - 504.3));
}

/* Each lane's own inner product. */
INLINE vec inner(int64_t size, const vec *a, const vec *b) {
    vec even = splat(0), odd = splat(0);
    for (int64_t m = 0; m + 1 < size; m += 2) even += a[m] * b[m], odd += a[m + 1] * b[m + 1];
    if (size % 2) even += a[size - 1] * b[size - 1];
    return even + odd;
}

#endif
