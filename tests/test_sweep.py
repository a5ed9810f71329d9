import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.model_selection import (
    GridSearchCV,
    PredefinedSplit,
    StratifiedGroupKFold,
    cross_val_predict,
)
from sklearn.svm import SVC

import jusvm
from jusvm import Status
from jusvm._core import chunking
from jusvm._model_selection.folds import assign_folds
from jusvm._model_selection.scorers import make_decision_scorer

from .helpers import assert_hyperplanes_close, make_classification_data
from .saved_models import record

MIDPOINTS, Y = make_classification_data(45, 2)
X = jusvm.Linear(MIDPOINTS - 0.2, MIDPOINTS + 0.2)
FOLD_IDS = np.arange(45) % 3
GRID = {"C": [0.3, 1.0, 10.0], "alpha": [0.6, 0.9]}


def index_tree(tree, *index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def fit_centroids(x, y, weight, scale=1.0, shift=0.0):
    """Take labels of 0 and 1, unlike the library's fits, and compile quickly."""
    order = jax.numpy.argsort(y)  # NumPy rows cannot take this index under a trace.
    w = (weight * (2 * y - 1))[order] @ x[order]
    return jusvm.Solution(jusvm.Hyperplane(scale * w, shift), 0.0, None, np.int32(0), 0)


def count_compilations(caplog):
    return sum("XLA compilation" in entry.message for entry in caplog.records)


@pytest.mark.parametrize("solver", [jusvm.convex_usvm, jusvm.soft_margin_usvm])
@pytest.mark.parametrize("chunk_size", [None, 1, 4])
def test_sweep_matches_single_fits(solver, chunk_size):
    result = jusvm.sweep(solver, X, Y, grid=GRID, folds=FOLD_IDS, chunk_size=chunk_size)
    assert result.scores.shape == (3, 2, 3)
    for i, j, fold in np.ndindex(3, 2, 3):
        train, test = fold != FOLD_IDS, fold == FOLD_IDS
        expected = solver(X[train], Y[train], C=GRID["C"][i], alpha=GRID["alpha"][j]).model
        assert_hyperplanes_close(index_tree(result.solutions.model, i, j, fold), expected)
        assert_allclose(result.scores[i, j, fold], np.mean(expected.predict(X[test]) == Y[test]))
    i, j = np.unravel_index(result.scores.mean(-1).argmax(), (3, 2))
    assert result.best_params == {"C": GRID["C"][i], "alpha": GRID["alpha"][j]}
    assert_hyperplanes_close(result.best.model, solver(X, Y, **result.best_params).model)


@pytest.mark.parametrize("solver", [jusvm.convex_usvm, jusvm.soft_margin_usvm])
def test_sweep_does_not_leak_test_rows_into_training(solver):
    midpoint, y = MIDPOINTS.copy(), Y.copy()
    midpoint[0], y[0] = 1e6, -y[0]
    before, after = (
        jusvm.sweep(
            jusvm.standardized(solver), *data, grid=GRID, folds=FOLD_IDS, refit=False
        ).solutions
        for data in ((X, Y), (jusvm.Linear(midpoint - 0.2, midpoint + 0.2), y))
    )
    for a, b in zip(jax.tree.leaves(before.model), jax.tree.leaves(after.model), strict=True):
        assert_array_equal(a[:, :, 0], b[:, :, 0])
        assert not np.allclose(a[:, :, 1], b[:, :, 1])


def test_failed_fits_have_nan_score_and_are_not_selected():
    def fit(x, y, weight, C):
        return jusvm.soft_margin_usvm(x, y, weight=weight, C=C)

    result = jusvm.sweep(fit, X, Y, grid={"C": [0.001, -1, 1]}, score=lambda *_: 1.0)
    assert_array_equal(result.solutions.status[:, 0], [Status.unbounded, Status.invalid_input, 0])
    assert np.isnan(result.scores[:2]).all()
    assert result.best_params == {"C": 1}
    assert np.isnan(result.held_out_decisions[:2]).all()
    assert np.isfinite(result.out_of_fold_scores).all()
    assert_array_equal(result.to_frame()["failed_fit_count"], [5, 5, 0])
    assert_array_equal(result.to_frame()["rank_test_score"], [2, 2, 1])
    with pytest.raises(jusvm.SolveError, match="Raise C"):
        jusvm.sweep(fit, X, Y, grid={"C": [0.001]})


def test_degenerate_fits_rank_last():
    wide_intervals = jusvm.Linear(MIDPOINTS - 5, MIDPOINTS + 5)
    result = jusvm.sweep(
        jusvm.convex_usvm,
        wide_intervals,
        Y,
        grid={"alpha": [0.99, 0.5]},
        score=lambda model, *_: -abs(model.w).sum(),
    )
    assert (result.solutions.status[0] == Status.degenerate).all()
    assert result.best_params == {"alpha": 0.5}
    assert_array_equal(result.to_frame()["rank_test_score"], [2, 1])
    assert_array_equal(result.to_frame()["degenerate_fit_count"], [5, 0])


def test_folds_are_stratified_and_determined_by_key():
    y = np.where(np.arange(45) < 10, 1.0, -1.0)

    def sum_over_test_rows(values, **options):
        def compute_score(model, x, y, weight):
            return weight @ values

        return jusvm.sweep(
            fit_centroids, MIDPOINTS, y > 0, grid={}, score=compute_score, refit=False, **options
        ).scores

    assert_array_equal(sum_over_test_rows(y > 0), 2)
    assert_array_equal(sum_over_test_rows(y < 0), 7)
    rows = np.arange(45.0)
    assert_array_equal(sum_over_test_rows(rows), sum_over_test_rows(rows))
    assert (sum_over_test_rows(rows) != sum_over_test_rows(rows, key=jax.random.key(1))).any()


def test_sweep_supports_fold_masks_weights_and_no_folds():
    weight, train = np.resize([1.0, 2.0, 0.0], 45), np.arange(45) < 30
    result = jusvm.sweep(
        jusvm.convex_usvm, X, Y, grid={"C": [1]}, folds=(train, ~train), weight=weight
    )
    expected = jusvm.convex_usvm(X, Y, weight=weight * train).model
    assert_allclose(
        result.scores, [[np.average(expected.predict(X) == Y, weights=weight * ~train)]]
    )
    result = jusvm.sweep(jusvm.convex_usvm, X, Y, grid={"weight": [weight, train]}, folds=None)
    assert result.scores is result.best is result.out_of_fold_scores is None
    assert_array_equal(result.to_frame(), [[0, 0, 0], [1, 0, 0]])
    assert_hyperplanes_close(
        index_tree(result.solutions.model, 1), jusvm.convex_usvm(X, Y, weight=train).model
    )


def test_sweep_traces_once_and_sizes_chunks_by_free_memory(monkeypatch):
    traces, chunk_sizes, lower = [], [], chunking._run_chunk.lower

    def fit(x, y, **options):
        traces.append(1)
        return jusvm.convex_usvm(x, y, **options)

    class Spy:
        def lower(self, *arguments):
            chunk_sizes.append(arguments[-1][0].size)
            return lower(*arguments)

    monkeypatch.setattr(chunking, "_run_chunk", Spy())
    unconstrained_result = jusvm.sweep(fit, X, Y, grid=GRID, refit=False)
    monkeypatch.setattr(chunking, "get_free_memory", lambda: 30_000)
    low_memory_result = jusvm.sweep(fit, X, Y, grid=GRID, refit=False)
    assert len(traces) == 1
    assert chunk_sizes[0] > chunk_sizes[1] == 1
    assert_allclose(low_memory_result.scores, unconstrained_result.scores)


@pytest.mark.parametrize("class_count", [2, 4])
def test_decision_scorers_match_scikit_learn(class_count):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        labels = rng.permutation(np.r_[np.arange(20) % class_count, np.zeros(40, int)])
        weight, cost = rng.integers(0, 4, 60) * rng.random(60), rng.random((class_count,) * 2)
        # Integer decisions have many ties.
        decisions = rng.integers(-2, 3, (60, class_count)) + np.eye(class_count)[labels]
        truth, predicted = np.eye(class_count)[labels], decisions.argmax(1)
        if class_count == 2:
            truth, decisions = labels, decisions[:, 1] - decisions[:, 0]
        for score, expected in [
            ("accuracy", metrics.accuracy_score(labels, predicted, sample_weight=weight)),
            (
                "balanced_accuracy",
                metrics.balanced_accuracy_score(labels, predicted, sample_weight=weight),
            ),
            ("roc_auc", metrics.roc_auc_score(truth, decisions, sample_weight=weight)),
            (cost, -np.average(cost[labels, predicted], weights=weight)),
        ]:
            actual = make_decision_scorer(score, class_count)(labels, decisions, weight)
            assert actual == pytest.approx(expected)


@pytest.mark.parametrize("class_count", [2, 3])
def test_padded_kernel_sweep_matches_grid_search_and_compiles_once(class_count, caplog):
    rng = np.random.default_rng(0)
    labels = np.arange(96) % 5 % class_count
    x = rng.normal(size=(96, 2)) + labels[:, None]
    fit, y = jusvm.bfsvm, labels
    if class_count > 2:
        fit, y = jusvm.multiclass(fit), np.eye(class_count)[labels]
    names = ["balanced_accuracy", "accuracy", *(["roc_auc"] if class_count == 2 else [])]
    grid = {"kernel.gamma": [0.2, 3.0], "C": [0.5, 3.0, 20.0]}

    def run_sweep(row_count, **options):
        weight = np.arange(96) < row_count
        options |= {"kernel": jusvm.kernels.RBF(), "tol": 1e-9, "refit": False}
        return jusvm.sweep(fit, x, y, grid=grid, weight=weight, **options)

    fold_ids = np.arange(96) % 3
    with jax.log_compiles():
        run_sweep(96, folds=3, groups=np.arange(96) // 7, score=1 - np.eye(class_count))
        assert count_compilations(caplog) > 0
        caplog.clear()
        result = run_sweep(80, folds=fold_ids, score=names)
        assert count_compilations(caplog) == 0

    svc, split = SVC(tol=1e-9, break_ties=True), PredefinedSplit(fold_ids[:80])
    points = [{"gamma": [gamma], "C": grid["C"]} for gamma in grid["kernel.gamma"]]
    search = GridSearchCV(svc, points, scoring=names, refit=names[0], cv=split)
    expected, frame = search.fit(x[:80], labels[:80]).cv_results_, result.to_frame()
    frame = frame.rename(columns={"param_kernel.gamma": "param_gamma"})
    for column in frame.columns.drop(["failed_fit_count", "degenerate_fit_count"]):
        assert_allclose(frame[column], expected[column], atol=1e-12, err_msg=column)
    assert list(result.best_params.values()) == [search.best_params_[k] for k in ("gamma", "C")]
    options = {"cv": split, "method": "decision_function"}
    for actual, estimator in [
        (result.out_of_fold_scores, search.best_estimator_),
        (result.held_out_decisions[1, 2], svc.set_params(gamma=3.0, C=20.0)),
    ]:
        decisions = cross_val_predict(estimator, x[:80], labels[:80], **options)
        assert_allclose(actual[:80], decisions, atol=1e-4)
        assert np.isnan(actual[80:]).all()


def test_refit_names_the_selecting_score_and_result_round_trips(tmp_path):
    score = {"norm": lambda model, *_: -abs(model.w).sum(), "gain": [[0, -1], [-1, 0]]}
    score |= {"slope": lambda model, *_: abs(model.w).sum()}
    grid = {"scale": [1.0, 10.0, 3.0]}
    result = jusvm.sweep(fit_centroids, MIDPOINTS, Y > 0, grid=grid, score=score, refit="slope")
    assert_allclose(result.scores, abs(result.solutions.model.w).sum(-1))
    assert result.best_params == {"scale": 10}
    frame = result.to_frame()
    assert_array_equal(frame[["rank_test_norm", "rank_test_slope"]].T, [[1, 3, 2], [3, 1, 2]])
    jusvm.save(tmp_path / "sweep", result)
    loaded = jusvm.load(tmp_path / "sweep")
    assert loaded.to_frame().equals(frame)
    assert_array_equal(loaded.out_of_fold_scores, result.out_of_fold_scores)


def test_result_of_format_1_gives_a_frame():
    result = jusvm.load(record.DIRECTORY / "format_1_classes.jusvm", [record.cauchy])["sweep"]
    assert_allclose(result.to_frame()["mean_test_score"], result.scores.mean(1))
    assert result.out_of_fold_scores is None


def test_decisions_are_averaged_over_folds_and_nan_for_untested_rows():
    rows = np.arange(45)
    test = np.stack([rows < 20, (rows >= 10) & (rows < 30)])
    result = jusvm.sweep(fit_centroids, MIDPOINTS, Y > 0, grid={}, folds=(~test, test))
    first, second = (MIDPOINTS @ (Y[~mask] @ MIDPOINTS[~mask]) for mask in test)
    expected = np.r_[first[:10], (first + second)[10:20] / 2, second[20:30], [np.nan] * 15]
    assert_allclose(result.out_of_fold_scores, expected)
    assert_allclose(result.to_frame()["mean_test_score"], [result.scores.mean()])


def test_score_function_allows_a_model_of_other_features():
    def fit(x, y, weight):
        return fit_centroids(x[:, :1], y, weight)

    result = jusvm.sweep(fit, MIDPOINTS, Y > 0, grid={}, score=lambda model, *_: model.w[0])
    assert_allclose(result.scores.sum(), 4 * Y @ MIDPOINTS[:, 0])
    assert result.out_of_fold_scores is None
    with pytest.raises(ValueError, match="shape"):
        jusvm.sweep(fit, MIDPOINTS, Y > 0, grid={})


def test_grid_order_survives_promotion_to_float64():
    grid = {"shift": [0.0, 1.0, 2.0], "scale": [1.0, 2.0]}
    with jax.enable_x64(False):
        result = jusvm.sweep(fit_centroids, MIDPOINTS + 1e9, Y > 0, grid=grid, refit=False)
    assert result.held_out_decisions.dtype == np.float64
    assert_array_equal(result.to_frame()["param_shift"], result.solutions.model.b[..., 0].ravel())


def test_grouped_folds_are_as_stratified_as_scikit_learns():
    deviations = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        groups = rng.choice(40, 400, p=rng.dirichlet(np.ones(40)))
        labels = np.where(rng.random(400) < 0.5, groups % 3, 0)
        actual, expected = assign_folds(labels, 5, groups.astype(str)), np.zeros(400, int)
        for fold, (_, test) in enumerate(StratifiedGroupKFold(5).split(labels, labels, groups)):
            expected[test] = fold
        assert len(set(zip(groups, actual, strict=True))) == len(set(groups))
        one_hot = np.eye(3)[labels] / np.bincount(labels)
        deviations.append([(np.eye(5)[ids].T @ one_hot).std() for ids in (actual, expected)])
    actual_deviation, expected_deviation = np.mean(deviations, axis=0)
    assert actual_deviation <= 1.1 * expected_deviation


def test_sweep_never_splits_a_group():
    def count_split_groups(model, x, y, weight):
        test_counts = weight.reshape(9, 5).sum(1)
        return (test_counts % 5 != 0).sum()

    options = {"grid": {}, "folds": 3, "score": count_split_groups, "refit": False}
    for groups in (None, np.repeat(list("abcdefghi"), 5)):
        result = jusvm.sweep(fit_centroids, MIDPOINTS, Y > 0, groups=groups, **options)
        assert result.scores.any() == (groups is None)


@pytest.mark.parametrize("is_grouped", [False, True])
def test_folds_by_value_ignore_order_repeats_and_zero_weights(is_grouped):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.choice([0, 1, 1e3, np.nan], (80, 3))
        labels, weight = rng.choice(3, 80, p=[0.7, 0.2, 0.1]), rng.integers(0, 4, 80)
        groups = rng.integers(0, 20, 80) if is_grouped else None
        rows = rng.permutation(np.repeat(np.arange(80), weight))
        expected = assign_folds(labels, 5, groups, x=x, weight=weight)[rows]
        actual = assign_folds(labels[rows], 5, groups[rows] if is_grouped else None, x=x[rows])
        assert_array_equal(actual, expected)
        assert set(actual) == set(range(5))
        units = groups[rows].tolist() if is_grouped else list(map(str, x[rows]))
        assert len(set(zip(units, actual, strict=True))) == len(set(units))


RARE_CLASS = np.eye(3)[np.r_[2, np.arange(44) % 2]]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y + 1, {}, r"\+1 or -1; got 2.0 at row 0"),
        (Y > 0, {"fit": jusvm.standardized(jusvm.convex_usvm)}, r"\+1 or -1; got 0.0 at row 1"),
        (Y * np.nan, {}, r"\+1 or -1; got nan"),
        (abs(Y), {}, "single class"),
        (Y, {"fit": jusvm.bfsvm}, r"membership must be .* got -1.0 at row 1"),
        (RARE_CLASS, {"fit": jusvm.multiclass(jusvm.bfsvm)}, r"training rows of fold \d, column 2"),
        (Y + 2, {"fit": fit_centroids, "grid": {}}, "a named score or a cost matrix needs labels"),
        (Y[1:], {}, r"y must have shape \(45,\)"),
        (Y, {"folds": 1}, "folds must be from 2"),
        (Y, {"folds": FOLD_IDS[1:]}, "a fold id for each of the 45 rows"),
        (Y, {"folds": 0 * FOLD_IDS}, "fold 0 has no training row"),
        (Y, {"groups": FOLD_IDS}, "the number of groups, 3; got 5"),
        (Y, {"groups": FOLD_IDS[1:]}, r"groups must have shape \(45,\)"),
        (Y, {"groups": np.r_[np.nan, 1:45]}, "groups must not be missing; got nan at row 0"),
        (Y, {"groups": [None, *"abcd" * 11]}, "groups must be all numbers or all strings"),
        (Y, {"groups": FOLD_IDS, "folds": FOLD_IDS}, "groups needs folds to be a count"),
        (Y, {"groups": Y, "folds": 2}, "training rows of fold 0, the data has a single class"),
        (Y, {"grid": {"C": []}}, "one or more values"),
        (Y, {"grid": {"C": 1.0}}, "one or more values"),
        (Y, {"grid": {"kernel.gamma": [1]}}, "needs a fixed argument kernel="),
        (Y, {"score": "auc"}, "score must be one of .*roc_auc.*got 'auc'"),
        (Y, {"score": {}}, "one or more scorers"),
        (Y, {"score": np.eye(3)}, r"cost matrix in score must have shape \(2, 2\)"),
        (Y, {"score": [[0, np.inf], [1, 0]]}, "cost matrix in score must be finite"),
        (Y, {"score": "roc_auc", "folds": 30}, "two classes among the test rows"),
        (Y, {"score": metrics.accuracy_score}, r"must take \(model, \*data, weight\)"),
        (Y, {"score": lambda model, *_: model.w}, r"one number; got shape \(2,\)"),
        (Y, {"score": ["accuracy"], "refit": "roc_auc"}, r"refit must be .*\['accuracy'\]"),
    ],
)
def test_invalid_input_is_refused_before_compilation(y, options, message, caplog):
    options = {"fit": jusvm.convex_usvm, "grid": {"C": [1.0] * 7}, **options}
    with jax.log_compiles(), pytest.raises((ValueError, TypeError), match=message):
        jusvm.sweep(options.pop("fit"), MIDPOINTS, y, **options)
    assert count_compilations(caplog) == 0
