"""A batch of fits on an accelerator, in a pool of slots that only unfinished fits occupy.

Under a plain ``vmap``, every fit would take as many iterations as the slowest. Here the batch has
the axes (kernel matrices, fits of each), and an outer iteration advances the fits that are furthest
from convergence. The fits of one matrix share its products.
"""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from ..._core.arrays import tree_where
from ..._core.batching import apply_with_batching_rule, has_batch_axis, vectorize
from ..._core.iterate import IterativeSolver, iterate
from ..._kernels.gram import GramOperator, is_product_shared
from .block import BlockSolver
from .dual import Costs
from .iteration import DualOptions, DualState, run_outer_iteration
from .selection import select_block_solver
from .smo import SMO

# The entries of all the blocks in the pool: 256 slots of 1,024 rows.
_POOL_ENTRIES = 2**28
# Kernel products of this size fill a card, so more slots would only add memory and idle work.
_PRODUCT_ENTRIES = 2**30

type Fit = tuple[Costs, DualOptions, DualState]


def solve_batch(
    batch_size: int, in_axes: Any, gram: GramOperator, fit: Fit
) -> tuple[DualState, bool]:
    """Solve to the end. This is the batching rule of a single fit."""

    def solve_as_grid(gram: GramOperator, fit: Fit) -> DualState:
        grams = _map_arrays(lambda leaf: leaf[None], gram)
        states = _solve_grid(grams, _map_arrays(lambda leaf: leaf[None, None], fit))
        return _map_arrays(lambda leaf: leaf[0, 0], states)

    return vectorize(solve_as_grid, in_axes, gram, fit), True


def _solve_grid(grams: GramOperator, fits: Fit) -> DualState:
    return apply_with_batching_rule(_run_pool, _merge_batch_axis, grams, fits)


def _merge_batch_axis(
    batch_size: int, in_axes: Any, grams: GramOperator, fits: Fit
) -> tuple[DualState, bool]:
    """Merge one more ``vmap`` into the matrices' axis if it changes them, and else the fits'."""
    axis = 0 if has_batch_axis(in_axes[0]) else 1

    def merge(tree: Any, tree_axes: Any) -> Any:
        arrays, static = eqx.partition(tree, eqx.is_array)
        stacked = jax.vmap(lambda arrays: arrays, (tree_axes,), axis, axis_size=batch_size)(arrays)
        merged = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, axis, axis + 2), stacked)
        return eqx.combine(merged, static)

    def split(leaf: jax.Array) -> jax.Array:
        shape = *leaf.shape[:axis], batch_size, -1, *leaf.shape[axis + 1 :]
        return jnp.moveaxis(leaf.reshape(shape), axis, 0)

    grams = grams if axis else merge(grams, in_axes[0])
    return _map_arrays(split, _solve_grid(grams, merge(fits, in_axes[1]))), True


class _PoolProblem(NamedTuple):
    grams: GramOperator
    diagonals: jax.Array
    fits: Fit


class Pool(IterativeSolver[_PoolProblem, DualState]):
    """Each step advances ``fit_slots`` fits of each of ``gram_slots`` kernel matrices."""

    block_solver: BlockSolver
    gram_slots: int
    fit_slots: int

    def init(self, problem: _PoolProblem) -> DualState:
        return problem.fits[2]

    def step(self, problem: _PoolProblem, states: DualState) -> DualState:
        grams, diagonals, (costs, options, _) = problem
        advance = eqx.filter_vmap(self._advance_fits)
        if (self.gram_slots, self.fit_slots) == states.gap.shape:
            return advance(grams, diagonals, (costs, options, states))
        priority = jnp.nan_to_num(abs(states.gap).astype(jnp.float32))
        priority = jnp.where(states.is_finished, -1, priority)
        matrices, gram_index = (grams, diagonals), jnp.arange(len(diagonals))
        if self.gram_slots < len(diagonals):
            gram_index = jax.lax.top_k(priority.max(1), self.gram_slots)[1]
            matrices = _map_arrays(lambda leaf: leaf[gram_index], matrices)
        index = gram_index[:, None], jax.lax.top_k(priority[gram_index], self.fit_slots)[1]
        active = _map_arrays(lambda leaf: leaf[index], (costs, options, states))
        return jax.tree.map(lambda a, b: a.at[index].set(b), states, advance(*matrices, active))

    def terminate(self, problem: _PoolProblem, states: DualState) -> jax.Array:
        return states.is_finished.all()

    def _advance_fits(self, gram: GramOperator, diagonal: jax.Array, fits: Fit) -> DualState:
        def advance_fit(costs: Costs, options: DualOptions, state: DualState) -> DualState:
            updated = run_outer_iteration(self.block_solver, gram, diagonal, costs, options, state)
            return tree_where(state.is_finished, state, updated)

        return jax.vmap(advance_fit)(*fits)


def _run_pool(grams: GramOperator, fits: Fit) -> DualState:
    _, options, states = fits
    shape = states.coef.shape
    width = math.prod(_count_slots(shape, SMO.block_size))
    solver = select_block_solver(shape[-1], options.use_pallas, width)
    pool = Pool(solver, *_count_slots(shape, solver.block_size))
    diagonals = eqx.filter_vmap(lambda gram: gram.compute_diagonal())(grams)
    return grams.specialize(lambda grams: iterate(pool, _PoolProblem(grams, diagonals, fits)))


def _count_slots(shape: tuple[int, ...], block_size: int) -> tuple[int, int]:
    """Return how many matrices, and how many fits of each, advance in one outer iteration."""
    gram_count, fit_count, row_count = shape
    block_size = min(block_size, row_count)
    slot_count = max(1, _POOL_ENTRIES // block_size**2)
    fit_slots, product_entries = min(fit_count, slot_count), row_count**2
    if not is_product_shared(fit_slots * block_size, row_count):
        fit_slots = min(fit_slots, max(1, _PRODUCT_ENTRIES // (row_count * block_size)))
        product_entries = fit_slots * block_size * row_count
    gram_slots = min(math.ceil(slot_count / fit_slots), _PRODUCT_ENTRIES // product_entries)
    return min(gram_count, max(1, gram_slots)), fit_slots


def _map_arrays(function: Any, tree: Any) -> Any:
    return jax.tree.map(lambda leaf: function(leaf) if eqx.is_array(leaf) else leaf, tree)
