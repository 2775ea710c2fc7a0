"""Atomic file writes and checksums."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


@contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    The block may create a file or, with `durable=False`, a directory. With `durable=True` the file is synced to disk
    before the rename, so it survives a power failure.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield temporary_path
        if durable:
            with temporary_path.open("rb") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        if temporary_path.is_dir():
            shutil.rmtree(temporary_path)
        temporary_path.unlink(missing_ok=True)


def compute_checksum(content: bytes | memoryview) -> str:
    """The first 128 bits of the SHA-256 digest of `content`, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()[:32]
