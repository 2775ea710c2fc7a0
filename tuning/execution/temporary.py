"""Temporary directories that a later run deletes if their process was killed."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "dgtune-"
# The marker is created under the lock, so a directory with a marker and a free lock has no live owner.
_LOCK_FILE, _MARKER_FILE = "owner.lock", "owner.marker"
# Ray creates Unix sockets under the directory, and their paths are limited to about 100 bytes.
_MAX_ROOT_LENGTH = 20


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    root = Path(tempfile.gettempdir() if len(tempfile.gettempdir()) < _MAX_ROOT_LENGTH else "/tmp")
    delete_abandoned_directories(root)
    directory = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=root))
    try:
        with FileLock(directory / _LOCK_FILE):
            (directory / _MARKER_FILE).touch()
            yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def delete_abandoned_directories(root: Path) -> None:
    for marker in root.glob(f"{_PREFIX}*/{_MARKER_FILE}"):
        # A held lock raises TimeoutError, and another user's directory raises PermissionError.
        with suppress(OSError), FileLock(marker.with_name(_LOCK_FILE), timeout=0):
            shutil.rmtree(marker.parent, ignore_errors=True)
