"""A kernel expansion in the form that is evaluated many times around one row."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._core.arrays import matmul
from .._core.batching import reduce_any_over_batch
from .._core.indexing import estimate_median, get_masked_indices
from .._core.placement import get_placement
from .._kernels.sums import compute_masked_sum
from ..kernels import RBF, Laplacian

_TILE_WIDTH = {"cpu": 64, "accelerator": 1024}


class Expansion(eqx.Module):
    """Σ coef·K(·, row) + b, with the support vectors as columns of the first ``tile_count`` tiles.

    In units of 1 / ``scale``, K is exp(−‖z‖₂²/2) for RBF and exp(−‖z‖₁) for Laplacian.
    ``square_norm`` is an upper bound on ‖w‖² for RBF, and ``None`` for Laplacian.
    """

    rows: Float[Array, "tiles d width"]
    coef: Float[Array, "tiles width"]
    tile_count: Int[Array, ""]
    b: Float[Array, ""]
    scale: Float[Array, "d"]
    square_norm: Float[Array, ""] | None

    @classmethod
    def from_rows(
        cls, kernel: RBF | Laplacian, rows: jax.Array, coef: jax.Array, b: jax.Array
    ) -> "Expansion":
        support, gamma = coef != 0, jnp.broadcast_to(kernel.gamma, rows.shape[1:])
        width = min(len(rows), _TILE_WIDTH["cpu" if get_placement().is_cpu else "accelerator"])
        index, valid_mask = (
            values.reshape(-1, width)
            for values in get_masked_indices(support, width * math.ceil(len(rows) / width))
        )
        tile_count = reduce_any_over_batch(valid_mask[:, 0]).sum()
        tiles = rows[index].swapaxes(1, 2), jnp.where(valid_mask, coef[index], 0), tile_count
        if isinstance(kernel, Laplacian):
            return cls(*tiles, b, gamma, None)
        return cls(*tiles, b, jnp.sqrt(2 * gamma), _bound_square_norm(kernel, rows, coef))

    def sum_tiles[Sums](
        self, point: jax.Array, function: Callable[[jax.Array, jax.Array], Sums]
    ) -> Sums:
        """Sum ``function(z, coef)``, where z has each term's scaled offset from ``point``."""

        def sum_tile(index: jax.Array | int) -> Sums:
            z = (self.rows[index] - point[:, None]) * self.scale[:, None]
            return function(z, self.coef[index])

        return jax.lax.fori_loop(
            0,
            self.tile_count,
            lambda index, total: jax.tree.map(jnp.add, total, sum_tile(index)),
            jax.tree.map(jnp.zeros_like, jax.eval_shape(sum_tile, 0)),
        )

    def compute_score_and_gradient(self, point: jax.Array) -> tuple[jax.Array, jax.Array]:
        def sum_terms(z: jax.Array, coef: jax.Array) -> tuple[jax.Array, jax.Array]:
            exponent, slope = (abs(z), jnp.sign(z)) if self.square_norm is None else (z**2 / 2, z)
            weight = coef * jnp.exp(-exponent.sum(0))
            return weight.sum(), (slope * weight[None]).sum(1)

        total, gradient = self.sum_tiles(point, sum_terms)
        return total + self.b, gradient * self.scale


def bound_rounding_error(magnitude: jax.Array) -> jax.Array:
    """Return the allowance for a sum whose terms' absolute values add up to ``magnitude``."""
    return 8 * jnp.finfo(magnitude.dtype).eps * magnitude


def _bound_square_norm(kernel: RBF, rows: jax.Array, coef: jax.Array) -> jax.Array:
    support = coef != 0
    sums, magnitudes = jax.lax.map(
        lambda coef: compute_masked_sum(kernel, rows, rows, coef, support, support),
        jnp.stack([coef, abs(coef)]),
    )
    # The error of RBF's matrix product grows with a row's exponent about the centre, up to the
    # value at which RBF takes differences instead.
    offsets = rows - estimate_median(rows, support)[None]
    exponent = (kernel.gamma.reshape(1, -1) * offsets**2).sum(1)
    amplification = 1 + jnp.fmin(exponent, jnp.finfo(coef.dtype).eps ** -0.4)
    return matmul(coef, sums) + bound_rounding_error(matmul(abs(coef), amplification * magnitudes))
