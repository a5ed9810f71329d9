"""The metrics against `Hyperplane.predict`, scikit-learn and plain loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix as reference_matrix

import jusvm
from jusvm.metrics import confusion_matrix, share_decided, share_decided_rightly


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_metrics_match_hyperplane_predict(dtype):
    rng = np.random.default_rng(0)
    # Integer bounds put many beliefs exactly at a level, ties included.
    lo = rng.integers(-10, 2, (300, 1)).astype(dtype)
    x, y = jusvm.Linear(lo, lo + 10), rng.choice([-1, 1], 300)
    model = jusvm.Hyperplane(np.ones(1, dtype), dtype(0))
    belief = model.belief(x)
    for level in (0.5, 0.6, 0.7, 0.8, 0.9):
        predicted = np.asarray(model.predict(x, alpha=level))
        assert share_decided(belief, level) == pytest.approx(np.mean(predicted != 0))
        assert share_decided_rightly(y, belief, level) == pytest.approx(np.mean(predicted == y))
        expected = reference_matrix(y, predicted, labels=[-1, 1, 0])[:2]
        np.testing.assert_array_equal(confusion_matrix(y, belief, level), expected)


@pytest.mark.parametrize("seed", range(5))
def test_weighted_multiclass_metrics_match_reference_loop(seed):
    rng = np.random.default_rng(seed)
    classes, levels = ["c", "a", "b"], [0.5, 0.7, 1.0]
    y, weight = pd.Series(rng.choice(classes, 50)), rng.integers(0, 4, 50)
    belief = rng.integers(0, 11, (50, 3)) / 10
    coverage = share_decided(belief, levels, weight=weight)
    correct_fraction = share_decided_rightly(y, belief, levels, classes=classes, weight=weight)
    for index, level in enumerate(levels):
        predicted = [classes[b.index(max(b))] for b in belief.tolist()]
        predicted = np.where((belief.max(1) >= level) | (level == 0.5), predicted, "?")
        expected = reference_matrix(y, predicted, labels=[*classes, "?"], sample_weight=weight)[:3]
        actual = confusion_matrix(y, belief, level, classes=classes, weight=weight)
        np.testing.assert_array_equal(actual, expected)
        assert coverage[index] == pytest.approx(expected[:, :3].sum() / weight.sum())
        assert correct_fraction[index] == pytest.approx(np.trace(expected) / weight.sum())


def test_jitted_metric_returns_value_or_nan_for_invalid_input():
    score = jax.jit(share_decided_rightly)
    y, belief = jnp.array([-1, 1, 1]), jnp.array([0.0, 0.8, 0.1])
    np.testing.assert_allclose(score(y, belief, jnp.array([0.5, 0.9])), [2 / 3, 1 / 3])
    assert np.isnan(score(y + 1, belief)) and np.isnan(score(y, belief + 1))


def test_metric_works_as_sweep_score():
    rng = np.random.default_rng(0)
    y = np.tile([-1.0, 1.0], 15)
    centre = rng.normal(size=(30, 2)) + 4 * y[:, None]

    def compute_score(model, x, y, weight):
        return share_decided_rightly(y, model.belief(x), 0.9, weight=weight)

    x = jusvm.Linear(centre - 0.1, centre + 0.1)
    result = jusvm.sweep(
        jusvm.convex_usvm, x, y, grid={"C": [1.0]}, score=compute_score, refit=False
    )
    np.testing.assert_allclose(result.scores, 1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": [0, 1]}, "classes=.*row 0"),
        ({"y": ["a", "b"]}, "classes=.*row 0"),
        ({"y": [1]}, "y must have shape"),
        ({"belief": [0.2, np.nan]}, "belief must be in.*row 1"),
        ({"belief": []}, "belief must have shape"),
        ({"level": 90}, "level must be in"),
        ({"classes": [1, 1]}, "2 distinct labels"),
        ({"weight": [0, 0]}, "every weight is 0"),
    ],
)
@pytest.mark.parametrize("metric", [share_decided_rightly, confusion_matrix])
def test_invalid_input_raises_value_error(metric, overrides, message):
    with pytest.raises(ValueError, match=message):
        metric(**{"y": [-1, 1], "belief": [0.2, 0.9], **overrides})
