/* Runs a batch, one replicate after another through the same scratch memory. */
#include "training/fit.h"

enum { REFINING_COST = 40 };
/* Refinement keeps no float32 copy of a larger table beside the float64 one. */
enum { MOST_ROUGH_VALUES = 1 << 20 };

static void fill(double *values, int64_t count, double value) {
    for (int64_t i = 0; i < count; i++) values[i] = value;
}

static replicate survey(const layout *net, const mf_network_data *data, int64_t b,
                        mf_system system) {
    replicate rep = {.data = data, .index = b};
    for (int64_t row = 0; row < data->table->rows; row++) {
        const double weight = table_weight(data->table, b, row);
        if (!(weight >= 0 && weight < INFINITY)) rep.status = MF_NONFINITE;
        rep.rows[role_of(&rep, row)] += weight > 0;
        rep.total[role_of(&rep, row)] += weight;
    }
    const int64_t equations = rep.rows[MF_ROLE_TRAINING] * net->residuals;
    if (!rep.status && equations == 0) rep.status = MF_NO_ROWS;
    rep.dual = system == MF_SYSTEM_AUTO ? equations < net->params : system == MF_SYSTEM_DUAL;
    return rep;
}

static demand batch_demand(const layout *net, const mf_network_data *data, mf_system system) {
    demand most = {0};
    for (int64_t b = 0; b < data->table->batch; b++) {
        const replicate rep = survey(net, data, b, system);
        if (rep.status) continue;
        most.rows = larger(most.rows, rep.rows[0] + rep.rows[1] + rep.rows[2]);
        if (rep.dual) most.dual_rows = larger(most.dual_rows, rep.rows[MF_ROLE_TRAINING]);
        else most.primal = true;
    }
    return most;
}

static machine open_machine(arena *scratch, const layout *net, bool single, demand most) {
    const engine_methods methods =
        single ? MF_SYMBOL_AT(network_engine, 32)() : MF_SYMBOL_AT(network_engine, 64)();
    return (machine){methods, methods.open(scratch, net, most)};
}

static mf_error take_vectors(arena *scratch, fit *f) {
    double **vectors[] = {&f->is_free,        &f->is_weight,             &f->direction,
                          &f->best,           &f->current.params,        &f->current.pull,
                          &f->trial.params,   &f->current.gradient,      &f->trial.pull,
                          &f->trial.gradient, &f->current.loss_gradient, &f->trial.loss_gradient};
    const int count = sizeof vectors / sizeof *vectors;
    for (int i = 0; i < count; i++) *vectors[i] = TAKE(scratch, double, 1, f->length);
    MF_TRY(arena_close(scratch));
    for (int i = 0; i < count; i++) fill(*vectors[i], f->length, 0);
    const layout *net = f->net;
    for (int l = 0; l < net->layers; l++)
        for (int64_t j = net->first_param[l]; j < net->first_param[l + 1]; j += net->size[l] + 1)
            fill(f->is_weight + j, net->size[l], 1);
    return MF_OK;
}

/* Float32 halves the cost of a matrix, which grows as the square of its order, and refinement adds
 * a few passes through all the parameters. */
static bool worth_refining(const fit *f, double order) {
    return order * order >= REFINING_COST * (double)f->net->params;
}

static void set_start(fit *f, const replicate *rep, const double *start, const uint8_t *kept) {
    const int64_t count = f->net->params;
    for (int64_t j = 0; j < count; j++) {
        f->is_free[j] = !kept || kept[j];
        f->current.params[j] = !kept || kept[j] ? start[j] : 0;
    }
    /* A fit that failed may have left NaN in the padding. */
    fill(f->current.params + count, f->length - count, 0);
    for (int role = 0; role < ROLES; role++) f->has_rows[role] = rep->rows[role] > 0;
    f->total_weight = rep->total[MF_ROLE_TRAINING];
}

/* A sample would hide the directions that its rows lack, so this count takes every row. */
static void count_parameters(fit *f, bool samples) {
    fill(f->trial.pull, f->length, 0);
    const double *zeros = f->trial.pull;
    const damped_system ridge = {f->best, zeros, zeros, f->is_free, 2 * f->outcome.decay};
    if (f->refines || samples) f->curvature = f->passes;
    fix_curvature(f, f->best);
    f->outcome.effective_parameters = count_effective(f, &ridge);
}

static void report(fit *f, double *params, mf_network_outcome *outcome) {
    *outcome = f->outcome;
    memcpy(params, f->best, (size_t)f->net->params * sizeof *params);
    if (!(outcome->status & MF_FAILED)) return;
    outcome->stop = MF_STOP_FAILED;
    outcome->objective = NAN;
    fill(outcome->losses, ROLES, NAN);
    fill(params, f->net->params, NAN);
}

/* A second engine works out the curvature, if that has its own precision or its own rows. */
typedef struct {
    machine second;
    bool is_mixed, may_refine;
} engines;

static engines open_engines(arena *scratch, fit *f, const mf_trainer *trainer,
                            const mf_network_data *data, const mf_network_data *sample) {
    const layout *net = f->net;
    demand most = batch_demand(net, data, f->system);
    most.revisits = f->solver == MF_SOLVER_LM || f->solver == MF_SOLVER_BAYES;
    most.inverse = trainer->count_parameters || f->solver == MF_SOLVER_BAYES;
    const bool iterative = most.revisits && iterates(f->system);
    engines all = {.is_mixed = trainer->precision == MF_MIXED && most.revisits && most.primal};
    /* Bayesian regularisation counts the parameters at each epoch, from the float64 matrix. */
    all.may_refine = trainer->precision == MF_FLOAT64 && f->solver == MF_SOLVER_LM && !iterative &&
                     most.primal && worth_refining(f, (double)net->params);
    if (!most.revisits || iterative) most = (demand){.rows = most.rows, .revisits = iterative};

    demand second = {most.rows, 0, most.primal, most.inverse && all.is_mixed, most.revisits};
    const bool is_large = most.rows > MOST_ROUGH_VALUES / (net->inputs + net->units);
    if (all.may_refine && is_large) second.rows = 0;
    if (sample) second.rows = batch_demand(net, sample, f->system).rows;
    const bool is_rough = all.is_mixed || all.may_refine;
    if (is_rough || sample) all.second = open_machine(scratch, net, is_rough || f->single, second);
    most.primal &= !all.is_mixed;
    f->passes = open_machine(scratch, net, f->single, most);
    if (iterative || all.may_refine)
        f->iterations = take_iteration_work(scratch, f->length, f->system);
    return all;
}

/* `sampled` has the curvature's weights, and may be `rep` itself. */
static void load_engines(fit *f, const engines *all, const replicate *rep,
                         const replicate *sampled) {
    const double order = dot(f, f->is_free, f->is_free);
    f->refines = all->may_refine && !rep->dual && worth_refining(f, order);
    const bool has_own = f->refines || (all->is_mixed && !rep->dual) || sampled != rep;
    f->curvature = has_own ? all->second : f->passes;
    f->passes.methods.load(f->passes.state, rep);
    if (has_own) f->curvature.methods.load(f->curvature.state, sampled);
}

mf_error MF_SYMBOL(network_train)(mf_context *context, const layout *net,
                                  const mf_network_data *data, const mf_trainer *trainer,
                                  double *params, mf_network_outcome *outcomes, double *history) {
    fit f = {.net = net, .context = context, .solver = trainer->solver, .system = trainer->system};
    f.single = trainer->precision == MF_FLOAT32;
    f.length = padded(net->params);
    const bool counts = f.solver == MF_SOLVER_LM && trainer->count_parameters;
    mf_table reweighted = *data->table;
    reweighted.weights = trainer->curvature_weights, reweighted.counts = NULL;
    mf_network_data sample = *data;
    sample.table = &reweighted;
    const bool samples = trainer->curvature_weights;

    arena scratch = arena_open(context);
    const engines all = open_engines(&scratch, &f, trainer, data, samples ? &sample : NULL);
    MF_TRY(take_vectors(&scratch, &f));

    const int64_t record = trainer->history_length * ROLES;
    for (int64_t b = 0; b < data->table->batch; b++) {
        const replicate rep = survey(net, data, b, f.system);
        const replicate sampled = samples ? survey(net, &sample, b, f.system) : rep;
        const int64_t first = b * net->params;
        double *epochs = record ? history + b * record : NULL;
        fill(epochs, record, NAN);
        f.settings = trainer->settings + (trainer->settings_batched ? b : 0);
        f.outcome = (mf_network_outcome){.status = rep.status ? rep.status : sampled.status,
                                         .decay = f.settings->decay,
                                         .elimination = f.settings->elimination,
                                         .elimination_scale = f.settings->elimination_scale,
                                         .effective_parameters = NAN};
        if (!f.outcome.status) {
            set_start(&f, &rep, params + first, trainer->mask ? trainer->mask + first : NULL);
            load_engines(&f, &all, &rep, samples ? &sampled : &rep);
            run_fit(&f, epochs, trainer->history_length);
            if (counts && !(f.outcome.status & MF_FAILED)) count_parameters(&f, samples);
        }
        if (cancelled(context)) return MF_CANCELLED;
        report(&f, params + first, outcomes + b);
    }
    return MF_OK;
}

mf_error MF_SYMBOL(network_outputs)(mf_context *context, const layout *net,
                                    const mf_network_data *data, const double *params, bool raw,
                                    double *outputs) {
    arena scratch = arena_open(context);
    const machine m = open_machine(&scratch, net, false, (demand){0});
    MF_TRY(arena_close(&scratch));
    for (int64_t b = 0; b < data->table->batch; b++) {
        const replicate rep = {.data = data, .index = b};
        m.methods.predict(m.state, &rep, params + b * net->params, raw,
                          outputs + b * data->table->rows * net->outputs);
    }
    return cancelled(context) ? MF_CANCELLED : MF_OK;
}

mf_error MF_SYMBOL(network_normal_equations)(mf_context *context, const layout *net,
                                             const mf_network_data *data, const double *params,
                                             double *loss, double *gradient, double *matrix) {
    arena scratch = arena_open(context);
    const machine m = open_machine(&scratch, net, false, batch_demand(net, data, MF_SYSTEM_PRIMAL));
    MF_TRY(arena_close(&scratch));
    const int64_t n = net->params;
    for (int64_t b = 0; b < data->table->batch; b++, params += n, gradient += n, matrix += n * n) {
        const replicate rep = survey(net, data, b, MF_SYSTEM_PRIMAL);
        if (rep.status) {
            loss[b] = NAN;
            fill(gradient, n, NAN);
            fill(matrix, n * n, NAN);
            continue;
        }
        m.methods.load(m.state, &rep);
        loss[b] = m.methods.measure(m.state, MF_ROLE_TRAINING, params, gradient).loss;
        m.methods.linearise(m.state, params, NULL);
        if (cancelled(context)) return MF_CANCELLED;
        m.methods.write_matrix(m.state, matrix);
    }
    return MF_OK;
}
