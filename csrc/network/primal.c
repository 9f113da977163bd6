/* The Gauss-Newton matrix without a Jacobian. For unit u with input i and unit v with input j,
 *
 *     G[(u, i), (v, j)] = sum over rows of (root_u . root_v) input_i input_j,
 *
 * so each pair of layers is one product, pairs of units by pairs of inputs, and the number of
 * outputs does not multiply it. Within a layer, only pairs in order are needed of either. */
#include "network/blocks.h"

/* The pairs that are multiplied at once: both factors stay in the second-level cache. */
enum { UNIT_PAIRS = 288, INPUT_PAIRS = 192, INPUT_PAIRS_LD = INPUT_PAIRS + 16 };

/* The pairs of one of `firsts` with one of `seconds`, the second varying fastest. */
typedef struct {
    int64_t firsts, seconds;
    bool ordered;
} pairing;

typedef struct {
    int64_t first, second;
} pair;

INLINE pairing unit_pairing(const layout *net, int l, int m) {
    return (pairing){net->size[l + 1], net->size[m + 1], l == m};
}
INLINE pairing input_pairing(const layout *net, int l, int m) {
    return (pairing){net->size[l] + 1, net->size[m] + 1, l == m};
}
INLINE int64_t pair_index(pairing p, int64_t first, int64_t second) {
    return first * p.seconds + second - (p.ordered ? first * (first + 1) / 2 : 0);
}
INLINE int64_t pair_count(pairing p) { return pair_index(p, p.firsts - 1, p.seconds); }
INLINE pair advance(pairing p, pair at, int64_t by) {
    if (at.second + by < p.seconds) return (pair){at.first, at.second + by};
    return (pair){at.first + 1, p.ordered ? at.first + 1 : 0};
}

INLINE int64_t sums_size(const layout *net, int l, int m) {
    return pair_count(unit_pairing(net, l, m)) * padded(pair_count(input_pairing(net, l, m)));
}

/* Where the sums of layer l with itself begin; those with the later layers follow. */
static int64_t first_sum(const layout *net, int l) {
    int64_t size = 0;
    for (int earlier = 0; earlier < l; earlier++)
        for (int m = earlier; m < net->layers; m++) size += sums_size(net, earlier, m);
    return size;
}

void primal_open(engine *e, arena *scratch) {
    const layout *net = e->net;
    scratch->overflowed |= mf_check_extents(net->params, net->params, LANES, 1) != MF_OK;
    if (scratch->overflowed) return;
    e->primal = (primal_work){
        .sums = TAKE(scratch, real, 1, first_sum(net, net->layers) + LANES),
        .unit_pairs = TAKE(scratch, real, UNIT_PAIRS, BLOCK),
        .input_pairs = TAKE(scratch, real, BLOCK, INPUT_PAIRS_LD),
        .row = TAKE(scratch, real, 1, net->params + LANES),
        .kept = TAKE(scratch, int64_t, 1, net->params),
    };
}

static pair multiply_units(engine *e, const block *b, int l, int m, pair at, int64_t count) {
    const layout *net = e->net;
    const int64_t residuals = net->residuals, rows = b->stride;
    const bool last = m == net->layers - 1, diagonal = net->output != MF_OUTPUT_SOFTMAX;
    for (real *out = e->primal.unit_pairs; count--; out += BLOCK) {
        const real *first = e->roots + (net->first_unit[l] + at.first) * residuals * BLOCK;
        const real *second = e->roots + (net->first_unit[m] + at.second) * residuals * BLOCK;
        /* The last layer's roots are triangular or diagonal. */
        const int64_t from = last && diagonal ? at.second : 0;
        const int64_t to = last ? smaller(at.second + 1, residuals) : residuals;
        for (int64_t n = 0; n < rows; n += LANES) {
            vec sum = {0};
            for (int64_t r = from * BLOCK + n; r < to * BLOCK; r += BLOCK)
                sum += AT(first + r) * AT(second + r);
            AT(out + n) = sum;
        }
        at = advance(unit_pairing(net, l, m), at, 1);
    }
    return at;
}

/* The second inputs are in e->by_row. A run's last vector spills, and the next run covers it. */
static pair multiply_inputs(engine *e, const block *b, columns firsts, pairing p, pair at,
                            int64_t count) {
    const int64_t ld = padded(p.seconds), rows = b->rows;
    real *const pairs = e->primal.input_pairs;
    for (int64_t n = 0; n < rows; n++)
        AT(pairs + n * INPUT_PAIRS_LD + padded(count) - LANES) = splat(0);
    for (int64_t filled = 0; filled < count;) {
        const int64_t run = smaller(p.seconds - at.second, count - filled);
        const real *first = firsts.at + at.first * firsts.stride;
        for (int64_t j = 0; j < run; j += LANES) {
            const real *second = e->by_row + at.second + j;
            real *out = pairs + filled + j;
            for (int64_t n = 0; n < rows; n++)
                AT(out + n * INPUT_PAIRS_LD) = first[n] * AT(second + n * ld);
        }
        filled += run;
        at = advance(p, at, run);
    }
    return at;
}

static void add_layers(engine *e, const block *b, int l, int m, real *sums) {
    const pairing inputs = input_pairing(e->net, l, m);
    const int64_t height = pair_count(unit_pairing(e->net, l, m)), width = pair_count(inputs);
    pair unit = {0, 0};
    for (int64_t i = 0; i < height; i += UNIT_PAIRS) {
        const int64_t down = smaller(height - i, UNIT_PAIRS);
        unit = multiply_units(e, b, l, m, unit, down);
        pair input = {0, 0};
        for (int64_t j = 0; j < width && !cancelled(e->context); j += INPUT_PAIRS) {
            const int64_t across = smaller(width - j, INPUT_PAIRS);
            input = multiply_inputs(e, b, layer_inputs(e, b, l), inputs, input, across);
            product(b->first ? ADD : SET, down, across, b->rows,
                    by_rows(e->primal.unit_pairs, BLOCK), e->primal.input_pairs, INPUT_PAIRS_LD,
                    sums + i * padded(width) + j, padded(width));
        }
    }
}

void primal_add(engine *e, const block *b) {
    const layout *net = e->net;
    for (int m = 0; m < net->layers; m++) {
        transpose_rows(e, layer_inputs(e, b, m), net->size[m] + 1, b->rows);
        AT(e->by_row + b->rows * padded(net->size[m] + 1)) = splat(0);
        for (int l = 0; l <= m; l++) {
            real *sums = e->primal.sums + first_sum(net, l);
            for (int between = l; between < m; between++) sums += sums_size(net, l, between);
            add_layers(e, b, l, m, sums);
        }
    }
}

/* A parameter's row of the matrix, from the diagonal on. It spills by less than a vector. */
void primal_row(const engine *e, int l, int64_t unit, int64_t input, real *row) {
    const layout *net = e->net;
    const real *sums = e->primal.sums + first_sum(net, l);
    for (int m = l; m < net->layers; sums += sums_size(net, l, m++)) {
        const pairing units = unit_pairing(net, l, m), inputs = input_pairing(net, l, m);
        const int64_t ld = padded(pair_count(inputs)), width = inputs.seconds;
        const int64_t first = l == m ? unit : 0, mirrored = l == m ? input : 0;
        const real *from = sums + pair_index(units, unit, first) * ld;
        real *to = row + net->first_param[m] + first * width;
        const int64_t count = units.seconds - first, run = pair_index(inputs, input, 0);
        for (int64_t v = 0; v < count; v++)
            for (int64_t j = mirrored; j < width; j += LANES)
                AT(to + v * width + j) = AT(from + v * ld + run + j);
        for (int64_t j = 0, at = input; j < mirrored; at += width - ++j)
            for (int64_t v = 1; v < count; v++) to[v * width + j] = from[v * ld + at];
    }
}

void primal_form(engine *e, const damped_system *system) {
    const layout *net = e->net;
    int64_t *kept = e->primal.kept, order = 0;
    for (int64_t j = 0; j < net->params; j++)
        if (system->is_free[j]) kept[order++] = j;
    e->order = order;
    e->ld = leading_dimension(order + LANES);
    for (int64_t a = 0, l = 0; a < order; a++) {
        const int64_t j = kept[a];
        while (j >= net->first_param[l + 1]) l++;
        const uint32_t place = (uint32_t)(j - net->first_param[l]);
        const uint32_t width = (uint32_t)net->size[l] + 1;
        real *row = e->system + a * e->ld, *whole = order == net->params ? row : e->primal.row;
        primal_row(e, (int)l, place / width, place % width, whole);
        if (whole != row)
            for (int64_t c = a; c < order; c++) row[c] = whole[kept[c]];
        row[a] += (real)(system->pull[j] + system->damping);
        AT(row + order) = splat(0);
        row[order] = (real)-system->gradient[j];
    }
}

void primal_step(const engine *e, double *step) {
    memset(step, 0, (size_t)e->net->params * sizeof *step);
    for (int64_t a = 0; a < e->order; a++) step[e->primal.kept[a]] = e->solution[a];
}
