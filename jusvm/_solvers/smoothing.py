"""Smooth approximations of the hinge and of |w|."""

import jax
import jax.numpy as jnp

from .._core.arrays import AnyArray
from .._models.hyperplane import Hyperplane
from .._variables.base import UncertainVariable
from .._variables.columns import concatenate
from .._variables.piecewise import Exact


def compute_soft_hinge(shortfall: AnyArray, width: AnyArray) -> jax.Array:
    return jax.nn.softplus(shortfall / width) * width


def compute_smoothed_score(
    model: Hyperplane, x: UncertainVariable, width: AnyArray
) -> UncertainVariable:
    """Return w·x + b, with each feature's width scaled by √(w² + width²) in place of |w|."""
    if isinstance(x, Exact):
        return model.score(x)
    size = jnp.hypot(model.w, width)
    parts = jnp.concatenate([model.w + size, model.w - size]) / 2
    return Hyperplane(parts, model.b).score(concatenate([x, x]))
