"""Searching one row's nested boxes for the smallest that holds a flip: a change of sign."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._core.arrays import tree_where
from .._core.indexing import hash_to_uniform
from .._core.iterate import IterativeSolver, iterate
from .expansion import Expansion

# From a level in [½, 1) to the lower and upper corners of a box that grows with it.
type NestedBoxes = Callable[[jax.Array], Float[Array, "2 d"]]

RESOLUTION = 2**-13
# At a level of 1 the box of a normal variable is infinite, and has no middle.
_MAX_LEVEL = 1 - 2**-20


class Flip(NamedTuple):
    """A flip in the box at ``level``, with its ``position`` from −1 to 1 between the corners.

    A level of 1 means that none was found.
    """

    level: Float[Array, ""]
    position: Float[Array, "d"]

    @property
    def level_below(self) -> jax.Array:
        """The next level to try, whose box may hold no flip."""
        return jnp.where(self.level == 1, _MAX_LEVEL, jnp.maximum(self.level - RESOLUTION, 0.5))


class _Bisection(NamedTuple):
    """No flip was found at ``low``. The next descent is at ``level``, from ``position``."""

    low: Float[Array, ""]
    level: Float[Array, ""]
    position: Float[Array, "d"]
    best: Flip


class _Descent(NamedTuple):
    steps: Int[Array, ""]
    position: Float[Array, "d"]
    is_flipped: Bool[Array, ""]
    is_stationary: Bool[Array, ""]


class _BisectionProblem(NamedTuple):
    expansion: Expansion
    side: jax.Array
    boxes: NestedBoxes
    start: _Bisection


class _DescentProblem(NamedTuple):
    expansion: Expansion
    side: jax.Array
    box: Float[Array, "2 d"]
    position: Float[Array, "d"]


def search_flip(
    expansion: Expansion,
    side: jax.Array,
    boxes: NestedBoxes,
    start: jax.Array,
    corner_count: int,
    max_steps: int,
) -> Flip:
    """Return the flip of least level found from ``start`` and from ``corner_count`` corners.

    Each start bisects on the level. A corner first tries just below the best level so far, and
    ends there unless it finds a flip.
    """
    signs = jnp.where(hash_to_uniform(corner_count // 2 * len(start)) > 0.5, 1, -1)
    corners = signs.reshape(-1, len(start)).astype(start.dtype)
    starts = jnp.concatenate([start[None], corners, -corners])

    def bisect_level(index: jax.Array, best: Flip) -> Flip:
        level = jnp.where(index == 0, 0.75, best.level_below)
        state = _Bisection(jnp.full_like(side, 0.5), level, starts[index], best)
        problem = _BisectionProblem(expansion, side, boxes, state)
        return iterate(LevelBisection(SignDescent(max_steps)), problem).best

    return jax.lax.fori_loop(0, len(starts), bisect_level, Flip(jnp.ones_like(side), start))


class SignDescent(IterativeSolver[_DescentProblem, _Descent]):
    """Projected sign-gradient steps on side·score, until it is negative."""

    max_steps: int
    step_decay: float = 0.7

    def init(self, problem: _DescentProblem) -> _Descent:
        return _Descent(jnp.int32(0), problem.position, jnp.array(False), jnp.array(False))

    def step(self, problem: _DescentProblem, state: _Descent) -> _Descent:
        expansion, side, box, _ = problem
        point = box[0] + (box[1] - box[0]) * (1 + state.position) / 2
        score, gradient = expansion.compute_score_and_gradient(point)
        is_flipped = side * score < 0
        step_size = jnp.where(is_flipped, 0, self.step_decay ** state.steps.astype(side.dtype))
        position = jnp.clip(state.position - step_size * side * jnp.sign(gradient), -1, 1)
        return _Descent(state.steps + 1, position, is_flipped, (position == state.position).all())

    def terminate(self, problem: _DescentProblem, state: _Descent) -> jax.Array:
        return state.is_stationary | (state.steps >= self.max_steps)


class LevelBisection(IterativeSolver[_BisectionProblem, _Bisection]):
    """Each step runs ``descent`` in the box of one level."""

    descent: SignDescent

    def init(self, problem: _BisectionProblem) -> _Bisection:
        return problem.start

    def step(self, problem: _BisectionProblem, state: _Bisection) -> _Bisection:
        expansion, side, boxes, _ = problem
        box = boxes(state.level)
        descent = iterate(self.descent, _DescentProblem(expansion, side, box, state.position))
        low, position, best = tree_where(
            descent.is_flipped,
            (state.low, descent.position, Flip(state.level, descent.position)),
            (state.level, state.position, state.best),
        )
        return _Bisection(low, (low + best.level) / 2, position, best)

    def terminate(self, problem: _BisectionProblem, state: _Bisection) -> jax.Array:
        return ~(state.best.level - state.low > RESOLUTION)
