"""Cases that balanced, centred and eagerly fitted data do not cover."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

import jusvm
from experiments.datasets import load_numeric_table
from experiments.peers import compute_fuzzy_objective, solve_usvm_clarabel
from jusvm import Status, kernels

from .helpers import cast_to_float32, make_classification_data, requires_shared_data
from .test_fuzzy import assert_matches_libsvm


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kernel", [kernels.RBF(0.3), kernels.Linear()])
def test_traced_memberships_match_eager_fit_and_gradient(kernel, dtype):
    x = make_classification_data(70, 4)[0].astype(dtype)
    m = 1 / (1 + np.exp(-x[:, 0] - x[:, 1]))

    def compute_loss(C):
        solution = jusvm.bfsvm(x, m * (1 - C * m / 20), C=C, kernel=kernel, tol=1e-6)
        return solution.model.decision(x).mean()

    eager = jax.value_and_grad(compute_loss)
    jitted = jax.jit(eager)
    for C in np.linspace(0.7, 3.1, 10, dtype=dtype):
        assert_allclose(jitted(C), eager(C), atol=2e-3)


@pytest.mark.filterwarnings("ignore::jusvm.DegenerateWarning")
@settings(max_examples=12)
@given(st.integers(0, 99), st.sampled_from([1, 2, 5, 15]), st.sampled_from([0.0, 0.2, 0.8]))
def test_convex_usvm_matches_clarabel_with_rare_class(seed, positive_count, radius):
    y = np.where(np.arange(2000) < positive_count, 1.0, -1.0)
    x = np.random.default_rng(seed).normal(size=(2000, 4)) + 3 * (y[:, None] > 0)
    expected = solve_usvm_clarabel(x - 0.9 * radius, x + 0.9 * radius, y, 1.0).objective
    intervals = jusvm.Linear(x - radius, x + radius)
    assert jusvm.convex_usvm(intervals, y).objective == pytest.approx(expected, 1e-5)
    assert jusvm.convex_usvm(cast_to_float32(intervals), y).objective == pytest.approx(
        expected, 2e-3
    )


@pytest.mark.parametrize(("row_count", "sentinel_fraction"), [(300, 0.6), (1200, 0.97)])
def test_rbf_float32_matches_libsvm_with_frequent_sentinel(row_count, sentinel_fraction):
    x, y = cast_to_float32(make_classification_data(row_count, 3))
    x[np.random.default_rng(1).random(row_count) < sentinel_fraction, 0] = 2.0**30
    matrix = np.exp(-0.25 * ((x[:, None].astype(float) - x) ** 2).sum(-1))
    assert_allclose(kernels.RBF(0.25)(x, x), matrix, atol=1e-5)
    solution = jusvm.bfsvm(x, y > 0, kernel=kernels.RBF(0.25))
    assert_matches_libsvm(solution, x, matrix, 1.0 * (y > 0), 1.0 * (y < 0), 1e-3, 1e-2)


def test_kernel_usvm_respects_max_steps_and_init_on_exact_input():
    x, y = make_classification_data(70, 4)
    assert jusvm.kernel_usvm(x, y, max_steps=1, throw=False).status == Status.max_steps_reached
    cold_solution = jusvm.kernel_usvm(x, y)
    assert jusvm.kernel_usvm(x, y, init=cold_solution).steps < cold_solution.steps / 5


def test_custom_kernel_uses_highest_matmul_precision():
    def compute_loss(x):
        kernel = kernels.Function(lambda a, b: (a @ b + 1) ** 2)
        return jusvm.bfsvm(x, x[:, 0] > 0, kernel=kernel, throw=False).model.decision(x).sum()

    text = jax.jit(jax.grad(jax.jit(compute_loss))).lower(make_classification_data()[0]).as_text()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("kernel", [lambda a, b: np.exp(a @ b), lambda a, b: float(a @ b)])
def test_untraceable_kernel_raises_type_error(kernel):
    x, y = make_classification_data()
    with pytest.raises(TypeError, match="kernel must be traceable"):
        jusvm.bfsvm(x, y > 0, kernel=kernel)


def assert_converges_to_dual_bound(x, m, C, kernel, matrix):
    solution = jusvm.bfsvm(x, m, C=C, kernel=kernel, max_steps=200_000)
    coef, p, q = np.asarray(solution.dual_coef), C * m, C * (1 - m)
    signed_coef = np.where(p < q, -coef, coef)
    dual = np.minimum(signed_coef, 2 * abs(p - q) - signed_coef).sum() - coef @ matrix @ coef / 2
    model_coef = np.asarray(solution.model.coef)
    score = matrix @ model_coef + solution.model.b
    assert (coef <= p).all() and (coef >= -q).all() and abs(coef.sum()) < 1e-8
    assert compute_fuzzy_objective(
        model_coef @ matrix @ model_coef / 2, score, p, q
    ) == pytest.approx(dual, 2e-4)


def test_fit_converges_when_most_rows_are_on_margin():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 4)) * [1, 30, 1 / 30, 1]
    m = np.where(np.arange(600) == 0, 1, rng.uniform(0, 0.4, 600))
    assert_converges_to_dual_bound(x, m, 1e4, kernels.RBF(0.25), rbf_kernel(x, gamma=0.25))


@requires_shared_data
def test_ill_conditioned_polynomial_fit_converges():
    x, y = load_numeric_table("credit/thomas")
    m = np.asarray(jusvm.membership.linear(LogisticRegression().fit(x, y).decision_function(x)))
    gamma = 1 / x.shape[1]
    kernel = kernels.Polynomial(3, gamma, 0.0)
    assert_converges_to_dual_bound(x, m, 100.0, kernel, (gamma * x @ x.T) ** 3)


def test_float32_fit_that_reaches_tol_is_not_repeated_in_float64():
    rng = np.random.default_rng(0)
    x, m = rng.normal(size=(1100, 8)).astype(np.float32), 1.0 * (rng.random(1100) < 0.3)
    for tol in np.geomspace(2e-3, 2e-2, 12):
        solution = jusvm.bfsvm(x, m, C=1000.0, kernel=kernels.RBF(0.3), tol=tol)
        assert solution.dual_coef.dtype == np.float32
        assert solution.gap <= (tol + 1.1e-3) * solution.objective
