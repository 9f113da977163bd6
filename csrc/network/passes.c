/* Passes over the rows, forward and back: the loss, its gradient, its curvature on a vector. */
#include "core/elementary.h"
#include "network/blocks.h"

static void narrow(const layout *net, const double *params, real *weights) {
    for (int64_t j = 0; j < net->params; j++)
        weights[j] = fabs(params[j]) < NEGLIGIBLE ? 0 : (real)params[j];
}

static void use_store(engine *e, int64_t first) {
    e->activity = e->store + first * store_height(e->net);
    e->outputs = layer_activity(e, e->net->layers);
}

/* A NaN sum stays NaN, so that a fit that has failed is seen to. */
INLINE vec rectify(vec sums) { return choose(sums < 0, splat(0), sums); }

static void activate_hidden(mf_activation activation, real *activity, int64_t units, int64_t rows) {
    const bool logistic = activation == MF_UNITS_LOGISTIC, rectified = activation == MF_UNITS_RELU;
    const real half = logistic ? (real)0.5 : 1, shift = logistic ? (real)0.5 : 0;
    for (int64_t u = 0; u < units; u++, activity += BLOCK)
        for (int64_t n = 0; n < rows; n += LANES) {
            const vec z = AT(activity + n);
            if (rectified) AT(activity + n) = rectify(z);
            else AT(activity + n) = half * vec_tanh(half * z) + shift;
        }
    for (int64_t n = 0; n < rows; n += LANES) AT(activity + n) = splat(1);
}

static void forward(engine *e, const block *b) {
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

static void visit(engine *e, const block *b, bool raw) {
    use_store(e, 0);
    forward(e, b);
    if (!raw) activate_outputs(e, b);
}

void begin_revisits(engine *e, const double *params) {
    const size_t bytes = (size_t)e->net->params * sizeof(real);
    narrow(e->net, params, e->weights);
    e->is_stored = e->is_stored && memcmp(e->stored_weights, e->weights, bytes) == 0;
    if (e->stored_weights && !e->is_stored) memcpy(e->stored_weights, e->weights, bytes);
}

void revisit(engine *e, const block *b) {
    const bool has_room = b->first + BLOCK <= e->stored_rows;
    use_store(e, has_room ? BLOCK + b->first : 0);
    if (has_room && e->is_stored) return;
    forward(e, b);
    activate_outputs(e, b);
    if (b->first + b->rows == e->rows[MF_ROLE_TRAINING]) e->is_stored = e->stored_rows > 0;
}

void backward(engine *e, const block *b, real *signal, int64_t stride) {
    const layout *net = e->net;
    for (int l = net->layers - 1; l > 0; l--) {
        const columns above = {signal + net->first_unit[l] * stride, stride};
        product_times_slopes(e, l - 1, SET, b->stride, net->size[l + 1],
                             transposed(e->weights + net->first_param[l], net->size[l] + 1), above,
                             signal + net->first_unit[l - 1] * stride, stride);
    }
}

static real *layer_gradient(const engine *e, int l) {
    real *at = e->gradient;
    for (int m = 0; m < l; m++) at += e->net->size[m + 1] * padded(e->net->size[m] + 1);
    return at;
}

void add_to_gradient(engine *e, int l, columns inputs, int64_t rows, bool first) {
    const int64_t width = e->net->size[l] + 1, units = e->net->size[l + 1], ld = padded(width);
    real *sums = layer_gradient(e, l);
    if (first) memset(sums, 0, (size_t)(units * ld) * sizeof *sums);
    add_dot_products(units, width, padded(rows), e->signal + e->net->first_unit[l] * BLOCK, BLOCK,
                     inputs.at, inputs.stride, sums, ld);
}

void take_gradient(const engine *e, double *gradient) {
    const real *sums = e->gradient;
    for (int l = 0; l < e->net->layers; l++) {
        const int64_t width = e->net->size[l] + 1;
        for (int64_t u = 0; u < e->net->size[l + 1]; u++, sums += padded(width))
            for (int64_t i = 0; i < width; i++) *gradient++ = sums[i];
    }
}

static void back_propagate(engine *e, const block *b) {
    backward(e, b, e->signal, BLOCK);
    for (int l = 0; l < e->net->layers; l++)
        add_to_gradient(e, l, layer_inputs(e, b, l), b->rows, b->first == 0);
}

score measure_rows(engine *e, mf_role role, const double *params, double *gradient) {
    if (e->rows[role] == 0) return (score){NAN, NAN};
    score total = {0, 0};
    if (role == MF_ROLE_TRAINING) begin_revisits(e, params);
    else narrow(e->net, params, e->weights);
    for (int64_t first = 0; first < e->rows[role]; first += BLOCK) {
        const block b = block_at(e, role, first);
        if (role == MF_ROLE_TRAINING) revisit(e, &b);
        else visit(e, &b, false);
        total.loss += output_loss(e, &b);
        if (gradient) back_propagate(e, &b);
        else total.accuracy += output_hits(e, &b);
        if (cancelled(e->context)) break;
    }
    if (gradient) take_gradient(e, gradient);
    /* For standardised targets this is the share of the variance explained. */
    if (e->net->output == MF_OUTPUT_LINEAR) total.accuracy = fmax(1 - total.loss, 0);
    return total;
}

/* Set the last layer's signal to the change in its sums along e->direction. */
static void forward_change(engine *e, const block *b) {
    const layout *net = e->net;
    for (int l = 0; l < net->layers; l++) {
        const int64_t width = net->size[l] + 1, units = net->size[l + 1];
        const columns inputs = layer_inputs(e, b, l);
        real *change = e->signal + net->first_unit[l] * BLOCK;
        if (l)
            product(SET, units, b->stride, width - 1,
                    by_rows(e->weights + net->first_param[l], width), change - (width - 1) * BLOCK,
                    BLOCK, change, BLOCK);
        const strided direction = by_rows(e->direction + net->first_param[l], width);
        const accumulation mode = l ? ADD : SET;
        if (l + 1 < net->layers)
            product_times_slopes(e, l, mode, b->stride, width, direction, inputs, change, BLOCK);
        else
            product(mode, units, b->stride, width, direction, inputs.at, inputs.stride, change,
                    BLOCK);
    }
}

void multiply_rows(engine *e, const double *params, const double *direction, double *out) {
    begin_revisits(e, params);
    narrow(e->net, direction, e->direction);
    for (int64_t first = 0; first < e->rows[MF_ROLE_TRAINING]; first += BLOCK) {
        const block b = block_at(e, MF_ROLE_TRAINING, first);
        revisit(e, &b);
        forward_change(e, &b);
        output_curvature(e, &b);
        back_propagate(e, &b);
        if (cancelled(e->context)) break;
    }
    take_gradient(e, out);
}

void predict_rows(engine *e, const replicate *rep, const double *params, bool raw, double *out) {
    const int64_t rows = rep->data->table->rows, outputs = e->net->outputs;
    narrow(e->net, params, e->weights);
    for (int64_t first = 0; first < rows && !cancelled(e->context); first += BLOCK) {
        const int64_t count = smaller(rows - first, BLOCK);
        const block b = {first, count, padded(count), e->data, NULL, NULL};
        int64_t which[BLOCK];
        for (int n = 0; n < BLOCK; n++) which[n] = first + n;
        pack_inputs(rep, which, count, e->data);
        visit(e, &b, raw);
        const real *values = raw ? layer_activity(e, e->net->layers - 1) : e->outputs;
        for (int64_t k = 0; k < outputs; k++)
            for (int64_t n = 0; n < count; n++)
                out[(first + n) * outputs + k] = values[k * BLOCK + n];
    }
}
