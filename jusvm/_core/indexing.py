"""Choosing rows without changing shapes."""

import jax
import jax.numpy as jnp

from .arrays import Operand

_MEDIAN_SAMPLE_SIZE = 31


def get_masked_indices(mask: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """Return the indices of the first ``size`` masked rows, and which of them are not padding."""
    rank = jnp.cumsum(mask, dtype=jnp.int32)
    slot = jnp.where(mask, rank - 1, size)
    rows = jnp.arange(len(mask), dtype=jnp.int32)
    index = jnp.full(size, jnp.argmax(mask), jnp.int32).at[slot].set(rows, mode="drop")
    return index, jnp.arange(size) < rank[-1]


def estimate_median(rows: jax.Array, mask: jax.Array | None = None) -> jax.Array:
    """Return the median of the first few masked rows. Unlike a mean, it resists outliers."""
    rows = jax.lax.stop_gradient(rows)
    count = min(_MEDIAN_SAMPLE_SIZE, len(rows))
    if mask is None:
        return jnp.sort(rows[:count], 0, stable=False)[(count - 1) // 2]
    # This compiles much sooner than `get_masked_indices`, and it too puts the lowest indices first.
    marks, index = jax.lax.top_k(mask.astype(jnp.float32), count)
    valid_mask = marks > 0
    ordered = jnp.sort(jnp.where(valid_mask[:, None], rows[index], jnp.inf), 0, stable=False)
    return jnp.where(valid_mask[0], ordered[(valid_mask.sum() - 1) // 2], 0)


def hash_masked_rows(mask: jax.Array) -> jax.Array:
    """Hash each row's index among the masked rows, so that masking a row equals dropping it."""
    return hash_to_uniform(len(mask))[jnp.cumsum(mask) - 1]


def hash_to_uniform(count: int, seed: Operand = 0) -> jax.Array:
    """Hash each row index and seed to a uniform (0, 1], more cheaply than ``jax.random``."""
    bits = jnp.arange(1, count + 1, dtype=jnp.uint32) + jnp.uint32(seed) * jnp.uint32(0x9E3779B9)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> 15)) * jnp.uint32(multiplier)
    return ((bits >> 8) + 1).astype(jnp.float32) / 2**24
