"""What every solve returns, and how its outcome reaches the caller."""

import dataclasses
import enum
import os
import warnings
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .arrays import AnyArray, Flag, Operand, is_traced


class Status(enum.IntEnum):
    """How a solve ended. Under a JAX transform a status is an array of these codes."""

    converged = 0
    degenerate = 1
    max_steps_reached = 2
    unbounded = 3
    not_separable = 4
    invalid_input = 5

    @property
    def message(self) -> str:
        """What happened, and what to change."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.converged: "The solve converged.",
    Status.degenerate: (
        "The optimum is correct but degenerate: w = 0, or most rows lie on the hyperplane. "
        "For w = 0, lower alpha or give the rarer class more weight. For rows on the hyperplane, "
        "drop constant, collinear and rare one-hot columns, or use convex_usvm."
    ),
    Status.max_steps_reached: (
        "The solver ran out of steps before it met its tolerance. Raise max_steps, loosen tol, "
        "standardise the columns, replace missing-value codes such as 999999, lower C, or use "
        "float64."
    ),
    Status.unbounded: (
        "The problem is unbounded: C times the total weight of the smaller class is below 1, so "
        "moving the hyperplane away from the data always pays. Raise C."
    ),
    Status.not_separable: (
        "The data is not strictly α-separable, so no hard margin exists. Lower alpha, or use "
        "soft_margin_usvm or convex_usvm."
    ),
    Status.invalid_input: (
        "The input is invalid: a value is not finite or overflows its dtype, bounds are reversed, "
        "a weight is negative, a class is missing, or a parameter is out of range. Call the fit "
        "outside jit and vmap for an error that names the cause and the row."
    ),
}


class SolveError(RuntimeError):
    """A solve failed under ``throw=True``. Its ``status`` says how."""

    def __init__(self, status: Status, detail: str = "") -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail

    def __str__(self) -> str:
        return f"{self.status.message}{self.detail} (Pass throw=False to get the status instead.)"


class DegenerateWarning(UserWarning):
    """A solve found a correct optimum that says nothing about the data."""


class Solution[Model](eqx.Module):
    """A fitted model with the evidence for it.

    Attributes
    ----------
    model
        The classifier. It is NaN where no answer exists, and the last iterate where the steps
        ran out.
    objective
        The problem's objective, evaluated at ``model``.
    slack
        How far each row falls short of its constraint.
    status
        A `Status`, or an array of its codes under a JAX transform.
    steps
        The number of solver steps taken.
    """

    model: Model
    objective: Float[Array, ""]
    slack: Any
    status: Any
    steps: Int[Array, ""]

    @property
    def message(self) -> str:
        """The message of a single, concrete status."""
        return Status(int(self.status)).message


# Sweeps and estimators set this to judge the statuses themselves, whatever wraps the solver. It is
# local to a thread, unlike a warning filter, and part of jit's cache key.
statuses_only = jax.make_user_context(default_value=False)


def unwrap_model(init: Any) -> Any:
    """Return the model inside a warm start, which may be a whole solution."""
    while hasattr(init, "model"):
        init = init.model
    return init


def has_failed(status: AnyArray | Status) -> Any:
    return status > Status.degenerate


def select_status(*outcomes: tuple[Operand | Flag, Operand]) -> Int[Array, ""]:
    """Return the status of the first outcome that applies, or else ``converged``."""
    status = jnp.int32(Status.converged)
    for applies, outcome in reversed(outcomes):
        status = jnp.where(applies, jnp.int32(outcome), status)
    return status


def fill_nan_on_failure(tree: Any, status: AnyArray) -> Any:
    """Give NaN values where the problem has no answer, and NaN derivatives after any failure."""
    return jax.tree.map(lambda leaf: _fill_nan(leaf, status), tree)


@jax.custom_jvp
def _fill_nan(value: jax.Array, status: jax.Array) -> jax.Array:
    return jnp.where(status > Status.max_steps_reached, jnp.nan, value)


@_fill_nan.defjvp
def _fill_nan_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    value, status = primals
    factor = jnp.where(has_failed(status), jnp.nan, 1).astype(value.dtype)
    return _fill_nan(value, status), tangents[0] * factor


def raise_on_status[Kind: Solution](solution: Kind, throw: bool) -> Kind:
    """Raise or warn as the status demands, at once or when a traced program runs."""
    throw = throw and not statuses_only.value
    if is_traced(solution.status):
        if not throw:
            return solution
        messages = [status.message for status in Status]
        failed = has_failed(solution.status)
        return eqx.branched_error_if(solution, failed, solution.status, messages)
    # Unlike a conversion to int, this wait heeds Ctrl-C.
    status = Status(int(jax.block_until_ready(solution.status)))
    if throw and has_failed(status):
        gap = f", with a duality gap of {solution.gap:.1e}" if hasattr(solution, "gap") else ""
        detail = f" It stopped after {solution.steps} steps{gap}."
        raise SolveError(status, detail if status == Status.max_steps_reached else "")
    if status == Status.degenerate and not statuses_only.value:
        warnings.warn(
            status.message,
            DegenerateWarning,
            skip_file_prefixes=(os.path.dirname(os.path.dirname(__file__)) + os.sep,),
        )
    return dataclasses.replace(solution, status=status)
