"""An approximate kernel fit in time linear in the rows, by the Nyström method.

The score is restricted to the span of K(·, x_j) for a few landmark rows. With their kernel matrix
factorised as LLᵀ, that is the linear SVM of the features L⁻¹K(landmarks, x).
"""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from numpy.typing import ArrayLike

from .._core.arrays import cast_floats, get_float_dtype, matmul
from .._core.indexing import hash_masked_rows
from .._core.validation import check_count
from .._kernels.base import evaluate_by_rows
from .._kernels.sums import compute_shared_sums
from .._models.hyperplane import Hyperplane
from .._models.kernel_model import KernelModel
from .._solvers.augmented_lagrangian.solver import LinearOptions
from .._solvers.decomposition.problem import FuzzyProblem
from ..kernels import Linear, Precomputed, Sigmoid
from .fuzzy_hyperplane import fit_hyperplane
from .fuzzy_solution import FuzzySolution
from .uncertain_inputs import make_linear_options


def fit_low_rank(
    problem: FuzzyProblem,
    rank: int,
    tol: ArrayLike | None,
    max_steps: int | None,
    init: KernelModel | None,
) -> FuzzySolution:
    """Return a model of all rows, in which at most ``rank`` coefficients are not 0."""
    if isinstance(problem.kernel, Precomputed | Sigmoid):
        raise ValueError(
            "rank needs a positive definite kernel with a formula; got "
            f"{type(problem.kernel).__name__}. Pass rank=None."
        )
    tol = 1e-4 if tol is None else tol
    options = make_linear_options(get_float_dtype(problem.x), tol, max_steps, None)
    landmark_count = min(check_count(rank, "rank"), len(problem.x))
    return _fit_on_landmarks(problem, landmark_count, options, init)


@eqx.filter_jit
def _fit_on_landmarks(
    problem: FuzzyProblem, count: int, options: LinearOptions, init: KernelModel | None
) -> FuzzySolution:
    problem = problem.cast_to_common_dtype()
    kernel, x = problem.kernel, jnp.asarray(problem.x)
    index, used_mask = _select_landmarks(problem, count)
    landmarks = x[jnp.where(used_mask, index, index[0])]
    # Differences keep the digits that a matrix product would lose, which the factor needs.
    matrix = evaluate_by_rows(kernel._evaluate, landmarks, landmarks, lambda k: k)
    identity = jnp.eye(count, dtype=x.dtype)
    # Near duplicates among the landmarks make the matrix singular.
    ridge = 2 * (count + 8) * jnp.finfo(x.dtype).eps * (matrix + (matrix == 0)) * identity
    factor = jnp.linalg.cholesky(
        jnp.where(used_mask[:, None] & used_mask[None], matrix + ridge, identity)
    )
    whitening = solve_triangular(factor, identity * used_mask[None], lower=True)
    features = compute_shared_sums(kernel, x, landmarks, whitening, None)
    # Otherwise XLA also keeps the bands that they are assembled from, which is a third copy.
    features = jax.lax.optimization_barrier(features)
    start = None
    if init is not None:
        coef, b = cast_floats((init.coef, init.b), x.dtype)
        start = Hyperplane(matmul(coef[index] * used_mask, factor), b)
    solution = fit_hyperplane(
        dataclasses.replace(problem, x=features, kernel=Linear()), options, start
    )
    coef = jnp.zeros_like(x[:, 0]).at[index].set(matmul(solution.model.w, whitening))
    return dataclasses.replace(solution, model=KernelModel(kernel, x, coef, solution.model.b))


def _select_landmarks(problem: FuzzyProblem, count: int) -> tuple[jax.Array, jax.Array]:
    """Draw about equally many rows of each class, and tell which have a positive cost."""
    positive_cost_mask, is_positive = problem.p + problem.q > 0, problem.p > problem.q
    class_size = jnp.where(
        is_positive, is_positive.sum(), (positive_cost_mask & ~is_positive).sum()
    )
    uniform = hash_masked_rows(jnp.asarray(positive_cost_mask))
    key = jnp.where(positive_cost_mask, uniform * class_size, jnp.inf).astype(jnp.float32)
    index = jax.lax.top_k(-key, count)[1]
    return index, jnp.asarray(positive_cost_mask)[index]
