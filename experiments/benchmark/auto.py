"""AutoSVC from a cold start, against a grid search of SVC."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from jusvm.estimators import AutoSVC

from ..datasets import load_table
from .harness import Row, measure_call, time_call

TEST_ROW_COUNT = 5000


def time_auto(row_count: int) -> Iterator[Row]:
    """The peer searches AutoSVC's C and its three gammas for RBF, and no other kernel."""
    frame, y = load_table("svm/magic")
    order = np.random.default_rng(0).permutation(len(y))
    x, train, test = scale(frame), order[:row_count], order[-TEST_ROW_COUNT:]
    timing = measure_call(partial(AutoSVC(verbose=False).fit, x[train], y[train]), repeat=False)
    C_values = np.unique(timing.result.cv_results_["param_C"])
    grid = {"C": C_values, "gamma": np.array([0.25, 1, 4]) * 0.5 / x.shape[1]}
    search = GridSearchCV(SVC(cache_size=1000), grid, n_jobs=-1)
    seconds = time_call(partial(search.fit, x[train], y[train]))[1]
    accuracy, peer = (model.score(x[test], y[test]) for model in (timing.result, search))
    job = f"`AutoSVC` fit: magic, {row_count:,} × {x.shape[1]}, compilation included"
    yield Row(
        job, timing, "`GridSearchCV(SVC)`", seconds, f"accuracy {accuracy:.3f}, peer {peer:.3f}"
    )


TITLE = "AutoSVC"
JOBS = {"auto-small": partial(time_auto, 1000), "auto-large": partial(time_auto, 10_000)}
