"""Derivatives of an optimum, from the equations that it satisfies."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from .placement import is_under_transform


def stop_gradient_tree(tree: Any) -> Any:
    """Stop the gradient of every array."""
    if not is_under_transform():
        return tree
    return jax.tree.map(lambda v: jax.lax.stop_gradient(v) if eqx.is_array(v) else v, tree)


@eqx.filter_custom_jvp
def attach_implicit_derivative(
    value: Any, problem: Any, *, tangent: Callable[[Any, Any, Callable[..., Any]], Any]
) -> Any:
    """Return ``value``, a frozen solution of ``problem``, with its derivative attached.

    ``tangent(value, problem, vary)`` returns the change in ``value``, where ``vary(f)`` is the
    change in ``f(problem)``. Nothing of it is traced or compiled until a derivative is taken.
    """
    return value


@attach_implicit_derivative.def_jvp
def _compute_implicit_jvp(primals: Any, tangents: Any, *, tangent: Callable[..., Any]) -> Any:
    (value, problem), (_, change) = primals, tangents
    # Attaching again makes the rule itself differentiable, for derivatives of higher order.
    value = attach_implicit_derivative(value, problem, tangent=tangent)

    def vary(function: Callable[[Any], Any]) -> Any:
        result, result_tangent = eqx.filter_jvp(function, (problem,), (change,))
        # A result that does not depend on the change has a tangent of None.
        return jax.tree.map(
            lambda r, m: jnp.zeros_like(r) if m is None else m, result, result_tangent
        )

    return value, tangent(value, problem, vary)


def solve_symmetric(operator: Callable[[Any], Any], rhs: Any, solve: Callable[[Any], Any]) -> Any:
    """Return ``solve(rhs)``, with the transpose and derivative of the operator's inverse."""
    # JAX cannot transpose a solve where only some leaves of ``rhs`` vary, so they become one.
    flat, unravel = ravel_pytree(rhs)

    def on_flat(function: Callable[[Any], Any], vector: jax.Array) -> jax.Array:
        return ravel_pytree(function(unravel(vector)))[0]

    solved = jax.lax.custom_linear_solve(
        lambda v: on_flat(operator, v), flat, lambda _, v: on_flat(solve, v), symmetric=True
    )
    return unravel(solved)
