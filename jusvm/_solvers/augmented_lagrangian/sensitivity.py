"""How the minimiser of  smooth(θ) + Σ cost·shortfall(θ)₊  moves with its problem.

Rows on the margin stay on it, the others keep their side, and weights pinned at 0 stay there.
Where the rows on the margin ask for more than θ can give, they are met by least squares.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..._core.arrays import matmul
from ..._core.implicit import solve_symmetric, stop_gradient_tree
from ..._core.iterate import IterativeSolver, iterate
from .newton import factorize_newton_system
from .program import apply_hessian, get_diagonal

# The changes in θ and in the multipliers.
type _Change = tuple[jax.Array, jax.Array]


class ObjectiveTerms(NamedTuple):
    smooth: jax.Array
    shortfall: jax.Array
    cost: jax.Array


class LinearOptimum(NamedTuple):
    """A minimiser, its multipliers in [0, cost], and its objective."""

    theta: jax.Array
    multipliers: jax.Array
    objective: jax.Array


class _RefinementProblem(NamedTuple):
    correct: Callable[[_Change], _Change]
    rhs: _Change


class _RefinementState(NamedTuple):
    change: _Change
    converged: jax.Array
    steps: jax.Array


class IterativeRefinement(IterativeSolver[_RefinementProblem, _RefinementState]):
    """Add the correction that an approximate inverse gives, until θ's is negligible."""

    max_steps: int = 16

    def init(self, problem: _RefinementProblem) -> _RefinementState:
        zero = jax.tree.map(jnp.zeros_like, problem.rhs)
        return _RefinementState(zero, jnp.array(False), jnp.int32(0))

    def step(self, problem: _RefinementProblem, state: _RefinementState) -> _RefinementState:
        step, _ = correction = problem.correct(state.change)
        change = jax.tree.map(jnp.add, state.change, correction)
        is_small = abs(step).max() <= jnp.finfo(step.dtype).eps ** 0.6 * abs(change[0]).max()
        return _RefinementState(change, is_small & (state.steps > 0), state.steps + 1)

    def terminate(self, problem: _RefinementProblem, state: _RefinementState) -> jax.Array:
        return state.converged | (state.steps >= self.max_steps)


def is_on_margin(multipliers: jax.Array, terms: ObjectiveTerms) -> jax.Array:
    """Return which multipliers are further from their bounds than their rows from the margin."""
    room = jnp.minimum(multipliers, terms.cost - multipliers)
    return room > 0.1 * abs(terms.shortfall) * jnp.minimum(terms.cost, multipliers.max())


def compute_linear_tangent(
    terms: Callable[[Any, jax.Array], ObjectiveTerms],
    optimum: LinearOptimum,
    problem: Any,
    vary: Callable[..., Any],
    free_mask: jax.Array,
    jacobian: jax.Array,
    hessian: jax.Array,
    is_convex: bool,
) -> LinearOptimum:
    """Differentiate the optimality conditions. Only variables in ``free_mask`` may change.

    ``jacobian`` is that of the shortfalls, and ``hessian`` the Lagrangian's, or its diagonal.
    """
    theta, multipliers, _ = optimum
    terms_at_solution = stop_gradient_tree(terms(problem, theta))
    margin_mask = is_on_margin(stop_gradient_tree(multipliers), terms_at_solution)
    violated_mask = (
        jnp.where(
            terms_at_solution.cost > 0,
            multipliers > terms_at_solution.cost / 2,
            terms_at_solution.shortfall > 0,
        )
        & ~margin_mask
    )

    def lagrangian(theta: jax.Array, problem: Any) -> tuple[jax.Array, tuple]:
        smooth, shortfall, cost = terms(problem, theta)
        slopes = jnp.where(margin_mask, multipliers, jnp.where(violated_mask, cost, 0))
        return smooth + matmul(slopes, shortfall), (shortfall, jnp.where(violated_mask, cost, 0))

    (objective, (shortfall, charge)), gradient = vary(
        lambda problem: jax.value_and_grad(lagrangian, has_aux=True)(theta, problem)
    )
    rows = jnp.where(margin_mask[:, None] & free_mask[None], jacobian, 0)
    if hessian.ndim == 2:
        hessian = jnp.where(free_mask[:, None] == free_mask[None], hessian, 0)

    def conditions(change: _Change) -> _Change:
        return apply_hessian(hessian, change[0]) + matmul(change[1], rows), matmul(rows, change[0])

    def solve(rhs: _Change) -> _Change:
        # A penalty makes the system regular whatever the rank, and refinement removes its bias.
        eps = jnp.finfo(theta.dtype).eps
        size = abs(get_diagonal(hessian)).max()
        penalty = jnp.where(
            margin_mask, size / eps**0.5 / jnp.maximum(margin_mask.sum(dtype=size.dtype), 1), 0
        )
        if is_convex:
            inverse = factorize_newton_system(rows, penalty, hessian, jnp.zeros_like(theta)).solve
        else:
            ridge = jnp.diag(jnp.full_like(theta, eps**0.5 * size))
            factor = jax.scipy.linalg.lu_factor(
                hessian + matmul(rows.T * penalty[None], rows) + ridge
            )
            inverse = jax.tree_util.Partial(jax.scipy.linalg.lu_solve, factor)

        def correct(change: _Change) -> _Change:
            stationarity, constraint = jax.tree.map(jnp.subtract, rhs, conditions(change))
            step = jnp.where(
                free_mask, inverse(stationarity + matmul(penalty * constraint, rows)), 0
            )
            return step, penalty * (matmul(rows, step) - constraint)

        return iterate(IterativeRefinement(), _RefinementProblem(correct, rhs)).change

    rhs = jnp.where(free_mask, -gradient, 0), jnp.where(margin_mask, -shortfall, 0)
    step, change = solve_symmetric(conditions, rhs, solve)
    return LinearOptimum(step, change + charge, objective)
