"""DataFrames as uncertain variables. This module needs the ``estimators`` extra."""

from ._core.extras import needs_extra

with needs_extra("estimators"):
    from ._frames.encoder import FrameEncoder, from_frame

__all__ = ["FrameEncoder", "from_frame"]
