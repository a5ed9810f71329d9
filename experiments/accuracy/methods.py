"""The classifiers of the study. Each tunes itself on the rows that its ``fit`` is given."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from jusvm.estimators import AutoSVC

from .tables import Table

INNER_FOLD_COUNT = 3
PLAIN_SVC = "SVC on midpoints"


class Method(NamedTuple):
    """A function that makes an unfitted classifier, and one that gives its X for a table."""

    make_classifier: Callable[[], BaseEstimator]
    get_features: Callable[[Table], pd.DataFrame | np.ndarray]


def get_centres(table: Table) -> np.ndarray:
    return table.centres.to_numpy()


def get_bounds(table: Table) -> np.ndarray:
    """Return both bounds of each feature that has a width, and the other features once."""
    return np.hstack([table.lower, table.upper, table.centres.drop(columns=table.lower.columns)])


def get_centres_and_widths(table: Table) -> np.ndarray:
    return np.hstack([table.centres, table.upper - table.lower])


def make_grid_search(classifier: BaseEstimator, grid: dict[str, list[Any]]) -> GridSearchCV:
    folds = StratifiedKFold(INNER_FOLD_COUNT, shuffle=True, random_state=0)
    return GridSearchCV(classifier, grid, cv=folds, error_score="raise")


def make_svc() -> GridSearchCV:
    pipeline = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True),
        StandardScaler(),
        # This makes gamma a multiple of 1/d, where d counts the indicators too.
        FunctionTransformer(lambda x: x / np.sqrt(x.shape[1])),
        SVC(),
    )
    grid = {"svc__C": [0.3, 3, 30, 300], "svc__gamma": [1 / 8, 1 / 2, 2, 8]}
    return make_grid_search(pipeline, grid)


def make_boosting() -> GridSearchCV:
    grid = {"max_leaf_nodes": [4, 24], "min_samples_leaf": [4, 20]}
    return make_grid_search(HistGradientBoostingClassifier(random_state=0), grid)


def make_extra_trees() -> GridSearchCV:
    grid = {"max_features": ["sqrt", 0.7], "min_samples_leaf": [1, 4]}
    return make_grid_search(ExtraTreesClassifier(200, random_state=0), grid)


class CalibratedSVC(ClassifierMixin, BaseEstimator):
    """The tuned SVC with Platt's probabilities, and a threshold from held-out training rows."""

    def fit(self, x: np.ndarray, y: np.ndarray) -> Self:
        model = CalibratedClassifierCV(make_svc().fit(x, y).best_estimator_, cv=3, ensemble=False)
        probabilities = cross_val_predict(model, x, y, method="predict_proba")
        self.model_ = model.fit(x, y)
        self.classes_, order = model.classes_, np.argsort(-probabilities.max(1))
        is_wrong = self.classes_[probabilities.argmax(1)] != y
        self.thresholds_ = probabilities.max(1)[order]
        self.error_rates_ = np.cumsum(is_wrong[order]) / np.arange(1, len(y) + 1)
        return self

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.model_.predict(x)

    def predict_or_abstain(self, x: np.ndarray, error_rate: float) -> np.ndarray:
        threshold = self.thresholds_[self.error_rates_ <= error_rate].min(initial=np.inf)
        is_decided = self.model_.predict_proba(x).max(1) >= threshold
        return np.where(is_decided, self.predict(x).astype(object), None)


BASELINES = {
    PLAIN_SVC: Method(make_svc, get_centres),
    "SVC on both bounds": Method(make_svc, get_bounds),
    "Boosting": Method(make_boosting, get_centres_and_widths),
    "Extra trees": Method(make_extra_trees, get_centres_and_widths),
}
METHODS = BASELINES | {
    "AutoSVC": Method(partial(AutoSVC, verbose=False), lambda table: table.frame)
}
# This one is compared only in its abstentions, and only on large tables.
CALIBRATED_SVC = "Calibrated SVC"
ALL_METHODS = METHODS | {CALIBRATED_SVC: Method(CalibratedSVC, get_bounds)}
