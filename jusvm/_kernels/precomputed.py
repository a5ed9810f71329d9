"""A kernel whose matrix is given as x, and everything that it does differently."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.arrays import AnyArray, get_array_namespace, matmul
from .._core.validation import Condition
from .base import Kernel
from .gram import DenseGramOperator, wrap_rows
from .sums import compute_masked_sum, compute_shared_sums


class Precomputed(Kernel):
    """Says that x is the kernel matrix: (n, n) to fit, and (m, n) against those rows to predict."""

    def between(self, a: jax.Array, b: jax.Array) -> jax.Array:
        raise TypeError("a precomputed kernel has no formula: x is its matrix")

    def expect_training_rows(self, x: AnyArray) -> Iterator[Condition]:
        n = len(x)
        if x.shape != (n, n):
            raise ValueError(
                f"a precomputed kernel must be square, of shape ({n}, {n}); got shape {x.shape}"
            )
        # A matrix that is not symmetric shows it in almost any product, far sooner than entrywise.
        probe = np.cos(np.arange(n)).astype(x.dtype)
        xp = get_array_namespace(x)
        precision = {"precision": "highest"} if xp is jnp else {}
        difference = xp.matmul(x, probe, **precision) - xp.matmul(probe, x, **precision)
        allowed = 1e-4 * n**0.5 * xp.maximum(x.max(), -x.min())
        yield Condition(abs(difference) <= allowed, "a precomputed kernel must be symmetric")

    def select_training_rows(self, x: Any, index: AnyArray) -> Any:
        return x[index][:, index]

    def resize_rows(self, rows: Any, index: AnyArray) -> Any:
        # A query has a column for every training row, so none can be dropped or repeated.
        return rows

    def get_stored_column_count(self, column_count: int) -> int:
        return 0

    @classmethod
    def describe_query_columns(cls, row_count: int, column_count: int) -> tuple[int, str]:
        return row_count, "one kernel value for each training row"


@wrap_rows.register(Precomputed)
def _wrap_matrix(kernel: Kernel, x: jax.Array, row_mask: jax.Array) -> DenseGramOperator:
    return DenseGramOperator(x)


@compute_masked_sum.register(Precomputed)
def _compute_masked_product(
    kernel: Kernel,
    x: jax.Array,
    rows: jax.Array,
    coef: jax.Array,
    output_mask: jax.Array | None,
    term_mask: jax.Array | None,
    cpu_band_height: int = 0,
) -> jax.Array:
    sums = matmul(x, coef if term_mask is None else jnp.where(term_mask, coef, 0))
    return sums if output_mask is None else jnp.where(output_mask, sums, 0)


@compute_shared_sums.register(Precomputed)
def _compute_shared_products(
    kernel: Kernel, x: jax.Array, rows: jax.Array, coef: jax.Array, index: jax.Array | None
) -> jax.Array:
    if index is not None:
        zeros = jnp.zeros((len(coef), len(rows)), coef.dtype)
        coef = zeros.at[np.arange(len(coef))[:, None], index].add(coef)
    return matmul(x, coef.T)
