"""The kernel classifier."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from .._beliefs.bounds import bisect_certified_belief, search_belief_upper_bound
from .._core.arrays import AnyArray, cast_floats, get_float_dtype
from .._core.implicit import stop_gradient_tree
from .._core.validation import (
    as_confidence,
)
from .._kernels.sums import compute_kernel_sum
from .._variables.base import UncertainVariable
from .._variables.piecewise import Exact
from ..kernels import Kernel
from .base import Model, is_decided
from .evaluation import evaluate_model


class KernelModel(Model):
    """The classifier sign(Σ coef_j·K(·, x_j) + b).

    Prediction runs in tiles and skips the rows whose coefficient is 0.

    Attributes
    ----------
    kernel
        The kernel K.
    x
        The training rows, of shape (n, d). Under a precomputed kernel it has no columns.
        Under `ExpectedRBF` and `WidthRBF` it has 2d: each feature's mean, then its deviation.
    coef, b
        The n coefficients and the offset.
    """

    kernel: Kernel
    x: AnyArray
    coef: AnyArray
    b: AnyArray

    def compact(self) -> "KernelModel":
        """Return the same classifier with its support rows alone, as for sharing it."""
        coef = np.asarray(self.coef)
        kept = np.flatnonzero(coef) if coef.any() else np.arange(1)
        x, coef = (self.kernel.resize_rows(values, kept) for values in (np.asarray(self.x), coef))
        return KernelModel(self.kernel, x, coef, self.b)

    def decision(self, x: UncertainVariable | ArrayLike) -> Float[Array, "m"]:
        """Return the score. A kernel of plain rows takes uncertain rows at their medians."""
        return _evaluate(_compute_decision, self, x)

    def belief(self, x: UncertainVariable | ArrayLike) -> Float[Array, "m"]:
        """Return the belief that the score is positive, for an RBF or Laplacian kernel.

        The belief in the predicted class is a lower bound: an α for which the score provably keeps
        its sign over a box of that belief. It is ½ where none above is proved.
        """
        return _evaluate(_compute_belief, self, x)

    def belief_bounds(
        self, x: UncertainVariable | ArrayLike
    ) -> tuple[Float[Array, "m"], Float[Array, "m"]]:
        """Return a lower and an upper bound on the belief that the score is positive.

        The end nearer to ½ is `belief`: the lower where +1 is predicted, and else the upper. The
        other comes from a search. A change of sign at the quantiles u_j limits the belief in the
        predicted class to the largest max(u_j, 1 − u_j).

        Examples
        --------
        >>> model = jusvm.bfsvm([[-1.0], [1.0]], [0.0, 1.0]).model
        >>> lower, upper = model.belief_bounds(jusvm.Linear([[-0.25], [-0.8]], [[0.75], [0.2]]))
        >>> print(lower.round(1), upper.round(2))
        [0.7 0.2] [0.75 0.2 ]
        """
        certified = self.belief(x)
        limit = _evaluate(functools.partial(_compute_belief, is_limit=True), self, x)
        return jnp.minimum(certified, limit), jnp.maximum(certified, limit)

    def predict(self, x: UncertainVariable | ArrayLike, alpha: ArrayLike = 0.5) -> Int[Array, "m"]:
        """Return +1 or −1 where that class has a belief of at least ``alpha``, and else 0.

        The default never abstains, and a tie gives −1.
        """
        alpha = as_confidence(alpha, "alpha")
        if isinstance(alpha, np.ndarray) and alpha == 0.5:
            return _evaluate(_predict_side, self, x)
        return _evaluate(_predict_or_abstain, self, x, alpha)


def check_query_shape(model: KernelModel, shape: tuple[int, ...]) -> None:
    column_count, reason = model.kernel.describe_query_columns(*model.x.shape[-2:])
    if len(shape) != 2 or shape[1] != column_count:
        raise ValueError(f"x must have shape (rows, {column_count}), {reason}; got shape {shape}")


def check_belief_support(kernel: Kernel) -> None:
    if kernel.uses_widths:
        raise TypeError(
            f"belief and abstention by belief are undefined under {type(kernel).__name__}, whose "
            "score is one number for a row's whole distribution. For the probability of a class, "
            "use predict_proba of jusvm.estimators.AutoSVC."
        )


def _evaluate(
    method: Callable[..., jax.Array], model: KernelModel, x: Any, *args: Any
) -> jax.Array:
    check_query_shape(model, np.shape(x))
    return evaluate_model(method, model, x, *args, split_rows=True)


def _predict_side(model: KernelModel, x: UncertainVariable) -> jax.Array:
    return _compute_sign(_compute_decision(model, x))


def _predict_or_abstain(model: KernelModel, x: UncertainVariable, alpha: AnyArray) -> jax.Array:
    return _abstain(_predict_side(model, x), _compute_belief(model, x), alpha)


@jax.jit
def _abstain(side: jax.Array, belief: jax.Array, alpha: jax.Array) -> jax.Array:
    return jnp.where(is_decided(jnp.where(side > 0, belief, 1 - belief), alpha), side, 0)


@eqx.filter_jit
def _compute_decision(model: KernelModel, x: UncertainVariable) -> jax.Array:
    model, x = cast_floats((model, x), get_float_dtype(x, model.coef))
    if x.shape[0] == 0:
        return jnp.zeros(0, x.dtype)
    rows = model.kernel.encode_rows(x)
    return compute_kernel_sum(model.kernel, rows, model.x, model.coef) + model.b


@jax.jit
def _compute_sign(score: jax.Array) -> jax.Array:
    return (score > 0).astype(jnp.int32) - (score <= 0)


@eqx.filter_jit
def _compute_belief(model: KernelModel, x: UncertainVariable, is_limit: bool = False) -> jax.Array:
    """Return the certified belief, or with ``is_limit`` the bound on it that a search finds."""
    check_belief_support(model.kernel)
    model, x = stop_gradient_tree(cast_floats((model, x), get_float_dtype(x, model.coef)))
    side = jnp.sign(_compute_decision(model, x))
    if isinstance(x, Exact) or x.shape[0] == 0:
        return (1 + side) / 2
    arguments = model.kernel, model.x, model.coef, model.b, x, side
    if is_limit:
        return 0.5 + side * (search_belief_upper_bound(*arguments) - 0.5)
    level = bisect_certified_belief(*arguments, shift_tails=True)
    # A belief of ½ leans by one rounding error, so that it still tells which class is predicted.
    return 0.5 + side * jnp.maximum(level - 0.5, jnp.finfo(level.dtype).eps)
