"""The interface of a kernel."""

import abc
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._core.arrays import (
    AnyArray,
    as_floats,
    cast_floats,
    get_float_dtype,
)
from .._core.indexing import estimate_median
from .._core.placement import get_placement
from .._core.precision import preserve_large_offsets
from .._core.sharding import follow_input_devices
from .._core.validation import (
    Condition,
    check_conditions,
    expect_positive,
)
from .._variables.base import UncertainVariable
from .._variables.piecewise import Exact
from .embedding import Embedding

Reduction = Callable[[jax.Array], jax.Array]

# This many features are unrolled into one fused loop over the pairs. More would slow compilation.
MAX_UNROLLED_FEATURES = 16


class Kernel(eqx.Module):
    """A similarity of two rows. To add one with parameters, declare them and write `between`.

    Calling a kernel on two tables gives the matrix of all their pairs.

    Examples
    --------
    >>> print(jusvm.kernels.RBF(0.5)([[0.0], [2.0]], [[0.0]]).round(3))
    [[1.   ]
     [0.135]]
    """

    # Whether the kernel is a function of a row's whole distribution, and not of one point.
    uses_widths: ClassVar[bool] = False
    # How many columns `encode_rows` gives each feature.
    columns_per_feature: ClassVar[int] = 1
    # From this many columns, the matrix is worth storing even though `_pairs` is specialised.
    _min_columns_to_store: ClassVar[int] = 256

    @abc.abstractmethod
    def between(self, a: Float[Array, "d"], b: Float[Array, "d"]) -> Float[Array, ""]:
        """Return the kernel of two rows."""

    @preserve_large_offsets
    @follow_input_devices
    def __call__(self, a: ArrayLike, b: ArrayLike) -> Float[Array, "m n"]:
        a, b = as_floats(a, "a"), as_floats(b, "b")
        kernel, a, b = cast_floats((self, a, b), get_float_dtype(a, b))
        centre = estimate_median(b)
        return kernel._pairs(kernel._embed(a, centre), kernel._embed(b, centre), lambda k: k)

    def encode_rows(self, x: UncertainVariable) -> AnyArray:
        """Return the plain rows that `between` takes and a model stores: by default the medians."""
        return x.values if isinstance(x, Exact) else x.inverse(0.5)

    def get_zero_width_kernel(self) -> "Kernel":
        """Return the kernel of plain rows that this one equals where no row has width."""
        return self

    def expect_training_rows(self, x: AnyArray) -> Iterator[Condition]:
        """Yield the rules that encoded training rows must obey."""
        yield from ()

    def select_training_rows(self, x: Any, index: AnyArray) -> Any:
        """Return the x of a fit on the rows at ``index`` alone."""
        return x[index]

    def resize_rows(self, rows: Any, index: AnyArray) -> Any:
        """Drop unused rows or repeat some as padding, by ``index``, where the kernel allows it."""
        return rows[index]

    def get_stored_column_count(self, column_count: int) -> int:
        """Return how many columns of the encoded training rows a model needs."""
        return column_count

    @classmethod
    def describe_query_columns(cls, row_count: int, column_count: int) -> tuple[int, str]:
        """Return the column count of a query to stored rows of this shape, and the reason."""
        return column_count // cls.columns_per_feature, "as in the fit"

    def _evaluate(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """Call `between`, which a user may have written, at full precision on every device."""
        try:
            with jax.default_matmul_precision("highest"):
                return self.between(a, b)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise TypeError(
                "kernel must be traceable: write it with jax.numpy and jnp.where, in place of "
                "numpy, math and if. Or compute its matrix and pass kernel=Precomputed()."
            ) from error

    def list_conditions(self, features: int | None = None) -> Iterator[Condition]:
        """Yield the rules that the parameters must obey."""
        yield from ()

    def _embed(self, x: jax.Array, centre: jax.Array) -> Embedding:
        """Do the work that depends on one row alone. ``centre`` is any point amid the data."""
        return Embedding(x, x[:, :0])

    def _pairs(self, left: Embedding, right: Embedding, finish: Reduction) -> jax.Array:
        """Return ``finish`` of the matrix of embedded rows. It acts on the last axis."""
        return evaluate_by_rows(self._evaluate, left.x, right.x, finish)

    def _specialize[Result](
        self, embedded: Embedding, function: Callable[["Kernel"], Result]
    ) -> Result:
        """Call ``function`` on an equal kernel whose `_pairs` never branches for these rows."""
        return function(self)


def evaluate_by_rows(
    between: Callable[..., jax.Array], left: jax.Array, right: jax.Array, finish: Reduction
) -> jax.Array:
    """Work in batches of rows, so that no array holds every feature of every pair."""

    def row(a: jax.Array) -> jax.Array:
        return finish(jax.vmap(between, (None, 0))(a, right).astype(a.dtype))

    if jax.export.is_symbolic_dim(left.shape[0] + right.shape[0]) or right.size == 0:
        return jax.vmap(row)(left)
    # A CPU's batch stays in its cache. An accelerator's must outlast its launch.
    batch_entries = 2**21 if get_placement().is_cpu else 2**27
    return jax.lax.map(jax.checkpoint(row), left, batch_size=max(1, batch_entries // right.size))


def group_features(values: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Move the features of (m, d) ``values`` to leading axes of ``shape``, padded with 0."""
    padded = jnp.pad(values.T, ((0, math.prod(shape) - values.shape[1]), (0, 0)))
    return padded.reshape(*shape, values.shape[0])


def expect_gamma(gamma: AnyArray, name: str, features: int | None) -> Condition:
    if features is not None and np.shape(gamma) not in ((), (features,)):
        raise ValueError(
            f"{name} must be one number, or one for each of the {features} features; got shape "
            f"{np.shape(gamma)}. Use jusvm.sweep or jax.vmap to fit several values."
        )
    return expect_positive(gamma, name)


class ScaledKernel(Kernel):
    """A kernel with a positive ``gamma``: one number, or one for each feature."""

    gamma: AnyArray

    def __check_init__(self) -> None:
        check_conditions(self.list_conditions())

    def list_conditions(self, features: int | None = None) -> Iterator[Condition]:
        yield expect_gamma(self.gamma, "gamma", features)

    def _scale_by_gamma(self, x: jax.Array, factor: float = 1) -> jax.Array:
        return x * jnp.sqrt(factor * self.gamma).reshape(1, -1)
