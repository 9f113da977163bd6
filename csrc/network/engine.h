/* An engine does all that passes over a replicate's rows, in its own precision. What goes in and
 * out is float64, so one trainer drives either build, or one of each. */
#ifndef MF_ENGINE_H
#define MF_ENGINE_H

#include "core/call.h"

enum { ROLES = 3 };

/* Layer l takes size[l] inputs and a constant 1 to size[l + 1] units. */
typedef struct {
    int layers;
    mf_activation activation;
    mf_output output;
    int64_t size[MF_MAX_LAYERS + 1];
    int64_t first_param[MF_MAX_LAYERS + 1], first_unit[MF_MAX_LAYERS + 1];
    int64_t inputs, outputs, params, units;
    int64_t residuals; /* of a row: the rank of the loss's curvature in the last layer's sums */
} layout;

/* The most that any replicate of a batch asks for. */
typedef struct {
    int64_t rows;      /* of any role; further ones cost time at each pass, but no memory */
    int64_t dual_rows; /* training rows under the dual system; 0 if it is never used */
    bool primal, inverse;
    bool revisits; /* the training rows, at the parameters of the last pass */
} demand;

/* One replicate, with the number and total weight of its rows in each role. */
typedef struct {
    const mf_network_data *data;
    int64_t index;
    int64_t rows[ROLES];
    double total[ROLES];
    int32_t status;
    bool dual;
} replicate;

static inline mf_role role_of(const replicate *rep, int64_t row) {
    const mf_network_data *data = rep->data;
    return data->roles ? data->roles[rep->index * data->table->rows + row] : MF_ROLE_TRAINING;
}

typedef struct {
    double loss, accuracy;
} score;

/* (Gauss-Newton matrix + diag(pull) + damping) step = -gradient, over the free parameters. The
 * penalty's part of `gradient` is pull * params. */
typedef struct {
    const double *params, *gradient, *pull, *is_free;
    double damping;
} damped_system;

typedef struct engine engine;

typedef struct {
    /* Usable only once the arena has closed without error. */
    engine *(*open)(arena *scratch, const layout *net, demand most);
    /* `rep` must last as long as its rows are used. */
    void (*load)(engine *e, const replicate *rep);
    /* The accuracy is worked out only if `gradient` is null. */
    score (*measure)(engine *e, mf_role role, const double *params, double *gradient);
    void (*predict)(engine *e, const replicate *rep, const double *params, bool raw, double *out);
    /* The Gauss-Newton matrix at `params`, times `direction`. */
    void (*multiply)(engine *e, const double *params, const double *direction, double *out);
    /* Fix the Gauss-Newton matrix that the functions after this one use. Only the free
     * parameters need be in it; null makes all free. */
    void (*linearise)(engine *e, const double *params, const double *is_free);
    bool (*solve)(engine *e, const damped_system *system, double *step);
    /* Overwrite x with A^-1 x, where A is the primal system that `solve` has just factored. */
    void (*solve_again)(engine *e, double *x);
    /* The trace of G (G + diag(pull) + damping)^-1, or NaN. */
    double (*effective_parameters)(engine *e, const damped_system *system);
    void (*write_matrix)(engine *e, double *matrix);
} engine_methods;

typedef engine_methods engine_build(void);
MF_DECLARE(engine_build, network_engine, f64);
MF_DECLARE(engine_build, network_engine, f32);

#endif
