"""What the estimators with given parameters share: posing the pairs' problems, and scoring."""

import sys
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight

from .. import kernels
from .._core.padding import pad_columns, pad_rows
from .._core.validation import (
    check_conditions,
    expect_non_negative,
)
from .._fit.class_pairs import ClassPair, Fit, PairSolution, combine_statuses, solve_pairs
from .._models.hyperplane import Hyperplane
from .._models.multiclass_model import (
    MulticlassModel,
    combine_pair_models,
    compute_host_scores,
    truncate_columns,
)
from .._models.voting import compute_class_margins, count_votes, get_libsvm_sign, list_class_pairs
from .._variables.base import UncertainVariable
from .._variables.moments import compute_moments
from .._variables.piecewise import Linear
from .._variables.scaling import Standardizer, standardizer
from .explanation import Explainer, Moments
from .inputs import (
    TableClassifier,
    compute_medians,
    compute_quantiles,
    enable_float64_if_supported,
    project_medians,
    report_status,
)
from .targets import check_class_count, check_labels


class TrainingData(NamedTuple):
    """The rows of positive weight with their class numbers. ``kept`` lists them among ``rows``.

    ``weight`` is the sample weight, and ``cost`` is that times the class weight.
    """

    x: Any
    labels: np.ndarray
    weight: np.ndarray
    cost: np.ndarray
    kept: np.ndarray
    rows: int


class Classifier(TableClassifier):
    """A classifier made of one binary model for each pair of classes."""

    kernel: Any
    gamma: Any
    class_weight: Any
    tol: float | None
    max_iter: int | None
    verbose: bool
    model_: MulticlassModel

    def decision_function(self, X: Any) -> np.ndarray:
        """Return scores: (m,) in favour of ``classes_[1]``, or (m, k) for more classes."""
        with enable_float64_if_supported():
            x = self._validate_query(X)
            scores = self._compute_pair_scores(x)
            return scores[:, 0] if len(self.classes_) == 2 else self._rank_classes(x, scores)

    @property
    def coef_(self) -> np.ndarray:
        """A linear model's weights in the units of X, with a row for each pair of classes."""
        if not isinstance(pairs := self.model_.pairs, Hyperplane):
            raise AttributeError("coef_ exists only for a linear kernel")
        # scikit-learn's selectors assume a weight for each column of X, and have no hook to ask.
        caller = sys._getframe(1).f_globals["__name__"]
        if caller.startswith("sklearn.feature_selection") and not self._has_plain_columns():
            raise ValueError(
                f"coef_ belongs to the encoded features {self.feature_names_out_.tolist()}, not to "
                "the table's columns. Select among the names in feature_names_out_, or pass a "
                "table of plain numbers."
            )
        return get_libsvm_sign(len(self.classes_)) * np.asarray(pairs.w / self.standardizer_.scale)

    @property
    def intercept_(self) -> np.ndarray:
        """Each pair's offset, with the sign of ``SVC``'s."""
        offsets = get_libsvm_sign(len(self.classes_)) * np.asarray(self.model_.pairs.b)
        is_linear = isinstance(self.model_.pairs, Hyperplane)
        return offsets - self.coef_ @ self.standardizer_.centre if is_linear else offsets

    @property
    def _max_steps(self) -> int | None:
        return None if self.max_iter == -1 else self.max_iter

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed()
        return tags

    @property
    def _uses_widths(self) -> bool:
        """Whether the fit sees more of a row than its medians."""
        return self._scores_widths

    @property
    def _scores_widths(self) -> bool:
        return getattr(self.kernel, "uses_widths", False)

    def _compute_pair_scores(self, x: Any) -> np.ndarray:
        if isinstance(pairs := self.model_.pairs, Hyperplane):
            # Standardising the weights, in float64, saves two copies of the rows.
            weights = (np.asarray(pairs.w, float) / self.standardizer_.scale).T
            return project_medians(x, weights) + (pairs.b - self.standardizer_.centre @ weights)
        rows = x if self._scores_widths else compute_medians(x)
        return compute_host_scores(self.model_, self.standardizer_(rows))

    def _summarize(self, x: Any) -> Moments:
        if self._scores_widths:
            return np.stack(compute_moments(x), axis=1)
        return np.stack([medians := compute_medians(x), 0 * medians], axis=1)

    def _make_pair_explainer(self) -> Explainer:
        """Compare with the training mean, or under a kernel with the support vectors' mean."""
        if self._is_precomputed():
            raise ValueError("explain needs features, and a precomputed kernel has none")

        def compute_scores(rows: Moments) -> np.ndarray:
            centre, radius = rows[:, 0], 3**0.5 * rows[:, 1]
            x = Linear(centre - radius, centre + radius) if self._scores_widths else centre
            return self._compute_pair_scores(x)

        centre, scale, pairs = (
            self.standardizer_.centre,
            self.standardizer_.scale,
            self.model_.pairs,
        )
        reference = np.stack([centre, 0 * centre])
        if isinstance(pairs, Hyperplane):
            return Explainer(compute_scores, reference, permutation_count=1)
        support_mean = np.mean(pairs.x, axis=0).reshape(len(centre), -1).T
        reference[: len(support_mean)] += scale * support_mean
        return Explainer(compute_scores, reference, isinstance(pairs.kernel, kernels.ExpectedRBF))

    def _make_class_explainer(self) -> Explainer:
        explainer = self._make_pair_explainer()
        return explainer._replace(
            compute_scores=lambda rows: compute_class_margins(explainer.compute_scores(rows))
        )

    def _is_precomputed(self) -> bool:
        return self.kernel == "precomputed" or isinstance(self.kernel, kernels.Precomputed)

    def _is_table(self, X: Any) -> bool:
        return super()._is_table(X) and not self._is_precomputed()

    def _rank_classes(self, x: Any, scores: np.ndarray) -> np.ndarray:
        return count_votes(scores.astype(float))

    def _prepare_training_data(
        self, X: Any, y: Any, sample_weight: Any, standardize: bool
    ) -> TrainingData:
        """Check the data, learn its encoding, classes and scale, and return it standardised."""
        x, y, weight = self._read_training_data(X, y, sample_weight, check_labels)
        cost = weight * self._compute_class_weights(y, weight)
        kept = np.flatnonzero(cost)
        self.classes_, labels = np.unique(y[kept], return_inverse=True)
        check_class_count(self.classes_)
        if self._is_precomputed() and x.shape[0] != x.shape[1]:
            raise ValueError(f"a precomputed kernel must be square; got shape {x.shape}")
        x = x if self._uses_widths else compute_medians(x)
        x, weight = x[kept] if len(kept) < len(y) else x, weight[kept]
        x = x if _has_width(x) else compute_medians(x)
        ones = np.ones(x.shape[1], x.dtype)
        self.standardizer_ = (
            _fit_standardizer(x, weight, self.encoder_)
            if standardize
            else Standardizer(0 * ones, ones)
        )
        x = self.standardizer_(x)
        x = x[:, kept] if self._is_precomputed() else x
        return TrainingData(x, labels, weight, cost[kept], kept, len(y))

    def _compute_class_weights(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        # "balanced" would divide by the total of a class that has no weight.
        rows = (weight > 0) | (self.class_weight != "balanced")
        classes, labels = np.unique(y[rows], return_inverse=True)
        factors = compute_class_weight(
            self.class_weight, classes=classes, y=y[rows], sample_weight=weight[rows]
        )
        check_conditions([expect_non_negative(factors, "class_weight")])
        row_factors = np.zeros(len(y))
        row_factors[rows] = factors[labels]
        return row_factors

    def _select_kernel(self, training: TrainingData, **shape: Any) -> kernels.Kernel:
        if not isinstance(self.kernel, str):
            return kernels.as_kernel(self.kernel)
        if self.kernel == "precomputed":
            return kernels.Precomputed()
        if self.kernel == "linear":
            return kernels.Linear()
        makers = {
            "rbf": kernels.RBF,
            "laplacian": kernels.Laplacian,
            "poly": lambda gamma: kernels.Polynomial(shape["degree"], gamma, shape["coef0"]),
            "sigmoid": lambda gamma: kernels.Sigmoid(gamma, shape["coef0"]),
        }
        if self.kernel not in makers:
            names = ", ".join(["linear", *makers, "precomputed"])
            raise ValueError(f"kernel must be one of {names}, or a kernel; got {self.kernel!r}")
        self.gamma_ = self.gamma
        if isinstance(self.gamma, str):
            if self.gamma not in ("scale", "auto"):
                raise ValueError(f'gamma must be "scale", "auto" or positive; got {self.gamma!r}')
            padded = _pad_rows_and_weights(compute_medians(training.x), training.weight)
            d = training.x.shape[1]
            self.gamma_ = float(kernels.scale_gamma(*padded)) if self.gamma == "scale" else 1 / d
        return makers[self.kernel](self.gamma_)

    def _can_pad_columns(self, kernel: kernels.Kernel | None) -> bool:
        """Whether columns of 0 leave the fit unchanged."""
        is_named = isinstance(self.kernel, str) and not self._is_precomputed()
        return is_named and np.ndim(getattr(kernel, "gamma", 0)) == 0

    def _solve(
        self, fit: Fit, training: TrainingData, pairs: list[ClassPair], **options: Any
    ) -> list[PairSolution]:
        is_padded = self._can_pad_columns(options.get("kernel"))
        x = pad_columns(training.x) if is_padded else training.x
        options |= {"tol": self.tol, "max_steps": self._max_steps}
        return solve_pairs(fit, x, pairs, options, self.verbose)

    def _store_solutions(self, results: list[PairSolution], training: TrainingData) -> None:
        report_status(combine_statuses(np.array([solution.status for _, solution in results])))
        self.n_iter_ = np.array([solution.steps for _, solution in results])
        self.model_ = make_model(results, training)


def make_model(results: list[PairSolution], training: TrainingData) -> MulticlassModel:
    models = [solution.model for _, solution in results]
    rows = [training.kept.take(rows, mode="clip") for rows, _ in results]
    return truncate_columns(combine_pair_models(models, rows, training.rows), training.x.shape[1])


def split_into_pairs(training: TrainingData, membership: np.ndarray | None) -> list[ClassPair]:
    """Give each pair the rows of its two labels, as the layout of ``dual_coef_`` requires.

    An (n, k) membership becomes each label's share of the two classes' degrees.
    """
    labels, pairs = training.labels, []
    for first, second in list_class_pairs(labels.max() + 1):
        rows = np.flatnonzero((labels == first) | (labels == second))
        degrees, weight = None if membership is None else membership[rows], training.cost[rows]
        if degrees is not None and degrees.ndim == 2:
            total = degrees[:, first] + degrees[:, second]
            degrees = degrees[np.arange(len(rows)), labels[rows]] / np.where(total > 0, total, 1)
            weight = weight * (total > 0)
        pairs.append(ClassPair(rows, np.where(labels[rows] == second, 1.0, -1.0), weight, degrees))
    return pairs


def _has_width(x: Any) -> bool:
    return isinstance(x, UncertainVariable) and bool(
        (compute_quantiles(x, 0.001) < compute_quantiles(x, 0.999)).any()
    )


def _pad_rows_and_weights(x: Any, weight: np.ndarray) -> tuple[Any, np.ndarray]:
    padded = pad_rows(x)
    return padded, np.pad(weight, (0, len(padded) - len(x)))


def _fit_standardizer(x: Any, weight: np.ndarray, encoder: Any) -> Standardizer:
    d = x.shape[1]
    padded = standardizer(*_pad_rows_and_weights(pad_columns(x), weight))
    centre, scale = np.array(padded.centre)[:d], np.array(padded.scale)[:d]
    if encoder is not None:
        # At unit variance, a rare missing value would put its row far from all the others.
        scale[sum(len(feature.output_names) for feature in encoder.features_) :] = 1
    return Standardizer(centre, scale)
