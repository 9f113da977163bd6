/* One trial step of each solver. */
#include "core/damping.h"
#include "training/fit.h"

/* As in manyfit_kernels/jax/solvers.py. */
enum { MOST_CUTS = 2 };
static const double LEAST_CUT = 0.1;

static bool is_squared(const layout *net) {
    return net->output == MF_OUTPUT_LINEAR || net->output == MF_OUTPUT_TANH;
}

static damped_system system_at(const fit *f, double damping) {
    const point *at = &f->current;
    return (damped_system){at->params, at->gradient, at->pull, f->is_free, damping};
}

/* MacKay's estimates of alpha and beta in beta (summed loss) + alpha (summed squared parameters).
 * Divided by beta and the number of terms in the loss, that is the objective. */
static void estimate_decay(fit *f) {
    mf_network_outcome *now = &f->outcome;
    const damped_system system = system_at(f, 0);
    const bool squared = is_squared(f->net);
    const double terms = f->total_weight * (double)(squared ? f->net->outputs : 1);
    /* The first guess is every parameter. Under cross-entropy no beta offsets too large a one. */
    const double effective =
        now->epochs ? count_effective(f, &system)
                    : fmin(dot(f, f->is_free, f->is_free), squared ? INFINITY : terms / 10);
    const double alpha = effective / (2 * dot(f, f->current.params, f->current.params));
    double beta = (terms - effective) / (2 * terms * f->current.loss);
    if (!squared || !(beta > 0 && isfinite(beta))) beta = 1;
    if (!(alpha > 0 && isfinite(alpha))) return;
    now->effective_parameters = effective;
    now->decay = alpha / (beta * terms);
    f->damping_unit = (squared ? 2 : 1) / (beta * terms);
    penalise(f, &f->current);
}

static bool cuts_steps(const fit *f) {
    return f->net->activation == MF_UNITS_RELU || f->system == MF_SYSTEM_TRUNCATED;
}

/* Whether f->direction is a step to try. One that will be rejected is not worth refining. A system
 * that is too ill-conditioned for float32 is solved in float64, as are the rest of the fit's. */
static bool find_step(fit *f, const damped_system *system) {
    const bool solved = solve_system(f, system);
    if (!f->refines) return solved;
    const bool is_close = solved && system->damping >= f->trusted_damping;
    if (is_close && !cuts_steps(f) && surely_rises(f)) return false;
    if (solved && refine_step(f, system)) return true;
    f->refines = false;
    f->curvature = f->passes;
    fix_curvature(f, system->params);
    return solve_system(f, system);
}

/* The share of the step at which the trial lowers the objective, or 0. A step that crosses the kinks
 * of rectified units often overshoots, and is then cut back to the least point of a parabola. That
 * costs far less than a new step under more damping. */
static double search_line(fit *f) {
    double length = 1;
    for (int cuts_left = cuts_steps(f) ? MOST_CUTS : 0;; cuts_left--) {
        evaluate(f, length);
        const double rise = f->trial.objective - f->current.objective;
        if (rise < 0) return length; /* false for NaN */
        if (cuts_left == 0) return 0;
        const double fall = -length * dot(f, f->direction, f->current.gradient);
        length *= fmax(fall / (2 * (rise + fall)), LEAST_CUT);
    }
}

static bool marquardt_step(fit *f) {
    if (f->moved) {
        fix_curvature(f, f->current.params);
        if (f->solver == MF_SOLVER_BAYES) estimate_decay(f);
        f->moved = false;
    }
    const damped_system system = system_at(f, f->damping * f->damping_unit);
    const double length = find_step(f, &system) ? search_line(f) : 0;
    if (length > 0) accept_trial(f);
    f->damping = next_damping(f->damping, length == 1, f->settings->damping_decrease,
                              f->settings->damping_increase);
    return length > 0;
}

/* direction = keep * direction - descend * gradient */
static void turn(fit *f, double keep, double descend) {
    for (int64_t j = 0; j < f->length; j++)
        f->direction[j] = keep * f->direction[j] - descend * f->current.gradient[j];
}

static void momentum_step(fit *f) {
    const mf_training *settings = f->settings;
    const double keep = f->outcome.epochs ? settings->momentum : 0;
    turn(f, keep, (1 - keep) * settings->learning_rate);
    evaluate(f, 1);
    accept_trial(f);
}

/* Moller (1993), A scaled conjugate gradient algorithm for fast supervised learning. */
static void conjugate_step(fit *f) {
    const double *direction = f->direction;
    double slope = -dot(f, direction, f->current.gradient);
    if (slope == 0) { /* at the start, or along a contour: go straight downhill */
        turn(f, 0, 1);
        slope = -dot(f, direction, f->current.gradient);
        f->moved = true;
    }
    const double square = dot(f, direction, direction);
    if (f->moved) {
        /* Float32 would lose a shorter probe in its rounding. */
        const double probe = (f->single ? 5e-3 : 5e-5) / sqrt(square);
        evaluate(f, probe);
        f->bend = (dot(f, direction, f->trial.gradient) + slope) / probe;
        f->lambda_counted = 0;
        f->moved = false;
    }
    f->bend += (f->lambda - f->lambda_counted) * square;
    if (f->bend <= 0) {
        const double raised = 2 * (f->lambda - f->bend / square);
        f->bend = f->lambda * square - f->bend;
        f->lambda = raised;
    }
    f->lambda_counted = f->lambda;
    evaluate(f, slope / f->bend);
    double agreement = 2 * f->bend * (f->current.objective - f->trial.objective) / (slope * slope);
    if (!isfinite(agreement)) agreement = -1;
    if (agreement >= 0) {
        accept_trial(f);
        const double *now = f->current.gradient, *before = f->trial.gradient;
        const bool restart = f->outcome.epochs % f->net->params == 0;
        turn(f, restart ? 0 : (dot(f, now, now) - dot(f, now, before)) / slope, 1);
    }
    if (agreement >= 0.75) f->lambda /= 4;
    if (agreement < 0.25) f->lambda += f->bend * (1 - agreement) / square;
    f->damping = f->lambda;
}

void begin_steps(fit *f) {
    const bool marquardt = f->solver == MF_SOLVER_LM || f->solver == MF_SOLVER_BAYES;
    f->damping = marquardt ? f->settings->damping : 0;
    /* By custom the damping of a squared error is added to half its curvature. */
    f->damping_unit = is_squared(f->net) ? 2 : 1;
    f->iterations.search_count = 0;
    f->trusted_damping = INFINITY;
    f->lambda = 5e-7;
    f->moved = true;
    memset(f->direction, 0, (size_t)f->length * sizeof *f->direction);
}

bool take_step(fit *f) {
    if (f->solver == MF_SOLVER_SCG) conjugate_step(f);
    else if (f->solver == MF_SOLVER_MOMENTUM) momentum_step(f);
    else return marquardt_step(f);
    return true;
}
