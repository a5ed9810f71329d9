"""The mean and the standard deviation of each uncertain variable, over its levels u."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import AnyArray, get_array_namespace
from .._core.precision import preserve_large_offsets
from .base import UncertainVariable
from .piecewise import Exact, as_variable


def _make_quadrature_rule() -> tuple[np.ndarray, np.ndarray]:
    """Return the levels and weights of Gauss-Legendre in s on each half, where u = s²/2.

    The halves meet at a zigzag's corner, and the substitution resolves a normal's tails.
    """
    nodes, weights = np.polynomial.legendre.leggauss(8)
    s = (nodes + 1) / 2
    return np.append(s**2 / 2, 1 - s**2 / 2), np.tile(weights * s / 2, 2)


@preserve_large_offsets
def compute_moments(x: UncertainVariable | ArrayLike) -> tuple[AnyArray, AnyArray]:
    """Return the mean and the standard deviation of each element of x.

    Both are exact for intervals and zigzags. The quadrature stops at the levels 0.0002 and 0.9998,
    so they are finite even where a tail makes the true moments infinite.
    """
    x = as_variable(x)
    if isinstance(x, Exact):
        return x.values, get_array_namespace(x).zeros_like(x.values)
    return _integrate_moments(x)


@jax.jit
def _integrate_moments(x: UncertainVariable) -> tuple[jax.Array, jax.Array]:
    # Shifting the parameters keeps a large offset from rounding a small width.
    median = jax.lax.stop_gradient(x.inverse(0.5))
    centred = x - median

    def add_node(totals: tuple, node: jax.Array) -> tuple[tuple, None]:
        level, weight = node
        offset = centred.inverse(level)
        terms = offset, offset**2, offset * (level - 0.5)
        return jax.tree.map(lambda total, term: total + weight * term, totals, terms), None

    # Scanning over the nodes keeps memory at the size of the data.
    rule = jnp.asarray(np.stack(_make_quadrature_rule(), axis=1), median.dtype)
    mean, mean_square, covariance = jax.lax.scan(add_node, (jnp.zeros_like(median),) * 3, rule)[0]
    variance = mean_square - mean**2
    # The square root has no derivative at zero width. There √12·cov(x, u), which is also 0 and
    # equals the deviation of any interval, supplies the one-sided derivative.
    is_point = variance <= 0
    deviation = jnp.sqrt(jnp.where(is_point, 1, variance))
    return median + mean, jnp.where(is_point, 12**0.5 * covariance, deviation)
