"""When a point of the dual is optimal, as far as its dtype can tell."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..._core.arrays import Operand, safe_divide
from .dual import Costs


class Residuals(NamedTuple):
    """The relative duality gap of the model times ``margin_scale``, and the worst violation."""

    gap: jax.Array
    violation: jax.Array
    margin_scale: jax.Array


def compute_optimality_residuals(
    costs: Costs, coef: jax.Array, f: jax.Array, tol: Operand, noise: Operand = 0
) -> Residuals:
    """Measure a point whose scores have a rounding error of ``noise``.

    A row left just inside its margin costs C times that error, which can exceed the objective of
    separable data. Scaling the model up by the violation moves all such rows out.
    """
    violation, score = costs.compute_violation(coef, f), f + costs.offset(coef, f)
    excess = jnp.maximum(violation, 0) + 4 * (noise + jnp.finfo(f.dtype).eps)
    gaps = jnp.stack([costs.gap(coef, score), costs.gap(coef, score, 1 + excess)])
    plain, scaled = safe_divide(gaps, abs(costs.bound(coef, f)), gaps)
    use_scaled = (plain > tol) & (scaled < plain)
    return Residuals(
        jnp.where(use_scaled, scaled, plain), violation, jnp.where(use_scaled, 1 + excess, 1)
    )


def estimate_score_noise(coef: jax.Array, diagonal: jax.Array) -> jax.Array:
    """Return the typical rounding error of a score."""
    return jnp.finfo(coef.dtype).eps * jnp.linalg.norm(coef * diagonal)


def estimate_rounding_tolerance(
    costs: Costs, coef: jax.Array, f: jax.Array, diagonal: jax.Array
) -> jax.Array:
    """Return the violation that the rounding of scores and coefficients can explain."""
    terms = jnp.where(costs.is_free(coef), abs(f) + abs(coef) * diagonal, 0)
    return 2 * jnp.finfo(f.dtype).eps * (1 + terms.max() + jnp.linalg.norm(terms) / 2)
