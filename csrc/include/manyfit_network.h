/* libmanyfit: feed-forward networks, many fits at a time. */
#ifndef MANYFIT_NETWORK_H
#define MANYFIT_NETWORK_H

#include "manyfit.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
/* BEGIN DECLARATIONS */

/* ---- Networks ----
 * A network's parameters are one vector: layer by layer and unit by unit, each unit's weights and
 * then its bias. A layer of s units with r inputs has s (r + 1) of them. */

enum { MF_MAX_LAYERS = 64 };

typedef enum { MF_UNITS_TANH = 0, MF_UNITS_LOGISTIC = 1 } mf_activation;

/* What the last layer does with its sums z, and the loss that goes with it. */
typedef enum {
    MF_OUTPUT_LINEAR = 0,   /* z; mean squared error over rows and outputs */
    MF_OUTPUT_TANH = 1,     /* (tanh(z) + 1) / 2; the same loss */
    MF_OUTPUT_LOGISTIC = 2, /* 1 / (1 + exp(-z)); each output's cross-entropy, mean over rows */
    MF_OUTPUT_SOFTMAX = 3   /* two outputs or more; cross-entropy, mean over rows */
} mf_output;

typedef struct {
    int32_t layers;       /* hidden layers + 1, at most MF_MAX_LAYERS */
    const int32_t *sizes; /* [layers + 1]  inputs, each hidden layer's units, outputs */
    mf_activation activation;
    mf_output output;
} mf_network;

typedef enum { MF_ROLE_TRAINING = 0, MF_ROLE_VALIDATION = 1, MF_ROLE_TEST = 2 } mf_role;

/* What a batch of networks sees. Without `targets` the table's labels are coded as zeros and ones:
 * it has as many classes as the network has outputs, or two for one output. */
typedef struct {
    const mf_table *table;
    const double *targets;   /* [rows][outputs], or null */
    int32_t targets_batched; /* non-zero: targets is [batch][rows][outputs] */
    const uint8_t *roles;    /* [batch][rows] of mf_role; null if every row trains */
    const double *centre;    /* [batch][columns]  the inputs are (x - centre) gain; */
    const double *gain;      /* [batch][columns]  both null for x itself */
} mf_network_data;

typedef enum {
    MF_SOLVER_LM = 0,       /* Levenberg-Marquardt */
    MF_SOLVER_SCG = 1,      /* Moller's scaled conjugate gradient */
    MF_SOLVER_MOMENTUM = 2, /* back-propagation with momentum */
    MF_SOLVER_BAYES = 3     /* Levenberg-Marquardt that estimates the decay, biases included */
} mf_solver;

/* The linear system of a Levenberg-Marquardt step. Both give the same step. */
typedef enum {
    MF_SYSTEM_AUTO = 0,   /* the smaller, for each replicate */
    MF_SYSTEM_PRIMAL = 1, /* an equation for each parameter */
    MF_SYSTEM_DUAL = 2    /* an equation for each residual */
} mf_system;

typedef enum {
    MF_FLOAT64 = 0,
    MF_MIXED = 1, /* the primal system in float32; loss and gradient in float64 */
    MF_FLOAT32 = 2
} mf_precision;

/* The objective is loss + decay sum(w^2) + elimination sum(w^2 / (w^2 + elimination_scale^2)),
 * over the weights but not the biases. */
typedef struct {
    double decay, elimination, elimination_scale;
    double adaptation;      /* each epoch, elimination is times exp(-adaptation (1 - accuracy)) */
    int64_t adaptive_scale; /* non-zero: the scale is the least |w|, if that is larger */
    int64_t max_epochs;
    int64_t max_failures; /* epochs with validation loss above its best; 0 for no such stop */
    double goal;          /* stop at this training loss */
    double min_gradient;  /* or at this length of the objective's gradient */
    double tolerance;     /* or when the objective moves by less than this share of itself */
    int64_t patience;     /* in this many steps running */
    double damping, damping_decrease, damping_increase, max_damping;
    double learning_rate, momentum;
} mf_training;

typedef struct {
    mf_solver solver;
    mf_system system;
    mf_precision precision;
    const mf_training *settings;
    int32_t settings_batched; /* non-zero: settings is [batch] */
    const uint8_t *mask;      /* [batch][parameters], 0 holds a parameter at zero; or null */
    int64_t history_length;   /* epochs to record, the start being epoch 0 */
    int32_t count_parameters; /* non-zero: MF_SOLVER_LM reports effective_parameters too */
} mf_trainer;

typedef enum {
    MF_STOP_NONE = 0, /* still running */
    MF_STOP_GOAL = 1,
    MF_STOP_MAX_EPOCHS = 2,
    MF_STOP_MIN_GRADIENT = 3,
    MF_STOP_MAX_DAMPING = 4,
    MF_STOP_VALIDATION = 5,
    MF_STOP_TOLERANCE = 6,
    MF_STOP_FAILED = 7
} mf_stop;

typedef struct {
    int32_t status, stop, epochs, best_epoch;
    double losses[3]; /* by mf_role, at the parameters returned; NaN for a role without rows */
    double objective; /* the same, with the penalties */
    double decay, elimination, elimination_scale; /* as training left them */
    /* The trace of G (G + 2 decay I)^-1, G being the Gauss-Newton matrix; NaN if not asked for. */
    double effective_parameters;
} mf_network_outcome;

/* No penalty, and the customary constants of each solver's stopping rule and step. */
mf_training mf_training_defaults(void);

typedef enum {
    MF_SCALE_STANDARD = 0, /* weighted mean 0 and variance 1 */
    MF_SCALE_RANGE = 1     /* least -1 and largest 1 */
} mf_scale;

/* Scale each column on each replicate's rows. A constant column gets gain 0.
 *   centre, gain  out  [batch][columns] */
mf_error mf_column_scaling(mf_context *context, const mf_table *table, mf_scale kind,
                           double *centre, double *gain);

/* Nguyen-Widrow starting parameters, a function of the seed, the replicate and the start alone.
 *   replicates  in   [batch]
 *   params      out  [batch][starts][parameters] */
mf_error mf_network_start(mf_context *context, const mf_network *network, uint32_t seed,
                          int64_t batch, const uint32_t *replicates, int64_t starts,
                          double *params);

/* Train a network on each replicate. It returns the parameters of least validation loss if that
 * can stop it, and otherwise those of least objective.
 *   params    in, out  [batch][parameters]  NaN where the status is a failure
 *   outcomes  out      [batch]
 *   history   out      [batch][history_length][3]  losses by mf_role, NaN after the last epoch */
mf_error mf_network_train(mf_context *context, const mf_network *network,
                          const mf_network_data *data, const mf_trainer *trainer, double *params,
                          mf_network_outcome *outcomes, double *history);

/* The outputs at every row, or if `raw` the last layer's sums. Reads only x, centre and gain.
 *   params   in   [batch][parameters]
 *   outputs  out  [batch][rows][outputs] */
mf_error mf_network_outputs(mf_context *context, const mf_network *network,
                            const mf_network_data *data, const double *params, int32_t raw,
                            double *outputs);

/* The training loss, its gradient and its Gauss-Newton matrix; NaN for unusable row weights.
 *   params    in   [batch][parameters]
 *   loss      out  [batch]
 *   gradient  out  [batch][parameters]
 *   matrix    out  [batch][parameters][parameters] */
mf_error mf_network_normal_equations(mf_context *context, const mf_network *network,
                                     const mf_network_data *data, const double *params,
                                     double *loss, double *gradient, double *matrix);

/* The weight-elimination penalty, strength sum(w^2 / (w^2 + scale^2)). Its `curvature` is
 * gradient / w, that of the least parabola about 0 that touches the penalty at w from above.
 *   weights              in   [batch][count]
 *   strength, scale      in   [batch]
 *   value                out  [batch]
 *   gradient, curvature  out  [batch][count] */
mf_error mf_elimination_penalty(mf_context *context, int64_t batch, int64_t count,
                                const double *weights, const double *strength, const double *scale,
                                double *value, double *gradient, double *curvature);

/* Zero the weights smaller than the threshold, fold each unit that no weight enters into the next
 * biases, and clear each unit that no weight leaves.
 *   threshold  in       [batch]
 *   params     in, out  [batch][parameters]
 *   mask       out      [batch][parameters]  1 for what is left */
mf_error mf_network_prune(mf_context *context, const mf_network *network, int64_t batch,
                          const double *threshold, double *params, uint8_t *mask);

/* END DECLARATIONS */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
