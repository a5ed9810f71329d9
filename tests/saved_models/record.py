"""Save an object of every savable class, and its outputs, in the installed version's format.

Run ``python -m tests.saved_models.record`` once for each released format. Never rerun it for a
format that already has files: they are the evidence that later versions still read that format.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import jusvm
from jusvm import kernels, nn
from jusvm.estimators import BFSVC, FSVC, USVC
from jusvm.frames import FrameEncoder

DIRECTORY = Path(__file__).parent
# The estimators pad 5 features to 8, and the 7 features of the table likewise.
INDEX = np.arange(60)
X = np.sin(np.outer(INDEX + 1, [1.1, 2.3, 3.7, 4.1, 5.9])) + (INDEX % 2)[:, None] * 0.7
Y = 2.0 * (INDEX % 2) - 1
MEMBERSHIP = 0.5 + Y * (0.3 + 0.2 * np.cos(INDEX))
INTERVALS = jusvm.Linear(X - 0.05, X + 0.1)
MATRIX = np.exp(-0.3 * ((X[:, None] - X[None]) ** 2).sum(-1))
TABLE = pd.DataFrame(
    {
        "size_lo": X[:, 0],
        "size_hi": X[:, 0] + 0.3,
        "mass": X[:, 1],
        "mass_sd": 0.1,
        "age_min": X[:, 2] - 0.2,
        "age_mid": X[:, 2],
        "age_max": X[:, 2] + 0.1,
        "income": np.where(INDEX % 11 == 3, np.nan, X[:, 3]),
        "colour": np.resize(["red", "é", "blue"], 60),
    }
)


def cauchy(a, b):
    return 1 / (1 + jnp.sum((a - b) ** 2))


def make_labels(class_count):
    ranks = np.argsort(np.argsort(X[:, 0] + X[:, 1]))
    return np.array(list("abcdef"))[ranks * class_count // len(X)]


def make_objects():
    normal = jusvm.Normal(X, 0.1)
    fuzzy_kernels = {
        "rbf": kernels.RBF(np.linspace(0.1, 0.5, 5)),
        "laplacian": kernels.Laplacian(0.3),
        "polynomial": kernels.Polynomial(2, 0.3, 1.0),
        "sigmoid": kernels.Sigmoid(0.05, -0.5),
        "linear": kernels.Linear(),
        "function": kernels.Function(cauchy),
    }
    objects = {f"bfsvm_{k}": jusvm.bfsvm(X, MEMBERSHIP, kernel=v) for k, v in fuzzy_kernels.items()}
    return objects | {
        "exact": jusvm.concatenate([X]),
        "intervals": INTERVALS,
        "zigzag": jusvm.Zigzag(X - 0.1, X, X + 0.3),
        "normal": normal,
        "lognormal": jusvm.LogNormal(X, 0.2),
        "empirical": jusvm.Empirical(X[..., None] + [0, 0.1, 0.4], [0.1, 0.6, 1.0]),
        "affine_variable": jusvm.LogNormal(X, 0.2) * -2.0 + 1.0,
        "total": jusvm.LogNormal(X, 0.2) @ np.linspace(-1, 2, 5),
        "columns": jusvm.concatenate([INTERVALS, normal]),
        "standardizer": jusvm.standardizer(INTERVALS),
        "linear_kernel_model": jusvm.KernelModel(kernels.Linear(), X, Y / 60, np.float64(0.1)),
        "precomputed_bfsvm": jusvm.bfsvm(MATRIX, MEMBERSHIP, kernel=kernels.Precomputed()),
        "convex_usvm": jusvm.convex_usvm(INTERVALS, Y),
        "soft_margin_usvm": jusvm.soft_margin_usvm(INTERVALS, Y),
        "kernel_usvm": jusvm.kernel_usvm(INTERVALS, Y),
        "standardized": jusvm.standardized(jusvm.convex_usvm)(INTERVALS, Y),
        "sweep": jusvm.sweep(jusvm.bfsvm, X, MEMBERSHIP, grid={"C": [0.5, 2]}, folds=2),
        "affine_layer": nn.Affine(5, 3, key=jax.random.key(0)),
        "margin_loss": jax.tree.map(lambda leaf: leaf + 0.3, nn.MarginLoss(5, rows=60)),
        "svm_head": nn.SVMHead(C=2.0, gamma=0.3),
        "table_encoder": FrameEncoder().fit(TABLE),
        "table_usvc": USVC().fit(TABLE, make_labels(3)),
        "table_bfsvc": BFSVC(scorer=LogisticRegression(tol=1e-3)).fit(TABLE, make_labels(2)),
        "usvc_rbf": USVC(kernel="rbf", alpha=0.25).fit(INTERVALS, make_labels(2)),
        "usvc_soft_margin": USVC(model="soft_margin", alpha=0.8).fit(INTERVALS, make_labels(2)),
        "bfsvc_6_classes": BFSVC(class_weight={"a": 2}).fit(X, make_labels(6)),
        "fsvc_linear": FSVC(kernel="linear", rule="crisp").fit(X, make_labels(3)),
        "precomputed_fsvc": FSVC(kernel="precomputed", rule="crisp").fit(MATRIX, make_labels(3)),
    }


def compute_outputs(name, value):
    """Return what the public methods of a saved object give, by method name."""
    x = {"table": TABLE, "precomputed": MATRIX}.get(name.partition("_")[0], X)
    match value:
        case jusvm.UncertainVariable():
            return {f"inverse_{level}": value.inverse(level) for level in (0.2, 0.5, 0.9)}
        case FrameEncoder():
            return compute_outputs(name, value.transform(x))
        case jusvm.Standardizer() | nn.Affine():
            return compute_outputs(name, value(INTERVALS))
        case nn.MarginLoss():
            return {"loss": value(INTERVALS, Y)}
        case nn.SVMHead():
            return {"decision": value(X, MEMBERSHIP, X)}
        case jusvm.SweepResult():
            return {"scores": value.scores} | compute_outputs(name, value.best)
        case jusvm.Solution():
            return {"objective": value.objective} | compute_outputs(name, value.model)
        case USVC() | BFSVC() | FSVC():
            return {"decision": value.decision_function(x), "labels": value.predict(x).astype(str)}
    return {"decision": value.decision(x), "labels": value.predict(x)}


if __name__ == "__main__":
    from jusvm._serialization.schema import FORMAT

    jax.config.update("jax_enable_x64", True)
    objects = make_objects()
    with (DIRECTORY / f"format_{FORMAT}_outputs.npz").open("xb") as file:
        outputs = {
            f"{name}.{method}": output
            for name, value in objects.items()
            for method, output in compute_outputs(name, value).items()
        }
        np.savez_compressed(file, **outputs)
    jusvm.save(DIRECTORY / f"format_{FORMAT}_classes.jusvm", objects)
