"""The uncertain SVMs against SLSQP, Clarabel and LinearSVC."""

import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np
from sklearn.svm import LinearSVC

import jusvm

from ..datasets import (
    load_breast_cancer_intervals,
    make_interval_data,
    make_pattern_data,
    standardize_intervals,
)
from ..peers import (
    PaperModel,
    compute_convex_objective,
    solve_kernel_usvm_clarabel,
    solve_usvm_clarabel,
)
from .harness import Row, measure_call, time_call


def time_paper_grid() -> Iterator[Row]:
    """SLSQP stops, for each pair, at the first random start that matches jusvm's objective."""
    grid = {"C": [1, 2, 3, 4, 10, 20, 40], "alpha": [0.9, 0.95, 0.99]}
    datasets = [make_interval_data(40, 2, seed) for seed in range(100, 110)]

    def sweep_all() -> list[np.ndarray]:
        fit = partial(jusvm.sweep, jusvm.soft_margin_usvm, grid=grid, folds=None)
        return [fit(jusvm.Linear(lo, hi), y).solutions.objective for lo, hi, y in datasets]

    timing, rng = measure_call(sweep_all), np.random.default_rng(0)
    seconds, start_count, max_relative_gap = 0.0, 0, -np.inf
    for dataset, objectives in zip(datasets, timing.result, strict=True):
        for (C, alpha), objective in zip(product(*grid.values()), objectives.flat, strict=True):
            for _ in range(100):
                solve_peer = partial(PaperModel(*dataset, C, alpha).solve_slsqp, rng.normal(size=2))
                peer_solution, elapsed_seconds = time_call(solve_peer)
                seconds, start_count = seconds + elapsed_seconds, start_count + 1
                relative_gap = (peer_solution.objective - objective) / (1 + abs(objective))
                max_relative_gap = max(max_relative_gap, relative_gap)
                if relative_gap >= -1e-4:
                    break
    peer = f"SLSQP, {start_count / 21 / len(datasets):.1f} starts a pair"
    job = "model (10), 40 × 2, `sweep` of 7 × 3 pairs, ten tables"
    yield Row(job, timing, peer, seconds, f"peer at most {max_relative_gap:.0e} ahead")


def time_paper_breast_cancer() -> Iterator[Row]:
    lo, hi, y = standardize_intervals(load_breast_cancer_intervals())
    timing = measure_call(lambda: jusvm.soft_margin_usvm(jusvm.Linear(lo, hi), y))
    initial_direction = y @ (lo + hi)
    peer_solution, seconds = time_call(
        lambda: PaperModel(lo, hi, y, 1.0, 0.95).solve_slsqp(initial_direction)
    )
    accuracy = f"objective {timing.result.objective:.4f}, peer {peer_solution.objective:.4f}"
    yield Row("model (10), 569 × 10", timing, "SLSQP, one start", seconds, accuracy)


def time_convex_usvm(row_count: int, feature_count: int) -> Iterator[Row]:
    lo, hi, y = standardize_intervals(make_interval_data(row_count, feature_count, seed=100))
    timing = measure_call(lambda: jusvm.convex_usvm(jusvm.Linear(lo, hi), y))
    problem = lo + 0.05 * (hi - lo), lo + 0.95 * (hi - lo), y, np.ones(row_count)
    peer_solutions = [
        solve_usvm_clarabel(*problem, direct_solve_method=name) for name in ("qdldl", "faer")
    ]
    peer = min(peer_solutions, key=lambda peer_solution: peer_solution.seconds)
    excess = (
        compute_convex_objective(*problem, timing.result.model.w, timing.result.model.b)
        / peer.objective
        - 1
    )
    job = f"convex USVM, {row_count:,} × {feature_count}"
    yield Row(job, timing, "Clarabel", peer.seconds, f"objective {excess:+.0e}")


def time_large_sweep() -> Iterator[Row]:
    """The peer has no α, so its time is that of each C on one fold, counted 40 times."""
    lo, hi, y = standardize_intervals(make_interval_data(100_000, 50, seed=100))
    grid = {"C": np.logspace(-3, 1, 8), "alpha": np.linspace(0.55, 0.95, 8)}
    sweep = partial(jusvm.sweep, jusvm.convex_usvm, grid=grid, progress=False)
    timing = measure_call(lambda: sweep(jusvm.Linear(lo, hi), y), repeat=False)
    train = np.arange(len(y)) % 5 > 0
    midpoint = (lo + hi)[train] / 2

    def fit_all() -> None:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(
                pool.map(lambda C: LinearSVC(C=C, loss="hinge").fit(midpoint, y[train]), grid["C"])
            )

    with warnings.catch_warnings(action="ignore"):
        seconds = 40 * time_call(fit_all)[1]
    failure_count = (timing.result.solutions.status > jusvm.Status.degenerate).sum()
    job = "convex USVM, `sweep` of 5 folds × 64 pairs, 100,000 × 50, compilation included"
    accuracy = f"{failure_count} of ours failed; peer stops at 1,000 epochs"
    yield Row(job, timing, "`LinearSVC` on midpoints (1/40 run)", seconds, accuracy)


def time_fuzzy_labels() -> Iterator[Row]:
    lo, hi, y = standardize_intervals(make_interval_data(5_000, 20, seed=100))
    label_membership = np.random.default_rng(0).uniform(0.7, 1, len(y))
    timing = measure_call(
        lambda: jusvm.convex_usvm(jusvm.Linear(lo, hi), y, membership=label_membership)
    )
    low, high = (np.tile(lo + u * (hi - lo), (2, 1)) for u in (0.05, 0.95))
    peer = solve_usvm_clarabel(
        low, high, np.r_[y, -y], np.r_[label_membership, 1 - label_membership]
    )
    accuracy = f"objective {timing.result.objective / peer.objective - 1:+.0e}"
    yield Row(
        "convex USVM with memberships, 5,000 × 20", timing, "Clarabel", peer.seconds, accuracy
    )


def time_kernel_usvm(row_count: int) -> Iterator[Row]:
    lo, hi, y = make_pattern_data("checkerboard", row_count, seed=100)
    x, kernel = jusvm.Linear(lo, hi), jusvm.kernels.RBF(4.0)
    timing = measure_call(lambda: jusvm.kernel_usvm(x, y, C=10.0, kernel=kernel))
    # The peer gets only the centres with nonzero coefficients, which does not change the optimum.
    centres = np.flatnonzero(timing.result.model.coef)
    peer = solve_kernel_usvm_clarabel((lo + hi) / 2, (hi - lo) / 4, y, centres, gamma=4.0, C=10.0)
    accuracy = f"objective {timing.result.objective / peer.objective - 1:+.0e}"
    yield Row(f"kernel USVM, {row_count:,} × 2", timing, "Clarabel", peer.seconds, accuracy)


TITLE = "Uncertain SVMs"
JOBS = {
    "usvm-paper-grid": time_paper_grid,
    "usvm-paper-569": time_paper_breast_cancer,
    "usvm-convex-2000": partial(time_convex_usvm, 2_000, 20),
    "usvm-convex-10000": partial(time_convex_usvm, 10_000, 50),
    "usvm-sweep": time_large_sweep,
    "usvm-memberships": time_fuzzy_labels,
    "usvm-kernel": partial(time_kernel_usvm, 2_000),
}
