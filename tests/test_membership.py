"""The membership rules."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm, zscore

from jusvm import kernels, membership

from .helpers import make_classification_data

X, Y = make_classification_data(30, 2)
SCORE = 600 + 50 * X[:, 0]
RULES = {
    "linear": membership.linear,
    "bridge": membership.bridge,
    "logistic": lambda score, weight: membership.logistic(score, Y[: len(score)], weight),
    "probit": membership.probit,
    "centre": lambda score, weight: membership.class_centre(
        score[:, None], Y[: len(score)], weight
    ),
    "kernel centre": lambda score, weight: membership.class_centre(
        score[:, None], Y[: len(score)], weight, kernel=kernels.RBF(1e-4)
    ),
}


def test_rules_match_formulas():
    assert_allclose(membership.linear(SCORE), (SCORE - SCORE.min()) / np.ptp(SCORE), atol=1e-12)
    quantiles = np.quantile(SCORE, [0.1, 0.9], method="hazen")
    assert_allclose(membership.bridge(SCORE), np.interp(SCORE, quantiles, [0, 1]), atol=1e-12)
    assert_allclose(membership.probit(SCORE), norm.cdf(zscore(SCORE)))
    assert (membership.logistic(SCORE, np.where(np.arange(30) < 7, 1, -1)) > 0.5).sum() == 7
    distance = np.linalg.norm(X[Y > 0] - X[Y > 0].mean(0), axis=1)
    for kernel in (None, kernels.Polynomial(1)):
        actual = membership.class_centre(X, Y, kernel=kernel)[Y > 0]
        assert_allclose(actual, 1 - distance / distance.max() / 1.001, atol=1e-9)


@pytest.mark.parametrize("name", RULES)
@given(seed=st.integers(0, 10**6))
def test_rules_ignore_zero_weight_rows_and_stay_in_unit_interval(name, seed):
    score = np.random.default_rng(seed).normal(600, np.where(np.arange(30) < 20, 50, 5000))
    actual = RULES[name](score, np.arange(30) < 20)
    assert_allclose(actual[:20], RULES[name](score[:20], None), atol=1e-7)
    assert ((actual >= 0) & (actual <= 1)).all()


@pytest.mark.parametrize("name", RULES)
def test_gradients_match_finite_differences_and_are_finite_for_constant_score(name):
    value_and_gradient_fn = jax.jit(jax.value_and_grad(lambda score: RULES[name](score, None) @ Y))
    step = 1e-4 * X[:, 1]
    difference = (
        value_and_gradient_fn(SCORE + step)[0] - value_and_gradient_fn(SCORE - step)[0]
    ) / 2
    assert value_and_gradient_fn(SCORE)[1] @ step == pytest.approx(float(difference), 1e-4)
    assert np.isfinite(value_and_gradient_fn(np.full(30, 7.0))[1]).all()
    assert_allclose(RULES[name](np.full(30, 7.0), None), 1 if "centre" in name else 0.5, atol=1e-6)


def test_nan_score_raises_value_error():
    with pytest.raises(ValueError, match=r"score must be finite.* row 1"):
        membership.probit([1.0, np.nan])
