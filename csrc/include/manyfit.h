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

/* The standard normal quantile of (word + 1/2) / 2^32, for each of the same words.
 *   normals  out  [batch][count] */
mf_error mf_random_normals(mf_context *context, uint32_t seed, uint32_t purpose, int64_t batch,
                           const uint32_t *replicates, int64_t count, double *normals);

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

/* ---- Decisions and measures ----
 * These take the scores of any classifier with K classes. */

/* The score of replicate b, row i and class k is
 * values[b * batch_step + i * row_step + k * class_step]. A row_step of 1 is quickest. */
typedef struct {
    int64_t batch, rows;
    int32_t classes;       /* from 1 to 32767 */
    int32_t truth_batched; /* non-zero: truth is [batch][rows] */
    const double *values;
    int64_t batch_step, row_step, class_step;
    const int32_t *truth; /* [rows] each row's class; mf_classify does not read it */
} mf_scores;

typedef struct {
    const double *costs; /* [K][K] by truth and answer, or null for equal costs */
    double reject;       /* a row whose top posterior is lower gets no class */
} mf_decision;

/* Bayes' rule, and the class of least expected cost. A row that no class explains gets the priors.
 *   log_prior      in   [batch][K]        up to a constant; -infinity rules a class out
 *   predicted      out  [batch][rows]     -1 if the row is rejected, or has a NaN
 *   log_posterior  out  [batch][K][rows]  may be null */
mf_error mf_classify(mf_context *context, const mf_scores *log_density, const double *log_prior,
                     const mf_decision *decision, int16_t *predicted, double *log_posterior);

/* Each row's log loss, with posteriors of at least DBL_EPSILON; or, if `brier` is non-zero, the
 * squared distance of its posteriors from the truth.
 *   losses  out  [batch][rows] */
mf_error mf_posterior_losses(mf_context *context, const mf_scores *log_posterior, int32_t brier,
                             double *losses);

/* The weighted share of other classes' rows that outscore a row for its own class. Ties count half,
 * and a class's mean share is one minus its AUC. One sort serves several weightings of the rows.
 * The share is NaN if no other class has weight, and arbitrary for a row whose counts are all 0.
 *   weights, counts  in   [weightings][batch][rows]  as in mf_table
 *   shares           out  [weightings][batch][rows] */
mf_error mf_misranked(mf_context *context, const mf_scores *log_posterior, int64_t weightings,
                      const double *weights, const uint8_t *counts, double *shares);

/* Each row's weighted sum over the replicates. A weight of 0 hides a NaN.
 *   values, weights, counts  in   [batch][rows]  the last two as in mf_table
 *   totals                   out  [rows] */
mf_error mf_row_totals(mf_context *context, int64_t batch, int64_t rows, const double *values,
                       const double *weights, const uint8_t *counts, double *totals);

/* How often each row is given each class over the replicates, and in the last place no class (-1).
 *   predicted, counts  in   [batch][rows]  each answer, and the number of votes that it casts
 *   votes              out  [classes + 1][rows] */
mf_error mf_count_answers(mf_context *context, int64_t batch, int64_t rows, int32_t classes,
                          const int16_t *predicted, const uint8_t *counts, uint32_t *votes);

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

/* The same without the products between columns, so `scatter` is only [batch][matrices][p]. */
mf_error mf_column_moments(mf_context *context, const mf_table *table, const mf_moments *moments);

/* Each column's weighted mean over the cells that are not NaN, or NaN if it has none. With `order`
 * it is the weighted median. Here the table's x is shared, and is stored as [columns][rows].
 *   order    in   [columns][rows]   null, or each column's rows by value, with NaN last
 *   centres  out  [batch][columns] */
mf_error mf_known_centres(mf_context *context, const mf_table *columns, const int32_t *order,
                          double *centres);

/* The `count` columns whose one-way F is largest. A tie goes to the later column, and constant
 * columns come last.
 *   chosen  out  [batch][count]  in ascending order */
mf_error mf_best_columns(mf_context *context, const mf_table *table, int64_t count,
                         int32_t *chosen);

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

typedef enum { MF_SHRINK_FIXED = 0, MF_SHRINK_LEDOIT_WOLF = 1, MF_SHRINK_OAS = 2 } mf_shrinkage;

/* All zeros gives the rule of mf_refit_discriminants. */
typedef struct {
    mf_shrinkage estimator; /* unless MF_SHRINK_FIXED, each replicate estimates its shrinkage */
    int32_t diagonal;       /* non-zero: covariances between columns are taken as 0 */
    const double *fills;    /* [batch][columns] or null: what stands for a NaN in each column */
    const uint8_t *selected; /* [batch][columns] or null: a fit leaves out the columns with 0 */
    mf_decision decision;
    double *log_posterior; /* out: [batch][K][rows], or null */
    /* [batch][columns] or null: each cell counts as its absolute deviation from this value */
    const double *absolute_about;
} mf_refit_options;

/* mf_refit_discriminants with further options. A rejected row gets class -1. */
mf_error mf_refit_discriminants_with(mf_context *context, const mf_table *table, int32_t matrices,
                                     const mf_covariance_rule *rule, const double *priors,
                                     int32_t held_out_only, const mf_refit_options *options,
                                     int16_t *predicted, double *scores, int32_t *status);

/* ---- Linear and logistic regression ----
 * Minimise half the weighted mean deviance plus glmnet's elastic net on standardised columns. A
 * table without labels is fitted by least squares. `outputs` is K for more than two classes, and
 * otherwise 1: the targets, or the log odds of class 1. An absent class is 1000 below the others.
 *
 * Under a penalty of 0, columns that depend on earlier ones get a coefficient of 0. Separated
 * classes get a ridge of 1 / (the sum of the weights) instead, and least squares that can fit its
 * rows exactly in many ways gets a slight ridge. All three set MF_REGULARISED. With more columns
 * than rows and an l1_ratio of 0, the slopes lie in the span of the training rows, so dependent
 * columns share them. */

typedef struct {
    int64_t steps;
    const double *penalty; /* [batch][steps] glmnet's lambda; quickest in descending order */
    double l1_ratio;       /* from 0 (ridge) to 1 (lasso) */
    int32_t standardize;   /* zero: the penalty is on the columns as they are */
    double tolerance;      /* on Newton's decrement; 1e-9 gives about nine digits */
    /* Null, or [outputs][1 + columns], intercept first: a logistic fit near every replicate's. It
     * only saves steps, and is set aside wherever the answer might depend on it. */
    const double *start;
} mf_penalty_path;

typedef struct {
    double *coef;      /* [batch][steps][outputs][columns] in the table's units; 0 if failed */
    double *intercept; /* [batch][steps][outputs] */
    double *penalty;   /* [batch][steps] as given, or the ridge that took the place of 0 */
    int32_t *status;   /* [batch][steps] any but MF_SINGULAR */
} mf_linear_fits;

/*   targets  in  [rows], or [batch][rows] if y_batched; read only if the table has no classes */
mf_error mf_fit_linear(mf_context *context, const mf_table *table, const double *targets,
                       const mf_penalty_path *path, const mf_linear_fits *fits);

/* Half the deviance or squared error of each fit, summed under the table's weights. For
 * cross-validation, those are the weights of the held-out rows. A row's log loss counts up to 30.
 *   coef, intercept  in   as in mf_linear_fits
 *   losses           out  [batch][steps] */
mf_error mf_linear_losses(mf_context *context, const mf_table *table, const double *targets,
                          int64_t steps, const double *coef, const double *intercept,
                          double *losses);

/* ---- Partial least squares and principal components ---- */

typedef struct {
    int64_t components, target_columns; /* A and M below */
    const double *targets;              /* [rows][M], or [batch][rows][M] if y_batched */
    int32_t scale;                      /* non-zero: standardise the columns and the targets */
} mf_pls_settings;

/* A gain is what a centred column is multiplied by: 1 / sd, or 1, or 0 if the column is constant. */
typedef struct {
    double *mean, *gain;               /* [batch][columns]; written only with `directions` */
    double *target_mean, *target_gain; /* [batch][M] */
    double *directions; /* [batch][A][columns] the weights times the gains; may be null */
    double *mix;        /* [batch][A][A] each score's slopes as a sum of the directions */
    double *scores;     /* [batch][A][rows] of all rows, with variance 1 on the training rows */
    double *effects;    /* [batch][A][M] of the scores on the scaled targets */
    int32_t *status;    /* [batch] 0, MF_NONFINITE or MF_NO_ROWS */
} mf_pls_components;

/* The components that NIPALS finds; one that the rows cannot support is zero. Variances come from
 * raw moments, so first shift the columns and the targets to somewhere near their centres. */
mf_error mf_fit_pls(mf_context *context, const mf_table *table, const mf_pls_settings *settings,
                    const mf_pls_components *out);

/* The inner products of each replicate's rows, once its columns are multiplied by their gains.
 *   gain      in   [batch][columns]
 *   products  out  [batch][rows][rows]  zero where either row has weight 0 */
mf_error mf_row_products(mf_context *context, const mf_table *table, const double *gain,
                         double *products);

/* The `count` largest eigenvalues of symmetric matrices, and their vectors.
 *   matrices  in   [batch][order][order]  only the lower triangle matters
 *   values    out  [batch][count]         descending; NaN if the matrix is not finite
 *   vectors   out  [batch][count][order]  of unit length */
mf_error mf_leading_eigenvectors(mf_context *context, int64_t batch, int64_t order, int64_t count,
                                 const double *matrices, double *values, double *vectors);

/* ---- Many labellings of one table ----
 * Total scatter does not depend on the labels, so it is reduced once for each table, and LDA under
 * a further labelling costs O(rows * columns * K). There may be more columns than rows. */

typedef struct {
    int64_t tables, rows, columns, labellings;
    int64_t sets, tested;    /* each fit answers `sets` sets of `tested` rows */
    int32_t classes;         /* from 2 to 32767 */
    int32_t queries_batched; /* non-zero: queries is [tables][sets][tested][columns] */
    const double *x;         /* [tables][rows][columns]  the training rows */
    const int32_t *y;        /* [labellings][rows] */
    const double *queries;   /* [sets][tested][columns] */
    const int32_t *truth;    /* [labellings][tested] */
} mf_labellings;

typedef struct {
    mf_shrinkage estimator;
    double shrinkage;     /* from 0 to 1, for MF_SHRINK_FIXED */
    double ddof;          /* from 0 to 1; this and the next two are as in mf_covariance_rule */
    int32_t regularise, standardize;
    const double *priors; /* [K], or null for each labelling's class shares */
    const double *costs;  /* [K][K] by truth and answer, or null for equal costs */
    double reject;        /* a row whose top posterior is lower gets no class */
} mf_linear_rule;

typedef struct {
    int32_t *confusion; /* [tables][sets][labellings][K][K + 1] by truth and answer, or no answer */
    /* Null, or [tables][sets][labellings][K]: the pairs of a row of class k and a row of another
     * class in which the other has the higher odds of k. Ties count half. Takes O(tested^2). */
    double *misranked;
    int64_t scored;        /* how many of the first labellings have their posteriors written */
    double *log_posterior; /* [tables][sets][scored][tested][K] */
    int32_t *status;       /* [tables][labellings] */
} mf_relabelled;

/* Fit LDA to every table under every labelling, and answer the queries. A labelling that lacks a
 * class, or whose covariance is near singular, is declined with MF_SINGULAR: its counts are 0 and
 * its posteriors NaN, and mf_refit_discriminants can fit it. */
mf_error mf_relabel_discriminants(mf_context *context, const mf_labellings *labellings,
                                  const mf_linear_rule *rule, const mf_relabelled *results);

/* ---- Neighbours ----
 * Both kernels measure the distance from query rows to each replicate's rows of positive weight,
 * and serve several candidate settings from the one pass. Scratch grows with rows + queries.
 *   log_sum  out  [batch][queries][candidates][classes]  NaN for a query that is not finite and in
 *                 a failed replicate; otherwise 0 for a query that is not wanted
 *   status   out  [batch]  0, MF_NONFINITE or MF_NO_ROWS */

typedef struct {
    int64_t queries;
    int32_t x_batched;     /* non-zero: x is [batch][queries][columns] */
    const double *x;       /* [queries][columns] */
    const uint8_t *wanted; /* [batch][queries], or null for all */
    /* Null, or [rows] where the queries are the table's first rows: none sees its own unit. */
    const int32_t *units;
    int32_t metrics;    /* 0 for Euclidean distance, 1 for one whitener, or one for each class */
    int64_t dimensions; /* of whitened coordinates; 0 for a whitener that only scales columns */
    const double *whitener; /* [batch][metrics][dimensions][columns] or [batch][metrics][columns] */
} mf_search;

typedef enum {
    MF_KERNEL_UNIFORM = 0,
    MF_KERNEL_EPANECHNIKOV = 1,
    MF_KERNEL_BIWEIGHT = 2,
    MF_KERNEL_TRIWEIGHT = 3,
    MF_KERNEL_NORMAL = 4
} mf_kernel;

/* The log of each class's weight among the k nearest rows and all rows tied with the k-th. A row
 * fills as many of the k places as its weight, rounded, and at least one. Equal votes are parted,
 * by at most 1e-10 of their size, in favour of the class whose rows are nearer.
 *   k  in  [batch][candidates]  each at least 1 */
mf_error mf_neighbour_votes(mf_context *context, const mf_table *table, const mf_search *search,
                            int32_t candidates, const int32_t *k, double *log_sum, int32_t *status);

/* The log of each class's sum of weight * g(u), with u = (distance / radius)^2. The normal kernel
 * has g = exp(-u / 2); the others have (1 - u)^kernel for u <= 1, and 0 beyond.
 *   radius  in  [batch][candidates]  a replicate fails unless each is positive and finite */
mf_error mf_kernel_sums(mf_context *context, const mf_table *table, const mf_search *search,
                        mf_kernel kernel, int32_t candidates, const double *radius, double *log_sum,
                        int32_t *status);

/* ---- Networks ----
 * A network's parameters are one vector: layer by layer and unit by unit, each unit's weights and
 * then its bias. A layer of s units with r inputs has s (r + 1) of them. */

enum { MF_MAX_LAYERS = 64 };

/* A rectified linear unit gives max(z, 0), and its slope at z = 0 is taken as 0. */
typedef enum { MF_UNITS_TANH = 0, MF_UNITS_LOGISTIC = 1, MF_UNITS_RELU = 2 } mf_activation;

/* What the last layer does with its sums z, and the loss that goes with it. */
typedef enum {
    MF_OUTPUT_LINEAR = 0,   /* z; mean squared error over rows and outputs */
    MF_OUTPUT_TANH = 1,     /* (tanh(z) + 1) / 2; the same loss */
    MF_OUTPUT_LOGISTIC = 2, /* 1 / (1 + exp(-z)); each output's cross-entropy, mean over rows */
    MF_OUTPUT_SOFTMAX = 3   /* two outputs or more; cross-entropy, mean over rows */
} mf_output;

typedef struct {
    int32_t layers;       /* hidden layers + 1, at most MF_MAX_LAYERS */
    const int32_t *sizes; /* [layers + 1]  inputs, each hidden layer's units, outputs */
    mf_activation activation;
    mf_output output;
} mf_network;

typedef enum { MF_ROLE_TRAINING = 0, MF_ROLE_VALIDATION = 1, MF_ROLE_TEST = 2 } mf_role;

/* What a batch of networks sees. Without `targets` the table's labels are coded as zeros and ones:
 * it has as many classes as the network has outputs, or two for one output. */
typedef struct {
    const mf_table *table;
    const double *targets;   /* [rows][outputs], or null */
    int32_t targets_batched; /* non-zero: targets is [batch][rows][outputs] */
    const uint8_t *roles;    /* [batch][rows] of mf_role; null if every row trains */
    const double *centre;    /* [batch][columns]  the inputs are (x - centre) gain; */
    const double *gain;      /* [batch][columns]  both null for x itself */
} mf_network_data;

typedef enum {
    MF_SOLVER_LM = 0,       /* Levenberg-Marquardt */
    MF_SOLVER_SCG = 1,      /* Moller's scaled conjugate gradient */
    MF_SOLVER_MOMENTUM = 2, /* back-propagation with momentum */
    MF_SOLVER_BAYES = 3     /* Levenberg-Marquardt that estimates the decay, biases included */
} mf_solver;

/* The linear system of a Levenberg-Marquardt step. Primal and dual give the same step. */
typedef enum {
    MF_SYSTEM_AUTO = 0,      /* the smaller of those two, for each replicate */
    MF_SYSTEM_PRIMAL = 1,    /* an equation for each parameter */
    MF_SYSTEM_DUAL = 2,      /* an equation for each residual */
    MF_SYSTEM_ITERATIVE = 3, /* nearly that step, by conjugate gradients, with no matrix */
    MF_SYSTEM_TRUNCATED = 4  /* a rough step, by at most three preconditioned iterations */
} mf_system;

typedef enum {
    MF_FLOAT64 = 0,
    MF_MIXED = 1, /* the primal system in float32; loss and gradient in float64 */
    MF_FLOAT32 = 2
} mf_precision;

/* The objective is loss + decay sum(w^2) + elimination sum(w^2 / (w^2 + elimination_scale^2)),
 * over the weights but not the biases. */
typedef struct {
    double decay, elimination, elimination_scale;
    double adaptation;      /* each epoch, elimination is times exp(-adaptation (1 - accuracy)) */
    int64_t adaptive_scale; /* non-zero: the scale is the least |w|, if that is larger */
    int64_t max_epochs;
    int64_t max_failures; /* epochs with validation loss above its best; 0 for no such stop */
    double goal;          /* stop at this training loss */
    double min_gradient;  /* or at this length of the objective's gradient */
    double tolerance;     /* or when the objective moves by less than this share of itself */
    int64_t patience;     /* in this many steps running */
    double damping, damping_decrease, damping_increase, max_damping;
    double learning_rate, momentum;
} mf_training;

typedef struct {
    mf_solver solver;
    mf_system system;
    mf_precision precision;
    const mf_training *settings;
    int32_t settings_batched; /* non-zero: settings is [batch] */
    const uint8_t *mask;      /* [batch][parameters], 0 holds a parameter at zero; or null */
    int64_t history_length;   /* epochs to record, the start being epoch 0 */
    int32_t count_parameters; /* non-zero: MF_SOLVER_LM reports effective_parameters too */
    /* [batch][rows] in the place of the table's weights for the curvature, such as those of a
     * sample, and 0 wherever they are; or null. Only for iterative and truncated steps. */
    const double *curvature_weights;
} mf_trainer;

typedef enum {
    MF_STOP_NONE = 0, /* still running */
    MF_STOP_GOAL = 1,
    MF_STOP_MAX_EPOCHS = 2,
    MF_STOP_MIN_GRADIENT = 3,
    MF_STOP_MAX_DAMPING = 4,
    MF_STOP_VALIDATION = 5,
    MF_STOP_TOLERANCE = 6,
    MF_STOP_FAILED = 7
} mf_stop;

typedef struct {
    int32_t status, stop, epochs, best_epoch;
    double losses[3]; /* by mf_role, at the parameters returned; NaN for a role without rows */
    double objective; /* the same, with the penalties */
    double decay, elimination, elimination_scale; /* as training left them */
    /* The trace of G (G + 2 decay I)^-1, G being the Gauss-Newton matrix; NaN if not asked for. */
    double effective_parameters;
} mf_network_outcome;

/* No penalty, and the customary constants of each solver's stopping rule and step. */
mf_training mf_training_defaults(void);

typedef enum {
    MF_SCALE_STANDARD = 0, /* weighted mean 0 and variance 1 */
    MF_SCALE_RANGE = 1     /* least -1 and largest 1 */
} mf_scale;

/* Scale each column on each replicate's rows. A constant column gets gain 0.
 *   centre, gain  out  [batch][columns] */
mf_error mf_column_scaling(mf_context *context, const mf_table *table, mf_scale kind,
                           double *centre, double *gain);

/* Nguyen-Widrow starting parameters, a function of the seed, the replicate and the start alone.
 *   replicates  in   [batch]
 *   params      out  [batch][starts][parameters] */
mf_error mf_network_start(mf_context *context, const mf_network *network, uint32_t seed,
                          int64_t batch, const uint32_t *replicates, int64_t starts,
                          double *params);

/* Train a network on each replicate. It returns the parameters of least validation loss if that
 * can stop it, and otherwise those of least objective.
 *   params    in, out  [batch][parameters]  NaN where the status is a failure
 *   outcomes  out      [batch]
 *   history   out      [batch][history_length][3]  losses by mf_role, NaN after the last epoch */
mf_error mf_network_train(mf_context *context, const mf_network *network,
                          const mf_network_data *data, const mf_trainer *trainer, double *params,
                          mf_network_outcome *outcomes, double *history);

/* The outputs at every row, or if `raw` the last layer's sums. Reads only x, centre and gain.
 *   params   in   [batch][parameters]
 *   outputs  out  [batch][rows][outputs] */
mf_error mf_network_outputs(mf_context *context, const mf_network *network,
                            const mf_network_data *data, const double *params, int32_t raw,
                            double *outputs);

/* The training loss, its gradient and its Gauss-Newton matrix; NaN for unusable row weights.
 *   params    in   [batch][parameters]
 *   loss      out  [batch]
 *   gradient  out  [batch][parameters]
 *   matrix    out  [batch][parameters][parameters] */
mf_error mf_network_normal_equations(mf_context *context, const mf_network *network,
                                     const mf_network_data *data, const double *params,
                                     double *loss, double *gradient, double *matrix);

/* The weight-elimination penalty, strength sum(w^2 / (w^2 + scale^2)). Its `curvature` is
 * gradient / w, that of the least parabola about 0 that touches the penalty at w from above.
 *   weights              in   [batch][count]
 *   strength, scale      in   [batch]
 *   value                out  [batch]
 *   gradient, curvature  out  [batch][count] */
mf_error mf_elimination_penalty(mf_context *context, int64_t batch, int64_t count,
                                const double *weights, const double *strength, const double *scale,
                                double *value, double *gradient, double *curvature);

/* Zero the weights smaller than the threshold, fold each unit that no weight enters into the next
 * biases, and clear each unit that no weight leaves.
 *   threshold  in       [batch]
 *   params     in, out  [batch][parameters]
 *   mask       out      [batch][parameters]  1 for what is left */
mf_error mf_network_prune(mf_context *context, const mf_network *network, int64_t batch,
                          const double *threshold, double *params, uint8_t *mask);

/* ---- Least squares on the caller's own model ---- */

/* Write the residuals [rows] of problem number `problem` at `params`, and their derivatives
 * `jacobian` [rows][parameters]. Rows of weight 0 are not read. Where the model is undefined, write
 * NaN: the step is then refused. Return 0, or anything else to end the call with MF_CANCELLED. */
typedef int32_t (*mf_residual_fn)(void *user, int64_t problem, const double *params,
                                  double *residuals, double *jacobian);

/* The same for `count` problems at once, each in a column, so that a loop over them vectorises:
 * problems [count], params [parameters][count], residuals [rows][count] and jacobian
 * [rows][parameters][count]. Under `differences` a problem fills several columns. */
typedef int32_t (*mf_batch_residual_fn)(void *user, int64_t count, const int64_t *problems,
                                        const double *params, double *residuals, double *jacobian);

/* What a step of a formula computes from its operands a and b. */
typedef enum {
    MF_NUMBER, /* numbers[a] */
    MF_SHARED, /* numbers[a + row] */
    MF_OWN,    /* own[problem][a][row] */
    /* In all the rest, a and b are earlier nodes. */
    MF_ADD, MF_SUBTRACT, MF_MULTIPLY, MF_DIVIDE, MF_POWER, MF_MAXIMUM,
    MF_LESS, MF_LESS_EQUAL, /* 1 or 0 */
    MF_KEEP,                /* a, or 0 where b is 0 */
    /* These are functions of a alone. */
    MF_EXP, MF_LOG, MF_SQRT, MF_TANH, MF_EXPM1, MF_LOG1P, MF_SIN, MF_COS, MF_ARCTAN, MF_ERF, MF_ERFC
} mf_operation;

/* A residual that the solver evaluates and differentiates itself. The first nodes are the
 * parameters, each step adds one more, and the last is the residual. */
typedef struct {
    int64_t steps, number_count, own_count;
    const int32_t *program; /* [steps][3] an mf_operation, a and b */
    const double *numbers;  /* [number_count] */
    const double *own;      /* [batch][own_count][rows] */
} mf_formula;

/* What a residual r costs, with z = (r / loss_scale)^2. */
typedef enum {
    MF_CURVE_SQUARED = 0, /* r^2 */
    MF_CURVE_SOFT_L1 = 1, /* loss_scale^2 * 2 (sqrt(1 + z) - 1) */
    MF_CURVE_HUBER = 2,   /* r^2 up to z = 1, then loss_scale^2 * (2 sqrt(z) - 1) */
    MF_CURVE_CAUCHY = 3,  /* loss_scale^2 * log(1 + z) */
    MF_CURVE_POISSON = 4  /* the deviance of a count; needs `observed`, and takes no `sigma` */
} mf_curve_loss;

/* `batch` problems, each to minimise the sum of weight * loss(residual / sigma), plus for each
 * parameter elimination * u^2 / (1 + u^2), where u is the parameter over its elimination_scale.
 * Several problems advance together, so calls for different problems alternate. */
typedef struct {
    int64_t batch, rows, parameters;
    mf_residual_fn residual;     /* null if `batch_residual` or `formula` is given */
    void *user;                  /* passed to `residual` as it is */
    int32_t start_batched;       /* non-zero: start is [batch][parameters] */
    const double *start;         /* [parameters], moved inside the bounds if need be */
    const double *weights;       /* [batch][rows] frequencies, or null */
    const uint8_t *counts;       /* [batch][rows], read if `weights` is null; or null for ones */
    const double *lower, *upper; /* [parameters] each, or null for no bound */
    const double *elimination;   /* [parameters], or null for no penalty */
    const double *elimination_scale; /* [parameters], or null for ones */
    int32_t max_iterations;          /* Jacobians for each problem; 0 means 1000 */
    double tolerance; /* stop when no step would gain this share of the cost; 0 means 5e-14,
                         or 2e-16 under a robust loss */
    mf_batch_residual_fn batch_residual;
    int64_t width;          /* problems that `batch_residual` advances together; 0 means 32 */
    int32_t differences;    /* non-zero: `jacobian` is null, and forward differences stand in */
    const double *observed; /* null, or [batch][rows] to subtract from what the function writes;
                               a row is left out where this is NaN */
    const double *sigma;    /* [rows] positive errors, NaN to leave a row out; or null for ones */
    int32_t sigma_batched;  /* non-zero: sigma is [batch][rows] */
    int32_t absolute_sigma; /* non-zero: the residuals do not rescale a squared loss's covariance */
    mf_curve_loss loss;
    double loss_scale;         /* 0 means 1 */
    const mf_formula *formula; /* null, or in place of `batch_residual` */
} mf_problems;

/* Only `params` and `status` are required. A status is 0, MF_NONFINITE or MF_NO_ROWS (the numbers
 * are then NaN), or holds MF_UNCONVERGED or MF_SINGULAR (`params` is then the best point found;
 * MF_SINGULAR says that the data do not determine it, and the covariance is NaN). */
typedef struct {
    double *params;      /* [batch][parameters] */
    double *covariance;  /* [batch][parameters][parameters]; zeros for one held at a bound */
    double *rss;         /* [batch] the weighted sum of the losses, without the penalty */
    int32_t *iterations; /* [batch] */
    int32_t *status;     /* [batch] */
} mf_solutions;

/* Levenberg-Marquardt, with damping scaled so that the parameters' units do not matter. */
mf_error mf_least_squares(mf_context *context, const mf_problems *problems,
                          const mf_solutions *solutions);

/* Solve (J'WJ + damping diag(scale)) step = -J'Wr for each problem. A parameter that affects no
 * residual gets a step of 0.
 *   jacobian   in   [batch][rows][parameters]
 *   residuals  in   [batch][rows]
 *   weights    in   [batch][rows], or null for ones
 *   damping    in   [batch]
 *   scale      in   [batch][parameters], or null for the diagonal of J'WJ
 *   step       out  [batch][parameters]  NaN where the status is not 0
 *   decrease   out  [batch]              of the weighted sum of squares, were the model linear
 *   status     out  [batch]              0, MF_SINGULAR, MF_NONFINITE or MF_NO_ROWS */
mf_error mf_damped_update(mf_context *context, int64_t batch, int64_t rows, int64_t parameters,
                          const double *jacobian, const double *residuals, const double *weights,
                          const double *damping, const double *scale, double *step,
                          double *decrease, int32_t *status);

/* END DECLARATIONS */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
