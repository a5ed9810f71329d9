"""What every estimator does with X: an array, an uncertain variable or a table."""

import abc
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from .._core.arrays import get_array_namespace
from .._core.compilation_cache import enable_compilation_cache
from .._core.padding import pad_rows
from .._core.placement import get_placement
from .._core.solution import DegenerateWarning, SolveError, Status
from .._core.validation import (
    as_confidence,
    as_row_weights,
    check_conditions,
    check_table_shape,
    expect_non_negative,
)
from .._frames.encoder import FrameEncoder
from .._frames.table import as_frame, is_frame
from .._variables.base import UncertainVariable
from .._variables.piecewise import Linear
from .explanation import Contributions, Explainer, Moments, make_explanation_table


def enable_float64_if_supported() -> AbstractContextManager[Any]:
    """Allow float64 for this thread and this call alone. A TPU has none."""
    return jax.enable_x64(get_placement().platform != "tpu")


def compute_quantiles(x: UncertainVariable | np.ndarray, u: float) -> np.ndarray:
    """Return ``x.inverse(u)`` as a NumPy array."""
    if not isinstance(x, UncertainVariable):
        return x
    return np.asarray(_compute_inverse(pad_rows(x), u))[: len(x)]


@jax.jit
def _compute_inverse(x: UncertainVariable, u: jax.Array) -> jax.Array:
    return x.inverse(u)


def compute_medians(x: Any) -> np.ndarray:
    # Equinox takes longer to bind a method than a small query takes to run it.
    return np.asarray(type(x).compute_median(x)) if isinstance(x, UncertainVariable) else x


def project_medians(x: Any, weights: np.ndarray) -> np.ndarray:
    """Return ``compute_medians(x) @ weights``, without a copy of intervals."""
    if isinstance(x, Linear):
        return np.asarray(x.lo @ weights + x.hi @ weights) / 2
    return compute_medians(x) @ weights


def report_status(code: Any) -> None:
    """Raise for a fit without a model, and warn at the caller of ``fit`` for a doubtful one."""
    status = Status(int(code))
    if status > Status.max_steps_reached:
        raise SolveError(status)
    if status != Status.converged:
        category = DegenerateWarning if status == Status.degenerate else ConvergenceWarning
        warnings.warn(status.message.replace("max_steps", "max_iter"), category, stacklevel=4)


class TableClassifier(ClassifierMixin, BaseEstimator, abc.ABC):
    """A classifier that reads tables, and predicts by its ``decision_function``."""

    columns: Any
    missing: str
    encoder_: Any

    def predict(self, X: Any) -> np.ndarray:
        """Return the class of each row."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    def explain(self, X: Any, level: float = 0.95) -> pd.DataFrame:
        """Return a table of reasons, indexed by row and feature.

        Parameters
        ----------
        level
            A feature's plausible values lie between the beliefs 1 − ``level`` and ``level``.

        Returns
        -------
        DataFrame
            ``contribution`` is the feature's Shapley value against a typical row, whose score is
            the feature ``(base)``. A row's contributions sum to its score in favour of ``class``:
            ``classes_[1]`` of two classes, and else the predicted one. ``width`` is how far the
            feature's plausible values move that score, and ``remeasure`` marks the widest: the
            measurement most worth repeating. ``is_missing`` marks a missing value.
        """
        with enable_float64_if_supported():
            x = self._validate_query(X)
            base, score, width = self._split_scores(x, level, self._make_class_explainer())
        is_binary = len(self.classes_) == 2
        indices = np.ones(len(x), int) if is_binary else self.decision_function(X).argmax(1)
        chosen = np.arange(len(x)), indices
        return make_explanation_table(
            Contributions(base[indices], score[chosen], width[chosen]),
            self.classes_[indices],
            None if isinstance(X, UncertainVariable) or not self._is_table(X) else self.encoder_,
            X,
        )

    @abc.abstractmethod
    def _make_class_explainer(self) -> Explainer:
        """Return an explainer with an output for each class."""

    @abc.abstractmethod
    def _summarize(self, x: Any) -> Moments:
        """Return what the model's score depends on."""

    def _split_scores(self, x: Any, level: float, explainer: Explainer) -> Contributions:
        as_confidence(level, "level")
        check_table_shape(x.shape)
        low, high = (compute_quantiles(x, u) for u in (1 - level, level))
        return explainer.split_scores(self._summarize(x), low, high)

    @abc.abstractmethod
    def __sklearn_is_fitted__(self) -> bool:
        """Whether the attribute that ``fit`` sets last exists."""

    def _has_plain_columns(self) -> bool:
        """Whether each column of the training data became one feature, in the same order."""
        if self.encoder_ is None:
            return True
        names = list(self.feature_names_out_)
        return names == list(getattr(self, "feature_names_in_", names))

    def _is_table(self, X: Any) -> bool:
        return is_frame(X) or self.columns is not None

    def _validate_query(self, X: Any) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if self.encoder_ is not None and isinstance(X, UncertainVariable):
            if X.shape[1:] == self.feature_names_out_.shape:
                return jax.device_get(X)
        elif self.encoder_ is not None and self._is_table(X):
            return self.encoder_.transform(X)
        if not self._has_plain_columns():
            # An array may hold the table's columns in order, unless it could as well be encoded.
            names = self.encoder_.feature_names_in_
            if (
                isinstance(X, np.ndarray)
                and X.shape[1:] == names.shape != self.feature_names_out_.shape
            ):
                return self.encoder_.transform(pd.DataFrame(X, columns=names))
            raise ValueError(
                "the model was fitted on a DataFrame's named columns; pass a DataFrame"
            )
        return self._validate_input(X, reset=False)

    def _validate_input(self, X: Any, reset: bool) -> Any:
        if not reset and self._is_valid_query(X):
            return X
        if not isinstance(X, UncertainVariable):
            return validate_data(self, X, reset=reset, dtype=[np.float64, np.float32])
        check_table_shape(X.shape)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return jax.device_get(X)

    def _is_valid_query(self, X: Any) -> bool:
        """Whether ``validate_data`` would pass X unchanged. It takes longer than a small query."""
        if isinstance(X, UncertainVariable):
            is_valid = get_array_namespace(X) is np
        else:
            is_floating = type(X) is np.ndarray and X.dtype in (np.float64, np.float32)
            is_valid = is_floating and bool(np.isfinite(X).all())
        return (
            is_valid
            and (shape := X.shape)[1:] == (self.n_features_in_,)
            and shape[0] > 0
            and not hasattr(self, "feature_names_in_")
        )

    def _read_training_data(
        self, X: Any, y: Any, sample_weight: Any, check_targets: Callable[[Any], np.ndarray]
    ) -> tuple[Any, np.ndarray, np.ndarray]:
        """Discard an earlier fit, learn the encoding, and return the rows, targets and weights."""
        enable_compilation_cache()
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        is_table = self._is_table(X)
        x: Any = as_frame(X) if is_table else self._validate_input(X, reset=True)
        y = check_targets(y)
        check_consistent_length(range(len(x)), y)
        weight = np.asarray(as_row_weights(sample_weight, len(y)), float)
        check_conditions([expect_non_negative(weight, "sample_weight")])
        if not weight.any():
            raise ValueError("every sample_weight is zero")
        self.encoder_ = FrameEncoder(self.columns, missing=self.missing) if is_table else None
        if self.encoder_ is not None:
            x = self.encoder_.fit_transform(x, sample_weight=weight)
            validate_data(self, X, skip_check_array=True)
            self.feature_names_out_ = self.encoder_.get_feature_names_out()
        return x, y, weight
