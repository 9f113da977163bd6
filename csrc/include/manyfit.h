/* libmanyfit: kernels that fit one small model many times over.
 *
 * Arrays are dense and row-major, and the caller owns every one. Nothing is allocated, printed or
 * remembered and no thread is started, so threads may call at once, each with its own context.
 * The return value judges the call: on any error but MF_CANCELLED no output has been written.
 * A `status` array judges each replicate, and a failed replicate never affects another. */
#ifndef MANYFIT_H
#define MANYFIT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
/* BEGIN DECLARATIONS */

/* ---- Calls ---- */

typedef enum {
    MF_OK = 0,
    MF_BAD_ARGUMENT = 1,    /* a null pointer, or a size, label or setting out of range */
    MF_UNSUPPORTED_ISA = 2, /* this processor or build lacks the instruction set asked for */
    MF_NEED_WORK = 3,       /* call again with at least `work_needed` bytes of scratch */
    MF_TOO_LARGE = 4,       /* an array would have more than 2^56 elements */
    MF_CANCELLED = 5        /* `*cancel` became non-zero; the outputs are incomplete */
} mf_error;

typedef enum {
    MF_ISA_BEST = 0,
    MF_ISA_BASELINE = 1, /* SSE2 on x86-64, NEON on ARM64 */
    MF_ISA_AVX2 = 2,
    MF_ISA_AVX512 = 3
} mf_isa;

/* Bits of a replicate's status. Zero is an ordinary fit. */
typedef enum {
    MF_REGULARISED = 1,  /* a covariance was singular and has been regularised */
    MF_CLASS_ABSENT = 2, /* some class has no weight, and is never predicted */
    MF_UNCONVERGED = 4,  /* stopped by the limit on iterations */
    MF_SINGULAR = 8,     /* failed: a matrix was singular and regularising was not allowed */
    MF_NONFINITE = 16,   /* failed: NaN or infinity in the data, or a negative weight */
    MF_NO_ROWS = 32,     /* failed: every weight is zero */
    MF_FAILED = 56       /* any of the three failures */
} mf_status;

/* What a call runs with. All zeros is a valid start: the first call that needs scratch returns
 * MF_NEED_WORK and sets `work_needed`. The same scratch serves any number of later calls. */
typedef struct {
    mf_isa isa;
    void *work; /* any alignment */
    size_t work_bytes;
    size_t work_needed;    /* out */
    const int32_t *cancel; /* null, or a flag that another thread may set to end a long call */
} mf_context;

/* A table and `batch` replicates of it. A replicate is a row of frequency weights: counts for a
 * bootstrap sample, zeros and ones for a fold. Rows of weight 0 take no part in the fit. */
typedef struct {
    int64_t batch, rows, columns;
    int32_t classes;       /* at most 32767; 0 for a table without labels */
    int32_t x_batched;     /* non-zero: x is [batch][rows][columns] */
    int32_t y_batched;     /* non-zero: y is [batch][rows] */
    const double *x;       /* [rows][columns] */
    const int32_t *y;      /* [rows], each in 0 .. classes - 1 */
    const double *weights; /* [batch][rows], or null */
    const uint8_t *counts; /* [batch][rows], read if `weights` is null; both null means ones */
} mf_table;

const char *mf_version(void);
const char *mf_error_string(mf_error error);
/* Non-zero if both this build and this processor can run `isa`. */
int32_t mf_isa_supported(mf_isa isa);

/* ---- Draws ----
 * Word i of replicate r is word i % 2 of Threefry-2x32-20 with key (seed, purpose) and counter
 * (r, i / 2), so a replicate does not depend on the batch that it is drawn in.
 *   replicates  in  [batch]  the replicates' numbers
 *   strata      in  [rows]   each row's stratum, in 0 .. rows - 1; null for a single stratum */

typedef enum {
    MF_FOR_RESAMPLE = 0,
    MF_FOR_SPLIT = 1,
    MF_FOR_START = 2,
    MF_FOR_VALIDATION = 3,
    MF_FOR_PERMUTATION = 4,
    MF_FOR_TUNING = 5
} mf_purpose;

/*   bits  out  [batch][words] */
mf_error mf_random_bits(mf_context *context, uint32_t seed, uint32_t purpose, int64_t batch,
                        const uint32_t *replicates, int64_t words, uint32_t *bits);

/* Draw, with replacement, as many rows from each stratum as it has.
 *   counts  out  [batch][rows] */
mf_error mf_bootstrap_counts(mf_context *context, uint32_t seed, uint32_t purpose, int64_t batch,
                             const uint32_t *replicates, int64_t rows, const int32_t *strata,
                             uint8_t *counts);

/* Order the rows by stratum, and at random within each. Rank modulo k deals stratified folds.
 *   ranks  out  [batch][rows]  each row's place in that order */
mf_error mf_shuffled_ranks(mf_context *context, uint32_t seed, uint32_t purpose, int64_t batch,
                           const uint32_t *replicates, int64_t rows, const int32_t *strata,
                           int32_t *ranks);

/* ---- Moments and Gaussian discriminants ----
 * With p columns and K classes, `matrices` is K for a matrix a class (QDA), or 1 for a single
 * matrix pooled over the classes (LDA). A table without labels is one class. */

typedef struct {
    int64_t batch, columns;
    int32_t classes, matrices;
    double *count;   /* [batch][K]              the weight in each class */
    double *mean;    /* [batch][K][p]           zero for an absent class */
    double *scatter; /* [batch][matrices][p][p] weighted sums of centred products */
    int32_t *status; /* [batch]                 MF_CLASS_ABSENT, MF_NONFINITE, MF_NO_ROWS */
} mf_moments;

/* Fill the arrays of `moments`, whose sizes must be those of the table. */
mf_error mf_weighted_moments(mf_context *context, const mf_table *table, const mf_moments *moments);

/* How scatter becomes covariance. Columns that are constant, or that depend on earlier ones in all
 * classes together, are dropped. If a covariance is singular even so, every one of that replicate
 * is pulled toward the pooled covariance, and that toward the total variances, by p rows' worth. */
typedef struct {
    double ddof;           /* each class's divisor is its weight less this: 1 is unbiased */
    int32_t regularise;    /* zero: a singular covariance fails with MF_SINGULAR instead */
    int32_t standardize;   /* non-zero: shrink toward a multiple of the total variances, not of I */
    const double *pooling; /* [batch] or null: Friedman's blend, from 0 (QDA) to 1 (LDA) */
    const double *shrinkage; /* [batch][matrices] or null: from 0 (none) to 1 */
    /* [batch] or null: the columns are orthonormal coordinates, not to be rescaled, in a space of
     * this many standardised dimensions */
    const double *dimensions;
} mf_covariance_rule;

typedef struct {
    int64_t batch, columns;
    int32_t classes, matrices;
    double *count; /* [batch][K] */
    double *mean;  /* [batch][K][p]           the overall mean for an absent class */
    double
        *whitener;   /* [batch][matrices][p][p] lower triangular W; W'W is the inverse covariance */
    double *log_det; /* [batch][matrices]       of the covariance of the columns used */
    double *floor;   /* [batch][matrices]       the multiple of I that the rule added */
    uint8_t *used;   /* [batch][p]              1 for the columns used */
    int32_t *status; /* [batch]                 that of the moments, MF_REGULARISED, MF_SINGULAR */
} mf_gaussians;

/* Fill the arrays of `gaussians`, whose sizes must be those of the moments. */
mf_error mf_fit_gaussians(mf_context *context, const mf_moments *moments,
                          const mf_covariance_rule *rule, const mf_gaussians *gaussians);

/* Each class's log density at each row, up to a constant for the row; -infinity for an absent
 * class. Of `rows`, only the sizes and x are read.
 *   scores  out  [batch][rows][K] */
mf_error mf_discriminant_scores(mf_context *context, const mf_gaussians *gaussians,
                                const mf_table *rows, double *scores);

/* The same for squared Mahalanobis distances from the class means. */
mf_error mf_squared_distances(mf_context *context, const mf_gaussians *gaussians,
                              const mf_table *rows, double *distances);

/* Moments, rule and scores in one pass that keeps each replicate in cache: the way to resample.
 *   priors         in   [K], or null for each replicate's class shares
 *   held_out_only  in   non-zero if only rows of weight 0 are wanted; others may get class -1
 *   predicted      out  [batch][rows]     the most probable class, or -1 if the fit failed
 *   scores         out  [batch][rows][K]  as from mf_discriminant_scores; may be null
 *   status         out  [batch] */
mf_error mf_refit_discriminants(mf_context *context, const mf_table *table, int32_t matrices,
                                const mf_covariance_rule *rule, const double *priors,
                                int32_t held_out_only, int16_t *predicted, double *scores,
                                int32_t *status);

/* END DECLARATIONS */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
