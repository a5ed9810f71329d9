"""The local solver of the paper's models: monotone ascent by a sequence of convex programs."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..._core.arrays import matmul, tree_where
from ..._core.iterate import IterativeSolver, iterate
from ..._models.hyperplane import Hyperplane
from ..augmented_lagrangian.coordinates import Coordinates
from ..augmented_lagrangian.program import PiecewiseLinearPenalty, Program
from ..augmented_lagrangian.solver import Iterate, LinearOptions, minimise
from ..uncertain_problem import UncertainProblem, get_constraint_level


class LocalSolution(NamedTuple):
    model: Hyperplane
    objective: jax.Array
    converged: jax.Array
    steps: jax.Array
    multipliers: jax.Array


class _AscentProblem(NamedTuple):
    problem: UncertainProblem
    coordinates: Coordinates
    options: LinearOptions
    evaluate: Callable[[Hyperplane], tuple[Hyperplane, jax.Array]]
    is_refinement: jax.Array
    shortfalls: jax.Array
    penalties: PiecewiseLinearPenalty
    curvature: jax.Array
    start: LocalSolution


class _AscentState(NamedTuple):
    solution: LocalSolution
    penalty_parameter: jax.Array


def normalise_hyperplane(model: Hyperplane) -> Hyperplane:
    norm = jnp.linalg.norm(model.w)
    return Hyperplane(model.w / norm, model.b / norm)


def find_local_maximum(
    problem: UncertainProblem,
    coordinates: Coordinates,
    start: LocalSolution,
    options: LinearOptions,
    evaluate: Callable[[Hyperplane], tuple[Hyperplane, jax.Array]],
    is_refinement: jax.Array,
) -> LocalSolution:
    """Ascend from ``start`` to a local maximum of f = min distance − C·Σ slack over unit w.

    Each distance is convex in (w, b), so its tangent at the current point w₀ lies below it. With
    tangents for distances, −f is a convex piecewise-linear L, and for any κ ≥ max(f₀, 0) the
    minimiser of L + κ‖w‖²/2 − (κ − f₀)·w₀·w is, once normalised, at least as high as w₀. This is
    the inverse power method of Hein and Bühler with a proximal term.

    ``evaluate`` maps a hyperplane to an admissible one and its objective. The objective is flat
    at a maximum, so with ``is_refinement`` the iteration continues until the hyperplane converges.
    """
    x, y, weight = problem.x, problem.y, problem.weight
    positive_weight_mask = (weight > 0).astype(y.dtype)
    level = get_constraint_level(y, problem.alpha)
    # The last variable is the least distance τ: min D = max over τ of τ − Σ (τ − D)₊.
    shortfalls = jnp.pad(
        -y[:, None] * coordinates.make_score_rows(x, level, weight), ((0, 0), (0, 1))
    )
    upper = jnp.concatenate([problem.C * weight, positive_weight_mask])[None]
    penalty_weight = jnp.concatenate([jnp.minimum(problem.C, 10) * weight, positive_weight_mask])[
        None
    ]
    penalties = PiecewiseLinearPenalty(0 * upper, 0 * upper, upper, penalty_weight)
    curvature = jnp.append(coordinates.make_norm_hessian(), 0)
    ascent = _AscentProblem(
        problem,
        coordinates,
        options,
        evaluate,
        is_refinement,
        shortfalls,
        penalties,
        curvature,
        start,
    )
    return iterate(InversePowerMethod(), ascent).solution


class InversePowerMethod(IterativeSolver[_AscentProblem, _AscentState]):
    """Each step solves the convex program of `find_local_maximum` at the current hyperplane."""

    refinement_steps: int = 30

    def init(self, ascent: _AscentProblem) -> _AscentState:
        model, objective = ascent.evaluate(ascent.start.model)
        solution = LocalSolution(
            model, objective, jnp.array(False), jnp.int32(0), ascent.start.multipliers
        )
        dtype = ascent.shortfalls.dtype
        penalty_parameter = jnp.where(ascent.is_refinement, jnp.finfo(dtype).eps ** -0.25, 30)
        return _AscentState(solution, jnp.asarray(penalty_parameter, dtype))

    def step(self, ascent: _AscentProblem, state: _AscentState) -> _AscentState:
        problem, coordinates, options, evaluate, is_refinement = ascent[:5]
        shortfalls, penalties, curvature = ascent[5:-1]
        weight, eps = problem.weight, jnp.finfo(shortfalls.dtype).eps
        solution, penalty_parameter = state
        model, f, multipliers = solution.model, solution.objective, solution.multipliers
        # Scores are counted in their own deviations, which makes the program free of units.
        unit = jnp.linalg.norm(model.w * coordinates.scale)
        theta = coordinates.to_theta(model) / unit
        tangents = _linearise_distances(
            problem, coordinates, model, multipliers[0, 2 * len(weight) :]
        )
        least = jnp.where(weight > 0, matmul(tangents, theta), jnp.inf).min()
        theta = jnp.append(theta, least)
        gaps = jnp.concatenate([-tangents, (weight > 0).astype(f.dtype)[:, None]], axis=1)
        size = abs(f) / unit + abs(least) + 1e-3
        kappa = (jnp.maximum(f, -0.1 * f) + 0.01 * unit * size) * unit
        proximal_gradient = coordinates.along(model.w) * (kappa / unit - f)
        linear = jnp.append(-proximal_gradient, -1)
        rows = jnp.concatenate([shortfalls, gaps])
        program = Program(rows, penalties, kappa * curvature, linear, coordinates.bounded)
        first = Iterate(theta, multipliers, penalty_parameter)
        outcome = minimise(program, first, options, lambda _: size, solution.steps)
        candidate, objective_value = evaluate(coordinates.to_model(outcome.iterate.theta[:-1]))
        has_improved = objective_value - f > (options.tol + 8 * eps) * size * unit
        moved = abs(coordinates.to_theta(candidate) - coordinates.to_theta(model)).max() / unit
        is_moving = (
            is_refinement & (moved > options.tol / 10) & (outcome.steps < self.refinement_steps)
        )
        accepted = objective_value > f - jnp.where(is_refinement, options.tol * size * unit, 0)
        model, f = tree_where(accepted, (candidate, objective_value), (model, f))
        is_stationary = outcome.converged & ~has_improved & ~(is_moving & accepted)
        solution = LocalSolution(
            model, f, is_stationary, outcome.steps, outcome.iterate.multipliers
        )
        return _AscentState(solution, jnp.minimum(outcome.iterate.penalty_parameter, eps**-0.25))

    def terminate(self, ascent: _AscentProblem, state: _AscentState) -> jax.Array:
        _, objective, converged, steps, _ = state.solution
        return converged | (steps >= ascent.options.max_steps) | ~jnp.isfinite(objective)


def _linearise_distances(
    problem: UncertainProblem,
    coordinates: Coordinates,
    model: Hyperplane,
    bound_multipliers: jax.Array,
) -> jax.Array:
    """Return the matrix that takes θ to each row's tangent of the distance at ``model``."""
    x, d = problem.x, len(model.w)
    root = model.score(x).distribution(0.0)[:, None]
    # At a weight of exactly 0 either sign gives a tangent. The multipliers choose one.
    prefers_positive = (
        bound_multipliers[:d] >= bound_multipliers[d : 2 * d] if coordinates.bounded else True
    )
    rising = jnp.where(model.w == 0, prefers_positive, model.w > 0)[None]
    widening = x.compute_split_integral(jnp.where(rising, root, 1 - root)) / coordinates.scale[None]
    by_offset = 1 - 2 * root
    by_v = coordinates.standardised(x.inverse(0.5)) * by_offset + jnp.where(
        rising, widening, -widening
    )
    tangents = jnp.concatenate([*(sign * by_v for sign in coordinates.signs), by_offset], axis=1)
    return jnp.where(problem.weight[:, None] > 0, tangents, 0)
