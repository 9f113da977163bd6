/* The per-instruction-set bodies of the public entries. Arguments are already checked. */
#ifndef MF_GAUSSIAN_KERNELS_H
#define MF_GAUSSIAN_KERNELS_H

#include "core/call.h"

typedef struct {
    const double *priors;
    bool held_out_only, distances;
    int16_t *predicted; /* either output may be null */
    double *scores;
    mf_refit_options options;
} score_request;

typedef mf_error moments_kernel(mf_context *, const mf_table *, bool diagonal, const mf_moments *);
typedef mf_error centres_kernel(mf_context *, const mf_table *, const int32_t *order, double *);
typedef mf_error selection_kernel(mf_context *, const mf_table *, int64_t count, int32_t *chosen);
typedef mf_error fit_kernel(mf_context *, const mf_moments *, const mf_covariance_rule *,
                            const mf_gaussians *);
typedef mf_error score_kernel(mf_context *, const mf_gaussians *, const mf_table *,
                              const score_request *);
typedef mf_error refit_kernel(mf_context *, const mf_table *, int32_t matrices,
                              const mf_covariance_rule *, const score_request *, int32_t *status);

MF_DECLARE(moments_kernel, weighted_moments, f64);
MF_DECLARE(centres_kernel, known_centres, f64);
MF_DECLARE(selection_kernel, best_columns, f64);
MF_DECLARE(fit_kernel, fit_gaussians, f64);
MF_DECLARE(score_kernel, score_gaussians, f64);
MF_DECLARE(refit_kernel, refit_discriminants, f64);

#endif
