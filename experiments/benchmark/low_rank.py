"""Approximate kernel fits against scikit-learn's Nyström features and linear SVM."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import jusvm

from .harness import Row, measure_call

TEST_ROW_COUNT = 100_000


def make_cluster_data(row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 rows of 20 features from 40 overlapping clusters, of alternating classes."""
    rng = np.random.default_rng(seed)
    centres, cluster = rng.normal(size=(40, 20)), rng.integers(40, size=row_count)
    x = 0.75 * centres.astype(np.float32)[cluster] + rng.standard_normal(
        (row_count, 20), np.float32
    )
    return x, cluster % 2


def time_low_rank_fit(row_count: int, rank: int) -> Iterator[Row]:
    """The peer is more accurate at an equal rank, so it gets four fifths of jusvm's."""
    x, y = make_cluster_data(row_count + TEST_ROW_COUNT, seed=100)
    train, test = (x[:row_count], y[:row_count]), (x[row_count:], y[row_count:])
    gamma = 1 / (x.shape[1] * x.var())
    options: dict[str, Any] = {"kernel": jusvm.kernels.RBF(gamma), "rank": rank}
    timing = measure_call(lambda: jusvm.bfsvm(*train, **options).model)
    pipeline = make_pipeline(
        Nystroem(gamma=gamma, n_components=rank * 4 // 5, random_state=0), LinearSVC()
    )
    peer = measure_call(lambda: pipeline.fit(*train), repeat=False)
    accuracy = np.mean((timing.result.predict(test[0]) > 0) == test[1])
    note = (
        f"accuracy {accuracy:.4f}, peer {pipeline.score(*test):.4f} "
        f"in {peer.peak_megabytes:,.0f} MB"
    )
    job = f"crisp RBF, `rank={rank}`, {row_count:,} × 20"
    yield Row(job, timing, f"`Nystroem` of {rank * 4 // 5} + `LinearSVC`", peer.warm_seconds, note)
