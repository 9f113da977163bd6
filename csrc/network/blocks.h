/* The inside of an engine. Rows are taken a block at a time, and lie along the vectors: an array
 * [unit][BLOCK] holds one quantity for each unit and row. */
#ifndef MF_BLOCKS_H
#define MF_BLOCKS_H

#include "dense/dense.h"
#include "network/engine.h"

#define block_at MF_SYMBOL(network_block_at)
#define load_rows MF_SYMBOL(network_load_rows)
#define pack_inputs MF_SYMBOL(network_pack_inputs)
#define revisit MF_SYMBOL(network_revisit)
#define begin_revisits MF_SYMBOL(network_begin_revisits)
#define multiply_rows MF_SYMBOL(network_multiply_rows)
#define output_curvature MF_SYMBOL(network_output_curvature)
#define product_times_slopes MF_SYMBOL(network_product_times_slopes)
#define backward MF_SYMBOL(network_backward)
#define add_to_gradient MF_SYMBOL(network_add_to_gradient)
#define take_gradient MF_SYMBOL(network_take_gradient)
#define measure_rows MF_SYMBOL(network_measure_rows)
#define predict_rows MF_SYMBOL(network_predict_rows)
#define activate_outputs MF_SYMBOL(network_activate_outputs)
#define output_loss MF_SYMBOL(network_output_loss)
#define output_hits MF_SYMBOL(network_output_hits)
#define output_roots MF_SYMBOL(network_output_roots)
#define primal_open MF_SYMBOL(network_primal_open)
#define primal_choose MF_SYMBOL(network_primal_choose)
#define primal_add MF_SYMBOL(network_primal_add)
#define primal_row MF_SYMBOL(network_primal_row)
#define primal_form MF_SYMBOL(network_primal_form)
#define primal_step MF_SYMBOL(network_primal_step)
#define dual_open MF_SYMBOL(network_dual_open)
#define dual_add MF_SYMBOL(network_dual_add)
#define dual_form MF_SYMBOL(network_dual_form)
#define dual_step MF_SYMBOL(network_dual_step)

/* Few enough for a strip of a product to stay in the first-level cache, and no power of two. */
enum { BLOCK = 144 };

/* Anything smaller counts as this, or as zero: its powers would be slow subnormal numbers. */
static const real NEGLIGIBLE = MF_REAL_BITS == 64 ? (real)1e-30 : (real)1e-10;

/* Some rows of one quantity after another: quantity i starts at at + i * stride. */
typedef struct {
    const real *at;
    int64_t stride;
} columns;

/* Rows past `rows` fill the last vector, and have no share. */
typedef struct {
    int64_t first, rows, stride;
    const real *inputs;  /* [inputs + 1][stride], scaled, then ones */
    const real *targets; /* [outputs][stride] */
    const real *share;   /* [stride] of the role's total weight */
} block;

/* Those of a layer's units and inputs that have a free parameter. The rest are left out of the
 * primal matrix, so a pruned network costs what a smaller one would. */
typedef struct {
    int64_t units, inputs, *unit, *input;
    int64_t first; /* column of the matrix */
} live_layer;

typedef struct {
    live_layer *live;  /* [layers + 1]; the last only has `first` */
    int64_t *indices;  /* which they point into */
    real *sums;        /* the distinct entries of the matrix, for each pair of layers in turn */
    real *unit_pairs;  /* [pairs of units][BLOCK] */
    real *input_pairs; /* [BLOCK][pairs of inputs] */
    real *row;         /* [params] */
    int64_t *kept;     /* [params] the parameter of each equation, */
    int64_t *column;   /* and its column of the matrix */
} primal_work;

/* Residual r of row n is equation r * rows + n. */
typedef struct {
    real *inputs;     /* [each layer's inputs and 1][rows] */
    real *roots;      /* [units][equations] */
    real *residuals;  /* [equations] */
    real *table_gram; /* [rows][rows] of the first layer's inputs, which never change */
    real *gram;       /* [rows][rows] */
    real *panel;      /* [BLOCK][equations] */
    real *inverse;    /* [params] reciprocals of the diagonal; 0 where masked */
    bool has_table_gram;
} dual_work;

struct engine {
    const layout *net;
    const mf_context *context;
    int64_t rows[ROLES];
    /* Rows that do not all fit into `data` are gathered again at each visit, from `next_row` on. */
    const replicate *source;
    int64_t room, next_row;
    bool is_packed;
    real *data, *part[ROLES]; /* each role's blocks */
    real *weights;            /* [params] */
    real *direction;          /* [params] */
    real *gradient;           /* each layer's [units][padded(inputs + 1)] */
    real *activity;           /* each layer's [units + 1][BLOCK]; the last holds sums */
    real *outputs;            /* [outputs][BLOCK] */
    real *signal;             /* [units][BLOCK] derivatives of the loss by the units' sums */
    /* Where `activity` and `outputs` point: a block for any rows, then the first training rows'. */
    real *store, *stored_weights;
    int64_t stored_rows;
    bool is_stored; /* for `stored_weights` */
    /* With A'A the curvature of a row's loss in the last sums, the derivatives of A z by each
     * unit's sum, and the residuals that A' takes to the loss's derivatives. */
    real *roots;     /* [units][residuals][BLOCK] */
    real *residuals; /* [residuals][BLOCK] */
    bool is_dual;
    primal_work primal;
    dual_work dual;
    int64_t order, ld; /* of the system, whose right-hand side is column `order` */
    real *system, *inverse, *solution;
};

#define AT(pointer) (*(vec *)(pointer))

INLINE int64_t block_height(const layout *net) { return net->inputs + net->outputs + 2; }

INLINE int64_t store_height(const layout *net) { return net->units + net->layers + net->outputs; }

INLINE real *layer_activity(const engine *e, int l) {
    return e->activity + (e->net->first_unit[l] + l) * BLOCK;
}

INLINE columns layer_inputs(const engine *e, const block *b, int l) {
    return l ? (columns){layer_activity(e, l - 1), BLOCK} : (columns){b->inputs, b->stride};
}

/* rows.c. A role's blocks must be asked for in order, from the first. */
block block_at(engine *e, mf_role role, int64_t first);
void load_rows(engine *e, const replicate *rep);
void pack_inputs(const replicate *rep, const int64_t *which, int64_t rows, real *inputs);

/* passes.c. A pass over the training rows calls `begin_revisits`, then `revisit` on each block in
 * turn for its activity and outputs. In `backward`, unit u's signal is at signal + u * stride. */
void begin_revisits(engine *e, const double *params);
void revisit(engine *e, const block *b);
void backward(engine *e, const block *b, real *signal, int64_t stride);
void add_to_gradient(engine *e, int l, columns inputs, int64_t rows, bool first);
void take_gradient(const engine *e, double *gradient);
score measure_rows(engine *e, mf_role role, const double *params, double *gradient);
void multiply_rows(engine *e, const double *params, const double *direction, double *out);
void predict_rows(engine *e, const replicate *rep, const double *params, bool raw, double *out);

/* slopes.c. Sets c[units][rows] to a b, or c + a b, times the slopes of hidden layer l. The
 * rows fill whole vectors. */
void product_times_slopes(const engine *e, int l, accumulation mode, int64_t rows, int64_t k,
                          strided a, columns b, real *c, int64_t ldc);

/* outputs.c. Each follows a forward pass, and the last three need `activate_outputs` too.
 * `output_loss` sets the last layer's signal, and `output_curvature` multiplies it by A'A. */
void activate_outputs(engine *e, const block *b);
double output_hits(const engine *e, const block *b);
double output_loss(engine *e, const block *b);
void output_roots(engine *e, const block *b);
void output_curvature(engine *e, const block *b);

/* primal.c and dual.c: take in a block's roots, form e->system, and turn e->solution to a step. */
void primal_open(engine *e, arena *scratch);
void primal_choose(engine *e, const double *is_free);
void primal_add(engine *e, const block *b);
void primal_row(const engine *e, int l, int64_t unit, int64_t input, real *row);
void primal_form(engine *e, const damped_system *system);
void primal_step(const engine *e, double *step);
void dual_open(engine *e, arena *scratch, int64_t rows);
void dual_add(engine *e, const block *b);
void dual_form(engine *e, const damped_system *system);
void dual_step(engine *e, const damped_system *system, double *step);

#endif
