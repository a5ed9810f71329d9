"""The estimator for uncertain features."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from tqdm import tqdm

from .. import kernels
from .._core.solution import Solution, Status
from .._core.validation import (
    as_confidence,
    as_positive_scalar,
    as_scalar,
)
from .._fit.class_pairs import ClassPair, PairSolution
from .._fit.convex_usvm import convex_usvm
from .._fit.kernel_usvm import kernel_usvm
from .._fit.paper_usvm import hard_margin_usvm, soft_margin_usvm
from .._models.base import is_decided
from .._models.voting import count_votes, group_beliefs_by_class
from .._variables.base import UncertainVariable
from .base import (
    Classifier,
    TrainingData,
    make_model,
    split_into_pairs,
)
from .explanation import Contributions
from .inputs import compute_medians, enable_float64_if_supported
from .targets import check_membership

# The automatic alpha is the first of these whose training accuracies are near those of the last.
_LINEAR_LEVELS = (0.95, 0.9, 0.8, 0.7, 0.6, 0.5)
_BOX_LEVELS = (0.5, 0.25, 0.1, 0.0)
_ACCURACY_ALLOWANCE = 0.005
_PAPER_MODELS: dict[str, Callable[..., Solution]] = {
    "soft_margin": soft_margin_usvm,
    "hard_margin": hard_margin_usvm,
}


class USVC(Classifier):
    """The uncertain SVM as a scikit-learn classifier.

    X is a DataFrame, which a `FrameEncoder` reads, an uncertain variable or an array.

    Parameters
    ----------
    C
        The cost of slack.
    alpha
        The confidence with which margins must hold. ``"auto"`` takes the highest of a few levels
        that loses at most 0.005 of training accuracy, plain and balanced, against fitting the
        medians. Under a kernel, the lowest positive level must pass that test too.
    model
        ``"convex"``, or the paper's ``"soft_margin"`` or ``"hard_margin"``.
    kernel
        ``"linear"``; or ``"rbf"`` or ``"laplacian"`` for `kernel_usvm`.
    gamma
        ``"scale"``, ``"auto"``, a number or one for each feature. It acts on the scaled columns.
    standardize
        Whether to give each column mean 0 and deviation 1 before fitting.
    class_weight
        A factor on each class's costs, or ``"balanced"``.
    columns, missing
        How a table is read, as for `FrameEncoder`. By default a column marks the missing values.
    tol, max_iter
        The solver's ``tol`` and ``max_steps``. A ``max_iter`` of -1 is the default limit.
    verbose
        Whether long fits show progress.

    Attributes
    ----------
    alpha_
        The confidence that was used.
    classes_, coef_, intercept_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn. Pairs of classes come in the order (0, 1), (0, 2), …, (1, 2), …
    feature_names_out_
        After a fit on a DataFrame, the name of each column of ``coef_``.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"size_lo": [1, 2, 7, 8], "size_hi": [3, 4, 9, 11]})
    >>> USVC().fit(table, ["small", "small", "large", "large"]).predict(table[:1]).tolist()
    ['small']
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        alpha: float | str = "auto",
        model: str = "convex",
        kernel: Any = "linear",
        gamma: Any = "scale",
        standardize: bool = True,
        class_weight: Any = None,
        columns: Mapping[Any, Any] | None = None,
        missing: str = "indicator",
        tol: float | None = None,
        max_iter: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.C, self.alpha, self.model, self.kernel, self.gamma = C, alpha, model, kernel, gamma
        self.standardize, self.class_weight = standardize, class_weight
        self.columns, self.missing = columns, missing
        self.tol, self.max_iter, self.verbose = tol, max_iter, verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, membership: Any = None) -> Self:
        """Fit. A ``membership``, as for `BFSVC`, makes the convex models bilateral."""
        if isinstance(self.kernel, str) and self.kernel not in ("linear", "rbf", "laplacian"):
            raise ValueError(f"kernel must be linear, rbf or laplacian; got {self.kernel!r}")
        with enable_float64_if_supported():
            training = self._prepare_training_data(X, y, sample_weight, self.standardize)
            kernel = self._select_kernel(training)
            if membership is not None:
                membership = check_membership(membership, training.rows, self.classes_)
                membership = membership[training.kept]
            is_linear = isinstance(kernel, kernels.Linear)
            is_paper_model = self.model in _PAPER_MODELS and is_linear and membership is None
            if self.model != "convex" and not is_paper_model:
                raise ValueError(
                    'model must be "convex", or with a linear kernel and no membership '
                    f'"soft_margin" or "hard_margin"; got {self.model!r}'
                )
            self.alpha_, results = self._select_alpha_and_fit(
                training, split_into_pairs(training, membership), None if is_linear else kernel
            )
            self._store_solutions(results, training)
        return self

    def belief(self, X: Any) -> np.ndarray:
        """Return each class's belief, of shape (m, k). It is not a probability.

        Among many classes, the predicted one's is a lower bound on the belief that it wins every
        pair.
        """
        with enable_float64_if_supported():
            x = self._validate_query(X)
            return np.array(self.model_.belief(self.standardizer_(x)))

    def predict_or_abstain(self, X: Any, level: float = 0.9, undecided: Any = None) -> np.ndarray:
        """Return the class where its belief is at least ``level``, and else ``undecided``."""
        threshold = np.asarray(as_confidence(level, "level"))
        decided = is_decided(self.belief(X).max(1), threshold)
        return np.where(decided, self.predict(X).astype(object), undecided)

    def explain(self, X: Any, level: float = 0.95, *, as_frame: bool = False) -> Any:
        """Split each row's score and width by feature, as `Contributions`.

        A feature's score is measured from its training mean, or under a kernel from the support
        vectors' mean. Its width is how far it moves the score between the beliefs 1 − ``level`` and
        ``level``. With ``as_frame`` the result is the table that `AutoSVC.explain` describes.
        """
        if as_frame:
            return super().explain(X, level)
        with enable_float64_if_supported():
            x = self._validate_query(X)
            base, score, width = self._split_scores(x, level, self._make_pair_explainer())
        if len(self.classes_) == 2:
            return Contributions(base[0], score[:, 0], width[:, 0])
        return Contributions(-base, -score, width)

    @property
    def _uses_widths(self) -> bool:
        return True

    def _can_pad_columns(self, kernel: kernels.Kernel | None) -> bool:
        # A column of zeros would let the paper's w put every row on the hyperplane.
        return self.model == "convex" and super()._can_pad_columns(kernel)

    def _rank_classes(self, x: Any, scores: np.ndarray) -> np.ndarray:
        ranking, classes = super()._rank_classes(x, scores), len(self.classes_)
        # Where no class beats all the others, the highest belief outranks the votes.
        open_rows = np.flatnonzero(ranking.max(1) < classes - 1.5)
        if len(open_rows):
            pair_beliefs = self.model_.pair_belief(self.standardizer_(x[open_rows]))
            beliefs = group_beliefs_by_class(np.asarray(pair_beliefs)).min(2)
            ranking[open_rows] -= classes * (beliefs < beliefs.max(1, keepdims=True))
        return ranking

    def _select_alpha_and_fit(
        self, training: TrainingData, pairs: list[ClassPair], kernel: kernels.Kernel | None
    ) -> tuple[float, list[PairSolution]]:
        fit: Callable[..., Solution] = _PAPER_MODELS.get(self.model, convex_usvm)
        options: dict[str, Any] = {"C": as_positive_scalar(self.C, "C")}
        if kernel is not None:
            fit, options["kernel"] = kernel_usvm, kernel
        if fit is hard_margin_usvm:
            del options["C"]

        @functools.cache
        def solve(alpha: float) -> tuple[float, list[PairSolution]]:
            return alpha, self._solve(fit, training, pairs, alpha=np.asarray(alpha), **options)

        def compute_accuracies(results: list[PairSolution]) -> np.ndarray:
            scores = make_model(results, training).pair_decision(medians)
            chosen = count_votes(np.asarray(scores)).argmax(1)
            correct = np.bincount(training.labels, training.cost * (chosen == training.labels))
            totals = np.bincount(training.labels, training.cost)
            # Plain accuracy alone would not notice the loss of a rare class.
            return np.array([correct.sum() / totals.sum(), np.mean(correct / totals)])

        if not (isinstance(self.alpha, str) and self.alpha == "auto"):
            return solve(float(as_scalar(self.alpha, "alpha")))
        *levels, lowest = _LINEAR_LEVELS if kernel is None else _BOX_LEVELS
        baseline = solve(lowest)
        if not isinstance(training.x, UncertainVariable):
            return baseline
        medians = compute_medians(training.x)
        required = compute_accuracies(baseline[1]) - _ACCURACY_ALLOWANCE

        def is_acceptable(alpha: float) -> bool:
            results = solve(alpha)[1]
            is_converged = all(
                result.solution.status in (Status.converged, base.solution.status)
                for result, base in zip(results, baseline[1], strict=True)
            )
            return is_converged and (compute_accuracies(results) >= required).all()

        # Kernel fits are expensive, and training accuracy usually falls as alpha rises.
        if kernel is not None and not is_acceptable(levels[-1]):
            return baseline
        trials = tqdm(levels, desc="choosing alpha", leave=False, disable=not self.verbose)
        return solve(next(filter(is_acceptable, trials), lowest))
