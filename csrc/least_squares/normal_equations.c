/* One damped Gauss-Newton step, from the Gram matrix of a Jacobian and its residuals. */
#include "dense/dense.h"
#include "least_squares/least_squares.h"

enum { BLOCK = 64 };

/* Working memory for n parameters. A Gram matrix is the upper triangle of [n + 1][ld]: the
 * curvature, bordered on the right by half the gradient and, in the corner, the cost. */
typedef struct {
    int64_t n, ld;
    double *plain, *weighted; /* a block of rows of [J r], and the same times their weights */
    double *factor;           /* [n][ld] */
    double *units;            /* [n] what brings the curvature's diagonal to 1; 0 holds one still */
    double *extra;            /* [n] added to that diagonal */
} normal_system;

static normal_system take_normal_system(arena *scratch, int64_t n) {
    normal_system system = {.n = n, .ld = leading_dimension(n + 1)};
    system.plain = TAKE(scratch, double, BLOCK, system.ld);
    system.weighted = TAKE(scratch, double, BLOCK, system.ld);
    system.factor = TAKE(scratch, double, n, system.ld);
    system.units = TAKE(scratch, double, 1, n);
    system.extra = TAKE(scratch, double, 1, n);
    return system;
}

/* `room` is how many values may be read from `from`: whole vectors go where it allows. */
INLINE void pack_row(int64_t n, const double *from, int64_t room, double residual, double weight,
                     double *plain, double *weighted) {
    vec place;
    for (int i = 0; i < LANES; i++) place[i] = i;
    for (int64_t j = 0; j <= n; j += LANES) {
        vec part = {0};
        if (j + LANES <= room) part = *(const vec *)(from + j);
        else memcpy(&part, from + j, (size_t)smaller(n - j, LANES) * sizeof *from);
        part = choose(place < (double)(n - j), part, splat(residual));
        *(vec *)(plain + j) = part;
        *(vec *)(weighted + j) = part * weight;
    }
}

/* Write [J r]' W [J r], and return the sum of the weights. A negative one makes the matrix NaN. */
static double residual_gram(const normal_system *system, int64_t rows, const double *jacobian,
                            const double *residuals, const double *weights, double *gram) {
    const int64_t n = system->n, ld = system->ld;
    double *plain = system->plain, *weighted = system->weighted, total = 0;
    memset(gram, 0, (size_t)((n + 1) * ld) * sizeof *gram);
    for (int64_t i = 0; i < rows;) {
        int64_t kept = 0;
        for (; i < rows && kept < BLOCK; i++) {
            const double weight = weights ? weights[i] : 1;
            /* A row of weight 0 is written over by the next: a branch would be mispredicted. */
            pack_row(n, jacobian + i * n, (rows - i) * n, residuals[i], weight < 0 ? NAN : weight,
                     plain + kept * ld, weighted + kept * ld);
            kept += weight != 0;
            total += weight;
        }
        product_upper(ADD, n + 1, n + 1, kept, transposed(plain, ld), weighted, ld, gram, ld);
    }
    return total;
}

INLINE bool gram_is_finite(const normal_system *system, const double *gram) {
    /* No entry exceeds the diagonal's largest, and whatever spoils one spoils the diagonal. */
    bool finite = true;
    for (int64_t j = 0; j <= system->n; j++) finite &= isfinite(gram[j * system->ld + j]) != 0;
    return finite;
}

/* Factor the scaled and damped curvature. False unless it is positive definite. */
static bool factor_scaled(const normal_system *system, const double *gram) {
    const int64_t n = system->n, ld = system->ld;
    const double *units = system->units;
    memset(system->factor, 0, (size_t)(n * ld) * sizeof *gram);
    for (int64_t i = 0; i < n; i++) {
        double *row = system->factor + i * ld;
        row[i] = 1 + system->extra[i];
        for (int64_t j = i + 1; j < n; j++) row[j] = gram[i * ld + j] * units[i] * units[j];
        row[n] = -gram[i * ld + n] * units[i];
    }
    return cholesky(n, n + 1, system->factor, ld, 0) == n;
}

/* Write the step [n] and return its predicted decrease, or return NaN. */
static double damped_step(const normal_system *system, const double *gram, double *step) {
    const int64_t n = system->n, ld = system->ld;
    if (!factor_scaled(system, gram)) return NAN;
    for (int64_t j = 0; j < n; j++) step[j] = system->factor[j * ld + n];
    solve_upper(n, system->factor, ld, step);
    double decrease = 0;
    for (int64_t j = 0; j < n; j++) {
        decrease += step[j] * (system->extra[j] * step[j] - gram[j * ld + n] * system->units[j]);
        step[j] *= system->units[j];
    }
    return decrease;
}

static int32_t update(const update_request *request, int64_t b, const normal_system *system,
                      double *gram) {
    const int64_t n = system->n, first = b * request->rows;
    const double total = residual_gram(
        system, request->rows, request->jacobian + first * n, request->residuals + first,
        request->weights ? request->weights + first : NULL, gram);
    bool sound = gram_is_finite(system, gram) && request->damping[b] >= 0;
    for (int64_t j = 0; j < n; j++) {
        const double diagonal = gram[j * system->ld + j];
        const double added =
            request->damping[b] * (request->scale ? request->scale[b * n + j] : diagonal);
        sound &= isfinite(added) && added >= 0;
        system->units[j] = diagonal > 0 ? 1 / sqrt(diagonal) : 0;
        system->extra[j] = added * system->units[j] * system->units[j];
    }
    if (!sound) return MF_NONFINITE;
    if (total == 0) return MF_NO_ROWS;
    request->decrease[b] = damped_step(system, gram, request->step + b * n);
    return isfinite(request->decrease[b]) ? 0 : MF_SINGULAR;
}

mf_error MF_SYMBOL(damped_update)(mf_context *context, const update_request *request) {
    const int64_t n = request->parameters;
    arena scratch = arena_open(context);
    const normal_system system = take_normal_system(&scratch, n);
    double *gram = TAKE(&scratch, double, n + 1, system.ld);
    MF_TRY(arena_close(&scratch));
    for (int64_t b = 0; b < request->batch; b++) {
        if (cancelled(context)) return MF_CANCELLED;
        request->status[b] = update(request, b, &system, gram);
        if (request->status[b] == 0) continue;
        request->decrease[b] = NAN;
        for (int64_t j = 0; j < n; j++) request->step[b * n + j] = NAN;
    }
    return MF_OK;
}
