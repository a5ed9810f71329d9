"""Scaling in the row count, and sweeps against loops."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import jusvm

from ..datasets import make_interval_data, make_soft_labels, standardize_intervals
from .fuzzy import make_intelex_svc
from .harness import Row, Timing, measure_call
from .low_rank import time_low_rank_fit


def _time_linear_fit(model: str, row_count: int) -> tuple[Timing, float]:
    lo, hi, y = standardize_intervals(make_interval_data(row_count, 50, seed=100))
    if model == "convex USVM":
        return measure_call(
            partial(jusvm.convex_usvm, jusvm.Linear(lo, hi), y)
        ), 2 * lo.nbytes / 1e6
    m = np.clip(0.5 + 0.4 * y + np.random.default_rng(0).normal(0, 0.1, row_count), 0, 1)
    return measure_call(partial(jusvm.bfsvm, lo, m, kernel=jusvm.kernels.Linear())), lo.nbytes / 1e6


def time_million_rows(model: str) -> Iterator[Row]:
    baseline_timing = _time_linear_fit(model, 100_000)[0]
    timing, megabytes = _time_linear_fit(model, 1_000_000)
    note = (
        f"{timing.warm_seconds / baseline_timing.warm_seconds:.1f}× the time; "
        f"data is {megabytes:,.0f} MB"
    )
    yield Row(
        f"{model}, 1,000,000 × 50",
        timing,
        "12 × jusvm at 100,000",
        12 * baseline_timing.warm_seconds,
        note,
    )


def time_large_kernel_fit() -> Iterator[Row]:
    lo, _, y = standardize_intervals(make_interval_data(100_000, 50, seed=100, separation=4.5))
    x = lo.astype(np.float32)
    timing = measure_call(lambda: jusvm.bfsvm(x, y > 0).model.predict(x))
    peer = measure_call(lambda: make_intelex_svc().fit(x, y).predict(x))
    note = f"labels agree on {np.mean(timing.result == peer.result):.4f}"
    yield Row(
        "crisp RBF fit and prediction, 100,000 × 50", timing, "intelex", peer.warm_seconds, note
    )


def time_sweep_against_loop(model: str, row_count: int) -> Iterator[Row]:
    lo, hi, y = standardize_intervals(make_interval_data(row_count, 10, seed=100))
    fit: Any = jusvm.bfsvm if model == "B-FSVM" else jusvm.convex_usvm
    data = (lo, make_soft_labels(lo, y)) if model == "B-FSVM" else (jusvm.Linear(lo, hi), y)
    Cs = np.logspace(-2, 1, 16)
    timing = measure_call(
        lambda: jusvm.sweep(fit, *data, grid={"C": Cs}, folds=None, progress=False)
    )
    loop_timing = measure_call(lambda: [jax.block_until_ready(fit(*data, C=C)) for C in Cs])
    yield Row(
        f"`sweep` of 16 C: {model}, {row_count:,} × 10",
        timing,
        "our loop",
        loop_timing.warm_seconds,
        "",
    )


TITLE = "Scale and sweeps"
JOBS = {
    "scale-usvm": partial(time_million_rows, "convex USVM"),
    "scale-bfsvm": partial(time_million_rows, "linear B-FSVM"),
    "scale-kernel": time_large_kernel_fit,
    "scale-low-rank": partial(time_low_rank_fit, 1_000_000, 320),
} | {
    f"sweep-{key}-{label}": partial(time_sweep_against_loop, model, row_count)
    for key, model in (("usvm", "convex USVM"), ("bfsvm", "B-FSVM"))
    for label, row_count in (("small", 200), ("large", 5_000))
}
