"""The process that synchronizes a running sweep to MLflow.

It reads a JSON line of settings from standard input, then the file names of changed records. At end of input, which
also follows a killed driver, it terminates the open runs and exits. It prints a line when MLflow fails or recovers.
"""

import gc
import json
import logging
import os
import sys
import threading
import time
from contextlib import ExitStack, suppress
from queue import SimpleQueue

from dgtune.store.keys import TrialKey
from dgtune.store.lease import Lease, LeaseHeldError
from dgtune.store.records import TrialRecord
from dgtune.store.serialization import read_manifest, read_record
from dgtune.store.sweep import open_sweep
from dgtune.tracking.address import TrackingError, get_tracking_address
from dgtune.tracking.sync import LEASE_ROLE, create_synchronizer
from dgtune.tracking.synchronizer import MlflowSynchronizer
from dgtune.utils.errors import DgtuneError
from dgtune.utils.plugins import load_plugins

UP_TO_DATE_MESSAGE = "MLflow is up to date."
_BATCH_INTERVAL_SECONDS = 1.0
# A running trial is logged at most this often, so a short one is logged once, when it ends.
_RUNNING_TRIAL_INTERVAL_SECONDS = 15.0
_RETRY_INTERVAL_SECONDS = 5.0
_LEASE_TIMEOUT_SECONDS = 30.0
# Ray's workers have this niceness too. With a lower one, the worker's imports would delay the first trials.
_NICENESS = 15
_GC_THRESHOLD = 100_000
_logger = logging.getLogger(__name__)


class SyncWorker:
    def __init__(self, location: str) -> None:
        self._sweep = open_sweep(location)
        self._address = get_tracking_address(self._sweep)
        self._synchronizer: MlflowSynchronizer | None = None
        self._changed_files: SimpleQueue[str] = SimpleQueue()
        self._input_closed = threading.Event()
        self._is_healthy = True
        # The changed trials that are not logged yet, with the monotonic time of their first change.
        self._pending_times: dict[TrialKey, float] = {}

    def run_until_input_closes(self) -> bool:
        """Return whether the final synchronization succeeded."""
        threading.Thread(target=self._read_input, daemon=True).start()
        with ExitStack() as stack:
            self._acquire_lease(stack)
            while not self._input_closed.is_set():
                self._try_sync(is_live=True)
                self._input_closed.wait(_BATCH_INTERVAL_SECONDS if self._is_healthy else _RETRY_INTERVAL_SECONDS)
            self._try_sync(is_live=False)
        return self._is_healthy

    def _read_input(self) -> None:
        for line in sys.stdin:
            self._changed_files.put(line.rstrip("\n"))
        self._input_closed.set()

    def _acquire_lease(self, stack: ExitStack) -> None:
        """The worker of a killed driver may still hold the lease."""
        deadline = None
        while True:
            try:
                stack.enter_context(Lease(self._sweep.storage, LEASE_ROLE))
                return
            except LeaseHeldError:
                if self._input_closed.is_set():
                    deadline = deadline or time.monotonic() + _LEASE_TIMEOUT_SECONDS
                    if time.monotonic() > deadline:
                        raise
                time.sleep(1)

    def _try_sync(self, is_live: bool) -> None:
        file_names = {self._changed_files.get() for _ in range(self._changed_files.qsize())}
        try:
            self._sync(sorted(file_names), is_live)
        except Exception as error:  # No tracking error may end the sweep.
            self._synchronizer = None
            for file_name in file_names:
                self._changed_files.put(file_name)
            if self._is_healthy:
                _logger.exception("Synchronization to MLflow at %s failed", self._address)
                is_translated = isinstance(error, TrackingError)
                _notify_driver(error if is_translated else TrackingError.from_cause(self._address, error))
            self._is_healthy = False
        else:
            if not self._is_healthy:
                _notify_driver(f"MLflow at {self._address} has caught up.")
            self._is_healthy = True

    def _sync(self, file_names: list[str], is_live: bool) -> None:
        storage = self._sweep.storage
        if not is_live:
            # A killed driver may have written records that it did not announce.
            self._sweep = open_sweep(storage.location)
        elif file_names:
            # The driver rewrites the manifest when it eliminates a backbone.
            manifest = self._sweep.manifest = read_manifest(storage) or self._sweep.manifest
            records = list(
                filter(None, storage.map_files(lambda name: read_record(storage, manifest, name), file_names))
            )
            for record in records:
                self._sweep.put_record(record)
                self._pending_times.setdefault(record.key, time.monotonic())
        needs_full_update = self._synchronizer is None or not is_live
        if self._synchronizer is None:
            self._synchronizer = create_synchronizer(self._sweep, self._address, _notify_driver)
        self._synchronizer.sweep = self._sweep
        if needs_full_update:
            self._synchronizer.update_all(is_live)
        elif records := self._pop_due_records():
            self._synchronizer.update_trials(records)
        if not is_live:
            self._synchronizer.attach_report()

    def _pop_due_records(self) -> list[TrialRecord]:
        records, cutoff_time = [], time.monotonic() - _RUNNING_TRIAL_INTERVAL_SECONDS
        for key, change_time in list(self._pending_times.items()):
            record = self._sweep.get_record(key)
            if record is not None and (record.end is not None or change_time < cutoff_time):
                del self._pending_times[key]
                records.append(record)
        return records


def _notify_driver(message: object) -> None:
    with suppress(BrokenPipeError):
        print(message, flush=True)


def main() -> None:
    # `ray job stop` kills all of the driver's descendants within three seconds. An orphaned process is not one of them.
    if os.fork():
        return
    os.nice(_NICENESS)
    # The driver copies standard error to its log.
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(name)s: %(message)s")
    # MLflow creates several ORM objects for each point, which would trigger frequent garbage collections.
    gc.set_threshold(_GC_THRESHOLD)
    # A failed batch is repeated anyway, and long retries of the last one would delay the driver's exit.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    settings = json.loads(sys.stdin.readline())
    try:
        load_plugins(settings["plugins"])
        if SyncWorker(settings["location"]).run_until_input_closes():
            _notify_driver(UP_TO_DATE_MESSAGE)
    except DgtuneError as error:
        _notify_driver(f"MLflow is not being updated: {error}")


if __name__ == "__main__":
    main()
    # All writes are complete, and finalizing MLflow's modules would delay the driver by another second.
    os._exit(0)
