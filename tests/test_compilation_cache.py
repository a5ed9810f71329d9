"""The persistent compilation cache, each time in a new process."""

import json
import os
import subprocess
import sys

import pytest
from compression import zstd

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")

SCRIPT = """
import json, jax, jusvm
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
before = jax.config.jax_compilation_cache_dir
model = jusvm.convex_usvm([[-2.0], [2.0]], [-1, 1]).model
print(json.dumps({
    "w": round(model.w.item(), 3),
    "before": before,
    "directory": jax.config.jax_compilation_cache_dir,
    "max_size": jax.config.jax_compilation_cache_max_size,
    "hits": events.count("/jax/compilation_cache/cache_hits"),
}))
"""


def run_fit(cache_home, **variables):
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    output = subprocess.check_output(
        [sys.executable, "-W", "error::UserWarning", "-c", SCRIPT],
        env=environment | {"XDG_CACHE_HOME": str(cache_home)} | variables,
    )
    result = json.loads(output)
    assert result["w"] == 0.5
    return result


def test_later_process_reuses_cache_and_replaces_damaged_entries(tmp_path):
    first, directory = run_fit(tmp_path), tmp_path / "jusvm"
    assert (first["before"], first["directory"], first["hits"]) == (None, str(directory), 0)
    assert first["max_size"] == 2**26 and directory.stat().st_mode & 0o777 == 0o700
    assert run_fit(tmp_path)["hits"] > 0
    entries = list(directory.glob("*_solve_convex*-cache"))
    assert entries
    for entry in entries:
        content = bytearray(entry.read_bytes())
        assert content[4] & 4, "the frame has a checksum"
        content[len(content) // 2] ^= 1
        entry.write_bytes(content)
    run_fit(tmp_path)
    assert all(zstd.decompress(entry.read_bytes()) for entry in entries)


@pytest.mark.parametrize("case", ["disabled", "user_directory", "unusable"])
def test_cache_settings_are_unchanged(tmp_path, case):
    variables = {
        "disabled": {"JAX_ENABLE_COMPILATION_CACHE": "false"},
        "user_directory": {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "user")},
        "unusable": {},
    }[case]
    if case == "unusable":
        # Unlike permissions, this also stops a superuser.
        (tmp_path / "home").touch()
    result = run_fit(tmp_path / "home", **variables)
    assert result["directory"] == variables.get("JAX_COMPILATION_CACHE_DIR")
    assert result["max_size"] == -1 and not (tmp_path / "home" / "jusvm").exists()
