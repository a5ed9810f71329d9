"""The ``score`` argument of `sweep`, and the scores that need only the held-out decisions."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .._core.arrays import as_floats
from .._core.validation import Condition, check_conditions, expect_finite
from ..metrics import confusion_matrix
from .folds import FoldMasks

# (class indices, decisions of shape (m,) or (m, k), weights) -> a score to maximise
type DecisionScorer = Callable[[np.ndarray, np.ndarray, np.ndarray], float]


class Scorers(NamedTuple):
    """The scorers by name. Those of models are compiled with the fit, and the others never are."""

    names: tuple[str, ...]
    of_models: dict[str, Callable[..., Any]]
    of_decisions: dict[str, DecisionScorer]


def score_accuracy(labels: np.ndarray, decisions: np.ndarray, weight: np.ndarray) -> float:
    confusion = _compute_confusion(labels, decisions, weight)
    return confusion.trace() / confusion.sum()


def score_balanced_accuracy(labels: np.ndarray, decisions: np.ndarray, weight: np.ndarray) -> float:
    """Return the mean recall of the classes that occur."""
    confusion = _compute_confusion(labels, decisions, weight)
    totals = confusion.sum(1)
    return np.mean(confusion.diagonal()[totals > 0] / totals[totals > 0])


def score_cost(
    cost: Float[np.ndarray, "k k"], labels: np.ndarray, decisions: np.ndarray, weight: np.ndarray
) -> float:
    """Return the negated mean of ``cost[true class, predicted class]``."""
    confusion = _compute_confusion(labels, decisions, weight)
    return -(cost * confusion).sum() / confusion.sum()


def score_roc_auc(labels: np.ndarray, decisions: np.ndarray, weight: np.ndarray) -> float:
    """Return the area under the ROC curve, or its one-vs-rest mean over the classes that occur."""
    if decisions.ndim == 1:
        return _compute_auc(labels == 1, decisions, weight)
    classes = np.unique(labels[weight > 0])
    return np.mean([_compute_auc(labels == c, decisions[:, c], weight) for c in classes]).item()


NAMED_SCORERS: dict[str, DecisionScorer] = {
    "accuracy": score_accuracy,
    "balanced_accuracy": score_balanced_accuracy,
    "roc_auc": score_roc_auc,
}


def _compute_confusion(labels: np.ndarray, decisions: np.ndarray, weight: np.ndarray) -> np.ndarray:
    is_binary = decisions.ndim == 1
    classes = np.arange(2 if is_binary else decisions.shape[1])
    belief = decisions > 0 if is_binary else decisions.argmax(1)[:, None] == classes
    return confusion_matrix(labels, belief, 0.5, classes=classes, weight=weight)[:, :-1]


def _compute_auc(is_positive: np.ndarray, decisions: np.ndarray, weight: np.ndarray) -> float:
    """Return the Mann–Whitney statistic, in which a tie counts one half."""
    ranks = np.unique(decisions, return_inverse=True)[1]
    positive, negative = (np.bincount(ranks, weight * mask) for mask in (is_positive, ~is_positive))
    return positive @ (negative.cumsum() - negative / 2) / (positive.sum() * negative.sum())


def make_scorers(score: Any, class_count: int, data_count: int) -> Scorers:
    """Validate ``score``. As in ``GridSearchCV``, a single scorer has the name "score"."""
    if isinstance(score, list | tuple) and all(isinstance(name, str) for name in score):
        score = {name: name for name in score}
    elif not isinstance(score, Mapping):
        score = {"score": "accuracy" if score is None else score}
    if not score or not all(isinstance(name, str) for name in score):
        raise ValueError(f"score must hold one or more scorers, with string keys; got {[*score]}")
    scorers = Scorers(tuple(score), {}, {})
    for name, scorer in score.items():
        if callable(scorer):
            _check_signature(scorer, data_count)
            scorers.of_models[name] = scorer
        else:
            scorers.of_decisions[name] = make_decision_scorer(scorer, class_count)
    return scorers


def make_decision_scorer(score: Any, class_count: int) -> DecisionScorer:
    """Return the scorer for a name or a cost matrix."""
    if isinstance(score, str) and score in NAMED_SCORERS:
        return NAMED_SCORERS[score]
    if isinstance(score, str) or not hasattr(score, "__len__"):
        raise ValueError(
            f"score must be one of {list(NAMED_SCORERS)}, a cost matrix, a function, or a dict of "
            f"these; got {score!r}"
        )
    cost = np.asarray(as_floats(score, "the cost matrix in score"))
    if cost.shape != (class_count, class_count):
        raise ValueError(
            f"the cost matrix in score must have shape ({class_count}, {class_count}), for each "
            f"true and each predicted class; got shape {cost.shape}"
        )
    check_conditions([expect_finite(cost, "the cost matrix in score")])
    return functools.partial(score_cost, cost)


def _check_signature(function: Callable[..., Any], data_count: int) -> None:
    try:
        inspect.signature(function).bind(*[None] * (data_count + 2))
    except TypeError as error:
        raise TypeError(
            f"a score function must take (model, *data, weight), here {data_count + 2} positional "
            f"arguments; got {function!r}: {error}"
        ) from None


def check_scorable(scorers: Scorers, y: np.ndarray, labels: np.ndarray, masks: FoldMasks) -> None:
    """Raise if a scorer of decisions cannot read ``y``, or is undefined on a fold."""
    if not scorers.of_decisions:
        return
    rule = "a named score or a cost matrix needs labels of +1 or -1, or memberships in [0, 1]"
    check_conditions([Condition(((y >= 0) & (y <= 1)) | (y == -1), rule, (y,))])
    if score_roc_auc in scorers.of_decisions.values():
        for fold, mask in enumerate(masks.test):
            if np.ptp(labels[mask]) == 0:
                raise ValueError(
                    f'score="roc_auc" needs two classes among the test rows, and fold {fold} has '
                    "one. Use fewer folds."
                )


def score_folds(
    scorer: DecisionScorer,
    decisions: np.ndarray,
    labels: Int[np.ndarray, "n"],
    weight: Float[np.ndarray, "n"],
    masks: FoldMasks,
) -> Float[np.ndarray, "points folds"]:
    """Score decisions of shape (points, folds, padded test rows, …). A NaN among them gives NaN."""
    scores = np.full(decisions.shape[:2], np.nan)
    for fold, mask in enumerate(masks.test):
        fold_labels, fold_weight = labels[mask], weight[mask]
        for point, values in enumerate(decisions[:, fold, : len(fold_labels)]):
            if not np.isnan(values).any():
                scores[point, fold] = scorer(fold_labels, values, fold_weight)
    return scores
