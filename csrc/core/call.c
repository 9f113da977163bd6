#include "core/call.h"

static const int64_t MAX_ELEMENTS = (int64_t)1 << 56;

const char *mf_version(void) { return MF_VERSION; }

const char *mf_error_string(mf_error error) {
    switch (error) {
    case MF_OK: return "no error";
    case MF_BAD_ARGUMENT: return "a pointer is null, or a size, label or setting is out of range";
    case MF_UNSUPPORTED_ISA: return "this processor or build lacks the instruction set";
    case MF_NEED_WORK: return "the scratch memory is smaller than work_needed";
    case MF_TOO_LARGE: return "the sizes are too large to address";
    case MF_CANCELLED: return "the call was cancelled";
    }
    return "unknown error";
}

mf_error mf_check_context(const mf_context *context, mf_isa *isa) {
    if (!context) return MF_BAD_ARGUMENT;
    if (!mf_isa_supported(context->isa)) return MF_UNSUPPORTED_ISA;
    *isa = context->isa == MF_ISA_BEST ? mf_widest_isa() : context->isa;
    return MF_OK;
}

mf_error mf_check_extents(int64_t a, int64_t b, int64_t c, int64_t d) {
    if (a < 0 || b < 0 || c < 0 || d < 0) return MF_BAD_ARGUMENT;
    const int64_t extents[] = {a, b, c, d};
    int64_t product = 1;
    /* An empty axis counts as 1, so that every partial product is safe too. */
    for (int i = 0; i < 4; i++)
        if (__builtin_mul_overflow(product, larger(extents[i], 1), &product)) return MF_TOO_LARGE;
    return product > MAX_ELEMENTS ? MF_TOO_LARGE : MF_OK;
}

mf_error mf_check_table(const mf_table *table) {
    if (!table || !table->x || table->classes < 0 || table->classes > INT16_MAX)
        return MF_BAD_ARGUMENT;
    MF_TRY(mf_check_extents(table->batch, table->rows, table->columns, table->classes));
    if (table->rows > INT32_MAX || table->columns > INT32_MAX) return MF_TOO_LARGE;
    if (table->classes == 0) return MF_OK;
    if (!table->y) return MF_BAD_ARGUMENT;
    const int64_t labels = table->rows * (table->y_batched ? table->batch : 1);
    uint32_t largest = 0;
    for (int64_t i = 0; i < labels; i++)
        largest = (uint32_t)table->y[i] > largest ? (uint32_t)table->y[i] : largest;
    return largest < (uint32_t)table->classes ? MF_OK : MF_BAD_ARGUMENT;
}

void *mf_arena_take(arena *scratch, int64_t rows, int64_t columns, size_t item_bytes) {
    scratch->overflowed |= mf_check_extents(rows, columns, (int64_t)item_bytes, 1) != MF_OK ||
                           scratch->used > (size_t)MAX_ELEMENTS;
    if (scratch->overflowed) return NULL;
    const mf_context *context = scratch->context;
    const size_t start = scratch->used;
    scratch->used += (size_t)round_up(rows * columns * (int64_t)item_bytes, ARENA_ALIGN);
    const bool fits = context->work && scratch->used <= context->work_bytes;
    return fits ? (char *)context->work + start : NULL;
}
