/* A product whose tiles are multiplied by hidden units' slopes while they are still in registers. */
#include "dense/tile.h"
#include "network/blocks.h"

INLINE void tile(int rows, int vectors, mf_activation kind, accumulation mode, int64_t k, strided a,
                 columns b, const real *activity, real *c, int64_t ldc) {
    vec sum[TILE_ROWS][TILE_VECTORS] = {0};
    add_tile(rows, vectors, k, a, b.at, b.stride, sum);
    const real lowest = kind == MF_UNITS_LOGISTIC ? 0 : -1;
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int v = 0; v < vectors; v++) {
            real *out = c + i * ldc + v * LANES;
            const vec level = AT(activity + i * BLOCK + v * LANES);
            vec total = sum[i][v];
            if (mode == ADD) total += AT(out);
            if (kind == MF_UNITS_RELU) AT(out) = choose(level > 0, total, splat(0));
            else AT(out) = total * ((1 - level) * (level - lowest));
        }
}

INLINE void strips(mf_activation kind, accumulation mode, int64_t m, int64_t n, int64_t k,
                   strided a, columns b, const real *activity, real *c, int64_t ldc) {
    UNROLLED for (int rows = TILE_ROWS; rows > 0; rows--)
        for (; is_next_height(rows, m); m -= rows) {
            int64_t j = 0;
            UNROLLED for (int vectors = TILE_VECTORS; vectors > 0; vectors -= TILE_VECTORS - 1)
                for (; j + vectors * LANES <= n; j += vectors * LANES)
                    tile(rows, vectors, kind, mode, k, a, (columns){b.at + j, b.stride},
                         activity + j, c + j, ldc);
            a.at += rows * a.row_step, activity += rows * BLOCK, c += rows * ldc;
        }
}

void product_times_slopes(const engine *e, int l, accumulation mode, int64_t rows, int64_t k,
                          strided a, columns b, real *c, int64_t ldc) {
    const mf_activation kind = e->net->activation;
    const int64_t units = e->net->size[l + 1];
    const real *activity = layer_activity(e, l);
    if (kind == MF_UNITS_RELU && mode == SET)
        strips(MF_UNITS_RELU, SET, units, rows, k, a, b, activity, c, ldc);
    else strips(kind, mode, units, rows, k, a, b, activity, c, ldc);
}
