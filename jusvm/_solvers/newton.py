"""Damped Newton's method on a smooth objective, with derivatives of any order."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from .._core.arrays import Flag, matmul, safe_divide
from .._core.implicit import attach_implicit_derivative, solve_symmetric, stop_gradient_tree
from .._core.iterate import IterativeSolver, iterate
from .line_search import Backtracking, Line

Objective = Callable[[jax.Array, Any], jax.Array]


class NewtonProblem(NamedTuple):
    """``make_step(point)`` returns Newton's direction and the objective along it."""

    make_step: Callable[[Any], tuple[Any, Line]]
    start: Any
    is_valid: Flag = True


class NewtonState(NamedTuple):
    point: Any
    converged: jax.Array
    steps: jax.Array


class DampedNewton(IterativeSolver[NewtonProblem, NewtonState]):
    """Newton's method with backtracking, until the decrement falls to the objective's rounding."""

    max_steps: int = 200

    def init(self, problem: NewtonProblem) -> NewtonState:
        return NewtonState(problem.start, jnp.array(False), jnp.int32(0))

    def step(self, problem: NewtonProblem, state: NewtonState) -> NewtonState:
        direction, line = problem.make_step(state.point)
        length = iterate(Backtracking(), line)
        point = jax.tree.map(lambda a, d: a + length * d, state.point, direction)
        return NewtonState(point, abs(line.decrement) <= line.rounding, state.steps + 1)

    def terminate(self, problem: NewtonProblem, state: NewtonState) -> jax.Array:
        is_valid = jnp.isfinite(ravel_pytree(state.point)[0]).all() & problem.is_valid
        return state.converged | (state.steps >= self.max_steps) | ~is_valid


def minimise_smooth(
    objective: Objective, start: jax.Array, problem: Any
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Descend ``objective(θ, problem)``; return θ, whether it converged, and the steps."""
    theta, converged, steps = _run_newton(objective, *stop_gradient_tree((start, problem)))
    return (
        attach_implicit_derivative(
            theta, problem, tangent=functools.partial(_compute_minimiser_tangent, objective)
        ),
        converged,
        steps,
    )


def _solve_modified_newton_system(hessian: jax.Array, vector: jax.Array) -> jax.Array:
    """Invert with every eigenvalue made positive, which gives a descent direction."""
    values, vectors = jnp.linalg.eigh(hessian)
    floor = jnp.finfo(values.dtype).eps * abs(values).max()
    return matmul(vectors, safe_divide(matmul(vector, vectors), jnp.maximum(abs(values), floor)))


def _run_newton(
    objective: Objective, start: jax.Array, problem: Any
) -> tuple[jax.Array, jax.Array, jax.Array]:
    eps = jnp.finfo(start.dtype).eps

    def make_step(theta: jax.Array) -> tuple[jax.Array, Line]:
        (value, gradient), hessian_product = jax.linearize(
            lambda theta: jax.value_and_grad(objective)(theta, problem), theta
        )
        hessian = jax.vmap(hessian_product)(jnp.eye(len(theta), dtype=theta.dtype))[1]
        direction = -_solve_modified_newton_system(hessian, gradient)
        return direction, Line(
            lambda length: objective(theta + length * direction, problem),
            value,
            -matmul(gradient, direction),
            16 * eps * (abs(value) + eps),
        )

    return iterate(DampedNewton(), NewtonProblem(make_step, start))


def _compute_minimiser_tangent(
    objective: Objective, theta: jax.Array, problem: Any, vary: Callable[..., Any]
) -> jax.Array:
    hessian = jax.hessian(objective)(theta, problem)
    rhs = -vary(lambda problem: jax.grad(objective)(theta, problem))
    return solve_symmetric(
        lambda v: matmul(hessian, v), rhs, lambda v: _solve_modified_newton_system(hessian, v)
    )
