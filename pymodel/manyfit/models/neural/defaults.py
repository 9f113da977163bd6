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
# Their line search makes a step that is too long cheap, so the damping may fall faster.
RELU_DAMPING_DECREASE = 0.25
EXACT_ORDER = 200  # up to here, a factorisation costs no more than twice the iterations
NEVER_WIDE = 1000  # with no more weights, truncated steps are cheap on any number of rows
ITERATIONS = 20  # in a typical step


def solver_settings(solver: str, activation: str) -> Training:
    settings = SOLVER_SETTINGS[solver]
    if solver == "lm" and activation == "relu":
        return settings._replace(tolerance=RELU_TOLERANCE, damping_decrease=RELU_DAMPING_DECREASE)
    return settings


def systems(architecture: Architecture, solver: str) -> tuple[str, str | None]:
    """The kernel's `system` for step="auto", and any to take instead where `worth_iterating` holds.

    Under squared error a close fit needs exact steps. The kinks of rectified units make the
    quadratic model so poor that a rough step does as well as an exact one.
    """
    weights = architecture.parameters
    if architecture.is_squared:
        return "auto", None
    if architecture.activation == "relu":
        return ("truncated", None) if weights <= NEVER_WIDE else ("auto", "truncated")
    return "auto", "iterative" if solver == "lm" and weights > EXACT_ORDER else None


@compiled_on_device("architecture", "system")
def worth_iterating(architecture: Architecture, system: str, rows: Array) -> Array:
    """For each replicate, from its total weight, so that weighted and repeated rows choose alike.

    A wide table's few residuals are cheaper to solve for. On a tall table, the weak decay makes
    iterative steps short and their iterations many.
    """
    weights = architecture.parameters
    order = namespace(rows).minimum(weights, rows * float(architecture.residuals))
    if system == "truncated":
        return (order == weights) | (order**2 * (order + 90) > 18.0 * weights * rows)
    cheaper = (order == weights) | (order**3 / 3 > ITERATIONS * 4.0 * weights * rows)
    return (order > EXACT_ORDER) & cheaper & (rows <= weights**2 / 25)


def fixed_decay(architecture: Architecture, rows: Array) -> Array:
    """The decay where it is not estimated. Like any prior, it counts for less with more rows."""
    terms = architecture.sizes[-1] if architecture.is_squared else 1
    return (0.1 if architecture.output == "tanh" else 0.3) / (rows * terms)
