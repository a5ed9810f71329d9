"""Fitting a grid of parameters on every fold, and choosing the best."""

import contextlib
import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import AnyArray, as_floats, is_traced
from .._core.precision import preserve_large_offsets
from .._core.solution import Solution, Status, has_failed
from .._core.validation import (
    as_row_values,
    as_row_weights,
    check_conditions,
    check_count,
    expect_binary_labels,
    expect_membership,
    expect_non_negative,
)
from .folds import FoldMasks, make_fold_masks
from .plan import FitOutput, SweepPlan
from .result import SweepResult, find_best_index
from .scorers import Scorers, check_scorable, make_scorers, score_folds


@preserve_large_offsets
def sweep(
    fit: Callable[..., Solution],
    *data: Any,
    grid: Mapping[str, Any],
    folds: Any = 5,
    groups: ArrayLike | None = None,
    score: Any = None,
    refit: bool | str = True,
    key: jax.Array | None = None,
    chunk_size: int | None = None,
    progress: bool = True,
    **fixed: Any,
) -> SweepResult:
    """Fit every combination in a grid on every fold, in one compilation.

    A fold is a vector of weights, with 0 for its held-out rows. So any statistic that ``fit``
    computes from ``weight`` stays inside the fold.

    Parameters
    ----------
    fit
        A solver, or any traceable ``fit(*data, weight=, **parameters)`` that returns a solution.
    *data
        The rows first, then the labels or memberships. A row's class, for stratifying and
        scoring, is that of its highest membership.
    grid
        The values of each parameter, on axis 0. A key may be a path into a fixed argument, such
        as ``"kernel.gamma"``. A key that names one of ``data`` replaces it in the fit only.
    folds
        A count of stratified folds, a fold id for each row, a pair of training and test masks of
        shape (folds, n), or ``None`` to fit on all rows without scoring.
    groups
        An id for each row. With a count of folds, the rows of one group share a fold.
    score
        What to maximise: ``"accuracy"``, the default, ``"balanced_accuracy"`` or ``"roc_auc"``; a
        matrix ``cost[true class, predicted class]``, whose mean is negated; or a traceable
        ``score(model, *data, weight)``. A dict of these, or a list of names, gives several
        scores, of which the first chooses the best.
    refit
        Whether to fit the best parameters on all rows. The name of a score also means that this
        score chooses the best.
    key
        A JAX key that shuffles the folds. Without one they are the same on every run.
    chunk_size
        How many fits run under one ``vmap``. The default suits the device and its memory.
    progress
        Whether a run of more than two seconds shows a progress bar.
    **fixed
        Passed to every fit. A ``weight`` also weighs the scores.

    Examples
    --------
    >>> x = np.linspace(-2, 2, 20)[:, None]
    >>> found = jusvm.sweep(
    ...     jusvm.convex_usvm,
    ...     jusvm.Normal(x, 0.1),
    ...     np.sign(x[:, 0]),
    ...     grid={"C": [0.1, 1, 10], "alpha": [0.6, 0.9]},
    ...     score="roc_auc",
    ... )
    >>> found.scores.shape, found.out_of_fold_scores.shape, found.best.status.name
    ((3, 2, 5), (20,), 'converged')
    """
    if is_traced((data, grid, fixed)):
        raise TypeError("sweep chooses between results, so it cannot run under jit, vmap or grad")
    if not data:
        raise TypeError("sweep needs the rows after fit; got 0 data arguments")
    if chunk_size is not None:
        check_count(chunk_size, "chunk_size")
    data = tuple(
        d if isinstance(d, eqx.Module) else as_floats(d, "the data" if index else "x")
        for index, d in enumerate(data)
    )
    weight = np.asarray(as_row_weights(fixed.pop("weight", None), len(data[0])))
    check_conditions([expect_non_negative(weight, "weight")])
    y = _get_targets(data)
    labels, class_count = (y.argmax(1), y.shape[1]) if y.ndim == 2 else (1 * (y > 0.5), 2)
    scorers = make_scorers(score, class_count, len(data))
    if isinstance(refit, str) and refit not in scorers.names:
        raise ValueError(f"refit must be a bool or one of {list(scorers.names)}; got {refit!r}")
    if folds is None:
        scorers = Scorers((), {}, {})
    elif scorers.of_decisions and len(data) < 2:
        raise TypeError("sweep needs the labels or memberships to score against, after the rows")
    # JAX's tree functions would sort a dict, whose order is that of the axes.
    axes = OrderedDict((name, _as_grid_axis(name, values)) for name, values in grid.items())
    masks = make_fold_masks(folds, labels, weight, groups, key)
    plan = SweepPlan(
        fit=fit,
        data=data,
        names=tuple(axes),
        axes=tuple(axes.values()),
        fixed=fixed,
        weight=weight,
        masks=masks,
        score_functions=tuple(scorers.of_models.values()),
        test_index=None if folds is None else masks.make_test_index(),
        requires_decisions=bool(scorers.of_decisions),
    )
    _check_labels(plan, y)
    check_scorable(scorers, y, labels, masks)

    output = plan.run_all(chunk_size, progress)
    status = output.solution.status
    if (status == Status.invalid_input).all():
        # Concrete input gets the error that names the cause, which traced input cannot.
        plan.fit_point((0,) * len(axes), weight)
    if folds is None:
        solutions = jax.tree.map(lambda leaf: leaf.squeeze(len(axes)), output.solution)
        return SweepResult(axes, None, solutions, None, None)
    scores_by_name = _collect_scores(output, scorers, labels, weight, masks)
    scores = scores_by_name[refit if isinstance(refit, str) else scorers.names[0]]
    best_index = find_best_index(scores, status)
    return SweepResult(
        grid=axes,
        scores=scores,
        solutions=output.solution,
        best_params=plan.get_point(best_index),
        best=plan.fit_point(best_index, weight) if refit else None,
        scores_by_name=scores_by_name,
        held_out_decisions=None if output.decisions is None else _scatter_decisions(output, masks),
    )


def _get_targets(data: tuple[Any, ...]) -> np.ndarray:
    """Return the labels or memberships, of shape (n,) or (n, k), or zeros if there are none."""
    n = len(data[0])
    y = np.asarray(data[1]) if data[1:] else np.zeros(n)
    is_multiclass = y.ndim == 2 and len(y) == n and y.size > n
    return y if is_multiclass else np.asarray(as_row_values(y, "y", n))


def _as_grid_axis(name: str, values: Any) -> Any:
    values = values if isinstance(values, eqx.Module) else as_floats(values, f"grid[{name!r}]")
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(values)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise ValueError(f"grid[{name!r}] must hold one or more values along axis 0")
    return values


def _check_labels(plan: SweepPlan, y: np.ndarray) -> None:
    """Let ``fit`` refuse labels that look invalid, or a fold that lacks a class.

    A user's fit may accept either, so only it can decide. Tracing it on concrete labels runs its
    checks and compiles nothing.
    """
    if len(plan.data) < 2:
        return
    is_membership = y.ndim == 2 or plan.get_data_names()[1] == "membership"
    is_valid = np.all((expect_membership(y) if is_membership else expect_binary_labels(y)).holds)
    is_member = y > 0 if y.ndim == 2 else np.stack([y < 1, y > 0], axis=1)
    plan = dataclasses.replace(plan, data=(plan.data[0], y, *plan.data[2:]))

    def trace_fit(weight: AnyArray) -> None:
        # A user's fit may index NumPy rows by a traced value, which fails only in this trace.
        with contextlib.suppress(jax.errors.JAXTypeError):
            eqx.filter_eval_shape(lambda: plan.fit_point((0,) * len(plan.axes), weight))

    if not (is_valid and is_member[plan.weight > 0].any(0).all()):
        trace_fit(plan.weight)
    for fold, mask in enumerate(plan.masks.train):
        if not is_member[mask].any(0).all():
            try:
                trace_fit(plan.weight * mask)
            except ValueError as error:
                raise ValueError(f"in the training rows of fold {fold}, {error}") from error


def _collect_scores(
    output: FitOutput, scorers: Scorers, labels: np.ndarray, weight: np.ndarray, masks: FoldMasks
) -> dict[str, np.ndarray]:
    """Return every score with the grid's axes and then the folds, NaN where the fit failed."""
    failed = has_failed(output.solution.status)
    scores = dict(zip(scorers.of_models, output.scores, strict=True))
    for name, scorer in scorers.of_decisions.items():
        decisions = output.decisions.reshape(-1, *output.decisions.shape[failed.ndim - 1 :])
        scores[name] = score_folds(scorer, decisions, labels, weight, masks).reshape(failed.shape)
    return OrderedDict((name, np.where(failed, np.nan, scores[name])) for name in scorers.names)


def _scatter_decisions(output: FitOutput, masks: FoldMasks) -> np.ndarray:
    """Replace the axes of the folds and of their test rows by one axis of all rows."""
    failed = has_failed(output.solution.status)
    grid_rank = failed.ndim - 1
    decisions = np.moveaxis(output.decisions, (grid_rank, grid_rank + 1), (0, 1))
    dtype = np.result_type(decisions.dtype, np.float32)
    total = np.zeros((masks.test.shape[1], *decisions.shape[2:]), dtype)
    for fold, mask in enumerate(masks.test):
        values = decisions[fold, : mask.sum()].astype(dtype)
        values[:, failed[..., fold]] = np.nan
        total[mask] += values
    test_counts = masks.test.sum(0)
    total /= np.expand_dims(np.where(test_counts, test_counts, np.nan), (*range(1, total.ndim),))
    return np.moveaxis(total, 0, grid_rank)
