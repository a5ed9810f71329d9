"""The Matplotlib artists that `jusvm.plot` creates."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jusvm
from jusvm import plot
from jusvm.estimators import USVC

from .helpers import make_classification_data

X, Y = make_classification_data(30, 2)
INTERVALS = jusvm.Linear(X - 0.2, X + 0.2)
INVALID_MATHTEXT = r"from $5 to $\oops"


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def test_intervals_plot_draws_hyperplane_margins_and_slack_rows(ax):
    solution = jusvm.convex_usvm(INTERVALS, Y)
    labels = np.where(Y > 0, INVALID_MATHTEXT, "_other")
    assert plot.intervals(INTERVALS, labels, solution, names=(INVALID_MATHTEXT, "b"), ax=ax) is ax
    *_, hatched, contours = ax.collections
    assert len(hatched.get_paths()) == (solution.slack > 1e-4).sum() > 0
    for level, line in zip((-1, 0, 1), contours.get_paths(), strict=True):
        assert_allclose(solution.model.decision(line.vertices), level, atol=1e-6)
    assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == [
        "_other",
        INVALID_MATHTEXT,
    ]


def test_boundary_plot_maps_membership_to_colour(ax):
    m = 0.5 + 0.3 * Y
    model = jusvm.bfsvm(X, m).model
    scatter, contours = plot.boundary(X, m, model, ax=ax).collections
    assert_allclose(scatter.get_array(), m)
    assert_allclose(model.decision(contours.get_paths()[1].vertices), 0, atol=1e-2)


def test_sweep_plot_shows_mean_scores_and_marks_best_parameters(ax):
    scores = np.random.default_rng(0).random((3, 2, 4))
    grid = {"C": np.array([0.1, 1, 10]), "alpha": np.array([0.6, 0.9])}
    plot.sweep(jusvm.SweepResult(grid, scores, None, {"C": 10, "alpha": 0.6}, None), ax=ax)
    assert_allclose(ax.images[0].get_array(), scores.mean(-1).T)
    assert ax.patches[0].get_xy() == (1.5, -0.5)


def test_coverage_plot_has_expected_endpoints(ax):
    (line,) = plot.coverage([1, 1, -1, -1], [1, 0.6, 0.7, 0], label=INVALID_MATHTEXT, ax=ax).lines
    assert_allclose(line.get_xydata()[[0, -1]], [[1, 0.75], [0.5, 1]])


def test_more_than_two_features_raise_value_error(ax):
    with pytest.raises(ValueError, match=r"\(rows, 2\)"):
        plot.intervals(np.ones((4, 3)), [0, 1, 0, 1], ax=ax)


def test_table_estimator_is_drawn_for_two_named_features_and_three_classes(ax):
    x = np.random.default_rng(0).normal(size=(90, 3))
    frame = pd.DataFrame({"a_lo": x[:, 0], "a_hi": x[:, 0] + 0.2, "b": x[:, 1]})
    frame[INVALID_MATHTEXT] = x[:, 2]
    labels = np.digitize(x.sum(1), [-0.7, 0.7])
    fitted = USVC(alpha=0.5).fit(frame, labels)
    plot.intervals(frame, labels, fitted, features=(INVALID_MATHTEXT, "a"), ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == (INVALID_MATHTEXT, "a")
    assert len(ax.get_legend().get_texts()) == 3
    across, up = ax.collections[-1].get_paths()[0].vertices.T
    for shift in (-0.1, 0.1):
        query = {"a_lo": up, "a_hi": up, "b": frame.b.median(), INVALID_MATHTEXT: across + shift}
        assert (fitted.predict(pd.DataFrame(query)) == 1 + (shift > 0)).all()
    with pytest.raises(ValueError, match=r"features must be two of \['a', 'b'"):
        plot.intervals(frame, labels, fitted, features=("a_lo", "b"), ax=ax)
