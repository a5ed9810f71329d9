"""Value and gradient with respect to ``x`` of 32 batched fits, against qpax and cvxpylayers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jusvm

from ..datasets import (
    load_numeric_table,
    make_interval_data,
    make_soft_labels,
    standardize_intervals,
)
from ..peers import solve_bfsvm_qpax, solve_usvm_qpax
from .harness import Row, measure_call, time_fastest_call

BATCH_SIZE, FEATURE_COUNT, GAMMA = 32, 8, 0.125
Loss = Callable[..., jax.Array]


def _make_cvxpy_layer(
    objective: Any, constraints: list[Any], parameters: list[Any], variable: Any
) -> Any:
    import cvxpy as cp
    from cvxpylayers.jax import CvxpyLayer

    layer = CvxpyLayer(cp.Problem(cp.Minimize(objective), constraints), parameters, [variable])
    return lambda *values: layer(*values, solver_args={"eps": 1e-7})[0]


def _compute_rbf_matrix(x: jax.Array) -> jax.Array:
    return jnp.exp(-GAMMA * ((x[:, None] - x[None]) ** 2).sum(-1))


def _make_bfsvm_losses(n: int) -> dict[str, Loss]:
    import cvxpy as cp

    factor, m, coef = cp.Parameter((n, n)), cp.Parameter(n), cp.Variable(n)
    objective = cp.sum_squares(factor @ coef) / 2 + cp.norm1(coef - (2 * m - 1))
    layer = _make_cvxpy_layer(
        objective, [coef <= m, coef >= m - 1, cp.sum(coef) == 0], [factor, m], coef
    )
    solvers = {
        "jusvm": lambda x, m: jusvm.bfsvm(x, m, kernel=jusvm.kernels.RBF(GAMMA)).dual_coef,
        "qpax": lambda x, m: solve_bfsvm_qpax(_compute_rbf_matrix(x), m, 1 - m),
        "cvxpylayers": lambda x, m: layer(
            jnp.linalg.cholesky(_compute_rbf_matrix(x) + 1e-9 * jnp.eye(n)).T, m
        ),
    }
    return {name: lambda x, r, y, m, f=f: f(x, m) @ x[:, 0] for name, f in solvers.items()}


def _make_usvm_losses(n: int) -> dict[str, Loss]:
    import cvxpy as cp

    signed_midpoint = cp.Parameter((n, FEATURE_COUNT))
    radius = cp.Parameter((n, FEATURE_COUNT), nonneg=True)
    y, w, b = cp.Parameter(n), cp.Variable(FEATURE_COUNT), cp.Variable()
    slack = cp.pos(1 - signed_midpoint @ w - y * b + radius @ cp.abs(w))
    layer = _make_cvxpy_layer(
        cp.sum_squares(w) / 2 + cp.sum(slack), [], [signed_midpoint, radius, y], w
    )
    solvers = {
        "jusvm": lambda x, r, y: jusvm.convex_usvm(jusvm.Linear(x - r, x + r), y).model.w,
        "qpax": lambda x, r, y: solve_usvm_qpax(x, 0.9 * r, y, 1.0),
        "cvxpylayers": lambda x, r, y: layer(y[:, None] * x, 0.9 * r, y),
    }
    return {name: lambda x, r, y, m, f=f: f(x, r, y).sum() for name, f in solvers.items()}


def time_batched_gradients(model: str, n: int) -> Iterator[Row]:
    """At 512 rows the peers solve two of the problems, and their time is scaled up."""
    datasets = [
        standardize_intervals(make_interval_data(n, FEATURE_COUNT, seed))
        for seed in range(100, 100 + BATCH_SIZE)
    ]
    datasets = [
        ((lo + hi) / 2, (hi - lo) / 2, y, make_soft_labels(lo + hi, y)) for lo, hi, y in datasets
    ]
    data = [jnp.stack(parts) for parts in zip(*datasets, strict=True)]
    losses = (_make_bfsvm_losses if model == "B-FSVM" else _make_usvm_losses)(n)
    timing = measure_call(partial(jax.jit(jax.vmap(jax.value_and_grad(losses["jusvm"]))), *data))
    solve_timing = measure_call(partial(jax.jit(jax.vmap(losses["jusvm"])), *data))

    peer_batch_size = BATCH_SIZE if n <= 64 else 2
    peer_data = [values[:peer_batch_size] for values in data]
    compute_qpax_gradients = jax.jit(
        lambda *peer_data: jax.lax.map(lambda p: jax.grad(losses["qpax"])(*p), peer_data)
    )
    runs = {
        "qpax": partial(compute_qpax_gradients.lower(*peer_data).compile(), *peer_data),
        "cvxpylayers": lambda: [
            jax.grad(losses["cvxpylayers"])(*p) for p in datasets[:peer_batch_size]
        ],
    }
    results = {name: time_fastest_call(run) for name, run in runs.items()}
    peer = min(results, key=lambda name: results[name][1])
    difference = np.linalg.norm(
        np.stack(results[peer][0]) - timing.result[1][:peer_batch_size], axis=(1, 2)
    )
    error = np.median(difference / np.linalg.norm(timing.result[1][:peer_batch_size], axis=(1, 2)))
    accuracy = (
        f"gradients within {error:.0e}; "
        f"{timing.warm_seconds / solve_timing.warm_seconds:.1f}× the solve alone"
    )
    label = peer + (
        "" if peer_batch_size == BATCH_SIZE else f" ({peer_batch_size}/{BATCH_SIZE} run)"
    )
    job = f"value and gradient: 32 × {model}, {n} rows"
    yield Row(job, timing, label, results[peer][1] * BATCH_SIZE / peer_batch_size, accuracy)


def time_large_gradient() -> Iterator[Row]:
    x, y = load_numeric_table("credit/heloc")
    x, m = x.astype(np.float32), make_soft_labels(x, y)

    def compute_loss(gamma: jax.Array) -> jax.Array:
        model = jusvm.bfsvm(x[:9000], m[:9000], kernel=jusvm.kernels.RBF(gamma)).model
        return jax.nn.softplus(-y[9000:] * model.decision(x[9000:])).mean()

    gamma = np.full(x.shape[1], 1 / x.shape[1], np.float32)
    timing = measure_call(partial(jax.jit(jax.value_and_grad(compute_loss)), gamma))
    solve_timing = measure_call(partial(jax.jit(compute_loss), gamma))
    job = "value and gradient in 23 gammas: heloc, 9,000 rows"
    yield Row(job, timing, "our solve alone", solve_timing.warm_seconds, "")


def time_head_step(task_count: int) -> Iterator[Row]:
    """Each task has 5 classes, with 5 support rows and 15 query rows of each."""
    rng, labels = np.random.default_rng(0), np.arange(100) % 5
    tasks = rng.normal(size=(task_count, 5, 64))[:, labels]
    tasks += 1.5 * rng.normal(size=tasks.shape)

    def compute_loss(learner: Any, task: jax.Array) -> jax.Array:
        rows = jax.vmap(learner[0])(task)
        rows /= jnp.linalg.norm(rows, axis=1, keepdims=True)
        logits = 3 * learner[1](rows[:25], np.eye(5)[labels[:25]], rows[25:])
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels[25:]).mean()

    @eqx.filter_jit
    @eqx.filter_value_and_grad
    def take_step(learner: Any, tasks: jax.Array) -> jax.Array:
        return jax.vmap(compute_loss, (None, 0))(learner, tasks).mean()

    with jax.enable_x64(False):
        learner = eqx.nn.Linear(64, 32, key=jax.random.key(0)), jusvm.nn.SVMHead(C=10.0, gamma=1.0)
        timing = measure_call(partial(take_step, learner, jnp.asarray(tasks)))
    yield Row(f"RBF `SVMHead` training step: {task_count} × 5-way, 5-shot", timing, "", None, "")


TITLE = "Gradients"
JOBS = {
    f"gradient-{key}-{n}": partial(time_batched_gradients, model, n)
    for key, model in (("bfsvm", "B-FSVM"), ("usvm", "convex USVM"))
    for n in (64, 512)
} | {"gradient-large": time_large_gradient}
JOBS |= {f"gradient-head-{count}": partial(time_head_step, count) for count in (1, 16)}
