"""The two models that neither paper has: the kernel USVM, and uncertain rows with fuzzy labels."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import jusvm
from experiments.datasets import make_pattern_data
from experiments.peers import solve_kernel_usvm_clarabel, solve_usvm_clarabel
from jusvm import kernels

from .helpers import assert_hyperplanes_close, cast_to_float32, make_classification_data

X, Y = make_classification_data(40, 2)
RADIUS = np.random.default_rng(0).uniform(0.05, 0.4, X.shape)
INTERVALS = jusvm.Linear(X - RADIUS, X + RADIUS)
M = np.linspace(0.55, 1, 40)


def test_fuzzy_labels_match_clarabel_on_duplicated_rows():
    low, high = (np.tile(X + predicted * 0.8 * RADIUS, (2, 1)) for predicted in (-1, 1))
    expected = solve_usvm_clarabel(low, high, np.r_[Y, -Y], 3 * np.r_[M, 1 - M])
    solution = jusvm.convex_usvm(INTERVALS, Y, C=3.0, alpha=0.9, membership=M)
    assert solution.objective == pytest.approx(expected.objective, 1e-6)
    assert abs(expected.w).max() > 0.1


def test_fuzzy_usvm_reduces_to_usvm_and_bfsvm():
    crisp = jusvm.convex_usvm(INTERVALS, Y, membership=np.ones(40))
    assert_hyperplanes_close(crisp.model, jusvm.convex_usvm(INTERVALS, Y).model)
    zero_width = jusvm.convex_usvm(jusvm.Linear(X, X), Y, membership=M)
    bilateral = jusvm.bfsvm(X, np.where(Y > 0, M, 1 - M), kernel=kernels.Linear())
    assert_hyperplanes_close(zero_width.model, bilateral.model)


def test_kernel_usvm_matches_clarabel():
    expected = solve_kernel_usvm_clarabel(X, RADIUS / 2, Y, slice(None), gamma=1, C=2).objective
    for x, rtol in ((INTERVALS, 1e-6), (cast_to_float32(INTERVALS), 1e-3)):
        solution = jusvm.kernel_usvm(x, Y, C=2.0, kernel=kernels.RBF(1.0))
        assert solution.objective == pytest.approx(expected, rtol)


@pytest.mark.parametrize("centres", [5, 160])
def test_kernel_usvm_at_zero_width_matches_svc(centres):
    expected = SVC(tol=1e-8).fit(X, Y).decision_function(X + 0.1)
    for x in (X, jusvm.Linear(X, X)):
        model = jusvm.kernel_usvm(x, Y, centres=centres).model
        assert_allclose(model.decision(X + 0.1), expected, atol=1e-4)


@pytest.mark.parametrize("alpha", [0.0, 0.5])
def test_kernel_beliefs_are_lower_bounds_on_dense_grid(alpha):
    model = jusvm.kernel_usvm(INTERVALS, Y, C=2.0, alpha=alpha, kernel=kernels.RBF(1.0)).model
    midpoint = make_classification_data(200, 2, seed=3)[0]
    query = jusvm.Normal(midpoint, 0.2)
    belief, predicted = np.asarray(model.belief(query)), np.asarray(model.predict(query))
    predicted_belief = np.where(predicted > 0, belief, 1 - belief)
    assert (predicted_belief >= 0.5).all() and (
        (predicted_belief > 0.50001) & (predicted_belief < 0.99)
    ).sum() > 20
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 25)] * 2), -1).reshape(-1, 2)
    for point, level, sign in zip(
        midpoint[predicted_belief > 0.50001],
        predicted_belief[predicted_belief > 0.50001],
        predicted[predicted_belief > 0.50001],
        strict=True,
    ):
        # Every box of this belief contains the one from the quantile 1 − level to level.
        radius = 0.2 * 3**0.5 / np.pi * np.log(level / (1 - level))
        assert (sign * (rbf_kernel(point + radius * grid, X, 1) @ model.coef + model.b) > 0).all()
    assert_array_equal(np.sign(belief - 0.5), predicted)
    assert_array_equal(model.predict(query, alpha=0.8), predicted * (predicted_belief >= 0.8))


@pytest.mark.parametrize("name", ["rings", "xor", "checkerboard"])
def test_kernel_usvm_classifies_nonlinear_patterns(name):
    lo, hi, y = make_pattern_data(name, 400, 0)
    test_lo, test_hi, test_y = make_pattern_data(name, 1000, 1)
    model = jusvm.kernel_usvm(jusvm.Linear(lo, hi), y, C=10.0, kernel=kernels.RBF(4.0)).model
    assert (model.predict(jusvm.Linear(test_lo, test_hi)) == test_y).mean() >= 0.95


def test_sweep_does_not_use_test_rows_as_centres():
    folds, options = np.arange(40) // 20, {"kernel": kernels.RBF(1.0), "centres": 10}
    result = jusvm.sweep(jusvm.kernel_usvm, INTERVALS, Y, grid={"C": [2.0]}, folds=folds, **options)
    fold_model = jax.tree.map(lambda leaf: leaf[0, 0], result.solutions.model)
    expected = jusvm.kernel_usvm(INTERVALS[20:], Y[20:], C=2.0, **options).model
    assert_allclose(fold_model.decision(X), expected.decision(X), atol=1e-4)


def test_kernel_without_box_bounds_raises_type_error():
    with pytest.raises(TypeError, match="RBF or Laplacian"):
        jusvm.kernel_usvm(INTERVALS, Y, kernel=kernels.Polynomial())


def test_kernel_usvm_converges_to_svc_with_more_support_vectors_than_centres():
    x = np.random.default_rng(0).uniform(0, 4, (400, 2))
    y = np.where(np.floor(x).sum(1) % 2, 1, -1)
    expected = SVC(C=10, gamma=4, tol=1e-8).fit(x, y)
    assert len(expected.support_) > 100
    options = {"C": 10.0, "kernel": kernels.RBF(4.0), "centres": 10}
    solution = jusvm.kernel_usvm(jusvm.Linear(x - 1e-7, x + 1e-7), y, **options)
    assert_allclose(solution.model.decision(x), expected.decision_function(x), atol=1e-3)

    def fit_with_radius(radius):
        return jusvm.kernel_usvm(jusvm.Linear(x - radius, x + radius), y, **options)

    wide_solution = fit_with_radius(0.002)
    support = np.flatnonzero(wide_solution.model.coef)
    reference = solve_kernel_usvm_clarabel(x, np.full_like(x, 0.001), y, support, gamma=4, C=10)
    assert reference.objective <= wide_solution.objective < 1.2 * reference.objective
