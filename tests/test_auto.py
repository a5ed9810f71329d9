"""AutoSVC and the explanations, on simulated tables whose best classifier is known."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.svm import SVC

import jusvm
from jusvm import kernels
from jusvm._estimators.auto import ensemble, paths, search
from jusvm._estimators.auto.preprocessing import fit_preprocessor
from jusvm._estimators.auto.relevance import tune_gammas
from jusvm._estimators.auto.sample import make_sample
from jusvm.estimators import BFSVC, USVC, AutoSVC


def make_noisy_table(row_count, seed):
    """Return three unscaled noisy features, labels, and the true posterior of the label."""
    rng = np.random.default_rng(seed)
    y = rng.random(row_count) < 0.3
    sigma = rng.lognormal(-0.5, 1.2, (row_count, 3))
    x = 1.6 * y[:, None] + rng.normal(size=sigma.shape) * np.sqrt(1 + sigma**2)
    x[rng.random(row_count) < 0.1, 0] = np.nan
    log_odds = np.nansum(1.6 * (x - 0.8) / (1 + sigma**2), axis=1) + np.log(0.3 / 0.7)
    columns = {}
    for name, unit, values, errors in zip("abc", (1e-3, 1, 1e4), x.T, sigma.T, strict=True):
        columns |= {name: unit * (values + 50), f"{name}_sd": unit * errors}
    return pd.DataFrame(columns), np.where(y, "rare", "common"), expit(log_odds)


QUERY, QUERY_LABELS, POSTERIOR = make_noisy_table(4000, seed=1)


@pytest.fixture(scope="module")
def model():
    return AutoSVC().fit(*make_noisy_table(500, seed=0)[:2])


def test_noise_is_recognised_and_probabilities_approach_the_true_posterior(model):
    assert model.best_params_["widths"] == "noise"
    probabilities = model.predict_proba(QUERY)
    assert_array_equal(model.classes_[probabilities.argmax(1)], model.predict(QUERY))
    assert_allclose(probabilities[:, 1], expit(model.decision_function(QUERY)))
    assert abs(probabilities[:, 1] - POSTERIOR).mean() < 0.07
    best_accuracy = np.mean((POSTERIOR > 0.5) == (QUERY_LABELS == "rare"))
    assert model.score(QUERY, QUERY_LABELS) > best_accuracy - 0.02
    best = pd.DataFrame(model.cv_results_).query("rank_test_score == 1").squeeze()
    assert (best.mean_test_score, best.param_C) == (model.best_score_, model.best_params_["C"])


@pytest.mark.parametrize("error_rate", [0.05, 0.1, 0.3])
def test_decided_rows_meet_the_error_rate(model, error_rate):
    predicted = model.predict_or_abstain(QUERY, error_rate, undecided="?")
    is_decided = predicted != "?"
    # The threshold comes from one sample of 500 rows, so it has that sample's standard error.
    max_error = error_rate + 2 * math.sqrt(error_rate * (1 - error_rate) / 500)
    assert np.mean(predicted[is_decided] != QUERY_LABELS[is_decided]) < max_error
    errors = np.sort(np.minimum(POSTERIOR, 1 - POSTERIOR))
    best_coverage = np.mean(np.cumsum(errors) / np.arange(1, len(errors) + 1) <= error_rate)
    assert is_decided.mean() > 0.7 * best_coverage


def test_explanation_sums_to_the_score_and_names_the_measurement_to_repeat(model):
    rows = {"a": [np.nan, 0.0508], "a_sd": 1e-4, "b": 50.8, "b_sd": 0.1, "c": 5.08e5}
    query = pd.DataFrame(rows | {"c_sd": [1e3, 1e4]}, index=["p", "q"])
    table = model.explain(query)
    assert_allclose(table.groupby("row").contribution.sum(), model.decision_function(query))
    assert table.index[table.is_missing].tolist() == [("p", "a")]
    assert table.index[table.remeasure].tolist() == [("p", "a"), ("q", "c")]


def test_only_models_near_the_best_are_averaged(model):
    results = pd.DataFrame(model.cv_results_)
    members = results[results.is_member]
    assert 1 < len(members) == len(model.members_) <= 5 and members.rank_test_score.min() == 1
    assert members.mean_test_score.min() > model.best_score_ - 0.03


@pytest.mark.parametrize("is_stored", [True, False])
def test_refitted_model_equals_svc(is_stored, monkeypatch):
    monkeypatch.setattr(paths, "MAX_STORED_ROWS", 128 * is_stored)
    x = np.random.default_rng(0).normal(size=(100, 3))
    sample = make_sample(np.stack([x, 0 * x], 1), np.eye(3)[np.digitize(x[:, 0], [-0.5, 0.5])])
    preprocessor = fit_preprocessor(sample.moments, "ignored", uses_ranks=False)
    candidate = search.Candidate("rbf", "ignored", "linear")
    trial = search.Trial(candidate, preprocessor, 4.0, 3.0, 0, 0, None)
    x, validator = preprocessor(sample.moments)[0], paths.CrossValidator(sample, search._C_VALUES)
    refitted = ensemble.refit_trial(trial, validator).model
    svc = SVC(C=3, gamma=2 / 3, tol=1e-6, decision_function_shape="ovo").fit(x, sample.labels)
    assert_allclose(refitted.pair_decision(x), -svc.decision_function(x), atol=5e-3)


def test_a_saved_model_gives_the_same_results(model, tmp_path):
    jusvm.save(tmp_path / "auto.jusvm", model)
    loaded, query = jusvm.load(tmp_path / "auto.jusvm"), QUERY[:50]
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(loaded.predict_proba(query), model.predict_proba(query))
    assert_array_equal(loaded.predict_or_abstain(query), model.predict_or_abstain(query))
    pd.testing.assert_frame_equal(loaded.explain(query[:2]), model.explain(query[:2]))


def test_random_labels_promise_no_low_error_rate():
    table = make_noisy_table(500, seed=2)[0]
    model = AutoSVC().fit(table, np.random.default_rng(0).random(500) < 0.5)
    assert np.mean(model.predict_or_abstain(QUERY, 0.2, -1) != -1) < 0.02


def test_widths_that_carry_the_label_are_used():
    rng = np.random.default_rng(0)
    low, width = rng.normal(size=(2, 400)), rng.lognormal(-3, 1, 400)
    table = pd.DataFrame({"a_lo": low[0], "a_hi": low[0] + width, "b": low[1]})
    y = width > np.median(width)
    model = AutoSVC().fit(table[:100], y[:100])
    assert model.best_params_["widths"] == "signal" and model.score(table[100:], y[100:]) > 0.9


def test_votes_alone_fit_a_class_that_never_wins():
    x = np.random.default_rng(0).normal(size=(100, 2))
    votes = {"yes": 1 + 6 * (x[:, 0] > 0), "no": 1 + 6 * (x[:, 0] <= 0), "unsure": np.full(100, 2)}
    model = AutoSVC().fit(x, pl.DataFrame(votes))
    assert model.classes_.tolist() == ["no", "unsure", "yes"]
    assert model.score(x, pd.DataFrame(votes)) > 0.93
    assert_allclose(model.predict_proba([[1.0, 0.0]]), [[0.1, 0.2, 0.7]], atol=0.08)


def test_few_distinct_rows_and_a_class_of_one_row_are_learned():
    table = pd.DataFrame({"colour": np.resize(["red", "green", "blue"], 100)})
    y = np.where(table.colour == "red", "a", "b")
    y[1] = "c"
    model = AutoSVC().fit(table, y)
    assert model.predict(table[3:6]).tolist() == ["a", "b", "b"]
    assert model.predict_proba(table[3:6]).max(1).min() > 0.85


@pytest.mark.parametrize("is_stored", [True, False])
def test_held_out_scores_equal_those_of_svc(is_stored, monkeypatch):
    monkeypatch.setattr(paths, "MAX_STORED_ROWS", 128 * is_stored)
    x = np.random.default_rng(0).normal(size=(100, 4))
    labels = np.digitize(x[:, 0] + x[:, 1] ** 2, [0, 1.5])
    sample = make_sample(np.stack([x, 0 * x], 1), np.eye(3)[labels])
    C_values = np.array([0.3, 1, 3, 10, 30, 100])
    validator, x = paths.CrossValidator(sample, C_values), sample.moments[:, 0]
    scores = validator.compute_held_out_scores(x, [kernels.RBF(0.3)] * paths.FOLD_COUNT)
    for C, actual in zip(C_values, scores, strict=True):
        svc = SVC(C=C, gamma=0.3, tol=1e-6, decision_function_shape="ovo")
        folds = PredefinedSplit(validator.test.argmax(0))
        expected = cross_val_predict(svc, x, sample.labels, cv=folds, method="decision_function")
        assert abs(actual + expected).mean() < 0.03 * abs(expected).mean()


@pytest.mark.parametrize(("tuned_rows", "tolerance"), [(400, 9), (500, 0)])
def test_a_large_table_is_compared_on_a_sample_that_keeps_a_rare_class(
    tuned_rows, tolerance, monkeypatch
):
    monkeypatch.setattr(search, "_COMPARED_ROWS", 100)
    monkeypatch.setattr(search, "_TUNED_ROWS", tuned_rows)
    x = np.random.default_rng(0).normal(size=(500, 3))
    y = x[:, 0] > 2
    model = AutoSVC(scoring="balanced_accuracy").fit(x, y)
    row_counts = model.cv_results_["row_count"]
    assert row_counts[0] < 120 and abs(row_counts[-1] - tuned_rows) <= tolerance
    assert model.best_score_ > 0.9
    assert model.predict([[2.5, 0, 0], [0, 0, 0]]).tolist() == [True, False]


def test_gammas_find_the_relevant_columns_without_the_held_out_labels():
    x = np.random.default_rng(0).normal(size=(400, 4))
    membership, weight = np.eye(2)[1 * (x[:, 0] * x[:, 1] > 0)], 1.0 * (np.arange(400) < 300)
    kernel = kernels.RBF(np.full(4, 0.1, np.float32))
    gammas = tune_gammas(kernel, x, membership, weight)
    assert gammas[:2].min() > 10 * gammas[2:].max()
    membership[300:] = membership[300:, ::-1]
    assert_array_equal(tune_gammas(kernel, x, membership, weight), gammas)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"scoring": "f1"}, [0, 1, 0], "scoring must be one of"),
        ({}, [[1, 0], [0, 0], [0, 2]], "needs a vote at row 1"),
        ({}, [[1, 0], [0, -1], [0, 2]], "votes in y must be finite and not negative"),
        ({}, [[1, 0], [2, 0], [3, 0]], "only one class"),
    ],
)
def test_invalid_input_is_refused(options, y, message):
    with pytest.raises(ValueError, match=message):
        AutoSVC(**options).fit(np.eye(3), y)


def test_kernel_explanations_approach_the_exact_shapley_values():
    x = np.random.default_rng(0).normal(size=(100, 4))
    fitted = BFSVC(rule="crisp").fit(x, x[:, 0] * x[:, 1] + x[:, 2] > 0)
    reference, expected = fitted.support_vectors_.mean(0), np.zeros(4)
    for size in range(1, 5):
        for subset in combinations(range(4), size):
            for j in subset:
                masks = [np.isin(range(4), subset), np.isin(range(4), [*{*subset} - {j}])]
                scores = fitted.decision_function(np.where(masks, x[:1], reference[None]))
                expected[j] += (scores[0] - scores[1]) / (size * math.comb(4, size))
    actual = fitted.explain(x[:1]).contribution.to_numpy()
    assert_allclose(actual[1:], expected, atol=0.02)
    assert_allclose(actual.sum(), fitted.decision_function(x[:1])[0])


@pytest.mark.parametrize(
    "estimator", [BFSVC(kernel=kernels.ExpectedRBF(0.3)), USVC(kernel="rbf", alpha=0.0)]
)
def test_other_kernel_estimators_explain_a_table(estimator):
    table, y, _ = make_noisy_table(100, seed=0)
    query = table[:3]
    options = {"as_frame": True} if isinstance(estimator, USVC) else {}
    reasons = estimator.fit(table, y).explain(query, **options)
    assert reasons.loc[0].index.tolist() == ["(base)", "a", "b", "c"]
    assert_allclose(reasons.groupby("row").contribution.sum(), estimator.decision_function(query))
