"""The estimators for labels that are matters of degree."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from .. import kernels
from .._core.validation import as_positive_scalar
from .._fit.class_pairs import PairSolution
from .._fit.fuzzy_svm import bfsvm, fsvm
from .._models.hyperplane import Hyperplane
from .._models.voting import make_libsvm_layout
from .._variables.base import UncertainVariable
from ..membership import class_centre
from .base import (
    Classifier,
    TrainingData,
    split_into_pairs,
)
from .inputs import compute_medians, enable_float64_if_supported
from .scoring import SCORE_RULES, compute_scored_memberships
from .targets import check_membership

_RULES = ("blend", *SCORE_RULES, "class_centre", "crisp")


class _FuzzyClassifier(Classifier):
    _is_bilateral: ClassVar[bool]

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        gamma: Any = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        rank: int | None = None,
        rule: str = "blend",
        blend: float = 0.95,
        scorer: Any = None,
        standardize: bool | str = "auto",
        class_weight: Any = None,
        columns: Mapping[Any, Any] | None = None,
        missing: str = "indicator",
        tol: float | None = None,
        max_iter: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.C, self.kernel, self.gamma, self.degree, self.coef0 = C, kernel, gamma, degree, coef0
        self.rank, self.rule, self.blend, self.scorer = rank, rule, blend, scorer
        self.standardize, self.class_weight = standardize, class_weight
        self.columns, self.missing = columns, missing
        self.tol, self.max_iter, self.verbose = tol, max_iter, verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, membership: Any = None) -> Self:
        """Fit, with memberships from the ``rule`` unless ``membership`` gives them.

        ``membership`` is each row's degree in its own label, or (n, k) degrees in every class.
        A DataFrame's columns are matched to ``classes_`` by name.
        """
        if self.rule not in _RULES:
            raise ValueError(f"rule must be one of {', '.join(_RULES)}; got {self.rule!r}")
        if not 0 <= self.blend <= 1:
            raise ValueError(f"blend must be in [0, 1]; got {self.blend}")
        is_raw = self._is_table(X) or isinstance(X, UncertainVariable)
        standardize = is_raw if self.standardize == "auto" else bool(self.standardize)
        with enable_float64_if_supported():
            training = self._prepare_training_data(
                X, y, sample_weight, standardize and not self._is_precomputed()
            )
            kernel = self._select_kernel(training, degree=self.degree, coef0=self.coef0)
            medians = training._replace(x=compute_medians(training.x))
            if membership is None:
                degrees = self._derive_memberships(medians)
            else:
                degrees = check_membership(membership, training.rows, self.classes_)[training.kept]
            label_membership = (
                degrees if degrees.ndim == 1 else degrees[np.arange(len(degrees)), training.labels]
            )
            pairs = split_into_pairs(training, degrees if self._is_bilateral else label_membership)
            fit, C = bfsvm if self._is_bilateral else fsvm, as_positive_scalar(self.C, "C")
            results = self._solve(fit, training, pairs, C=C, kernel=kernel, rank=self.rank)
            self._store_solutions(results, training)
            self._store_support(results, medians)
        self.membership_ = np.full(training.rows, np.nan)
        self.membership_[training.kept] = label_membership
        return self

    def _derive_memberships(self, training: TrainingData) -> np.ndarray:
        if self.rule == "crisp":
            return np.ones(len(training.labels))
        if self.rule != "class_centre":
            return compute_scored_memberships(training, self.scorer, self.rule, self.blend)
        kernel = kernels.Precomputed() if self._is_precomputed() else None
        label_membership = np.ones(len(training.labels))
        for label in range(len(self.classes_)):
            y = np.where(training.labels == label, 1.0, -1.0)
            label_membership[y > 0] = np.asarray(
                class_centre(training.x, y, training.weight, kernel=kernel)
            )[y > 0]
        # Below ½ a bilateral row would count for the other class, which distance cannot tell.
        return (1 + label_membership) / 2 if self._is_bilateral else label_membership

    def _store_support(self, results: list[PairSolution], training: TrainingData) -> None:
        # A low-rank model sums over its landmarks, and not over the rows that have a multiplier.
        is_exact = self.rank is None or isinstance(self.model_.pairs, Hyperplane)
        coefs = [(rows, s.dual_coef if is_exact else s.model.coef) for rows, s in results]
        pair_support = [(rows[coef != 0], coef[coef != 0]) for rows, coef in coefs]
        rows, self.dual_coef_ = make_libsvm_layout(pair_support, training.labels)
        self.support_ = training.kept[rows]
        self.n_support_ = np.bincount(training.labels[rows], minlength=len(self.classes_))
        vectors = np.zeros((0, training.rows)) if self._is_precomputed() else training.x[rows]
        self.support_vectors_ = vectors * self.standardizer_.scale + self.standardizer_.centre


class BFSVC(_FuzzyClassifier):
    """The bilateral-weighted fuzzy SVM as a scikit-learn classifier.

    X is an array, a DataFrame, which a `FrameEncoder` reads, or an uncertain variable, of which
    the medians are used unless ``kernel`` is an `ExpectedRBF` or a `WidthRBF`.

    Parameters
    ----------
    C, degree, coef0, class_weight
        As for scikit-learn's ``SVC``.
    kernel
        As for ``SVC``; also ``"laplacian"``, one of `jusvm.kernels` or a traceable function of two
        rows.
    gamma
        As for ``SVC``; also one value for each feature.
    rank
        The number of landmark rows of an approximate fit, as in `bfsvm`. The default is exact.
    rule
        Where memberships come from when ``fit`` is given none. ``"blend"`` gives exactly 1 to a row
        whose label the scorer supports, with a probability of at least ¼ of the class's share.
        It mixes any other label with the scorer's probability. ``"linear"``, ``"bridge"``,
        ``"logistic"`` and ``"probit"`` are the paper's rules on the score alone. ``"class_centre"``
        and ``"crisp"`` need no scorer.
    blend
        The label's share under ``rule="blend"``.
    scorer
        Any scikit-learn classifier, fitted out of fold. The default is logistic regression.
    standardize
        Whether to give each column mean 0 and deviation 1. ``"auto"`` does so for DataFrames and
        uncertain variables, and takes plain arrays as they are, like ``SVC``.
    columns, missing
        How a table is read, as for `FrameEncoder`. By default a column marks the missing values.
    tol, max_iter
        The solver's ``tol`` and ``max_steps``. A ``max_iter`` of -1 is the default limit.
    verbose
        Whether long fits show progress.

    Attributes
    ----------
    membership_
        Each training row's degree in its own label; NaN for a row of weight 0.
    classes_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_, n_iter_
        As in scikit-learn. Pairs of classes come in the order (0, 1), (0, 2), …, (1, 2), …

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [4.0], [5.0]], ["good", "good", "bad", "bad"]
    >>> BFSVC().fit(X, y, membership=[1, 0.8, 0.7, 1]).predict([[0.5]]).tolist()
    ['good']
    """

    _is_bilateral = True


class FSVC(_FuzzyClassifier):
    """The fuzzy SVM as a scikit-learn classifier: a doubtful row only counts for less.

    The parameters and attributes are those of `BFSVC`.
    """

    _is_bilateral = False
