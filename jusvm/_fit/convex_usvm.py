"""The convex USVM: the ordinary soft-margin objective under chance constraints."""

import jax
import optax
from numpy.typing import ArrayLike

from .._core.solution import Solution, fill_nan_on_failure, raise_on_status
from .._models.hyperplane import Hyperplane
from .._solvers.augmented_lagrangian.solver import LinearOptions
from .._solvers.uncertain_problem import UncertainProblem
from .._variables.base import UncertainVariable
from .decorators import public_fit
from .linear_fit import HingeProblem, LinearFit, fit_linear
from .uncertain_inputs import check_hyperplane_init, make_linear_options, make_uncertain_problem


@public_fit
def convex_usvm(
    x: UncertainVariable | ArrayLike,
    y: ArrayLike,
    *,
    C: ArrayLike = 1.0,
    alpha: ArrayLike = 0.95,
    membership: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    smoothing: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: int | None = None,
    init: Hyperplane | Solution | None = None,
    optimizer: optax.GradientTransformation | None = None,
    throw: bool = True,
) -> Solution[Hyperplane]:
    """Fit the convex USVM: the ordinary linear SVM, with margins that hold at belief ``alpha``.

    Minimise  ½‖w‖² + C Σ weight_i·s_i,  where the slack s_i ≥ 0 is the least for which
    y_i(w·x_i + b) ≥ 1 − s_i holds with belief ``alpha``. At zero width this is the linear SVC.
    A step costs O(nd), plus O(d²) for each row near the margin and O(d³) for one factorisation.
    The solution is differentiable in every array, wherever no row enters or leaves the margin.

    Parameters
    ----------
    x
        Uncertain variables or plain numbers, of shape (n, d). The fit follows their dtype.
    y
        Labels, +1 or −1.
    C
        The cost of slack.
    alpha
        The confidence, in [0.5, 1). At 0.5 only the medians count.
    membership
        Each row's degree m in its own label. The row then pays m for slack on its own side and
        1 − m for slack on the other, as in `bfsvm`, and ``slack`` is that pair.
    weight
        Multiplies each row's cost. A weight of 0 drops the row.
    smoothing
        A positive width that smooths every breakpoint, so that all rows get a gradient and second
        derivatives exist. It must be concrete to be 0.
    tol
        The relative duality gap to reach: by default 1e-10 in float64 and 1e-5 in float32.
    max_steps
        By default 2,000, or 100,000 with an ``optimizer``.
    init
        A hyperplane or solution to start from.
    optimizer
        An optax optimiser to choose each direction, in place of Newton's method.
    throw
        Whether a failed solve raises. Otherwise look at the ``status``.

    Returns
    -------
    Solution
        With a `Hyperplane`. The status is ``degenerate`` where the optimum is w = 0.

    Examples
    --------
    >>> x = jusvm.Linear([[-3.0], [1.0]], [[-1.0], [3.0]])
    >>> print(jusvm.convex_usvm(x, [-1, 1], alpha=0.75).model.w.round(3))
    [0.667]
    """
    problem = make_uncertain_problem(x, y, weight, C, alpha, smoothing, membership)
    options = make_linear_options(problem.x.dtype, tol, max_steps, optimizer)
    return raise_on_status(
        _solve_convex(problem, options, check_hyperplane_init(init, problem.x.shape[1])), throw
    )


@jax.jit
def _solve_convex(
    problem: UncertainProblem, options: LinearOptions, init: Hyperplane | None
) -> Solution:
    problem = problem.cast_to_common_dtype()
    hinges = HingeProblem(
        problem.x, *problem.sides(), problem.weight, problem.alpha, problem.valid, problem.smoothing
    )
    return make_linear_solution(fit_linear(hinges, options, init))


def make_linear_solution(fit: LinearFit) -> Solution:
    slack = fit.slack[0] if len(fit.slack) == 1 else tuple(fit.slack)
    model, objective, slack = fill_nan_on_failure((fit.model, fit.objective, slack), fit.status)
    return Solution(model, objective, slack, fit.status, fit.steps)
