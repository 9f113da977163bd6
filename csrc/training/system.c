/* The damped system of a Levenberg-Marquardt step: factored by the engine, or else solved by
 * conjugate gradients, which need only the matrix's products with vectors. Iterative steps come
 * near the solution. Truncated steps take a few iterations, preconditioned by earlier ones. */
#include "draws/draws.h"
#include "training/fit.h"

/* As in manyfit_kernels/jax/iterative.py and truncated.py. */
enum { MOST_ITERATIONS = 64, TRUNCATED_ITERATIONS = 3, COUNT_ITERATIONS = 8, REMEMBERED = 8 };
enum { PLACES = REMEMBERED + TRUNCATED_ITERATIONS };
static const double STEP_GAIN = 0.2, COUNT_GAIN = 0.1, TRUNCATED_GAIN = 0.5, COUNT_SPREAD = 2;

/* Relative errors of a step: once refined, of use in judging it, and too large to refine. */
static const double STEP_ERROR = 1e-12, TRUSTED_ERROR = 1e-3, SLOWEST_REFINEMENT = 0.02;

iteration_work take_iteration_work(arena *scratch, int64_t length, mf_system system) {
    const bool truncated = system == MF_SYSTEM_TRUNCATED;
    iteration_work work = {0};
    work.residual = TAKE(scratch, double, 1, length);
    work.search = TAKE(scratch, double, 1, length);
    work.image = TAKE(scratch, double, 1, length);
    if (!iterates(system)) return work;
    work.earlier = TAKE(scratch, double, truncated ? COUNT_ITERATIONS : MOST_ITERATIONS, length);
    work.searches = TAKE(scratch, double, truncated ? 2 * PLACES : 0, length);
    work.bits = TAKE(scratch, uint32_t, 1, length);
    return work;
}

/* a = keep * a + add * b */
INLINE void combine(const fit *f, double keep, double *a, double add, const double *b) {
    for (int64_t j = 0; j < f->length; j += LANES)
        *(vec *)(a + j) = keep * *(vec *)(a + j) + add * *(const vec *)(b + j);
}

static void copy(const fit *f, double *to, const double *from) {
    memcpy(to, from, (size_t)f->length * sizeof *to);
}

/* image = A x */
static void multiply(const fit *f, const machine *m, const damped_system *system, const double *x,
                     double *image) {
    m->methods.multiply(m->state, system->params, x, image);
    for (int64_t j = 0; j < f->length; j++)
        image[j] = (image[j] + (system->pull[j] + system->damping) * x[j]) * f->is_free[j];
}

/* Conjugate gradients approach A^-1 b in f->direction, where b starts as the residual. */
static void begin_iterations(fit *f) {
    memset(f->direction, 0, (size_t)f->length * sizeof(double));
    memset(f->iterations.image, 0, (size_t)f->length * sizeof(double));
    copy(f, f->iterations.search, f->iterations.residual);
}

/* Move to the least value along the search direction, and return that move's length, or 0 if there
 * is none. `square` is the residual's product with its preconditioned self. */
static double advance(fit *f, const damped_system *system, double square) {
    const iteration_work *work = &f->iterations;
    multiply(f, &f->curvature, system, work->search, work->image);
    const double length = square / dot(f, work->search, work->image);
    if (!(length > 0 && length < INFINITY) || cancelled(f->context)) return 0;
    combine(f, 1, f->direction, length, work->search);
    combine(f, 1, work->residual, -length, work->image);
    return length;
}

/* An iteration without a preconditioner, which updates `square` and returns the move's length.
 * Residuals that are not kept orthogonal magnify rounding until no two machines agree. */
static double advance_orthogonally(fit *f, const damped_system *system, int done, double *square) {
    const iteration_work *work = &f->iterations;
    double *newest = work->earlier + done * f->length;
    const double before = *square, unit = 1 / sqrt(before);
    for (int64_t j = 0; j < f->length; j++) newest[j] = unit * work->residual[j];
    const double length = advance(f, system, before);
    for (const double *earlier = work->earlier; earlier <= newest; earlier += f->length)
        combine(f, 1, work->residual, -dot(f, earlier, work->residual), earlier);
    *square = dot(f, work->residual, work->residual);
    combine(f, *square / before, work->search, 1, work->residual);
    return length;
}

/* Returns b' A^-1 b. Stops by Nash and Sofer's (1990) rule, once an iteration gains little beside
 * the mean gain so far, and beside what is left of the `most` that can be gained. */
static double iterate(fit *f, const damped_system *system, double least_gain, double most) {
    double square = dot(f, f->iterations.residual, f->iterations.residual), total = 0;
    begin_iterations(f);
    for (int done = 0; done < MOST_ITERATIONS; done++) {
        const double before = square;
        const double gain = advance_orthogonally(f, system, done, &square) * before;
        total += gain;
        if (!(gain > 0 && (done + 1) * gain > least_gain * fmin(total, most - total))) break;
    }
    return total;
}

/* A search direction, followed by A times it. Both are scaled so that their product is 1. Those of
 * the step in progress have negative ages, since its preconditioner must not change. */
static double *remembered(const fit *f, int64_t age) {
    const iteration_work *work = &f->iterations;
    return work->searches + 2 * ((work->search_count - 1 - age) % PLACES) * f->length;
}

/* Multiply z by the limited-memory BFGS estimate of A^-1 (Nocedal 1980). */
static void precondition(const fit *f, double *z) {
    const int64_t count = smaller(f->iterations.search_count, REMEMBERED), to_image = f->length;
    double along[REMEMBERED];
    for (int64_t age = 0; age < count; age++) {
        along[age] = dot(f, remembered(f, age), z);
        combine(f, 1, z, -along[age], remembered(f, age) + to_image);
    }
    if (count) combine(f, f->iterations.inverse_scale, z, 0, z);
    for (int64_t age = count - 1; age >= 0; age--) {
        const double *search = remembered(f, age);
        combine(f, 1, z, along[age] - dot(f, search + to_image, z), search);
    }
}

static void remember_search(const fit *f, int64_t age, double scale) {
    double *search = remembered(f, age), *image = search + f->length;
    for (int64_t j = 0; j < f->length; j++) {
        search[j] = scale * f->iterations.search[j];
        image[j] = scale * f->iterations.image[j];
    }
}

static bool truncated_step(fit *f, const damped_system *system) {
    iteration_work *work = &f->iterations;
    begin_iterations(f);
    precondition(f, work->search);
    double square = dot(f, work->residual, work->search), total = 0;
    int done = 0;
    for (;;) {
        const double length = advance(f, system, square), before = square;
        if (length == 0) break;
        remember_search(f, -++done, sqrt(length / square));
        total += length * square;
        if (!(done * length * square > TRUNCATED_GAIN * total)) break;
        if (done == TRUNCATED_ITERATIONS) break;
        copy(f, work->image, work->residual);
        precondition(f, work->image);
        square = dot(f, work->residual, work->image);
        combine(f, square / before, work->search, 1, work->image);
    }
    if (done == 0) return false;
    work->search_count += done;
    const double *image = remembered(f, 0) + f->length;
    work->inverse_scale = 1 / dot(f, image, image);
    return true;
}

/* order - b' A^-1 b from a few iterations. They bound it from above by Gauss's rule, and from below
 * by the Gauss-Radau rule (Meurant and Tichy 2013), since A has no eigenvalue below `least`. The
 * geometric mean of the bounds settles long before either does. */
static double truncated_count(fit *f, const damped_system *system, double order, double least) {
    const iteration_work *work = &f->iterations;
    double square = dot(f, work->residual, work->residual), radau = 1 / least;
    double upper = order, lower = 0;
    begin_iterations(f);
    for (int done = 0; done < COUNT_ITERATIONS && upper > COUNT_SPREAD * lower; done++) {
        const double before = square, length = advance_orthogonally(f, system, done, &square);
        if (length == 0) return upper;
        radau = (radau - length) / (least * (radau - length) + square / before);
        upper -= length * before;
        lower = upper - radau * square;
    }
    return lower > 0 && lower < upper ? sqrt(lower * upper) : upper;
}

void fix_curvature(fit *f, const double *params) {
    if (iterates(f->system)) return;
    f->curvature.methods.linearise(f->curvature.state, params, f->is_free);
}

bool solve_system(fit *f, const damped_system *system) {
    if (!iterates(f->system))
        return f->curvature.methods.solve(f->curvature.state, system, f->direction);
    for (int64_t j = 0; j < f->length; j++) f->iterations.residual[j] = -system->gradient[j];
    if (f->system == MF_SYSTEM_TRUNCATED) return truncated_step(f, system);
    return iterate(f, system, STEP_GAIN, INFINITY) > 0;
}

/* Iterative refinement: the float64 residual is solved for with the float32 factor. Each correction
 * is smaller than the last by about the same ratio, which tells how much error is left. That ratio
 * grows no faster than the damping falls. */
bool refine_step(fit *f, const damped_system *system) {
    double *correction = f->iterations.image;
    memset(correction, 0, (size_t)f->length * sizeof *correction);
    const double size = sqrt(dot(f, f->direction, f->direction));
    for (double before = size;;) {
        multiply(f, &f->passes, system, f->direction, correction);
        combine(f, -1, correction, -1, system->gradient);
        f->curvature.methods.solve_again(f->curvature.state, correction);
        combine(f, 1, f->direction, 1, correction);
        const double change = sqrt(dot(f, correction, correction)), ratio = change / before;
        if (!(ratio < SLOWEST_REFINEMENT)) return false;
        f->trusted_damping =
            ratio < TRUSTED_ERROR ? system->damping * ratio / TRUSTED_ERROR : INFINITY;
        if (ratio * change < STEP_ERROR * size) return true;
        before = change;
    }
}

/* With D the diagonal that is added, this is order - tr(D A^-1). Iteration estimates that trace as
 * b' A^-1 b, where b is the root of D times fixed random signs (Hutchinson 1989). */
double count_effective(fit *f, const damped_system *system) {
    if (!iterates(f->system))
        return f->curvature.methods.effective_parameters(f->curvature.state, system);
    const iteration_work *work = &f->iterations;
    MF_SYMBOL(random_words)(0, MF_FOR_START, UINT32_MAX, f->length, work->bits);
    for (int64_t j = 0; j < f->length; j++) {
        const double root = sqrt(system->pull[j] + system->damping) * f->is_free[j];
        work->residual[j] = work->bits[j] & 1 ? root : -root;
    }
    const double order = dot(f, f->is_free, f->is_free);
    if (f->system == MF_SYSTEM_TRUNCATED)
        return truncated_count(f, system, order, 2 * f->outcome.decay);
    return order - iterate(f, system, COUNT_GAIN, order);
}
