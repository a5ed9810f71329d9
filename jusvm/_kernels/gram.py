"""The kernel matrix of the training rows, either stored or computed in tiles."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from .._core.arrays import matmul
from .._core.batching import (
    apply_with_batching_rule,
    has_batch_axis,
    reduce_any_over_batch,
    vectorize,
)
from .._core.indexing import estimate_median, get_masked_indices
from .._core.memory import get_free_memory
from .._core.placement import dispatch_by_platform, get_placement
from .._core.precision import matmul_on_tensor_cores
from .base import Kernel
from .embedding import Embedding
from .sums import TILE_ENTRIES, Terms, get_tile_width, sum_terms, sum_tile

ALWAYS_DENSE_ROWS = 1024
_MAX_DENSE_BYTES = {"cpu": 2**29, "accelerator": 2**33}
# Skipping columns costs a host synchronisation, which only products of this size repay.
_MIN_ENTRIES_TO_SKIP = 2**27


class DenseGramOperator(eqx.Module):
    matrix: jax.Array

    def compute_diagonal(self) -> jax.Array:
        return jnp.diagonal(self.matrix)

    def compute_matrix(self) -> jax.Array:
        return self.matrix

    def compute_submatrix(self, index: jax.Array) -> jax.Array:
        return self.matrix.at[index[:, None], index[None]].get(mode="promise_in_bounds")

    def matvec(self, coef: jax.Array) -> jax.Array:
        return matmul(self.matrix, coef)

    def batch_matvec(self, coefs: jax.Array) -> jax.Array:
        return matmul_on_tensor_cores(coefs, self.matrix.T)

    def sparse_matvec(self, index: jax.Array, coef: jax.Array) -> jax.Array:
        """Multiply by the vector that holds ``coef`` at ``index`` and is 0 elsewhere."""
        if get_placement().shard_count > 1:
            return matmul(self.matrix[:, index], coef)
        if not get_placement().is_cpu:
            return (coef[:, None] * self.matrix[index]).sum(0)
        # Adding rows in place is faster than gathering them first.
        changed, valid_mask = get_masked_indices(coef != 0, len(coef) + 7)
        index, coef = index[changed], jnp.where(valid_mask, coef[changed], 0)

        def add_eight_rows(group: jax.Array, total: jax.Array) -> jax.Array:
            rows = (8 * group + k for k in range(8))
            return sum((coef[row] * self.matrix[index[row]] for row in rows), total)

        group_count = (valid_mask.sum(dtype=jnp.int32) + 7) // 8
        zero = jnp.zeros_like(self.matrix[0])
        return jax.lax.fori_loop(jnp.int32(0), group_count, add_eight_rows, zero)

    def specialize[Result](self, function: Callable[["GramOperator"], Result]) -> Result:
        return function(self)


class LazyGramOperator(eqx.Module):
    kernel: Kernel
    centre: jax.Array
    embedded: Embedding

    @property
    def x(self) -> jax.Array:
        return self.embedded.x

    def compute_diagonal(self) -> jax.Array:
        return jax.vmap(self.kernel._evaluate)(self.x, self.x).astype(self.x.dtype)

    def compute_matrix(self) -> jax.Array:
        return self.compute_submatrix(slice(None))

    def compute_submatrix(self, index: jax.Array | slice) -> jax.Array:
        rows = self.embedded[index]
        return self.kernel._pairs(rows, rows, lambda matrix: matrix)

    def matvec(self, coef: jax.Array) -> jax.Array:
        return dispatch_by_platform(lambda: self._sum_columns(self.x, coef))

    def batch_matvec(self, coefs: jax.Array) -> jax.Array:
        def multiply_row(row: Embedding) -> jax.Array:
            return self.kernel._pairs(
                row[None], self.embedded, lambda k: matmul_on_tensor_cores(k, coefs.T)
            )[0]

        return jax.lax.map(
            multiply_row, self.embedded, batch_size=TILE_ENTRIES // len(self.x) + 1
        ).T

    def sparse_matvec(self, index: jax.Array, coef: jax.Array) -> jax.Array:
        """Multiply by the vector that holds ``coef`` at ``index`` and is 0 elsewhere."""
        if get_placement().is_cpu:
            return self._sum_columns(self.x[index], coef)
        if len(self.x) * len(index) < _MIN_ENTRIES_TO_SKIP:
            return sum_tile(self.kernel, self.embedded, self.embedded[index], coef)
        quarter = math.ceil(len(index) / 4)
        tile_count = math.ceil(quarter / get_tile_width(len(self.x)))
        width = math.ceil(quarter / tile_count)
        changed, valid_mask = get_masked_indices(coef != 0, 4 * tile_count * width)
        tiles = (
            self.embedded[index[changed].reshape(-1, width)],
            jnp.where(valid_mask, coef[changed], 0).reshape(-1, width),
        )

        def sum_leading_tiles(count: int) -> jax.Array:
            def add_tile(total: jax.Array, tile: Any) -> tuple[jax.Array, None]:
                return total + sum_tile(self.kernel, self.embedded, *tile), None

            leading = jax.tree.map(lambda values: values[:count], tiles)
            return jax.lax.scan(add_tile, jnp.zeros_like(self.x[:, 0]), leading)[0]

        branches = [functools.partial(sum_leading_tiles, k * tile_count) for k in (1, 2, 3, 4)]
        is_used = reduce_any_over_batch(valid_mask.reshape(4, -1)[1:, 0])
        return jax.lax.switch(is_used.sum(), branches)

    def specialize[Result](self, function: Callable[["GramOperator"], Result]) -> Result:
        """Call ``function`` on an equal operator whose kernel does not branch on the data."""
        return self.kernel._specialize(
            self.embedded,
            lambda kernel: function(LazyGramOperator(kernel, self.centre, self.embedded)),
        )

    def _sum_columns(self, rows: jax.Array, coef: jax.Array) -> jax.Array:
        terms = Terms.from_rows(rows, coef, coef != 0, len(self.x))
        return sum_terms(self.kernel, self.embedded, self.centre, terms)


type GramOperator = DenseGramOperator | LazyGramOperator


@functools.singledispatch
def wrap_rows(kernel: Kernel, x: jax.Array, row_mask: jax.Array) -> GramOperator:
    """Return the operator of the training rows, without computing its matrix."""
    row_mask = _merge_masks_of_shared_rows(jax.lax.stop_gradient(x), row_mask)
    centre = estimate_median(x, row_mask)
    # A row outside the mask still gets a score, unless it is so large that it overflows.
    features = kernel._embed(x, centre).features
    size = abs(x).sum(1) + abs(features).sum(1) + jax.vmap(kernel._evaluate)(x, x)
    x = jnp.where((row_mask | jnp.isfinite(size**2))[:, None], x, centre[None])
    return LazyGramOperator(kernel, centre, kernel._embed(x, centre))


def _merge_masks_of_shared_rows(x: jax.Array, row_mask: jax.Array) -> jax.Array:
    """Give the folds of a ``vmap`` one mask, so that they get one matrix."""

    def rule(_: int, in_axes: Any, x: jax.Array, row_mask: jax.Array) -> tuple[jax.Array, bool]:
        if has_batch_axis(in_axes[0]):
            return row_mask, has_batch_axis(in_axes[1])
        return _merge_masks_of_shared_rows(x, row_mask.any(0)), False

    return apply_with_batching_rule(lambda _, row_mask: row_mask, rule, x, row_mask)


def is_product_shared(column_count: int, row_count: int) -> bool:
    """Whether a batch needs so many columns in all that one pass over K is cheaper."""
    return column_count >= 2 * row_count


def multiply(gram: GramOperator, coef: jax.Array, index: jax.Array | None = None) -> jax.Array:
    """Return Kγ, for all of γ or its entries at ``index``. A batch with one K shares the work."""

    def multiply_one(gram: GramOperator, coef: jax.Array, index: jax.Array | None) -> jax.Array:
        return gram.matvec(coef) if index is None else gram.sparse_matvec(index, coef)

    def rule(_: int, in_axes: Any, gram: GramOperator, coef: jax.Array, index: Any) -> tuple:
        has_one_matrix = not has_batch_axis(in_axes[0]) and has_batch_axis(in_axes[1])
        row_count = len(gram.compute_diagonal()) if has_one_matrix else 0
        if not (has_one_matrix and is_product_shared(coef.size, row_count)):
            return vectorize(multiply_one, in_axes, gram, coef, index), True
        if index is not None:
            zeros = jnp.zeros((len(coef), row_count), coef.dtype)
            coef = jnp.put_along_axis(
                zeros, index.reshape(-1, coef.shape[1]), coef, 1, inplace=False
            )
        return gram.batch_matvec(coef), True

    return apply_with_batching_rule(multiply_one, rule, gram, coef, index)


def make_gram_operator(kernel: Kernel, x: jax.Array, row_mask: jax.Array) -> GramOperator:
    """Store the matrix where it is small, or expensive to compute and of moderate size."""
    n, d = x.shape
    lazy, placement = wrap_rows(kernel, x, row_mask), get_placement()
    # At 120 columns, storing RBF gains a quarter on some CPUs but costs up to fourfold on others.
    is_expensive = d >= kernel._min_columns_to_store or type(kernel)._pairs is Kernel._pairs
    limit = _MAX_DENSE_BYTES["cpu" if placement.is_cpu else "accelerator"]
    if n <= ALWAYS_DENSE_ROWS or (
        is_expensive
        and placement.shard_count == 1
        and n * n * x.dtype.itemsize <= min(limit, get_free_memory() // 4)
    ):
        return DenseGramOperator(lazy.compute_matrix())
    return lazy
