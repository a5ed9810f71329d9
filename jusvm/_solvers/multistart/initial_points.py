"""A cheap global search by gradient ascent from many starts, which selects initial points."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.linalg import solve_triangular

from ..._core.arrays import (
    AnyArray,
    cast_floats,
    compute_weighted_mean,
    matmul,
    safe_divide,
    tree_where,
)
from ..._models.hyperplane import Hyperplane
from ..._variables.scaling import compute_column_moments
from ..augmented_lagrangian.coordinates import Coordinates
from ..uncertain_problem import UncertainProblem

_ASCENT_STEPS = 40
_PARENT_COUNT = 12
# These distances are in deviations of the score. Points within _BASIN_RADIUS share a basin.
_BASIN_RADIUS = 0.1
_STEP_LENGTHS = (0.15, 0.003)
_MUTATION_SCALES = (0.1, 1.5)


class _WhitenedObjective(NamedTuple):
    """The objective over whitened directions and offsets, in float32, which is enough to rank.

    A point is a column (direction, offset) whose score has unit deviation over the data, so one
    step length suits any units and any correlation. Distances are those of intervals with the
    same expected value and the same mean deviation, which is exact for intervals.
    """

    whitener: jax.Array
    inverse_scale: jax.Array
    mean: jax.Array
    radius: jax.Array
    shortfall: jax.Array
    cost: AnyArray

    def evaluate(self, points: jax.Array) -> jax.Array:
        v = matmul(self.whitener, points[:-1])
        plane = jnp.concatenate([v, points[-1:]])
        both = jnp.concatenate([plane, abs(v)])
        # Only the nearest row and the sum of the rows with slack carry a gradient, so the passes
        # over all rows need no derivative.
        distances = _compute_interval_distance(
            matmul(self.mean, plane), matmul(self.radius, abs(v))
        )
        distances = jnp.where(self.cost[:, None] > 0, distances, jnp.inf)
        index = jnp.arange(len(self.cost), dtype=jnp.int32)[:, None]
        nearest = jnp.where(distances == distances.min(0)[None], index, 0).max(0)
        score = (self.mean[nearest].T * plane).sum(0)
        least = _compute_interval_distance(score, (self.radius[nearest].T * abs(v)).sum(0))
        charged = jnp.where(matmul(self.shortfall, both) > 0, self.cost[:, None], 0)
        slack = (matmul(self.shortfall.T, charged) * both).sum(0)
        return (least - slack) / jnp.linalg.norm(v * self.inverse_scale[:, None], axis=0)


def _compute_interval_distance(score: jax.Array, reach: jax.Array) -> jax.Array:
    return abs(score) + safe_divide(jnp.maximum(reach - abs(score), 0) ** 2, 2 * reach)


def select_initial_points(
    problem: UncertainProblem, coordinates: Coordinates, starts: int, count: int
) -> Hyperplane:
    """Return ``count`` promising hyperplanes in different basins, stacked on axis 0."""
    # Whitening measures deviations, so it needs the mean for a centre.
    mean, deviation = compute_column_moments(problem.x, problem.weight)
    coordinates = Coordinates(mean, deviation, coordinates.signs)
    whitened = _make_whitened_objective(problem, coordinates)
    rng = np.random.default_rng(0)
    d = len(coordinates.scale)
    parents = max(count, min(_PARENT_COUNT, starts // 8))
    # Each generation after the first restarts near the best maxima so far, at many distances.
    generations = 4 if d <= 2 else 5
    mutations = rng.normal(size=(generations, d + 1, starts)) / np.sqrt(d)
    shortest, longest = np.log(_MUTATION_SCALES)
    mutations *= np.exp(rng.uniform(shortest, longest, (generations, 1, starts)))

    def run_generation(state: tuple, mutation: jax.Array) -> tuple[tuple, None]:
        points, best, best_objectives = state
        points, objectives = _run_gradient_ascent(whitened, points)
        pool = (
            jnp.concatenate([best, points], axis=1),
            jnp.concatenate([best_objectives, objectives]),
        )
        best, best_objectives = _select_distinct_best(*pool, parents)
        return (best[:, np.arange(starts) % parents] + mutation, best, best_objectives), None

    seeds = _make_starts(whitened, problem, starts, rng)
    no_incumbents = (
        jnp.ones((d + 1, parents), jnp.float32),
        jnp.full(parents, -jnp.inf, jnp.float32),
    )
    (_, best, _), _ = jax.lax.scan(
        run_generation, (seeds, *no_incumbents), jnp.asarray(mutations, jnp.float32)
    )
    v, offset = cast_floats((matmul(whitened.whitener, best[:-1]), best[-1]), problem.x.dtype)
    w = v.T[:count] / coordinates.scale[None]
    return Hyperplane(w, offset[:count] - matmul(w, coordinates.centre))


def _make_whitened_objective(
    problem: UncertainProblem, coordinates: Coordinates
) -> _WhitenedObjective:
    x, weight = problem.x, problem.weight
    scale, y = coordinates.scale[None], problem.y[:, None]
    low, high = x.inverse(1 - problem.alpha), x.inverse(problem.alpha)
    mean, radius, middle, spread = tree_where(
        weight[:, None] > 0,
        (
            coordinates.standardised(x.expected_value()),
            2 * x.compute_split_integral(jnp.full(x.shape, 0.5, x.dtype)) / scale,
            coordinates.standardised((low + high) / 2),
            (high - low) / 2 / scale,
        ),
        (0, 0, 0, 0),
    )
    covariance = matmul(mean.T * (weight / weight.sum())[None], mean)
    covariance += jnp.diag(compute_weighted_mean(radius**2, weight) / 3 + 1e-4)
    factor = jnp.linalg.cholesky(covariance)
    whitener = solve_triangular(factor, jnp.eye(len(factor), dtype=x.dtype), lower=True).T
    whitened = _WhitenedObjective(
        whitener,
        coordinates.scale.min() / coordinates.scale,
        jnp.concatenate([mean, jnp.ones_like(y)], axis=1),
        radius,
        jnp.concatenate([-y * middle, -y, spread], axis=1),
        problem.C * weight,
    )
    return cast_floats(whitened, jnp.float32)


def _make_starts(
    whitened: _WhitenedObjective,
    problem: UncertainProblem,
    starts: int,
    rng: np.random.Generator,
) -> jax.Array:
    """Start from Fisher's direction, ever more disturbed, and along the narrowest columns."""
    d = len(whitened.whitener)
    weight = cast_floats(problem.weight, jnp.float32)
    positive, negative = (
        compute_weighted_mean(whitened.mean[:, :-1], jnp.where(side * problem.y > 0, weight, 0))
        for side in (1, -1)
    )
    fisher = matmul(positive - negative, whitened.whitener)
    fisher = safe_divide(fisher, jnp.linalg.norm(fisher))
    disturbance = np.geomspace(0.1, 5, starts)
    jitter = (rng.normal(size=(d + 1, starts)) * disturbance / np.sqrt(d)).astype(np.float32)
    directions = fisher[:, None] + jitter[:-1]
    # Widths add by |w|, which puts a local maximum on every axis, best where the units are small.
    axes = jnp.argsort(-whitened.inverse_scale)[: starts // 4]
    along = solve_triangular(whitened.whitener, jax.nn.one_hot(axes, d, axis=0, dtype=jnp.float32))
    along = along * jnp.where(matmul(fisher, along) < 0, -1, 1)[None]
    directions = directions.at[:, 1 : 1 + 4 * len(axes) : 4].set(along)
    directions /= jnp.linalg.norm(directions, axis=0, keepdims=True)
    between = matmul(matmul((positive + negative) / 2, whitened.whitener), directions)
    offsets = (rng.normal(size=starts) * np.minimum(disturbance, 1)).astype(np.float32)
    return jnp.concatenate([directions, (offsets - between)[None]])


def _normalise(points: jax.Array) -> jax.Array:
    return points / jnp.linalg.norm(points[:-1], axis=0, keepdims=True)


def _run_gradient_ascent(
    whitened: _WhitenedObjective, points: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Run Adam from every point at once with decaying steps; return each one's best iterate."""
    optimizer = optax.scale_by_adam(b1=0.7, b2=0.9, eps=1e-30)

    def step(state: tuple, length: jax.Array) -> tuple[tuple, None]:
        points, moments, best, best_objectives = state
        objectives, pullback = jax.vjp(whitened.evaluate, points)
        improved = objectives > best_objectives
        best = jnp.where(improved[None], points, best)
        update, moments = optimizer.update(pullback(jnp.ones_like(objectives))[0], moments)
        points = _normalise(points + length * update)
        return (points, moments, best, jnp.where(improved, objectives, best_objectives)), None

    points = _normalise(points)
    lengths = np.geomspace(*_STEP_LENGTHS, _ASCENT_STEPS) / np.sqrt((len(points) - 1) / 2)
    state = points, optimizer.init(points), points, jnp.full_like(points[0], -jnp.inf)
    return jax.lax.scan(step, state, jnp.asarray(lengths, jnp.float32))[0][2:]


def _select_distinct_best(
    points: jax.Array, objectives: jax.Array, count: int
) -> tuple[jax.Array, jax.Array]:
    """Pick the best point, exclude its neighbours, and repeat."""

    def pick(remaining: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        index = jnp.where(remaining.max() > -jnp.inf, jnp.argmax(remaining), jnp.argmax(objectives))
        near = ((points - points[:, index, None]) ** 2).sum(0) < _BASIN_RADIUS**2
        return jnp.where(near, -jnp.inf, remaining), index

    chosen = jax.lax.scan(pick, objectives, length=count)[1]
    return points[:, chosen], objectives[chosen]
