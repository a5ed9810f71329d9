"""Large row counts, memory limits and long-running fits."""

import _thread
import signal
import threading

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jusvm
from experiments.peers import solve_usvm_clarabel
from jusvm import kernels
from jusvm._core import memory
from jusvm._solvers.decomposition import solver

from .helpers import cast_to_float32, make_classification_data

ROW_COUNT = 17_000


def make_intervals(x):
    return jusvm.Linear(x - 0.1, x + 0.1)


@pytest.mark.filterwarnings("ignore::jusvm.DegenerateWarning")
@settings(max_examples=6)
@given(st.integers(0, 99), st.sampled_from([0.3, 1.0, 4.0]), st.sampled_from([1e-3, 1.0, 100.0]))
def test_subsampled_fit_matches_clarabel(seed, separation, C):
    x, y = make_classification_data(ROW_COUNT, 3, seed, separation)
    weight = np.random.default_rng(seed).choice([0, 1, 3], ROW_COUNT) * np.where(y > 0, 0.5, 1)
    expected = solve_usvm_clarabel(x - 0.09, x + 0.09, y, C * weight).objective
    for data, rtol in ((make_intervals(x), 1e-6), (cast_to_float32(make_intervals(x)), 1e-3)):
        solution = jusvm.convex_usvm(data, y, C=C, weight=weight)
        assert solution.objective == pytest.approx(expected, rtol)


@pytest.mark.parametrize("seed", range(3))
def test_subsampled_fit_matches_clarabel_with_heavy_tails_and_sentinels(seed):
    x, y = make_classification_data(ROW_COUNT, 3, seed)
    x_with_sentinels = np.where(np.random.default_rng(seed).random(x.shape) < 0.003, 99_999, x)
    for rows in (np.exp(2 * x), x_with_sentinels):
        expected = solve_usvm_clarabel(rows - 0.09, rows + 0.09, y, 1.0).objective
        assert jusvm.convex_usvm(make_intervals(rows), y).objective == pytest.approx(expected, 1e-6)
        assert jusvm.convex_usvm(
            cast_to_float32(make_intervals(rows)), y
        ).objective == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize(("outlier_count", "column_count"), [(1, 1), (1, 3), (40, 1), (40, 3)])
def test_convex_usvm_float32_matches_float64_with_outliers(outlier_count, column_count):
    x, y = make_classification_data(400, 10)
    for value in (1e5, 1e9):
        x[:outlier_count, :column_count] = value
        expected = jusvm.convex_usvm(x, y, throw=False).objective
        solution = jusvm.convex_usvm(cast_to_float32(x), y, throw=False)
        assert solution.status == jusvm.Status.converged and solution.objective < 1.003 * expected


@pytest.mark.parametrize("row_count", [200, ROW_COUNT])
@pytest.mark.parametrize("distance", [1e3, 1e6, 1e9])
def test_distant_warm_start_does_not_accumulate_rounding_error(row_count, distance):
    x, y = make_classification_data(row_count, 3)
    initial_model = jusvm.Hyperplane(distance * np.array([1.0, -2.0, 1.0]), distance)
    solution = jusvm.convex_usvm(cast_to_float32(make_intervals(x)), y, init=initial_model)
    assert_allclose(solution.objective, jusvm.convex_usvm(make_intervals(x), y).objective, 1e-4)


def test_fit_converges_when_margin_rows_exceed_sample_size():
    x, _ = make_classification_data(ROW_COUNT, 3)
    imbalanced_y = np.where(np.arange(ROW_COUNT) % 50 == 7, 1.0, -1.0)
    with pytest.warns(jusvm.DegenerateWarning):
        assert jusvm.convex_usvm(make_intervals(x), imbalanced_y).objective == pytest.approx(
            2 * (imbalanced_y > 0).sum()
        )
    unique_x, y = make_classification_data(4, 3, separation=3)
    duplicated_solution = jusvm.convex_usvm(
        make_intervals(np.resize(unique_x, (ROW_COUNT, 3))), np.resize(y, ROW_COUNT)
    )
    assert_allclose(
        duplicated_solution.model.w,
        jusvm.convex_usvm(make_intervals(unique_x), y, C=ROW_COUNT / 4).model.w,
        atol=1e-5,
    )


def test_large_linear_bfsvm_matches_clarabel():
    x, y = make_classification_data(ROW_COUNT, 3)
    m = 0.5 + y * np.random.default_rng(0).uniform(0, 0.5, ROW_COUNT)
    duplicated_x = np.tile(x, (2, 1))
    expected = solve_usvm_clarabel(
        duplicated_x, duplicated_x, np.repeat([1, -1], ROW_COUNT), np.r_[m, 1 - m]
    )
    solution = jusvm.bfsvm(x, m, kernel=kernels.Linear())
    assert solution.objective == pytest.approx(expected.objective, 1e-7)
    assert_allclose(solution.dual_coef @ x, solution.model.w, atol=1e-4)


@pytest.mark.parametrize("kernel", [kernels.RBF(0.02), kernels.Laplacian(0.02)])
def test_kernel_fit_of_100000_rows_allocates_under_1_gib(kernel):
    def fit_and_predict(x, m):
        return jusvm.bfsvm(x, m, kernel=kernel, throw=False).model.decision(x)

    shapes = jax.ShapeDtypeStruct((100_000, 50), float), jax.ShapeDtypeStruct((100_000,), float)
    analysis = jax.jit(fit_and_predict).lower(*shapes).compile().memory_analysis()
    assert analysis.temp_size_in_bytes < 2**30


def test_oversized_job_raises_memory_error_with_size(monkeypatch):
    monkeypatch.setattr(memory, "get_free_memory", lambda: 2**30)
    x_shape, y_shape = (jax.ShapeDtypeStruct(shape, float) for shape in ((10**7, 100), (10**7,)))
    for fit in (jusvm.convex_usvm, jusvm.soft_margin_usvm, jusvm.bfsvm, jusvm.kernel_usvm):
        with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GiB, and 1.0 GiB is free"):
            jax.eval_shape(fit, x_shape, y_shape)
    x, y = make_classification_data(20_000, 2)
    with pytest.raises(MemoryError, match="smaller grid"):
        jusvm.sweep(jusvm.convex_usvm, x, y, grid={"C": np.linspace(1, 2, 10**5)})


def test_long_fit_reports_progress_and_stops_on_keyboard_interrupt(monkeypatch, capsys):
    x, y = make_classification_data(5_000, 10, separation=0.1)
    run_slice, states = solver._run_slice, []

    def run_slice_and_interrupt(*arguments):
        states.append(run_slice(*arguments))
        if len(states) == 2:
            threading.Thread(target=_thread.interrupt_main).start()
        return states[-1]

    monkeypatch.setattr(solver, "_run_slice", run_slice_and_interrupt)
    # A shell's background job starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        jusvm.bfsvm(x, y > 0, C=1e4, progress=True)
    assert len(states) <= 3 and not states[-1].is_finished
    assert "steps" in capsys.readouterr().err
