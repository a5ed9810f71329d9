"""Bounds on a kernel expansion over the box that an uncertain row lies in.

Each feature lies between Φ⁻¹((1 − α)/2) and Φ⁻¹((1 + α)/2) with belief at least α, by
subadditivity. Independent variables do so together with the least of their beliefs, so α again.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp

from .._core.arrays import AnyArray
from .._core.validation import Condition
from .._variables.base import UncertainVariable
from ..kernels import RBF, Kernel, Laplacian
from .sums import compute_kernel_sum


def expect_box_confidence(alpha: AnyArray) -> Condition:
    return Condition((alpha >= 0) & (alpha < 1), "alpha must be in [0, 1)", (alpha,))


def check_box_kernel(kernel: Kernel) -> RBF | Laplacian:
    if not isinstance(kernel, RBF | Laplacian):
        raise TypeError(
            "uncertain rows need a kernel that falls with distance, RBF or Laplacian; got "
            f"{type(kernel).__name__}. For a linear kernel, use convex_usvm, and for "
            "ExpectedRBF or WidthRBF, bfsvm or fsvm."
        )
    return kernel


def compute_boxes(x: UncertainVariable, alpha: AnyArray) -> jax.Array:
    """Return each row's middles followed by its radii."""
    low, high = x.inverse((1 - alpha) / 2), x.inverse((1 + alpha) / 2)
    return jnp.concatenate([low + high, high - low], axis=1) / 2


class BoxBoundKernel(Kernel):
    """The least value of a kernel between a `compute_boxes` and a point, or the greatest.

    A point is followed by as many signs, +1 for the least value and −1 for the greatest.
    """

    kernel: Kernel

    def __check_init__(self) -> None:
        check_box_kernel(self.kernel)

    def between(self, a: jax.Array, b: jax.Array) -> jax.Array:
        (middle, radius), (point, sign) = jnp.split(a, 2), jnp.split(b, 2)
        offset = middle - point
        distance = jnp.maximum(jnp.sign(offset) * offset + sign * radius, 0)
        return self.kernel.between(distance, jnp.zeros_like(distance))


def compute_kernel_ranges(
    kernel: Kernel, boxes: jax.Array, points: jax.Array
) -> Iterator[jax.Array]:
    """Yield the least and then the greatest kernel value of each box with each point."""
    for sign in (1, -1):
        signed = jnp.concatenate([points, jnp.full_like(points, sign)], axis=1)
        yield BoxBoundKernel(kernel)(boxes, signed)


def compute_score_lower_bound(
    kernel: Kernel, boxes: jax.Array, points: jax.Array, coef: jax.Array
) -> jax.Array:
    """Return a lower bound on Σ coef·K(·, point) over each box."""
    signs = jnp.broadcast_to(jnp.where(coef < 0, -1, 1).astype(points.dtype)[:, None], points.shape)
    return compute_kernel_sum(
        BoxBoundKernel(kernel), boxes, jnp.concatenate([points, signs], axis=1), coef
    )
