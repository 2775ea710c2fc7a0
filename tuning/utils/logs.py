"""Size-limited log files under a sweep's `logs/`, on any storage. Credentials are removed before each write."""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Protocol

from dgtune.utils.errors import DgtuneError
from dgtune.utils.redaction import redact

DRIVER_LOG = "logs/driver.log"
MAX_DRIVER_LOG_BYTES = 2**20
_FLUSH_DELAY_SECONDS = 2.0
_SECRET_VARIABLE = re.compile(r"TOKEN|SECRET|PASSWORD|(ACCESS|API|ACCOUNT)_KEY")
# Shorter values, such as "true" in TOKENIZERS_PARALLELISM, would also match ordinary text.
_MIN_SECRET_LENGTH = 8


class FileStorage(Protocol):
    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes, durable: bool) -> None: ...


class LogFile:
    """Keeps the last `max_bytes` of the file `name`, across runs. `append` never waits for the storage."""

    def __init__(self, storage: FileStorage, name: str, max_bytes: int) -> None:
        self._storage, self._name, self._max_bytes = storage, name, max_bytes
        self._pending = bytearray()
        self._stored: bytes | None = None
        self._timer: threading.Timer | None = None
        self._append_lock, self._flush_lock = threading.RLock(), threading.Lock()

    def append(self, text: str) -> None:
        with self._append_lock:
            self._pending += text.encode(errors="backslashreplace")
            if len(self._pending) > 2 * self._max_bytes:
                self._pending = bytearray(get_last_lines(bytes(self._pending), self._max_bytes))
            if self._timer is None:
                self._timer = threading.Timer(_FLUSH_DELAY_SECONDS, self.flush)
                self._timer.daemon = True
                self._timer.start()

    def flush(self) -> None:
        """Storage errors are ignored, so that a log cannot stop a sweep."""
        with self._flush_lock, suppress(DgtuneError):
            with self._append_lock:
                if self._timer is not None:
                    self._timer.cancel()
                pending, self._pending, self._timer = bytes(self._pending), bytearray(), None
            if pending:
                if self._stored is None:
                    self._stored = self._storage.read(self._name) or b""
                self._stored = get_last_lines(self._stored + pending, self._max_bytes)
                content = remove_credentials(self._stored.decode(errors="replace")).encode()
                self._storage.write(self._name, content, durable=False)


def get_last_lines(content: bytes, max_bytes: int) -> bytes:
    """Truncate at whitespace, because the remainder of a URI would no longer be recognized as a credential."""
    if len(content) <= max_bytes:
        return content
    tail = content[-max_bytes:]
    boundary = re.search(rb"\n(?!\Z)", tail) or re.search(rb"\s", tail)
    return tail[boundary.end() :] if boundary else b""


def remove_credentials(text: str) -> str:
    """Remove the credentials in URIs, and the values of environment variables such as AWS_SECRET_ACCESS_KEY."""
    for name, value in list(os.environ.items()):
        if len(value) >= _MIN_SECRET_LENGTH and _SECRET_VARIABLE.search(name):
            text = text.replace(value, "***")
    return redact(text)


class _SweepHandler(logging.Handler):
    def __init__(self, file: LogFile, show_message: Callable[[str], object], verbose: bool) -> None:
        super().__init__()
        self._file, self._show_message, self._verbose = file, show_message, verbose
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        line = self.format(record)
        if record.levelno >= logging.INFO:
            self._file.append(f"{line}\n")
        if record.levelno >= logging.WARNING:
            self._show_message(remove_credentials(record.getMessage()))
        elif self._verbose:
            self._show_message(remove_credentials(line))

    def close(self) -> None:
        self._file.flush()
        super().close()


@contextmanager
def capture_logs(
    storage: FileStorage, show_message: Callable[[str], object], verbose: bool
) -> Iterator[Callable[[str], None]]:
    """Route the `dgtune` loggers for the duration of the block, and yield a function that logs a warning.

    INFO and above go to `DRIVER_LOG`, as does an exception that leaves the block. WARNING and above also go to
    `show_message`; with `verbose`, all levels do.
    """
    logger = logging.getLogger("dgtune")
    level, propagate = logger.level, logger.propagate
    with closing(_SweepHandler(LogFile(storage, DRIVER_LOG, MAX_DRIVER_LOG_BYTES), show_message, verbose)) as handler:
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG if verbose else logging.INFO)
        logger.propagate = False
        try:
            yield logger.warning
        except BaseException:
            logger.info("The run ended with an exception.", exc_info=True)
            raise
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
            logger.propagate = propagate
