"""What the fitted models share."""

import equinox as eqx

from .._core.arrays import AnyArray


class Model(eqx.Module):
    """A model that hashes by identity, as ``jax.jit(model.predict)`` requires of its arrays."""

    def __hash__(self) -> int:
        return id(self)


def is_decided(belief: AnyArray, level: AnyArray) -> AnyArray:
    """Whether the best class's belief avoids abstention. A ``level`` of ½ decides every row."""
    # The comparison is in the belief's dtype, since 0.9 in float32 is less than 0.9 in float64.
    return (belief >= level.astype(belief.dtype)) | (level == 0.5)
