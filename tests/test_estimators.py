"""The scikit-learn estimators."""

import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

import jusvm
from experiments.datasets import (
    load_breast_cancer_intervals,
    load_table,
    make_loan_data,
    make_pattern_data,
)
from jusvm.estimators import BFSVC, FSVC, USVC
from jusvm.frames import FrameEncoder, from_frame

from .helpers import make_classification_data, requires_shared_data

X, Y = make_classification_data(90, 3)
RNG = np.random.default_rng(0)
CLASS_LABELS = np.array(["ant", "bee", "cat"])[(X + RNG.normal(0, 0.5, X.shape)).argmax(1)]
WEIGHT, LABEL_MEMBERSHIP = RNG.uniform(0.5, 2, 90), RNG.uniform(0.6, 1, 90)
INTERVALS = jusvm.Linear(X - 0.2, X + 0.3)
FRAME = pd.DataFrame(
    {"mass_lo": 1e3 * X[:, 0], "mass_hi": 1e3 * X[:, 0] + 400, "age": X[:, 1], "kind": CLASS_LABELS}
)
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


@pytest.mark.parametrize("estimator_type", [BFSVC, FSVC])
def test_crisp_rule_matches_svc(estimator_type):
    for labels in (Y, CLASS_LABELS, np.c_[X, -X].argmax(1)):
        actual = estimator_type(rule="crisp", class_weight="balanced", max_iter=-1).fit(X, labels)
        expected = SVC(tol=1e-8, class_weight="balanced", break_ties=True).fit(X, labels)
        assert_allclose(actual.decision_function(X), expected.decision_function(X), atol=1e-5)
        assert_array_equal(actual.predict(X), expected.predict(X))
        assert_array_equal(actual.support_, expected.support_)
        assert_allclose(actual.dual_coef_, expected.dual_coef_, atol=1e-3)
        assert_allclose(actual.intercept_, expected.intercept_, atol=1e-5)
        assert_array_equal(actual.n_support_, expected.n_support_)


@pytest.mark.parametrize("estimator_type", [BFSVC, FSVC, USVC])
def test_weights_and_memberships_apply_to_each_class_pair(estimator_type):
    settings = {"alpha": 0.8} if estimator_type is USVC else {"gamma": 0.3}
    multiclass = estimator_type(standardize=False, **settings).fit(
        INTERVALS, CLASS_LABELS, WEIGHT, membership=LABEL_MEMBERSHIP
    )
    for class_pair, excluded_class in {(0, 1): "cat", (0, 2): "bee", (1, 2): "ant"}.items():
        rows = np.flatnonzero(excluded_class != CLASS_LABELS)
        binary = estimator_type(standardize=False, **settings)
        binary.fit(
            INTERVALS[rows], CLASS_LABELS[rows], WEIGHT[rows], membership=LABEL_MEMBERSHIP[rows]
        )
        scores = multiclass.model_.get_pair(*class_pair).decision(X)
        assert_allclose(scores, binary.decision_function(X), atol=1e-5)


def test_membership_vector_and_matrix_match_bfsvm():
    positive_membership = np.where(Y > 0, LABEL_MEMBERSHIP, 1 - LABEL_MEMBERSHIP)
    expected = jusvm.bfsvm(X, positive_membership)
    for membership in (LABEL_MEMBERSHIP, np.c_[1 - positive_membership, positive_membership]):
        fitted = BFSVC().fit(X, Y, membership=membership)
        assert_allclose(fitted.decision_function(X), expected.model.decision(X), atol=1e-6)
    matrix = rbf_kernel(X, fitted.support_vectors_, gamma=fitted.gamma_)
    assert_allclose(matrix @ fitted.dual_coef_[0] + fitted.intercept_, fitted.decision_function(X))


@pytest.mark.parametrize("estimator_type", [BFSVC, USVC])
def test_membership_columns_are_matched_to_classes_by_name(estimator_type):
    positive_membership = np.where(Y > 0, LABEL_MEMBERSHIP, 1 - LABEL_MEMBERSHIP)
    expected = estimator_type().fit(X, Y, membership=LABEL_MEMBERSHIP).decision_function(X)
    for labels, columns in (
        (
            np.where(Y > 0, "good", "bad"),
            {"good": positive_membership, "bad": 1 - positive_membership},
        ),
        (Y.astype(int), {"1": positive_membership, "-1": 1 - positive_membership}),
        (Y, {0: 1 - positive_membership, 1: positive_membership}),
    ):
        fitted = estimator_type().fit(X, labels, membership=pd.DataFrame(columns))
        assert_allclose(fitted.decision_function(X), expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"named for each class in \[-1.0, 1.0\]; got columns"):
        estimator_type().fit(
            X,
            Y,
            membership=pd.DataFrame({"yes": positive_membership, "no": 1 - positive_membership}),
        )


def test_default_alpha_recalls_rare_class():
    labels = np.arange(2000) < 10
    x = np.random.default_rng(6).normal(size=(2000, 4)) + 2.5 * labels[:, None]
    positives = np.random.default_rng(9).normal(size=(2000, 4)) + 2.5
    assert USVC().fit(jusvm.Linear(x - 0.8, x + 0.8), labels).predict(positives).mean() > 0.75


def test_threaded_fits_leave_the_warning_filters_unchanged():
    USVC().fit(X, Y)
    expected = list(warnings.filters)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: USVC().fit(X, Y), range(60)))
    assert warnings.filters == expected


def test_precomputed_kernel_supports_multiclass_and_zero_weights():
    matrix, weight = rbf_kernel(X, gamma=0.3), np.arange(90) % 4
    direct = FSVC(gamma=0.3).fit(X, CLASS_LABELS, weight, membership=LABEL_MEMBERSHIP)
    precomputed = FSVC(kernel="precomputed").fit(
        matrix, CLASS_LABELS, weight, membership=LABEL_MEMBERSHIP
    )
    assert_allclose(precomputed.decision_function(matrix), direct.decision_function(X), atol=1e-6)


def test_scorer_does_not_leak_labels_into_memberships():
    random_labels = RNG.choice(2, 90)
    fitted = BFSVC(scorer=KNeighborsClassifier(1), blend=0.0).fit(
        np.r_[X, X], np.r_[random_labels, random_labels]
    )
    assert 0.3 < fitted.membership_.mean() < 0.7


@pytest.mark.parametrize("rule", ["linear", "bridge", "logistic", "probit", "class_centre"])
def test_each_membership_rule_exceeds_minimum_accuracy(rule):
    scorer = make_pipeline(StandardScaler(), LinearSVC())
    for labels in (Y, CLASS_LABELS):
        assert BFSVC(rule=rule, scorer=scorer).fit(X, labels, WEIGHT).score(X, labels) > 0.6


def test_coefficients_and_contributions_are_in_input_units():
    fitted, x = USVC(alpha=0.7).fit(FRAME, Y), from_frame(FRAME)
    assert fitted.feature_names_out_[:2].tolist() == ["mass", "age"]
    score = jusvm.Hyperplane(fitted.coef_[0], fitted.intercept_[0]).score(x)
    assert_allclose(fitted.decision_function(FRAME), score.inverse(0.5), atol=1e-9)
    base, contributions, width = fitted.explain(FRAME, level=0.9)
    assert_allclose(base + contributions.sum(1), score.inverse(0.5), atol=1e-9)
    assert_allclose(width.sum(1), score.inverse(0.9) - score.inverse(0.1), atol=1e-9)


def test_feature_selector_selects_correct_column_or_raises():
    numeric_frame = pd.DataFrame({"noise": RNG.normal(size=90), "signal": X[:, 0] + Y})
    selector = SelectFromModel(USVC(), max_features=1)
    assert selector.fit(numeric_frame, Y).get_feature_names_out().tolist() == ["signal"]
    mixed_frame = FRAME.assign(kind=CLASS_LABELS == "ant").astype({"kind": "category"})
    with pytest.raises(ValueError, match=r"coef_ belongs to the encoded features \['mass'"):
        selector.fit(mixed_frame, Y).get_feature_names_out()


@pytest.mark.parametrize("name", ["gaussian", "loans", "rings", "xor"])
def test_default_bfsvc_support_vector_count_is_close_to_svc(name):
    if name in ("rings", "xor"):
        x, _, y = make_pattern_data(name, 900, 0)
    else:
        x, y = (
            make_classification_data(900, 3, separation=1.5)
            if name == "gaussian"
            else make_loan_data(900)
        )
    fitted = BFSVC().fit(x, y)
    assert len(fitted.support_) <= 1.25 * len(SVC().fit(x, y).support_)
    assert (fitted.membership_ < 1).any() == (name in ("gaussian", "loans"))


def test_columns_are_matched_by_name():
    fitted = USVC().fit(FRAME, Y)
    assert_allclose(fitted.decision_function(FRAME.iloc[:, ::-1]), fitted.decision_function(FRAME))
    with pytest.raises(ValueError, match="age"):
        fitted.predict(FRAME.drop(columns="age"))
    with pytest.raises(ValueError, match="pass a DataFrame"):
        fitted.predict(np.ones((2, len(fitted.feature_names_out_))))
    assert_allclose(fitted.decision_function(FRAME.to_numpy()), fitted.decision_function(FRAME))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_beliefs_are_consistent_with_predictions(kernel):
    fitted = USVC(kernel=kernel, alpha=0.6).fit(INTERVALS, CLASS_LABELS)
    query = jusvm.Normal(RNG.normal(0, 0.5, (1000, 3)), 0.1)
    beliefs, predicted = fitted.belief(query), fitted.predict(query)
    predicted_belief = beliefs[np.arange(1000), np.searchsorted(fitted.classes_, predicted)]
    assert_array_equal(predicted_belief, beliefs.max(1))
    decisions = fitted.predict_or_abstain(query, 0.9, undecided="?")
    assert_array_equal(decisions, np.where(predicted_belief >= 0.9, predicted, "?"))
    assert 0 < (decisions == "?").mean() < 1


@pytest.mark.parametrize(
    "estimator", [USVC(standardize=False), BFSVC(kernel="linear", rule="crisp")]
)
def test_multiclass_linear_coefficients_match_svc(estimator):
    actual = estimator.fit(X, CLASS_LABELS)
    expected = SVC(kernel="linear", tol=1e-8).fit(X, CLASS_LABELS)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-4)
    assert_allclose(actual.intercept_, expected.intercept_, atol=1e-4)


def test_multiclass_belief_is_not_minimum_pairwise_belief():
    x = np.repeat([-3.0, -1.5, -0.5, 0.5, 1.5, 3.0], 2)[:, None]
    fitted = USVC(C=100.0, standardize=False).fit(x, np.repeat([0, 1, 2], 4))
    # Class 1 is predicted on (-1, 1), which excludes both tails of an interval around 0.
    query = jusvm.Linear([[-1.25], [-0.5], [-9.0]], [[1.25], [1.5], [9.0]])
    assert_allclose(fitted.belief(query)[:, 1], [0.8, 0.75, 1 / 9], atol=1e-6)
    base, contributions, _ = fitted.explain(x)
    assert_allclose(base + contributions.sum(-1), x @ fitted.coef_.T + fitted.intercept_, atol=1e-9)


def test_usvc_fits_soft_margin_model():
    fitted = USVC(model="soft_margin", alpha=0.9, standardize=False).fit(INTERVALS, Y)
    assert_allclose(np.linalg.norm(fitted.coef_), 1)
    assert fitted.score(INTERVALS, Y) > 0.7


def test_rbf_usvc_classifies_rings():
    lo, hi, y = make_pattern_data("rings", 250, 0)
    scores = cross_val_score(USVC(kernel="rbf", C=10, gamma=1.0), jusvm.Linear(lo, hi), y, cv=3)
    assert scores.mean() >= 0.93


def test_uncertain_input_works_with_sklearn_meta_estimators():
    assert (
        GridSearchCV(USVC(), {"C": [0.1, 1]}, error_score="raise").fit(INTERVALS, Y).best_score_
        > 0.7
    )
    assert cross_val_score(make_pipeline(FrameEncoder(), USVC()), FRAME, Y).mean() > 0.7
    probabilities = CalibratedClassifierCV(USVC(), cv=3).fit(INTERVALS, Y).predict_proba(INTERVALS)
    assert ((probabilities[:, 1] > 0.5) == (Y > 0)).mean() > 0.7


def test_intervals_improve_confident_accuracy_on_breast_cancer():
    lo, hi, y = load_breast_cancer_intervals()
    x, midpoint, improvements = jusvm.Linear(lo, hi), (lo + hi) / 2, []
    for train, test in FOLDS.split(lo, y):
        actual = USVC(alpha=0.9).fit(x[train], y[train]).belief(x[test])[:, 1]
        scaler = StandardScaler().fit(midpoint[train])
        svc = SVC(kernel="linear").fit(scaler.transform(midpoint[train]), y[train])
        hyperplane = jusvm.Hyperplane(svc.coef_[0], svc.intercept_[0])
        expected = hyperplane.belief((x[test] - scaler.mean_[None]) / scaler.scale_[None])
        accuracies = [
            jusvm.metrics.share_decided_rightly(y[test], b, 0.9) for b in (actual, expected)
        ]
        improvements.append(accuracies[0] - accuracies[1])
    assert np.mean(improvements) >= 0.05


@requires_shared_data
@pytest.mark.parametrize("name", ["interval/china_temperature", "credit/german"])
def test_default_usvc_accuracy_is_close_to_linear_svc(name):
    frame, labels = load_table(name)
    svc = make_pipeline(StandardScaler(), SVC(kernel="linear"))
    expected = cross_val_score(svc, np.asarray(from_frame(frame).inverse(0.5)), labels, cv=FOLDS)
    assert cross_val_score(USVC(), frame, labels, cv=FOLDS).mean() >= expected.mean() - 0.02


@pytest.mark.parametrize("class_weight", ["balanced", {"ant": 3, "bee": 0.5}])
def test_class_weight_ignores_a_class_without_sample_weight(class_weight):
    rows = CLASS_LABELS != "cat"
    estimator = BFSVC(rule="crisp", gamma=0.3, class_weight=class_weight)
    actual = estimator.fit(X, CLASS_LABELS, WEIGHT * rows).decision_function(X)
    expected = estimator.fit(X[rows], CLASS_LABELS[rows], WEIGHT[rows]).decision_function(X)
    assert_allclose(actual, expected, atol=1e-6)


def test_similar_shapes_and_new_c_do_not_recompile(caplog):
    for estimator_type in (USVC, BFSVC):
        estimator_type().fit(INTERVALS, Y).predict(INTERVALS)
        with jax.log_compiles():
            estimator_type(C=3).fit(INTERVALS[:83], Y[:83]).predict(INTERVALS[:70])
    assert not [r.message for r in caplog.records if "XLA compilation" in r.message]
    with jax.log_compiles():
        BFSVC(kernel="poly", degree=7).fit(INTERVALS, Y)
    assert [r.message for r in caplog.records if "XLA compilation" in r.message]


def test_unpickled_estimator_gives_same_scores_without_x64(tmp_path):
    x = X + 1e9
    fitted = [USVC().fit(x, Y), BFSVC().fit(x, CLASS_LABELS)]
    (tmp_path / "in").write_bytes(pickle.dumps((x, [(f, f.decision_function(x)) for f in fitted])))
    script = """
import pickle, sys, jax
x, pairs = pickle.load(open(sys.argv[1], "rb"))
assert all((fitted.decision_function(x) == scores).all() for fitted, scores in pairs)
assert not jax.config.jax_enable_x64
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "in"], check=True)


def test_max_iter_emits_convergence_warning():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        BFSVC(max_iter=2).fit(X, Y)


@pytest.mark.parametrize(
    ("estimator", "fit_options", "message"),
    [
        (USVC(alpha=0.2), {}, "alpha must be in"),
        (USVC(model="paper"), {}, "model must be"),
        (BFSVC(C=-1), {}, "C must be positive"),
        (BFSVC(gamma=0), {}, "gamma must be positive"),
        (BFSVC(kernel="gauss"), {}, "kernel must be one of"),
        (BFSVC(), {"membership": LABEL_MEMBERSHIP + 0.5}, r"membership .* \[0, 1\]"),
        (FSVC(), {"sample_weight": CLASS_LABELS == "bee"}, "only one class"),
        (FSVC(), {"membership": CLASS_LABELS == "bee"}, "single class"),
    ],
)
def test_invalid_input_raises_value_error(estimator, fit_options, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, CLASS_LABELS, **fit_options)
