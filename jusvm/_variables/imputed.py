"""A table whose missing cells follow the distributions of their columns."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.arrays import AnyArray, get_array_namespace, matmul
from .._core.validation import Condition, expect_finite
from .base import UncertainVariable, align
from .piecewise import Empirical, Linear, Polyline, Zigzag

# The beliefs of the stored quantiles. They are symmetric, so negation only reverses them.
LEVELS = np.array([0, 0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975, 1])


class Imputed(Polyline):
    """``known`` where ``missing_mask`` is 0, and else the polyline through ``quantiles``.

    The mask holds floats, so that every leaf is differentiable. The quantiles lie on a last axis,
    and are usually a broadcast view that takes no memory for each row.
    """

    known: Linear | Zigzag
    missing_mask: AnyArray
    quantiles: AnyArray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.missing_mask.shape

    @property
    def lo(self) -> AnyArray:
        return self._select_quantile(0, self.known.lo)

    @property
    def hi(self) -> AnyArray:
        return self._select_quantile(-1, self.known.hi)

    def compute_median(self) -> AnyArray:
        return self._select_quantile(len(LEVELS) // 2, self.known.compute_median())

    def knots(self) -> AnyArray:
        return LEVELS[1:-1]

    def _select_quantile(self, index: int, known: AnyArray) -> AnyArray:
        xp = get_array_namespace(self)
        return xp.where(self.missing_mask > 0, self.quantiles[..., index], known)

    def _points(self) -> tuple[jax.Array, jax.Array]:
        levels = jnp.asarray(LEVELS, self.dtype)
        known, quantiles = jax.vmap(self.known.inverse)(levels), jnp.moveaxis(self.quantiles, -1, 0)
        return levels, jnp.where(self.missing_mask[None] > 0, quantiles, known)

    def list_conditions(self) -> Iterator[Condition]:
        yield from self.known.list_conditions()
        yield expect_finite(self.quantiles, "x")

    def _affine(self, scale: Any, shift: Any) -> "Imputed":
        xp = get_array_namespace(self, scale, shift)
        known: Any = self.known._affine(scale, shift)
        quantiles = self.quantiles
        if isinstance(quantiles, np.ndarray) and quantiles.ndim > 1 and quantiles.strides[0] == 0:
            quantiles = quantiles[:1]
        scale, shift = (v[..., None] if np.ndim(v) else v for v in (scale, shift))
        quantiles, scale, shift = align(quantiles, scale, shift)
        quantiles = xp.where(scale < 0, quantiles[..., ::-1], quantiles) * scale + shift
        return Imputed(
            known,
            xp.broadcast_to(self.missing_mask, known.shape),
            xp.broadcast_to(quantiles, (*known.shape, len(LEVELS))),
        )

    def _project(self, w: AnyArray) -> UncertainVariable:
        levels, values = self._points()
        totals = matmul(values, jnp.where(w < 0, 0, w)) + matmul(
            values[::-1], jnp.where(w < 0, w, 0)
        )
        # Rounding must not reverse two equal points.
        return Empirical(jnp.moveaxis(jax.lax.cummax(totals), 0, -1), levels)
