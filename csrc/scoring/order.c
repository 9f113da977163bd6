#include "scoring/order.h"

#include "core/elementary.h"
#include "scoring/sort.h"

typedef double doubles __attribute__((vector_size(8 * LANES), aligned(8), may_alias));
typedef int32_t labels __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef sint key_bits __attribute__((may_alias));

/* A finite and normal number that never falls as the score rises. Few scores lie outside these
 * thirty powers of 2, so three bits of the exponent go to the mantissa. */
INLINE mask key_of(vec score) {
    const vec least = splat(0x1p-6f), most = splat(0x1p24f);
    score = vec_max(score, -most) + 0; /* Adding 0 makes -0 positive. */
    const mask size = (mask)vec_min(vec_abs(score) + least, most) - (mask)least;
    return (8 * size + ((sint)1 << MANTISSA_BITS)) | ((mask)score & (mask)splat(-0.0f));
}

/* A lane's keys go into the squares that `sort` transposes. */
INLINE vec *row_of_square(const rankings *r, int64_t lane, int64_t first) {
    return (vec *)r->sorted + first + lane;
}

static void enter(rankings *r, int64_t lane, const double *scores, const int32_t *truth, int32_t k,
                  const uint8_t *wanted) {
    const int64_t rows = r->rows, length = r->length;
    const sint slots = (sint)r->slots;
    real *keys = r->keys;
    vec *squares = row_of_square(r, lane, 0);
    mask row;
    for (int i = 0; i < LANES; i++) row[i] = i;
    for (int64_t i = 0; i < length; i += LANES, row += LANES) {
        const mask key = key_of(__builtin_convertvector(*(const doubles *)(scores + i), vec));
        const mask is_own = __builtin_convertvector(*(const labels *)(truth + i) == k, mask);
        const vec whole = (vec)((key & ~slots) | (row + (is_own & (sint)length)));
        vec *to = wanted ? (vec *)(keys + i) : squares + i;
        *to = choose(row < (sint)rows, whole, splat(INFINITY));
    }
    r->counts[lane] = rows;
    if (!wanted) return;
    int64_t count = 0;
    for (int64_t i = 0; i < rows; i++) {
        keys[count] = keys[i];
        count += wanted[i] != 0;
    }
    for (int64_t i = count; i < padded(count); i++) keys[i] = INFINITY;
    for (int64_t i = 0; i < count; i += LANES) squares[i] = *(const vec *)(keys + i);
    r->counts[lane] = count;
}

/* Within a run of equal keys, a class's slots lie all on one side of its rivals'. */
static void find_doubts(rankings *r, int64_t count) {
    const mask *key = r->sorted;
    const sint slots = (sint)r->slots, length = (sint)r->length;
    int64_t *doubtful = r->doubtful, doubts = 0;
    for (int64_t i = 0; i + 1 < count; i++) {
        const mask sides = ((key[i] & slots) - length) ^ ((key[i + 1] & slots) - length);
        doubtful[doubts] = i;
        doubts += any((sides & (((key[i] ^ key[i + 1]) & ~slots) == 0)) < 0);
    }
    r->doubts = doubts;
}

static void sort(rankings *r, int64_t lanes) {
    int64_t longest = 0;
    for (int64_t lane = 0; lane < lanes; lane++)
        longest = larger(longest, round_up(r->counts[lane], SORT_RUN));
    for (int64_t lane = 0; lane < LANES; lane++)
        for (int64_t i = lane < lanes ? padded(r->counts[lane]) : 0; i < longest; i += LANES)
            *row_of_square(r, lane, i) = splat(INFINITY);
    for (int64_t i = 0; i < longest; i += LANES) {
        vec square[LANES];
        UNROLLED for (int lane = 0; lane < LANES; lane++) square[lane] = *row_of_square(r, lane, i);
        store_transposed(square, (real *)row_of_square(r, 0, i), LANES);
    }
    sort_lanes(r->sorted, longest);
    find_doubts(r, longest);
}

INLINE double score_of(const rankings *r, const double *scores, int64_t slot) {
    const double score = scores[slot < r->length ? slot : slot - r->length];
    return score > -INFINITY ? score : -INFINITY;
}

/* Shell's sort of slots by their scores. */
static void order_run(const rankings *r, const double *scores, int64_t *run, int64_t size) {
    for (int64_t gap = size; gap > 1;) {
        gap = gap < 5 ? 1 : gap * 5 / 11;
        for (int64_t i = gap; i < size; i++) {
            const int64_t slot = run[i];
            const double score = score_of(r, scores, slot);
            int64_t at = i;
            for (; at >= gap && score_of(r, scores, run[at - gap]) > score; at -= gap)
                run[at] = run[at - gap];
            run[at] = slot;
        }
    }
}

/* Settles the run of equal keys around a place, and returns the place that follows it. */
static int64_t settle_run(rankings *r, int64_t lane, const double *scores, int64_t place) {
    key_bits *key = (key_bits *)r->sorted + lane;
    const sint slots = (sint)r->slots, shared = key[place * LANES] & ~slots;
    const double typical = score_of(r, scores, key[place * LANES] & slots);
    while (place > 0 && (key[(place - 1) * LANES] & ~slots) == shared) place--;
    int64_t *run = r->run, size = 0;
    bool equal = true;
    for (key += place * LANES; place + size < r->counts[lane]; size++) {
        if ((key[size * LANES] & ~slots) != shared) break;
        run[size] = key[size * LANES] & slots;
        equal &= score_of(r, scores, run[size]) == typical;
    }
    if (!equal) order_run(r, scores, run, size), r->reordered += size;
    for (int64_t first = 0, end = equal ? size : 0; first < size; first = end) {
        const double score = score_of(r, scores, run[first]);
        for (; end < size && score_of(r, scores, run[end]) == score; end++)
            key[end * LANES] = shared | (sint)run[end];
        if (end - first < 2) continue;
        r->ties[r->tie_ends++] = place + first;
        r->ties[r->tie_ends++] = place + end - 1;
    }
    return place + size;
}

static void settle(rankings *r, int64_t lane, const double *scores) {
    const key_bits *key = (key_bits *)r->sorted + lane;
    const sint slots = (sint)r->slots, length = (sint)r->length;
    r->tie_ends = r->reordered = 0;
    for (int64_t i = 0, settled = 0; i < r->doubts; i++) {
        const int64_t place = r->doubtful[i];
        const sint low = key[place * LANES], high = key[(place + 1) * LANES];
        const bool is_mixed = ((low & slots) < length) != ((high & slots) < length);
        if (!((low ^ high) & ~slots) && is_mixed && place >= settled)
            settled = settle_run(r, lane, scores, place);
    }
}

static double sweep(const rankings *r, int64_t lane, const double *restrict weight,
                    double *restrict below) {
    const key_bits *key = (key_bits *)r->sorted + lane;
    const int64_t count = r->counts[lane], slots = r->slots;
    double sum = 0;
    int64_t place = 0;
    /* Two rows at a time halve the chain of dependent additions. */
    _Pragma("GCC unroll 4") for (; place + 2 <= count; place += 2) {
        const int64_t first = key[place * LANES] & slots, second = key[(place + 1) * LANES] & slots;
        below[first] = sum;
        below[second] = sum + weight[first];
        sum += weight[first] + weight[second];
    }
    if (place < count) {
        below[key[place * LANES] & slots] = sum;
        sum += weight[key[place * LANES] & slots];
    }
    for (const int64_t *tie = r->ties; tie < r->ties + r->tie_ends; tie += 2) {
        const double after = tie[1] + 1 < count ? below[key[(tie[1] + 1) * LANES] & slots] : sum;
        const double middle = (below[key[tie[0] * LANES] & slots] + after) / 2;
        for (place = tie[0]; place <= tie[1]; place++) below[key[place * LANES] & slots] = middle;
    }
    return sum;
}

ordering MF_SYMBOL(ordering)(void) { return (ordering){LANES, enter, sort, settle, sweep}; }
