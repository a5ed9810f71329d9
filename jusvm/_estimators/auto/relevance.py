"""A gamma for each column, by gradient descent on a Gaussian process's marginal likelihood.

The process regresses the memberships under the SVM's kernel. Unlike a validation loss, its
likelihood charges for complexity, so many gammas can be tuned on few rows.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from ..._core.arrays import AnyArray, matmul
from ..._core.padding import get_padded_row_count, make_padded_index
from ...kernels import RBF, Laplacian

# Each step sees one random batch, so the cost does not depend on the rows.
_BATCH_SIZE, _STEP_COUNT = 256, 48
_MIN_NOISE = 1e-2


class _LogParameters(NamedTuple):
    relevance: jax.Array
    gamma: jax.Array
    amplitude: jax.Array
    noise: jax.Array


def tune_gammas(
    kernel: RBF | Laplacian, x: Float[np.ndarray, "n d"], membership: np.ndarray, weight: np.ndarray
) -> Float[np.ndarray, "d"]:
    """Return a gamma for each column, starting from ``kernel``'s. Rows of weight 0 are ignored."""
    rows, rng = np.flatnonzero(weight), np.random.default_rng(0)
    size = min(_BATCH_SIZE, get_padded_row_count(len(rows)))
    padding = make_padded_index(min(size, len(rows)), size)
    batches = np.array(
        [rng.choice(rows, padding[-1] + 1, replace=False)[padding] for _ in range(_STEP_COUNT)]
    )
    targets = membership - np.average(membership, 0, weight)
    targets /= np.sqrt(np.average((targets**2).sum(1), 0, weight)) + 1e-12
    # Padding has so much noise that it tells the process nothing.
    precision = (
        weight[batches] / weight[rows].mean() * np.where(np.arange(size) < len(rows), 1, 1e-6)
    )
    prior_weight = np.array(min(1, size / len(rows)), np.float32)
    data = (x[batches], targets[batches], precision)
    return np.asarray(_minimize_loss(kernel, [v.astype(np.float32) for v in data], prior_weight))


@eqx.filter_jit
def _minimize_loss(kernel: Any, batches: list[jax.Array], prior_weight: AnyArray) -> jax.Array:
    optimizer = optax.adam(optax.linear_schedule(0.25, 0.03, _STEP_COUNT), b1=0.8, b2=0.99)

    def get_kernel(parameters: _LogParameters) -> Any:
        gamma = kernel.gamma * jnp.exp(parameters.gamma + parameters.relevance)
        return eqx.tree_at(lambda k: k.gamma, kernel, gamma)

    def compute_loss(parameters: _LogParameters, batch: list[jax.Array]) -> jax.Array:
        x, targets, precision = batch
        noise = (jnp.exp(parameters.noise) + _MIN_NOISE) / precision
        covariance = jnp.exp(parameters.amplitude) * get_kernel(parameters)(x, x) + jnp.diag(noise)
        # The likelihood's gradient in the covariance has a closed form, which is much cheaper than
        # differentiating the factorisation. The centred memberships have k − 1 free columns.
        factor = jax.scipy.linalg.cho_factor(jax.lax.stop_gradient(covariance))
        inverse = jax.scipy.linalg.cho_solve(factor, jnp.eye(len(x), dtype=x.dtype))
        coef = matmul(inverse, targets)
        sensitivity = (targets.shape[1] - 1) * (inverse - matmul(coef, coef.T))
        return (
            (sensitivity * covariance).sum() + prior_weight * (parameters.relevance**2).sum()
        ) / 2

    def take_step(carry: tuple[Any, Any], batch: list[jax.Array]) -> tuple[tuple[Any, Any], None]:
        parameters, state = carry
        gradient = jax.tree.map(jnp.nan_to_num, jax.grad(compute_loss)(parameters, batch))
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(parameters, updates), state), None

    zero = jnp.zeros((), jnp.float32)
    start = _LogParameters(jnp.zeros(batches[0].shape[-1], jnp.float32), zero, zero, zero - 1)
    parameters, _ = jax.lax.scan(take_step, (start, optimizer.init(start)), batches)[0]
    return get_kernel(parameters).gamma
