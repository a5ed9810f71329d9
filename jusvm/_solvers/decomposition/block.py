"""The subproblem on one working set, and the interface of its solvers."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax

from .dual import Costs


class Block(NamedTuple):
    """The dual restricted to a working set, whose coefficients must keep their sum.

    ``score`` is Kγ + b. With the offset b, the slopes of violating rows are small and rank finely.
    """

    matrix: jax.Array
    costs: Costs
    coef: jax.Array
    score: jax.Array

    def move_to(self, coef: jax.Array) -> "Block":
        change = (self.matrix * (coef - self.coef)[None]).sum(1)
        return self._replace(coef=coef, score=self.score + change)


class Request(NamedTuple):
    """What one outer iteration asks of a block solver.

    Attributes
    ----------
    target_tol
        The largest pair violation to accept.
    max_steps
        The steps that remain of the fit's limit.
    iteration
        The outer iteration, which seeds any choice of rows.
    is_ill_conditioned
        Whether the fit is slow although a block holds most of its free rows.
    """

    target_tol: jax.Array
    max_steps: jax.Array
    iteration: jax.Array
    is_ill_conditioned: jax.Array


class BlockSolver(eqx.Module):
    """An algorithm for working sets of up to ``block_size`` rows.

    Where the free rows fill several blocks, a step is ``over_relaxation`` times the optimal one.
    """

    block_size: eqx.AbstractVar[int]
    over_relaxation: float = eqx.field(static=True, default=1, kw_only=True)

    @abc.abstractmethod
    def solve(self, block: Block, request: Request) -> tuple[jax.Array, jax.Array]:
        """Return coefficients whose objective is no higher, and the number of steps taken."""
