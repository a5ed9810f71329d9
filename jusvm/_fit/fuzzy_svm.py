"""The fuzzy SVM of Lin and Wang, and the bilateral-weighted one of Wang, Wang and Lai."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
from numpy.typing import ArrayLike

from .._core.arrays import cast_floats, get_float_dtype
from .._core.solution import raise_on_status, unwrap_model
from .._core.validation import as_row_values
from .._models.kernel_model import KernelModel
from .._solvers.decomposition.problem import FuzzyProblem
from .._variables.base import UncertainVariable
from .._variables.piecewise import Exact, as_variable
from ..kernels import Kernel, Linear
from .decorators import public_fit
from .fuzzy_hyperplane import fit_hyperplane
from .fuzzy_inputs import make_fuzzy_problem
from .fuzzy_solution import FuzzySolution
from .kernel_fit import fit_kernel, make_dual_options
from .low_rank import fit_low_rank
from .uncertain_inputs import check_hyperplane_init, make_linear_options


@public_fit
def bfsvm(
    x: UncertainVariable | ArrayLike,
    membership: ArrayLike,
    *,
    C: ArrayLike = 1.0,
    kernel: Kernel | Callable[..., ArrayLike] | None = None,
    weight: ArrayLike | None = None,
    rank: int | None = None,
    smoothing: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: int | None = None,
    init: Any = None,
    progress: bool = False,
    pallas: bool = False,
    throw: bool = True,
) -> FuzzySolution:
    """Fit the bilateral-weighted fuzzy SVM of Wang, Wang and Lai (2005).

    Each row is positive to the degree m and negative to the degree 1 − m. Minimise
    ½‖w‖² + C Σ weight_i·(m_i·ξ_i + (1 − m_i)·η_i),  where ξ = (1 − f)₊ and η = (1 + f)₊ for the
    score f. With memberships of 0 and 1 this is the ordinary SVM. Time is about O(n²d) and memory
    O(nd); a linear kernel takes time linear in n. The solution is differentiable in every array,
    wherever no row enters or leaves a margin.

    Parameters
    ----------
    x
        Rows of shape (n, d), or the (n, n) matrix of a precomputed kernel. The fit follows their
        dtype. They may be uncertain under `ExpectedRBF` and `WidthRBF`.
    membership
        Each row's degree in the positive class, in [0, 1].
    C
        The cost of slack.
    kernel
        One of `jusvm.kernels`, or a function of two rows. The default is RBF at `scale_gamma`.
    weight
        Multiplies each row's costs. A weight of 0 drops the row.
    rank
        Approximates the kernel by this many landmark rows, in time and memory linear in n. Only
        they get a coefficient in the model, and the dual variables are those of the approximation.
        The default is the exact fit, which a linear kernel always gets.
    smoothing
        A positive width that smooths the hinges, so that all rows get a gradient and second
        derivatives exist. It must be concrete to be 0.
    tol
        The duality gap to reach, relative to the objective less its constant 2C Σ min(m, 1 − m).
        The default is 1e-4, and small float64 problems go on to 1e-11 where that comes quickly.
        A linear kernel has the defaults of `convex_usvm`.
    max_steps
        The limit on the block solver's steps: by default 1,500,000 + 200n.
    init
        A solution or model of the same rows to start from.
    progress
        Whether a kernel fit outside ``jit`` shows its steps and gap.
    pallas
        Whether an NVIDIA GPU solves each block by SMO in one Pallas kernel, in place of the default
        solver. The kernel is written for Hopper cards, and has not run on one.
    throw
        Whether a failed solve raises. Otherwise look at the ``status``.

    Returns
    -------
    FuzzySolution
        With a `KernelModel`, or a `Hyperplane` for a linear kernel.

    Examples
    --------
    >>> x = np.array([[-2.0], [-1.0], [1.0], [2.0]])
    >>> solution = jusvm.bfsvm(x, [0.1, 0.3, 0.8, 1.0], kernel=jusvm.kernels.RBF(0.5))
    >>> print(solution.model.predict(x))
    [-1 -1  1  1]
    """
    x = as_variable(x)
    problem = make_fuzzy_problem(x, None, membership, C, kernel, weight, smoothing)
    return raise_on_status(_fit(x, problem, rank, tol, max_steps, init, progress, pallas), throw)


@public_fit
def fsvm(
    x: UncertainVariable | ArrayLike,
    y: ArrayLike,
    membership: ArrayLike,
    *,
    C: ArrayLike = 1.0,
    kernel: Kernel | Callable[..., ArrayLike] | None = None,
    weight: ArrayLike | None = None,
    rank: int | None = None,
    smoothing: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: int | None = None,
    init: Any = None,
    progress: bool = False,
    pallas: bool = False,
    throw: bool = True,
) -> FuzzySolution:
    """Fit the fuzzy SVM of Lin and Wang (2002), in which doubtful rows count for less.

    Minimise  ½‖w‖² + C Σ weight_i·m_i·(1 − y_i·f_i)₊,  for labels ``y`` of ±1 and each row's
    ``membership`` m in its own class. The other parameters and the result are those of `bfsvm`.

    Examples
    --------
    >>> x, y = np.array([[-1.0], [1.0], [2.0]]), [-1, 1, -1]
    >>> solution = jusvm.fsvm(x, y, [1, 1, 0.01], C=10.0, kernel=jusvm.kernels.Linear())
    >>> print(solution.model.w.round(3))
    [1.]
    """
    x = as_variable(x)
    problem = make_fuzzy_problem(x, y, membership, C, kernel, weight, smoothing)
    return raise_on_status(_fit(x, problem, rank, tol, max_steps, init, progress, pallas), throw)


def _fit(
    x: UncertainVariable,
    problem: FuzzyProblem,
    rank: int | None,
    tol: ArrayLike | None,
    max_steps: int | None,
    init: Any,
    progress: bool,
    pallas: bool,
) -> FuzzySolution:
    if isinstance(problem.kernel, Linear):
        options = make_linear_options(get_float_dtype(problem.x), tol, max_steps, None)
        return fit_hyperplane(problem, options, check_hyperplane_init(init, problem.x.shape[1]))
    start = unwrap_model(init)
    if not isinstance(start, KernelModel | None):
        raise ValueError(f"init must be a KernelModel, or its solution; got {type(start).__name__}")
    if not (problem.kernel.uses_widths and isinstance(x, Exact)):
        return fit_kernel_model(problem, rank, tol, max_steps, start, progress, pallas)
    # Plain rows take the speed and the compilation of the kernel that is equal at zero width.
    plain = eqx.tree_at(
        lambda p: (p.kernel, p.x), problem, (problem.kernel.get_zero_width_kernel(), x.values)
    )
    solution = fit_kernel_model(plain, rank, tol, max_steps, start, progress, pallas)
    kernel, rows = cast_floats((problem.kernel, problem.x), x.dtype)
    return eqx.tree_at(lambda s: (s.model.kernel, s.model.x), solution, (kernel, rows))


def fit_kernel_model(
    problem: FuzzyProblem,
    rank: int | None,
    tol: ArrayLike | None,
    max_steps: int | None,
    init: KernelModel | None,
    progress: bool = False,
    pallas: bool = False,
) -> FuzzySolution:
    """Fit exactly, or on ``rank`` landmark rows."""
    coef = None if init is None else as_row_values(init.coef, "init's coef", len(problem.x))
    if rank is not None:
        return fit_low_rank(problem, rank, tol, max_steps, init)
    return fit_kernel(problem, make_dual_options(problem.x, tol, max_steps, pallas), coef, progress)
