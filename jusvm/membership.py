"""Memberships in [0, 1], from a credit score or from the distance to a class's centre.

Every rule is differentiable, and learns its statistics from the rows of positive weight alone,
so that it can run inside a fold. A constant score gives ½.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from ._core.arrays import (
    AnyArray,
    as_floats,
    cast_floats,
    compute_weighted_mean,
    get_float_dtype,
    safe_divide,
)
from ._core.precision import preserve_large_offsets
from ._core.validation import (
    Condition,
    as_positive_scalar,
    as_row_values,
    as_row_weights,
    as_scalar,
    check_conditions,
    check_table_shape,
    expect_binary_labels,
    expect_finite,
    expect_non_negative,
)
from ._kernels.gram import wrap_rows
from ._kernels.sums import compute_kernel_sum
from ._variables.piecewise import as_variable
from ._variables.scaling import standardizer
from .kernels import Kernel, Linear, as_kernel

__all__ = ["bridge", "class_centre", "linear", "logistic", "probit"]


def linear(score: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, "n"]:
    """Rise in a straight line from the lowest score to the highest.

    Examples
    --------
    >>> print(jusvm.membership.linear([300, 400, 800]))
    [0.  0.2 1. ]
    """
    return bridge(score, weight, low=0.0, high=1.0)


def bridge(
    score: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    low: ArrayLike = 0.1,
    high: ArrayLike = 0.9,
) -> Float[Array, "n"]:
    """Rise in a straight line between the ``low`` and ``high`` quantiles of the score."""
    low, high = as_scalar(low, "low"), as_scalar(high, "high")
    rule = "the quantiles must obey 0 ≤ low < high ≤ 1"
    check_conditions([Condition((low >= 0) & (low < high) & (high <= 1), rule, (low, high))])
    z, weight = _standardise_scores(score, weight)
    bottom, top = (
        _compute_weighted_quantile(z, weight, low),
        _compute_weighted_quantile(z, weight, high),
    )
    return jnp.clip(safe_divide(z - bottom, top - bottom, (1 + jnp.sign(z - top)) / 2), 0, 1)


def logistic(
    score: ArrayLike,
    y: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    *,
    slope: ArrayLike = 1.0,
) -> Float[Array, "n"]:
    """Apply the logistic curve, with ``slope`` per deviation of the score.

    It is centred so that as many rows lie above ½ as have the label ``y`` = +1, or else half.
    """
    slope = as_positive_scalar(slope, "slope")
    z, weight = _standardise_scores(score, weight)
    below = (
        0.5
        if y is None
        else compute_weighted_mean((_as_binary_labels(y, len(z)) < 0).astype(z.dtype), weight)
    )
    return jax.nn.sigmoid(
        slope.astype(z.dtype) * (z - _compute_weighted_quantile(z, weight, below))
    )


def probit(score: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, "n"]:
    """Return Φ((score − mean) / deviation), for the Gaussian Φ."""
    return jax.scipy.special.ndtr(_standardise_scores(score, weight)[0])


@preserve_large_offsets
def class_centre(
    x: ArrayLike,
    y: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    kernel: Kernel | Callable[..., ArrayLike] | None = None,
) -> Float[Array, "n"]:
    """Return each row's membership in its own class, as Lin and Wang propose for `fsvm`.

    It is 1 − distance/(1.001 × radius), where the distance is to the class's mean and the radius
    is the largest in the class. With a ``kernel``, both are taken in its space, in O(n²) time.
    """
    x = as_floats(x, "x")
    n, d = check_table_shape(x.shape)
    y, weight = _as_binary_labels(y, n), as_row_weights(weight, n)
    kernel = Linear() if kernel is None else as_kernel(kernel)
    rules = [expect_finite(x, "x"), expect_non_negative(weight, "weight")]
    check_conditions([*rules, *kernel.list_conditions(d)])
    rows = kernel.encode_rows(as_variable(x))
    return _compute_centre_memberships(*cast_floats((kernel, rows, y, weight), get_float_dtype(x)))


@eqx.filter_jit
def _compute_centre_memberships(
    kernel: Kernel, x: jax.Array, y: jax.Array, weight: jax.Array
) -> jax.Array:
    def compute_within_class(class_weight: jax.Array) -> jax.Array:
        if isinstance(kernel, Linear):
            # Measured from one of its rows, a class of equal rows has a radius of exactly 0.
            offset = x - x[jnp.argmax(class_weight)][None]
            square = ((offset - compute_weighted_mean(offset, class_weight)[None]) ** 2).sum(1)
        else:
            diagonal = wrap_rows(kernel, x, jnp.ones(len(x), bool)).compute_diagonal()
            cross = compute_kernel_sum(kernel, x, x, safe_divide(class_weight, class_weight.sum()))
            square = diagonal - 2 * cross + compute_weighted_mean(cross, class_weight)
            square = jnp.where(square > 16 * jnp.finfo(x.dtype).eps * abs(diagonal), square, 0)
        distance = jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)
        radius = jnp.where(class_weight > 0, distance, 0).max()
        return jnp.maximum(1 - safe_divide(distance, 1.001 * radius), 0)

    positive, negative = jax.lax.map(
        compute_within_class, jnp.stack([weight * (y > 0), weight * (y < 0)])
    )
    return jnp.where(y > 0, positive, negative)


def _as_binary_labels(y: ArrayLike, rows: int) -> AnyArray:
    y = as_row_values(y, "y", rows)
    check_conditions([expect_binary_labels(y)])
    return y


def _standardise_scores(score: ArrayLike, weight: ArrayLike | None) -> tuple[jax.Array, jax.Array]:
    score = as_floats(score, "score")
    if score.ndim != 1 or not len(score):
        raise ValueError(f"score must hold one value for each row; got shape {score.shape}")
    check_conditions([expect_finite(score, "score")])
    weight = as_row_weights(weight, len(score))
    z = standardizer(score[:, None], weight)(score[:, None])[:, 0]
    return cast_floats((z, weight), get_float_dtype(score))


@jax.jit
def _compute_weighted_quantile(values: jax.Array, weight: jax.Array, level: Any) -> jax.Array:
    """Interpolate between sorted values, each placed at the middle of its weight."""
    largest = jnp.where(weight > 0, values, -jnp.inf).max()
    order = jnp.argsort(jnp.where(weight > 0, values, jnp.inf))
    values, weight = jnp.where(weight > 0, values, largest)[order], weight[order]
    places = (jnp.cumsum(weight) - weight / 2) / weight.sum()
    return jnp.interp(jnp.asarray(level, values.dtype), places, values)
