"""The private Ray node: its limits, logs and cleanup."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import ray
from helpers import find_program, get_free_port, run_dgtune, wait_until
from ray import tune

import dgtune
from dgtune.models.hyperparameters import log_uniform

PLUGIN = """
import os, time, dgtune
from dgtune.models.algorithms import ALGORITHMS

@dgtune.register_algorithm
class Slow(ALGORITHMS["ERM"]):
    def loss(self, inputs, labels, step):
        if step == 0:
            print("using", os.environ["SERVICE_PASSWORD"], "on", len(os.sched_getaffinity(0)))
            time.sleep(2.5)
        return super().loss(inputs, labels, step)
"""


def test_a_run_with_one_cpu_a_dead_proxy_and_an_unusable_gpu_logs_its_trial(toy, tmp_path):
    (tmp_path / "slow.py").write_text(PLUGIN)
    proxy = f"http://127.0.0.1:{get_free_port()}"
    environment = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
    environment |= {"SERVICE_PASSWORD": "hunter2hunter2", "DGTUNE_STALL_TIMEOUT": "1"}
    environment |= {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "999"}
    arguments = "--dataset", toy, "--plugin", "slow.py", "--algorithm", "Slow", "--trials", 1, "--steps", 2
    arguments += "--test-domain", "d"
    prefix = find_program("taskset"), "-c", str(min(os.sched_getaffinity(0)))
    err = run_dgtune("run", *arguments, "--out", "out", "--verbose", cwd=tmp_path, env=environment, prefix=prefix).err
    assert "The nodes have: 1 CPU and 1 GPU." in err and "; 1 CPU a trial" in err
    assert "PyTorch cannot use the GPU" in err and "may have stalled" in err
    assert "using *** on 1" in err and "hunter2" not in err and "grpc" not in err.lower()
    assert "Failed to fetch metrics" not in err
    (trial_log,) = (tmp_path / "out/logs/trials").rglob("*.log")
    assert trial_log.read_text() == "using *** on 1\n"
    assert "may have stalled" in (tmp_path / "out/logs/driver.log").read_text()


def test_a_failed_start_is_a_message_and_its_log_is_kept(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", "not JSON")
    with pytest.raises(dgtune.DgtuneError, match="Ray did not start"):
        dgtune.run(dataset=toy, out=tmp_path, quiet=True)
    assert "Ray's node.log" in (tmp_path / "logs/driver.log").read_text()


def test_a_killed_drivers_node_stops_and_deletes_its_directory():
    script = """
from dgtune.execution.local_node import LocalNode
node = LocalNode(fork_workers=False)
node.wait_for_address()
input(f"{node._directory}\\n")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        directory = Path(driver.stdout.readline().decode().strip())
        processes = psutil.Process(driver.pid).children(recursive=True)
        listeners = [c for process in processes for c in process.net_connections() if c.status == "LISTEN"]
        assert {c.laddr.ip for c in listeners} - {"::ffff:127.0.0.1", "::1"} == {"127.0.0.1"}
        assert (directory / "session_latest").exists()
        driver.kill()
    wait_until(lambda: not directory.exists(), "the directory's deletion", 30)
    assert all(p.status() == psutil.STATUS_ZOMBIE for p in psutil.wait_procs(processes, timeout=2)[1])


def test_a_restored_tuner_continues_with_the_saved_searcher(tmp_path):
    failure_marker = tmp_path / "fail"

    def train(config):
        if failure_marker.exists() and config["lr"] != 0.01:
            raise ValueError("interrupted")
        return {"step": 1, "cross_entropy": abs(config["lr"] - 0.01), "mmd": 0.0}

    failure_marker.touch()
    space = {"lr": log_uniform(1e-4, 1e-1, default=0.01)}
    searcher = dgtune.Searcher(space, steps=1)
    with dgtune.ray_session(quiet=True):
        interrupted = tune.Tuner(
            train,
            tune_config=tune.TuneConfig(search_alg=searcher, num_samples=2, max_concurrent_trials=1, reuse_actors=True),
            run_config=tune.RunConfig(name="run", storage_path=str(tmp_path), verbose=0),
        ).fit()
        failure_marker.unlink()
        results = tune.Tuner.restore(str(tmp_path / "run"), train, resume_errored=True).fit()
    assert not ray.is_initialized() and len(interrupted.errors) == 1 and not results.errors
    # The best trial ended before the restore, so only the saved state can supply it.
    restored = dgtune.Searcher(space, steps=1)
    restored.restore_from_dir(str(tmp_path / "run"))
    assert restored.best() == searcher.best() == (interrupted[0].metrics["trial_id"], 1)
