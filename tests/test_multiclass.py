"""`multiclass`, against LIBSVM and against binary fits of each pair."""

import functools
from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVC

import jusvm
from jusvm import kernels

RNG = np.random.default_rng(0)
LABELS = RNG.choice(5, 90, p=[0.4, 0.3, 0.1, 0.1, 0.1])
X = RNG.normal(size=(5, 3))[LABELS] + 0.6 * RNG.normal(size=(90, 3))
QUERY, WEIGHT = RNG.normal(size=(40, 3)), RNG.uniform(0.5, 2, 90)
ONE_HOT = np.eye(5)[LABELS]
SOFT = 0.7 * np.eye(3)[LABELS % 3] + 0.3 * RNG.dirichlet(np.ones(3), 90)
KERNEL = kernels.RBF(0.4)
fit_bfsvm = jusvm.multiclass(jusvm.bfsvm)


@pytest.mark.parametrize("kernel_name", ["rbf", "linear", "precomputed"])
def test_one_hot_memberships_match_libsvm(kernel_name):
    kernel = {"linear": kernels.Linear(), "precomputed": kernels.Precomputed()}.get(kernel_name)
    x, query = (rbf_kernel(a, X) if kernel_name == "precomputed" else a for a in (X, QUERY))
    solution = fit_bfsvm(x, ONE_HOT, C=2.0, kernel=kernel)
    expected = SVC(C=2.0, kernel=kernel_name, tol=1e-9, break_ties=True).fit(x, LABELS)
    assert solution.status is jusvm.Status.converged
    assert_allclose(solution.model.decision(query), expected.decision_function(query), atol=1e-4)
    assert_array_equal(solution.model.predict(query), expected.predict(query))
    pair_scores = expected.set_params(decision_function_shape="ovo").decision_function(query)
    assert_allclose(solution.model.pair_decision(query), -pair_scores, atol=1e-4)
    if kernel_name == "rbf":
        assert_array_equal(solution.model.pairs.x, X[np.sort(expected.support_)])


def test_each_pair_charges_a_row_by_its_two_memberships():
    model = fit_bfsvm(X, SOFT, kernel=KERNEL, weight=WEIGHT).model
    for first, second in combinations(range(3), 2):
        cost = np.concatenate([WEIGHT * SOFT[:, first], WEIGHT * SOFT[:, second]])
        expected = SVC(gamma=0.4, tol=1e-9).fit(np.vstack([X, X]), np.repeat([-1, 1], 90), cost)
        actual = model.get_pair(first, second).decision(QUERY)
        assert_allclose(actual, expected.decision_function(QUERY), atol=1e-4)


@pytest.mark.parametrize("are_memberships_traced", [True, False])
def test_jit_and_vmap_match_the_eager_fit_and_store_the_rows_once(are_memberships_traced, tmp_path):
    def fit(C, membership):
        return fit_bfsvm(X, membership if are_memberships_traced else ONE_HOT, C=C)

    batch = jax.jit(jax.vmap(fit, (0, None)))(jnp.array([0.5, 2.0]), ONE_HOT)
    actual, expected = jax.tree.map(lambda leaf: leaf[1], batch), fit_bfsvm(X, ONE_HOT, C=2.0)
    assert actual.model.pairs.x.shape == X.shape
    assert actual.objective == pytest.approx(expected.objective, 1e-8)
    jusvm.save(tmp_path / "model", actual.model)
    loaded = jusvm.load(tmp_path / "model")
    assert loaded.pairs.x.shape == expected.model.pairs.x.shape
    for model in (actual.model, loaded):
        assert_allclose(model.pair_decision(QUERY), expected.model.pair_decision(QUERY), atol=1e-6)


def test_gradients_match_finite_differences():
    def compute_loss(t):
        membership, kernel = SOFT ** (1 + t), kernels.RBF(0.4 + t)
        model = fit_bfsvm(X + t * X[::-1], membership, C=1 + t, kernel=kernel).model
        return jnp.tanh(model.pair_decision(QUERY)).sum()

    expected = float(compute_loss(1e-6) - compute_loss(-1e-6)) / 2e-6
    assert jax.jit(jax.grad(compute_loss))(0.0) == pytest.approx(expected, 1e-3)


def test_shared_kernel_values_have_the_gradient_of_the_separate_pairs():
    model = fit_bfsvm(X, ONE_HOT, C=2.0).model
    actual = jax.grad(lambda query: model.pair_decision(query)[:, 5].sum())(QUERY)
    assert_allclose(actual, jax.grad(lambda q: model.get_pair(1, 3).decision(q).sum())(QUERY))


def test_shared_kernel_values_are_exact_with_missing_value_codes_and_any_batch_size():
    x = np.where(np.arange(90)[:, None] % 4 == [0, 5, 5], 999_999, X).astype(np.float32)
    model = fit_bfsvm(x, ONE_HOT, kernel=KERNEL).model
    for query in (x, QUERY.astype(np.float32)):
        expected = model.get_pair(1, 3).decision(query)
        assert_allclose(model.pair_decision(query)[:, 5], expected, atol=1e-5)
    assert model.decision(x[:0]).shape == (0, 5)
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("m, 3"), x.dtype)
    exported = jax.export.export(jax.jit(model.predict))(batch)
    assert_array_equal(exported.call(x), model.predict(x))


def test_sweep_matches_grid_search():
    fold, grid = np.arange(90) % 3, {"C": [0.3, 3.0]}
    actual = jusvm.sweep(fit_bfsvm, X, ONE_HOT, grid=grid, folds=fold, kernel=KERNEL)
    svc = SVC(gamma=0.4, tol=1e-9, break_ties=True)
    expected = GridSearchCV(svc, grid, cv=PredefinedSplit(fold)).fit(X, LABELS)
    assert_allclose(actual.scores.mean(1), expected.cv_results_["mean_test_score"])
    assert_array_equal(actual.best.model.predict(QUERY), expected.predict(QUERY))


def test_uncertain_rows_give_the_binary_models_and_abstain():
    x, membership = jusvm.Linear(X - 0.3, X + 0.3), np.eye(3)[LABELS % 3]
    model = jusvm.standardized(jusvm.multiclass(jusvm.convex_usvm))(x, membership, alpha=0.7).model
    y = membership[:, 2] - membership[:, 0]
    expected = jusvm.convex_usvm(model.standardizer(x)[y != 0], y[y != 0], alpha=0.7).model
    assert_allclose(model.model.get_pair(0, 2).w, expected.w, atol=1e-6)
    belief, labels = np.asarray(model.belief(x)), np.asarray(model.predict(x, alpha=0.9))
    assert_array_equal(labels, np.where(belief.max(1) >= 0.9, model.predict(x), -1))
    assert 0 < np.mean(labels == -1) < 1


@pytest.mark.parametrize(
    ("fit", "membership", "options", "message"),
    [
        (jusvm.bfsvm, LABELS, {}, r"shape \(90, k\).*np.eye"),
        (jusvm.bfsvm, 2 * ONE_HOT, {}, "got 2.0 at row 0"),
        (jusvm.bfsvm, ONE_HOT, {"weight": LABELS != 3}, "column 3 of membership"),
        (jusvm.bfsvm, ONE_HOT, {"C": -1.0}, "C must be positive"),
        (jusvm.bfsvm, ONE_HOT, {"init": jusvm.Hyperplane([0.0], 0.0)}, "no init"),
        (jusvm.soft_margin_usvm, SOFT, {}, "at most one class"),
    ],
)
def test_invalid_input_names_its_cause(fit, membership, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jusvm.multiclass(fit)(X, membership, **options)


def test_a_kernel_or_scale_for_each_pair_is_refused():
    with pytest.raises(ValueError, match="one kernel for all pairs"):
        jusvm.multiclass(lambda x, membership, weight: jusvm.bfsvm(x, membership, weight=weight))(
            X, ONE_HOT
        )
    with pytest.raises(TypeError, match=r"standardized\(multiclass"):
        jax.jit(jusvm.multiclass(jusvm.standardized(jusvm.bfsvm)))(X, SOFT)


def test_failures_raise_or_give_a_status():
    with pytest.raises(jusvm.SolveError):
        fit_bfsvm(X, ONE_HOT, max_steps=1)
    fit = jax.jit(jusvm.multiclass(functools.partial(jusvm.bfsvm, kernel=KERNEL, throw=False)))
    assert fit(X, -SOFT).status == jusvm.Status.invalid_input
