"""Standardising as a part of the fit, so that it happens inside each fold."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from .._core.solution import Solution
from .._models.standardized_model import StandardizedModel
from .._variables.scaling import standardizer


@dataclasses.dataclass(frozen=True)
class _StandardizedFit:
    """A class, not a closure, so that equal wrappers share one compilation."""

    fit: Callable[..., Solution]

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.fit)

    def __call__(
        self, x: Any, *data: Any, weight: ArrayLike | None = None, **options: Any
    ) -> Solution:
        scale = standardizer(x, weight)
        solution = self.fit(scale(x), *data, weight=weight, **options)
        return dataclasses.replace(solution, model=StandardizedModel(scale, solution.model))


def standardized(fit: Callable[..., Solution]) -> Callable[..., Solution]:
    """Wrap a solver so that it first standardises x, by the rows of positive weight alone.

    It also wraps a `multiclass` fit. The solution's model is a `StandardizedModel`.
    Its objective and slack are those of the standardised problem.

    Examples
    --------
    >>> x = np.array([[1000.0], [3000.0]])
    >>> print(jusvm.standardized(jusvm.convex_usvm)(x, [-1, 1]).model.decision(x).round(3))
    [-1.  1.]
    """
    return _StandardizedFit(fit)
