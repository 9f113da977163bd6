#include "relabel/sums.h"

/* A pass adds GROUPS subsets of GROUP rows, in WIDTH vectors of their coordinates. Its tables then
 * just fit in the first-level cache. */
enum { GROUP = 5, SUBSETS = 1 << GROUP, GROUPS = 8, PASS = GROUP * GROUPS, WIDTH = 2 };
enum { SHARING = 1008 }; /* sums that repay the making of a table */

static int64_t passes(const class_sums *s) { return round_up(s->rows, PASS) / PASS; }

class_sums take_class_sums(arena *scratch, const mf_labellings *in) {
    const int64_t K = in->classes, each = (K - 1) * TILE;
    class_sums s = {.classes = K, .rows = in->rows, .tiles = round_up(in->labellings, TILE) / TILE};
    s.at_once = larger(smaller(s.tiles, SHARING / each), 1);
    s.count = TAKE(scratch, lanes, s.tiles, K);
    s.sums = TAKE(scratch, lanes, s.at_once * K, smaller(in->rows, in->columns));
    s.subsets = TAKE(scratch, uint16_t, passes(&s) * GROUPS, s.tiles * each);
    s.table = TAKE(scratch, vec, GROUPS * SUBSETS, WIDTH);
    s.strip = TAKE(scratch, vec, PASS, WIDTH);
    s.running = TAKE(scratch, vec, s.at_once * each, WIDTH);
    return s;
}

void find_members(const mf_labellings *in, const class_sums *s) {
    const int64_t K = s->classes, n = s->rows, each_pass = s->tiles * (K - 1) * TILE * GROUPS;
    for (int64_t l = 0; l < s->tiles * TILE; l++) {
        const int32_t *y = in->y + smaller(l, in->labellings - 1) * n;
        double *count = (double *)(s->count + l / TILE * K) + l % TILE;
        count[(K - 1) * TILE] = (double)n;
        for (int32_t k = 0; k + 1 < K; k++) {
            uint16_t *subsets = s->subsets + ((l / TILE * (K - 1) + k) * TILE + l % TILE) * GROUPS;
            int64_t members = 0;
            for (int64_t i = 0; i < n; i++) members += y[i] == k;
            count[k * TILE] = (double)members, count[(K - 1) * TILE] -= (double)members;
            for (int64_t top = 0; top < n; top += PASS, subsets += each_pass) {
                uint64_t bits = 0;
                for (int64_t i = 0; i < smaller(n - top, PASS); i++)
                    bits |= (uint64_t)(y[top + i] == k) << i;
                for (int group = 0; group < GROUPS; group++, bits >>= GROUP)
                    subsets[group] = (uint16_t)((group * SUBSETS + bits % SUBSETS) * WIDTH * LANES);
            }
        }
    }
}

/* For the rows from `top` on, and the coordinates from `first` on. The last may be repeated. */
static void make_tables(const basis *b, const class_sums *s, int64_t top, int64_t first) {
    for (int64_t i = 0; i < PASS; i += LANES)
        for (int w = 0; w < WIDTH; w++) {
            vec square[LANES];
            UNROLLED for (int j = 0; j < LANES; j++) {
                const double *z = b->z + smaller(first + w * LANES + j, b->rank - 1) * b->ld;
                square[j] = top + i < s->rows ? *(const vec *)(z + top + i) : splat(0);
            }
            store_transposed(square, (double *)(s->strip + i * WIDTH + w), WIDTH * LANES);
        }
    for (int group = 0; group < GROUPS; group++) {
        vec *table = s->table + group * SUBSETS * WIDTH;
        for (int w = 0; w < WIDTH; w++) table[w] = splat(0);
        for (int i = 0; i < GROUP; i++)
            for (int w = 0; w < WIDTH; w++) {
                const vec row = s->strip[(group * GROUP + i) * WIDTH + w];
                for (int without = 0; without < 1 << i; without++)
                    table[(without + (1 << i)) * WIDTH + w] = table[without * WIDTH + w] + row;
            }
    }
}

INLINE void add_subsets(const double *table, const uint16_t *subsets, int64_t count, bool is_first,
                        vec *running) {
    for (int64_t at = 0; at < count; at++, subsets += GROUPS, running += WIDTH) {
        vec sum[WIDTH];
        UNROLLED for (int w = 0; w < WIDTH; w++) sum[w] = ((const vec *)(table + subsets[0]))[w];
        UNROLLED for (int group = 1; group < GROUPS; group++)
            UNROLLED for (int w = 0; w < WIDTH; w++)
                sum[w] += ((const vec *)(table + subsets[group]))[w];
        UNROLLED for (int w = 0; w < WIDTH; w++) {
            if (!is_first) sum[w] += running[w];
            running[w] = sum[w];
        }
    }
}

/* From one class's running sums in a tile, to `count` of its coordinates in lanes. */
static void store_in_lanes(const vec *running, int64_t count, lanes *to) {
    for (int w = 0; w * LANES < count; w++)
        for (int v = 0; v < VECTORS; v++) {
            vec square[LANES], last[LANES];
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                square[lane] = running[(v * LANES + lane) * WIDTH + w];
            if ((w + 1) * LANES <= count) {
                store_transposed(square, (double *)(to[w * LANES] + v), TILE);
                continue;
            }
            store_transposed(square, (double *)last, LANES);
            for (int64_t j = w * LANES; j < count; j++) to[j][v] = last[j % LANES];
        }
}

void sum_classes(const basis *b, const class_sums *s, int64_t first) {
    const int64_t K = s->classes, r = b->rank, each = (K - 1) * TILE;
    const int64_t tiles = smaller(s->tiles - first, s->at_once);
    for (int64_t j = 0; j < r; j += WIDTH * LANES) {
        for (int64_t pass = 0; pass < passes(s); pass++) {
            const uint16_t *subsets = s->subsets + (pass * s->tiles + first) * each * GROUPS;
            make_tables(b, s, pass * PASS, j);
            if (pass == 0) add_subsets((double *)s->table, subsets, tiles * each, true, s->running);
            else add_subsets((double *)s->table, subsets, tiles * each, false, s->running);
        }
        for (int64_t t = 0; t < tiles; t++)
            for (int64_t k = 0; k + 1 < K; k++)
                store_in_lanes(s->running + (t * each + k * TILE) * WIDTH,
                               smaller(r - j, WIDTH * LANES), s->sums + (t * K + k) * r + j);
    }
}
