"""The driver's handle on the MLflow worker process. It does not block while trials run."""

import json
import logging
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Self

from dgtune.store.records import TrialRecord
from dgtune.store.sweep import Sweep
from dgtune.tracking.address import get_tracking_address
from dgtune.tracking.worker import UP_TO_DATE_MESSAGE
from dgtune.utils import progress
from dgtune.utils.plugins import Plugin

_logger = logging.getLogger(__name__)


class Tracker:
    def __init__(self, sweep: Sweep, plugins: tuple[Plugin, ...], notify: Callable[[str], object]) -> None:
        self._sweep, self._notify = sweep, notify
        self._is_up_to_date = False
        self._input_lines: SimpleQueue[str | None] = SimpleQueue()
        # The location may contain credentials, so it goes through the pipe: other users can read a command line.
        settings = {"location": sweep.storage.location, "plugins": [plugin.path for plugin in plugins]}
        self._input_lines.put(json.dumps(settings))

    def __enter__(self) -> Self:
        address = get_tracking_address(self._sweep)
        if error := address.get_connection_error():
            self._notify(f"MLflow at {address} does not answer ({error}). The sweep continues without it.")
        # In its own session, the worker survives a signal to the driver's process group and can terminate the runs.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "dgtune.tracking.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="backslashreplace",
            start_new_session=True,
        )
        self._threads = [
            threading.Thread(target=target, daemon=True)
            for target in (self._write_input, self._read_output, self._log_errors)
        ]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._input_lines.put(None)
        with progress.start_task("Updating MLflow", 0):
            for thread in self._threads:
                thread.join()
        self._process.wait()
        if not self._is_up_to_date:
            self._notify(f"MLflow is not up to date. To synchronize it, run: dgtune sync {self._sweep.storage}")

    def on_change(self, record: TrialRecord) -> None:
        self._input_lines.put(self._sweep.manifest.get_trial_files(record.key).record)

    def _write_input(self) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            for line in iter(self._input_lines.get, None):
                print(line, file=pipe, flush=True)

    def _read_output(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            for line in pipe:
                self._is_up_to_date = line.rstrip() == UP_TO_DATE_MESSAGE
                if not self._is_up_to_date:
                    self._notify(line.rstrip())

    def _log_errors(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as pipe:
            for line in pipe:
                _logger.info("MLflow worker: %s", line.rstrip())
