"""Strict JAX settings for the tests and for the examples in docstrings."""

import gc
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import settings

import jusvm

# The workers, their subprocesses and later runs share compilations, apart from the user's cache.
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parent / ".pytest_cache" / "home")
os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(2**29)
jax.config.update("jax_compilation_cache_max_size", 2**29)
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, jusvm=jusvm)


@pytest.fixture(autouse=True)
def _release_compilations():
    """Each compiled kernel takes memory mappings, and Linux allows a process only 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()
