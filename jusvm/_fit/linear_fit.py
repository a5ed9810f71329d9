"""A differentiable fit of a hyperplane to hinges on uncertain rows."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.arrays import AnyArray, Flag, add_to_last, matmul
from .._core.implicit import attach_implicit_derivative, stop_gradient_tree
from .._core.memory import require_memory
from .._core.solution import Status, select_status
from .._models.hyperplane import Hyperplane
from .._solvers.augmented_lagrangian.coordinates import Coordinates
from .._solvers.augmented_lagrangian.hinges import solve_hinges
from .._solvers.augmented_lagrangian.sensitivity import (
    LinearOptimum,
    ObjectiveTerms,
    compute_linear_tangent,
    is_on_margin,
)
from .._solvers.augmented_lagrangian.solver import LinearOptions
from .._solvers.newton import minimise_smooth
from .._solvers.smoothing import compute_smoothed_score, compute_soft_hinge
from .._solvers.uncertain_problem import get_constraint_level
from .._variables.base import UncertainVariable
from .._variables.piecewise import Exact


class HingeProblem(eqx.Module):
    """Minimise ½ wᵀ·metric·w + Σ cost·(1 − side·(w·x + b))₊, with margins at belief ``alpha``.

    A row has k sides and costs: one for a crisp label, and two for a bilateral one. ``weight`` is
    its total cost up to a common factor, so that a batch over C standardises the rows once.
    """

    x: UncertainVariable
    side: Float[Array, "k n"]
    cost: Float[Array, "k n"]
    weight: Float[AnyArray, "n"]
    alpha: Float[AnyArray, ""]
    valid: Flag
    smoothing: Float[AnyArray, ""] | None
    metric: Float[Array, "d d"] | None = None

    def shortfall(self, score: UncertainVariable) -> Float[Array, "k n"]:
        return 1 - self.side * jax.vmap(score.inverse)(get_constraint_level(self.side, self.alpha))

    def half_norm(self, w: AnyArray) -> jax.Array:
        return matmul(w if self.metric is None else matmul(self.metric, w), w) / 2

    def charge(self, losses: jax.Array) -> jax.Array:
        """Sum the costs. A row that costs nothing adds nothing, even if it has overflowed."""
        return (self.cost * jnp.where(jnp.isfinite(losses) | (self.cost > 0), losses, 0)).sum()


class LinearFit(NamedTuple):
    model: Hyperplane
    objective: Float[Array, ""]
    slack: Float[Array, "k n"]
    multipliers: Float[Array, "k n"]
    status: jax.Array
    steps: jax.Array


class _ProblemAtSolution(NamedTuple):
    """The problem, with the fixed coordinates and pinned weights of its solution."""

    hinges: HingeProblem
    coordinates: Coordinates
    pinned: jax.Array


def fit_linear(hinges: HingeProblem, options: LinearOptions, init: Hyperplane | None) -> LinearFit:
    # Multipliers are compared with the costs, so every use must see one rounding of them.
    hinges = dataclasses.replace(hinges, cost=jax.lax.optimization_barrier(hinges.cost))
    fixed = stop_gradient_tree(hinges)
    (k, n), d = hinges.side.shape, hinges.x.shape[1]
    is_exact = isinstance(hinges.x, Exact)
    require_memory(
        (2 if is_exact else 4 * k) * n * d * hinges.cost.dtype.itemsize,
        f"A linear fit of {n:,} × {d:,} values",
        "Use float32, or fewer rows or features.",
    )
    weight = fixed.weight
    coordinates = Coordinates.of(fixed.x, weight)
    # Without width both sides of a row share one score. With it, each side needs its own.
    levels = get_constraint_level(fixed.side[:1] if is_exact else fixed.side, fixed.alpha)
    rows = jnp.concatenate(
        [coordinates.make_score_rows(fixed.x, level, weight) for level in levels]
    )
    side, cost = (values.reshape(-1, len(rows)) for values in (fixed.side, fixed.cost))
    model, outcome, degenerate = solve_hinges(
        coordinates,
        rows,
        side,
        cost,
        fixed.valid,
        stop_gradient_tree(options),
        stop_gradient_tree(init),
        fixed.metric,
    )
    slopes, bounds = jnp.split(outcome.iterate.multipliers, [len(rows)], axis=1)
    at_solution = _ProblemAtSolution(
        hinges, coordinates.unsplit(), coordinates.pinned(fixed.x, bounds[0])
    )
    theta = at_solution.coordinates.to_theta(model)
    converged, steps = outcome.converged, outcome.steps

    def compute_objective(hinges: HingeProblem, model: Hyperplane) -> jax.Array:
        slack = jnp.maximum(hinges.shortfall(model.score(hinges.x)), 0)
        return hinges.half_norm(model.w) + hinges.charge(slack)

    if hinges.smoothing is None:
        optimum = LinearOptimum(theta, abs(slopes).ravel(), compute_objective(fixed, model))
        theta, multipliers, objective = attach_implicit_derivative(
            optimum, at_solution, tangent=_compute_hinge_tangent
        )
        model = at_solution.coordinates.to_model(theta)
    else:
        theta, converged, newton_steps = minimise_smooth(
            _compute_smoothed_hinge_objective, theta, at_solution
        )
        model, steps = at_solution.coordinates.to_model(theta), steps + newton_steps
        shortfall = hinges.shortfall(compute_smoothed_score(model, hinges.x, hinges.smoothing))
        multipliers = hinges.cost * jax.nn.sigmoid(shortfall / hinges.smoothing)
        objective = compute_objective(hinges, model)
    status = select_status(
        (~hinges.valid | ~jnp.isfinite(objective), Status.invalid_input),
        (~converged, Status.max_steps_reached),
        (degenerate, Status.degenerate),
    )
    slack = jnp.maximum(hinges.shortfall(model.score(hinges.x)), 0)
    return LinearFit(model, objective, slack, multipliers.reshape(k, n), status, steps)


def _compute_smoothed_hinge_objective(
    theta: jax.Array, at_solution: _ProblemAtSolution
) -> jax.Array:
    hinges, model = at_solution.hinges, at_solution.coordinates.to_model(theta)
    assert hinges.smoothing is not None
    shortfall = hinges.shortfall(compute_smoothed_score(model, hinges.x, hinges.smoothing))
    return hinges.half_norm(model.w) + hinges.charge(
        compute_soft_hinge(shortfall, hinges.smoothing)
    )


def _compute_hinge_terms(at_solution: _ProblemAtSolution, theta: jax.Array) -> ObjectiveTerms:
    hinges, model = at_solution.hinges, at_solution.coordinates.to_model(theta)
    shortfall = hinges.shortfall(model.score(hinges.x))
    return ObjectiveTerms(hinges.half_norm(model.w), shortfall.ravel(), hinges.cost.ravel())


def _compute_hinge_tangent(
    optimum: LinearOptimum, at_solution: _ProblemAtSolution, vary: Callable[..., Any]
) -> LinearOptimum:
    hinges, coordinates, pinned = at_solution
    theta, side = optimum.theta, hinges.side.reshape(-1, 1)

    def features(level: jax.Array) -> jax.Array:
        level = jnp.where(theta[None, :-1] < 0, 1 - level[:, None], level[:, None])
        return coordinates.standardised(hinges.x.inverse(level))

    standard = jnp.concatenate(
        [features(level) for level in get_constraint_level(hinges.side, hinges.alpha)]
    )
    jacobian = -side * jnp.concatenate([standard, jnp.ones_like(side)], axis=1)
    terms_at_solution = stop_gradient_tree(_compute_hinge_terms(at_solution, theta))
    is_anchored = is_on_margin(stop_gradient_tree(optimum.multipliers), terms_at_solution).any()
    moving = jnp.append(~pinned, is_anchored)
    hessian = coordinates.make_norm_hessian(hinges.metric)
    change = compute_linear_tangent(
        _compute_hinge_terms, optimum, at_solution, vary, moving, jacobian, hessian, True
    )

    # With no row on the margin, b stays midway between the nearest rows on either side.
    shift = jnp.where(terms_at_solution.cost > 0, side[:, 0] * terms_at_solution.shortfall, jnp.nan)
    ends = jnp.stack([jnp.argmin(jnp.where(s * shift > 0, s * shift, jnp.inf)) for s in (1, -1)])
    moved = vary(lambda at_solution: _compute_hinge_terms(at_solution, theta).shortfall)[ends]
    moved += matmul(jacobian[ends], change.theta)
    recentring = jnp.where(is_anchored, 0, (side[ends, 0] * moved).mean())
    return change._replace(theta=add_to_last(change.theta, recentring))
