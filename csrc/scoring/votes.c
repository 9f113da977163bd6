/* How often each row is given each answer. */
#include "core/simd.h"
#include "scoring/kernels.h"

enum {
    WIDTH = MF_VEC_BYTES / sizeof(int16_t),
    GROUP = 4,        /* answers that are counted in one pass, in registers */
    AT_ONCE = 16,     /* replicates; the processor fetches ahead for only so many rows of memory */
    FEW_CLASSES = 31, /* Up to here, a pass for each group beats scattered additions. */
};

typedef int16_t shorts __attribute__((vector_size(MF_VEC_BYTES), aligned(2), may_alias));
typedef uint8_t bytes __attribute__((vector_size(WIDTH), aligned(1), may_alias));

/* Adds the answers from `first` on, at WIDTH rows of some replicates, to the lanes that count. */
INLINE void add_group(const int16_t *predicted, const uint8_t *counts, int64_t replicates,
                      int64_t n, int first, int classes, shorts counted, uint32_t *votes) {
    shorts sums[GROUP] = {{0}};
    for (int64_t b = 0; b < replicates; b++) {
        const shorts answer = *(const shorts *)(predicted + b * n) - (int16_t)first;
        const shorts count = __builtin_convertvector(*(const bytes *)(counts + b * n), shorts);
        UNROLLED for (int g = 0; g < GROUP; g++) sums[g] += (answer == (int16_t)g) & count;
    }
    UNROLLED for (int g = 0; g < GROUP; g++) {
        if (first + g >= classes) break;
        uint32_t *to = votes + (first + g < 0 ? classes : first + g) * n;
        const shorts sum = sums[g] & counted;
        for (int i = 0; i < WIDTH; i++) to[i] += (uint16_t)sum[i];
    }
}

mf_error MF_SYMBOL(count_answers)(mf_context *context, const mf_table *table,
                                  const int16_t *predicted, uint32_t *votes) {
    const int64_t n = table->rows;
    const int classes = table->classes;
    shorts lane = {0};
    for (int i = 0; i < WIDTH; i++) lane[i] = (int16_t)i;
    memset(votes, 0, (size_t)((classes + 1) * n) * sizeof *votes);
    for (int64_t b = 0; b < table->batch; b += AT_ONCE) {
        if (cancelled(context)) return MF_CANCELLED;
        const int64_t some = smaller(table->batch - b, AT_ONCE);
        const int16_t *answers = predicted + b * n;
        const uint8_t *counts = table->counts + b * n;
        if (n < WIDTH || classes > FEW_CLASSES) {
            for (int64_t r = 0; r < some; r++, answers += n, counts += n)
                for (int64_t i = 0; i < n; i++)
                    if (answers[i] >= -1 && answers[i] < classes)
                        votes[(answers[i] < 0 ? classes : answers[i]) * n + i] += counts[i];
            continue;
        }
        for (int64_t i = 0; i < n; i += WIDTH) {
            const int64_t at = smaller(i, n - WIDTH); /* The last vector overlaps the one before. */
            for (int first = -1; first < classes; first += GROUP)
                add_group(answers + at, counts + at, some, n, first, classes,
                          lane >= (int16_t)(i - at), votes + at);
        }
    }
    return MF_OK;
}
