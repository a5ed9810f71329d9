"""Stratified fold assignment, and folds as masks, so that every fit has the same shapes."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from .._core.padding import make_padded_index
from .._core.validation import Condition, check_conditions


class FoldMasks(NamedTuple):
    """Each fold's training and test rows. A row of weight 0 is in neither."""

    train: Bool[np.ndarray, "folds n"]
    test: Bool[np.ndarray, "folds n"]

    def make_test_index(self) -> Int[np.ndarray, "folds size"]:
        """Return each fold's test rows, padded by repeating the last.

        Unless the folds are very uneven, the size depends on the masks' shape alone, so other
        folds of the same data reuse the compilation.
        """
        fold_count, row_count = self.test.shape
        size = math.ceil(1.25 * row_count / fold_count) + 8
        while size < self.test.sum(1).max():
            size *= 2
        test_rows, size = map(np.flatnonzero, self.test), min(size, row_count)
        return np.array([rows[make_padded_index(len(rows), size)] for rows in test_rows], np.int32)


def make_fold_masks(
    folds: Any, labels: np.ndarray, weight: np.ndarray, groups: Any, key: jax.Array | None
) -> FoldMasks:
    """Validate and convert the ``folds``, ``groups`` and ``key`` of `sweep`."""
    n = len(weight)
    if isinstance(folds, int | np.integer):
        unit, ids = ("rows", np.arange(n)) if groups is None else ("groups", _as_ids(groups, n))
        unit_count = len(np.unique(ids[weight > 0]))
        if not 2 <= folds <= unit_count:
            raise ValueError(
                f"folds must be from 2 to the number of {unit}, {unit_count}; got {folds}"
            )
        seed = 0 if key is None else np.asarray(jax.random.key_data(key))
        folds = assign_folds(labels, int(folds), groups, weight=weight, seed=seed)
    elif groups is not None:
        raise ValueError("groups needs folds to be a count, since fold ids or masks fix the folds")
    if folds is None:
        return FoldMasks(weight[None] > 0, weight[None] > 0)
    folds = np.asarray(folds)
    if folds.shape == (n,):
        test = folds[None] == np.unique(folds)[:, None]
        train = ~test
    elif (
        folds.ndim in (2, 3)
        and (len(folds), folds.shape[-1]) == (2, n)
        and np.isin(folds, (0, 1)).all()
    ):
        train, test = folds.astype(bool).reshape(2, -1, n)
    else:
        raise ValueError(
            f"folds must be a count, a fold id for each of the {n} rows, a pair of training and "
            f"test masks of shape (folds, {n}), or None; got shape {folds.shape}"
        )
    for masks, part in ((train, "training"), (test, "test")):
        empty = np.flatnonzero(masks @ weight == 0)
        if len(empty):
            raise ValueError(f"fold {empty[0]} has no {part} row of positive weight")
    return FoldMasks(train & (weight > 0), test & (weight > 0))


def assign_folds(
    labels: ArrayLike,
    fold_count: int,
    groups: ArrayLike | None = None,
    *,
    x: Float[np.ndarray, "n d"] | None = None,
    weight: ArrayLike | None = None,
    seed: Any = 0,
) -> Int[np.ndarray, "n"]:
    """Return each row's fold, with every class spread as evenly as the groups allow.

    A fold is empty only if there are fewer groups than folds.

    Parameters
    ----------
    groups
        Rows of one group share a fold, and the order of the rows changes nothing.
    x
        The rows' values, which may be NaN. Copies of a row then count once, so neither the order
        of the rows nor repeating one instead of weighting it changes anything. Without
        ``groups``, the copies of a row are a group, so that none reveals another's label.
    weight
        Rows of weight 0 get fold 0 and do not affect the others. Other values are ignored.
    seed
        The seed of the shuffle.
    """
    labels = np.asarray(labels)
    n = len(labels)
    rows = np.arange(n) if weight is None else np.flatnonzero(np.asarray(weight) > 0)
    row_ids = np.arange(n) if x is None else _compute_row_keys(x)
    group_ids = row_ids if groups is None else _as_ids(groups, n)
    group_ids, row_ids, class_ids = (
        np.unique(values[rows], return_inverse=True)[1] for values in (group_ids, row_ids, labels)
    )
    order = np.lexsort(keys := np.stack([row_ids, class_ids, group_ids]))
    distinct = order[_find_run_starts(keys.T[order])]
    class_counts = np.zeros((group_ids.max() + 1, class_ids.max() + 1), np.int32)
    np.add.at(class_counts, (group_ids[distinct], class_ids[distinct]), 1)
    shuffle = np.random.default_rng(seed).permutation(len(class_counts))
    folds = np.zeros(n, int)
    folds[rows] = _balance_groups(class_counts[shuffle], fold_count)[np.argsort(shuffle)][group_ids]
    return folds


def _balance_groups(
    class_counts: Int[np.ndarray, "groups k"], fold_count: int
) -> Int[np.ndarray, "groups"]:
    """Give each group, largest first, the fold that minimises Σ (a fold's share of a class)².

    Ties go to the smallest fold. Groups of equal counts are assigned in one vectorised step, so
    single rows take one step for each class.
    """
    order = np.lexsort([*-class_counts.T[::-1], -class_counts.sum(1)])
    scale = 1.0 / class_counts.sum(0) ** 2
    loads, folds = np.zeros((fold_count, len(scale)), int), np.zeros(len(order), int)
    for run in np.split(order, _find_run_starts(class_counts[order])[1:]):
        counts = class_counts[run[0]]
        # A fold's next group costs ``cost``, and each further one ``increment`` more.
        cost, increment = loads @ (scale * counts), counts @ (scale * counts)
        depth = min(len(run), math.ceil(len(run) / fold_count + np.ptp(cost) / increment) + 1)
        added = np.arange(depth)[:, None]
        sizes, costs = loads.sum(1) + added * counts.sum(), cost + added * increment
        folds[run] = np.lexsort([sizes.ravel(), costs.ravel()])[: len(run)] % fold_count
        loads += np.outer(np.bincount(folds[run], minlength=fold_count), counts)
    return folds


def _find_run_starts(sorted_rows: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(True, (sorted_rows[1:] != sorted_rows[:-1]).any(1)))


def _compute_row_keys(x: np.ndarray) -> np.ndarray:
    """Return a number that identifies each row, and whose order survives rounding errors."""
    return (np.nan_to_num(x, nan=np.pi) * np.cos(np.arange(1, x.shape[1] + 1))).sum(1)


def _as_ids(groups: ArrayLike, row_count: int) -> np.ndarray:
    groups = np.asarray(groups)
    if groups.shape != (row_count,):
        raise ValueError(
            f"groups must have shape ({row_count},), one id for each row; got shape {groups.shape}"
        )
    try:
        check_conditions([Condition(groups == groups, "groups must not be missing", (groups,))])
        return np.unique(groups, return_inverse=True)[1]
    except TypeError as error:
        raise ValueError(f"groups must be all numbers or all strings: {error}") from error
