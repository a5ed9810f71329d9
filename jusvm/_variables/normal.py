"""Liu's normal and lognormal uncertain variables. Their curve is logistic, not Gaussian."""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit
from numpy.typing import ArrayLike

from .._core.arrays import AnyArray, Operand, get_array_namespace, matmul, safe_divide
from .._core.validation import Condition, expect_finite, expect_non_negative
from .base import UncertainVariable, align, broadcast_parameters

_SCALE_PER_SIGMA = math.sqrt(3) / math.pi


class _Logistic(UncertainVariable):
    """The parameters and the curve that both kinds share."""

    e: AnyArray
    sigma: AnyArray

    def __init__(self, e: ArrayLike, sigma: ArrayLike) -> None:
        self.e, self.sigma = broadcast_parameters(e=e, sigma=sigma)
        self._check_if_concrete()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.e.shape

    @property
    def lo(self) -> AnyArray:
        return self._transform(self._get_support_end(-np.inf))

    @property
    def hi(self) -> AnyArray:
        return self._transform(self._get_support_end(np.inf))

    def compute_median(self) -> AnyArray:
        return self._transform(self.e)

    def _get_support_end(self, infinity: float) -> AnyArray:
        return get_array_namespace(self).where(self.sigma > 0, infinity, self.e)

    def _transform(self, values: AnyArray) -> AnyArray:
        return values

    def inverse(self, u: ArrayLike) -> jax.Array:
        e, sigma, z = align(self.e, self.sigma, logit(jnp.asarray(u, self.dtype)))
        return e + _SCALE_PER_SIGMA * sigma * jnp.where((sigma == 0) & jnp.isinf(z), 0, z)

    def distribution(self, t: ArrayLike) -> jax.Array:
        e, sigma, t = align(self.e, self.sigma, jnp.asarray(t, self.dtype))
        return jnp.where(
            sigma == 0, t >= e, jax.nn.sigmoid(safe_divide(t - e, _SCALE_PER_SIGMA * sigma))
        )

    def list_conditions(self) -> Iterator[Condition]:
        yield expect_finite(self.e, "e")
        yield expect_non_negative(self.sigma, "sigma")


class Normal(_Logistic):
    """Expected value ``e`` and deviation ``sigma``: Φ⁻¹(u) = e + (σ√3/π)·ln(u / (1 − u))."""

    def expected_value(self) -> jax.Array:
        return jnp.asarray(self.e)

    def _affine(self, scale: Operand, shift: Operand) -> "Normal":
        e, sigma, scale, shift = align(self.e, self.sigma, scale, shift)
        xp = get_array_namespace(self, scale, shift)
        return self._replace_parameters(
            *xp.broadcast_arrays(e * scale + shift, sigma * xp.abs(scale))
        )

    def _project(self, w: AnyArray) -> "Normal":
        return self._replace_parameters(matmul(self.e, w), matmul(self.sigma, jnp.abs(w)))

    def _integral_below(self, u: jax.Array) -> jax.Array:
        inside = (u > 0) & (u < 1)
        u = jnp.where(inside, u, 0.5)
        entropy = -u * jnp.log(u) - (1 - u) * jnp.log1p(-u)
        return -_SCALE_PER_SIGMA * self.sigma * jnp.where(inside, entropy, 0)


class LogNormal(_Logistic):
    """The exponential of ``Normal(e, sigma)``. Its expected value is finite for σ < π/√3."""

    def _transform(self, values: AnyArray) -> AnyArray:
        return get_array_namespace(values).exp(values)

    def inverse(self, u: ArrayLike) -> jax.Array:
        return jnp.exp(super().inverse(u))

    def distribution(self, t: ArrayLike) -> jax.Array:
        t = self._broadcast_argument(t)
        return jnp.where(t > 0, super().distribution(jnp.log(jnp.where(t > 0, t, 1))), 0)

    def expected_value(self) -> jax.Array:
        k = _SCALE_PER_SIGMA * self.sigma
        return jnp.where(k < 1, jnp.exp(self.e) / jnp.sinc(jnp.where(k < 1, k, 0)), jnp.inf)
