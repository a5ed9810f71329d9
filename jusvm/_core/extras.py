"""Imports of the optional libraries."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into a message that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This part of jusvm needs {error.name}, which is not installed. "
            f'In a checkout of jusvm, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
