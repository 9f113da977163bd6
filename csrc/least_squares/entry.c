#include <float.h>
#include <math.h>

#include "least_squares/least_squares.h"

static mf_error check_sizes(int64_t batch, int64_t rows, int64_t parameters) {
    MF_TRY(mf_check_extents(batch, rows, parameters, 1));
    MF_TRY(mf_check_extents(batch, parameters, parameters, 1));
    return parameters > 0 ? MF_OK : MF_BAD_ARGUMENT;
}

static bool settings_in_range(const mf_problems *p) {
    /* Each comparison is false for NaN. */
    bool sound = p->max_iterations >= 0 && p->tolerance >= 0 && p->tolerance < 1;
    sound &= p->width >= 0 && p->loss_scale >= 0 && p->loss_scale < INFINITY;
    sound &= (unsigned)p->loss <= MF_CURVE_POISSON;
    sound &= p->loss != MF_CURVE_POISSON || (p->observed && !p->sigma);
    for (int64_t j = 0; j < p->parameters; j++) {
        sound &= (p->lower ? p->lower[j] : -INFINITY) <= (p->upper ? p->upper[j] : INFINITY);
        sound &= !p->elimination || p->elimination[j] >= 0;
        sound &= !p->elimination_scale || p->elimination_scale[j] > 0;
    }
    return sound;
}

static bool is_well_formed(const mf_formula *f, const mf_problems *p) {
    if (f->steps < 1 || f->steps > INT32_MAX || !f->program) return false;
    if (f->number_count < 0 || mf_check_extents(p->batch, f->own_count, p->rows, 1)) return false;
    if ((f->number_count && !f->numbers) || (f->own_count && !f->own)) return false;
    for (int64_t s = 0; s < f->steps; s++) {
        const int32_t operation = f->program[3 * s], a = f->program[3 * s + 1];
        const int32_t b = operation > MF_OWN ? f->program[3 * s + 2] : 0;
        const int64_t end = operation == MF_NUMBER   ? f->number_count
                            : operation == MF_SHARED ? f->number_count - p->rows + 1
                            : operation == MF_OWN    ? f->own_count
                                                     : p->parameters + s;
        if ((unsigned)operation > MF_ERFC || a < 0 || b < 0 || a >= end || b >= end) return false;
    }
    return true;
}

mf_error mf_least_squares(mf_context *context, const mf_problems *problems,
                          const mf_solutions *solutions) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    if (!problems || !problems->start) return MF_BAD_ARGUMENT;
    const int absent = !problems->residual + !problems->batch_residual + !problems->formula;
    if (absent != 2) return MF_BAD_ARGUMENT;
    if (!solutions || !solutions->params || !solutions->status) return MF_BAD_ARGUMENT;
    MF_TRY(check_sizes(problems->batch, problems->rows, problems->parameters));
    if (!settings_in_range(problems)) return MF_BAD_ARGUMENT;
    if (problems->formula && !is_well_formed(problems->formula, problems)) return MF_BAD_ARGUMENT;
    mf_problems filled = *problems;
    if (filled.max_iterations == 0) filled.max_iterations = 1000;
    if (filled.tolerance == 0)
        filled.tolerance = is_robust(filled.loss) ? DBL_EPSILON : pow(DBL_EPSILON, 0.85);
    if (filled.width == 0) filled.width = 32;
    if (filled.loss_scale == 0) filled.loss_scale = 1;
    return MF_SELECT(isa, least_squares, f64)(context, &filled, solutions);
}

mf_error mf_damped_update(mf_context *context, int64_t batch, int64_t rows, int64_t parameters,
                          const double *jacobian, const double *residuals, const double *weights,
                          const double *damping, const double *scale, double *step,
                          double *decrease, int32_t *status) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    if (!jacobian || !residuals || !damping || !step || !decrease || !status)
        return MF_BAD_ARGUMENT;
    MF_TRY(check_sizes(batch, rows, parameters));
    const update_request request = {batch,   rows,  parameters, jacobian, residuals, weights,
                                    damping, scale, step,       decrease, status};
    return MF_SELECT(isa, damped_update, f64)(context, &request);
}
