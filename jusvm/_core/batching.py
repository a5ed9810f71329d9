"""Rules that change how a computation behaves under ``vmap``."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from .arrays import is_traced
from .placement import dispatch_by_platform, get_placement, use_placement


def apply_with_batching_rule(
    unbatched_fn: Callable[..., Any], rule: Callable[..., tuple[Any, bool]], *arguments: Any
) -> Any:
    """Return ``unbatched_fn(*arguments)``, which a ``vmap`` replaces with a call of ``rule``.

    ``rule(batch_size, in_axes, *arguments)`` gets an axis of 0 or ``None`` for each leaf, and
    returns the result and whether it has a leading batch axis.
    """
    arrays, static = eqx.partition(arguments, eqx.is_array)
    # JAX may call the rule long after this function has returned.
    placement = get_placement()

    @jax.custom_batching.custom_vmap
    def function(arrays: Any) -> Any:
        return unbatched_fn(*eqx.combine(arrays, static))

    @function.def_vmap
    def apply_rule(batch_size: int, batched: list[Any], arrays: Any) -> tuple[Any, Any]:
        in_axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched[0])
        with use_placement(placement):
            result, is_batched = rule(batch_size, in_axes, *eqx.combine(arrays, static))
        return result, jax.tree.map(lambda _: is_batched, result)

    return function(arrays)


def has_batch_axis(in_axes: Any) -> bool:
    return bool(jax.tree.leaves(in_axes))


def vectorize(function: Callable[..., Any], in_axes: Any, *arguments: Any) -> Any:
    """Apply ``vmap`` to the arrays among ``arguments``."""
    arrays, static = eqx.partition(arguments, eqx.is_array)
    return jax.vmap(lambda arrays: function(*eqx.combine(arrays, static)), (in_axes,))(arrays)


def map_sequentially_on_cpu(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that a ``vmap`` on a CPU should run for one batch element at a time.

    Batched, each element would wait for the slowest at every loop and take both sides of every
    branch. An accelerator has the width to hide that; a CPU does not.
    """
    placement = get_placement()
    if not is_traced(arguments) or (placement.is_final and not placement.is_cpu):
        return function(*arguments)

    def rule(batch_size: int, in_axes: Any, *arguments: Any) -> tuple[Any, bool]:
        is_batched = jax.tree.map(lambda axis: axis == 0, in_axes, is_leaf=lambda a: a is None)
        batched, shared = eqx.partition(arguments, is_batched)

        def run_element(element: Any) -> Any:
            return map_sequentially_on_cpu(function, *eqx.combine(element, shared))

        def run_batch() -> Any:
            if get_placement().is_cpu:
                return jax.lax.map(run_element, batched)
            return vectorize(function, in_axes, *arguments)

        return dispatch_by_platform(run_batch), True

    return apply_with_batching_rule(function, rule, *arguments)


@jax.custom_batching.custom_vmap
def reduce_any_over_batch(flag: jax.Array) -> jax.Array:
    """Share flags across a ``vmap``, under which a ``cond`` would otherwise run both branches."""
    return flag


reduce_any_over_batch.def_vmap(
    lambda _size, _batched, flags: (reduce_any_over_batch(flags.any(0)), False)
)
