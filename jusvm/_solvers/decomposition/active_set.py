"""Newton steps on the free rows, for kernels so ill conditioned that pair steps zigzag."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from ..._core.arrays import matmul, safe_divide
from ..._core.indexing import get_masked_indices
from ..._core.iterate import IterativeSolver, iterate
from .block import Block

# From 128 rows, OpenBLAS factorises in threads, which is far slower when the cores are busy.
ACTIVE_SET_SIZE = 124


class _ActiveSetState(NamedTuple):
    coef: jax.Array
    slope: jax.Array
    free_mask: jax.Array
    was_blocked: jax.Array
    pivot_count: jax.Array


class _ActiveSetProblem(NamedTuple):
    matrix: jax.Array
    regularised: jax.Array
    lower: jax.Array
    upper: jax.Array
    start: _ActiveSetState


class ActiveSetNewton(IterativeSolver[_ActiveSetProblem, _ActiveSetState]):
    """Each pivot is a Newton step, and fixes the coefficients that reach a bound or breakpoint."""

    max_pivots: int = 48

    def init(self, problem: _ActiveSetProblem) -> _ActiveSetState:
        return problem.start

    def step(self, problem: _ActiveSetProblem, state: _ActiveSetState) -> _ActiveSetState:
        (matrix, regularised, lower, upper, _), (coef, slope, free_mask, _, _) = problem, state
        size, dtype = len(coef), coef.dtype

        def subtract_mean(values: jax.Array) -> jax.Array:
            values = jnp.where(free_mask, values, 0)
            return jnp.where(free_mask, values - values.sum() / free_mask.sum(dtype=dtype), 0)

        identity = jnp.eye(size, dtype=dtype)
        system = jnp.where(free_mask[:, None] & free_mask[None], regularised, identity)
        factor = jax.lax.linalg.cholesky(system, symmetrize_input=False)
        rhs = jnp.stack([-subtract_mean(slope), free_mask.astype(dtype)], axis=1)
        unconstrained, by_offset = cho_solve((factor, True), rhs).T
        direction = unconstrained - by_offset * unconstrained.sum() / by_offset.sum()
        # An indefinite kernel has no factor, and is left to the pair steps.
        direction = jnp.nan_to_num(subtract_mean(direction))
        slope_change, bound = matmul(matrix, direction), jnp.where(direction > 0, upper, lower)
        max_lengths = safe_divide(bound - coef, direction, jnp.inf)
        descent = -matmul(subtract_mean(slope), direction)
        curvature = jnp.maximum(matmul(direction, slope_change), 0)
        length = jnp.where(descent > 0, safe_divide(descent, curvature, jnp.inf), 0)
        length = jnp.minimum(length, max_lengths.min())
        blocked_mask = max_lengths <= length
        return _ActiveSetState(
            jnp.where(blocked_mask, bound, jnp.clip(coef + length * direction, lower, upper)),
            slope + length * slope_change,
            free_mask & ~blocked_mask,
            blocked_mask.any(),
            state.pivot_count + 1,
        )

    def terminate(self, problem: _ActiveSetProblem, state: _ActiveSetState) -> jax.Array:
        return ~state.was_blocked | (state.pivot_count >= self.max_pivots)


def solve_active_set_newton(block: Block, iteration: jax.Array, is_enabled: jax.Array) -> jax.Array:
    """Minimise over some of a block's free coefficients."""
    dtype, row_count = block.score.dtype, len(block.coef)
    eps, size = jnp.finfo(dtype).eps, min(ACTIVE_SET_SIZE, row_count)
    shift = (iteration % row_count) * size
    index, valid_mask = get_masked_indices(
        jnp.roll(block.costs.is_free(block.coef) & is_enabled, -shift), size
    )
    index = (index + shift) % row_count
    matrix, start = block.matrix[index[:, None], index[None]], block.coef[index]
    p, q, breakpoint_coef = (values[index] for values in block.costs)
    lower, upper = (
        jnp.where(start > breakpoint_coef, breakpoint_coef, -q),
        jnp.where(start < breakpoint_coef, breakpoint_coef, p),
    )
    # Under Σ = 0 a constant added to K changes nothing, but it keeps that direction regular.
    diagonal = abs(jnp.diagonal(matrix))
    regularised = matrix + diagonal.mean() + jnp.diag(8 * size * eps * (diagonal + diagonal.mean()))

    slope = block.score[index] + jnp.where(start > breakpoint_coef, 1, -1)
    state = _ActiveSetState(start, slope, valid_mask, valid_mask.sum() > 1, jnp.int32(0))
    state = iterate(ActiveSetNewton(), _ActiveSetProblem(matrix, regularised, lower, upper, state))
    return block.coef.at[jnp.where(valid_mask, index, row_count)].set(state.coef, mode="drop")
