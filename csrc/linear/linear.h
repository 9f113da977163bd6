#ifndef MF_LINEAR_H
#define MF_LINEAR_H

#include "core/call.h"

typedef mf_error linear_kernel(mf_context *context, const mf_table *table, const double *targets,
                               const mf_penalty_path *path, const mf_linear_fits *fits);

MF_DECLARE(linear_kernel, fit_linear, f64);

/* The linear predictors that a table's model has: one for each class if there are over two. */
static inline int64_t outputs_for(int64_t classes) { return classes > 2 ? classes : 1; }

#endif
