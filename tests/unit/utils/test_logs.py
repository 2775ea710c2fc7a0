import logging

import pytest

from dgtune.store.storage import Storage
from dgtune.utils.logs import DRIVER_LOG, LogFile, capture_logs


def test_a_log_keeps_its_last_lines_across_runs(tmp_path):
    for numbers in range(500), range(500, 503):
        log = LogFile(Storage(tmp_path), "a.log", max_bytes=22)
        for number in numbers:
            log.append(f"{number}\n")
        log.flush()
    assert (tmp_path / "a.log").read_text().split() == ["498", "499", "500", "501", "502"]


def test_credentials_are_removed_even_if_written_in_parts_or_truncated(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2hunter2")
    for max_bytes in range(5, 60):
        log = LogFile(Storage(tmp_path), f"{max_bytes}.log", max_bytes)
        for text in "s3://key:", "hunter3@bucket ", "hunter2hunter2 end\n":
            log.append(text)
        log.flush()
        assert "ter" not in (tmp_path / f"{max_bytes}.log").read_text()
    assert (tmp_path / "59.log").read_text() == "s3://***@bucket *** end\n"


@pytest.mark.parametrize(("verbose", "message_count"), [(False, 1), (True, 3)])
def test_warnings_are_shown_and_the_rest_only_if_verbose(tmp_path, verbose, message_count):
    messages = []
    with pytest.raises(KeyError), capture_logs(Storage(tmp_path), messages.append, verbose) as notify:
        notify("100% full")
        logging.getLogger("dgtune.anything").info("detail")
        raise KeyError("cause")
    assert messages[0] == "100% full" and len(messages) == message_count
    assert all(text in (tmp_path / DRIVER_LOG).read_text() for text in ("100% full", "detail", "KeyError: 'cause'"))
