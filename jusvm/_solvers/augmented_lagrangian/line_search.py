"""An exact line search on an augmented Lagrangian."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..._core.arrays import matmul, safe_divide
from ..._core.iterate import IterativeSolver, iterate
from ..._core.placement import dispatch_by_platform, get_placement
from .program import Lagrangian, apply_hessian

_MAX_SCORE_GROWTH = 100


class _LagrangianLine(NamedTuple):
    """The Lagrangian along a direction whose effect on the scores is ``change``."""

    lagrangian: Lagrangian
    change: jax.Array
    descent: jax.Array
    curvature: jax.Array
    shifted_multipliers: jax.Array
    slopes: jax.Array
    multiplier_rate: jax.Array


class _Bracket(NamedTuple):
    step: jax.Array
    low: jax.Array
    high: jax.Array
    is_found: jax.Array
    trial_count: jax.Array


def find_exact_step(
    lagrangian: Lagrangian,
    scores: jax.Array,
    direction: jax.Array,
    change: jax.Array,
    descent: jax.Array,
) -> jax.Array:
    """Return the step that minimises the Lagrangian along a direction of slope ``descent``.

    ``change`` is the direction's effect on the scores, so no trial touches the rows. The
    derivative along the line is increasing and piecewise linear.
    """
    penalties = lagrangian.program.penalties
    # Along a column of missing-value codes, Newton's step can be long enough to overflow.
    max_change = _MAX_SCORE_GROWTH * (1 + abs(scores).max())
    step_scale = -jnp.sign(descent) * jnp.minimum(1, safe_divide(max_change, abs(change).max(), 1))
    change, descent, direction = step_scale * change, step_scale * descent, step_scale * direction
    curvature = matmul(apply_hessian(lagrangian.program.curvature, direction), direction)
    shifted_multipliers = lagrangian.compute_shifted_multipliers(scores)
    slopes, multiplier_rate = penalties.clip(shifted_multipliers), lagrangian.penalty * change[None]
    line = _LagrangianLine(
        lagrangian, change, descent, curvature, shifted_multipliers, slopes, multiplier_rate
    )
    bracket = dispatch_by_platform(
        lambda: iterate(ExactLineSearch(1 if get_placement().is_cpu else 5), line)
    )
    return step_scale * jnp.where(bracket.is_found, bracket.step, bracket.low)


class ExactLineSearch(IterativeSolver[_LagrangianLine, _Bracket]):
    """Newton's method on the derivative along the line, guarded by bisection."""

    trials_per_test: int
    max_trials: int = 30

    def init(self, line: _LagrangianLine) -> _Bracket:
        one = jnp.ones_like(line.descent)
        bracket = _Bracket(one, 0 * one, jnp.inf * one, ~(line.descent < 0), jnp.int32(0))
        # Where tests are costly, the one before the first trial is skipped.
        return bracket if self.trials_per_test == 1 else self.step(line, bracket)

    def step(self, line: _LagrangianLine, bracket: _Bracket) -> _Bracket:
        if self.trials_per_test == 1:
            return _refine_bracket(line, bracket)
        return jax.lax.fori_loop(
            0, self.trials_per_test, lambda _, b: _refine_bracket(line, b), bracket, unroll=True
        )

    def terminate(self, line: _LagrangianLine, bracket: _Bracket) -> jax.Array:
        return bracket.is_found | (bracket.trial_count >= self.max_trials)


def _refine_bracket(line: _LagrangianLine, bracket: _Bracket) -> _Bracket:
    lagrangian, change, descent, curvature, shifted_multipliers, slopes, multiplier_rate = line
    (step, low, high, was_found, trials), penalties = bracket, lagrangian.program.penalties
    trial_multipliers = shifted_multipliers + step * multiplier_rate
    trial = penalties.clip(trial_multipliers)
    first_derivative = descent + step * curvature + matmul((trial - slopes).sum(0), change)
    second_derivative = curvature + matmul(
        lagrangian.compute_hessian_weights(penalties.is_active(trial)), change**2
    )
    low, high = (
        jnp.where(first_derivative < 0, step, low),
        jnp.where(first_derivative < 0, high, step),
    )
    guess = step - safe_divide(first_derivative, second_derivative, -jnp.inf)
    guarded = jnp.where(low > 0, jnp.minimum(jnp.sqrt(low * high), 8 * low), high / 8)

    def has_decreased() -> jax.Array:
        excess_terms = (trial - slopes) * (2 * trial_multipliers - trial - slopes)
        excess = safe_divide(excess_terms, lagrangian.penalty).sum()
        return excess + step**2 * curvature <= -1.98 * step * descent

    # A rare class gives a small slope far beyond the minimum, so there the value must fall too.
    is_flat = abs(first_derivative) <= -0.02 * descent
    if get_placement().is_cpu:
        is_flat = jax.lax.cond(is_flat & (first_derivative > 0), has_decreased, lambda: is_flat)
    else:
        is_flat &= (first_derivative <= 0) | has_decreased()
    found = was_found | is_flat
    guess = jnp.where((guess > low) & (guess < high), guess, guarded)
    return _Bracket(jnp.where(found, step, guess), low, high, found, trials + 1)
