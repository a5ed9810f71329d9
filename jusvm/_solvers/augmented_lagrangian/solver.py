"""The method of multipliers, which solves every USVM."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..._core.arrays import AnyArray, Operand, matmul, tree_where
from ..._core.batching import reduce_any_over_batch
from ..._core.iterate import IterativeSolver, iterate
from ..._core.placement import dispatch_by_platform, get_placement
from .line_search import find_exact_step
from .newton import factorize_newton_system
from .program import Lagrangian, Program


class LinearOptions(eqx.Module):
    """When to stop, and the optax optimiser for the inner problems (``None`` for Newton's)."""

    tol: AnyArray
    max_steps: AnyArray | np.int32
    optimizer: optax.GradientTransformation | None = eqx.field(static=True)

    def make_optimizer(self) -> optax.GradientTransformationExtraArgs:
        return optax.with_extra_args_support(self.optimizer or optax.identity())


class Iterate(NamedTuple):
    """A point, its multipliers, and the factor on every term's penalty weight."""

    theta: jax.Array
    multipliers: jax.Array
    penalty_parameter: jax.Array


class LinearResult(NamedTuple):
    iterate: Iterate
    converged: jax.Array
    steps: jax.Array

    def is_final(self, options: LinearOptions) -> jax.Array:
        is_finite = jnp.isfinite(self.iterate.theta).all()
        return self.converged | (self.steps >= options.max_steps) | ~is_finite


class _LagrangianState(NamedTuple):
    outcome: LinearResult
    scores: jax.Array
    was_active: jax.Array
    inner_steps: jax.Array
    optimizer: Any


class _LagrangianProblem(NamedTuple):
    program: Program
    start: LinearResult
    options: LinearOptions
    objective_scale: Callable[[jax.Array], jax.Array]
    typical_curvature: jax.Array


def minimise(
    program: Program,
    start: Iterate,
    options: LinearOptions,
    objective_scale: Callable[[jax.Array], jax.Array],
    steps: Operand = 0,
) -> LinearResult:
    """Minimise until the duality gap is below ``options.tol * objective_scale(objective)``.

    ``steps`` counts those already spent. A start that is not finite returns at once.
    """
    outcome = LinearResult(start, jnp.array(False), jnp.int32(steps))
    curvature = program.estimate_typical_curvature()
    problem = _LagrangianProblem(program, outcome, options, objective_scale, curvature)
    return iterate(AugmentedLagrangian(), problem).outcome


class AugmentedLagrangian(IterativeSolver[_LagrangianProblem, _LagrangianState]):
    """Each step moves θ along the optimiser's direction to the least value of the Lagrangian.

    Once the decrement is small, the multipliers take the envelopes' slopes and the penalty grows.
    One flat loop does both, so that the elements of a ``vmap`` never wait for each other's inner
    loops.
    """

    # The multipliers are updated once the decrement is below this share of the dual residual.
    inexactness: float = 0.3
    # An inner solve of k steps multiplies the penalty by 1 + penalty_growth / k.
    penalty_growth: float = 10
    # A row may pass as on its margin up to rounding, but not if that has left its score unknown.
    max_rounding_error: float = 0.03

    def init(self, problem: _LagrangianProblem) -> _LagrangianState:
        theta, multipliers, penalty_parameter = problem.start.iterate
        return _LagrangianState(
            problem.start,
            problem.program.scores(theta),
            problem.program.penalties.is_active(multipliers),
            jnp.zeros_like(penalty_parameter),
            problem.options.make_optimizer().init(theta),
        )

    def step(self, problem: _LagrangianProblem, state: _LagrangianState) -> _LagrangianState:
        program, options = problem.program, problem.options
        penalties, m, eps = program.penalties, len(program.rows), jnp.finfo(program.rows.dtype).eps
        theta, multipliers, penalty_parameter = state.outcome.iterate
        lagrangian = Lagrangian(program, multipliers, penalty_parameter * penalties.penalty_weight)
        shifted_multipliers = lagrangian.compute_shifted_multipliers(state.scores)
        slopes = penalties.clip(shifted_multipliers)
        # A multiplier update removes many terms from the active set, and Newton's method would
        # restore one per step. So the next step assumes that they all stay active.
        active_mask = penalties.is_active(slopes)
        assumes_active_set = (state.was_active & ~active_mask).any()
        gradient = lagrangian.gradient(
            theta, jnp.where(state.was_active, shifted_multipliers, slopes)
        )
        # A row within rounding of its quadratic piece would block every step and never enter it.
        slack = 4 * eps * lagrangian.penalty * abs(penalties.breakpoint_score)
        hessian_weights = lagrangian.compute_hessian_weights(
            active_mask | state.was_active | (abs(shifted_multipliers - slopes) < slack)
        )
        factor = factorize_newton_system(
            program.rows, hessian_weights[:m], program.curvature, hessian_weights[m:]
        )
        newton_direction = -factor.solve(gradient)
        # Twice the predicted decrease of this Lagrangian, whichever optimiser is in use.
        decrement = jnp.where(assumes_active_set, jnp.inf, abs(matmul(gradient, newton_direction)))
        # The damping for an outlier can exceed the other rows' curvature, and hide their decrement.
        hidden_gradient = -factor.damping * newton_direction
        decrements = hidden_gradient**2 / (penalty_parameter * problem.typical_curvature)
        # A variable that may not be negative can gain only until it reaches 0.
        is_capped = (penalties.lower[0, m:] < 0) & (hidden_gradient > 0)
        capped = jnp.minimum(decrements, 2 * hidden_gradient * jnp.maximum(theta, 0))
        hidden_decrement = jnp.where(is_capped, capped, decrements).sum()

        true_gradient = lagrangian.gradient(theta, slopes)
        direction, optimizer_state = options.make_optimizer().update(
            true_gradient if options.optimizer else newton_direction,
            state.optimizer,
            theta,
            value=lagrangian.value(theta, state.scores),
            grad=true_gradient,
            value_fn=lambda theta: lagrangian.value(theta, program.scores(theta)),
        )
        change = program.scores(direction)
        gradient_correction = jnp.where(state.was_active, shifted_multipliers - slopes, 0).sum(0)
        descent = matmul(gradient, direction) - matmul(gradient_correction, change)
        length = find_exact_step(lagrangian, state.scores, direction, change, descent)
        theta, scores = theta + length * direction, state.scores + length * change

        slopes = penalties.clip(lagrangian.compute_shifted_multipliers(scores))
        t = scores[None] - penalties.breakpoint_score
        terms = jnp.concatenate([abs(program.rows * theta[None]).sum(1), abs(theta) + 1])
        rounding = jnp.minimum(
            2 * eps * (terms[None] + abs(penalties.breakpoint_score)), self.max_rounding_error
        )
        t = jnp.where(abs(t) > rounding, t, 0)
        cost = penalties.cost(t)
        allowed = options.tol * problem.objective_scale(program.quadratic(theta) + cost.sum())
        converged = (cost - slopes * t).sum() + decrement + hidden_decrement <= allowed

        def recompute_scores() -> jax.Array:
            fresh = program.scores(theta)
            return jnp.where(converged & (abs(fresh - scores) > 8 * rounding.max(0)), fresh, scores)

        def check_scores() -> jax.Array:
            # On an accelerator the product costs less than the branch that would skip it.
            if not get_placement().is_cpu:
                return recompute_scores()
            return jax.lax.cond(reduce_any_over_batch(converged), recompute_scores, lambda: scores)

        # Scores move by increments, and keep the rounding of every larger θ on the way here.
        checked = dispatch_by_platform(check_scores)
        converged &= (
            matmul(abs(checked - scores), (penalties.upper - penalties.lower).sum(0)) <= allowed
        )
        scores = checked

        inner_steps = state.inner_steps + 1
        is_inner_converged = (
            decrement <= self.inexactness * lagrangian.compute_dual_residual(slopes) + eps * allowed
        )
        increased_penalty = jnp.minimum(
            penalty_parameter * (1 + self.penalty_growth / inner_steps), eps**-0.6
        )
        updated = tree_where(
            is_inner_converged | converged,
            Iterate(theta, slopes, increased_penalty),
            Iterate(theta, multipliers, penalty_parameter),
        )
        outcome = LinearResult(updated, converged, state.outcome.steps + 1)
        inner_steps = jnp.where(is_inner_converged, 0, inner_steps)
        return _LagrangianState(
            outcome,
            scores,
            is_inner_converged & penalties.is_active(slopes),
            inner_steps,
            optimizer_state,
        )

    def terminate(self, problem: _LagrangianProblem, state: _LagrangianState) -> jax.Array:
        return state.outcome.is_final(problem.options)
