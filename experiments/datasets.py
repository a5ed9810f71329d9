"""Seeded and public data sets that the experiments and the tests share."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

DATA_DIRECTORY = Path(os.environ.get("JUSVM_DATA", Path(__file__).parents[2] / "shared" / "data"))

Intervals = tuple[np.ndarray, np.ndarray, np.ndarray]


def load_breast_cancer_intervals() -> Intervals:
    """Wolberg, Street and Mangasarian's ten measurements as mean ± standard error; +1 is benign."""
    data, is_benign = load_breast_cancer(return_X_y=True)
    mean, error = data[:, :10], data[:, 10:20]
    return mean - error, mean + error, 2.0 * is_benign - 1


def make_interval_data(
    row_count: int, feature_count: int, seed: int, separation: float = 2.4
) -> Intervals:
    """Return two Gaussian classes of intervals, ``separation`` standard deviations apart.

    The units resemble those of Li, Qin and Liu.
    """
    rng = np.random.default_rng(seed)
    y = np.where(np.arange(row_count) < row_count // 2, 1.0, -1.0)
    class_offset = rng.normal(size=feature_count)
    class_offset *= separation / 2 / np.linalg.norm(class_offset)
    midpoint = 50 + 10 * (rng.normal(size=(row_count, feature_count)) + y[:, None] * class_offset)
    radius = rng.uniform(0.5, 8, (row_count, feature_count)) * np.sqrt(2 / feature_count)
    return midpoint - radius, midpoint + radius, y


def make_pattern_data(name: str, row_count: int, seed: int) -> Intervals:
    """Return 2-D intervals, labelled by midpoint as ``rings``, ``xor`` or ``checkerboard``."""
    rng = np.random.default_rng(seed)
    midpoint = rng.uniform(-2, 2, (4 * row_count, 2))
    signals = {
        "rings": np.cos(np.pi * np.linalg.norm(midpoint, axis=1, keepdims=True) * 0.75),
        "xor": np.sin(np.pi * midpoint / 2),
        "checkerboard": np.sin(np.pi * midpoint),
    }[name]
    # Exclude a narrow margin around each class boundary.
    indices = np.flatnonzero(abs(signals).min(1) > 0.3)[:row_count]
    radius = rng.uniform(0.02, 0.15, (row_count, 2))
    return midpoint[indices] - radius, midpoint[indices] + radius, np.sign(signals[indices].prod(1))


def standardize_intervals(intervals: Intervals) -> Intervals:
    """Scale each column so that its midpoints have mean 0 and standard deviation 1."""
    lo, hi, y = intervals
    centre, scale = (lo + hi).mean(0) / 2, (lo + hi).std(0) / 2
    return (lo - centre) / scale, (hi - centre) / scale, y


def make_midpoint_data(
    row_count: int, feature_count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the standardized midpoints of `make_interval_data` in float32, and their labels."""
    lo, hi, y = standardize_intervals(make_interval_data(row_count, feature_count, seed))
    return ((lo + hi) / 2).astype(np.float32), y


def load_table(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Read a public table, such as ``"credit/german"``, as its features and its labels."""
    paths = sorted(DATA_DIRECTORY.glob(f"{name}.csv*"))
    if not paths:
        raise FileNotFoundError(
            f"{DATA_DIRECTORY / name}.csv is missing. Set JUSVM_DATA to the data directory; "
            "docs/experiments.md says where they are published."
        )
    frame = pd.read_csv(paths[0], na_values="?")
    return frame.drop(columns="label"), frame["label"].to_numpy()


def load_numeric_table(name: str, row_count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return a table's shuffled rows, one-hot and standardised, with its rarest class as +1."""
    frame, labels = load_table(name)
    x = pd.get_dummies(frame, dtype=float)
    x = x.fillna(x.median()).to_numpy(float)
    is_binary = np.isin(x, (0, 1)).all(0)
    x = np.where(is_binary, x, StandardScaler().fit_transform(x))
    order = np.random.default_rng(0).permutation(len(x))[:row_count]
    return x[order], np.where(labels == pd.Series(labels).value_counts().idxmin(), 1.0, -1.0)[order]


def make_loan_data(row_count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Simulated loans: 9 numbers and 110 one-hot columns, of which about 6% default."""
    rng = np.random.default_rng(seed)
    blocks = [rng.normal(size=(row_count, 9))]
    for category_count in (50, 35, 12, 7, 4, 2):
        frequencies = 1 / np.arange(1, category_count + 1)
        blocks.append(
            np.eye(category_count)[
                rng.choice(category_count, row_count, p=frequencies / frequencies.sum())
            ]
        )
    x = np.hstack(blocks)
    risk = x @ rng.normal(size=119) * 0.3 + 0.5 * x[:, 0] * x[:, 1] + rng.logistic(size=row_count)
    return x, np.where(risk > np.quantile(risk, 0.94), 1.0, -1.0)


def make_soft_labels(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Blend each label evenly with a logistic probability, as a membership in class +1."""
    return ((y > 0) + LogisticRegression(max_iter=1000).fit(x, y).predict_proba(x)[:, 1]) / 2


def flip_labels(y: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Return the ±1 labels ``y`` with a random ``fraction`` of them negated."""
    return np.where(np.random.default_rng(seed).permutation(len(y)) < fraction * len(y), -y, y)
