"""How the optimum of a kernel SVM moves with its problem.

Free rows stay on their margins, and every other coefficient follows its bound or breakpoint.
With no free row, b stays midway between the rows that limit it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..._core.arrays import matmul
from ..._core.implicit import stop_gradient_tree
from ..._kernels.sums import compute_kernel_sum
from .dual import compute_slacks
from .linear_system import solve_coupled
from .problem import FuzzyProblem


class DualOptimum(NamedTuple):
    coef: jax.Array
    b: jax.Array
    score: jax.Array
    objective: jax.Array


def compute_dual_tangent(
    optimum: DualOptimum, problem: FuzzyProblem, vary: Callable[..., Any]
) -> DualOptimum:
    coef, b, score, _ = optimum
    costs = stop_gradient_tree(problem).costs()
    free, support = costs.is_free(coef), coef != 0
    # For a crisp label the breakpoint is also a bound. The row's score tells which is active.
    at_breakpoint = coef == costs.breakpoint_coef
    at_top = (coef == costs.p) & (~at_breakpoint | (score < -1))
    at_bottom = (coef == -costs.q) & (~at_breakpoint | (score > 1))
    dp, dq = vary(lambda problem: (problem.p, problem.q))
    bound_change = jnp.where(at_top | at_bottom | free, 0, dp - dq) + at_top * dp - at_bottom * dq

    def compute_f_tangent(rhs: jax.Array | None, term_mask: jax.Array) -> jax.Array:
        """The change in Kγ with γ held."""
        return vary(lambda varied: varied.compute_masked_sum(coef, rhs, term_mask))

    above, below = costs.slopes(coef, score - b)
    limits = jnp.stack([jnp.argmin(above), jnp.argmax(below)])
    constrained_mask = jnp.where(free.any(), free, jnp.zeros_like(free).at[limits].set(True))
    score_change = compute_f_tangent(constrained_mask, support) + problem.compute_masked_sum(
        bound_change, constrained_mask, None
    )
    rhs = jnp.where(free, -score_change, 0), -bound_change.sum()
    shift, db = solve_coupled(problem.kernel, jnp.asarray(problem.x), free.astype(coef.dtype), rhs)
    db = jnp.where(free.any(), db, -score_change[limits].mean())
    change = bound_change + jnp.where(free, shift, 0)

    # The envelope theorem gives the objective's change without that solve.
    xi, eta = compute_slacks(score)
    by_costs = matmul(dp, xi) + matmul(dq, eta)
    objective = by_costs - matmul(coef, compute_f_tangent(support, support)) / 2
    scores = compute_f_tangent(None, support) + problem.compute_masked_sum(change, None, None)
    return DualOptimum(change, db, scores + db, objective)


def evaluate_coefficients(problem: FuzzyProblem, coef: jax.Array, b: jax.Array) -> DualOptimum:
    """Evaluate any coefficients and offset."""
    f = compute_kernel_sum(problem.kernel, problem.x, problem.x, coef)
    return make_dual_optimum(problem, coef, b, f)


def make_dual_optimum(
    problem: FuzzyProblem, coef: jax.Array, b: jax.Array, f: jax.Array
) -> DualOptimum:
    half_norm = jnp.where(coef != 0, coef * f, 0).sum() / 2
    return DualOptimum(coef, b, f + b, half_norm + problem.costs().loss(f + b))
