"""The scikit-learn transformer from a DataFrame to an uncertain variable."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from .._core.validation import Condition, as_row_values, check_conditions, expect_non_negative
from .._variables.base import UncertainVariable
from . import categories, quantities
from .blocks import assemble_variable
from .feature import EncodedFeature, Feature
from .layout import check_unique_names, find_features, list_output_names
from .table import Table, as_frame, normalize_header, read_columns, select_columns

_MISSING_POLICIES = ("interval", "indicator", "error")


# The output is not an array, so scikit-learn must not wrap it in a DataFrame.
class FrameEncoder(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Turn a pandas, Polars or PyArrow table into one uncertain variable of shape (n, d).

    Columns such as ``x_lo`` and ``x_hi`` become an interval, and with ``x_mid`` a zigzag. ``x``
    becomes an interval with ``x_err``, a zigzag with ``x_err1`` and ``x_err2``, and a normal with
    ``x_sd``. A cell may be a number, a pair, or text such as ``10-20``, ``10 ± 2``, ``<0.01``,
    ``$20K - $40K`` or ``630 [495-801]``. Other text is one-hot encoded. Features keep their order
    of first appearance.

    Parameters
    ----------
    columns
        What names and cells do not show. An entry is ``column: kind`` for the kinds "number",
        "interval", "zigzag", "category" and "drop", or ``name: (kind, *columns)`` for
        "interval" (low, high), "zigzag" (low, middle, high), "error" (value, error),
        "asymmetric" (value, upper error, lower error), and "normal" or "lognormal" (e, sigma).
    missing
        With "interval", a missing value takes the distribution that its feature had in `fit`.
        "indicator" also appends a 0/1 column for each feature that had missing values there.
        With "error" a missing value is refused.

    Attributes
    ----------
    features_
        For each feature, a record of its name, kind, columns, quantiles, unit and categories.
    feature_names_in_, n_features_in_
        The headers seen in `fit`, as text, and their number.

    Examples
    --------
    >>> import pandas as pd
    >>> from jusvm.frames import FrameEncoder
    >>> frame = pd.DataFrame({"t_min": [1, 4], "t_max": [3, 9], "size": ["10-20", None]})
    >>> encoder = FrameEncoder().fit(frame)
    >>> print(encoder.get_feature_names_out(), encoder.transform(frame).hi.tolist())
    ['t' 'size'] [[3.0, 20.0], [9.0, 20.0]]
    """

    def __init__(
        self, columns: Mapping[Any, Any] | None = None, *, missing: str = "interval"
    ) -> None:
        self.columns = columns
        self.missing = missing

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the features and their distributions from the rows of positive weight."""
        self._fit(as_frame(X), sample_weight)
        return self

    def transform(self, X: Any) -> UncertainVariable:
        """Encode rows. Columns are matched by name, and those that `fit` did not use are ignored.

        The leaves are NumPy float64 arrays. ``lo`` and ``hi`` are the bounds of the support.
        """
        frame = as_frame(X)
        return assemble_variable(self._encode_frame(frame), len(frame))

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> UncertainVariable:
        """Fit, and encode the same rows, those of weight 0 included."""
        frame = as_frame(X)
        encoded = self._fit(frame, sample_weight)
        if sample_weight is not None and not np.all(sample_weight):
            encoded = self._encode_frame(frame)
        return assemble_variable(encoded, len(frame))

    def get_missing_mask(self, X: Any) -> np.ndarray:
        """Return whether each row lacks the value of each of ``features_``."""
        frame = as_frame(X)
        masks = (encoded.missing_mask for _, encoded in self._encode_frame(frame))
        return np.stack([np.zeros(len(frame), bool) if m is None else m for m in masks], axis=1)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the name of each output column; a label's is ``column=label``."""
        self._check_fitted()
        if input_features is not None and list(input_features) != list(self.feature_names_in_):
            raise ValueError("input_features is not equal to feature_names_in_")
        return np.array(list_output_names(self.features_), object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _check_fitted(self) -> None:
        if not hasattr(self, "features_"):
            raise NotFittedError("This FrameEncoder is not fitted yet; call fit first.")

    def _fit(
        self, frame: Any, sample_weight: ArrayLike | None
    ) -> list[tuple[Feature, EncodedFeature]]:
        if self.missing not in _MISSING_POLICIES:
            raise ValueError(f"missing must be one of {_MISSING_POLICIES}; got {self.missing!r}")
        if 0 in frame.shape:
            raise ValueError(f"X is empty: its shape is {frame.shape}")
        row_indices = None
        if sample_weight is not None:
            weight = np.asarray(as_row_values(sample_weight, "sample_weight", len(frame)))
            has_positive_weight = Condition((weight > 0).any(), "every sample_weight is zero")
            check_conditions([expect_non_negative(weight, "sample_weight"), has_positive_weight])
            row_indices = None if weight.all() else np.flatnonzero(weight)
        table, encoded_features = read_columns(frame, row_indices), []
        for feature in find_features(table, self.columns):
            feature = self._fit_feature(feature, table)
            encoded = self._encode_feature(feature, table)
            has_indicator = self.missing == "indicator" and encoded.missing_mask is not None
            encoded_features.append((replace(feature, has_indicator=has_indicator), encoded))
        features = [feature for feature, _ in encoded_features]
        check_unique_names(features)
        self.features_ = tuple(features)
        self.feature_names_in_ = np.array([str(label) for label in frame.columns], object)
        self.n_features_in_ = frame.shape[1]
        return encoded_features

    def _fit_feature(self, feature: Feature, table: Table) -> Feature:
        columns = [table[name] for name in feature.columns]
        if feature.kind == "category":
            is_mapped = feature.name in map(normalize_header, self.columns or ())
            is_declared = is_mapped or columns[0].is_categorical
            feature = categories.fit_feature(feature, columns[0], is_declared)
        else:
            feature = quantities.fit_feature(feature, columns)
        if not feature.quantiles:
            raise ValueError(
                f"column {feature.columns[0]!r} is missing in every row, so its distribution is "
                f"undefined. Impute it, or pass columns={dict.fromkeys(feature.columns, 'drop')}."
            )
        return feature

    def _encode_frame(self, frame: Any) -> list[tuple[Feature, EncodedFeature]]:
        self._check_fitted()
        names = [name for feature in self.features_ for name in feature.columns]
        table = select_columns(read_columns(frame), names)
        return [(feature, self._encode_feature(feature, table)) for feature in self.features_]

    def _encode_feature(self, feature: Feature, table: Table) -> EncodedFeature:
        columns = [table[name] for name in feature.columns]
        is_category = feature.kind == "category"
        if is_category:
            encoded = categories.encode_feature(feature, columns[0])
        else:
            encoded = quantities.encode_feature(feature, columns)
        for column in columns if self.missing == "error" else ():
            mask = encoded.missing_mask if is_category else column.missing_mask
            if mask is not None and mask.any():
                remedy = "Impute it, or pass missing='interval' to use the column's distribution."
                column.raise_cell_error(mask, "a missing value", remedy)
        return encoded


def from_frame(
    frame: Any, columns: Mapping[Any, Any] | None = None, *, missing: str = "interval"
) -> UncertainVariable:
    """Return a DataFrame as one uncertain variable: `FrameEncoder`'s ``fit_transform``.

    To encode new rows in the same way later, keep a fitted `FrameEncoder` instead.

    Examples
    --------
    >>> import pandas as pd
    >>> from jusvm.frames import from_frame
    >>> x = from_frame(pd.DataFrame({"mass": ["10 ± 2", "[3, 4]"]}))
    >>> print(x.lo.ravel(), x.hi.ravel())
    [8. 3.] [12.  4.]
    """
    return FrameEncoder(columns, missing=missing).fit_transform(frame)
