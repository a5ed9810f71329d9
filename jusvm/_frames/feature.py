"""The record of one feature, and of its encoded cells."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Feature:
    """One feature of a table.

    Attributes
    ----------
    name
        Its name in the output.
    kind
        A kind of `FrameEncoder`'s ``columns``.
    columns
        Its source columns, in the order of the kind's parameters.
    quantiles
        The distribution of a missing value, for each output column: nine quantiles from the least
        value to the greatest. They are in log space for a lognormal.
    spread
        The median error, standard deviation or half-width, which replaces a missing one. It is
        ``None`` where ``fit`` saw none.
    categories
        The labels of a category, one for each of its output columns.
    unit
        The unit or currency that its cells state.
    has_indicator
        Whether an output column marks its missing values.
    """

    name: str
    kind: str
    columns: tuple[str, ...]
    quantiles: tuple[tuple[float, ...], ...] = ()
    spread: float | None = None
    categories: tuple[str, ...] = ()
    unit: str = ""
    has_indicator: bool = False

    @property
    def low(self) -> float:
        return self.quantiles[0][0]

    @property
    def high(self) -> float:
        return self.quantiles[0][-1]

    @property
    def output_names(self) -> list[str]:
        if self.kind == "category":
            return [f"{self.name}={label}" for label in self.categories]
        return [self.name]


class EncodedFeature(NamedTuple):
    """A feature's parameters with the rows on the last axis, and the rows that lack a value.

    The parameters are the two or three points from low to high, or a normal's e and σ. They are
    finite in every row. The mask is ``None`` where no value is missing.
    """

    parameters: list[np.ndarray]
    missing_mask: np.ndarray | None = None
