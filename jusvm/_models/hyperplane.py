"""The linear classifier, and what it believes about uncertain rows."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from .._core.arrays import AnyArray, as_floats, cast_floats
from .._core.validation import (
    as_confidence,
)
from .._variables.base import UncertainVariable
from .._variables.piecewise import as_variable
from .base import Model, is_decided
from .evaluation import evaluate_model


class Hyperplane(Model):
    """The classifier sign(w·x + b).

    Every method takes uncertain variables or plain arrays, with the features on the last axis.

    Examples
    --------
    >>> model = jusvm.Hyperplane([1.0], -1.0)
    >>> x = jusvm.Linear([[0.0], [2.0]], [[4.0], [3.0]])
    >>> print(model.belief(x), model.predict(x, alpha=0.9))
    [0.75 1.  ] [0 1]
    """

    w: Float[AnyArray, "*batch d"]
    b: Float[AnyArray, "*batch"]

    def __init__(self, w: ArrayLike, b: ArrayLike) -> None:
        self.w, self.b = as_floats(w, "w"), as_floats(b, "b")

    def score(self, x: UncertainVariable | ArrayLike) -> UncertainVariable:
        """Return w·x + b, which is itself an uncertain variable."""
        x = as_variable(x)
        return x @ cast_floats(self.w, x.dtype) + cast_floats(self.b, x.dtype)

    def decision(self, x: UncertainVariable | ArrayLike) -> Float[Array, "m"]:
        """Return the median score."""
        return evaluate_model(_compute_median_score, self, x)

    def distance(self, x: UncertainVariable | ArrayLike) -> Float[Array, "m"]:
        """Return E|w·x + b|: for a unit w, each row's expected distance from the hyperplane."""
        return evaluate_model(_compute_distance, self, x)

    def belief(self, x: UncertainVariable | ArrayLike) -> Float[Array, "m"]:
        """Return the belief that the score is positive; ½ where the median score is 0."""
        return evaluate_model(_compute_exact_belief, self, x)

    def predict(self, x: UncertainVariable | ArrayLike, alpha: ArrayLike = 0.5) -> Int[Array, "m"]:
        """Return +1 or −1 where that class has a belief of at least ``alpha``, and else 0.

        The default never abstains, and a tie gives −1.
        """
        alpha = as_confidence(alpha, "alpha")
        return evaluate_model(_predict, self, x, alpha)


@jax.jit
def _compute_median_score(model: Hyperplane, x: UncertainVariable) -> jax.Array:
    return model.score(x.inverse(0.5)).inverse(0.5)


@jax.jit
def _compute_distance(model: Hyperplane, x: UncertainVariable) -> jax.Array:
    return model.score(x).expected_absolute()


def _compute_sign_and_belief(
    model: Hyperplane, x: UncertainVariable
) -> tuple[jax.Array, jax.Array]:
    """Return the side of the median score, and the belief that the score is on that side."""
    median = _compute_median_score(model, x)
    side = jnp.where(median > 0, 1, -1).astype(median.dtype)
    doubt = jnp.minimum((model.score(x) * side).distribution(0.0), 0.5)
    return side, jnp.where(jnp.isnan(median), jnp.nan, jnp.where(median == 0, 0.5, 1 - doubt))


@jax.jit
def _compute_exact_belief(model: Hyperplane, x: UncertainVariable) -> jax.Array:
    side, belief = _compute_sign_and_belief(model, x)
    return jnp.where(side > 0, belief, 1 - belief)


@jax.jit
def _predict(model: Hyperplane, x: UncertainVariable, alpha: jax.Array) -> jax.Array:
    side, belief = _compute_sign_and_belief(model, x)
    return jnp.where(is_decided(belief, alpha) & ~jnp.isnan(belief), side, 0).astype(jnp.int32)
