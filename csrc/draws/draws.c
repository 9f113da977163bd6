#include "draws/draws.h"

#include "core/simd.h"

#define random_words MF_SYMBOL(random_words)

typedef uint32_t words32 __attribute__((vector_size(MF_VEC_BYTES), aligned(4), may_alias));

enum {
    WIDTH = MF_VEC_BYTES / sizeof(uint32_t),
    CHAINS = 3, /* each round waits for the one before, so independent vectors share the pipeline */
    BLOCK_WORDS = 2 * CHAINS * WIDTH,
};

/* Threefry-2x32-20 (Salmon, Moraes, Dror and Shaw 2011) on consecutive counters. */
INLINE void threefry_block(const uint32_t key[3], uint32_t replicate, uint32_t index,
                           uint32_t *bits) {
    static const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    words32 lane, first[CHAINS], second[CHAINS];
    for (int i = 0; i < WIDTH; i++) lane[i] = (uint32_t)i;
    UNROLLED for (int c = 0; c < CHAINS; c++) {
        first[c] = (words32){0} + (replicate + key[0]);
        second[c] = lane + (index + (uint32_t)c * WIDTH + key[1]);
    }
    UNROLLED for (uint32_t group = 1; group <= 5; group++)
        UNROLLED for (int c = 0; c < CHAINS; c++) {
            UNROLLED for (uint32_t round = 0; round < 4; round++) {
                const int by = rotations[(4 * (group - 1) + round) % 8];
                first[c] += second[c];
                second[c] = (second[c] << by | second[c] >> (32 - by)) ^ first[c];
            }
            first[c] += key[group % 3];
            second[c] += key[(group + 1) % 3] + group;
        }
    UNROLLED for (int c = 0; c < CHAINS; c++)
        for (int i = 0; i < WIDTH; i++) {
            bits[2 * (c * WIDTH + i)] = first[c][i];
            bits[2 * (c * WIDTH + i) + 1] = second[c][i];
        }
}

void random_words(uint32_t seed, uint32_t purpose, uint32_t replicate, int64_t words,
                  uint32_t *bits) {
    const uint32_t key[3] = {seed, purpose, seed ^ purpose ^ 0x1BD11BDAu};
    for (int64_t i = 0; i < words; i += BLOCK_WORDS) {
        uint32_t last[BLOCK_WORDS];
        const bool whole = words - i >= BLOCK_WORDS;
        threefry_block(key, replicate, (uint32_t)(i / 2), whole ? bits + i : last);
        if (!whole) memcpy(bits + i, last, (size_t)(words - i) * sizeof *bits);
    }
}

/* The rows sorted by stratum, where each row's stratum lies among them, and a replicate's draws. */
typedef struct {
    uint32_t *members, *start, *size, *bits, *place, *tally;
} urn;

/* Closes `scratch`. */
static mf_error fill_urn(arena scratch, const draw_request *request, urn *u) {
    const int64_t n = request->rows;
    uint32_t **arrays[] = {&u->members, &u->start, &u->size, &u->bits, &u->place, &u->tally};
    for (int i = 0; i < 6; i++) *arrays[i] = TAKE(&scratch, uint32_t, 1, n + BLOCK_WORDS);
    MF_TRY(arena_close(&scratch));

    const int32_t *strata = request->strata;
    memset(u->tally, 0, (size_t)(n + 1) * sizeof *u->tally);
    for (int64_t i = 0; i < n; i++) u->tally[(strata ? strata[i] : 0) + 1]++;
    for (int64_t s = 0; s < n; s++) u->tally[s + 1] += u->tally[s];
    for (int64_t i = 0; i < n; i++) {
        const uint32_t *bounds = u->tally + (strata ? strata[i] : 0);
        u->start[i] = bounds[0];
        u->size[i] = bounds[1] - bounds[0];
    }
    for (int64_t i = 0; i < n; i++) u->members[u->tally[strata ? strata[i] : 0]++] = (uint32_t)i;
    return MF_OK;
}

/* Each row's word picks a place in the row's own stratum. */
static void draw_places(const draw_request *request, int64_t b, const urn *u) {
    const int64_t n = request->rows;
    random_words(request->seed, request->purpose, request->replicates[b], round_up(n, BLOCK_WORDS),
                 u->bits);
    const uint32_t *restrict bits = u->bits, *restrict start = u->start, *restrict size = u->size;
    uint32_t *restrict place = u->place;
    for (int64_t i = 0; i < n; i++)
        place[i] = start[i] + (uint32_t)((uint64_t)bits[i] * size[i] >> 32);
}

mf_error MF_SYMBOL(bootstrap_counts)(mf_context *context, const draw_request *request,
                                     uint8_t *counts) {
    urn u;
    MF_TRY(fill_urn(arena_open(context), request, &u));
    const int64_t n = request->rows;
    const uint32_t *place = u.place, *members = u.members;
    for (int64_t b = 0; b < request->batch; b++, counts += n) {
        draw_places(request, b, &u);
        memset(counts, 0, (size_t)n);
        if (request->strata)
            for (int64_t i = 0; i < n; i++) counts[members[place[i]]]++;
        else
            for (int64_t i = 0; i < n; i++) counts[place[i]]++;
    }
    return MF_OK;
}

/* The rank of each of n words that are already in order of their buckets. Comparing a word with all
 * its neighbours costs less than the branches of a sort, which cannot be predicted. `bucket` and
 * `word` can be read for `fullest` places before their start, and a vector further past their end. */
static void rank_in_buckets(const uint32_t *bucket, const uint32_t *word, int64_t n,
                            int64_t fullest, uint32_t *rank) {
    words32 lane;
    for (int i = 0; i < WIDTH; i++) lane[i] = (uint32_t)i;
#define AT(array, offset) (*(const words32 *)(array + r + offset))
    for (int64_t r = 0; r < n; r += WIDTH) {
        words32 found = lane + (uint32_t)r;
        for (int64_t d = 1; d < fullest; d++) { /* A true comparison is -1. */
            found -= (words32)((AT(bucket, d) == AT(bucket, 0)) & (AT(word, d) < AT(word, 0)));
            found += (words32)((AT(bucket, -d) == AT(bucket, 0)) & (AT(word, -d) > AT(word, 0)));
        }
        *(words32 *)(rank + r) = found;
    }
#undef AT
}

mf_error MF_SYMBOL(shuffled_ranks)(mf_context *context, const draw_request *request,
                                   int32_t *ranks) {
    const int64_t n = request->rows;
    arena scratch = arena_open(context);
    uint32_t *bucket = TAKE(&scratch, uint32_t, 3, n + WIDTH);
    uint32_t *word = TAKE(&scratch, uint32_t, 3, n + WIDTH);
    urn u;
    MF_TRY(fill_urn(scratch, request, &u));
    bucket += n, word += n;
    uint32_t *at = u.members, *next = u.tally;
    /* A bucket sort by word: the places are the buckets, and hold one row on average. */
    for (int64_t b = 0; b < request->batch; b++, ranks += n) {
        draw_places(request, b, &u);
        memset(next, 0, (size_t)n * sizeof *next);
        for (int64_t i = 0; i < n; i++) at[i] = next[u.place[i]]++;
        uint32_t fullest = 0, before = 0;
        for (int64_t s = 0; s < n; s++) {
            const uint32_t held = next[s];
            fullest = held > fullest ? held : fullest;
            next[s] = before;
            before += held;
        }
        for (int64_t i = 0; i < n; i++) {
            const uint32_t place = u.place[i], own = at[i] += next[place];
            bucket[own] = place;
            word[own] = u.bits[i];
        }
        for (int64_t d = 0; d < fullest; d++) bucket[-1 - d] = word[-1 - d] = UINT32_MAX;
        for (int64_t d = 0; d < fullest + WIDTH; d++) bucket[n + d] = word[n + d] = UINT32_MAX;
        rank_in_buckets(bucket, word, n, fullest, next);
        for (int64_t i = 0; i < n; i++) ranks[i] = (int32_t)next[at[i]];
    }
    return MF_OK;
}
