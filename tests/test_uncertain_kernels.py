"""ExpectedRBF and WidthRBF against numerical integration, LIBSVM and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import jusvm
from jusvm._core.placement import get_placement, use_placement
from jusvm._kernels.gram import make_gram_operator, wrap_rows
from jusvm._variables.moments import compute_moments
from jusvm.kernels import RBF, ExpectedRBF, WidthRBF

from .helpers import cast_to_float32, make_variable

RNG = np.random.default_rng(0)
# Imbalanced classes and unscaled features, with a fifth of the cells at zero width.
SCALE = np.array([1.0, 30.0, 0.1])
LABELS = (np.arange(60) % 6) // 2 * (np.arange(60) % 5 > 0)
Y = np.where(LABELS == 2, 1.0, -1.0)
MEAN = (RNG.normal(size=(60, 3)) + LABELS[:, None]) * SCALE
DEVIATION = RNG.lognormal(-1, 1, (60, 3)) * (RNG.random((60, 3)) > 0.2) * SCALE
MEMBERSHIP = expit(2 * Y + RNG.normal(size=60))
GAMMA = 0.3 / SCALE**2
KERNELS = {"expected": ExpectedRBF(GAMMA), "width": WidthRBF(GAMMA, 0.01)}
each_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


def make_intervals(mean, deviation):
    return jusvm.Linear(mean - 3**0.5 * deviation, mean + 3**0.5 * deviation)


X = make_intervals(MEAN, DEVIATION)


def compute_reference_matrix(kernel, mean=MEAN, deviation=DEVIATION):
    """For ExpectedRBF, integrate RBF over Gaussian noise by the trapezoidal rule."""
    if isinstance(kernel, WidthRBF):
        scaled = np.c_[mean * np.sqrt(kernel.gamma), deviation * np.sqrt(kernel.width_gamma)]
        return rbf_kernel(scaled, gamma=1.0)
    z, step = np.linspace(-9, 9, 721, retstep=True)
    difference, spread = mean[:, None] - mean, np.hypot(deviation[:, None], deviation)
    integrand = (np.exp(-kernel.gamma * (difference + t * spread) ** 2 - t**2 / 2) for t in z)
    matrix = (sum(integrand) * step / np.sqrt(2 * np.pi)).prod(2)
    norm = np.sqrt(np.diag(matrix))
    return matrix / norm / norm[:, None]


def compute_libsvm_scores(matrix, positive_cost, negative_cost):
    rows, cost = np.tile(np.arange(len(matrix)), 2), np.r_[positive_cost, negative_cost]
    rows, labels = rows[cost > 0], np.repeat([1, -1], len(matrix))[cost > 0]
    svc = SVC(kernel="precomputed", tol=1e-9).fit(matrix[rows][:, rows], labels, cost[cost > 0])
    return svc.decision_function(matrix[:, rows])


def test_moments_of_every_kind_match_numerical_integration():
    x, inverse = make_variable("mixed", RNG.normal(size=(5, 7)))
    z = np.linspace(-25, 25, 2001)
    values, weight = np.stack([inverse(t) for t in z]), expit(z) * expit(-z)
    mean = np.average(values, 0, weight)
    deviation = np.sqrt(np.average((values - mean) ** 2, 0, weight))
    actual_mean, actual_deviation = compute_moments(x)
    # The rule ignores the corners of the empirical variable in column 3.
    tolerance = np.where(np.arange(7) == 3, 0.05, 0.005) * deviation + 1e-12
    assert (abs(actual_mean - mean) <= tolerance).all()
    assert (abs(actual_deviation - deviation) <= tolerance).all()
    assert_allclose(compute_moments(X), (MEAN, DEVIATION), rtol=1e-12)


def test_moments_survive_heavy_tails_and_large_offsets():
    assert np.isfinite(compute_moments(jusvm.LogNormal(0.0, 5.0))).all()
    narrow = cast_to_float32(jusvm.Normal(1e4, 1e-4))
    assert_allclose(compute_moments(narrow), (1e4, 1e-4), rtol=1e-3)
    with jax.enable_x64(False):
        actual = KERNELS["expected"](X + 1.7e9, X + 1.7e9)
    assert_allclose(actual, KERNELS["expected"](X, X), atol=1e-5)


@each_kernel
def test_matrix_matches_reference_and_equals_rbf_at_zero_width(kernel):
    expected = compute_reference_matrix(kernel)
    assert_allclose(kernel(X, X), expected, atol=1e-10)
    rows = kernel.encode_rows(X)
    assert_allclose(
        jax.jit(jax.vmap(kernel.between))(rows, rows[::-1]), expected[:, ::-1].diagonal()
    )
    points = jusvm.Linear(MEAN, MEAN)
    assert_allclose(kernel(points, MEAN), rbf_kernel(MEAN * GAMMA**0.5, gamma=1.0), atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_expected_rbf_does_not_overflow_with_hundreds_of_wide_features(dtype):
    mean, deviation = RNG.normal(size=(6, 301)), RNG.uniform(900, 1100, (6, 301))
    deviation[0] = 0
    variance = 1 + 4 * deviation**2
    t = (variance[:, None] + variance) / 2
    terms = np.log(variance[:, None] * variance / t**2) / 4 - (mean[:, None] - mean) ** 2 / t

    x = make_intervals(mean.astype(dtype), deviation.astype(dtype))
    compute_matrix = jax.jit(lambda gamma: ExpectedRBF(gamma)(x, x))
    matrix, tangent = jax.jvp(compute_matrix, (dtype(1),), (dtype(1),))
    assert matrix.dtype == dtype and 0.1 < matrix[1, 2] < 0.9
    assert_allclose(matrix, np.exp(terms.sum(2)), atol=1e3 * np.finfo(dtype).eps)
    assert np.isfinite(tangent).all() and tangent.any()


@each_kernel
def test_fits_match_libsvm_and_survive_saving(kernel, tmp_path):
    matrix = compute_reference_matrix(kernel)
    model = jusvm.bfsvm(X, MEMBERSHIP, C=3.0, kernel=kernel).model
    expected = compute_libsvm_scores(matrix, 3 * MEMBERSHIP, 3 * (1 - MEMBERSHIP))
    jusvm.save(tmp_path / "model", model)
    assert_allclose(jusvm.load(tmp_path / "model").decision(X), expected, atol=1e-5)
    model = jusvm.fsvm(X, Y, MEMBERSHIP, C=3.0, kernel=kernel).model
    expected = compute_libsvm_scores(matrix, 3 * MEMBERSHIP * (Y > 0), 3 * MEMBERSHIP * (Y < 0))
    assert_allclose(model.decision(X), expected, atol=1e-5)


@each_kernel
def test_fit_on_plain_rows_is_rbf_and_scores_uncertain_rows(kernel):
    model = jusvm.bfsvm(MEAN, MEMBERSHIP, kernel=kernel).model
    assert_array_equal(model.coef, jusvm.bfsvm(MEAN, MEMBERSHIP, kernel=RBF(GAMMA)).model.coef)
    assert_allclose(model.decision(X), kernel(X, MEAN) @ model.coef + model.b, atol=1e-10)


@each_kernel
def test_accelerator_operator_matches_reference(kernel):
    coef, index = RNG.normal(size=(2, 60)), np.arange(0, 60, 3)

    def multiply(gram):
        sparse = gram.sparse_matvec(index, coef[0, index])
        return gram.batch_matvec(jnp.asarray(coef)), sparse, gram.compute_diagonal()

    def make_and_multiply(x):
        gram = wrap_rows(kernel, kernel.encode_rows(x), jnp.ones(60, bool))
        return gram.specialize(multiply)

    with use_placement(get_placement()._replace(platform="gpu")):
        products, sparse, diagonal = jax.jit(make_and_multiply)(X)
    matrix = compute_reference_matrix(kernel)
    assert_allclose(products, coef @ matrix, atol=1e-9)
    assert_allclose(sparse, matrix[:, index] @ coef[0, index], atol=1e-9)
    assert_allclose(diagonal, 1)


@each_kernel
def test_folds_share_one_matrix_under_vmap(kernel):
    def make_matrix(x, row_mask):
        return make_gram_operator(kernel, kernel.encode_rows(x), row_mask).compute_matrix()

    # out_axes=None raises for a result that depends on the batch.
    shared = jax.vmap(make_matrix, (None, 0), out_axes=None)
    assert jax.eval_shape(shared, X, RNG.random((5, 60)) < 0.8).shape == (60, 60)


@each_kernel
def test_gradient_matches_finite_differences(kernel):
    def compute_loss(parameters):
        mean, deviation, kernel, C, membership = parameters
        x = make_intervals(mean, deviation)
        solution = jusvm.bfsvm(x, membership, C=C, kernel=kernel)
        # WidthRBF runs RBF's code, so it is spared the compilation of the linear solve.
        if isinstance(kernel, WidthRBF):
            return solution.objective
        return (solution.model.decision(x) * Y).sum()

    parameters = MEAN, DEVIATION, kernel, np.array(3.0), MEMBERSHIP
    gradient = jax.tree.leaves(jax.jit(jax.grad(compute_loss))(parameters))
    leaves, structure = jax.tree.flatten(parameters)
    for index, leaf in enumerate(leaves):
        # The differences are one-sided, so that they also widen the cells of zero width.
        direction = RNG.random(leaf.shape) * abs(leaf).mean(0 if leaf.ndim == 2 else ())
        moved = ([*leaves[:index], leaf + h * direction, *leaves[index + 1 :]] for h in (0, 1e-6))
        start, end = (compute_loss(jax.tree.unflatten(structure, point)) for point in moved)
        assert_allclose((gradient[index] * direction).sum(), (end - start) / 1e-6, rtol=1e-3)


def test_sweep_over_both_gammas_matches_libsvm():
    gammas, width_gammas = np.outer([0.3, 1], GAMMA), [0.001, 0.1]
    grid = {"kernel.gamma": gammas, "kernel.width_gamma": width_gammas}
    found = jusvm.sweep(jusvm.bfsvm, X, MEMBERSHIP, kernel=KERNELS["width"], grid=grid, folds=None)
    for i, j in np.ndindex(2, 2):
        matrix = compute_reference_matrix(WidthRBF(gammas[i], width_gammas[j]))
        scores = matrix @ found.solutions.dual_coef[i, j] + found.solutions.model.b[i, j]
        assert_allclose(
            scores, compute_libsvm_scores(matrix, MEMBERSHIP, 1 - MEMBERSHIP), atol=1e-5
        )


def test_standardized_multiclass_matches_libsvm():
    fit, kernel = jusvm.standardized(jusvm.multiclass(jusvm.bfsvm)), ExpectedRBF(0.4)
    model = fit(X, np.eye(3)[LABELS], kernel=kernel).model
    scale = np.sqrt(MEAN.var(0) + (DEVIATION**2).mean(0))
    matrix = compute_reference_matrix(kernel, MEAN / scale, DEVIATION / scale)
    expected = SVC(kernel="precomputed", tol=1e-9).fit(matrix, LABELS).decision_function(matrix)
    assert_allclose(model.decision(X), expected, atol=1e-5)
    with pytest.raises(TypeError, match=r"predict_proba of .*AutoSVC"):
        model.predict(X, alpha=0.9)


@each_kernel
def test_belief_and_kernel_usvm_are_refused(kernel):
    model = jusvm.KernelModel(kernel, kernel.encode_rows(X), Y, np.float64(0))
    with pytest.raises(TypeError, match=r"predict_proba of .*AutoSVC"):
        model.belief(X)
    with pytest.raises(TypeError, match=type(kernel).__name__):
        jusvm.kernel_usvm(X, Y, kernel=kernel)
    with pytest.raises(ValueError, match=r"shape \(rows, 3\)"):
        model.decision(np.ones((2, 6)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: WidthRBF(1.0, -1.0), "width_gamma must be positive"),
        (
            lambda: jusvm.fsvm(X, Y, Y > 0, kernel=WidthRBF(1.0, [1, 2])),
            "width_gamma .* 3 features",
        ),
        (lambda: jusvm.fsvm(X, Y, Y > 0, kernel=ExpectedRBF(np.ones(6))), "gamma .* 3 features"),
        (lambda: ExpectedRBF()(X[:, :2], X), r"a must have shape \(rows, 3\)"),
    ],
)
def test_invalid_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
