"""Proving that a kernel expansion keeps its sign over one of a row's nested boxes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._core.iterate import IterativeSolver, iterate
from .expansion import Expansion
from .flip_search import RESOLUTION, NestedBoxes
from .minorants import compute_minorant

_STACK_SIZE = 24
# A box that contracts to this share of its squared diagonal is bounded again before it is split.
_CONTRACTION_RATIO = 0.7
# A node's cost starts at the minimum, and from this depth doubles every 1.5 entries of the stack,
# since a deep stack predicts a tree that is too large to finish.
_MIN_NODE_COST, _MAX_NODE_COST, _SHALLOW_DEPTH = 2**-9, 2**-2, 4


class _State(NamedTuple):
    """All of the box at ``level`` is certified, but for the first ``depth`` boxes of ``stack``."""

    stack: Float[Array, "size 2 d"]
    depth: Int[Array, ""]
    level: Float[Array, ""]
    cost: Float[Array, ""]


class _Problem(NamedTuple):
    expansion: Expansion
    side: jax.Array
    boxes: NestedBoxes
    max_level: jax.Array


def certify_level(
    expansion: Expansion, side: jax.Array, boxes: NestedBoxes, max_level: jax.Array
) -> Float[Array, ""]:
    """Return a level up to ``max_level`` over whose box side·score is positive, or else ½."""
    return iterate(BranchAndBound(), _Problem(expansion, side, boxes, max_level)).level


class BranchAndBound(IterativeSolver[_Problem, _State]):
    """Depth-first branch and bound in which the level falls as the cost grows.

    The gap doubles with each unit of cost. What is certified stays so in the smaller box, so no
    work is repeated. The level reaches ½ within 12 units, or about 6,000 nodes.
    """

    def init(self, problem: _Problem) -> _State:
        expansion, side, boxes, max_level = problem
        stack = jnp.broadcast_to(boxes(max_level), (_STACK_SIZE, 2, len(expansion.scale)))
        return _State(stack, jnp.int32(1), max_level, jnp.zeros_like(side))

    def step(self, problem: _Problem, state: _State) -> _State:
        expansion, side, boxes, max_level = problem
        top = state.depth - 1
        level = jnp.clip(max_level - RESOLUTION * (jnp.exp2(state.cost) - 1), 0.5, state.level)
        outer, node = boxes(level), state.stack[top]
        box = jnp.stack([jnp.maximum(node[0], outer[0]), jnp.minimum(node[1], outer[1])])
        centre = (box[0] + box[1]) / 2
        radius = jnp.maximum(box[1] - centre, centre - box[0])
        minorant = compute_minorant(expansion, centre, radius, side)
        deficit = abs(minorant.slope).sum() - minorant.value
        is_resolved = (box[0] > box[1]).any() | (deficit < 0) | (minorant.termwise_bound > 0)
        # Only a lower level can resolve a box that holds a flip, or that the stack cannot split.
        is_blocked = ~is_resolved & ~((minorant.upper_bound > 0) & (top + 2 < _STACK_SIZE))

        box = _contract_box(box, centre, radius, minorant.slope, deficit)
        extent, previous_extent = (r * expansion.scale for r in ((box[1] - box[0]) / 2, radius))
        is_split = (extent**2).sum() > _CONTRACTION_RATIO * (previous_extent**2).sum()
        is_split &= ~is_blocked
        split_mask = is_split & (jnp.arange(len(extent)) == extent.argmax())
        children = _split_box(box, split_mask, minorant.slope)

        excess_depth = jnp.maximum(top - _SHALLOW_DEPTH, 0).astype(side.dtype)
        cost = jnp.minimum(_MIN_NODE_COST * jnp.exp2(excess_depth / 1.5), _MAX_NODE_COST)
        return _State(
            jax.lax.dynamic_update_slice_in_dim(state.stack, children, top, 0),
            jnp.where(is_resolved, top, state.depth + is_split),
            level,
            state.cost + jnp.where(is_blocked, _MAX_NODE_COST, cost),
        )

    def terminate(self, problem: _Problem, state: _State) -> jax.Array:
        return ~((state.depth > 0) & (state.level > 0.5))


def _contract_box(
    box: jax.Array, centre: jax.Array, radius: jax.Array, slope: jax.Array, deficit: jax.Array
) -> jax.Array:
    """Keep the part near the minorant's lowest corner, where it is within ``deficit`` of it."""
    reach = radius * (deficit / abs(slope) - 1)
    reach += 4 * jnp.finfo(reach.dtype).eps * (abs(centre) + radius)
    # On a large box the minorant overflows, and fmax and fmin then ignore its NaN.
    low = jnp.where(slope < 0, jnp.fmax(box[0], centre - reach), box[0])
    high = jnp.where(slope > 0, jnp.fmin(box[1], centre + reach), box[1])
    return jnp.stack([low, high])


def _split_box(box: jax.Array, split_mask: jax.Array, slope: jax.Array) -> jax.Array:
    """Halve the masked feature. The half of lower minorant comes last, to find a flip early."""
    middle = (box[0] + box[1]) / 2
    lower_half = jnp.stack([box[0], jnp.where(split_mask, middle, box[1])])
    upper_half = jnp.stack([jnp.where(split_mask, middle, box[0]), box[1]])
    halves = jnp.stack([lower_half, upper_half])
    return jnp.where((split_mask & (slope > 0)).any(), halves[::-1], halves)
