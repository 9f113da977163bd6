/* The forward pass and the gradient, which every trainer shares. */
#include "core/elementary.h"
#include "network/blocks.h"

void set_weights(engine *e, const double *params) {
    for (int64_t j = 0; j < e->net->params; j++)
        e->weights[j] = fabs(params[j]) < NEGLIGIBLE ? 0 : (real)params[j];
}

static void activate_hidden(mf_activation activation, real *activity, int64_t units, int64_t rows) {
    const bool logistic = activation == MF_UNITS_LOGISTIC;
    const real half = logistic ? (real)0.5 : 1, shift = logistic ? (real)0.5 : 0;
    for (int64_t u = 0; u < units; u++, activity += BLOCK)
        for (int64_t n = 0; n < rows; n += LANES)
            AT(activity + n) = half * vec_tanh(half * AT(activity + n)) + shift;
    for (int64_t n = 0; n < rows; n += LANES) AT(activity + n) = splat(1);
}

void forward(engine *e, const block *b) {
    const layout *net = e->net;
    for (int l = 0; l < net->layers; l++) {
        const int64_t width = net->size[l] + 1, units = net->size[l + 1];
        const columns inputs = layer_inputs(e, b, l);
        real *activity = layer_activity(e, l);
        product(SET, units, b->stride, width, by_rows(e->weights + net->first_param[l], width),
                inputs.at, inputs.stride, activity, BLOCK);
        if (l + 1 < net->layers) activate_hidden(net->activation, activity, units, b->stride);
    }
}

void backward(engine *e, const block *b, real *signal, int64_t stride) {
    const layout *net = e->net;
    const real lowest = net->activation == MF_UNITS_LOGISTIC ? 0 : -1;
    for (int l = net->layers - 1; l > 0; l--) {
        const real *activity = layer_activity(e, l - 1);
        real *below = signal + net->first_unit[l - 1] * stride;
        product(SET, net->size[l], b->stride, net->size[l + 1],
                transposed(e->weights + net->first_param[l], net->size[l] + 1),
                signal + net->first_unit[l] * stride, stride, below, stride);
        for (int64_t u = 0; u < net->size[l]; u++)
            for (int64_t n = 0; n < b->stride; n += LANES) {
                const vec a = AT(activity + u * BLOCK + n);
                AT(below + u * stride + n) *= (1 - a) * (a - lowest);
            }
    }
}

static real *layer_gradient(const engine *e, int l) {
    real *at = e->gradient;
    for (int m = 0; m < l; m++) at += (e->net->size[m] + 1) * padded(e->net->size[m + 1]);
    return at;
}

void add_to_gradient(engine *e, int l, columns inputs, int64_t rows, bool first) {
    const int64_t units = e->net->size[l + 1], ld = padded(units);
    transpose_rows(e, (columns){e->signal + e->net->first_unit[l] * BLOCK, BLOCK}, units, rows);
    product(first ? SET : ADD, e->net->size[l] + 1, units, rows, by_rows(inputs.at, inputs.stride),
            e->by_row, ld, layer_gradient(e, l), ld);
}

void take_gradient(const engine *e, double *gradient) {
    for (int l = 0; l < e->net->layers; l++) {
        const int64_t width = e->net->size[l] + 1, units = e->net->size[l + 1], ld = padded(units);
        const real *sums = layer_gradient(e, l);
        double *out = gradient + e->net->first_param[l];
        for (int64_t i = 0; i < width; i++)
            for (int64_t u = 0; u < units; u++) out[u * width + i] = sums[i * ld + u];
    }
}

score measure_rows(engine *e, mf_role role, const double *params, double *gradient) {
    if (e->rows[role] == 0) return (score){NAN, NAN};
    score total = {0, 0};
    set_weights(e, params);
    for (int64_t first = 0; first < e->rows[role]; first += BLOCK) {
        const block b = block_at(e, role, first);
        forward(e, &b);
        activate_outputs(e, &b);
        total.loss += output_loss(e, &b);
        if (gradient) {
            backward(e, &b, e->signal, BLOCK);
            for (int l = 0; l < e->net->layers; l++)
                add_to_gradient(e, l, layer_inputs(e, &b, l), b.rows, first == 0);
        } else {
            total.accuracy += output_hits(e, &b);
        }
        if (cancelled(e->context)) break;
    }
    if (gradient) take_gradient(e, gradient);
    /* For standardised targets this is the share of the variance explained. */
    if (e->net->output == MF_OUTPUT_LINEAR) total.accuracy = fmax(1 - total.loss, 0);
    return total;
}

void predict_rows(engine *e, const replicate *rep, const double *params, bool raw, double *out) {
    const int64_t rows = rep->data->table->rows, outputs = e->net->outputs;
    const real *values = raw ? layer_activity(e, e->net->layers - 1) : e->outputs;
    set_weights(e, params);
    for (int64_t first = 0; first < rows && !cancelled(e->context); first += BLOCK) {
        const int64_t count = smaller(rows - first, BLOCK);
        const block b = {first, count, padded(count), e->data, NULL, NULL};
        int64_t which[BLOCK];
        for (int n = 0; n < BLOCK; n++) which[n] = first + n;
        pack_inputs(rep, which, count, e->data);
        forward(e, &b);
        if (!raw) activate_outputs(e, &b);
        for (int64_t k = 0; k < outputs; k++)
            for (int64_t n = 0; n < count; n++)
                out[(first + n) * outputs + k] = values[k * BLOCK + n];
    }
}
