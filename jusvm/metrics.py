"""Scores for classifiers that may abstain.

A row is decided where its best belief is at least ``level``, as in `Hyperplane.predict`. The
level 0.5 never abstains, and a tie goes to the first class. ``belief`` has shape (n,), the belief
in the second of two classes, or (n, k), in the order of ``classes``.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._core.arrays import AnyArray, Flag, as_floats, get_array_namespace, is_traced
from ._core.validation import Condition, as_row_weights, check_conditions, expect_non_negative
from ._models.base import is_decided

__all__ = ["confusion_matrix", "share_decided", "share_decided_rightly"]


def share_decided(
    belief: ArrayLike, level: ArrayLike = 0.9, *, weight: ArrayLike | None = None
) -> AnyArray:
    """Return the share of rows that are decided: the coverage.

    Parameters
    ----------
    belief
        Of shape (n,) or (n, k).
    level
        The belief needed, from 0.5 to 1. An array gives a result of its shape.
    weight
        Each row's weight.

    Examples
    --------
    >>> from jusvm.metrics import share_decided
    >>> print(share_decided([0.0, 0.4, 0.8, 1.0], [0.5, 0.75, 0.9]))
    [1.   0.75 0.5 ]
    """
    decisions = _decide(belief, level, weight)
    return _compute_share(decisions, decisions.decided, True)


def share_decided_rightly(
    y: ArrayLike,
    belief: ArrayLike,
    level: ArrayLike = 0.9,
    *,
    classes: ArrayLike | None = None,
    weight: ArrayLike | None = None,
) -> AnyArray:
    """Return the share of all rows that are decided, and for their own class.

    Divide by `share_decided` for the accuracy among the decided rows. With numeric labels both
    run under ``jit`` and ``vmap``, where bad input gives NaN.

    Parameters
    ----------
    y
        Each row's label.
    belief, level, weight
        As in `share_decided`.
    classes
        The labels in the order of ``belief``. The default is −1 and +1 for two classes, and
        0 to k − 1 for more.

    Examples
    --------
    >>> from jusvm.metrics import share_decided_rightly
    >>> print(share_decided_rightly([-1, -1, 1, -1], [0.0, 0.4, 0.8, 1.0], 0.75))
    0.5
    """
    decisions = _decide(belief, level, weight)
    truth, known = _find_class_indices(y, classes, decisions)
    right = get_array_namespace(truth, decisions).equal(truth, decisions.choice)
    return _compute_share(
        decisions, decisions.decided & right[(None,) * (decisions.decided.ndim - 1)], known
    )


def confusion_matrix(
    y: ArrayLike,
    belief: ArrayLike,
    level: ArrayLike = 0.9,
    *,
    classes: ArrayLike | None = None,
    weight: ArrayLike | None = None,
) -> np.ndarray:
    """Count rows by true class (rows) and decided class (columns), with the undecided last.

    The arguments are those of `share_decided_rightly`, with one level and concrete values. The
    result has shape (k, k + 1), and holds integers unless ``weight`` is given.

    Examples
    --------
    >>> from jusvm.metrics import confusion_matrix
    >>> print(confusion_matrix(["no", "no", "yes"], [0.0, 0.4, 1.0], classes=["no", "yes"]))
    [[1 0 1]
     [0 1 0]]
    """
    if is_traced((y, belief, level, classes, weight)):
        raise TypeError("confusion_matrix needs concrete values; call it outside jit and vmap")
    if np.ndim(level):
        raise ValueError(f"level must be one number here; got shape {np.shape(level)}")
    decisions = _decide(belief, level, weight)
    truth, _ = _find_class_indices(y, classes, decisions)
    k = decisions.classes
    cell = np.asarray(truth) * (k + 1) + np.where(decisions.decided, decisions.choice, k)
    counts = np.bincount(cell, None if weight is None else decisions.weight, k * (k + 1))
    return counts.reshape(k, k + 1)


class _Decisions(NamedTuple):
    """Each row's best class, and whether it is decided: the levels' axes, then the rows."""

    choice: AnyArray
    decided: AnyArray
    weight: AnyArray
    classes: int
    valid: Flag


def _decide(belief: ArrayLike, level: ArrayLike, weight: ArrayLike | None) -> _Decisions:
    belief, level = as_floats(belief, "belief"), as_floats(level, "level")
    if belief.ndim not in (1, 2) or belief.size == 0 or belief.shape[1:] == (1,):
        raise ValueError(
            f"belief must have shape (rows,) or (rows, classes), with a row or more and two "
            f"classes or more; got shape {belief.shape}"
        )
    weight = as_row_weights(weight, len(belief))
    valid = check_conditions(
        [
            Condition((belief >= 0) & (belief <= 1), "belief must be in [0, 1]", (belief,)),
            Condition((level >= 0.5) & (level <= 1), "level must be in [0.5, 1]", (level,)),
            expect_non_negative(weight, "weight"),
            Condition((weight > 0).any(), "every weight is 0"),
        ]
    )
    xp = get_array_namespace(belief, level, weight)
    if belief.ndim == 1:
        belief = xp.stack([1 - belief, belief], axis=1)
    best = belief.max(1)[(None,) * level.ndim]
    decided = is_decided(best, level[..., None])
    return _Decisions(belief.argmax(1), decided, weight, belief.shape[1], valid)


def _compute_share(decisions: _Decisions, row_mask: AnyArray, known: Flag) -> AnyArray:
    xp = get_array_namespace(decisions, row_mask, known)
    weight = xp.broadcast_to(xp.asarray(decisions.weight), row_mask.shape)
    share = xp.where(row_mask, weight, 0).sum(-1) / weight.sum(-1)
    return xp.where(decisions.valid & known, share, np.nan)[()]


def _find_class_indices(
    y: ArrayLike, classes: ArrayLike | None, decisions: _Decisions
) -> tuple[AnyArray, Flag]:
    """Return each label's index in ``classes``, and whether all traced labels have one."""
    k, rows = decisions.classes, len(decisions.choice)
    if classes is None:
        classes = (-1, 1) if k == 2 else range(k)
    xp = get_array_namespace(y, classes) if is_traced((y, classes)) else np
    y, classes = _as_labels(y, xp), _as_labels(classes, xp)
    if y.shape != (rows,):
        raise ValueError(f"y must have shape ({rows},), as belief does; got shape {y.shape}")
    if classes.shape != (k,) or (xp is np and len(set(classes.tolist())) < k):
        raise ValueError(f"classes must be {k} distinct labels, to match belief; got {classes}")
    matches = y[:, None] == classes[None]
    listed = f" {classes.tolist()}" if xp is np else ""
    rule = f"y must be one of the classes{listed}, so pass classes= in the order of belief"
    return matches.argmax(1), check_conditions([Condition(matches.any(1), rule, (y,))])


def _as_labels(values: ArrayLike, xp: Any) -> AnyArray:
    array = xp.asarray(values)
    # NumPy would turn a mixture such as [1, "other"] into text.
    return np.asarray(values, object) if array.dtype.kind == "U" else array
