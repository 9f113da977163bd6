/* manyfit_tests values | refusals | threads | record FILE | compare FILE */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "harness.h"
#include "scenarios.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const shape USUAL = {3, 45, 3};
/* Zero, one, and either side of every vector's width. */
static const int64_t RAGGED[] = {0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65};

static trial plan(const scenario *s, shape size, mf_isa isa) {
    return (trial){.name = s->name, .size = size, .isa = isa, .dirt = 0xFF, .misalignment = 1};
}

static void compare(const trial *t, const buffer *ours, const unsigned char *theirs,
                    double tolerance) {
    if (tolerance == 0 || ours->kind == EXACT) CHECK(memcmp(ours->at, theirs, ours->bytes) == 0);
    else if (ours->kind == REAL)
        for (size_t i = 0; i < ours->bytes / sizeof(double); i++)
            CHECK(near(((double *)ours->at)[i], ((const double *)theirs)[i], tolerance));
}

static void compare_all(const trial *t, const trial *other, double tolerance) {
    CHECK(t->buffer_count == other->buffer_count);
    for (int i = 0; i < t->buffer_count; i++)
        compare(t, &t->buffers[i], other->buffers[i].at, tolerance);
}

static void check_shape(const scenario *s, shape size) {
    trial best = plan(s, size, MF_ISA_BEST);
    s->run(&best);
    for (mf_isa isa = MF_ISA_BASELINE; isa <= MF_ISA_AVX512; isa++) {
        if (!mf_isa_supported(isa)) continue;
        trial dirty = plan(s, size, isa), clean = dirty;
        clean.dirt = 0, clean.misalignment = 0;
        s->run(&dirty);
        s->run(&clean);
        compare_all(&dirty, &clean, 0);
        compare_all(&dirty, &best, s->tolerance);
        release(&dirty);
        release(&clean);
    }
    release(&best);
}

static void check_values(const scenario *s) {
    for (size_t i = 0; i < COUNT(RAGGED); i++) {
        const int64_t n = RAGGED[i];
        check_shape(s, (shape){n, USUAL.rows, USUAL.columns});
        check_shape(s, (shape){USUAL.batch, n, USUAL.columns});
        if (n <= 33) check_shape(s, (shape){2, USUAL.rows, n});
    }
    check_shape(s, (shape){2, 300, 50});
    check_shape(s, (shape){70, 130, 9});
}

static void check_refusals(const scenario *s) {
    for (fault kind = NULL_POINTER; kind <= CANCEL; kind++)
        for (int victim = 0;; victim++) {
            trial t = plan(s, USUAL, MF_ISA_BEST);
            t.planned = kind, t.victim = victim;
            s->run(&t);
            release(&t);
            if (!t.struck && (kind != WRAPPING_SIZES || victim >= t.calls)) break;
        }
}

typedef struct {
    const scenario *what;
    trial state;
    pthread_t thread;
} worker;

static void *work(void *given) {
    worker *w = given;
    w->what->run(&w->state);
    return NULL;
}

static void check_threads(const scenario *s) {
    for (mf_isa isa = MF_ISA_BEST; isa <= MF_ISA_AVX512; isa++) {
        if (!mf_isa_supported(isa)) continue;
        worker workers[4];
        trial alone = plan(s, (shape){17, USUAL.rows, USUAL.columns}, isa), *t = &alone;
        /* The threads go first, so that they would race to fill anything filled lazily. */
        for (worker *w = workers; w < workers + COUNT(workers); w++) {
            *w = (worker){.what = s, .state = alone};
            CHECK(pthread_create(&w->thread, NULL, work, w) == 0);
        }
        s->run(&alone);
        for (worker *w = workers; w < workers + COUNT(workers); w++) {
            CHECK(pthread_join(w->thread, NULL) == 0);
            compare_all(&w->state, &alone, 0);
            release(&w->state);
        }
        release(&alone);
    }
}

/* Write the outputs to `file`, or compare them with what another processor wrote there. */
static void check_across_machines(const scenario *s, FILE *file, bool record) {
    trial here = plan(s, (shape){17, 130, 9}, MF_ISA_BEST), *t = &here;
    CHECK(file);
    s->run(t);
    for (const buffer *b = t->buffers; b < t->buffers + t->buffer_count; b++) {
        unsigned char *theirs = malloc(b->bytes + 1);
        CHECK(b->bytes ==
              (record ? fwrite(b->at, 1, b->bytes, file) : fread(theirs, 1, b->bytes, file)));
        if (!record && b->kind != INPUT) compare(t, b, theirs, s->tolerance);
        free(theirs);
    }
    release(t);
}

int main(int count, char **words) {
    const char *part = count > 1 ? words[1] : "";
    void (*check)(const scenario *) = !strcmp(part, "values")     ? check_values
                                      : !strcmp(part, "refusals") ? check_refusals
                                      : !strcmp(part, "threads")  ? check_threads
                                                                  : NULL;
    const bool record = !strcmp(part, "record");
    if (check ? count != 2 : count != 3 || !(record || !strcmp(part, "compare"))) {
        fputs("usage: manyfit_tests values | refusals | threads | record FILE | compare FILE\n",
              stderr);
        return 2;
    }
    FILE *file = check ? NULL : fopen(words[2], record ? "wb" : "rb");
    for (const scenario *s = SCENARIOS; s < SCENARIOS + COUNT(SCENARIOS); s++) {
        if (check) check(s);
        else check_across_machines(s, file, record);
    }
    printf("%s: %zu scenarios passed on baseline%s%s\n", part, COUNT(SCENARIOS),
           mf_isa_supported(MF_ISA_AVX2) ? ", avx2" : "",
           mf_isa_supported(MF_ISA_AVX512) ? ", avx512" : "");
    return file ? fclose(file) : 0;
}
