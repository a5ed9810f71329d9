"""Learn memberships that expose flipped labels, from a small clean validation set."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import cross_val_predict

import jusvm

from .datasets import flip_labels, load_numeric_table
from .report import create_axes, format_mean_std, print_table, save_figure

TRAIN_SIZE, VALIDATION_SIZE, STEP_COUNT, SEED_COUNT = 400, 80, 30, 5


@jax.jit
def fit_model(label_membership: jax.Array, x: jax.Array, y: jax.Array) -> jusvm.KernelModel:
    return jusvm.bfsvm(
        x, jnp.where(y > 0, label_membership, 1 - label_membership), smoothing=0.3
    ).model


@jax.jit
def learn_memberships(
    x: jax.Array, y: jax.Array, validation_x: jax.Array, validation_y: jax.Array
) -> jax.Array:
    """Return each row's membership in its given label."""
    optimizer = optax.sgd(0.5 * len(y))

    def compute_loss(logits: jax.Array) -> jax.Array:
        score = fit_model(jax.nn.sigmoid(logits), x, y).decision(validation_x)
        return jax.nn.softplus(-2 * validation_y * score).mean()

    def take_step(state: tuple, _: None) -> tuple[tuple, None]:
        logits, optimizer_state = state
        update, optimizer_state = optimizer.update(jax.grad(compute_loss)(logits), optimizer_state)
        return (logits + update, optimizer_state), None

    logits = jnp.full(len(y), 1.5)
    return jax.nn.sigmoid(
        jax.lax.scan(take_step, (logits, optimizer.init(logits)), length=STEP_COUNT)[0][0]
    )


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    axes, rows = create_axes(2), []
    for name, ax in zip(("australian", "german"), axes, strict=True):
        all_x, all_y = load_numeric_table(f"credit/{name}")
        results: dict[str, list] = {}
        for seed in range(SEED_COUNT):
            order = np.random.default_rng(seed).permutation(len(all_y))
            train, validation, test = np.split(order, [TRAIN_SIZE, TRAIN_SIZE + VALIDATION_SIZE])
            x, y = all_x[train], flip_labels(all_y[train], 0.2, seed + SEED_COUNT)
            scorer = LogisticRegression(alpha=10)
            label_index = (np.arange(TRAIN_SIZE), (y > 0).astype(int))
            memberships = {
                "learned by gradient": learn_memberships(
                    x, y, all_x[validation], all_y[validation]
                ),
                "logistic, out of fold": cross_val_predict(scorer, x, y, method="predict_proba")[
                    label_index
                ],
                "logistic on the clean rows": scorer.fit(
                    all_x[validation], all_y[validation]
                ).predict_proba(x)[label_index],
                "labels as given": np.ones(TRAIN_SIZE),
            }
            for colour_index, (method, label_membership) in enumerate(memberships.items()):
                accuracy = np.mean(
                    fit_model(label_membership, x, y).predict(all_x[test]) == all_y[test]
                )
                roc_inputs = y != all_y[train], -label_membership
                results.setdefault(method, []).append([roc_auc_score(*roc_inputs), accuracy])
                ax.plot(
                    *roc_curve(*roc_inputs)[:2],
                    f"C{colour_index}",
                    lw=0.8,
                    label=None if seed else method,
                )
        ax.set(title=name, xlabel="share of sound labels flagged", ylabel="share of flips found")
        rows += [
            [name, method, *map(format_mean_std, np.transpose(v))] for method, v in results.items()
        ]
    axes[0].legend()
    print_table(
        f"{SEED_COUNT} seeds", ["Table", "Memberships", "AUC for flips", "Test accuracy"], rows
    )
    save_figure(axes, "find_flips")


if __name__ == "__main__":
    main()
