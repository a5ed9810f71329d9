"""Validation of the arguments of the fuzzy SVMs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import is_traced
from .._core.validation import (
    as_row_values,
    as_row_weights,
    as_scalar,
    check_conditions,
    check_smoothing,
    check_table_shape,
    expect_binary_labels,
    expect_both_classes,
    expect_membership,
    expect_non_negative,
    expect_positive,
)
from .._solvers.decomposition.problem import FuzzyProblem
from .._variables.base import UncertainVariable
from .._variables.piecewise import Exact
from ..kernels import RBF, as_kernel, scale_gamma


def make_fuzzy_problem(
    x: UncertainVariable,
    y: ArrayLike | None,
    membership: ArrayLike,
    C: ArrayLike,
    kernel: Any,
    weight: ArrayLike | None,
    smoothing: ArrayLike | None,
) -> FuzzyProblem:
    """Pose the FSVM, or without labels ``y`` the bilateral problem."""
    if not (isinstance(x, Exact) or getattr(kernel, "uses_widths", False)):
        raise TypeError(
            "a fuzzy SVM takes plain numbers under this kernel. For uncertain rows, pass "
            "kernel=ExpectedRBF(gamma) or WidthRBF(gamma, width_gamma), pass membership= to "
            "convex_usvm or kernel_usvm, or take x.expected_value()"
        )
    n, d = check_table_shape(x.shape)
    membership = as_row_values(membership, "membership", n)
    weight, C = as_row_weights(weight, n), as_scalar(C, "C")
    smoothing, valid = check_smoothing(smoothing)
    rules = [expect_membership(membership), expect_non_negative(weight, "weight")]
    valid &= check_conditions([*x.list_conditions(), *rules, expect_positive(C, "C")])
    kernel = make_default_kernel(x, weight) if kernel is None else as_kernel(kernel)
    rows = kernel.encode_rows(x)
    valid &= check_conditions(kernel.expect_training_rows(rows))
    cost = C * weight
    if y is None:
        p, q = cost * membership, cost * (1 - membership)
    else:
        y = as_row_values(y, "y", n)
        valid &= check_conditions([expect_binary_labels(y)])
        p, q = cost * membership * (y > 0), cost * membership * (y < 0)
    valid &= check_conditions([*kernel.list_conditions(d), *expect_both_classes(p, q)])
    return FuzzyProblem(rows, kernel, p, q, valid, smoothing)


def make_default_kernel(x: UncertainVariable | ArrayLike, weight: ArrayLike) -> RBF:
    gamma = scale_gamma(RBF().encode_rows(x) if isinstance(x, UncertainVariable) else x, weight)
    # Each check of a concrete JAX array would be compiled.
    return RBF(gamma if is_traced(gamma) else np.asarray(gamma))
