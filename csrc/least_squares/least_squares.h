#ifndef MF_LEAST_SQUARES_H
#define MF_LEAST_SQUARES_H

#include "core/call.h"

typedef struct {
    int64_t batch, rows, parameters;
    const double *jacobian, *residuals, *weights, *damping, *scale;
    double *step, *decrease;
    int32_t *status;
} update_request;

static inline bool is_robust(mf_curve_loss loss) {
    return loss != MF_CURVE_SQUARED && loss != MF_CURVE_POISSON;
}

typedef mf_error search_kernel(mf_context *context, const mf_problems *problems,
                               const mf_solutions *solutions);
typedef mf_error update_kernel(mf_context *context, const update_request *request);

MF_DECLARE(search_kernel, least_squares, f64);
MF_DECLARE(update_kernel, damped_update, f64);

#endif
