"""The standardised, split variables in which the linear solver works."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._core.arrays import AnyArray, cast_floats, matmul, tree_where
from ..._core.indexing import estimate_median, hash_to_uniform
from ..._models.hyperplane import Hyperplane
from ..._variables.base import UncertainVariable
from ..._variables.piecewise import Exact
from ..._variables.scaling import compute_column_moments

_SCALE_SAMPLE_SIZE = 4096


class Coordinates(eqx.Module):
    """The solver's variables θ = (v⁺, v⁻, c), for the hyperplane (v⁺ − v⁻)·(x − centre)/scale + c.

    Standardised columns keep Newton's matrix well conditioned, and splitting v into two
    non-negative parts makes each chance constraint linear. Exact data needs no split.
    """

    centre: Float[Array, "d"]
    scale: Float[Array, "d"]
    signs: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, x: UncertainVariable, weight: jax.Array) -> "Coordinates":
        if len(weight) > 4 * _SCALE_SAMPLE_SIZE:
            # Any rough centre and scale will do, and exact ones would cost copies of the data.
            index = jax.lax.top_k(hash_to_uniform(len(weight)) * (weight > 0), _SCALE_SAMPLE_SIZE)[
                1
            ]
            x, weight = x[index], weight[index]
        # An outlier would shift a mean so far that the other rows round to one value.
        centre, scale = (
            estimate_median(x.inverse(0.5), weight > 0),
            compute_column_moments(x, weight)[1],
        )
        return cls(centre, scale, (1,) if isinstance(x, Exact) else (1, -1))

    @property
    def bounded(self) -> int:
        """The number of leading variables that may not be negative."""
        return 2 * len(self.scale) if len(self.signs) == 2 else 0

    def standardised(self, values: jax.Array) -> jax.Array:
        return (values - self.centre[None]) / self.scale[None]

    def make_score_rows(
        self, x: UncertainVariable, level: jax.Array, weight: AnyArray
    ) -> jax.Array:
        """Return the matrix that takes θ to each row's score at its own level of belief."""
        levels = {1: level[:, None], -1: 1 - level[:, None]}
        parts = [sign * self.standardised(x.inverse(levels[sign])) for sign in self.signs]
        rows = jnp.concatenate([*parts, jnp.ones_like(levels[1])], axis=1)
        return jnp.where(weight[:, None] > 0, rows, 0)

    def make_norm_hessian(self, metric: jax.Array | None = None) -> jax.Array:
        """Return the curvature that gives ‖w‖² as a diagonal, or wᵀ·metric·w as a matrix."""
        if metric is None:
            return jnp.append(jnp.tile(self.scale**-2, len(self.signs)), 0)
        block = metric / jnp.outer(self.scale, self.scale)
        return jnp.pad(jnp.block([[a * b * block for b in self.signs] for a in self.signs]), (0, 1))

    def unsplit(self) -> "Coordinates":
        """Return the coordinates θ = (v, c), in which derivatives are taken."""
        return Coordinates(self.centre, self.scale, (1,))

    def pinned(self, x: UncertainVariable, bound_multipliers: jax.Array) -> jax.Array:
        """Return which weights the widths hold at exactly 0, against any small change."""
        d = len(self.scale)
        if not self.bounded:
            return jnp.zeros(d, bool)
        has_width = (x.inverse(0.99) > x.inverse(0.01)).any(0)
        return has_width & (bound_multipliers[: 2 * d].reshape(2, d) < 0).all(0)

    def along(self, direction: AnyArray) -> jax.Array:
        """Return the vector whose product with θ is direction·w."""
        return jnp.append(jnp.concatenate([s * direction / self.scale for s in self.signs]), 0)

    def to_theta(self, model: Hyperplane) -> jax.Array:
        v = model.w * self.scale
        parts = [jnp.maximum(sign * v, 0) for sign in self.signs] if self.bounded else [v]
        return jnp.concatenate([*parts, (model.b + matmul(model.w, self.centre))[None]])

    def to_model(self, theta: jax.Array) -> Hyperplane:
        v = theta[: len(self.scale)]
        if self.bounded:
            v = jnp.maximum(v, 0) - jnp.maximum(theta[len(v) : self.bounded], 0)
        w = v / self.scale
        return Hyperplane(w, theta[-1] - matmul(w, self.centre))


def select_initial_hyperplane(init: Hyperplane | None, otherwise: Hyperplane) -> Hyperplane:
    """Return a warm start, unless it is missing or the NaN of a failed solve."""
    if init is None:
        return otherwise
    init = cast_floats(init, otherwise.w.dtype)
    return tree_where(jnp.isfinite(init.w).all() & jnp.isfinite(init.b), init, otherwise)
