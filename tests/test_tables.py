"""Tables as users bring them: any library, missing values, error columns and bounds in cells."""

import ast
import io
import re

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jusvm
from jusvm.estimators import BFSVC, FSVC, USVC
from jusvm.frames import FrameEncoder, from_frame

from .helpers import SHARED_DIRECTORY, requires_shared_data
from .saved_models import record

CSV = """a_lo,a_hi,count,size,region,flag,dose
1,2.5,3,10-20,north,true,<0.1
2,2,,,NA,false,0.4
4,,7,15 ± 1,south,,2
3,8,1,"[1, 2]",north,true,>5
"""
READERS = {
    "pandas": pd.read_csv,
    "pandas with Arrow": lambda file: pd.read_csv(file, dtype_backend="pyarrow"),
    "pandas with masks": lambda file: pd.read_csv(file, dtype_backend="numpy_nullable"),
    "Polars": pl.read_csv,
    "Polars as text": lambda file: pl.read_csv(file, infer_schema=False),
    "PyArrow": pyarrow.csv.read_csv,
}


def get_points(x):
    return np.stack([x.lo, x.compute_median(), x.hi], axis=-1)


def encode_cells(cells, kind=None):
    return get_points(from_frame(pd.DataFrame({"v": cells}), kind and {"v": kind}))[:, 0]


@pytest.mark.parametrize("reader", READERS)
def test_every_library_gives_the_same_features_for_a_table_and_for_each_row(reader):
    expected = FrameEncoder(missing="indicator").fit(clean := pd.read_csv(io.StringIO(CSV)))
    table = READERS[reader](io.BytesIO(CSV.encode()))
    encoder = FrameEncoder(missing="indicator").fit(table)
    assert encoder.features_ == expected.features_
    kinds = ["interval", "number", "interval", "category", "number", "interval"]
    assert [feature.kind for feature in encoder.features_] == kinds
    points = get_points(expected.transform(clean))
    assert_array_equal(get_points(encoder.transform(table)), points)
    for row in range(4):
        assert_array_equal(get_points(encoder.transform(table[row : row + 1]))[0], points[row])


def test_pairs_bins_and_categoricals_are_equal_in_every_library():
    values, pairs = [1.0, 5.0, 12.0], [[1.0, 2.0], [3.0, 4.5], None]
    frame = pd.DataFrame(
        {
            "pair": pairs,
            "code": pd.Categorical([3, None, 10]),
            "bin": pd.cut(values, [-np.inf, 2, 9, np.inf]),
        }
    )
    bins = ["(-inf, 2]", "(2, 9]", "(9, inf]"]
    columns = {"pair": pairs, "code": pa.array([3, None, 10]).dictionary_encode()}
    arrow = pa.table(columns | {"bin": pa.array(bins).dictionary_encode()})
    polars = pl.DataFrame(
        {
            "pair": pl.Series(pairs, dtype=pl.Array(pl.Float64, 2)),
            "code": pl.Series(["3", None, "10"], dtype=pl.Categorical),
            "bin": pl.Series(bins, dtype=pl.Enum(bins)),
        }
    )
    expected = FrameEncoder().fit(frame)
    assert expected.get_feature_names_out().tolist() == ["pair", "code=10", "code=3", "bin"]
    for table in (arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype), polars):
        assert_array_equal(get_points(from_frame(table)), get_points(expected.transform(frame)))
    intervals = pd.DataFrame({"v": pd.arrays.IntervalArray.from_tuples([(1, 2), (3, 4.5)])})
    for table in (intervals, pa.table(intervals), pl.from_pandas(intervals)):
        assert get_points(from_frame(table))[:, 0, ::2].tolist() == pairs[:2]
    assert encode_cells([(1, 2), (3, None)])[1].tolist() == [3, 3.5, 4]
    with pytest.raises(ValueError, match="lazy LazyFrame; collect"):
        from_frame(polars.lazy())


@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_estimators_read_intervals_and_functions_refuse_to_flatten_them(make_table):
    table = make_table({"size_lo": [1, 2, 3, 6, 7, 8], "size_hi": [2, 4, 5, 8, 9, 12]})
    y = np.repeat([-1, 1], 3)
    membership = make_table({"1": (y > 0) * 1.0, "-1": (y < 0) * 1.0})
    model = USVC().fit(table, y, membership=membership)
    query = make_table({"size_lo": [1, 4], "size_hi": [3, 8]})
    assert model.predict_or_abstain(query, level=0.9).tolist() == [-1, None]
    for call in (
        lambda: jusvm.convex_usvm(table, y),
        lambda: jusvm.bfsvm(table, y > 0),
        lambda: jusvm.multiclass(jusvm.bfsvm)(table, np.eye(3).repeat(2, 0)),
        lambda: jusvm.sweep(jusvm.convex_usvm, table, y, grid={"C": [1]}),
        lambda: jusvm.Hyperplane([1.0, 1.0], 0.0).belief(table),
        lambda: jusvm.convex_usvm(make_table({"size": ["1-2"] * 6}), y),
    ):
        with pytest.raises(ValueError, match=r"x is a (DataFrame|Table) .*from_frame"):
            call()


@pytest.mark.parametrize("seed", range(5))
def test_missing_values_follow_their_columns(seed):
    rng = np.random.default_rng(seed)
    amount = rng.lognormal(rng.uniform(-9, 9), 1, 400)
    labels = rng.choice(list("abc"), 400, p=[0.7, 0.28, 0.02])
    frame = pd.DataFrame({"amount": amount, "label": labels, "m": amount, "m_sd": amount / 9})
    x = FrameEncoder().fit(frame).transform(pd.DataFrame(np.nan, [0, 1], frame.columns))
    frequencies = frame.label.value_counts(normalize=True).sort_index()
    assert_allclose(x.inverse(0.5)[0], [np.median(amount), *frequencies, np.median(amount)])
    assert_allclose(x.compute_median(), x.inverse(0.5))
    for level in (0, 0.1, 0.75, 0.975, 1):
        assert_allclose(x.inverse(level)[0, 0], np.quantile(amount, level))
    assert_allclose([x.lo[0, :4], x.hi[0, :4]], [[amount.min(), 0, 0, 0], [amount.max(), 1, 1, 1]])


def test_imputed_table_behaves_as_the_equal_empirical_variable():
    x = from_frame(pd.read_csv(io.StringIO(CSV)))
    levels = np.linspace(0, 1, 41)
    expected = jusvm.Empirical(np.moveaxis(jax.vmap(x.inverse)(levels), 0, -1), levels)
    w = np.cos(np.arange(x.shape[1]))

    def summarize(v):
        scaled, total = (v * w[None] + 2)[::-1], v @ w
        return scaled.inverse(0.83), scaled.expected_absolute(), total.distribution(1.0)

    for actual in (summarize(x), jax.jit(summarize)(x)):
        jax.tree.map(assert_allclose, actual, summarize(expected))


@pytest.mark.parametrize("estimator", [BFSVC(), FSVC(rule="crisp"), USVC()])
def test_a_missing_feature_leaves_the_others_in_charge_and_is_seen_in_training(estimator):
    rng = np.random.default_rng(0)
    home = rng.choice(list("abcd"), 250, p=[0.6, 0.36, 0.02, 0.02])
    frame = pd.DataFrame({"risk": rng.normal(size=250), "home": home})
    frame["arrears"], frame["income"] = rng.geometric(0.8, 250) ** 3 * 1.0, rng.normal(size=250)
    frame.loc[:1, "arrears"] = frame.loc[200:, "income"] = np.nan
    y = (frame.risk > 0.5) | frame.income.isna()
    estimator.fit(frame, y)
    assert estimator.feature_names_out_[-2:].tolist() == ["arrears is missing", "income is missing"]
    for column in ("home", "arrears"):
        predicted = estimator.predict(frame.assign(**{column: None}))
        assert predicted[y].mean() > 0.85 and predicted[~y].mean() < 0.15


def test_estimators_take_columns_and_missing():
    frame = pd.DataFrame({"v": [1, 2, 8, 9], "up": 1.0, "down": [0.5, 0.5, 0.5, None]})
    columns = {"v": ("asymmetric", "v", "up", "down")}
    assert USVC(columns=columns).fit(frame, [0, 0, 1, 1]).feature_names_out_.tolist() == ["v"]
    with pytest.raises(ValueError, match="'down' has a missing value at row 3"):
        BFSVC(columns=columns, missing="error").fit(frame, [0, 0, 1, 1])


def test_a_known_middle_keeps_missing_bounds_near():
    frame = pd.DataFrame({"v": [0, 50, 70, 9e6], "v_min": [None, 40, 60, 8e6]})
    x = from_frame(frame.assign(v_max=[None, 60, 80, 1e7]))
    assert get_points(x)[0, 0].tolist() == [0, 0, 10]


def test_a_format_1_encoder_keeps_its_rules_for_missing_values():
    objects = jusvm.load(record.DIRECTORY / "format_1_classes.jusvm", [record.cauchy])
    table = record.TABLE[:2].assign(size_hi=None, mass=None, age_min=None, income=None)
    x = objects["table_encoder"].transform(table.assign(colour=[None, "[red, blue, é]"]))
    size, mass, age, income = record.X[:, :4].T
    income, radius = record.TABLE.income, np.ptp(mass) / 2 + 0.1 * 3**0.5
    expected = [
        jusvm.Linear(size[:2, None], size.max() + 0.3),
        jusvm.Normal(np.full((2, 1), (mass.min() + mass.max()) / 2), radius / 3**0.5),
        jusvm.Zigzag(age.min() - 0.2, age[:2, None], age[:2, None] + 0.1),
        jusvm.Linear(np.tile([income.min(), 0, 0, 0], (2, 1)), [income.max(), 1, 1, 1]),
    ]
    for level in (0.05, 0.5, 0.8):
        assert_allclose(x.inverse(level), jusvm.concatenate(expected).inverse(level))


@pytest.mark.parametrize(
    ("upper", "lower"),
    [
        ("x_err1", "x_err2"),
        ("xerr1", "xerr2"),
        ("X_ERR1", "X_ERR2"),
        ("x_err_hi", "x_err_lo"),
        ("x_error_max", "x_error_min"),
        ("x upper error", "x lower error"),
        ("xErrPlus", "xErrMinus"),
        ("E_x", "e_x"),
    ],
)
def test_one_sided_errors_give_a_zigzag_around_the_value(upper, lower):
    x = from_frame(pd.DataFrame({lower: [-1, 2], "x": [10, 20], upper: [3, 4]}))
    assert get_points(x).tolist() == [[[9, 10, 13]], [[18, 20, 24]]]


@pytest.mark.parametrize("error", ["e_x", "x_error", "E_X", "err_x"])
def test_a_symmetric_error_gives_an_interval(error):
    assert get_points(from_frame(pd.DataFrame({"x": [5], error: 2}))).tolist() == [[[3, 5, 7]]]


@pytest.mark.parametrize(
    ("cell", "points", "unit"),
    [
        ("$20K - $40K", [2e4, 3e4, 4e4], "$"),
        ("$20-40k", [2e4, 3e4, 4e4], "$"),
        ("£500-2K", [500, 1250, 2000], "£"),
        ("$1,000 to $3,000 per month", [1000, 2000, 3000], "$ per month"),
        ("$500 million to $1 billion (USD)", [5e8, 7.5e8, 1e9], "$ (USD)"),
        ("501 to 1000 employees", [501, 750.5, 1000], "employee"),
        ("-5 °C to -1 °C", [-5, -3, -1], "°C"),
        ("280K-300K", [280, 290, 300], "K"),
        ("12 ± 2 kg/m2", [10, 12, 14], "kg/m2"),
        ("10–20%", [10, 15, 20], "%"),
        ("630[495-801]", [495, 630, 801], ""),
        ("1.20 (1.1, 1.4)", [1.1, 1.2, 1.4], ""),
        ("-1 (-3 to 2)", [-3, -1, 2], ""),
        ("1,200 [1,000-1,500]", [1000, 1200, 1500], ""),
        ("[100,200]", [100, 150, 200], ""),
        ("(100,200]", [100, 150, 200], ""),
        ("[-1,200]", [-1, 99.5, 200], ""),
        ("[1,2,300]", [1, 2, 300], ""),
        ("1e-3..3E-3", [1e-3, 2e-3, 3e-3], ""),
    ],
)
def test_bounds_written_in_a_cell(cell, points, unit):
    assert_allclose(encode_cells([cell])[0], points)
    assert FrameEncoder().fit(pd.DataFrame({"v": [cell]})).features_[0].unit == unit


def test_open_ends_are_closed_by_the_column():
    ages = encode_cells(["under 18", "18-28", "28-38", "38-65", "65+", "65 or older", "≥65"])
    assert ages[[0, 4, 5, 6]].tolist() == [[8, 13, 18], *[[65, 70, 75]] * 3]
    years = encode_cells(["< 1 year", "2 years", "3 years", "10+ years"])
    assert years[0].tolist() == [0, 0.5, 1] and years[3, 0] == 10 < years[3, 2]
    below, above = encode_cells(["<0.01", ">10", "1", "2", "3", "4", "1e6"])[:2]
    assert below.tolist() == [0, 0.005, 0.01] and above[::2].tolist() == [10, 1e6]
    assert above[1] < 20


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd"],
        ["A11", "A12"],
        ["4WD", "2WD", "AWD"],
        ["1 bedroom", "studio"],
        ["4x4", "4x2"],
    ],
)
def test_labels_with_digits_stay_categories(cells):
    assert FrameEncoder().fit(pd.DataFrame({"v": cells})).features_[0].kind == "category"


def test_a_declared_kind_settles_an_ambiguous_cell():
    assert encode_cells(["(1,200)"], "interval").tolist() == [[1, 100.5, 200]]
    for frame, columns in [
        (pd.DataFrame({"c": ["NA", "EU", None]}), {"c": "category"}),
        (pd.DataFrame({"c": pd.Categorical(["NA", "EU", None])}), None),
    ]:
        encoder = FrameEncoder(columns).fit(frame)
        assert encoder.transform(frame).compute_median().tolist() == [[0, 1], [1, 0], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"x": 9, "x_min": 1, "x_median": 2, "x_max": 4}, ("zigzag", "x_min", "x_median", "x_max")),
        ({"x_hi": 3, "x_min": 0, "x_lo": 1, "x_max": 4}, ("interval", "x_lo", "x_hi")),
        ({"x_sd": 1, "x": 5, "x_err": 2}, ("error", "x", "x_err")),
        ({"x.1": 1, "x.2": 2}, ("interval", "x.1", "x.2")),
    ],
)
def test_the_advice_for_an_ambiguous_pairing_works(values, expected):
    frame = pd.DataFrame([values])
    with pytest.raises(ValueError, match="ambiguous") as error:
        from_frame(frame)
    paired, unpaired = map(ast.literal_eval, re.findall(r"columns=(\{.*?\})", str(error.value)))
    assert expected in paired.values()
    assert from_frame(frame, paired).shape[1] == len(values) - len(expected) + 2
    assert from_frame(frame, unpaired).shape[1] == len(values)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["low", "high", "low ", "high"], "'low' at row 0 and 'low ' at row 2.*whitespace"),
        (np.array(["low", "high", "Low", "high"]), "'Low' at row 2.*letter case"),
        (["low", "high", " ", "high"], "blank label.*row 2"),
        (["low", "high", np.nan, "high"], "blank label.*row 2"),
        (pd.Series([0, 1, None, 1], list("abcd")), "blank label.*row c"),
        (pl.Series(["low", "high", None, "high"]), "blank label.*row 2"),
    ],
)
def test_a_blank_or_misspelt_label_is_named(y, message):
    with pytest.raises(ValueError, match=message):
        USVC().fit(np.eye(4), y)


CELL_TOKENS = [*"017,.-+±<≥()[];$Ke# \0\1\2٣", "250", "kg", "to", "inf", "nan"]
HEADER_TOKENS = [*"xXy_.()1é ", "lo", "hi", "min", "Max", "mid", "err", "err1", "err2", "e_", "sd"]


def make_texts(tokens):
    return st.lists(
        st.lists(st.sampled_from(tokens), max_size=6).map("".join), min_size=1, max_size=4
    )


@settings(max_examples=500)
@given(make_texts(CELL_TOKENS))
def test_any_cells_give_ordered_finite_points_or_an_error_that_names_the_column(cells):
    try:
        points = get_points(from_frame(pd.DataFrame({"v": cells})))
    except ValueError as error:
        assert "column 'v'" in str(error)
    else:
        assert np.isfinite(points).all() and (np.diff(points) >= 0).all()


@settings(max_examples=300)
@given(make_texts(HEADER_TOKENS))
def test_any_headers_use_each_column_once_or_give_an_error_that_names_one(headers):
    frame = pd.DataFrame(dict.fromkeys(headers, (1.0, 2.0)))
    try:
        features = FrameEncoder().fit(frame).features_
    except ValueError as error:
        assert re.search(r"columns? (is named )?[\['(]", str(error))
    else:
        used = [column for feature in features for column in feature.columns]
        assert sorted(used) == sorted(" ".join(header.split()) for header in frame.columns)


@pytest.mark.parametrize("unit", ["1", "1,000", "1-", "[", " ", "1 kg ", "min_", "\u0301\u0316"])
def test_a_huge_cell_or_header_gives_a_short_message(unit):
    # A quadratic parser would not finish.
    text = f"1{unit * 200_000}x!"
    with pytest.raises(ValueError, match="non-numeric value at row 2") as error:
        from_frame(pd.DataFrame({"v": ["1", "2", text]}))
    assert len(str(error.value)) < 400
    assert from_frame(pd.DataFrame({text: [1.0]})).shape == (1, 1)


@requires_shared_data
def test_kepler_has_ten_uncertain_features_however_it_is_saved():
    path = SHARED_DIRECTORY / "data" / "errors" / "kepler.csv"
    frame = pd.read_csv(path).drop(columns="koi_disposition")
    expected = get_points(from_frame(frame))
    assert expected.shape[1] == 20 and (np.ptp(expected, axis=2).any(0)).sum() == 10
    depth = frame.koi_depth + frame.koi_depth_err2
    assert_array_equal(expected[:, 8, 0], depth)
    text = frame[:200].to_csv(index=False)
    for read in (pd.read_csv, pl.read_csv):
        for variant in (text, text.upper(), text.replace(",", " , "), text.replace("\n", ",\n")):
            assert_allclose(get_points(from_frame(read(io.StringIO(variant)))), expected[:200])
        with pytest.raises(ValueError, match="delimiter"):
            from_frame(read(io.StringIO(text.replace(",", ";"))))
