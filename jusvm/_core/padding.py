"""Rounding shapes up to a few sizes, so that similar inputs share one compilation."""

from typing import Any

import numpy as np


def get_padded_row_count(row_count: int) -> int:
    """Round training rows up: to a power of two up to 1,024, and then by at most a quarter."""
    power = max(128, 1 << (row_count - 1).bit_length())
    return power if power <= 1024 else row_count + -row_count % (power // 8)


def get_padded_query_count(row_count: int) -> int:
    """Round query rows up to one of about 80 sizes, by at most 255 rows or a sixteenth."""
    if row_count <= 64:
        return next(size for size in (1, 16, 64) if size >= row_count)
    return row_count + -row_count % max(256, 1 << (row_count - 1).bit_length() >> 5)


def get_padded_term_count(term_count: int) -> int:
    """Round up the terms of a sum that, unlike a fit, cannot skip its padding."""
    return term_count + -term_count % 128


def get_padded_column_count(column_count: int) -> int:
    return column_count + -column_count % 4


def make_padded_index(count: int, size: int) -> np.ndarray:
    return np.minimum(np.arange(size), count - 1)


def pad_rows(x: Any) -> Any:
    """Repeat the last row up to `get_padded_row_count`."""
    return x[make_padded_index(len(x), get_padded_row_count(len(x)))]


def pad_columns(x: Any) -> Any:
    """Append columns of 0, of the last column's kind, up to `get_padded_column_count`."""
    d = x.shape[1]
    if (size := get_padded_column_count(d)) == d:
        return x
    return x[:, make_padded_index(d, size)] * (np.arange(size) < d).astype(x.dtype)[None]
