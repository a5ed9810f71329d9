"""Examples 1 and 2 of Li, Qin and Liu. Their tables are unpublished, so the data is generated."""

import jax
import numpy as np
from sklearn import metrics

import jusvm
from jusvm import plot

from .datasets import make_interval_data
from .report import create_axes, print_table, save_figure

GRID = {"C": np.array([1, 2, 3, 4, 10, 20, 40.0]), "alpha": np.array([0.9, 0.95, 0.99])}
NAMES = ("x₁", "x₂")


def fit_hyperplanes(x: jusvm.Linear, y: np.ndarray, title: str | None = None) -> np.ndarray:
    """Return (w₁, w₂, b) for each (C, α), and print them under ``title``."""
    model = jusvm.sweep(jusvm.soft_margin_usvm, x, y, grid=GRID, folds=None).solutions.model
    hyperplanes = np.concatenate([model.w, model.b[..., None]], axis=-1)
    if title:
        cells = [
            ["({:z.4f}, {:z.4f}, {:.3f})".format(*hyperplane) for hyperplane in row]
            for row in hyperplanes
        ]
        rows = [[f"{C:g}", *row] for C, row in zip(GRID["C"], cells, strict=True)]
        print_table(title, ["C", *(f"α = {alpha}" for alpha in GRID["alpha"])], rows)
    return hyperplanes


def perturb_rows(x: jusvm.Linear, y: np.ndarray, rows: list[int]) -> jusvm.Linear:
    """As in the paper, replace ``rows`` by narrow intervals far on the correct side."""
    lo, hi = x.lo.copy(), x.hi.copy()
    for row in rows:
        class_mean = lo[y == y[row]].mean(0)
        lo[row] = class_mean + 0.8 * (class_mean - lo[y != y[row]].mean(0)) + row % 5
        hi[row] = lo[row] + 2
    return jusvm.Linear(lo, hi)


def run_example_1(axes: np.ndarray) -> None:
    lo, hi, y = make_interval_data(60, 2, seed=1)
    all_x, train = jusvm.Linear(lo, hi), np.arange(60) % 30 < 20
    x, test, y, test_y = all_x[train], all_x[~train], y[train], y[~train]
    plot.intervals(x, y, names=NAMES, ax=axes[0]).set_title(
        "Fig. 2: S1, with its test rows starred"
    )
    axes[0].scatter(*test.expected_value().T, c=test_y, cmap="RdBu", marker="*")
    fit_hyperplanes(x, y, "Table 2: the hyperplanes of S1")
    model = jusvm.soft_margin_usvm(x, y, alpha=0.9).model
    rows = zip(
        test_y.astype(int), np.round(model.belief(test), 3), model.predict(test), strict=True
    )
    print_table("Table 3: test rows at α = 0.9", ["label", "belief in +1", "predicted"], rows)
    counts = metrics.confusion_matrix(test_y, model.predict(test), labels=[1, -1])
    rows = [["+1", *counts[0]], ["−1", *counts[1]]]
    print_table("Table 4: the confusion matrix", ["label", "called +1", "called −1"], rows)
    for name in ("accuracy", "precision", "recall", "f1"):
        print(f"{name}: {getattr(metrics, f'{name}_score')(test_y, model.predict(test)):.3f}")
    perturbed = perturb_rows(x, y, [11, 24])
    fit_hyperplanes(
        perturbed, y, "Table 5: the hyperplanes of S2, which is S1 with two rows changed"
    )
    for ax, data, title in zip(axes[1:], (x, perturbed), ("Fig. 3: S1", "Fig. 4: S2"), strict=True):
        solution = jusvm.soft_margin_usvm(data, y, C=1.0, alpha=0.95)
        slack = {row + 1: round(float(s), 4) for row, s in enumerate(solution.slack) if s > 1e-6}
        print(f"{title} has slack on these rows: {slack}")
        plot.intervals(data, y, solution, names=NAMES, margin=0, ax=ax).set_title(title)


def run_example_2(axes: np.ndarray) -> None:
    lo, hi, y = make_interval_data(40, 2, seed=2, separation=7)
    x = jusvm.Linear(lo, hi)
    datasets = {"Fig. 5: S3": x, "Fig. 6: S4": perturb_rows(x, y, [25, 29])}
    for table_number, ax, (title, data) in zip((6, 7), axes, datasets.items(), strict=False):
        fit_hyperplanes(data, y, f"Table {table_number}: the hyperplanes of {title[-2:]}")
        solution = jusvm.soft_margin_usvm(data, y, C=10.0, alpha=0.9)
        plot.intervals(data, y, solution.model, names=NAMES, margin=0, ax=ax).set_title(title)
    axes[2].set_axis_off()


def check_paper_claims(dataset_count: int = 30) -> None:
    matches_largest_C, matches_hard_margin, separable_count = [], [], 0
    for seed in range(dataset_count):
        lo, hi, y = make_interval_data(40, 2, seed)
        hyperplanes = fit_hyperplanes(jusvm.Linear(lo, hi), y)
        matches_largest_C.append(abs(hyperplanes - hyperplanes[-1]).max(-1) < 1e-3)
        lo, hi, y = make_interval_data(40, 2, seed, separation=7)
        x = jusvm.Linear(lo, hi)
        hard_solution = jusvm.hard_margin_usvm(x, y, alpha=0.9, throw=False)
        if hard_solution.status == jusvm.Status.converged:
            separable_count += 1
            matches_hard_margin.append(
                abs(
                    fit_hyperplanes(x, y)[:, 0]
                    - np.r_[hard_solution.model.w, hard_solution.model.b]
                ).max(-1)
                < 1e-3
            )
    rows = [
        ["equals its own solution at C = 40", *np.mean(matches_largest_C, (0, 2)).round(2)],
        [
            f"equals the hard margin ({separable_count} separable sets)",
            *np.mean(matches_hard_margin, 0).round(2),
        ],
    ]
    header = ["The share of fits that", *(f"C = {C:g}" for C in GRID["C"])]
    print_table(f"The paper's claims, on {dataset_count} generated sets", header, rows)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    print(__doc__)
    axes = create_axes(3, 2)
    run_example_1(axes[0])
    run_example_2(axes[1])
    save_figure(axes, "usvm_paper")
    check_paper_claims()


if __name__ == "__main__":
    main()
