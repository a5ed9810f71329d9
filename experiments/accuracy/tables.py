"""The study's tables: each as a user would pass it, and as plain numbers for the baselines."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

from ..datasets import DATA_DIRECTORY, load_table

MAX_ROW_COUNT = 1200
BLANK_FRACTION = 0.3

type Sample = tuple[pd.DataFrame, np.ndarray]


class Table(NamedTuple):
    """Labelled rows in two forms.

    Attributes
    ----------
    frame
        Columns ``x_lo`` and ``x_hi``, ``x`` and ``x_sd``, or ``x``, ``x_err1`` and ``x_err2``.
        A blank is NaN.
    centres
        Each feature's midpoint or measured value, with categories one-hot. A blank is NaN.
    lower, upper
        The bounds of those features of ``centres`` that have a width. An error bar spans one
        standard deviation on each side.
    """

    frame: pd.DataFrame
    labels: np.ndarray
    centres: pd.DataFrame
    lower: pd.DataFrame
    upper: pd.DataFrame


class TableSource(NamedTuple):
    """A table's loader. The methods' constants are tuned on the design tables alone."""

    kind: Literal["intervals", "errors", "noise", "blanks", "exact"]
    split: Literal["design", "held-out"]
    load_sample: Callable[[], Sample]

    def load(self) -> Table:
        return make_table(*self.load_sample())


def make_table(frame: pd.DataFrame, labels: np.ndarray) -> Table:
    """Pair the columns by suffix, without jusvm, so that the baselines do not depend on it."""
    centres, lower, upper = {}, {}, {}
    for name, values in frame.items():
        if name.endswith("_lo"):
            name = name.removesuffix("_lo")
            lower[name], upper[name] = values, frame[f"{name}_hi"]
            values = (lower[name] + upper[name]) / 2
        elif f"{name}_sd" in frame:
            lower[name], upper[name] = values - frame[f"{name}_sd"], values + frame[f"{name}_sd"]
        elif f"{name}_err1" in frame:
            lower[name], upper[name] = (values + frame[f"{name}_err{i}"] for i in (2, 1))
        elif name.endswith(("_hi", "_sd", "_err1", "_err2")):
            continue
        centres[name] = values
    one_hot = pd.get_dummies(pd.DataFrame(centres), dtype=float).astype(float)
    bounds = (pd.DataFrame(columns, frame.index, dtype=float) for columns in (lower, upper))
    return Table(frame, labels, one_hot, *bounds)


def sample_rows(frame: pd.DataFrame, labels: np.ndarray) -> Sample:
    rows = np.random.default_rng(0).permutation(len(frame))[:MAX_ROW_COUNT]
    return frame.iloc[rows].reset_index(drop=True), labels[rows]


def load_sample(name: str) -> Sample:
    return sample_rows(*load_table(name))


def load_breast_cancer_errors() -> Sample:
    """Return the ten mean measurements with their standard errors."""
    data, columns = load_breast_cancer(), {}
    for index, name in enumerate(data.feature_names[:10]):
        name = name.removeprefix("mean ").replace(" ", "_")
        columns |= {name: data.data[:, index], f"{name}_sd": data.data[:, 10 + index]}
    return sample_rows(pd.DataFrame(columns), data.target_names[data.target])


def load_kepler() -> Sample:
    """Drop the false-positive flags, which leak the label."""
    frame = pd.read_csv(DATA_DIRECTORY / "errors" / "kepler.csv")
    labels = frame.pop("koi_disposition").to_numpy()
    return sample_rows(frame.loc[:, ~frame.columns.str.startswith("koi_fpflag_")], labels)


def load_letter() -> Sample:
    frame, letters = load_sample("svm/letter")
    return frame, np.where(letters <= "M", "A-M", "N-Z")


def load_heloc_blanks() -> Sample:
    """Read FICO's codes for an absent value as blanks."""
    frame, labels = load_sample("credit/heloc")
    return frame.mask(frame.isin([-7, -8, -9])), labels


def add_noise(load: Callable[[], Sample]) -> Sample:
    """Add Gaussian noise of known σ ~ lognormal(−1, 1.2) to each standardised cell."""
    (frame, labels), rng, columns = load(), np.random.default_rng(1), {}
    for name, values in ((frame - frame.mean()) / frame.std()).items():
        sigma = rng.lognormal(-1, 1.2, len(frame))
        columns |= {name: values + rng.normal(0, sigma), f"{name}_sd": sigma}
    return pd.DataFrame(columns), labels


def add_blanks(load: Callable[[], Sample]) -> Sample:
    frame, labels = load()
    return frame.mask(np.random.default_rng(1).random(frame.shape) < BLANK_FRACTION), labels


def _make_loader(name: str) -> Callable[[], Sample]:
    return partial(load_sample, name)


TABLES = {
    name: TableSource(kind, split, load)
    for name, kind, split, load in [
        ("china_temperature", "intervals", "design", _make_loader("interval/china_temperature")),
        ("mushroom_species", "intervals", "design", _make_loader("interval/mushroom_species")),
        ("cars", "intervals", "design", _make_loader("interval/cars")),
        ("breast_cancer", "errors", "design", load_breast_cancer_errors),
        ("kepler", "errors", "design", load_kepler),
        ("letter_noise", "noise", "design", partial(add_noise, load_letter)),
        ("magic_noise", "noise", "design", partial(add_noise, _make_loader("svm/magic"))),
        ("letter_blanks", "blanks", "design", partial(add_blanks, load_letter)),
        ("german", "exact", "design", _make_loader("credit/german")),
        ("magic", "exact", "design", _make_loader("svm/magic")),
        ("water_flow", "intervals", "held-out", _make_loader("interval/water_flow")),
        ("hdi_gender", "intervals", "held-out", _make_loader("interval/hdi_gender")),
        ("fungi", "intervals", "held-out", _make_loader("interval/fungi")),
        ("wine", "intervals", "held-out", _make_loader("interval/wine")),
        ("sdss", "errors", "held-out", _make_loader("errors/sdss")),
        ("heloc_noise", "noise", "held-out", partial(add_noise, _make_loader("credit/heloc"))),
        (
            "australian_noise",
            "noise",
            "held-out",
            partial(add_noise, _make_loader("credit/australian")),
        ),
        ("hmeq", "blanks", "held-out", _make_loader("credit/hmeq")),
        ("heloc_blanks", "blanks", "held-out", load_heloc_blanks),
        ("heart_scale", "exact", "held-out", _make_loader("svm/heart_scale")),
    ]
}
