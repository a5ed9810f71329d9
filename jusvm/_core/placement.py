"""Which devices a computation runs on, so that its algorithm can suit them."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax

from .arrays import is_traced


class Placement(NamedTuple):
    """Where a computation runs.

    Attributes
    ----------
    platform
        ``"cpu"``, ``"gpu"`` or ``"tpu"``.
    devices
        This process's devices that take part. Empty when compiling for an absent platform.
    shard_count
        The number of shards, in all processes, that the rows are split into.
    is_final
        False under a transform, where only lowering reveals the devices. The other fields then
        describe the concrete inputs or the default device.
    """

    platform: str
    devices: tuple[Any, ...]
    shard_count: int = 1
    is_final: bool = True

    @property
    def is_cpu(self) -> bool:
        return self.platform == "cpu"

    @property
    def compute_capability(self) -> float | None:
        """The CUDA compute capability, or ``None`` without an NVIDIA card."""
        is_cuda = self.devices and self.devices[0].client.platform_version.count("cuda")
        return float(self.devices[0].compute_capability) if is_cuda else None

    def finalize(self, platform: str) -> "Placement":
        """Return the final placement for a CPU, or else for any accelerator."""
        if self.is_cpu == (platform == "cpu"):
            return self._replace(is_final=True)
        return self._replace(platform=platform, devices=(), is_final=True)


# Unlike a context variable, this is part of jit's cache key.
_current_placement = jax.make_user_context(default_value=None)


def use_placement(placement: Placement) -> AbstractContextManager[Any]:
    return _current_placement(placement)


def get_placement(inputs: Any = ()) -> Placement:
    """Return the placement in use, or else the one that JAX gives a computation on ``inputs``."""
    if _current_placement.value is not None:
        return _current_placement.value
    devices = get_requested_devices(inputs) or jax.local_devices()[:1]
    local = tuple(device for device in devices if device.process_index == jax.process_index())
    if is_under_transform():
        mesh = get_abstract_mesh(inputs)
        shard_count = math.prod(mesh.shape[axis] for axis in mesh.auto_axes + mesh.explicit_axes)
        return Placement(devices[0].platform, local, shard_count, is_final=False)
    arrays = [leaf for leaf in jax.tree.leaves(inputs) if is_committed(leaf) and leaf.size]
    shard_counts = (a.size // math.prod(a.sharding.shard_shape(a.shape)) for a in arrays)
    return Placement(devices[0].platform, local, max(shard_counts, default=1))


def get_requested_devices(inputs: Any) -> list[Any]:
    """Return the devices of committed inputs, `jax.set_mesh` or `jax.default_device`, if any."""
    arrays = [leaf for leaf in jax.tree.leaves(inputs) if is_committed(leaf)]
    if arrays:
        devices = max((array.sharding.device_set for array in arrays), key=len)
        return sorted(devices, key=lambda device: device.id)
    if not is_under_transform() and not (mesh := jax.sharding.get_mesh()).empty:
        return list(mesh.devices.flat)
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    if isinstance(default, str):
        return jax.local_devices(backend=default)[:1]
    return [] if default is None else [default]


def is_under_transform() -> bool:
    """Whether a transform is active. ``jit`` stages even the calls whose arguments are concrete."""
    try:
        # This is the one public function that tells.
        jax.sharding.get_mesh()
    except ValueError:
        return True
    return False


def is_committed(value: Any) -> bool:
    return isinstance(value, jax.Array) and not is_traced(value) and value.committed


def get_abstract_mesh(inputs: Any) -> jax.sharding.AbstractMesh:
    """Return the mesh in context, or else that of ``inputs``. It is empty on a single device."""
    mesh = jax.sharding.get_abstract_mesh()
    for leaf in jax.tree.leaves(inputs):
        if mesh.empty and isinstance(leaf, jax.Array):
            mesh = jax.typeof(leaf).sharding.mesh
    return mesh


def dispatch_by_platform[Result](function: Callable[[], Result]) -> Result:
    """Call ``function`` under a final placement.

    Where a host has both, trace it for a CPU and for an accelerator, and compile only the version
    that the program is lowered for. Unlike `trace_at_lowering`, this is differentiable.
    """
    placement = get_placement()

    def trace_for(platform: str) -> Result:
        with use_placement(placement.finalize(platform)):
            return function()

    if placement.is_final or (placement.is_cpu and jax.default_backend() == "cpu"):
        return trace_for(placement.platform)
    return jax.lax.platform_dependent(
        cpu=lambda: trace_for("cpu"), default=lambda: trace_for("gpu")
    )
