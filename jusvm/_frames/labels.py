"""Cells and headers as text: normalization, missing-value markers and sets of labels."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

# pandas' default NA markers, which other readers keep as text, and the "?" of the UCI files.
MISSING_MARKERS = frozenset(
    ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"]
)

_ZERO_WIDTH_CHARACTERS = dict.fromkeys(map(ord, "\ufeff\u200b"))
# Normalization sorts each run of combining marks, in quadratic time.
_MAX_NORMALIZED_LENGTH = 1000


def normalize_text(value: Any) -> str:
    """Return a cell or header as NFC text, with whitespace collapsed and outer quotes removed."""
    text = " ".join(str(value).translate(_ZERO_WIDTH_CHARACTERS).split())
    text = unicodedata.normalize("NFC", text) if len(text) <= _MAX_NORMALIZED_LENGTH else text
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1].strip() if is_quoted else text


def fold_case(label: str) -> str:
    """Casefold a label, except one such as a or AA, whose letter case is often significant."""
    return label.casefold() if len(label) > 2 else label


def parse_labels(cell: Any, markers: Collection[str] = MISSING_MARKERS) -> tuple[str, ...]:
    """Return the categories that a cell allows: one, several for ``[x, f]``, none for a marker."""
    # An integer column with a missing value arrives as floats.
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return (str(int(cell)),)
    text = normalize_text(cell)
    is_set = text[:1] + text[-1:] in ("[]", "{}") and not isinstance(cell, pd.Interval)
    labels = map(normalize_text, re.split("[,;]", text[1:-1])) if is_set else [text]
    return tuple(dict.fromkeys(label for label in labels if label not in markers))
