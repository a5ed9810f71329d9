"""The fuzzy SVMs against LIBSVM, including failure modes reported for other libraries."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import pairwise
from sklearn.svm import SVC

import jusvm
from experiments.datasets import load_numeric_table, make_soft_labels
from experiments.peers import compute_fuzzy_objective, duplicate_rows_by_label
from jusvm import Status, kernels

from .helpers import cast_to_float32, make_classification_data, requires_shared_data

X, Y = make_classification_data(60, 3)
M = np.clip((1 + Y) / 2 + np.random.default_rng(1).normal(0, 0.3, 60), 0, 1)
QUERY = make_classification_data(20, 3, seed=5)[0]
RBF = kernels.RBF(0.4)
GAMMAS = np.array([0.1, 0.5, 0.9])
KERNELS = {
    "linear": (kernels.Linear(), pairwise.linear_kernel),
    "rbf": (RBF, lambda a, b: pairwise.rbf_kernel(a, b, gamma=0.4)),
    "per feature": (
        kernels.RBF(GAMMAS),
        lambda a, b: pairwise.rbf_kernel(a * GAMMAS**0.5, b * GAMMAS**0.5, gamma=1),
    ),
    "laplacian": (kernels.Laplacian(0.3), lambda a, b: pairwise.laplacian_kernel(a, b, gamma=0.3)),
    "polynomial": (kernels.Polynomial(2, 0.3, 1.0), lambda a, b: (0.3 * a @ b.T + 1) ** 2),
    "function": (
        lambda a, b: 1 / (1 + jnp.sum((a - b) ** 2)),
        lambda a, b: 1 / (1 + pairwise.euclidean_distances(a, b) ** 2),
    ),
}


def solve_libsvm(matrix, p, q):
    """Return LIBSVM's γ and b, with each row duplicated for the costs ``p`` and ``q``."""
    rows, labels, cost = duplicate_rows_by_label(np.arange(len(p)), p, q)
    svc = SVC(kernel="precomputed", tol=1e-8).fit(matrix[np.ix_(rows, rows)], labels, cost)
    return np.bincount(rows[svc.support_], svc.dual_coef_[0], len(p)), svc.intercept_[0]


def assert_matches_libsvm(solution, x, matrix, p, q, rtol, atol):
    coef, b = solve_libsvm(matrix, p, q)
    expected = compute_fuzzy_objective(coef @ matrix @ coef / 2, matrix @ coef + b, p, q)
    assert float(solution.objective) - 2 * np.minimum(p, q).sum() == pytest.approx(expected, rtol)
    assert_allclose(solution.model.decision(x), matrix @ coef + b, atol=atol)


@pytest.mark.parametrize("name", KERNELS)
def test_bfsvm_matches_libsvm_for_each_kernel(name):
    kernel, compute_matrix = KERNELS[name]
    solution = jusvm.bfsvm(X, M, C=3.0, kernel=kernel)
    assert_matches_libsvm(solution, X, compute_matrix(X, X), 3 * M, 3 * (1 - M), 1e-6, 1e-5)
    coef, b = solve_libsvm(compute_matrix(X, X), 3 * M, 3 * (1 - M))
    assert_allclose(solution.model.decision(QUERY), compute_matrix(QUERY, X) @ coef + b, atol=3e-5)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-4), (np.float32, 1e-3)])
@pytest.mark.parametrize("feature_count", [4, 70])
def test_multi_block_problem_matches_libsvm(feature_count, dtype, rtol):
    x, y = make_classification_data(1500, feature_count)
    m, gamma = make_soft_labels(x, y), 1 / feature_count
    solution = jusvm.bfsvm(x.astype(dtype), m, kernel=kernels.RBF(gamma))
    assert solution.model.coef.dtype == solution.objective.dtype == dtype
    matrix = pairwise.rbf_kernel(x, gamma=gamma)
    assert_matches_libsvm(solution, x.astype(dtype), matrix, m, 1 - m, rtol, 1e-2)


@requires_shared_data
@pytest.mark.parametrize("name", ["credit/german", "credit/australian", "svm/heart_scale"])
def test_public_datasets_match_libsvm(name):
    x, y = load_numeric_table(name, 700)
    m, gamma = make_soft_labels(x, y), 1 / x.shape[1]
    solution = jusvm.bfsvm(x, m, kernel=kernels.RBF(gamma))
    assert_matches_libsvm(solution, x, pairwise.rbf_kernel(x, gamma=gamma), m, 1 - m, 1e-4, 1e-4)


def test_crisp_memberships_with_default_kernel_match_svc():
    expected = SVC(tol=1e-8).fit(X, Y)
    for solution in (jusvm.bfsvm(X, Y > 0), jusvm.fsvm(X, Y, np.ones(60))):
        assert_allclose(solution.model.decision(QUERY), expected.decision_function(QUERY), 0, 1e-5)
        assert_array_equal(solution.support, np.sort(expected.support_))


def test_fsvm_matches_svc_with_sample_weight():
    expected = SVC(gamma=0.4, tol=1e-8).fit(X, Y, M + 1e-300).decision_function(QUERY)
    assert_allclose(jusvm.fsvm(X, Y, M, kernel=RBF).model.decision(QUERY), expected, atol=1e-5)


def test_multi_block_precomputed_kernel_matches_libsvm():
    x, y = make_classification_data(1100, 3)
    matrix = pairwise.rbf_kernel(x, gamma=0.4)
    solution = jusvm.bfsvm(matrix, y > 0, kernel=kernels.Precomputed())
    assert_matches_libsvm(solution, matrix, matrix, 1.0 * (y > 0), 1.0 * (y < 0), 1e-4, 1e-2)


def test_precomputed_kernel_matches_rbf():
    solution = jusvm.bfsvm(RBF(X, X), M, kernel=kernels.Precomputed())
    expected = jusvm.bfsvm(X, M, kernel=RBF).model.decision(QUERY)
    assert_allclose(solution.model.decision(RBF(QUERY, X)), expected, atol=1e-7)


@given(st.integers(0, 10**6), st.sampled_from(["rbf", "linear"]), st.floats(-2, 2))
def test_solution_satisfies_kkt_conditions(seed, name, log_C):
    rng, C = np.random.default_rng(seed), 10.0**log_C
    m = np.where(rng.random(60) < 0.5, M, M.round())
    x = X + rng.normal(0, 0.3, X.shape)
    solution = jusvm.bfsvm(x, m, C=C, kernel=KERNELS[name][0], tol=1e-10)
    (alpha, beta), (xi, eta) = solution.multipliers, solution.slack
    score, tolerance = solution.model.decision(x), 1e-5 * C
    assert_allclose(solution.dual_coef, alpha - beta, atol=1e-12 * C)
    assert abs(solution.dual_coef.sum()) <= tolerance and 0 <= solution.gap <= tolerance
    for multiplier, cost, slack, sign in ((alpha, m, xi, 1), (beta, 1 - m, eta, -1)):
        assert (multiplier >= 0).all() and (multiplier <= C * cost + 1e-12).all()
        assert_allclose(multiplier * (sign * score - 1 + slack), 0, atol=tolerance)
        assert_allclose(slack * (C * cost - multiplier), 0, atol=tolerance)
    expansion = KERNELS[name][1](x, x) @ solution.dual_coef + solution.model.b
    assert_allclose(score, expansion, atol=1e-3)


@pytest.mark.parametrize("name", ["rbf", "linear"])
def test_integer_weights_match_repeated_rows(name):
    weight, kernel = np.resize([0, 1, 2], 60), KERNELS[name][0]
    rows = np.repeat(np.arange(60), weight)
    outliers = np.where(weight[:, None] > 0, X, 1e200)
    weighted = jusvm.bfsvm(outliers, M, weight=weight, kernel=kernel)
    repeated = jusvm.bfsvm(X[rows], M[rows], kernel=kernel)
    assert_allclose(weighted.model.decision(QUERY), repeated.model.decision(QUERY), atol=1e-6)
    assert weighted.objective == pytest.approx(repeated.objective)


def test_rbf_float32_is_translation_invariant():
    x, query = (np.round(values * 512) / 512 for values in (X, QUERY))
    scores = [
        jusvm.bfsvm(cast_to_float32(x + shift), M, kernel=RBF).model.decision(
            cast_to_float32(query + shift)
        )
        for shift in (0, 1e4)
    ]
    assert_allclose(*scores, atol=3e-3)


@pytest.mark.parametrize("gamma", [1e-8, 1.0])
def test_bfsvm_float32_matches_libsvm_with_unscaled_columns(gamma):
    x = cast_to_float32(X * [1, 1e2, 1e4])
    matrix = np.exp(-gamma * ((x[:, None] - x[None]).astype(float) ** 2).sum(-1))
    solution = jusvm.bfsvm(x, M, kernel=kernels.RBF(gamma))
    assert_matches_libsvm(solution, x, matrix, M, 1 - M, 1e-3, 1e-2)


@pytest.mark.parametrize("row", [0, 41])
def test_bfsvm_float32_matches_libsvm_with_outlier(row):
    x = cast_to_float32(X)
    x[row, 1] = 1e9
    matrix = np.exp(-0.4 * ((x[:, None] - x[None]).astype(float) ** 2).sum(-1))
    assert_matches_libsvm(jusvm.bfsvm(x, M, kernel=RBF), x, matrix, M, 1 - M, 1e-3, 1e-2)
    assert_allclose(RBF(x, x), matrix, atol=1e-5)


@pytest.mark.parametrize("separation", [1.0, 5.0])
def test_bfsvm_float32_matches_libsvm_with_large_c(separation):
    x, y = make_classification_data(60, 3, separation=separation)
    solution = jusvm.bfsvm(cast_to_float32(x), y > 0, C=1e5, kernel=RBF, throw=False)
    assert solution.status == Status.converged
    p, q = 1e5 * (y > 0), 1e5 * (y < 0)
    assert_matches_libsvm(solution, cast_to_float32(x), KERNELS["rbf"][1](x, x), p, q, 1e-2, 1e-2)


def test_float32_failure_retries_in_float64_or_reports_status():
    def fit(x):
        return jusvm.bfsvm(x, M, C=1e7, kernel=kernels.RBF(0.01), throw=False)

    x = cast_to_float32(X)
    expected = fit(x.astype(float))
    with jax.enable_x64(False):
        actual = fit(x)
        assert jax.jit(fit)(x).status == Status.max_steps_reached
    assert actual.status == expected.status == Status.converged
    assert_allclose(actual.model.decision(X), expected.model.decision(X), atol=2e-2)


@pytest.mark.parametrize("name", ["rbf", "linear"])
def test_contradictory_labels_give_zero_scores(name):
    duplicated_x, opposite_memberships = np.repeat(X[:30], 2, axis=0), np.resize([0.0, 1.0], 60)
    for x, m in ((duplicated_x, opposite_memberships), (X, np.full(60, 0.5))):
        with pytest.warns(jusvm.DegenerateWarning):
            solution = jusvm.bfsvm(x, m, kernel=KERNELS[name][0])
        assert_allclose(solution.model.decision(QUERY), 0, atol=1e-9)


def test_intercept_matches_libsvm_without_free_support_vectors():
    solution = jusvm.bfsvm(X, Y > 0, C=1e-3, kernel=RBF)
    assert_allclose(abs(solution.dual_coef), 1e-3)
    assert solution.model.b == pytest.approx(SVC(C=1e-3, gamma=0.4).fit(X, Y).intercept_[0], 1e-4)


def test_indefinite_kernel_converges_to_stationary_point():
    kernel = kernels.Sigmoid(1.0, -1.0)
    assert np.linalg.eigvalsh(kernel(X, X))[0] < -1
    solution = jusvm.bfsvm(X, M, kernel=kernel)
    assert np.isfinite(solution.model.b) and solution.gap < 1e-6


def test_warm_start_reduces_steps_and_accepts_infeasible_init():
    cold_solution = jusvm.bfsvm(X, M, kernel=RBF)
    assert jusvm.bfsvm(X, M, kernel=RBF, init=cold_solution).steps < cold_solution.steps / 5
    repaired = jusvm.bfsvm(X, M, kernel=RBF, init=jusvm.bfsvm(X, Y > 0, C=9.0, kernel=RBF))
    assert_allclose(repaired.dual_coef, cold_solution.dual_coef, atol=1e-6)


def test_large_warm_start_does_not_accumulate_rounding_error():
    x, y = cast_to_float32(make_classification_data(1500, 3, separation=5))
    options = {"C": 1e4, "kernel": RBF}
    mislabelled = (y > 0) ^ (np.arange(1500) % 10 < 2)
    initial_solution = jusvm.bfsvm(x, mislabelled, max_steps=20_000, throw=False, **options)
    cold_solution, warm_solution = (
        jusvm.bfsvm(x, y > 0, init=init, **options) for init in (None, initial_solution)
    )
    assert_allclose(warm_solution.model.decision(x), cold_solution.model.decision(x), atol=5e-3)


def test_vmap_and_sweep_match_single_fits():
    Cs, gammas, folds = np.array([0.5, 4.0]), np.array([0.2, 0.4]), np.arange(60) % 3
    grid = {"C": Cs, "kernel.gamma": gammas, "membership": np.stack([M, M.round()])}
    result = jusvm.sweep(jusvm.bfsvm, X, M, grid=grid, folds=folds, kernel=RBF)
    expected = jusvm.bfsvm(X, M, C=4.0, kernel=RBF, weight=folds != 2)
    assert_allclose(result.solutions.dual_coef[1, 1, 0, 2], expected.dual_coef, atol=1e-6)
    is_correct = (expected.model.decision(X) > 0) == (M > 0.5)
    assert result.scores[1, 1, 0, 2] == pytest.approx(is_correct[folds == 2].mean())
    batch = jax.vmap(lambda C: jusvm.bfsvm(X, M, C=C, kernel=RBF, weight=folds != 2))(Cs)
    assert_allclose(batch.dual_coef[1], expected.dual_coef, atol=1e-6)


def test_compact_preserves_scores_and_keeps_only_support_vectors():
    solution = jusvm.bfsvm(X, Y > 0, kernel=RBF)
    compact_model = solution.model.compact()
    assert len(compact_model.x) == len(solution.support) < 60
    assert_allclose(compact_model.decision(QUERY), solution.model.decision(QUERY))


def test_max_steps_raises_solve_error():
    with pytest.raises(jusvm.SolveError, match="ran out of steps"):
        jusvm.bfsvm(X, M, kernel=RBF, max_steps=3)


def test_invalid_traced_input_returns_status_and_nan_model():
    solution = jax.jit(lambda m: jusvm.bfsvm(X, m, kernel=RBF, throw=False))(M + 0.5)
    assert solution.status == Status.invalid_input and np.isnan(solution.model.coef).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jusvm.bfsvm(X, np.r_[M[:-1], 1.2]), r"membership .* \[0, 1\].* row 59"),
        (lambda: jusvm.bfsvm(X, np.r_[np.nan, M[1:]]), "membership must be finite.* row 0"),
        (lambda: jusvm.bfsvm(X, M[1:]), "membership must have shape"),
        (lambda: jusvm.bfsvm(X, M, weight=-Y), "weight must be finite and not negative"),
        (lambda: jusvm.fsvm(X, Y, M, weight=Y > 0), "no row of class -1"),
        (lambda: jusvm.fsvm(X, 2 * Y, M), "labels y must be"),
        (lambda: jusvm.bfsvm(X, M, C=0), "C must be positive"),
        (lambda: jusvm.bfsvm(X, M, smoothing=-1), "smoothing must be positive"),
        (lambda: jusvm.bfsvm(X, M, kernel=kernels.Precomputed()), "must be square"),
        (lambda: jusvm.bfsvm(np.tri(60), M, kernel=kernels.Precomputed()), "symmetric"),
        (lambda: kernels.RBF(0.0), "gamma must be positive"),
        (lambda: jusvm.bfsvm(X, M, kernel=kernels.RBF([1, 2])), "each of the 3 features"),
        (lambda: jusvm.bfsvm(X, M, kernel=RBF).model.decision(X[:, :2]), r"shape \(rows, 3\)"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
