"""Files under a directory or an object-store URI."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from dgtune.utils.errors import DgtuneError, InputError
from dgtune.utils.files import write_atomically
from dgtune.utils.redaction import redact

# Google Cloud Storage rejects more than one write a second to one object.
MIN_WRITE_INTERVAL_SECONDS = 1.0


class StorageError(DgtuneError):
    pass


class Storage:
    def __init__(self, location: str | Path) -> None:
        import pyarrow.fs

        self.location = str(location) if "://" in str(location) else str(Path(location).expanduser().absolute())
        try:
            self._files, root = (
                pyarrow.fs.FileSystem.from_uri(self.location)
                if "://" in self.location
                else (pyarrow.fs.LocalFileSystem(), self.location)
            )
        except (OSError, ValueError) as error:
            raise InputError(redact(f"Cannot open {self.location}: {error}")) from None
        self._root = root.rstrip("/")
        self.local_directory = Path(root) if isinstance(self._files, pyarrow.fs.LocalFileSystem) else None
        # By object name: the earliest monotonic time of its next write. Expired entries are dropped.
        self._next_write_times: dict[str, float] = {}
        self._rate_limit_lock = threading.Lock()

    def __str__(self) -> str:
        if self.local_directory is None:
            return redact(self.location)
        return str(
            self.local_directory.relative_to(Path.cwd())
            if self.local_directory.is_relative_to(Path.cwd())
            else self.local_directory
        )

    def __reduce__(self) -> tuple[type[Storage], tuple[str]]:
        return Storage, (self.location,)

    def describe(self, name: str) -> str:
        address, separator, options = str(self).partition("?") if self.local_directory is None else (str(self), "", "")
        return f"{address.rstrip('/')}/{name}{separator}{options}"

    def read(self, name: str) -> bytes | None:
        with self._translate_errors("read"), suppress(FileNotFoundError, NotADirectoryError):
            if self.local_directory is not None:
                return (self.local_directory / name).read_bytes()
            with self._files.open_input_file(f"{self._root}/{name}") as file:
                return file.read()
        return None

    def write(self, name: str, content: bytes | memoryview, durable: bool = True) -> None:
        """Replace the file atomically, after `get_write_delay`. With `durable`, it also survives a power failure."""
        with self._translate_errors("write"):
            if self.local_directory is None:
                self._write_object(name, content)
                return
            with write_atomically(self.local_directory / name, durable) as path:
                path.write_bytes(content)

    def get_write_delay(self, name: str) -> float:
        """The seconds until the rate limit of an object store allows a write to `name`. It is 0 for a directory."""
        return max(0.0, self._next_write_times.get(name, 0.0) - time.monotonic())

    def list_files(self, prefix: str = "", recursive: bool = True) -> list[str]:
        """The files under `prefix`. Without `recursive`, also its subdirectories."""
        import pyarrow.fs

        selector = pyarrow.fs.FileSelector(f"{self._root}/{prefix}".rstrip("/"), True, recursive)
        with self._translate_errors("list"):
            entries = self._files.get_file_info(selector)
        return sorted(entry.path[len(self._root) + 1 :] for entry in entries if entry.is_file or not recursive)

    def delete(self, name: str) -> None:
        with self._translate_errors("delete"), suppress(FileNotFoundError):
            self._files.delete_file(f"{self._root}/{name}")

    def map_files[T](self, action: Callable[[str], T], names: Iterable[str]) -> list[T]:
        """Apply `action` to each of `names`. On an object store, where latency dominates, the calls are concurrent."""
        if self.local_directory is not None:
            return [action(name) for name in names]
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(action, names))

    def _write_object(self, name: str, content: bytes | memoryview) -> None:
        time.sleep(self.get_write_delay(name))
        with self._files.open_output_stream(f"{self._root}/{name}", compression=None) as stream:
            stream.write(content)
        with self._rate_limit_lock:
            now = time.monotonic()
            times = {key: value for key, value in self._next_write_times.items() if value > now}
            self._next_write_times = times | {name: now + MIN_WRITE_INTERVAL_SECONDS}

    @contextmanager
    def _translate_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise StorageError(redact(f"Cannot {verb} in {self}: {cause}")) from None
