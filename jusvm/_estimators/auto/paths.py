"""Held-out scores along a path of C, on which each fit starts from the one before."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..._core.arrays import cast_floats
from ..._core.chunking import map_in_chunks
from ..._core.padding import get_padded_row_count, pad_rows
from ..._core.solution import Solution
from ..._fit.class_pairs import ClassPair, combine_statuses, fit_pair, stack_pairs
from ..._fit.fuzzy_svm import bfsvm
from ..._fit.multiclass import gather_pairs
from ..._model_selection.folds import FoldMasks, assign_folds
from ..._models.kernel_model import KernelModel
from ..._models.multiclass_model import MulticlassModel, combine_pair_models
from ..._variables.piecewise import as_variable
from ...kernels import Kernel, Precomputed
from .sample import Sample

FOLD_COUNT = 5
# Up to here the matrices are stored, so that every kernel shares one compilation of the solver.
MAX_STORED_ROWS = 2048
# At this duality gap, about 0.2% of the held-out predictions differ from those of an exact fit.
_SEARCH_TOL = 1e-2
_FINAL_TOL = 1e-4


class _PathProblem(NamedTuple):
    """The rows and each fold's kernel, or else each fold's matrix and ``None``."""

    x: Any
    kernels: Kernel | None
    pairs: ClassPair
    train: np.ndarray
    test_index: np.ndarray
    C_values: np.ndarray
    tol: np.ndarray


class _Path(NamedTuple):
    """The test rows' scores for each C, the fit at the last C, and the steps of all the fits."""

    scores: Any
    coef: Any
    b: Any
    objective: Any
    status: Any
    steps: Any


class CrossValidator:
    """The folds and the pairs of classes of one sample, padded to shapes that compile once."""

    def __init__(self, sample: Sample, C_values: np.ndarray) -> None:
        self.sample, self.C_values, self.row_count = sample, C_values, len(sample.weight)
        folds = assign_folds(sample.labels, FOLD_COUNT)
        test = folds == np.arange(FOLD_COUNT)[:, None]
        self.train, self.test = ~test, test
        padding = (0, 0), (0, get_padded_row_count(self.row_count) - self.row_count)
        # With fewer rows than folds, an empty fold scores a row whose result is discarded.
        scored = np.where(test.any(1)[:, None], test, test[test.any(1).argmax()])
        self._masks = FoldMasks(np.pad(self.train, padding), np.pad(scored, padding))
        pairs = gather_pairs(sample.membership, sample.weight)
        batch = stack_pairs(pairs, get_padded_row_count(max(len(pair.rows) for pair in pairs)))
        degrees = np.ones_like(batch.y) if batch.membership is None else batch.membership
        self._pairs = batch._replace(membership=degrees)

    def compute_held_out_scores(
        self, x: Any, kernels: list[Kernel]
    ) -> Float[np.ndarray, "C n pairs"]:
        """Return each row's scores from the fits without its fold. Each fold has a kernel."""
        path = self._fit_paths(x, kernels, self._masks.train, self.C_values, _SEARCH_TOL)
        scores = np.empty((len(self.C_values), self.row_count, len(self._pairs.y)))
        for mask, fold_scores in zip(self.test, path.scores.transpose(1, 2, 3, 0), strict=True):
            scores[:, mask] = fold_scores[:, : mask.sum()]
        return scores

    def fit_all_rows(self, x: Any, kernel: Kernel, C: float) -> Solution[MulticlassModel]:
        """Fit as the first fold, with the others empty, which saves compiling another solver."""
        train = np.zeros_like(self._masks.train)
        train[0, : self.row_count] = True
        C_values = np.full(len(self.C_values), C)
        paths = self._fit_paths(x, [kernel] * FOLD_COUNT, train, C_values, _FINAL_TOL)
        _, coefs, offsets, objectives, statuses, steps = (values[:, 0] for values in paths)
        rows = np.asarray(kernel.encode_rows(as_variable(pad_rows(x))))
        models = [
            KernelModel(kernel, rows[index], coef, b)
            for index, coef, b in zip(self._pairs.rows, coefs, offsets, strict=True)
        ]
        model = combine_pair_models(models, self._pairs.rows, self.row_count)
        return Solution(model, objectives.sum(), None, combine_statuses(statuses), steps.sum())

    def _fit_paths(
        self, x: Any, kernels: list[Kernel], train: np.ndarray, C_values: np.ndarray, tol: float
    ) -> _Path:
        """Return arrays whose leading axes are the pairs and the folds."""
        x, kernels = cast_floats((pad_rows(x), kernels), np.float32)
        stacked = None
        if self.row_count > MAX_STORED_ROWS:
            stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *kernels)
        elif eqx.tree_equal(*jax.device_get(kernels)):
            # Copies keep the shape of the other case, and so its compilation.
            x = np.stack([_compute_matrix(kernels[0], x)] * FOLD_COUNT)
        else:
            x = np.stack([_compute_matrix(kernel, x) for kernel in kernels])
        problem = _PathProblem(
            x,
            stacked,
            jax.tree.map(lambda v: v.astype(f"{v.dtype.kind}4"), self._pairs),
            train,
            self._masks.make_test_index(),
            C_values.astype(np.float32),
            np.array(tol, np.float32),
        )
        shape = len(self._pairs.y), FOLD_COUNT
        paths = map_in_chunks(_fit_path, problem, shape, None, False)
        return jax.tree.map(lambda values: values.reshape(*shape, *values.shape[1:]), paths)


@eqx.filter_jit
def _compute_matrix(kernel: Kernel, x: Any) -> jax.Array:
    return kernel(x, x)


def _fit_path(problem: _PathProblem, pair_index: jax.Array, fold: jax.Array) -> _Path:
    pair = jax.tree.map(lambda values: values[pair_index], problem.pairs)
    pair = pair._replace(weight=pair.weight * problem.train[fold, pair.rows])
    test_rows = problem.test_index[fold]
    if problem.kernels is None:
        kernel, matrix = Precomputed(), problem.x[fold][:, pair.rows]
        x, query = matrix[pair.rows], matrix[test_rows]
    else:
        kernel = jax.tree.map(lambda values: values[fold], problem.kernels)
        x, query = problem.x[pair.rows], problem.x[test_rows]
    options = {"kernel": kernel, "tol": problem.tol, "max_steps": 200 * len(pair.y), "throw": False}

    def take_step(scaled_coef: jax.Array, C: jax.Array) -> tuple[jax.Array, _Path]:
        # Most coefficients are at their bounds, which are proportional to C.
        init = KernelModel(kernel, x, C * scaled_coef, jnp.zeros_like(C))
        solution: Any = fit_pair(
            bfsvm, x, pair._replace(rows=None), options | {"C": C, "init": init}
        )
        # A failed fit's NaN coefficients would each cost a column of the kernel.
        model = dataclasses.replace(solution.model, coef=jnp.nan_to_num(solution.model.coef))
        outcome = solution.objective, solution.status, solution.steps
        path = _Path(model.decision(query), model.coef, model.b, *outcome)
        return jnp.nan_to_num(solution.dual_coef) / C, path

    path = jax.lax.scan(take_step, jnp.zeros_like(pair.weight), jnp.asarray(problem.C_values))[1]
    # A fold that leaves one class of the pair has no fit, and predicts that class.
    majority = jnp.sign((pair.weight * pair.y).sum())
    scores = jnp.where(jnp.isfinite(path.scores), path.scores, majority)
    last = jax.tree.map(lambda values: values[-1], path)
    return last._replace(scores=scores, steps=path.steps.sum())
