"""Validation of the labels and memberships that an estimator is fitted on."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from .._core.arrays import as_floats
from .._core.validation import Condition, check_conditions, expect_membership, expect_non_negative
from .._frames.labels import fold_case, normalize_text
from .._frames.table import as_frame, is_frame


def check_labels(y: Any) -> np.ndarray:
    """Return y as an array, or raise ValueError for a blank label or two spellings of one."""
    labels = np.asarray(y, object if isinstance(y, list) else None)
    if labels.shape[1:] in ((), (1,)) and labels.ndim and labels.dtype.kind in "fOUT":
        _check_spellings(
            labels.ravel(), y.index if isinstance(y, pd.Series) else range(len(labels))
        )
    y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
    check_classification_targets(y)
    return y


def is_vote_table(y: Any) -> bool:
    shape = y.shape if hasattr(y, "shape") else np.asarray(y, object).shape
    return len(shape) == 2 and shape[1] > 1


def read_votes(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, which are a table's headers, and each row's shares of votes."""
    frame = as_frame(y) if is_frame(y) else None
    votes = np.asarray(as_floats(y if frame is None else frame.to_numpy(), "the votes in y"), float)
    totals = votes.sum(1, keepdims=True)
    has_votes = Condition(totals[:, 0] > 0, "each row of y needs a vote")
    check_conditions([expect_non_negative(votes, "the votes in y"), has_votes])
    classes = np.arange(votes.shape[1]) if frame is None else check_labels(frame.columns)
    order = np.argsort(classes)
    return classes[order], (votes / totals)[:, order]


def check_class_count(classes: np.ndarray) -> None:
    if len(classes) < 2:
        raise ValueError(
            "y needs two classes among the rows of positive weight; got only one class, "
            f"{classes.tolist()}"
        )


def _check_spellings(labels: np.ndarray, row_names: Any) -> None:
    codes, distinct = pd.factorize(labels)
    texts = [fold_case(normalize_text(v)) if isinstance(v, str) else v for v in distinct.tolist()]
    if (blank_mask := np.array([*(text == "" for text in texts), True])[codes]).any():
        raise ValueError(
            f"y has a blank label (empty, None or NaN) at row {row_names[blank_mask.argmax()]}, "
            f"and in {blank_mask.sum()} of {len(labels)} rows. Label those rows, or remove them "
            "from X and y; an empty line of a file gives such a row."
        )
    first_codes: dict[Any, int] = {}
    for code, text in enumerate(texts):
        if (first_code := first_codes.setdefault(text, code)) != code:
            first, second = (
                f"{str(distinct[c])!r} at row {row_names[(codes == c).argmax()]}"
                for c in (first_code, code)
            )
            raise ValueError(
                f"y has the labels {first} and {second}, which differ only in whitespace, quotes "
                "or letter case. Use one spelling for one class, or distinct names for two."
            )


def check_membership(membership: Any, rows: int, classes: np.ndarray) -> np.ndarray:
    """Return the rows' degrees, in their own labels (n,) or in every class (n, k)."""
    if is_frame(membership):
        frame = as_frame(membership)
        membership = frame.to_numpy()[:, _match_columns(frame.columns, classes.tolist())]
    degrees = np.asarray(as_floats(membership, "membership"))
    if degrees.shape not in ((rows,), (rows, len(classes))):
        raise ValueError(
            f"membership must have shape ({rows},), for each row's own label, or "
            f"({rows}, {len(classes)}), in the order of classes_; got shape {degrees.shape}"
        )
    check_conditions([expect_membership(degrees)])
    return degrees


def _match_columns(columns: list[Any], classes: list[Any]) -> list[int]:
    """Return the index of each class's column. A CSV file turns a numeric label into text."""
    for names, labels in ((columns, classes), (list(map(str, columns)), list(map(str, classes)))):
        if all(names.count(label) == 1 for label in labels):
            return [names.index(label) for label in labels]
    if columns == list(range(len(classes))):
        return columns
    raise ValueError(
        f"membership must have one column named for each class in {classes}; got columns "
        f"{columns}. Rename them, or pass an array in the order of classes_."
    )
