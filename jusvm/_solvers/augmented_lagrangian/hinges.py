"""Minimising a norm plus hinges: the convex USVM, and every model that reduces to it."""

import functools

import jax
import jax.numpy as jnp

from ..._core.arrays import Flag, Operand, add_to_last, matmul, tree_where
from ..._core.batching import map_sequentially_on_cpu, reduce_any_over_batch
from ..._core.lowering import trace_at_lowering
from ..._models.hyperplane import Hyperplane
from .coordinates import Coordinates, select_initial_hyperplane
from .program import PiecewiseLinearPenalty, Program, apply_hessian, get_diagonal
from .sampling import get_sample_size, minimise_sampled
from .solver import Iterate, LinearOptions, LinearResult, minimise


def solve_hinges(
    coordinates: Coordinates,
    rows: jax.Array,
    side: jax.Array,
    cost: jax.Array,
    valid: Flag,
    options: LinearOptions,
    init: Hyperplane | None = None,
    metric: jax.Array | None = None,
) -> tuple[Hyperplane, LinearResult, jax.Array]:
    """Minimise ½ wᵀ·metric·w + Σ cost·(1 − side·score)₊, with k sides and costs for each row.

    Returns the model, the solver's outcome, and whether the optimum is w = 0.
    """
    penalties = PiecewiseLinearPenalty(
        side, jnp.where(side > 0, -cost, 0), jnp.where(side > 0, 0, cost), cost
    )
    curvature = coordinates.make_norm_hessian(metric)
    flat = Hyperplane(jnp.zeros_like(coordinates.scale), jnp.zeros((), rows.dtype))
    theta = coordinates.to_theta(select_initial_hyperplane(init, flat))
    # Where C far exceeds the norm, the multipliers may stay far below it. A penalty of C's size
    # would then lose them to rounding, so it starts at the norm's size and grows if it must.
    penalty_parameter = jnp.minimum(1, 1e4 * get_diagonal(curvature)[:-1].min() / cost.sum())
    multipliers = jnp.zeros((len(side), sum(rows.shape)), rows.dtype)
    start = Iterate(jnp.where(valid, theta, jnp.nan), multipliers, penalty_parameter)
    capacity = get_sample_size(len(rows), len(coordinates.scale))
    arguments = rows, penalties, curvature, coordinates.bounded, start, options
    outcome = LinearResult(start, jnp.array(False), jnp.int32(0))
    if len(rows) < 5 * capacity or options.optimizer:
        outcome = trace_at_lowering(_solve_on_all_rows, outcome, *arguments)
    else:
        solve = functools.partial(map_sequentially_on_cpu, _solve_on_samples)
        outcome = trace_at_lowering(solve, outcome, *arguments, capacity)

    theta = coordinates.to_theta(coordinates.to_model(outcome.iterate.theta))
    theta, objective = _rescale_margin(coordinates, rows, penalties, curvature, theta)
    positive, negative = -penalties.lower.sum(), penalties.upper.sum()
    eps = jnp.finfo(rows.dtype).eps
    degenerate = objective >= 2 * jnp.minimum(positive, negative) * (1 - 4 * eps)
    flat = Hyperplane(flat.w, jnp.sign(positive - negative))
    model = tree_where(degenerate & outcome.converged, flat, coordinates.to_model(theta))
    return model, outcome, degenerate


def _make_objective_scale(penalties: PiecewiseLinearPenalty) -> jax.tree_util.Partial:
    """Return the map from an objective to the part of it that a model can influence."""
    # A row with a cost on both sides has this loss under any model.
    unavoidable = 2 * jnp.minimum(-penalties.lower.sum(0), penalties.upper.sum(0)).sum()
    return jax.tree_util.Partial(
        jnp.add, (jnp.finfo(unavoidable.dtype).eps ** 0.5 - 1) * unavoidable
    )


def _solve_on_all_rows(
    rows: jax.Array,
    penalties: PiecewiseLinearPenalty,
    curvature: jax.Array,
    bounded: int,
    start: Iterate,
    options: LinearOptions,
    steps: Operand = 0,
) -> LinearResult:
    program = Program(rows, penalties, curvature, jnp.zeros_like(start.theta), bounded)
    return minimise(program, start, options, _make_objective_scale(penalties), steps)


def _solve_on_samples(
    rows: jax.Array,
    penalties: PiecewiseLinearPenalty,
    curvature: jax.Array,
    bounded: int,
    start: Iterate,
    options: LinearOptions,
    capacity: int,
) -> LinearResult:
    """Solve on samples, and on all rows only if that fails."""
    program = rows, penalties, curvature, bounded
    sampled = minimise_sampled(*program, start, options, _make_objective_scale(penalties), capacity)

    def finish() -> LinearResult:
        theta = sampled.iterate.theta
        theta = jnp.where(jnp.isfinite(theta).all(), theta, start.theta)
        # In a batch, the fits that have converged start from NaN, which returns at once.
        restart = start._replace(theta=jnp.where(sampled.converged, jnp.nan, theta))
        outcome = _solve_on_all_rows(*program, restart, options, sampled.steps)
        return tree_where(sampled.converged, sampled, outcome)

    return jax.lax.cond(reduce_any_over_batch(~sampled.converged), finish, lambda: sampled)


def _rescale_margin(
    coordinates: Coordinates,
    rows: jax.Array,
    penalties: PiecewiseLinearPenalty,
    curvature: jax.Array,
    theta: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Return the best of θ and a slight multiple of it, with its objective.

    A row that rounding leaves just inside the margin costs C times that error, which can exceed
    the whole objective of separable data. Scaling θ up moves all such rows out.
    """
    scores = matmul(rows, theta)
    theta, scores = _centre_offset(penalties, theta, scores)
    model = coordinates.to_model(theta)
    score_magnitude = matmul(jnp.abs(model.w), abs(coordinates.centre)) + 4
    rounding = jnp.finfo(theta.dtype).eps * score_magnitude

    def objective(margin_scale: jax.Array, error: Operand) -> jax.Array:
        t = margin_scale * scores[None] - penalties.breakpoint_score * (1 + error)
        return (
            margin_scale**2 * matmul(apply_hessian(curvature, theta), theta) / 2
            + penalties.cost(t).sum()
        )

    margin_scales = 1 + rounding * jnp.array([0, 1.5, 3, 10, 50], theta.dtype)
    margin_scale = margin_scales[
        jnp.argmin(jax.vmap(objective, (0, None))(margin_scales, rounding))
    ]
    return margin_scale * theta, objective(margin_scale, 0)


def _centre_offset(
    penalties: PiecewiseLinearPenalty, theta: jax.Array, scores: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Where a whole interval of offsets is optimal, move to its middle, as LIBSVM does."""
    eps = jnp.finfo(theta.dtype).eps
    t = scores[None] - penalties.breakpoint_score
    positive_cost_mask = penalties.upper > penalties.lower

    def shift_from(probe: jax.Array) -> jax.Array:
        above = t + probe > 0
        slopes = jnp.where(above, penalties.upper, penalties.lower)
        level = abs(slopes.sum()) <= 8 * eps * abs(slopes).sum()
        down = jnp.where(positive_cost_mask & above, t, jnp.inf).min()
        up = jnp.where(positive_cost_mask & ~above, -t, jnp.inf).min()
        return jnp.where(level & jnp.isfinite(up - down), (up - down) / 2, 0)

    shifts = jax.vmap(shift_from)(jnp.array([-1, 1], theta.dtype) * eps**0.5)
    shift = shifts[jnp.argmax(abs(shifts))]
    return add_to_last(theta, shift), scores + shift
