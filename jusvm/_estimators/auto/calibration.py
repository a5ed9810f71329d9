"""Probabilities and error rates, from held-out scores."""

import equinox as eqx
import numpy as np
from jaxtyping import Float
from scipy.special import log_expit, softmax
from sklearn import config_context
from sklearn.linear_model import LogisticRegression

# The deviation of the slope's Gaussian prior. Each bias has a deviation of 1.
_SLOPE_PRIOR = 5.0
# A slope of 0 would make the ranking of rows, and so the AUC, depend on rounding.
_MIN_SLOPE = 1e-3


class Calibration(eqx.Module):
    """Platt's sigmoid of each class's margin, with one slope for all classes.

    Attributes
    ----------
    thresholds, error_rates
        Decreasing probabilities, and the increasing held-out error rate of the rows whose most
        probable class reaches each.
    """

    slope: float
    bias: Float[np.ndarray, "k"]
    thresholds: Float[np.ndarray, "t"]
    error_rates: Float[np.ndarray, "t"]

    def compute_logits(self, margins: Float[np.ndarray, "m k"]) -> Float[np.ndarray, "m k"]:
        return self.slope * margins + self.bias

    def compute_probabilities(self, margins: Float[np.ndarray, "m k"]) -> Float[np.ndarray, "m k"]:
        return softmax(log_expit(self.compute_logits(margins)), axis=1)

    def find_threshold(self, error_rate: float) -> float:
        """Return the least probability at which the held-out rows meet ``error_rate``."""
        count = np.searchsorted(self.error_rates, error_rate, side="right")
        return self.thresholds[count - 1] if count else np.inf


def fit_calibration(margins: np.ndarray, membership: np.ndarray, weight: np.ndarray) -> Calibration:
    slope, bias = _fit_sigmoid(margins, membership, weight)
    if slope < _MIN_SLOPE:
        slope, bias = _MIN_SLOPE, _fit_sigmoid(0 * margins, membership, weight)[1]
    probabilities = Calibration(slope, bias, bias[:0], bias[:0]).compute_probabilities(margins)
    order = np.argsort(-probabilities.max(1), kind="stable")
    thresholds, weight = probabilities.max(1)[order], weight[order]
    errors = np.maximum(1 - membership[order, probabilities.argmax(1)[order]], 0)
    # One more error keeps a few lucky rows from promising a low rate, as in conformal risk
    # control. Half a standard error offsets the choice of the best model on these same rows.
    error_counts = np.cumsum(weight * errors)
    error_rates = (error_counts + 1 + np.sqrt(error_counts) / 2) / (np.cumsum(weight) + 1)
    thresholds[-1] = 0
    # A threshold cannot separate tied rows, and is of no use if a lower one errs as rarely.
    error_rates[:-1][thresholds[:-1] == thresholds[1:]] = np.inf
    later_minimum = np.minimum.accumulate(error_rates[::-1])[::-1]
    is_useful = error_rates < np.append(later_minimum[1:], np.inf)
    return Calibration(slope, bias, thresholds[is_useful], error_rates[is_useful])


@config_context(enable_metadata_routing=False)
def _fit_sigmoid(
    margins: np.ndarray, membership: np.ndarray, weight: np.ndarray
) -> tuple[float, np.ndarray]:
    """Fit one logistic regression to every (row, class), each once as a member and once not."""
    row_count, class_count = margins.shape
    classes = np.tile(np.eye(class_count), (row_count, 1))
    features = np.column_stack([_SLOPE_PRIOR * margins.ravel(), classes])
    mass = (np.stack([1 - membership, membership]) * weight[:, None]).ravel()
    used = np.flatnonzero(mass > 0)
    regression = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-6)
    regression.fit(features[used % len(features)], used // len(features), mass[used])
    slope, bias = _SLOPE_PRIOR * regression.coef_[0, 0], regression.coef_[0, 1:]
    # Two classes have opposite logits, and rounding must not make them disagree with each other.
    return float(slope), bias if class_count > 2 else (bias - bias[::-1]) / 2
