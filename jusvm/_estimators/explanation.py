"""A score split by feature: Shapley values against a reference row, for any model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from .._frames.encoder import FrameEncoder
from .._frames.table import as_frame

# Each row's centres and deviations.
type Moments = Float[np.ndarray, "m 2 d"]

PERMUTATION_COUNT = 16
_MAX_CHUNK_ENTRIES = 2**21


class Contributions(NamedTuple):
    """Why a model scores rows as it does.

    A row's score is ``base + score.sum(-1)``. For a linear model, the width of its score is
    ``width.sum(-1)``. With more than two classes, an axis for the pairs of classes comes before the
    features, and a positive score favours the pair's first class, as ``coef_`` does.
    """

    base: np.ndarray
    score: np.ndarray
    width: np.ndarray


class Explainer(NamedTuple):
    """A model's ``compute_scores``, of shape (m, outputs), and the row that they are compared with.

    ``has_noisy_widths`` tells whether an exact measurement would have a deviation of 0, rather than
    a width that describes the row.
    """

    compute_scores: Callable[[Moments], np.ndarray]
    reference: Float[np.ndarray, "2 d"]
    has_noisy_widths: bool = False
    permutation_count: int = PERMUTATION_COUNT

    def split_scores(self, rows: Moments, low: np.ndarray, high: np.ndarray) -> Contributions:
        """Return arrays of shape (m, outputs, d). Each centre may lie from ``low`` to ``high``."""
        size = max(1, _MAX_CHUNK_ENTRIES // rows[0].size // rows.shape[2])
        chunks = [slice(start, start + size) for start in range(0, len(rows), size)]
        base = self.compute_scores(self.reference[None])[0]
        score = [self._estimate_shapley_values(rows[chunk], base) for chunk in chunks]
        width = [self._compute_widths(rows[chunk], low[chunk], high[chunk]) for chunk in chunks]
        return Contributions(base, *(np.concatenate(v).swapaxes(1, 2) for v in (score, width)))

    def _estimate_shapley_values(self, rows: Moments, base: np.ndarray) -> np.ndarray:
        """Average over orders of the features. The steps of each order sum to the score exactly."""
        d, rng = rows.shape[2], np.random.default_rng(0)
        total, ranks = np.zeros((len(rows), d, len(base))), np.arange(d)
        for index in range(self.permutation_count):
            # An order with its reverse is exact for interactions of two features.
            ranks = d - 1 - ranks if index % 2 else rng.permutation(d)
            scores = self._score_hybrids(ranks[None] <= np.arange(d)[:, None], rows, self.reference)
            total += np.diff(scores - base, axis=1, prepend=0)[:, ranks]
        return total / self.permutation_count

    def _compute_widths(self, rows: Moments, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return how far each feature alone moves the score between its two ends."""
        deviation, mask = rows[:, 1] * (not self.has_noisy_widths), np.eye(low.shape[1], dtype=bool)
        first, second = (
            self._score_hybrids(mask, np.stack([end, deviation], 1), rows[:, None])
            for end in (low, high)
        )
        return abs(second - first) * (low < high)[..., None]

    def _score_hybrids(
        self, mask: Bool[np.ndarray, "d d"], rows: Moments, others: np.ndarray
    ) -> Float[np.ndarray, "m d outputs"]:
        """Take the features in each row of ``mask`` from ``rows``, and the rest from ``others``."""
        hybrids = np.where(mask[:, None], rows[:, None], others)
        scores = self.compute_scores(hybrids.reshape(-1, *rows.shape[1:]))
        return scores.reshape(len(rows), len(mask), -1)


def make_explanation_table(
    contributions: Contributions, labels: Sequence[Any], encoder: FrameEncoder | None, X: Any
) -> pd.DataFrame:
    """Return a line for each row and feature, from arrays of shape (m,) and (m, d).

    With the ``encoder`` of the table X, a feature's indicators are added up under its name.
    """
    base, score, width = contributions
    names: list[Any] = [*range(score.shape[1])]
    missing_mask, row_names = np.zeros(score.shape, bool), None
    if encoder is not None:
        features = encoder.features_
        names, missing_mask = [feature.name for feature in features], encoder.get_missing_mask(X)
        owners = [i for i, feature in enumerate(features) for _ in feature.output_names]
        owners += [i for i, feature in enumerate(features) if feature.has_indicator]
        grouping = np.eye(len(features))[owners]
        score, width, row_names = (
            score @ grouping,
            width @ grouping,
            nw.maybe_get_index(as_frame(X)),
        )
    is_widest = (np.arange(len(names)) == width.argmax(1)[:, None]) & (width > 0)
    columns = {"width": width, "is_missing": missing_mask, "remeasure": is_widest}
    row_names = range(len(score)) if row_names is None else row_names.to_flat_index()
    return pd.DataFrame(
        {
            "class": np.repeat(labels, len(names) + 1),
            "contribution": np.column_stack([base, score]).ravel(),
            **{name: np.pad(values, ((0, 0), (1, 0))).ravel() for name, values in columns.items()},
        },
        pd.MultiIndex.from_product([row_names, ["(base)", *names]], names=["row", "feature"]),
    )
