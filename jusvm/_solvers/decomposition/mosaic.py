"""SMO on a whole block as one GPU kernel, since a pair step is too small to repay a launch.

This is the only file that names a Pallas backend.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from ..._core.iterate import iterate
from .block import Block
from .dual import Costs
from .smo import SMO, BlockAccess, PairProblem, PairSteps

_THREAD_COUNT = 128


class MosaicSMO(SMO):
    """`SMO` with all of its pair steps in one launch."""

    def take_steps(
        self, block: Block, target_tol: jax.Array, max_steps: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        # A program traced on a GPU host may still be exported for a TPU.
        return jax.lax.platform_dependent(
            block, target_tol, max_steps, cuda=run_smo_kernel, default=super().take_steps
        )


def run_smo_kernel(
    block: Block, target_tol: jax.Array, max_steps: jax.Array
) -> tuple[jax.Array, jax.Array]:
    # Importing Pallas takes longer than a small fit.
    from jax.experimental.pallas import mosaic_gpu

    def kernel(matrix_ref: Any, target_tol_ref: Any, max_steps_ref: Any, *refs: Any) -> None:
        *vector_refs, coef_ref, steps_ref, scratch_ref = refs
        load = functools.partial(mosaic_gpu.load, optimized=False)
        p, q, breakpoint_coef, diagonal, coef, score = map(load, vector_refs)

        def read_entry(values: jax.Array, index: jax.Array) -> jax.Array:
            # Values in registers cannot be indexed.
            scratch_ref[...] = values
            return scratch_ref[index]

        costs = Costs(p, q, breakpoint_coef)
        access = BlockAccess(costs, diagonal, lambda i: load(matrix_ref.at[i]), read_entry)
        problem = PairProblem(access, coef, score, target_tol_ref[0], max_steps_ref[0])
        state = iterate(PairSteps(), problem)
        coef_ref[...], steps_ref[0] = state.coef, state.steps

    # The threads share a vector evenly. A padded row has no cost, so it never moves.
    row_count = len(block.coef)
    padding = (0, -row_count % _THREAD_COUNT)
    vectors = (*block.costs, jnp.diagonal(block.matrix), block.coef, block.score)
    padded = [jnp.pad(vector, padding) for vector in vectors]
    vector_type = padded[0].shape, block.score.dtype
    coef, steps = mosaic_gpu.kernel(
        kernel,
        out_type=(jax.ShapeDtypeStruct(*vector_type), jax.ShapeDtypeStruct((1,), "int32")),
        scratch_types=[mosaic_gpu.SMEM(*vector_type)],
    )(jnp.pad(block.matrix, padding), target_tol[None], max_steps[None], *padded)
    return coef[:row_count], steps[0]
