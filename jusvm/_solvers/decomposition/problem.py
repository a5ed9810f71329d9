"""The data of a fuzzy SVM."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Float

from ..._core.arrays import AnyArray, Flag, cast_floats, get_float_dtype
from ..._kernels.gram import wrap_rows
from ..._kernels.sums import compute_masked_sum
from ...kernels import Kernel, Precomputed
from .dual import Costs


class FuzzyProblem(eqx.Module):
    """Rows, a kernel, and each row's costs p and q of being called negative and positive."""

    x: Float[AnyArray, "n d"]
    kernel: Kernel
    p: Float[AnyArray, "n"]
    q: Float[AnyArray, "n"]
    valid: Flag
    smoothing: Float[AnyArray, ""] | None

    def cast_to_common_dtype(self) -> "FuzzyProblem":
        problem = cast_floats(self, get_float_dtype(self.x))
        # Coefficients are compared with the costs for equality. Without the barrier, XLA may
        # recompute a cost in several fusions and round it differently in each.
        p, q = jax.lax.optimization_barrier((problem.p, problem.q))
        return dataclasses.replace(problem, p=p, q=q)

    def compute_masked_sum(
        self, coef: jax.Array, output_mask: jax.Array | None, term_mask: jax.Array | None
    ) -> jax.Array:
        """Return Kγ for the rows in ``output_mask``, over the terms in ``term_mask``."""
        x = jnp.asarray(self.x)
        return compute_masked_sum(self.kernel, x, x, coef, output_mask, term_mask)

    def store_matrix(self) -> "FuzzyProblem":
        """Return the equal problem with a precomputed kernel, differentiably."""
        gram = wrap_rows(self.kernel, jnp.asarray(self.x), jnp.asarray(self.p + self.q > 0))
        return dataclasses.replace(self, x=gram.compute_matrix(), kernel=Precomputed())

    def costs(self) -> Costs:
        return Costs.of(jnp.asarray(self.p), jnp.asarray(self.q))
