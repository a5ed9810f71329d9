"""The other kernels of plain rows, and a user's function as a kernel."""

import abc
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._core.arrays import (
    AnyArray,
    as_floats,
    matmul,
)
from .._core.precision import matmul_on_tensor_cores
from .._core.validation import (
    Condition,
    check_count,
    expect_finite,
)
from .base import MAX_UNROLLED_FEATURES, Kernel, Reduction, ScaledKernel, group_features
from .embedding import Embedding


class Laplacian(ScaledKernel):
    """exp(−Σ gamma·|a − b|), with one ``gamma`` or one for each feature."""

    _min_columns_to_store: ClassVar[int] = 48

    def __init__(self, gamma: ArrayLike = 1.0) -> None:
        self.gamma = as_floats(gamma, "gamma")

    def between(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.exp(-(self.gamma * _compute_absolute(a - b)).sum())

    def _pairs(self, left: Embedding, right: Embedding, finish: Reduction) -> jax.Array:
        d = left.x.shape[1]
        group_count = math.ceil(d / MAX_UNROLLED_FEATURES)
        shape = group_count, math.ceil(d / group_count)
        gamma = jnp.broadcast_to(self.gamma, (1, d))
        groups = tuple(group_features(values, shape) for values in (gamma, left.x, right.x))
        zeros = jnp.zeros((left.x.shape[0], right.x.shape[0]), left.x.dtype)
        distances = jax.lax.scan(_add_distances, zeros, groups)[0]
        # Fused with a sum, this would go to a CPU library that stores a matrix for each operand.
        return finish(jnp.exp(-jax.lax.optimization_barrier(distances)))


@functools.partial(jax.checkpoint, prevent_cse=False)
def _add_distances(total: jax.Array, group: tuple) -> tuple[jax.Array, None]:
    """Add a few features. Unrolled, XLA vectorises over the pairs, which a sum would prevent."""
    # Slices that are fused into that loop would keep it scalar too.
    features = jax.lax.optimization_barrier(list(zip(*group, strict=True)))
    terms = (gamma[0] * _compute_absolute(a[:, None] - b[None]) for gamma, a, b in features)
    return sum(terms, total), None


@jax.custom_jvp
def _compute_absolute(values: jax.Array) -> jax.Array:
    """Unlike ``abs``, this has slope 0 where a row meets itself."""
    return abs(values)


_compute_absolute.defjvps(lambda tangent, _, values: jnp.sign(values) * tangent)


class _DotProductKernel(ScaledKernel):
    """A function of gamma·a·b + coef0."""

    coef0: AnyArray

    @abc.abstractmethod
    def _apply_outer_function(self, value: jax.Array) -> jax.Array: ...

    def between(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return self._apply_outer_function((self.gamma * a * b).sum() + self.coef0)

    def list_conditions(self, features: int | None = None) -> Iterator[Condition]:
        yield from super().list_conditions(features)
        yield expect_finite(self.coef0, "coef0")

    def _embed(self, x: jax.Array, centre: jax.Array) -> Embedding:
        return Embedding(x, self._scale_by_gamma(x))

    def _pairs(self, left: Embedding, right: Embedding, finish: Reduction) -> jax.Array:
        return finish(
            self._apply_outer_function(
                matmul_on_tensor_cores(left.features, right.features.T) + self.coef0
            )
        )


class Polynomial(_DotProductKernel):
    """(gamma·a·b + coef0) ** degree. The degree is static."""

    degree: int = eqx.field(static=True)

    def __init__(self, degree: int = 3, gamma: ArrayLike = 1.0, coef0: ArrayLike = 1.0) -> None:
        self.degree = check_count(degree, "degree")
        self.gamma, self.coef0 = as_floats(gamma, "gamma"), as_floats(coef0, "coef0")

    def _apply_outer_function(self, value: jax.Array) -> jax.Array:
        return value**self.degree


class Sigmoid(_DotProductKernel):
    """tanh(gamma·a·b + coef0). It can be indefinite, and a fit is then a local optimum."""

    def __init__(self, gamma: ArrayLike = 1.0, coef0: ArrayLike = 0.0) -> None:
        self.gamma, self.coef0 = as_floats(gamma, "gamma"), as_floats(coef0, "coef0")

    def _apply_outer_function(self, value: jax.Array) -> jax.Array:
        return jnp.tanh(value)


class Linear(Kernel):
    """a·b. A fit returns a `Hyperplane`, in time linear in the rows."""

    def between(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return matmul(a, b)

    def _pairs(self, left: Embedding, right: Embedding, finish: Reduction) -> jax.Array:
        return finish(matmul_on_tensor_cores(left.x, right.x.T))


class Function(Kernel):
    """Any traceable ``function(a, b)`` of two rows. A fit wraps a bare function in this.

    To sweep or differentiate its parameters, make the function an ``equinox.Module`` or a
    ``jax.tree_util.Partial``.
    """

    function: Callable[[jax.Array, jax.Array], jax.Array]

    def __init__(self, function: Callable[[jax.Array, jax.Array], jax.Array]) -> None:
        # As a bare leaf, a function could not leave jit or vmap inside a model.
        is_tree = isinstance(function, eqx.Module | jax.tree_util.Partial)
        self.function = function if is_tree else jax.tree_util.Partial(function)

    def between(self, a: jax.Array, b: jax.Array) -> jax.Array:
        value = jnp.asarray(self.function(a, b))
        if value.shape:
            raise ValueError(f"a kernel of two rows must be a scalar; got shape {value.shape}")
        return value


def as_kernel(kernel: Any) -> Kernel:
    if not callable(kernel) or isinstance(kernel, type):
        raise TypeError(
            "kernel must be an instance such as jusvm.kernels.RBF(0.5), or a function of two "
            f"rows; got {kernel!r}"
        )
    return kernel if isinstance(kernel, Kernel) else Function(kernel)
