"""Calling a model on rows: at the model's precision, and with few compilations."""

import weakref
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._core.arrays import get_array_namespace
from .._core.padding import get_padded_query_count, make_padded_index
from .._core.placement import (
    get_abstract_mesh,
    get_placement,
    get_requested_devices,
    is_committed,
    is_under_transform,
)
from .._core.precision import is_float64_reliable, is_host_float64, is_x64_enabled
from .._core.sharding import evaluate_on_query_devices
from .._variables.base import UncertainVariable
from .._variables.piecewise import as_variable

_CHUNK_ROWS = 2**16
_MIN_ROWS_PER_DEVICE = 256
# More rows than this stay on their accelerator, at the cost of a compilation for each size.
_MAX_ROWS_TO_FETCH = 2**14
# By the id of a live model, since comparing two models compares all their arrays.
_prepared_models: dict[tuple, Any] = {}


def cache_on_device[Tree](prepare: Callable[[Tree], Tree], model: Tree) -> Tree:
    """Return ``prepare(model)``, computed and transferred once in the life of a host model."""
    if is_under_transform() or not get_abstract_mesh(()).empty:
        return prepare(model)
    key = prepare, id(model), is_x64_enabled()
    if key not in _prepared_models:
        arrays, static = eqx.partition(_view_host_arrays(prepare(model)), eqx.is_array)
        _prepared_models[key] = eqx.combine(jax.device_put(arrays), static)
        weakref.finalize(model, _prepared_models.pop, key, None)
    return _prepared_models[key]


def evaluate_model(
    method: Callable[..., jax.Array], model: Any, x: Any, *args: Any, split_rows: bool = False
) -> jax.Array:
    """Return ``method(model, x, *args)``, which has a leading axis for the rows of x.

    With ``split_rows``, rows that have no device yet are split over all local devices.
    """
    if is_under_transform():
        return evaluate_on_query_devices(method, model, as_variable(x), *args)
    is_float64 = any(map(is_host_float64, jax.tree.leaves(model)))
    if is_x64_enabled() or not (is_float64 and is_float64_reliable(x)):
        return _evaluate_in_buckets(method, model, x, args, split_rows)
    # A float64 model's offset and rows may not survive rounding, though its scores do.
    with jax.enable_x64(True):
        result = _evaluate_in_buckets(method, _view_host_arrays(model), x, args, split_rows)
        if result.dtype != np.float64:
            return result
        sharding = result.sharding if result.committed else None
        return jax.device_put(np.asarray(result, np.float32), sharding)


def _view_host_arrays[Tree](tree: Tree) -> Tree:
    """JAX keeps a float32 copy of an array that a ``jit`` closed over, and finds it by identity."""
    return jax.tree.map(lambda leaf: leaf.view() if is_host_float64(leaf) else leaf, tree)


def _evaluate_in_buckets(
    method: Callable[..., jax.Array], model: Any, x: Any, args: tuple[Any, ...], split_rows: bool
) -> jax.Array:
    """Pad and slice on the host, since each new shape on a device keeps a compilation alive."""
    shape, is_on_host = np.shape(x), get_array_namespace(x) is np
    if (
        len(shape) < 2
        or shape[0] == 0
        or not get_abstract_mesh((model, x)).empty
        or not (is_on_host or shape[0] <= _MAX_ROWS_TO_FETCH or get_placement(x).is_cpu)
    ):
        return evaluate_on_query_devices(method, model, as_variable(x), *args)
    target = next((leaf.sharding for leaf in jax.tree.leaves(x) if is_committed(leaf)), None)
    devices = jax.local_devices()
    device_count = len(devices) if split_rows and is_on_host else 1
    if shape[0] < _MIN_ROWS_PER_DEVICE * device_count or get_requested_devices(model):
        device_count = 1
    if device_count > 1:
        target = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), ("rows",)), jax.P("rows"))
    rows = as_variable(x if is_on_host else jax.device_get(x))

    def evaluate_chunk(chunk: UncertainVariable) -> jax.Array:
        size = get_padded_query_count(len(chunk))
        if (size := size + -size % device_count) > len(chunk):
            chunk = chunk[make_padded_index(len(chunk), size)]
        chunk = chunk if target is None else jax.device_put(chunk, target)
        return evaluate_on_query_devices(method, model, chunk, *args)

    if shape[0] <= _CHUNK_ROWS:
        chunks = [rows]
    else:
        chunks = [rows[start : start + _CHUNK_ROWS] for start in range(0, shape[0], _CHUNK_ROWS)]
    results = list(map(evaluate_chunk, chunks))
    parts = [np.asarray(result)[: len(c)] for result, c in zip(results, chunks, strict=True)]
    is_requested = results[0].committed and device_count == 1
    return jax.device_put(np.concatenate(parts), results[0].sharding if is_requested else None)
