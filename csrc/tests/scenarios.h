#ifndef MF_SCENARIOS_H
#define MF_SCENARIOS_H

#include "harness.h"

/* Each scenario, and how closely its results agree between instruction sets. */
#define EACH_SCENARIO(X)            \
    X(library_facts, 1e-15)         \
    X(random_bits, 1e-15)           \
    X(random_normals, 1e-13)        \
    X(stratified_draws, 1e-15)      \
    X(column_moments, 1e-12)        \
    X(best_columns, 0)              \
    X(linear_discriminant, 1e-6)    \
    X(quadratic_discriminant, 1e-6) \
    X(table_layouts, 1e-6)          \
    X(refit_options, 1e-6)          \
    X(scoring, 1e-12)               \
    X(linear_regression, 1e-5)      \
    X(binomial_regression, 1e-6)    \
    X(multinomial_regression, 1e-6) \
    X(binomial_ridge, 1e-6)         \
    X(multinomial_ridge, 1e-6)      \
    X(linear_losses, 1e-11)         \
    X(partial_least_squares, 1e-9)  \
    X(row_products, 1e-12)          \
    X(leading_eigenvectors, 1e-12)  \
    X(relabelling, 1e-6)            \
    X(euclidean_neighbours, 1e-9)   \
    X(scaled_neighbours, 1e-9)      \
    X(whitened_neighbours, 1e-9)    \
    X(network_outputs, 1e-12)       \
    X(relu_outputs, 1e-12)          \
    X(primal_training, 1e-7)        \
    X(dual_training, 1e-7)          \
    X(iterative_training, 1e-7)     \
    X(truncated_training, 1e-7)     \
    X(deep_training, 1e-7)          \
    X(relu_training, 1e-7)          \
    X(float32_training, 1e-7)       \
    X(scg_training, 1e-7)           \
    X(momentum_training, 1e-7)      \
    X(bayes_training, 1e-7)         \
    X(elimination_penalty, 1e-13)   \
    X(pruning, 1e-13)               \
    X(damped_update, 1e-9)          \
    X(curve_losses, 1e-6)           \
    X(formula, 1e-7)                \
    X(least_squares, 1e-5)

#define DECLARE(name, tolerance) void test_##name(trial *t);
#define DESCRIBE(name, tolerance) {#name, test_##name, tolerance},
EACH_SCENARIO(DECLARE)
static const scenario SCENARIOS[] = {EACH_SCENARIO(DESCRIBE)};

#endif
