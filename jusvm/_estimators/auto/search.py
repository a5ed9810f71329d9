"""The choice of a kernel, a treatment of widths and tails, gamma and C."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from tqdm import tqdm

from ... import kernels
from ..._core.padding import pad_columns
from ..._model_selection.scorers import DecisionScorer, score_roc_auc
from ..._models.voting import compute_class_margins
from ..._variables.normal import Normal
from ..explanation import Moments
from .paths import MAX_STORED_ROWS, CrossValidator
from .preprocessing import Preprocessor, find_width_columns, fit_preprocessor
from .relevance import tune_gammas
from .sample import Sample

KERNELS: dict[str, Any] = {
    "rbf": kernels.RBF,
    "laplacian": kernels.Laplacian,
    "expected_rbf": kernels.ExpectedRBF,
}
_C_VALUES = np.array([0.3, 1, 3, 10, 30, 100])
# Every candidate is tried at its base gamma, and the top ones also one step above and below it.
_GAMMA_STEP, _TOP_CANDIDATE_COUNT = 4.0, 2
# The ensemble has the models whose held-out results lie within this many standard errors.
_MAX_STANDARD_ERRORS, _MAX_MEMBER_COUNT = 2, 5
# Candidates are compared on the first number of rows, and the best is tuned on the second.
_COMPARED_ROWS, _TUNED_ROWS = MAX_STORED_ROWS - 48, 16_000
_MIN_RELEVANCE_ROWS, _MAX_RELEVANCE_COLUMNS = 300, 256


class Candidate(NamedTuple):
    """A family of models, in the terms of `AutoSVC`'s ``best_params_``."""

    kernel: str
    widths: str
    tails: str
    per_feature_gamma: bool = False


class Trial(NamedTuple):
    """One cross-validated model. ``margins`` has each held-out row's margin in each class."""

    candidate: Candidate
    preprocessor: Preprocessor
    gamma_factor: float
    C: float
    score: float
    criterion: float
    margins: np.ndarray

    @property
    def margin_scale(self) -> float:
        return _compute_margin_scale(self.margins)

    def get_params(self) -> dict[str, Any]:
        return self.candidate._asdict() | {"gamma_factor": self.gamma_factor, "C": self.C}


_get_criterion = operator.attrgetter("criterion")


def list_candidates(moments: Moments) -> Iterator[Candidate]:
    has_widths, has_noise = len(find_width_columns(moments)) > 0, moments[:, 1].any()
    widths = "signal" if has_widths else "ignored"
    yield Candidate("rbf", widths, "linear")
    yield Candidate("laplacian", widths, "ranks")
    if has_widths:
        yield Candidate("rbf", "ignored", "linear")
    if has_noise:
        yield Candidate("expected_rbf", "noise", "linear")
    if len(moments) >= _MIN_RELEVANCE_ROWS and 1 < moments.shape[2] <= _MAX_RELEVANCE_COLUMNS:
        yield Candidate("rbf", widths, "linear", True)
        yield Candidate("laplacian", widths, "ranks", True)
        if has_noise:
            yield Candidate("expected_rbf", "noise", "linear", True)


def make_kernel_rows(preprocessor: Preprocessor, moments: Moments, kernel_type: Any) -> Any:
    values, deviation = preprocessor(moments)
    return Normal(values, deviation) if kernel_type.uses_widths else values


def find_base_gammas(
    candidate: Candidate, preprocessor: Preprocessor, sample: Sample, row_masks: np.ndarray
) -> list[np.ndarray]:
    """Return each padded column's gamma for each mask, from the labels in that mask alone."""
    x = pad_columns(preprocessor(sample.moments)[0])
    is_laplacian = candidate.kernel == "laplacian"
    total = np.sum(x.std(0) if is_laplacian else x.var(0))
    gamma = np.full(x.shape[1], 0.5 / (total or 1), np.float32)
    if not candidate.per_feature_gamma:
        return [gamma] * len(row_masks)
    kernel = kernels.Laplacian(gamma) if is_laplacian else kernels.RBF(gamma)
    return [tune_gammas(kernel, x, sample.membership, sample.weight * mask) for mask in row_masks]


def search_models(
    sample: Sample, scorer: DecisionScorer, progress: bool
) -> tuple[list[Trial], list[Trial], CrossValidator]:
    """Return every trial, those of the ensemble with the best first, and their validator."""
    candidates, rows = list(list_candidates(sample.moments)), sample.subsample(_COMPARED_ROWS)
    is_large = rows is not sample
    # Gamma is tuned again on a large table, so only the best candidate is refined.
    top_count = 1 if is_large else _TOP_CANDIDATE_COUNT
    total = len(candidates) + 2 * top_count + 1 + is_large
    with tqdm(desc="AutoSVC", total=total, delay=5, leave=False, disable=not progress) as bar:
        stage = _Stage(rows, _C_VALUES, scorer, bar)
        ranking = sorted((stage.run_path(c, 1.0) for c in candidates), key=_get_criterion)
        for trial in ranking[-top_count:]:
            for factor in (1 / _GAMMA_STEP, _GAMMA_STEP):
                stage.run_path(trial.candidate, factor)
        best = stage.get_best()
        if not is_large:
            if best.gamma_factor != 1:
                stage.run_path(best.candidate, best.gamma_factor**2)
            return stage.trials, stage.select_members(), stage.validator
        # More rows seldom need a much larger C, whose fits are the slowest.
        C_values = _C_VALUES[: np.searchsorted(_C_VALUES, best.C) + 2]
        tuning = _Stage(sample.subsample(_TUNED_ROWS), C_values, scorer, bar)
        # More rows support a narrower kernel.
        for factor in (best.gamma_factor, best.gamma_factor * _GAMMA_STEP):
            tuning.run_path(best.candidate, factor)
    return stage.trials + tuning.trials, [tuning.get_best()], tuning.validator


class _Stage:
    """The trials on one sample. A candidate's preprocessing and gammas are computed once."""

    def __init__(
        self, sample: Sample, C_values: np.ndarray, scorer: DecisionScorer, bar: tqdm
    ) -> None:
        self.sample, self.scorer, self.bar = sample, scorer, bar
        self.validator = CrossValidator(sample, C_values)
        self.trials: list[Trial] = []
        self.best_trials: list[Trial] = []
        self._prepared: dict[Candidate, tuple[Preprocessor, list[np.ndarray]]] = {}

    def run_path(self, candidate: Candidate, factor: float) -> Trial:
        """Cross-validate every C at ``factor`` times the base gamma, and return the best."""
        sample, kernel_type = self.sample, KERNELS[candidate.kernel]
        preprocessor, gammas = self._prepare(candidate)
        x = pad_columns(make_kernel_rows(preprocessor, sample.moments, kernel_type))
        fold_kernels = [kernel_type(factor * gamma) for gamma in gammas]
        path = self.validator.compute_held_out_scores(x, fold_kernels)
        for C, scores in zip(self.validator.C_values.tolist(), path, strict=True):
            margins = compute_class_margins(scores)
            decisions = scores[:, 0] if scores.shape[1] == 1 else margins
            criterion = score = float(self.scorer(sample.labels, decisions, sample.weight))
            if self.scorer is not score_roc_auc:
                smooth_scores = _compute_smooth_scores(margins, sample)
                criterion = (score + np.average(smooth_scores, weights=sample.weight)) / 2
            self.trials.append(Trial(candidate, preprocessor, factor, C, score, criterion, margins))
        self.bar.update()
        self.best_trials.append(max(self.trials[-len(path) :], key=_get_criterion))
        return self.best_trials[-1]

    def get_best(self) -> Trial:
        return max(self.best_trials, key=_get_criterion)

    def select_members(self) -> list[Trial]:
        """Return the best trial, and the best of each path that is not significantly worse."""
        ranking = sorted(self.best_trials, key=_get_criterion, reverse=True)
        best_scores = _compute_smooth_scores(ranking[0].margins, self.sample)

        def is_competitive(trial: Trial) -> bool:
            differences = best_scores - _compute_smooth_scores(trial.margins, self.sample)
            error = np.std(self.sample.weight * differences) / len(differences) ** 0.5
            return ranking[0].criterion - trial.criterion <= _MAX_STANDARD_ERRORS * error

        return list(filter(is_competitive, ranking))[:_MAX_MEMBER_COUNT]

    def _prepare(self, candidate: Candidate) -> tuple[Preprocessor, list[np.ndarray]]:
        if candidate not in self._prepared:
            sample, uses_ranks = self.sample, candidate.tails == "ranks"
            preprocessor = fit_preprocessor(sample.moments, candidate.widths, uses_ranks)
            gammas = find_base_gammas(candidate, preprocessor, sample, self.validator.train)
            self._prepared[candidate] = preprocessor, gammas
        return self._prepared[candidate]


def _compute_margin_scale(margins: np.ndarray) -> float:
    return float(abs(margins).mean()) + 1e-8


def _compute_smooth_scores(margins: np.ndarray, sample: Sample) -> np.ndarray:
    """Count a row near the boundary as partly correct, which varies less between similar models."""
    return (sample.membership * expit(5 * margins / _compute_margin_scale(margins))).sum(1)
