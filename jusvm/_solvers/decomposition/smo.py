"""Sequential minimal optimisation on one block, with the pair rule of Fan, Chen and Lin."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from ..._core.arrays import Operand
from ..._core.batching import reduce_any_over_batch
from ..._core.iterate import IterativeSolver, iterate
from ..._core.placement import get_placement
from .active_set import ACTIVE_SET_SIZE, solve_active_set_newton
from .block import Block, BlockSolver, Request
from .dual import Costs


class BlockAccess(NamedTuple):
    """A block's constants, with the reads and reductions that suit the memory that holds them."""

    costs: Costs
    diagonal: jax.Array
    read_row: Callable[[jax.Array], jax.Array]
    read_entry: Callable[[jax.Array, jax.Array], jax.Array]
    reduce_max: Callable[[jax.Array], jax.Array] = jnp.max


class PairProblem(NamedTuple):
    access: BlockAccess
    coef: jax.Array
    score: jax.Array
    target_tol: jax.Array
    max_steps: jax.Array


class SMOState(NamedTuple):
    coef: jax.Array
    score: jax.Array
    is_violated: jax.Array
    steps: jax.Array


class SMO(BlockSolver):
    """Pair steps, followed by Newton's method on the free rows where they do not suffice."""

    block_size: int = eqx.field(static=True, default=1024)
    max_inner_steps: int = eqx.field(static=True, default=2048)
    accelerator_steps_per_test: int = eqx.field(static=True, default=32)

    def solve(self, block: Block, request: Request) -> tuple[jax.Array, jax.Array]:
        max_steps = jnp.minimum(request.max_steps, self.max_inner_steps)
        coef, steps = self.take_steps(block, request.target_tol, max_steps)
        is_stalled = steps >= self.max_inner_steps
        if not get_placement().is_cpu:
            # The pivots take hundreds of launches, and gain little if they leave most free rows.
            is_stalled &= block.costs.is_free(coef).sum() <= 2 * ACTIVE_SET_SIZE
        coef = jax.lax.cond(
            reduce_any_over_batch(is_stalled),
            lambda: solve_active_set_newton(block.move_to(coef), request.iteration, is_stalled),
            lambda: coef,
        )
        return coef, steps

    def take_steps(
        self, block: Block, target_tol: jax.Array, max_steps: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the coefficients after at most ``max_steps`` pair steps, and the steps taken."""
        is_cpu = get_placement().is_cpu
        access = BlockAccess(
            block.costs,
            jnp.diagonal(block.matrix),
            functools.partial(_read_entry, block.matrix),
            _read_entry,
            _reduce_max_in_registers if is_cpu else jnp.max,
        )
        problem = PairProblem(access, block.coef, block.score, target_tol, max_steps)
        state = iterate(PairSteps(1 if is_cpu else self.accelerator_steps_per_test), problem)
        return state.coef, state.steps


class PairSteps(IterativeSolver[PairProblem, SMOState]):
    """Pair steps, until no pair violates optimality by more than ``target_tol``."""

    steps_per_test: int = 1

    def init(self, problem: PairProblem) -> SMOState:
        return SMOState(problem.coef, problem.score, jnp.int32(1), jnp.int32(0))

    def step(self, problem: PairProblem, state: SMOState) -> SMOState:
        def take_step_within_limit(_: int, state: SMOState) -> SMOState:
            return take_smo_step(problem, state, state.steps < problem.max_steps)

        if self.steps_per_test == 1:
            return take_smo_step(problem, state)
        return jax.lax.fori_loop(0, self.steps_per_test, take_step_within_limit, state, unroll=4)

    def terminate(self, problem: PairProblem, state: SMOState) -> jax.Array:
        return (state.is_violated == 0) | (state.steps >= problem.max_steps)


def take_smo_step(problem: PairProblem, state: SMOState, is_enabled: Operand = True) -> SMOState:
    """Raise the most violating coefficient, and lower the partner that gains most."""
    costs, diagonal, read_row, read_entry, reduce_max = problem.access
    coef, score = state.coef, state.score
    position = jax.lax.iota(jnp.int32, len(coef))
    index_bits = (1 << (len(coef) - 1).bit_length()) - 1

    def find_argmax(values: jax.Array) -> jax.Array:
        # With the position in the lowest bits, one reduction gives an argmax that is right to
        # four digits. It is also the only argmax that Pallas has on every backend.
        return reduce_max(_to_ordered_bits(values) & ~index_bits | position) & index_bits

    above, below = costs.slopes(coef, score)
    i = find_argmax(-above)
    row_i = read_row(i)
    descent = jnp.maximum(below - read_entry(above, i), 0)
    # Where the kernel is singular or indefinite along a pair, the step runs to the next bound.
    diagonal_i = read_entry(diagonal, i)
    curvature = jnp.maximum(diagonal_i + diagonal - 2 * row_i, 1e-12 * abs(diagonal_i) + 1e-20)
    j = find_argmax(descent**2 / curvature)
    row_j = read_row(j)

    old_i, old_j = read_entry(coef, i), read_entry(coef, j)
    upper = read_entry(jnp.where(coef < costs.breakpoint_coef, costs.breakpoint_coef, costs.p), i)
    lower = read_entry(jnp.where(coef > costs.breakpoint_coef, costs.breakpoint_coef, -costs.q), j)
    length = read_entry(descent / curvature, j)
    length = length if is_enabled is True else jnp.where(is_enabled, length, 0)
    length = jnp.minimum(length, jnp.minimum(upper - old_i, old_j - lower))
    new_i = jnp.where(length >= upper - old_i, upper, jnp.minimum(old_i + length, upper))
    new_j = jnp.where(length >= old_j - lower, lower, jnp.maximum(old_j - length, lower))
    return SMOState(
        jnp.where(position == i, new_i, jnp.where(position == j, new_j, coef)),
        score + (new_i - old_i) * row_i + (new_j - old_j) * row_j,
        reduce_max((descent > problem.target_tol).astype(jnp.int32)),
        state.steps + is_enabled,
    )


def _to_ordered_bits(values: jax.Array) -> jax.Array:
    """Return integers in the order of these floats."""
    bits = jax.lax.bitcast_convert_type(values.astype(jnp.float32), jnp.int32)
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def _read_entry(values: jax.Array, index: jax.Array) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(values, index, keepdims=False, allow_negative_indices=False)


def _reduce_max_in_registers(values: jax.Array) -> jax.Array:
    # XLA's CPU reductions are scalar loops, but its elementwise maxima use vector registers.
    starts = [min(start, max(len(values) - 32, 0)) for start in range(0, len(values), 32)]
    return functools.reduce(jnp.maximum, (values[s : s + 32] for s in starts)).max()
