import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn.preprocessing import StandardScaler

import jusvm

from .helpers import KINDS, make_classification_data, make_variable

MIDPOINTS = make_classification_data(5, 7)[0]
parametrize_kinds = pytest.mark.parametrize("kind", KINDS)


@parametrize_kinds
def test_inverse_matches_formula(kind):
    x, inverse = make_variable(kind, MIDPOINTS)
    assert (x.shape, len(x), x.ndim) == ((5, 7), 5, 2)
    levels = np.array([0.01, 0.3, 0.5, 0.93])
    assert_allclose(x.inverse(levels[:, None, None]), [inverse(logit(u)) for u in levels])


@pytest.mark.parametrize("kind", ["linear", "zigzag", "normal", "lognormal", "custom"])
def test_distribution_inverts_inverse(kind):
    x = make_variable(kind, MIDPOINTS)[0] * np.resize([2.0, -1.0], 7)
    u = np.random.default_rng(0).uniform(size=x.shape)
    assert_allclose(x.distribution(x.inverse(u)), u, atol=1e-12)


def test_empirical_has_point_masses_at_endpoints():
    x = jusvm.Empirical([1.0, 2.0, 4.0], [0.2, 0.5, 0.9])
    assert_allclose(x.distribution(np.array([0.9, 1, 3, 4])), [0, 0.2, 0.7, 1])
    assert_allclose(x.expected_value(), 0.2 * 1 + 0.3 * 1.5 + 0.4 * 3 + 0.1 * 4)


@parametrize_kinds
def test_indexing_matches_numpy(kind):
    x, inverse = make_variable(kind, MIDPOINTS)
    mask = MIDPOINTS[:, 0] > 0
    for key in [
        *(2, -1, slice(1, 4), [3, 0, 3], mask, None, ..., (mask, ...), (1, 2), (..., 3)),
        *((slice(None), [6, 0, 1]), (slice(2), slice(None, None, -2)), ([0, 1], [1, 2])),
        *(MIDPOINTS > 0, (..., None), (1, slice(None)), slice(0)),
    ]:
        expected = inverse(1.0)[key]
        if kind == "mixed" and expected.shape[-1:] == (1,):
            with pytest.raises(IndexError, match="different kinds in one column"):
                x[key]
            continue
        assert x[key].shape == expected.shape
        assert_allclose(x[key].inverse(jax.nn.sigmoid(1.0)), expected)
    assert_allclose(
        jax.jit(lambda x, i: x[i].inverse(0.5))(x, np.array([4, 1])), inverse(0)[[4, 1]]
    )


@parametrize_kinds
@given(scale=st.floats(-5, 5), shift=st.floats(-5, 5), u=st.floats(0.01, 0.99))
def test_negative_scale_reflects_belief_level(kind, scale, shift, u):
    x, inverse = make_variable(kind, MIDPOINTS)
    scales = scale * np.resize([1.0, -1.0], 7)
    expected = scales * inverse(np.sign(scales) * logit(u)) + shift
    assert_allclose((scales * x + shift).inverse(u), expected, atol=1e-10)
    assert_allclose((shift - x / 2).inverse(u), shift - inverse(-logit(u)) / 2, atol=1e-10)


@parametrize_kinds
def test_variables_support_jit_vmap_and_grad(kind):
    x = make_variable(kind, MIDPOINTS)[0]
    assert_allclose(jax.jit(jax.vmap(lambda row: row.expected_value()))(x), x.expected_value())
    slope = jax.jit(jax.grad(lambda a: (x * a).expected_value().sum()))(-2.0)
    assert_allclose(slope, x.expected_value().sum())
    gradient = jax.jit(jax.grad(lambda x: x.expected_absolute().sum()))(x)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_standardizer_at_zero_width_matches_standard_scaler():
    x = np.c_[MIDPOINTS * 1e3 + 5, np.full(5, 0.1)]
    weight = np.array([1, 2, 0, 1, 3])
    expected = StandardScaler().fit(x, sample_weight=weight).transform(x)
    x_with_outlier = np.where(weight[:, None] > 0, x, 1e300)
    assert_allclose(jusvm.standardizer(x_with_outlier, weight)(x), expected, atol=1e-12)


def test_standardizer_scale_includes_interval_width():
    standardizer = jusvm.standardizer(jusvm.Linear([[0.0], [0.0]], [[6.0], [6.0]]))
    assert_allclose([standardizer.centre, standardizer.scale], [[3], [np.sqrt(3)]])


def test_standardizer_is_translation_invariant_without_x64():
    with jax.enable_x64(False):
        unshifted, shifted = (
            jusvm.Linear(MIDPOINTS + offset, MIDPOINTS + offset + 1) for offset in (0, 1e9)
        )
        assert_allclose(
            *(jusvm.standardizer(x)(x).inverse(0.2) for x in (unshifted, shifted)), atol=1e-5
        )


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: jusvm.Linear([[0], [5]], [[1], [2]]), "reversed.*5.0 and 2.0 at row 1, column 0"),
        (lambda: jusvm.Linear([0, np.nan], [1, 1]), "lo must be finite.*row 1"),
        (lambda: jusvm.Linear([0, 0], [1, 1, 1]), "shapes do not match"),
        (lambda: jusvm.Linear(["a"], [1]), "lo must be an array of real numbers"),
        (lambda: jusvm.Zigzag(0, [1, 3], 2), "b must not exceed c.*row 1"),
        (lambda: jusvm.Normal([0, 0], jnp.array([1, -1])), "sigma.*not negative.*row 1"),
        (lambda: jusvm.LogNormal(np.inf, 1), "e must be finite"),
        (lambda: jusvm.Empirical([1, 2], [0.5, 0.2]), "beliefs must not decrease"),
        (lambda: jusvm.Empirical([1, 2], [0.5, 1.2]), r"beliefs must be in \[0, 1\]"),
        (lambda: jusvm.concatenate([np.ones((2, 1)), np.ones((3, 1))]), "every axis but the last"),
    ],
)
def test_invalid_parameters_raise_value_error(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()
