/* The Gauss-Newton matrix without a Jacobian. For unit u with input i and unit v with input j,
 *
 *     G[(u, i), (v, j)] = sum over rows of (root_u . root_v) input_i input_j,
 *
 * so each pair of layers is one product, pairs of units by pairs of inputs, and the number of
 * outputs does not multiply it. Within a layer, only pairs in order are needed of either. */
#include "network/blocks.h"

/* The pairs that are multiplied at once: both factors stay in cache. */
enum { UNIT_PAIRS = 288, INPUT_PAIRS = 7 * LANES };

/* The pairs of one of `firsts` with one of `seconds`, the second varying fastest. */
typedef struct {
    int64_t firsts, seconds;
    bool ordered;
} pairing;

typedef struct {
    int64_t first, second;
} pair;

INLINE pairing unit_pairing(const live_layer *l, const live_layer *m) {
    return (pairing){l->units, m->units, l == m};
}
INLINE pairing input_pairing(const live_layer *l, const live_layer *m) {
    return (pairing){l->inputs, m->inputs, l == m};
}
INLINE int64_t pair_index(pairing p, int64_t first, int64_t second) {
    return first * p.seconds + second - (p.ordered ? first * (first + 1) / 2 : 0);
}
INLINE int64_t pair_count(pairing p) { return pair_index(p, p.firsts - 1, p.seconds); }
INLINE pair next_pair(pairing p, pair at) {
    if (at.second + 1 < p.seconds) return (pair){at.first, at.second + 1};
    return (pair){at.first + 1, p.ordered ? at.first + 1 : 0};
}

INLINE int64_t sums_size(const live_layer *l, const live_layer *m) {
    return pair_count(unit_pairing(l, m)) * padded(pair_count(input_pairing(l, m)));
}

/* Where the sums of layer l with itself begin; those with the later layers follow. */
static int64_t first_sum(const live_layer *live, int layers, int l) {
    int64_t size = 0;
    for (int earlier = 0; earlier < l; earlier++)
        for (int m = earlier; m < layers; m++) size += sums_size(live + earlier, live + m);
    return size;
}

void primal_open(engine *e, arena *scratch) {
    const layout *net = e->net;
    scratch->overflowed |= mf_check_extents(net->params, net->params, LANES, 1) != MF_OK;
    if (scratch->overflowed) return;
    live_layer whole[MF_MAX_LAYERS];
    for (int l = 0; l < net->layers; l++)
        whole[l] = (live_layer){.units = net->size[l + 1], .inputs = net->size[l] + 1};
    e->primal = (primal_work){
        .live = TAKE(scratch, live_layer, 1, net->layers + 1),
        .indices = TAKE(scratch, int64_t, 2, net->inputs + net->units + net->layers),
        .sums = TAKE(scratch, real, 1, first_sum(whole, net->layers, net->layers) + LANES),
        .unit_pairs = TAKE(scratch, real, UNIT_PAIRS, BLOCK),
        .input_pairs = TAKE(scratch, real, BLOCK, INPUT_PAIRS),
        .row = TAKE(scratch, real, 1, net->params + LANES),
        .kept = TAKE(scratch, int64_t, 1, net->params),
        .column = TAKE(scratch, int64_t, 1, net->params),
    };
}

/* List those of `lines` lines of a layer's parameters that hold a free one, and count them. */
static int64_t list_live(const double *is_free, int64_t lines, int64_t line_step, int64_t length,
                         int64_t step, int64_t *list) {
    int64_t count = 0;
    for (int64_t line = 0; line < lines; line++) {
        bool live = !is_free;
        for (int64_t i = 0; i < length && !live; i++) live = is_free[line * line_step + i * step];
        if (live) list[count++] = line;
    }
    return count;
}

void primal_choose(engine *e, const double *is_free) {
    const layout *net = e->net;
    live_layer *live = e->primal.live;
    int64_t *list = e->primal.indices;
    live->first = 0;
    for (int l = 0; l < net->layers; l++, live++) {
        const int64_t width = net->size[l] + 1, units = net->size[l + 1];
        const double *own = is_free ? is_free + net->first_param[l] : NULL;
        live->unit = list, live->input = list + units;
        live->units = list_live(own, units, width, width, 1, live->unit);
        live->inputs = list_live(own, width, 1, units, width, live->input);
        list += units + width;
        live[1].first = live->first + live->units * live->inputs;
    }
}

static pair multiply_units(engine *e, const block *b, int l, int m, pair at, int64_t count) {
    const layout *net = e->net;
    const int64_t residuals = net->residuals, rows = b->stride;
    const bool last = m == net->layers - 1, diagonal = net->output != MF_OUTPUT_SOFTMAX;
    const live_layer *live = e->primal.live;
    for (real *out = e->primal.unit_pairs; count--; out += BLOCK) {
        const int64_t u = live[l].unit[at.first], v = live[m].unit[at.second];
        const real *first = e->roots + (net->first_unit[l] + u) * residuals * BLOCK;
        const real *second = e->roots + (net->first_unit[m] + v) * residuals * BLOCK;
        /* The last layer's roots are triangular or diagonal. */
        const int64_t from = last && diagonal ? v : 0;
        const int64_t to = last ? smaller(v + 1, residuals) : residuals;
        for (int64_t n = 0; n < rows; n += LANES) {
            vec sum = {0};
            for (int64_t r = from * BLOCK + n; r < to * BLOCK; r += BLOCK)
                sum += AT(first + r) * AT(second + r);
            AT(out + n) = sum;
        }
        at = next_pair(unit_pairing(live + l, live + m), at);
    }
    return at;
}

static pair multiply_inputs(engine *e, const block *b, int l, int m, pair at, int64_t count) {
    const columns firsts = layer_inputs(e, b, l), seconds = layer_inputs(e, b, m);
    const live_layer *live = e->primal.live;
    const int64_t rows = b->stride;
    real *const pairs = e->primal.input_pairs;
    for (int64_t j = 0; j < count; j += LANES) {
        const real *first[LANES], *second[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) {
            first[i] = second[i] = firsts.at;
            if (j + i >= count) continue;
            first[i] = firsts.at + live[l].input[at.first] * firsts.stride;
            second[i] = seconds.at + live[m].input[at.second] * seconds.stride;
            at = next_pair(input_pairing(live + l, live + m), at);
        }
        for (int64_t n = 0; n < rows; n += LANES) {
            vec square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++)
                square[i] = AT(first[i] + n) * AT(second[i] + n);
            store_transposed(square, pairs + n * INPUT_PAIRS + j, INPUT_PAIRS);
        }
    }
    return at;
}

/* One pair of inputs, summed along the rows: the last one or two would waste most of a vector. */
static void add_odd_pair(engine *e, const block *b, int l, int m, pair at, int64_t down, real *sums,
                         int64_t ld) {
    const columns firsts = layer_inputs(e, b, l), seconds = layer_inputs(e, b, m);
    const real *first = firsts.at + e->primal.live[l].input[at.first] * firsts.stride;
    const real *second = seconds.at + e->primal.live[m].input[at.second] * seconds.stride;
    real *products = e->primal.input_pairs;
    const int64_t rows = b->stride;
    for (int64_t n = 0; n < rows; n += LANES) AT(products + n) = AT(first + n) * AT(second + n);
    for (int64_t i = 0; i < down; i++) {
        const real *units = e->primal.unit_pairs + i * BLOCK;
        vec sum = {0};
        for (int64_t n = 0; n < rows; n += LANES) sum += AT(units + n) * AT(products + n);
        sums[i * ld] = vec_sum(sum) + (b->first ? sums[i * ld] : 0);
    }
}

static void add_layers(engine *e, const block *b, int l, int m, real *sums) {
    const live_layer *live = e->primal.live;
    const int64_t height = pair_count(unit_pairing(live + l, live + m));
    const int64_t width = pair_count(input_pairing(live + l, live + m));
    const int64_t even = width - (width % LANES <= LANES / 4 ? width % LANES : 0);
    pair unit = {0, 0};
    for (int64_t i = 0; i < height; i += UNIT_PAIRS) {
        const int64_t down = smaller(height - i, UNIT_PAIRS);
        unit = multiply_units(e, b, l, m, unit, down);
        pair input = {0, 0};
        for (int64_t j = 0, across; j < even && !cancelled(e->context); j += across) {
            /* Whole strips of a product, and never a last vector on its own. */
            across = even - j > INPUT_PAIRS ? INPUT_PAIRS - LANES : even - j;
            input = multiply_inputs(e, b, l, m, input, across);
            product(b->first ? ADD : SET, down, across, b->rows,
                    by_rows(e->primal.unit_pairs, BLOCK), e->primal.input_pairs, INPUT_PAIRS,
                    sums + i * padded(width) + j, padded(width));
        }
        for (int64_t j = even; j < width && !cancelled(e->context); j++) {
            add_odd_pair(e, b, l, m, input, down, sums + i * padded(width) + j, padded(width));
            input = next_pair(input_pairing(live + l, live + m), input);
        }
    }
}

void primal_add(engine *e, const block *b) {
    const live_layer *live = e->primal.live;
    real *sums = e->primal.sums;
    for (int l = 0; l < e->net->layers; l++)
        for (int m = l; m < e->net->layers; sums += sums_size(live + l, live + m++))
            add_layers(e, b, l, m, sums);
}

/* The matrix's row for a live unit and input, from the diagonal on. It spills part of a vector. */
void primal_row(const engine *e, int l, int64_t unit, int64_t input, real *row) {
    const live_layer *live = e->primal.live;
    const real *sums = e->primal.sums + first_sum(live, e->net->layers, l);
    for (int m = l; m < e->net->layers; sums += sums_size(live + l, live + m++)) {
        const pairing units = unit_pairing(live + l, live + m);
        const pairing inputs = input_pairing(live + l, live + m);
        const int64_t ld = padded(pair_count(inputs)), width = inputs.seconds;
        const int64_t first = l == m ? unit : 0, mirrored = l == m ? input : 0;
        const real *from = sums + pair_index(units, unit, first) * ld;
        real *to = row + live[m].first + first * width;
        const int64_t count = units.seconds - first, run = pair_index(inputs, input, 0);
        for (int64_t v = 0; v < count; v++)
            for (int64_t j = mirrored; j < width; j += LANES)
                AT(to + v * width + j) = AT(from + v * ld + run + j);
        for (int64_t j = 0, at = input; j < mirrored; at += width - ++j)
            for (int64_t v = 1; v < count; v++) to[v * width + j] = from[v * ld + at];
    }
}

static int64_t list_equations(const engine *e, const double *is_free) {
    const live_layer *live = e->primal.live;
    int64_t order = 0, column = 0;
    for (int l = 0; l < e->net->layers; l++, live++)
        for (int64_t u = 0; u < live->units; u++) {
            const int64_t first = e->net->first_param[l] + live->unit[u] * (e->net->size[l] + 1);
            for (int64_t i = 0; i < live->inputs; i++, column++) {
                if (!is_free[first + live->input[i]]) continue;
                e->primal.kept[order] = first + live->input[i];
                e->primal.column[order++] = column;
            }
        }
    return order;
}

void primal_form(engine *e, const damped_system *system) {
    const live_layer *live = e->primal.live;
    const int64_t *column = e->primal.column, order = e->order = list_equations(e, system->is_free);
    const bool has_gaps = order < live[e->net->layers].first;
    e->ld = leading_dimension(order + LANES);
    for (int64_t a = 0, l = 0; a < order; a++) {
        while (column[a] >= live[l + 1].first) l++;
        const uint32_t place = (uint32_t)(column[a] - live[l].first);
        const uint32_t width = (uint32_t)live[l].inputs;
        real *row = e->system + a * e->ld;
        primal_row(e, (int)l, place / width, place % width, has_gaps ? e->primal.row : row);
        for (int64_t c = a; has_gaps && c < order; c++) row[c] = e->primal.row[column[c]];
        const int64_t j = e->primal.kept[a];
        row[a] += (real)(system->pull[j] + system->damping);
        AT(row + order) = splat(0);
        row[order] = (real)-system->gradient[j];
    }
}

void primal_step(const engine *e, double *step) {
    memset(step, 0, (size_t)e->net->params * sizeof *step);
    for (int64_t a = 0; a < e->order; a++) step[e->primal.kept[a]] = e->solution[a];
}
