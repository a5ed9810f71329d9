"""Trace every fit and prediction while checking the shapes in the jaxtyping annotations.

The import hook wraps every function of jusvm, so this runs in a process of its own.
"""

import functools
import inspect
import typing

import jax
import jax.numpy as jnp
import jaxtyping
import numpy as np
import pytest


def matches_annotation(value, annotation):
    """Check shapes and dtypes alone, of NumPy and JAX arrays alike. mypy checks the other types."""
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is tuple and ... not in arguments:
        return all(map(matches_annotation, value, arguments))
    if typing.get_origin(annotation) is typing.Union:
        return value is None or all(matches_annotation(value, option) for option in arguments)
    if isinstance(annotation, type) and issubclass(annotation, jaxtyping.AbstractArray):
        return isinstance(value, annotation.dtype[typing.Any, annotation.dim_str])
    return True


def check_shapes(function):
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args, **kwargs):
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            assert matches_annotation(value, signature.parameters[name].annotation), name
        result = function(*args, **kwargs)
        assert matches_annotation(result, signature.return_annotation)
        return result

    return call


def trace_with_shape_checks():
    with jaxtyping.install_import_hook("jusvm", "tests.shape_checks.check_shapes"):
        import jusvm

    with pytest.raises(jaxtyping.TypeCheckError):
        jusvm.FuzzySolution(
            None, np.ones(()), None, 0, np.int32(0), (np.ones(2),) * 2, np.ones(3), np.ones(())
        )
    x, y = jnp.sin(jnp.arange(90.0)).reshape(30, 3), jnp.resize(jnp.array([-1.0, 1.0]), 30)
    membership, one_hot = (y + 1.5) / 3, np.eye(5)[np.arange(30) % 5]

    def make_intervals(x):
        return jusvm.Linear(x - 0.1, x + 0.1)

    def compute_loss(fit, x):
        model, query = fit(x).model, make_intervals(x[:7])
        return sum(method(query).sum() for method in (model.decision, model.belief, model.predict))

    for fit in [
        lambda x: jusvm.bfsvm(x, membership),
        lambda x: jusvm.fsvm(x, y, membership, kernel=jusvm.kernels.Linear()),
        lambda x: jusvm.convex_usvm(make_intervals(x), y, membership=membership, smoothing=0.1),
        lambda x: jusvm.kernel_usvm(make_intervals(x), y, centres=8),
        lambda x: jusvm.soft_margin_usvm(make_intervals(x), y),
        lambda x: jusvm.hard_margin_usvm(make_intervals(x), y),
        lambda x: jusvm.multiclass(jusvm.bfsvm)(x, one_hot),
    ]:
        jax.jit(jax.grad(functools.partial(compute_loss, fit))).lower(x)
    for rule in ("linear", "bridge", "logistic", "probit"):
        jax.eval_shape(getattr(jusvm.membership, rule), x[:, 0])
    jax.eval_shape(jusvm.membership.class_centre, x, y)
    jax.eval_shape(lambda x: jusvm.nn.SVMHead()(x, one_hot, x[:7]), x)
    jax.eval_shape(lambda x: jusvm.nn.MarginLoss(3, rows=30)(x, y), x)
