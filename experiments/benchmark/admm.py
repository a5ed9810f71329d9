"""A baseline solver: ADMM on one eigendecomposition of the kernel matrix, over C and folds.

Every fit shares the eigenvectors, so one iteration of all fits is two matrix products.
"""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jusvm

from ..datasets import make_midpoint_data
from .harness import Row, measure_call

GAMMA, TOL, MAX_ITERATIONS = 0.02, 1e-4, 1_000
_RELAXATION, _ITERATIONS_PER_CHECK = 1.7, 20

dot = partial(jnp.matmul, precision="highest")


@jax.jit
def solve_admm(
    x: jax.Array, y: jax.Array, cost: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Fit a crisp RBF SVM for each row of ``cost``. Return objectives, gaps and the iterations."""
    matrix, y = jusvm.kernels.RBF(GAMMA)(x, x), y[None]
    eigenvalues, eigenvectors = jnp.linalg.eigh(matrix)
    eigenvalues, rotated_ones = jnp.maximum(eigenvalues, 0)[None], eigenvectors.sum(0)[None]
    # For large C no coefficient is at its upper bound, so the optimal rho stops decreasing.
    rho = 2 / jnp.minimum(cost.max(1, keepdims=True), 5)

    def take_step(_: int, state: tuple) -> tuple:
        projected_coef, scaled_dual, _ = state
        rhs = dot(y + rho * (projected_coef - scaled_dual), eigenvectors)
        weights = rotated_ones / (eigenvalues + rho)
        b = (weights * rhs).sum(1, keepdims=True) / (weights * rotated_ones).sum(1, keepdims=True)
        unconstrained_coef = dot((rhs - b * rotated_ones) / (eigenvalues + rho), eigenvectors.T)
        relaxed_coef = (
            projected_coef + _RELAXATION * (unconstrained_coef - projected_coef) + scaled_dual
        )
        projected_coef = y * jnp.clip(y * relaxed_coef, 0, cost)
        return projected_coef, relaxed_coef - projected_coef, b

    def take_steps_and_check(state: tuple) -> tuple:
        iterate_state, _, _, iteration_count = state
        iterate_state = projected_coef, _, b = jax.lax.fori_loop(
            0, _ITERATIONS_PER_CHECK, take_step, iterate_state
        )
        f = dot(projected_coef, matrix)
        half_norm = (projected_coef * f).sum(1) / 2
        # As in jusvm, scaling the model slightly removes the hinge loss that rounding causes on the
        # margin, which a large C amplifies.
        objectives = [
            margin_scale**2 * half_norm
            + (cost * jnp.maximum(1 - margin_scale * y * (f + b), 0)).sum(1)
            for margin_scale in (1, 1 + 0.4 * TOL)
        ]
        primal = jnp.minimum(*objectives)
        dual = (projected_coef * (y - b)).sum(1) - half_norm
        return (
            iterate_state,
            primal,
            abs(primal / dual - 1),
            iteration_count + _ITERATIONS_PER_CHECK,
        )

    initial_state = (0 * cost, 0 * cost, 0 * rho), 0 * rho[:, 0], 1 + rho[:, 0], jnp.int32(0)
    return jax.lax.while_loop(
        lambda state: (state[2].max() > TOL) & (state[3] < MAX_ITERATIONS),
        take_steps_and_check,
        initial_state,
    )[1:]


def time_against_admm(row_count: int, fold_count: int, Cs: np.ndarray) -> Iterator[Row]:
    x, y = make_midpoint_data(row_count, 50, seed=100)
    fold_ids = np.arange(row_count) % fold_count
    options = {"kernel": jusvm.kernels.RBF(GAMMA), "refit": False, "progress": False}
    timing = measure_call(
        partial(jusvm.sweep, jusvm.bfsvm, x, y > 0, grid={"C": Cs}, folds=fold_ids, **options)
    )
    cost = (Cs[:, None, None] * (fold_ids != np.arange(fold_count)[:, None])).reshape(-1, row_count)
    peer = measure_call(partial(solve_admm, x, y.astype(np.float32), cost.astype(np.float32)))
    objectives, gaps, iterations = peer.result
    difference = np.median(abs(objectives / timing.result.solutions.objective.ravel() - 1))
    job = (
        f"crisp: `sweep` of {fold_count} folds × {len(Cs)} C up to {Cs.max():,g}, "
        f"{row_count:,} × 50"
    )
    accuracy = (
        f"peer meets our gap in {np.mean(gaps <= TOL):.0%} of fits after {iterations:,} "
        f"iterations; objectives within {difference:.0e}"
    )
    yield Row(job, timing, "ADMM on one factor", peer.warm_seconds, accuracy)
