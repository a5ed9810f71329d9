"""Array conventions: which library holds a value, in which dtype, at which precision."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .headers import find_grouped_headers

# A value that has been converted, and stays in the library that holds it. Inputs are ArrayLike.
AnyArray = jax.Array | np.ndarray
Operand = AnyArray | np.int32 | float
# A Boolean that is concrete where its inputs are.
Flag = AnyArray | np.bool | bool


def matmul(a: AnyArray, b: AnyArray) -> jax.Array:
    """Multiply at full precision; accelerators would round float32 to TF32 or bfloat16."""
    return jnp.matmul(a, b, precision="highest")


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def get_array_namespace(*trees: Any) -> Any:
    """Return NumPy until a JAX array is involved, so float64 offsets survive until scaling."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def as_floats(values: ArrayLike, name: str) -> AnyArray:
    """Convert to an array of float32 or float64, in the library that already holds it.

    The rows of a model, which are named ``x``, may be a DataFrame of exact numbers only.
    """
    if name == "x" and hasattr(type(values), "columns"):
        _check_plain_table(values)
    xp = get_array_namespace(values)
    try:
        array = xp.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("complex numbers have no order")
        if jnp.issubdtype(array.dtype, jnp.floating):
            return array if array.dtype.itemsize >= 4 else array.astype(np.float32)
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from error


def _check_plain_table(table: Any) -> None:
    """Raise ValueError for a DataFrame that is not a table of exact numbers."""
    headers = list(map(str, getattr(table, "column_names", table.columns)))
    try:
        np.asarray(table, float)
        grouped = find_grouped_headers(headers)
        cause = grouped and f"whose columns {grouped} form one uncertain feature"
    except (TypeError, ValueError) as error:
        cause = f"with cells that are not real numbers ({error})"
    if cause:
        raise ValueError(
            f"x is a {type(table).__name__} {cause}. Pass jusvm.frames.from_frame(x), "
            "or np.asarray(x) if each column is an exact feature."
        )


def get_float_dtype(*trees: Any) -> np.dtype:
    """Return the dtype that JAX computes in for these leaves."""
    return jnp.result_type(float, *jax.tree.leaves(trees))


def cast_floats(tree: Any, dtype: Any) -> Any:
    """Convert every leaf that is a Python or array float. Indices and functions stay."""

    def convert(leaf: Any) -> Any:
        is_float = isinstance(leaf, float) or eqx.is_inexact_array(leaf)
        return jnp.asarray(leaf, dtype) if is_float else leaf

    return jax.tree.map(convert, tree)


def tree_where(condition: Operand, chosen: Any, otherwise: Any) -> Any:
    """Apply ``jnp.where`` to each pair of leaves."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def safe_divide(numerator: Operand, denominator: Operand, otherwise: Operand = 0.0) -> jax.Array:
    """Divide, giving ``otherwise`` and a finite gradient where the denominator is 0."""
    zero = denominator == 0
    return jnp.where(zero, otherwise, numerator / jnp.where(zero, 1, denominator))


def compute_weighted_mean(values: AnyArray, weight: AnyArray) -> jax.Array:
    """Average over rows. A row of weight 0 has no effect, even if its value has overflowed."""
    positive_weight_mask = jnp.expand_dims(weight > 0, range(1, values.ndim))
    return jnp.tensordot(
        safe_divide(weight, weight.sum()),
        jnp.where(positive_weight_mask, values, 0),
        1,
        precision="highest",
    )


def add_to_last(vector: jax.Array, amount: jax.Array) -> jax.Array:
    # Not vector.at[-1].add: on a sharded concatenation, XLA can write that to every shard.
    return vector + jnp.where(np.arange(len(vector)) == len(vector) - 1, amount, 0)
