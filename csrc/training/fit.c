/* The objective that every solver lowers: the loss and its penalties, at a point or a trial. */
#include "training/fit.h"

#include "training/elimination.h"

void penalise(const fit *f, point *at) {
    const mf_network_outcome *now = &f->outcome;
    const double inverse_square = 1 / (now->elimination_scale * now->elimination_scale);
    const double *decayed = f->solver == MF_SOLVER_BAYES ? f->is_free : f->is_weight;
    vec penalty = {0}, square = {0};
    for (int64_t j = 0; j < f->length; j += LANES) {
        const vec w = *(vec *)(at->params + j), decay = now->decay * *(vec *)(decayed + j);
        vec pull = 2 * decay;
        penalty += decay * w * w;
        if (now->elimination > 0) {
            const vec strength = now->elimination * *(vec *)(f->is_weight + j);
            const elimination_terms terms = eliminate(w, inverse_square);
            penalty += strength * terms.cost;
            pull += strength * terms.pull;
        }
        *(vec *)(at->pull + j) = pull;
        const vec slope = (*(vec *)(at->loss_gradient + j) + pull * w) * *(vec *)(f->is_free + j);
        *(vec *)(at->gradient + j) = slope;
        square += slope * slope;
    }
    at->objective = at->loss + vec_sum(penalty);
    at->gradient_norm = sqrt(vec_sum(square));
}

void measure_point(const fit *f, point *at) {
    at->loss = measure(f, MF_ROLE_TRAINING, at->params, at->loss_gradient).loss;
    penalise(f, at);
}

static void place_trial(fit *f, double length) {
    for (int64_t j = 0; j < f->length; j++)
        f->trial.params[j] = f->current.params[j] + length * f->direction[j];
}

void evaluate(fit *f, double length) {
    place_trial(f, length);
    measure_point(f, &f->trial);
}

/* Whether a whole step raises the objective by far more than float32's rounding could explain. */
bool surely_rises(fit *f) {
    const machine *m = &f->curvature;
    place_trial(f, 1);
    f->trial.loss = m->methods.measure(m->state, MF_ROLE_TRAINING, f->trial.params, NULL).loss;
    penalise(f, &f->trial);
    return f->trial.objective > 1.02 * f->current.objective + 1e-5;
}

void accept_trial(fit *f) {
    const point before = f->current;
    const double change = fabs(before.objective - f->trial.objective);
    f->stalls = change < f->settings->tolerance * before.objective ? f->stalls + 1 : 0;
    f->current = f->trial;
    f->trial = before;
    f->moved = true;
}
