"""Columns of different kinds, side by side."""

import operator
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import AnyArray, Operand, get_array_namespace
from .._core.validation import Condition
from .base import Total, UncertainVariable
from .piecewise import as_variable


def concatenate(parts: Iterable[UncertainVariable | ArrayLike]) -> UncertainVariable:
    """Join uncertain variables and plain arrays along their last axis.

    Examples
    --------
    >>> size = jusvm.Linear([[1.0], [2.0]], [[3.0], [6.0]])
    >>> print(jusvm.concatenate([size, np.array([[7.0], [8.0]])]).expected_value())
    [[2. 7.]
     [4. 8.]]
    """
    flat: list[UncertainVariable] = []
    for part in map(as_variable, parts):
        flat.extend(part.parts if isinstance(part, Columns) else [part])
    shapes = [part.shape for part in flat]
    if () in shapes or len({shape[:-1] for shape in shapes}) != 1:
        raise ValueError(f"the parts must agree in every axis but the last; got shapes {shapes}")
    # Compile time follows the number of parts, so neighbours of one kind become one part.
    runs = [_join(list(run)) for _, run in groupby(flat, _layout)]
    return runs[0] if len(runs) == 1 else Columns(tuple(runs))


def _layout(part: UncertainVariable) -> Any:
    return jax.tree.structure(part), [np.shape(v)[part.ndim :] for v in jax.tree.leaves(part)]


def _join(run: list[UncertainVariable]) -> UncertainVariable:
    xp, axis = get_array_namespace(run), run[0].ndim - 1
    whole = [part._broadcast_to(part.shape) for part in run]
    return jax.tree.map(lambda *leaves: xp.concatenate(leaves, axis), *whole)


class Columns(UncertainVariable):
    """The result of `concatenate`. Its column indices must be concrete."""

    parts: tuple[UncertainVariable, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.parts[0].shape[:-1], self._edges()[-1])

    @property
    def lo(self) -> AnyArray:
        return self._gather_parts(operator.attrgetter("lo"))

    @property
    def hi(self) -> AnyArray:
        return self._gather_parts(operator.attrgetter("hi"))

    def compute_median(self) -> AnyArray:
        return self._gather_parts(operator.methodcaller("compute_median"))

    def _gather_parts(self, function: Callable[[UncertainVariable], AnyArray]) -> AnyArray:
        arrays = list(map(function, self.parts))
        return get_array_namespace(arrays).concatenate(arrays, axis=-1)

    def inverse(self, u: ArrayLike) -> jax.Array:
        return self._concatenate_parts(lambda part, u: part.inverse(u), self._broadcast_argument(u))

    def distribution(self, t: ArrayLike) -> jax.Array:
        return self._concatenate_parts(
            lambda part, t: part.distribution(t), self._broadcast_argument(t)
        )

    def expected_value(self) -> jax.Array:
        return self._concatenate_parts(lambda part: part.expected_value())

    def __getitem__(self, key: Any) -> UncertainVariable:
        key = key if isinstance(key, tuple) else (key,)
        if self._keeps_columns(key):
            return Columns(tuple(part[key] for part in self.parts))
        *rows, columns = (
            np.broadcast_to(i, self.shape)[key] for i in np.indices(self.shape, sparse=True)
        )
        edges = self._edges()
        owners = np.searchsorted(edges, columns, side="right") - 1

        def take(owner: int, where: Any) -> UncertainVariable:
            return self.parts[owner][(*(r[where] for r in rows), columns[where] - edges[owner])]

        if len(np.unique(owners)) <= 1:
            return take(owners.max(initial=0), ...)
        by_column = owners.reshape(-1, owners.shape[-1])[0]
        if (owners != by_column).any():
            raise IndexError("this index would put variables of different kinds in one column")
        runs = np.split(np.arange(len(by_column)), np.flatnonzero(np.diff(by_column)) + 1)
        return concatenate(take(by_column[run[0]], (..., run)) for run in runs)

    def _keeps_columns(self, key: tuple[Any, ...]) -> bool:
        """Whether an index leaves the last axis whole, and last."""
        last = key[-1] if key else ...
        if last is ... or (isinstance(last, slice) and last == slice(None)):
            key = key[:-1]
        if any(k is ... for k in key):
            return last is not ... and isinstance(last, slice) and last == slice(None)
        masks = [np.ndim(k) - 1 for k in key if getattr(k, "dtype", None) == bool]  # noqa: E721
        return sum(k is not None for k in key) + sum(masks) < self.ndim

    def list_conditions(self) -> Iterator[Condition]:
        for part in self.parts:
            yield from part.list_conditions()

    def _affine(self, scale: Operand, shift: Operand) -> "Columns":
        return Columns(tuple(self._map(lambda part, a, c: part._affine(a, c), scale, shift)))

    def _project(self, w: AnyArray) -> UncertainVariable:
        return Total(Columns(tuple(self._map(lambda part, w: (part @ w)[..., None], w))))

    def compute_split_integral(self, u: jax.Array) -> jax.Array:
        return self._concatenate_parts(
            lambda part, u: part.compute_split_integral(u), self._broadcast_argument(u)
        )

    def _edges(self) -> list[int]:
        return np.cumsum([0, *(part.shape[-1] for part in self.parts)]).tolist()

    def _map(self, function: Callable[..., Any], *arrays: Any) -> Iterator[Any]:
        """Call a function on each part, with that part's columns of each array."""
        edges = self._edges()
        for array in arrays:
            jnp.broadcast_shapes(np.shape(array), self.shape)
        for part, start, end in zip(self.parts, edges, edges[1:], strict=False):
            own = (a[..., start:end] if np.shape(a)[-1:] == (edges[-1],) else a for a in arrays)
            yield function(part, *own)

    def _concatenate_parts(
        self, function: Callable[..., jax.Array], *arrays: AnyArray
    ) -> jax.Array:
        return jnp.concatenate(list(self._map(function, *arrays)), axis=-1)
