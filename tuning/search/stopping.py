"""Stopping a sweep early, in a state that the same command resumes from."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dgtune.store.lease import Lease


class StopController:
    """Requests a stop on a signal, on losing `lease`, or `time_budget` seconds after the monotonic `start_time`."""

    def __init__(self, lease: Lease, time_budget: float | None, start_time: float) -> None:
        self._lease = lease
        self._deadline = None if time_budget is None else start_time + time_budget
        self._reason: str | None = None

    def request_stop(self, reason: str) -> None:
        self._reason = self._reason or reason

    @property
    def reason(self) -> str | None:
        if self._lease.lost:
            self.request_stop("Another driver has taken over the lease on this sweep")
        if self._deadline is not None and time.monotonic() >= self._deadline:
            self.request_stop("The time budget is spent")
        return self._reason

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """The first SIGINT or SIGTERM requests a stop. A second one goes to the previous handler."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous_handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

        def restore_handlers() -> None:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

        def handle_signal(number: int, frame: object) -> None:
            self.request_stop(f"Interrupted by {signal.Signals(number).name}")
            restore_handlers()

        for number in previous_handlers:
            signal.signal(number, handle_signal)
        try:
            yield
        finally:
            restore_handlers()
