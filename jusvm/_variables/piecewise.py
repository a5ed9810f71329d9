"""Kinds whose inverse distribution is piecewise linear."""

import abc
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import AnyArray, Operand, get_array_namespace, matmul, safe_divide
from .._core.validation import Condition, expect_finite
from .base import UncertainVariable, align, broadcast_parameters


class Exact(UncertainVariable):
    """Plain numbers, as variables of zero width."""

    values: AnyArray

    def __init__(self, values: ArrayLike) -> None:
        (self.values,) = broadcast_parameters(x=values)
        self._check_if_concrete()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def inverse(self, u: ArrayLike) -> jax.Array:
        return jnp.broadcast_to(self.values, jnp.broadcast_shapes(self.shape, np.shape(u)))

    def compute_median(self) -> AnyArray:
        return self.values

    def distribution(self, t: ArrayLike) -> jax.Array:
        return (self.inverse(t) <= self._broadcast_argument(t)).astype(self.dtype)

    def expected_value(self) -> jax.Array:
        return jnp.asarray(self.values)

    def list_conditions(self) -> Iterator[Condition]:
        yield expect_finite(self.values, "x")

    def _affine(self, scale: Operand, shift: Operand) -> "Exact":
        values, scale, shift = align(self.values, scale, shift)
        return self._replace_parameters(values * scale + shift)

    def _project(self, w: AnyArray) -> "Exact":
        return self._replace_parameters(matmul(self.values, w))

    def compute_split_integral(self, u: jax.Array) -> jax.Array:
        return jnp.zeros_like(self._broadcast_argument(u))


def as_variable(x: UncertainVariable | ArrayLike) -> UncertainVariable:
    return x if isinstance(x, UncertainVariable) else Exact(x)


def _ramp(at: AnyArray, start: AnyArray, end: AnyArray) -> jax.Array:
    """Rise from 0 at ``start`` to 1 at ``end``, in one step where they coincide."""
    inside = (at >= start) & (at < end)
    return jnp.where(inside, safe_divide(at - start, jnp.where(inside, end - start, 0)), at >= end)


class Polyline(UncertainVariable):
    """Straight between (belief, value) points, and constant beyond them."""

    @abc.abstractmethod
    def _points(self) -> tuple[jax.Array, jax.Array]:
        """Return the beliefs and the values, with the points on the first axis."""

    def _segments(self, at: ArrayLike) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Return ``at``, the beliefs and the values, all of one rank."""
        at = self._broadcast_argument(at)[None]
        beliefs, values = (
            jnp.expand_dims(points, range(1, 1 + at.ndim - points.ndim))
            for points in self._points()
        )
        return at, beliefs, values

    def inverse(self, u: ArrayLike) -> jax.Array:
        u, beliefs, values = self._segments(u)
        share = _ramp(u, beliefs[:-1], beliefs[1:])
        return values[0] + (jnp.diff(values, axis=0) * share).sum(0)

    def distribution(self, t: ArrayLike) -> jax.Array:
        t, beliefs, values = self._segments(t)
        between = (jnp.diff(beliefs, axis=0) * _ramp(t, values[:-1], values[1:])).sum(0)
        return jnp.where(
            t[0] < values[0], 0, jnp.where(t[0] >= values[-1], 1, beliefs[0] + between)
        )

    def expected_value(self) -> jax.Array:
        return self.inverse(0.5) + self._integral_below(jnp.ones((), self.dtype))

    def _integral_below(self, u: jax.Array) -> jax.Array:
        u, beliefs, values = self._segments(u)
        share = _ramp(u, beliefs[:-1], beliefs[1:])
        area = share * (u - beliefs[:-1] - share * jnp.diff(beliefs, axis=0) / 2)
        lowest = values[0] - self.inverse(jnp.full_like(u[0], 0.5))
        return lowest * u[0] + (jnp.diff(values, axis=0) * area).sum(0)


class _EvenPolyline(Polyline):
    """A polyline whose parameters are its values at evenly spaced beliefs from 0 to 1."""

    @property
    def shape(self) -> tuple[int, ...]:
        return jax.tree.leaves(self)[0].shape

    def knots(self) -> AnyArray:
        return np.linspace(0, 1, len(jax.tree.leaves(self)))[1:-1]

    def inverse(self, u: ArrayLike) -> jax.Array:
        u, *values = align(self._broadcast_argument(u), *jax.tree.leaves(self))
        position = u * (len(values) - 1)
        result = values[0] + (values[1] - values[0]) * position
        for index, (low, high) in enumerate(pairwise(values[1:]), start=1):
            result = jnp.where(position < index, result, low + (high - low) * (position - index))
        return result

    def _points(self) -> tuple[jax.Array, jax.Array]:
        values = jnp.stack(jax.tree.leaves(self))
        return jnp.linspace(0, 1, len(values), dtype=values.dtype), values

    def list_conditions(self) -> Iterator[Condition]:
        named = [(path[0].name, leaf) for path, leaf in jax.tree.leaves_with_path(self)]
        for name, values in named:
            yield expect_finite(values, name)
        for (low_name, low), (high_name, high) in pairwise(named):
            rule = f"the bounds are reversed: {low_name} must not exceed {high_name}"
            yield Condition(low <= high, rule, (low, high))

    def _affine(self, scale: Operand, shift: Operand) -> UncertainVariable:
        xp = get_array_namespace(self, scale, shift)
        scale, shift, *values = align(scale, shift, *jax.tree.leaves(self))
        mirrored = zip(values, reversed(values), strict=True)
        return self._replace_parameters(
            *(xp.where(scale < 0, b, a) * scale + shift for a, b in mirrored)
        )

    def _project(self, w: AnyArray) -> UncertainVariable:
        values = jax.tree.leaves(self)
        rising, falling = jnp.where(w < 0, 0, w), jnp.where(w < 0, w, 0)
        mirrored = zip(values, reversed(values), strict=True)
        return self._replace_parameters(
            *(matmul(a, rising) + matmul(b, falling) for a, b in mirrored)
        )


class Linear(_EvenPolyline):
    """An interval: Φ⁻¹(u) = (1 − u)·lo + u·hi.

    Examples
    --------
    >>> print(jusvm.Linear([0, 10], [4, 20]).inverse(0.25))
    [ 1.  12.5]
    """

    lo: AnyArray
    hi: AnyArray

    def __init__(self, lo: ArrayLike, hi: ArrayLike) -> None:
        self.lo, self.hi = broadcast_parameters(lo=lo, hi=hi)
        self._check_if_concrete()

    def compute_median(self) -> AnyArray:
        return self.lo + (self.hi - self.lo) / 2


class Zigzag(_EvenPolyline):
    """A least value ``a``, a median ``b`` and a greatest value ``c``, joined by straight lines."""

    a: AnyArray
    b: AnyArray
    c: AnyArray

    def __init__(self, a: ArrayLike, b: ArrayLike, c: ArrayLike) -> None:
        self.a, self.b, self.c = broadcast_parameters(a=a, b=b, c=c)
        self._check_if_concrete()

    @property
    def lo(self) -> AnyArray:
        return self.a

    @property
    def hi(self) -> AnyArray:
        return self.c

    def compute_median(self) -> AnyArray:
        return self.b


class Empirical(Polyline):
    """An expert's ``beliefs`` that the variable is at most each of ``values``.

    The points lie on the last axis, in increasing order. The inverse distribution is straight
    between them and constant beyond them.
    """

    values: AnyArray
    beliefs: AnyArray

    def __init__(self, values: ArrayLike, beliefs: ArrayLike) -> None:
        self.values, self.beliefs = broadcast_parameters(values=values, beliefs=beliefs)
        if self.values.shape[-1:] in ((), (0,)):
            raise ValueError("values and beliefs need at least one point on their last axis")
        self._check_if_concrete()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    def knots(self) -> AnyArray:
        return self.beliefs

    def _points(self) -> tuple[jax.Array, jax.Array]:
        return jnp.moveaxis(self.beliefs, -1, 0), jnp.moveaxis(self.values, -1, 0)

    def list_conditions(self) -> Iterator[Condition]:
        yield expect_finite(self.values, "values")
        in_range = (self.beliefs >= 0) & (self.beliefs <= 1)
        yield Condition(in_range, "beliefs must be in [0, 1]", (self.beliefs,))
        for name, points in (("values", self.values), ("beliefs", self.beliefs)):
            low, high = points[..., :-1], points[..., 1:]
            rule = f"the points are reversed: {name} must not decrease along the last axis"
            yield Condition(low <= high, rule, (low, high))

    def _affine(self, scale: Any, shift: Any) -> "Empirical":
        xp = get_array_namespace(self, scale, shift)
        scale, shift = (v[..., None] if np.ndim(v) else v for v in (scale, shift))
        values, beliefs, scale, shift = align(self.values, self.beliefs, scale, shift)
        values = xp.where(scale < 0, values[..., ::-1], values) * scale + shift
        beliefs = xp.where(scale < 0, 1 - beliefs[..., ::-1], beliefs)
        return self._replace_parameters(values, xp.broadcast_to(beliefs, values.shape))
