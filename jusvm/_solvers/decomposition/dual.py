"""The dual of every fuzzy SVM, and how far a point is from solving it.

A row costs p if it is classified negative and q if positive. The dual minimises
½γᵀKγ + Σ|γ − (p − q)| over −q ≤ γ ≤ p with Σγ = 0. Throughout, f is Kγ.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..._core.arrays import matmul, safe_divide


class Costs(NamedTuple):
    """Each row's p and q, and the breakpoint p − q between its bounds.

    The breakpoint is stored, and a step that reaches it or a bound lands on that very number. So
    comparisons are exact, in float32 too.
    """

    p: jax.Array
    q: jax.Array
    breakpoint_coef: jax.Array

    @classmethod
    def of(cls, p: jax.Array, q: jax.Array) -> "Costs":
        return cls(p, q, p - q)

    def slopes(self, coef: jax.Array, f: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the objective's slope just above and just below each coefficient.

        At the optimum no slope below exceeds a slope above, and −b lies between them.
        """
        above = jnp.where(
            coef < self.p, jnp.where(coef >= self.breakpoint_coef, f + 1, f - 1), jnp.inf
        )
        below = jnp.where(
            coef > -self.q, jnp.where(coef > self.breakpoint_coef, f + 1, f - 1), -jnp.inf
        )
        return above, below

    def compute_violation(self, coef: jax.Array, f: jax.Array) -> jax.Array:
        """Return the largest violation of optimality by any pair of rows."""
        above, below = self.slopes(coef, f)
        return below.max() - above.min()

    def is_free(self, coef: jax.Array) -> jax.Array:
        """Whether each row lies on a margin, with its coefficient at no bound or breakpoint."""
        return (coef > -self.q) & (coef < self.p) & (coef != self.breakpoint_coef)

    def offset(self, coef: jax.Array, f: jax.Array) -> jax.Array:
        """Return b: the mean over free rows, or else the middle of the optimal interval."""
        above, below = self.slopes(coef, f)
        free = self.is_free(coef)
        total = jnp.where(free, above, 0).sum()
        return -safe_divide(total, free.sum(dtype=f.dtype), (above.min() + below.max()) / 2)

    def multipliers(self, coef: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the paper's α and β, whose difference is γ."""
        return jnp.minimum(self.p, coef + self.q), jnp.minimum(self.q, self.p - coef)

    def loss(self, score: jax.Array) -> jax.Array:
        xi, eta = compute_slacks(jnp.where(self.p + self.q > 0, score, 0))
        return matmul(self.p, xi) + matmul(self.q, eta)

    def gap(
        self, coef: jax.Array, score: jax.Array, margin_scale: jax.Array | float = 1
    ) -> jax.Array:
        """Return the duality gap of a scaled model, as a sum of terms that cannot cancel."""
        alpha, beta = self.multipliers(coef)
        score = jnp.where(self.p + self.q > 0, score, 0)
        norm_increase = (margin_scale - 1) ** 2 * abs(matmul(coef, score)) / 2
        score = margin_scale * score
        positive = jnp.where(score < 1, self.p - alpha, alpha) * abs(1 - score)
        negative = jnp.where(score > -1, self.q - beta, beta) * abs(1 + score)
        return (positive + negative).sum() + norm_increase

    def bound(self, coef: jax.Array, f: jax.Array) -> jax.Array:
        """Return the dual bound on the primal objective, less the constant 2·Σ min(p, q)."""
        outward = jnp.where(self.breakpoint_coef < 0, -coef, coef)
        linear = jnp.minimum(outward, 2 * abs(self.breakpoint_coef) - outward)
        return (linear - jnp.where(coef != 0, coef * f, 0) / 2).sum()


def compute_slacks(score: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the paper's ξ and η."""
    return jnp.maximum(1 - score, 0), jnp.maximum(1 + score, 0)
