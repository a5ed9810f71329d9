"""The final models of `AutoSVC`: those that cross-validation cannot tell from the best."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np

from ..._core.padding import pad_columns
from ..._core.solution import Solution
from ..._models.multiclass_model import MulticlassModel, compute_host_scores, truncate_columns
from ..._models.voting import compute_class_margins
from ..explanation import Moments
from .paths import CrossValidator
from .preprocessing import Preprocessor
from .search import KERNELS, Trial, find_base_gammas, make_kernel_rows


class Member(eqx.Module):
    """One fitted model, and the factor on its margins in the ensemble's sum."""

    preprocessor: Preprocessor
    model: MulticlassModel
    weight: float

    def __call__(self, moments: Moments) -> np.ndarray:
        pairs: Any = self.model.pairs
        x = make_kernel_rows(self.preprocessor, moments, type(pairs.kernel))
        return self.weight * compute_class_margins(compute_host_scores(self.model, x).astype(float))


def compute_member_weights(trials: list[Trial]) -> list[float]:
    """Give the members equal mean margins, whose scale otherwise grows with C."""
    return [1 / (len(trials) * trial.margin_scale) for trial in trials]


def refit_trial(trial: Trial, validator: CrossValidator) -> Solution[MulticlassModel]:
    """Fit a trial's parameters to all of the validator's rows."""
    kernel_type, sample = KERNELS[trial.candidate.kernel], validator.sample
    x = make_kernel_rows(trial.preprocessor, sample.moments, kernel_type)
    row_masks = np.ones((1, len(x)), bool)
    (gammas,) = find_base_gammas(trial.candidate, trial.preprocessor, sample, row_masks)
    gammas = trial.gamma_factor * gammas.astype(float)
    solution = validator.fit_all_rows(pad_columns(x), kernel_type(gammas), trial.C)
    model = truncate_columns(solution.model, x.shape[1])
    pairs = dataclasses.replace(model.pairs, kernel=kernel_type(gammas[: x.shape[1]]))
    return dataclasses.replace(solution, model=MulticlassModel(pairs, model.index))
