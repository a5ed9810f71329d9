"""Validation of the arguments of the USVMs."""

from collections.abc import Callable

import numpy as np
import optax
from numpy.typing import ArrayLike

from .._core.arrays import AnyArray
from .._core.solution import unwrap_model
from .._core.validation import (
    Condition,
    as_positive_scalar,
    as_row_values,
    as_row_weights,
    as_scalar,
    as_step_limit,
    check_conditions,
    check_smoothing,
    check_table_shape,
    expect_binary_labels,
    expect_both_classes,
    expect_confidence,
    expect_membership,
    expect_non_negative,
    expect_positive,
)
from .._models.hyperplane import Hyperplane
from .._solvers.augmented_lagrangian.solver import LinearOptions
from .._solvers.uncertain_problem import UncertainProblem
from .._variables.base import UncertainVariable
from .._variables.piecewise import as_variable


def make_uncertain_problem(
    x: UncertainVariable | ArrayLike,
    y: ArrayLike,
    weight: ArrayLike | None,
    C: ArrayLike,
    alpha: ArrayLike,
    smoothing: ArrayLike | None,
    membership: ArrayLike | None = None,
    confidence: Callable[[AnyArray], Condition] = expect_confidence,
) -> UncertainProblem:
    x = as_variable(x)
    n, _ = check_table_shape(x.shape)
    y, weight = as_row_values(y, "y", n), as_row_weights(weight, n)
    C, alpha = as_scalar(C, "C"), as_scalar(alpha, "alpha")
    smoothing, valid = check_smoothing(smoothing)
    valid &= check_conditions(
        [
            *x.list_conditions(),
            expect_binary_labels(y),
            expect_non_negative(weight, "weight"),
            expect_positive(C, "C"),
            confidence(alpha),
        ]
    )
    is_positive, is_negative = y > 0, y < 0
    if membership is not None:
        membership = as_row_values(membership, "membership", n)
        valid &= check_conditions([expect_membership(membership)])
        has_label_cost, has_opposite_cost = membership > 0, membership < 1
        is_positive, is_negative = (
            (y > 0) & has_label_cost | (y < 0) & has_opposite_cost,
            (y < 0) & has_label_cost | (y > 0) & has_opposite_cost,
        )
    valid &= check_conditions(
        expect_both_classes((weight > 0) & is_positive, (weight > 0) & is_negative)
    )
    return UncertainProblem(x, y, weight, C, alpha, valid, smoothing, membership)


def make_linear_options(
    dtype: np.dtype,
    tol: ArrayLike | None,
    max_steps: int | None,
    optimizer: optax.GradientTransformation | None,
) -> LinearOptions:
    default_tol = 1e-10 if dtype == np.float64 else 1e-5
    tol = as_positive_scalar(default_tol if tol is None else tol, "tol")
    if max_steps is None:
        max_steps = 2_000 if optimizer is None else 100_000
    return LinearOptions(tol.astype(dtype), as_step_limit(max_steps), optimizer)


def check_hyperplane_init(init: object, features: int) -> Hyperplane | None:
    model = unwrap_model(init)
    if model is None or (isinstance(model, Hyperplane) and model.w.shape == (features,)):
        return model
    raise ValueError(f"init must be a Hyperplane with {features} weights, or its Solution")
