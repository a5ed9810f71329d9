"""Standardising columns, with statistics that can be taken inside a fold."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import (
    AnyArray,
    as_floats,
    cast_floats,
    compute_weighted_mean,
    get_array_namespace,
    is_traced,
)
from .._core.sharding import follow_input_devices
from .._core.validation import (
    Condition,
    as_row_weights,
    check_conditions,
    check_table_shape,
    expect_non_negative,
)
from .base import UncertainVariable
from .piecewise import as_variable

# The two-point Gauss rule on (0, 1). It gives an interval's variance exactly, and stays finite
# for heavy tails.
_LEVELS = (0.5 - 12**-0.5, 0.5 + 12**-0.5)


class Standardizer(eqx.Module):
    """The map x ↦ (x − centre) / scale, for uncertain variables and plain arrays."""

    centre: AnyArray
    scale: AnyArray

    def __call__(self, x: Any) -> Any:
        x = x if isinstance(x, UncertainVariable) else as_floats(x, "x")
        if x.shape[-1:] != self.centre.shape:
            raise ValueError(f"x must have {self.centre.shape[0]} features; got shape {x.shape}")
        rank = (None,) * (x.ndim - 1)
        return (x - self.centre[rank]) / self.scale[rank]


@follow_input_devices
def standardizer(x: UncertainVariable | ArrayLike, weight: ArrayLike | None = None) -> Standardizer:
    """Learn a shift and a scale that give each column mean 0 and deviation 1.

    A column's deviation counts both the spread between rows and the width within them. At zero
    width this is scikit-learn's ``StandardScaler``. A constant column keeps a scale of 1, and
    rows of weight 0 are ignored.

    Examples
    --------
    >>> x = np.array([[1.0], [3.0], [100.0]])
    >>> print(jusvm.standardizer(x, weight=[1, 1, 0])(x).ravel())
    [-1.  1. 98.]
    """
    x = as_variable(x)
    weight = as_row_weights(weight, check_table_shape(x.shape)[0])
    check_conditions(
        [expect_non_negative(weight, "weight"), Condition((weight > 0).any(), "every weight is 0")]
    )
    # NumPy data is centred in NumPy, so that a large offset never has to fit in float32.
    rough, _ = compute_column_moments(x, weight)
    keep: Any = np.asarray if get_array_namespace(x) is np and not is_traced(rough) else jnp.asarray
    rest, scale = jax.tree.map(keep, compute_column_moments(x - keep(rough)[None], weight))
    dtype = get_array_namespace(x, rest).result_type(rest, *jax.tree.leaves(x))
    return Standardizer(keep(rough).astype(dtype) + rest, scale)


@jax.jit
def compute_column_moments(x: UncertainVariable, weight: AnyArray) -> tuple[jax.Array, jax.Array]:
    """Return each column's mean and deviation, with a deviation of 1 for a constant column."""
    weight = cast_floats(weight, x.dtype)
    pivot = x[jnp.argmax(weight > 0)].inverse(0.5)[None]
    low, high = (jnp.where(weight[:, None] > 0, x.inverse(u) - pivot, 0) for u in _LEVELS)
    # Squares of very large or very small columns would leave the range of float32.
    unit = jax.lax.stop_gradient(jnp.maximum(abs(low), abs(high)).max(0))
    unit = jnp.where(unit > 0, unit, 1)[None]
    low, high = low / unit, high / unit
    mean = compute_weighted_mean((low + high) / 2, weight)[None]
    variance = compute_weighted_mean(((low - mean) ** 2 + (high - mean) ** 2) / 2, weight)
    return (pivot + unit * mean)[0], unit[0] * jnp.sqrt(jnp.where(variance > 0, variance, 1))
