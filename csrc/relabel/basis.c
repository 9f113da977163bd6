#include "relabel/basis.h"

#include <float.h>

enum { STRIP_VECTORS = 4, STRIP = STRIP_VECTORS * LANES, SCATTER_ROWS = 24 };

/* These two are those of the covariance rule, so that the same columns are dropped. */
static const double ROUNDING = 4 * DBL_EPSILON, REDUNDANT_PIVOT = 1e-8;

basis take_basis(arena *scratch, const mf_labellings *in) {
    const int64_t p = in->columns, most = smaller(in->rows, p);
    basis b = {.first_query = padded(in->rows)};
    b.ld = leading_dimension(round_up(b.first_query + in->sets * in->tested, STRIP));
    b.z = TAKE(scratch, double, p, b.ld);
    b.diagonal = TAKE(scratch, double, 1, most);
    b.beside = TAKE(scratch, double, 1, most);
    b.length = TAKE(scratch, double, 1, b.first_query);
    b.kept = TAKE(scratch, int64_t, 1, p);
    b.centre = TAKE(scratch, double, 1, p);
    b.scale = TAKE(scratch, double, 1, p);
    b.scatter = TAKE(scratch, double, most, leading_dimension(most));
    b.reflectors = TAKE(scratch, double, most, padded(p));
    b.spare = TAKE(scratch, double, 2, padded(p));
    return b;
}

/* Finds each column's centre and scale, and lists those that vary. False if one is not finite. */
static bool survey(const double *x, int64_t n, int64_t p, double divisor, bool standardize,
                   basis *b) {
    double *restrict centre = b->centre, *restrict scale = b->scale, widest = 0;
    for (int64_t j = 0; j < p; j++) centre[j] = scale[j] = 0;
    /* Differences from the first row keep a constant column's mean exact. */
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < p; j++) centre[j] += x[i * p + j] - x[j];
    for (int64_t j = 0; j < p; j++) centre[j] = x[j] + centre[j] / (double)n;
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < p; j++)
            scale[j] += (x[i * p + j] - centre[j]) * (x[i * p + j] - centre[j]);
    b->rank = 0;
    for (int64_t j = 0; j < p; j++) {
        const double variance = scale[j] /= divisor, noise = ROUNDING * centre[j];
        if (!isfinite(variance)) return false;
        if (variance > noise * noise) b->kept[b->rank++] = j, widest = fmax(widest, variance);
    }
    for (int64_t at = 0; at < b->rank; at++)
        scale[b->kept[at]] = 1 / sqrt(standardize ? scale[b->kept[at]] : widest);
    return true;
}

/* Writes `count` scaled rows to the columns of z from `first`, and zeros on to column `end`. */
static void load(const double *x, int64_t count, int64_t p, int64_t first, int64_t end, basis *b) {
    for (int64_t start = 0; start < end - first; start += STRIP)
        for (int64_t at = 0; at < b->rank; at++) {
            const int64_t j = b->kept[at], stop = smaller(start + STRIP, end - first);
            const double centre = b->centre[j], scale = b->scale[j];
            double *to = b->z + at * b->ld + first;
            for (int64_t i = start; i < stop; i++)
                to[i] = i < count ? (x[i * p + j] - centre) * scale : 0;
        }
}

static void total_scatter(basis *b) {
    const int64_t r = b->rank, lda = leading_dimension(r);
    double *a = b->scatter;
    memset(a, 0, (size_t)(r * lda) * sizeof *a);
    for (int64_t i = 0; i < r; i += SCATTER_ROWS) {
        const double *rows = b->z + i * b->ld;
        add_dot_products(smaller(SCATTER_ROWS, r - i), r - i, b->first_query, rows, b->ld, rows,
                         b->ld, a + i * lda + i, lda);
    }
    for (int64_t i = 0; i < r; i++) {
        for (int64_t j = 0; j < i; j++) a[i * lda + j] = a[j * lda + i];
        for (int64_t j = r; j < lda; j++) a[i * lda + j] = 0;
    }
}

/* Drops the columns that depend on earlier ones. */
static void drop_redundant(double divisor, basis *b) {
    const int64_t r = b->rank, lda = leading_dimension(r);
    for (int64_t i = 0; i < r; i++)
        memcpy(b->reflectors + i * padded(r), b->scatter + i * lda,
               (size_t)padded(r) * sizeof(double));
    if (cholesky(r, r, b->reflectors, padded(r), REDUNDANT_PIVOT * divisor) == r) return;
    b->rank = 0;
    for (int64_t j = 0; j < r; j++)
        if (b->reflectors[j * padded(r) + j] > 0)
            memmove(b->z + b->rank++ * b->ld, b->z + j * b->ld, (size_t)b->ld * sizeof(double));
    total_scatter(b);
}

/* Turns v[from .. to) into the Householder vector whose I - v v' maps it onto its first axis,
 * and returns its coordinate there. */
static double householder(double *v, int64_t from, int64_t to) {
    double squares = 0;
    for (int64_t j = from; j < to; j++) squares += v[j] * v[j];
    const double image = -copysign(sqrt(squares), v[from]), half = squares - image * v[from];
    const double unit = half > DBL_MIN / DBL_EPSILON ? 1 / sqrt(half) : 0;
    v[from] -= image;
    for (int64_t j = from; j < to; j++) v[j] *= unit;
    return image;
}

static void reflect(const double *v, int64_t from, int64_t to, double *strip, int64_t ld) {
    vec along[STRIP_VECTORS] = {0};
    for (int64_t j = from; j < to; j++)
        UNROLLED for (int s = 0; s < STRIP_VECTORS; s++)
            along[s] += v[j] * ((vec *)(strip + j * ld))[s];
    for (int64_t j = from; j < to; j++) {
        const double part = v[j];
        UNROLLED for (int s = 0; s < STRIP_VECTORS; s++)
            ((vec *)(strip + j * ld))[s] -= part * along[s];
    }
}

static double dot(const double *a, const double *b, int64_t from, int64_t width) {
    vec sum = {0};
    for (int64_t i = from / LANES * LANES; i < width; i += LANES)
        sum += *(const vec *)(a + i) * *(const vec *)(b + i);
    return vec_sum(sum);
}

/* Applies reflectors [r][padded(r)], of which the j-th is 0 up to row j and the last is all 0. One
 * pass over the strip both applies two of them and takes the products with the next two. */
static void reflect_in_turn(const double *reflectors, int64_t r, double *strip, int64_t ld) {
    const int64_t width = padded(r);
    const double *first = reflectors + (r - 1) * width, *second = first;
    vec along_first[STRIP_VECTORS] = {0}, along_second[STRIP_VECTORS] = {0};
    for (int64_t j = 0; j < r; j += 2) {
        const double *third = reflectors + j * width, *fourth = third + (j + 1 < r) * width;
        vec along_third[STRIP_VECTORS] = {0}, along_fourth[STRIP_VECTORS] = {0};
        for (int64_t i = larger(j - 1, 0); i < r; i++) {
            const double parts[] = {first[i], second[i], third[i], fourth[i]};
            UNROLLED for (int s = 0; s < STRIP_VECTORS; s++) {
                vec *at = (vec *)(strip + i * ld) + s;
                const vec value = *at - parts[0] * along_first[s] - parts[1] * along_second[s];
                *at = value;
                along_third[s] += parts[2] * value, along_fourth[s] += parts[3] * value;
            }
        }
        const double overlap = dot(third, fourth, j, width);
        UNROLLED for (int s = 0; s < STRIP_VECTORS; s++) {
            along_first[s] = along_third[s];
            along_second[s] = along_fourth[s] - overlap * along_third[s];
        }
        first = third, second = fourth;
    }
}

/* Rotates the span of the n training rows onto the first n axes. LDA's slopes lie in that span. */
static void reduce_to_span(int64_t n, int64_t end, basis *b) {
    const int64_t p = b->rank;
    for (int64_t start = 0; start < end; start += STRIP)
        for (int64_t i = 0; i < smaller(n, start + STRIP); i++) {
            double *v = b->reflectors + i * p;
            if (i >= start) {
                for (int64_t j = i; j < p; j++) v[j] = b->z[j * b->ld + i];
                householder(v, i, p);
            }
            reflect(v, i, p, b->z + start, b->ld);
        }
    b->rank = n;
}

/* A reflection of both sides of the scatter subtracts v w' + w v'. */
typedef struct {
    double *v, *w;
} reflection;

/* In some vectors of columns from `left` on, and the rows from `top` to `bottom`, this applies the
 * reflection that is `due`, and multiplies the outcome by the next one's v into its w. */
INLINE void reflect_scatter(int vectors, const basis *b, int64_t left, int64_t top, int64_t bottom,
                            reflection due, reflection next) {
    const int64_t lda = leading_dimension(b->rank);
    double *columns = b->scatter + left;
    vec v[STRIP_VECTORS], w[STRIP_VECTORS], sums[STRIP_VECTORS] = {0};
    UNROLLED for (int s = 0; s < vectors; s++)
        v[s] = ((vec *)(due.v + left))[s], w[s] = ((vec *)(due.w + left))[s];
    for (int64_t row = top; row < bottom; row++) {
        const double of_w = due.v[row], of_v = due.w[row], part = next.v[row];
        UNROLLED for (int s = 0; s < vectors; s++) {
            vec *at = (vec *)(columns + row * lda) + s;
            const vec value = *at - of_w * w[s] - of_v * v[s];
            *at = value;
            sums[s] += part * value;
        }
    }
    UNROLLED for (int s = 0; s < vectors; s++) ((vec *)(next.w + left))[s] = sums[s];
}

static void reflect_rows(const basis *b, int64_t top, int64_t bottom, reflection due,
                         reflection next) {
    const int64_t width = padded(b->rank);
    int64_t left = top / LANES * LANES;
    for (; left + STRIP <= width; left += STRIP)
        reflect_scatter(STRIP_VECTORS, b, left, top, bottom, due, next);
    for (; left < width; left += LANES) reflect_scatter(1, b, left, top, bottom, due, next);
}

static void tridiagonalise(int64_t end, basis *b) {
    const int64_t r = b->rank, lda = leading_dimension(r), width = padded(r);
    memset(b->reflectors, 0, (size_t)(r * width) * sizeof(double));
    memset(b->spare, 0, (size_t)width * sizeof(double));
    reflection due = {b->spare, b->spare};
    for (int64_t j = 0; j < r; j++) {
        const reflection next = {b->reflectors + j * width, b->spare + (j + 1) % 2 * width};
        const double *row = b->scatter + j * lda;
        reflect_rows(b, j, j + 1, due, next);
        b->diagonal[j] = row[j];
        b->beside[j] = j + 1 < r ? row[j + 1] : 0;
        if (j + 2 < r) {
            memcpy(next.v + j + 1, row + j + 1, (size_t)(r - j - 1) * sizeof *row);
            b->beside[j] = householder(next.v, j + 1, r);
        }
        reflect_rows(b, j + 1, r, due, next);
        const double half = dot(next.v, next.w, j + 1, width) / 2;
        for (int64_t i = j + 1; i < r; i++) next.w[i] -= half * next.v[i];
        due = next;
    }
    for (int64_t start = 0; start < end; start += STRIP)
        reflect_in_turn(b->reflectors, r, b->z + start, b->ld);
}

/* The number of the total scatter's eigenvalues above `level`, by Sturm's sequence. */
static int64_t eigenvalues_above(const basis *b, double level) {
    int64_t count = 0;
    double taken = 0;
    for (int64_t j = 0; j < b->rank; j++) {
        const double pivot = b->diagonal[j] - level - taken;
        count += pivot > 0;
        taken = b->beside[j] * b->beside[j] / (pivot == 0 ? -DBL_EPSILON : pivot);
    }
    return count;
}

static void summarise(double divisor, basis *b) {
    b->trace = b->squares = 0;
    for (int64_t j = 0; j < b->rank; j++) {
        b->trace += b->diagonal[j];
        b->squares += b->diagonal[j] * b->diagonal[j] + 2 * b->beside[j] * b->beside[j];
    }
    for (int64_t i = 0; i < b->first_query; i += LANES) {
        vec sum = {0};
        for (int64_t j = 0; j < b->rank; j++) {
            const vec value = *(vec *)(b->z + j * b->ld + i);
            sum += value * value;
        }
        *(vec *)(b->length + i) = sum;
    }
    b->least = divisor / 4;
    while (b->least > 0 && eigenvalues_above(b, b->least) < b->rank)
        b->least = b->least > LEAST_EIGENVALUE * divisor ? b->least / 4 : 0;
}

int32_t find_basis(const mf_labellings *in, const mf_linear_rule *rule, int64_t table, basis *b) {
    const int64_t n = in->rows, p = in->columns, queries = in->sets * in->tested;
    const int64_t end = round_up(b->first_query + queries, STRIP), within = n - in->classes;
    if (n == 0) return MF_NO_ROWS;
    if (within < 1) return MF_SINGULAR;
    const bool unshrunk = rule->estimator == MF_SHRINK_FIXED && rule->shrinkage == 0;
    const double *x = in->x + table * n * p, divisor = (double)n - rule->ddof;
    if (!survey(x, n, p, divisor, rule->standardize || unshrunk, b)) return MF_NONFINITE;
    if (b->rank == 0) return MF_SINGULAR;
    b->dimensions = (double)b->rank;
    b->regularised = unshrunk && b->rank > within;
    if (b->regularised && !rule->regularise) return MF_SINGULAR;

    load(x, n, p, 0, b->first_query, b);
    load(in->queries + (in->queries_batched ? table * queries * p : 0), queries, p, b->first_query,
         end, b);
    if (b->rank > n) reduce_to_span(n, end, b);
    total_scatter(b);
    if (unshrunk && !b->regularised) drop_redundant(divisor, b);
    tridiagonalise(end, b);
    summarise(divisor, b);
    /* If redundant columns make up the excess, then dropping them may leave a regular matrix. */
    if (b->regularised && eigenvalues_above(b, LEAST_EIGENVALUE * divisor) <= within)
        return MF_SINGULAR;
    return 0;
}
