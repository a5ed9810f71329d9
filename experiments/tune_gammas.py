"""Tune C and a gamma for each feature by gradient, against a grid search given the same time."""

import time
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.metrics import roc_auc_score

import jusvm

from .datasets import load_numeric_table
from .report import create_axes, format_mean_std, print_table, save_figure

TRAIN_SIZE, VALIDATION_SIZE, STEP_COUNT, SEED_COUNT = 800, 800, 40, 5


@jax.jit
def compute_scores(log_parameters: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """Fit the first ``TRAIN_SIZE`` rows at (log C, log gammas), and score the remaining rows."""
    kernel = jusvm.kernels.RBF(jnp.exp(log_parameters[1:]))
    solution = jusvm.bfsvm(
        x[:TRAIN_SIZE], y[:TRAIN_SIZE] > 0, C=jnp.exp(log_parameters[0]), kernel=kernel, tol=1e-4
    )
    return solution.model.decision(x[TRAIN_SIZE:])


@jax.jit
def compute_loss(log_parameters: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    x, y = x[: TRAIN_SIZE + VALIDATION_SIZE], y[: TRAIN_SIZE + VALIDATION_SIZE]
    return jax.nn.softplus(-2 * y[TRAIN_SIZE:] * compute_scores(log_parameters, x, y)).mean()


compute_loss_and_gradient = jax.jit(jax.value_and_grad(compute_loss))
History = list[tuple[float, float, jax.Array]]


def run_gradient_descent(initial_point: np.ndarray, x: np.ndarray, y: np.ndarray) -> History:
    optimizer, log_parameters, history = optax.adam(0.15), jnp.asarray(initial_point), []
    state, start_time = optimizer.init(log_parameters), time.perf_counter()
    for _ in range(STEP_COUNT):
        value, gradient = compute_loss_and_gradient(log_parameters, x, y)
        history.append((float(value), time.perf_counter() - start_time, log_parameters))
        update, state = optimizer.update(gradient, state)
        log_parameters += update
    return history


def run_grid_search(
    initial_point: np.ndarray, x: np.ndarray, y: np.ndarray, timeout_seconds: float
) -> History:
    """Evaluate a shuffled 15 × 15 grid of C and a shared gamma until ``timeout_seconds``."""
    grid_points = list(product(np.linspace(-2, 4, 15), np.linspace(-4, 2, 15)))
    history, start_time = [], time.perf_counter()
    for log_C, shift in np.random.default_rng(0).permutation(grid_points):
        log_parameters = np.r_[log_C, initial_point[1:] + shift]
        history.append(
            (
                float(compute_loss(log_parameters, x, y)),
                time.perf_counter() - start_time,
                log_parameters,
            )
        )
        if history[-1][1] > timeout_seconds:
            break
    return history


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    axes, rows = create_axes(2), []
    for name, ax in zip(("svm/magic", "credit/heloc"), axes, strict=True):
        all_x, all_y = load_numeric_table(name)
        initial_point = np.r_[0, np.full(all_x.shape[1], -np.log(all_x.shape[1]))]
        results: dict[str, list] = {"gradient": [], "grid": []}
        for seed in range(SEED_COUNT):
            order = np.random.default_rng(seed).permutation(len(all_y))[:6000]
            x, y = all_x[order], all_y[order]
            # Compile first, to exclude compilation from both timings.
            jax.block_until_ready(
                (
                    run_gradient_descent(initial_point, x, y) if not seed else 0,
                    compute_loss(initial_point, x, y),
                )
            )
            gradient_history = run_gradient_descent(initial_point, x, y)
            histories = (
                gradient_history,
                run_grid_search(initial_point, x, y, gradient_history[-1][1]),
            )
            for (method, metrics), history, colour in zip(
                results.items(), histories, ("C0", "C1"), strict=True
            ):
                losses, times, points = zip(*history, strict=True)
                test_scores = compute_scores(points[np.argmin(losses)], x, y)[VALIDATION_SIZE:]
                test_y = y[TRAIN_SIZE + VALIDATION_SIZE :]
                metrics.append(
                    [
                        np.mean(test_scores * test_y > 0),
                        roc_auc_score(test_y, test_scores),
                        len(history),
                    ]
                )
                ax.plot(
                    times, np.minimum.accumulate(losses), colour, label=None if seed else method
                )
        ax.set(title=name, xlabel="seconds", ylabel="best validation loss")
        for method, metrics in results.items():
            accuracy, auc, fit_counts = np.transpose(metrics)
            rows.append(
                [
                    name,
                    method,
                    format_mean_std(accuracy),
                    format_mean_std(auc),
                    f"{fit_counts.mean():.0f}",
                ]
            )
    axes[0].legend()
    print_table(
        f"{SEED_COUNT} seeds", ["Table", "Search", "Test accuracy", "Test AUC", "Fits"], rows
    )
    save_figure(axes, "tune_gammas")


if __name__ == "__main__":
    main()
