"""How much memory a device has left, and the refusal of jobs that need more."""

from pathlib import Path

import psutil

from .placement import get_placement

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
# By controller name, which is empty in version 2: the limit, the usage, and its reclaimable part.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def get_free_memory() -> int:
    """Return the bytes that each device in use has available. CPU devices share the host's."""
    devices = get_placement().devices
    statistics = [stats for device in devices if (stats := device.memory_stats())]
    if statistics:
        return min(stats["bytes_limit"] - stats["bytes_in_use"] for stats in statistics)
    return min([psutil.virtual_memory().available, *_read_cgroup_headroom()]) // (len(devices) or 1)


def _read_cgroup_headroom() -> list[int]:
    """Return the bytes left under each limit of this process's control group and its ancestors.

    psutil reports the host's memory, even inside a container.
    """
    headroom = []
    lines = _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else []
    for _, controller, name in (line.split(":", 2) for line in lines):
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_file, reclaimable_key = _CGROUP_FILES[controller]
        group = Path(name.lstrip("/"))
        for directory in (_CGROUP_ROOT / controller / path for path in (group, *group.parents)):
            try:
                limit, usage = (int((directory / f).read_text()) for f in (limit_file, usage_file))
                stats = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):
                # The group is outside the container's view, or its limit is "max".
                continue
            headroom.append(max(0, limit - usage + int(stats.get(reclaimable_key, 0))))
    return headroom


def require_memory(
    sharded_bytes: float, job: str, remedy: str, replicated_bytes: float = 0
) -> None:
    """Refuse a job that would exhaust a device. The devices split ``sharded_bytes`` evenly."""
    shard_count = get_placement().shard_count
    required = sharded_bytes / shard_count + replicated_bytes
    if required > 2**28 and required > (free := get_free_memory()):
        scope = f" on each of {shard_count} devices" if shard_count > 1 else ""
        raise MemoryError(
            f"{job} needs about {required / 2**30:,.1f} GiB{scope}, and {free / 2**30:,.1f} GiB "
            f"is free. {remedy}"
        )
