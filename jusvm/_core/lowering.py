"""A call that is traced only once JAX knows the platform that it lowers the program for.

``lax.platform_dependent`` traces every platform's version. For a whole solver under ``vmap``, that
takes several times as long as tracing the one that runs.
"""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .placement import Placement, get_placement, use_placement
from .precision import is_x64_enabled

_deferred_call_p = Primitive("jusvm_deferred_call")
_deferred_call_p.multiple_results = True


def trace_at_lowering[Result](
    function: Callable[..., Result], result_like: Result, *arguments: Any
) -> Result:
    """Return ``function(*arguments)``, traced under a final placement, with a derivative of 0.

    ``result_like`` has the result's shapes and dtypes. ``function`` may not close over a tracer.
    """
    placement = get_placement()
    if placement.is_final:
        return function(*arguments)
    arrays, static = eqx.partition(arguments, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)
    result_leaves, result_structure = jax.tree.flatten(result_like)
    x64 = is_x64_enabled()

    def call_flat(*leaves: jax.Array) -> list[jax.Array]:
        with jax.enable_x64(x64):
            return jax.tree.leaves(
                function(*eqx.combine(jax.tree.unflatten(structure, leaves), static))
            )

    types = tuple((leaf.shape, leaf.dtype) for leaf in result_leaves)
    results = _deferred_call_p.bind(*leaves, function=call_flat, types=types, placement=placement)
    return jax.tree.unflatten(result_structure, results)


def _call_on(
    platform: str | None, *leaves: Any, function: Any, types: Any, placement: Placement
) -> list[jax.Array]:
    with use_placement(placement.finalize(platform or placement.platform)):
        return function(*leaves)


def _batch(leaves: Any, in_axes: Any, *, function: Any, types: Any, placement: Placement) -> Any:
    size = next(a.shape[axis] for a, axis in zip(leaves, in_axes, strict=True) if axis is not None)
    results = _deferred_call_p.bind(
        *leaves,
        function=jax.vmap(function, tuple(in_axes)),
        types=tuple(((size, *shape), dtype) for shape, dtype in types),
        placement=placement,
    )
    return results, [0] * len(results)


def _differentiate(primals: Any, _tangents: Any, **parameters: Any) -> Any:
    results = _deferred_call_p.bind(*primals, **parameters)
    return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]


_deferred_call_p.def_impl(functools.partial(_call_on, None))
_deferred_call_p.def_abstract_eval(
    lambda *_, types, **__: [jax.core.ShapedArray(shape, np.dtype(dtype)) for shape, dtype in types]
)
batching.primitive_batchers[_deferred_call_p] = _batch
ad.primitive_jvps[_deferred_call_p] = _differentiate
mlir.register_lowering(_deferred_call_p, mlir.lower_fun(functools.partial(_call_on, "gpu")))
mlir.register_lowering(_deferred_call_p, mlir.lower_fun(functools.partial(_call_on, "cpu")), "cpu")
