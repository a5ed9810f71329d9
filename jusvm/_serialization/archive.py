"""An uncompressed zip of NumPy arrays and one JSON header, written atomically and read whole."""

import json
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

MAX_DEPTH = 200
_HEADER_NAME = "jusvm"


def write_archive(path: Path, header: Any, arrays: dict[str, Any]) -> None:
    """Replace ``path`` only once the whole archive is on disk."""
    _check_depth(header)
    encoded = np.frombuffer(json.dumps(header).encode(), np.uint8)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.jusvm")
    try:
        with temporary_path.open("xb") as file:
            if path.is_file():
                temporary_path.chmod(path.stat().st_mode)
            np.savez(file, allow_pickle=False, **{_HEADER_NAME: encoded}, **arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def read_archive(file: BinaryIO) -> tuple[Any, dict[str, np.ndarray]]:
    """Return the header and the arrays, in no more memory than a multiple of the file's size."""
    file_size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("a member is compressed, and jusvm.save never compresses")
        if (total := sum(member.file_size for member in members)) > file_size:
            raise ValueError(f"its members claim {total:,} bytes of a file of {file_size:,}")
        # NumPy stops where an array's own header says, which can be before zipfile checks the CRC.
        if name := archive.testzip():
            raise ValueError(f"the checksum of {name} does not match")
    arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
    header = json.loads(arrays.pop(_HEADER_NAME).tobytes())
    _check_depth(header)
    return header, arrays


def _check_depth(header: Any) -> None:
    nodes = [header]
    for _ in range(MAX_DEPTH):
        containers = (n.values() if isinstance(n, dict) else n for n in nodes)
        nodes = [n for items in containers for n in items if isinstance(n, dict | list | tuple)]
        if not nodes:
            return
    raise ValueError(f"the model is nested more than {MAX_DEPTH} levels deep")
