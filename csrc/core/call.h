/* What every public entry shares: argument checks, dispatch, scratch memory and cancellation. */
#ifndef MF_CALL_H
#define MF_CALL_H

#include <stdbool.h>

#include "manyfit.h"

#define MF_TRY(call)                        \
    do {                                    \
        const mf_error error_ = (call);     \
        if (error_ != MF_OK) return error_; \
    } while (0)

/* MF_BAD_ARGUMENT if an extent is negative, MF_TOO_LARGE if their product passes 2^56. */
mf_error mf_check_extents(int64_t a, int64_t b, int64_t c, int64_t d);
/* The widest instruction set that both this build and this processor run. */
mf_isa mf_widest_isa(void);
/* Checks the context, and resolves MF_ISA_BEST into `isa`. */
mf_error mf_check_context(const mf_context *context, mf_isa *isa);
/* Checks sizes, pointers and that every label is in range. */
mf_error mf_check_table(const mf_table *table);

/* A kernel `name` is built as mf_name_ISA_PRECISION. MF_DECLARE declares every build of it, given
 * its function type, and MF_SELECT picks the build for a resolved instruction set. */
#if defined(__x86_64__)
#define MF_DECLARE(type, name, precision) \
    type mf_##name##_baseline_##precision, mf_##name##_avx2_##precision, \
        mf_##name##_avx512_##precision
#define MF_SELECT(isa, name, precision)                      \
    ((isa) == MF_ISA_AVX512 ? mf_##name##_avx512_##precision \
     : (isa) == MF_ISA_AVX2 ? mf_##name##_avx2_##precision   \
                            : mf_##name##_baseline_##precision)
#else
#define MF_DECLARE(type, name, precision) type mf_##name##_baseline_##precision
#define MF_SELECT(isa, name, precision) ((void)(isa), mf_##name##_baseline_##precision)
#endif

static inline bool cancelled(const mf_context *context) {
    return context->cancel && __atomic_load_n(context->cancel, __ATOMIC_RELAXED);
}

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t round_up(int64_t n, int64_t step) { return (n + step - 1) / step * step; }

/* Carves the caller's scratch into aligned arrays. Take every array first, then return early
 * unless `arena_close` gives MF_OK: the one layout both sizes the scratch and divides it. */
typedef struct {
    mf_context *context;
    size_t used;
    bool overflowed;
} arena;

enum { ARENA_ALIGN = 64 };

static inline arena arena_open(mf_context *context) {
    return (arena){context, -(uintptr_t)context->work % ARENA_ALIGN, false};
}

void *mf_arena_take(arena *scratch, int64_t rows, int64_t columns, size_t item_bytes);
#define TAKE(scratch, type, rows, columns) \
    ((type *)mf_arena_take(scratch, rows, columns, sizeof(type)))

static inline mf_error arena_close(const arena *scratch) {
    mf_context *context = scratch->context;
    if (scratch->overflowed) return MF_TOO_LARGE;
    context->work_needed = scratch->used + ARENA_ALIGN;
    return context->work && scratch->used <= context->work_bytes ? MF_OK : MF_NEED_WORK;
}

/* Replicate b's view of a table. */
static inline const double *table_x(const mf_table *table, int64_t b) {
    return table->x + (table->x_batched ? b * table->rows * table->columns : 0);
}
static inline const int32_t *table_y(const mf_table *table, int64_t b) {
    return table->y_batched ? table->y + b * table->rows : table->y;
}
static inline double table_weight(const mf_table *table, int64_t b, int64_t row) {
    const int64_t at = b * table->rows + row;
    return table->weights ? table->weights[at] : table->counts ? table->counts[at] : 1;
}
/* All of a replicate's weights. Unless the table holds them as doubles, they go into `spare`. */
static inline const double *table_weights(const mf_table *table, int64_t b, double *restrict spare) {
    const int64_t n = table->rows;
    if (table->weights) return table->weights + b * n;
    const uint8_t *counts = table->counts ? table->counts + b * n : NULL;
    for (int64_t i = 0; i < n; i++) spare[i] = counts ? (int32_t)counts[i] : 1;
    return spare;
}

#endif
