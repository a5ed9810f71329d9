"""The first call of a process, with an empty compilation cache and with a filled one."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np

from .harness import Row, Timing

_SCRIPT = """
import time, numpy as np, jusvm
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from jusvm.estimators import BFSVC, USVC
from experiments.datasets import load_numeric_table
{setup}
start = time.perf_counter()
{call}
print(time.perf_counter() - start)
"""
_SMALL_DATA = """
x = np.random.default_rng(0).normal(size=(500, 10))
y, intervals = np.sign(x[:, 0] + x[:, 1] ** 2 - 1), jusvm.Linear(x, x + 0.1)
"""
_GRID_DATA = """
x, y = load_numeric_table("credit/german")
grid = {"C": np.logspace(-1, 2, 7), "gamma": np.logspace(-3, 0, 7)}
"""
_CALLS = {
    "convex_usvm": "jusvm.convex_usvm(intervals, y)",
    "bfsvm": "jusvm.bfsvm(x, y > 0)",
    "kernel_usvm": "jusvm.kernel_usvm(intervals, y)",
    "soft_margin_usvm": "jusvm.soft_margin_usvm(intervals, y)",
    "USVC": "USVC().fit(intervals, y)",
    "BFSVC": "BFSVC().fit(x, y)",
}


def _time_in_two_processes(setup: str, call: str) -> Timing:
    command = [sys.executable, "-c", _SCRIPT.format(setup=setup, call=call)]
    with tempfile.TemporaryDirectory() as cache_home:
        environment = os.environ | {"XDG_CACHE_HOME": cache_home}
        cold, cached = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
    return Timing(None, cold, cached, np.nan)


def time_first_fit(name: str) -> Iterator[Row]:
    yield Row(
        f"`{name}`, 500 × 10", _time_in_two_processes(_SMALL_DATA, _CALLS[name]), "", None, ""
    )


def time_first_grid_search() -> Iterator[Row]:
    timing, peer = (
        _time_in_two_processes(_GRID_DATA, f"GridSearchCV({name}(), grid, n_jobs=2).fit(x, y)")
        for name in ("BFSVC", "SVC")
    )
    job = "`GridSearchCV(BFSVC(), n_jobs=2)`: german, 5 folds × 49 pairs"
    yield Row(job, timing, "`SVC`", min(peer.first_seconds, peer.warm_seconds), "")


TITLE = "The first call"
JOBS = {f"first-{name}": partial(time_first_fit, name) for name in _CALLS}
JOBS["first-grid"] = time_first_grid_search
