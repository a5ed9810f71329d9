"""The linear system behind the kernel SVMs' derivatives and their smoothed Newton steps.

It is  (1 − c²)·z + c·K(c·z) + c·b = g  with  c·z = h,  where each row's coupling c is in [0, 1].
Few rows have c > 0 in an exact fit, so the system is solved on those alone.
"""

import functools

import jax
import jax.numpy as jnp
from jax.scipy.linalg import lu_factor, lu_solve

from ..._core.arrays import matmul, safe_divide
from ..._core.batching import map_sequentially_on_cpu
from ..._core.implicit import solve_symmetric
from ..._kernels.gram import wrap_rows
from ..._kernels.sums import compute_masked_sum
from ...kernels import Kernel

VectorAndOffset = tuple[jax.Array, jax.Array]

# The smallest of these that holds the coupled rows is factorised. Beyond the largest, that
# factor preconditions conjugate gradients.
_BLOCK_SIZES = (128, 768, 2048)
_MAX_ITERATIONS = 3000


def solve_coupled(
    kernel: Kernel, x: jax.Array, coupling: jax.Array, rhs: VectorAndOffset
) -> VectorAndOffset:
    """Return (z, b) for ``rhs`` = (g, h). It is linear in ``rhs`` and differentiable."""

    def system(unknown: VectorAndOffset) -> VectorAndOffset:
        z, b = unknown
        product = _multiply_coupled(kernel, x, coupling, z)
        return (1 - coupling**2) * z + product + coupling * b, matmul(coupling, z)

    def solve(rhs: VectorAndOffset) -> VectorAndOffset:
        return map_sequentially_on_cpu(_solve, kernel, x, coupling, rhs)

    return solve_symmetric(system, rhs, solve)


def _multiply_coupled(kernel: Kernel, x: jax.Array, coupling: jax.Array, z: jax.Array) -> jax.Array:
    coupled = coupling > 0
    return coupling * compute_masked_sum(kernel, x, x, coupling * z, coupled, coupled)


def _solve(
    kernel: Kernel, x: jax.Array, coupling: jax.Array, rhs: VectorAndOffset
) -> VectorAndOffset:
    sizes = sorted({min(size, len(x)) for size in _BLOCK_SIZES})
    branches = [
        functools.partial(_solve_on_block, kernel, x, coupling, rhs, size, size == sizes[-1])
        for size in sizes
    ]
    is_too_small = (coupling > 0).sum() > jnp.array(sizes[:-1], jnp.int32)
    return jax.lax.switch(is_too_small.sum(), branches)


def _solve_on_block(
    kernel: Kernel,
    x: jax.Array,
    coupling: jax.Array,
    rhs: VectorAndOffset,
    size: int,
    is_last: bool,
) -> VectorAndOffset:
    eps = jnp.finfo(x.dtype).eps
    gram = wrap_rows(kernel, x, coupling > 0)
    # Every coupled row must outrank the others, however weakly it is coupled.
    index = jax.lax.top_k(coupling.astype(jnp.float32) + (coupling > 0), size)[1]
    c, diagonal = coupling[index], abs(gram.compute_diagonal())
    # Duplicate rows and low-rank kernels make K singular. The ridge then picks the solution of
    # least norm. Adding a constant to K only moves b, and keeps b's direction regular.
    constant = safe_divide(matmul(coupling, diagonal), coupling.sum(), 1) + eps
    uncoupled_diagonal = 1 - coupling**2 + eps**0.75 * (diagonal + constant) * coupling
    factor = lu_factor(
        jnp.outer(c, c) * (gram.compute_submatrix(index) + constant)
        + jnp.diag(uncoupled_diagonal[index])
    )

    def solve_directly(g: jax.Array) -> jax.Array:
        rest = g / (uncoupled_diagonal + coupling**2 * (diagonal + constant))
        return rest.at[index].set(lu_solve(factor, g[index]))

    def operator(z: jax.Array) -> jax.Array:
        return (
            uncoupled_diagonal * z
            + _multiply_coupled(kernel, x, coupling, z)
            + constant * coupling * matmul(coupling, z)
        )

    def solve_iteratively(g: jax.Array) -> jax.Array:
        limits = {"tol": eps**0.6, "maxiter": _MAX_ITERATIONS}
        z = jax.scipy.sparse.linalg.cg(operator, g, M=solve_directly, **limits)[0]
        # An unfinished solve must not pass for a derivative.
        error = jnp.linalg.norm(operator(z) - g)
        return jnp.where(error <= eps**0.2 * jnp.linalg.norm(g), z, jnp.nan)

    g, h = rhs
    inverse = solve_iteratively if is_last and size < len(x) else solve_directly
    direct, by_offset = jax.lax.map(inverse, jnp.stack([g, coupling]))
    b = safe_divide(matmul(coupling, direct) - h, matmul(coupling, by_offset))
    return direct - b * by_offset, b + constant * h
