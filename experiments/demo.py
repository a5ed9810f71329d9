"""Cross-validate AutoSVC and both papers' models on the breast cancer intervals."""

import time
from typing import Any

import jax
import numpy as np
from sklearn.model_selection import GridSearchCV

import jusvm
from jusvm.estimators import BFSVC, AutoSVC

from .datasets import load_breast_cancer_intervals

BELIEF = 0.9
ERROR_RATE = 0.02
FOLD_COUNT = 5
C_VALUES = [0.1, 1.0, 10.0]
ALPHAS = [0.6, 0.75, 0.9, 0.95]


def score_predictions(model: Any, x: Any, y: jax.Array, weight: jax.Array) -> jax.Array:
    """Return the mean of the accuracy and the accuracy at ``alpha=BELIEF``."""
    row_scores = (model.predict(x) == y) * 0.5 + (model.predict(x, alpha=BELIEF) == y) * 0.5
    return (row_scores * weight).sum() / weight.sum()


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    lo, hi, y = load_breast_cancer_intervals()
    x = jusvm.Linear(lo, hi)
    fold_ids = np.argsort(np.lexsort((np.random.default_rng(0).random(len(y)), y))) % FOLD_COUNT
    methods = {
        "soft-margin USVM": (jusvm.soft_margin_usvm, {"C": C_VALUES, "alpha": ALPHAS}),
        "convex USVM": (jusvm.convex_usvm, {"C": C_VALUES, "alpha": ALPHAS}),
        # At α = 0.5 only the interval's midpoint, the mean, enters the fit.
        "linear SVM on the means": (jusvm.convex_usvm, {"C": C_VALUES, "alpha": [0.5]}),
    }
    print(f"Wisconsin breast cancer: {len(y)} rows, {x.shape[1]} intervals of mean ± error.")
    print(f"Each of {FOLD_COUNT} held-out folds is scored after a 5-fold sweep of the other rows.")
    print(f"Device: {jax.devices()[0].device_kind}. Times include compilation.\n")
    print(f"{'':25}{'accuracy':>9}{f'right at belief {BELIEF}':>21}{'fits':>6}{'time':>9}")
    for name, (solver, grid) in methods.items():
        start, fit_count = time.perf_counter(), 0
        predictions, confident_predictions = np.zeros((2, len(y)))
        for fold in range(FOLD_COUNT):
            test_mask = fold_ids == fold
            fit = jusvm.standardized(solver)
            result = jusvm.sweep(fit, x, y, grid=grid, weight=~test_mask, score=score_predictions)
            predictions[test_mask] = result.best.model.predict(x)[test_mask]
            confident_predictions[test_mask] = result.best.model.predict(x, alpha=BELIEF)[test_mask]
            fit_count += result.scores.size + 1
        accuracies = f"{np.mean(predictions == y):9.3f}{np.mean(confident_predictions == y):21.3f}"
        print(f"{name:25}{accuracies}{fit_count:6}{time.perf_counter() - start:7.1f} s")
    predictions, decisions = np.zeros((2, len(y)))
    for name, estimator in {
        "B-FSVM on the means": GridSearchCV(BFSVC(), {"C": C_VALUES}),
        "AutoSVC": AutoSVC(),
    }.items():
        start = time.perf_counter()
        for test_mask in fold_ids == np.arange(FOLD_COUNT)[:, None]:
            predictions[test_mask] = estimator.fit(x[~test_mask], y[~test_mask]).predict(
                x[test_mask]
            )
            if isinstance(estimator, AutoSVC):
                decisions[test_mask] = estimator.predict_or_abstain(x[test_mask], ERROR_RATE, 0)
        print(f"{name:25}{np.mean(predictions == y):9.3f}{time.perf_counter() - start:34.1f} s")
    is_decided = decisions != 0
    print(
        f"\nAt error_rate={ERROR_RATE}, AutoSVC decides {is_decided.mean():.0%} of the rows, and "
        f"errs on {np.mean((decisions != y)[is_decided]):.1%} of those."
    )


if __name__ == "__main__":
    main()
