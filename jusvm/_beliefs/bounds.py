"""Bounds on the belief that a kernel expansion keeps its sign over an uncertain row.

A feature lies between Φ⁻¹(u) and Φ⁻¹(u + α) with belief at least α, by subadditivity, and
independent features do so together. So any such box without a flip proves a belief of α, whatever
share of its tail 1 − α each feature puts on each side. All of these boxes contain the one from
Φ⁻¹(1 − α) to Φ⁻¹(α), so a flip in that box rules out any belief above α.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._core.arrays import tree_where
from .._core.iterate import IterativeSolver, iterate
from .._core.placement import get_placement
from .._core.sharding import replicate
from .._kernels.box_bounds import check_box_kernel
from .._variables.base import UncertainVariable
from ..kernels import Kernel
from .branch_and_bound import certify_level
from .expansion import Expansion
from .flip_search import Flip, search_flip

_TAIL_ROUNDS = 3
# A tail moves towards a flip by the larger shift while that adds little to the squared radius.
_MAX_SHIFT, _MIN_SHIFT, _MAX_GROWTH = 0.48, 0.33, 0.03
_ACCELERATOR_BATCH_ENTRIES = 2**25


class _TailSearch(NamedTuple):
    """``upper_share`` is the share of each feature's tail above the box, in the next round."""

    rounds: Int[Array, ""]
    upper_share: Float[Array, "d"]
    flip: Flip
    best_share: Float[Array, "d"]
    best_level: Float[Array, ""]


class _TailProblem(NamedTuple):
    expansion: Expansion
    row: UncertainVariable
    side: jax.Array


def bisect_certified_belief(
    kernel: Kernel,
    rows: jax.Array,
    coef: jax.Array,
    b: jax.Array,
    x: UncertainVariable,
    side: jax.Array,
    shift_tails: bool = False,
) -> Float[Array, "m"]:
    """Return a lower bound in [½, 1) on each row's belief that side·score is positive.

    With ``shift_tails`` the bound is higher, but each model gets its own boxes, so the least of
    several models' bounds no longer bounds their joint belief.
    """

    def certify_row(expansion: Expansion, row: UncertainVariable, side: jax.Array) -> jax.Array:
        solver = TailShifting(_TAIL_ROUNDS if shift_tails else 1)
        tails = iterate(solver, _TailProblem(expansion, row, side))
        boxes = functools.partial(_compute_box, row, tails.best_share)
        level = certify_level(expansion, side, boxes, tails.best_level)
        # The quantiles are rounded, so the boxes are nested only to within a few rounding errors.
        return jnp.maximum(level - 2 * jnp.finfo(level.dtype).eps, 0.5)

    return _map_rows(
        certify_row, Expansion.from_rows(check_box_kernel(kernel), rows, coef, b), x, side
    )


def search_belief_upper_bound(
    kernel: Kernel,
    rows: jax.Array,
    coef: jax.Array,
    b: jax.Array,
    x: UncertainVariable,
    side: jax.Array,
) -> Float[Array, "m"]:
    """Return an upper bound in (½, 1] on the same belief. It is 1 where no flip is found."""

    def search_row(expansion: Expansion, row: UncertainVariable, side: jax.Array) -> jax.Array:
        def compute_inner_box(level: jax.Array) -> jax.Array:
            return jnp.concatenate([row.inverse(1 - level), row.inverse(level)])

        centre = jnp.zeros_like(expansion.scale)
        return search_flip(
            expansion, side, compute_inner_box, centre, corner_count=32, max_steps=8
        ).level

    return _map_rows(
        search_row, Expansion.from_rows(check_box_kernel(kernel), rows, coef, b), x, side
    )


def _map_rows(
    function: Callable[[Expansion, UncertainVariable, jax.Array], jax.Array],
    expansion: Expansion,
    x: UncertainVariable,
    side: jax.Array,
) -> jax.Array:
    """A CPU takes one row at a time, so that no row waits for a harder one."""
    x, side = replicate((x, side))
    is_sequential = get_placement().is_cpu or jax.export.is_symbolic_dim(side.shape[0])
    return jax.lax.map(
        lambda index: function(expansion, x[index[None]], side[index]),
        jnp.arange(side.shape[0]),
        batch_size=None
        if is_sequential
        else _ACCELERATOR_BATCH_ENTRIES // expansion.rows[0].size + 1,
    )


def _compute_box(row: UncertainVariable, upper_share: jax.Array, level: jax.Array) -> jax.Array:
    """Return the corners of a box of belief ``level``, rounded outwards."""
    limits = jnp.finfo(level.dtype)
    # Both tails stay positive, and the difference of two numbers in [½, 1] is exact.
    u = jnp.clip(1 - upper_share * (1 - level), level + limits.epsneg, 1 - limits.epsneg)[None]
    low, high = row.inverse(u - level), row.inverse(u)
    error = limits.eps * (abs(low) + abs(high))
    return jnp.concatenate([low - error, high + error])


class TailShifting(IterativeSolver[_TailProblem, _TailSearch]):
    """Start from equal tails, and then average the shifts towards earlier rounds' flips."""

    max_rounds: int

    def init(self, problem: _TailProblem) -> _TailSearch:
        equal_share = jnp.full_like(problem.expansion.scale, 0.5)
        half = jnp.full_like(problem.side, 0.5)
        at_centre = Flip(half, jnp.zeros_like(equal_share))
        return _TailSearch(jnp.int32(0), equal_share, at_centre, equal_share, half)

    def step(self, problem: _TailProblem, state: _TailSearch) -> _TailSearch:
        expansion, row, side = problem
        boxes = functools.partial(_compute_box, row, state.upper_share)
        flip = search_flip(expansion, side, boxes, state.flip.position, corner_count=8, max_steps=4)
        level = flip.level_below
        best = tree_where(
            level > state.best_level,
            (state.upper_share, level),
            (state.best_share, state.best_level),
        )

        def compute_square_radius(upper_share: jax.Array) -> jax.Array:
            low, high = _compute_box(row, upper_share, level)
            return ((high - low) / 2 * expansion.scale) ** 2

        # A thin tail of an unbounded variable makes the box long, and then hard to certify.
        growth = compute_square_radius(0.5 + _MAX_SHIFT * flip.position)
        growth -= compute_square_radius(jnp.full_like(expansion.scale, 0.5))
        shift = _MAX_SHIFT - (_MAX_SHIFT - _MIN_SHIFT) * jnp.clip(growth / _MAX_GROWTH, 0, 1)
        rounds = state.rounds + 1
        change = (0.5 + shift * flip.position - state.upper_share) / rounds.astype(side.dtype)
        return _TailSearch(rounds, state.upper_share + change, flip, *best)

    def terminate(self, problem: _TailProblem, state: _TailSearch) -> jax.Array:
        return (state.rounds >= self.max_rounds) | ~(state.flip.level < 1)
