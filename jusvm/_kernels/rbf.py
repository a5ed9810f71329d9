"""The RBF kernel as a matrix product, and its default gamma."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._core.arrays import (
    as_floats,
    compute_weighted_mean,
    is_traced,
    safe_divide,
)
from .._core.batching import reduce_any_over_batch
from .._core.precision import matmul_on_tensor_cores, preserve_large_offsets
from .._core.sharding import follow_input_devices
from .._core.validation import (
    as_row_weights,
    check_table_shape,
)
from .base import Kernel, Reduction, ScaledKernel, evaluate_by_rows
from .embedding import Embedding


class RBF(ScaledKernel):
    """exp(−Σ gamma·(a − b)²), with one ``gamma`` or one for each feature."""

    def __init__(self, gamma: ArrayLike = 1.0) -> None:
        self.gamma = as_floats(gamma, "gamma")

    def between(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.exp(-(self.gamma * (a - b) ** 2).sum())

    def _embed(self, x: jax.Array, centre: jax.Array) -> Embedding:
        # With these two columns, one matrix product gives the whole exponent.
        z = self._scale_by_gamma(x - centre[None], 2)
        half_square = (z**2).sum(1, keepdims=True) / 2
        return Embedding(x, jnp.concatenate([z, -half_square, jnp.ones_like(half_square)], axis=1))

    def _pairs(self, left: Embedding, right: Embedding, finish: Reduction) -> jax.Array:
        return self._specialize(right, lambda kernel: kernel._pairs(left, right, finish))

    def _specialize[Result](
        self, embedded: Embedding, function: Callable[[Kernel], Result]
    ) -> Result:
        # Far from the centre, as with unscaled columns, the product cancels away its digits.
        is_far = (-embedded.features[..., -2] > jnp.finfo(embedded.x.dtype).eps ** -0.4).any()
        by_differences, by_product = (
            functools.partial(function, form(self.gamma))
            for form in (_RBFByDifferences, _RBFByProduct)
        )
        if is_traced(is_far):
            return jax.lax.cond(reduce_any_over_batch(is_far), by_differences, by_product)
        return by_differences() if is_far else by_product()


class _RBFByProduct(RBF):
    def _pairs(self, left: Embedding, right: Embedding, finish: Reduction) -> jax.Array:
        z = right.features
        swapped = jnp.concatenate([z[:, :-2], z[:, -1:], z[:, -2:-1]], axis=1)
        return finish(jnp.exp(matmul_on_tensor_cores(left.features, swapped.T)))


class _RBFByDifferences(RBF):
    def _pairs(self, left: Embedding, right: Embedding, finish: Reduction) -> jax.Array:
        # The centre may be a missing-value code, and subtracting it has then rounded the features.
        return evaluate_by_rows(self.between, left.x, right.x, finish)


@preserve_large_offsets
@follow_input_devices
def scale_gamma(x: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """Return 1 / (features × the variance of x), scikit-learn's ``gamma="scale"``.

    Rows count by their weights. Constant data gives 1.
    """
    x = as_floats(x, "x")
    return _compute_scale_gamma(x, as_row_weights(weight, check_table_shape(x.shape)[0]))


@jax.jit
def _compute_scale_gamma(x: jax.Array, weight: jax.Array) -> jax.Array:
    weight = weight.astype(x.dtype)
    x = jnp.where(weight[:, None] > 0, x - x[jnp.argmax(weight > 0), 0], 0)
    mean = compute_weighted_mean(x.mean(1), weight)
    return safe_divide(1, compute_weighted_mean(((x - mean) ** 2).sum(1), weight), 1)
