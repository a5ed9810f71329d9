"""The data of a USVM, and the chance constraints that it defines."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.arrays import AnyArray, Flag, cast_floats, matmul
from .._models.hyperplane import Hyperplane
from .._variables.base import UncertainVariable


class UncertainProblem(eqx.Module):
    """Uncertain rows with labels and weights, a cost of slack and a confidence level."""

    x: UncertainVariable
    y: Float[AnyArray, "n"]
    weight: Float[AnyArray, "n"]
    C: Float[AnyArray, ""]
    alpha: Float[AnyArray, ""]
    valid: Flag
    smoothing: Float[AnyArray, ""] | None
    membership: Float[AnyArray, "n"] | None

    def sides(self) -> tuple[Float[Array, "k n"], Float[Array, "k n"]]:
        """Return the sides that each row has a cost on, its label's first, and their costs."""
        cost = jnp.multiply(self.C, self.weight)[None]
        if self.membership is None:
            return jnp.stack([self.y]), cost
        shares = jnp.stack([self.membership, 1 - self.membership])
        return jnp.stack([self.y, -self.y]), cost * shares

    def cast_to_common_dtype(self) -> "UncertainProblem":
        return cast_floats(self, self.x.dtype)

    def margins(self, model: Hyperplane) -> Float[Array, "n"]:
        """Return y·(w·x + b) at the level that it exceeds with belief α."""
        return model.score(self.x).inverse(get_constraint_level(self.y, self.alpha)) * self.y

    def compute_paper_objective(self, model: Hyperplane, is_hard: bool) -> Float[Array, ""]:
        """Return the minimum distance, less the cost of slack under a soft margin."""
        distance, cost = (
            compute_masked_min(model.distance(self.x), self.weight),
            self.C * self.weight,
        )
        if is_hard:
            return distance
        return distance - matmul(cost, jnp.where(cost > 0, jnp.maximum(-self.margins(model), 0), 0))


def compute_masked_min(values: jax.Array, weight: AnyArray) -> jax.Array:
    return jnp.where(weight > 0, values, jnp.inf).min()


def get_constraint_level(side: AnyArray, alpha: AnyArray) -> jax.Array:
    """Return the level of the score's inverse distribution that a row's constraint bounds."""
    return jnp.where(side > 0, 1 - alpha, alpha)
