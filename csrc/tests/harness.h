/* A scenario calls the library at one shape and checks the values. main.c runs every scenario on
 * each instruction set, over ragged shapes, on dirty scratch, from several threads, and once for
 * each NEEDED or SIZE in it with that argument spoiled. */
#ifndef MF_HARNESS_H
#define MF_HARNESS_H

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "manyfit.h"

typedef struct {
    int64_t batch, rows, columns;
} shape;

/* Outputs must repeat bit for bit on one instruction set. Across them, REAL ones agree to the
 * scenario's tolerance, EXACT ones bit for bit, and LOCAL ones (iteration counts) need not. */
typedef enum { INPUT, REAL, EXACT, LOCAL } role;
typedef enum { NO_FAULT, NULL_POINTER, NEGATIVE_SIZE, HUGE_SIZE, WRAPPING_SIZES, CANCEL } fault;

typedef struct {
    unsigned char *at;
    size_t bytes;
    role kind;
} buffer;

enum { MAX_BUFFERS = 128 };

typedef struct {
    const char *name;
    shape size;
    mf_isa isa;
    unsigned char dirt; /* what scratch and outputs hold at first */
    size_t misalignment;
    fault planned;
    int victim; /* which pointer, size or call suffers the fault */

    bool struck;
    int pointers, sizes, calls;
    uint64_t random, inputs_before, outputs_before;
    int32_t cancel;
    mf_context context;
    void *scratch;
    buffer buffers[MAX_BUFFERS];
    int buffer_count;
} trial;

typedef struct {
    const char *name;
    void (*run)(trial *t);
    double tolerance;
} scenario;

_Noreturn void fail(const trial *t, const char *file, int line, const char *what);
#define CHECK(condition) ((condition) ? (void)0 : fail(t, __FILE__, __LINE__, #condition))
bool near(double a, double b, double tolerance);

/* Buffers have their exact size, so that AddressSanitizer sees any step outside. */
void *allocate(trial *t, role kind, int64_t count, size_t item_bytes);
#define NEW(kind, type, count) ((type *)allocate(t, kind, count, sizeof(type)))
void release(trial *t);

double uniform(trial *t); /* between -1 and 1, the same on every platform */
double *random_reals(trial *t, int64_t count);
double *random_weights(trial *t, int64_t count); /* 0, 1, 2 or 3 */
double *filled(trial *t, int64_t count, double value);
uint32_t *numbered(trial *t, int64_t count);
/* Row i is of class i % classes. Replicate 1 has a negative weight, so that it must fail. */
mf_table random_table(trial *t, int32_t classes);
double total_weight(const mf_table *table, int64_t replicate);

bool spoil_pointer(trial *t);
int64_t spoil_size(trial *t, int64_t size);
#define NEEDED(pointer) (spoil_pointer(t) ? NULL : (pointer))
#define SIZE(size) spoil_size(t, size)
const mf_table *spoil_table(trial *t, mf_table *copy, const mf_table *table);
#define TABLE(table) spoil_table(t, &(mf_table){0}, table)

void before_call(trial *t);
bool grow_scratch(trial *t, mf_error error);
bool after_call(trial *t, mf_error error, mf_error expected, const char *file, int line);

/* Call `entry(context, ...)`. After a planned fault has been refused, the scenario ends. */
#define EXPECT(expected, entry, ...)                                      \
    do {                                                                  \
        mf_error error_;                                                  \
        before_call(t);                                                   \
        do error_ = entry(NEEDED(&t->context), __VA_ARGS__);              \
        while (grow_scratch(t, error_));                                  \
        if (!after_call(t, error_, expected, __FILE__, __LINE__)) return; \
    } while (0)
#define CALL(entry, ...) EXPECT(MF_OK, entry, __VA_ARGS__)

#endif
