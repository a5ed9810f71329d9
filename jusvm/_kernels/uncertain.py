"""Kernels between uncertain rows, as functions of each feature's mean and standard deviation."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._core.arrays import AnyArray, as_floats, get_array_namespace
from .._core.precision import preserve_large_offsets
from .._core.sharding import follow_input_devices
from .._core.validation import Condition, check_conditions, check_table_shape
from .._variables.base import UncertainVariable
from .._variables.moments import compute_moments
from .._variables.piecewise import as_variable
from .base import (
    MAX_UNROLLED_FEATURES,
    Kernel,
    Reduction,
    ScaledKernel,
    expect_gamma,
    group_features,
)
from .embedding import Embedding
from .rbf import RBF


class _MomentKernel(ScaledKernel):
    """A kernel whose encoded rows alternate each feature's mean and deviation."""

    uses_widths: ClassVar[bool] = True
    columns_per_feature: ClassVar[int] = 2

    @preserve_large_offsets
    @follow_input_devices
    def __call__(
        self, a: UncertainVariable | ArrayLike, b: UncertainVariable | ArrayLike
    ) -> Float[Array, "m n"]:
        a, b = as_variable(a), as_variable(b)
        check_conditions(self.list_conditions(check_table_shape(b.shape)[1]))
        if a.shape[1:] != b.shape[1:]:
            raise ValueError(f"a must have shape (rows, {b.shape[1]}), like b; got shape {a.shape}")
        return super().__call__(self.encode_rows(a), self.encode_rows(b))

    def encode_rows(self, x: UncertainVariable) -> AnyArray:
        return _interleave(*compute_moments(x))

    def get_zero_width_kernel(self) -> Kernel:
        return RBF(self.gamma)


def _interleave(first: AnyArray, second: AnyArray) -> AnyArray:
    stacked = get_array_namespace(first, second).stack([first, second], axis=-1)
    return stacked.reshape(*first.shape[:-1], 2 * first.shape[-1])


class ExpectedRBF(_MomentKernel):
    """`RBF` averaged over the noise of two uncertain rows, for widths that measure error.

    Write μ and s for a feature's mean and standard deviation, and t = 1 + 2·gamma·(s_a² + s_b²).
    The kernel is the product over the features of

    ((1 + 4·gamma·s_a²)·(1 + 4·gamma·s_b²))^¼ · t^−½ · exp(−gamma·(μ_a − μ_b)² / t).

    This is the expectation of RBF under Gaussian noise with those moments, normalised to a unit
    diagonal. It is positive definite, and equals RBF at zero width. It has no form as a matrix
    product, so it costs more than RBF.

    Parameters
    ----------
    gamma
        One positive number, or one for each feature.

    Examples
    --------
    >>> x = jusvm.Linear([[0.0], [2.0], [-1.0]], [[0.0], [2.0], [5.0]])
    >>> print(jusvm.kernels.ExpectedRBF(0.5)(x, x[:1]).round(3).ravel())
    [1.    0.135 0.493]
    """

    _min_columns_to_store: ClassVar[int] = 0

    def __init__(self, gamma: ArrayLike = 1.0) -> None:
        self.gamma = as_floats(gamma, "gamma")

    def between(self, a: jax.Array, b: jax.Array) -> jax.Array:
        v_a, v_b = (0.5 + 2 * self.gamma * row[1::2] ** 2 for row in (a, b))
        t = v_a + v_b
        log_factor = jnp.log(4 * (v_a / t) * (v_b / t)) / 4
        return jnp.exp((log_factor - self.gamma * (a[::2] - b[::2]) ** 2 / t).sum())

    def _pairs(self, left: Embedding, right: Embedding, finish: Reduction) -> jax.Array:
        d, dtype = left.x.shape[1] // 2, left.x.dtype
        # Division dominates in float64, which has the range to share one among four features.
        fraction_size = min(d, 4 if dtype == jnp.float64 else 1)
        group_count = math.ceil(d / MAX_UNROLLED_FEATURES)
        shape = group_count, math.ceil(d / (group_count * fraction_size)), fraction_size
        # A feature of padding has a factor of 1.
        gamma = group_features(jnp.broadcast_to(self.gamma, (1, d)), shape)

        def prepare_rows(x: jax.Array) -> tuple[jax.Array, ...]:
            v = 0.5 + 2 * gamma * group_features(x[:, 1::2], shape) ** 2
            return group_features(x[:, ::2], shape), v, jnp.sqrt(2 * v).prod(2)

        groups = gamma[..., 0], prepare_rows(left.x), prepare_rows(right.x)
        ones = jnp.ones((left.x.shape[0], right.x.shape[0]), dtype)
        # Fused with a sum, this would go to a CPU library that stores a matrix for each operand.
        return finish(jax.lax.optimization_barrier(jax.lax.scan(_multiply_group, ones, groups)[0]))


@functools.partial(jax.checkpoint, prevent_cse=False)
def _multiply_group(matrix: jax.Array, group: tuple) -> tuple[jax.Array, None]:
    """Multiply by `ExpectedRBF` over a few features, with one root and one exponential.

    Each side holds the means, v = ½ + 2·gamma·s², and each fraction's product of √(2v). With the
    features unrolled, XLA vectorises over the pairs and stores nothing for each feature.
    """
    # Without a barrier, XLA fuses each row's work into the loop over pairs, which stays scalar.
    gamma, left, right = jax.lax.optimization_barrier(group)
    mean_a, v_a, root_a = (values[..., :, None] for values in left)
    mean_b, v_b, root_b = (values[..., None, :] for values in right)
    zero, one = jnp.zeros((), gamma.dtype), jnp.ones((), gamma.dtype)
    exponent, square_factor = zero, one
    for fraction in range(len(gamma)):
        numerator, denominator = zero, one
        for j in ((fraction, feature) for feature in range(gamma.shape[1])):
            t, square = v_a[j] + v_b[j], gamma[j] * (mean_a[j] - mean_b[j]) ** 2
            numerator, denominator = numerator * t + square * denominator, denominator * t
        reciprocal = 1 / denominator
        exponent += numerator * reciprocal
        # Each factor is at most 1, so no count of features can overflow the product.
        square_factor *= root_a[fraction] * root_b[fraction] * reciprocal
    # The lower bound keeps the root's derivative finite after an underflow.
    factor = jnp.sqrt(jnp.maximum(square_factor, jnp.finfo(gamma.dtype).tiny))
    return matrix * factor * jnp.exp(-exponent), None


class WidthRBF(_MomentKernel):
    """`RBF` on the means and the deviations of uncertain rows, for widths that carry signal.

    With μ and s for a feature's mean and standard deviation, the kernel is

    exp(−Σ gamma·(μ_a − μ_b)² − Σ width_gamma·(s_a − s_b)²).

    It equals RBF at zero width, and costs as much as RBF on twice the features. An interval has
    s = width / √12.

    Parameters
    ----------
    gamma, width_gamma
        Each is one positive number, or one for each feature.

    Examples
    --------
    >>> x = jusvm.Linear([[0.0], [2.0], [-3.0]], [[0.0], [2.0], [3.0]])
    >>> print(jusvm.kernels.WidthRBF(0.5, 1.0)(x, x[:1]).round(3).ravel())
    [1.    0.135 0.05 ]
    """

    width_gamma: AnyArray

    def __init__(self, gamma: ArrayLike = 1.0, width_gamma: ArrayLike = 1.0) -> None:
        self.gamma = as_floats(gamma, "gamma")
        self.width_gamma = as_floats(width_gamma, "width_gamma")

    def between(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return self._make_rbf(a).between(a, b)

    def list_conditions(self, features: int | None = None) -> Iterator[Condition]:
        yield from super().list_conditions(features)
        yield expect_gamma(self.width_gamma, "width_gamma", features)

    def _embed(self, x: jax.Array, centre: jax.Array) -> Embedding:
        return self._make_rbf(x)._embed(x, centre)

    def _pairs(self, left: Embedding, right: Embedding, finish: Reduction) -> jax.Array:
        return self._make_rbf(left.x)._pairs(left, right, finish)

    def _specialize[Result](
        self, embedded: Embedding, function: Callable[[Kernel], Result]
    ) -> Result:
        return self._make_rbf(embedded.x)._specialize(embedded, function)

    def _make_rbf(self, x: jax.Array) -> RBF:
        """Return the equal kernel of the encoded rows ``x``."""
        gammas = (jnp.broadcast_to(g, x.shape[-1] // 2) for g in (self.gamma, self.width_gamma))
        return RBF(_interleave(*gammas))
