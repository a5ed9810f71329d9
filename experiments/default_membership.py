"""Compare ``blend`` values on clean labels and with 20% of the labels flipped."""

import warnings
from itertools import product

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

import jusvm
from jusvm.estimators import BFSVC, FSVC

from .datasets import flip_labels, load_numeric_table
from .report import format_mean_std, print_table

TABLES = ("german", "australian", "japanese_crx", "thomas", "hmeq", "heloc", "taiwan_default")
METHODS = {"SVC": SVC()} | {
    f"{estimator_type.__name__}, blend {blend}": estimator_type(blend=blend, tol=1e-3)
    for estimator_type, blend in product((BFSVC, FSVC), (0, 0.5, 0.75, 0.95))
}
SEED_COUNT = 10


def evaluate_methods(name: str) -> np.ndarray:
    """Return accuracy and AUC, with axes (method, clean or flipped, metric, seed)."""
    x, y = load_numeric_table(f"credit/{name}", 1400)
    metrics = np.zeros((len(METHODS), 2, 2, SEED_COUNT))
    for seed, is_flipped in product(range(SEED_COUNT), (0, 1)):
        train_x, test_x, train_y, test_y = train_test_split(
            x, y, test_size=0.3, stratify=y, random_state=seed
        )
        for method_metrics, method in zip(metrics, METHODS.values(), strict=True):
            score = method.fit(
                train_x, flip_labels(train_y, 0.2 * is_flipped, seed)
            ).decision_function(test_x)
            method_metrics[is_flipped, :, seed] = (
                np.mean((score > 0) == (test_y > 0)),
                roc_auc_score(test_y, score),
            )
    return metrics


def main() -> None:
    warnings.simplefilter("ignore", jusvm.DegenerateWarning)
    metrics = np.stack([evaluate_methods(name) for name in TABLES], axis=1)
    rows = []
    for method, method_metrics in zip(METHODS, metrics, strict=True):
        worst_difference = (method_metrics - metrics[0])[:, 0].mean(-1).min(0)
        rows.append(
            [
                method,
                *map(format_mean_std, method_metrics.mean(0).reshape(4, -1)),
                "{:+.3f}, {:+.3f}".format(*worst_difference),
            ]
        )
    header = ["Method", "Clean accuracy", "Clean AUC", "Flipped accuracy", "Flipped AUC"]
    title = f"Means over {len(TABLES)} credit tables, ± the deviation over {SEED_COUNT} seeds"
    print_table(title, [*header, "Worst clean table, against SVC"], rows)


if __name__ == "__main__":
    main()
