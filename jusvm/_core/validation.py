"""Conditions on input, written once for concrete values (an error) and traced ones (a flag)."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .arrays import AnyArray, Flag, as_floats, get_array_namespace, is_traced


class Condition(NamedTuple):
    """Where a rule holds, the rule in words, and the values to quote where it does not."""

    holds: Flag
    rule: str
    quoted: tuple[AnyArray, ...] = ()


def check_conditions(conditions: Iterable[Condition]) -> Flag:
    """Raise for a broken concrete condition, and return whether all the traced ones hold."""
    valid: Flag = np.True_
    for condition in conditions:
        holds_everywhere = np.all(condition.holds)
        if is_traced(holds_everywhere):
            valid = valid & holds_everywhere
        elif not holds_everywhere:
            raise ValueError(_describe_violation(condition))
    return valid


def _describe_violation(condition: Condition) -> str:
    holds = np.asarray(condition.holds)
    position = np.unravel_index(np.argmin(holds), holds.shape)
    where = ", ".join(
        f"{axis} {index}" for axis, index in zip(("row", "column", "point"), position, strict=False)
    )
    found = " and ".join(
        str(np.asarray(values)[position]) for values in condition.quoted if not is_traced(values)
    )
    return condition.rule + (f"; got {found}" if found else "") + (f" at {where}" if where else "")


def expect_finite(values: AnyArray, name: str) -> Condition:
    return Condition(
        get_array_namespace(values).isfinite(values), f"{name} must be finite", (values,)
    )


def expect_positive(values: AnyArray, name: str) -> Condition:
    holds = (values > 0) & (values < np.inf)
    return Condition(holds, f"{name} must be positive and finite", (values,))


def expect_non_negative(values: AnyArray, name: str) -> Condition:
    holds = (values >= 0) & (values < np.inf)
    return Condition(holds, f"{name} must be finite and not negative", (values,))


def expect_confidence(alpha: AnyArray, name: str = "alpha") -> Condition:
    return Condition((alpha >= 0.5) & (alpha < 1), f"{name} must be in [0.5, 1)", (alpha,))


def expect_binary_labels(y: AnyArray) -> Condition:
    return Condition((y == 1) | (y == -1), "labels y must be +1 or -1", (y,))


def expect_both_classes(positive_cost: AnyArray, negative_cost: AnyArray) -> Iterator[Condition]:
    for cost, label in ((positive_cost, "+1"), (negative_cost, "-1")):
        yield Condition(
            (cost > 0).any(),
            f"the data has a single class: no row of class {label} has a positive weight",
        )


def as_scalar(value: ArrayLike, name: str) -> AnyArray:
    value = as_floats(value, name)
    if value.ndim:
        raise ValueError(
            f"{name} must be a scalar; got shape {value.shape}. "
            "Use jusvm.sweep or jax.vmap to fit several values."
        )
    return value


def as_confidence(value: ArrayLike, name: str) -> AnyArray:
    value = as_scalar(value, name)
    check_conditions([expect_confidence(value, name)])
    return value


def as_positive_scalar(value: ArrayLike, name: str) -> AnyArray:
    value = as_scalar(value, name)
    check_conditions([expect_positive(value, name)])
    return value


def as_row_values(values: ArrayLike, name: str, rows: int) -> AnyArray:
    values = as_floats(values, name)
    if values.shape != (rows,):
        raise ValueError(
            f"{name} must have shape ({rows},), one value for each row; got shape {values.shape}"
        )
    return values


def as_row_weights(weight: ArrayLike | None, rows: int) -> AnyArray:
    return np.ones(rows) if weight is None else as_row_values(weight, "weight", rows)


def check_table_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    if 0 in shape:
        raise ValueError(f"x is empty: its shape is {shape}")
    if len(shape) != 2:
        raise ValueError(f"x must have shape (rows, features); got shape {shape}")
    return shape[0], shape[1]


def check_count(value: int, name: str) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a positive integer; got {value!r}")
    return int(value)


def as_step_limit(max_steps: int) -> np.int32:
    return np.int32(min(check_count(max_steps, "max_steps"), 2**30))


def expect_membership(membership: AnyArray) -> Condition:
    holds = (membership >= 0) & (membership <= 1)
    return Condition(holds, "membership must be finite and in [0, 1]", (membership,))


def check_smoothing(smoothing: ArrayLike | None) -> tuple[AnyArray | None, Flag]:
    """Return the width, or ``None`` for the exact problem, and whether a traced one is valid."""
    if smoothing is None:
        return None, np.True_
    width = as_scalar(smoothing, "smoothing")
    if not is_traced(smoothing) and np.asarray(smoothing) == 0:
        return None, np.True_
    return width, check_conditions([expect_positive(width, "smoothing")])
