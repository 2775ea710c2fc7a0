import json
import os
import shutil
import socket
import subprocess
import time
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from dgtune.models.config import TrainingConfig
from dgtune.models.hyperparameters import Range
from dgtune.models.results import DomainMetrics, Evaluation, TestMetrics, ValidationMetrics

ROOT = Path(__file__).parent.parent


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


def require_dependency(value, description):
    """Return `value` if it is true. Otherwise skip the test or, in CI, fail it."""
    if not value:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")
    return value


def find_program(name):
    return require_dependency(shutil.which(name), f"{name} on PATH")


def run_dgtune(*arguments, status=0, cwd=None, env=None, prefix=()):
    """The installed command, in a process of its own."""
    process = subprocess.run(
        [*prefix, "dgtune", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=400,
    )
    assert process.returncode == status, process.stdout + process.stderr
    return CommandResult(process.returncode, process.stdout, process.stderr)


def wait_until(condition, description, timeout_seconds=300, interval=0.2):
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(interval)
    return value


def get_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def create_toy_arrays(per_domain=150):
    """Three classes in four domains, each with a shift of its own."""
    random = np.random.RandomState(0)
    domain = np.repeat(np.arange(4), per_domain)
    y = random.randint(3, size=len(domain))
    x = 1.2 * random.randn(3, 8)[y] + 0.3 * random.randn(4, 8)[domain] + random.randn(len(y), 8)
    return {"x": x, "y": y, "domain": np.array(list("abcd"))[domain]}


def write_toy(path, **changes):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **create_toy_arrays() | changes)
    return path


def create_checkpoint(step, cross_entropy=1.0, mmd=0.3, accuracies=(0.5, 0.5), averaged=False):
    domains = {f"d{index}": DomainMetrics(value, cross_entropy) for index, value in enumerate(accuracies)}
    return ValidationMetrics.from_domains(step, domains, mmd, "averaged" if averaged else "plain")


def write_sweep(
    directory,
    algorithms=("ERM",),
    domains=("a", "b", "c"),
    seeds=(0,),
    trials=3,
    steps=4,
    dataset="toy",
    backbones=("mlp",),
    test_domains=None,
):
    """A finished sweep of random metrics. By default each domain is the test domain in turn."""
    from dgtune.store.keys import Cell, TrialKey
    from dgtune.store.manifest import BackboneEntry, Budget, DatasetEntry, Manifest, SearchConfig
    from dgtune.store.records import EvaluationEvent, TrialEndEvent, TrialRecord, TrialStartEvent, TrialState
    from dgtune.store.serialization import serialize_record, write_manifest
    from dgtune.store.storage import Storage

    storage, random = Storage(directory), np.random.RandomState(0)
    cells = [Cell(dataset, *values) for values in product(algorithms, test_domains or domains, seeds, backbones)]
    spaces = {algorithm: {"lr": Range(0.5, 0.0, 1.0), "weight_decay": Range(0.5, 0.0, 1.0)} for algorithm in algorithms}
    entries = {
        name: BackboneEntry(TrainingConfig(name, steps=steps, eval_every=1), directory=name, search_spaces=spaces)
        for name in backbones
    }
    datasets = {dataset: DatasetEntry(dataset, None, tuple(domains), "", entries)}
    budgets = [Budget(cell, trials) for cell in cells]
    manifest = Manifest("0" * 32, Path(directory).name, 1.0, SearchConfig(), datasets, budgets)
    write_manifest(storage, manifest)

    def sample(count):
        return random.rand(count).tolist()

    def create_event(cell, step):
        seen = {name: DomainMetrics(*sample(7), 30, 1.0, *sample(3)) for name in domains if name != cell.test_domain}
        test = None if cell.test_domain is None else TestMetrics(*sample(7), 120, 1.0, *sample(1))
        evaluation = Evaluation(ValidationMetrics.from_domains(step, seen, random.rand()), test)
        return EvaluationEvent(step, [evaluation], 2.0 + step)

    for cell, number in product(cells, range(trials)):
        start = TrialStartEvent(TrialKey(cell, number), {"lr": random.rand(), "weight_decay": random.rand()}, time=2.0)
        events = [create_event(cell, step) for step in range(1, steps + 1)]
        record = TrialRecord(start, events, TrialEndEvent(TrialState.COMPLETED, 9.0))
        storage.write(manifest.get_trial_files(record.key).record, serialize_record(record), durable=False)
    return directory


def read_results(out, with_test=True):
    """Each trial's state, hyperparameters and metrics, without times and workers."""
    from dgtune.store.sweep import open_sweep

    return {
        record.key: (
            record.state,
            record.hyperparameters,
            [(result.validation, result.test if with_test else None) for result in record.iterate_evaluations()],
        )
        for record in open_sweep(out).get_all_records()
    }


def assert_mlflow_matches_records(out, uri=None):
    """One run for each trial, none left running, and each curve logged once. Returns the runs."""
    from mlflow import MlflowClient

    from dgtune.store.sweep import open_sweep
    from dgtune.tracking.address import get_tracking_address

    sweep = open_sweep(out)
    client = MlflowClient(uri or get_tracking_address(sweep).uri)
    (experiment,) = [item for item in client.search_experiments() if sweep.manifest.id[:8] in item.name]
    runs = client.search_runs([experiment.experiment_id])
    by_key = {run.data.tags["dgtune.key"]: run for run in runs}
    assert len(by_key) == len(runs)
    assert [run.info.run_name for run in runs if run.info.status == "RUNNING"] == []
    assert sum(run.data.tags["kind"] == "trial" for run in runs) == len(sweep.get_all_records())
    for record in sweep.get_all_records():
        history = client.get_metric_history(
            by_key[sweep.manifest.get_trial_files(record.key).path].info.run_id, "cross_entropy"
        )
        recorded = [(item.step, item.evaluations[0].validation.cross_entropy) for item in record.events]
        assert sorted((point.step, point.value) for point in history) == recorded
    return by_key


def read_reference(shared, name):
    return json.loads((shared / "reference" / name).read_text())
