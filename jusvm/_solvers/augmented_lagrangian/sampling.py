"""Programs with many rows, solved on samples that close in on the margin.

Each outer iteration replaces most rows by their tangents at the current point. The others are
drawn with a probability that falls with their distance from a breakpoint, and weighted by its
inverse. Rows near a breakpoint are always drawn, so once only those change sides it is exact.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..._core.arrays import matmul, safe_divide
from ..._core.indexing import get_masked_indices, hash_to_uniform
from ..._core.iterate import IterativeSolver, iterate
from ..line_search import Backtracking, Line
from .program import PiecewiseLinearPenalty, Program, apply_hessian
from .solver import Iterate, LinearOptions, LinearResult, minimise


def get_sample_size(rows: int, features: int) -> int:
    """A fixed share of many rows needs few outer iterations, each a pass over all rows."""
    return max(3072, 64 * features, rows // 24)


class _SamplingState(NamedTuple):
    outcome: LinearResult
    scores: jax.Array
    error: jax.Array
    iteration: jax.Array


class _SamplingProblem(NamedTuple):
    rows: jax.Array
    penalties: PiecewiseLinearPenalty
    curvature: jax.Array
    bounded: int
    start: Iterate
    options: LinearOptions
    objective_scale: Callable[[jax.Array], jax.Array]
    share: jax.Array

    def compute_objective(self, theta: jax.Array, scores: jax.Array) -> jax.Array:
        norm = matmul(apply_hessian(self.curvature, theta), theta) / 2
        return norm + self.penalties.cost(scores[None] - self.penalties.breakpoint_score).sum()


def minimise_sampled(
    rows: jax.Array,
    penalties: PiecewiseLinearPenalty,
    curvature: jax.Array,
    bounded: int,
    start: Iterate,
    options: LinearOptions,
    objective_scale: Callable[[jax.Array], jax.Array],
    capacity: int,
) -> LinearResult:
    """Do what `minimise` does, with at most ``capacity`` rows at a time.

    It gives up, unconverged, where more rows than that lie on the margin.
    """
    # Each class gets half of the sample, however rare it is.
    upper, lower = (safe_divide(side, side.sum()) for side in (penalties.upper, penalties.lower))
    # The score of a long row moves fast, so it is effectively nearer to its breakpoint.
    share = (upper + lower) * (rows**2).sum(1)[None]
    problem = _SamplingProblem(
        rows, penalties, curvature, bounded, start, options, objective_scale, share
    )
    return iterate(ImportanceSampling(capacity), problem).outcome


class ImportanceSampling(IterativeSolver[_SamplingProblem, _SamplingState]):
    """Each step solves a sample of ``capacity`` rows, and backtracks on all rows."""

    capacity: int
    max_iterations: int = 14
    max_inner_steps: int = 150

    def init(self, problem: _SamplingProblem) -> _SamplingState:
        outcome = LinearResult(problem.start, jnp.array(False), jnp.int32(0))
        scores = matmul(problem.rows, problem.start.theta)
        return _SamplingState(outcome, scores, jnp.ones((), scores.dtype), jnp.int32(0))

    def step(self, problem: _SamplingProblem, state: _SamplingState) -> _SamplingState:
        rows, penalties, curvature, bounded, start, options, objective_scale, share = problem
        m, capacity, eps = len(rows), self.capacity, jnp.finfo(rows.dtype).eps
        (theta, multipliers, penalty_parameter), _, steps = state.outcome
        t = state.scores[None] - penalties.breakpoint_score
        importance = functools.reduce(jnp.add, share * jax.lax.rsqrt(abs(t) + 1e-6) ** 3)
        probability = _compute_inclusion_probabilities(importance, 0.93 * capacity)
        index, valid_mask = get_masked_indices(hash_to_uniform(m) <= probability, capacity)
        factor = jnp.where(valid_mask, safe_divide(1, probability[index]), 0)
        tangent_weight = jnp.ones_like(probability).at[index].add(-factor)
        # Tangents at w = 0 say nothing about the optimum, so from there the sample stands alone.
        is_cold = (theta == 0).all()
        tangents = jnp.where(is_cold, 0, jnp.where(t > 0, penalties.upper, penalties.lower))
        linear = matmul(sum(tangents) * tangent_weight, rows)

        drawn = PiecewiseLinearPenalty(
            penalties.breakpoint_score[:, index],
            *(part[:, index] * factor[None] for part in penalties[1:]),
        )
        guess = jnp.concatenate([multipliers[:, index] * factor[None], multipliers[:, m:]], axis=1)
        value = problem.compute_objective(theta, state.scores)
        # An outer iteration needs no more accuracy than its sample can give.
        tol = jnp.clip(0.03 * state.error**1.5, options.tol, jnp.maximum(options.tol, 1e-3))
        result, solved, steps = minimise(
            Program(rows[index], drawn, curvature, linear, bounded),
            Iterate(
                theta,
                guess,
                jnp.clip(state.error**-0.5, start.penalty_parameter, penalty_parameter),
            ),
            dataclasses.replace(
                options,
                tol=tol,
                max_steps=jnp.minimum(options.max_steps, steps + self.max_inner_steps),
            ),
            lambda _: objective_scale(value) / 4,
            steps,
        )
        scores = matmul(rows, result.theta)

        # These multipliers balance the gradient exactly. They certify the optimum if they are
        # within their bounds and agree with the side that each row is on.
        switched = result.multipliers[:, :capacity] - tangents[:, index] * factor[None]
        balancing = tangents.at[:, index].add(jnp.where(valid_mask[None], switched, 0))
        slopes = penalties.clip(balancing)
        in_bounds = (
            abs(balancing - slopes) <= eps**0.5 * (penalties.upper - penalties.lower)
        ).all()
        t = scores[None] - penalties.breakpoint_score
        gap = jnp.where((probability < 1)[None], penalties.cost(t) - slopes * t, 0).sum()
        is_accurate = objective_scale(value) <= 2 * objective_scale(
            problem.compute_objective(result.theta, scores)
        )
        solved &= tol == options.tol
        converged = (
            solved & in_bounds & is_accurate & (gap <= options.tol * objective_scale(value) / 2)
        )

        def interpolate(length: jax.Array) -> tuple[jax.Array, ...]:
            ends = zip((theta, state.scores), (result.theta, scores), strict=True)
            return tuple((1 - length) * old + length * new for old, new in ends)

        # A sample that lacks an important row can miss by far.
        line = Line(
            lambda at: problem.compute_objective(*interpolate(at)),
            value,
            0 * value,
            8 * eps * value,
        )
        length = iterate(Backtracking(), line)
        theta, scores = interpolate(jnp.where(converged, 1, length))
        multipliers = jnp.concatenate([slopes, result.multipliers[:, capacity:]], axis=1)
        outcome = LinearResult(
            Iterate(theta, multipliers, result.penalty_parameter), converged, steps
        )
        return _SamplingState(
            outcome, scores, jnp.minimum(gap / objective_scale(value), 1), state.iteration + 1
        )

    def terminate(self, problem: _SamplingProblem, state: _SamplingState) -> jax.Array:
        return state.outcome.is_final(problem.options) | (state.iteration >= self.max_iterations)


def _compute_inclusion_probabilities(importance: jax.Array, total: float) -> jax.Array:
    """Return min(1, h·importance), for an h that brings the sum up to nearly ``total``."""

    def raise_level(_: int, level: jax.Array) -> jax.Array:
        certain = level * importance >= 1
        rest = jnp.where(certain, 0, importance).sum()
        return safe_divide(total - certain.sum(dtype=level.dtype), rest, level)

    level = jax.lax.fori_loop(0, 8, raise_level, jnp.zeros((), importance.dtype))
    return jnp.minimum(level * importance, 1)
