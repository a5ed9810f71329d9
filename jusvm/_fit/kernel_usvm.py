"""A nonlinear USVM: a kernel expansion whose margins hold over each row's box."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._core.arrays import AnyArray, cast_floats, matmul, safe_divide, tree_where
from .._core.indexing import hash_masked_rows
from .._core.memory import require_memory
from .._core.solution import Solution, raise_on_status, unwrap_model
from .._core.validation import check_conditions, check_count
from .._kernels.box_bounds import (
    BoxBoundKernel,
    compute_boxes,
    compute_kernel_ranges,
    compute_score_lower_bound,
    expect_box_confidence,
)
from .._kernels.sums import compute_kernel_sum, compute_masked_sum
from .._models.hyperplane import Hyperplane
from .._models.kernel_model import KernelModel
from .._solvers.augmented_lagrangian.solver import LinearOptions
from .._solvers.decomposition.problem import FuzzyProblem
from .._solvers.uncertain_problem import UncertainProblem
from .._variables.base import UncertainVariable
from .._variables.piecewise import Exact, Linear
from ..kernels import Kernel
from .convex_usvm import make_linear_solution
from .decorators import public_fit
from .fuzzy_inputs import make_default_kernel
from .fuzzy_solution import FuzzySolution
from .fuzzy_svm import fit_kernel_model
from .linear_fit import HingeProblem, fit_linear
from .uncertain_inputs import make_linear_options, make_uncertain_problem


@public_fit
def kernel_usvm(
    x: UncertainVariable | ArrayLike,
    y: ArrayLike,
    *,
    C: ArrayLike = 1.0,
    alpha: ArrayLike = 0.5,
    kernel: Kernel | None = None,
    membership: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    centres: int = 160,
    rank: int | None = None,
    smoothing: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: int | None = None,
    init: KernelModel | Solution | None = None,
    throw: bool = True,
) -> Solution[KernelModel]:
    """Fit a nonlinear USVM with the score f = Σ γ_j·K(·, c_j) + b.

    With belief ``alpha`` a row lies in its box, from Φ⁻¹((1 − α)/2) to Φ⁻¹((1 + α)/2). There each
    K(·, c_j) has an exact range, and those ranges bound y·f from below. The fit minimises
    ½γᵀKγ + C Σ weight_i·(1 − bound_i)₊, which is convex. At zero width it is the ordinary kernel
    SVM. The cost is that SVM on the medians, plus `convex_usvm` with a feature for each centre.

    Parameters
    ----------
    x, y, C, membership, weight, smoothing, tol, max_steps, throw
        As for `convex_usvm`.
    alpha
        The belief of the box, in [0, 1). At 0 the box is the median.
    kernel
        `RBF` or `Laplacian`. The default is RBF at the `scale_gamma` of the medians.
    centres
        How many rows get a coefficient of their own, the ordinary SVM's support vectors first. Its
        other support vectors keep their proportions and share one factor, so the fit tends to that
        SVM as the widths go to 0.
    rank
        Approximates that ordinary SVM as in `bfsvm`, which makes the time linear in the rows.
    init
        A model or solution of the same rows to start from.

    Returns
    -------
    Solution
        With a `KernelModel`.

    Examples
    --------
    >>> x = jusvm.Normal([[-2.0], [0.0], [2.0]], 0.1)
    >>> print(jusvm.kernel_usvm(x, [-1, 1, -1], C=10.0).model.predict(x, alpha=0.9))
    [-1  1 -1]
    """
    problem = make_uncertain_problem(
        x, y, weight, C, alpha, smoothing, membership, expect_box_confidence
    )
    n, d = problem.x.shape
    if kernel is None:
        kernel = make_default_kernel(problem.x, problem.weight)
    valid = check_conditions(BoxBoundKernel(kernel).kernel.list_conditions(d))
    problem = dataclasses.replace(problem, valid=problem.valid & valid)
    start = unwrap_model(init)
    if not (start is None or (isinstance(start, KernelModel) and start.coef.shape == (n,))):
        raise ValueError(f"init must be a KernelModel of {n} rows, or its Solution")
    count = min(n, check_count(centres, "centres"))
    require_memory(
        (8 * n + 24 * count) * count * problem.x.dtype.itemsize,
        f"A kernel USVM with {n:,} rows and {count:,} centres",
        "Lower centres, or use float32.",
    )
    on_medians = _make_median_problem(problem, kernel)
    # For plain rows the ordinary SVM is the whole fit. Otherwise it only chooses the centres.
    is_exact = isinstance(problem.x, Exact)
    step_limit, ordinary_start = (max_steps, start) if is_exact else (None, None)
    ordinary = fit_kernel_model(on_medians, rank, tol, step_limit, ordinary_start)
    options = make_linear_options(problem.x.dtype, tol, max_steps, None)
    return raise_on_status(_solve_over_boxes(problem, ordinary, options, start, count), throw)


@jax.jit
def _make_median_problem(problem: UncertainProblem, kernel: Kernel) -> FuzzyProblem:
    problem = problem.cast_to_common_dtype()
    side, cost = problem.sides()
    p, q = (jnp.where(side == label, cost, 0).sum(0) for label in (1, -1))
    # Only plain rows are fitted by the ordinary SVM alone, so only they need it smoothed.
    smoothing = problem.smoothing if isinstance(problem.x, Exact) else None
    return FuzzyProblem(problem.x.inverse(0.5), kernel, p, q, problem.valid, smoothing)


@eqx.filter_jit
def _solve_over_boxes(
    problem: UncertainProblem,
    ordinary: FuzzySolution,
    options: LinearOptions,
    init: KernelModel | None,
    count: int,
) -> Solution:
    problem = problem.cast_to_common_dtype()
    xi, eta = ordinary.slack
    label_slack, opposite_slack = (
        jnp.where(problem.y > 0, xi, eta),
        jnp.where(problem.y > 0, eta, xi),
    )
    slack = label_slack if problem.membership is None else (label_slack, opposite_slack)
    plain = Solution(ordinary.model, ordinary.objective, slack, ordinary.status, ordinary.steps)
    if isinstance(problem.x, Exact):
        return plain

    assert isinstance(ordinary.model, KernelModel)
    kernel, medians = ordinary.model.kernel, jnp.asarray(ordinary.model.x)
    index = _select_centres(ordinary.model.coef != 0, problem.weight, count)
    boxes, points = compute_boxes(problem.x, problem.alpha), medians[index]
    # A row of weight 0 is no centre: its feature is 0 everywhere.
    used = problem.weight[index] > 0
    least, greatest = compute_kernel_ranges(kernel, boxes, points)
    metric, remainder = kernel(points, points), jnp.zeros_like(problem.y)
    if count < len(medians):
        remainder = _get_remainder(ordinary.model, index)
        bounds = (
            compute_score_lower_bound(kernel, boxes, medians, remainder),
            -compute_score_lower_bound(kernel, boxes, medians, -remainder),
        )
        least, greatest = (jnp.column_stack(p) for p in zip((least, greatest), bounds, strict=True))
        at_centres = compute_kernel_sum(kernel, points, medians, remainder)
        metric = jnp.block(
            [[metric, at_centres[:, None]], [at_centres[None], jnp.ones_like(metric[:1, :1])]]
        )
        used = jnp.append(used, remainder.any())
    least, greatest = (jnp.where(used[None], k, 0) for k in (least, greatest))
    metric = jnp.where(used[:, None] & used[None], metric, 0)
    # Near copies among the centres would leave their coefficients undetermined.
    metric += jnp.diag(jnp.where(used, jnp.finfo(metric.dtype).eps ** 0.6, 1).astype(metric.dtype))
    certain = jnp.ones_like(problem.alpha)
    ranges = Linear(least, greatest)
    hinges = HingeProblem(
        ranges, *problem.sides(), problem.weight, certain, problem.valid, problem.smoothing, metric
    )
    start = None
    if init is not None:
        init_coef, init_b = cast_floats((init.coef, init.b), metric.dtype)
        multiple = safe_divide(matmul(init_coef, remainder), matmul(remainder, remainder))
        start = Hyperplane(jnp.append(init_coef[index], multiple)[: len(used)], init_b)
    # Without width the ordinary SVM is already the answer.
    radii = jnp.where(problem.weight[:, None] > 0, jnp.split(boxes, 2, axis=1)[1], 0)
    is_plain = (radii == 0).all() & (count < len(medians) and problem.smoothing is None)
    options = dataclasses.replace(options, max_steps=jnp.where(is_plain, 0, options.max_steps))
    fit = fit_linear(hinges, options, start)
    robust = make_linear_solution(
        fit._replace(status=jnp.where(is_plain, plain.status, fit.status))
    )
    w = robust.model.w * used
    coef = (w[-1] * remainder).at[index].set(w[:count])
    robust = dataclasses.replace(robust, model=KernelModel(kernel, medians, coef, robust.model.b))
    return tree_where(is_plain, plain, robust)


def _get_remainder(ordinary: KernelModel, index: jax.Array) -> jax.Array:
    """Return the ordinary SVM's coefficients outside the centres, as a function of unit norm."""
    x, coef = jnp.asarray(ordinary.x), jnp.asarray(ordinary.coef).at[index].set(0)
    f = compute_masked_sum(ordinary.kernel, x, x, coef, coef != 0, coef != 0)
    square_norm = matmul(coef, f)
    is_resolved = square_norm > jnp.finfo(coef.dtype).eps ** 0.6 * matmul(coef, coef)
    return jnp.where(is_resolved, coef * jax.lax.rsqrt(jnp.where(is_resolved, square_norm, 1)), 0)


def _select_centres(support_mask: AnyArray, weight: AnyArray, count: int) -> jax.Array:
    """Draw rows of positive weight: the support rows first, and then any."""
    priority = hash_masked_rows(jnp.asarray(weight > 0)) + support_mask + 2 * (weight > 0)
    return jax.lax.top_k(priority.astype(jnp.float32), count)[1]
