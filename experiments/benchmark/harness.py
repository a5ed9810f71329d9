"""Timing, peak memory, and the table that reports them."""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import psutil


class Timing(NamedTuple):
    result: Any
    first_seconds: float
    warm_seconds: float
    peak_megabytes: float


class Row(NamedTuple):
    """One comparison. ``peer_seconds`` is None without a peer, and ``accuracy`` is free text."""

    job: str
    timing: Timing
    peer: str
    peer_seconds: float | None
    accuracy: str

    def __str__(self) -> str:
        ratio = (self.peer_seconds or 0) / self.timing.warm_seconds
        cells = [
            self.job,
            format_duration(self.timing.first_seconds),
            format_duration(self.timing.warm_seconds),
            f"{self.timing.peak_megabytes:,.0f}".replace("nan", ""),
            self.peer,
            format_duration(self.peer_seconds) if self.peer_seconds else "",
            f"**{ratio:,.{(ratio < 20) + (ratio < 0.05)}f}×**" if ratio else "",
            self.accuracy,
        ]
        return "| " + " | ".join(cells) + " |"


HEADER = (
    "| Job | First call | Warm | Peak MB | Peer | Peer's time | Ratio | Accuracy |\n"
    + "| --- " * 8
    + "|"
)


def format_duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.{int(seconds < 100)}f} s"


def time_call(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return result, time.perf_counter() - start


def time_fastest_call(call: Callable[[], Any], budget_seconds: float = 3.0) -> tuple[Any, float]:
    """Return the result and the minimum time of up to 20 calls started within the time budget."""
    result, seconds = time_call(call)
    times = [seconds]
    while sum(times) < budget_seconds and len(times) < 20:
        times.append(time_call(call)[1])
    return result, min(times)


def measure_call(call: Callable[[], Any], repeat: bool = True) -> Timing:
    """Time the first call, which includes compilation, and then warm calls.

    Peak memory is the maximum RSS increase during the first call, including the compiler's. On a
    GPU it is JAX's peak allocation. With ``repeat=False``, both times are the first call's.
    """
    process, finished = psutil.Process(), threading.Event()
    rss_samples = [process.memory_info().rss]

    def sample_memory() -> None:
        while not finished.wait(0.01):
            rss_samples.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample_memory, daemon=True)
    sampler.start()
    result, first_seconds = time_call(call)
    finished.set()
    sampler.join()
    device_stats = jax.local_devices()[0].memory_stats()
    peak_bytes = (
        device_stats["peak_bytes_in_use"] if device_stats else max(rss_samples) - rss_samples[0]
    )
    return Timing(
        result,
        first_seconds,
        time_fastest_call(call)[1] if repeat else first_seconds,
        peak_bytes / 1e6,
    )
