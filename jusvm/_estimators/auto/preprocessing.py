"""From each cell's centre and deviation to the standardised columns that a kernel sees."""

import dataclasses

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

from ..explanation import Moments

_KNOT_COUNT = 129
_PRIOR_ITERATIONS = 15
# Two labels are then about as far apart as two typical values of a standardised feature.
_INDICATOR_SCALE = 0.7


class Preprocessor(eqx.Module):
    """Up to three steps, each of which is absent where its fields are ``None``, and then scaling.

    Attributes
    ----------
    prior
        The mean and variance of each feature's true values. A noisy cell is replaced by its
        posterior under this prior, which shrinks it toward the mean.
    width_columns, width_offsets
        The features for which log(deviation + offset) is appended as a column.
    knots
        For each column, values and their normal scores. Interpolating between them replaces a
        value by its rank.
    """

    prior: Float[np.ndarray, "2 d"] | None = None
    width_columns: Int[np.ndarray, "w"] | None = None
    width_offsets: Float[np.ndarray, "w"] | None = None
    knots: Float[np.ndarray, "columns 2 knots"] | None = None
    centre: Float[np.ndarray, "columns"] | None = None
    scale: Float[np.ndarray, "columns"] | None = None

    def __call__(self, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns, and the deviations of the features among them."""
        values, deviation = moments[:, 0], moments[:, 1]
        if self.prior is not None:
            mean, variance = self.prior
            reliability = variance / (variance + deviation**2)
            values, deviation = mean + reliability * (values - mean), deviation * reliability**0.5
        if self.width_columns is not None:
            widths = np.log(moments[:, 1, self.width_columns] + self.width_offsets)
            values = np.hstack([values, widths])
        if self.knots is not None:
            pairs = zip(values.T, self.knots, strict=True)
            values = np.stack([np.interp(column, *knots) for column, knots in pairs], axis=1)
        if self.scale is None:
            return values, deviation
        return (values - self.centre) / self.scale, deviation / self.scale[: deviation.shape[1]]


def find_width_columns(moments: Moments) -> np.ndarray:
    """Return the features whose widths vary. A missing cell's width is not a measurement."""
    deviation = moments[:, 1]
    has_widths = np.array([len(np.unique(column)) > 3 for column in deviation.T])
    return np.flatnonzero(has_widths & (np.ptp(deviation, axis=0) > 1e-6 * deviation.max(0)))


def fit_preprocessor(moments: Moments, widths: str, uses_ranks: bool) -> Preprocessor:
    """Learn each step from the result of those before. ``widths`` is as in ``best_params_``."""
    steps = Preprocessor(_estimate_prior(moments) if widths == "noise" else None)
    if widths == "signal":
        columns = find_width_columns(moments)
        offsets = [np.median(column[column > 0]) / 10 for column in moments[:, 1, columns].T]
        steps = dataclasses.replace(steps, width_columns=columns, width_offsets=np.array(offsets))
    values = steps(moments)[0]
    indicator_mask = np.array([*map(_is_indicator, values.T)])
    indicator_mask[: moments.shape[2]] = [*map(_is_indicator, moments[:, 0].T)]
    if uses_ranks:
        knots = [_fit_knots(*pair) for pair in zip(values.T, indicator_mask, strict=True)]
        steps = dataclasses.replace(steps, knots=np.array(knots))
        values = steps(moments)[0]
    scale = np.where(np.ptp(values, axis=0) > 0, values.std(0), 1)
    scale = np.where(indicator_mask, _INDICATOR_SCALE, scale)
    return dataclasses.replace(steps, centre=values.mean(0), scale=scale)


def _is_indicator(column: np.ndarray) -> bool:
    """Whether the values are 0 and 1, apart from the frequency that replaces a missing label."""
    return len(np.setdiff1d(column, [0, 1])) <= 1 and column.min() >= 0 and column.max() == 1


def _estimate_prior(moments: Moments) -> np.ndarray:
    """Return the maximum-likelihood mean and variance of the true values under Gaussian noise."""
    values, noise = moments[:, 0], moments[:, 1] ** 2
    variance = total = np.where(np.ptp(values, axis=0) > 0, values.var(0), 1)
    for _ in range(_PRIOR_ITERATIONS):
        weight = variance / (variance + noise)
        mean = np.average(values, 0, weight)
        variance = np.maximum(np.average((values - mean) ** 2 - noise, 0, weight**2), total / 100)
    return np.stack([mean, variance])


def _fit_knots(column: np.ndarray, is_indicator: np.bool) -> np.ndarray:
    if is_indicator:
        return np.stack([np.linspace(0, 1, _KNOT_COUNT)] * 2)
    ordered = np.sort(column)
    values = ordered[np.linspace(0, len(column) - 1, _KNOT_COUNT).round().astype(int)]
    # Tied values share their middle rank.
    first, last = (np.searchsorted(ordered, values, side) for side in ("left", "right"))
    return np.stack([values, ndtri((first + last) / (2 * len(column)))])
