"""`save` and `load`."""

import dataclasses
import os
import tokenize
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .._models.kernel_model import KernelModel
from .._models.multiclass_model import MulticlassModel
from .._models.standardized_model import StandardizedModel
from .archive import read_archive, write_archive
from .codec import Deserializer, MissingCodeError, serialize
from .schema import FORMAT


def save(path: str | os.PathLike[str], model: Any) -> None:
    """Write a model, solution, sweep, layer or estimator. A failure leaves ``path`` as it was.

    A bare kernel model, standardised or not, is saved with its support vectors alone. A solution
    keeps every training row, as ``init=`` needs.
    """
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT, "model": serialize(_drop_unused_rows(model), arrays, "model")}
    write_archive(Path(path).resolve(), header, arrays)


def _drop_unused_rows(model: Any) -> Any:
    if isinstance(model, StandardizedModel):
        return dataclasses.replace(model, model=_drop_unused_rows(model.model))
    # The models of a batch differ in their support vectors.
    if isinstance(model, MulticlassModel) and np.ndim(model.pairs.b) == 1:
        return model.compact()
    return model.compact() if isinstance(model, KernelModel) and np.ndim(model.coef) == 1 else model


def load(path: str | os.PathLike[str], custom: Iterable[Any] = ()) -> Any:
    """Read what `save` wrote. Arrays come back as NumPy arrays of the saved dtypes.

    A file holds no code. If the model uses your own kernel, kind or function, pass those classes
    and functions in ``custom``; they are matched by name.
    """
    supplied = {item.__name__: item for item in custom}
    with open(path, "rb") as file:
        try:
            header, arrays = read_archive(file)
            if header["format"] <= FORMAT:
                return Deserializer(header["format"], arrays, supplied).deserialize(header["model"])
        except MissingCodeError as missing:
            raise ValueError(
                f"{path} uses {missing}, which is your own code. Pass it again: "
                f"jusvm.load(path, custom=[{missing}])"
            ) from None
        except (
            zipfile.BadZipFile,
            tokenize.TokenError,
            AttributeError,
            EOFError,
            LookupError,
            MemoryError,
            OSError,
            OverflowError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise ValueError(
                f"{path} is not a jusvm model, or is truncated or damaged ({error})"
            ) from error
    raise ValueError(
        f"{path} has format {header['format']}, which is newer than the format {FORMAT} that "
        "this jusvm reads. Upgrade jusvm."
    )
