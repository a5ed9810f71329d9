"""Concatenation of encoded features, with consecutive features of one type in one block."""

from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import Any

import jax
import numpy as np

from .._variables.base import UncertainVariable
from .._variables.columns import concatenate
from .._variables.imputed import LEVELS, Imputed
from .._variables.normal import LogNormal, Normal
from .._variables.piecewise import Linear, Zigzag
from .feature import EncodedFeature, Feature

_UNBOUNDED_TYPES = {"normal": Normal, "lognormal": LogNormal}
# The parameters are already validated, and a constructor's checks would take three more passes.
_STRUCTURES: dict[type, Any] = {
    kind: jax.tree.structure(kind(*np.zeros(count)))
    for kind, count in ((Linear, 2), (Zigzag, 3), (Normal, 2), (LogNormal, 2))
}


def assemble_variable(
    features: Sequence[tuple[Feature, EncodedFeature]], row_count: int
) -> UncertainVariable:
    """Return the features side by side, followed by the indicators of their missing values."""
    indicators = []
    for feature, (_, missing_mask) in features:
        if feature.has_indicator:
            values = np.zeros(row_count, bool) if missing_mask is None else missing_mask
            indicators.append((Feature("", "number", ()), EncodedFeature([values, values])))
    groups = groupby([*features, *indicators], lambda item: _UNBOUNDED_TYPES.get(item[0].kind))
    blocks = [_assemble_block(kind, list(group), row_count) for kind, group in groups]
    return blocks[0] if len(blocks) == 1 else concatenate(blocks)


def _assemble_block(
    unbounded_type: type | None, features: list[tuple[Feature, EncodedFeature]], row_count: int
) -> UncertainVariable:
    offsets = [0, *accumulate(len(feature.categories) or 1 for feature, _ in features)]
    spans = list(map(slice, offsets, offsets[1:]))
    parameter_lists = [encoded.parameters for _, encoded in features]
    # A number is a zero-width interval, and an interval is a zigzag whose median is its midpoint.
    parameter_count = max(map(len, parameter_lists))
    is_exact = all(parameters[0] is parameters[-1] for parameters in parameter_lists)
    # Transposed, so that each column is written to contiguous memory.
    leaves = np.empty((1 if is_exact else parameter_count, offsets[-1], row_count))
    for span, parameters in zip(spans, parameter_lists, strict=True):
        if len(parameters) < parameter_count:
            low, high = parameters
            parameters = [low, low if low is high else low / 2 + high / 2, high]
        for leaf, parameter in zip(leaves, parameters, strict=False):
            leaf[span] = parameter
    variable_type = unbounded_type or (Zigzag if parameter_count == 3 else Linear)
    columns = (leaves[index % len(leaves)].T for index in range(parameter_count))
    known = jax.tree.unflatten(_STRUCTURES[variable_type], columns)
    if unbounded_type or all(encoded.missing_mask is None for _, encoded in features):
        return known
    missing_mask = np.zeros((offsets[-1], row_count))
    quantiles = np.zeros((offsets[-1], len(LEVELS)))
    for span, (feature, encoded) in zip(spans, features, strict=True):
        if encoded.missing_mask is not None:
            missing_mask[span], quantiles[span] = encoded.missing_mask, feature.quantiles
    return Imputed(known, missing_mask.T, np.broadcast_to(quantiles, (row_count, *quantiles.shape)))
