"""Pictures of data, models and sweeps. Each function takes and returns matplotlib axes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from . import metrics
from ._core.extras import needs_extra
from ._core.solution import Solution
from ._core.validation import check_table_shape
from ._model_selection.sweep import SweepResult
from ._variables.base import UncertainVariable
from ._variables.piecewise import as_variable

with needs_extra("plot"):
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import to_rgba
    from matplotlib.patches import Patch

__all__ = ["boundary", "coverage", "intervals", "sweep"]

_COLOURS = ("#b2182b", "#2166ac")


def intervals(
    x: Any,
    y: ArrayLike,
    fit: Any = None,
    *,
    features: Sequence[int | str] | None = None,
    names: Sequence[str] | None = None,
    margin: float = 1.0,
    ax: Axes | None = None,
) -> Axes:
    """Draw two features of each row as a box from belief 0.01 to 0.99, coloured by its class.

    ``x`` is an uncertain variable, an array or a DataFrame. Of more than two features, choose two
    by name or index in ``features``; the boundary holds the others at their medians. ``names``
    replaces the axes' labels.

    ``fit`` is a model, estimator or solution. For two classes its boundary has dashed lines at
    scores of ±``margin``, and a solution's rows with slack are hatched.
    """
    ax, plane, y = ax or plt.gca(), _select_plane(x, fit, features), np.asarray(y)
    x = plane.get_rows()
    if y.shape != (len(x),):
        raise ValueError(f"y must give a class for each of the {len(x)} rows; got shape {y.shape}")
    classes = np.unique(y)
    (left, bottom), (right, top) = (np.asarray(x.inverse(u)).T for u in (0.01, 0.99))
    corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])
    corners, middles = corners.transpose(2, 0, 1), np.asarray(x.compute_median())
    handles, labels = [], [f"{c:g}" if isinstance(c, float) else str(c) for c in classes.tolist()]
    for label, colour in zip(classes, _get_class_colours(len(classes)), strict=False):
        style: dict[str, Any] = {"facecolor": to_rgba(colour, 0.15), "edgecolor": colour}
        ax.add_collection(PolyCollection(list(corners[y == label]), linewidth=0.7, **style))
        ax.scatter(middles[y == label, 0], middles[y == label, 1], s=4, color=colour)
        handles.append(Patch(**style))
    if isinstance(fit, Solution) and len(classes) <= 2:
        slack = np.asarray(fit.slack[0] if isinstance(fit.slack, tuple) else fit.slack)
        style = {"facecolor": "none", "edgecolor": "0.25", "hatch": "////", "linewidth": 0}
        ax.add_collection(PolyCollection(list(corners[slack > 1e-4]), **style))
        handles, labels = [*handles, Patch(**style)], [*labels, "has slack"]
    ax.autoscale_view()
    if fit is not None:
        _draw_contours(ax, fit, plane, margin)
    for text in ax.legend(handles, labels).get_texts():
        text.set_parse_math(False)
    return _set_labels(ax, *(plane.names if names is None else names))


def boundary(
    x: Any,
    membership: ArrayLike,
    fit: Any,
    *,
    features: Sequence[int | str] | None = None,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a boundary and its margins over rows coloured by membership in the positive class.

    The other arguments are those of `intervals`.
    """
    ax, plane = ax or plt.gca(), _select_plane(x, fit, features)
    points = np.asarray(plane.get_rows().compute_median())
    dots = ax.scatter(
        points[:, 0],
        points[:, 1],
        c=np.asarray(membership),
        cmap="RdBu",
        vmin=0,
        vmax=1,
        s=18,
        ec="0.3",
        lw=0.3,
    )
    ax.figure.colorbar(dots, ax=ax, label="membership")
    _draw_contours(ax, fit, plane, 1.0)
    return _set_labels(ax, *(plane.names if names is None else names))


def sweep(found: SweepResult, *, ax: Axes | None = None) -> Axes:
    """Draw the mean score over the first two parameters, at the best values of any others.

    The best cell is outlined, and a cell that failed on some fold is crossed.
    """
    if found.scores is None or not found.grid:
        raise ValueError("a heat map needs a sweep with folds and at least one parameter")
    ax, names = ax or plt.gca(), list(found.grid)
    best = [_find_grid_index(found.grid[name], found.best_params[name]) for name in names]
    means = np.mean(found.scores, -1)[(slice(None),) * min(2, len(names)) + tuple(best[2:])]
    means = np.atleast_2d(means.T)
    image = ax.imshow(means, origin="lower", aspect="auto", cmap="viridis")
    ax.figure.colorbar(image, ax=ax, label="mean held-out score")
    ax.set_yticks([])
    for name, axis in zip(names, (ax.xaxis, ax.yaxis), strict=False):
        values = found.grid[name]
        is_plain = getattr(values, "ndim", 0) == 1
        ticks = np.arange(means.shape[axis is ax.xaxis])
        ticks = ticks[:: -(-len(ticks) // 10)]
        axis.set_ticks(ticks, [f"{values[i]:.3g}" if is_plain else f"#{i}" for i in ticks])
    ax.scatter(*np.nonzero(np.isnan(means.T)), marker="x", color="0.4")
    corner = best[0] - 0.5, (best[1] if best[1:] else 0) - 0.5
    ax.add_patch(plt.Rectangle(corner, 1, 1, fill=False, ec=_COLOURS[0], lw=2.5, clip_on=False))
    return _set_labels(ax, names[0], names[1] if names[1:] else "")


def coverage(
    y: ArrayLike,
    belief: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the accuracy on decided rows against the share decided, for belief levels from ½ up.

    The arguments are those of `jusvm.metrics.share_decided_rightly`.
    """
    ax, levels = ax or plt.gca(), np.linspace(0.5, 0.999, 100)
    decided = np.asarray(metrics.share_decided(belief, levels))
    rightly = np.asarray(metrics.share_decided_rightly(y, belief, levels, classes=classes))
    some = decided > 0
    ax.plot(decided[some], rightly[some] / decided[some], marker=".", markersize=4, label=label)
    if label is not None:
        # Matplotlib would drop a label that starts with an underscore if it found it itself.
        lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
        for text in ax.legend(lines, [str(line.get_label()) for line in lines]).get_texts():
            text.set_parse_math(False)
    return _set_labels(ax, "share of rows decided", "accuracy on those rows")


class _Plane(NamedTuple):
    """Rows of any number of features, and the indices and names of the two that are drawn."""

    x: UncertainVariable
    indices: list[int]
    names: list[str]

    def get_rows(self) -> UncertainVariable:
        return self.x[:, self.indices]


def _select_plane(x: Any, fit: Any, features: Sequence[int | str] | None) -> _Plane:
    encoder = getattr(fit, "encoder_", None)
    if hasattr(type(x), "columns"):
        # Arrays need no extra besides matplotlib.
        from .frames import FrameEncoder

        encoder = encoder or FrameEncoder().fit(x)
        x = encoder.transform(x)
    x = as_variable(x)
    count = check_table_shape(x.shape)[1]
    names = [f"feature {j}" for j in range(count)]
    names = names if encoder is None else encoder.get_feature_names_out().tolist()
    if features is None and count != 2:
        raise ValueError(
            f"this plot needs x of shape (rows, 2), or two of {names} as features=; "
            f"got shape {x.shape}"
        )
    chosen = (0, 1) if features is None else features
    indices: list[Any] = [
        names.index(f) if isinstance(f, str) and f in names else f for f in chosen
    ]
    if len(indices) != 2 or indices[0] == indices[1] or not all(i in range(count) for i in indices):
        raise ValueError(f"features must be two of {names}, or their indices; got {features!r}")
    return _Plane(x, indices, [names[index] for index in indices])


def _get_class_colours(count: int) -> Sequence[Any]:
    if count <= 10:
        return _COLOURS if count <= 2 else list(plt.get_cmap("tab10")(np.arange(count)))
    return list(plt.get_cmap("turbo")(np.linspace(0, 1, count)))


def _find_grid_index(values: Any, chosen: Any) -> int:
    pairs = zip(jax.tree.leaves(values), jax.tree.leaves(chosen), strict=True)
    equal = [(np.asarray(a) == np.asarray(b)).reshape(len(a), -1).all(1) for a, b in pairs]
    return int(np.all(equal, axis=0).argmax())


def _draw_contours(ax: Axes, fit: Any, plane: _Plane, margin: float) -> None:
    across, up = np.meshgrid(*(np.linspace(a, b, 200) for a, b in (ax.get_xlim(), ax.get_ylim())))
    points = np.tile(np.median(plane.x.compute_median(), axis=0), (across.size, 1))
    points[:, plane.indices] = np.column_stack([across.ravel(), up.ravel()])
    model = fit.model if isinstance(fit, Solution) else fit
    score = model.decision_function if hasattr(model, "decision_function") else model.decision
    # An estimator fitted on a table takes its encoded features as an uncertain variable.
    is_encoded = getattr(model, "encoder_", None) is not None
    scores = np.reshape(score(as_variable(points) if is_encoded else points), (*across.shape, -1))
    style: dict[str, Any] = {"colors": "black", "linewidths": 1.1}
    if scores.shape[-1] > 1:
        winners = scores.argmax(-1)
        for winner in np.unique(winners):
            ax.contour(across, up, winners == winner, [0.5], **style)
    else:
        levels, lines = ([-margin, 0, margin], ["--", "-", "--"]) if margin > 0 else ([0], ["-"])
        ax.contour(across, up, scores[..., 0], levels, linestyles=lines, **style)


def _set_labels(ax: Axes, across: str, up: str) -> Axes:
    ax.set_xlabel(across, parse_math=False)
    ax.set_ylabel(up, parse_math=False)
    return ax
