/* The last layer: its outputs, their loss, and that loss's slope and curvature. */
#include "core/elementary.h"
#include "network/blocks.h"

INLINE const real *last_sums(const engine *e) { return layer_activity(e, e->net->layers - 1); }

INLINE vec largest_sum(const real *z, int64_t outputs) {
    vec top = AT(z);
    for (int64_t k = 1; k < outputs; k++) top = vec_max(top, AT(z + k * BLOCK));
    return top;
}

INLINE void softmax(const real *z, int64_t outputs, real *o) {
    const vec top = largest_sum(z, outputs);
    vec total = {0};
    for (int64_t k = 0; k < outputs; k++)
        total += AT(o + k * BLOCK) = vec_exp(AT(z + k * BLOCK) - top);
    const vec inverse = 1 / total;
    for (int64_t k = 0; k < outputs; k++) AT(o + k * BLOCK) *= inverse;
}

void activate_outputs(engine *e, const block *b) {
    const mf_output kind = e->net->output;
    const real *z = last_sums(e), steepness = kind == MF_OUTPUT_TANH ? 2 : 1;
    for (int64_t n = 0; n < b->stride; n += LANES) {
        if (kind == MF_OUTPUT_SOFTMAX) {
            softmax(z + n, e->net->outputs, e->outputs + n);
            continue;
        }
        for (int64_t at = n; at < e->net->outputs * BLOCK; at += BLOCK) {
            if (kind == MF_OUTPUT_LINEAR) AT(e->outputs + at) = AT(z + at);
            else AT(e->outputs + at) = 1 / (1 + vec_exp(-steepness * AT(z + at)));
        }
    }
}

double output_hits(const engine *e, const block *b) {
    const real *z = last_sums(e);
    vec hits = {0};
    for (int64_t n = 0; n < b->stride; n += LANES) {
        vec top = AT(z + n), target = AT(b->targets + n);
        if (e->net->outputs == 1) target = choose(top > 0, target, 1 - target);
        for (int64_t k = 1; k < e->net->outputs; k++) {
            const vec sum = AT(z + k * BLOCK + n);
            target = choose(sum > top, AT(b->targets + k * b->stride + n), target);
            top = vec_max(top, sum);
        }
        hits += choose(target > (real)0.5, AT(b->share + n), splat(0));
    }
    return vec_sum(hits);
}

/* The derivative of an output by its sum, where the loss is squared. */
INLINE vec output_slope(mf_output kind, vec o) {
    if (kind == MF_OUTPUT_TANH) return 2 * o * (1 - o);
    return splat(1);
}

double output_loss(engine *e, const block *b) {
    const mf_output kind = e->net->output;
    const int64_t outputs = e->net->outputs;
    const real *z = last_sums(e), mean = 1 / (real)outputs;
    real *signal = e->signal + (e->net->units - outputs) * BLOCK;
    vec total = {0};
    for (int64_t n = 0; n < b->stride; n += LANES) {
        const vec share = AT(b->share + n), top = largest_sum(z + n, outputs);
        /* Logs are taken of the likeliest output only, which cannot have underflowed. */
        vec loss = {0};
        if (kind == MF_OUTPUT_SOFTMAX) loss = -vec_log(largest_sum(e->outputs + n, outputs));
        for (int64_t k = 0; k < outputs; k++) {
            const vec sum = AT(z + k * BLOCK + n), o = AT(e->outputs + k * BLOCK + n);
            const vec target = AT(b->targets + k * b->stride + n);
            vec slope = o - target;
            if (kind == MF_OUTPUT_SOFTMAX) {
                loss += target * (top - sum);
            } else if (kind == MF_OUTPUT_LOGISTIC) {
                loss += vec_max(splat(0), sum) - target * sum - vec_log(vec_max(o, 1 - o));
            } else {
                loss += mean * slope * slope;
                slope *= 2 * mean * output_slope(kind, o);
            }
            AT(signal + k * BLOCK + n) = share * slope;
        }
        total += share * loss;
    }
    return vec_sum(total);
}

/* A softmax is a chain of two-way choices, class r against all later ones, so its curvature has a
 * triangular root with one row fewer than there are classes. */
INLINE void softmax_roots(engine *e, const block *b, int64_t n, real *roots) {
    const int64_t outputs = e->net->outputs, residuals = outputs - 1;
    const real *o = e->outputs + n, *targets = b->targets + n;
    const vec root_share = vec_sqrt(AT(b->share + n)), least = splat(NEGLIGIBLE);
    vec later = vec_max(least, AT(o + residuals * BLOCK));
    vec targets_left = AT(targets + residuals * b->stride);
    for (int64_t r = residuals - 1; r >= 0; r--) {
        const vec own = vec_max(least, AT(o + r * BLOCK)), chance = own / (own + later);
        const vec root = vec_sqrt(chance * later), target = AT(targets + r * b->stride);
        const vec against = -root_share * root / later;
        targets_left += target;
        AT(e->residuals + r * BLOCK + n) = root_share * (targets_left * chance - target) / root;
        real *row = roots + r * BLOCK + n;
        for (int64_t k = 0; k < r; k++) AT(row + k * residuals * BLOCK) = splat(0);
        AT(row + r * residuals * BLOCK) = root_share * root;
        for (int64_t k = r + 1; k < outputs; k++)
            AT(row + k * residuals * BLOCK) = against * vec_max(least, AT(o + k * BLOCK));
        later += own;
    }
}

INLINE void diagonal_roots(engine *e, const block *b, int64_t n, real *roots) {
    const int64_t outputs = e->net->outputs;
    const bool squared = e->net->output != MF_OUTPUT_LOGISTIC;
    const vec root_share = vec_sqrt(AT(b->share + n) * (squared ? 2 / (real)outputs : 1));
    for (int64_t k = 0; k < outputs; k++) {
        const vec o = AT(e->outputs + k * BLOCK + n);
        const vec miss = root_share * (o - AT(b->targets + k * b->stride + n));
        vec root = output_slope(e->net->output, o);
        if (!squared) root = vec_sqrt(vec_max(splat(NEGLIGIBLE), o * (1 - o)));
        else root = vec_max(splat(NEGLIGIBLE), root);
        AT(e->residuals + k * BLOCK + n) = miss;
        if (!squared) AT(e->residuals + k * BLOCK + n) /= root;
        for (int64_t r = 0; r < outputs; r++) AT(roots + (k * outputs + r) * BLOCK + n) = splat(0);
        AT(roots + (k * outputs + k) * BLOCK + n) = root_share * root;
    }
}

void output_roots(engine *e, const block *b) {
    const layout *net = e->net;
    real *roots = e->roots + (net->units - net->outputs) * net->residuals * BLOCK;
    for (int64_t n = 0; n < b->stride; n += LANES) {
        if (net->output == MF_OUTPUT_SOFTMAX) softmax_roots(e, b, n, roots);
        else diagonal_roots(e, b, n, roots);
    }
}

void output_curvature(engine *e, const block *b) {
    const mf_output kind = e->net->output;
    const int64_t outputs = e->net->outputs, end = outputs * BLOCK;
    const real *values = e->outputs;
    real *signal = e->signal + (e->net->units - outputs) * BLOCK;
    for (int64_t n = 0; n < b->stride; n += LANES) {
        const vec share = AT(b->share + n);
        vec mean = {0};
        for (int64_t at = n; kind == MF_OUTPUT_SOFTMAX && at < end; at += BLOCK)
            mean += AT(values + at) * AT(signal + at);
        for (int64_t at = n; at < end; at += BLOCK) {
            const vec o = AT(values + at), slope = output_slope(kind, o);
            vec bend = 2 / (real)outputs * slope * slope;
            if (kind == MF_OUTPUT_SOFTMAX) bend = o;
            if (kind == MF_OUTPUT_LOGISTIC) bend = o * (1 - o);
            AT(signal + at) = share * bend * (AT(signal + at) - mean);
        }
    }
}
