/* The network kernels behind the public entries. */
#ifndef MF_TRAINING_H
#define MF_TRAINING_H

#include "network/engine.h"

typedef mf_error scaling_kernel(mf_context *context, const mf_table *table, mf_scale kind,
                                double *centre, double *gain);
typedef mf_error start_kernel(mf_context *context, const layout *net, uint32_t seed, int64_t batch,
                              const uint32_t *replicates, int64_t starts, double *params);
typedef mf_error train_kernel(mf_context *context, const layout *net, const mf_network_data *data,
                              const mf_trainer *trainer, double *params,
                              mf_network_outcome *outcomes, double *history);
typedef mf_error outputs_kernel(mf_context *context, const layout *net, const mf_network_data *data,
                                const double *params, bool raw, double *outputs);
typedef mf_error equations_kernel(mf_context *context, const layout *net,
                                  const mf_network_data *data, const double *params, double *loss,
                                  double *gradient, double *matrix);
/* Returns the penalty. */
typedef double penalty_kernel(int64_t count, const double *weights, double strength, double scale,
                              double *gradient, double *curvature);
typedef void prune_kernel(const layout *net, double threshold, double *params, uint8_t *kept);

MF_DECLARE(scaling_kernel, column_scaling, f64);
MF_DECLARE(start_kernel, network_start, f64);
MF_DECLARE(train_kernel, network_train, f64);
MF_DECLARE(outputs_kernel, network_outputs, f64);
MF_DECLARE(equations_kernel, network_normal_equations, f64);
MF_DECLARE(penalty_kernel, elimination_penalty, f64);
MF_DECLARE(prune_kernel, network_prune, f64);

#endif
