"""Equinox layers that put SVMs inside larger models."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from ._core.arrays import AnyArray, as_floats, cast_floats, compute_weighted_mean
from ._core.validation import (
    as_positive_scalar,
    as_row_values,
    as_row_weights,
    as_scalar,
    check_conditions,
    check_count,
    expect_binary_labels,
    expect_confidence,
    expect_membership,
    expect_non_negative,
    expect_positive,
)
from ._fit.class_pairs import ClassPair, Fit, fit_pair
from ._fit.convex_usvm import convex_usvm
from ._fit.fuzzy_svm import bfsvm
from ._models.hyperplane import Hyperplane
from ._solvers.uncertain_problem import get_constraint_level
from ._variables.base import UncertainVariable
from ._variables.piecewise import as_variable
from .kernels import RBF

__all__ = ["Affine", "MarginLoss", "SVMHead"]


class Affine(eqx.Module):
    """x ↦ Wx + b on the last axis, for uncertain variables and plain arrays.

    Each output's distribution is exact. The outputs share their inputs, so they are no longer
    independent: a later layer that mixes them overstates the width.
    """

    weight: Float[Array, "out d"]
    bias: Float[Array, "out"]

    def __init__(self, in_features: int, out_features: int, *, key: PRNGKeyArray) -> None:
        self.weight = jax.random.normal(key, (out_features, in_features)) / in_features**0.5
        self.bias = jnp.zeros(out_features)

    def __call__(self, x: UncertainVariable | ArrayLike) -> UncertainVariable | jax.Array:
        rows = as_variable(x)
        one_output = jax.vmap(lambda w, b: Hyperplane(w, b).score(rows), out_axes=rows.ndim - 1)
        outputs = one_output(self.weight, self.bias)
        return outputs if isinstance(x, UncertainVariable) else outputs.expected_value()


class SVMHead(eqx.Module):
    """Fit an SVM on a support set and score a query set, differentiably.

    With ``gamma`` it is an RBF `bfsvm`. Without, it is a linear B-FSVM on plain rows, and
    `convex_usvm` at confidence ``alpha`` on uncertain ones. C and gamma are trained through
    their logarithms, so they stay positive.

    Examples
    --------
    >>> head = jusvm.nn.SVMHead()
    >>> head(jnp.eye(3), jnp.eye(3), jnp.array([[0.1, 0.9, 0.0]])).argmax().item()
    1
    """

    log_C: Float[Array, ""]
    log_gamma: Float[Array, "*d"] | None
    alpha: float = eqx.field(static=True)
    smoothing: float = eqx.field(static=True)

    def __init__(
        self,
        *,
        C: ArrayLike = 1.0,
        gamma: ArrayLike | None = None,
        alpha: float = 0.9,
        smoothing: float = 0.1,
    ) -> None:
        C = as_positive_scalar(C, "C")
        self.log_C = jnp.log(C)
        self.log_gamma = None if gamma is None else jnp.log(RBF(gamma).gamma)
        self.alpha, self.smoothing = alpha, smoothing

    def __call__(
        self,
        support: UncertainVariable | ArrayLike,
        membership: ArrayLike,
        query: UncertainVariable | ArrayLike,
        weight: ArrayLike | None = None,
        *,
        throw: bool = True,
    ) -> Float[Array, "m *k"]:
        """Return the query's scores.

        ``membership`` is each support row's degree in the positive class. With shape (n, k), such
        as one-hot labels, each class is fitted against the rest and the scores are (m, k).
        With ``throw=False`` a failed solve gives NaN gradients instead of raising, and the call can
        be exported.
        """
        membership = as_floats(membership, "membership")
        scores = functools.partial(self._scores, support, query, weight, throw)
        return jax.vmap(scores, 1, 1)(membership) if membership.ndim == 2 else scores(membership)

    def _scores(
        self,
        support: ArrayLike,
        query: ArrayLike,
        weight: ArrayLike | None,
        throw: bool,
        membership: AnyArray,
    ) -> jax.Array:
        options: dict[str, Any] = {
            "C": jnp.exp(self.log_C),
            "smoothing": self.smoothing,
            "throw": throw,
        }
        fit: Fit
        if self.log_gamma is None:
            fit, options["alpha"] = convex_usvm, self.alpha
        else:
            fit, options["kernel"] = bfsvm, RBF(jnp.exp(self.log_gamma))
        problem = ClassPair(None, jnp.ones_like(membership), weight, membership)
        return fit_pair(fit, support, problem, options).model.decision(query)


class MarginLoss(eqx.Module):
    """A trainable hyperplane with the USVM and B-FSVM losses, for minibatches.

    The loss is  ‖w‖²/(2·C·rows) + the mean slack:  the objective of `convex_usvm` divided by
    C·rows, where ``rows`` is the size of the whole training set.

    Examples
    --------
    >>> layer = jusvm.nn.MarginLoss(1, rows=2)
    >>> print(layer(jusvm.Linear([[0.0], [2.0]], [[1.0], [3.0]]), jnp.array([-1, 1])))
    1.0
    """

    model: Hyperplane
    penalty: float = eqx.field(static=True)
    alpha: float = eqx.field(static=True)

    def __init__(self, features: int, *, rows: int, C: float = 1.0, alpha: float = 0.95) -> None:
        cost, level = as_scalar(C, "C"), as_scalar(alpha, "alpha")
        check_conditions([expect_positive(cost, "C"), expect_confidence(level)])
        self.model = Hyperplane(jnp.zeros(features), jnp.zeros(()))
        self.penalty, self.alpha = 1 / (C * check_count(rows, "rows")), alpha

    def __call__(
        self,
        x: UncertainVariable | ArrayLike,
        y: ArrayLike,
        membership: ArrayLike | None = None,
        weight: ArrayLike | None = None,
    ) -> Float[Array, ""]:
        """Return the loss of a batch. A ``membership`` in the label ``y`` makes it bilateral."""
        score = self.model.score(x)
        n = len(score)
        y, weight = as_row_values(y, "y", n), as_row_weights(weight, n)
        label_membership = (
            jnp.ones(n) if membership is None else as_row_values(membership, "membership", n)
        )
        rules = [
            expect_binary_labels(y),
            expect_membership(label_membership),
            expect_non_negative(weight, "weight"),
        ]
        valid = check_conditions(rules)
        y, label_membership, weight, alpha = cast_floats(
            (y, label_membership, weight, self.alpha), score.dtype
        )

        def slack(side: jax.Array) -> jax.Array:
            return jnp.maximum(1 - side * score.inverse(get_constraint_level(side, alpha)), 0)

        mean_slack = compute_weighted_mean(
            label_membership * slack(y) + (1 - label_membership) * slack(-y), weight
        )
        loss = self.penalty * (self.model.w**2).sum() / 2 + mean_slack
        return loss * jnp.where(valid, 1, jnp.nan).astype(loss.dtype)
