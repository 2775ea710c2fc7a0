"""Idempotent writes of MLflow runs. Only the difference from a run's stored content is sent."""

import math
import time
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING

from dgtune.store.manifest import Manifest
from dgtune.tracking.experiment import KEY_TAG, SUPERSEDED_KIND, SWEEP_ID_TAG, iterate_sweep_runs
from dgtune.tracking.metrics import MetricPoint, convert_to_milliseconds
from dgtune.tracking.runs import RunSpec

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

REGISTERED_MODEL_TAG = "registered_model"
# The last step of the logged curves. Version 0.1 appended a space and a digest.
_LOGGED_STEP_TAG = "dgtune.logged"
_MAX_NAME_LENGTH = 250
_MAX_VALUE_LENGTH = 5000
# MLflow's client splits a batch of over 1,000 metrics, parameters and tags, and sends the tags first.
_MAX_POINTS_WITH_TAGS = 800


@dataclass
class StoredRun:
    id: str
    artifact_uri: str
    status: str
    end_time: int | None
    params: dict[str, str]
    tags: dict[str, str]
    metrics: dict[str, float]

    @classmethod
    def from_entity(cls, run: Run) -> StoredRun:
        info, data = run.info, run.data
        return cls(info.run_id, info.artifact_uri, info.status, info.end_time, data.params, data.tags, data.metrics)


class RunWriter:
    def __init__(self, client: MlflowClient, experiment_id: str, manifest: Manifest) -> None:
        self._client, self._experiment_id, self._sweep_id = client, experiment_id, manifest.id
        self.runs: dict[str, StoredRun] = {}
        self.changed_keys: set[str] = set()
        for key, run in list(iterate_sweep_runs(client, experiment_id, manifest)):
            # A server can complete a request that its client has timed out on and repeated.
            if key in self.runs:
                self.remove_run(key)
            self.runs[key] = StoredRun.from_entity(run)

    def write_run(self, spec: RunSpec) -> None:
        params = {key: str(value)[:_MAX_VALUE_LENGTH] for key, value in spec.params.items()}
        tags = {KEY_TAG: spec.key, SWEEP_ID_TAG: self._sweep_id, "kind": spec.kind, "state": spec.state}
        # MLflow renames a run when its name tag is set.
        tags["mlflow.runName"] = spec.name[:_MAX_NAME_LENGTH]
        tags |= {key: value[:_MAX_VALUE_LENGTH] for key, value in spec.tags.items()}
        if spec.parent_key is not None:
            tags["mlflow.parentRunId"] = self.runs[spec.parent_key].id
        run = self.runs.get(spec.key)
        # Parameters are immutable, so a selection that has changed needs a new run.
        if run is not None and any(run.params.get(key, value) != value for key, value in params.items()):
            self.remove_run(spec.key)
        if spec.key not in self.runs:
            self.runs[spec.key] = self._create_run(convert_to_milliseconds(spec.start_time), tags)
            self.changed_keys.add(spec.key)
        self._write_data(spec, params, tags)
        self._write_status(spec)

    def set_tag(self, key: str, name: str, value: str) -> None:
        self._client.set_tag(self.runs[key].id, name, value)
        self.runs[key].tags[name] = value

    def remove_run(self, key: str) -> None:
        """Delete the run. If it stores a registered model, only remove it from the views."""
        if REGISTERED_MODEL_TAG in self.runs[key].tags:
            self.set_tag(key, "leaderboard", "false")
            self.set_tag(key, "kind", SUPERSEDED_KIND)
        else:
            self._client.delete_run(self.runs[key].id)
        del self.runs[key]

    def _create_run(self, start_time: int, tags: dict[str, str]) -> StoredRun:
        """MLflow's client does not retry this request after a 503. The next `RunWriter` deletes any duplicate."""
        from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES
        from mlflow.exceptions import MlflowException

        retry_count = 0
        while True:
            try:
                run = self._client.create_run(self._experiment_id, start_time, tags, tags["mlflow.runName"])
                return StoredRun.from_entity(run)
            except MlflowException as error:
                is_unavailable = error.get_http_status_code() == HTTPStatus.SERVICE_UNAVAILABLE
                if not is_unavailable or retry_count >= MLFLOW_HTTP_REQUEST_MAX_RETRIES.get():
                    raise
            time.sleep(2**retry_count)
            retry_count += 1

    def _write_data(self, spec: RunSpec, params: dict[str, str], tags: dict[str, str]) -> None:
        from mlflow.entities import Metric, Param, RunTag

        run = self.runs[spec.key]
        logged_step = int(run.tags.get(_LOGGED_STEP_TAG, "0").split()[0])
        new_params = {key: value for key, value in params.items() if key not in run.params}
        new_tags = {key: value for key, value in tags.items() if run.tags.get(key) != value}
        new_values = {
            key: value
            for key, value in spec.selected_values.items()
            if math.isfinite(value) and not math.isclose(run.metrics.get(key, math.nan), value)
        }
        timestamp = convert_to_milliseconds(spec.end_time)
        points = [MetricPoint(key, value, timestamp, 0) for key, value in new_values.items()]
        if spec.last_step > logged_step:
            points += spec.get_curve_points(logged_step)
            new_tags[_LOGGED_STEP_TAG] = str(spec.last_step)
        if not (points or new_params or new_tags):
            return
        metrics = [Metric(*point) for point in points]
        if len(metrics) > _MAX_POINTS_WITH_TAGS:
            # The step tag must not be stored before the points that it stands for.
            self._client.log_batch(run.id, metrics)
            metrics = []
        param_entities = [Param(*item) for item in new_params.items()]
        self._client.log_batch(run.id, metrics, param_entities, [RunTag(*item) for item in new_tags.items()])
        run.params |= new_params
        run.tags |= new_tags
        run.metrics |= new_values
        self.changed_keys.add(spec.key)

    def _write_status(self, spec: RunSpec) -> None:
        run = self.runs[spec.key]
        end_time = run.end_time if spec.status == "RUNNING" else convert_to_milliseconds(spec.end_time)
        if (run.status, run.end_time) == (spec.status, end_time):
            return
        if spec.status == "RUNNING":
            self._client.update_run(run.id, spec.status)
        else:
            self._client.set_terminated(run.id, spec.status, end_time)
        run.status, run.end_time = spec.status, end_time
        self.changed_keys.add(spec.key)
