#include <math.h>

#include "training/training.h"

static mf_error lay_out(const mf_network *network, int64_t batch, layout *net) {
    if (!network || !network->sizes || network->layers < 1 || network->layers > MF_MAX_LAYERS ||
        (unsigned)network->activation > MF_UNITS_RELU ||
        (unsigned)network->output > MF_OUTPUT_SOFTMAX)
        return MF_BAD_ARGUMENT;
    *net = (layout){
        .layers = network->layers, .activation = network->activation, .output = network->output};
    for (int l = 0; l <= net->layers; l++)
        if ((net->size[l] = network->sizes[l]) < 1) return MF_BAD_ARGUMENT;
    for (int l = 0; l < net->layers; l++) {
        net->params = net->first_param[l] + (net->size[l] + 1) * net->size[l + 1];
        if (net->params > INT32_MAX) return MF_TOO_LARGE;
        net->first_param[l + 1] = net->params;
        net->first_unit[l + 1] = net->units = net->first_unit[l] + net->size[l + 1];
    }
    net->inputs = net->size[0];
    net->outputs = net->size[net->layers];
    net->residuals = net->outputs - (net->output == MF_OUTPUT_SOFTMAX);
    return net->residuals ? mf_check_extents(batch, net->params, 1, 1) : MF_BAD_ARGUMENT;
}

static mf_error check_inputs(const mf_context *context, const mf_network *network,
                             const mf_network_data *data, mf_isa *isa, layout *net) {
    MF_TRY(mf_check_context(context, isa));
    if (!data || !data->centre != !data->gain) return MF_BAD_ARGUMENT;
    MF_TRY(mf_check_table(data->table));
    MF_TRY(lay_out(network, data->table->batch, net));
    if (data->table->columns != net->inputs) return MF_BAD_ARGUMENT;
    return mf_check_extents(data->table->batch, data->table->rows, net->outputs, 1);
}

static mf_error check_targets(const mf_network_data *data, const layout *net) {
    const mf_table *table = data->table;
    if (!data->targets && table->classes != larger(net->outputs, 2)) return MF_BAD_ARGUMENT;
    for (int64_t i = 0; data->roles && i < table->batch * table->rows; i++)
        if (data->roles[i] >= ROLES) return MF_BAD_ARGUMENT;
    return MF_OK;
}

/* Every comparison fails for NaN. The limits on the damping are what ends a run of rejections. */
static bool is_valid(const mf_training *s) {
    return s->decay >= 0 && s->elimination >= 0 && s->elimination_scale > 0 && s->adaptation >= 0 &&
           s->max_epochs >= 0 && s->max_epochs < INT32_MAX && s->max_failures >= 0 &&
           s->tolerance >= 0 && s->patience >= 1 && s->damping > 0 && s->damping_decrease > 0 &&
           s->damping_increase > 1 && isfinite(s->max_damping) && s->learning_rate > 0 &&
           s->momentum >= 0 && s->momentum < 1;
}

static mf_error check_trainer(const mf_trainer *trainer, int64_t batch) {
    if (!trainer || !trainer->settings || (unsigned)trainer->solver > MF_SOLVER_BAYES ||
        (unsigned)trainer->system > MF_SYSTEM_TRUNCATED ||
        (unsigned)trainer->precision > MF_FLOAT32)
        return MF_BAD_ARGUMENT;
    const bool marquardt = trainer->solver == MF_SOLVER_LM || trainer->solver == MF_SOLVER_BAYES;
    if (trainer->curvature_weights && !(marquardt && trainer->system >= MF_SYSTEM_ITERATIVE))
        return MF_BAD_ARGUMENT;
    for (int64_t b = 0; b < (trainer->settings_batched ? batch : 1); b++)
        if (!is_valid(trainer->settings + b)) return MF_BAD_ARGUMENT;
    return mf_check_extents(batch, trainer->history_length, ROLES, 1);
}

mf_training mf_training_defaults(void) {
    return (mf_training){.elimination_scale = 0.1,
                         .max_epochs = 1000,
                         .max_failures = 6,
                         .min_gradient = 1e-7,
                         .patience = 1,
                         .damping = 1e-3,
                         .damping_decrease = 0.1,
                         .damping_increase = 10,
                         .max_damping = 1e10,
                         .learning_rate = 0.01,
                         .momentum = 0.9};
}

mf_error mf_column_scaling(mf_context *context, const mf_table *table, mf_scale kind,
                           double *centre, double *gain) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(mf_check_table(table));
    if (!centre || !gain || (unsigned)kind > MF_SCALE_RANGE) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, column_scaling, f64)(context, table, kind, centre, gain);
}

mf_error mf_network_start(mf_context *context, const mf_network *network, uint32_t seed,
                          int64_t batch, const uint32_t *replicates, int64_t starts,
                          double *params) {
    mf_isa isa;
    layout net;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(lay_out(network, batch, &net));
    MF_TRY(mf_check_extents(batch, starts, net.params, 1));
    if (!replicates || !params) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, network_start, f64)(context, &net, seed, batch, replicates, starts,
                                              params);
}

mf_error mf_network_train(mf_context *context, const mf_network *network,
                          const mf_network_data *data, const mf_trainer *trainer, double *params,
                          mf_network_outcome *outcomes, double *history) {
    mf_isa isa;
    layout net;
    MF_TRY(check_inputs(context, network, data, &isa, &net));
    MF_TRY(check_targets(data, &net));
    MF_TRY(check_trainer(trainer, data->table->batch));
    if (!params || !outcomes || (trainer->history_length && !history)) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, network_train, f64)(context, &net, data, trainer, params, outcomes,
                                              history);
}

mf_error mf_network_outputs(mf_context *context, const mf_network *network,
                            const mf_network_data *data, const double *params, int32_t raw,
                            double *outputs) {
    mf_isa isa;
    layout net;
    MF_TRY(check_inputs(context, network, data, &isa, &net));
    if (!params || !outputs) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, network_outputs, f64)(context, &net, data, params, raw, outputs);
}

mf_error mf_network_normal_equations(mf_context *context, const mf_network *network,
                                     const mf_network_data *data, const double *params,
                                     double *loss, double *gradient, double *matrix) {
    mf_isa isa;
    layout net;
    MF_TRY(check_inputs(context, network, data, &isa, &net));
    MF_TRY(check_targets(data, &net));
    MF_TRY(mf_check_extents(data->table->batch, net.params, net.params, 1));
    if (!params || !loss || !gradient || !matrix) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, network_normal_equations, f64)(context, &net, data, params, loss,
                                                         gradient, matrix);
}

mf_error mf_elimination_penalty(mf_context *context, int64_t batch, int64_t count,
                                const double *weights, const double *strength, const double *scale,
                                double *value, double *gradient, double *curvature) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(mf_check_extents(batch, count, 1, 1));
    if (!weights || !strength || !scale || !value || !gradient || !curvature)
        return MF_BAD_ARGUMENT;
    for (int64_t b = 0, at = 0; b < batch; b++, at += count)
        value[b] = MF_SELECT(isa, elimination_penalty, f64)(
            count, weights + at, strength[b], scale[b], gradient + at, curvature + at);
    return MF_OK;
}

mf_error mf_network_prune(mf_context *context, const mf_network *network, int64_t batch,
                          const double *threshold, double *params, uint8_t *mask) {
    mf_isa isa;
    layout net;
    MF_TRY(mf_check_context(context, &isa));
    MF_TRY(lay_out(network, batch, &net));
    if (!threshold || !params || !mask) return MF_BAD_ARGUMENT;
    for (int64_t b = 0, at = 0; b < batch; b++, at += net.params)
        MF_SELECT(isa, network_prune, f64)(&net, threshold[b], params + at, mask + at);
    return MF_OK;
}
