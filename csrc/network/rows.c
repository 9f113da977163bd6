/* Gathers the rows that a replicate uses into blocks. Scaling comes before any rounding. */
#include "network/blocks.h"

typedef double doubles
    __attribute__((vector_size(LANES * sizeof(double)), aligned(sizeof(double)), may_alias));

void pack_inputs(const replicate *rep, const int64_t *which, int64_t rows, real *inputs) {
    const mf_network_data *data = rep->data;
    const int64_t p = data->table->columns, stride = padded(rows);
    const double *x = table_x(data->table, rep->index);
    const double *centre = data->centre ? data->centre + rep->index * p : NULL;
    const double *gain = data->gain ? data->gain + rep->index * p : NULL;
    for (int64_t n = 0; n < stride; n += LANES) {
        const double *row[LANES];
        for (int i = 0; i < LANES; i++) row[i] = x + which[smaller(n + i, rows - 1)] * p;
        /* The last square overlaps the one before it. */
        for (int64_t j = 0; j < p && p >= LANES; j += LANES) {
            const int64_t at = smaller(j, p - LANES);
            vec square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) {
                doubles values = *(const doubles *)(row[i] + at);
                if (centre) values -= *(const doubles *)(centre + at);
                if (centre) values *= *(const doubles *)(gain + at);
                square[i] = __builtin_convertvector(values, vec);
            }
            store_transposed(square, inputs + at * stride + n, stride);
        }
        for (int64_t j = 0; j < p && p < LANES; j++)
            UNROLLED for (int i = 0; i < LANES; i++)
                inputs[j * stride + n + i] =
                    (real)(centre ? (row[i][j] - centre[j]) * gain[j] : row[i][j]);
        AT(inputs + p * stride + n) = splat(1);
    }
}

static void pack_block(const layout *net, const replicate *rep, mf_role role, const int64_t *which,
                       int64_t rows, real *inputs) {
    const mf_network_data *data = rep->data;
    const mf_table *table = data->table;
    const int64_t stride = padded(rows), outputs = net->outputs;
    real *targets = inputs + (net->inputs + 1) * stride, *share = targets + outputs * stride;
    pack_inputs(rep, which, rows, inputs);
    memset(targets, 0, (size_t)((outputs + 1) * stride) * sizeof(real));
    for (int64_t n = 0; n < rows; n++) {
        share[n] = (real)(table_weight(table, rep->index, which[n]) / rep->total[role]);
        if (data->targets) {
            const int64_t row = which[n] + (data->targets_batched ? rep->index * table->rows : 0);
            for (int64_t k = 0; k < outputs; k++)
                targets[k * stride + n] = (real)data->targets[row * outputs + k];
        } else {
            const int32_t label = table_y(table, rep->index)[which[n]];
            if (outputs == 1) targets[n] = (real)label;
            else targets[label * stride + n] = 1;
        }
    }
}

static void pack_next(engine *e, mf_role role, int64_t first, real *inputs) {
    const replicate *rep = e->source;
    const int64_t rows = smaller(rep->rows[role] - first, BLOCK);
    int64_t which[BLOCK], row = first ? e->next_row : 0;
    for (int64_t found = 0; found < rows; row++) {
        which[found] = row;
        found += table_weight(rep->data->table, rep->index, row) > 0 && role_of(rep, row) == role;
    }
    e->next_row = row;
    pack_block(e->net, rep, role, which, rows, inputs);
}

void load_rows(engine *e, const replicate *rep) {
    e->source = rep;
    e->is_packed = rep->rows[0] + rep->rows[1] + rep->rows[2] <= e->room;
    e->is_dual = rep->dual;
    e->dual.has_table_gram = e->is_stored = false;
    memcpy(e->rows, rep->rows, sizeof e->rows);
    real *next = e->data;
    for (int role = 0; role < ROLES && e->is_packed; role++) {
        e->part[role] = next;
        for (int64_t first = 0; first < e->rows[role]; first += BLOCK)
            pack_next(e, (mf_role)role, first, next + first * block_height(e->net));
        next += padded(e->rows[role]) * block_height(e->net);
    }
}

block block_at(engine *e, mf_role role, int64_t first) {
    const int64_t rows = smaller(e->rows[role] - first, BLOCK), stride = padded(rows);
    if (!e->is_packed) pack_next(e, role, first, e->data);
    const real *inputs = e->is_packed ? e->part[role] + first * block_height(e->net) : e->data;
    const real *targets = inputs + (e->net->inputs + 1) * stride;
    return (block){first, rows, stride, inputs, targets, targets + e->net->outputs * stride};
}
