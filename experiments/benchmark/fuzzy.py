"""The kernel SVMs against scikit-learn-intelex, in float32."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

import jusvm
from jusvm.estimators import FSVC

from ..datasets import load_numeric_table, load_table, make_loan_data, make_soft_labels
from ..peers import compute_fuzzy_objective, duplicate_rows_by_label
from .admm import time_against_admm
from .harness import Row, measure_call, time_call, time_fastest_call

TABLES = {
    "heloc": partial(load_numeric_table, "credit/heloc"),
    "magic": partial(load_numeric_table, "svm/magic"),
    "a9a": partial(load_numeric_table, "svm/a9a", 32_561),
    "taiwan": partial(load_numeric_table, "credit/taiwan_default"),
    "loans": partial(make_loan_data, 10_000, seed=100),
}


def load_scaled_table(name: str, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give rare one-hot levels unit variance too, which frees many more rows."""
    x, y = load_numeric_table(name, row_count)
    return StandardScaler().fit_transform(x), y


C_RANGE_TABLES = {name: TABLES[name] for name in ("heloc", "magic", "loans")} | {
    "scaled a9a": partial(load_scaled_table, "svm/a9a", 10_000),
    "scaled hmeq": partial(load_scaled_table, "credit/hmeq", 5960),
}


def make_intelex_svc(**settings: Any) -> Any:
    from sklearnex.svm import SVC

    return SVC(cache_size=8000, **settings)


def compute_relative_gap(svc: Any, x: np.ndarray, m: np.ndarray) -> float:
    """Return a fitted SVC's duality gap, on the scale of jusvm's ``tol``."""
    coef = np.ravel(svc.dual_coef_).astype(float)
    support_scores = svc.decision_function(svc.support_vectors_) - svc.intercept_
    half_norm = coef @ support_scores / 2
    p, q = svc.C * m, svc.C * (1 - m)
    dual = abs(coef).sum() - half_norm - 2 * np.minimum(p, q).sum()
    return compute_fuzzy_objective(half_norm, svc.decision_function(x), p, q) / dual - 1


def _compare_fits(label: str, x: np.ndarray, m: np.ndarray, C: float) -> tuple[Row, Any]:
    """Return the row of a fit to the peer's own duality gap, and the fitted peer."""
    gamma, peer_data = 1 / (x.shape[1] * float(x.var())), duplicate_rows_by_label(x, m, 1 - m)
    peer, seconds = time_fastest_call(partial(make_intelex_svc(C=C, gamma=gamma).fit, *peer_data))
    gap = compute_relative_gap(peer, x, m)
    timing = measure_call(partial(jusvm.bfsvm, x, m, C=C, kernel=jusvm.kernels.RBF(gamma), tol=gap))
    objective = timing.result.objective - 2 * C * np.minimum(m, 1 - m).sum()
    accuracy = f"gap {timing.result.gap / objective:.0e}, peer {gap:.0e}"
    return Row(f"{label}, {len(x):,} × {x.shape[1]}", timing, "intelex", seconds, accuracy), peer


def time_single_fits(name: str) -> Iterator[Row]:
    x, y = TABLES[name]()
    soft_membership, x = make_soft_labels(x, y), x.astype(np.float32)
    row, peer = _compare_fits(f"crisp: {name}", x, 1.0 * (y > 0), 1.0)
    yield row
    timing = measure_call(partial(row.timing.result.model.decision, x))
    expected, seconds = time_fastest_call(partial(peer.decision_function, x))
    accuracy = f"scores within {abs(timing.result - expected).max():.0e}"
    yield Row(row.job.replace("crisp", "prediction"), timing, "intelex", seconds, accuracy)
    yield _compare_fits(f"soft: {name}", x, soft_membership, 1.0)[0]


def time_range_of_C(name: str) -> Iterator[Row]:
    x, y = C_RANGE_TABLES[name]()
    for C in (0.1, 10.0, 100.0):
        yield _compare_fits(f"crisp, C = {C:g}: {name}", x.astype(np.float32), 1.0 * (y > 0), C)[0]


def time_grid_search() -> Iterator[Row]:
    x, y = TABLES["heloc"]()
    m, x, folds = make_soft_labels(x, y), x.astype(np.float32), np.arange(len(y)) % 5
    grid = {"C": np.logspace(-1, 1, 5), "kernel.gamma": np.logspace(-1, 0.5, 4) / x.shape[1]}
    options = {"kernel": jusvm.kernels.RBF(), "progress": False, "refit": False}
    timing = measure_call(
        lambda: jusvm.sweep(jusvm.bfsvm, x, m, grid=grid, folds=folds, **options), False
    )
    peer_data = duplicate_rows_by_label(x[folds > 0], m[folds > 0], 1 - m[folds > 0])

    def score_first_fold() -> list[float]:
        fits = (
            make_intelex_svc(C=C, gamma=gamma).fit(*peer_data)
            for C, gamma in product(*grid.values())
        )
        return [((fit.predict(x[folds == 0]) > 0) == (m[folds == 0] > 0.5)).mean() for fit in fits]

    scores, seconds = time_call(score_first_fold)
    accuracy = f"accuracies within {abs(timing.result.scores[..., 0].ravel() - scores).max():.3f}"
    job = "soft: heloc, `sweep` of 5 folds × 20 pairs, compilation included"
    yield Row(job, timing, "intelex (1/5 run)", 5 * seconds, accuracy)


def time_multiclass_fit() -> Iterator[Row]:
    frame, labels = load_table("svm/letter")
    x = StandardScaler().fit_transform(frame).astype(np.float32)
    train, test = (x[:16_000], labels[:16_000]), (x[16_000:], labels[16_000:])
    timing = measure_call(lambda: FSVC(rule="crisp").fit(*train))
    peer, seconds = time_fastest_call(lambda: make_intelex_svc().fit(*train))
    accuracy = f"accuracy {timing.result.score(*test):.4f}, peer {peer.score(*test):.4f}"
    yield Row("crisp: letter, 26 classes, 16,000 × 16", timing, "intelex", seconds, accuracy)
    prediction_timing = measure_call(lambda: timing.result.predict(test[0]))
    seconds = time_fastest_call(lambda: peer.predict(test[0]))[1]
    yield Row("prediction: letter, 4,000 rows", prediction_timing, "intelex", seconds, accuracy)


TITLE = "Fuzzy SVMs"
JOBS = {f"fuzzy-{name}": partial(time_single_fits, name) for name in TABLES}
JOBS |= {f"fuzzy-C-{n.split()[-1]}": partial(time_range_of_C, n) for n in C_RANGE_TABLES}
JOBS |= {"fuzzy-grid": time_grid_search, "fuzzy-letter": time_multiclass_fit}
JOBS["fuzzy-admm"] = partial(time_against_admm, 3_000, 5, np.logspace(-3, 1, 20))
