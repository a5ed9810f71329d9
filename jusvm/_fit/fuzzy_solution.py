"""What a fuzzy SVM returns."""

import jax
import numpy as np
from jaxtyping import Array, Float

from .._core.solution import Solution, fill_nan_on_failure
from .._models.hyperplane import Hyperplane
from .._models.kernel_model import KernelModel

Sides = tuple[Float[Array, "n"], Float[Array, "n"]]


class FuzzySolution(Solution[Hyperplane | KernelModel]):
    """A `Solution` with the dual variables of Wang, Wang and Lai. Its ``slack`` is (ξ, η).

    Attributes
    ----------
    multipliers
        (α, β), for each row's constraint as a positive and as a negative row.
    dual_coef
        γ = α − β.
    gap
        The duality gap, which bounds how far ``objective`` is above the optimum.
    """

    multipliers: Sides
    dual_coef: Float[Array, "n"]
    gap: Float[Array, ""]

    @property
    def support(self) -> np.ndarray:
        """The indices of the rows whose γ is not 0. It needs a concrete solution."""
        return np.flatnonzero(self.dual_coef)


def make_fuzzy_solution(
    model: Hyperplane | KernelModel,
    objective: jax.Array,
    slack: Sides,
    multipliers: Sides,
    coef: jax.Array,
    gap: jax.Array,
    status: jax.Array,
    steps: jax.Array,
) -> FuzzySolution:
    evidence = objective, slack, multipliers, coef, gap
    objective, slack, multipliers, coef, gap = fill_nan_on_failure(evidence, status)
    if isinstance(model, Hyperplane):
        model = fill_nan_on_failure(model, status)
    else:
        fitted, b = fill_nan_on_failure((model.coef, model.b), status)
        model = KernelModel(model.kernel, model.x, fitted, b)
    return FuzzySolution(model, objective, slack, status, steps, multipliers, coef, gap)
