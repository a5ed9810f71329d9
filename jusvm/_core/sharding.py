"""Keeping a computation, and its results, on the devices that hold its inputs."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from .placement import get_abstract_mesh, get_placement, is_committed, use_placement


def follow_input_devices[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Decorate a public function so that it runs under the placement of its arguments."""

    @functools.wraps(function)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with use_placement(get_placement((args, kwargs))):
            if get_abstract_mesh((args, kwargs)).explicit_axes:
                return _call_with_auto_axes(function, args, kwargs, (args, kwargs))
            return function(*args, **kwargs)

    return run


def evaluate_on_query_devices[Result](
    method: Callable[..., Result], model: Any, x: Any, *args: Any
) -> Result:
    """Return ``method(model, x, *args)`` on the devices of x, to which the model is copied."""
    target = next((leaf.sharding for leaf in jax.tree.leaves(x) if is_committed(leaf)), None)
    if target is not None:
        if isinstance(target, jax.NamedSharding):
            target = jax.NamedSharding(target.mesh, jax.P())
        model = jax.tree.map(lambda a: jax.device_put(a, target) if is_committed(a) else a, model)
    with use_placement(get_placement((model, x))):
        if get_abstract_mesh((model, x)).explicit_axes:
            return _call_with_auto_axes(method, (model, x, *args), {}, x)
        return method(model, x, *args)


def _call_with_auto_axes(function: Callable[..., Any], args: Any, kwargs: Any, rows: Any) -> Any:
    """Let the compiler partition the gathers and sorts that explicit axes would reject.

    A result with one entry for each of the sharded ``rows`` is sharded like them, and any other
    result is replicated.
    """
    arrays, static = eqx.partition((args, kwargs), lambda leaf: isinstance(leaf, jax.Array))
    meshes = (getattr(a.sharding, "mesh", None) for a in jax.tree.leaves(arrays) if is_committed(a))
    mesh = next((mesh for mesh in meshes if mesh is not None), get_abstract_mesh(arrays))
    row_axes = {
        leaf.shape[:1]: jax.typeof(leaf).sharding.spec[0]
        for leaf in jax.tree.leaves(rows)
        if isinstance(leaf, jax.Array) and leaf.ndim and jax.typeof(leaf).sharding.spec[0]
    }

    def reshard_result(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array):
            return leaf
        spec = jax.P(row_axes[leaf.shape[:1]]) if leaf.shape[:1] in row_axes else jax.P()
        return jax.sharding.reshard(leaf, jax.NamedSharding(mesh, spec))

    auto_types = dict.fromkeys(mesh.explicit_axes, jax.sharding.AxisType.Auto)
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh.update_axis_types(auto_types)):
        args, kwargs = eqx.combine(jax.sharding.reshard(arrays, jax.P()), static)
        result = function(*args, **kwargs)
    return jax.tree.map(reshard_result, result)


def shard_rows(rows: jax.Array) -> jax.Array:
    """Have the compiler split ``rows`` over the automatic axes of their mesh, if any."""
    mesh = get_abstract_mesh(rows)
    return _constrain(rows, mesh, jax.P(mesh.auto_axes))


def replicate[Tree](tree: Tree) -> Tree:
    """Have every device hold all of ``tree``, so that work on it needs no communication."""
    return _constrain(tree, get_abstract_mesh(tree), jax.P())


def _constrain[Tree](tree: Tree, mesh: jax.sharding.AbstractMesh, spec: jax.P) -> Tree:
    if not mesh.auto_axes:
        return tree
    return jax.lax.with_sharding_constraint(tree, jax.NamedSharding(mesh, spec))
