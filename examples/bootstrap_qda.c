/* Bootstrap QDA from the program's own threads, and print the out-of-bag error.
 *
 *   cc -O2 -pthread bootstrap_qda.c $(manyfit config --cflags --libs) -o bootstrap_qda
 *   ./bootstrap_qda
 */
#include <manyfit.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 90, COLUMNS = 2, CLASSES = 3, THREADS = 4, CHUNK = 250, REPLICATES = 10000 };

static double x[ROWS][COLUMNS];
static int32_t y[ROWS];

typedef struct {
    pthread_t thread;
    uint32_t first;
    long left_out[ROWS], missed[ROWS], failed;
} worker;

/* The library allocates nothing. Returns true if the call needs repeating with more scratch. */
static int again(mf_context *context, mf_error error) {
    if (error == MF_OK) return 0;
    if (error == MF_NEED_WORK) {
        context->work_bytes = context->work_needed;
        if ((context->work = realloc(context->work, context->work_bytes))) return 1;
    }
    fprintf(stderr, "%s\n", mf_error_string(error));
    exit(EXIT_FAILURE);
}

static void *work(void *given) {
    worker *self = given;
    mf_context context = {0};
    uint32_t replicates[CHUNK];
    uint8_t counts[CHUNK][ROWS];
    int16_t predicted[CHUNK][ROWS];
    int32_t status[CHUNK];
    const mf_table table = {CHUNK, ROWS, COLUMNS, CLASSES, .x = *x, .y = y, .counts = *counts};
    const mf_covariance_rule rule = {.ddof = 1, .regularise = 1, .standardize = 1};

    /* A replicate depends on its number alone, so the result does not depend on the threads. */
    for (uint32_t first = self->first; first < REPLICATES; first += THREADS * CHUNK) {
        for (uint32_t b = 0; b < CHUNK; b++) replicates[b] = first + b;
        while (again(&context, mf_bootstrap_counts(&context, 0, MF_FOR_RESAMPLE, CHUNK, replicates,
                                                   ROWS, NULL, *counts))) {}
        while (again(&context, mf_refit_discriminants(&context, &table, CLASSES, &rule, NULL, 1,
                                                      *predicted, NULL, status))) {}
        for (int b = 0; b < CHUNK; b++) {
            self->failed += (status[b] & MF_FAILED) != 0;
            for (int i = 0; i < ROWS; i++) {
                self->left_out[i] += counts[b][i] == 0;
                self->missed[i] += counts[b][i] == 0 && predicted[b][i] != y[i];
            }
        }
    }
    free(context.work);
    return NULL;
}

int main(void) {
    for (int i = 0; i < ROWS; i++) {
        y[i] = i % CLASSES;
        x[i][0] = i * 37 % 23 / 10.0 + y[i];
        x[i][1] = i * 53 % 29 / 10.0 * (1 + y[i]);
    }
    static worker workers[THREADS];
    for (uint32_t t = 0; t < THREADS; t++) {
        workers[t].first = t * CHUNK;
        if (pthread_create(&workers[t].thread, NULL, work, &workers[t])) return EXIT_FAILURE;
    }
    long left_out[ROWS] = {0}, missed[ROWS] = {0}, failed = 0;
    for (worker *w = workers; w < workers + THREADS; w++) {
        pthread_join(w->thread, NULL);
        failed += w->failed;
        for (int i = 0; i < ROWS; i++) left_out[i] += w->left_out[i], missed[i] += w->missed[i];
    }
    double error = 0;
    for (int i = 0; i < ROWS; i++) error += (double)missed[i] / left_out[i] / ROWS;
    printf("libmanyfit %s: %d refits, %ld failed, out-of-bag error %.6f\n", mf_version(),
           REPLICATES, failed, error);
    return 0;
}
