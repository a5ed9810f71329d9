"""Derivatives of the paper's models at a local maximum, and their smoothed forms.

The variables are a hyperplane of any length, which is normalised before use. A penalty on its
length, which is 0 at the maximum, removes the one direction in which nothing changes.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from ..._core.arrays import AnyArray, matmul
from ..._core.implicit import attach_implicit_derivative, stop_gradient_tree
from ..._models.hyperplane import Hyperplane
from ..augmented_lagrangian.coordinates import Coordinates
from ..augmented_lagrangian.sensitivity import LinearOptimum, ObjectiveTerms, compute_linear_tangent
from ..newton import minimise_smooth
from ..smoothing import compute_smoothed_score, compute_soft_hinge
from ..uncertain_problem import UncertainProblem, compute_masked_min, get_constraint_level
from .local_solver import LocalSolution, normalise_hyperplane


class _ProblemAtMaximum(eqx.Module):
    problem: UncertainProblem
    coordinates: Coordinates
    pinned: jax.Array
    is_hard: bool = eqx.field(static=True)

    def hyperplane(self, theta: jax.Array) -> tuple[Hyperplane, jax.Array]:
        """Return the unit hyperplane, and the penalty on its length."""
        model = self.coordinates.to_model(theta)
        return normalise_hyperplane(model), (matmul(model.w, model.w) - 1) ** 2 / 2

    def cost(self) -> AnyArray:
        if self.is_hard:
            return jnp.where(self.problem.weight > 0, jnp.inf, 0).astype(self.problem.y.dtype)
        return self.problem.C * self.problem.weight


def attach_derivative(
    problem: UncertainProblem, coordinates: Coordinates, solution: LocalSolution, is_hard: bool
) -> LocalSolution:
    """Attach derivatives to a local maximum, or move to the smoothed problem's nearby maximum."""
    n = len(problem.y)
    multipliers, bounds = jnp.split(solution.multipliers[0], [2 * n])
    pinned = coordinates.pinned(stop_gradient_tree(problem.x), bounds)
    at_maximum = _ProblemAtMaximum(problem, coordinates.unsplit(), pinned, is_hard)
    theta = at_maximum.coordinates.to_theta(solution.model)
    if problem.smoothing is None:
        fixed = stop_gradient_tree(problem)
        theta = jnp.append(
            theta, compute_masked_min(solution.model.distance(fixed.x), fixed.weight)
        )
        optimum = attach_implicit_derivative(
            LinearOptimum(theta, multipliers, -solution.objective),
            at_maximum,
            tangent=_compute_tangent,
        )
        model = at_maximum.hyperplane(optimum.theta[:-1])[0]
        return solution._replace(model=model, objective=-optimum.objective)
    theta, converged, steps = minimise_smooth(
        _compute_smoothed_objective, theta + 0 * solution.objective, at_maximum
    )
    model = at_maximum.hyperplane(theta)[0]
    objective = problem.compute_paper_objective(model, is_hard)
    return LocalSolution(
        model,
        objective,
        solution.converged & converged,
        solution.steps + steps,
        solution.multipliers,
    )


def _compute_terms(at_maximum: _ProblemAtMaximum, theta: jax.Array) -> ObjectiveTerms:
    """The last variable is the least distance τ, which no row's distance may be below."""
    problem, (model, penalty) = at_maximum.problem, at_maximum.hyperplane(theta[:-1])
    shortfall = jnp.concatenate([-problem.margins(model), theta[-1] - model.distance(problem.x)])
    positive_weight_mask = jnp.where(problem.weight > 0, jnp.inf, 0).astype(theta.dtype)
    # A row of weight 0 bounds no distance, so it must not count as a violated constraint.
    shortfall = jnp.where(
        jnp.append(jnp.ones_like(positive_weight_mask), positive_weight_mask) > 0, shortfall, -1
    )
    return ObjectiveTerms(
        penalty - theta[-1], shortfall, jnp.concatenate([at_maximum.cost(), positive_weight_mask])
    )


def _compute_tangent(
    optimum: LinearOptimum, at_maximum: _ProblemAtMaximum, vary: Callable[..., Any]
) -> LinearOptimum:
    def lagrangian(theta: jax.Array) -> jax.Array:
        terms = _compute_terms(at_maximum, theta)
        return terms.smooth + matmul(optimum.multipliers, terms.shortfall)

    jacobian = jax.jacfwd(lambda theta: _compute_terms(at_maximum, theta).shortfall)(optimum.theta)
    hessian = jax.hessian(lagrangian)(optimum.theta)
    free_mask = jnp.append(~at_maximum.pinned, jnp.ones(2, bool))
    return compute_linear_tangent(
        _compute_terms, optimum, at_maximum, vary, free_mask, jacobian, hessian, False
    )


def _compute_smoothed_objective(theta: jax.Array, at_maximum: _ProblemAtMaximum) -> jax.Array:
    problem, (model, penalty) = at_maximum.problem, at_maximum.hyperplane(theta)
    width, positive_weight_mask = problem.smoothing, problem.weight > 0
    assert width is not None
    score = compute_smoothed_score(model, problem.x, width)
    shortfall = -problem.y * score.inverse(get_constraint_level(problem.y, problem.alpha))
    if at_maximum.is_hard:
        slack = width * jnp.exp(jnp.where(positive_weight_mask, shortfall / width, -jnp.inf)).sum()
    else:
        slack = matmul(at_maximum.cost(), compute_soft_hinge(shortfall, width))
    negative_soft_minimum = width * jax.nn.logsumexp(
        -score.expected_absolute() / width, where=positive_weight_mask
    )
    return penalty + negative_soft_minimum + slack
