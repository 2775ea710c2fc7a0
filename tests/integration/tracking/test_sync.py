"""Synchronization to the embedded database, read back through MLflow's client."""

import gzip
import shutil
from collections import Counter
from pathlib import Path

import pytest
from helpers import ROOT, assert_mlflow_matches_records, run_dgtune, write_sweep
from mlflow import MlflowClient

import dgtune
from dgtune.store.sweep import open_sweep
from dgtune.tracking.address import format_sqlite_uri, get_tracking_address
from dgtune.tracking.launch import Tracker
from dgtune.tracking.registration import register_model
from dgtune.tracking.sync import sync_sweep
from dgtune.utils.logs import DRIVER_LOG, capture_logs


def write_small_sweep(directory, **options):
    return write_sweep(directory, **{"test_domains": ["a"], "trials": 2, "steps": 2} | options)


def synchronize(out, notify=pytest.fail):
    sweep = open_sweep(out)
    return sync_sweep(sweep, get_tracking_address(sweep), notify)


def create_client(out):
    return MlflowClient(uri := format_sqlite_uri(out / "mlflow.db"), registry_uri=uri)


def test_runs_description_and_winner_in_a_directory_with_uri_characters(tmp_path):
    out = write_small_sweep(tmp_path / "what? #1 (50%25)", backbones=("mlp", "cnn"))
    assert synchronize(out) > 0 and synchronize(out) == 0
    assert [path.name for path in tmp_path.iterdir()] == [out.name] and (out / "mlflow.db").is_file()
    runs = assert_mlflow_matches_records(out)
    assert len({run.info.run_name for run in runs.values()}) == len(runs)
    best = dgtune.compare(out).recommendations[0].selection
    leaderboard = [run for run in runs.values() if run.data.tags.get("leaderboard") == "true"]
    (winner,) = [run for run in leaderboard if run.data.tags["winner"] == "true"]
    assert len(leaderboard) == 2 and winner.data.params["backbone"] == best.backbone
    assert winner.data.metrics["selected_test_auroc"] == best.test_metrics.auroc
    description = runs["sweep"].data.tags["mlflow.note.content"]
    assert f"ERM on {best.backbone}" in description and "dgtune export" in description
    assert create_client(out).get_experiment(winner.info.experiment_id).tags["mlflow.note.content"] == description


def test_database_of_version_0_1_keeps_its_runs(tmp_path):
    stored = ROOT / "tests/stored/format-1"
    out = shutil.copytree(stored / "sweep", tmp_path / "sweep")
    (out / "mlflow.db").write_bytes(gzip.decompress((stored / "sweep-mlflow.db.gz").read_bytes()))
    old_ids = {run.data.tags["dgtune.key"]: run.info.run_id for run in create_client(out).search_runs(["1"])}
    assert synchronize(out) > 0 and synchronize(out) == 0
    runs = assert_mlflow_matches_records(out)
    # The definition of invariance has changed since version 0.1, and so may its selection.
    kept_ids = {key: run_id for key, run_id in old_ids.items() if not key.endswith("/invariance")}
    assert len(kept_ids) > 8 and {key: runs[key].info.run_id for key in kept_ids} == kept_ids


@pytest.mark.parametrize("damage", ["header", "truncation"])
def test_corrupt_database_is_saved_and_rebuilt(tmp_path, damage):
    out, messages = write_small_sweep(tmp_path / "sweep"), []
    run_count = synchronize(out)
    content = (out / "mlflow.db").read_bytes()
    corrupt_content = b"not a database" + content[14:] if damage == "header" else content[: len(content) // 2]
    (out / "mlflow.db").write_bytes(corrupt_content)
    assert synchronize(out, messages.append) == run_count
    (backup,) = out.glob("mlflow.db.corrupt-*")
    assert backup.read_bytes() == corrupt_content and backup.name in messages[0]
    assert_mlflow_matches_records(out)


def test_a_copy_has_its_own_report_and_registered_model(tmp_path):
    original = write_small_sweep(tmp_path / "original")
    (original / "report.html").write_text("original")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/MLmodel").write_text("flavors: {}")
    register_model(open_sweep(original), dgtune.compare(original).selections[0], tmp_path / "model", "toy")
    copy = shutil.copytree(original, tmp_path / "copy")
    (copy / "report.html").write_text("copy")
    # In a new process, because MLflow caches artifact locations by run ID.
    run_dgtune("sync", copy)
    for out in (original, copy):
        run = assert_mlflow_matches_records(out)["sweep"]
        assert (Path.from_uri(run.info.artifact_uri) / "report.html").read_text() == out.name
        source = Path.from_uri(create_client(out).get_model_version_download_uri("toy", "1"))
        assert source.is_relative_to(out) and (source / "MLmodel").is_file()


def test_a_superseded_selection_keeps_its_registered_models(tmp_path):
    out, model_directory = write_small_sweep(tmp_path / "sweep"), tmp_path / "model"
    (selection,) = dgtune.compare(out, "accuracy").selections
    model_directory.mkdir()
    for version in "12":
        (model_directory / "MLmodel").write_text(version)
        assert register_model(open_sweep(out), selection, model_directory, "toy") == f"models:/toy/{version}"
    next(out.glob(f"trials/**/{selection.trial}.jsonl")).unlink()
    synchronize(out)
    client = create_client(out)
    for version in (client.get_model_version("toy", number) for number in "12"):
        assert (Path.from_uri(version.source) / "MLmodel").read_text() == str(version.version)
        run = client.get_run(version.run_id)
        assert (run.info.lifecycle_stage, run.data.tags["kind"]) == ("active", "superseded")
    (current,) = client.search_runs(["1"], "tags.kind = 'pick' and params.rule = 'accuracy'")
    assert current.data.params["trial"] == str(1 - selection.trial)


def test_sweeps_share_a_named_experiment_with_the_users_runs(tmp_path, monkeypatch):
    out, other = write_small_sweep(tmp_path / "first"), write_small_sweep(tmp_path / "second")
    (other / "sweep.json").write_text((other / "sweep.json").read_text().replace("0" * 32, "1" * 32))
    synchronize(out)
    client = create_client(out)
    experiment_id = client.create_experiment(
        "/Shared/team", (tmp_path / "files").as_uri(), {"mlflow.note.content": "Ours"}
    )
    client.create_run(experiment_id)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Shared/team")
    run_count = synchronize(out)
    assert [synchronize(other), synchronize(out)] == [run_count, 0]
    sweep_ids = Counter(run.data.tags.get("dgtune.sweep") for run in client.search_runs([experiment_id]))
    assert sweep_ids == {"0" * 32: run_count, "1" * 32: run_count, None: 1}
    assert client.get_experiment(experiment_id).tags["mlflow.note.content"] == "Ours"


def test_worker_errors_reach_the_sweeps_log(tmp_path):
    out, messages = write_small_sweep(tmp_path / "sweep"), []
    (out / "mlflow.db").mkdir()
    sweep = open_sweep(out)
    with capture_logs(sweep.storage, messages.append, verbose=False) as notify, Tracker(sweep, (), notify):
        pass
    assert "unable to open database file" in messages[0] and "dgtune sync" in messages[1]
    assert "Traceback" in (out / DRIVER_LOG).read_text() and "Traceback" not in "".join(messages)
