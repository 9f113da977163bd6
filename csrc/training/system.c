/* The damped system of a Levenberg-Marquardt step: factored by the engine, or else solved by
 * conjugate gradients, which need only the matrix's products with vectors. */
#include "draws/draws.h"
#include "training/fit.h"

/* As in manyfit_kernels/jax/iterative.py. */
enum { MOST_ITERATIONS = 64 };
static const double STEP_GAIN = 0.2, COUNT_GAIN = 0.1;

iteration_work take_iteration_work(arena *scratch, int64_t length) {
    iteration_work work;
    work.residual = TAKE(scratch, double, 1, length);
    work.search = TAKE(scratch, double, 1, length);
    work.image = TAKE(scratch, double, 1, length);
    work.earlier = TAKE(scratch, double, MOST_ITERATIONS, length);
    work.bits = TAKE(scratch, uint32_t, 1, length);
    return work;
}

/* a = keep * a + add * b */
static void combine(const fit *f, double keep, double *restrict a, double add, const double *b) {
    for (int64_t j = 0; j < f->length; j++) a[j] = keep * a[j] + add * b[j];
}

/* Approach A^-1 b in f->direction, where b starts as the residual, and return b' A^-1 b. Stops by
 * Nash and Sofer's (1990) rule, once an iteration gains little beside the mean gain so far, and
 * beside what is left of the `most` that can be gained. */
static double iterate(fit *f, const damped_system *system, double least_gain, double most) {
    const machine *m = &f->curvature;
    const iteration_work *work = &f->iterations;
    const size_t bytes = (size_t)f->length * sizeof(double);
    double square = dot(f, work->residual, work->residual), total = 0;
    memset(f->direction, 0, bytes);
    memset(work->image, 0, bytes);
    memcpy(work->search, work->residual, bytes);
    for (int done = 0; done < MOST_ITERATIONS && !cancelled(f->context); done++) {
        m->methods.multiply(m->state, system->params, work->search, work->image);
        for (int64_t j = 0; j < f->length; j++) {
            const double added = (system->pull[j] + system->damping) * work->search[j];
            work->image[j] = (work->image[j] + added) * f->is_free[j];
        }
        const double length = square / dot(f, work->search, work->image), before = square;
        if (!(length > 0 && length < INFINITY)) break;
        combine(f, 1, f->direction, length, work->search);
        total += length * square;
        if ((done + 1) * length * square <= least_gain * fmin(total, most - total)) break;

        /* Residuals that are not kept orthogonal magnify rounding until no two machines agree. */
        double *newest = work->earlier + done * f->length;
        const double unit = 1 / sqrt(square);
        for (int64_t j = 0; j < f->length; j++) newest[j] = unit * work->residual[j];
        combine(f, 1, work->residual, -length, work->image);
        for (const double *earlier = work->earlier; earlier <= newest; earlier += f->length)
            combine(f, 1, work->residual, -dot(f, earlier, work->residual), earlier);
        square = dot(f, work->residual, work->residual);
        combine(f, square / before, work->search, 1, work->residual);
    }
    return total;
}

void fix_curvature(fit *f, const double *params) {
    if (!f->iterative) f->curvature.methods.linearise(f->curvature.state, params, f->is_free);
}

bool solve_system(fit *f, const damped_system *system) {
    if (!f->iterative) return f->curvature.methods.solve(f->curvature.state, system, f->direction);
    for (int64_t j = 0; j < f->length; j++) f->iterations.residual[j] = -system->gradient[j];
    return iterate(f, system, STEP_GAIN, INFINITY) > 0;
}

/* With D the diagonal that is added, this is order - tr(D A^-1). Iteration estimates that trace as
 * b' A^-1 b, where b is the root of D times fixed random signs (Hutchinson 1989). */
double count_effective(fit *f, const damped_system *system) {
    if (!f->iterative) return f->curvature.methods.effective_parameters(f->curvature.state, system);
    const iteration_work *work = &f->iterations;
    MF_SYMBOL(random_words)(0, MF_FOR_START, UINT32_MAX, f->length, work->bits);
    for (int64_t j = 0; j < f->length; j++) {
        const double root = sqrt(system->pull[j] + system->damping) * f->is_free[j];
        work->residual[j] = work->bits[j] & 1 ? root : -root;
    }
    const double order = dot(f, f->is_free, f->is_free);
    return order - iterate(f, system, COUNT_GAIN, order);
}
