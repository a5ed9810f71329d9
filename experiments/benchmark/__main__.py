"""Run the benchmark, and rewrite each table of docs/performance.md whose jobs have all run.

Pass job name prefixes to run a subset. The gpu jobs run only when named.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import jax

from . import auto, estimators, first_calls, fuzzy, gpu, gradients, scale, tables, usvm
from .harness import HEADER

PERFORMANCE_PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
CPU_SECTIONS = estimators, first_calls, fuzzy, auto, scale, tables, gradients, usvm
JOBS = {name: job for section in (*CPU_SECTIONS, gpu) for name, job in section.JOBS.items()}


def run_job(name: str) -> str:
    # Run each job in a subprocess, so that it shares no compilation cache or memory.
    rows = subprocess.check_output([sys.executable, "-m", __package__, "--job", name], text=True)
    print(rows, end="", flush=True)
    return rows


def replace_table(page: str, title: str, rows: str) -> str:
    """Replace the first table under a heading."""
    start = page.index(f"\n## {title}\n")
    table_pattern = re.compile(r"(^\|.*\n)+", re.MULTILINE)
    return page[:start] + table_pattern.sub(lambda _: f"{HEADER}\n{rows}", page[start:], count=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Jobs: {', '.join(JOBS)}")
    parser.add_argument("prefixes", nargs="*")
    parser.add_argument("--job", choices=JOBS, metavar="NAME", help="run one job in this process")
    arguments = parser.parse_args()
    if arguments.job:
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_enable_compilation_cache", False)
        jax.numpy.zeros(1).block_until_ready()
        for row in JOBS[arguments.job]():
            print(row, flush=True)
        return
    prefixes = tuple(arguments.prefixes) or ""
    if not any(name.startswith(prefixes) for name in JOBS):
        parser.error("no job matches")
    print(HEADER, flush=True)
    for section in (*CPU_SECTIONS, gpu) if prefixes else CPU_SECTIONS:
        outputs = [run_job(name) for name in section.JOBS if name.startswith(prefixes)]
        if len(outputs) == len(section.JOBS) and all(outputs):
            page = replace_table(
                PERFORMANCE_PAGE.read_text("utf-8"), section.TITLE, "".join(outputs)
            )
            PERFORMANCE_PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
