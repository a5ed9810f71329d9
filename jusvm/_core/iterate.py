"""The protocol of every iterative solver, and the one loop that drives them."""

import abc
import functools

import equinox as eqx
import jax


class IterativeSolver[Problem, State](eqx.Module):
    """An algorithm whose fields are its tuning. The problem holds what no step changes."""

    @abc.abstractmethod
    def init(self, problem: Problem, /) -> State:
        """Return the state before the first step."""

    @abc.abstractmethod
    def step(self, problem: Problem, state: State, /) -> State:
        """Return the next state, with the same shapes and dtypes."""

    @abc.abstractmethod
    def terminate(self, problem: Problem, state: State, /) -> jax.Array:
        """Return whether to stop. An accelerator synchronises with the host at each such test."""


def iterate[Problem, State](solver: IterativeSolver[Problem, State], problem: Problem) -> State:
    """Return the first state at which ``solver`` terminates."""
    return jax.lax.while_loop(
        lambda state: ~solver.terminate(problem, state),
        functools.partial(solver.step, problem),
        solver.init(problem),
    )
