"""The default scorer, small queries and the Laplacian kernel, against independent references."""

import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import jusvm
from jusvm._estimators.logistic import fit_logistic
from jusvm.estimators import FSVC


@pytest.mark.parametrize("class_count", [2, 4])
def test_default_scorer_is_logistic_regression(class_count):
    rng = np.random.default_rng(class_count)
    labels = np.minimum(rng.geometric(0.6, 200), class_count) - 1
    x = (rng.normal(size=(200, 4)) + labels[:, None]) * [1, 1e4, 1e-3, 0] + [0, 0, 0, 1e9 / 3]
    weight, masks = rng.lognormal(size=200), rng.random((3, 200)) < 0.8
    logits = fit_logistic(x, labels, weight, masks, tol=1e-8)
    scaled = StandardScaler().fit_transform(x[:, :3], sample_weight=weight)
    for mask, actual in zip(masks, logits, strict=True):
        peer = LogisticRegression(tol=1e-10).fit(scaled[mask], labels[mask], weight[mask])
        np.testing.assert_allclose(softmax(actual, 1), peer.predict_proba(scaled[~mask]), atol=1e-4)


def test_default_scorer_ignores_the_labels_of_the_rows_that_it_scores():
    rng = np.random.default_rng(0)
    x, labels, weight = rng.normal(size=(100, 5)), rng.integers(3, size=100), np.ones(100)
    masks = np.arange(100) % 5 != np.arange(5)[:, None]
    changed = np.where(masks[0], labels, (labels + 1) % 3)
    before, after = (fit_logistic(x, y, weight, masks) for y in (labels, changed))
    np.testing.assert_array_equal(before[0], after[0])
    assert abs(before[1] - after[1]).max() > 0.1


def test_few_query_rows_match_svc_and_are_validated():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(90, 3)), np.arange(90) % 3
    estimator, peer = FSVC(rule="crisp").fit(x, y), SVC(tol=1e-8).fit(x, y)
    for row_count in (1, 256, 257):
        query = rng.normal(size=(row_count, 3))
        expected = peer.decision_function(query)
        np.testing.assert_allclose(estimator.decision_function(query), expected, atol=1e-4)
    for query, message in [(x[:1] * np.nan, "NaN"), (x[:1, :2], "3 features"), (x[:0], "0 sample")]:
        with pytest.raises(ValueError, match=message):
            estimator.predict(query)


@pytest.mark.parametrize("feature_count", [1, 35])
def test_laplacian_in_groups_of_features(feature_count):
    rng = np.random.default_rng(0)
    a, gamma = rng.normal(size=(9, feature_count)), rng.uniform(0, 0.1, feature_count)
    kernel = jusvm.kernels.Laplacian(gamma)
    expected = laplacian_kernel(a * gamma, a[:4] * gamma, gamma=1)
    np.testing.assert_allclose(kernel(a, a[:4]), expected, atol=1e-12)
    gradient = jax.grad(lambda left: kernel(left, a[:4]).sum())(a)
    signs = np.sign(a[:, None] - a[None, :4])
    np.testing.assert_allclose(gradient, -(expected[..., None] * signs).sum(1) * gamma, atol=1e-12)
