"""The per-machine cache. Concurrent processes build each entry once, and a corrupt entry is rebuilt."""

import logging
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from filelock import FileLock

from dgtune.utils.errors import DgtuneError
from dgtune.utils.files import PARTIAL_SUFFIX, write_atomically

# Above this size, an entry's checksum is verified only if its size or modification time has changed.
ALWAYS_VERIFIED_BYTES = 256 * 2**20
# Each entry is a directory with these files.
_CONTENT_FILE, _CHECKSUM_FILE, _LOCK_FILE = "content", "checksum", "lock"

_logger = logging.getLogger(__name__)


def get_cache_directory() -> Path:
    if directory := os.environ.get("DGTUNE_CACHE"):
        return Path(directory)
    import platformdirs

    return platformdirs.user_cache_path("dgtune", appauthor=False)


def get_cached_file(key: str, write_content: Callable[[Path], object]) -> Path:
    """Return the path of entry `key`. If it is missing or corrupt, `write_content` is called to create it."""
    path = _get_entries_directory() / key / _CONTENT_FILE
    if _is_valid(path):
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(_LOCK_FILE)):
        if not _is_valid(path):
            if path.exists():
                _logger.warning("The cache entry %s is corrupt. Rebuilding it.", path.parent)
            # A killed writer leaves its temporary file.
            for stale_path in [path, *path.parent.glob(f".*{PARTIAL_SUFFIX}")]:
                stale_path.unlink(missing_ok=True)
            with write_atomically(path) as temporary_path:
                write_content(temporary_path)
                with write_atomically(path.with_name(_CHECKSUM_FILE)) as checksum_path:
                    checksum_path.write_bytes(_get_file_version(temporary_path) + _compute_crc(temporary_path))
    return path


def get_cached_array(key: str, row_count: int, generate_blocks: Callable[[], Iterable[np.ndarray]]) -> np.ndarray:
    """Return a memory-mapped array of `row_count` rows. It is written block by block, so it need not fit in memory."""

    def write_array(path: Path) -> None:
        with path.open("wb") as file:
            for block in generate_blocks():
                if file.tell() == 0:
                    _require_disk_space(path.parent, row_count * block[0].nbytes)
                    header = {
                        "descr": np.lib.format.dtype_to_descr(block.dtype),
                        "fortran_order": False,
                        "shape": (row_count, *block.shape[1:]),
                    }
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(block.tobytes())

    return _map_array(get_cached_file(key, write_array))


def find_cached_arrays(key_pattern: str) -> Iterator[np.ndarray]:
    """Yield the valid arrays whose keys match the glob `key_pattern`, without building any."""
    return map(_map_array, filter(_is_valid, sorted(_get_entries_directory().glob(f"{key_pattern}/{_CONTENT_FILE}"))))


def _get_entries_directory() -> Path:
    return get_cache_directory() / "prepared" / "v2"


def _map_array(path: Path) -> np.ndarray:
    # Copy-on-write: PyTorch requires writable memory, and unmodified pages are shared between trials.
    return np.load(path, mmap_mode="c")


def _is_valid(path: Path) -> bool:
    try:
        stored = path.with_name(_CHECKSUM_FILE).read_bytes()
        if path.stat().st_size > ALWAYS_VERIFIED_BYTES and stored.startswith(_get_file_version(path)):
            return True
        return stored.endswith(_compute_crc(path))
    except FileNotFoundError:
        return False


def _get_file_version(path: Path) -> bytes:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}\n".encode()


def _compute_crc(path: Path) -> bytes:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            checksum = zlib.crc32(chunk, checksum)
        return f"{file.tell():020} {checksum:08x}\n".encode()


def _require_disk_space(directory: Path, required_bytes: int) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise DgtuneError(
            f"Preparing the data requires {required_bytes / 1e9:.1f} GB in {directory}, which has "
            f"{free_bytes / 1e9:.1f} GB free. Set DGTUNE_CACHE to a directory on a larger disk."
        )
