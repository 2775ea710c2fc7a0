"""Detecting missing nodes and stalled trials. This module does not import Ray."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable

from dgtune.execution.environment import get_timeout_seconds
from dgtune.execution.node_checks import DeviceReport
from dgtune.execution.resources import NodeResources, ResourceRequest, describe_nodes
from dgtune.models.config import TrainingConfig
from dgtune.utils.text import format_duration

Notify = Callable[[str], object]

_NODE_TIMEOUT_SECONDS = 900
_STALL_TIMEOUT_SECONDS = 600
# A trial has stalled only after this multiple of the longest interval between checkpoints in its cell.
_STALL_FACTOR = 5


class NodeMonitor:
    """Reports requests that no live node fits, and nodes with unsuitable devices."""

    def __init__(self, notify: Notify, clock: Callable[[], float] = time.monotonic) -> None:
        self._notify, self._clock = notify, clock
        self._timeout = get_timeout_seconds("DGTUNE_NODE_TIMEOUT", _NODE_TIMEOUT_SECONDS)
        self._wait_start_times: dict[ResourceRequest, float] = {}
        self._shown_messages: set[str] = set()

    def get_timeout_error(self, requests: Iterable[ResourceRequest], nodes: Collection[NodeResources]) -> str | None:
        """Call it periodically with the submitted requests. Returns a message once one has had no node for too long."""
        now, previous = self._clock(), self._wait_start_times
        self._wait_start_times = {r: previous.get(r, now) for r in set(requests) if not r.count_slots(nodes)}
        for request, start_time in self._wait_start_times.items():
            timeout, summary = format_duration(self._timeout), f"The nodes have: {describe_nodes(nodes)}"
            if request not in previous:
                self._notify(f"Waiting up to {timeout} for a node with {request}. {summary}.")
            if now - start_time >= self._timeout:
                return f"No node with {request} joined within {timeout} (DGTUNE_NODE_TIMEOUT). {summary}"
        return None

    def check_devices(self, report: DeviceReport, request: ResourceRequest, training: TrainingConfig) -> None:
        if request.gpus and report.gpu_error:
            self.notify_once(
                f"Trials on {report.host} reserve a GPU but train on the CPU: {report.gpu_error}. "
                "Fix the node, or set --gpus-per-trial 0."
            )
        uses_autocast = training.backbone != "mlp" and not training.freeze
        if uses_autocast and training.precision == "bfloat16" and not report.supports_bfloat16(request.gpus > 0):
            self.notify_once(
                f"{report.host} has no native bfloat16, which is this sweep's precision. Its trials emulate "
                "bfloat16, which is slower. Remove the node, or start a new sweep with --precision float32."
            )

    def notify_once(self, message: str) -> None:
        if message not in self._shown_messages:
            self._shown_messages.add(message)
            self._notify(message)


class StallMonitor:
    """Reports each interval in which a running trial reaches no checkpoint for unusually long."""

    def __init__(self, notify: Notify, clock: Callable[[], float] = time.monotonic) -> None:
        self._notify, self._clock = notify, clock
        self._timeout = get_timeout_seconds("DGTUNE_STALL_TIMEOUT", _STALL_TIMEOUT_SECONDS)
        # By trial name: its cell, and the time of its start or last checkpoint.
        self._trials: dict[str, tuple[Hashable, float]] = {}
        self._reported: set[str] = set()
        self._max_intervals: dict[Hashable, float] = defaultdict(float)

    def record_progress(self, name: str, cell: Hashable) -> None:
        """The trial has started or reached a checkpoint."""
        now = self._clock()
        if name in self._trials:
            self._max_intervals[cell] = max(self._max_intervals[cell], now - self._trials[name][1])
        self._trials[name] = cell, now
        self._reported.discard(name)

    def remove_trial(self, name: str) -> None:
        self._trials.pop(name, None)

    def report_stalled_trials(self) -> None:
        for name, (cell, last_time) in self._trials.items():
            elapsed = self._clock() - last_time
            if name not in self._reported and elapsed >= max(self._timeout, _STALL_FACTOR * self._max_intervals[cell]):
                self._reported.add(name)
                self._notify(
                    f"Trial {name} has reached no checkpoint for {format_duration(elapsed)} and may have stalled. "
                    f"Its output, if any, is in logs/trials/{name}.log."
                )
