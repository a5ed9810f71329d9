"""Memberships from a basic scorer, out of fold so that no row's own label shapes its score."""

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from .. import membership
from .._model_selection.folds import assign_folds
from .base import TrainingData
from .logistic import fit_logistic

_FOLD_COUNT = 5
_CONTRADICTION_RATIO = 0.25
SCORE_RULES = {
    "linear": lambda score, y, weight: membership.linear(score, weight),
    "bridge": lambda score, y, weight: membership.bridge(score, weight),
    "logistic": membership.logistic,
    "probit": lambda score, y, weight: membership.probit(score, weight),
}


def compute_scored_memberships(
    training: TrainingData, scorer: Any, rule: str, blend: float
) -> np.ndarray:
    """Return each row's degree in each class, of shape (n, k)."""
    crisp = np.eye(training.labels.max() + 1)[training.labels]
    if rule == "blend":
        probabilities = _predict_out_of_fold(
            training, scorer, ("predict_proba", "decision_function")
        )
        # Any membership below 1 makes its row a support vector. A scorer that has learned nothing
        # gives each class its share, so only a probability well below that contradicts a label.
        shares = np.average(crisp, 0, training.weight)
        is_contradicted = (crisp * (probabilities - _CONTRADICTION_RATIO * shares)).sum(1) < 0
        return np.where(
            is_contradicted[:, None], blend * crisp + (1 - blend) * probabilities, crisp
        )
    scores = _predict_out_of_fold(training, scorer, ("decision_function", "predict_proba"))
    scores = np.where(np.isnan(scores), np.nan_to_num(np.median(scores[~np.isnan(scores)])), scores)
    columns = zip(scores.T, 2 * crisp.T - 1, strict=True)
    return np.stack([SCORE_RULES[rule](*column, training.weight) for column in columns], axis=1)


def _predict_out_of_fold(
    training: TrainingData, scorer: Any, methods: tuple[str, str]
) -> np.ndarray:
    """Return (n, k) outputs of the first method that the scorer has; NaN where it has no view."""
    labels, needs_probabilities = training.labels, methods[0] == "predict_proba"
    test_masks = assign_folds(labels, _FOLD_COUNT, x=training.x) == np.arange(_FOLD_COUNT)[:, None]
    usable = [m.any() and len(np.unique(labels[~m])) > labels.max() for m in test_masks]
    test_masks, outputs = test_masks[usable], np.full((len(labels), labels.max() + 1), np.nan)
    if scorer is None:
        method = "decision_function"
        parts = fit_logistic(training.x, labels, training.weight, ~test_masks)
    else:
        method = next((name for name in methods if hasattr(scorer, name)), "")
        if not method:
            raise TypeError(f"scorer needs predict_proba or decision_function; got {scorer!r}")
        parts = [_apply_scorer(training, scorer, method, mask) for mask in test_masks]
    for mask, values in zip(test_masks, parts, strict=True):
        outputs[mask] = values
    return softmax(outputs, 1) if needs_probabilities and method != methods[0] else outputs


# The scorer gets plain arrays and weights, whatever the caller has configured.
@config_context(enable_metadata_routing=False, transform_output="default")
def _apply_scorer(
    training: TrainingData, scorer: Any, method: str, test_mask: np.ndarray
) -> np.ndarray:
    weights = _make_weight_argument(scorer, training.weight[~test_mask])
    fitted = clone(scorer).fit(training.x[~test_mask], training.labels[~test_mask], **weights)
    values = getattr(fitted, method)(training.x[test_mask])
    return np.stack([-values, values], axis=1) / 2 if values.ndim == 1 else values


def _make_weight_argument(scorer: Any, weight: np.ndarray) -> dict[str, np.ndarray]:
    if isinstance(scorer, Pipeline):
        name, last = scorer.steps[-1]
        return {f"{name}__{key}": weight for key in _make_weight_argument(last, weight)}
    return {"sample_weight": weight} if has_fit_parameter(scorer, "sample_weight") else {}
