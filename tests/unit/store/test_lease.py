import json
import subprocess
import sys
import time

import pytest

from dgtune.store import lease
from dgtune.store.lease import Lease, LeaseHeldError, get_lease_owner
from dgtune.store.storage import Storage

REMOTE_FILE = "claims/driver/remote.json"


class RemoteOwnerStorage(Storage):
    """A format-1 driver on another machine rewrites its lease before each read, of which `lengths` are returned."""

    def __init__(self, location, clock_offset=0, lengths=()):
        super().__init__(location)
        self.clock_offset, self.lengths = clock_offset, iter(lengths)
        self.read(REMOTE_FILE)

    def read(self, name):
        if name != REMOTE_FILE:
            return super().read(name)
        owner = {"beat": time.time() + self.clock_offset, "host": "remote", "machine": "remote", "pid": 1, "born": 0}
        self.write(name, json.dumps(owner).encode(), durable=False)
        return super().read(name)[: next(self.lengths, None)]


@pytest.fixture(autouse=True)
def short_timeout(monkeypatch):
    monkeypatch.setattr(lease, "LEASE_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(lease, "_POLL_SECONDS", 0.01)


def test_a_live_process_holds_the_lease_and_a_killed_one_does_not(tmp_path):
    script = f"""
from dgtune.store.lease import Lease, Storage
with Lease(Storage({str(tmp_path)!r}), "driver"):
    input("acquired\\n")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        with pytest.raises(LeaseHeldError, match=f"process {owner.pid}"), Lease(Storage(tmp_path), "driver"):
            pass
        owner.kill()
    with Lease(Storage(tmp_path), "driver"):
        (path,) = tmp_path.rglob("*.json")
        assert set(json.loads(path.read_text())) == {"host", "machine", "pid", "born", "beat"}
    assert not path.exists()


def test_a_remote_lease_lasts_while_it_changes_regardless_of_its_clock(tmp_path):
    with pytest.raises(LeaseHeldError, match="on remote"), Lease(RemoteOwnerStorage(tmp_path, -3600), "driver"):
        pass
    with Lease(Storage(tmp_path), "driver"):
        assert not (tmp_path / REMOTE_FILE).exists()


@pytest.mark.parametrize("lengths", [[-1] * 2, [None, None, -1], [-1] * 100])
def test_a_truncated_read_neither_ignores_nor_deletes_a_live_lease(tmp_path, lengths):
    with pytest.raises(LeaseHeldError), Lease(RemoteOwnerStorage(tmp_path, lengths=lengths), "driver"):
        pass
    assert (tmp_path / REMOTE_FILE).exists()
    assert get_lease_owner(RemoteOwnerStorage(tmp_path, lengths=[-1] * 2), "driver").host == "remote"


def test_a_damaged_lease_file_expires(tmp_path):
    Storage(tmp_path).write(REMOTE_FILE, b"")
    with Lease(Storage(tmp_path), "driver"):
        assert not (tmp_path / REMOTE_FILE).exists()
