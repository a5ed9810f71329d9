"""A model of standardised columns."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import get_array_namespace
from .._variables.base import UncertainVariable
from .._variables.scaling import Standardizer
from .base import Model
from .evaluation import evaluate_model


class StandardizedModel(Model):
    """A ``model`` of standardised columns, which takes rows in their original units."""

    standardizer: Standardizer
    model: Any

    def decision(self, x: UncertainVariable | ArrayLike) -> jax.Array:
        """Return the inner model's scores for the standardised rows."""
        return self._evaluate(lambda model, x: model.decision(x), x)

    def belief(self, x: UncertainVariable | ArrayLike) -> jax.Array:
        """Return the inner model's beliefs for the standardised rows."""
        return self._evaluate(lambda model, x: model.belief(x), x)

    def belief_bounds(self, x: UncertainVariable | ArrayLike) -> tuple[jax.Array, jax.Array]:
        """Return an inner `KernelModel`'s bounds on the beliefs for the standardised rows."""
        return self.model.belief_bounds(self.standardizer(x))

    def predict(self, x: UncertainVariable | ArrayLike, alpha: ArrayLike = 0.5) -> jax.Array:
        """Return the inner model's labels for the standardised rows."""
        return self._evaluate(lambda model, x: model.predict(x, alpha), x)

    def _evaluate(self, method: Callable[[Any, Any], jax.Array], x: Any) -> jax.Array:
        def standardize_and_call(outer: StandardizedModel, x: Any) -> jax.Array:
            return method(outer.model, outer.standardizer(x))

        # Standardising compiles for each batch size, unless NumPy does it.
        if get_array_namespace(self.standardizer, x) is np:
            return standardize_and_call(self, x)
        return evaluate_model(standardize_and_call, self, x)
