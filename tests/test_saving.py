"""Saving and loading."""

import io
import json
import os
import re
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import jusvm
from jusvm import kernels
from jusvm._serialization import schema
from jusvm._serialization.migrations import migrate_format_1
from jusvm.estimators import BFSVC, USVC

from .helpers import KINDS, Exponential, cast_to_float32, make_classification_data, make_variable
from .saved_models import record

X, Y = make_classification_data(30, 2)
FRAME = pd.DataFrame({"a_lo": X[:, 0], "a_hi": X[:, 0] + 1, "b": np.resize(["é", "x", "y"], 30)})
# test_auto.py saves these.
AUTO_TAGS = {f"estimators.{name}" for name in ("AutoSVC", "Member", "Preprocessor", "Calibration")}
FORMAT_2_TAGS = {
    "models.MulticlassModel",
    "variables.Imputed",
    "kernels.ExpectedRBF",
    "kernels.WidthRBF",
    *AUTO_TAGS,
}
HYPERPLANE = jusvm.Hyperplane([1.0, 2.0], 3.0)


def cauchy(a, b):
    return 1 / (1 + jnp.sum((a - b) ** 2))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.jusvm"


def save_and_load(path, model, custom=()):
    jusvm.save(path, model)
    return jusvm.load(path, custom)


def assert_trees_equal(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for one, other in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        assert_array_equal(one, other, strict=True)


def test_models_and_solutions_round_trip_whole_with_their_dtypes(path):
    solution = jusvm.bfsvm(cast_to_float32(X), Y > 0, kernel=kernels.Polynomial(2))
    standardized = jusvm.StandardizedModel(jusvm.standardizer(X), HYPERPLANE)
    for model in (HYPERPLANE, solution, standardized, jusvm.nn.SVMHead(gamma=2.0)):
        assert_trees_equal(save_and_load(path, model), model)
    assert save_and_load(path, solution).status is jusvm.Status.converged
    assert_array_equal(jusvm.load(path).model.decision(X), solution.model.decision(X))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_variable_round_trips(path, kind):
    x = make_variable(kind, make_classification_data(4, 7)[0])[0] * 2.0
    assert_trees_equal(save_and_load(path, x, [Exponential]), x)


def test_estimators_round_trip_with_labels_encoder_and_scorer(path):
    scorer = make_pipeline(StandardScaler(), LogisticRegression(alpha=0.5))
    labels = pd.Series(np.where(Y > 0, "good", "bad"), dtype=object)
    for fitted in (USVC(class_weight={"bad": 2}), BFSVC(scorer=scorer)):
        loaded = save_and_load(path, fitted.fit(FRAME, labels))
        assert repr(loaded) == repr(fitted) and vars(loaded).keys() == vars(fitted).keys()
        assert_array_equal(loaded.predict(FRAME), fitted.predict(FRAME), strict=True)
        assert_array_equal(loaded.decision_function(FRAME), fitted.decision_function(FRAME))


@pytest.mark.parametrize("removed_part", ["tol=0.01", "LogisticRegression"])
def test_an_estimator_opens_after_scikit_learn_drops_part_of_its_scorer(
    path, monkeypatch, removed_part
):
    fitted = BFSVC(scorer=LogisticRegression(tol=0.01, max_iter=50)).fit(X, Y)
    jusvm.save(path, fitted)
    later = (
        [("LogisticRegression", lambda max_iter: max_iter)] if removed_part == "tol=0.01" else []
    )
    monkeypatch.setattr("sklearn.utils.all_estimators", lambda: later)
    with pytest.warns(UserWarning, match=removed_part):
        loaded = jusvm.load(path)
    assert loaded.scorer == (50 if later else None)
    assert_array_equal(loaded.decision_function(X), fitted.decision_function(X))


def test_a_users_kernel_must_be_passed_again(path):
    model = jusvm.KernelModel(kernels.Function(cauchy), X, Y, 0.5)
    with pytest.raises(ValueError, match=r"custom=\[cauchy\]"):
        save_and_load(path, model)
    assert_array_equal(jusvm.load(path, [cauchy]).decision(X), model.decision(X))


def test_a_file_of_format_1_opens():
    saved = jusvm.load(record.DIRECTORY / "format_1.jusvm")
    for model in saved["models"]:
        assert_allclose(model["model"].decision(saved["x"]), model["scores"], atol=1e-6)
    for fitted in saved["estimators"]:
        scores = fitted["estimator"].decision_function(pd.DataFrame(saved["table"]))
        assert_allclose(scores, fitted["scores"], atol=1e-9)
    assert saved["sweep"].best.status == saved["solution"].status == jusvm.Status.converged


def test_every_class_saved_in_format_1_gives_its_recorded_outputs():
    objects = jusvm.load(record.DIRECTORY / "format_1_classes.jusvm", [record.cauchy])
    with np.load(record.DIRECTORY / "format_1_outputs.npz") as archive:
        expected = dict(archive)
    for name, value in objects.items():
        for method, actual in record.compute_outputs(name, value).items():
            key = f"{name}.{method}"
            if method == "labels":
                assert_array_equal(actual, expected.pop(key), key)
            else:
                assert_allclose(actual, expected.pop(key), atol=1e-8, err_msg=key)
    assert not expected


def test_the_format_1_fixture_covers_every_savable_class():
    with np.load(record.DIRECTORY / "format_1_classes.jusvm") as archive:
        header = archive["jusvm"].tobytes().decode()
    tags = {migrate_format_1(tag, {})[0] for tag in re.findall(r'"class": "([\w.]+)"', header)}
    assert tags == set(schema.SCHEMAS) - FORMAT_2_TAGS


def read_header(path):
    with np.load(path) as archive:
        return archive["jusvm"].tobytes().decode(), dict(archive)


def test_format_2_holds_every_class_without_private_names_or_padding(path):
    objects = jusvm.load(record.DIRECTORY / "format_1_classes.jusvm", [record.cauchy])
    objects["table_usvc"].comment = "added by a user"
    objects["imputed"] = objects["table_encoder"].transform(record.TABLE)
    for kernel in (kernels.ExpectedRBF(0.3), kernels.WidthRBF(0.3, 2.0)):
        objects[type(kernel).__name__] = jusvm.KernelModel(
            kernel, np.tile(abs(record.X), 2), record.Y, np.float64(0)
        )
    loaded = save_and_load(path, objects, [record.cauchy])
    header, _ = read_header(path)
    assert set(re.findall(r'"class": "([\w.]+)"', header)) == set(schema.SCHEMAS) - AUTO_TAGS
    assert not re.findall(r'["\.]_\w+', header) and header.count('"attributes"') == 1
    assert loaded["table_usvc"].comment == "added by a user"
    assert loaded["fsvc_linear"].model_.pairs.w.shape == (3, 5)
    six_classes = loaded["bfsvc_6_classes"]
    assert six_classes.model_.pairs.x.shape == (len(six_classes.support_), 5)
    for name, value in objects.items():
        expected = record.compute_outputs(name, value)
        for method, actual in record.compute_outputs(name, loaded[name]).items():
            assert_array_equal(actual, expected[method], f"{name}.{method}")


@pytest.mark.parametrize("name", ["fsvc_linear", "precomputed_fsvc"])
def test_format_1_support_attributes_are_migrated_to_those_of_svc(name):
    actual = jusvm.load(record.DIRECTORY / "format_1_classes.jusvm", [record.cauchy])[name]
    x = record.MATRIX if actual.kernel == "precomputed" else record.X
    expected = SVC(kernel=actual.kernel, tol=1e-10).fit(x, record.make_labels(3))
    assert_array_equal(actual.support_, expected.support_)
    assert_allclose(actual.dual_coef_, expected.dual_coef_, atol=1e-4)
    assert_allclose(actual.intercept_, expected.intercept_, atol=1e-4)
    assert_allclose(actual.support_vectors_.ravel(), expected.support_vectors_.ravel())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"w":', '"weights":', r"lacks the fields \['w'\]"),
        ('"w":', '"v": 1, "w":', "has no field 'v'"),
        ('{"array": "0"}', '"text"', "'w' of models.Hyperplane cannot be a str"),
    ],
)
def test_fields_are_validated_on_load(path, old, new, message):
    jusvm.save(path, HYPERPLANE)
    header, arrays = read_header(path)
    with path.open("wb") as file:
        np.savez(file, **arrays | {"jusvm": np.frombuffer(header.replace(old, new).encode(), "B")})
    with pytest.raises(ValueError, match=message):
        jusvm.load(path)


def test_truncated_damaged_and_foreign_files_are_refused(path):
    jusvm.save(path, HYPERPLANE)
    intact = path.read_bytes()
    flipped = intact.replace(np.float64(3).tobytes(), np.float64(4).tobytes())
    for content in (b"", intact[:40], intact[:-10], flipped, b"a,b\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a jusvm model, or is truncated or damaged"):
            jusvm.load(path)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"format": schema.FORMAT + 1, "model": None}, "newer"),
        ({"format": 1, "model": {"class": "pathlib.Path", "fields": {}}}, "not a jusvm model"),
    ],
)
def test_newer_formats_and_unlisted_classes_are_refused(path, header, message):
    with path.open("wb") as file:
        np.savez(file, jusvm=np.frombuffer(json.dumps(header).encode(), np.uint8))
    with pytest.raises(ValueError, match=message):
        jusvm.load(path)


def corrupt_bytes(content, rng):
    """Flip a bit, overwrite, insert, delete or truncate, at a header half of the time."""
    headers = [match.start() for match in re.finditer(b"\x93NUMPY|PK", content)]
    start = rng.choice([rng.integers(len(content)), rng.choice(headers) + rng.integers(80)])
    start, noise = min(start, len(content) - 1), rng.bytes(rng.integers(1, 9))
    replacement, length = [
        (bytes([content[start] ^ 1 << rng.integers(8)]), 1),
        (noise, len(noise)),
        (noise, 0),
        (b"", len(noise)),
        (b"", len(content)),
    ][rng.choice(5, p=[0.5, 0.2, 0.1, 0.1, 0.1])]
    return content[:start] + replacement + content[start + length :]


def test_a_damaged_file_is_refused_or_loads_unchanged(path):
    rng = np.random.default_rng(0)
    model = jusvm.KernelModel(kernels.RBF(0.25), *(rng.normal(size=s) for s in ((500, 4), 500, ())))
    expected, content, refused_count = save_and_load(path, model), path.read_bytes(), 0
    for _ in range(2000):
        path.write_bytes(corrupt_bytes(content, rng))
        try:
            actual = jusvm.load(path)
        except ValueError:
            refused_count += 1
        else:
            assert_trees_equal(actual, expected)
    assert refused_count > 1500


@pytest.mark.parametrize(
    ("depth", "compression", "message"),
    [
        (1, zipfile.ZIP_DEFLATED, "compressed"),
        (150, zipfile.ZIP_STORED, "nested more than 200 levels"),
        (10**5, zipfile.ZIP_STORED, "not a jusvm model"),
    ],
)
def test_files_past_the_limits_are_refused(path, depth, compression, message):
    header, member = (
        b'{"format":1,"model":' + b'{"list":[' * depth + b"]}" * depth + b"}",
        io.BytesIO(),
    )
    np.save(member, np.frombuffer(header, np.uint8))
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("jusvm.npy", member.getvalue())
    with pytest.raises(ValueError, match=message):
        jusvm.load(path)


def test_save_refuses_nesting_that_load_would_refuse(path):
    nested = []
    for _ in range(150):
        nested = [nested]
    with pytest.raises(ValueError, match="nested more than 200 levels"):
        jusvm.save(path, nested)
    assert not path.exists()


def test_string_and_extension_dtypes_round_trip(path):
    labels = np.where(Y > 0, "good", "é").astype(np.dtypes.StringDType())
    fitted = BFSVC().fit(X, labels)
    assert_array_equal(save_and_load(path, fitted).predict(X), fitted.predict(X), strict=True)
    for dtype in (jnp.bfloat16, jnp.float8_e5m2):
        layer = jusvm.nn.Affine(4, 2, key=jax.random.key(0))
        layer = jax.tree.map(lambda leaf, dtype=dtype: np.asarray(leaf, dtype), layer)
        assert_trees_equal(
            save_and_load(path, [layer, layer.weight[0, 0]]), [layer, layer.weight[0, 0]]
        )


def test_metadata_requests_survive_fit_and_save(path):
    scorer = make_pipeline(StandardScaler(), LogisticRegression())
    expected = BFSVC(scorer=scorer).fit(X, Y).decision_function(X)
    with sklearn.config_context(enable_metadata_routing=True, transform_output="pandas"):
        loaded = save_and_load(path, BFSVC(scorer=scorer).set_fit_request(membership="m").fit(X, Y))
        assert sklearn.clone(loaded).get_metadata_routing().fit.requests["membership"] == "m"
    assert_array_equal(loaded.decision_function(X), expected)


def test_a_bare_kernel_model_is_saved_without_its_unused_rows(path):
    solution = jusvm.bfsvm(X, Y > 0)
    assert len(save_and_load(path, solution).model.x) == len(X) > len(solution.support)
    assert_array_equal(save_and_load(path, solution.model).x, X[solution.support])
    assert_allclose(jusvm.load(path).decision(X), solution.model.decision(X))
    standardized = jusvm.StandardizedModel(jusvm.standardizer(X), solution.model)
    assert len(save_and_load(path, standardized).model.x) == len(solution.support)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    jusvm.save(path, HYPERPLANE)
    with pytest.raises(TypeError, match="`model` of type StandardScaler"):
        jusvm.save(path, StandardScaler().fit(X))

    def raise_disk_full(_):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        jusvm.save(path, jusvm.Hyperplane([0.0], 0.0))
    assert_trees_equal(jusvm.load(path), HYPERPLANE)
    assert list(path.parent.iterdir()) == [path]
