"""One outer iteration: solve a working set roughly, then update every row's score."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..._core.arrays import AnyArray, safe_divide, tree_where
from ..._core.batching import reduce_any_over_batch
from ..._core.sharding import replicate
from ..._kernels.gram import DenseGramOperator, GramOperator, multiply
from .admm import PENALTY_CYCLE
from .block import Block, BlockSolver, Request
from .dual import Costs
from .optimality import (
    compute_optimality_residuals,
    estimate_rounding_tolerance,
    estimate_score_noise,
)
from .smo import SMO
from .working_set import select_working_set, update_average_score

# A small gap alone lets a few scores be far off, so no pair may violate by more than this × tol.
_VIOLATION_PER_TOL = 20
# A fit is slow after this many times the steps that it may spend on the strict tolerance.
_SLOW_FACTOR = 5


class DualOptions(eqx.Module):
    """The solver pursues a relative gap of ``strict_tol`` for ``strict_steps``, then ``tol``.

    A fit that rounding stops short of ``tol`` counts as converged if no pair violates optimality by
    more than ``max_rounding_violation``.
    """

    tol: AnyArray
    strict_tol: AnyArray
    strict_steps: jax.Array | np.int32
    max_steps: jax.Array | np.int32
    max_rounding_violation: AnyArray
    use_pallas: bool = eqx.field(static=True)


class DualState(NamedTuple):
    coef: jax.Array
    f: jax.Array
    average_score: jax.Array
    steps: jax.Array
    iteration: jax.Array
    gap: jax.Array
    best_gap: jax.Array
    best_iteration: jax.Array
    is_ill_conditioned: jax.Array
    is_finished: jax.Array


def init_state(
    gram: GramOperator, costs: Costs, init: jax.Array | None, valid: jax.Array
) -> DualState:
    """Start at 0, or at a feasible point near ``init`` if that is better."""
    coef = f = jnp.zeros_like(costs.p)
    if init is not None:
        coef = jnp.clip(jnp.nan_to_num(init.astype(f.dtype)), -costs.q, costs.p)
        up, down = jnp.maximum(coef, 0).sum(), jnp.maximum(-coef, 0).sum()
        # An imbalance that is only rounding must not push rows off their bounds.
        shrunk = coef * safe_divide(jnp.minimum(up, down), jnp.where(coef > 0, up, down))
        coef = jnp.where(abs(up - down) <= 8 * jnp.finfo(f.dtype).eps * up, coef, shrunk)
        f = multiply(gram, coef)
        # A start that is worse than 0 can be far larger than the answer, and lose it in rounding.
        coef, f = tree_where(costs.bound(coef, f) > 0, (coef, f), (0, 0))
    zero, gap = jnp.int32(0), jnp.full((), jnp.inf, f.dtype)
    return DualState(coef, f, f, zero, zero, gap, gap, zero, jnp.array(False), ~valid)


def run_outer_iteration(
    solver: BlockSolver,
    gram: GramOperator,
    diagonal: jax.Array,
    costs: Costs,
    options: DualOptions,
    state: DualState,
) -> DualState:
    coef, f, average = state.coef, state.f, state.average_score
    above, below = costs.slopes(coef, f)
    score = f - (below.max() + above.min()) / 2
    request = Request(
        (below.max() - above.min()) / 10,
        # A batch can hold fits that have finished.
        jnp.where(state.is_finished, 0, options.max_steps - state.steps),
        state.iteration,
        state.is_ill_conditioned,
    )
    if len(coef) <= solver.block_size:
        matrix = gram.compute_matrix()
        updated, steps = solver.solve(replicate(Block(matrix, costs, coef, score)), request)
        coef, f = updated, f + DenseGramOperator(matrix).matvec(updated - coef)
    else:
        centred = f + costs.offset(coef, f)
        average = update_average_score(average, centred, state.iteration)
        size = solver.block_size
        index = select_working_set(costs, coef, centred, average, state.iteration, size)
        vectors = jax.tree.map(lambda values: values[index], (costs, coef, score))
        matrix = gram.compute_submatrix(index)
        if solver.over_relaxation != 1:
            is_relaxed = (costs.is_free(coef).sum() > size) & ~state.is_ill_conditioned
            matrix *= jnp.where(is_relaxed, 1 / solver.over_relaxation, 1).astype(matrix.dtype)
        block = replicate(Block(matrix, *vectors))
        updated, steps = solver.solve(block, request)
        coef, f = coef.at[index].set(updated), f + multiply(gram, updated - block.coef, index)

    steps += state.steps
    tol = jnp.where(steps < options.strict_steps, options.strict_tol, options.tol)
    # `certify_state` allows for this noise, which must not make ``tol`` unreachable here.
    noise = jnp.minimum(estimate_score_noise(coef, diagonal), tol / 32)
    gap, violation, _ = compute_optimality_residuals(costs, coef, f, tol, noise)
    is_converged = (gap <= tol) & (violation <= _VIOLATION_PER_TOL * tol)
    is_at_rounding = ~(violation > estimate_rounding_tolerance(costs, coef, f, abs(diagonal)))
    # The rounding of the kernel's own values can keep a fit above that estimate for good.
    best_gap, best_iteration = tree_where(
        gap < 0.9 * state.best_gap, (gap, state.iteration), (state.best_gap, state.best_iteration)
    )
    is_slow = steps // _SLOW_FACTOR >= options.strict_steps
    max_free_count = 2 * max(solver.block_size, SMO.block_size)
    is_ill_conditioned = is_slow & (costs.is_free(coef).sum() <= max_free_count)
    # ADMM starts with a full allowance of iterations.
    is_new = is_ill_conditioned & ~state.is_ill_conditioned
    best_iteration = jnp.where(is_new, state.iteration, best_iteration)
    max_stall = max(6 * PENALTY_CYCLE, len(coef) // 32)
    stall = state.iteration - best_iteration
    is_stagnant = (is_slow & (stall >= max_stall)) | (is_at_rounding & (stall >= 2))
    return DualState(
        coef,
        f,
        average,
        steps,
        state.iteration + 1,
        gap,
        best_gap,
        best_iteration,
        is_ill_conditioned | state.is_ill_conditioned,
        is_converged | is_stagnant | (steps >= options.max_steps),
    )


def certify_state(
    gram: GramOperator, costs: Costs, options: DualOptions, state: DualState
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return f, the model's margin scale, and whether it is optimal to the dtype's precision."""
    coef, f = state.coef, state.f
    eps = jnp.finfo(f.dtype).eps
    # Scores were updated by increments. Where their rounding could matter, recompute them.
    noise = estimate_score_noise(coef, gram.compute_diagonal())
    is_noisy = noise > 10 * options.tol
    f = jax.lax.cond(
        reduce_any_over_batch(is_noisy),
        lambda: jnp.where(is_noisy, multiply(gram, coef), f),
        lambda: f,
    )
    gap, violation, margin_scale = compute_optimality_residuals(costs, coef, f, options.tol, noise)
    # At a large C, scores that are right to their rounding can still leave a large gap.
    resolution = 64 * noise + jnp.minimum(eps**0.6 * (1 + noise / eps), 1e-3)
    is_resolved = jnp.maximum(violation, noise) <= jnp.minimum(
        resolution, options.max_rounding_violation
    )
    is_gap_resolved = gap <= options.tol + 3 * eps**0.5
    is_at_limit = (state.steps < options.max_steps) & (is_resolved | is_gap_resolved)
    return f, margin_scale, (gap <= options.tol) | is_at_limit
