"""Σ_j coef_j·K(a_i, b_j) in tiles, skipping the rows that are masked out."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from .._core.arrays import matmul
from .._core.batching import reduce_any_over_batch
from .._core.indexing import estimate_median, get_masked_indices
from .._core.placement import dispatch_by_platform, get_placement
from .._core.sharding import shard_rows
from .base import Kernel
from .embedding import Embedding

# An accelerator holds this many kernel values at a time. On a CPU, XLA never stores a tile.
TILE_ENTRIES = 2**28
# A band of kernel values that is read many times stays in a CPU's cache.
_CPU_BAND_ENTRIES = 2**22
_TERMS_PER_STEP = 8


def get_tile_width(output_count: int) -> int:
    """Return how many terms to sum at a time for each of ``output_count`` rows."""
    placement = get_placement()
    if placement.is_cpu:
        return 256
    return min(2048, max(64, TILE_ENTRIES * placement.shard_count // output_count // 64 * 64))


def _split_into_tiles(
    row_count: int, row_mask: jax.Array | None, max_size: int
) -> tuple[jax.Array, jax.Array]:
    """Return the indices of the masked rows in equal tiles, and which of them are not padding."""
    tile_count = math.ceil(row_count / max_size)
    slots = jnp.arange(tile_count * math.ceil(row_count / tile_count), dtype=jnp.int32)
    all_rows = jnp.minimum(slots, row_count - 1), slots < row_count
    index, valid_mask = all_rows if row_mask is None else get_masked_indices(row_mask, len(slots))
    return index.reshape(tile_count, -1), valid_mask.reshape(tile_count, -1)


class Terms(NamedTuple):
    """The rows and coefficients of a sum, in tiles. Only the leading tiles are in use."""

    rows: jax.Array
    coef: jax.Array
    in_use: jax.Array

    @classmethod
    def from_rows(
        cls, rows: jax.Array, coef: jax.Array, row_mask: jax.Array | None, output_count: int
    ) -> "Terms":
        width = get_tile_width(output_count)
        index, valid_mask = _split_into_tiles(len(rows), row_mask, width)
        in_use = reduce_any_over_batch(valid_mask[:, 0])
        return cls(rows[index], jnp.where(valid_mask, coef[index], 0), in_use)


def sum_tile(kernel: Kernel, left: Embedding, right: Embedding, coef: jax.Array) -> jax.Array:
    """Return K(left, right) @ coef for embedded rows."""
    # XLA fuses this form, and not a matrix product, with the kernel's elementwise function.
    return kernel._pairs(left, right, lambda k: (k * coef[(None,) * (k.ndim - 1)]).sum(-1))


def sum_terms(kernel: Kernel, left: Embedding, centre: jax.Array, terms: Terms) -> jax.Array:
    """Sum the terms for each of the embedded rows ``left``."""
    zero = jnp.zeros(left.x.shape[0], left.x.dtype)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def sum_if_in_use(tile: Terms) -> jax.Array:
        return jax.lax.cond(
            tile.in_use,
            lambda: sum_tile(kernel, left, kernel._embed(tile.rows, centre), tile.coef),
            lambda: zero,
        )

    return jax.lax.scan(lambda total, tile: (total + sum_if_in_use(tile), None), zero, terms)[0]


def _map_with_recomputation(function: Callable[[Any], jax.Array], bands: Any) -> jax.Array:
    return jax.lax.map(jax.checkpoint(function, prevent_cse=False), bands)


def _split_into_strided_bands(x: jax.Array, max_height: int) -> jax.Array:
    """Each band takes rows from every shard, so sharded rows never move."""
    band_count = math.ceil(len(x) / max_height)
    padded = jnp.pad(x, ((0, -len(x) % band_count), (0, 0)), "edge")
    return padded.reshape(-1, band_count, x.shape[1]).swapaxes(0, 1)


@functools.singledispatch
def compute_masked_sum(
    kernel: Kernel,
    x: jax.Array,
    rows: jax.Array,
    coef: jax.Array,
    output_mask: jax.Array | None,
    term_mask: jax.Array | None,
    cpu_band_height: int = 1024,
) -> jax.Array:
    """Sum over the ``rows`` in ``term_mask``, for the rows of x in ``output_mask``.

    The other outputs are 0, and a mask of ``None`` selects all rows. Reverse-mode derivatives
    recompute each tile, so memory stays linear in the rows.
    """
    centre = estimate_median(rows, term_mask)

    def sum_in_bands() -> jax.Array:
        placement = get_placement()
        height = cpu_band_height * (1 if placement.is_cpu else 16) * placement.shard_count
        is_symbolic = jax.export.is_symbolic_dim(x.shape[0])
        terms = Terms.from_rows(
            rows, coef, term_mask, height if is_symbolic else min(height, len(x))
        )

        def sum_band(band: jax.Array) -> jax.Array:
            return sum_terms(kernel, kernel._embed(shard_rows(band), centre), centre, terms)

        if is_symbolic and output_mask is None:
            return sum_band(x)
        if output_mask is None:
            bands = _split_into_strided_bands(x, height)
            return _map_with_recomputation(sum_band, bands).T.ravel()[: len(x)]

        def sum_if_in_use(band: tuple[jax.Array, jax.Array]) -> jax.Array:
            zero = jnp.zeros(len(band[0]), x.dtype)
            return jax.lax.cond(band[1], lambda: sum_band(band[0]), lambda: zero)

        index, valid_mask = _split_into_tiles(len(x), output_mask, height)
        in_use = reduce_any_over_batch(valid_mask[:, 0])
        sums = _map_with_recomputation(sum_if_in_use, (x[index], in_use))
        return jnp.zeros(len(x), x.dtype).at[index].add(jnp.where(valid_mask, sums, 0))

    return dispatch_by_platform(sum_in_bands)


@functools.singledispatch
def compute_shared_sums(
    kernel: Kernel, x: jax.Array, rows: jax.Array, coef: jax.Array, index: jax.Array | None
) -> jax.Array:
    """Return K(x, rows[index[p]]) @ coef[p] in column p, computing each kernel value once.

    An ``index`` of ``None`` selects all rows for every column.
    """
    if x.shape[0] == 1:
        # For one row, embedding the others costs ten times as much as the sum.
        values = jax.vmap(kernel._evaluate, (None, 0))(x[0], rows).astype(x.dtype)
        return (coef * (values[None] if index is None else values[index])).sum(1)[None]
    centre = estimate_median(rows)
    embedded = kernel._embed(rows, centre)

    def split_into_groups(terms: jax.Array) -> jax.Array:
        padded = jnp.pad(terms.T, ((0, -terms.shape[1] % _TERMS_PER_STEP), (0, 0)))
        return padded.reshape(-1, _TERMS_PER_STEP, len(terms))

    def sum_band(band: jax.Array) -> jax.Array:
        matrix = kernel._pairs(embedded, kernel._embed(band, centre), lambda k: k)
        if index is None:
            return matmul(coef, matrix).T

        # XLA fuses these gathers of contiguous rows with the sum, but not with a matrix product.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def add_group(total: jax.Array, group: Any) -> tuple[jax.Array, None]:
            terms = (c[:, None] * matrix[i] for c, i in zip(*group, strict=True))
            return sum(terms, total), None

        zero = jnp.zeros((len(coef), band.shape[0]), matrix.dtype)
        groups = split_into_groups(coef), split_into_groups(index)
        return jax.lax.scan(add_group, zero, groups)[0].T

    if jax.export.is_symbolic_dim(x.shape[0]) or x.shape[0] == 0:
        return sum_band(x)
    entry_count = _CPU_BAND_ENTRIES if get_placement().is_cpu else TILE_ENTRIES
    bands = _split_into_strided_bands(x, max(1, entry_count // len(rows)))
    return _map_with_recomputation(sum_band, bands).swapaxes(0, 1).reshape(-1, len(coef))[: len(x)]


@eqx.filter_custom_jvp
def compute_kernel_sum(kernel: Kernel, x: jax.Array, rows: jax.Array, coef: jax.Array) -> jax.Array:
    """Return K(x, rows) @ coef, at a cost that follows the coefficients that are not 0."""
    return compute_masked_sum(kernel, x, rows, coef, None, coef != 0, cpu_band_height=8192)


@compute_kernel_sum.def_jvp
def _kernel_sum_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    # A coefficient of 0 can still change, so the tangent skips no row.
    dense = functools.partial(compute_masked_sum, output_mask=None, term_mask=None)
    return compute_kernel_sum(*primals), eqx.filter_jvp(dense, primals, tangents)[1]
