"""The jaxtyping annotations."""

import subprocess
import sys
from pathlib import Path


def test_annotated_shapes_hold_at_run_time():
    script = "from tests import shape_checks; shape_checks.trace_with_shape_checks()"
    command = [sys.executable, "-c", script]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
