"""Train a network through an SVM head on few-shot tasks from scikit-learn's digits."""

import equinox as eqx
import jax
import numpy as np
import optax
from sklearn.datasets import load_digits

import jusvm

from .report import create_axes, format_mean_std, print_table, save_figure

WAY_COUNT, SHOT_COUNT, QUERY_COUNT, STEP_COUNT, SEED_COUNT = 3, 3, 10, 400, 5
IMAGES, DIGITS = load_digits(return_X_y=True)
OPTIMIZER = optax.adam(1e-3)
Learner = tuple[eqx.Module, jusvm.nn.SVMHead]


def sample_tasks(row_indices: np.ndarray, task_count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample images of shape (task_count, shots + queries, ways, 64) from ``row_indices``."""

    def sample_task() -> np.ndarray:
        digits = rng.choice(np.unique(DIGITS[row_indices]), WAY_COUNT, replace=False)
        rows = [
            rng.choice(
                row_indices[DIGITS[row_indices] == d], SHOT_COUNT + QUERY_COUNT, replace=False
            )
            for d in digits
        ]
        return IMAGES[np.transpose(rows)] / 16

    return np.stack([sample_task() for _ in range(task_count)])


def compute_query_scores(learner: Learner, task: jax.Array) -> jax.Array:
    network, head = learner
    features = jax.vmap(network)(task.reshape(-1, 64))
    features /= jax.numpy.linalg.norm(features, axis=1, keepdims=True)
    support, query = features[: WAY_COUNT * SHOT_COUNT], features[WAY_COUNT * SHOT_COUNT :]
    return head(support, np.tile(np.eye(WAY_COUNT), (SHOT_COUNT, 1)), query)


@eqx.filter_jit
def compute_accuracy(learner: Learner, batch: jax.Array) -> jax.Array:
    predicted = jax.vmap(lambda task: compute_query_scores(learner, task))(batch).argmax(-1)
    return (predicted == np.tile(np.arange(WAY_COUNT), QUERY_COUNT)).mean()


@eqx.filter_jit
def train_step(learner: Learner, state: optax.OptState, task: jax.Array) -> tuple:
    def compute_loss(learner: Learner) -> jax.Array:
        labels = np.tile(np.arange(WAY_COUNT), QUERY_COUNT)
        logits = 3 * compute_query_scores(learner, task)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    updates, state = OPTIMIZER.update(eqx.filter_grad(compute_loss)(learner), state)
    return eqx.apply_updates(learner, updates), state


def main() -> None:
    ax, curves = create_axes(), []
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        is_seen = np.isin(DIGITS, rng.permutation(10)[:7])
        is_held_out = rng.random(len(DIGITS)) < 0.3
        test_batches = [
            sample_tasks(np.flatnonzero(rows), 200, rng)
            for rows in (is_seen & is_held_out, ~is_seen)
        ]
        network = eqx.nn.MLP(64, 32, 128, 1, key=jax.random.key(seed))
        learner = network, jusvm.nn.SVMHead(C=10.0, gamma=1.0)
        state, curve = OPTIMIZER.init(eqx.filter(learner, eqx.is_array)), []
        for step, task in enumerate(
            sample_tasks(np.flatnonzero(is_seen & ~is_held_out), STEP_COUNT + 1, rng)
        ):
            if step % 100 == 0:
                curve.append([compute_accuracy(learner, batch) for batch in test_batches])
            learner, state = train_step(learner, state, task)
        curves.append(curve)
    rows, split_names = [], ("new images of the training digits", "digits never trained on")
    for split_name, curve in zip(split_names, np.transpose(curves, (2, 0, 1)), strict=True):
        ax.errorbar(range(0, STEP_COUNT + 1, 100), curve.mean(0), curve.std(0), label=split_name)
        rows.append([split_name, format_mean_std(curve[:, 0]), format_mean_std(curve[:, -1])])
    ax.set(xlabel="training tasks", ylabel=f"{WAY_COUNT}-way, {SHOT_COUNT}-shot accuracy")
    ax.legend()
    print_table(f"{SEED_COUNT} seeds", ["Test tasks", "Untrained features", "Trained"], rows)
    save_figure(ax, "few_shot")


if __name__ == "__main__":
    main()
