#ifndef MF_LINEAR_H
#define MF_LINEAR_H

#include "core/call.h"

typedef mf_error linear_kernel(mf_context *context, const mf_table *table, const double *targets,
                               const mf_penalty_path *path, const mf_linear_fits *fits);
typedef mf_error losses_kernel(mf_context *context, const mf_table *table, const double *targets,
                               int64_t steps, const double *coef, const double *intercept,
                               double *losses);
typedef mf_error pls_kernel(mf_context *context, const mf_table *table,
                            const mf_pls_settings *settings, const mf_pls_components *out);
typedef mf_error products_kernel(mf_context *context, const mf_table *table, const double *gain,
                                 double *products);
typedef mf_error eigen_kernel(mf_context *context, int64_t batch, int64_t order, int64_t count,
                              const double *matrices, double *values, double *vectors);

MF_DECLARE(linear_kernel, fit_linear, f64);
MF_DECLARE(losses_kernel, linear_losses, f64);
MF_DECLARE(pls_kernel, fit_pls, f64);
MF_DECLARE(products_kernel, row_products, f64);
MF_DECLARE(eigen_kernel, leading_eigenvectors, f64);

/* The linear predictors that a table's model has: one for each class if there are over two. */
static inline int64_t outputs_for(int64_t classes) { return classes > 2 ? classes : 1; }

#endif
