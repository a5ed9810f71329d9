"""Differential tests of every public fit against Clarabel or LIBSVM, on seeded unscaled data.

``python -m tests.differential 0 2000`` runs that range of seeds and counts the outcomes.
"""

import collections
import functools
import sys
import warnings
from typing import NamedTuple

import jax
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

import jusvm
from experiments.peers import (
    PaperModel,
    compute_convex_objective,
    duplicate_rows_by_label,
    solve_usvm_clarabel,
)
from jusvm import Status, kernels
from jusvm.estimators import BFSVC, FSVC, USVC

# The RBF fits exceed one block, and the paper's search is slow on many rows.
ROW_COUNTS = collections.defaultdict(lambda: 1000, rbf=1100, soft_margin=60, hard_margin=60)
FITS = [
    "convex",
    "bilateral",
    "linear",
    "rbf",
    "polynomial",
    "fsvm",
    "kernel_usvm",
    "soft_margin",
    "hard_margin",
]
CALL_MODES = ["eager", "jit", "vmap", "grad", "sweep", "estimator"]
# "default" is float64 NumPy input without jax_enable_x64.
PRECISIONS = ["float64", "float32", "default"]
ALPHA, GAMMA = 0.9, 0.25


class CaseConfig(NamedTuple):
    fit: str
    call: str
    precision: str
    positive_fraction: float
    offset: float
    scale: float
    sentinel: float
    has_duplicates: bool
    has_weights: bool
    width: float
    C: float


class Data(NamedTuple):
    lo: np.ndarray
    hi: np.ndarray
    y: np.ndarray
    membership: np.ndarray
    weight: np.ndarray


def make_config(seed):
    rng = np.random.default_rng(seed)

    def choose(*values):
        return values[rng.integers(len(values))]

    fit, call, precision = choose(*FITS), choose(*CALL_MODES), choose(*PRECISIONS)
    is_rounded = precision == "float32" or (precision == "default" and call in CALL_MODES[1:4])
    # Float32 cannot resolve unit variance at offset 1.7e9, nor a polynomial of unscaled columns.
    offset = choose(0, 0, 1e3, 1e2 if is_rounded else 1.7e9)
    scale, sentinel = choose(1, 1, 30, 1e3), choose(0, 0, 0, -9, 99_999, 999_999_999)
    if fit == "polynomial":
        offset, scale, sentinel = choose(0, 1), 1, choose(0, -9)
    positive_fraction, width = choose(0.001, 0.01, 0.1, 0.5), choose(0, 1e-5, 0.1, 0.5)
    C = choose(0.01, 1.0, 1.0, 100.0, 1e4)
    return CaseConfig(
        fit,
        call,
        precision,
        positive_fraction,
        offset,
        scale,
        sentinel,
        choose(False, True),
        choose(False, True),
        width,
        C,
    )


def make_data(config, seed):
    rng, n = np.random.default_rng([seed, 1]), ROW_COUNTS[config.fit]
    y = np.where(np.arange(n) < max(1, round(config.positive_fraction * n)), 1.0, -1.0)
    x = rng.normal(size=(n, 4)) + (y[:, None] > 0) * (12 if config.fit == "hard_margin" else 1.5)
    if config.has_duplicates:
        x[n // 2 + 1 :] = x[
            rng.integers(n // 2 * (config.fit == "hard_margin"), n // 2 + 1, n - n // 2 - 1)
        ]
    scales = np.array([1, config.scale, 1 / config.scale, 1])
    x, radius = x * scales + [config.offset, 0, 0, 0], config.width * rng.random((n, 4)) * scales
    is_sentinel = (rng.random(n) < rng.choice([0.01, 0.6])) & bool(config.sentinel)
    x[is_sentinel, 3], radius[is_sentinel, 3] = config.sentinel, 0
    membership = np.where(rng.random(n) < rng.choice([0.1, 1]), rng.uniform(0.6, 1, n), 1)
    weight = rng.lognormal(size=n) * (rng.random(n) > 0.1) if config.has_weights else np.ones(n)
    weight[[0, -1]] = 1
    data = Data(x - radius, x + radius, y, membership, weight)
    if config.fit in ("linear", "rbf", "polynomial", "fsvm"):
        data = data._replace(lo=x, hi=x)
    if config.precision == "float32" or (
        config.precision == "default" and config.call in CALL_MODES[1:4]
    ):
        data = Data(*(values.astype(np.float32) for values in data))
    return data


def get_kernel(fit):
    return {
        "linear": kernels.Linear(),
        "polynomial": kernels.Polynomial(3, GAMMA / 4, 1.0),
        "fsvm": kernels.Laplacian(GAMMA),
    }.get(fit, kernels.RBF(GAMMA))


@functools.cache
def get_fit_function(fit):
    """Return ``fit_function(x, y, membership, C=, weight=)`` for the named fit."""

    def fit_function(x, y, membership, *, C, weight, throw=False):
        options = {"weight": weight, "throw": throw}
        match fit:
            case "convex" | "bilateral":
                label_membership = membership if fit == "bilateral" else None
                return jusvm.convex_usvm(
                    x, y, C=C, alpha=ALPHA, membership=label_membership, **options
                )
            case "kernel_usvm":
                return jusvm.kernel_usvm(x, y, C=C, kernel=get_kernel(fit), centres=40, **options)
            case "soft_margin":
                return jusvm.soft_margin_usvm(x, y, C=C + 1, alpha=ALPHA, **options)
            case "hard_margin":
                return jusvm.hard_margin_usvm(x, y, alpha=ALPHA, **options)
            case "fsvm":
                return jusvm.fsvm(x.lo, y, membership, C=C, kernel=get_kernel(fit), **options)
        positive_membership = (1 - y) / 2 + y * membership
        return jusvm.bfsvm(x.lo, positive_membership, C=C, kernel=get_kernel(fit), **options)

    return fit_function


@functools.cache
def get_transformed_fit(fit, call):
    def solve(C, data):
        # The costs are computed inside the transform, as in a model that learns them.
        weight = data.weight * (1 + C) / (1 + C)
        x = jusvm.Linear(data.lo, data.hi)
        return get_fit_function(fit)(x, data.y, data.membership, C=C, weight=weight)

    def solve_in_batch(C, data):
        batch = jax.vmap(solve, (0, None))(C * np.array([0.5, 1], np.float32), data)
        return jax.tree.map(lambda leaf: leaf[1], batch)

    def solve_with_gradient(C, data):
        gradient, solution = jax.grad(lambda C: ((s := solve(C, data)).objective, s), has_aux=True)(
            C
        )
        return solution, gradient

    return jax.jit({"jit": solve, "vmap": solve_in_batch, "grad": solve_with_gradient}[call])


def fit_estimator(config, data):
    common_options = {"C": config.C + (config.fit == "soft_margin"), "standardize": False}
    if config.fit in ("linear", "rbf", "polynomial", "fsvm"):
        estimator = (FSVC if config.fit == "fsvm" else BFSVC)(
            kernel=get_kernel(config.fit), **common_options
        )
    elif config.fit == "kernel_usvm":
        estimator = USVC(kernel="rbf", gamma=GAMMA, alpha=0.5, **common_options)
    else:
        estimator = USVC(
            model=config.fit if "margin" in config.fit else "convex", alpha=ALPHA, **common_options
        )
    is_crisp = config.fit in ("convex", "kernel_usvm", "soft_margin", "hard_margin")
    x = jusvm.Linear(data.lo, data.hi)
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        try:
            estimator.fit(x, data.y, data.weight, None if is_crisp else data.membership)
        except jusvm.SolveError as error:
            return None, error.status
    reached_max_iter = any("max_iter" in str(warning.message) for warning in caught_warnings)
    status = Status.max_steps_reached if reached_max_iter else Status.converged
    return estimator.model_.get_pair(0, 1), status


def fit_model(config, data):
    """Return the model and its status. A gradient that is not finite counts as invalid."""
    arguments = jusvm.Linear(data.lo, data.hi), data.y, data.membership
    match config.call:
        case "estimator":
            return fit_estimator(config, data)
        case "eager":
            solution = get_fit_function(config.fit)(*arguments, C=config.C, weight=data.weight)
        case "sweep":
            options = {"grid": {"C": [config.C]}, "folds": None, "weight": data.weight}
            result = jusvm.sweep(
                get_fit_function(config.fit), *arguments, progress=False, **options
            )
            solution = jax.tree.map(lambda leaf: leaf[0], result.solutions)
        case "grad":
            solution, gradient = get_transformed_fit(config.fit, "grad")(config.C, data)
            if solution.status <= Status.degenerate and not np.isfinite(gradient):
                return None, Status.invalid_input
        case _:
            solution = get_transformed_fit(config.fit, config.call)(config.C, data)
    return solution.model, Status(int(solution.status))


def compute_kernel(fit, a, b):
    if fit == "polynomial":
        return (GAMMA / 4 * a @ b.T + 1) ** 3
    return np.exp(-GAMMA * cdist(a, b, "cityblock" if fit == "fsvm" else "sqeuclidean"))


def get_costs(config, data):
    """Return each row's cost for its label, and for the opposite label."""
    cost = config.C * data.weight
    if config.fit in ("convex", "kernel_usvm"):
        return cost, 0 * cost
    return cost * data.membership, cost * (1 - data.membership) * (config.fit != "fsvm")


def get_quantiles(data):
    return data.hi - ALPHA * (data.hi - data.lo), data.lo + ALPHA * (data.hi - data.lo)


def compare_linear(config, data, model, eps):
    """Return the model's objective, the reference objective, and a rounding error bound."""
    costs = get_costs(config, data)
    rows = np.flatnonzero(cost := np.concatenate(costs))
    low, high = (np.tile(q, (2, 1))[rows] for q in get_quantiles(data))
    y, constant = np.r_[data.y, -data.y][rows], 2 * np.minimum(*costs).sum()
    actual = compute_convex_objective(low, high, y, cost[rows], model.w, model.b)
    expected = solve_usvm_clarabel(low, high, y, cost[rows]).objective
    errors = eps * (abs(high) @ abs(model.w) + abs(model.b))
    is_near_margin = y * (high @ model.w + model.b) < 1 + 2 * errors + (high - low) @ abs(model.w)
    return actual - constant, expected - constant, cost[rows] @ (errors * is_near_margin)


def get_class_costs(config, data):
    label_cost, opposite_cost = get_costs(config, data)
    return np.where(data.y > 0, label_cost, opposite_cost), np.where(
        data.y > 0, opposite_cost, label_cost
    )


def fit_libsvm(config, data):
    """Return the support vectors, coefficients and offset for the duplicated midpoints."""
    rows, labels, cost = duplicate_rows_by_label(
        (data.lo + data.hi) / 2, *get_class_costs(config, data)
    )
    svc = SVC(kernel="precomputed", tol=1e-5, max_iter=1_000_000)
    svc.fit(compute_kernel(config.fit, rows, rows), labels, cost)
    return rows[svc.support_], svc.dual_coef_[0], svc.intercept_[0]


def compare_kernel(config, data, model, eps):
    midpoint, radius = (data.lo + data.hi) / 2, (data.hi - data.lo) / 4
    p, q = get_class_costs(config, data)

    def evaluate(rows, coef, b):
        rows, coef = rows[coef != 0], coef[coef != 0]
        kernel_upper = kernel_lower = compute_kernel(config.fit, midpoint, rows)
        if config.fit == "kernel_usvm":
            offset = abs(midpoint[:, None] - rows[None])
            kernel_upper, kernel_lower = (
                np.exp(-GAMMA * (np.maximum(offset + sign * radius[:, None], 0) ** 2).sum(-1))
                for sign in (-1, 1)
            )
        score = (kernel_upper + kernel_lower) / 2 @ coef + b
        spread = (kernel_upper - kernel_lower) / 2 @ abs(coef)
        loss = p @ np.maximum(1 - score + spread, 0) + q @ np.maximum(1 + score + spread, 0)
        half_norm = coef @ compute_kernel(config.fit, rows, rows) @ coef / 2
        errors = eps * np.linalg.norm(coef * kernel_upper.max(0))
        rounding = (p + q) @ (errors * (abs(abs(score) - 1) < 4 * errors + spread))
        return half_norm + loss - 2 * np.minimum(p, q).sum(), rounding

    # Under uncertain rows, the ordinary SVM is one candidate that the fit must match or beat.
    expected, _ = evaluate(*fit_libsvm(config, data))
    actual, rounding = evaluate(model.x, model.coef, model.b)
    return actual, expected, rounding


def compare_paper(config, data, model, eps):
    """These problems are not convex, so the fit must match or beat Clarabel's convex solution."""
    lo, hi, y, _, weight = (values[data.weight > 0] for values in data)
    low, high = get_quantiles(Data(lo, hi, y, None, None))
    cost = (config.C + 1) * weight if config.fit == "soft_margin" else np.full(len(y), 1e3)
    reference = solve_usvm_clarabel(low, high, y, 1e3 * weight)
    compute_distance = PaperModel(lo, hi, y, 0, ALPHA).compute_objective

    def evaluate(w, b):
        w, b = w / np.linalg.norm(w), b / np.linalg.norm(w)
        margins = y * ((low + high) / 2 @ w + b) - (high - low) / 2 @ abs(w)
        errors = eps * (abs(high) @ abs(w) + abs(b))
        rounding = (cost + 1) @ (errors * (margins < 2 * errors + compute_distance(w, b)))
        return cost @ np.maximum(-margins, 0) - compute_distance(w, b), rounding

    actual, rounding = evaluate(model.w, model.b)
    return actual, evaluate(reference.w, reference.b)[0], rounding


def exceeds_float32_precision(config, data):
    """Whether rounding LIBSVM's coefficients to float32 perturbs scores by over 0.5% of the margin.

    Only a traced fit may stop there, since any other is retried in float64.
    """
    is_traced = config.precision != "float64" and config.call in ("jit", "vmap", "grad")
    if not is_traced or config.fit not in ("rbf", "polynomial", "fsvm", "kernel_usvm"):
        return False
    rows, coef, _ = fit_libsvm(config, jax.tree.map(np.float64, data))
    diagonal = np.diagonal(compute_kernel(config.fit, rows, rows))
    return np.finfo(np.float32).eps * np.linalg.norm(coef * diagonal) > 0.005


def run_case(seed):
    """Return "right", "wrong", "beyond float32" or a failed status, and a description."""
    config = make_config(seed)
    data = make_data(config, seed)
    with warnings.catch_warnings(action="ignore"):
        with jax.enable_x64(config.precision == "float64"):
            model, status = fit_model(config, data)
        if status == Status.max_steps_reached and exceeds_float32_precision(config, data):
            return "beyond float32", f"seed {seed}: {config}"
        if status > Status.degenerate:
            return status.name, f"seed {seed}: {config}"
        eps = np.finfo(model.b.dtype).eps
        data = Data(*(values.astype(model.b.dtype) for values in data))
        data, model = jax.tree.map(lambda leaf: np.asarray(leaf, float), (data, model))
        compare = compare_linear if isinstance(model, jusvm.Hyperplane) else compare_kernel
        actual, expected, rounding = (compare_paper if "margin" in config.fit else compare)(
            config, data, model, eps
        )
    tolerance = (1e-3 if eps < 1e-10 else 5e-3) * abs(expected) + 4 * rounding + 1e-9
    description = f"seed {seed}: {config}: objective {actual:.6g}, expected {expected:.6g}"
    return "right" if actual <= expected + tolerance else "wrong", description


def run_cases(seeds):
    counts, compiled_key = collections.Counter(), None
    for seed in sorted(seeds, key=lambda seed: make_config(seed)[:3]):
        if compiled_key != (compiled_key := make_config(seed)[:2]):
            jax.clear_caches()
        outcome, description = run_case(seed)
        counts[outcome] += 1
        if outcome != "right":
            print(outcome, description, flush=True)
    print(dict(counts), flush=True)


if __name__ == "__main__":
    run_cases(range(*map(int, sys.argv[1:])))
