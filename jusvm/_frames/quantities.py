"""Numeric features: their statistics, and what replaces missing values and open ends."""

import math
from dataclasses import replace

import numpy as np

from .._variables.imputed import LEVELS
from .column import Column, Points
from .feature import EncodedFeature, Feature
from .parameters import check_formats, read_errors, read_points

# The half-width per unit of error. A uniform distribution of half-width √3·σ has deviation σ.
_HALF_WIDTH_PER_ERROR = {
    "error": 1.0,
    "asymmetric": 1.0,
    "normal": math.sqrt(3),
    "lognormal": math.sqrt(3),
}


def fit_feature(feature: Feature, columns: list[Column]) -> Feature:
    """Return ``feature`` with its unit, spread and quantiles, which are empty without values."""
    units = (f.unit for column in columns for f in column.formats if f.form and f.unit)
    feature = replace(feature, unit=next(units, ""))
    check_formats(feature, columns)
    fit = _fit_errors if feature.kind in _HALF_WIDTH_PER_ERROR else _fit_points
    return fit(feature, columns)


def _fit_errors(feature: Feature, columns: list[Column]) -> Feature:
    value, *errors = read_errors(columns)
    spread = _compute_finite_median(np.concatenate(errors)) or 0.0
    factor = _HALF_WIDTH_PER_ERROR[feature.kind]
    above, below = (factor * _fill_nan(errors[i], spread) for i in (0, -1))
    quantiles = _compute_quantiles(value - below, value, value + above)
    return replace(feature, spread=spread, quantiles=quantiles)


def _fit_points(feature: Feature, columns: list[Column]) -> Feature:
    low, _, high = points = read_points(feature, columns)
    spread = None if low is high else _compute_finite_median((high / 2 - low / 2)[low < high])
    if _has_open_ends(low, high):
        known = np.concatenate([p[np.isfinite(p)] for p in points if p is not None])
        if not len(known):
            return feature
        known_quantiles = _compute_quantiles(known, None, known)
        spread = spread or _compute_half_range(known_quantiles[0])
        feature = replace(feature, quantiles=known_quantiles, spread=spread)
    if quantiles := _compute_quantiles(*_close_open_ends(feature, *points)):
        spread = spread or _compute_half_range(quantiles[0])
    return replace(feature, quantiles=quantiles, spread=spread)


def encode_feature(feature: Feature, columns: list[Column]) -> EncodedFeature:
    check_formats(feature, columns)
    if feature.kind not in _HALF_WIDTH_PER_ERROR:
        low, middle, high = _close_open_ends(feature, *read_points(feature, columns))
        parameters = [low, high] if middle is None else [low, middle, high]
    else:
        value, *errors = read_errors(columns)
        errors = [_fill_nan(error, feature.spread or 0.0) for error in errors]
        match feature.kind:
            case "error":
                parameters = [value - errors[0], value + errors[0]]
            case "asymmetric":
                parameters = [value - errors[1], value, value + errors[0]]
            case _:
                parameters = [value, errors[0]]
    if not np.count_nonzero(missing_mask := np.isnan(parameters[0])):
        return EncodedFeature(parameters)
    quantiles = np.interp([0.1, 0.5, 0.9], LEVELS, feature.quantiles[0])
    substitutes = [quantiles[1]] * len(parameters)
    if feature.kind in ("normal", "lognormal"):
        # The deviation of the uniform distribution that has these two deciles.
        substitutes[1] = (quantiles[2] - quantiles[0]) / 1.6 / math.sqrt(3)
    filled = [np.where(missing_mask, s, p) for s, p in zip(substitutes, parameters, strict=True)]
    is_exact = parameters[0] is parameters[-1]
    return EncodedFeature([filled[0]] * 2 if is_exact else filled, missing_mask)


def _has_open_ends(low: np.ndarray, high: np.ndarray) -> bool:
    return low is not high and not (np.isfinite(low).all() and np.isfinite(high).all())


def _close_open_ends(
    feature: Feature, low: np.ndarray, middle: np.ndarray | None, high: np.ndarray
) -> Points:
    """Return finite points, or NaN throughout for a row with no finite point."""
    if not _has_open_ends(low, high):
        return low, middle if middle is None else _fill_nan(middle, low / 2 + high / 2), high
    low, high = (np.where(np.isfinite(end), end, np.nan) for end in (low, high))
    given_middle = np.full(len(low), np.nan) if middle is None else middle
    is_open_below, is_open_above = np.isnan(low), np.isnan(high)
    # The known point nearest to each end.
    first, last = (_fill_nan(given_middle, end) for end in (high, low))
    spread = feature.spread or 0.0
    start = np.minimum(feature.low, first - 2 * spread)
    end = np.maximum(feature.high, last + 2 * spread)
    if spread:
        # A known middle lies a typical distance from its bounds, however wide the column is.
        has_middle = ~np.isnan(given_middle)
        start, end = (
            np.where(has_middle, first - spread, start),
            np.where(has_middle, last + spread, end),
        )
    if feature.low >= 0:
        start = np.maximum(start, np.minimum(first, 0))
    low, high = np.where(is_open_below, start, low), np.where(is_open_above, end, high)
    midpoint = estimate = low / 2 + high / 2
    if spread:
        # The far end may be an outlier, so the median stays near the limit.
        estimate = np.where(is_open_below, np.maximum(midpoint, high - spread), estimate)
        estimate = np.where(is_open_above, np.minimum(midpoint, low + spread), estimate)
    if middle is None and np.array_equal(estimate, midpoint, equal_nan=True):
        return low, None, high
    return low, _fill_nan(given_middle, estimate), high


def _fill_nan(values: np.ndarray, substitute: np.ndarray | float) -> np.ndarray:
    nan_mask = np.isnan(values)
    return np.where(nan_mask, substitute, values) if np.count_nonzero(nan_mask) else values


def _compute_finite_median(values: np.ndarray) -> float | None:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else None


def _compute_half_range(quantiles: tuple[float, ...]) -> float | None:
    """Return half the interquartile range, or half the next wider range if that is 0."""
    half_ranges = (quantiles[-1 - i] / 2 - quantiles[i] / 2 for i in range(len(LEVELS) // 2))
    return min(filter(None, half_ranges), default=None)


def _compute_quantiles(
    low: np.ndarray, middle: np.ndarray | None, high: np.ndarray
) -> tuple[tuple[float, ...], ...]:
    """Return the column's distribution, from its least bound through its median to its greatest."""
    if np.isnan(low).all():
        return ()

    def compute_column_quantiles(values: np.ndarray) -> np.ndarray:
        # Sorting is vectorised, and faster than np.nanquantile's selection.
        ordered = np.sort(values)
        positions = LEVELS * (np.searchsorted(ordered, np.nan) - 1)
        below, above = (ordered[round_(positions).astype(int)] for round_ in (np.floor, np.ceil))
        return below + (positions % 1) * (above - below)

    quantiles = compute_column_quantiles(low)
    if low is not high:
        middles = compute_column_quantiles(low / 2 + high / 2 if middle is None else middle)
        ends = np.where(LEVELS < 0.5, quantiles, compute_column_quantiles(high))
        share = abs(2 * LEVELS - 1)
        quantiles = share * ends + (1 - share) * middles
    return (tuple(np.maximum.accumulate(quantiles).tolist()),)
