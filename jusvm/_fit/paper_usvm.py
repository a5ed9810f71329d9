"""The soft- and hard-margin USVMs of Li, Qin and Liu, with w on the unit sphere."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from numpy.typing import ArrayLike

from .._core.arrays import compute_weighted_mean, matmul
from .._core.implicit import stop_gradient_tree
from .._core.memory import require_memory
from .._core.solution import Solution, Status, fill_nan_on_failure, raise_on_status, select_status
from .._core.validation import Condition, check_conditions, check_count
from .._models.hyperplane import Hyperplane
from .._solvers.augmented_lagrangian.coordinates import Coordinates
from .._solvers.augmented_lagrangian.hinges import solve_hinges
from .._solvers.augmented_lagrangian.solver import LinearOptions
from .._solvers.multistart.local_solver import LocalSolution, normalise_hyperplane
from .._solvers.multistart.sensitivity import attach_derivative
from .._solvers.multistart.solver import find_best_local_maximum, make_candidates
from .._solvers.uncertain_problem import UncertainProblem, compute_masked_min, get_constraint_level
from .._variables.base import UncertainVariable
from .decorators import public_fit
from .uncertain_inputs import check_hyperplane_init, make_linear_options, make_uncertain_problem

# Stands in for an infinite C while the hard margin's search ranks hyperplanes.
_SEARCH_COST = 10.0


@public_fit
def soft_margin_usvm(
    x: UncertainVariable | ArrayLike,
    y: ArrayLike,
    *,
    C: ArrayLike = 1.0,
    alpha: ArrayLike = 0.95,
    weight: ArrayLike | None = None,
    smoothing: ArrayLike | None = None,
    starts: int | None = None,
    tol: ArrayLike | None = None,
    max_steps: int | None = None,
    init: Hyperplane | Solution | None = None,
    optimizer: optax.GradientTransformation | None = None,
    throw: bool = True,
) -> Solution[Hyperplane]:
    """Fit the soft-margin USVM, model (10) of Li, Qin and Liu.

    Maximise  min_i E|w·x_i + b| − C Σ weight_i·s_i  over ‖w‖ = 1, where the slack s_i ≥ 0 is the
    least for which y_i(w·x_i + b) ≥ −s_i holds with belief ``alpha``.

    The problem is not convex. A deterministic search from many starts picks a few initial
    points for a local solver. The result is a local maximum, and very likely but not provably
    the global one. It depends on the columns' units. Time and memory are linear in the rows.

    Parameters
    ----------
    x
        As for `convex_usvm`. Expected values must be finite.
    y, C, alpha, weight, smoothing, tol, optimizer, throw
        As for `convex_usvm`.
    starts
        How many points the search starts from: by default 64 for up to two features, else 160.
    max_steps
        The limit for each local solve.
    init
        A hyperplane or solution to start from, besides those that the search finds.

    Returns
    -------
    Solution
        With a `Hyperplane` of unit w. The status is ``unbounded`` where C times the smaller
        class's total weight is below 1, and ``degenerate`` where most rows are on the hyperplane.

    Examples
    --------
    >>> x = jusvm.Linear([[0.0], [1.0], [6.0], [7.0]], [[2.0], [3.0], [8.0], [9.0]])
    >>> solution = jusvm.soft_margin_usvm(x, [-1, -1, 1, 1], C=10.0)
    >>> print(f"{solution.model.b:.2f} {solution.objective:.2f}")
    -4.50 2.50
    """
    problem = _check_search_problem(
        make_uncertain_problem(x, y, weight, C, alpha, smoothing), starts
    )
    options = make_linear_options(problem.x.dtype, tol, max_steps, optimizer)
    d = problem.x.shape[1]
    return raise_on_status(
        _solve_soft(problem, options, check_hyperplane_init(init, d), _get_start_count(starts, d)),
        throw,
    )


@public_fit
def hard_margin_usvm(
    x: UncertainVariable | ArrayLike,
    y: ArrayLike,
    *,
    alpha: ArrayLike = 0.95,
    weight: ArrayLike | None = None,
    smoothing: ArrayLike | None = None,
    starts: int | None = None,
    tol: ArrayLike | None = None,
    max_steps: int | None = None,
    init: Hyperplane | Solution | None = None,
    optimizer: optax.GradientTransformation | None = None,
    throw: bool = True,
) -> Solution[Hyperplane]:
    """Fit the hard-margin USVM of Qin and Li: `soft_margin_usvm` with no slack allowed.

    A convex problem first decides whether the data is strictly α-separable, so that verdict does
    not depend on the search. If it is not, the status is ``not_separable``. The parameters are
    those of `soft_margin_usvm`; a weight matters only in being 0 or not.

    Examples
    --------
    >>> x = jusvm.Linear([[0.0], [3.0]], [[4.0], [7.0]])
    >>> for alpha in (0.8, 0.9):
    ...     print(jusvm.hard_margin_usvm(x, [-1, 1], alpha=alpha, throw=False).status.name)
    converged
    not_separable
    """
    problem = _check_search_problem(
        make_uncertain_problem(x, y, weight, _SEARCH_COST, alpha, smoothing), starts
    )
    options = make_linear_options(problem.x.dtype, tol, max_steps, optimizer)
    d = problem.x.shape[1]
    return raise_on_status(
        _solve_hard(problem, options, check_hyperplane_init(init, d), _get_start_count(starts, d)),
        throw,
    )


def _get_start_count(starts: int | None, features: int) -> int:
    if starts is None:
        return 64 if features <= 2 else 160
    return check_count(starts, "starts")


def _check_search_problem(problem: UncertainProblem, starts: int | None) -> UncertainProblem:
    n, d = problem.x.shape
    require_memory(
        (n * (12 * d + 8 * _get_start_count(starts, d)) + 16 * d * d) * problem.x.dtype.itemsize,
        f"The paper's model on {n:,} × {d:,} values",
        "Use convex_usvm, or fewer starts.",
    )
    rule = (
        "the paper's models need a finite expected value, which for a lognormal means "
        "sigma < π/√3 ≈ 1.81 (convex_usvm has no such limit)"
    )
    finite = check_conditions([Condition(_has_finite_mean(problem.x), rule)])
    return dataclasses.replace(problem, valid=problem.valid & finite)


@jax.jit
def _has_finite_mean(x: UncertainVariable) -> jax.Array:
    return jnp.isfinite(x.expected_value())


@eqx.filter_jit
def _solve_soft(
    given: UncertainProblem, options: LinearOptions, init: Hyperplane | None, starts: int
) -> Solution:
    given = given.cast_to_common_dtype()
    problem, options, init = stop_gradient_tree((given, options, init))
    cost = problem.C * problem.weight
    smaller_class = jnp.minimum(matmul(cost, problem.y > 0), matmul(cost, problem.y < 0))
    unbounded = smaller_class < 1 - 8 * jnp.finfo(cost.dtype).eps

    def evaluate(model: Hyperplane) -> tuple[Hyperplane, jax.Array]:
        model = normalise_hyperplane(model)
        objective = problem.compute_paper_objective(model, is_hard=False)
        return model, jnp.where(problem.valid & ~unbounded, objective, jnp.nan)

    coordinates = Coordinates.of(problem.x, problem.weight)
    candidates = make_candidates(problem, coordinates, starts, init)
    maximum = find_best_local_maximum(problem, coordinates, candidates, options, evaluate)
    maximum = attach_derivative(given, coordinates, maximum, is_hard=False)
    return _make_solution(given, coordinates, maximum, (unbounded, Status.unbounded))


@eqx.filter_jit
def _solve_hard(
    given: UncertainProblem, options: LinearOptions, init: Hyperplane | None, starts: int
) -> Solution:
    given = given.cast_to_common_dtype()
    problem, options, init = stop_gradient_tree((given, options, init))
    problem = dataclasses.replace(problem, weight=(problem.weight > 0).astype(problem.y.dtype))
    coordinates = Coordinates.of(problem.x, problem.weight)
    separator, separable, has_converged, steps = _find_separator(problem, coordinates, options)
    separator_margins = problem.margins(separator)

    def evaluate(model: Hyperplane) -> tuple[Hyperplane, jax.Array]:
        # Margins are concave, so adding enough of the separator meets every constraint.
        model = normalise_hyperplane(model)
        needed = jnp.maximum(
            -compute_masked_min(problem.margins(model) / separator_margins, problem.weight), 0
        )
        model = normalise_hyperplane(
            jax.tree.map(
                lambda value, separator_value: value + needed * separator_value, model, separator
            )
        )
        objective = problem.compute_paper_objective(model, is_hard=True)
        return model, jnp.where(separable, objective, jnp.nan)

    candidates = make_candidates(problem, coordinates, starts, init)
    candidates = jax.tree.map(lambda a, b: jnp.concatenate([a, b[None]]), candidates, separator)
    # Weighing each constraint by the separator's margins bounds the sum of their multipliers.
    exact_cost = 1e3 / compute_masked_min(separator_margins, problem.weight)
    exact = dataclasses.replace(problem, C=jnp.maximum(exact_cost, _SEARCH_COST))
    maximum = find_best_local_maximum(exact, coordinates, candidates, options, evaluate)
    failure = jnp.where(has_converged, Status.not_separable, Status.max_steps_reached)
    maximum = attach_derivative(
        given, coordinates, maximum._replace(steps=maximum.steps + steps), is_hard=True
    )
    return _make_solution(given, coordinates, maximum, (~separable, failure))


def _find_separator(
    problem: UncertainProblem, coordinates: Coordinates, options: LinearOptions
) -> tuple[Hyperplane, jax.Array, jax.Array, jax.Array]:
    """Look for a hyperplane with a positive margin on every row, whatever the columns' units.

    Returns it with unit length in standardised columns, whether it separates, whether the solve
    converged, and the steps taken.
    """
    rows = coordinates.make_score_rows(
        problem.x, get_constraint_level(problem.y, problem.alpha), problem.weight
    )
    ones = jnp.ones_like(coordinates.scale)
    unitless = Coordinates(0 * ones, ones, coordinates.signs)
    side, cost = jnp.stack([problem.y]), problem.weight[None] * jnp.finfo(rows.dtype).eps ** -0.85
    model, outcome, _ = solve_hinges(unitless, rows, side, cost, problem.valid, options)
    separator = coordinates.to_model(unitless.to_theta(normalise_hyperplane(model)))
    margin = compute_masked_min(problem.margins(separator), problem.weight)
    separable = margin * jnp.linalg.norm(model.w) > 0.01
    return separator, separable, outcome.converged, outcome.steps


def _make_solution(
    problem: UncertainProblem,
    coordinates: Coordinates,
    maximum: LocalSolution,
    failure: tuple[jax.Array, jax.Array | Status],
) -> Solution:
    model = maximum.model
    resolution = jnp.finfo(model.w.dtype).eps ** 0.4 * jnp.linalg.norm(model.w * coordinates.scale)
    on_plane = (abs(model.decision(problem.x)) <= resolution).astype(model.w.dtype)
    status = select_status(
        (~problem.valid, Status.invalid_input),
        failure,
        (~jnp.isfinite(maximum.objective), Status.invalid_input),
        (~maximum.converged, Status.max_steps_reached),
        (compute_weighted_mean(on_plane, problem.weight) > 0.5, Status.degenerate),
    )
    slack = jnp.maximum(-problem.margins(model), 0)
    model, objective, slack = fill_nan_on_failure((model, maximum.objective, slack), status)
    return Solution(model, objective, slack, status, maximum.steps)
