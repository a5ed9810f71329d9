"""The credit study of Wang, Wang and Lai, on public data, by repeated nested cross-validation."""

import warnings
from itertools import product
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold
from sklearn.svm import SVC

import jusvm
from jusvm.estimators import BFSVC, FSVC

from .datasets import flip_labels, load_numeric_table
from .report import create_axes, format_mean_std, print_table, save_figure

TABLES = ("german", "australian")
RULES = ("linear", "bridge", "logistic", "probit", "blend")
METHODS = {
    "logistic regression": LogisticRegression(max_iter=1000),
    "SVC, rbf": SVC(),
    "FSVM, class centre, rbf": FSVC(rule="class_centre", tol=1e-3),
} | {
    f"B-FSVM, {rule}, {kernel}": BFSVC(
        rule=rule, blend=0.9, kernel=kernel, degree=2, coef0=1.0, tol=1e-3
    )
    for rule, kernel in product(RULES, ("linear", "poly", "rbf"))
}


def cross_validate_method(
    method: Any, x: np.ndarray, y: np.ndarray, flip_fraction: float
) -> np.ndarray:
    """Return the false positive rate, false negative rate and AUC of each outer fold."""
    outer_cv, fold_metrics = RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0), []
    for seed, (train, test) in enumerate(outer_cv.split(x, y)):
        search = GridSearchCV(method, {"C": [0.1, 1, 10]}, cv=3, error_score="raise")
        score = search.fit(x[train], flip_labels(y[train], flip_fraction, seed)).decision_function(
            x[test]
        )
        good_scores, bad_scores = score[y[test] < 0], score[y[test] > 0]
        fold_metrics.append(
            [np.mean(good_scores > 0), np.mean(bad_scores <= 0), roc_auc_score(y[test], score)]
        )
    return np.array(fold_metrics).T


def main() -> None:
    warnings.simplefilter("ignore", jusvm.DegenerateWarning)
    axes = create_axes(len(TABLES))
    for name, ax in zip(TABLES, axes, strict=True):
        x, y = load_numeric_table(f"credit/{name}")
        # Australian's rarer class is the accepted one, and +1 must mean a bad applicant.
        y = -y if name == "australian" else y
        results = np.array(
            [[cross_validate_method(m, x, y, s) for s in (0, 0.2)] for m in METHODS.values()]
        )
        rows = [
            [method, *map(format_mean_std, result.reshape(6, -1))]
            for method, result in zip(METHODS, results, strict=True)
        ]
        columns = product(("clean", "flipped"), ("good refused", "bad accepted", "AUC"))
        print_table(name, ["Method", *(": ".join(column) for column in columns)], rows)
        for labels, auc in zip(
            ("clean", "a fifth flipped"), results[:, :, 2].swapaxes(0, 1), strict=True
        ):
            ax.errorbar(auc.mean(1), list(METHODS), xerr=auc.std(1), fmt="o", ms=4, label=labels)
        ax.set(title=name, xlabel="AUC")
        ax.tick_params(labelleft=ax is axes[0])
    axes[0].legend()
    save_figure(axes, "credit_study")


if __name__ == "__main__":
    main()
