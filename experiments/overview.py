"""Plot the README's figure."""

import jusvm
from jusvm import plot

from .datasets import make_interval_data, make_pattern_data, make_soft_labels, standardize_intervals
from .report import create_axes, save_figure


def main() -> None:
    axes, names = create_axes(3), ("", "")
    lo, hi, y = standardize_intervals(make_interval_data(40, 2, seed=4, separation=4))
    x = jusvm.Linear(lo, hi)
    plot.intervals(x, y, jusvm.convex_usvm(x, y), names=names, ax=axes[0]).set_title("convex_usvm")
    lo, hi, y = make_pattern_data("rings", 200, seed=0)
    x = jusvm.Linear(lo, hi)
    model = jusvm.kernel_usvm(x, y, C=10.0, kernel=jusvm.kernels.RBF(2.0)).model
    plot.intervals(x, y, model, names=names, margin=0, ax=axes[1]).set_title("kernel_usvm")
    points, _, y = standardize_intervals(make_interval_data(200, 2, seed=3))
    m = make_soft_labels(points, y)
    plot.boundary(points, m, jusvm.bfsvm(points, m), names=names, ax=axes[2]).set_title("bfsvm")
    save_figure(axes, "overview")


if __name__ == "__main__":
    main()
