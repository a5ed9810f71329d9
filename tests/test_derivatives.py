"""Derivatives of every fit, against finite differences and qpax."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jusvm
from experiments.peers import solve_bfsvm_qpax, solve_usvm_qpax
from jusvm import kernels

from .helpers import cast_to_float32, make_classification_data

ROW_COUNT = 24
X, Y = make_classification_data(ROW_COUNT, 3)
RNG = np.random.default_rng(0)
QUERY = RNG.normal(size=(5, 3))
PARAMETERS = {
    "x": X,
    "radius": RNG.uniform(0.05, 0.3, X.shape),
    "m": RNG.uniform(0.6, 0.99, ROW_COUNT),
    "weight": RNG.uniform(0.5, 2, ROW_COUNT),
    "C": np.array(2.0),
    "alpha": np.array(0.8),
    "gamma": np.array([0.3, 0.5, 0.2]),
}


def make_intervals(parameters, shift=0.0):
    return jusvm.Linear(
        parameters["x"] - parameters["radius"] + shift,
        parameters["x"] + parameters["radius"] + shift,
    )


def fit_bfsvm(parameters, kernel, **options):
    positive_membership = jnp.where(Y > 0, parameters["m"], 1 - parameters["m"])
    return jusvm.bfsvm(
        parameters["x"], positive_membership, C=parameters["C"], kernel=kernel, **options
    )


def make_mixed_variable(parameters):
    x, radius = parameters["x"], parameters["radius"]
    zigzag = jusvm.Zigzag(x[:, 2:] - radius[:, 2:], x[:, 2:], x[:, 2:] + 2 * radius[:, 2:])
    return jusvm.concatenate(
        [
            jusvm.Normal(x[:, :1], radius[:, :1]),
            jusvm.LogNormal(x[:, 1:2] / 2, radius[:, 1:2]),
            zigzag,
        ]
    )


FITS = {
    "bfsvm": lambda parameters, **options: fit_bfsvm(
        parameters, kernels.RBF(parameters["gamma"]), **options
    ),
    "linear bfsvm": lambda parameters, **options: fit_bfsvm(
        parameters, kernels.Linear(), **options
    ),
    "fsvm": lambda parameters, **options: jusvm.fsvm(
        parameters["x"],
        Y,
        parameters["m"],
        C=parameters["C"],
        kernel=kernels.Polynomial(2, parameters["gamma"], parameters["alpha"]),
        **options,
    ),
    "convex": lambda parameters, **options: jusvm.convex_usvm(
        make_mixed_variable(parameters),
        Y,
        C=parameters["C"],
        alpha=parameters["alpha"],
        membership=parameters["m"],
        **options,
    ),
    "soft": lambda parameters, **options: jusvm.soft_margin_usvm(
        make_intervals(parameters), Y, C=parameters["C"], alpha=parameters["alpha"], **options
    ),
    "hard": lambda parameters, **options: jusvm.hard_margin_usvm(
        make_intervals(parameters, 1.5 * Y[:, None]), Y, alpha=parameters["alpha"], **options
    ),
    "kernel usvm": lambda parameters, **options: jusvm.kernel_usvm(
        make_intervals(parameters),
        Y,
        C=parameters["C"],
        alpha=parameters["alpha"],
        kernel=kernels.RBF(parameters["gamma"]),
        **options,
    ),
}


def compute_outputs(name, smoothing, parameters):
    solution = FITS[name](parameters, weight=parameters["weight"], smoothing=smoothing, throw=False)
    scores = solution.model.decision(QUERY.astype(parameters["x"].dtype))
    return jnp.stack([scores[0] + 2 * scores[1:].sum(), solution.objective])


@functools.cache
def get_jacobian_fn(name, smoothing):
    function = functools.partial(compute_outputs, name, smoothing)
    return jax.jit(jax.jacrev(lambda parameters: (function(parameters),) * 2, has_aux=True))


def compute_central_difference(function, key, step=1e-4):
    direction = np.random.default_rng(1).normal(0, 0.1, PARAMETERS[key].shape)
    forward, backward = (
        function(PARAMETERS | {key: PARAMETERS[key] + s * direction}) for s in (step, -step)
    )
    return direction, (forward - backward) / (2 * step)


def assert_matches_finite_differences(jacobian_fn):
    jacobian, values = jacobian_fn(PARAMETERS)
    assert np.isfinite(values).all() and abs(jacobian["x"]).max() > 1e-3
    for key in PARAMETERS:
        direction, expected = compute_central_difference(
            lambda parameters: jacobian_fn(parameters)[1], key
        )
        actual = np.tensordot(jacobian[key], direction, direction.ndim)
        assert_allclose(actual, expected, rtol=1e-4, atol=3e-6, err_msg=key)


@pytest.mark.parametrize("name", FITS)
def test_exact_fits_match_finite_differences(name):
    assert_matches_finite_differences(get_jacobian_fn(name, None))


@pytest.mark.parametrize("name", ["bfsvm", "convex", "soft", "hard"])
def test_smoothed_fits_match_finite_differences(name):
    assert_matches_finite_differences(get_jacobian_fn(name, 0.1))


@pytest.mark.parametrize("name", ["bfsvm", "linear bfsvm"])
def test_smoothed_fit_is_twice_differentiable_and_converges_to_exact_fit(name):
    @jax.jit
    def compute_derivatives(C, smoothing):
        def compute_value_and_gradient(C):
            return jax.value_and_grad(
                lambda C: compute_outputs(name, smoothing, PARAMETERS | {"C": C})[0]
            )(C)

        return jax.jvp(compute_value_and_gradient, (C,), (1.0,))

    (_, forward), (_, backward) = (compute_derivatives(2 + step, 0.1)[0] for step in (1e-4, -1e-4))
    assert compute_derivatives(2.0, 0.1)[1][1] == pytest.approx(
        float((forward - backward) / 2e-4), 1e-4
    )
    exact = get_jacobian_fn(name, None)(PARAMETERS)[1][0]
    errors = [abs(compute_derivatives(2.0, width)[0][0] - exact) for width in (1e-2, 1e-5)]
    assert errors[1] < min(errors[0] / 100, 1e-3)


@pytest.mark.parametrize("name", ["bfsvm", "convex"])
def test_float32_gradient_direction_matches_float64(name):
    gradient64, gradient32 = (
        get_jacobian_fn(name, 0.1)(parameters)[0]["x"][0].ravel()
        for parameters in (PARAMETERS, cast_to_float32(PARAMETERS))
    )
    assert gradient32.dtype == np.float32
    assert gradient64 @ gradient32 / np.linalg.norm(gradient64) / np.linalg.norm(gradient32) > 0.999


@pytest.mark.parametrize("name", ["bfsvm", "linear bfsvm"])
def test_forward_mode_matches_reverse_mode_under_vmap(name):
    def compute_score(C):
        return compute_outputs(name, None, PARAMETERS | {"C": C})[0]

    Cs = jnp.array([0.5, 2.0])
    reverse = jax.grad(lambda Cs: jax.jit(jax.vmap(compute_score))(Cs).sum())(Cs)
    assert_allclose(jax.jit(jax.vmap(jax.jacfwd(compute_score)))(Cs), reverse, atol=1e-8)
    assert reverse[1] == pytest.approx(
        float(get_jacobian_fn(name, None)(PARAMETERS)[0]["C"][0]), abs=1e-8
    )


def test_gradients_match_qpax():
    m, radius, cotangent = PARAMETERS["m"] * (Y > 0) + 0.2 * (Y < 0), PARAMETERS["radius"], X[:, 0]
    kernel = kernels.RBF(0.5)

    def compute_with_jusvm(x):
        intervals = jusvm.Linear(x - radius, x + radius)
        return (
            jusvm.bfsvm(x, m, kernel=kernel).dual_coef @ cotangent
            + jusvm.convex_usvm(intervals, Y, alpha=0.75).model.w.sum()
        )

    def compute_with_peer(x):
        matrix = jnp.exp(-0.5 * ((x[:, None] - x[None]) ** 2).sum(-1))
        return (
            solve_bfsvm_qpax(matrix, m, 1 - m) @ cotangent
            + solve_usvm_qpax(x, radius / 2, Y, 1.0).sum()
        )

    with jax.numpy_rank_promotion("allow"):
        expected = jax.jit(jax.grad(compute_with_peer))(X)
    assert_allclose(jax.grad(compute_with_jusvm)(X), expected, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize("name", ["bfsvm", "linear bfsvm"])
def test_intercept_gradient_without_free_support_vectors(name):
    parameters = PARAMETERS | {
        "C": np.array(1e-3),
        "weight": np.ones(ROW_COUNT),
        "m": np.ones(ROW_COUNT),
    }
    direction = RNG.normal(size=X.shape)
    forward, backward = (
        get_jacobian_fn(name, None)(parameters | {"x": X + step * direction})[1]
        for step in (1e-4, -1e-4)
    )
    actual = (get_jacobian_fn(name, None)(parameters)[0]["x"] * direction[None]).sum((1, 2))
    assert_allclose(actual, (forward - backward) / 2e-4, rtol=1e-3)


def make_degenerate_inputs(seed):
    """Return parameters with random degeneracies: duplicates, ties, constant columns and zeros."""
    rng = np.random.default_rng(seed)
    is_enabled = rng.random(7) < 0.4
    x = rng.normal(size=X.shape) + Y[:, None] * rng.choice([0, 0.5, 2])
    x = (x.round() if is_enabled[0] else x)[
        rng.integers(0, 6, ROW_COUNT) if is_enabled[1] else np.arange(ROW_COUNT)
    ]
    return PARAMETERS | {
        "x": x * [1, 1, 1 - is_enabled[2]],
        "radius": PARAMETERS["radius"] * rng.choice([0.0, 1, 10]),
        "m": np.full(ROW_COUNT, 0.5)
        if is_enabled[3] and is_enabled[4]
        else PARAMETERS["m"].round(0 if is_enabled[3] else 9),
        "weight": np.where(
            (rng.random(ROW_COUNT) < 0.5 * is_enabled[5]) & (np.arange(ROW_COUNT) > 1), 0.0, 1.0
        ),
        "C": np.array(10 ** rng.uniform(-3, 2)),
    }


@pytest.mark.parametrize("name", ["bfsvm", "fsvm", "linear bfsvm", "convex", "kernel usvm"])
def test_degenerate_problems_have_finite_gradients(name):
    for seed in range(40):
        jacobian, _ = get_jacobian_fn(name, None)(make_degenerate_inputs(seed))
        assert all(np.isfinite(values).all() for values in jacobian.values()), seed


def test_failed_solve_has_nan_gradient():
    def compute_objective(C):
        return jusvm.bfsvm(X, Y > 0, C=C, max_steps=2, throw=False).objective

    value, gradient = jax.value_and_grad(compute_objective)(1.0)
    assert np.isfinite(value) and np.isnan(gradient)


def test_large_kernel_gradient_is_correct_without_dense_gram_matrix():
    x, y = make_classification_data(6000, 6)

    def compute_loss(gamma):
        solution = jusvm.bfsvm(x, y > 0, kernel=kernels.RBF(gamma), tol=1e-10, throw=False)
        return solution.model.decision(x[:50]).sum()

    compiled = jax.jit(jax.value_and_grad(compute_loss)).lower(1.5).compile()
    assert "6000,6000" not in compiled.as_text()
    difference = (compiled(1.5 + 1e-5)[0] - compiled(1.5 - 1e-5)[0]) / 2e-5
    assert compiled(1.5)[1] == pytest.approx(float(difference), 1e-4)
