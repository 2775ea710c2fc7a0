"""Logging an exported model to its MLflow run, and registering it."""

import uuid
from pathlib import Path

from dgtune.comparison.selections import Selection
from dgtune.store.keys import TrialKey
from dgtune.store.sweep import Sweep
from dgtune.tracking.address import TrackingError, get_tracking_address
from dgtune.tracking.client import create_client
from dgtune.tracking.run_writer import REGISTERED_MODEL_TAG, StoredRun
from dgtune.tracking.runs import get_selection_key
from dgtune.tracking.sync import sync_and_read_runs, translate_errors
from dgtune.utils import progress
from dgtune.utils.errors import InputError

_MAX_NAME_LENGTH = 250
# These have a meaning in a `models:/NAME/VERSION` URI.
_RESERVED_CHARACTERS = "/:@?#%\\"
_VERSION_TAGS = ("dataset", "algorithm", "backbone", "test_domain", "seed", "rule", "trial", "step", "variant")


def validate_registration(sweep: Sweep, name: str) -> None:
    """Raise `InputError` for an invalid model `name`, and `TrackingError` if the tracking server does not answer."""
    is_valid = name.strip(" .") and name.isprintable() and set(name).isdisjoint(_RESERVED_CHARACTERS)
    if not is_valid or len(name) > _MAX_NAME_LENGTH:
        raise InputError(
            f"--register {name!r} is not a valid MLflow model name. "
            f"Use 1 to {_MAX_NAME_LENGTH} printable characters other than {' '.join(_RESERVED_CHARACTERS)}"
        )
    get_tracking_address(sweep).check_connection()


def register_model(sweep: Sweep, selection: Selection, model_directory: Path, name: str) -> str:
    """Log `model_directory` to the run of `selection`, register it as a new version of `name`, and return its URI."""
    validate_registration(sweep, name)
    address = get_tracking_address(sweep)
    _, runs = sync_and_read_runs(sweep, address)
    run = _find_source_run(sweep, selection, runs)
    if not address.accepts_artifacts(run.artifact_uri):
        raise TrackingError(f"{address} has no artifact store. Set MLFLOW_TRACKING_URI to a tracking server's URL.")
    with translate_errors(address), progress.start_task("Registering the model", 0):
        client = create_client(address)
        from mlflow.exceptions import MlflowException

        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS"):
                raise
        # The files of an earlier version must not be overwritten.
        artifact_path = f"model-{uuid.uuid4().hex[:8]}" if REGISTERED_MODEL_TAG in run.tags else "model"
        client.set_tag(run.id, REGISTERED_MODEL_TAG, name)
        client.log_artifacts(run.id, str(model_directory), artifact_path)
        version = client.create_model_version(
            name,
            f"{run.artifact_uri}/{artifact_path}",
            run.id,
            tags={key: "none" if (value := getattr(selection, key)) is None else str(value) for key in _VERSION_TAGS},
        )
    return f"models:/{name}/{version.version}"


def _find_source_run(sweep: Sweep, selection: Selection, runs: dict[str, StoredRun]) -> StoredRun:
    """Return the rule's run, or the trial's run if `selection` is another checkpoint, as with a different alpha."""
    trial_run = runs.get(sweep.manifest.get_trial_files(TrialKey(selection.cell, selection.trial)).path)
    if trial_run is None:
        raise TrackingError(f"MLflow has no run for trial {selection.trial} yet. Register when the sweep has ended.")
    rule_run = runs.get(get_selection_key(sweep, selection.cell, selection.rule))
    expected = {"trial": trial_run.params.get("trial"), "step": str(selection.step), "variant": selection.variant}
    return rule_run if rule_run is not None and expected.items() <= rule_run.params.items() else trial_run
