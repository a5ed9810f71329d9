"""Behaviour common to the three USVMs: weights, batching, statuses and errors."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jusvm
from jusvm import Status

from .helpers import assert_hyperplanes_close, make_classification_data

SOFT, HARD, CONVEX = jusvm.soft_margin_usvm, jusvm.hard_margin_usvm, jusvm.convex_usvm
parametrize_solvers = pytest.mark.parametrize("solver", [SOFT, HARD, CONVEX])
MIDPOINTS, Y = make_classification_data(30, 2, separation=3.5)
X = jusvm.Linear(MIDPOINTS - 0.3, MIDPOINTS + 0.3)
OVERLAPPING = jusvm.Linear(MIDPOINTS - 9, MIDPOINTS + 9)


@parametrize_solvers
def test_integer_weights_match_repeated_rows(solver):
    """Of the zero-weight rows, one lies on the hyperplane and one is an extreme outlier."""
    midpoint = np.r_[[[0.0, 0.0], [1e200, -1e200]], MIDPOINTS[2:]]
    x, weight = jusvm.Linear(midpoint - 0.3, midpoint + 0.3), np.r_[0, 0, 2, 2, np.ones(26, int)]
    rows = np.repeat(np.arange(30), weight)
    weighted, repeated = solver(x, Y, weight=weight), solver(x[rows], Y[rows])
    assert_hyperplanes_close(weighted.model, repeated.model)
    assert_allclose(weighted.objective, repeated.objective)


@parametrize_solvers
def test_vmap_matches_single_fits(solver):
    alphas = np.array([0.5, 0.9, 1.5, 0.99])
    batch = jax.vmap(lambda alpha: solver(X, Y, alpha=alpha, throw=False))(alphas)
    assert_array_equal(batch.status, [0, 0, Status.invalid_input, 0])
    assert np.isnan(batch.model.w[2]).all()
    for i in (0, 1, 3):
        batch_element = jax.tree.map(lambda leaf, i=i: leaf[i], batch.model)
        assert_hyperplanes_close(batch_element, solver(X, Y, alpha=alphas[i]).model)


@pytest.mark.parametrize(
    ("solver", "x", "options", "status", "remedy"),
    [
        (SOFT, X, {"C": 0.06}, Status.unbounded, "Raise C"),
        (HARD, OVERLAPPING, {}, Status.not_separable, "Lower alpha"),
        *(
            (s, X, {"max_steps": 1}, Status.max_steps_reached, "max_steps")
            for s in (SOFT, HARD, CONVEX)
        ),
    ],
)
def test_failure_raises_or_returns_status(solver, x, options, status, remedy):
    solution = solver(x, Y, throw=False, **options)
    assert solution.status is status
    assert remedy in solution.message
    with pytest.raises(jusvm.SolveError, match=remedy):
        solver(x, Y, **options)


def test_failures_raise_under_jit():
    with pytest.raises(jax.errors.JaxRuntimeError, match="Raise C"):
        jax.block_until_ready(jax.jit(lambda C: SOFT(X, Y, C=C).model.w)(0.01))


def test_smallest_bounded_c_has_finite_objective():
    assert np.isfinite(SOFT(X, Y, C=1 / 15).objective)


def test_wide_intervals_are_degenerate():
    with pytest.warns(jusvm.DegenerateWarning, match="lower alpha"):
        solution = CONVEX(OVERLAPPING, Y, weight=np.where(Y > 0, 2, 1))
    assert solution.status is Status.degenerate
    assert_hyperplanes_close(solution.model, jusvm.Hyperplane([0, 0], 1), atol=0)


@pytest.mark.parametrize("extra_columns", [np.ones((30, 1)), np.eye(3)[np.arange(30) % 3]])
def test_rows_on_the_hyperplane_are_degenerate(extra_columns):
    midpoint, y = make_classification_data(30, 2, separation=0.3)
    with pytest.warns(jusvm.DegenerateWarning, match="constant"):
        assert SOFT(np.c_[midpoint, extra_columns], y).status is Status.degenerate


def copy_with_value(array, index, value):
    array = np.array(array)
    array[index] = value
    return array


@parametrize_solvers
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"x": copy_with_value(MIDPOINTS, (4, 1), np.inf)},
            "x must be finite; got inf at row 4, column 1",
        ),
        ({"x": jax.tree.map(np.negative, X)}, "reversed.*row 0"),
        ({"x": MIDPOINTS[:0], "y": Y[:0]}, "empty"),
        ({"x": MIDPOINTS[:, 0]}, r"shape \(rows, features\)"),
        ({"y": Y[1:]}, r"y must have shape \(30,\)"),
        ({"y": copy_with_value(Y, 7, 0)}, r"\+1 or -1; got 0.0 at row 7"),
        ({"y": abs(Y)}, "single class"),
        ({"weight": Y > 0}, "single class: no row of class -1"),
        ({"weight": copy_with_value(abs(Y), 3, -1)}, "weight.*not negative.*row 3"),
        ({"weight": copy_with_value(abs(Y), 3, np.nan)}, "weight must be finite.*row 3"),
        ({"alpha": 1.0}, r"alpha must be in \[0.5, 1\)"),
        ({"alpha": 0.4}, r"alpha must be in \[0.5, 1\)"),
        ({"alpha": [0.6, 0.9]}, "alpha must be a scalar"),
        ({"tol": 0}, "tol must be positive"),
        ({"max_steps": 0}, "max_steps must be a positive integer"),
        ({"init": jusvm.Hyperplane([1], 0)}, "init must be a Hyperplane with 2 weights"),
    ],
)
def test_invalid_input_raises_value_error(solver, arguments, message):
    with pytest.raises(ValueError, match=message):
        solver(**{"x": X, "y": Y, **arguments})


@pytest.mark.parametrize("solver", [SOFT, CONVEX])
@pytest.mark.parametrize("C", [0, -1, np.nan, np.inf])
def test_invalid_c_raises_value_error(solver, C):
    with pytest.raises(ValueError, match="C must be positive"):
        solver(X, Y, C=C)


def test_infinite_expected_value_is_rejected_by_soft_margin_but_not_convex_usvm():
    x = jusvm.LogNormal(MIDPOINTS, copy_with_value(np.full((30, 2), 0.1), (5, 0), 2.0))
    with pytest.raises(ValueError, match=r"finite expected value.*row 5"):
        SOFT(x, Y)
    assert CONVEX(x, Y).status is Status.converged
