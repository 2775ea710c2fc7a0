"""Running a sweep's work on a private Ray node, or on the cluster at RAY_ADDRESS."""

import logging
import secrets
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import torch

from dgtune.execution import ray_compat
from dgtune.execution.cluster import Cluster, get_assigned_device, get_available_resources, get_live_nodes
from dgtune.execution.environment import get_cluster_address
from dgtune.execution.local_node import acquire_sweep_node
from dgtune.execution.monitors import NodeMonitor, Notify, StallMonitor
from dgtune.execution.node_checks import (
    PROBE_FILE,
    DeviceReport,
    check_out_is_persistent,
    get_gpu_error,
    get_input_error,
    inspect_devices,
)
from dgtune.execution.resources import ResourceRequest, choose_request, describe_nodes
from dgtune.execution.session import is_local_session, open_session
from dgtune.models.config import TrainingConfig
from dgtune.models.network import uses_bfloat16
from dgtune.models.prepared_data import fill_caches
from dgtune.search.executor import ResourceOptions, TrialInputs
from dgtune.search.stopping import StopController
from dgtune.store.storage import Storage, StorageError
from dgtune.utils import progress
from dgtune.utils.errors import InputError, format_bullet_list
from dgtune.utils.grouping import deduplicate
from dgtune.utils.plugins import Plugin
from dgtune.utils.redaction import redact

if TYPE_CHECKING:
    from dgtune.search.controller import SweepController

_logger = logging.getLogger(__name__)
# Fewer calls take less time in the one process that has loaded the data than in new workers.
_MIN_CONCURRENT_CALLS = 4


class RayExecutor:
    """Implements `Executor`. `notify` shows a message to the user."""

    def __init__(
        self,
        storage: Storage,
        plugins: tuple[Plugin, ...],
        options: ResourceOptions,
        stop: StopController,
        notify: Notify,
    ) -> None:
        check_out_is_persistent(storage)
        if (get_cluster_address() or "").startswith("ray://") or ray_compat.is_client_connected():
            raise InputError(
                "A sweep cannot run through Ray Client (ray://). Submit it with `ray job submit`, or run it on a "
                "node of the cluster with RAY_ADDRESS set to the head's host:port."
            )
        self._storage, self._plugins, self._options, self._stop = storage, plugins, options, stop
        self._node_monitor, self._stall_monitor = NodeMonitor(notify), StallMonitor(notify)
        # None on a local node, where `call` runs in the driver.
        self._cluster: Cluster | None = None
        self._requests: dict[TrainingConfig, ResourceRequest] = {}
        self._device_reports: dict[str, DeviceReport] = {}
        self._probe_token: bytes | None = None
        self._stack = ExitStack()

    def start(self, training_configs: Sequence[TrainingConfig]) -> None:
        with progress.start_task("Starting Ray", 0):
            self._stack.enter_context(open_session(acquire_sweep_node, quiet=True))
        if is_local_session():
            self._start_local(training_configs)
        else:
            self._cluster = Cluster(self._stop, self._node_monitor)
            self._stack.callback(self._cluster.release)
            self._start_cluster(self._cluster, training_configs)
        _logger.info("A trial has %s. The nodes have: %s.", self.describe_resources(), self._describe_nodes())

    def supports_bfloat16(self) -> bool:
        if self._cluster is None:
            return self.call(partial(uses_bfloat16, "auto"))
        requests_gpu = self._get_largest_request().gpus > 0
        support = [report.supports_bfloat16(requests_gpu) for report in self._device_reports.values()]
        return bool(support) and all(support)

    def call[T](self, function: Callable[[torch.device], T]) -> T:
        if self._cluster is None:
            return function(torch.device("cuda" if self._get_largest_request().gpus else "cpu"))
        return self._cluster.call_reserved(partial(_call_on_device, function, self._plugins))

    def prepare(self, inputs: Sequence[TrialInputs]) -> None:
        """On a cluster this fills one node's cache. The first trial on each other node fills that node's."""
        if self._cluster is not None:
            self._check_nodes(self._cluster, inputs)
        with progress.start_task("Preparing the data", 0) if self._cluster else ExitStack():
            for data, training in inputs:
                self.call(partial(fill_caches, data, training))

    def call_concurrently[T](self, functions: Sequence[Callable[[torch.device], T]], title: str) -> list[T]:
        request, max_workers = self._get_largest_request(), self._options.concurrency or len(functions)
        free_slot_count = request.count_slots([get_available_resources()])
        if len(functions) < _MIN_CONCURRENT_CALLS or (self._cluster is None and min(max_workers, free_slot_count) < 2):
            return [self.call(function) for function in progress.track(functions, title, len(functions))]
        with ExitStack() as stack:
            if (cluster := self._cluster) is None:
                cluster = Cluster(None, self._node_monitor)
                stack.callback(cluster.release)
                cluster.reserve(request)
            advance = stack.enter_context(progress.start_task(title, len(functions)))
            calls = [partial(_call_on_device, function, self._plugins) for function in functions]
            return cluster.call_concurrently(calls, max_workers, advance)

    def describe_resources(self) -> str:
        return " or ".join(deduplicate(map(str, self._requests.values())))

    def run_trials(self, controller: SweepController) -> None:
        from dgtune.execution.experiment import Experiment
        from dgtune.execution.trainable import WorkerConfig

        if self._cluster is not None:
            self._cluster.release()
        experiment = Experiment(
            controller,
            self._stop,
            self._get_request,
            self._options.concurrency,
            self._cluster is not None,
            self._node_monitor,
            self._stall_monitor,
        )
        with self._stop.handle_signals():
            experiment.run(WorkerConfig(self._storage.location, self._plugins, self._probe_token))

    def close(self) -> None:
        self._stack.close()

    def _start_local(self, training_configs: Sequence[TrainingConfig]) -> None:
        nodes = get_live_nodes().values()
        self._choose_requests(training_configs)
        for request in self._requests.values():
            if not request.count_slots(nodes):
                raise InputError(f"A trial needs {request}, but this machine has {describe_nodes(nodes)}.")
        if self._get_largest_request().gpus and (error := get_gpu_error()):
            self._disable_gpus(training_configs, socket.gethostname(), error)

    def _start_cluster(self, cluster: Cluster, training_configs: Sequence[TrainingConfig]) -> None:
        # The default requests depend on the nodes, so they are chosen again once a node has joined.
        for _ in range(2):
            self._choose_requests(training_configs)
            cluster.reserve(self._get_largest_request())
        self._inspect_nodes(cluster)
        if self._options.gpus_per_trial is not None:
            return
        reports = list(self._device_reports.values())
        if not self._get_largest_request().gpus:
            if any(training.fine_tunes for training in training_configs):
                self._node_monitor.notify_once(
                    "No node has a GPU, so trials will fine-tune on CPUs. If the cluster can add GPU nodes, "
                    "set --gpus-per-trial 1."
                )
        elif reports and all(report.gpu_error for report in reports):
            self._disable_gpus(training_configs, reports[0].host, str(reports[0].gpu_error))
            cluster.reserve(self._get_largest_request())
            self._inspect_nodes(cluster)

    def _disable_gpus(self, training_configs: Sequence[TrainingConfig], host: str, error: str) -> None:
        self._node_monitor.notify_once(f"Training on CPUs, because PyTorch cannot use the GPU on {host}: {error}.")
        self._options = replace(self._options, gpus_per_trial=0)
        self._choose_requests(training_configs)

    def _choose_requests(self, training_configs: Sequence[TrainingConfig]) -> None:
        nodes = get_live_nodes().values()
        self._requests = {
            _get_model(config): choose_request(self._options, config, nodes) for config in training_configs
        }

    def _get_request(self, training: TrainingConfig) -> ResourceRequest:
        return self._requests[_get_model(training)]

    def _get_largest_request(self) -> ResourceRequest:
        return max(self._requests.values(), key=lambda request: (request.gpus, request.cpus))

    def _get_eligible_nodes(self) -> list[str]:
        requests = self._requests.values()
        return [key for key, node in get_live_nodes().items() if any(r.count_slots([node]) for r in requests)]

    def _describe_nodes(self) -> str:
        return describe_nodes(get_live_nodes().values())

    def _inspect_nodes(self, cluster: Cluster) -> None:
        with progress.start_task("Checking the nodes", 0):
            self._device_reports = cluster.call_on_nodes(self._get_eligible_nodes(), inspect_devices)

    def _check_nodes(self, cluster: Cluster, inputs: Sequence[TrialInputs]) -> None:
        self._probe_token = secrets.token_hex(16).encode()
        self._storage.write(PROBE_FILE, self._probe_token, durable=False)
        self._stack.callback(self._delete_probe)
        check = partial(get_input_error, self._storage.location, self._probe_token, self._plugins, inputs)
        with progress.start_task("Checking the nodes", 0):
            errors = deduplicate(filter(None, cluster.call_on_nodes(self._get_eligible_nodes(), check).values()))
        if errors:
            raise InputError(redact(f"The cluster is not ready for this sweep:{format_bullet_list(errors)}"))
        for report in self._device_reports.values():
            for _, training in inputs:
                self._node_monitor.check_devices(report, self._get_request(training), training)

    def _delete_probe(self) -> None:
        # After a takeover the file belongs to the other driver.
        with suppress(StorageError):
            if self._storage.read(PROBE_FILE) == self._probe_token:
                self._storage.delete(PROBE_FILE)


def _get_model(training: TrainingConfig) -> TrainingConfig:
    """The fields of `training` that determine its resource request."""
    return TrainingConfig(training.backbone, freeze=training.freeze, threads=training.threads)


def _call_on_device[T](function: Callable[[torch.device], T], plugins: tuple[Plugin, ...]) -> T:
    for plugin in plugins:
        plugin.load()
    return function(get_assigned_device())
