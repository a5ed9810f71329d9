"""The convex program that every USVM reduces to, and its augmented Lagrangian."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._core.arrays import matmul, safe_divide
from ..._core.indexing import estimate_median


class PiecewiseLinearPenalty(NamedTuple):
    """Costs max(lower·t, upper·t) in t = score − knot, with lower ≤ 0 ≤ upper.

    Each field has shape (k, scores): a score has k terms. A hinge has one slope of 0, and a
    row of weight 0 has two. ``penalty_weight`` is the term's share of the quadratic penalty.
    """

    breakpoint_score: jax.Array
    lower: jax.Array
    upper: jax.Array
    penalty_weight: jax.Array

    def cost(self, t: jax.Array) -> jax.Array:
        return jnp.maximum(self.lower * t, self.upper * t)

    def clip(self, shifted_multipliers: jax.Array) -> jax.Array:
        return jnp.clip(shifted_multipliers, self.lower, self.upper)

    def is_active(self, slopes: jax.Array) -> jax.Array:
        """Whether each envelope is on its quadratic piece, between the term's two slopes."""
        return (slopes > self.lower) & (slopes < self.upper)


def apply_hessian(curvature: jax.Array, theta: jax.Array) -> jax.Array:
    """Multiply by a curvature, which is a matrix or just its diagonal."""
    return curvature * theta if curvature.ndim == 1 else matmul(curvature, theta)


def get_diagonal(curvature: jax.Array) -> jax.Array:
    return curvature if curvature.ndim == 1 else jnp.diagonal(curvature)


class Program(eqx.Module):
    """Minimise ½ θᵀ·curvature·θ + linear·θ + the piecewise-linear penalties.

    The scores are ``rows @ θ`` followed by θ itself, whose penalties keep it from going negative.
    """

    rows: Float[Array, "m p"]
    penalties: PiecewiseLinearPenalty
    curvature: Float[Array, "*p p"]
    linear: Float[Array, "p"]

    def __init__(
        self,
        rows: jax.Array,
        penalties: PiecewiseLinearPenalty,
        curvature: jax.Array,
        linear: jax.Array,
        bounded: int,
    ) -> None:
        """``penalties`` belong to the rows. The first ``bounded`` variables may not be negative."""
        self.rows, self.curvature, self.linear = rows, curvature, linear
        is_bounded = np.zeros((len(penalties.breakpoint_score), len(linear)), rows.dtype)
        is_bounded[0, :bounded] = 1
        # No row can gain more from a negative variable than this, so the penalty is exact.
        slopes = (penalties.upper - penalties.lower).sum(0)
        exact_penalty = (slopes[:, None] * abs(rows)).sum(0) + abs(linear) + get_diagonal(curvature)
        zero = jnp.zeros_like(is_bounded)
        bounds = PiecewiseLinearPenalty(
            zero,
            -exact_penalty[None] * is_bounded,
            zero,
            penalties.penalty_weight.sum() * is_bounded,
        )
        self.penalties = jax.tree.map(
            lambda a, b: jnp.concatenate([a, b], axis=1), penalties, bounds
        )

    def scores(self, theta: jax.Array) -> jax.Array:
        return jnp.concatenate([matmul(self.rows, theta), theta])

    def estimate_typical_curvature(self) -> jax.Array:
        """Return each variable's curvature with one typical row active."""
        penalty_weight = self.penalties.penalty_weight[:, : len(self.rows)].sum(0)
        squares = estimate_median(self.rows**2, penalty_weight > 0)
        return get_diagonal(self.curvature) + penalty_weight.max() * jnp.where(
            squares > 0, squares, 1
        )

    def quadratic(self, theta: jax.Array) -> jax.Array:
        return matmul(apply_hessian(self.curvature, theta) / 2 + self.linear, theta)


class Lagrangian(eqx.Module):
    """A program with each penalty replaced by its Moreau envelope, centred on a multiplier.

    It is once differentiable, and never above the program, so its minimum bounds the program's.
    """

    program: Program
    multipliers: Float[Array, "k scores"]
    penalty: Float[Array, "k scores"]

    def compute_shifted_multipliers(self, scores: jax.Array) -> jax.Array:
        """Return what, once clipped, is each envelope's slope and its next multiplier."""
        return self.multipliers + self.penalty * (
            scores[None] - self.program.penalties.breakpoint_score
        )

    def compute_hessian_weights(self, active_mask: jax.Array) -> jax.Array:
        """Return the second derivative in each score. Most are 0."""
        return jnp.where(active_mask, self.penalty, 0).sum(0)

    def compute_dual_residual(self, slopes: jax.Array) -> jax.Array:
        """Return how far the multipliers would move, in units of the objective."""
        return safe_divide((slopes - self.multipliers) ** 2, self.penalty).sum()

    def value(self, theta: jax.Array, scores: jax.Array) -> jax.Array:
        slopes = self.program.penalties.clip(self.compute_shifted_multipliers(scores))
        linear = (slopes * (scores[None] - self.program.penalties.breakpoint_score)).sum()
        return self.program.quadratic(theta) + linear - self.compute_dual_residual(slopes) / 2

    def gradient(self, theta: jax.Array, slopes: jax.Array) -> jax.Array:
        program, total = self.program, slopes.sum(0)
        m = len(program.rows)
        quadratic = apply_hessian(program.curvature, theta) + program.linear
        return quadratic + matmul(total[:m], program.rows) + total[m:]
