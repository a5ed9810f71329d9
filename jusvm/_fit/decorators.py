"""The choice of devices and of precision, which precedes every public fit."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.compilation_cache import enable_compilation_cache
from .._core.precision import (
    call_in_float64,
    can_retry_in_float64,
    cast_to_float64,
    preserve_large_offsets,
)
from .._core.sharding import follow_input_devices
from .._core.solution import Solution, SolveError, Status
from .._variables.piecewise import as_variable


def public_fit[**Parameters, Result: Solution](
    fit: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Run on the inputs' devices, and in float64 where float32 cannot resolve the problem."""
    decorated = preserve_large_offsets(_retry_in_float64(follow_input_devices(fit)))

    @functools.wraps(fit)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        enable_compilation_cache()
        return decorated(*args, **kwargs)

    return run


def _retry_in_float64[Fit: Callable[..., Solution]](fit: Fit) -> Fit:
    @functools.wraps(fit)
    def run(x: Any, *args: Any, **kwargs: Any) -> Solution:
        if kwargs.get("max_steps") is not None or not can_retry_in_float64(x):
            return fit(x, *args, **kwargs)
        try:
            solution = fit(x, *args, **kwargs)
            if not is_retryable(solution.status, x):
                return solution
        except SolveError as error:
            if not is_retryable(error.status, x):
                raise
        return call_in_float64(lambda: fit(cast_to_float64(as_variable(x)), *args, **kwargs))

    return run  # type: ignore[return-value]


def is_retryable(status: Any, x: Any) -> bool:
    """Whether any of these statuses may be due to float32's rounding."""
    has_stopped = bool(np.any(status == Status.max_steps_reached))
    return has_stopped and as_variable(x).dtype == np.float32
