"""A DataFrame of any library that narwhals supports, as columns by name."""

import functools
from collections import Counter
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from .column import Column
from .labels import normalize_text

Table = dict[str, Column]

_REAL = float, int, np.floating, np.integer, np.bool


def is_frame(data: Any) -> bool:
    """Whether ``data`` is a DataFrame, eager or lazy. Wrapping it to find out would cost more."""
    return hasattr(type(data), "columns")


def as_frame(data: Any) -> nw.DataFrame[Any]:
    if isinstance(data, np.ndarray | list) and np.ndim(np.asarray(data, object)) == 2:
        data = pd.DataFrame(data)
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError(f"X is a lazy {type(data).__name__}; collect it into a DataFrame first")
    if not isinstance(frame, nw.DataFrame):
        raise ValueError(
            f"X must be a DataFrame or a 2-D array; got {type(data).__name__}. Read a file with "
            "pandas, Polars or PyArrow first, and select one column as frame[[name]]."
        )
    return frame


@functools.lru_cache(4096, typed=True)
def normalize_header(label: Any) -> str:
    """Return ``label`` as normalized text, with the levels of a MultiIndex joined."""
    return normalize_text(" ".join(map(str, label)) if isinstance(label, tuple) else label)


def read_columns(frame: nw.DataFrame[Any], row_indices: np.ndarray | None = None) -> Table:
    """Return the columns by name, restricted to ``row_indices`` if those are given."""
    labels = frame.columns
    names = list(map(normalize_header, labels))
    if len(set(names)) < len(names):
        raise ValueError(
            f"more than one column is named {Counter(names).most_common(1)[0][0]!r}, ignoring "
            "whitespace. Rename or remove one."
        )
    cells: list[Any] = [None] * len(labels)
    if len(frame) == 1:
        # Fetching the row costs about as much as fetching two columns.
        cells = [
            np.array([cell]) if isinstance(cell, _REAL) else np.fromiter([cell], object)
            for cell in frame.row(0)
        ]
    return {
        name: Column(name, frame, label, row_indices, column_cells)
        for name, label, column_cells in zip(names, labels, cells, strict=True)
    }


def select_columns(table: Table, names: list[str]) -> Table:
    """Return the columns in ``names``, ignoring letter case where the match is unique."""
    selected = {name: table[name] for name in names if name in table}
    unused_names = [name for name in table if name not in selected]
    missing_names = [name for name in names if name not in selected]
    for name in missing_names:
        case_matches = [other for other in unused_names if other.casefold() == name.casefold()]
        if (
            len(case_matches)
            == 1
            == sum(other.casefold() == name.casefold() for other in missing_names)
        ):
            selected[name] = table[case_matches[0]]
    if missing_names := [name for name in missing_names if name not in selected]:
        raise ValueError(
            f"X is missing columns that were seen in fit: {missing_names}. "
            + (f"Its other columns are {unused_names[:10]}. " if unused_names else "")
            + "Add or rename them; their order does not matter."
        )
    return selected
