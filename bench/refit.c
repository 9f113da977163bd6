/* refit BATCH ROWS COLUMNS CLASSES MATRICES < x and y: prints the best seconds for one batch. */
#define _POSIX_C_SOURCE 200809L
#include <manyfit.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int count, char **words) {
    if (count != 6) return 2;
    const size_t batch = atol(words[1]), rows = atol(words[2]), columns = atol(words[3]);
    double *x = malloc(rows * columns * sizeof *x), best = 1e300;
    int32_t *y = malloc(rows * sizeof *y), *status = malloc(batch * sizeof *status);
    uint32_t *numbers = malloc(batch * sizeof *numbers);
    uint8_t *counts = malloc(batch * rows);
    int16_t *predicted = malloc(batch * rows * sizeof *predicted);
    if (fread(x, columns * sizeof *x, rows, stdin) + fread(y, sizeof *y, rows, stdin) != 2 * rows)
        return 2;
    for (size_t b = 0; b < batch; b++) numbers[b] = b;

    mf_context context = {.work = malloc(1 << 26), .work_bytes = 1 << 26};
    const mf_table table = {batch, rows, columns, atoi(words[4]), .x = x, .y = y, .counts = counts};
    const mf_covariance_rule rule = {.ddof = 1, .regularise = 1, .standardize = 1};
    for (int repeat = 0; repeat < 20; repeat++) {
        const double start = now();
        if (mf_bootstrap_counts(&context, 0, MF_FOR_RESAMPLE, batch, numbers, rows, y, counts) ||
            mf_refit_discriminants(&context, &table, atoi(words[5]), &rule, NULL, 0, predicted,
                                   NULL, status))
            return 1;
        const double seconds = now() - start;
        best = seconds < best ? seconds : best;
    }
    printf("%.9f\n", best);
}
