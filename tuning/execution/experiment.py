"""The Tune experiment that runs a sweep, as adapters over `SweepController`."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler

from dgtune.execution.cluster import get_live_nodes
from dgtune.execution.environment import set_environment
from dgtune.execution.monitors import NodeMonitor, StallMonitor
from dgtune.execution.resources import NodeResources, ResourceRequest, has_capacity
from dgtune.execution.temporary import create_temporary_directory
from dgtune.execution.trainable import EVENT, FAILURE, JOB, NODE_CHECK, OUTPUT, REQUEST, TrialActor, WorkerConfig
from dgtune.models.config import TrainingConfig
from dgtune.search.controller import SweepController
from dgtune.search.jobs import Job
from dgtune.search.retry import Failure
from dgtune.search.stopping import StopController
from dgtune.utils.redaction import redact

_logger = logging.getLogger(__name__)
_MONITOR_INTERVAL_SECONDS = 1.0
_TUNE_ENVIRONMENT = {
    # The records replace Tune's own snapshots and logs.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # The newer output prints a banner even at verbose=0.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The searcher sets the limit, which follows the cluster's size.
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "1",
}


@dataclass
class Experiment:
    controller: SweepController
    stop: StopController
    get_request: Callable[[TrainingConfig], ResourceRequest]
    max_concurrency: int | None
    can_scale: bool
    node_monitor: NodeMonitor
    stall_monitor: StallMonitor
    # The pending and running trials' requests, by trial name.
    _requests: dict[str, ResourceRequest] = field(default_factory=dict)
    _nodes: list[NodeResources] = field(default_factory=list)
    _next_monitor_time: float = 0.0

    def run(self, worker_config: WorkerConfig) -> None:
        self._monitor_cluster()
        with create_temporary_directory() as directory, set_environment(_TUNE_ENVIRONMENT):
            tune.Tuner(
                # Parameters go through Ray's object store, so credentials in the URI reach none of Tune's files.
                tune.with_parameters(TrialActor, worker_config=worker_config),
                tune_config=tune.TuneConfig(
                    search_alg=_Searcher(self),
                    scheduler=_Scheduler(self),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name="sweep",
                    storage_path=str(directory),
                    callbacks=[_Callback(self)],
                    stop=_Stopper(self),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                ),
            ).fit()

    def suggest_config(self) -> dict[str, Any] | None:
        is_at_limit = self.max_concurrency is not None and len(self._requests) >= self.max_concurrency
        if is_at_limit or not has_capacity(self._requests.values(), self._nodes, self.can_scale):
            return None
        if (job := self.controller.suggest_trial()) is None:
            return None
        request = self.get_request(job.spec.training)
        request = self._requests[job.files.path] = replace(request, gpus=max(request.gpus, job.min_gpu_share))
        return {JOB: job, REQUEST: request}

    def record_start(self, job: Job) -> None:
        _logger.info("Trial %s started at step %d.", job.files.path, job.recorded_step)
        self.stall_monitor.record_progress(job.files.path, job.key.cell)

    def report_result(self, job: Job, request: ResourceRequest, result: dict[str, Any]) -> bool:
        """Returns whether the trial should continue."""
        if result[OUTPUT]:
            _logger.debug("Output of trial %s:\n%s", job.files.path, result[OUTPUT].rstrip())
        if FAILURE in result:
            self.report_failure(job, request, result[FAILURE])
            return False
        if NODE_CHECK in result:
            device_report, error = result[NODE_CHECK]
            self.node_monitor.check_devices(device_report, request, job.spec.training)
            if error is not None:
                self.stop.request_stop(redact(f"A node is not ready for this sweep, {error.rstrip('.')}"))
            return error is None
        self.stall_monitor.record_progress(job.files.path, job.key.cell)
        if not (should_continue := self.controller.report_result(job.key, result[EVENT])):
            self._remove_trial(job)
        return should_continue

    def report_failure(self, job: Job, request: ResourceRequest, failure: Failure) -> None:
        self._remove_trial(job)
        # A signal that stops the sweep may also kill workers, which is not a failure of their trials.
        if self.stop.reason is None:
            _logger.info("Trial %s failed: %s\n%s", job.files.path, failure.message, failure.traceback.rstrip())
            self.controller.report_failure(job.key, failure, request.gpus)

    def should_stop(self) -> bool:
        if time.monotonic() >= self._next_monitor_time:
            self._monitor_cluster()
        if reason := self.controller.abort_reason:
            self.stop.request_stop(reason)
        return self.stop.reason is not None

    def _remove_trial(self, job: Job) -> None:
        self._requests.pop(job.files.path, None)
        self.stall_monitor.remove_trial(job.files.path)

    def _monitor_cluster(self) -> None:
        self._next_monitor_time = time.monotonic() + _MONITOR_INTERVAL_SECONDS
        self._nodes = list(get_live_nodes().values())
        self.stall_monitor.report_stalled_trials()
        if error := self.node_monitor.get_timeout_error(self._requests.values(), self._nodes):
            self.stop.request_stop(error)


class _Adapter:
    """Tune pickles its arguments. The controller holds threads, and is rebuilt from the records instead."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self._experiment = experiment

    def __reduce__(self) -> tuple[type[object], tuple[()]]:
        return object, ()


class _Searcher(_Adapter, tune.search.Searcher):
    def suggest(self, trial_id: str) -> Any:
        return self.FINISHED if self._experiment.controller.is_finished else self._experiment.suggest_config()

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The scheduler has already reported the result."""

    def save_to_dir(self, checkpoint_dir: str, session_str: str = "default") -> None:
        """The records are the saved state."""


class _Scheduler(_Adapter, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        should_continue = self._experiment.report_result(trial.config[JOB], trial.config[REQUEST], result)
        return self.CONTINUE if should_continue else self.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials itself. The inherited method would scan all trials in every iteration."""


class _Callback(_Adapter, tune.Callback):
    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self._experiment.record_start(trial.config[JOB])

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        failure = Failure.from_process_death(Path(trial.error_file).read_text() if trial.error_file else "")
        self._experiment.report_failure(trial.config[JOB], trial.config[REQUEST], failure)


class _Stopper(_Adapter, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._experiment.should_stop()
