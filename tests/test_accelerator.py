"""The accelerator's algorithms against LIBSVM. Without an accelerator they run on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental.pallas import mosaic_gpu
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import jusvm
from experiments.datasets import make_soft_labels
from experiments.peers import compute_fuzzy_objective
from jusvm import Status, kernels
from jusvm._core.placement import get_placement, use_placement
from jusvm._fit import class_pairs
from jusvm._kernels import gram
from jusvm._solvers.decomposition import pool, solver
from jusvm._solvers.decomposition.admm import ADMM
from jusvm._solvers.decomposition.block import Block, Request
from jusvm._solvers.decomposition.dual import Costs
from jusvm._solvers.decomposition.mosaic import run_smo_kernel
from jusvm._solvers.decomposition.smo import SMO
from jusvm.estimators import BFSVC

from .helpers import make_classification_data
from .test_fuzzy import KERNELS, assert_matches_libsvm, solve_libsvm

X, Y = make_classification_data(150, 3)
M = make_soft_labels(X, Y)
RBF = kernels.RBF(0.4)
MATRIX = rbf_kernel(X, gamma=0.4)
C_VALUES = [0.01, 1.0, 30.0, 1000.0]


@pytest.fixture(autouse=True)
def _use_accelerator_algorithms():
    placement = get_placement()
    with use_placement(placement._replace(platform="gpu") if placement.is_cpu else placement):
        yield


@pytest.mark.parametrize("name", sorted([*KERNELS.keys() - {"linear"}, "precomputed"]))
def test_bfsvm_matches_libsvm_for_each_kernel_and_c(name):
    kernel, compute_matrix = KERNELS.get(name, (kernels.Precomputed(), lambda a, b: MATRIX))
    x = MATRIX if name == "precomputed" else X
    for C in C_VALUES:
        solution = jusvm.bfsvm(x, M, C=C, kernel=kernel)
        # LIBSVM caches kernel values in float32, which limits its accuracy at a large C.
        rtol, atol = max(1e-5, 1e-6 * C), 2e-5 * max(C, 1)
        assert_matches_libsvm(solution, x, compute_matrix(X, X), C * M, C * (1 - M), rtol, atol)


def make_checkerboard(row_count):
    x = np.random.default_rng(0).uniform(0, 4, (row_count, 2))
    return x, np.floor(x).sum(1) % 2


def make_duplicate_rows(row_count):
    x = np.resize(make_classification_data(row_count // 6, 2)[0], (row_count, 2))
    return x, np.clip(0.5 + x[:, 0] / 2 + np.random.default_rng(0).normal(0, 0.3, row_count), 0, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("make_data", "C"),
    [(make_checkerboard, 1000.0), (make_checkerboard, 0.01), (make_duplicate_rows, 3.0)],
)
def test_multi_block_problem_matches_libsvm(make_data, C, dtype):
    x, m = make_data(ADMM.block_size + 150)
    x = x.astype(dtype)
    solution = jusvm.bfsvm(x, m, C=C, kernel=kernels.RBF(1.0))
    assert solution.model.coef.dtype == dtype
    matrix = rbf_kernel(x.astype(float), gamma=1.0)
    assert_matches_libsvm(solution, x, matrix, C * m, C * (1 - m), 2e-3, 1e-2 + 5e-5 * C)


def test_dual_coef_equals_bounds_and_breakpoints_exactly():
    coef = np.asarray(jusvm.bfsvm(X, M, kernel=RBF).dual_coef)
    expected = solve_libsvm(MATRIX, M, 1 - M)[0]
    breakpoints = np.stack([M, M - 1, M - (1 - M)])
    is_at_breakpoint = abs(breakpoints - expected) < 1e-9
    assert is_at_breakpoint.any(1).all()
    assert_array_equal(breakpoints == coef, is_at_breakpoint)


def test_indefinite_kernel_converges_to_stationary_point():
    kernel = kernels.Sigmoid(1.0, -1.0)
    assert np.linalg.eigvalsh(kernel(X, X))[0] < -1
    solution = jusvm.bfsvm(X, M, kernel=kernel)
    assert np.isfinite(solution.model.b) and solution.gap < 1e-6


solve_block = jax.jit(lambda block, request: ADMM().solve(block, request))


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.floats(-2, 3), st.sampled_from([2, 10, 60]), st.booleans())
def test_block_solve_is_feasible_and_decreases_objective(seed, log_C, rank, is_indefinite):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(60, rank)) * rng.lognormal(size=(60, 1))
    matrix = factor @ factor.T / rank - is_indefinite * np.eye(60)
    p, q = 10**log_C * rng.random((2, 60)) * (rng.random((2, 60)) > 0.3)
    initial_coef, score = np.clip(rng.normal(size=60), -q, p), rng.normal(size=60)
    request = Request(np.float64(1e-3), np.int32(10**6), np.int32(0), np.False_)
    coef = np.asarray(solve_block(Block(matrix, Costs.of(p, q), initial_coef, score), request)[0])
    step = coef - initial_coef
    linear_change = abs(coef - (p - q)).sum() - abs(initial_coef - (p - q)).sum()
    assert step @ score + step @ matrix @ step / 2 + linear_change < 0
    assert (coef <= p).all() and (coef >= -q).all() and abs(step.sum()) < 1e-9 * 10**log_C


@pytest.mark.parametrize("max_steps", [3, 100])
def test_max_steps_is_never_exceeded(max_steps):
    solution = jusvm.bfsvm(X, M, C=100.0, kernel=RBF, max_steps=max_steps, throw=False)
    assert solution.status == Status.max_steps_reached and solution.steps == max_steps


def test_warm_start_reduces_step_count():
    cold_solution = jusvm.bfsvm(X, M, kernel=RBF)
    warm_solution = jusvm.bfsvm(X, M, kernel=RBF, init=cold_solution)
    assert warm_solution.steps < cold_solution.steps
    assert_allclose(warm_solution.dual_coef, cold_solution.dual_coef, atol=1e-8)


def test_keyboard_interrupt_stops_fit_between_slices(monkeypatch):
    run_slice, states = solver._run_slice, []

    def interrupt_second_slice(gram, fit, *_):
        if states:
            raise KeyboardInterrupt
        states.append(run_slice(gram, fit, np.int32(1), False))
        return states[0]

    monkeypatch.setattr(solver, "_run_slice", interrupt_second_slice)
    with pytest.raises(KeyboardInterrupt):
        jusvm.bfsvm(X, M, kernel=RBF)
    assert states[0].iteration == 1 and not states[0].is_finished


def test_gradients_match_finite_differences():
    def compute_loss(parameters):
        model = jusvm.bfsvm(X, M, C=parameters[0], kernel=kernels.RBF(parameters[1])).model
        return (model.decision(X[:20] + 0.1) ** 2).sum()

    point, steps = np.array([2.0, 0.4]), 1e-6 * np.eye(2)
    expected = [(compute_loss(point + h) - compute_loss(point - h)) / 2e-6 for h in steps]
    assert_allclose(jax.grad(compute_loss)(point), expected, 1e-3)


def test_unscaled_columns_match_libsvm_in_float32():
    x, m = make_duplicate_rows(ADMM.block_size + 150)
    x = (x * [1, 1e3]).astype(np.float32)
    matrix = np.exp(-((x[:, None] - x[None]).astype(float) ** 2).sum(-1))
    solution = jax.jit(lambda x: jusvm.bfsvm(x, m, kernel=kernels.RBF(1.0)))(x)
    assert_matches_libsvm(solution, x, matrix, m, 1 - m, 2e-3, 3e-2)


@pytest.mark.parametrize("changed_count", [0, 7, 30, 50])
def test_sparse_matvec_matches_dense_product(monkeypatch, changed_count):
    monkeypatch.setattr(gram, "_MIN_ENTRIES_TO_SKIP", 0)
    rng = np.random.default_rng(0)
    index = rng.permutation(150)[:50]
    coef = rng.normal(size=50) * (rng.permutation(50) < changed_count)
    operator = gram.wrap_rows(RBF, jnp.asarray(X), jnp.ones(150, bool))
    actual = operator.sparse_matvec(jnp.asarray(index), jnp.asarray(coef))
    assert_allclose(actual, MATRIX[:, index] @ coef, atol=1e-12)


def test_sweep_larger_than_pool_matches_libsvm(monkeypatch):
    monkeypatch.setattr(pool, "_POOL_ENTRIES", 4 * SMO.block_size**2)
    (x, y), folds = make_classification_data(1100, 3), np.arange(1100) // 550
    grid = {"C": [0.05, 0.5, 5.0], "kernel.gamma": [0.1, 0.4]}
    result = jusvm.sweep(jusvm.bfsvm, x, y > 0, grid=grid, folds=folds, kernel=RBF, refit=False)
    for i, j, fold in np.ndindex(3, 2, 2):
        matrix, cost = rbf_kernel(x, gamma=grid["kernel.gamma"][j]), grid["C"][i] * (folds != fold)
        coef, b = solve_libsvm(matrix, p := cost * (y > 0), q := cost * (y < 0))
        expected = compute_fuzzy_objective(coef @ matrix @ coef / 2, matrix @ coef + b, p, q)
        assert result.solutions.objective[i, j, fold] == pytest.approx(expected, 2e-4)
    assert result.solutions.model.x.strides[:3] == (0, 0, 0)


@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_class_pairs_with_shared_kernel_matrix_match_libsvm(monkeypatch, kernel):
    monkeypatch.setattr(class_pairs, "is_sharing_cheaper", lambda *_: True)
    x, labels = MATRIX if kernel == "precomputed" else X, np.c_[X, -X].argmax(1)
    actual = BFSVC(kernel=kernel, gamma=0.4, rule="crisp").fit(x, labels)
    expected = SVC(kernel=kernel, gamma=0.4, tol=1e-8).fit(x, labels)
    assert_array_equal(actual.support_, expected.support_)
    assert_allclose(actual.decision_function(x), expected.decision_function(x), atol=1e-5)


@pytest.mark.parametrize(
    ("class_count", "row_count", "expected"),
    [(26, 16_000, True), (26, 2_600, False), (3, 16_000, False)],
)
def test_class_pairs_share_kernel_matrix_when_cheaper(class_count, row_count, expected):
    pair = class_pairs.ClassPair(np.arange(2 * row_count // class_count), None, None, None)
    pairs = [pair] * (class_count * (class_count - 1) // 2)
    assert class_pairs.is_sharing_cheaper(pairs, row_count) == expected


@pytest.mark.parametrize("Cs", [[0.5, 2.0], [0.1, 0.5, 1.0, 2.0, 5.0]])
def test_nested_vmap_matches_single_fits_and_isolates_invalid_input(Cs):
    def fit(gamma, C):
        return jusvm.bfsvm(X, M, C=C, kernel=kernels.RBF(gamma), throw=False)

    batch = jax.vmap(jax.vmap(fit, (0, None)), (None, 0))(np.array([0.4, -1.0]), np.array(Cs))
    assert_array_equal(batch.status, [[Status.converged, Status.invalid_input]] * len(Cs))
    assert_allclose(batch.dual_coef[:, 0], [fit(0.4, C).dual_coef for C in Cs], atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mosaic_kernel_matches_reference_smo(dtype):
    m = np.random.default_rng(0).random((2, 40)).astype(dtype)
    block = Block(MATRIX[:40, :40].astype(dtype), Costs.of(m, 1 - m), 0 * m, 0 * m)

    def run_batched(take_steps):
        batched = jax.vmap(take_steps, (Block(None, 0, 0, 0), None, 0))
        return jax.jit(batched)(block, dtype(1e-3), np.array([5, 1000], np.int32))

    with jax.default_device(jax.devices("cpu")[0]), mosaic_gpu.force_gpu_interpret_mode():
        coef, steps = run_batched(run_smo_kernel)
    assert steps[0] == 5 < steps[1] < 1000
    assert_allclose(coef, run_batched(SMO().take_steps)[0], atol=2e-3)
