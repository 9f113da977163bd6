/* Starting parameters after Nguyen and Widrow (1990): random directions, with biases that spread
 * the units' steep parts over inputs between -1 and 1. */
#include "core/simd.h"
#include "draws/draws.h"
#include "training/training.h"

static void spread_unit(double *unit, int64_t inputs, int64_t place, int64_t units) {
    const double length = 1.4 * pow((double)units, 1 / (double)inputs);
    double square = 0;
    for (int64_t i = 0; i < inputs; i++) square += unit[i] * unit[i];
    const double stretch = length / sqrt(square);
    for (int64_t i = 0; i < inputs; i++) unit[i] *= stretch;
    const double offset = units > 1 ? 2 * (double)place / (double)(units - 1) - 1 : 0;
    unit[inputs] = unit[0] < 0 ? -length * offset : length * offset;
}

/* Logistic units get the parameters that make them compute what tanh units would. */
static void to_logistic(double *unit, int64_t inputs, bool reads_units, bool is_hidden) {
    for (int64_t i = 0; i < inputs && reads_units; i++) {
        unit[inputs] -= unit[i];
        unit[i] *= 2;
    }
    for (int64_t i = 0; i <= inputs && is_hidden; i++) unit[i] *= 2;
}

static void shape_start(const layout *net, double *params) {
    for (int l = 0; l < net->layers; l++) {
        const int64_t inputs = net->size[l], units = net->size[l + 1];
        const bool hidden = l < net->layers - 1;
        for (int64_t u = 0; u < units; u++) {
            double *unit = params + net->first_param[l] + u * (inputs + 1);
            if (hidden || net->output == MF_OUTPUT_TANH) spread_unit(unit, inputs, u, units);
            if (net->activation == MF_UNITS_LOGISTIC) to_logistic(unit, inputs, l > 0, hidden);
        }
    }
}

mf_error MF_SYMBOL(network_start)(mf_context *context, const layout *net, uint32_t seed,
                                  int64_t batch, const uint32_t *replicates, int64_t starts,
                                  double *params) {
    const int64_t words = starts * net->params;
    arena scratch = arena_open(context);
    uint32_t *bits = TAKE(&scratch, uint32_t, 1, words);
    MF_TRY(arena_close(&scratch));
    for (int64_t b = 0; b < batch; b++, params += words) {
        MF_SYMBOL(random_words)(seed, MF_FOR_START, replicates[b], words, bits);
        /* Odd multiples of 2^-23: never zero, and the same in float32. */
        for (int64_t j = 0; j < words; j++) params[j] = (int32_t)(bits[j] >> 8 | 1) * 0x1p-23 - 1;
        for (int64_t s = 0; s < starts; s++) shape_start(net, params + s * net->params);
    }
    return MF_OK;
}
