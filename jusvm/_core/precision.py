"""Floating-point precision: of large matrix products, and of columns that float32 would blur."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .arrays import matmul
from .placement import get_placement, is_under_transform

_AMPERE = 8.0
_SAMPLED_ROWS = 64
# The relative errors in a column's differences from which float64 is used, and is required.
_PROMOTED_ERROR, _REFUSED_ERROR = 1e-4, 1e-2


def matmul_on_tensor_cores(a: jax.Array, b: jax.Array) -> jax.Array:
    """Multiply at full precision. An accelerator splits float32 into three bfloat16 terms.

    ``precision="highest"`` would leave a GPU's tensor cores idle. Cards before Ampere have no
    bfloat16, and the algorithm would round float64 down.
    """
    placement = get_placement()
    is_supported = not placement.is_cpu and (placement.compute_capability or _AMPERE) >= _AMPERE
    if is_supported and a.dtype == b.dtype == jnp.float32:
        return jnp.matmul(a, b, precision=jax.lax.DotAlgorithmPreset.BF16_BF16_F32_X6)
    return matmul(a, b)


def is_host_float64(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.float64


def is_float64_reliable(inputs: Any) -> bool:
    """Whether a local ``enable_x64`` works: it does not under a transform, and a TPU has none."""
    return not is_under_transform() and get_placement(inputs).platform != "tpu"


def can_retry_in_float64(inputs: Any) -> bool:
    """Whether a float64 result can come back as NumPy arrays, which hold no shards."""
    return is_float64_reliable(inputs) and get_placement(inputs).shard_count == 1


def cast_to_float64[Tree](tree: Tree) -> Tree:
    return jax.tree.map(lambda a: a.astype(np.float64) if eqx.is_inexact_array(a) else a, tree)


def is_x64_enabled() -> bool:
    return jax.config.jax_enable_x64  # type: ignore[attr-defined]


def call_in_float64[Result](function: Callable[[], Result]) -> Result:
    """Allow float64 for one call. Where it is otherwise off, only NumPy can hold the result."""
    if is_x64_enabled():
        return function()
    with jax.enable_x64(True):
        return jax.tree.map(lambda a: np.asarray(a) if isinstance(a, jax.Array) else a, function())


def preserve_large_offsets[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Decorate a public function so that JAX's rounding to float32 cannot blur a column.

    Such a call runs in float64 and returns NumPy arrays, or is refused where that is impossible.
    """

    @functools.wraps(function)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if is_x64_enabled():
            return function(*args, **kwargs)
        tables = [table for value in (*args, kwargs.get("x")) for table in _sample_tables(value)]
        if is_float64_reliable((args, kwargs)):
            if any(len(_find_blurred_columns(table, _PROMOTED_ERROR)) for table in tables):
                return call_in_float64(lambda: function(*args, **kwargs))
        else:
            for table in tables:
                for column in _find_blurred_columns(table, _REFUSED_ERROR):
                    raise ValueError(
                        f"float32 cannot resolve column {column} of x, whose values lie near "
                        f"{table[0, column]:.6g}. Subtract that offset in NumPy, or set "
                        "jax_enable_x64."
                    )
        return function(*args, **kwargs)

    return run


def _sample_tables(value: Any) -> list[np.ndarray]:
    """Return a few rows of each host table in ``value`` that JAX would round."""
    if isinstance(value, eqx.Module):
        return [table for leaf in jax.tree.leaves(value) for table in _sample_tables(leaf)]
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return []
    is_array_like = isinstance(value, list | tuple) or hasattr(value, "__array__")
    try:
        table = np.asarray(value if is_array_like else ())
    except ValueError:
        # The function's own checks name what is wrong with a ragged list.
        return []
    if table.ndim < 2 or table.dtype.kind not in "fiu" or table.itemsize < 8 or not table.size:
        return []
    # An irrational stride avoids any period of the rows.
    index = (np.arange(_SAMPLED_ROWS) * 0.618034 % 1 * len(table)).astype(int)
    return [table[index].reshape(_SAMPLED_ROWS, table.shape[1], -1)[..., 0].astype(float)]


def _find_blurred_columns(table: np.ndarray, max_error: float) -> np.ndarray:
    """Return the columns in which rounding changes most differences between rows by this share."""
    with np.errstate(all="ignore"):
        differences = np.diff(table, axis=0)
        errors = np.diff(table - table.astype(np.float32), axis=0)
        blurred_count = (abs(errors) > max_error * abs(differences)).sum(0)
    return np.flatnonzero(2 * blurred_count > np.count_nonzero(differences, axis=0))
