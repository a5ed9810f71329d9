"""The classifier of many classes: one binary model for each pair."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from .._core.arrays import AnyArray, cast_floats, get_array_namespace, get_float_dtype
from .._core.padding import (
    get_padded_query_count,
    get_padded_row_count,
    get_padded_term_count,
    make_padded_index,
    pad_rows,
)
from .._core.partition import StaticPart, partition_arrays
from .._core.validation import as_confidence
from .._kernels.sums import compute_shared_sums
from .._variables.base import UncertainVariable
from .._variables.piecewise import Exact
from .base import Model, is_decided
from .evaluation import cache_on_device, evaluate_model
from .hyperplane import Hyperplane
from .kernel_model import KernelModel, check_query_shape
from .voting import (
    bound_joint_beliefs,
    count_votes,
    get_class_count,
    group_beliefs_by_class,
    list_class_pairs,
)

# A row is in k − 1 pairs. Up to here, recomputing its kernel values is faster than storing them.
_MAX_UNSHARED_CLASSES = 4
# Up to here, choosing devices and traversing the model take longer than the scores do.
_MAX_DIRECT_ROWS = 256


class MulticlassModel(Model):
    """One binary model for each pair of classes, as `multiclass` fits it.

    Pairs come in the order (0, 1), (0, 2), …, (1, 2), …, and a positive score favours the second
    class of its pair.

    Attributes
    ----------
    pairs
        A `Hyperplane` or `KernelModel` whose weights and offset have a leading axis for the pairs.
        A kernel model's rows have no such axis: they are stored once.
    index
        The row of ``pairs.x`` that each entry of ``pairs.coef`` multiplies. It is ``None`` for
        hyperplanes, and where every pair has a coefficient for every row.
    """

    pairs: Hyperplane | KernelModel
    index: Int[AnyArray, "*batch pairs terms"] | None = None

    @property
    def class_count(self) -> int:
        return get_class_count(self.pairs.b.shape[-1])

    def get_pair(self, first: int, second: int) -> Hyperplane | KernelModel:
        """Return the binary model of two classes, with ``first < second``."""
        pairs = list_class_pairs(self.class_count)
        if (first, second) not in pairs:
            raise ValueError(
                f"first and second must satisfy 0 <= first < second < {self.class_count}; "
                f"got {first} and {second}"
            )
        return _select_pair(self, pairs.index((first, second)))

    def compact(self) -> "MulticlassModel":
        """Return the same classifier with its support vectors alone."""
        if isinstance(self.pairs, Hyperplane):
            return self
        model, rows = jax.device_get(self), np.arange(len(self.pairs.x))
        models = [_select_pair(model, pair_index) for pair_index in range(len(self.pairs.b))]
        return combine_pair_models(models, [rows] * len(models), len(rows))

    def pair_decision(self, x: UncertainVariable | ArrayLike) -> Float[AnyArray, "m pairs"]:
        """Return each pair's median score. Differentiate these, since votes are stepwise."""
        pairs = self.pairs
        # On the host, one product serves every pair and nothing is compiled.
        is_on_host = isinstance(x, np.ndarray) and get_array_namespace(self) is np
        if isinstance(pairs, Hyperplane) and is_on_host and np.shape(x)[1:] == pairs.w.shape[1:]:
            return np.asarray(x) @ pairs.w.T + pairs.b
        return _evaluate_pairs(_compute_pair_scores, self, x)

    def pair_belief(self, x: UncertainVariable | ArrayLike) -> Float[Array, "m pairs"]:
        """Return each pair's belief in its second class."""
        return _evaluate_pairs(_compute_pair_beliefs, self, x)

    def decision(self, x: UncertainVariable | ArrayLike) -> Float[Array, "m k"]:
        """Return each class's wins, plus a term within ±⅓ that breaks ties, as ``SVC`` does."""
        return _evaluate_pairs(_compute_votes, self, x)

    def belief(self, x: UncertainVariable | ArrayLike) -> Float[Array, "m k"]:
        """Return each class's belief that it wins all of its pairs; a lower bound from k = 3."""
        return _evaluate_pairs(_compute_class_beliefs, self, x)

    def predict(self, x: UncertainVariable | ArrayLike, alpha: ArrayLike = 0.5) -> Int[Array, "m"]:
        """Return the index of the winning class, or −1 where its belief is below ``alpha``.

        The default never abstains.
        """
        alpha = as_confidence(alpha, "alpha")
        if isinstance(alpha, np.ndarray) and alpha == 0.5:
            return _evaluate_pairs(_predict_class, self, x)
        return _evaluate_pairs(_predict_class_or_abstain, self, x, alpha)


def combine_pair_models(
    models: Sequence[Any], row_indices: Sequence[np.ndarray], row_count: int
) -> MulticlassModel:
    """Combine concrete models, keeping one copy of each support vector.

    ``row_indices`` tells which training rows each kernel model holds. Only a precomputed kernel,
    which keeps every row, needs their true ``row_count``.
    """
    offsets = np.stack([model.b for model in models])
    if isinstance(models[0], Hyperplane):
        return MulticlassModel(Hyperplane(np.stack([model.w for model in models]), offsets))
    kernel, template = models[0].kernel, models[0].x
    terms = [np.flatnonzero(model.coef) if model.coef.any() else [0] for model in models]
    support = [rows[used] for rows, used in zip(row_indices, terms, strict=True)]
    stored = np.unique(np.concatenate(support))
    stored = kernel.resize_rows(np.arange(max(row_count, stored[-1] + 1)), stored)
    index = np.zeros((len(models), max(map(len, terms))), np.int32)
    coef = np.zeros(index.shape, np.result_type(*(model.coef.dtype for model in models)))
    x = np.zeros((len(stored), template.shape[1]), coef.dtype)
    for pair_index, (model, used, rows) in enumerate(zip(models, terms, support, strict=True)):
        positions = np.searchsorted(stored, rows)
        x[positions] = model.x[used]
        index[pair_index, : len(used)], coef[pair_index, : len(used)] = positions, model.coef[used]
    return MulticlassModel(KernelModel(kernel, x, coef, offsets), index)


def truncate_columns(model: MulticlassModel, column_count: int) -> MulticlassModel:
    """Drop the columns of 0 that padded a concrete model's training data."""
    pairs = model.pairs
    name = "w" if isinstance(pairs, Hyperplane) else "x"
    column_count *= 1 if isinstance(pairs, Hyperplane) else pairs.kernel.columns_per_feature
    columns: dict[str, Any] = {name: np.ascontiguousarray(getattr(pairs, name)[:, :column_count])}
    return MulticlassModel(dataclasses.replace(pairs, **columns), model.index)


def compute_host_scores(model: MulticlassModel, x: Any) -> np.ndarray:
    """Return `pair_decision` for an estimator, which has validated x and allowed float64."""
    is_small = isinstance(x, np.ndarray) and 0 < len(x) <= _MAX_DIRECT_ROWS
    if not is_small or model.index is None:
        return np.array(model.pair_decision(x))
    rows = x[make_padded_index(len(x), get_padded_query_count(len(x)))]
    flat_model: Any = cache_on_device(_flatten_model, model)
    return np.array(_compute_flat_scores(*flat_model, rows))[: len(x)]


def _flatten_model(model: MulticlassModel) -> Any:
    return partition_arrays(_pad_model(model))


@functools.partial(jax.jit, static_argnums=0)
def _compute_flat_scores(static_part: StaticPart, arrays: list[Any], rows: jax.Array) -> jax.Array:
    return _compute_pair_scores(static_part.combine(arrays), Exact(rows))


def _select_pair(model: MulticlassModel, pair_index: Any) -> Hyperplane | KernelModel:
    pairs = model.pairs
    if isinstance(pairs, Hyperplane):
        return Hyperplane(pairs.w[pair_index], pairs.b[pair_index])
    coef, row_count = pairs.coef[pair_index], len(pairs.x)
    if model.index is not None:
        index = model.index[pair_index]
        if get_array_namespace(index, coef) is np:
            coef = np.bincount(index, coef, row_count).astype(coef.dtype)
        else:
            coef = jnp.zeros(row_count, coef.dtype).at[index].add(coef)
    return KernelModel(pairs.kernel, pairs.x, coef, pairs.b[pair_index])


def _evaluate_pairs(
    method: Callable[..., jax.Array], model: MulticlassModel, x: Any, *args: Any
) -> jax.Array:
    pairs = model.pairs
    if isinstance(pairs, Hyperplane):
        return evaluate_model(method, model, x, *args)
    check_query_shape(pairs, np.shape(x))
    if model.index is None or get_array_namespace(pairs.x, pairs.coef, model.index) is not np:
        return evaluate_model(method, model, x, *args, split_rows=True)

    # The fits of a cross-validation differ in their counts of support vectors.
    def evaluate_padded(_: MulticlassModel, x: UncertainVariable, *args: Any) -> jax.Array:
        return method(cache_on_device(_pad_model, model), x, *args)

    return evaluate_model(evaluate_padded, model, x, *args, split_rows=True)


def _pad_model(model: Any) -> MulticlassModel:
    pairs, term_count = model.pairs, model.index.shape[1]
    is_shared = model.class_count > _MAX_UNSHARED_CLASSES
    size = (get_padded_term_count if is_shared else get_padded_row_count)(term_count)
    coef, index = (np.pad(a, ((0, 0), (0, size - term_count))) for a in (pairs.coef, model.index))
    rows = pairs.kernel.resize_rows(pairs.x, pad_rows(np.arange(len(pairs.x))))
    return MulticlassModel(KernelModel(pairs.kernel, rows, coef, pairs.b), index)


def _map_pairs(function: Callable[[Any], jax.Array], model: MulticlassModel) -> jax.Array:
    if (pair_count := len(model.pairs.b)) == 1:
        return function(_select_pair(model, 0))[:, None]
    return jax.lax.map(lambda i: function(_select_pair(model, i)), jnp.arange(pair_count)).T


@eqx.filter_jit
def _compute_pair_scores(model: MulticlassModel, x: UncertainVariable) -> jax.Array:
    model, x = cast_floats((model, x), get_float_dtype(x, model.pairs.b))
    pairs = model.pairs
    if isinstance(pairs, Hyperplane):
        return jax.vmap(lambda pair: pair.decision(x), out_axes=-1)(pairs)
    if model.class_count <= _MAX_UNSHARED_CLASSES and x.shape[0] != 1:
        return _map_pairs(lambda pair: pair.decision(x), model)
    rows = pairs.kernel.encode_rows(x)
    return compute_shared_sums(pairs.kernel, rows, pairs.x, pairs.coef, model.index) + pairs.b[None]


@eqx.filter_jit
def _compute_pair_beliefs(model: MulticlassModel, x: UncertainVariable) -> jax.Array:
    return _map_pairs(lambda pair: pair.belief(x), model)


@eqx.filter_jit
def _compute_votes(model: MulticlassModel, x: UncertainVariable) -> jax.Array:
    return count_votes(_compute_pair_scores(model, x))


@eqx.filter_jit
def _compute_class_beliefs(model: MulticlassModel, x: UncertainVariable) -> jax.Array:
    beliefs = group_beliefs_by_class(_compute_pair_beliefs(model, x))
    return bound_joint_beliefs(beliefs) if model.class_count > 2 else beliefs.min(2)


@eqx.filter_jit
def _predict_class(model: MulticlassModel, x: UncertainVariable) -> jax.Array:
    votes = _compute_votes(model, x)
    return jnp.where(jnp.isnan(votes).any(1), -1, votes.argmax(1)).astype(jnp.int32)


@eqx.filter_jit
def _predict_class_or_abstain(
    model: MulticlassModel, x: UncertainVariable, alpha: jax.Array
) -> jax.Array:
    belief = _compute_class_beliefs(model, x).max(1)
    return jnp.where(is_decided(belief, alpha), _predict_class(model, x), -1)
