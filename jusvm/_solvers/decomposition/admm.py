"""ADMM on one block: one inverse, then matrix products that move every coefficient at once.

It splits the dual into its quadratic part under the sum constraint, and its separable part with
the bounds. In Douglas–Rachford form the state is one vector, whose proximal point is the iterate.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve

from ..._core.arrays import safe_divide, tree_where
from ..._core.batching import reduce_any_over_batch
from ..._core.iterate import IterativeSolver, iterate
from ..._core.placement import get_placement
from .block import Block, BlockSolver, Request
from .dual import Costs
from .smo import SMO

PENALTY_CYCLE = 6
_SHIFT_GRID_SIZE = 65


class _Candidate(NamedTuple):
    """A feasible point, with its objective less the start's and its largest pair violation."""

    coef: jax.Array
    score: jax.Array
    objective_change: jax.Array
    violation: jax.Array


class _ADMMState(NamedTuple):
    point: jax.Array
    best: _Candidate
    steps: jax.Array


class _ADMMProblem(NamedTuple):
    block: Block
    request: Request
    penalty: jax.Array
    step_size: jax.Array
    inverse: jax.Array


class ADMM(BlockSolver, IterativeSolver[_ADMMProblem, _ADMMState]):
    """ADMM that keeps its best feasible iterate, and hands a stalled block to ``fallback``."""

    block_size: int = eqx.field(static=True, default=2048)
    max_inner_steps: int = eqx.field(static=True, default=256)
    steps_per_test: int = eqx.field(static=True, default=64)
    relaxation: float = eqx.field(static=True, default=1.7)
    penalty_scale: float = eqx.field(static=True, default=0.5)
    free_penalty_factor: float = eqx.field(static=True, default=0.2)
    fixed_penalty_factor: float = eqx.field(static=True, default=5.0)
    # A block has stalled if it ends this many times above its target.
    stall_factor: float = eqx.field(static=True, default=5.0)
    fallback: SMO = SMO(max_inner_steps=256)

    def solve(self, block: Block, request: Request) -> tuple[jax.Array, jax.Array]:
        _, best, steps = self._run_admm_loop(block, request)
        is_stalled = best.violation > self.stall_factor * request.target_tol
        remaining = request._replace(max_steps=jnp.where(is_stalled, request.max_steps - steps, 0))
        coef, fallback_steps = jax.lax.cond(
            reduce_any_over_batch(is_stalled),
            lambda: self.fallback.solve(
                block._replace(coef=best.coef, score=best.score), remaining
            ),
            lambda: (best.coef, jnp.int32(0)),
        )
        return coef, steps + fallback_steps

    def init(self, problem: _ADMMProblem) -> _ADMMState:
        block = problem.block
        above, below = block.costs.slopes(block.coef, block.score)
        # The multiplier that comes closest to making the start stationary.
        point = block.coef + (jnp.clip(0, below, above) - block.score) * problem.step_size
        zero = jnp.zeros((), point.dtype)
        best = _Candidate(block.coef, block.score, zero, below.max() - above.min())
        return _ADMMState(point, best, jnp.int32(0))

    def step(self, problem: _ADMMProblem, state: _ADMMState) -> _ADMMState:
        block, _, penalty, step_size, inverse = problem

        def take_step(_: int, point: jax.Array) -> jax.Array:
            coef = _apply_prox(block.costs, point, step_size)
            rhs = penalty * ((coef - block.coef) + (coef - point)) - block.score
            return point + self.relaxation * ((block.coef - coef) + (inverse * rhs[None]).sum(1))

        unroll = 1 if get_placement().is_cpu else 16
        point = jax.lax.fori_loop(0, self.steps_per_test, take_step, state.point, unroll=unroll)
        trial = _evaluate_candidate(block, _project(block, point, step_size))
        # A factorisation that fails, as on an indefinite kernel, gives NaN and is rejected.
        best = tree_where(trial.objective_change < state.best.objective_change, trial, state.best)
        return _ADMMState(point, best, state.steps + self.steps_per_test)

    def terminate(self, problem: _ADMMProblem, state: _ADMMState) -> jax.Array:
        max_steps = jnp.minimum(self.max_inner_steps, problem.request.max_steps)
        has_steps = state.steps + self.steps_per_test <= max_steps
        return ~(has_steps & (state.best.violation > problem.request.target_tol))

    def _run_admm_loop(self, block: Block, request: Request) -> _ADMMState:
        above, below = block.costs.slopes(block.coef, block.score)
        penalty = self._choose_penalty(block, request, is_optimal=(above > 0) & (below < 0))
        inverse = _invert_on_zero_sum(block, penalty)
        return iterate(self, _ADMMProblem(block, request, penalty, 1 / penalty, inverse))

    def _choose_penalty(self, block: Block, request: Request, is_optimal: jax.Array) -> jax.Array:
        """Return each row's ρ: low where it should move freely, and high where it should stay."""
        costs, coef = block.costs, block.coef
        diagonal = abs(jnp.diagonal(block.matrix))
        row_mask = costs.p + costs.q > 0
        scale = jnp.where(row_mask, diagonal, 0).sum() / row_mask.sum(dtype=coef.dtype)
        # The coefficients can stay far below C, and a penalty of 1/C then diverges in float32.
        size = safe_divide(abs(coef).sum(), (coef != 0).sum(dtype=coef.dtype)) * scale
        size = jnp.maximum(size, jnp.minimum((costs.p + costs.q).max() * scale, 1))
        # A penalty damps the eigenvalues of K near it, so a wide spectrum needs a cycle of them.
        exponent = jnp.where(request.is_ill_conditioned, request.iteration % PENALTY_CYCLE, 0)
        decay = 0.1 ** exponent.astype(coef.dtype)
        factor = jnp.where(is_optimal, self.fixed_penalty_factor, 1) * jnp.sqrt(decay)
        factor = jnp.where(costs.is_free(coef), self.free_penalty_factor * decay, factor)
        return factor * self.penalty_scale * (diagonal + scale) / 2 * jax.lax.rsqrt(size)


class ConditionalADMM(ADMM):
    """``fallback`` on every block, after ADMM only once the fit has proved ill conditioned."""

    def solve(self, block: Block, request: Request) -> tuple[jax.Array, jax.Array]:
        def run_admm() -> tuple[jax.Array, jax.Array, jax.Array]:
            max_steps = jnp.where(request.is_ill_conditioned, request.max_steps, 0)
            _, best, steps = self._run_admm_loop(block, request._replace(max_steps=max_steps))
            return best.coef, best.score, steps

        coef, score, steps = jax.lax.cond(
            reduce_any_over_batch(request.is_ill_conditioned),
            run_admm,
            lambda: (block.coef, block.score, jnp.int32(0)),
        )
        remaining = request._replace(max_steps=request.max_steps - steps)
        coef, fallback_steps = self.fallback.solve(
            block._replace(coef=coef, score=score), remaining
        )
        return coef, steps + fallback_steps


def _invert_on_zero_sum(block: Block, penalty: jax.Array) -> jax.Array:
    """Return the matrix that maps r to the d with (K + ρ)d + λ = r and Σd = 0.

    A row without cost cannot move, so it is decoupled from the others.
    """
    row_mask = block.costs.p + block.costs.q > 0
    system = jnp.where(row_mask[:, None] & row_mask[None], block.matrix, 0) + jnp.diag(penalty)
    factor = jax.lax.linalg.cholesky(system, symmetrize_input=False)
    inverse = cho_solve((factor, True), jnp.diag(row_mask.astype(penalty.dtype)))
    row_sums = inverse.sum(1)
    return inverse - jnp.outer(row_sums, row_sums / row_sums.sum())


def _apply_prox(costs: Costs, point: jax.Array, step_size: jax.Array) -> jax.Array:
    """Shrink towards the breakpoint and clip to the bounds. Either is returned exactly."""
    shrunk = jnp.clip(costs.breakpoint_coef, point - step_size, point + step_size)
    return jnp.clip(shrunk, -costs.q, costs.p)


def _project(block: Block, point: jax.Array, step_size: jax.Array) -> jax.Array:
    """Return the proximal point at the multiplier for which the coefficients keep their sum."""

    def apply_shift(shift: jax.Array) -> jax.Array:
        return _apply_prox(block.costs, point - shift * step_size, step_size)

    def compute_excess(coef: jax.Array) -> jax.Array:
        return (coef - block.coef).sum()

    # The sum falls with the shift, whose root tends to 0. So the first grid is finest there.
    grid = np.linspace(0, 1, _SHIFT_GRID_SIZE, dtype=point.dtype)
    radius = (abs(point - block.coef) / step_size).max() + 2
    shifts = radius * np.sinh(24 * grid - 12) / float(np.sinh(12))
    for _ in range(3):
        excess = jax.vmap(lambda shift: compute_excess(apply_shift(shift)))(shifts)
        index = jnp.clip((excess > 0).sum(), 1, _SHIFT_GRID_SIZE - 1)
        low, high = shifts[index - 1], shifts[index]
        shifts = (1 - grid) * low + grid * high
    # Between the bracket's ends the sum is met exactly, and a row at a bound in both stays on it.
    upper, lower = apply_shift(low), apply_shift(high)
    fraction = jnp.clip(safe_divide(compute_excess(upper), (upper - lower).sum()), 0, 1)
    return jnp.clip(upper + fraction * (lower - upper), lower, upper)


def _evaluate_candidate(block: Block, coef: jax.Array) -> _Candidate:
    score, breakpoint_coef = block.move_to(coef).score, block.costs.breakpoint_coef
    # The objectives are subtracted row by row, since their totals would cancel.
    above = jnp.maximum(coef, breakpoint_coef) - jnp.maximum(block.coef, breakpoint_coef)
    below = jnp.minimum(coef, breakpoint_coef) - jnp.minimum(block.coef, breakpoint_coef)
    mean_score = (block.score + score) / 2
    changes = jnp.where(coef == block.coef, 0, above * (mean_score + 1) + below * (mean_score - 1))
    return _Candidate(coef, score, changes.sum(), block.costs.compute_violation(coef, score))
