"""The inputs of the accuracy study's baselines, and its summary measures."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from experiments.accuracy import methods
from experiments.accuracy.__main__ import compute_measures
from experiments.accuracy.tables import make_table


def test_baselines_get_centres_bounds_and_widths_of_each_column_kind():
    row = {"a_lo": 1, "a_hi": 3, "b": 10, "b_sd": 1, "c": 20, "c_err1": 3, "c_err2": -1}
    table = make_table(pd.DataFrame([row | {"d": np.nan, "e": "red"}]), np.zeros(1))
    assert_allclose(methods.get_bounds(table), [[1, 9, 19, 3, 11, 23, np.nan, 1]])
    assert_allclose(methods.get_centres_and_widths(table), [[2, 10, 20, np.nan, 1, 2, 2, 4]])


def test_measures_compare_with_the_right_baseline_and_tables():
    accuracies = pd.DataFrame(
        [[0.6, 0.7, 0.8, 0.5, 0.75], [0.9, 0.8, 0.7, 0.7, 0.88], [0.5, 0.9, 0.6, 0.6, 0.5]],
        columns=[*methods.BASELINES, "candidate"],
    )
    metadata = pd.DataFrame({"kind": ["noise", "exact", "intervals"], "rows": [300, 900, 50]})
    actual = [values["candidate"] for values in compute_measures(accuracies, metadata).values()]
    assert_allclose(actual, [0.71 - 0.8, -0.05, 0.15, -0.02])
