/* One fit in progress. Parameter vectors are float64 at any precision, and padded with zeros. */
#ifndef MF_FIT_H
#define MF_FIT_H

#include "core/simd.h"
#include "training/training.h"

#define penalise MF_SYMBOL(fit_penalise)
#define measure_point MF_SYMBOL(fit_measure_point)
#define surely_rises MF_SYMBOL(fit_surely_rises)
#define evaluate MF_SYMBOL(fit_evaluate)
#define accept_trial MF_SYMBOL(fit_accept_trial)
#define run_fit MF_SYMBOL(fit_run)
#define take_iteration_work MF_SYMBOL(fit_take_iteration_work)
#define fix_curvature MF_SYMBOL(fit_fix_curvature)
#define solve_system MF_SYMBOL(fit_solve_system)
#define refine_step MF_SYMBOL(fit_refine_step)
#define count_effective MF_SYMBOL(fit_count_effective)
#define begin_steps MF_SYMBOL(fit_begin_steps)
#define take_step MF_SYMBOL(fit_take_step)

typedef struct {
    engine_methods methods;
    engine *state;
} machine;

typedef struct {
    double *params, *loss_gradient;
    double *gradient; /* of the objective; zero where masked */
    double *pull;     /* the penalty's curvature: its gradient is pull * params */
    double loss, objective, gradient_norm;
} point;

typedef struct {
    double *residual, *search, *image;
    double *earlier;  /* residuals, of length 1 */
    double *searches; /* the latest of truncated steps, each followed by the matrix times it */
    int64_t search_count;
    double inverse_scale; /* of the matrix along the last of them */
    uint32_t *bits;
} iteration_work;

typedef struct {
    const layout *net;
    const mf_context *context;
    const mf_training *settings;
    mf_solver solver;
    mf_system system;
    bool single;
    machine passes, curvature;
    bool refines; /* the curvature is in float32, and its steps are corrected to float64's */
    double trusted_damping; /* from here up, a step is near enough to judge before that */
    bool has_rows[ROLES];
    double total_weight; /* of the training rows */
    int64_t length;              /* of every vector */
    double *is_free, *is_weight; /* ones and zeros */
    point current, trial;
    double *direction, *best;
    iteration_work iterations;
    mf_network_outcome outcome; /* holds the penalty in force and the count of epochs */
    double best_score;
    int64_t failures, stalls;
    /* Levenberg-Marquardt adds damping * damping_unit to the diagonal. */
    double damping, damping_unit;
    bool moved; /* since the curvature was last worked out */
    /* Scaled conjugate gradient: Moller's delta, lambda and lambda bar. */
    double bend, lambda, lambda_counted;
} fit;

INLINE bool iterates(mf_system system) {
    return system == MF_SYSTEM_ITERATIVE || system == MF_SYSTEM_TRUNCATED;
}

INLINE double dot(const fit *f, const double *a, const double *b) {
    vec sum = {0};
    for (int64_t j = 0; j < f->length; j += LANES) sum += *(vec *)(a + j) * *(vec *)(b + j);
    return vec_sum(sum);
}

INLINE score measure(const fit *f, mf_role role, const double *params, double *gradient) {
    return f->passes.methods.measure(f->passes.state, role, params, gradient);
}

/* fit.c. `penalise` brings a point's objective up to date with the penalty in force, and
 * `evaluate` sets f->trial to current + length * direction. `surely_rises` spoils f->trial. */
void penalise(const fit *f, point *at);
void measure_point(const fit *f, point *at);
void evaluate(fit *f, double length);
bool surely_rises(fit *f);
void accept_trial(fit *f);

/* system.c. `solve_system` sets f->direction, and `count_effective` may spoil it. Where f->refines,
 * that direction is the float64 step only once `refine_step` has returned true. */
iteration_work take_iteration_work(arena *scratch, int64_t length, mf_system system);
void fix_curvature(fit *f, const double *params);
bool solve_system(fit *f, const damped_system *system);
bool refine_step(fit *f, const damped_system *system);
double count_effective(fit *f, const damped_system *system);

/* solvers.c. `take_step` returns whether the trial counts as an epoch. */
void begin_steps(fit *f);
bool take_step(fit *f);

/* epochs.c. Takes steps until the stopping rule holds, and fills f->outcome. */
void run_fit(fit *f, double *history, int64_t history_length);

#endif
