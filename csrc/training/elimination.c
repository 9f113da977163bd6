#include "training/elimination.h"

#include "training/training.h"

double MF_SYMBOL(elimination_penalty)(int64_t count, const double *weights, double strength,
                                      double scale, double *gradient, double *curvature) {
    vec total = {0};
    for (int64_t j = 0; j < count; j += LANES) {
        const size_t bytes = (size_t)smaller(count - j, LANES) * sizeof(double);
        vec w = {0};
        memcpy(&w, weights + j, bytes);
        const elimination_terms terms = eliminate(w, 1 / (scale * scale));
        const vec pull = strength * terms.pull, slope = pull * w;
        total += terms.cost;
        memcpy(gradient + j, &slope, bytes);
        memcpy(curvature + j, &pull, bytes);
    }
    return strength * vec_sum(total);
}

static double unit_output(mf_activation activation, double sum) {
    if (activation == MF_UNITS_RELU) return sum < 0 ? 0 : sum;
    return activation == MF_UNITS_TANH ? tanh(sum) : (tanh(sum / 2) + 1) / 2;
}

/* A unit that no weight enters is a constant, which the next layer's biases can carry. */
static void fold_constant_units(const layout *net, int l, double *params) {
    const int64_t width = net->size[l] + 1, units = net->size[l + 1];
    for (int64_t u = 0; u < units; u++) {
        const double *unit = params + net->first_param[l] + u * width;
        bool entered = false;
        for (int64_t i = 0; i < width - 1; i++) entered |= unit[i] != 0;
        for (int64_t v = 0; v < net->size[l + 2] && !entered; v++) {
            double *next = params + net->first_param[l + 1] + v * (units + 1);
            next[units] += next[u] * unit_output(net->activation, unit[width - 1]);
            next[u] = 0;
        }
    }
}

static void mask_layer(const layout *net, int l, double *params, uint8_t *kept) {
    const int64_t width = net->size[l] + 1, units = net->size[l + 1];
    for (int64_t u = 0; u < units; u++) {
        bool used = l == net->layers - 1;
        for (int64_t v = 0; !used && v < net->size[l + 2]; v++)
            used = params[net->first_param[l + 1] + v * (units + 1) + u] != 0;
        for (int64_t i = 0, j = net->first_param[l] + u * width; i < width; i++, j++) {
            if (!used) params[j] = 0;
            kept[j] = used && (params[j] != 0 || i == width - 1);
        }
    }
}

void MF_SYMBOL(network_prune)(const layout *net, double threshold, double *params, uint8_t *kept) {
    for (int l = 0; l < net->layers; l++)
        for (int64_t j = net->first_param[l]; j < net->first_param[l + 1]; j += net->size[l] + 1)
            for (int64_t i = j; i < j + net->size[l]; i++)
                params[i] = fabs(params[i]) < threshold ? 0 : params[i];
    for (int l = 0; l < net->layers - 1; l++) fold_constant_units(net, l, params);
    for (int l = net->layers - 1; l >= 0; l--) mask_layer(net, l, params, kept);
}
