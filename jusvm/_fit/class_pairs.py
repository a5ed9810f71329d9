"""One against one: a binary problem for each pair of classes, solved as a batch."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.arrays import AnyArray, get_array_namespace
from .._core.chunking import map_in_chunks
from .._core.padding import get_padded_row_count, make_padded_index, pad_rows
from .._core.placement import get_placement
from .._core.solution import Solution, Status, statuses_only
from .._solvers.decomposition.smo import SMO
from ..kernels import Kernel, Linear
from .decorators import is_retryable
from .fuzzy_svm import bfsvm, fsvm

type Fit = Callable[..., Solution]


class ClassPair(NamedTuple):
    """The binary problem of two classes.

    Attributes
    ----------
    rows
        The indices of its rows, or ``None`` for all rows.
    y
        +1 for the second class, and −1 for the first.
    membership
        Each row's degree in its label ``y``, or ``None`` for crisp labels.
    """

    rows: Any
    y: Any
    weight: Any
    membership: Any


class PairSolution(NamedTuple):
    """A solution in NumPy arrays, and the index of each of its rows. Padding has weight 0."""

    rows: np.ndarray
    solution: Any


def fit_pair(fit: Fit, x: Any, pair: ClassPair, options: dict[str, Any]) -> Solution:
    """Call ``fit`` with the labels and memberships in the form that its signature asks for."""
    if pair.rows is not None:
        x = _get_kernel(options).select_training_rows(x, pair.rows)
    parameters, y = inspect.signature(fit).parameters, pair.y
    degree = get_array_namespace(y).ones_like(y) if pair.membership is None else pair.membership
    if list(parameters)[1:2] == ["membership"]:
        positive_degree = (y > 0) * degree + (y < 0) * (1 - degree)
        return fit(x, positive_degree, weight=pair.weight, **options)
    is_required = "membership" in parameters and parameters["membership"].default is not None
    if is_required or pair.membership is not None:
        options = options | {"membership": degree}
    return fit(x, y, weight=pair.weight, **options)


def solve_pairs(
    fit: Fit, x: Any, pairs: list[ClassPair], options: dict[str, Any], progress: bool
) -> list[PairSolution]:
    """Solve concrete problems. The caller checks the statuses."""
    with statuses_only(True):
        if len(pairs) == 1:
            return [_solve_unbatched(fit, x, pairs[0], options, progress)]
        # Another fit has no matrix to share.
        has_matrix = fit in (bfsvm, fsvm) and not isinstance(options.get("kernel"), Linear)
        is_shared = has_matrix and not options.get("rank") and is_sharing_cheaper(pairs, len(x))
        solve = _solve_on_one_matrix if is_shared else _solve_in_buckets
        padded = _get_kernel(options).resize_rows(x, pad_rows(np.arange(len(x))))
        results = solve(fit, padded, pairs, options, progress)
        # Outside a batch, invalid input gets the error that names the cause, and a fit that
        # float32 cannot resolve is retried in float64.
        for index, (_, solution) in enumerate(results):
            if solution.status == Status.invalid_input or is_retryable(solution.status, x):
                results[index] = _solve_unbatched(fit, x, pairs[index], options, False)
    return results


def is_sharing_cheaper(pairs: list[ClassPair], row_count: int) -> bool:
    """Whether one kernel matrix of all rows has fewer entries than the pairs' own products.

    A pair that fits in one block computes its matrix only once, and a CPU runs no pairs together.
    """
    sizes = [len(pair.rows) for pair in pairs if len(pair.rows) > SMO.block_size]
    return not get_placement().is_cpu and sum(sizes) * SMO.block_size >= row_count**2


def stack_pairs(pairs: list[ClassPair], size: int) -> ClassPair:
    """Pad each pair to ``size`` rows, and stack them on a leading axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *(_pad_pair(p, size) for p in pairs))


def _get_kernel(options: dict[str, Any]) -> Kernel:
    """Return the fit's kernel. A bare function, or none, indexes its rows as `Linear` does."""
    return kernel if isinstance(kernel := options.get("kernel"), Kernel) else Linear()


def _pad_pair(pair: ClassPair, size: int) -> ClassPair:
    index = make_padded_index(len(pair.rows), size)
    padded = jax.tree.map(lambda values: values[index], pair)
    return padded._replace(weight=padded.weight * (np.arange(size) < len(pair.rows)))


def _solve_unbatched(
    fit: Fit, x: Any, pair: ClassPair, options: dict[str, Any], progress: bool
) -> PairSolution:
    if progress and "progress" in inspect.signature(fit).parameters:
        options = options | {"progress": True}
    padded = _pad_pair(pair, get_padded_row_count(len(pair.rows)))
    return PairSolution(padded.rows, jax.device_get(fit_pair(fit, x, padded, options)))


def _solve_in_buckets(
    fit: Fit, x: Any, pairs: list[ClassPair], options: dict[str, Any], progress: bool
) -> list[PairSolution]:
    """Gather each pair's rows, with one compilation for each of up to three sizes."""
    largest = get_padded_row_count(max(len(pair.rows) for pair in pairs))
    bucket_sizes = [size for size in (largest // 16, largest // 4) if size >= 512] + [largest]
    sizes = np.array([next(s for s in bucket_sizes if s >= len(pair.rows)) for pair in pairs])
    results: dict[int, PairSolution] = {}
    for size in np.unique(sizes).tolist():
        pair_indices = np.flatnonzero(sizes == size).tolist()
        batch = stack_pairs([pairs[index] for index in pair_indices], size)
        solutions = _solve_batch(fit, x, batch, options, progress)
        results.update(zip(pair_indices, map(PairSolution, batch.rows, solutions), strict=True))
    return [results[index] for index in range(len(pairs))]


def _solve_on_one_matrix(
    fit: Fit, x: Any, pairs: list[ClassPair], options: dict[str, Any], progress: bool
) -> list[PairSolution]:
    """Give every pair all rows, with weight 0 outside it, so that they share a kernel matrix."""
    y, weight, membership = np.ones((3, len(pairs), len(x)))
    weight[:] = 0
    for index, pair in enumerate(pairs):
        y[index, pair.rows], weight[index, pair.rows] = pair.y, pair.weight
        membership[index, pair.rows] = 1 if pair.membership is None else pair.membership
    solutions = _solve_batch(fit, x, ClassPair(None, y, weight, membership), options, progress)
    return [PairSolution(np.arange(len(x)), solution) for solution in solutions]


def _solve_batch(
    fit: Fit, x: Any, batch: ClassPair, options: dict[str, Any], progress: bool
) -> list[Solution]:
    arguments = fit, x, batch, options
    stacked = map_in_chunks(_fit_batch_element, arguments, (len(batch.y),), None, progress)
    leaves, structure = jax.tree.flatten(stacked)
    return [jax.tree.unflatten(structure, element) for element in zip(*leaves, strict=True)]


def _fit_batch_element(arguments: tuple, index: jax.Array) -> Solution:
    fit, x, batch, options = arguments
    return fit_pair(fit, x, jax.tree.map(lambda values: values[index], batch), options)


def combine_statuses(statuses: AnyArray) -> AnyArray:
    """Return the worst status. One pair that no model separates does not make the rest useless."""
    worst = statuses.max()
    is_informative = (worst == Status.degenerate) & (statuses == Status.converged).any()
    return get_array_namespace(statuses).where(is_informative, np.int32(Status.converged), worst)
