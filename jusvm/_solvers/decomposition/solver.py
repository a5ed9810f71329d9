"""The outer loop of the decomposition method, on any device and under any transform."""

import time
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from tqdm import tqdm

from ..._core.arrays import Operand
from ..._core.batching import apply_with_batching_rule, map_sequentially_on_cpu
from ..._core.iterate import IterativeSolver, iterate
from ..._core.lowering import trace_at_lowering
from ..._core.placement import get_placement, is_under_transform
from ..._kernels.gram import GramOperator
from .block import BlockSolver
from .dual import Costs
from .iteration import DualOptions, DualState, run_outer_iteration
from .pool import Fit, solve_batch
from .selection import select_block_solver

_SLICE_SECONDS = 0.4
_UNLIMITED = np.int32(2**30)


class _DualProblem(NamedTuple):
    gram: GramOperator
    diagonal: jax.Array
    costs: Costs
    options: DualOptions
    start: DualState
    last_iteration: jax.Array


class Decomposition(IterativeSolver[_DualProblem, DualState]):
    """Outer iterations of one fit, until it ends or needs another ``block_solver``."""

    block_solver: BlockSolver
    handles_ill_conditioning: bool

    def init(self, problem: _DualProblem) -> DualState:
        return problem.start

    def step(self, problem: _DualProblem, state: DualState) -> DualState:
        gram, diagonal, costs, options, _, _ = problem
        return run_outer_iteration(self.block_solver, gram, diagonal, costs, options, state)

    def terminate(self, problem: _DualProblem, state: DualState) -> jax.Array:
        is_unsuited = state.is_ill_conditioned & (not self.handles_ill_conditioning)
        return state.is_finished | (state.iteration >= problem.last_iteration) | is_unsuited


def solve_dual(
    gram: GramOperator, costs: Costs, options: DualOptions, state: DualState, progress: bool
) -> DualState:
    """Run to the end: outside a transform in short slices, so that Ctrl-C stops the work."""
    placement = get_placement()
    if is_under_transform():
        return _solve_traced(gram, (costs, options, state))

    # The first slice has no timing to go by, so its length falls with the rows.
    max_length, row_budget = (32, 10**5) if placement.is_cpu else (256, 10**7)

    def run_in_slices(gram: GramOperator) -> DualState:
        current, slice_length = state, max(2, min(max_length, row_budget // len(state.coef)))
        with tqdm(unit=" steps", unit_scale=True, leave=False, disable=not progress) as bar:
            while True:
                start_time = time.perf_counter()
                # Most fits never need ADMM, and so never compile it.
                is_ill_conditioned = current is not state and bool(current.is_ill_conditioned)
                fit = costs, options, current
                current = _run_slice(gram, fit, np.int32(slice_length), is_ill_conditioned)
                if current.is_finished:
                    return current
                bar.set_postfix(gap=f"{current.gap:.1e}", refresh=False)
                bar.update(int(current.steps) - bar.n)
                growth = min(4, _SLICE_SECONDS / (time.perf_counter() - start_time))
                slice_length = int(slice_length * growth) + 1

    return run_in_slices(gram) if placement.is_cpu else gram.specialize(run_in_slices)


@eqx.filter_jit
def _solve_traced(gram: GramOperator, fit: Fit) -> DualState:
    def solve_on_accelerator(gram: GramOperator, fit: Fit) -> DualState:
        # A branch inside the loop would synchronise with the host in every iteration.
        return gram.specialize(lambda gram: _iterate(gram, fit))

    def solve(gram: GramOperator, fit: Fit) -> DualState:
        if get_placement().is_cpu:
            return map_sequentially_on_cpu(_iterate, gram, fit)
        return apply_with_batching_rule(solve_on_accelerator, solve_batch, gram, fit)

    _, _, state = fit
    return trace_at_lowering(solve, state, gram, fit)


def _iterate(
    gram: GramOperator,
    fit: Fit,
    max_iterations: Operand = _UNLIMITED,
    may_be_ill_conditioned: bool = True,
) -> DualState:
    _, options, state = fit
    solver = select_block_solver(len(state.coef), options.use_pallas, 1, may_be_ill_conditioned)
    problem = _DualProblem(gram, gram.compute_diagonal(), *fit, state.iteration + max_iterations)
    return iterate(Decomposition(solver, may_be_ill_conditioned), problem)


_run_slice = eqx.filter_jit(_iterate)
