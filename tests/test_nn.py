"""The Equinox layers."""

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jusvm

from .helpers import make_classification_data, make_variable

X, Y = make_classification_data(40, 3)
INTERVALS = jusvm.Linear(X - 0.2, X + 0.3)


@pytest.mark.parametrize("kind", ["linear", "normal", "custom", "mixed"])
def test_affine_layer_matches_exact_inverse_distribution(kind):
    x, inverse = make_variable(kind, X)
    layer = jusvm.nn.Affine(3, 4, key=jax.random.key(0))
    w = np.asarray(layer.weight)
    expected = inverse(1.0) @ np.maximum(w, 0).T + inverse(-1.0) @ np.minimum(w, 0).T
    assert_allclose(layer(x).inverse(jax.nn.sigmoid(1.0)), expected, atol=1e-12)
    assert_allclose(layer(X), X @ w.T)


def test_minibatch_training_converges_to_solver_optimum():
    m = np.linspace(0.7, 1, 40)
    optimum = jusvm.convex_usvm(INTERVALS, Y, C=0.5, alpha=0.9, membership=m)
    layer = jusvm.nn.MarginLoss(3, rows=40, C=0.5, alpha=0.9)
    optimal_layer = eqx.tree_at(lambda layer: layer.model, layer, optimum.model)
    assert optimal_layer(INTERVALS, Y, m) == pytest.approx(float(optimum.objective / 20))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, 1000))

    @jax.jit
    def train_step(layer, state, *batch):
        updates, state = optimizer.update(jax.grad(lambda layer: layer(*batch))(layer), state)
        return optax.apply_updates(layer, updates), state

    state = optimizer.init(layer)
    for rows in np.random.default_rng(0).integers(0, 40, (1000, 16)):
        layer, state = train_step(layer, state, INTERVALS[rows], Y[rows], m[rows])
    assert layer(INTERVALS, Y, m) == pytest.approx(float(optimum.objective / 20), 5e-3)


def test_svm_head_fits_one_vs_rest_and_has_parameter_gradients():
    targets, head = np.eye(3)[X.argmax(1)], jusvm.nn.SVMHead(gamma=0.5)
    expected = jusvm.bfsvm(X, targets[:, 2], kernel=jusvm.kernels.RBF(0.5), smoothing=0.1)
    scores, pullback = jax.vjp(eqx.filter_jit(lambda head: head(X, targets, X[:7])), head)
    assert_allclose(scores[:, 2], expected.model.decision(X[:7]), atol=1e-7)
    (gradient,) = pullback(2 * targets[:7] - 1)
    assert gradient.log_C > 0 and gradient.log_gamma != 0


def test_linear_svm_head_matches_convex_usvm():
    expected = jusvm.convex_usvm(INTERVALS, Y, alpha=0.9).model.decision(X)
    assert_allclose(jusvm.nn.SVMHead(smoothing=0)(INTERVALS, Y > 0, X), expected, atol=1e-5)


def test_svm_head_returns_nan_for_invalid_input_without_throw():
    head = jusvm.nn.SVMHead(gamma=0.5)
    score = jax.jit(lambda membership: head(X, membership, X[:7], throw=False))
    assert np.isfinite(score(1.0 * (Y > 0))).all() and np.isnan(score(2 * Y)).all()
