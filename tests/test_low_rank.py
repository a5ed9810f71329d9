"""Approximate kernel fits, against LIBSVM on the Nyström kernel of the same landmarks."""

import jax
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import jusvm
from experiments.peers import duplicate_rows_by_label
from jusvm.estimators import BFSVC
from jusvm.kernels import RBF, ExpectedRBF, Precomputed, Sigmoid

ROW_COUNT, RANK, GAMMA = 120, 16, 0.4
OPTIONS = {"kernel": RBF(GAMMA), "rank": RANK, "tol": 1e-10}


def make_data(seed, positive_fraction=0.4):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROW_COUNT, 3)) + np.array([1000, 0, 0])
    signal = x[:, 1] * x[:, 2] + rng.normal(0, 0.3, ROW_COUNT)
    is_positive = signal > np.quantile(signal, 1 - positive_fraction)
    membership = abs(is_positive - rng.uniform(0, 0.3, ROW_COUNT) * (rng.random(ROW_COUNT) < 0.3))
    return x, membership, rng.lognormal(size=ROW_COUNT) * (rng.random(ROW_COUNT) > 0.1)


def compute_reference_scores(matrix, landmarks, positive_cost, negative_cost):
    columns = matrix[:, landmarks]
    nystrom = columns @ np.linalg.solve(columns[landmarks], columns.T)
    rows, labels, cost = duplicate_rows_by_label(
        np.arange(len(matrix)), positive_cost, negative_cost
    )
    svc = SVC(kernel="precomputed", tol=1e-8).fit(nystrom[rows][:, rows], labels, cost)
    return svc.decision_function(nystrom[:, rows])


@pytest.mark.parametrize(("seed", "positive_fraction"), [(0, 0.5), (1, 0.3), (2, 0.1), (3, 0.04)])
def test_fit_matches_libsvm_on_landmarks_of_both_classes(seed, positive_fraction):
    x, m, weight = make_data(seed, positive_fraction)
    model = jusvm.bfsvm(x, m, C=5.0, weight=weight, **OPTIONS).model
    landmarks = np.flatnonzero(model.coef)
    assert len(landmarks) == RANK and weight[landmarks].all()
    assert 3 <= (m[landmarks] > 0.5).sum() <= RANK - 3
    matrix = rbf_kernel(x - x.mean(0), gamma=GAMMA)
    expected = compute_reference_scores(matrix, landmarks, 5 * weight * m, 5 * weight * (1 - m))
    np.testing.assert_allclose(model.decision(x), expected, atol=2e-3)


def test_rank_above_weighted_row_count_gives_exact_fit_despite_duplicates():
    x, m, weight = make_data(0)
    x[:20], weight[RANK - 4 :] = x[np.arange(20) % 9], 0
    actual = jusvm.bfsvm(x, m, weight=weight, **OPTIONS).model.decision(x)
    matrix = rbf_kernel(x - x.mean(0), gamma=GAMMA)
    expected = compute_reference_scores(matrix, np.arange(9), weight * m, weight * (1 - m))
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_float32_fit_converges_on_nearly_flat_kernel():
    x, m, _ = make_data(1)
    x = (x - x.mean(0)).astype(np.float32)
    options = {"kernel": RBF(0.01), "C": 100.0, "rank": 1000}
    solution = jax.jit(lambda x: jusvm.bfsvm(x, m, throw=False, **options))(x)
    expected = compute_reference_scores(
        rbf_kernel(x.astype(float), gamma=0.01) + 1e-10 * np.eye(ROW_COUNT),
        np.arange(ROW_COUNT),
        100 * m,
        100 * (1 - m),
    )
    assert solution.status == jusvm.Status.converged
    assert np.corrcoef(solution.model.decision(x), expected)[0, 1] > 0.98


def test_uncertain_rows_and_gradient():
    x, m, _ = make_data(2)
    rows = jusvm.Normal(x, np.random.default_rng(0).uniform(0, 0.5, x.shape))

    def compute_scores(gamma):
        options = OPTIONS | {"kernel": ExpectedRBF(gamma)}
        model = jusvm.bfsvm(rows, m, **options).model
        return model.decision(rows), model.coef

    (scores, coef), (tangent, _) = jax.jvp(compute_scores, (GAMMA,), (1.0,))
    matrix = np.asarray(ExpectedRBF(GAMMA)(rows, rows))
    expected = compute_reference_scores(matrix, np.flatnonzero(coef), m, 1 - m)
    np.testing.assert_allclose(scores, expected, atol=2e-3)
    above, below = (compute_scores(GAMMA + step)[0] for step in (1e-5, -1e-5))
    np.testing.assert_allclose(tangent, (above - below) / 2e-5, atol=2e-3)


def test_sweep_equals_fits_without_the_held_out_rows():
    x, m, _ = make_data(3)
    folds = np.arange(ROW_COUNT) % 2
    result = jusvm.sweep(jusvm.bfsvm, x, m, grid={"C": [3.0]}, folds=folds, **OPTIONS)
    model = jusvm.bfsvm(x[folds == 1], m[folds == 1], C=3.0, **OPTIONS).model
    expected = model.decision(x[folds == 0])
    np.testing.assert_allclose(result.out_of_fold_scores[folds == 0], expected, atol=1e-6)


def test_kernel_usvm_tends_to_low_rank_svm():
    x, m, _ = make_data(4)
    expected = jusvm.bfsvm(x, m > 0.5, **OPTIONS).model.decision(x)
    rows, y = jusvm.Linear(x - 1e-7, x + 1e-7), np.sign(m - 0.5)
    actual = jusvm.kernel_usvm(rows, y, centres=RANK, **OPTIONS).model.decision(x)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_estimator_attributes_describe_landmarks(tmp_path):
    x, m, _ = make_data(5)
    jusvm.save(tmp_path / "model.npz", BFSVC(gamma=GAMMA, rank=RANK).fit(x, m > 0.5))
    estimator = jusvm.load(tmp_path / "model.npz")
    assert estimator.rank == estimator.n_support_.sum() == RANK
    expected = rbf_kernel(x, estimator.support_vectors_, GAMMA) @ estimator.dual_coef_[0]
    np.testing.assert_allclose(
        estimator.decision_function(x), expected + estimator.intercept_, atol=1e-6
    )


def test_many_classes_get_landmarks_for_each_pair():
    x, y = make_data(6)[0], np.arange(ROW_COUNT) % 3
    x += 6 * np.eye(3)[y]
    estimator = BFSVC(gamma=0.1, rank=np.int64(RANK)).fit(x, y)
    assert np.count_nonzero(estimator.dual_coef_) == 3 * RANK
    assert estimator.score(x, y) > 0.98


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "rank must be a positive integer; got 0"),
        ({"rank": 0.5}, "rank must be a positive integer; got 0.5"),
        ({"rank": 2, "kernel": Precomputed()}, "got Precomputed"),
        ({"rank": 2, "kernel": Sigmoid()}, "got Sigmoid"),
    ],
)
def test_invalid_rank_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        jusvm.bfsvm(np.eye(3), [0, 1, 1], **options)


def test_numpy_integer_rank_is_static_in_a_batch_of_pairs():
    x, membership = make_data(0)[0], np.eye(3)[np.arange(ROW_COUNT) % 3]
    fit = jusvm.multiclass(jusvm.bfsvm)
    actual, expected = (
        fit(x, membership, kernel=RBF(GAMMA), rank=rank).model.pairs.coef
        for rank in (np.int64(RANK), RANK)
    )
    assert actual.shape == (3, RANK)
    np.testing.assert_array_equal(actual, expected)
