"""The result of a sweep, and the ranking of its grid points."""

import math
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np

from .._core.extras import needs_extra
from .._core.solution import SolveError, Status, has_failed

if TYPE_CHECKING:
    import pandas as pd


class SweepResult(eqx.Module):
    """What `sweep` found.

    With ``folds=None`` there is no fold axis, and all but ``grid`` and ``solutions`` is ``None``.

    Attributes
    ----------
    grid
        The values tried. Its order is the order of the axes below.
    scores
        Held-out values of the score that chooses the best, with the grid's axes and then the
        folds. A failed fit's is NaN.
    solutions
        One `Solution` whose leaves have those same leading axes. ``solutions.status`` marks
        each fit.
    best_params
        The values with the highest mean score. One that failed on any fold is never chosen, and
        one that is degenerate on any fold only if all are.
    best
        The solution for ``best_params`` on all rows, or ``None`` without ``refit``.
    scores_by_name
        Every score, in the shape of ``scores``. A single scorer has the name ``"score"``.
    held_out_decisions
        ``model.decision`` for each row, from the fold that tests it: the grid's axes, then (n,),
        or (n, k) for many classes. A row that several folds test has their mean. It is NaN for a
        row that no fold tests, that has weight 0, or whose fit failed. The attribute is ``None``
        if ``model.decision`` does not take the rows, which only score functions allow.
    """

    grid: dict[str, Any]
    scores: Any
    solutions: Any
    best_params: Any
    best: Any
    scores_by_name: dict[str, Any] | None = None
    held_out_decisions: Any = None

    @property
    def best_index(self) -> tuple[int, ...] | None:
        """The index of ``best_params`` on each of the grid's axes."""
        return None if self.scores is None else find_best_index(self.scores, self.solutions.status)

    @property
    def out_of_fold_scores(self) -> np.ndarray | None:
        """The ``held_out_decisions`` of ``best_params``, of shape (n,) or (n, k)."""
        return None if self.held_out_decisions is None else self.held_out_decisions[self.best_index]

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas DataFrame with a row for each grid point, the last axis varying fastest.

        The columns have the names of ``GridSearchCV.cv_results_``: ``param_<name>``, and for each
        score ``mean_test_<name>``, ``std_test_<name>`` and ``rank_test_<name>``. Then come
        ``failed_fit_count`` and ``degenerate_fit_count``. Points with such fits rank last, as for
        ``best_params``. A parameter whose values are not scalars is given by its index on its axis.
        """
        with needs_extra("estimators"):
            import pandas as pd
        shape = np.shape(self.solutions.status)[: len(self.grid)]
        status = np.reshape(self.solutions.status, (math.prod(shape), -1))
        columns = {}
        for (name, values), index in zip(self.grid.items(), np.indices(shape), strict=True):
            is_scalar = eqx.is_array(values) and values.ndim == 1
            columns[f"param_{name}"] = (np.asarray(values)[index] if is_scalar else index).ravel()
        for name, scores in (self.scores_by_name or {}).items():
            scores = np.reshape(scores, status.shape)
            columns[f"mean_test_{name}"] = scores.mean(1)
            columns[f"std_test_{name}"] = scores.std(1)
            columns[f"rank_test_{name}"] = rank_grid_points(scores, status)
        columns["failed_fit_count"] = has_failed(status).sum(1)
        columns["degenerate_fit_count"] = (status == Status.degenerate).sum(1)
        return pd.DataFrame(columns)


def rank_grid_points(scores: np.ndarray, status: np.ndarray) -> np.ndarray:
    """Rank the flattened grid from 1: converged points, then degenerate ones, then those of NaN.

    The last axis of both arguments is the folds. Equal points share their lowest rank.
    """
    mean, is_converged = np.ravel(scores.mean(-1)), np.ravel((status == Status.converged).all(-1))
    tier = np.where(np.isnan(mean), 2, ~is_converged)
    keys = tier * len(mean) + np.unique(-mean, return_inverse=True)[1]
    return np.searchsorted(np.sort(keys), keys) + 1


def find_best_index(scores: np.ndarray, status: np.ndarray) -> tuple[int, ...]:
    if np.isnan(scores.mean(-1)).all():
        if not has_failed(status).any():
            raise ValueError("score returned NaN for every point of the grid")
        raise SolveError(Status(int(np.bincount(status[has_failed(status)]).argmax())))
    best = rank_grid_points(scores, status).argmin()
    return tuple(map(int, np.unravel_index(best, scores.shape[:-1])))
