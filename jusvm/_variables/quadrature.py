"""Integrals and roots of an increasing function on (0, 1), for every element at once."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit

from .._core.arrays import safe_divide

Curve = Callable[[jax.Array], jax.Array]

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


def tail_mass(dtype: np.dtype) -> float:
    """Return how near 0 and 1 the rule goes. Nearer, the rounding of 1 − u would show."""
    return 2.0**-30 if dtype == np.float64 else 2.0**-16


def integrate(curve: Curve, start: jax.Array, end: jax.Array, knots: jax.Array) -> jax.Array:
    """Integrate from ``start`` to ``end``, splitting at the sorted knots on the last axis.

    The rule is Gauss-Legendre in s, where logit(u) = 2 sinh(s). A tail that grows as a power of
    1 − u, as the lognormal's does, is smooth in s.
    """
    start, end = start[..., None], end[..., None]
    edges = jnp.concatenate([start, jnp.clip(knots, start, end), end], axis=-1)
    edges = jnp.moveaxis(jnp.arcsinh(logit(edges) / 2), -1, 0)
    middle, half = (edges[1:] + edges[:-1]) / 2, (edges[1:] - edges[:-1]) / 2

    def add_node(total: jax.Array, node: jax.Array) -> tuple[jax.Array, None]:
        s = middle + node[0] * half
        z = 2 * jnp.sinh(s)
        density = 2 * jnp.cosh(s) * jax.nn.sigmoid(z) * jax.nn.sigmoid(-z)
        return total + (node[1] * half * density * jax.vmap(curve)(jax.nn.sigmoid(z))).sum(0), None

    # Scanning over the nodes keeps memory at the size of the data.
    rule = jnp.asarray(np.stack([_NODES, _WEIGHTS], axis=1), edges.dtype)
    return jax.lax.scan(add_node, jnp.zeros_like(edges[0]), rule)[0]


def integrate_tail(curve: Curve, mass: jax.Array) -> jax.Array:
    """Integrate from 0 to a tiny ``mass``, continuing the curve as a + c·u^(−k).

    The result is infinite where k ≥ 1.
    """
    near, middle, far = curve(mass), curve(2 * mass), curve(4 * mass)
    rise = near - middle
    ratio = safe_divide(rise, middle - far)
    # Steps at the level of rounding say nothing about growth.
    grows = (ratio > 1.001) & (abs(rise) > 1e-3 * abs(near))
    k = jnp.log2(jnp.where(grows, ratio, 1.5))
    diverges = k > 0.999
    k = jnp.where(diverges, 0.5, k)
    excess = jnp.where(grows, k / (1 - k) / (1 - 2**-k), 1 / float(np.log(2)))
    return jnp.where(diverges, jnp.sign(rise) * jnp.inf, mass * (near + rise * excess))


def last_level_below(curve: Curve, value: jax.Array) -> jax.Array:
    """Return the largest u with curve(u) ≤ value, or 0. It is differentiable to any order."""
    halvings = jnp.finfo(value.dtype).nmant

    def bisect(excess: Curve, low: jax.Array) -> jax.Array:
        def halve(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            low, step = state
            return jnp.where(excess(low + step) <= 0, low + step, low), step / 2

        low, step = jax.lax.fori_loop(0, halvings, halve, (low, jnp.asarray(0.5, low.dtype)))
        return jnp.clip(low, step, 1 - step)

    def solve_tangent(slope: Curve, change: jax.Array) -> jax.Array:
        return change * safe_divide(1, slope(jnp.ones_like(change)))

    root = jax.lax.custom_root(
        lambda u: curve(u) - value, jnp.zeros_like(value), bisect, solve_tangent
    )
    resolution = 2.0**-halvings
    return jnp.where(root < resolution, 0, jnp.where(root >= 1 - resolution, 1, root))
