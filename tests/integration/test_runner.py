"""Whole sweeps on a real local Ray."""

import json
import os
import signal
import subprocess
from collections import Counter

import pytest
from helpers import assert_mlflow_matches_records, get_free_port, read_results, run_dgtune, wait_until
from in_process import run_in_process

import dgtune
from dgtune.store.keys import TrialKey
from dgtune.store.sweep import open_sweep

PLUGIN = """
import numpy as np, torch, dgtune
from dgtune.models.algorithms import ALGORITHMS

ERM = ALGORITHMS["ERM"]

@dgtune.register_dataset("Blobs")
def read_blobs(data_dir):
    y = np.arange(300) % 2
    return dgtune.Dataset.from_arrays(np.random.RandomState(0).randn(300, 4) + y[:, None], y, np.arange(300) // 100)

@dgtune.register_discrepancy("constant")
def compute_constant(features):
    return torch.tensor(0.125 * len(features))

@dgtune.register_rule("latest")
def score_latest(checkpoint):
    return -checkpoint.step

@dgtune.register_algorithm
class Flaky(ERM):
    def loss(self, inputs, labels, step):
        if self.hp.batch_size == 64 and step == 10:
            raise ValueError("the default trial is broken")
        return super().loss(inputs, labels, step)

@dgtune.register_algorithm
class Diverging(ERM):
    def loss(self, inputs, labels, step):
        return super().loss(inputs, labels, step) * (float("nan") if step == 9 else 1)

@dgtune.register_algorithm
class Broken(ERM):
    def loss(self, inputs, labels, step):
        raise KeyError(f"no batch of {self.hp.batch_size}")
"""


def test_a_default_sweep_that_is_interrupted_and_resumed_equals_an_uninterrupted_one(toy, tmp_path):
    out, settings = tmp_path / "out", {"dataset": toy, "test_domain": "d", "trials": 12, "steps": 320}
    arguments = ["run", "--out", str(out), "--concurrency", "1"]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]

    def count_records():
        return len(open_sweep(out).get_all_records()) if (out / "sweep.json").exists() else 0

    with subprocess.Popen(["dgtune", *arguments, *flags], stderr=subprocess.PIPE, text=True, process_group=0) as driver:
        try:
            wait_until(count_records, "the first trial", interval=0.05)
            # Suspended, the driver keeps its lease and cannot finish during this check.
            driver.send_signal(signal.SIGSTOP)
            with pytest.raises(dgtune.DgtuneError, match=f"process {driver.pid}"):
                dgtune.run(out=out)
            driver.send_signal(signal.SIGCONT)
            wait_until(lambda: count_records() > 6, "a trial that TPE suggested", interval=0.02)
        finally:
            os.killpg(driver.pid, signal.SIGINT)
            driver.send_signal(signal.SIGCONT)
        _, err = driver.communicate(timeout=90)
    assert driver.returncode == 1 and "Interrupted by SIGINT" in err and "Traceback" not in err
    assert not open_sweep(out).count_trials_by_state()["failed"]
    assert "Stopped with" in run_dgtune("status", out).out
    assert_mlflow_matches_records(out)

    run_dgtune(*arguments)
    sweep = open_sweep(out)
    assert set(sweep.count_trials_by_state()) == {"completed", "pruned"}
    (cell,) = sweep.cells
    run_in_process(out=tmp_path / "whole", precision=sweep.manifest.get_training_config(cell).precision, **settings)
    assert read_results(out) == read_results(tmp_path / "whole")
    selections = dgtune.compare(out).selections
    assert selections == dgtune.compare(tmp_path / "whole").selections

    runs, cell_path = assert_mlflow_matches_records(out), sweep.manifest.get_cell_path(cell)
    assert runs[cell_path].data.tags["mlflow.parentRunId"] == runs["sweep"].info.run_id
    for record in sweep.get_all_records():
        run = runs[sweep.manifest.get_trial_files(record.key).path]
        assert run.data.tags["mlflow.parentRunId"] == runs[cell_path].info.run_id
        assert (run.data.tags["state"], run.data.params["lr"]) == (record.state, str(record.hyperparameters["lr"]))
    for selection in selections:
        logged = runs[f"{cell_path}/pick/{selection.rule}"].data.metrics
        assert (logged["selected_step"], logged["selected_test_accuracy"]) == (selection.step, selection.test_accuracy)
    assert set(sweep.storage.list_files("weights")) == {
        sweep.manifest.get_trial_files(TrialKey(cell, selection.trial)).get_weights_file(
            selection.step, selection.variant
        )
        for selection in selections
    }


def test_random_search_gives_the_same_records_in_parallel_and_in_increments(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{get_free_port()}")
    settings = {"dataset": toy, "test_domain": "d", "steps": 12, "eval_every": 4, "search": "random", "prune": False}
    settings |= {"precision": "float32"}
    cells = {"algorithm": ["Mixup", "IRM"], "seed": [0, 1], "trials": 3, "leave_one_out": True}
    run_in_process(out=tmp_path / "whole", **cells, **settings)
    run_in_process(out=tmp_path / "extended", algorithm="Mixup", trials=2, **settings)
    modification_times = {path: path.stat().st_mtime_ns for path in (tmp_path / "extended").rglob("*.jsonl")}
    with dgtune.ray_session(quiet=True):
        stopped = dgtune.run(out=tmp_path / "extended", time_budget=0.001, quiet=True, **cells, **settings)
        outcome = dgtune.run(out=tmp_path / "extended", concurrency=2, quiet=True, **cells, **settings)
        with pytest.raises(dgtune.InputError, match="4096 CPU"):
            dgtune.run(out=tmp_path / "oversized", cpus_per_trial=4096, gpus_per_trial=0, quiet=True, **settings)
    assert not stopped.is_complete and stopped.stopped_because == "The time budget is spent"
    assert outcome.is_complete and outcome.trials == Counter(completed=48) and outcome.comparison.neutral
    assert len(modification_times) == 2 and all(p.stat().st_mtime_ns == t for p, t in modification_times.items())
    assert read_results(tmp_path / "extended") == read_results(tmp_path / "whole")
    assert "leave-one-out" in outcome.comparison.rules


def test_plugins_reach_workers_and_only_a_repeated_error_aborts_the_sweep(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "sweep.yaml").write_text(
        "plugin: mine.py\ndataset: blobs\nalgorithm: [Flaky, Diverging, Broken]\ntest_domain: 2\nobjective: latest\n"
        "discrepancy: constant\ntrials: 4\nsteps: 20\neval_every: 4\nprune: false\nconcurrency: 1\nout: out\n"
    )
    _, out, err = run_dgtune("run", "sweep.yaml", cwd=tmp_path, status=1)
    assert "1 trial failed: ValueError: the default trial is broken" in err and "latest" in out
    assert "Broken trials failed with the same error: KeyError: 'no batch of" in err
    assert "Traceback" not in err and "\x1b" not in out + err
    sweep = open_sweep(tmp_path / "out")
    assert sweep.count_trials_by_state() == Counter(completed=3, failed=4, diverged=4, waiting=1)
    records = sweep.get_all_records()
    assert {record.step for record in records if record.state == "diverged"} == {8}
    assert {result.validation.mmd for record in records for result in record.iterate_evaluations()} == {0.25}
    runs = assert_mlflow_matches_records(tmp_path / "out").values()
    assert Counter(run.info.status for run in runs if run.data.tags["kind"] == "trial") == Counter(FINISHED=3, FAILED=8)
    assert 'raise ValueError("the default' in run_dgtune("status", "out", "--tracebacks", cwd=tmp_path).out
    # Opening a sweep runs no code from it.
    assert "latest" not in json.loads(run_dgtune("compare", "out", "--format", "json", cwd=tmp_path).out)["rules"]
