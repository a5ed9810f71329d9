import json

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.svm import SVC

import jusvm
from experiments.datasets import make_interval_data
from experiments.peers import PaperModel

from .helpers import (
    KINDS,
    SHARED_DIRECTORY,
    assert_hyperplanes_close,
    cast_to_float32,
    make_classification_data,
    make_variable,
    requires_shared_data,
)


def assert_reaches_objective(problem, expected, tolerance=1e-4, convert=lambda x: x):
    x = convert(jusvm.Linear(problem.lo, problem.hi))
    solution = jusvm.soft_margin_usvm(x, problem.y, C=problem.C, alpha=problem.alpha)
    w, b = np.asarray(solution.model.w, float), float(solution.model.b)
    actual = problem.compute_objective(w, b)
    assert_allclose(np.linalg.norm(w), 1, rtol=tolerance / 100)
    assert_allclose(solution.objective, actual, atol=tolerance * (1 + abs(expected)))
    assert actual >= expected - tolerance * (1 + abs(expected))


@requires_shared_data
def test_recorded_2d_cases_reach_known_objective():
    for case in json.loads((SHARED_DIRECTORY / "cases" / "planar.json").read_text()):
        problem = PaperModel(*(np.array(case[name]) for name in PaperModel._fields))
        assert_reaches_objective(problem, case["objective"])
        assert_reaches_objective(problem, case["objective"], 1e-3, cast_to_float32)


def make_random_problem(feature_count, seed):
    rng = np.random.default_rng(seed)
    dataset = make_interval_data(40, feature_count, seed, separation=rng.uniform(1, 5))
    return PaperModel(*dataset, rng.choice([0.1, 0.25, 1, 4]), rng.choice([0.9, 0.95, 0.99]))


@pytest.mark.parametrize("seed", range(500, 512))
def test_random_2d_cases_match_exhaustive_search(seed):
    problem = make_random_problem(2, seed)
    assert_reaches_objective(problem, problem.search_grid().objective)


@pytest.mark.parametrize("feature_count", [3, 6, 10])
@pytest.mark.parametrize("seed", range(3))
def test_objective_is_at_least_multistart_slsqp(feature_count, seed):
    problem = make_random_problem(feature_count, seed)
    starts = np.random.default_rng(seed).normal(size=(50, feature_count))
    assert_reaches_objective(
        problem, np.nanmax([problem.solve_slsqp(start).objective for start in starts])
    )


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "linear"])
def test_non_interval_kinds_match_grid_search(kind):
    midpoint, y = make_classification_data(24, 2, seed=3)
    x = make_variable(kind, midpoint, width=0.6)[0]

    @jax.jit
    def compute_loss(point):
        model = jusvm.Hyperplane(
            jax.numpy.stack([jax.numpy.cos(point[0]), jax.numpy.sin(point[0])]), point[1]
        )
        margins = (model.score(x) * y).inverse(0.1)
        return 0.3 * (-margins).clip(0).sum() - model.distance(x).min()

    grid = np.stack(np.meshgrid(np.linspace(-np.pi, np.pi, 90), np.linspace(-4, 4, 60)), -1)
    grid = grid.reshape(-1, 2)
    starts = grid[np.argsort(jax.vmap(compute_loss)(grid))[:8]]
    expected = -min(
        minimize(compute_loss, start, method="Nelder-Mead", tol=1e-8).fun for start in starts
    )
    solution = jusvm.soft_margin_usvm(x, y, C=0.3, alpha=0.9)
    assert solution.objective >= expected - 1e-6
    w, b = solution.model.w, solution.model.b
    assert_allclose(-compute_loss(np.array([np.arctan2(w[1], w[0]), b])), solution.objective)


@pytest.mark.parametrize("feature_count", [1, 2, 8])
def test_hard_margin_at_zero_width_matches_svc(feature_count):
    x, y = make_classification_data(40, feature_count, separation=4)
    svc = SVC(kernel="linear", C=1e8, tol=1e-10).fit(x, y)
    norm = np.linalg.norm(svc.coef_)
    solution = jusvm.hard_margin_usvm(x, y)
    assert_hyperplanes_close(
        solution.model, jusvm.Hyperplane(svc.coef_[0] / norm, svc.intercept_[0] / norm)
    )
    assert_allclose(solution.objective, 1 / norm, rtol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_hard_margin_matches_soft_margin_with_large_c(seed):
    lo, hi, y = make_interval_data(40, 2, seed, separation=8)
    # Unequal class widths make the constraints active at the optimum.
    x = jusvm.Linear(lo - 4 * (y[:, None] > 0), hi + 4 * (y[:, None] > 0))
    hard_solution = jusvm.hard_margin_usvm(x, y, alpha=0.99)
    assert hard_solution.slack.max() < 1e-12
    assert (
        hard_solution.objective
        >= PaperModel(x.lo, x.hi, y, 1e3, 0.99).search_grid().objective - 1e-6
    )
    assert_allclose(
        hard_solution.objective, jusvm.soft_margin_usvm(x, y, C=1e3, alpha=0.99).objective
    )


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("gap", [1e-5, 0.0, -1e-5])
def test_separability_is_strict_and_scale_invariant(scale, gap):
    x = np.array([[-1.0, 0], [0, 1], [0, -1], [gap, 0], [1, 1], [1, -1]])
    x = np.c_[x * [scale, 1], np.ones(6)]
    status = jusvm.hard_margin_usvm(x, [-1, -1, -1, 1, 1, 1], throw=False).status
    assert status == (jusvm.Status.converged if gap > 0 else jusvm.Status.not_separable)


def test_search_is_deterministic_and_accepts_solver_options():
    lo, hi, y = make_interval_data(40, 2, 0)
    x = jusvm.Linear(lo, hi)
    expected = jusvm.soft_margin_usvm(x, y)
    assert_hyperplanes_close(jusvm.soft_margin_usvm(x, y).model, expected.model, atol=0)
    assert_allclose(
        jusvm.soft_margin_usvm(x, y, starts=1, init=expected).objective, expected.objective
    )
    lbfgs_solution = jusvm.soft_margin_usvm(x, y, optimizer=optax.lbfgs(), tol=1e-7)
    assert_allclose(lbfgs_solution.objective, expected.objective, rtol=1e-5)
