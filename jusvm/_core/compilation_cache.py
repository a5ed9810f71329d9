"""JAX's persistent compilation cache, in the user's cache directory."""

import atexit
import contextlib
import functools
import os
from pathlib import Path
from typing import Any

import jax
from platformdirs import user_cache_path

# Each setting's default in JAX, which a user who has changed it keeps, and its value here.
_SETTINGS = {
    "jax_compilation_cache_max_size": (-1, 2**26),
    # JAX scans every entry at each write, so many tiny ones would slow every compilation.
    "jax_persistent_cache_min_entry_size_bytes": (0, 2**13),
    # JAX's threshold would leave out all but the largest of a fit's programs.
    "jax_persistent_cache_min_compile_time_secs": (1, 0.1),
}
# The bit of a Zstandard frame's fifth byte that flags a checksum (RFC 8878).
_ZSTD_CHECKSUM_FLAG = 4


@functools.cache
def enable_compilation_cache() -> None:
    """Turn the cache on, unless the user has configured one or the directory is unusable."""
    config: Any = jax.config
    is_configured = config.jax_compilation_cache_dir or not config.jax_enable_compilation_cache
    # Processes that compile together must agree on what is cached, which local directories do not.
    if is_configured or jax.distributed.is_initialized():
        return
    # A user without a home directory gets RuntimeError.
    with contextlib.suppress(OSError, RuntimeError):
        directory = user_cache_path("jusvm")
        directory.mkdir(0o700, parents=True, exist_ok=True)
        # JAX executes the entries, and they hold any data that a compiled function closes over.
        status = directory.stat()
        if hasattr(os, "getuid") and status.st_uid != os.getuid():
            return
        directory.chmod(status.st_mode & 0o700)
        _verify_new_entries(directory)
        atexit.register(_verify_at_exit, directory)
        for name, (default, value) in _SETTINGS.items():
            if getattr(config, name) == default:
                config.update(name, value)
        config.update("jax_compilation_cache_dir", str(directory))


def _verify_at_exit(directory: Path) -> None:
    with contextlib.suppress(OSError):
        _verify_new_entries(directory)


def _verify_new_entries(directory: Path) -> None:
    """Check the entries changed since the last call. Raise OSError in a read-only directory."""
    marker = directory / "verified"
    verified_time = marker.stat().st_mtime_ns if marker.exists() else 0
    marker.unlink(missing_ok=True)
    marker.touch()
    for entry in directory.glob("*-cache"):
        # Another process may evict an entry at any time.
        with contextlib.suppress(FileNotFoundError):
            if entry.stat().st_mtime_ns >= verified_time:
                _verify_entry(entry)


def _verify_entry(entry: Path) -> None:
    """Delete a damaged entry, which JAX never replaces. Add a checksum, which JAX omits."""
    # GPU images lag behind Python's releases, and the benchmark has to import jusvm on them.
    from compression import zstd

    compressed = entry.read_bytes()
    try:
        executable = zstd.decompress(compressed)
    except zstd.ZstdError:
        executable = b""
    if not executable:
        entry.unlink()
    elif not compressed[4] & _ZSTD_CHECKSUM_FLAG:
        temporary = entry.with_name(f"{os.getpid()}.tmp")
        options: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
        temporary.write_bytes(zstd.compress(executable, options=options))
        temporary.replace(entry)
