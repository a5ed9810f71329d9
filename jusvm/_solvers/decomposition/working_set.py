"""Which rows the next block holds."""

import functools

import jax
import jax.numpy as jnp

from ..._core.arrays import safe_divide
from ..._core.indexing import hash_to_uniform
from ..._core.placement import get_placement
from .dual import Costs

# Scores oscillate with a period of two iterations, and their moving average is nearer the optimum.
_AVERAGE_DECAY = 0.6
_CURRENT_SCORE_SHARE = 0.15


def update_average_score(average: jax.Array, score: jax.Array, iteration: jax.Array) -> jax.Array:
    return jnp.where(iteration == 0, score, _AVERAGE_DECAY * average + (1 - _AVERAGE_DECAY) * score)


def select_working_set(
    costs: Costs,
    coef: jax.Array,
    score: jax.Array,
    average_score: jax.Array,
    iteration: jax.Array,
    size: int,
) -> jax.Array:
    """Return distinct rows: about a third that should rise, a third that should fall, a third free.

    The worst violators are near copies of each other, and a block of them overshoots. So all but
    the worst pair are drawn by priority sampling, in proportion to their violation. One ranking
    serves the three groups, and a small group leaves its share to the others.
    """

    def compute_violations(score: jax.Array) -> jax.Array:
        above, below = costs.slopes(coef, score)
        # top_k is fast in float32 alone.
        return jnp.stack([-above, below]).astype(jnp.float32)

    def compute_odds(weights: jax.Array) -> jax.Array:
        weights = jnp.maximum(weights, 0)
        return functools.reduce(jnp.add, (safe_divide(group, group.sum()) for group in weights))

    current, average = compute_violations(score), compute_violations(average_score)
    odds = (
        _CURRENT_SCORE_SHARE * compute_odds(current)
        + (1 - _CURRENT_SCORE_SHARE) * compute_odds(average)
        + compute_odds(costs.is_free(coef).astype(jnp.float32)[None])
    )
    priority = jnp.where(
        odds > 0, odds / hash_to_uniform(len(coef), iteration), jnp.maximum(*average)
    )
    position, (worst_rise, worst_fall) = jnp.arange(len(coef)), jnp.argmax(current, axis=1)
    is_worst = (position == worst_rise) | (position == worst_fall)
    index = jax.lax.top_k(jnp.where(is_worst, jnp.inf, priority), size)[1]
    # In their own order, a CPU reads the rows from memory in one pass.
    return jnp.sort(index) if get_placement().is_cpu else index
