"""Many classes, by one binary fit for each pair."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import AnyArray, as_floats, get_array_namespace, is_traced
from .._core.placement import get_placement, is_under_transform, use_placement
from .._core.precision import preserve_large_offsets
from .._core.solution import Solution, raise_on_status
from .._core.validation import (
    Condition,
    as_row_weights,
    as_scalar,
    check_conditions,
    check_table_shape,
    expect_membership,
    expect_non_negative,
)
from .._models.hyperplane import Hyperplane
from .._models.kernel_model import KernelModel
from .._models.multiclass_model import MulticlassModel, combine_pair_models
from .._models.voting import list_class_pairs
from .._variables.base import UncertainVariable
from .._variables.piecewise import as_variable
from .class_pairs import ClassPair, Fit, combine_statuses, fit_pair, solve_pairs, stack_pairs
from .fuzzy_inputs import make_default_kernel


def multiclass(fit: Fit) -> Callable[..., Solution[MulticlassModel]]:
    """Wrap a binary fit so that it takes ``(x, membership)``, with a column for each of k classes.

    Each pair of classes is one binary problem, which charges a row by its memberships in those
    two. One-hot memberships give the one-against-one scheme of ``SVC``. Concrete memberships and
    weights give each pair only the rows that have either class; traced ones give it all rows.

    Other arguments go to ``fit``, apart from ``init``. A default kernel is chosen once, from all
    rows. `fsvm` charges a row for the larger of its two memberships, and the paper's USVMs need
    each row in one class. To standardise, use ``standardized(multiclass(fit))``.

    The solution has a `MulticlassModel`, the sums of the pairs' objectives and steps, their worst
    status, and no slack. It works under ``jit``, ``vmap``, ``grad`` and `sweep`.

    Examples
    --------
    >>> x = np.array([[0.0], [1.0], [4.0], [5.0], [8.0], [9.0]])
    >>> solution = jusvm.multiclass(jusvm.bfsvm)(x, np.eye(3)[[0, 0, 1, 1, 2, 2]], C=10.0)
    >>> print(solution.model.predict([[0.5], [4.5], [8.5]]))
    [0 1 2]
    """
    return _MulticlassFit(fit)


@dataclasses.dataclass(frozen=True)
class _MulticlassFit:
    """A class, not a closure, so that equal wrappers share one compilation."""

    fit: Fit

    @preserve_large_offsets
    def __call__(
        self,
        x: UncertainVariable | ArrayLike,
        membership: ArrayLike,
        *,
        weight: ArrayLike | None = None,
        progress: bool = False,
        **options: Any,
    ) -> Solution[MulticlassModel]:
        parameters = inspect.signature(self.fit).parameters
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        throw = options.pop("throw", defaults.get("throw", True))
        if options.get("init") is not None:
            raise TypeError("multiclass takes no init: each pair has its own rows and model")
        x = x if isinstance(x, UncertainVariable) else as_floats(x, "x")
        membership, weight = _check_inputs(x, membership, weight, "membership" in parameters)
        if "kernel" in parameters:
            kernel = options.get("kernel", defaults["kernel"])
            row_weight = weight * membership.sum(1)
            options["kernel"] = make_default_kernel(x, row_weight) if kernel is None else kernel
        if not is_under_transform():
            with use_placement(get_placement((x, membership, weight))):
                pairs = gather_pairs(np.asarray(membership), np.asarray(weight))
                return raise_on_status(
                    _solve_concrete_pairs(self.fit, x, pairs, options, progress), throw
                )
        if is_traced((membership, weight)):
            first, second = np.transpose(list_class_pairs(membership.shape[1]))
            batch = _make_pair(None, membership.T[first], membership.T[second], weight[None])
            batch = batch if "membership" in parameters else batch._replace(membership=None)
        else:
            pairs = gather_pairs(np.asarray(membership), np.asarray(weight))
            batch = stack_pairs(pairs, max(len(pair.rows) for pair in pairs))
        options |= {"throw": False} if "throw" in parameters else {}
        return raise_on_status(_solve_traced_pairs(self.fit, x, batch, options), throw)


def _check_inputs(
    x: Any, membership: ArrayLike, weight: ArrayLike | None, allows_degrees: bool
) -> tuple[AnyArray, AnyArray]:
    """Return the memberships and the weights. Invalid traced input makes the weights NaN."""
    n, _ = check_table_shape(x.shape)
    membership, weight = as_floats(membership, "membership"), as_row_weights(weight, n)
    if membership.ndim != 2 or len(membership) != n or membership.shape[1] < 2:
        raise ValueError(
            f"membership must have shape ({n}, k), with a column for each of k >= 2 classes; got "
            f"shape {membership.shape}. For class indices y, pass np.eye(k)[y]."
        )
    if not is_traced((membership, weight)):
        membership, weight = np.asarray(membership), np.asarray(weight)
    # A fit would name the index of a bad row within its pair.
    conditions = [
        *as_variable(x).list_conditions(),
        expect_membership(membership),
        expect_non_negative(weight, "weight"),
    ]
    has_rows = ((membership > 0) & (weight > 0)[:, None]).any(0)
    for column in range(membership.shape[1]):
        rule = f"column {column} of membership must be positive in a row of positive weight"
        conditions.append(Condition(has_rows[column], rule))
    if not allows_degrees:
        rule = "this fit takes no membership, so each row must be in at most one class"
        conditions.append(Condition((membership > 0).sum(1) <= 1, rule))
    valid = check_conditions(conditions)
    # Each fit checks its own traced x, and concrete weights let it gather its rows.
    if is_traced((membership, weight)):
        weight = jnp.where(valid, weight, jnp.nan)
    return membership, weight


def _make_pair(rows: Any, first: AnyArray, second: AnyArray, weight: AnyArray) -> ClassPair:
    xp, total = get_array_namespace(first, weight), first + second
    is_second = second > first
    degree = xp.where(is_second, second, first) / xp.where(total > 0, total, 1)
    return ClassPair(rows, xp.where(is_second, 1.0, -1.0), weight * total, degree)


def gather_pairs(membership: np.ndarray, weight: np.ndarray) -> list[ClassPair]:
    is_member, pairs = (membership.T > 0) & (weight > 0), []
    is_crisp = (is_member.sum(0) <= 1).all()
    for first, second in list_class_pairs(len(is_member)):
        rows = np.flatnonzero(is_member[first] | is_member[second])
        pair = _make_pair(rows, membership[rows, first], membership[rows, second], weight[rows])
        pairs.append(pair._replace(membership=None) if is_crisp else pair)
    return pairs


def _solve_concrete_pairs(
    fit: Fit, x: Any, pairs: list[ClassPair], options: dict[str, Any], progress: bool
) -> Solution[MulticlassModel]:
    # A Python number would be compiled into the batch.
    numbers = {k: as_scalar(options[k], k) for k in ("C", "alpha") if k in options}
    rows, solutions = zip(*solve_pairs(fit, x, pairs, options | numbers, progress), strict=True)
    models = [solution.model for solution in solutions]
    _check_model_type(models[0])
    if not eqx.tree_equal(*(getattr(model, "kernel", None) for model in models), rtol=1e-6):
        raise ValueError("fit must use one kernel for all pairs of classes; pass it as kernel=")
    objective, status, steps = (
        np.stack([getattr(solution, name) for solution in solutions])
        for name in ("objective", "status", "steps")
    )
    model = combine_pair_models(models, rows, len(x))
    return Solution(model, objective.sum(), None, combine_statuses(status), steps.sum())


def _solve_traced_pairs(
    fit: Fit, x: Any, batch: ClassPair, options: dict[str, Any]
) -> Solution[MulticlassModel]:
    x = x if batch.rows is None else jax.tree.map(jnp.asarray, x)

    def solve(pair: ClassPair) -> tuple[Any, Any, Any]:
        solution = fit_pair(fit, x, pair, options)
        model, outcome = solution.model, (solution.objective, solution.status, solution.steps)
        _check_model_type(model)
        if isinstance(model, Hyperplane):
            return None, None, ((model.w, model.b), outcome)
        return model.kernel, model.x, ((model.coef, model.b), outcome)

    out_axes = None, None if batch.rows is None else 0, 0
    kernel, rows, (weights, (objective, status, steps)) = jax.vmap(solve, 0, out_axes)(batch)
    if kernel is None:
        model = MulticlassModel(Hyperplane(*weights))
    else:
        if batch.rows is not None:
            rows = jnp.zeros((len(x), rows.shape[-1]), rows.dtype).at[batch.rows].set(rows)
        model = MulticlassModel(KernelModel(kernel, rows, *weights), batch.rows)
    return Solution(model, objective.sum(), None, combine_statuses(status), steps.sum())


def _check_model_type(model: Any) -> None:
    if not isinstance(model, Hyperplane | KernelModel):
        raise TypeError(
            f"fit must return a Hyperplane or a KernelModel; got {type(model).__name__}. To "
            "standardise, use standardized(multiclass(fit))."
        )
