"""The interface of an uncertain variable, and all that follows from its inverse distribution."""

import abc
import math
from collections.abc import Iterator
from typing import Any, NoReturn, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import (
    AnyArray,
    Operand,
    as_floats,
    get_array_namespace,
    get_float_dtype,
    is_traced,
)
from .._core.validation import Condition, check_conditions, expect_finite
from . import quadrature


class UncertainVariable(eqx.Module):
    """An array of independent uncertain variables, defined by their inverse distributions.

    To add a kind, declare its parameters as fields and write `inverse` with ``jax.numpy``.
    Each parameter must broadcast to the variable's shape, or have that shape followed by axes
    of its own. If the inverse has corners, list them in `knots`.

    Examples
    --------
    >>> class Exponential(jusvm.UncertainVariable):
    ...     mean: jax.Array
    ...
    ...     def inverse(self, u):
    ...         return -self.mean * jnp.log1p(-u)
    >>> x = Exponential(jnp.array([1.0, 2.0]))
    >>> print((3 * x[1] + 1).expected_value().round(4))
    7.0
    """

    # Makes NumPy hand `array * x` to our operators.
    __array_ufunc__ = None

    @abc.abstractmethod
    def inverse(self, u: ArrayLike) -> jax.Array:
        """Return Φ⁻¹(u), which increases with u. ``u`` broadcasts against the variable."""

    def knots(self) -> AnyArray:
        """Return the levels u at which `inverse` has a corner, on the last axis."""
        return np.zeros(0)

    def compute_median(self) -> AnyArray:
        """Return Φ⁻¹(½). A built-in kind with NumPy parameters computes it in NumPy."""
        return self.inverse(0.5)

    def distribution(self, t: ArrayLike) -> jax.Array:
        """Return Φ(t), the belief that the variable is at most ``t``."""
        return quadrature.last_level_below(self.inverse, self._broadcast_argument(t))

    def expected_value(self) -> jax.Array:
        """Return the integral of the inverse distribution, which may be infinite."""
        mass = self._broadcast_argument(quadrature.tail_mass(self.dtype))
        upper_tail = quadrature.integrate_tail(lambda u: self._offset(1 - u), mass)
        return self.inverse(0.5) + self._integral_below(1 - mass) + upper_tail

    def expected_absolute(self) -> jax.Array:
        """Return E|x|, the integral of |Φ⁻¹(u)|."""
        root = self.distribution(0.0)
        return self.inverse(0.5) * (1 - 2 * root) + self.compute_split_integral(root)

    @property
    def shape(self) -> tuple[int, ...]:
        return eqx.filter_eval_shape(lambda x: x.inverse(0.5), self).shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        """The dtype that JAX computes in for this variable."""
        return get_float_dtype(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar uncertain variable has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["UncertainVariable"]:
        return (self[row] for row in range(len(self)))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "an uncertain variable is not an array of numbers; "
            "take x.expected_value() or x.inverse(u)"
        )

    def __getitem__(self, key: Any) -> "UncertainVariable":
        shape = self.shape
        key = key if isinstance(key, tuple) else (key,)

        def take(leaf: AnyArray) -> AnyArray:
            xp = get_array_namespace(leaf, key)
            own_axes = np.shape(leaf)[len(shape) :]
            leaf = xp.broadcast_to(leaf, shape + own_axes)
            index = tuple(xp.asarray(k) if isinstance(k, list) and k else k for k in key)
            return leaf[index + (slice(None),) * len(own_axes)]

        return jax.tree.map(take, self)

    def __mul__(self, scale: ArrayLike) -> "UncertainVariable":
        return self._affine(self._operand(scale), 0.0)

    def __add__(self, shift: ArrayLike) -> "UncertainVariable":
        return self._affine(1.0, self._operand(shift))

    __rmul__ = __mul__
    __radd__ = __add__

    def __neg__(self) -> "UncertainVariable":
        return self * -1.0

    def __sub__(self, shift: ArrayLike) -> "UncertainVariable":
        return self + -self._operand(shift)

    def __rsub__(self, shift: ArrayLike) -> "UncertainVariable":
        return -self + shift

    def __truediv__(self, scale: ArrayLike) -> "UncertainVariable":
        return self * (1 / self._operand(scale))

    def __matmul__(self, w: ArrayLike) -> "UncertainVariable":
        """Return the weighted sum over the last axis, as an uncertain variable."""
        w = as_floats(w, "w")
        if w.ndim != 1 or self.shape[-1:] != w.shape:
            raise ValueError(
                f"x must have one feature for each weight: x has shape {self.shape} "
                f"and w has shape {w.shape}"
            )
        return self._project(w)

    # The rest is for the built-in kinds, which replace these defaults by closed forms.

    def list_conditions(self) -> Iterator[Condition]:
        """Yield the rules that the parameters must obey."""
        low, high = self.inverse(0.25), self.inverse(0.75)
        yield expect_finite(low + high, "x")
        yield Condition(low <= high, "the inverse distribution must increase with u", (low, high))

    def _affine(self, scale: Operand, shift: Operand) -> "UncertainVariable":
        shape = jnp.broadcast_shapes(self.shape, np.shape(scale), np.shape(shift))
        xp = get_array_namespace(scale, shift)
        scale, shift = (xp.broadcast_to(xp.asarray(v, self.dtype), shape) for v in (scale, shift))
        return Affine(self._broadcast_to(shape), scale, shift)

    def _project(self, w: AnyArray) -> "UncertainVariable":
        return Total(self * w[(None,) * (self.ndim - 1)])

    def compute_split_integral(self, u: jax.Array) -> jax.Array:
        """Integrate Φ⁻¹ − median above level u, less the same below it.

        Leaving the median out keeps a large offset from multiplying the quadrature's error.
        """
        whole = self.expected_value() - self.inverse(0.5)
        return jnp.where(
            u <= 0, whole, jnp.where(u >= 1, -whole, whole - 2 * self._integral_below(u))
        )

    def _integral_below(self, u: jax.Array) -> jax.Array:
        """Integrate Φ⁻¹ − median from 0 to u."""
        u = self._broadcast_argument(u)
        mass = jnp.full_like(u, quadrature.tail_mass(u.dtype))
        knots = jnp.asarray(self.knots(), u.dtype)
        knots = jnp.broadcast_to(knots, (*u.shape, knots.shape[-1]))
        knots = jnp.sort(jnp.concatenate([knots, jnp.full((*u.shape, 1), 0.5, u.dtype)], -1))
        end = jnp.clip(u, mass, 1 - mass)
        body = quadrature.integrate(self._offset, mass, end, knots)
        tail = quadrature.integrate_tail(self._offset, mass)
        return body + tail + (u - end) * self._offset(end)

    def _offset(self, u: jax.Array) -> jax.Array:
        return self.inverse(u) - self.inverse(0.5)

    def _broadcast_argument(self, values: ArrayLike) -> jax.Array:
        """Broadcast against the variable, in its dtype."""
        values = jnp.asarray(values, self.dtype)
        return jnp.broadcast_to(values, jnp.broadcast_shapes(values.shape, self.shape))

    def _broadcast_to(self, shape: tuple[int, ...]) -> Self:
        ndim = self.ndim
        return jax.tree.map(
            lambda leaf: get_array_namespace(leaf).broadcast_to(
                leaf, shape + np.shape(leaf)[ndim:]
            ),
            self,
        )

    def _replace_parameters(self, *parameters: AnyArray) -> Self:
        """Return this kind with other parameters, without the constructor's checks."""
        return jax.tree.unflatten(jax.tree.structure(self), parameters)

    def _check_if_concrete(self) -> None:
        if not is_traced(self):
            check_conditions(self.list_conditions())

    @staticmethod
    def _operand(values: ArrayLike) -> AnyArray | float:
        if isinstance(values, UncertainVariable):
            raise TypeError(
                f"an uncertain variable can be shifted and scaled by numbers only; "
                f"got {type(values).__name__}"
            )
        # A Python number stays one, so that it takes the variable's dtype.
        return float(values) if isinstance(values, int | float) else as_floats(values, "operand")


def broadcast_parameters(**parameters: ArrayLike) -> list[AnyArray]:
    """Give a kind's parameters one shape and one dtype, so that they index and batch alike."""
    arrays = {name: as_floats(values, name) for name, values in parameters.items()}
    try:
        shape = jnp.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise ValueError(f"the parameters' shapes do not match: {shapes}") from None
    xp = get_array_namespace(arrays)
    dtype = xp.result_type(*([a for a in arrays.values() if a.ndim] or arrays.values()))
    return [xp.broadcast_to(xp.asarray(array, dtype), shape) for array in arrays.values()]


def align(*arrays: Any) -> list[Any]:
    """Give arrays one rank, so that they combine where implicit rank promotion is refused."""
    ndim = max(np.ndim(array) for array in arrays)
    return [a[(None,) * (ndim - a.ndim)] if np.ndim(a) else a for a in arrays]


class Affine(UncertainVariable):
    """``scale * base + shift``, for a kind that is not closed under shifting and scaling."""

    base: UncertainVariable
    scale: AnyArray
    shift: AnyArray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.scale.shape

    def inverse(self, u: ArrayLike) -> jax.Array:
        scale, shift, u = align(self.scale, self.shift, self._broadcast_argument(u))
        return (
            self._multiply_by_scale(scale, self.base.inverse(jnp.where(scale < 0, 1 - u, u)))
            + shift
        )

    def expected_value(self) -> jax.Array:
        return self._multiply_by_scale(self.scale, self.base.expected_value()) + self.shift

    def list_conditions(self) -> Iterator[Condition]:
        yield from self.base.list_conditions()
        yield expect_finite(self.scale, "the scale of x")
        yield expect_finite(self.shift, "the shift of x")

    def _affine(self, scale: Operand, shift: Operand) -> UncertainVariable:
        own_scale, own_shift, scale, shift = align(self.scale, self.shift, scale, shift)
        return UncertainVariable._affine(self.base, own_scale * scale, own_shift * scale + shift)

    def compute_split_integral(self, u: jax.Array) -> jax.Array:
        reflected = jnp.where(self.scale < 0, 1 - u, u)
        return self._multiply_by_scale(
            jnp.abs(self.scale), self.base.compute_split_integral(reflected)
        )

    @staticmethod
    def _multiply_by_scale(scale: AnyArray, values: jax.Array) -> jax.Array:
        """Multiply, with 0 · ∞ = 0: a column of weight 0 adds nothing, whatever its tail."""
        return jnp.where((scale == 0) & jnp.isinf(values), 0, values) * scale


class Total(UncertainVariable):
    """The sum over the last axis. Inverse distributions of independent variables add."""

    terms: UncertainVariable

    @property
    def shape(self) -> tuple[int, ...]:
        return self.terms.shape[:-1]

    def inverse(self, u: ArrayLike) -> jax.Array:
        return self.terms.inverse(self._broadcast_argument(u)[..., None]).sum(-1)

    def expected_value(self) -> jax.Array:
        return self.terms.expected_value().sum(-1)

    def list_conditions(self) -> Iterator[Condition]:
        return self.terms.list_conditions()

    def compute_split_integral(self, u: jax.Array) -> jax.Array:
        return self.terms.compute_split_integral(u[..., None]).sum(-1)
