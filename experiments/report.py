"""Table and figure output for the experiments."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

OUTPUT_DIRECTORY = Path("results")


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(f"\n{title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def format_mean_std(values: Any, digits: int = 3) -> str:
    """Return the mean ± the standard deviation."""
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


def create_axes(column_count: int = 1, row_count: int = 1) -> Any:
    """Return the axes of a new figure."""
    return Figure((4.6 * column_count, 3.8 * row_count), layout="constrained").subplots(
        row_count, column_count
    )


def save_figure(axes: Any, name: str) -> None:
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    np.ravel(axes)[0].figure.savefig(OUTPUT_DIRECTORY / f"{name}.png", dpi=90)
    print(f"\nWrote {OUTPUT_DIRECTORY / name}.png")
