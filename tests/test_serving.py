"""Models under default settings in a long-running process: precision, batch sizes and export."""

import gc
from unittest.mock import Mock

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

import jusvm
from jusvm import kernels
from jusvm._core.padding import get_padded_query_count
from jusvm._models import evaluation, multiclass_model

from .helpers import make_classification_data

X, Y = make_classification_data(60, 3)
OFFSET = np.array([1.7e9, 0, 0])
HYPERPLANE = jusvm.Hyperplane([1.0, -2.0, 0.5], 0.3)
MODELS = {
    "linear": HYPERPLANE,
    "rbf": jusvm.KernelModel(kernels.RBF(0.4), X, Y / 9, np.float64(0.1)),
    "laplacian": jusvm.KernelModel(kernels.Laplacian(0.4), X, Y / 9, np.float64(0.1)),
    "standardized": jusvm.StandardizedModel(jusvm.Standardizer(X.mean(0), X.std(0)), HYPERPLANE),
}
FITS = {
    "convex": lambda x: jusvm.convex_usvm(jusvm.Linear(x - 0.1, x + 0.1), Y),
    "bfsvm": lambda x: jusvm.bfsvm(x.tolist(), Y > 0, kernel=kernels.RBF(0.4)),
    "sweep": lambda x: jusvm.sweep(jusvm.convex_usvm, x, Y, grid={"C": [1.0]}).best,
}


@pytest.mark.parametrize("name", FITS)
def test_scores_are_translation_invariant_without_x64(name, tmp_path):
    expected = FITS[name](X).model.decision(X)
    with jax.enable_x64(False):
        jusvm.save(tmp_path / "model", FITS[name](X + OFFSET).model)
        model = jusvm.load(tmp_path / "model")
        scores = model.decision(X + OFFSET)
        assert_allclose(model.decision(X[:1] + OFFSET), expected[:1], atol=1e-4)
    assert scores.dtype == np.float32
    assert_allclose(scores, expected, atol=1e-4)


def test_float64_model_predicts_after_a_float32_jit_closed_over_it():
    model = MODELS["rbf"]
    with jax.enable_x64(False):
        compiled = jax.jit(model.decision)
        assert_allclose(compiled(X), model.decision(X), atol=1e-5)


def test_rbf_kernel_is_translation_invariant_without_x64():
    with jax.enable_x64(False):
        actual = kernels.RBF(0.4)(X + OFFSET, X + OFFSET)
    assert_allclose(actual, rbf_kernel(X, gamma=0.4), atol=1e-5)


def test_traced_fit_rejects_only_columns_that_float32_cannot_resolve():
    def trace_fit(x):
        with jax.enable_x64(False):
            return jax.eval_shape(lambda C: jusvm.convex_usvm(x, Y, C=C).objective, 1.0)

    with pytest.raises(ValueError, match=r"float32 cannot resolve column 0 .* near 1.7e\+09"):
        trace_fit(X + OFFSET)
    assert trace_fit(np.where(X > 0, 999_999_999, X)).dtype == np.float32


@pytest.mark.parametrize("name", ["linear", "rbf", "standardized"])
def test_random_batch_sizes_have_bounded_compilation_count(name, caplog):
    model, rows = MODELS[name], make_classification_data(500, 3, seed=1)[0]
    expected = np.asarray(jax.jit(lambda x: model.predict(x))(rows))
    jax.clear_caches()
    with jax.log_compiles():
        for size in np.random.default_rng(0).integers(1, 500, 150):
            x = jax.device_put(rows[:size]) if size % 2 else rows[:size]
            assert_array_equal(model.predict(x), expected[:size])
    assert 4 <= sum("XLA compilation" in record.message for record in caplog.records) <= 8


def test_multiclass_model_is_padded_once_and_released(monkeypatch):
    pad_model = Mock(wraps=multiclass_model._pad_model)
    monkeypatch.setattr(multiclass_model, "_pad_model", pad_model)
    cached_count = len(evaluation._prepared_models)
    pairs = jusvm.KernelModel(kernels.RBF(0.4), X, Y[None], np.zeros(1))
    model = jusvm.MulticlassModel(pairs, np.arange(60)[None])
    scores = np.concatenate([model.pair_decision(row[None])[0] for row in X[:3]])
    assert_allclose(scores, rbf_kernel(X[:3], X, gamma=0.4) @ Y)
    assert pad_model.call_count == 1
    pad_model.reset_mock()
    del model
    gc.collect()
    assert len(evaluation._prepared_models) <= cached_count


def test_chunked_evaluation_preserves_row_order(monkeypatch):
    monkeypatch.setattr(evaluation, "_CHUNK_ROWS", 25)
    assert_allclose(HYPERPLANE.decision(X), X @ HYPERPLANE.w + HYPERPLANE.b)


def test_bucket_count_and_padding_are_bounded():
    sizes = np.arange(1, evaluation._CHUNK_ROWS + 1)
    buckets = np.array([get_padded_query_count(size) for size in sizes.tolist()])
    assert len(set(buckets)) < 90
    assert (buckets >= sizes).all() and (buckets - sizes < np.maximum(256, sizes / 16)).all()


@pytest.mark.parametrize("name", MODELS)
def test_methods_compile_and_export_with_symbolic_batch_size(name):
    model = MODELS[name]
    assert_array_equal(jax.jit(model.predict)(X), model.predict(X))

    def evaluate(x):
        intervals = jusvm.Linear(x - 0.2, x + 0.2)
        return model.decision(x), model.belief(intervals), model.predict(intervals, 0.7)

    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 3"), X.dtype)
    exported = jax.export.export(jax.jit(evaluate))(batch)
    for actual, expected in zip(exported.call(X[:7]), evaluate(X[:7]), strict=True):
        assert_allclose(actual, expected, atol=1e-9)
