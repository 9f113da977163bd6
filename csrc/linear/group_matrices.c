/* Newton's matrices of a group and their Cholesky factors, in float32. */
#undef MF_REAL_BITS
#define MF_REAL_BITS 32

#include "linear/group.h"

enum { STRIP = 3, PANEL = 4 };

static const float LEAST_PIVOT = 1e-6f; /* Below this, float32 leaves no digit of a pivot. */

static void add_own(const group *g, const float *z, const vec *curvature, int64_t rows,
                    accumulation mode, float *matrix) {
    const int64_t width = g->width;
    vec *weighted = g->weighted;
    for (int64_t b = 0; b < width; b += STRIP) {
        for (int64_t i = 0; i < rows; i++)
            UNROLLED for (int c = 0; c < STRIP; c++)
                weighted[i * STRIP + c] = curvature[i] * z[i * width + b + c];
        product(mode, width - b, smaller(STRIP, width - b) * LANES, rows, transposed(z + b, width),
                g->weighted, STRIP * LANES, matrix + (b * width + b) * LANES, width * LANES);
    }
}

static void add_pooled(const group *g, const float *z, vec *curvature, int64_t rows,
                       accumulation mode, float *matrix) {
    const int64_t width = g->width, ld = padded(width);
    float *weighted = g->weighted;
    for (int64_t top = 0; top < rows; top += LANES) {
        const vec sums = sum_each(curvature + top);
        for (int64_t i = top; i < smaller(rows, top + LANES); i++)
            for (int64_t j = 0; j < ld; j += LANES)
                *(vec *)(weighted + i * ld + j) = sums[i - top] * *(const vec *)(z + i * width + j);
    }
    product_upper(mode, width, width, rows, transposed(z, width), weighted, ld, matrix, ld);
}

static int64_t matrix_size(const group *g) {
    return g->width * (g->is_pooled ? padded(g->width) : g->width * LANES);
}

void form_matrices(group *g, bool pooled) {
    const int64_t outputs = g->outputs;
    const mask sound = *(mask *)g->is_sound;
    const float count = pooled ? vec_sum(choose(sound, splat(1), splat(0))) : 1;
    const vec share = 1 / (count * narrowed(g->total)), *fitted = g->block;
    vec *beta = (vec *)g->beta_at_matrices, curvature[GROUP_BLOCK] = {0};
    for (int64_t i = 0; i < g->order; i++) beta[i] = narrowed(g->beta + i * GROUP);
    g->is_pooled = pooled, g->has_matrices = true, g->has_pooled |= pooled;
    for (int64_t top = 0; top < g->rows && !cancelled(g->context); top += GROUP_BLOCK) {
        const int64_t rows = smaller(GROUP_BLOCK, g->rows - top);
        const vec *weight = (vec *)g->weight_32 + top;
        const float *z = g->z_32 + top * g->width;
        float *matrix = pooled ? g->pooled_matrices : g->own_matrices;
        block_probabilities(g, g->beta_at_matrices, top, rows);
        for (int64_t k = 0; k < outputs; k++)
            for (int64_t l = 0; l <= k; l++, matrix += matrix_size(g)) {
                for (int64_t i = 0; i < rows; i++) {
                    const vec *own = fitted + i * outputs;
                    const vec value = weight[i] * share * own[k] * ((float)(k == l) - own[l]);
                    /* Two classes that are both ruled out would make subnormal products. */
                    curvature[i] = choose(sound & (vec_abs(value) > 1e-20f), value, splat(0));
                }
                if (pooled) add_pooled(g, z, curvature, rows, top ? ADD : SET, matrix);
                else add_own(g, z, curvature, rows, top ? ADD : SET, matrix);
            }
    }
}

/* The lower triangle of the penalised matrices, row after row. */
static void gather_matrices(const group *g) {
    const int64_t outputs = g->outputs, width = g->width, size = matrix_size(g);
    const float coupling = (float)ridge_coupling(g);
    const float *matrices = g->is_pooled ? g->pooled_matrices : g->own_matrices;
    vec *row = (vec *)g->factors;
    for (int64_t a = 0, i = 0; a < width; a++)
        for (int64_t k = 0; k < outputs; k++, row += ++i)
            for (int64_t l = 0; l < outputs; l++) {
                const float *from = matrices + (triangle(larger(k, l)) + smaller(k, l)) * size;
                for (int64_t b = 0; b < a + (l <= k); b++)
                    row[b * outputs + l] = g->is_pooled ? splat(from[b * padded(width) + a])
                                                        : ((const vec *)from)[a * width + b];
                if (l <= k)
                    row[a * outputs + l] +=
                        narrowed(g->ridge + a * GROUP) * ((float)(k == l) - coupling);
            }
}

/* Columns j and j + 1 of a panel of rows, from the finished rows j and j + 1. */
INLINE void eliminate_pair(vec *const *panel, const vec *first, int64_t j) {
    const vec *second = first + j + 1;
    vec left[PANEL], right[PANEL];
    UNROLLED for (int r = 0; r < PANEL; r++) left[r] = panel[r][j], right[r] = panel[r][j + 1];
    for (int64_t m = 0; m < j; m++)
        UNROLLED for (int r = 0; r < PANEL; r++) {
            const vec known = load_once((const float *)(panel[r] + m));
            left[r] -= known * first[m], right[r] -= known * second[m];
        }
    UNROLLED for (int r = 0; r < PANEL; r++) {
        panel[r][j] = left[r] * first[j];
        panel[r][j + 1] = (right[r] - panel[r][j] * second[j]) * second[j + 1];
    }
}

/* The diagonal of a factor holds reciprocals. */
void factor_matrices(group *g) {
    vec *factor = (vec *)g->factors;
    gather_matrices(g);
    for (int64_t top = 0; top < g->order; top += PANEL) {
        const int64_t rows = smaller(PANEL, g->order - top), done = rows == PANEL ? top : 0;
        vec *panel[PANEL];
        for (int r = 0; r < rows; r++) panel[r] = factor + triangle(top + r);
        for (int64_t j = 0; j < done; j += 2) eliminate_pair(panel, factor + triangle(j), j);
        for (int64_t i = top; i < top + rows; i++) {
            vec *row = panel[i - top];
            for (int64_t j = done; j < i; j++) {
                const vec *above = factor + triangle(j);
                row[j] = (row[j] - inner(j, row, above)) * above[j];
            }
            const vec pivot = row[i] - inner(i, row, row);
            *(mask *)g->is_sound &= pivot > LEAST_PIVOT;
            row[i] = choose(*(mask *)g->is_sound, 1 / vec_sqrt(vec_abs(pivot)), splat(0));
        }
    }
}

void solve_matrices(const group *g, float *vector) {
    const vec *factor = (const vec *)g->factors;
    vec *x = (vec *)vector;
    for (int64_t i = 0; i < g->order; i++) {
        const vec *row = factor + triangle(i);
        x[i] = (x[i] - inner(i, row, x)) * row[i];
    }
    for (int64_t i = g->order - 1; i >= 0; i--) {
        const vec *row = factor + triangle(i), solved = x[i] *= row[i];
        for (int64_t m = 0; m < i; m++) x[m] -= solved * row[m];
    }
}
