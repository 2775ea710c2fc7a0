"""A sweep's MLflow experiment: its name, its tags and the sweep's runs in it."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dgtune.store.manifest import Manifest
from dgtune.tracking.address import TrackingAddress
from dgtune.tracking.runs import DESCRIPTION_TAG
from dgtune.tracking.views import build_view_tags
from dgtune.utils.errors import DgtuneError
from dgtune.utils.files import compute_checksum

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

KEY_TAG = "dgtune.key"
SWEEP_ID_TAG = "dgtune.sweep"
# The kind of a run that no longer matches the records, but stores a registered model.
SUPERSEDED_KIND = "superseded"
_DESCRIPTION_CHECKSUM_TAG = "dgtune.description"
_KIND_TAG = "mlflow.experimentKind"


def get_experiment_name(manifest: Manifest) -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or _get_default_name(manifest)


def open_experiment(client: MlflowClient, address: TrackingAddress, manifest: Manifest) -> str:
    """Create or restore the experiment if necessary, and return its ID."""
    name = get_experiment_name(manifest)
    if (experiment := client.get_experiment_by_name(name)) is None:
        location = None if address.artifact_directory is None else address.artifact_directory.as_uri()
        return client.create_experiment(name, location, {_KIND_TAG: "custom_model_development"})
    if experiment.lifecycle_stage == "deleted":
        if name != _get_default_name(manifest):
            raise DgtuneError(
                f"MLFLOW_EXPERIMENT_NAME={name!r} names a deleted experiment. Restore it, or use another."
            )
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def update_experiment_tags(client: MlflowClient, experiment_id: str, manifest: Manifest, description: str) -> None:
    """Set the saved views and the description. A description that the user wrote or edited is kept."""
    stored_tags, tags = client.get_experiment(experiment_id).tags, build_view_tags(manifest)
    stored_description = stored_tags.get(DESCRIPTION_TAG, "").encode()
    if not stored_description or compute_checksum(stored_description) == stored_tags.get(_DESCRIPTION_CHECKSUM_TAG):
        tags |= {DESCRIPTION_TAG: description, _DESCRIPTION_CHECKSUM_TAG: compute_checksum(description.encode())}
    for key, value in tags.items():
        if stored_tags.get(key) != value:
            client.set_experiment_tag(experiment_id, key, value)


def iterate_sweep_runs(client: MlflowClient, experiment_id: str, manifest: Manifest) -> Iterator[tuple[str, Run]]:
    """Yield the sweep's (key, run) pairs. Runs of version 0.1 lack the sweep ID, but are in the default experiment."""
    is_shared = get_experiment_name(manifest) != _get_default_name(manifest)
    filter_string, page_token = f"tags.`{SWEEP_ID_TAG}` = '{manifest.id}'" if is_shared else "", None
    while True:
        page = client.search_runs([experiment_id], filter_string, page_token=page_token)
        for run in page:
            tags = run.data.tags
            is_own_run = KEY_TAG in tags and tags.get(SWEEP_ID_TAG, manifest.id) == manifest.id
            if is_own_run and tags.get("kind") != SUPERSEDED_KIND:
                yield tags[KEY_TAG], run
        if not (page_token := page.token):
            return


def _get_default_name(manifest: Manifest) -> str:
    return f"{manifest.name[:200]} ({manifest.id[:8]})"
