/* Leading eigenvectors of symmetric matrices, one in each lane: Householder's reduction to a
 * tridiagonal matrix, bisection for the values, and inverse iteration for the vectors. */
#include <float.h>

#include "linear/lanes.h"

enum { BISECTIONS = 54, TOGETHER = 5, INVERSE_STEPS = 3 };

/* The matrices are scaled to a norm of at most 1, and these are relative to that. */
static const double TINY_PIVOT = DBL_EPSILON / 16, NEGLIGIBLE_SQUARE = 1e-60;

typedef struct {
    int64_t order, count;
    vec *lower; /* the lower triangle, row after row; then each row holds its reflection */
    vec *diagonal, *beside, *squares; /* beside[i] joins i - 1 and i */
    vec *values, *vectors;
    vec *work[5];
} lanes;

INLINE vec *row_of(const lanes *t, int64_t i) { return t->lower + triangle(i); }

/* Returns a bound on each norm. It is NaN for a matrix that is not finite, which becomes zero. */
static vec read_matrices(const lanes *t, const double *matrices, int64_t present) {
    const int64_t n = t->order, size = triangle(n);
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j <= i; j += LANES) {
            vec square[LANES] = {0};
            UNROLLED for (int lane = 0; lane < LANES; lane++) {
                const double *from = matrices + (smaller(lane, present - 1) * n + i) * n + j;
                if (i * n + j + LANES <= n * n) square[lane] = *(const vec *)from;
                else memcpy(square + lane, from, (size_t)(n * n - i * n - j) * sizeof(double));
            }
            store_transposed(square, (double *)(row_of(t, i) + j), LANES);
        }
    vec largest = splat(0), poison = splat(0), sum = splat(0);
    for (int64_t i = 0; i < size; i++)
        largest = vec_max(vec_abs(t->lower[i]), largest), poison += 0 * t->lower[i];
    const mask is_usable = largest + poison >= DBL_MIN;
    const vec inverse = 1 / largest;
    for (int64_t i = 0; i < size; i++)
        sum += (t->lower[i] * inverse) * (t->lower[i] * inverse);
    const vec factor = inverse / vec_sqrt(2 * sum);
    for (int64_t i = 0; i < size; i++)
        t->lower[i] = choose(is_usable, t->lower[i] * factor, splat(0));
    return choose(is_usable, 1 / factor, poison);
}

/* Clear each row from the last by I - u u', where u has a squared length of 2 or 0. */
static void reduce(const lanes *t) {
    vec *restrict image = t->work[0];
    for (int64_t i = t->order - 1; i > 0; i--) {
        vec *restrict u = row_of(t, i);
        const vec square = inner(i, u, u), length = vec_sqrt(square);
        const vec beside = choose(u[i - 1] < 0, length, -length);
        const vec factor = choose(square > NEGLIGIBLE_SQUARE,
                                  1 / vec_sqrt(square - beside * u[i - 1]), splat(0));
        t->diagonal[i] = u[i], t->beside[i] = beside, t->squares[i] = square;
        u[i - 1] -= beside;
        for (int64_t j = 0; j < i; j++) u[j] *= factor;
        for (int64_t j = 0; j < i; j++) {
            const vec *row = row_of(t, j), own = u[j];
            vec sums[2] = {row[j] * own};
            int64_t m = 0;
            for (; m + 1 < j; m += 2)
                UNROLLED for (int r = 0; r < 2; r++)
                    sums[r] += row[m + r] * u[m + r], image[m + r] += row[m + r] * own;
            if (m < j) sums[0] += row[m] * u[m], image[m] += row[m] * own;
            image[j] = sums[0] + sums[1];
        }
        const vec half = inner(i, u, image) / 2;
        for (int64_t j = 0; j < i; j++) {
            vec *restrict row = row_of(t, j);
            const vec own = u[j], moved = image[j] -= half * own;
            for (int64_t m = 0; m <= j; m++) row[m] = row[m] - own * image[m] - moved * u[m];
        }
    }
    t->diagonal[0] = t->lower[0], t->beside[0] = t->squares[0] = t->beside[t->order] = splat(0);
}

INLINE vec off_zero(vec pivot) {
    return choose(vec_abs(pivot) < TINY_PIVOT, splat(TINY_PIVOT), pivot);
}

/* The positive pivots of T - x I count the eigenvalues above x. Several searches run at once,
 * since each waits for its divisions. */
static void bisect(const lanes *t, int64_t first) {
    vec middle[TOGETHER] = {0};
    double reach = 0.5;
    for (int round = 0; round < BISECTIONS; round++, reach /= 2) {
        vec pivot[TOGETHER], above[TOGETHER] = {0};
        UNROLLED for (int k = 0; k < TOGETHER; k++) pivot[k] = splat(1);
        for (int64_t i = 0; i < t->order; i++)
            UNROLLED for (int k = 0; k < TOGETHER; k++) {
                pivot[k] = off_zero(t->diagonal[i] - middle[k] - t->squares[i] / pivot[k]);
                above[k] += choose(pivot[k] > 0, splat(1), splat(0));
            }
        UNROLLED for (int k = 0; k < TOGETHER; k++)
            middle[k] += choose(above[k] > (double)(first + k), splat(reach), splat(-reach));
    }
    UNROLLED for (int k = 0; k < TOGETHER; k++) t->values[first + k] = middle[k];
}

/* Gaussian elimination of T - value I with exchanges of rows, then solves that are each made
 * orthogonal to the earlier vectors, which separates the vectors of equal values. */
static void iterate_inverse(const lanes *t, int64_t k) {
    const int64_t n = t->order;
    vec *inverse = t->work[0], *second = t->work[1], *third = t->work[2], *factor = t->work[3];
    vec *x = t->vectors + k * n, head = t->diagonal[0] - t->values[k], next = t->beside[1];
    mask *swaps = (mask *)t->work[4];
    for (int64_t i = 0; i + 1 < n; i++) {
        const vec below = t->beside[i + 1], own = t->diagonal[i + 1] - t->values[k];
        const mask swap = swaps[i] = vec_abs(below) > vec_abs(head);
        inverse[i] = 1 / off_zero(choose(swap, below, head));
        factor[i] = choose(swap, head, below) * inverse[i];
        second[i] = choose(swap, own, next), third[i] = choose(swap, t->beside[i + 2], splat(0));
        head = choose(swap, next, own) - factor[i] * second[i];
        next = choose(swap, splat(0), t->beside[i + 2]) - factor[i] * third[i];
    }
    inverse[n - 1] = 1 / off_zero(head), second[n - 1] = third[n - 1] = splat(0);
    for (int64_t i = 0; i < n; i++) x[i] = irregular(i, k);
    for (int step = 0; step < INVERSE_STEPS; step++) {
        for (int64_t i = 0; i + 1 < n; i++) {
            const vec upper = choose(swaps[i], x[i + 1], x[i]);
            x[i + 1] = choose(swaps[i], x[i], x[i + 1]) - factor[i] * upper, x[i] = upper;
        }
        vec one = splat(0), two = splat(0);
        for (int64_t i = n - 1; i >= 0; i--) {
            x[i] = (x[i] - third[i] * two - second[i] * one) * inverse[i];
            two = one, one = x[i];
        }
        for (const vec *earlier = t->vectors; earlier < x; earlier += n) {
            const vec overlap = inner(n, earlier, x);
            for (int64_t i = 0; i < n; i++) x[i] -= overlap * earlier[i];
        }
        const vec scale = 1 / vec_sqrt(inner(n, x, x));
        for (int64_t i = 0; i < n; i++) x[i] *= scale;
    }
}

static void reflect_back(const lanes *t) {
    for (int64_t i = 1; i < t->order; i++)
        for (int64_t k = 0; k < t->count; k++) {
            vec *x = t->vectors + k * t->order;
            const vec *u = row_of(t, i), overlap = inner(i, u, x);
            for (int64_t m = 0; m < i; m++) x[m] -= overlap * u[m];
        }
}

mf_error MF_SYMBOL(leading_eigenvectors)(mf_context *context, int64_t batch, int64_t order,
                                         int64_t count, const double *matrices, double *values,
                                         double *vectors) {
    lanes t = {.order = order, .count = count};
    arena scratch = arena_open(context);
    t.lower = TAKE(&scratch, vec, 1, triangle(order) + LANES);
    t.values = TAKE(&scratch, vec, 1, count + TOGETHER);
    t.vectors = TAKE(&scratch, vec, count, order);
    vec **lines[] = {&t.diagonal, &t.beside,  &t.squares, t.work,
                     t.work + 1,  t.work + 2, t.work + 3, t.work + 4};
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++)
        *lines[i] = TAKE(&scratch, vec, 1, order + 1);
    MF_TRY(arena_close(&scratch));
    for (int64_t first = 0; first < batch && count > 0; first += LANES) {
        if (cancelled(context)) return MF_CANCELLED;
        const int64_t present = smaller(LANES, batch - first);
        const vec norm = read_matrices(&t, matrices + first * order * order, present);
        reduce(&t);
        for (int64_t k = 0; k < count; k += TOGETHER) bisect(&t, k);
        for (int64_t k = 0; k < count; k++) iterate_inverse(&t, k);
        reflect_back(&t);
        for (int64_t lane = 0, b = first; lane < present; lane++, b++) {
            for (int64_t k = 0; k < count; k++)
                values[b * count + k] = t.values[k][lane] * norm[lane];
            for (int64_t i = 0; i < count * order; i++)
                vectors[b * count * order + i] = t.vectors[i][lane];
        }
    }
    return MF_OK;
}
