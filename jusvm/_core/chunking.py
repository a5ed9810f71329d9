"""Running one function over a grid of indices: compiled once, in chunks that fit in memory."""

import functools
import itertools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, subjaxprs
from tqdm import tqdm

from .memory import get_free_memory, require_memory
from .partition import StaticPart, partition_arrays
from .placement import Placement, get_placement, get_requested_devices, use_placement
from .precision import is_x64_enabled
from .solution import statuses_only

# A fit holds about this many arrays the size of its largest at once.
_LIVE_ARRAYS = 6
# On a CPU, a vmap beats a loop only while the batch's arrays stay in the cache together.
_CACHE_BYTES = 2**20
_LARGE_RESULT_BYTES = 2**16
# XLA stores the operands and results of these. It fuses most other arrays away.
_MATERIALIZING_PRIMITIVES = frozenset(["dot_general", "while", "scan", "cond", "sort", "top_k"])


class _Chunking(NamedTuple):
    """A grid's ``shape``, one chunk's, and the axis of the chunk that the devices split."""

    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    device_axis: int

    def list_chunks(self) -> list[tuple[np.ndarray, ...]]:
        """Return each chunk's indices along every axis. The last index pads the last chunk."""
        per_axis = [
            np.minimum(np.arange(n + -n % size, dtype=np.int32), n - 1).reshape(-1, size)
            for n, size in zip(self.shape, self.chunk_shape, strict=True)
        ]
        return list(itertools.product(*per_axis))


class _BoundFunction(eqx.Module):
    """A function of a grid's indices, with those of its arguments that are not arrays."""

    function: Callable[..., Any]
    shape: tuple[int, ...]
    static_part: StaticPart

    def __call__(self, arrays: list[Any], *indices: jax.Array) -> Any:
        if len(indices) < len(self.shape):
            indices = jnp.unravel_index(indices[0], self.shape)
        return self.function(self.static_part.combine(arrays), *indices)


def map_in_chunks(
    function: Callable[..., Any],
    arguments: Any,
    shape: tuple[int, ...],
    chunk_size: int | None,
    progress: bool,
) -> Any:
    """Return ``function(arguments, *index)`` over a grid, as NumPy arrays with one leading axis.

    Each device takes a share. An accelerator runs as many elements at once as its memory holds,
    with one ``vmap`` for each axis, so that what does not depend on an axis is computed once. A
    CPU runs only small elements together, since all wait for the slowest, and gives each core its
    own chunk.
    """
    devices = get_requested_devices(arguments) or jax.local_devices()
    devices = [device for device in devices if device.process_index == jax.process_index()]
    placement = Placement(get_placement(arguments).platform, tuple(devices))
    mesh = jax.sharding.Mesh(np.array(devices), ("devices",))
    static_part, arrays = partition_arrays(arguments)
    arrays = jax.device_put(arrays, jax.NamedSharding(mesh, jax.P()))
    bound = _BoundFunction(function, shape, static_part)
    with use_placement(placement), statuses_only(True), jax.set_mesh(None):
        chunking, worker_count = _plan_chunks(bound, arrays, mesh, chunk_size)
        chunks = chunking.list_chunks()
        compiled = _run_chunk.lower(bound, mesh, chunking.device_axis, arrays, chunks[0]).compile()

    # JAX's settings are local to a thread, and this one decides what dtype the arguments have.
    x64 = is_x64_enabled()

    def run(chunk: tuple[np.ndarray, ...]) -> Any:
        with jax.enable_x64(x64):
            result = compiled(arrays, chunk)
            return jax.device_get(result) if placement.is_cpu else _fetch_without_repeats(result)

    count, results = math.prod(shape), list[Any]()
    pool = ThreadPoolExecutor(worker_count)
    try:
        with tqdm(total=count, unit="fit", delay=2, leave=False, disable=not progress) as bar:
            for result in pool.map(run, chunks):
                results.append(
                    jax.tree.map(_reuse_if_equal, results[0], result) if results else result
                )
                bar.update(min(math.prod(chunking.chunk_shape), count - bar.n))
    finally:
        # Ctrl-C must not wait for the fits that are running.
        pool.shutdown(wait=False, cancel_futures=True)
    computed = [np.ravel_multi_index(np.ix_(*chunk), chunking.shape).ravel() for chunk in chunks]
    order = np.unique(np.concatenate(computed), return_index=True)[1]
    return jax.tree.map(functools.partial(_stack_results, order), *results)


def _plan_chunks(
    bound: _BoundFunction, arrays: list[Any], mesh: jax.sharding.Mesh, chunk_size: int | None
) -> tuple[_Chunking, int]:
    """Return the chunks, and the number of threads that run them."""
    count, is_cpu = math.prod(bound.shape), get_placement().is_cpu
    shape = (count,) if is_cpu else bound.shape
    traced = _run_element.trace(bound, arrays, *(np.int32(0) for _ in shape))
    # A result as large as an argument is taken to be that argument, of which one copy is kept.
    argument_shapes = {array.shape for array in jax.tree.leaves(arrays) if array.ndim > 1}
    kept = [leaf for leaf in jax.tree.leaves(traced.out_info) if leaf.shape not in argument_shapes]
    with use_placement(Placement("cpu", ())):
        require_memory(
            2 * count * sum(leaf.size * leaf.dtype.itemsize for leaf in kept),
            f"Keeping {count:,} solutions",
            "Use a smaller grid or fewer folds.",
        )
    budget = get_free_memory() // 2
    if is_cpu:
        element_bytes = _LIVE_ARRAYS * _find_largest_array(traced.jaxpr.jaxpr, True)
        capacity = max(1, budget // element_bytes)
        worker_count = min(_count_cores(), capacity) if mesh.size == 1 and not chunk_size else 1
        max_size = chunk_size or max(
            1, min(_CACHE_BYTES // element_bytes, capacity // worker_count)
        )
        return _split_grid(shape, max_size, mesh.size, worker_count), worker_count
    # Fits share a kernel matrix and a pool, so only a trace of the whole chunk tells its memory.
    max_size = chunk_size or count
    while True:
        chunking = _split_grid(shape, max_size, mesh.size)
        chunk = chunking.list_chunks()[0]
        traced = _run_chunk.trace(bound, mesh, chunking.device_axis, arrays, chunk)
        required = _LIVE_ARRAYS * _find_largest_array(traced.jaxpr.jaxpr, False)
        size = math.prod(chunking.chunk_shape) // mesh.size
        if chunk_size or required <= budget or size == 1:
            return chunking, 1
        max_size = max(1, min(size // 2, size * budget // required))


def _split_grid(
    shape: tuple[int, ...], max_size: int, device_count: int, worker_count: int = 1
) -> _Chunking:
    """Fill a chunk from the last axis, with up to ``max_size`` elements on each device."""
    device_axis = int(np.argmin([-n % device_count / n for n in shape]))
    chunk_shape: list[int] = []
    for axis in reversed(range(len(shape))):
        multiple = device_count if axis == device_axis else 1
        extent = math.ceil(shape[axis] / multiple)
        size = math.ceil(extent / (worker_count * math.ceil(extent / (max_size * worker_count))))
        chunk_shape.insert(0, multiple * size)
        max_size //= size
    return _Chunking(shape, tuple(chunk_shape), device_axis)


@functools.partial(jax.jit, static_argnums=0)
def _run_element(bound: _BoundFunction, arrays: list[Any], *indices: jax.Array) -> Any:
    return bound(arrays, *indices)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run_chunk(
    bound: _BoundFunction,
    mesh: jax.sharding.Mesh,
    device_axis: int,
    arrays: list[Any],
    chunk: tuple[jax.Array, ...],
) -> Any:
    def map_axes(arrays: list[Any], axes: tuple[jax.Array, ...], *indices: jax.Array) -> Any:
        if not axes:
            return _run_element(bound, arrays, *indices)
        map_inner_axes = functools.partial(map_axes, arrays, axes[1:], *indices)
        if len(axes[0]) > 1:
            return jax.vmap(map_inner_axes)(axes[0])
        # A batch of one would still turn each loop's condition into a select over its state.
        return jax.tree.map(lambda leaf: leaf[None], map_inner_axes(axes[0][0]))

    run: Callable[..., Any] = map_axes
    if mesh.size > 1:
        specs = tuple(jax.P("devices" if a == device_axis else None) for a in range(len(chunk)))
        out_spec = jax.P(*[None] * device_axis, "devices")
        run = jax.shard_map(
            map_axes, mesh=mesh, in_specs=(jax.P(), specs), out_specs=out_spec, check_vma=False
        )
    size = math.prod(map(len, chunk))
    return jax.tree.map(lambda a: a.reshape(size, *a.shape[len(chunk) :]), run(arrays, chunk))


def _fetch_without_repeats(result: Any) -> Any:
    """Copy to the host, but only once a table that every element repeats, such as a model's x."""

    def compress(leaf: jax.Array) -> jax.Array:
        if leaf.ndim < 3 or leaf.nbytes <= _LARGE_RESULT_BYTES:
            return leaf
        is_repeated, first = _compare_with_first(leaf)
        return first if is_repeated else leaf

    fetched = jax.device_get(jax.tree.map(compress, result))
    return jax.tree.map(
        lambda a, b: a if a.shape == b.shape else np.broadcast_to(a, b.shape), fetched, result
    )


@jax.jit
def _compare_with_first(stacked: jax.Array) -> tuple[jax.Array, jax.Array]:
    return (stacked == stacked[:1]).all(), stacked[:1]


def _drop_broadcast(stacked: np.ndarray) -> np.ndarray:
    return stacked if stacked.strides[0] else stacked[:1]


def _reuse_if_equal(first: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Keep one copy of a large result that every chunk repeats."""
    if later.nbytes <= _LARGE_RESULT_BYTES:
        return later
    return first if np.array_equal(_drop_broadcast(first), _drop_broadcast(later)) else later


def _stack_results(order: np.ndarray, *parts: np.ndarray) -> np.ndarray:
    first = parts[0]
    is_shared = first.nbytes > _LARGE_RESULT_BYTES and all(part is first for part in parts)
    if is_shared and (_drop_broadcast(first)[1:] == first[0]).all():
        return np.broadcast_to(first[0], (len(order), *first.shape[1:]))
    stacked = np.concatenate(parts)
    return stacked[: len(order)] if (np.diff(order) == 1).all() else stacked[order]


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.lru_cache(maxsize=32)
def _find_largest_array(jaxpr: Jaxpr, counts_fused: bool) -> int:
    """Return the bytes of the largest array in a program, or of the largest that XLA stores."""
    sizes = [
        variable.aval.size * variable.aval.dtype.itemsize
        for equation in jaxpr.eqns
        if counts_fused or equation.primitive.name in _MATERIALIZING_PRIMITIVES
        for variable in equation.outvars + ([] if counts_fused else list(equation.invars))
        if isinstance(variable.aval, jax.core.ShapedArray)
    ]
    return max([1, *sizes, *(_find_largest_array(sub, counts_fused) for sub in subjaxprs(jaxpr))])
