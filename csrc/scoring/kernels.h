/* The per-instruction-set bodies of the public entries. Arguments are already checked. */
#ifndef MF_SCORING_KERNELS_H
#define MF_SCORING_KERNELS_H

#include "core/call.h"

/* Three votes of five must reach a threshold of 0.6, however they are rounded. */
#define REJECTION_SLACK 1e-9

typedef mf_error classify_kernel(mf_context *, const mf_scores *, const double *log_prior,
                                 const mf_decision *, int16_t *predicted, double *log_posterior);
typedef mf_error losses_kernel(mf_context *, const mf_scores *, const mf_table *, bool brier,
                               double *losses);
typedef mf_error ranks_kernel(mf_context *, const mf_scores *, const mf_table *, int64_t weightings,
                              double *shares);
typedef mf_error sums_kernel(mf_context *, const mf_table *, const double *values, double *sums);
typedef mf_error votes_kernel(mf_context *, const mf_table *, const int16_t *predicted,
                              uint32_t *votes);

MF_DECLARE(classify_kernel, classify, f64);
MF_DECLARE(losses_kernel, posterior_losses, f64);
MF_DECLARE(ranks_kernel, misranked, f64);
MF_DECLARE(sums_kernel, row_totals, f64);
MF_DECLARE(votes_kernel, count_answers, f64);

/* MF_BAD_ARGUMENT unless the costs are finite and not negative, and the threshold is a share. */
mf_error mf_check_decision(const mf_decision *decision, int32_t classes);

#endif
