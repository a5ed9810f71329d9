"""Affine lower bounds on a kernel expansion over one box, in which its terms can cancel."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.arrays import matmul, safe_divide
from .expansion import Expansion, bound_rounding_error

# The Hessian costs d² for each term, so wider rows get a first-order expansion.
_MAX_HESSIAN_FEATURES = 64


class Minorant(NamedTuple):
    """The score is positive at centre + radius·t, for t in [−1, 1]ᵈ, if value + slope·t is.

    ``termwise_bound`` is a lower bound on the score, from the range of each term. Where
    ``upper_bound`` is not positive, the box holds a point whose score is not.
    """

    value: Float[Array, ""]
    slope: Float[Array, "d"]
    termwise_bound: Float[Array, ""]
    upper_bound: Float[Array, ""]


def compute_minorant(
    expansion: Expansion, centre: jax.Array, radius: jax.Array, side: jax.Array
) -> Minorant:
    """Bound side·score over centre ± radius."""
    bound = _bound_laplacian if expansion.square_norm is None else _bound_rbf
    return bound(expansion, centre, radius * expansion.scale, side)


def _bound_rbf(
    expansion: Expansion, centre: jax.Array, radius: jax.Array, side: jax.Array
) -> Minorant:
    """Expand exp(‖τ‖²/2)·score = Σ weight·exp(τ·z) + b·exp(‖τ‖²/2) in the step τ = radius·t.

    The derivatives of the sum are coordinates of w in an orthonormal basis of the feature space, so
    the rest of ‖w‖ bounds the remainder by the Cauchy–Schwarz inequality.
    """
    assert expansion.square_norm is not None
    has_hessian, b = len(centre) <= _MAX_HESSIAN_FEATURES, side * expansion.b

    def sum_moments(z: jax.Array, coef: jax.Array) -> tuple[jax.Array, ...]:
        coef = side * coef
        weight = coef * jnp.exp(-(z**2).sum(0) / 2)
        distance = jnp.maximum(abs(z) + radius[:, None] * jnp.sign(coef)[None], 0)
        least = coef * jnp.exp(-(distance**2).sum(0) / 2)
        weighted = z * weight[None]
        hessian = matmul(weighted, z.T) if has_hessian else jnp.zeros((), z.dtype)
        return weight.sum(), weighted.sum(1), hessian, least.sum(), abs(coef).sum()

    value, gradient, hessian, least, magnitude = expansion.sum_tiles(centre, sum_moments)
    rest = expansion.square_norm - value**2 - (gradient**2).sum() - (hessian**2).sum() / 2
    s = jnp.maximum((radius**2).sum(), jnp.finfo(radius.dtype).eps)
    remainder = jnp.sqrt(jnp.maximum(rest, 0) * _bound_exp_remainder(s, 1 + has_hessian))
    # The remainder and b·exp(‖τ‖²/2) are bounded by chords or a tangent in ‖τ‖².
    offset_rate = b * jnp.where(b > 0, 0.5, jnp.expm1(s / 2) / s)
    diagonal = 2 * (offset_rate - remainder / s) * radius**2
    gradient = gradient * radius
    corner = jnp.where(gradient > 0, -1, 1).astype(gradient.dtype)
    # Expand about this corner. Distances from it lie in [0, 2], so 0 ≤ product ≤ sum for any two.
    if has_hessian:
        signed = corner * radius
        quadratic = hessian * jnp.outer(signed, signed) + jnp.diag(diagonal)
        curvature, concavity = quadratic.sum(1), jnp.minimum(quadratic, 0).sum(1)
    else:
        curvature, concavity = diagonal, jnp.minimum(diagonal, 0)
    at_corner = value + b + (gradient * corner).sum() + curvature.sum() / 2
    slope = gradient + corner * (curvature - concavity)
    error = bound_rounding_error(magnitude + abs(b))
    return Minorant(
        at_corner - (slope * corner).sum() - error * jnp.exp(s / 2),
        slope,
        least + b - error,
        jnp.fmin(value + b, at_corner + 2 * remainder + abs(b) * (jnp.expm1(s / 2) - s / 2)),
    )


def _bound_exp_remainder(s: jax.Array, order: int) -> jax.Array:
    """Bound exp(s) less its Taylor polynomial. The Lagrange form avoids cancellation at small s."""
    term, difference = s, jnp.expm1(s) - s
    for power in range(2, order + 1):
        term = term * s / power
        difference -= term
    lagrange = jnp.exp(s) * term * s / (order + 1)
    return jnp.minimum(lagrange, difference + bound_rounding_error(jnp.exp(s)))


def _bound_laplacian(
    expansion: Expansion, centre: jax.Array, radius: jax.Array, side: jax.Array
) -> Minorant:
    """Bound each coef·exp(−distance) by a tangent or a chord, and likewise each |τ − z|."""
    b, radius = side * expansion.b, radius[:, None]

    def sum_relaxations(z: jax.Array, coef: jax.Array) -> tuple[jax.Array, ...]:
        coef = side * coef
        distance = abs(z).sum(0)
        nearest, farthest = jnp.maximum(abs(z) - radius, 0).sum(0), distance + radius.sum()
        # For a step τ, each |τ − z| lies between sign·z − sign·τ and max(|z|, radius) − sign·τ.
        sign = safe_divide(z, jnp.maximum(abs(z), radius))
        above, below = jnp.maximum(abs(z), radius).sum(0), (sign * z).sum(0)
        span = jnp.maximum(farthest - nearest, jnp.finfo(z.dtype).eps)
        tangent, peak = jnp.exp(-above), jnp.exp(-nearest)
        chord = peak * -jnp.expm1(-span) / span
        value = coef * jnp.where(coef > 0, tangent, peak - chord * (below - nearest))
        slope = (sign * radius * (coef * jnp.where(coef > 0, tangent, chord))[None]).sum(1)
        least = coef * jnp.where(coef > 0, jnp.exp(-farthest), peak)
        at_centre = coef * jnp.exp(-distance)
        return value.sum(), slope, least.sum(), at_centre.sum(), abs(coef).sum()

    value, slope, least, at_centre, magnitude = expansion.sum_tiles(centre, sum_relaxations)
    error = bound_rounding_error(magnitude + abs(b))
    return Minorant(value + b - error * (1 + radius.sum()), slope, least + b - error, at_centre + b)
