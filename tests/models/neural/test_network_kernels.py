import numpy as np
import pytest
from network_cases import ARCHITECTURES, RECTIFIED, SOFTMAX, autodiff, make_case
from numpy.testing import assert_allclose, assert_array_equal

from manyfit_kernels import available_backends, get_backend
from manyfit_kernels.network import Architecture, Training, flatten

only_c = pytest.mark.skipif("c" not in available_backends(), reason="needs the C library")
ISAS = get_backend("c").supported_isas() if "c" in available_backends() else []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_normal_equations_match_autodiff(kernels, architecture):
    x, y, weights, params = make_case(architecture)
    found = kernels.network_normal_equations(architecture, x, y, weights, params)
    for b in range(len(params)):
        expected = autodiff(architecture)(params[b], x, y, weights[b])
        for part, wanted in zip(found, expected, strict=True):
            assert_allclose(part[b], wanted, rtol=0, atol=1e-13)


def test_normal_equations_over_several_blocks_of_rows_and_pairs(kernels):
    architecture = Architecture((21, 26, 2), output="linear")
    x, y, weights, params = make_case(architecture, rows=3500, batch=1)
    weights[0, 300:-20] = 0  # keeps the reference small, while JAX still passes over every row
    used = weights[0] > 0
    first, last = architecture.layers(params[0])
    extended = np.c_[x[used], np.ones(used.sum())]
    activity = np.c_[np.tanh(extended @ first.T), np.ones(used.sum())]
    by_first = np.einsum("ku,nu,ni->nkui", last[:, :-1], 1 - activity[:, :-1] ** 2, extended)
    jacobian = flatten([by_first, np.einsum("kl,nu->nklu", np.eye(2), activity)])
    rooted = (jacobian * np.sqrt(weights[0, used] / weights.sum())[:, None, None]).reshape(
        -1, architecture.parameters
    )
    found = kernels.network_normal_equations(architecture, x, y, weights, params)
    assert_allclose(found.matrix[0], rooted.T @ rooted, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("architecture", "system"),
    [*zip(ARCHITECTURES, ["dual", "primal", "dual"], strict=False), (RECTIFIED, "dual")],
)
def test_a_step_solves_the_damped_system_under_each_penalty(kernels, architecture, system):
    x, y, weights, params = make_case(architecture)
    decay, strength, scale = np.array([0, 0.01, 0.002]), np.array([0, 0, 0.003]), 0.4
    mask = np.ones(params.shape, bool)
    mask[2, 1::3] = False
    training = Training(decay, strength, scale, max_epochs=1, damping=0.5)
    trained = kernels.train_network(
        architecture, x, y, weights, params, training, mask=mask, system=system
    )
    for b, free in enumerate(mask):
        w = params[b] * free
        _, gradient, matrix = autodiff(architecture)(w, x, y, weights[b])
        pull = 2 * decay[b] + 2 * strength[b] / scale**2 / (1 + (w / scale) ** 2) ** 2
        pull *= architecture.is_weight()
        matrix = matrix + np.diag(pull + 0.5 * (1 + architecture.is_squared))
        w[free] -= np.linalg.solve(matrix[free][:, free], (gradient + pull * w)[free])
        assert_allclose(trained.params[b], w, rtol=0, atol=1e-12)
        u = (w / scale)[architecture.is_weight()]
        penalty = decay[b] * scale**2 * (u @ u) + strength[b] * (u**2 / (1 + u**2)).sum()
        loss = autodiff(architecture)(w, x, y, weights[b])[0]
        assert_allclose(trained.objective[b], loss + penalty, rtol=1e-12)


def least_on_krylov_space(matrix, right, least_gain, most=np.inf):
    """What conjugate gradients give in exact arithmetic, under Nash and Sofer's rule."""
    basis, total = right[:, None] / np.linalg.norm(right), 0
    while True:
        solution = basis @ np.linalg.solve(basis.T @ matrix @ basis, basis.T @ right)
        gain, total = right @ solution - total, right @ solution
        if basis.shape[1] * gain <= least_gain * min(total, most - total):
            return solution
        basis = np.linalg.qr(np.c_[basis, matrix @ basis[:, -1]])[0]


@pytest.mark.parametrize("architecture", [*ARCHITECTURES[:3], RECTIFIED])
def test_an_iterative_step_and_count_are_the_best_on_their_krylov_spaces(kernels, architecture):
    x, y, weights, params = make_case(architecture, rows=400)
    mask = np.ones(params.shape, bool)
    mask[2, 1::3] = False
    training = Training(1e-3, max_epochs=1, damping=0.2)
    options = {"mask": mask, "system": "iterative", "count_parameters": True}
    trained = kernels.train_network(architecture, x, y, weights, params, training, **options)
    odd = np.asarray(kernels.random_bits(0, np.array([2**32 - 1], np.uint32), mask.shape[1], 2)) % 2
    for b, free in enumerate(mask):
        w, pull = params[b] * free, 2e-3 * architecture.is_weight()
        _, gradient, matrix = autodiff(architecture)(w, x, y, weights[b])
        matrix = matrix + np.diag(pull + 0.2 * (1 + architecture.is_squared))
        w[free] -= least_on_krylov_space(matrix[free][:, free], (gradient + pull * w)[free], 0.2)
        assert_allclose(trained.params[b], w, rtol=0, atol=1e-11)

        matrix = autodiff(architecture)(w, x, y, weights[b])[2] + 2e-3 * np.eye(len(w))
        probe = np.sqrt(2e-3) * (2.0 * odd[0, free] - 1)
        trace = probe @ least_on_krylov_space(matrix[free][:, free], probe, 0.1, free.sum())
        assert_allclose(trained.effective_parameters[b], free.sum() - trace, rtol=1e-9)


@only_c
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_whole_units_inputs_and_layers_may_be_masked(architecture):
    x, y, weights, params = make_case(architecture, batch=4)
    mask = np.ones(params.shape, bool)
    first, last = architecture.layers(mask)[0], architecture.layers(mask)[-1]
    first[0, 1] = first[0, :, 2] = first[1, :, -1] = last[1, :, 0] = False
    first[2] = last[3, :-1] = first[3, 0, 1] = False
    training = Training(max_epochs=1, damping=0.5)
    trained = get_backend("c").train_network(
        architecture, x, y, weights, params, training, mask=mask, system="primal"
    )
    for b in np.flatnonzero(mask.any(axis=1)):
        w, free = params[b] * mask[b], mask[b]
        _, gradient, matrix = autodiff(architecture)(w, x, y, weights[b])
        matrix = matrix + 0.5 * (1 + architecture.is_squared) * np.eye(len(w))
        w[free] -= np.linalg.solve(matrix[free][:, free], gradient[free])
        assert_allclose(trained.params[b], w, rtol=0, atol=1e-12)


@only_c
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("scale", [1, 3000])
def test_epochs_from_a_float32_matrix_are_those_of_float64(isa, scale):
    """Columns of the larger scale make the system too ill-conditioned for float32."""
    architecture, kernels = Architecture((9, 7, 2), output="tanh"), get_backend("c")
    x, y, weights, params = make_case(architecture, rows=150, batch=1)
    x[:, :2] = scale * x[:, :1]
    architecture.layers(params)[0][..., :2] /= scale
    w, damping, refused = params[0], 1e-3, 0
    with kernels.use_isa(isa):
        trained = kernels.train_network(architecture, x, y, weights, params, Training(max_epochs=5))

    def equations_at(w):
        found = kernels.network_normal_equations(architecture, x, y, weights, w[None])
        return [part[0] for part in found]

    for _ in range(5):
        loss, gradient, matrix = equations_at(w)
        while True:
            trial = w - np.linalg.solve(matrix + 2 * damping * np.eye(len(w)), gradient)
            if equations_at(trial)[0] < loss:
                break
            damping, refused = 10 * damping, refused + 1
        w, damping = trial, damping / 10
    assert refused
    # Float64 itself loses digits in proportion to the square of the scale.
    assert_allclose(trained.params[0], w, rtol=0, atol=1e-10 if scale == 1 else 1e-4)


@only_c
@pytest.mark.parametrize("system", ["primal", "iterative"])
def test_rows_past_those_whose_activity_is_stored_count_the_same(system):
    architecture, copies = Architecture((2, 30, 3)), 3000
    x, y, weights, params = make_case(architecture, rows=60, batch=1)
    training = Training(1e-3, max_epochs=2, damping=0.1)
    few, many = (
        get_backend("c").train_network(architecture, *rows, params, training, system=system)
        for rows in (
            (x, y, weights),
            (np.tile(x, (copies, 1)), np.tile(y, copies), np.tile(weights, copies)),
        )
    )
    assert_allclose(many.params, few.params, rtol=0, atol=1e-10)


@only_c
@pytest.mark.parametrize(
    ("sizes", "rows"), [((5, 4, 3), 430), ((300, 3, 1), 250), ((40, 38, 2), 30)]
)
def test_dual_and_primal_agree_across_blocks_and_slabs(sizes, rows):
    architecture = Architecture(sizes, output="tanh")
    x, y, weights, params = make_case(architecture, rows, batch=1)
    training = Training(decay=1e-3, elimination=1e-4, max_epochs=2, damping=0.1)
    primal, dual = (
        get_backend("c").train_network(
            architecture, x, y, weights, params / 3, training, system=system, count_parameters=True
        )
        for system in ("primal", "dual")
    )
    assert primal.epochs == dual.epochs == 2
    assert_allclose(dual.params, primal.params, rtol=0, atol=1e-10)
    assert_allclose(dual.effective_parameters, primal.effective_parameters, rtol=1e-9)


def test_outputs_follow_the_scaling_and_each_replicates_rows(kernels):
    x, _, weights, params = make_case(SOFTMAX, rows=150)
    x = np.stack([x, 2 * x + 5, -x])
    scaling = kernels.column_scaling(x, weights)
    found = kernels.network_outputs(SOFTMAX, params, x, scaling)
    for b, (first, last) in enumerate(map(SOFTMAX.layers, params)):
        centred = x[b] - np.average(x[b], axis=0, weights=weights[b])
        scaled = centred / np.sqrt(np.average(centred**2, axis=0, weights=weights[b]))
        odds = np.exp(
            np.tanh(scaled @ first[:, :-1].T + first[:, -1]) @ last[:, :-1].T + last[:, -1]
        )
        assert_allclose(found[b], odds / odds.sum(axis=1, keepdims=True), rtol=1e-12)


def test_rectified_units_pass_nan_on(kernels):
    x, _, _, params = make_case(RECTIFIED)
    x[4, 0] = np.nan
    unknown = np.isnan(kernels.network_outputs(RECTIFIED, params, x))
    assert_array_equal(np.flatnonzero(unknown.any(axis=(0, 2))), [4])
    assert unknown[:, 4].all()


def test_scaling_ignores_unused_rows_units_and_rounding(kernels):
    column = np.array([1.0, 2.0, 4.0, 99.0])
    x = np.c_[column, column * 1e200, column + 1e12, [0.3, 0.1 + 0.2, 0.3, 7], [1, 2, 4, np.nan]]
    weights = np.array([[1.0, 2.0, 1.0, 0.0]])
    centre, gain = kernels.column_scaling(x, weights)
    expected = (column[:3] - 2.25) / np.sqrt(1.1875)
    assert_allclose(((x - centre) * gain)[:3].T, np.outer([1, 1, 1, 0, 1], expected), atol=1e-4)
    centre, gain = kernels.column_scaling(x, weights, "range")
    assert_allclose(((x - centre) * gain)[:3, 0], [-1, -1 / 3, 1])


def test_start_is_nguyen_widrow_and_fixed_by_seed_replicate_and_start(kernels):
    starts = np.asarray(kernels.network_start(SOFTMAX, 7, np.array([3, 9]), 2))
    first, last = SOFTMAX.layers(starts)
    length = 1.4 * 5 ** (1 / 4)
    assert_allclose(np.linalg.norm(first[..., :-1], axis=-1), length)
    assert_allclose(
        first[..., -1], np.linspace(-length, length, 5) * np.sign(first[..., 0]), atol=1e-15
    )
    bits = np.asarray(kernels.random_bits(7, np.array([3, 9]), starts[0].size, 2))
    uniform = ((bits >> 8 | 1) / 2**23 - 1).reshape(starts.shape)
    assert_array_equal(last, SOFTMAX.layers(uniform)[1])
    assert_allclose(
        kernels.network_start(SOFTMAX, 7, np.array([9]))[0, 0], starts[1, 0], atol=1e-15
    )


def test_logistic_units_start_as_the_same_function(kernels):
    logistic = ARCHITECTURES[1]
    x = make_case(logistic).x
    outputs = [
        kernels.network_outputs(net, kernels.network_start(net, 1, np.arange(2))[:, 0], x)
        for net in (logistic, logistic._replace(activation="tanh"))
    ]
    assert_allclose(*outputs, rtol=1e-12)


def test_elimination_penalty_matches_autodiff(kernels):
    jax = pytest.importorskip("jax")
    weights, strength = np.random.default_rng(0).normal(size=(2, 11)), np.array([0.5, 2.0])

    def by_squares(squares):
        return (strength[:, None] * squares / (squares + 0.3**2)).sum()

    found = kernels.elimination_penalty(weights, strength, 0.3)
    with jax.enable_x64(True):
        assert_allclose(np.sum(found.value), by_squares(weights**2))
        assert_allclose(found.gradient, jax.grad(lambda w: by_squares(w**2))(weights))
        assert_allclose(found.curvature, 2 * jax.grad(by_squares)(weights**2))


@pytest.mark.parametrize(
    ("activation", "bias", "constant"),
    [("tanh", 0.5, np.tanh(0.5)), ("relu", 0.5, 0.5), ("relu", -0.5, 0)],
)
def test_pruning_folds_constant_units_and_clears_dead_ones(kernels, activation, bias, constant):
    architecture = Architecture((2, 3, 1), activation, "linear")
    first = np.array([[1.0, 0.01, 0.02], [0.02, -0.03, bias], [2.0, 2.0, 1.0]])
    params = flatten([first, np.array([[3.0, 2.0, 0.04, 1.0]])])[None]
    pruned, mask = kernels.prune_network(architecture, params, 0.05)
    expected = [1, 0, 0.02, 0, 0, 0, 0, 0, 0, 3, 0, 0, 1 + 2 * constant]
    assert_allclose(pruned[0], expected, rtol=1e-15)
    assert_array_equal(mask[0], np.not_equal(expected, 0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((23, 5))}, "x has shape"),
        ({"y": np.zeros((23, 2))}, "y has shape"),
        ({"start": np.zeros((3, 7))}, "params has shape"),
        ({"mask": np.ones((2, 43))}, "mask has shape"),
        ({"roles": np.zeros((3, 22), int)}, "roles has shape"),
        ({"solver": "adam"}, "unknown solver 'adam'"),
        ({"training": Training(decay=np.zeros(2))}, "decay has shape"),
        ({"training": Training(damping_increase=1)}, "damping_increase must be above 1"),
        ({"architecture": Architecture((4, 5, 1))}, "softmax needs two outputs"),
    ],
)
def test_bad_arguments_are_named(backend, change, message):
    x, y, weights, start = make_case(SOFTMAX)
    arguments = {"architecture": SOFTMAX, "x": x, "y": y, "weights": weights, "start": start}
    with pytest.raises(ValueError, match=message):
        get_backend(backend).train_network(**{**arguments, **change})


@pytest.mark.parametrize("x64", [False, True])
def test_jax_outputs_and_penalty_differentiate_inside_a_callers_scan(x64):
    jax = pytest.importorskip("jax")
    kernels, (x, y, weights, params) = get_backend("jax"), make_case(SOFTMAX)

    def objective(own):
        # A copy, or JAX would hand its float32 form of x to the float64 reference below.
        outputs = kernels.network_outputs(SOFTMAX, own[None], x.copy())[0]
        loss = -weights[0] @ jax.numpy.log(outputs[np.arange(len(y)), y]) / weights[0].sum()
        return loss + kernels.elimination_penalty(own[None], 0.01, 0.5).value[0]

    with jax.enable_x64(x64):
        scanned = jax.jit(
            lambda p: jax.lax.scan(lambda _, q: (0, jax.vmap(jax.grad(objective))(q)), 0, p)
        )
        gradient = np.asarray(scanned(params[None])[1][0, 0])
    assert gradient.dtype == (np.float64 if x64 else np.float32)
    w = params[0]
    expected = autodiff(SOFTMAX)(w, x, y, weights[0])[1] + 0.02 * 0.25 * w / (w**2 + 0.25) ** 2
    assert_allclose(gradient, expected, atol=100 * np.finfo(gradient.dtype).eps)
