"""The training rows of `AutoSVC`, with their memberships and weights."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..explanation import Moments

_MIN_CONTINUOUS_COLUMNS = 3
_MIN_SAMPLED_CLASS_ROWS = 20


class Sample(NamedTuple):
    """Rows of positive weight. Each row's memberships sum to 1, and the weights average 1."""

    moments: Moments
    membership: Float[np.ndarray, "n k"]
    weight: Float[np.ndarray, "n"]

    @property
    def labels(self) -> np.ndarray:
        return self.membership.argmax(1)

    def subsample(self, row_count: int) -> "Sample":
        """Return about ``row_count`` rows, with enough of each class at its share of weight."""
        labels = self.labels
        if len(labels) <= row_count:
            return self
        counts = np.bincount(labels)
        quotas = np.clip(counts * row_count // len(labels), _MIN_SAMPLED_CLASS_ROWS, None)
        quotas = np.minimum(quotas, counts)
        order = np.random.default_rng(0).permutation(len(labels))
        rows = np.concatenate([order[labels[order] == c][:quota] for c, quota in enumerate(quotas)])
        weight = self.weight[rows] * counts[labels[rows]] / quotas[labels[rows]]
        return Sample(self.moments[rows], self.membership[rows], weight / weight.mean())


def make_sample(moments: Moments, mass: Float[np.ndarray, "n k"]) -> Sample:
    """Return the sample in which each row has the weight ``mass`` in each class.

    Copies of a row of continuous features are one record, and are merged so that no fold is tested
    on a training row. Equal rows of discrete features are coincidences, as in new data.
    """
    distinct, index = np.unique(moments, axis=0, return_inverse=True)
    value_counts = 1 + np.count_nonzero(np.diff(np.sort(distinct[:, 0], axis=0), axis=0), axis=0)
    if np.sum(value_counts > max(2, len(distinct) / 2)) >= _MIN_CONTINUOUS_COLUMNS:
        moments, mass = distinct, np.stack([np.bincount(index.ravel(), m) for m in mass.T], axis=1)
    weight = mass.sum(1)
    return Sample(moments, mass / weight[:, None], weight / weight.mean())
