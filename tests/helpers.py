"""Test data, and NumPy reference implementations of each kind of uncertain variable."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jusvm

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"
requires_shared_data = pytest.mark.skipif(
    not SHARED_DIRECTORY.is_dir(), reason="../shared is absent"
)
KINDS = ["exact", "linear", "zigzag", "normal", "lognormal", "empirical", "custom", "mixed"]
NORMAL_LOGIT_SCALE = np.sqrt(3) / np.pi


class Exponential(jusvm.UncertainVariable):
    """A user-defined variable that implements only the inverse distribution."""

    start: jax.Array
    mean: jax.Array

    def inverse(self, u):
        start, mean, u = jnp.broadcast_arrays(self.start, self.mean, u)
        return start - mean * jnp.log1p(-u)


def make_variable(kind, midpoint, seed=0, width=0.3):
    """Return a variable near ``midpoint``, and its reference inverse as a function of logit(u)."""
    rng = np.random.default_rng(seed)
    left, right = rng.uniform(0.1 * width, width, (2, *midpoint.shape))

    def make_piecewise_inverse(values, beliefs):
        interpolate = np.vectorize(np.interp, signature="(),(k),(k)->()")
        return lambda z: interpolate((1 + np.tanh(z / 2)) / 2, beliefs, values)

    match kind:
        case "exact":
            return jusvm.concatenate([midpoint]), lambda z: midpoint + 0 * z
        case "linear":
            points = midpoint - left, midpoint + right
            return jusvm.Linear(*points), make_piecewise_inverse(np.stack(points, -1), [0, 1])
        case "zigzag":
            points = midpoint - left, midpoint, midpoint + right
            return jusvm.Zigzag(*points), make_piecewise_inverse(np.stack(points, -1), [0, 0.5, 1])
        case "normal":
            return jusvm.Normal(midpoint, left), lambda z: midpoint + NORMAL_LOGIT_SCALE * left * z
        case "lognormal":
            return jusvm.LogNormal(midpoint / 2, left), lambda z: np.exp(
                midpoint / 2 + NORMAL_LOGIT_SCALE * left * z
            )
        case "empirical":
            values = midpoint[..., None] + np.sort(rng.uniform(-width, width, (*midpoint.shape, 4)))
            beliefs = np.sort(rng.uniform(0, 1, values.shape))
            return jusvm.Empirical(values, beliefs), make_piecewise_inverse(values, beliefs)
        case "custom":
            return Exponential(midpoint, left), lambda z: midpoint + left * np.logaddexp(0, z)
    kinds = ["lognormal", "linear", "normal", "empirical", "exact", "zigzag", "custom"]
    columns = range(midpoint.shape[1])
    column_pairs = [make_variable(kinds[j % 7], midpoint[:, [j]], seed + j, width) for j in columns]

    def inverse(z):
        z = np.broadcast_to(z, midpoint.shape)
        return np.hstack([column_pairs[j][1](z[:, [j]]) for j in columns])

    return jusvm.concatenate(column_variable for column_variable, _ in column_pairs), inverse


def make_classification_data(row_count=40, feature_count=3, seed=0, separation=1.0):
    rng = np.random.default_rng(seed)
    y = np.resize([1.0, -1.0], row_count)
    return rng.normal(size=(row_count, feature_count)) + separation * y[:, None] / np.sqrt(
        feature_count
    ), y


def load_interval_table(name):
    """Return a shared table's bounds, with its largest class as +1."""
    frame = pd.read_csv(SHARED_DIRECTORY / "data" / "interval" / f"{name}.csv")
    values = frame.iloc[:, :-1].to_numpy(float)
    return (
        values[:, ::2],
        values[:, 1::2],
        np.where(frame.label == frame.label.mode()[0], 1.0, -1.0),
    )


def cast_to_float32(tree):
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), tree)


def assert_hyperplanes_close(actual, expected, atol=1e-5):
    np.testing.assert_allclose(
        np.append(actual.w, actual.b), np.append(expected.w, expected.b), atol=atol
    )
