"""One against one: from a column for each pair of classes to a column for each class."""

import math
from itertools import combinations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.arrays import get_array_namespace, matmul


def list_class_pairs(class_count: int) -> list[tuple[int, int]]:
    return list(combinations(range(class_count), 2))


def get_class_count(pair_count: int) -> int:
    return (1 + math.isqrt(1 + 8 * pair_count)) // 2


def count_votes[Array: (np.ndarray, jax.Array)](scores: Array) -> Array:
    """Return each class's wins, with its summed scores mapped into ±⅓ to break ties."""
    pairs = np.transpose(list_class_pairs(class_count := get_class_count(scores.shape[1])))
    first, second = np.eye(class_count, dtype=scores.dtype)[pairs]
    multiply: Any = np.matmul if get_array_namespace(scores) is np else matmul
    total = multiply(scores, second - first)
    wins = first.sum(0)[None] + multiply((scores > 0).astype(scores.dtype), second - first)
    return wins + total / (3 * (abs(total) + 1))


def compute_class_margins(scores: np.ndarray) -> np.ndarray:
    """Return each class's least pair score, which is positive only if it wins all of its pairs."""
    return _group_by_class(-scores, scores).min(2)


def group_beliefs_by_class[Array: (np.ndarray, jax.Array)](pair_beliefs: Array) -> Array:
    """Return each class's belief against each other class, of shape (m, k, k − 1)."""
    return _group_by_class(1 - pair_beliefs, pair_beliefs)


def _group_by_class[Array: (np.ndarray, jax.Array)](first: Array, second: Array) -> Array:
    """Collect each class's values from those of each pair's ``first`` and ``second`` class."""
    class_count = get_class_count(first.shape[1])
    columns = np.argsort(np.transpose(list_class_pairs(class_count)).ravel(), kind="stable")
    both = get_array_namespace(first).concatenate([first, second], axis=1)
    return both[:, columns.reshape(class_count, -1)]


def bound_joint_beliefs(class_beliefs: jax.Array) -> jax.Array:
    """Return a lower bound on each class's belief that it wins all of its pairs.

    The pairs share features, so their least belief is only an upper bound. Subadditivity gives one
    lower bound, and the box that holds both tails of every feature gives another.
    """
    least = class_beliefs.min(2)
    bounds = jnp.maximum(jnp.maximum(1 - (1 - class_beliefs).sum(2), 2 * least - 1), 0)
    # Lowering a lower bound keeps it valid, and keeps the predicted class's belief the highest.
    is_predicted = least == least.max(1, keepdims=True)
    return jnp.minimum(bounds, jnp.where(is_predicted, bounds, 1).min(1, keepdims=True))


def make_libsvm_layout(
    pair_support: list[tuple[np.ndarray, np.ndarray]], labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the support rows grouped by class, and their coefficients as in ``SVC.dual_coef_``.

    ``pair_support`` holds each pair's rows and coefficients, and ``labels`` each row's class.
    """
    class_count = get_class_count(len(pair_support))
    support = np.unique(np.concatenate([rows for rows, _ in pair_support]))
    support = support[np.argsort(labels[support], kind="stable")]
    column_of_row = np.zeros(len(labels), int)
    column_of_row[support] = np.arange(len(support))
    coef = np.zeros((class_count - 1, len(support)))
    for (first, second), (rows, values) in zip(
        list_class_pairs(class_count), pair_support, strict=True
    ):
        coef[np.where(labels[rows] == first, second - 1, first), column_of_row[rows]] = values
    return support, get_libsvm_sign(class_count) * coef


def get_libsvm_sign(class_count: int) -> int:
    """``SVC``'s attributes favour the second of two classes, but each pair's first of more."""
    return 1 if class_count == 2 else -1
