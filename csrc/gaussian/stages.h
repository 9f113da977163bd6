/* The three stages of a Gaussian fit: moments, covariance rule, scores.
 *
 * Small matrices cannot fill a vector, so a `tile` holds LANES replicates, one in each lane. Large
 * ones can, and their tile holds a single replicate. Moments have a form for each, and
 * the rule is one source, built at both widths. A tile of lanes is classified through screen.h. */
#ifndef MF_GAUSSIAN_STAGES_H
#define MF_GAUSSIAN_STAGES_H

#include "core/simd.h"
#include "gaussian/kernels.h"
#include "gaussian/screen.h"

#define take_moment_work MF_SYMBOL(take_moment_work)
#define moments_of_one MF_SYMBOL(moments_of_one)
#define moments_of_group MF_SYMBOL(moments_of_group)
#define apply_rule_in_lanes MF_SYMBOL(apply_rule_in_lanes)
#define apply_rule_to_one MF_SYMBOL(apply_rule_to_one)
#define choose_columns_in_lanes MF_SYMBOL(choose_columns_in_lanes)
#define choose_columns_of_one MF_SYMBOL(choose_columns_of_one)
#define whiten_one MF_SYMBOL(whiten_one)
#define take_score_work MF_SYMBOL(take_score_work)
#define prepare_scores_in_lanes MF_SYMBOL(prepare_scores_in_lanes)
#define prepare_scores_of_one MF_SYMBOL(prepare_scores_of_one)
#define keep_columns MF_SYMBOL(keep_columns)
#define sum_in_lanes MF_SYMBOL(sum_in_lanes)
#define score_one MF_SYMBOL(score_one)
#define expand_scores MF_SYMBOL(expand_scores)

enum {
    GROUP = 32, /* replicates that share one pass over the table's products */
    DOTS = 4,   /* dot products that run together; they may read as far past a matrix in lanes */
};

static const double LEAST_PIVOT = 1e-8; /* of a covariance scaled by the total variances */

INLINE vec squared(vec a) { return a * a; }

/* The first `count` values, or all that fit, followed by zeros. Nothing past them is read. */
INLINE vec load_first(const double *from, int64_t count) {
    if (count >= LANES) return *(const vec *)from;
#if defined(X86) && MF_VEC_BYTES == 64
    return _mm512_maskz_loadu_pd((__mmask8)((1u << count) - 1), from);
#elif defined(X86) && MF_VEC_BYTES == 32
    return _mm256_maskload_pd(from, (__m256i)((mask){0, 1, 2, 3} < count));
#else
    vec values = {0};
    UNROLLED for (int i = 0; i < LANES - 1; i++) values[i] = i < count ? from[i] : 0;
    return values;
#endif
}

/* The sum of a[j] b[j], each times scale[j] unless that is null. Where a tile has a single lane,
 * partial sums let the compiler fill its vectors along j. */
INLINE vec inner_product(int64_t n, const vec *a, const vec *b, const vec *scale) {
    enum { PARTS = 16 };
    vec sum = {0};
    int64_t j = 0;
    if (LANES == 1 && n >= 2 * PARTS) {
        double parts[PARTS] = {0};
        for (; j + PARTS <= n; j += PARTS)
            for (int i = 0; i < PARTS; i++)
                parts[i] += ((const double *)a)[j + i] * ((const double *)b)[j + i] *
                            (scale ? ((const double *)scale)[j + i] : 1);
        for (int i = 0; i < PARTS; i++) sum += parts[i];
    }
    for (; j < n; j++) sum += scale ? a[j] * b[j] * scale[j] : a[j] * b[j];
    return sum;
}

/* Every array has a last axis of `width` lanes. Only lower triangles are read or written. */
typedef struct {
    int64_t width, columns, classes, matrices;
    int64_t first, size;        /* the replicates held; spare lanes repeat the last */
    double *count, *mean;       /* [K], [K][p] */
    double *scatter, *whitener; /* [matrices][p][p] */
    double *log_det, *floor;    /* [matrices] */
    double *used;               /* [p] 1 or 0 */
    int32_t *status;
    bool diagonal; /* the matrices are 0 off their diagonals, and only those are stored */
    const double *fills, *absolute_about; /* [batch][p] or null, as in mf_refit_options */
} tile;

/* Row i of a matrix starts at i * row_step. A step of 0 puts a diagonal's entries side by side. */
INLINE int64_t row_step(const tile *t) { return t->diagonal ? 0 : t->columns; }
INLINE int64_t matrix_size(const tile *t) { return (t->columns - 1) * row_step(t) + t->columns; }
/* The first column that row i holds. */
INLINE int64_t row_start(const tile *t, int64_t i) { return t->diagonal ? i : 0; }

INLINE int64_t replicate_in(const tile *t, int64_t lane) {
    return t->first + smaller(lane, t->size - 1);
}

INLINE bool is_edited(const tile *t) { return t->fills || t->absolute_about; }

/* A row's cells from column j on, as replicate b sees them, and zeros past its end. */
INLINE vec cells_of(const tile *t, int64_t b, const double *row, int64_t j) {
    const int64_t left = t->columns - j, at = b * t->columns + j;
    vec cells = load_first(row + j, left);
    if (t->fills) cells = choose(cells == cells, cells, load_first(t->fills + at, left));
    if (t->absolute_about) cells = vec_abs(cells - load_first(t->absolute_about + at, left));
    return cells;
}

/* A cell of a shared table in every lane, with any gap filled. */
INLINE vec filled_lanes(const tile *t, int64_t column, double value) {
    vec values = splat(value);
    for (int lane = 0; t->fills && isnan(value) && lane < LANES; lane++)
        values[lane] = t->fills[replicate_in(t, lane) * t->columns + column];
    return values;
}

typedef struct {
    int32_t *order, *class_start; /* rows sorted by class */
    bool sorted, centred, products_kept;
    double *mean, *origin, *block, *sums; /* for one replicate */
    int32_t *held;                        /* [n] the rows of one class that have weight */
    double *held_weight;                  /* [n] */
    int64_t product_rows;
    double *centre, *centred_rows, *products, *weights, *raw; /* for a group */
    double *fills;   /* [p][GROUP] less the centre */
    int64_t *counts; /* [n / 8][GROUP], or null under other weights */
} moment_work;

moment_work take_moment_work(arena *scratch, const mf_table *table, const tile *model,
                             bool in_groups);
/* Two passes over the rows of non-zero weight: accurate on any data. */
void moments_of_one(const mf_context *context, const mf_table *table, moment_work *work, tile *t,
                    int64_t lane);
/* One product for up to GROUP replicates of a shared x and y. */
void moments_of_group(const mf_context *context, const mf_table *table, moment_work *work,
                      tile *tiles, int64_t count);

typedef struct {
    double share;
    int64_t column;
} ranked_column;

/* From pooled diagonal moments, whose scatter is spoilt. `heaps` is [width][count]. */
void choose_columns_in_lanes(const tile *t, int64_t count, ranked_column *heaps, int32_t *chosen);
void choose_columns_of_one(const tile *t, int64_t count, ranked_column *heaps, int32_t *chosen);

typedef struct {
    double *pooled, *total; /* [p][p] */
    double *vectors;        /* [RULE_VECTORS][p] */
    double *dense;          /* for whiten_one */
    double *shrinkage;      /* [matrices] as given, or as estimated from the table */
    mf_shrinkage estimator;
    const uint8_t *selected; /* [batch][p] or null */
    const mf_table *table;
} rule_work;
enum { RULE_VECTORS = 7 };

void apply_rule_in_lanes(const mf_covariance_rule *rule, const rule_work *work, tile *t);
void apply_rule_to_one(const mf_covariance_rule *rule, const rule_work *work, tile *t);
/* Overwrite a covariance's lower triangle with its whitener. Skipped pivots give zero rows. */
void whiten_one(int64_t p, double *matrix, double *dense);

/* A score is constant + slope . x if the covariance is shared, else constant - |W x - shift|^2 / 2.
 */
typedef struct {
    double *shift;                       /* [K][p] W mean */
    double *slope;                       /* [p][K] */
    double *constant, *log_prior;        /* [K] */
    double *spare;                       /* [p] */
    double *columns, *whitened, *scores; /* a block of rows */
    int32_t *rows;
    double *kept; /* [blocks][p][BLOCK] the whole of a shared x, or null */
    int32_t *gaps; /* [gap_count][2] the place in `kept` and the column of each empty cell */
    int64_t gap_count;
    double *sums; /* [n][K][LANES] from `sum_in_lanes`, or null */
} score_work;

/* How the sums over the columns are taken. A shared x is transposed once if EVERY_ROW is scored
 * for each replicate. IN_LANES needs a shared x without gaps, and a diagonal covariance. */
typedef enum { SOME_ROWS, EVERY_ROW, IN_LANES } score_method;
score_work take_score_work(arena *scratch, const mf_table *table, const tile *t,
                           score_method method);
/* Sums over the columns of every row, for all the lanes in one pass over the table. */
void sum_in_lanes(const mf_context *context, const mf_table *table, const tile *t,
                  const score_work *work);
void keep_columns(const mf_table *table, const score_work *work);
void prepare_scores_in_lanes(const tile *t, const score_request *request, const score_work *work);
void prepare_scores_of_one(const tile *t, const score_request *request, const score_work *work);
typedef enum { ALL_ROWS, HELD_OUT_ROWS, UNSURE_ROWS } row_choice;
void score_one(const mf_context *context, const mf_table *table, const tile *t, int64_t lane,
               const score_request *request, row_choice wanted, const score_work *work);
/* Fills the screen's coefficients. `spare` is [2][terms][LANES]. */
void expand_scores(const tile *t, const score_work *work, const screen *s, double *spare);

#endif
