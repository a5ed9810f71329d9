"""A differentiable fit of a kernel model, by its dual."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import AnyArray, get_float_dtype
from .._core.implicit import attach_implicit_derivative, stop_gradient_tree
from .._core.memory import require_memory
from .._core.placement import get_placement
from .._core.precision import can_retry_in_float64
from .._core.solution import Status, select_status, statuses_only
from .._core.validation import (
    as_positive_scalar,
    as_step_limit,
)
from .._kernels.gram import ALWAYS_DENSE_ROWS, GramOperator, make_gram_operator
from .._kernels.sums import get_tile_width
from .._models.kernel_model import KernelModel
from .._solvers.decomposition.dual import Costs, compute_slacks
from .._solvers.decomposition.iteration import DualOptions, DualState, certify_state, init_state
from .._solvers.decomposition.problem import FuzzyProblem
from .._solvers.decomposition.sensitivity import (
    DualOptimum,
    compute_dual_tangent,
    evaluate_coefficients,
    make_dual_optimum,
)
from .._solvers.decomposition.smoothing import solve_smoothed_dual
from .._solvers.decomposition.solver import solve_dual
from .fuzzy_solution import FuzzySolution, make_fuzzy_solution

# Up to this many rows, full accuracy is almost free unless the problem is badly conditioned.
_MAX_STRICT_ROWS = 1024


def make_dual_options(
    x: AnyArray, tol: ArrayLike | None, max_steps: int | None, pallas: bool = False
) -> DualOptions:
    n, dtype = len(x), get_float_dtype(x)
    is_strict = tol is None and n <= _MAX_STRICT_ROWS and dtype == np.float64
    tol = as_positive_scalar(1e-4 if tol is None else tol, "tol")
    limit = as_step_limit(1_500_000 + 200 * n if max_steps is None else max_steps)
    strict_tol = np.float64(1e-11) if is_strict else tol
    # A failure in float32 is retried in float64 where that is possible, so there it costs nothing.
    is_in_sweep = statuses_only.value and get_placement().platform != "tpu"
    is_retried = (
        dtype == np.float32 and max_steps is None and (is_in_sweep or can_retry_in_float64(x))
    )
    rounding = np.asarray(0 if is_retried else 0.1, dtype)
    strict_tol, strict_steps = strict_tol.astype(dtype), np.int32(20 * n + 2000)
    return DualOptions(tol.astype(dtype), strict_tol, strict_steps, limit, rounding, pallas)


def fit_kernel(
    problem: FuzzyProblem, options: DualOptions, init: AnyArray | None, progress: bool = False
) -> FuzzySolution:
    _require_fit_memory(problem)
    options = stop_gradient_tree(options)
    problem, matrix, costs, state = _prepare(problem, stop_gradient_tree(init))
    matrix, costs, state = stop_gradient_tree((matrix, costs, state))
    state = solve_dual(matrix, costs, options, state, progress)
    return _make_kernel_solution(problem, matrix, costs, state, options)


def _require_fit_memory(problem: FuzzyProblem) -> None:
    (n, d), itemsize = problem.x.shape, get_float_dtype(problem.x).itemsize
    stored_columns = problem.kernel.get_stored_column_count(d)
    # Each device holds its shard of the rows and of one tile, and all the support rows.
    require_memory(
        n * (d + 2 * stored_columns + get_tile_width(n) + 40) * itemsize,
        f"A kernel fit of {n:,} × {d:,} values",
        "Use float32, a linear kernel, fewer rows, or shard the rows over more devices.",
        n * (stored_columns + 4) * itemsize,
    )


@eqx.filter_jit
def _prepare(
    problem: FuzzyProblem, init: jax.Array | None
) -> tuple[FuzzyProblem, GramOperator, Costs, DualState]:
    problem = problem.cast_to_common_dtype()
    fixed = stop_gradient_tree(problem)
    matrix, costs = make_gram_operator(fixed.kernel, fixed.x, fixed.p + fixed.q > 0), fixed.costs()
    return problem, matrix, costs, init_state(matrix, costs, init, fixed.valid)


@eqx.filter_jit
def _make_kernel_solution(
    problem: FuzzyProblem,
    matrix: GramOperator,
    costs: Costs,
    state: DualState,
    options: DualOptions,
) -> FuzzySolution:
    f, margin_scale, converged = certify_state(matrix, costs, options, state)
    coef, b, steps = state.coef, costs.offset(state.coef, f), state.steps
    eps, positive_cost_mask = jnp.finfo(f.dtype).eps, costs.p + costs.q > 0
    spread = (
        jnp.where(positive_cost_mask, f, -jnp.inf).max()
        - jnp.where(positive_cost_mask, f, jnp.inf).min()
    )
    # Scores that vary by no more than their rounding, or than the tolerance, mean w = 0.
    terms = jnp.linalg.norm(coef * matrix.compute_diagonal())
    is_flat = spread <= 8 * eps * terms + 20 * options.tol * jnp.minimum(terms, 1) / 1e3
    if problem.smoothing is None:
        objective = make_dual_optimum(
            stop_gradient_tree(problem), margin_scale * coef, margin_scale * b, margin_scale * f
        ).objective
        optimum = DualOptimum(coef, b, f + b, objective)
        optimum = attach_implicit_derivative(optimum, problem, tangent=compute_dual_tangent)
    else:
        # Each Newton step multiplies by the matrix several times.
        smoothed = problem.store_matrix() if len(coef) <= ALWAYS_DENSE_ROWS else problem
        (coef, b), converged, newton_steps = solve_smoothed_dual(smoothed, (coef, b))
        optimum, steps, margin_scale = (
            evaluate_coefficients(smoothed, coef, b),
            steps + newton_steps,
            jnp.ones_like(b),
        )
    status = select_status(
        (~problem.valid | ~(jnp.isfinite(f) | ~positive_cost_mask).all(), Status.invalid_input),
        (~converged, Status.max_steps_reached),
        (is_flat, Status.degenerate),
    )
    rows = problem.x[:, : problem.kernel.get_stored_column_count(problem.x.shape[1])]
    model = KernelModel(problem.kernel, rows, margin_scale * optimum.coef, margin_scale * optimum.b)
    slack = compute_slacks(margin_scale * optimum.score)
    gap = costs.gap(
        stop_gradient_tree(optimum.coef), stop_gradient_tree(optimum.score), margin_scale
    )
    multipliers = problem.costs().multipliers(optimum.coef)
    return make_fuzzy_solution(
        model, optimum.objective, slack, multipliers, optimum.coef, gap, status, steps
    )
