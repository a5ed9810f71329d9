"""A fuzzy SVM with a linear kernel, by its primal."""

import jax
import jax.numpy as jnp

from .._core.implicit import stop_gradient_tree
from .._models.hyperplane import Hyperplane
from .._solvers.augmented_lagrangian.solver import LinearOptions
from .._solvers.decomposition.problem import FuzzyProblem
from .._variables.piecewise import Exact
from .fuzzy_solution import FuzzySolution, make_fuzzy_solution
from .linear_fit import HingeProblem, fit_linear


@jax.jit
def fit_hyperplane(
    problem: FuzzyProblem, options: LinearOptions, init: Hyperplane | None
) -> FuzzySolution:
    problem = problem.cast_to_common_dtype()
    cost = jnp.stack([problem.p, problem.q])
    side = jnp.ones_like(cost) * jnp.array([[1], [-1]], cost.dtype)
    median = jnp.asarray(0.5, cost.dtype)
    hinges = HingeProblem(
        Exact(problem.x), side, cost, cost.sum(0), median, problem.valid, problem.smoothing
    )
    model, objective, slack, (alpha, beta), status, steps = fit_linear(hinges, options, init)
    costs, coef, score = stop_gradient_tree(
        (problem.costs(), alpha - beta, model.decision(problem.x))
    )
    sides = (slack[0], slack[1]), (alpha, beta)
    return make_fuzzy_solution(
        model, objective, *sides, alpha - beta, costs.gap(coef, score), status, steps
    )
