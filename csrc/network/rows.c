/* Gathers the rows that a replicate uses into blocks. Scaling comes before any rounding. */
#include "network/blocks.h"

void pack_inputs(const replicate *rep, const int64_t *which, int64_t rows, real *inputs) {
    const mf_network_data *data = rep->data;
    const int64_t p = data->table->columns, stride = padded(rows);
    const double *x = table_x(data->table, rep->index);
    for (int64_t n = 0; n < stride; n += LANES) {
        const double *row[LANES];
        for (int i = 0; i < LANES; i++) row[i] = x + which[smaller(n + i, rows - 1)] * p;
        for (int64_t j = 0; j < p; j++) {
            const double centre = data->centre ? data->centre[rep->index * p + j] : 0;
            const double gain = data->gain ? data->gain[rep->index * p + j] : 1;
            UNROLLED for (int i = 0; i < LANES; i++)
                inputs[j * stride + n + i] = (real)((row[i][j] - centre) * gain);
        }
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

void load_rows(engine *e, const replicate *rep) {
    real *next = e->data;
    for (int role = 0; role < ROLES; role++) {
        e->part[role] = next;
        e->rows[role] = rep->rows[role];
        for (int64_t first = 0, row = 0; first < rep->rows[role]; first += BLOCK) {
            const int64_t rows = smaller(rep->rows[role] - first, BLOCK);
            int64_t which[BLOCK];
            for (int64_t found = 0; found < rows; row++) {
                which[found] = row;
                found += table_weight(rep->data->table, rep->index, row) > 0 &&
                         role_of(rep, row) == (mf_role)role;
            }
            pack_block(e->net, rep, role, which, rows, next);
            next += padded(rows) * block_height(e->net);
        }
    }
    e->is_dual = rep->dual;
    e->dual.has_table_gram = e->is_stored = false;
}
