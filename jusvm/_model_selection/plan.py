"""The compiled part of a sweep: one fit for each grid point and fold."""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._core.arrays import AnyArray
from .._core.chunking import map_in_chunks
from .._core.precision import call_in_float64, can_retry_in_float64, cast_to_float64
from .._core.solution import Solution
from .._fit.decorators import is_retryable
from .folds import FoldMasks

_COST_PARAMETERS = ("C", "membership", "smoothing", "tol")


class FitOutput(NamedTuple):
    """A solution, the value of each score function, and the decisions at ``test_index``."""

    solution: Solution
    scores: tuple[Any, ...]
    decisions: Any


class SweepPlan(eqx.Module):
    """Everything that a fit needs to find its own parameters and rows from its index.

    Any change in a field that is not an array compiles the sweep again.

    Attributes
    ----------
    test_index
        Each fold's padded test rows, or ``None`` to compute no decisions.
    requires_decisions
        Whether a model that gives no decisions for the rows is an error.
    """

    fit: Callable[..., Solution]
    data: tuple[Any, ...]
    names: tuple[str, ...]
    axes: tuple[Any, ...]
    fixed: dict[str, Any]
    weight: AnyArray
    masks: FoldMasks
    score_functions: tuple[Callable[..., AnyArray], ...]
    test_index: AnyArray | None
    requires_decisions: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(jax.tree.leaves(values)[0]) for values in self.axes)

    def get_point(self, index: tuple[Any, ...]) -> dict[str, Any]:
        return {
            name: jax.tree.map(operator.itemgetter(i), values)
            for name, values, i in zip(self.names, self.axes, index, strict=True)
        }

    def get_data_names(self) -> list[str]:
        """Return the name that ``fit`` gives to each of ``data``, or an empty string."""
        count = len(self.data)
        return [*inspect.signature(self.fit).parameters, *[""] * count][:count]

    def fit_point(self, index: tuple[Any, ...], weight: AnyArray) -> Solution:
        arguments = dict(self.fixed)
        for path, value in self.get_point(index).items():
            name, _, inner = path.partition(".")
            if inner and name not in arguments:
                raise ValueError(f"grid[{path!r}] needs a fixed argument {name}= to set it in")
            if inner:
                value = eqx.tree_at(operator.attrgetter(inner), arguments[name], value)
            arguments[name] = value
        data = list(map(arguments.pop, self.get_data_names(), self.data))
        return self.fit(*data, weight=weight * arguments.pop("weight", 1), **arguments)

    def run_all(self, chunk_size: int | None, progress: bool) -> FitOutput:
        """Return NumPy arrays whose leading axes are the grid's and then the folds."""
        shape, fold_count = self.shape, len(self.masks.train)
        outer, inner = self._split_axes()
        sizes = [math.prod(shape[axis] for axis in group) for group in (outer, inner)]

        def run(plan: SweepPlan) -> FitOutput:
            levels = sizes[0], fold_count, sizes[1]
            return map_in_chunks(SweepPlan._run_one, plan, levels, chunk_size, progress)

        stacked = run(self)
        can_retry = "max_steps" not in self.fixed and can_retry_in_float64(self.data)
        if can_retry and is_retryable(stacked.solution.status, self.data[0]):
            stacked = call_in_float64(lambda: run(cast_to_float64(self)))
        run_order = [*outer, len(shape), *inner]

        def restore_axes(leaf: np.ndarray) -> np.ndarray:
            leading = [(*shape, fold_count)[axis] for axis in run_order]
            leaf = leaf.reshape(*leading, *leaf.shape[1:])
            return np.moveaxis(leaf, range(len(run_order)), run_order)

        return jax.tree.map(restore_axes, stacked)

    def _split_axes(self) -> tuple[list[int], list[int]]:
        """Return the axes that may change the kernel matrix, and those that only change costs."""
        inner = [axis for axis, name in enumerate(self.names) if name in _COST_PARAMETERS]
        return [axis for axis in range(len(self.names)) if axis not in inner], inner

    def _run_one(self, outer: jax.Array, fold: jax.Array, inner: jax.Array) -> FitOutput:
        outer_axes, inner_axes = self._split_axes()
        indices = [
            *jnp.unravel_index(outer, [self.shape[axis] for axis in outer_axes]),
            *jnp.unravel_index(inner, [self.shape[axis] for axis in inner_axes]),
        ]
        index = tuple(indices[i] for i in np.argsort(outer_axes + inner_axes))
        solution = self.fit_point(index, self.weight * self.masks.train[fold])
        # A score function may rely on seeing every row.
        arguments = solution.model, *self.data, self.weight * self.masks.test[fold]
        scores = tuple(_as_score(function(*arguments)) for function in self.score_functions)
        return FitOutput(solution, scores, self._compute_decisions(solution.model, fold))

    def _compute_decisions(self, model: Any, fold: jax.Array) -> jax.Array | None:
        if self.test_index is None:
            return None
        try:
            return model.decision(self.data[0][self.test_index[fold]])
        except (AttributeError, TypeError, ValueError):
            # A user's fit and score function may share a model or features that only they know.
            if self.requires_decisions:
                raise
            return None


def _as_score(value: Any) -> jax.Array:
    if not (eqx.is_array_like(value) and np.ndim(value) == 0):
        found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
        raise ValueError(
            f"a score function must return one number; got {found}. For several scores, pass a "
            "dict as score."
        )
    return jnp.asarray(value)
