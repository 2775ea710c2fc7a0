"""Writing trial records on behalf of the controller."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from dgtune.store.storage import Storage, StorageError

_THREAD_COUNT = 64

Callback = Callable[[], object]


class RecordWriter:
    """Writes to a directory synchronously, and to an object store on threads.

    Versions of one object that arrive within the store's minimum write interval are coalesced into the latest one.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        # The first write error. The sweep stops when this is set.
        self.error: str | None = None
        self._pool = ThreadPoolExecutor(_THREAD_COUNT)
        self._state_lock, self._callback_lock = threading.Lock(), threading.Lock()
        self._pending: dict[str, tuple[bytes, list[Callback]]] = {}
        # Each of these names has exactly one task in the pool, so its versions are written in order.
        self._active_names: set[str] = set()

    def write(self, name: str, content: bytes, on_written: Callback) -> None:
        """Replace the file `name`, and call `on_written` once `content`, or a later version, is durable."""
        if self._storage.local_directory is not None:
            self._write_now(name, content, [on_written])
            return
        with self._state_lock:
            _, callbacks = self._pending.get(name, (b"", []))
            self._pending[name] = content, [*callbacks, on_written]
            if name not in self._active_names:
                self._active_names.add(name)
                self._pool.submit(self._write_pending, name)

    def close(self) -> None:
        """Wait for all writes."""
        self._pool.shutdown()

    def _write_pending(self, name: str) -> None:
        while True:
            with self._state_lock:
                if name not in self._pending:
                    self._active_names.remove(name)
                    return
            time.sleep(self._storage.get_write_delay(name))
            with self._state_lock:
                content, callbacks = self._pending.pop(name)
            try:
                self._write_now(name, content, callbacks)
            except Exception as error:
                # Nothing reads this task's future.
                self.error = self.error or f"{type(error).__name__} while writing {name}: {error}"

    def _write_now(self, name: str, content: bytes, callbacks: list[Callback]) -> None:
        try:
            self._storage.write(name, content)
        except StorageError as error:
            self.error = self.error or str(error)
            return
        with self._callback_lock:
            for callback in callbacks:
                callback()
