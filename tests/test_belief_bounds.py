"""Both bounds on a kernel model's belief, against brute force in NumPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import minimum_filter
from scipy.special import logit
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.svm import SVC

import jusvm
from jusvm import kernels
from jusvm._beliefs import minorants
from jusvm._beliefs.bounds import bisect_certified_belief, search_belief_upper_bound
from jusvm._beliefs.expansion import Expansion
from jusvm._core.placement import Placement, use_placement

from .helpers import cast_to_float32, make_variable

KERNELS = {"rbf": (kernels.RBF, rbf_kernel), "laplacian": (kernels.Laplacian, laplacian_kernel)}
GRID_STEPS = 100


@jax.jit
def compute_bounds(model, x):
    """Return both bounds on the belief in the predicted class."""
    arguments = model.kernel, model.x, model.coef, model.b, x, jnp.sign(model.decision(x))
    return bisect_certified_belief(*arguments, True), search_belief_upper_bound(*arguments)


def fit_model(name, feature_count, C=10.0):
    """Return an imbalanced model with a gamma for each feature, and its score in NumPy."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, feature_count)).astype(np.float32).astype(float)
    y = np.sin(2 * x[:, 0]) + x[:, 1] ** 2 + 0.3 * rng.normal(size=200) > 1.3
    gamma = np.geomspace(2, 0.5, feature_count)[None] / feature_count
    kernel, reference = KERNELS[name]
    scale = gamma**0.5 if name == "rbf" else gamma

    def compute_matrix(points):
        return reference(points * scale, x * scale, 1)

    svc, coef = SVC(C=C, kernel="precomputed").fit(compute_matrix(x), y), np.zeros(200)
    coef[svc.support_] = svc.dual_coef_[0]
    model = jusvm.KernelModel(kernel(gamma[0]), x, coef, np.asarray(svc.intercept_[0]))
    return model, lambda points: compute_matrix(points) @ coef + model.b


def compute_grid_beliefs(compute_score, quantiles):
    """Return the highest flip-free level on a planar grid: of any box, and of the inner box."""
    points = np.stack(np.meshgrid(*quantiles.T), -1).reshape(-1, 2)
    score = compute_score(points).reshape(GRID_STEPS + 1, -1)
    middle = GRID_STEPS // 2
    is_kept = score * score[middle, middle] > 0
    levels = range(middle, GRID_STEPS + 1)
    any_box = [k for k in levels if minimum_filter(is_kept, k + 1, mode="constant").any()]
    inner = [k for k in levels if is_kept[(slice(GRID_STEPS - k, k + 1),) * 2].all()]
    return max(any_box, default=middle) / GRID_STEPS, max(inner) / GRID_STEPS


@pytest.mark.parametrize(
    ("name", "kind", "dtype", "C"),
    [
        ("rbf", "mixed", np.float64, 10.0),
        ("rbf", "linear", np.float32, 300.0),
        ("laplacian", "normal", np.float32, 10.0),
    ],
)
def test_bounds_match_exhaustive_search_over_quantile_grid(name, kind, dtype, C):
    model, compute_score = fit_model(name, 2, C)
    x, inverse = make_variable(kind, np.random.default_rng(1).normal(size=(50, 2)), width=0.7)
    arguments = cast_to_float32((model, x)) if dtype == np.float32 else (model, x)
    lower, upper = map(np.asarray, compute_bounds(*arguments))
    assert lower.dtype == upper.dtype == dtype
    levels = np.linspace(0, 1, GRID_STEPS + 1).clip(1e-7, 1 - 1e-7)
    quantiles = np.stack([inverse(z) for z in logit(levels)], 1)
    belief, inner = np.transpose([compute_grid_beliefs(compute_score, q) for q in quantiles])
    assert ((belief > 0.55) & (belief < 0.95)).sum() >= 10
    # A box off the grid can be wider by less than a step at each end.
    assert (lower <= belief + 2 / GRID_STEPS).all() and (lower <= upper).all()
    assert np.mean(belief - lower) < 0.03
    assert (upper >= inner - 1 / GRID_STEPS).all() and np.mean(upper - inner) < 0.015


def test_bounds_of_monotone_score_match_closed_form_on_accelerator_path():
    """Between its two rows, this model has the sign of x₀ + x₁."""
    rows = np.array([[3.0, 3.0], [-3.0, -3.0]])
    model = jusvm.KernelModel(kernels.RBF(0.05), rows, np.array([1.0, -1.0]), np.zeros(()))
    centre = np.linspace(-0.6, 0.6, 8)[:, None] + np.array([[0.5, -0.5]])
    x = jusvm.Linear(centre - 0.5, centre + 0.5)
    with use_placement(Placement("gpu", ())):
        lower, upper = compute_bounds(model, x)
    expected = np.minimum(0.5 + abs(centre.sum(1)) / 2, 1)
    assert (lower < expected).all() and (upper >= expected).all()
    assert_allclose(upper, expected, atol=2e-4)
    assert_allclose(lower, expected, atol=0.015)


@pytest.mark.parametrize(("name", "feature_count"), [("rbf", 4), ("rbf", 70), ("laplacian", 4)])
def test_minorants_hold_at_sampled_points_in_float32(name, feature_count):
    model, compute_score = fit_model(name, feature_count)
    rng, count = np.random.default_rng(2), 60
    centre = rng.normal(size=(count, feature_count))
    radius = np.geomspace(1e-6, 2, count)[:, None] * rng.uniform(size=centre.shape)
    centre, radius, side = cast_to_float32((centre, radius, np.resize([1, -1], count)))

    @jax.jit
    def compute_minorants(model):
        expansion = Expansion.from_rows(model.kernel, model.x, model.coef, model.b)
        bound = functools.partial(minorants.compute_minorant, expansion)
        return jax.vmap(bound)(centre, radius, side)

    results = jax.device_get(compute_minorants(cast_to_float32(model)))
    for index, (value, slope, termwise_bound, _) in enumerate(zip(*results, strict=True)):
        t = np.r_[rng.uniform(-3, 3, (300, feature_count)).clip(-1, 1), [-np.sign(slope)]]
        step = radius[index] * t
        score = side[index] * compute_score(centre[index] + step)
        factor = np.exp(step**2 @ model.kernel.gamma) if name == "rbf" else 1
        gap = factor * score - value - t @ slope
        assert gap.min() > 0 and score.min() > termwise_bound
        assert radius[index].max() > 1e-4 or gap.max() < 0.01
