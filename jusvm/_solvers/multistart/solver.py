"""The local solver, run from the best initial points and from perturbations of the incumbent."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.arrays import matmul, tree_where
from ..._models.hyperplane import Hyperplane
from ..augmented_lagrangian.coordinates import Coordinates, select_initial_hyperplane
from ..augmented_lagrangian.solver import LinearOptions
from ..uncertain_problem import UncertainProblem
from .initial_points import select_initial_points
from .local_solver import LocalSolution, find_local_maximum

_CANDIDATE_COUNT = 3
_PERTURBATION_SCALES = (0.15, 0.1, 0.1, 0.05)


def make_candidates(
    problem: UncertainProblem, coordinates: Coordinates, starts: int, init: Hyperplane | None
) -> Hyperplane:
    found = select_initial_points(problem, coordinates, starts, min(_CANDIDATE_COUNT, starts))
    if init is None:
        return found
    first = select_initial_hyperplane(init, jax.tree.map(lambda leaf: leaf[0], found))
    return jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), first, found)


def find_best_local_maximum(
    problem: UncertainProblem,
    coordinates: Coordinates,
    candidates: Hyperplane,
    options: LinearOptions,
    evaluate: Callable[[Hyperplane], tuple[Hyperplane, jax.Array]],
) -> LocalSolution:
    """Solve from each candidate, then from perturbations of the incumbent, and refine the best.

    The minimum distance creates many nearby local maxima, whose objectives can differ by less than
    the search resolves.
    """
    count, d = candidates.w.shape
    sizes = np.concatenate([np.zeros(count), _PERTURBATION_SCALES if d > 2 else [], [0]])
    perturbations = (
        np.random.default_rng(0).normal(size=(len(sizes), d + 1)) * sizes[:, None] / d**0.5
    )

    def run_attempt(
        best: LocalSolution, attempt_input: tuple[jax.Array, jax.Array]
    ) -> tuple[LocalSolution, None]:
        index, perturbation = attempt_input
        candidate = jax.tree.map(lambda leaf: leaf[jnp.minimum(index, count - 1)], candidates)
        model = tree_where(index < count, candidate, best.model)
        perturbation = perturbation * jnp.linalg.norm(model.w * coordinates.scale)
        weight_change = perturbation[:-1] / coordinates.scale
        start = Hyperplane(
            model.w + weight_change,
            model.b + perturbation[-1] - matmul(weight_change, coordinates.centre),
        )
        is_refinement = index == len(sizes) - 1
        initial = best._replace(model=start, multipliers=best.multipliers * is_refinement)
        solution = find_local_maximum(
            problem, coordinates, initial, options, evaluate, is_refinement
        )
        is_better = (solution.objective > best.objective) | jnp.isnan(best.objective)
        improved = tree_where(
            jnp.where(is_refinement, solution.converged, is_better), solution, best
        )
        return improved._replace(steps=best.steps + solution.steps), None

    first = jax.tree.map(lambda leaf: leaf[0], candidates)
    scores = 2 * len(problem.y) + len(coordinates.make_norm_hessian()) + 1
    multipliers = jnp.zeros((1, scores), first.b.dtype)
    no_solution = LocalSolution(
        first, jnp.nan * first.b, jnp.array(False), jnp.int32(0), multipliers
    )
    return jax.lax.scan(
        run_attempt, no_solution, (jnp.arange(len(sizes)), perturbations.astype(first.w.dtype))
    )[0]
