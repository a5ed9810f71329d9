"""A pytree as the arrays that ``jax.jit`` traces, and a hashable remainder."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import numpy as np


@dataclasses.dataclass(frozen=True)
class StaticPart:
    """A pytree's structure and static leaves, with ``None`` for each array."""

    structure: Any
    leaves: tuple[Any, ...]

    def combine(self, arrays: list[Any]) -> Any:
        return jax.tree.unflatten(self.structure, eqx.combine(arrays, list(self.leaves)))


def partition_arrays(tree: Any) -> tuple[StaticPart, list[Any]]:
    """A NumPy integer is static like an ``int``, since it may be a count that sets a shape."""
    leaves, structure = jax.tree.flatten(tree)
    arrays, static_leaves = eqx.partition(
        leaves, lambda leaf: eqx.is_array(leaf) and not isinstance(leaf, np.integer)
    )
    return StaticPart(structure, tuple(static_leaves)), arrays
