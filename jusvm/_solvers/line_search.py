"""Backtracking line search."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.iterate import IterativeSolver


class Line(NamedTuple):
    """The objective at a step length, its value and predicted decrease at 0, and its rounding."""

    evaluate: Callable[[jax.Array], jax.Array]
    value: jax.Array
    decrement: jax.Array
    rounding: jax.Array


class Backtracking(IterativeSolver[Line, jax.Array]):
    """Shorten the step length, which is the state, until it meets Armijo's condition."""

    sufficient_decrease: float = 0.1
    divisor: float = 3

    def init(self, line: Line) -> jax.Array:
        return jnp.ones_like(line.value)

    def step(self, line: Line, length: jax.Array) -> jax.Array:
        return length / self.divisor

    def terminate(self, line: Line, length: jax.Array) -> jax.Array:
        threshold = line.value - self.sufficient_decrease * length * line.decrement + line.rounding
        return (line.evaluate(length) <= threshold) | (length <= jnp.finfo(length.dtype).eps ** 2)
