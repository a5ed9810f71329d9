"""The models implemented with other libraries, as references for the tests and the benchmark.

Nothing here calls jusvm. Each function imports its solver lazily, so each is optional.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

# With qpax's default tolerances, the gradients have no correct significant digit.
_QPAX_OPTIONS = {"solver_tol": 1e-7, "target_kappa": 1e-7, "max_iter": 60, "backend": "i"}


class PeerSolution(NamedTuple):
    w: np.ndarray
    b: float
    objective: float
    seconds: float = np.nan


def compute_convex_objective(
    low: np.ndarray, high: np.ndarray, y: np.ndarray, cost: np.ndarray, w: np.ndarray, b: float
) -> float:
    """Evaluate the convex USVM in float64. ``low`` and ``high`` are Φ⁻¹(1 − α) and Φ⁻¹(α)."""
    w, b = np.asarray(w, float), float(b)
    margins = y * ((low + high) / 2 @ w + b) - (high - low) / 2 @ abs(w)
    return w @ w / 2 + np.sum(cost * np.maximum(1 - margins, 0))


def solve_usvm_clarabel(
    low: np.ndarray, high: np.ndarray, y: np.ndarray, cost: np.ndarray, **settings: object
) -> PeerSolution:
    """Solve the convex USVM with Clarabel, whose own solve time is reported."""
    import cvxpy as cp

    midpoint, radius = (low + high) / 2, (high - low) / 2
    centre, scale = midpoint.mean(0), midpoint.std(0) + radius.mean(0)
    scale[scale == 0] = 1
    v, c = cp.Variable(low.shape[1]), cp.Variable()
    margins = cp.multiply(y, (midpoint - centre) / scale @ v + c) - radius / scale @ cp.abs(v)
    loss = cp.sum(cp.multiply(cost, cp.pos(1 - margins)))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(v / scale) / 2 + loss))
    problem.solve(cp.CLARABEL, **settings)
    w = v.value / scale
    b = c.value - w @ centre
    return PeerSolution(
        w, b, compute_convex_objective(low, high, y, cost, w, b), problem.solver_stats.solve_time
    )


def solve_kernel_usvm_clarabel(
    midpoint: np.ndarray, radius: np.ndarray, y: np.ndarray, centres: Any, gamma: float, C: float
) -> PeerSolution:
    """Solve the RBF USVM on ``midpoint ± radius``, with the row indices ``centres`` as basis."""
    import cvxpy as cp

    offset = abs(midpoint[:, None] - midpoint[None, centres])
    kernel_upper, kernel_lower, kernel_midpoint = (
        np.exp(-gamma * (np.maximum(offset + sign * radius[:, None], 0) ** 2).sum(-1))
        for sign in (-1, 1, 0)
    )
    coef, b = cp.Variable(offset.shape[1]), cp.Variable()
    margins = cp.multiply(y, (kernel_upper + kernel_lower) / 2 @ coef + b) - (
        kernel_upper - kernel_lower
    ) / 2 @ cp.abs(coef)
    squared_norm = cp.quad_form(coef, cp.psd_wrap(kernel_midpoint[centres]))
    problem = cp.Problem(cp.Minimize(squared_norm / 2 + C * cp.sum(cp.pos(1 - margins))))
    problem.solve(cp.CLARABEL)
    return PeerSolution(coef.value, b.value, problem.value, problem.solver_stats.solve_time)


def _compute_interval_distance(score: np.ndarray, score_radius: np.ndarray) -> np.ndarray:
    contains_zero = abs(score) < score_radius
    return np.where(
        contains_zero,
        (score**2 + score_radius**2) / np.where(contains_zero, 2 * score_radius, 1),
        abs(score),
    )


class PaperModel(NamedTuple):
    """Model (10) of Li, Qin and Liu for intervals."""

    lo: np.ndarray
    hi: np.ndarray
    y: np.ndarray
    C: float
    alpha: float

    def compute_objective(self, w: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Evaluate unit vectors w of shape (..., d) with offsets of shape (...)."""
        score = w @ (self.lo + self.hi).T / 2 + np.asarray(b)[..., None]
        score_radius = abs(w) @ (self.hi - self.lo).T / 2
        slack = np.maximum((2 * self.alpha - 1) * score_radius - self.y * score, 0)
        return _compute_interval_distance(score, score_radius).min(-1) - self.C * slack.sum(-1)

    def solve_slsqp(self, direction: np.ndarray) -> PeerSolution:
        """Run SLSQP with exact Jacobians, from a hyperplane through the data's centre."""
        (n, d), y, quantile_scale = self.lo.shape, self.y, 2 * self.alpha - 1
        centre = (self.lo + self.hi).mean(0) / 2
        midpoint, radius = (self.lo + self.hi) / 2 - centre, (self.hi - self.lo) / 2

        # The variables are w, b, the minimum distance and the slacks.
        def compute_constraints(z: np.ndarray) -> np.ndarray:
            score, score_radius = midpoint @ z[:d] + z[d], radius @ abs(z[:d])
            distance = _compute_interval_distance(score, score_radius)
            return np.r_[
                distance - z[d + 1], y * score - quantile_scale * score_radius + z[d + 2 :]
            ]

        def compute_jacobian(z: np.ndarray) -> np.ndarray:
            score, score_radius = midpoint @ z[:d] + z[d], radius @ abs(z[:d])
            ratio = np.clip(score / np.maximum(score_radius, 1e-300), -1, 1)[:, None]
            radius_gradient = radius * np.sign(z[:d])
            distance = ratio * midpoint + (1 - ratio**2) / 2 * radius_gradient
            margin = y[:, None] * midpoint - quantile_scale * radius_gradient
            return np.r_[
                np.c_[distance, ratio, -np.ones(n), np.zeros((n, n))],
                np.c_[margin, y, np.zeros(n), np.eye(n)],
            ]

        initial_point = np.r_[direction / np.linalg.norm(direction), np.zeros(n + 2)]
        values = compute_constraints(initial_point)
        initial_point[d + 1], initial_point[d + 2 :] = values[:n].min(), np.maximum(-values[n:], 0)
        gradient = np.r_[np.zeros(d + 1), -1, np.full(n, self.C)]
        unit_norm_constraint = {
            "type": "eq",
            "fun": lambda z: z[:d] @ z[:d] - 1,
            "jac": lambda z: np.r_[2 * z[:d], np.zeros(n + 2)],
        }
        z = minimize(
            lambda z: (gradient @ z, gradient),
            initial_point,
            jac=True,
            method="SLSQP",
            bounds=[(None, None)] * (d + 2) + [(0, None)] * n,
            constraints=[
                {"type": "ineq", "fun": compute_constraints, "jac": compute_jacobian},
                unit_norm_constraint,
            ],
        ).x
        z = z / np.linalg.norm(z[:d])
        w, b = z[:d], z[d] - z[:d] @ centre
        return PeerSolution(w, b, float(self.compute_objective(w, b)))

    def search_grid(
        self, angle_count: int = 720, offset_count: int = 300, beam_width: int = 200
    ) -> PeerSolution:
        """Search a grid of angles and offsets in 2-D, refining the ``beam_width`` best points."""
        centre = (self.lo + self.hi).mean(0) / 2
        extent = np.linalg.norm(np.maximum(self.hi - centre, centre - self.lo), axis=1).max()

        def to_hyperplanes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            w = np.stack([np.cos(points[..., 0]), np.sin(points[..., 0])], axis=-1)
            return w, points[..., 1] - w @ centre

        axes = (
            np.linspace(0, 2 * np.pi, angle_count + 1)[1:],
            np.linspace(-extent, extent, offset_count),
        )
        points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        step_size = np.array([2 * np.pi / angle_count, 2 * extent / offset_count])
        neighbour_offsets = np.stack(np.meshgrid(*[np.arange(-3, 4)] * 2), axis=-1).reshape(-1, 2)
        for _ in range(20):
            best_points = points[
                np.argsort(-self.compute_objective(*to_hyperplanes(points)))[:beam_width]
            ]
            step_size = step_size / 2
            points = (
                np.unique(
                    np.round(best_points[:, None] / step_size + neighbour_offsets).reshape(-1, 2),
                    axis=0,
                )
                * step_size
            )
        w, b = to_hyperplanes(best_points[0])
        return PeerSolution(w, float(b), float(self.compute_objective(w, b)))


def duplicate_rows_by_label(x: np.ndarray, p: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return rows, labels and weights for an SVC, with one copy of a row per nonzero cost."""
    cost = np.concatenate([p, q])
    rows = np.flatnonzero(cost)
    return x[rows % len(x)], np.where(rows < len(x), 1, -1), cost[rows]


def compute_fuzzy_objective(
    half_norm: float, score: np.ndarray, p: np.ndarray, q: np.ndarray
) -> float:
    """Evaluate the fuzzy SVM objective in float64, minus the constant 2·Σ min(p, q)."""
    score, p, q = (np.asarray(values, float) for values in (score, p, q))
    loss = p @ np.maximum(1 - score, 0) + q @ np.maximum(1 + score, 0)
    return half_norm + loss - 2 * np.minimum(p, q).sum()


def solve_bfsvm_qpax(matrix: Any, p: Any, q: Any) -> Any:
    """Return γ from qpax, differentiably. The variables are the paper's α and β."""
    import jax.numpy as jnp
    import qpax

    n = len(p)
    sign, identity = jnp.repeat(jnp.array([1.0, -1.0]), n), jnp.eye(2 * n)
    quadratic = jnp.outer(sign, sign) * jnp.tile(matrix, (2, 2)) + 1e-10 * identity
    bounds = jnp.concatenate([identity, -identity]), jnp.concatenate([p, q, jnp.zeros(2 * n)])
    problem = quadratic, -jnp.ones(2 * n), sign[None], jnp.zeros(1), *bounds
    multipliers = qpax.solve_qp_primal(*problem, **_QPAX_OPTIONS)
    return multipliers[:n] - multipliers[n:]


def solve_usvm_qpax(midpoint: Any, radius: Any, y: Any, C: Any) -> Any:
    """Return the convex USVM's w from qpax. The variables are w⁺, w⁻, b and the slacks."""
    import jax.numpy as jnp
    import qpax

    (n, d), signed_midpoint = midpoint.shape, y[:, None] * midpoint
    variable_count = 2 * d + 1 + n
    margins = jnp.concatenate(
        [signed_midpoint - radius, -signed_midpoint - radius, y[:, None], jnp.eye(n)], axis=1
    )
    constraint_matrix = -jnp.concatenate(
        [margins, jnp.delete(jnp.eye(variable_count), 2 * d, axis=0)]
    )
    quadratic = jnp.diag(jnp.where(jnp.arange(variable_count) < 2 * d, 1, 1e-10))
    linear = jnp.where(jnp.arange(variable_count) > 2 * d, C, 0)
    bounds = constraint_matrix, jnp.where(jnp.arange(len(constraint_matrix)) < n, -1.0, 0.0)
    problem = quadratic, linear, jnp.zeros((0, variable_count)), jnp.zeros(0), *bounds
    z = qpax.solve_qp_primal(*problem, **_QPAX_OPTIONS)
    return z[:d] - z[d : 2 * d]
