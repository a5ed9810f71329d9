"""The distance integral, beliefs and predictions."""

from itertools import pairwise

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import expit, logit

import jusvm

from .helpers import KINDS, NORMAL_LOGIT_SCALE, make_classification_data, make_variable

MIDPOINTS = make_classification_data(3, 7, seed=1)[0] / 4
W = np.array([0.7, -1.2, 0.0, 0.4, -0.3, 0.9, -0.5])


def find_root(score_fn):
    return brentq(score_fn, -600, 600, xtol=1e-14) if score_fn(-600) < 0 < score_fn(600) else None


def integrate_distance(score_fn, knots=()):
    """Integrate |F| in z = logit(u) with QUADPACK."""
    breakpoints = sorted({-600, -100, -20, 0, 20, 100, 600, find_root(score_fn) or 0, *knots})
    return sum(
        quad(lambda z: abs(score_fn(z)) * expit(z) * expit(-z), a, b, epsabs=1e-14, epsrel=1e-11)[0]
        for a, b in pairwise(breakpoints)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_distance_and_belief_match_adaptive_quadrature(kind):
    for row in range(3):
        x, inverse = make_variable(kind, MIDPOINTS[[row]], seed=row, width=1.7)
        model = jusvm.Hyperplane(W, 0.6 * row - 0.5)

        def compute_score(z, inverse=inverse, model=model):
            return float(inverse(np.sign(W) * z)[0] @ W + model.b)

        empirical_leaves = [leaf for leaf in jax.tree.leaves(x) if leaf.ndim == 3]
        knots = logit(empirical_leaves[1]).ravel() if empirical_leaves else np.zeros(0)
        assert_allclose(
            model.distance(x), integrate_distance(compute_score, [*knots, *-knots]), rtol=1e-9
        )
        root = find_root(compute_score)
        assert_allclose(
            model.belief(x), compute_score(0) > 0 if root is None else expit(-root), atol=1e-12
        )
        assert_allclose(model.decision(x), compute_score(0))


class InverseOnlyVariable(jusvm.UncertainVariable):
    """A wrapper that hides the closed forms of ``wrapped``, to force numerical quadrature."""

    wrapped: jusvm.UncertainVariable

    def inverse(self, u):
        return self.wrapped.inverse(u)

    def knots(self):
        return self.wrapped.knots()


@pytest.mark.parametrize("kind", KINDS[:-2])
def test_closed_forms_match_quadrature(kind):
    x = make_variable(kind, MIDPOINTS, width=1.7)[0]
    model = jusvm.Hyperplane(W, 0.1)
    assert_allclose(model.distance(InverseOnlyVariable(x)), model.distance(x), rtol=1e-8)
    assert_allclose(
        InverseOnlyVariable(x).expected_value(), x.expected_value(), rtol=1e-8, atol=1e-12
    )


@pytest.mark.parametrize("w", [1.0, -1.0])
@pytest.mark.parametrize("threshold", [-1.0, 1e-6, 1.0, 30.0, 1e4, 1e9, 1e16])
def test_heavy_tailed_lognormal_distance_matches_quadrature(w, threshold):
    expected = integrate_distance(lambda z: np.exp(NORMAL_LOGIT_SCALE * 1.7 * z) - threshold)
    x, model = jusvm.LogNormal([[0.0]], 1.7), jusvm.Hyperplane([w], -w * threshold)
    assert_allclose(model.distance(x), expected, rtol=1e-9)
    assert_allclose(model.distance(InverseOnlyVariable(x)), expected, rtol=1e-8)


def test_divergent_expected_value_is_inf():
    x = jusvm.LogNormal(0.0, 2.0)
    assert x.expected_value() == InverseOnlyVariable(x).expected_value() == np.inf


def test_predict_abstains_below_alpha():
    x = jusvm.Linear([[1], [-1], [-1], [-9], [-3], [0], [0]], [[2], [9], [1], [1], [-2], [0], [1]])
    model = jusvm.Hyperplane([1.0], 0.0)
    assert_allclose(model.belief(x), [1, 0.9, 0.5, 0.1, 0, 0.5, 1])
    assert_array_equal(model.predict(x), [1, 1, -1, -1, -1, -1, 1])
    assert_array_equal(model.predict(x, alpha=0.9), [1, 1, 0, -1, -1, 0, 1])
    assert_array_equal(model.predict(x, alpha=0.95), [1, 0, 0, 0, -1, 0, 1])
    assert model.predict(x[1]) == 1
    with pytest.raises(ValueError, match="alpha must be in"):
        model.predict(x, alpha=0.2)
    with pytest.raises(ValueError, match="one feature for each weight"):
        model.predict(np.ones((3, 2)))


@given(seed=st.integers(0, 10_000), alpha=st.floats(0.51, 0.99))
def test_predictions_satisfy_chance_constraint(seed, alpha):
    x, inverse = make_variable("mixed", MIDPOINTS, seed)
    w = np.random.default_rng(seed).normal(size=7)
    low, high = (inverse(np.sign(w) * logit(u)) @ w for u in (1 - alpha, alpha))
    assert_array_equal(jusvm.Hyperplane(w, 0).predict(x, alpha), 1 * (low > 0) - (high < 0))
