#ifndef MF_NEIGHBOURS_H
#define MF_NEIGHBOURS_H

#include "core/call.h"

typedef struct {
    const mf_table *table;
    const mf_search *search;
    int32_t candidates;
    double *log_sum;
    int32_t *status;
} search_request;

typedef mf_error votes_kernel(mf_context *context, const search_request *request, const int32_t *k);
typedef mf_error sums_kernel(mf_context *context, const search_request *request, mf_kernel kernel,
                             const double *radius);

MF_DECLARE(votes_kernel, neighbour_votes, f64);
MF_DECLARE(sums_kernel, kernel_sums, f64);

#endif
