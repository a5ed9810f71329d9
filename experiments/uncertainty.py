"""Compare the USVMs with SVCs trained on the midpoints and on both bounds."""

import warnings
from collections.abc import Iterator
from itertools import combinations

import jax
import numpy as np
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import jusvm
from jusvm import plot
from jusvm.estimators import USVC
from jusvm.frames import from_frame

from .datasets import load_breast_cancer_intervals, load_table
from .report import create_axes, print_table, save_figure

TABLES = ("china_temperature", "water_flow", "hdi_gender", "mushroom_species")
LEVELS = np.array([0.6, 0.75, 0.9])
METHODS = ("USVC", "USVC, rbf", "SVC on midpoints", "SVC on both bounds")


def load_tables() -> Iterator[tuple[str, jusvm.Linear, np.ndarray]]:
    lo, hi, y = load_breast_cancer_intervals()
    yield "breast_cancer", jusvm.Linear(lo, hi), y
    for name in TABLES:
        frame, labels = load_table(f"interval/{name}")
        yield name, from_frame(frame), labels


def predict_with_svc(
    train: jusvm.Linear, y: np.ndarray, test: jusvm.Linear, use_both_bounds: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return a linear SVC's predictions, and the beliefs that its hyperplanes give the intervals.

    With ``use_both_bounds``, a point is treated as an interval of zero width.
    """
    rows = [np.c_[x.lo, x.hi] if use_both_bounds else (x.lo + x.hi) / 2 for x in (train, test)]
    pipeline = make_pipeline(StandardScaler(), SVC(kernel="linear")).fit(rows[0], y)
    scaler, svc = pipeline
    # scikit-learn's scores favour the second of two classes, but the first of a pair among more.
    sign = 1 if len(svc.classes_) == 2 else -1
    w = sign * svc.coef_ / scaler.scale_
    b = sign * svc.intercept_ - w @ scaler.mean_
    w = np.add(*np.split(w, 2, axis=1)) if use_both_bounds else w
    min_belief, total_complement = np.ones(shape := (len(test), len(svc.classes_))), np.zeros(shape)
    for pair, coefficients in zip(
        combinations(range(len(svc.classes_)), 2), zip(w, b, strict=True), strict=True
    ):
        belief = np.asarray(jusvm.Hyperplane(*coefficients).belief(test))
        min_belief[:, pair] = np.minimum(min_belief[:, pair], np.c_[1 - belief, belief])
        total_complement[:, pair] += np.c_[belief, 1 - belief]
    # The same lower bounds on winning every pair as USVC's, so that the comparison is fair.
    return pipeline.predict(rows[1]), np.maximum(1 - total_complement, 2 * min_belief - 1).clip(0)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", jusvm.DegenerateWarning)
    axes, rows = create_axes(3, 2), []
    for (name, x, y), ax in zip(load_tables(), axes.flat, strict=False):
        classes = np.unique(y)
        is_correct, beliefs = np.zeros((4, len(y))), np.zeros((4, len(y), len(classes)))
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(y, y):
            estimators = [
                USVC(kernel=kernel).fit(x[train], y[train]) for kernel in ("linear", "rbf")
            ]
            predictions = [
                (estimator.predict(x[test]), estimator.belief(x[test])) for estimator in estimators
            ]
            predictions += [
                predict_with_svc(x[train], y[train], x[test], use_both_bounds)
                for use_both_bounds in (False, True)
            ]
            for method, (predicted, belief) in enumerate(predictions):
                is_correct[method, test], beliefs[method, test] = predicted == y[test], belief
        for method, method_is_correct, belief in zip(METHODS, is_correct, beliefs, strict=True):
            accuracies = jusvm.metrics.share_decided_rightly(y, belief, LEVELS, classes=classes)
            rows.append(
                [
                    name,
                    method,
                    *(f"{value:.3f}" for value in (method_is_correct.mean(), *accuracies)),
                ]
            )
            plot.coverage(y, belief, classes=classes, label=method, ax=ax).set_title(name)
    axes[-1, -1].set_axis_off()
    header = ["Table", "Method", "Accuracy", *(f"Right at {level}" for level in LEVELS)]
    print_table("Default settings, 5-fold cross-validation", header, rows)
    save_figure(axes, "uncertainty")


if __name__ == "__main__":
    main()
