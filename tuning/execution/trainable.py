"""The Tune trainable. Its actor is reused across trials, and with it the loaded data."""

import gc
import io
import os
import socket
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any

import torch
from ray import tune

from dgtune.execution.cluster import get_assigned_device, get_node_id
from dgtune.execution.environment import restore_home
from dgtune.execution.job_runner import JobRunner
from dgtune.execution.node_checks import get_input_error, inspect_devices
from dgtune.search.executor import TrialInputs
from dgtune.search.retry import Failure
from dgtune.store.storage import Storage
from dgtune.utils.logs import LogFile, get_last_lines
from dgtune.utils.plugins import Plugin

# Keys of a trial's config.
JOB, REQUEST = "job", "request"
# Keys of a result. It has OUTPUT, and either EVENT, FAILURE or NODE_CHECK.
OUTPUT, EVENT, FAILURE, NODE_CHECK = "output", "event", "failure", "node_check"

MAX_TRIAL_LOG_BYTES = 64 * 2**10


@dataclass(frozen=True)
class WorkerConfig:
    location: str
    plugins: tuple[Plugin, ...]
    # On a cluster, the content of the probe file. None turns the node checks off.
    probe_token: bytes | None


class _TrialOutput(io.TextIOWrapper):
    """Replaces a worker's standard output and error. It outlives a trial, since a logging handler may keep it."""

    def __init__(self) -> None:
        super().__init__(io.FileIO(2, "w", closefd=False), encoding="utf-8")
        self.log_file: LogFile | None = None
        self._unreported = bytearray()

    def write(self, text: str) -> int:
        if self.log_file is not None:
            self.log_file.append(text)
        self._unreported += text.encode(errors="backslashreplace")
        if len(self._unreported) > 2 * MAX_TRIAL_LOG_BYTES:
            self._unreported = bytearray(get_last_lines(bytes(self._unreported), MAX_TRIAL_LOG_BYTES))
        return len(text)

    def pop_unreported(self) -> str:
        content, self._unreported = self._unreported, bytearray()
        return content.decode(errors="replace")

    def close_log_file(self) -> None:
        if self.log_file is not None:
            self.log_file.flush()
            self.log_file = None


class TrialActor(tune.Trainable):
    """Each call of `step` runs the job to its next evaluation. The scheduler stops the trial."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory | None:
        request = config.get(REQUEST)
        return request and tune.PlacementGroupFactory([{"CPU": request.cpus, "GPU": request.gpus}])

    def setup(self, config: dict[str, Any], worker_config: WorkerConfig | None = None) -> None:
        assert worker_config is not None
        restore_home()
        self._worker_config = worker_config
        self._sweep_storage: Storage | None = None
        self._checked_inputs: set[TrialInputs] = set()
        self._output = _TrialOutput()
        self._has_cuda_error = False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._output.close_log_file()
        if self._has_cuda_error:
            # A CUDA error persists for the life of the process. The trial is retried in a new one.
            os._exit(1)
        self._job, self._request = new_config[JOB], new_config[REQUEST]
        self._runner: JobRunner | None = None
        if torch.cuda.is_initialized():
            # Other trials may share this GPU, and only the collector frees the previous trial's CUDA graphs.
            gc.collect()
            torch.cuda.empty_cache()
        return True

    def step(self) -> dict[str, Any]:
        with redirect_stdout(self._output), redirect_stderr(self._output):
            try:
                result = self._check_node() or {EVENT: self._get_runner().run_to_next_evaluation()}
            except Exception as error:
                # Returned and not raised, so that the actor and its loaded data serve the next trial.
                self._has_cuda_error = isinstance(error, torch.AcceleratorError)
                result = {FAILURE: (failure := Failure.from_exception(error))}
                self._output.write(failure.traceback)
        return result | {OUTPUT: self._output.pop_unreported()}

    def cleanup(self) -> None:
        self._output.close_log_file()

    def _check_node(self) -> dict[str, Any] | None:
        """The node may have joined after the driver's checks, so each worker repeats them for each new input."""
        config, inputs = self._worker_config, (self._job.spec.data, self._job.spec.training)
        if config.probe_token is None or inputs in self._checked_inputs:
            return None
        error = get_input_error(config.location, config.probe_token, config.plugins, [inputs])
        if error is None:
            self._checked_inputs.add(inputs)
        return {NODE_CHECK: (inspect_devices(), error)}

    def _get_runner(self) -> JobRunner:
        if self._runner is None:
            storage = self._sweep_storage = self._sweep_storage or Storage(self._worker_config.location)
            self._output.log_file = LogFile(storage, f"logs/trials/{self._job.files.path}.log", MAX_TRIAL_LOG_BYTES)
            for plugin in self._worker_config.plugins:
                plugin.load()
            device, node = get_assigned_device(), get_node_id()[:8]
            share = f" {self._request.gpus:g} GPU" if self._request.gpus else ""
            self._runner = JobRunner(self._job, storage, device, f"{socket.gethostname()} {node} {device.type}{share}")
        return self._runner
