#include "harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void fail(const trial *t, const char *file, int line, const char *what) {
    fprintf(stderr,
            "%s:%d: %s\n  in %s, batch %" PRId64 ", rows %" PRId64 ", columns %" PRId64
            ", instruction set %d, fault %d on argument %d\n",
            file, line, what, t->name, t->size.batch, t->size.rows, t->size.columns, t->isa,
            t->planned, t->victim);
    _Exit(EXIT_FAILURE);
}

bool near(double a, double b, double tolerance) {
    if (!isfinite(a) || !isfinite(b)) return a == b || (isnan(a) && isnan(b));
    return fabs(a - b) <= tolerance * (1 + fabs(b));
}

void *allocate(trial *t, role kind, int64_t count, size_t item_bytes) {
    const size_t bytes = (size_t)count * item_bytes;
    unsigned char *at = malloc(bytes ? bytes : 1);
    CHECK(at && t->buffer_count < MAX_BUFFERS);
    t->buffers[t->buffer_count++] = (buffer){at, bytes, kind};
    return memset(at, kind == INPUT ? 0 : t->dirt, bytes);
}

void release(trial *t) {
    for (int i = 0; i < t->buffer_count; i++) free(t->buffers[i].at);
    free(t->scratch);
}

double uniform(trial *t) {
    t->random = t->random * 6364136223846793005u + 1442695040888963407u;
    return (double)(t->random >> 11) * 0x1p-52 - 1;
}

double *random_reals(trial *t, int64_t count) {
    double *values = NEW(INPUT, double, count);
    for (int64_t i = 0; i < count; i++) values[i] = uniform(t);
    return values;
}

double *random_weights(trial *t, int64_t count) {
    double *weights = random_reals(t, count);
    for (int64_t i = 0; i < count; i++) weights[i] = floor(2 * weights[i] + 2);
    return weights;
}

double *filled(trial *t, int64_t count, double value) {
    double *values = NEW(INPUT, double, count);
    for (int64_t i = 0; i < count; i++) values[i] = value;
    return values;
}

mf_table random_table(trial *t, int32_t classes) {
    const int64_t batch = t->size.batch, rows = t->size.rows, columns = t->size.columns;
    double *x = random_reals(t, rows * columns), *weights = random_weights(t, batch * rows);
    int32_t *y = NEW(INPUT, int32_t, rows);
    for (int64_t i = 0; i < rows; i++) {
        y[i] = (int32_t)(i % classes);
        if (columns > 0) x[i * columns + y[i] % columns] += 1 + y[i];
    }
    if (batch > 1 && rows > 0) weights[rows] = -1;
    return (mf_table){batch, rows, columns, classes, .x = x, .y = y, .weights = weights};
}

double total_weight(const mf_table *table, int64_t replicate) {
    double total = 0;
    for (int64_t i = 0; i < table->rows; i++) {
        const double weight = table->weights[replicate * table->rows + i];
        total += weight < 0 ? NAN : weight;
    }
    return total;
}

uint32_t *numbered(trial *t, int64_t count) {
    uint32_t *numbers = NEW(INPUT, uint32_t, count);
    for (int64_t i = 0; i < count; i++) numbers[i] = (uint32_t)i;
    return numbers;
}

bool spoil_pointer(trial *t) {
    const bool spoiled = t->planned == NULL_POINTER && t->pointers++ == t->victim;
    t->struck |= spoiled;
    return spoiled;
}

int64_t spoil_size(trial *t, int64_t size) {
    const bool single = t->planned == NEGATIVE_SIZE || t->planned == HUGE_SIZE;
    if (single ? t->sizes++ != t->victim : t->planned != WRAPPING_SIZES || t->calls != t->victim)
        return size;
    t->struck = true;
    /* A size of 2^55 is allowed alone, but the product of two wraps round to 0. */
    return t->planned == NEGATIVE_SIZE ? -1
           : t->planned == HUGE_SIZE   ? INT64_MAX
                                       : (int64_t)1 << 55;
}

const mf_table *spoil_table(trial *t, mf_table *copy, const mf_table *table) {
    *copy = *table;
    copy->batch = SIZE(table->batch);
    copy->rows = SIZE(table->rows);
    copy->columns = SIZE(table->columns);
    copy->x = NEEDED(table->x);
    return NEEDED(copy);
}

static uint64_t digest(const trial *t, bool inputs) {
    uint64_t sum = 0;
    for (const buffer *b = t->buffers; b < t->buffers + t->buffer_count; b++)
        for (size_t i = 0; (b->kind == INPUT) == inputs && i < b->bytes; i++)
            sum = sum * 1099511628211u + b->at[i];
    return sum;
}

void before_call(trial *t) {
    free(t->scratch);
    t->scratch = NULL;
    t->cancel = t->planned == CANCEL && t->calls == t->victim;
    t->struck |= t->cancel;
    t->context = (mf_context){.isa = t->isa, .cancel = &t->cancel};
    t->inputs_before = digest(t, true);
    t->outputs_before = digest(t, false);
}

bool grow_scratch(trial *t, mf_error error) {
    if (error != MF_NEED_WORK) return false;
    CHECK(!t->scratch); /* the size asked for the first time was enough */
    CHECK(digest(t, false) == t->outputs_before);
    const size_t bytes = t->context.work_needed;
    CHECK(bytes < (size_t)1 << 30);
    CHECK(t->scratch = malloc(t->misalignment + bytes));
    t->context.work = memset((char *)t->scratch + t->misalignment, t->dirt, bytes);
    t->context.work_bytes = bytes;
    return true;
}

bool after_call(trial *t, mf_error error, mf_error expected, const char *file, int line) {
    t->calls++;
    if (t->struck && error != MF_OK && error == expected) return false;
    if (t->struck && t->planned == CANCEL) expected = error == MF_OK ? MF_OK : MF_CANCELLED;
    else if (t->struck && t->planned >= HUGE_SIZE && error != MF_BAD_ARGUMENT)
        expected = MF_TOO_LARGE;
    else if (t->struck) expected = MF_BAD_ARGUMENT;
    if (error != expected) fail(t, file, line, mf_error_string(error));
    if (digest(t, true) != t->inputs_before) fail(t, file, line, "an input was changed");
    if (error != MF_OK && error != MF_CANCELLED && digest(t, false) != t->outputs_before)
        fail(t, file, line, "a refused call wrote an output");
    return !t->struck;
}
