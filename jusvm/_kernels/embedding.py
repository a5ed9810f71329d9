"""Rows in the form that a kernel multiplies."""

from typing import Any

import equinox as eqx
import jax


class Embedding(eqx.Module):
    """Rows, with the features that a kernel derives from each one alone."""

    x: jax.Array
    features: jax.Array

    def __getitem__(self, index: Any) -> "Embedding":
        return Embedding(self.x[index], self.features[index])
