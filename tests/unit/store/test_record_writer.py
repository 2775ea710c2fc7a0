import threading
from functools import partial

from dgtune.store import storage as storage_module
from dgtune.store.record_writer import RecordWriter
from dgtune.store.storage import Storage


def create_object_store(directory):
    """A storage that takes the object-store code path, over Arrow's local file system."""
    storage = Storage(directory)
    storage.local_directory = None
    return storage


def test_versions_that_arrive_during_a_write_are_coalesced_without_blocking(tmp_path, monkeypatch):
    monkeypatch.setattr(storage_module, "MIN_WRITE_INTERVAL_SECONDS", 0.05)
    storage, started, released, contents, confirmed = (
        create_object_store(tmp_path),
        threading.Event(),
        threading.Event(),
        [],
        [],
    )

    def write_blocking(name, content):
        started.set()
        assert released.wait(30)
        contents.append((content, storage.get_write_delay(name)))
        Storage.write(storage, name, content)

    storage.write, writer = write_blocking, RecordWriter(storage)
    for number in range(50):
        writer.write("record", b"%d" % number, partial(confirmed.append, number))
        assert started.wait(30)
    assert not confirmed
    released.set()
    writer.close()
    assert contents == [(b"0", 0), (b"49", 0)] and confirmed == list(range(50)) and writer.error is None


def test_only_a_recently_written_object_has_a_write_delay(tmp_path, monkeypatch):
    monkeypatch.setattr(storage_module, "MIN_WRITE_INTERVAL_SECONDS", 1000)
    for storage, is_limited in (create_object_store(tmp_path), True), (Storage(tmp_path), False):
        storage.write("record", b"")
        assert (storage.get_write_delay("record") > 0, storage.get_write_delay("other")) == (is_limited, 0)


def test_a_failed_write_sets_the_error_and_confirms_nothing(tmp_path):
    writer, confirmed = RecordWriter(create_object_store(tmp_path)), []
    writer.write("missing/record", b"", partial(confirmed.append, 0))
    writer.close()
    assert "Cannot write" in writer.error and not confirmed
