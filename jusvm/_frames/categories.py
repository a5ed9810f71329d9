"""One-hot encoding, with an uncertain indicator where the label is unknown."""

import functools
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from .._variables.imputed import LEVELS
from .column import Column
from .feature import EncodedFeature, Feature
from .labels import MISSING_MARKERS, fold_case, parse_labels

# A column is an identifier if its label count exceeds both _MIN_ID_LABELS and half its row count.
# Above _MAX_CATEGORIES, dense one-hot columns take too much memory to create by default.
_MIN_ID_LABELS, _MAX_CATEGORIES = 20, 1000


def read_labels(
    column: Column, markers: Collection[str] = MISSING_MARKERS
) -> list[tuple[str, ...]]:
    """Return the categories that each distinct cell allows."""
    return [parse_labels(cell, markers) for cell in column.factorized[1]]


def _collect_labels(cell_labels: list[tuple[str, ...]]) -> list[str]:
    return sorted({label for labels in cell_labels for label in labels})


def check_inferred_categories(columns: list[Column]) -> None:
    """Raise ValueError for text columns with too many labels, or labels that differ by case."""
    label_counts = {}
    for column in columns:
        label_count = len(_collect_labels(read_labels(column)))
        row_count = np.sum(column.factorized[0] >= 0)
        if label_count > _MAX_CATEGORIES or label_count > max(_MIN_ID_LABELS, row_count / 2):
            label_counts[column.name] = label_count
    if label_counts:
        description = ", ".join(
            f"column {name!r} has {label_count}" for name, label_count in label_counts.items()
        )
        raise ValueError(
            f"too many distinct labels for {len(columns[0].factorized[0])} rows: {description}. "
            "If this is an identifier or free text, "
            f"pass columns={dict.fromkeys(label_counts, 'drop')}; "
            "use 'category' instead of 'drop' to one-hot encode it."
        )
    for column in columns:
        spellings: dict[str, str] = {}
        cell_labels = read_labels(column)
        for label in _collect_labels(cell_labels):
            if (first_spelling := spellings.setdefault(fold_case(label), label)) != label:
                column.raise_cell_error(
                    np.array([label in labels for labels in cell_labels])[column.factorized[0]],
                    f"{first_spelling!r} in a different letter case",
                    f"Use one spelling, or pass columns={{{column.name!r}: 'category'}} "
                    "to treat them as distinct categories.",
                )


def fit_feature(feature: Feature, column: Column, is_declared: bool) -> Feature:
    """Return ``feature`` with its labels and their frequencies. A declared label may be "NA"."""
    cell_labels = read_labels(column, [""] if is_declared else MISSING_MARKERS)
    counts = dict.fromkeys(_collect_labels(cell_labels), 0.0)
    row_counts = np.bincount(column.factorized[0] + 1, minlength=len(cell_labels))[1:]
    for labels, row_count in zip(cell_labels, row_counts, strict=False):
        for label in labels:
            counts[label] += row_count / len(labels)
    frequencies = np.array([*counts.values()])[:, None] / sum(counts.values())
    # An indicator's own distribution, with its median moved to the frequency, since the models
    # that take medians need the labels' mean.
    levels = LEVELS[None]
    is_set = (levels > 1 - frequencies) | (levels == 1)
    quantiles = np.where(
        levels < 0.5, is_set * frequencies, np.maximum(is_set & (levels > 0.5), frequencies)
    )
    return replace(feature, categories=(*counts,), quantiles=(*map(tuple, quantiles.tolist()),))


def encode_feature(feature: Feature, column: Column) -> EncodedFeature:
    """Return the indicators' points, each of shape (categories, rows)."""
    index_by_label = {label: index for index, label in enumerate(feature.categories)}
    cell_labels = read_labels(column, MISSING_MARKERS.difference(index_by_label))
    is_allowed = np.zeros((len(index_by_label), len(cell_labels)), bool)
    for cell_index, labels in enumerate(cell_labels):
        for label in labels:
            index = index_by_label.get(label)
            if index is None:
                index = _index_folded_labels(feature.categories).get(fold_case(label))
            if index is not None:
                is_allowed[index, cell_index] = True
    label_counts, codes = np.array([*map(len, cell_labels)]), column.factorized[0]
    missing_mask = (label_counts == 0)[codes]
    high = is_allowed.take(codes, 1)
    parameters = [high, high]
    if (is_set := label_counts > 1).any():
        # The labels of a set share the median in proportion to their frequencies.
        shares = is_allowed * np.array(feature.quantiles)[:, len(LEVELS) // 2, None]
        totals = np.minimum(shares.sum(0, keepdims=True), 1)
        middle = np.where(is_set[None], shares / np.where(totals > 0, totals, 1), is_allowed)
        parameters = [(is_allowed & ~is_set[None]).take(codes, 1), middle.take(codes, 1), high]
    return EncodedFeature(parameters, missing_mask if missing_mask.any() else None)


@functools.lru_cache(64)
def _index_folded_labels(labels: tuple[str, ...]) -> dict[str, int]:
    """Return the index of each label that no other equals when letter case is ignored."""
    folded = list(map(fold_case, labels))
    counts = Counter(folded)
    return {label: index for index, label in enumerate(folded) if counts[label] == 1}
