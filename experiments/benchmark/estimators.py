"""The estimators with default settings against scikit-learn's, in float64."""

import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC, LinearSVC

import jusvm
from jusvm.estimators import BFSVC, USVC

from ..datasets import make_interval_data, standardize_intervals
from .fuzzy import make_intelex_svc
from .harness import Row, measure_call, time_fastest_call


def time_estimator(name: str, row_count: int) -> Iterator[Row]:
    """The peer fits midpoints and crisp labels, which is an easier problem than jusvm's."""
    lo, hi, y = standardize_intervals(make_interval_data(row_count, 20, seed=100, separation=3.5))
    midpoint = (lo + hi) / 2
    estimator, x = (USVC(), jusvm.Linear(lo, hi)) if name == "USVC" else (BFSVC(), midpoint)
    label, peer = ("`LinearSVC`", LinearSVC(loss="hinge")) if name == "USVC" else ("`SVC`", SVC())
    if name == "BFSVC" and row_count > 10_000:
        label, peer = "intelex", make_intelex_svc()

    def run_grid_search(estimator: Any, x: Any) -> Any:
        return GridSearchCV(estimator, {"C": [0.1, 1, 10]}, error_score="raise").fit(x, y)

    calls = {
        "fit": lambda estimator, x: estimator.fit(x, y),
        "predict": lambda estimator, x: estimator.predict(x),
    }
    if row_count in (100, 10_000):
        calls["GridSearchCV"] = run_grid_search
    for action, call in calls.items():
        timing = measure_call(partial(call, estimator, x))
        with warnings.catch_warnings(action="ignore"):
            seconds = time_fastest_call(partial(call, peer, midpoint), budget_seconds=1)[1]
        yield Row(f"`{name}` {action}, {row_count:,} × 20", timing, label, seconds, "")
    if row_count == 100:
        timing = measure_call(partial(estimator.predict, x[:1]))
        seconds = time_fastest_call(partial(peer.predict, midpoint[:1]))[1]
        yield Row(f"`{name}` predict, 1 × 20", timing, label, seconds, "")


def time_kernel_usvc() -> Iterator[Row]:
    x, y = make_classification(
        600, 6, n_informative=5, n_redundant=0, n_classes=6, n_clusters_per_class=1, random_state=1
    )
    radius = np.random.default_rng(1).uniform(0.05, 0.5, x.shape)
    fit = partial(USVC(kernel="rbf").fit, jusvm.Linear(x - radius, x + radius), y)
    timing, start = measure_call(fit), time.process_time()
    note = f"α = {fit().alpha_:g}; {time.process_time() - start:.1f} s of CPU time when warm"
    yield Row('`USVC(kernel="rbf")` fit, 600 × 6, 6 classes', timing, "", None, note)


TITLE = "Estimators"
JOBS = {
    f"estimator-{name}-{label}": partial(time_estimator, name, row_count)
    for name in ("USVC", "BFSVC")
    for label, row_count in (("small", 100), ("medium", 10_000), ("large", 100_000))
}
JOBS |= {f"estimator-BFSVC-{n}": partial(time_estimator, "BFSVC", n) for n in (1000, 3000)}
JOBS["estimator-kernel-USVC"] = time_kernel_usvc
