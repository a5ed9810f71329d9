"""The kernel SVM with softplus hinges: Newton's method, and derivatives of any order.

Its optimum has γ = p·σ((1 − s)/μ) − q·σ((1 + s)/μ) at the scores s = Kγ + b, and Σγ = 0.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ..._core.arrays import matmul
from ..._core.implicit import attach_implicit_derivative, stop_gradient_tree
from ..._core.iterate import iterate
from ..._kernels.sums import compute_kernel_sum
from ..line_search import Line
from ..newton import DampedNewton, NewtonProblem
from ..smoothing import compute_soft_hinge
from .linear_system import VectorAndOffset, solve_coupled
from .problem import FuzzyProblem


def solve_smoothed_dual(
    problem: FuzzyProblem, start: VectorAndOffset
) -> tuple[VectorAndOffset, jax.Array, jax.Array]:
    """Return (γ, b), whether they converged, and the steps taken."""
    optimum, converged, steps = _run_dual_newton(*stop_gradient_tree((problem, start)))
    return (
        attach_implicit_derivative(optimum, problem, tangent=_compute_smoothed_dual_tangent),
        converged,
        steps,
    )


def _compute_loss(score: jax.Array, problem: FuzzyProblem) -> jax.Array:
    assert problem.smoothing is not None
    positive, negative = (compute_soft_hinge(1 + s * score, problem.smoothing) for s in (-1, 1))
    return matmul(problem.p, positive) + matmul(problem.q, negative)


def _multiply(problem: FuzzyProblem, coef: jax.Array) -> jax.Array:
    return compute_kernel_sum(problem.kernel, problem.x, problem.x, coef)


def _solve_newton_system(
    problem: FuzzyProblem, score: jax.Array, excess: jax.Array, total: jax.Array
) -> VectorAndOffset:
    """Solve  dγ + loss_curvature·(K dγ + db) = −excess  and  Σdγ = −total."""
    loss_curvature = jax.grad(lambda s: jax.grad(_compute_loss)(s, problem).sum())(score)
    curved_mask = loss_curvature > jnp.finfo(loss_curvature.dtype).eps ** 2 * loss_curvature.max()
    loss_curvature = jnp.where(curved_mask, loss_curvature, 0)
    coupling = jnp.where(
        curved_mask, jnp.sqrt(jnp.where(curved_mask, loss_curvature, 1) / (1 + loss_curvature)), 0
    )
    # What is left of dγ after this part is a multiple of the coupling, which makes it symmetric.
    direct = -excess / (1 + loss_curvature)
    score_change = problem.compute_masked_sum(direct, curved_mask, None)
    rhs = coupling * (direct - score_change), -total - direct.sum()
    z, db = solve_coupled(problem.kernel, jnp.asarray(problem.x), coupling, rhs)
    return direct + coupling * z, db


def _run_dual_newton(
    problem: FuzzyProblem, start: VectorAndOffset
) -> tuple[VectorAndOffset, jax.Array, jax.Array]:
    eps = jnp.finfo(problem.x.dtype).eps

    def make_step(point: VectorAndOffset) -> tuple[VectorAndOffset, Line]:
        coef, b = point
        f = _multiply(problem, coef)
        loss, slopes = jax.value_and_grad(_compute_loss)(f + b, problem)
        change, db = _solve_newton_system(problem, f + b, coef + slopes, coef.sum())
        df = _multiply(problem, change)
        newton_decrement = -matmul(coef + slopes, df) - db * slopes.sum()
        rounding = 16 * eps * (loss + abs(coef * f).sum())

        def evaluate(length: jax.Array) -> jax.Array:
            norm = length * matmul(coef + length * change / 2, df)
            return norm + _compute_loss(f + b + length * (df + db), problem)

        return (change, db), Line(evaluate, loss, newton_decrement, rounding)

    return iterate(DampedNewton(max_steps=100), NewtonProblem(make_step, start, problem.valid))


def _compute_smoothed_dual_tangent(
    optimum: VectorAndOffset, problem: FuzzyProblem, vary: Callable[..., Any]
) -> VectorAndOffset:
    coef, b = optimum
    excess = vary(lambda problem: jax.grad(_compute_loss)(_multiply(problem, coef) + b, problem))
    return _solve_newton_system(problem, _multiply(problem, coef) + b, excess, jnp.zeros_like(b))
