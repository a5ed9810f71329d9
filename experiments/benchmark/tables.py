"""Encoding a large table against reading it, and scoring one row of a table."""

import io
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC

from jusvm.estimators import BFSVC, USVC
from jusvm.frames import from_frame

from ..datasets import DATA_DIRECTORY
from .harness import Row, measure_call, time_fastest_call

ROW_COUNT = 1_000_000
SOURCES = {
    "kepler": ("errors/kepler.csv", "koi_disposition"),
    "hmeq": ("credit/hmeq.csv", "label"),
    "german": ("credit/german.csv", "label"),
}


def read_table(name: str) -> tuple[pd.DataFrame, pd.Series]:
    path, label = SOURCES[name]
    frame = pd.read_csv(DATA_DIRECTORY / path)
    return frame, frame.pop(label)


def make_large_table(name: str) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    if name == "ranges as text":
        low = rng.uniform(0, 100, ROW_COUNT)
        return pd.DataFrame({"size": [f"{a:.3f} - {a + 2:.3f}" for a in low]})
    frame = read_table(name)[0].sample(ROW_COUNT, replace=True, random_state=0)
    for column in frame.select_dtypes(float):
        frame[column] = (frame[column] * rng.uniform(0.9, 1.1, ROW_COUNT)).round(5)
    return frame


def time_encoding(name: str) -> Iterator[Row]:
    text = make_large_table(name).to_csv(index=False).encode()
    frame, seconds = time_fastest_call(lambda: pd.read_csv(io.BytesIO(text)))
    timing = measure_call(lambda: from_frame(frame).shape)
    job = f"encoding: {name}, {ROW_COUNT:,} × {frame.shape[1]}"
    yield Row(job, timing, "`read_csv`", seconds, f"{timing.result[1]} output columns")


def time_one_row(name: str) -> Iterator[Row]:
    frame, y = read_table(name)
    preprocessing = make_column_transformer(
        (OneHotEncoder(sparse_output=False), make_column_selector(dtype_exclude="number")),
        remainder=SimpleImputer(strategy="median"),
    )
    for estimator, svm in ((USVC(alpha=0.6), LinearSVC()), (BFSVC(), SVC())):
        estimator.fit(frame, y)
        with warnings.catch_warnings(action="ignore"):
            peer = make_pipeline(preprocessing, StandardScaler(), svm).fit(frame, y)
        timing = measure_call(partial(estimator.predict, frame[:1]))
        seconds = time_fastest_call(partial(peer.predict, frame[:1]))[1]
        job = f"`{type(estimator).__name__}` predict: {name}, 1 × {frame.shape[1]}"
        yield Row(job, timing, "pipeline", seconds, "")


TITLE = "Tables"
JOBS = {
    f"table-encode-{n.split()[0]}": partial(time_encoding, n) for n in (*SOURCES, "ranges as text")
}
JOBS |= {f"table-row-{name}": partial(time_one_row, name) for name in SOURCES}
