"""The factorised Newton system of an augmented Lagrangian."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from ..._core.arrays import matmul
from ..._core.placement import dispatch_by_platform, get_placement
from .program import get_diagonal


class Factorization(NamedTuple):
    """A solver for a matrix, and what was added to its diagonal against rounding."""

    solve: Callable[[jax.Array], jax.Array]
    damping: jax.Array


def factorize_newton_system(
    rows: jax.Array, hessian_weights: jax.Array, curvature: jax.Array, extra: jax.Array
) -> Factorization:
    """Factorise curvature + diag(extra) + rowsᵀ·hessian_weights·rows, in the smaller dimension."""
    m, p = rows.shape
    eps = jnp.finfo(rows.dtype).eps
    hessian_diagonal = get_diagonal(curvature)
    # An offset has no curvature of its own, and none at all while no row is active.
    extra += jnp.where(
        hessian_diagonal > 0,
        0,
        jnp.sqrt(eps) * jnp.maximum(hessian_weights.max(), hessian_diagonal[0]),
    )
    if curvature.ndim == 2:
        return _factorize_positive_definite(
            _compute_weighted_gram(rows, hessian_weights) + curvature + jnp.diag(extra)
        )
    if p <= max(2 * m, 256):
        return _factorize_positive_definite(
            _compute_weighted_gram(rows, hessian_weights) + jnp.diag(hessian_diagonal + extra)
        )
    scaled = jnp.sqrt(hessian_weights)[:, None] * rows
    damping = jnp.sqrt(eps) * (scaled**2).sum(0)
    diagonal = hessian_diagonal + extra + damping
    inner, _ = _factorize_positive_definite(
        matmul(scaled / diagonal[None], scaled.T) + jnp.eye(m, dtype=rows.dtype)
    )
    return Factorization(
        lambda v: (v - matmul(inner(matmul(scaled, v / diagonal)), scaled)) / diagonal, damping
    )


def _factorize_positive_definite(matrix: jax.Array) -> Factorization:
    # Without the damping, rounding could make a nearly singular matrix indefinite.
    damping = 4 * len(matrix) ** 0.5 * jnp.finfo(matrix.dtype).eps * jnp.diag(matrix)
    factor = jax.lax.linalg.cholesky(matrix + jnp.diag(damping), symmetrize_input=False)
    return Factorization(lambda vector: cho_solve((factor, True), vector), damping)


def _compute_weighted_gram(rows: jax.Array, weight: jax.Array) -> jax.Array:
    """Return rowsᵀ·diag(weight)·rows, at a cost that follows the rows of positive weight."""
    m, p = rows.shape
    size = 48 if p <= 32 else 64 if m <= 1024 else 256

    def compute() -> jax.Array:
        if m <= 2 * size or not get_placement().is_cpu:
            return matmul(rows.T * weight[None], rows)
        return _sum_weighted_rows(rows, weight, size)

    return dispatch_by_platform(compute)


def _sum_weighted_rows(rows: jax.Array, weight: jax.Array, size: int) -> jax.Array:
    p, rank = rows.shape[1], jnp.cumsum(weight > 0, dtype=jnp.int32)

    def add_block(block: jax.Array, total: jax.Array) -> jax.Array:
        ranks = block * size + jnp.arange(1, size + 1, dtype=jnp.int32)
        index = jnp.searchsorted(rank, ranks)
        part = rows.at[index].get(mode="clip")
        part = part * jnp.sqrt(weight.at[index].get(mode="fill", fill_value=0))[:, None]
        return total + matmul(part.T, part)

    blocks = -(-rank[-1] // size)
    return jax.lax.fori_loop(jnp.int32(0), blocks, add_block, jnp.zeros((p, p), rows.dtype))
