"""The estimator that chooses its own model, and calibrates it."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.metrics import accuracy_score

from ..._core.validation import Condition, as_scalar, check_conditions
from ..._model_selection.scorers import NAMED_SCORERS
from ..explanation import Explainer, Moments
from ..inputs import (
    TableClassifier,
    compute_medians,
    compute_quantiles,
    enable_float64_if_supported,
    report_status,
)
from ..targets import check_class_count, check_labels, check_membership, is_vote_table, read_votes
from .calibration import fit_calibration
from .ensemble import Member, compute_member_weights, refit_trial
from .paths import CrossValidator
from .sample import Sample, make_sample
from .search import Trial, search_models

# A normal variable lies one deviation from its median at this belief. Unlike the moments, these
# quantiles do not depend on the extreme values of a missing cell's column.
_DEVIATION_LEVEL = 0.86


class AutoSVC(TableClassifier):
    """A tuned and calibrated SVM for inexact data, as a scikit-learn classifier.

    Five-fold cross-validation chooses whether widths are noise or signal, whether values are
    replaced by their ranks, the kernel, whether each feature has its own gamma, gamma and C. Up to
    2,000 rows, it averages the best model with at most four that are not significantly worse.
    The held-out scores give the probabilities and error rates.

    X is a DataFrame, which a `FrameEncoder` reads, an uncertain variable or an array.

    Parameters
    ----------
    scoring
        ``"accuracy"``, ``"roc_auc"`` or ``"balanced_accuracy"``. The last gives the classes equal
        weights, also in the probabilities and the error rates.
    columns, missing
        How a table is read, as for `FrameEncoder`. By default a column marks the missing values.
    verbose
        Whether a search of more than five seconds shows progress.

    Attributes
    ----------
    best_params_
        The best model's ``kernel``, ``widths``, ``tails``, ``per_feature_gamma``, ``gamma_factor``
        and ``C``, and the resulting ``gamma``: one number, or one for each standardised column.
    best_score_
        The held-out score of those parameters.
    cv_results_
        A dict of columns with an entry for each model that was tried, for ``pd.DataFrame``.
        ``is_member`` marks those that are averaged.
    classes_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"size": np.arange(40.0), "size_err": 2.0})
    >>> model = AutoSVC().fit(table, np.repeat(["small", "large"], 20))
    >>> model.predict_or_abstain(table.iloc[[2, 37]], error_rate=0.2).tolist()
    ['small', 'large']
    """

    def __init__(
        self,
        *,
        scoring: str = "accuracy",
        columns: Mapping[Any, Any] | None = None,
        missing: str = "indicator",
        verbose: bool = True,
    ) -> None:
        self.scoring, self.columns, self.missing, self.verbose = scoring, columns, missing, verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, membership: Any = None) -> Self:
        """Fit to labels, or to an (n, k) table of votes or probabilities with a column per class.

        With labels, ``membership`` is as for `BFSVC`.
        """
        if not (isinstance(self.scoring, str) and self.scoring in NAMED_SCORERS):
            raise ValueError(f"scoring must be one of {list(NAMED_SCORERS)}; got {self.scoring!r}")
        with enable_float64_if_supported():
            sample = self._read_sample(X, y, sample_weight, membership)
            scorer = NAMED_SCORERS[self.scoring]
            trials, chosen, validator = search_models(sample, scorer, self.verbose)
            if (held_out := validator.sample) is not sample:
                validator = CrossValidator(sample, np.array([chosen[0].C]))
            solutions = [refit_trial(trial, validator) for trial in chosen]
        report_status(max(solution.status for solution in solutions))
        best, weights = chosen[0], compute_member_weights(chosen)
        margins = np.tensordot(weights, [trial.margins for trial in chosen], 1)
        self.calibration_ = fit_calibration(margins, held_out.membership, held_out.weight)
        self.reference_ = np.median(sample.moments, axis=0)
        pairs: Any = solutions[0].model.pairs
        gammas = pairs.kernel.gamma
        gamma = gammas if best.candidate.per_feature_gamma else float(gammas[0])
        self.best_params_, self.best_score_ = best.get_params() | {"gamma": gamma}, best.score
        self.cv_results_ = _tabulate_trials(trials, chosen)
        self.n_iter_ = np.array([solution.steps for solution in solutions])
        self.members_ = tuple(
            Member(trial.preprocessor, solution.model, weight)
            for trial, solution, weight in zip(chosen, solutions, weights, strict=True)
        )
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return log odds: (m,) of ``classes_[1]``, or (m, k) of each class against the rest."""
        margins = self._compute_query_margins(X)
        logits = self.calibration_.compute_logits(margins)
        return logits[:, 1] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability, of shape (m, k). `predict` gives the most probable."""
        margins = self._compute_query_margins(X)
        return self.calibration_.compute_probabilities(margins)

    def predict_or_abstain(
        self, X: Any, error_rate: float = 0.05, undecided: Any = None
    ) -> np.ndarray:
        """Return the class of as many rows as ``error_rate`` allows, and else ``undecided``.

        A row is decided if its probability reaches the least threshold at which the held-out
        training rows erred at most this often. That holds on average over rows like those.
        """
        rate = np.asarray(as_scalar(error_rate, "error_rate"))
        check_conditions(
            [Condition((rate > 0) & (rate < 1), "error_rate must be in (0, 1)", (rate,))]
        )
        probabilities = self.predict_proba(X)
        is_decided = probabilities.max(1) >= self.calibration_.find_threshold(float(rate))
        return np.where(
            is_decided, self.classes_.astype(object)[probabilities.argmax(1)], undecided
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. A row of a table of votes has the class with the most."""
        if is_vote_table(y):
            classes, shares = read_votes(y)
            y = classes[shares.argmax(1)]
        return accuracy_score(y, self.predict(X), sample_weight=sample_weight)

    def _read_sample(self, X: Any, y: Any, sample_weight: Any, membership: Any) -> Sample:
        if is_vote_table(y):
            if membership is not None:
                raise ValueError("y is a table of votes, so membership must be None")
            classes, shares = read_votes(y)
            x, _, weight = self._read_training_data(X, shares, sample_weight, np.asarray)
        else:
            x, y, weight = self._read_training_data(X, y, sample_weight, check_labels)
            classes = np.unique(y[weight > 0])
            check_class_count(classes)
            shares = (y[:, None] == classes).astype(float)
            if membership is not None:
                degrees = check_membership(membership, len(y), classes)
                own = degrees[:, None]
                others = (1 - own) / (len(classes) - 1)
                shares = degrees if degrees.ndim == 2 else np.where(shares, own, others)
        mass = shares * weight[:, None]
        rows, columns = mass.any(1), mass.any(0)
        self.classes_, mass = classes[columns], mass[rows][:, columns]
        check_class_count(self.classes_)
        if self.scoring == "balanced_accuracy":
            mass = mass / mass.sum(0)
        return make_sample(self._summarize(x)[rows], mass)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "members_")

    def _summarize(self, x: Any) -> Moments:
        low, high = (compute_quantiles(x, u) for u in (1 - _DEVIATION_LEVEL, _DEVIATION_LEVEL))
        return np.stack([compute_medians(x), np.maximum(high - low, 0) / 2], axis=1, dtype=float)

    def _compute_query_margins(self, X: Any) -> np.ndarray:
        with enable_float64_if_supported():
            return self._compute_margins(self._summarize(self._validate_query(X)))

    def _compute_margins(self, moments: Moments) -> np.ndarray:
        return np.sum([member(moments) for member in self.members_], axis=0)

    def _make_class_explainer(self) -> Explainer:
        return Explainer(
            lambda moments: self.calibration_.compute_logits(self._compute_margins(moments)),
            self.reference_,
            has_noisy_widths=self.best_params_["widths"] == "noise",
        )


def _tabulate_trials(trials: list[Trial], chosen: list[Trial]) -> dict[str, Any]:
    params = [trial.get_params() for trial in trials]
    columns = {f"param_{name}": np.array([p[name] for p in params]) for name in params[0]}
    row_counts = np.array([len(trial.margins) for trial in trials])
    order = np.lexsort([[-trial.criterion for trial in trials], -row_counts])
    return columns | {
        "row_count": row_counts,
        "mean_test_score": np.array([trial.score for trial in trials]),
        "is_member": np.array([any(trial is member for member in chosen) for trial in trials]),
        "rank_test_score": np.argsort(order) + 1,
    }
