"""DataFrame encoding, checked against the source arrays."""

import io
import pickle
import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import jusvm
from jusvm.frames import FrameEncoder, from_frame

from .helpers import SHARED_DIRECTORY, requires_shared_data

DATA_DIRECTORY = SHARED_DIRECTORY / "data"
HEADER_TEMPLATES = [
    ("{}_lo", "{}_hi"),
    ("min_{}", "max_{}"),
    ("{}.Low", "{}.HIGH"),
    ("{} (min)", "{} (max)"),
    ("{}[lower]", "{}[upper]"),
    ("{}Min", "{}Max"),
    ("{}min", "{}max"),
    (" lower-{} ", "upper-{}\xa0"),
    ("{} lower bound", "{} upper bound"),
]


def get_feature_names(data, columns=None):
    return list(FrameEncoder(columns).fit(pd.DataFrame(data)).get_feature_names_out())


def assert_bounds(x, lo, hi):
    assert_allclose(x.lo, lo)
    assert_allclose(x.hi, hi)


@pytest.mark.parametrize("seed", range(10))
def test_interval_formats_round_trip(seed):
    rng = np.random.default_rng(seed)
    lo = rng.normal(size=(8, 20)) * 10.0 ** rng.integers(-8, 8, (1, 20))
    hi = lo + abs(lo) * rng.random(lo.shape)
    data = {}
    for j, (a, b) in enumerate(zip(lo.T, hi.T, strict=True)):
        low, high = (
            template.format(f"v{j}")
            for template in HEADER_TEMPLATES[rng.integers(len(HEADER_TEMPLATES))]
        )
        cell_template = rng.choice(["[{}, {}]", " {}-{} ", "{} – {}", "({};{})", "{} to {}"])
        data |= [
            {low: a, high: b},
            {high: b.astype(str), low: a},
            {f"v{j}": pd.arrays.IntervalArray.from_arrays(a, b)},
            {f"v{j}": list(map(cell_template.format, a, b))},
            {f"v{j}": list(map("{} ± {}".format, (a + b) / 2, (b - a) / 2))},
            {f"v{j}": (a + b) / 2, f"v{j}_err": (b - a) / 2},
            {f"v{j}": np.stack([a, b], 1).tolist()},
        ][rng.integers(7)]
    frame = pd.DataFrame(data)
    encoder = FrameEncoder().fit(frame)
    assert list(encoder.get_feature_names_out()) == [f"v{j}" for j in range(20)]
    assert_bounds(encoder.transform(frame[rng.permutation(frame.columns)]), lo, hi)


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ("max_speed,min_age,admin,error,mean", None),
        ("PAY_1,PAY_2,x_lo", None),
        ("minSpeed,maxSpeed", "Speed"),
        ("max_speed_lo,max_speed_hi", "max_speed"),
        ("min_t_lo,min_t_hi,max_t_lo,max_t_hi", "min_t,max_t"),
        ("T_lo,T_hi,t_lo,t_hi", "T,t"),
        ("t_min (C),t_max (C)", "t (C)"),
        ("mean radius,radius error,worst radius", "radius,worst radius"),
        ("b_hi,a,b_lo", "b,a"),
    ],
)
def test_headers_group_into_expected_features(headers, expected):
    assert get_feature_names({h: [1.0] for h in headers.split(",")}) == (expected or headers).split(
        ","
    )


def test_numeric_dtypes_are_parsed():
    frame = pd.DataFrame(
        {
            "a": pd.array([1, None, 3], "Int64"),
            "b": [True, False, True],
            "c": [" 1e3", "?", "[50]"],
            "d": [True, None, False],
            "e": pd.cut([1, 5, np.nan], [0, 2, 9]),
        }
    )
    lo = [[1, 1, 1000, 1, 0], [1, 0, 50, 0, 2], [3, 1, 50, 0, 0]]
    assert_bounds(from_frame(frame), lo, [[1, 1, 1000, 1, 2], [3, 0, 1000, 1, 9], [3, 1, 50, 0, 9]])


def test_triple_promotes_table_to_zigzag():
    frame = pd.DataFrame({"a_lo": [0], "a_mid": 1, "a_hi": 9, "b": "2-4", "c": "u", "d": "[1,2,7]"})
    x = from_frame(frame)
    assert_array_equal(np.concatenate([x.a, x.b, x.c]), [[0, 2, 1, 1], [1, 3, 1, 2], [9, 4, 1, 7]])


def test_categories_handle_sets_unseen_labels_and_missing_values():
    encoder = FrameEncoder().fit(pd.DataFrame({"c": ["red", " blue", "[red, tan]"]}))
    assert list(encoder.get_feature_names_out()) == ["c=blue", "c=red", "c=tan"]
    x = encoder.transform(pd.DataFrame({"c": ["RED ", "[tan,blue]", "new", None]}))
    assert_bounds(x, [[0, 1, 0], *[[0, 0, 0]] * 3], [[0, 1, 0], [1, 0, 1], [0, 0, 0], [1, 1, 1]])


def test_labels_are_unicode_normalized():
    assert get_feature_names({"c": ["caf\u00e9", "cafe\u0301"]}) == ["c=café"]


def test_imputation_ignores_zero_weight_rows():
    frame = pd.DataFrame({"x_lo": [1, 2, -50], "x_hi": [3, 6, 50], "c": ["a", "a", "b"]})
    encoder = FrameEncoder().fit(frame, sample_weight=[1, 2, 0])
    query = pd.DataFrame({"x_lo": [None, 2, 8, None], "x_hi": [None, None, None, 0], "c": "a"})
    # An open end reaches the column's range, and at least the median width of 3.
    lo, hi = [[1, 1], [2, 1], [8, 1], [0, 1]], [[6, 1], [6, 1], [11, 1], [0, 1]]
    assert_bounds(encoder.transform(query), lo, hi)
    with pytest.raises(ValueError, match="'x_lo' has a missing value at row 0"):
        FrameEncoder(missing="error").fit(frame).transform(query)


def test_column_mapping_is_fixed_by_fit():
    frame = pd.DataFrame({"id": ["p", "q"], "z": [7, 8], "m": [0, 1], "s": 0.5, "v": 2, "v_sd": 1})
    encoder = FrameEncoder({"id": "drop", "z": "category", "dose": ("lognormal", "m", "s")})
    x = encoder.fit_transform(frame)
    parts = [np.eye(2), jusvm.LogNormal([[0], [1]], 0.5), jusvm.Normal([[2], [2]], 1)]
    assert_allclose(x.inverse(0.8), jusvm.concatenate(parts).inverse(0.8))
    all_missing = pd.DataFrame(np.nan, [0], frame.columns[1:])
    for other in (frame[:1], frame[:0], frame.astype(str)):
        assert jax.tree.structure(encoder.transform(other)) == jax.tree.structure(x)
    assert_allclose(encoder.transform(all_missing).inverse(0.5), [[0.5, 0.5, np.exp(0.5), 2]])
    assert all(type(v) is np.ndarray and v.dtype == np.float64 for v in jax.tree.leaves(x))


def test_encoder_supports_clone_pickle_and_pipeline():
    frame = pd.DataFrame({"x_lo": [1, 2], "x_hi": [3, 4], "n": [5, 6]})
    pipeline = pickle.loads(pickle.dumps(clone(make_pipeline(FrameEncoder())).fit(frame)))
    assert list(pipeline.get_feature_names_out()) == ["x", "n"]
    assert list(pipeline.feature_names_in_) == list(frame) and pipeline.n_features_in_ == 3
    assert_bounds(pipeline.transform(frame.assign(extra="a")), [[1, 5], [2, 6]], [[3, 5], [4, 6]])
    with pytest.raises(ValueError, match=r"missing columns.*'x_hi'"):
        pipeline.transform(frame.drop(columns="x_hi"))


def test_csv_whitespace_quotes_and_trailing_delimiters_are_ignored():
    clean = "x_lo,x_hi,c,b\n1,2,u,True\nNA,4,v,False\n"
    unnormalized = ' x_lo , x_hi, "c",b,\n 1 ,2 , "u", TRUE,\n NA, 4,v , false,\n'
    x, actual = (from_frame(pd.read_csv(io.StringIO(text))) for text in (clean, unnormalized))
    assert_bounds(actual, x.lo, x.hi)


@pytest.mark.parametrize(
    ("data", "columns", "message"),
    [
        ({"x_lo": [1, 5], "x_hi": [2, 4]}, None, "reversed.*row 1.*'x_lo'.*'x_hi'"),
        ({"x": ["1-2", "[5, 4]"]}, None, "'x' has a reversed interval at row 1"),
        ({"x": [1, np.inf]}, None, "'x' has an infinite value at row 1"),
        ({"x": ["1", "2", "ten"]}, None, "'x' has a non-numeric value at row 2: 'ten'"),
        ({"x": ["1,5", "2,5"]}, None, "row 0.*decimal="),
        ({"x": [1], "x_err": [-1]}, None, "'x_err' has a negative error at row 0"),
        ({"x_lo": [1], "x_min": 1, "x_hi": 2}, None, "ambiguous.*x_min"),
        ({"x": [1], "x_err": 1, "x_sd": 2}, None, "ambiguous"),
        ({"x": [1], "x_err1": -1, "x_err2": 2}, None, "'x_err1' has a negative.*lower errors"),
        ({"x": ["5 kg", "300 g"]}, None, "'x' has mixed units at row 1: '300 g'"),
        ({"x": ["5kg", "300g"]}, None, "'x' has mixed units at row 1"),
        ({"x": ["$1-$2", "€1-€2"]}, None, "'x' has mixed units at row 1"),
        ({"x": ["1 g - 2 kg", "1-2 g"]}, None, "'x' has mixed units at row 0"),
        ({"x": ["5%", "0.1"]}, None, "'x' has mixed units at row 1"),
        ({"x": ["5 m"], "x_err": "2%"}, None, "'x_err' has mixed units at row 0"),
        ({"x": ["350", "(1,200)"]}, None, "'x' has a comma that may .* row 1"),
        ({"x": ["350", "1,200"]}, None, "'x' has a comma that may .* row 1"),
        ({"x": ["2 kg", "1,250 kg"]}, None, "'x' has a comma that may .* row 1"),
        ({"x": ["€950", "€1.200"]}, None, "row 1.*thousands separator"),
        ({"x": ["350", "(50)"]}, None, "'x' has a non-numeric value at row 1"),
        ({"x": ["9 [1-2]"]}, None, "'x' has a reversed interval at row 0"),
        ({"x": [{"value": 1, "error": 2}]}, None, "structs.*Unnest"),
        ({"x": [1j]}, None, "'x' has dtype"),
        ({"id": [f"r{i}" for i in range(50)]}, None, "{'id': 'drop'}"),
        ({"c": ["Red", "red"]}, None, "letter case at row 1"),
        ({"x": [np.nan]}, None, "'x' is missing in every row"),
        ({"t": pd.to_datetime(["2020-01-01"])}, None, "'t' has dtype"),
        ({"a;b": ["1;2"]}, None, "sep="),
        (pd.read_csv(io.StringIO("a;b\n1,5;2,5\n")), None, "sep="),
        ({"Unnamed: 0": [0], "x": 1}, None, "index_col=0"),
        ({"x": [1], "x ": 1}, None, "more than one column"),
        ({"size": [1]}, {"sise": "drop"}, "'sise'.*not in X.*'size'"),
        ({"x": [1]}, {"x": "gauss"}, "The kinds are"),
        ({"x": [1]}, {"x": "normal"}, "2 column"),
    ],
)
def test_invalid_frame_raises_value_error(data, columns, message):
    with pytest.raises(ValueError, match=message):
        from_frame(pd.DataFrame(data), columns)


def test_documented_example_gives_documented_bounds():
    page = (Path(__file__).parents[1] / "docs" / "tables.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], namespace := {})
    expected_names = ["temp", "size", "colour=blue", "colour=red"]
    assert namespace["encoder"].get_feature_names_out().tolist() == expected_names
    assert namespace["x"].lo[2].tolist() == [2, 10, 0, 0]
    assert namespace["x"].hi[2].tolist() == [2.5, 20, 1, 1]


@requires_shared_data
def test_public_datasets_are_encoded():
    for path in (DATA_DIRECTORY / "interval").glob("*.csv"):
        frame = pd.read_csv(path).drop(columns="label")
        assert_bounds(from_frame(frame), frame.iloc[:, ::2], frame.iloc[:, 1::2])
    for path in (DATA_DIRECTORY / "credit").iterdir():
        x = from_frame(pd.read_csv(path).drop(columns="label"))
        expected = pd.read_csv(path, na_values="?").drop(columns="label")
        assert x.shape == pd.get_dummies(expected).shape
        assert_array_equal((x.lo < x.hi).any(1), expected.isna().any(axis=1))


@requires_shared_data
def test_raw_files_match_cleaned_files():
    def assert_matches_cleaned_file(x, name):
        clean = pd.read_csv(DATA_DIRECTORY / "interval" / name).drop(columns="label")
        assert_allclose(x.lo, clean.iloc[:, ::2], atol=1e-6)
        assert_allclose(x.hi, clean.iloc[:, 1::2], atol=1e-6)

    frame = pd.read_csv(DATA_DIRECTORY / "raw" / "primary_data_edited.csv", sep=";")
    encoder = FrameEncoder({"name": "drop"}).fit(frame)
    numeric_indices = np.flatnonzero(["=" not in name for name in encoder.get_feature_names_out()])
    assert_matches_cleaned_file(
        encoder.transform(frame)[:, numeric_indices], "mushroom_species.csv"
    )

    frame = pd.read_csv(DATA_DIRECTORY / "raw" / "pre_data.csv")
    x = from_frame(frame, {"Code": "drop", "Country Name": "drop"})
    assert_matches_cleaned_file(x[:, 1:], "hdi_gender.csv")

    frame = pd.read_csv(DATA_DIRECTORY / "raw" / "fungi.txt", sep=" ").drop(columns="category")
    pairs = {c[:-2]: ("interval", c, f"{c[:-2]}.2") for c in frame.columns[::2]}
    with pytest.raises(ValueError, match="ambiguous"):
        from_frame(frame)
    with pytest.raises(ValueError, match="reversed interval at row 17"):
        from_frame(frame, pairs)
    assert_matches_cleaned_file(from_frame(frame.drop(17), pairs), "fungi.csv")

    frame = pd.read_csv(DATA_DIRECTORY / "raw" / "abalone.csv", sep=";")
    assert_bounds(from_frame(frame), frame.iloc[:, 1::3], frame.iloc[:, 2::3])

    frame = pd.read_csv(DATA_DIRECTORY / "raw" / "horse.txt", header=None).iloc[:, :14]
    x = from_frame(frame, {f"v{j}": ("interval", 2 * j, 2 * j + 1) for j in range(7)})
    assert_bounds(x, frame.iloc[:, ::2], frame.iloc[:, 1::2])
