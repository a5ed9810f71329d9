"""Placement on several devices and processes, and export for a TPU, all run on CPU devices."""

import re
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import jusvm
from jusvm import kernels
from jusvm._core import chunking, memory
from jusvm._core.placement import Placement, use_placement

from .helpers import make_classification_data

X, Y = make_classification_data(40, 3)
PRELUDE = """
import re, sys, jax, numpy as np, jusvm
from jax.sharding import AxisType
from numpy.testing import assert_allclose
from jusvm._core.placement import get_placement, use_placement
from jusvm._core import chunking
from jusvm._models import evaluation
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)
rng = np.random.default_rng(0)
y = np.resize([1.0, -1.0], 1200)
x = rng.normal(size=(1200, 3)) + y[:, None] / 2
m, RBF = 0.5 + 0.4 * y, jusvm.kernels.RBF(0.3)

def make_mesh(axis_type=AxisType.Auto):
    return jax.make_mesh((jax.device_count(),), ("rows",), (axis_type,))

def shard(values, axis_type=AxisType.Auto):
    sharding = jax.NamedSharding(make_mesh(axis_type), jax.P("rows"))
    return jax.make_array_from_callback(values.shape, sharding, lambda index: values[index])

def fit_linear_models(put):
    usvm = jusvm.convex_usvm(jusvm.Linear(put(x), put(x + 0.2)), put(y))
    fuzzy = jusvm.bfsvm(put(x), put(m), kernel=jusvm.kernels.Linear())
    return np.r_[usvm.model.w, fuzzy.model.w]

def fit_kernel_model(put, x=x, kernel=RBF):
    solution = jusvm.bfsvm(put(x), put(m), kernel=kernel, tol=1e-9)
    return np.r_[solution.objective, solution.model.b, abs(solution.model.decision(put(x))).sum()]
"""


def run_on_two_devices(script):
    subprocess.run([sys.executable, "-c", PRELUDE + script], check=True, timeout=1200)


def test_sweep_and_prediction_on_host_arrays_use_all_devices():
    run_on_two_devices("""
result = jusvm.sweep(jusvm.bfsvm, x, y > 0, grid={"C": [0.1, 1, 3]}, folds=np.arange(1200) % 3)
single_fit = jusvm.bfsvm(x, y > 0, C=3, weight=np.arange(1200) % 3 != 2)
assert_allclose(result.solutions.objective[2, 2], single_fit.objective, 1e-4)
device_counts, evaluate = [], evaluation.evaluate_on_query_devices
def count_devices(*arguments):
    device_counts.append(len((result := evaluate(*arguments)).devices()))
    return result
evaluation.evaluate_on_query_devices = count_devices
scores = single_fit.model.decision(x)
assert device_counts == [2] and not scores.committed
evaluation.evaluate_on_query_devices = evaluate
assert_allclose(scores[-100:], single_fit.model.decision(x[-100:]), atol=1e-12)
assert_allclose(single_fit.model.decision(x[1:]), scores[1:], atol=1e-12)
options = {"grid": {"alpha": [0.6, 0.7, 0.9], "C": [0.1, 1]}, "folds": 3, "refit": False}
expected = jusvm.sweep(jusvm.convex_usvm, jusvm.Normal(x, 0.1), y, **options)
chunking.get_placement = lambda *a: get_placement(*a)._replace(platform="gpu")
actual = jusvm.sweep(jusvm.convex_usvm, jusvm.Normal(x, 0.1), y, **options)
assert_allclose(actual.solutions.objective, expected.solutions.objective, 1e-8)
""")


def test_results_stay_on_the_requested_device():
    run_on_two_devices("""
device_0, device_1 = jax.devices()
for fit in (jusvm.bfsvm, lambda x, m: jusvm.convex_usvm(x, np.sign(m - 0.5))):
    model = fit(jax.device_put(x, device_1), m).model
    assert model.b.devices() == model.decision(x).devices() == {device_1}
    assert model.predict(jax.device_put(x, device_0)).devices() == {device_0}
model, meshes, lower = jusvm.bfsvm(x, m).model, [], chunking._run_chunk.lower
class Spy:
    def lower(self, bound, mesh, *arguments):
        meshes.append(list(mesh.devices))
        return lower(bound, mesh, *arguments)
chunking._run_chunk = Spy()
with jax.default_device(device_1):
    assert model.decision(x).devices() == {device_1}
    jusvm.sweep(jusvm.convex_usvm, x, y, grid={"C": [1, 2]}, folds=None)
jusvm.sweep(jusvm.convex_usvm, jax.device_put(x, device_1), y, grid={"C": [1, 2]}, folds=None)
assert meshes == [[device_1], [device_1]]
""")


@pytest.mark.parametrize("axis_type", ["AxisType.Auto", "AxisType.Explicit"])
def test_sharded_fits_and_gradients_match_single_device(axis_type):
    run_on_two_devices(f"""
put = lambda values: shard(values, {axis_type})
def compute_loss(C, x, m):
    return jusvm.bfsvm(x, m, C=C, kernel=RBF, tol=1e-9, throw=False).model.decision(x).sum()
expected, expected_gradient = fit_kernel_model(np.asarray), jax.grad(compute_loss)(1.0, x, m)
assert_allclose(fit_linear_models(put), fit_linear_models(np.asarray), atol=1e-6)
with jax.set_mesh(make_mesh({axis_type})):
    assert_allclose(fit_kernel_model(put), expected, 1e-6, 1e-6)
    assert_allclose(jax.jit(jax.grad(compute_loss))(1.0, put(x), put(m)), expected_gradient, 1e-5)
    solution = jusvm.bfsvm(put(x), put(m), kernel=RBF, tol=1e-9)
    for result in (solution.model.decision(put(x)), solution.dual_coef):
        assert result.sharding.is_equivalent_to(put(m).sharding, 1)
    assert_allclose(solution.model.decision(x), solution.model.decision(put(x)), atol=1e-12)
    assert jusvm.sweep(jusvm.convex_usvm, put(x), put(y), grid={{"C": [1, 2]}}).scores.min() > 0.7
""")


def test_sharded_low_rank_fit_matches_single_device():
    run_on_two_devices("""
expected = jusvm.bfsvm(x, m, kernel=RBF, rank=16, tol=1e-10).model.decision(x)
for axis_type in (AxisType.Auto, AxisType.Explicit):
    solution = jusvm.bfsvm(shard(x, axis_type), shard(m, axis_type), kernel=RBF, rank=16, tol=1e-10)
    assert len(solution.dual_coef.devices()) == 2
    assert_allclose(solution.model.decision(x), expected, atol=1e-6)
""")


def test_sharded_precomputed_and_accelerator_fits_match_single_device():
    run_on_two_devices("""
expected = fit_kernel_model(np.asarray)
precomputed = fit_kernel_model(shard, np.asarray(RBF(x, x)), jusvm.kernels.Precomputed())
assert_allclose(precomputed, expected, 1e-6, 1e-6)
x, m = np.tile(x, (2, 1)), np.tile(m, 2)
with use_placement(get_placement(shard(x))._replace(platform="gpu")):
    duplicated_fit = jusvm.bfsvm(shard(x), shard(m), C=0.5, kernel=RBF)
assert_allclose(duplicated_fit.objective, expected[0], 1e-4)
""")


def test_kernel_products_are_partitioned_across_devices():
    run_on_two_devices("""
def fit_and_predict(x, m):
    return jusvm.bfsvm(x, m, kernel=RBF, throw=False).model.decision(x)
x, m = shard(np.resize(x, (6000, 3))), shard(np.resize(m, 6000))
for platform in ("cpu", "gpu"):
    with use_placement(get_placement(x)._replace(platform=platform)):
        text = jax.jit(fit_and_predict).lower(x, m).compile().as_text()
    row_counts = set(map(int, re.findall(r"= f64\\[(\\d+),\\d+\\]\\S* exponential", text)))
    assert max(row_counts) == 3000, row_counts
""")


def test_fits_accept_rows_sharded_across_processes():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    script = f"""
jax.distributed.initialize(
    "{address}", 2, int(sys.argv[1]),
    cluster_detection_method="deactivate", coordinator_bind_address="{address}",
)
assert_allclose(fit_linear_models(shard), fit_linear_models(np.asarray), atol=1e-6)
assert_allclose(fit_kernel_model(shard), fit_kernel_model(np.asarray), 1e-6, 1e-6)
"""
    workers = [subprocess.Popen([sys.executable, "-c", PRELUDE + script, rank]) for rank in "01"]
    try:
        assert [worker.wait(600) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()


def test_memory_check_uses_per_device_size(monkeypatch):
    monkeypatch.setattr(memory, "get_free_memory", lambda: 2**30)
    shapes = jax.ShapeDtypeStruct((10**6, 20), float), jax.ShapeDtypeStruct((10**6,), float)

    def trace_fit(shard_count):
        with use_placement(Placement("cpu", (), shard_count)):
            return jax.eval_shape(lambda x, m: jusvm.bfsvm(x, m, throw=False).dual_coef, *shapes)

    with pytest.raises(MemoryError, match=r"1.5 GiB on each of 2 devices, and 1.0 GiB is free"):
        trace_fit(2)
    assert trace_fit(8).shape == (10**6,)


@pytest.mark.parametrize(
    ("cgroup_membership", "directory", "file_names"),
    [
        ("0::/pod/job", "pod", ("memory.max", "memory.current", "inactive_file")),
        (
            "5:cpu:/\n4:memory:/outside/the/container",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_free_memory_respects_cgroup_limit(
    tmp_path, monkeypatch, cgroup_membership, directory, file_names
):
    (tmp_path / "cgroup").write_text(cgroup_membership)
    for name, limit in ((directory, "5000"), (f"{directory}/job", "max")):
        (tmp_path / name).mkdir()
        (tmp_path / name / file_names[0]).write_text(f"{limit}\n")
        (tmp_path / name / file_names[1]).write_text("3000\n")
        (tmp_path / name / "memory.stat").write_text(f"anon 2500\n{file_names[2]} 500\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    with jax.default_device("cpu"):
        assert memory.get_free_memory() == 2500


def make_intervals(x):
    return jusvm.Linear(x, x + 0.1)


FITS = {
    "convex": lambda x, y, **options: jusvm.convex_usvm(make_intervals(x), y, **options),
    "soft": lambda x, y, **options: jusvm.soft_margin_usvm(make_intervals(x), y, **options),
    "hard": lambda x, y, **options: jusvm.hard_margin_usvm(make_intervals(x), y, **options),
    "kernel usvm": lambda x, y, **options: jusvm.kernel_usvm(make_intervals(x), y, **options),
    "bfsvm": lambda x, y, **options: jusvm.bfsvm(x, y > 0, **options),
    "linear fsvm": lambda x, y, **options: jusvm.fsvm(
        x, y, y**2, kernel=kernels.Linear(), **options
    ),
}


@pytest.mark.parametrize(("smoothing", "row_count"), [(None, 20_000), (0.1, 40)])
@pytest.mark.parametrize("name", FITS)
def test_fits_and_gradients_lower_for_tpu_in_float32_at_full_precision(name, smoothing, row_count):
    def compute_score(x, y):
        return FITS[name](x, y, smoothing=smoothing, throw=False).model.decision(x).sum()

    with jax.enable_x64(False):
        shapes = (
            jax.ShapeDtypeStruct(shape, np.float32) for shape in ((row_count, 3), (row_count,))
        )
        export = jax.export.export(jax.jit(jax.value_and_grad(compute_score)), platforms=["tpu"])
        text = export(*shapes).mlir_module()
    assert_float32_at_full_precision(text)


def assert_float32_at_full_precision(text):
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products and "f64" not in text
    assert [
        p for p in products if "HIGHEST" not in p and "num_primitive_operations = 6" not in p
    ] == []


@pytest.mark.parametrize("name", ["bfsvm", "convex"])
def test_sweep_exports_for_tpu(name, monkeypatch):
    run_chunk = chunking._run_chunk

    class ExportComplete(Exception):
        pass

    class Exporter:
        trace = run_chunk.trace

        def lower(self, *arguments):
            raise ExportComplete(
                jax.export.export(run_chunk, platforms=["tpu"])(*arguments).mlir_module()
            )

    monkeypatch.setattr(chunking, "_run_chunk", Exporter())
    with (
        jax.enable_x64(False),
        use_placement(Placement("tpu", ())),
        pytest.raises(ExportComplete) as exception_info,
    ):
        jusvm.sweep(FITS[name], *make_classification_data(3000, 3), grid={"C": [0.1, 1, 10]})
    assert_float32_at_full_precision(exception_info.value.args[0])


@pytest.mark.parametrize("default_platform", ["cpu", "gpu"])
def test_traced_fit_selects_algorithm_by_lowering_platform(default_platform):
    def fit(x):
        with use_placement(Placement(default_platform, (), is_final=False)):
            return jusvm.bfsvm(x, x[:, 0] > 0, throw=False).model.decision(x)

    traced = jax.jit(fit).trace(jax.ShapeDtypeStruct((3000, 3), np.float32))
    for platform, block_size in (("cpu", 1024), ("cuda", 2048), ("tpu", 2048)):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert set(re.findall(r"tensor<(1024|2048)x\1xf32>", text)) == {str(block_size)}
        assert ("bf16" in text) == (platform != "cpu")


def test_pallas_kernel_lowers_only_for_cuda():
    def fit(C):
        return jusvm.bfsvm(X.astype(np.float32), Y > 0, C=C, pallas=True, throw=False).objective

    gpu_device = jax.sharding.AbstractDevice("NVIDIA H100", None, "gpu")
    with jax.sharding.use_abstract_mesh(
        jax.sharding.AbstractMesh((), (), abstract_device=gpu_device)
    ):
        traced = jax.jit(jax.vmap(jax.grad(fit))).trace(np.array([0.5, 2], np.float32))
        for platform in ("cuda", "cpu", "tpu"):
            text = traced.lower(lowering_platforms=(platform,)).as_text()
            assert ("mosaic_gpu" in text) == (platform == "cuda")
