"""The parameters of a numeric feature, read from its columns and validated."""

from itertools import combinations

import numpy as np

from .column import Column, Points
from .feature import Feature

_MAX_MAGNITUDE = np.finfo(float).max / 4


def check_formats(feature: Feature, columns: list[Column]) -> None:
    """Raise ValueError for a cell that is text, is in another unit or has an ambiguous comma."""
    for column in (column for column in columns if not column.is_numeric):
        low, _, high = column.points
        # A column of bare numbers is in the feature's unit.
        if any(f.unit for f in column.formats):
            unit_mask = column.get_format_mask(
                lambda f: f.form and (f.unit != feature.unit or f.has_mixed_units)
            )
            # 0 is often written without a unit.
            unit_mask &= (low != 0) | (high != 0) | column.get_format_mask(lambda f: f.unit)
            if unit_mask.any():
                column.raise_cell_error(
                    unit_mask,
                    "mixed units",
                    f"The feature's unit is {feature.unit or None!r}. Write every cell in one "
                    f"unit, or pass columns={{{column.name!r}: 'category'}} for labels.",
                )
        if feature.kind == "number" or len(columns) > 1:
            _reject_ambiguous_commas(column)


def _reject_ambiguous_commas(column: Column) -> None:
    if (comma_mask := column.get_format_mask(lambda f: f.has_ambiguous_comma)).any():
        column.raise_cell_error(
            comma_mask,
            "a comma that may separate thousands, decimals or two bounds",
            "Remove it or set the reader's thousands= or decimal= option, and write a negative "
            "number with a minus sign. For two bounds, pass "
            f"columns={{{column.name!r}: 'interval'}}.",
        )


def _get_unpair_remedy(columns: list[Column]) -> str:
    unpaired = dict.fromkeys((column.name for column in columns), "number")
    return f"If the columns are unrelated, pass columns={unpaired}."


def _reject_infinite(column: Column, infinite_mask: np.ndarray) -> None:
    if np.count_nonzero(infinite_mask):
        remedy = "Give a finite value, or NaN for a missing one."
        column.raise_cell_error(infinite_mask, "an infinite value", remedy)


def read_errors(columns: list[Column]) -> list[np.ndarray]:
    """Return the value and its errors, the upper one first, with NaN where they are missing."""
    value, error, *lower_error = (column.numbers for column in columns)
    for column in columns:
        # Adding an error to a value must not overflow either.
        _reject_infinite(column, abs(column.numbers) > _MAX_MAGNITUDE)
    if np.count_nonzero(negative_mask := error < 0):
        remedy = "Correct the cell"
        if lower_error:
            swapped = "asymmetric", *(columns[i].name for i in (0, 2, 1))
            remedy += f", or if these are the lower errors, pass columns={{'name': {swapped}}}"
        remedy += f". {_get_unpair_remedy(columns)}"
        columns[1].raise_cell_error(negative_mask, "a negative error", remedy)
    # Catalogues write a lower error with either sign.
    return [value, error, *map(abs, lower_error)]


def read_points(feature: Feature, columns: list[Column]) -> Points:
    """Return the checked low, middle and high points. An end that is not finite is open."""
    if len(columns) == 1:
        low, middle, high = columns[0].points
    else:
        low, high = columns[0].numbers, columns[-1].numbers
        middle = columns[1].numbers if len(columns) == 3 else None
    if low is high:
        _reject_infinite(columns[0], np.isinf(low))
        return low, middle, high
    _reject_infinite(columns[0], low == np.inf)
    _reject_infinite(columns[-1], high == -np.inf)
    if middle is not None:
        _reject_infinite(columns[len(columns) // 2], np.isinf(middle))
    for first, second in combinations(columns, 2):
        if (reversed_mask := first.numbers > second.numbers).any():
            row = int(reversed_mask.argmax())
            raise ValueError(
                f"feature {feature.name!r} has a reversed interval at {first.format_row(row)}: "
                f"column {first.name!r} is {first.format_cell(row)}, "
                f"above column {second.name!r} at {second.format_cell(row)} "
                f"({reversed_mask.sum()} of {len(reversed_mask)} rows). "
                f"Correct or remove such rows. {_get_unpair_remedy(columns)}"
            )
    return low, middle, high
