"""A lease that allows one writer at a time on any storage, and expires when its owner dies.

Each writer creates its own file and then lists the others, so two writers may both fail but never both succeed.
"""

import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
import psutil

from dgtune.store.storage import Storage, StorageError
from dgtune.utils.errors import DgtuneError

HEARTBEAT_SECONDS = 3.0
LEASE_TIMEOUT_SECONDS = 20.0
_POLL_SECONDS = 0.5
# Arrow reads an object's size and its content in two requests, so a file that grows in between is read truncated.
# Heartbeats are padded to a constant size. Those of a format-1 driver are not.
_FILE_SIZE = 1024
_READ_ATTEMPTS = 3


class LeaseHeldError(DgtuneError):
    pass


class LeaseOwner(msgspec.Struct, rename={"start_time": "born", "heartbeat_time": "beat"}):
    host: str
    machine: str
    pid: int
    start_time: float
    heartbeat_time: float

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"

    @property
    def is_local(self) -> bool:
        return self.machine == _get_machine_id()

    @property
    def is_alive(self) -> bool:
        """For an owner on another machine, this assumes that the clocks agree."""
        if not self.is_local:
            return time.time() - self.heartbeat_time < LEASE_TIMEOUT_SECONDS
        try:
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.start_time) < 2 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


class Lease:
    def __init__(self, storage: Storage, role: str) -> None:
        self._storage, self._role = storage, role
        self._name = f"claims/{role}/{uuid.uuid4().hex}.json"
        self._released = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._send_heartbeats, daemon=True)
        # Set when another writer has deleted this lease as expired, after a long pause or a network partition.
        self.lost = False

    def __enter__(self) -> Self:
        self._write_heartbeat()
        self._heartbeat_thread.start()
        try:
            for name in _list_lease_files(self._storage, self._role):
                if name != self._name:
                    self._delete_if_expired(name)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heartbeat_thread.join()
        with suppress(StorageError):
            self._storage.delete(self._name)

    def _delete_if_expired(self, name: str) -> None:
        content, owner = _read_lease_file(self._storage, name)
        if content is None:
            return
        if owner.is_alive if owner and owner.is_local else self._wait_for_heartbeat(name, content):
            raise LeaseHeldError(
                f"{self._storage} is in use by {owner or 'another process'}. Stop it, or wait for it to end."
            )
        self._storage.delete(name)

    def _wait_for_heartbeat(self, name: str, content: bytes) -> bool:
        """Whether the file changes within the lease timeout. Timestamps are ignored, because clocks may disagree."""
        deadline = time.monotonic() + LEASE_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            if (current_content := self._storage.read(name)) != content:
                return current_content is not None
        return False

    def _write_heartbeat(self) -> None:
        start_time = psutil.Process().create_time()
        owner = LeaseOwner(socket.gethostname(), _get_machine_id(), os.getpid(), start_time, time.time())
        self._storage.write(self._name, msgspec.json.encode(owner).ljust(_FILE_SIZE), durable=False)

    def _send_heartbeats(self) -> None:
        while not self.lost and not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(StorageError):
                self.lost = self._storage.read(self._name) is None
                if not self.lost:
                    self._write_heartbeat()


def get_lease_owner(storage: Storage, role: str) -> LeaseOwner | None:
    owners = (_read_lease_file(storage, name)[1] for name in _list_lease_files(storage, role))
    return next((owner for owner in owners if owner and owner.is_alive), None)


def _list_lease_files(storage: Storage, role: str) -> list[str]:
    names = storage.list_files(f"claims/{role}", recursive=False)
    # A copy made on macOS adds hidden metadata files with the same suffix.
    return [name for name in names if name.endswith(".json") and not Path(name).name.startswith(".")]


def _read_lease_file(storage: Storage, name: str) -> tuple[bytes | None, LeaseOwner | None]:
    """The file's content, or None if it is missing, and its owner, or None if it cannot be decoded."""
    for _ in range(_READ_ATTEMPTS):
        if (content := storage.read(name)) is None:
            break
        with suppress(msgspec.DecodeError):
            return content, msgspec.json.decode(content, type=LeaseOwner)
    return content, None


def _get_machine_id() -> str:
    """Equal only within one PID namespace. Containers may share a host name."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {uuid.getnode()} {namespace.readlink() if namespace.exists() else ''}"
