"""One column as arrays, with errors that name the column and the row."""

import re
from collections.abc import Callable
from datetime import date, time, timedelta
from functools import cached_property
from typing import Any, NoReturn

import narwhals as nw
import numpy as np
import pandas as pd

from .cells import CellFormat, ParsedCells, parse_cells

# With more distinct values than this, cells like "12 kg" are measurements and not labels.
_MAX_LABELS_WITH_UNITS = 12
# The suffixes of labels such as 1st, 3a and 4WD.
_LABEL_SUFFIX = re.compile(r"|st|nd|rd|th|[a-z]|[A-Z]+")
_NOT_REAL = date, time, timedelta, np.datetime64, np.timedelta64, pd.Period, complex
_BIN = re.compile(r"\(.*,.*\]|\[.*,.*\)")

type Points = tuple[np.ndarray, np.ndarray | None, np.ndarray]


class Column:
    """One column of a frame. Text is parsed once for each distinct cell.

    ``row_indices`` lists the frame's rows that belong to it, if not all do. A caller that has
    fetched the ``cells`` already passes them.
    """

    def __init__(
        self,
        name: str,
        frame: nw.DataFrame[Any],
        label: Any,
        row_indices: np.ndarray | None,
        cells: np.ndarray | None = None,
    ) -> None:
        self.name, self.frame, self.label, self.row_indices = name, frame, label, row_indices
        self._is_fetched = cells is not None
        if cells is not None:
            self.cells = cells

    @cached_property
    def series(self) -> nw.Series[Any]:
        return self.frame.get_column(self.label)

    @cached_property
    def cells(self) -> np.ndarray:
        """The cells, in a numeric dtype or as objects."""
        series = self.series
        if series.dtype.is_nested() or (values := series.to_numpy()).ndim > 1:
            values = np.fromiter(series.to_list(), object)
        if series.dtype == nw.Categorical and series.null_count():
            # PyArrow converts a null in a dictionary of numbers to one of the categories.
            values = np.where(series.is_null().to_numpy(), None, values)  # type: ignore[call-overload]
        return values if self.row_indices is None else values[self.row_indices]

    def format_cell(self, row: int) -> str:
        value = self.cells[row]
        return f"{str(value)!r:.80}" if isinstance(value, str) else f"{value!s:.80}"

    def format_row(self, row: int) -> str:
        position = row if self.row_indices is None else self.row_indices[row]
        index = nw.maybe_get_index(self.frame)
        label = position if index is None else index[position]
        return f"row {label!r}" if isinstance(label, str) else f"row {label}"

    def raise_cell_error(self, row_mask: np.ndarray, problem: str, remedy: str) -> NoReturn:
        """Raise ValueError for the first row in ``row_mask``."""
        row, other_count = int(row_mask.argmax()), int(row_mask.sum()) - 1
        raise ValueError(
            f"column {self.name!r} has {problem} at {self.format_row(row)}: {self.format_cell(row)}"
            + (f" (and at {other_count} more)" if other_count else "")
            + f". {remedy}"
        )

    def get_format_mask(self, predicate: Callable[[CellFormat], Any]) -> np.ndarray:
        """Return the rows whose cell has a format that satisfies ``predicate``."""
        return self._parsed_cells.get_mask(predicate)[self.factorized[0]]

    @cached_property
    def factorized(self) -> tuple[np.ndarray, list[Any]]:
        """Each row's index among the distinct cells, the last of which is empty, at index −1."""
        if self._is_fetched and len(self.cells) == 1 and isinstance(self.cells[0], str):
            return np.zeros(1, int), [self.cells[0], ""]
        # pandas factorizes its own text without creating an object for each cell.
        is_native = self.row_indices is None and self._has_pandas_text
        try:
            codes, values = pd.factorize(self.series.to_native() if is_native else self.cells)
        except TypeError:
            codes, values = pd.factorize(np.fromiter(map(self._make_hashable, self.cells), object))
        first = values[0] if len(values) else None
        if isinstance(getattr(first, "left", first), _NOT_REAL):
            raise ValueError(
                f"column {self.name!r} has dtype {self.series.dtype}, with values such as "
                f"{first}. Convert it to real numbers in a unit of your choice, or pass "
                f"columns={{{self.name!r}: 'drop'}}."
            )
        cells = values.tolist()
        return codes, [
            *(map(self._make_hashable, cells) if isinstance(first, tuple) else cells),
            "",
        ]

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the cells are numbers that need no parsing."""
        return not self._has_pandas_text and self.cells.dtype.kind in "biuf"

    @property
    def _has_pandas_text(self) -> bool:
        return (
            not self._is_fetched
            and self.series.implementation.is_pandas()
            and self.series.dtype == nw.String
        )

    @cached_property
    def is_categorical(self) -> bool:
        """Whether the dtype declares labels. The bins that ``cut`` makes are intervals."""
        return self.series.dtype in (nw.Categorical, nw.Enum) and not self.is_binned

    @cached_property
    def is_binned(self) -> bool:
        cells = self.factorized[1][:-1]
        return bool(cells) and all(
            isinstance(cell, pd.Interval) or _BIN.fullmatch(str(cell)[:100]) for cell in cells
        )

    @cached_property
    def is_text(self) -> bool:
        """Whether the column holds labels, as opposed to numbers with a few malformed cells."""
        if self.is_categorical or self.is_numeric:
            return self.is_categorical
        parsed, codes = self._parsed_cells, self.factorized[0]
        text_mask = parsed.get_mask(lambda f: f.kind == "text")
        if len(text_mask) - 1 <= _MAX_LABELS_WITH_UNITS:
            units = {f.unit for f in self.formats if f.kind != "missing"}
            is_suffixed = len(units) > 1 and all(map(_LABEL_SUFFIX.fullmatch, units))
            if text_mask.any() or (is_suffixed and self.kind == "number"):
                text_mask |= parsed.get_mask(lambda f: f.unit[:1].isalpha())
        numeric_mask = parsed.get_mask(lambda f: f.kind != "missing") & ~text_mask
        return bool(
            text_mask[codes].sum() > numeric_mask[codes].sum()
            and text_mask.sum() >= numeric_mask.sum()
        )

    @property
    def formats(self) -> list[CellFormat]:
        return [] if self.is_numeric else self._parsed_cells.formats

    @property
    def kind(self) -> str:
        """The most general kind among the cells that are not ambiguous."""
        kinds = {f.kind for f in self.formats if not f.has_ambiguous_comma}
        return next((kind for kind in ("zigzag", "interval") if kind in kinds), "number")

    @cached_property
    def points(self) -> Points:
        """Each row's low, middle and high point: NaN if not given, and infinite at an open end."""
        if self.is_numeric:
            low = high = self.cells.astype(np.float64, copy=False)
            return low, None, high
        remedy = f"or pass columns={{{self.name!r}: 'category'}} if the cells are labels."
        if (text_mask := self.get_format_mask(lambda f: f.kind in ("text", "malformed"))).any():
            self.raise_cell_error(
                text_mask,
                "a non-numeric value",
                f"Correct or clear the cell, write numbers with a decimal point and no thousands "
                f"separator (see the reader's decimal= and thousands=), {remedy}",
            )
        points, codes = self._parsed_cells.points, self.factorized[0]
        low = points[0, codes]
        if all(f.kind in ("number", "missing") for f in self.formats):
            return low, None, low
        middle, high = None, points[2, codes]
        reversed_mask = low > high
        if any(f.kind == "zigzag" for f in self.formats):
            middle = points[1, codes]
            reversed_mask |= (low > middle) | (middle > high)
        if reversed_mask.any():
            self.raise_cell_error(
                reversed_mask, "a reversed interval", f"Sort its bounds, {remedy}"
            )
        return low, middle, high

    @property
    def missing_mask(self) -> np.ndarray:
        return np.isnan(self.points[0]) | np.isnan(self.points[2])

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each row's scalar value. Raises ValueError for a range."""
        remedy = "This column is one parameter of a feature, so each cell must be a scalar."
        low, _, high = self.points
        if low is not high and (range_mask := low < high).any():
            self.raise_cell_error(range_mask, "a range", remedy)
        return low

    @cached_property
    def _parsed_cells(self) -> ParsedCells:
        return parse_cells(self.factorized[1])

    def _make_hashable(self, cell: Any) -> Any:
        """Write a cell that holds a collection as text."""
        if isinstance(cell, dict):
            # Arrow and Polars store an interval of pandas as this struct.
            if list(cell) != ["left", "right"]:
                raise ValueError(
                    f"column {self.name!r} holds structs with the fields {list(cell)}. Unnest it "
                    f"into columns such as '{self.name}_lo' and '{self.name}_hi'."
                )
            cell = list(cell.values())
        if isinstance(cell, list | tuple | set | np.ndarray):
            items = sorted(cell) if isinstance(cell, set) else cell
            # A missing bound is an open end.
            texts = (
                ("inf" if index else "-inf") if pd.isna(item) is True else str(item)
                for index, item in enumerate(items)
            )
            return f"[{', '.join(texts)}]"
        return cell
