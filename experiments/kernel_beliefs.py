"""Compare the beliefs that an RBF model certifies with those that a search for flips leaves."""

from collections.abc import Iterator
from itertools import combinations

import jax
import numpy as np

import jusvm
from jusvm.frames import from_frame

from .datasets import DATA_DIRECTORY, load_breast_cancer_intervals, load_table
from .report import print_table

INTERVAL_TABLES = ("hdi_gender", "mushroom_species", "china_temperature", "water_flow")
LEVEL, MAX_ROWS, MAX_TEST_ROWS = 0.9, 1600, 400


def load_tables() -> Iterator[tuple[str, jusvm.UncertainVariable, np.ndarray]]:
    for name in INTERVAL_TABLES:
        frame, labels = load_table(f"interval/{name}")
        yield name, from_frame(frame), labels
        if name == "china_temperature":
            yield f"{name}, East", from_frame(frame), labels == "East"
    lo, hi, labels = load_breast_cancer_intervals()
    yield "breast_cancer, intervals", jusvm.Linear(lo, hi), labels
    yield "breast_cancer, normal", jusvm.Normal((lo + hi) / 2, (hi - lo) / 2), labels
    frame, labels = load_table("errors/sdss")
    yield "sdss", from_frame(frame), labels
    table = np.genfromtxt(DATA_DIRECTORY / "errors/kepler.csv", None, delimiter=",", names=True)
    names = [name.removesuffix("_err1") for name in table.dtype.names if name.endswith("_err1")]
    value, above, below = (
        np.column_stack([table[name + suffix] for name in names])
        for suffix in ("", "_err1", "_err2")
    )
    yield "kepler", jusvm.Normal(value, (above - below) / 2), table["koi_disposition"]


def fit_and_split(
    x: jusvm.UncertainVariable, labels: np.ndarray, C: float
) -> tuple[jusvm.MulticlassModel, jusvm.UncertainVariable]:
    """Return an ordinary SVM of standardised medians, and the held-out rows in its units."""
    order = np.random.default_rng(0).permutation(len(x))[:MAX_ROWS]
    test, train = np.split(order, [min(MAX_TEST_ROWS, len(order) // 2)])
    median = np.asarray(x.inverse(0.5))[train]
    centre, scale = median.mean(0, keepdims=True), median.std(0, keepdims=True)
    membership = labels[train, None] == np.unique(labels)[None]
    fit, kernel = jusvm.multiclass(jusvm.bfsvm), jusvm.kernels.RBF(1 / x.shape[1])
    model = fit((median - centre) / scale, membership, C=C, kernel=kernel).model
    return model, (x[test] - centre) / scale


def compute_upper_bounds(model: jusvm.MulticlassModel, x: jusvm.UncertainVariable) -> np.ndarray:
    """Return an upper bound on each class's belief that it wins all of its pairs."""
    bounds = np.ones((len(x), model.class_count))
    for first, second in combinations(range(model.class_count), 2):
        lower, upper = model.get_pair(first, second).belief_bounds(x)
        bounds[:, [first, second]] = np.minimum(bounds[:, [first, second]], np.c_[1 - lower, upper])
    return bounds


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    rows = []
    for name, x, labels in load_tables():
        cells = [name, x.shape[1], len(np.unique(labels))]
        for C in (1.0, 10.0):
            model, test = fit_and_split(x, labels, C)
            certified = (np.asarray(model.belief(test)).max(1) >= LEVEL).sum()
            unflipped = (compute_upper_bounds(model, test).max(1) >= LEVEL).sum()
            cells.append(f"{certified} of {unflipped}")
        rows.append([*cells[:3], len(test), *cells[3:]])
    header = ["Table", "Features", "Classes", "Rows", "C = 1", "C = 10"]
    print_table(f"Rows certified at belief {LEVEL}, of those with no flip found", header, rows)


if __name__ == "__main__":
    main()
