"""One GPU against ThunderSVM, cuML and TorchKM, where those are installed, and against the CPU.

Without a GPU, the single fits run the accelerator's algorithm on the CPU and report no GPU figure.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.sparse import csr_matrix

import jusvm
from jusvm._core.placement import get_placement, use_placement

from ..datasets import (
    make_interval_data,
    make_midpoint_data,
    make_soft_labels,
    standardize_intervals,
)
from .admm import GAMMA
from .fuzzy import TABLES as CPU_TABLES
from .harness import Row, measure_call, time_call, time_fastest_call

# JAX would otherwise preallocate most of the GPU memory before a peer can allocate any.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
KERNEL = jusvm.kernels.RBF(GAMMA)
TABLES = {
    "gaussian-20k": partial(make_midpoint_data, 20_000, 50, seed=100),
    "gaussian-100k": partial(make_midpoint_data, 100_000, 50, seed=100),
} | {name: CPU_TABLES[name] for name in ("a9a", "magic", "taiwan")}
PEERS = {"thundersvm": "ThunderSVM", "cuml.svm": "cuML"}


def has_gpu() -> bool:
    return jax.default_backend() == "gpu"


def find_installed(*modules: str) -> list[str]:
    installed = [name for name in modules if importlib.util.find_spec(name.partition(".")[0])]
    for name in set(modules) - set(installed):
        print(f"Skipped: {name} is not installed.", file=sys.stderr)
    return installed


def compute_peer_gap(svc: Any, x: np.ndarray, y: np.ndarray, kernel: Any) -> float:
    """Return a fitted peer's relative duality gap at C = 1, whatever its sign conventions."""
    rows, coef = x[np.asarray(svc.support_)].astype(float), np.ravel(svc.dual_coef_).astype(float)
    model = jusvm.KernelModel(kernel, rows, coef, 0.0)
    f, b = np.asarray(model.decision(x)), np.ravel(svc.intercept_)
    half_norm = coef @ f[np.asarray(svc.support_)] / 2
    loss = min(np.maximum(1 - y * score, 0).sum() for score in (f + b, f - b, -f + b, -f - b))
    return float((half_norm + loss) / (abs(coef).sum() - half_norm) - 1)


def describe_gap(solution: jusvm.FuzzySolution, m: np.ndarray) -> str:
    return f"gap {solution.gap / (solution.objective - 2 * np.minimum(m, 1 - m).sum()):.0e}"


def time_single_fits(name: str) -> Iterator[Row]:
    """The peers fit crisp labels in both cases, since ThunderSVM has no row weights."""
    x, y = TABLES[name]()
    memberships = {"crisp": 1.0 * (y > 0), "soft": make_soft_labels(x, y)}
    gamma, x = 1 / (x.shape[1] * float(x.var())), x.astype(np.float32)
    kernel = jusvm.kernels.RBF(gamma)
    size_label = f"{name.partition('-')[0]}, {len(x):,} × {x.shape[1]}"
    modules = find_installed(*PEERS) if has_gpu() else []
    if not modules:
        with use_placement(get_placement()._replace(platform="gpu")):
            for kind, m in memberships.items():
                timing = measure_call(partial(jusvm.bfsvm, x, m, kernel=kernel), repeat=has_gpu())
                job = f"{kind}: {size_label}" + ("" if has_gpu() else ", on the CPU")
                yield Row(job, timing, "", None, describe_gap(timing.result, m))
    for module in modules:
        peer = PEERS[module]
        svc = importlib.import_module(module).SVC(C=1.0, gamma=gamma).fit(x, y)
        # A peer may be faster on a sparse copy of a matrix that is mostly zeros.
        layouts = [csr_matrix(x), x] if np.count_nonzero(x) < x.size / 2 else [x]
        seconds = min(time_fastest_call(partial(svc.fit, rows, y), 1.5)[1] for rows in layouts)
        gap = compute_peer_gap(svc, x, y, kernel)
        for kind, m in memberships.items():
            timing = measure_call(partial(jusvm.bfsvm, x, m, kernel=kernel, tol=gap))
            accuracy = f"{describe_gap(timing.result, m)}, peer {gap:.0e}"
            yield Row(f"{kind}: {size_label}", timing, peer, seconds, accuracy)
            if kind == "crisp":
                prediction_timing = measure_call(
                    lambda model=timing.result.model: np.asarray(model.predict(x))
                )
                expected, prediction_seconds = time_fastest_call(partial(svc.predict, x), 1.5)
                accuracy = (
                    f"labels agree on {np.mean(prediction_timing.result == np.ravel(expected)):.4f}"
                )
                yield Row(
                    f"prediction: {size_label}",
                    prediction_timing,
                    peer,
                    prediction_seconds,
                    accuracy,
                )


def time_million_rows() -> Iterator[Row]:
    if has_gpu():
        x, y = make_midpoint_data(1_000_000, 50, seed=100)
        timing = measure_call(partial(jusvm.bfsvm, x, y > 0, kernel=KERNEL))
        accuracy = describe_gap(timing.result, 1.0 * (y > 0))
        yield Row("crisp: gaussian, 1,000,000 × 50", timing, "", None, accuracy)


def time_regularisation_path() -> Iterator[Row]:
    for module in find_installed("torchkm.estimators") if has_gpu() else []:
        (x, y), Cs = make_midpoint_data(10_000, 50, seed=100), np.logspace(3, -3, 50)
        fold_ids = np.arange(len(y)) % 10
        # TorchKM's RBF kernel is exp(−2·sigma·distance²).
        make_peer = partial(importlib.import_module(module).TorchKMSVC, rbf_sigma=GAMMA / 2, cv=10)
        make_peer(Cs=Cs[-2:]).fit(x[::20], y[::20])
        peer, seconds = time_call(partial(make_peer(Cs=Cs, foldid=fold_ids + 1).fit, x, y))
        f = jusvm.KernelModel(KERNEL, x.astype(float), peer.alpha_, 0.0).decision(x)
        loss = np.maximum(1 - y * (f + peer.intercept_), 0).sum()
        optimum = jusvm.bfsvm(x, y > 0, C=peer.best_C_, kernel=KERNEL).objective
        excess = (peer.alpha_ @ f / 2 + peer.best_C_ * loss) / optimum - 1
        options = {"grid": {"C": Cs}, "kernel": KERNEL, "folds": fold_ids, "progress": False}
        timing = measure_call(partial(jusvm.sweep, jusvm.bfsvm, x, y > 0, **options))
        accuracy = (
            f"best accuracy {timing.result.scores.mean(1).max():.4f}, peer "
            f"{1 - peer.cv_mis_.min():.4f}; peer's objective {excess:+.0e}"
        )
        job = "crisp: `sweep` of 10 folds × 50 C and a refit, 10,000 × 50"
        yield Row(job, timing, "TorchKM", seconds, accuracy)


def time_usvm_grid() -> Iterator[Row]:
    if has_gpu():
        lo, hi, y = standardize_intervals(make_interval_data(100_000, 50, seed=100))
        grid = {"C": np.logspace(-3, 1, 8), "alpha": np.linspace(0.55, 0.95, 8)}
        x = jusvm.Linear(lo.astype(np.float32), hi.astype(np.float32))
        sweep = partial(jusvm.sweep, jusvm.convex_usvm, grid=grid, folds=None, progress=False)
        timing = measure_call(lambda: sweep(x, y).solutions.objective)
        with jax.default_device("cpu"):
            cpu_timing = measure_call(lambda: sweep(x, y).solutions.objective)
        accuracy = f"objectives within {abs(timing.result / cpu_timing.result - 1).max():.0e}"
        job = "convex USVM, `sweep` of 64 pairs, 100,000 × 50"
        yield Row(
            job, timing, f"our CPU path, {os.cpu_count()} cores", cpu_timing.warm_seconds, accuracy
        )


TITLE = "On a GPU"
JOBS = {f"gpu-{name}": partial(time_single_fits, name) for name in TABLES} | {
    "gpu-million": time_million_rows,
    "gpu-path": time_regularisation_path,
    "gpu-usvm": time_usvm_grid,
}
