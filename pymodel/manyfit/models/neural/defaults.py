"""What "auto" means. `bench/defaults.py` measures these choices against their alternatives."""

from manyfit.base.arrays import compiled_on_device, namespace
from manyfit_kernels.network import Architecture, Training
from manyfit_kernels.shapes import Array

# Marquardt's tenfold changes of damping let one long step flatten every unit, beyond recovery.
SOLVER_SETTINGS = {
    "lm": Training(
        tolerance=1e-3, patience=2, damping=0.1, damping_decrease=0.4, damping_increase=3
    ),
    "bayes": Training(
        tolerance=1e-4, patience=2, damping=5.0, damping_decrease=0.4, damping_increase=3
    ),
    "scg": Training(tolerance=1e-4, patience=10, min_gradient=1e-6),
    "momentum": Training(tolerance=1e-4, patience=10, min_gradient=1e-5),
}
# Near a minimum, steps stop at the kinks of rectified units, and creep on for no better a fit.
RELU_TOLERANCE = 2.5e-3
EXACT_ORDER = 200  # up to here, a factorisation costs no more than twice the iterations
ITERATIONS = 20  # in a typical step


def solver_settings(solver: str, activation: str) -> Training:
    settings = SOLVER_SETTINGS[solver]
    if solver == "lm" and activation == "relu":
        return settings._replace(tolerance=RELU_TOLERANCE)
    return settings


def may_iterate(architecture: Architecture) -> bool:
    """Not for a small matrix, nor under squared error, where a close fit needs exact steps."""
    return architecture.parameters > EXACT_ORDER and not architecture.is_squared


@compiled_on_device("architecture")
def worth_iterating(architecture: Architecture, rows: Array) -> Array:
    """For each replicate, from its total weight, so that weighted and repeated rows choose alike.

    Not on a tall table, whose weak decay makes the iterations many and their steps short.
    """
    weights = architecture.parameters
    order = namespace(rows).minimum(weights, rows * float(architecture.residuals))
    cheaper = (order == weights) | (order**3 / 3 > ITERATIONS * 4.0 * weights * rows)
    suits = (order > EXACT_ORDER) & cheaper & (rows <= weights**2 / 25)
    return suits & may_iterate(architecture)


def fixed_decay(architecture: Architecture, rows: Array) -> Array:
    """The decay where it is not estimated. Like any prior, it counts for less with more rows."""
    terms = architecture.sizes[-1] if architecture.is_squared else 1
    return (0.1 if architecture.output == "tanh" else 0.3) / (rows * terms)
