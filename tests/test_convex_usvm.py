import numpy as np
import optax
import pytest
from cvxpy import SolverError
from hypothesis import given, reject
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn.svm import SVC

import jusvm
from experiments.peers import compute_convex_objective, solve_usvm_clarabel

from .helpers import (
    KINDS,
    assert_hyperplanes_close,
    cast_to_float32,
    load_interval_table,
    make_classification_data,
    make_variable,
    requires_shared_data,
)

pytestmark = pytest.mark.filterwarnings("ignore::jusvm.DegenerateWarning", "ignore:Solution may be")
CLARABEL_TOLERANCES = {"tol_gap_abs": 1e-14, "tol_gap_rel": 1e-10, "tol_feas": 1e-11}


def assert_matches_clarabel(x, low, high, y, C, alpha, weight=None):
    problem = low, high, y, C * (np.ones(len(y)) if weight is None else weight)
    expected = solve_usvm_clarabel(*problem, **CLARABEL_TOLERANCES).objective
    for data, tolerance in ((x, 1e-6), (cast_to_float32(x), 1e-3)):
        solution = jusvm.convex_usvm(data, y, C=C, alpha=alpha, weight=weight)
        assert solution.model.w.dtype == solution.objective.dtype == data.dtype
        actual = compute_convex_objective(*problem, solution.model.w, solution.model.b)
        assert_allclose(solution.objective, actual, rtol=tolerance)
        # Every hyperplane is feasible, and Clarabel can terminate above a near-zero optimum.
        assert actual <= expected * (1 + tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_each_variable_kind_matches_clarabel(kind):
    midpoint, y = make_classification_data(120, 7)
    x, inverse = make_variable(kind, midpoint, width=0.2)
    for C in (1e-3, 1.0, 1e3):
        assert_matches_clarabel(x, inverse(logit(0.1)), inverse(logit(0.9)), y, C, 0.9)


@requires_shared_data
@pytest.mark.parametrize("name", ["cars", "wine", "water_flow", "china_temperature"])
def test_unscaled_real_data_matches_clarabel(name):
    lo, hi, y = load_interval_table(name)
    for C, alpha in [(1e-3, 0.95), (0.1, 0.5), (10, 0.6), (1e3, 0.95), (1e3, 0.5)]:
        low, high = lo + (1 - alpha) * (hi - lo), lo + alpha * (hi - lo)
        assert_matches_clarabel(jusvm.Linear(lo, hi), low, high, y, C, alpha)


@given(seed=st.integers(0, 10**6), log_C=st.floats(-3, 3), separation=st.floats(0, 4))
def test_random_scales_and_weights_match_clarabel(seed, log_C, separation):
    rng = np.random.default_rng(seed)
    midpoint, y = make_classification_data(30, 4, seed, separation)
    scales = 10 ** rng.uniform(-2, 4, 4)
    midpoint, radius = (midpoint + 3) * scales, rng.uniform(0, 0.3, midpoint.shape) * scales
    x, weight = jusvm.Linear(midpoint - radius, midpoint + radius), rng.choice([0, 1, 1, 2.5], 30)
    low, high = midpoint - radius / 2, midpoint + radius / 2
    try:
        assert_matches_clarabel(x, low, high, y, 10**log_C, 0.75, weight)
    except SolverError:
        # Clarabel itself fails on some separable examples with very large scales.
        reject()


def test_more_features_than_rows_matches_clarabel():
    midpoint, y = make_classification_data(20, 200)
    x = jusvm.Linear(midpoint - 0.02, midpoint + 0.02)
    assert_matches_clarabel(x, midpoint - 0.01, midpoint + 0.01, y, 1.0, 0.75)


@pytest.mark.parametrize("C", [1e-3, 1.0, 100.0])
def test_zero_width_matches_linear_svc(C):
    """At the smallest C no row is on the margin, so b is the midpoint of its optimal interval."""
    x, y = make_classification_data(60)
    svc = SVC(kernel="linear", C=C, tol=1e-10).fit(x, y)
    for data in (x, jusvm.Linear(x, x)):
        model = jusvm.convex_usvm(data, y, C=C).model
        assert_hyperplanes_close(
            model, jusvm.Hyperplane(svc.coef_[0], svc.intercept_[0]), atol=1e-4
        )


@pytest.mark.parametrize("optimizer", [optax.lbfgs(), optax.adam(0.1)], ids=["lbfgs", "adam"])
def test_optax_optimizer_matches_default_solver(optimizer):
    midpoint, y = make_classification_data()
    x = jusvm.Normal(midpoint, 0.1)
    solution = jusvm.convex_usvm(x, y, optimizer=optimizer, tol=1e-6)
    assert_allclose(solution.objective, jusvm.convex_usvm(x, y).objective, rtol=1e-5)


def test_warm_start_does_not_change_solution():
    x, y = make_classification_data()
    cold_solution = jusvm.convex_usvm(x, y)
    for init in (cold_solution, jusvm.Hyperplane([9, -9, 9], 5), jusvm.Hyperplane([np.nan] * 3, 0)):
        assert_hyperplanes_close(jusvm.convex_usvm(x, y, init=init).model, cold_solution.model)
