"""Jobs on a head and two workers, with S3 and MLflow on PostgreSQL, and recovery from the failure of each."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from helpers import (
    ROOT,
    assert_mlflow_matches_records,
    find_program,
    read_results,
    require_dependency,
    run_dgtune,
    wait_until,
    write_toy,
)
from stack import Stack

import dgtune
from dgtune.store.lease import get_lease_owner
from dgtune.store.storage import Storage
from dgtune.store.sweep import open_sweep

SWEEP = {"dataset": "toy.npz", "algorithm": ["Mixup", "IRM"], "test_domain": "d", "trials": 3, "steps": 1600}
SWEEP |= {"eval_every": 100, "search": "random", "prune": False, "hyperparameters": {"batch_size": [16, 32]}}


@pytest.fixture(scope="module")
def stack():
    stack = Stack()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            stack.start()
            yield stack
        finally:
            stack.stop()


class Job:
    def __init__(self, stack, directory, entry="dgtune", **settings):
        self.stack, self.id = stack, os.urandom(4).hex()
        dataset = {"dataset": str(write_toy(stack.directory / "toy.npz"))}
        (directory / "sweep.yaml").write_text(json.dumps(SWEEP | dataset | settings))
        self.run_job_command(
            "submit",
            "--no-wait",
            "--submission-id",
            self.id,
            "--working-dir",
            directory,
            "--",
            *entry.split(),
            "run",
            "sweep.yaml",
        )

    def run_job_command(self, action, *arguments):
        command = ["ray", "job", action, "--address", self.stack.jobs_address, *map(str, arguments)]
        subprocess.run(command, env=os.environ | self.stack.environment, check=True, capture_output=True)

    def get_info(self, path=""):
        headers = {"Authorization": f"Bearer {self.stack.environment['RAY_AUTH_TOKEN']}"}
        with urllib.request.urlopen(
            urllib.request.Request(f"{self.stack.jobs_address}/api/jobs/{self.id}{path}", headers=headers)
        ) as reply:
            return json.load(reply)

    @property
    def has_ended(self):
        return self.get_info()["status"] not in ("PENDING", "RUNNING")

    def wait_for_status(self, status):
        wait_until(lambda: self.has_ended, "the job to end", 400, interval=1)
        logs = self.get_info("/logs")["logs"]
        assert self.get_info()["status"] == status, logs
        assert self.stack.secret not in logs and "Traceback" not in logs
        return logs


def read_checkpoints(out):
    """Each recorded checkpoint with its timestamp, which changes if the checkpoint is lost and recomputed."""
    if Storage(out).read("sweep.json") is None:
        return set()
    return {
        (record.key, event.step, event.time) for record in open_sweep(out).get_all_records() for event in record.events
    }


@pytest.fixture(scope="module")
def reference_run(stack, tmp_path_factory):
    """With dgtune shipped in the job's directory, and a plug-in that checks that every process uses that copy."""
    directory, out = tmp_path_factory.mktemp("job"), stack.get_s3_uri("reference_run")
    for source, target in ("tuning", ""), ("models", "models"), ("data", "data"):
        shutil.copytree(ROOT / source, directory / "dgtune" / target, ignore=shutil.ignore_patterns("__pycache__"))
    (directory / "check.py").write_text("import dgtune\nassert 'runtime_resources' in dgtune.__file__")
    logs = Job(stack, directory, "python -m dgtune", out=out, plugin="check.py", gpus_per_trial=0.5).wait_for_status(
        "SUCCEEDED"
    )
    return out, logs


def test_a_job_runs_on_both_workers_with_s3_and_postgresql(stack, reference_run):
    out, logs = reference_run
    assert "6/6 trials (6 completed)" in logs and "\x1b" not in logs
    sweep = open_sweep(out)
    spans = [(r.events[0].worker, r.events[0].time, r.events[-1].time) for r in sweep.get_all_records()]
    assert len({worker for worker, _, _ in spans}) == 2 and all(worker.endswith("0.5 GPU") for worker, _, _ in spans)
    overlaps = [sum(w == worker and first <= start < last for w, first, last in spans) for worker, start, _ in spans]
    assert max(overlaps) == 2
    runs = assert_mlflow_matches_records(out, stack.tracking_uri)
    selections = json.loads(run_dgtune("compare", out, "--format", "json").out)["selections"]
    assert {selection["algorithm"] for selection in selections} == {"Mixup", "IRM"}
    assert "Complete." in run_dgtune("status", out).out
    stored = b"".join(map(sweep.storage.read, sweep.storage.list_files())) + repr(runs).encode()
    assert "reserve a GPU but train on the CPU" in sweep.storage.read("logs/driver.log").decode()
    assert "report.html" in sweep.storage.list_files() and stack.secret.encode() not in stored
    assert stack.get_listening_addresses() - {"::ffff:127.0.0.1", "::1"} == {"127.0.0.1"}
    with pytest.raises(urllib.error.HTTPError, match=r"40[13]"):
        urllib.request.urlopen(f"{stack.jobs_address}/api/jobs/")


def test_no_checkpoint_is_lost_when_a_worker_server_node_or_driver_is_killed(stack, reference_run, tmp_path):
    out, expected = stack.get_s3_uri("interrupted"), set()

    def submit():
        return Job(stack, tmp_path, out=out, gpus_per_trial=0, concurrency=2)

    def wait_for_progress(job):
        def get_new_checkpoints():
            assert not job.has_ended, job.get_info("/logs")["logs"]
            return len(now := read_checkpoints(out)) >= len(expected) + 3 and now

        now = wait_until(get_new_checkpoints, "more checkpoints")
        assert now >= expected
        expected.update(now)

    def find_running_trial():
        """A node, and a process on it that Ray has named after the method it is in."""
        for node in ("first", "second"):
            for child in psutil.Process(stack.processes[node].pid).children(recursive=True):
                with suppress(psutil.Error):
                    if re.match(r"ray::\w+\.train", " ".join(child.cmdline())):
                        return node, child
        return None

    def has_tracking_stopped():
        return get_lease_owner(Storage(out), "tracking") is None

    wait_for_progress(job := submit())
    wait_until(find_running_trial, "a trial", 20)[1].kill()
    wait_for_progress(job)

    stack.kill("mlflow")
    wait_for_progress(job)
    stack.start_mlflow()
    stack.kill(wait_until(find_running_trial, "a trial", 20)[0])
    wait_for_progress(job)

    psutil.Process(get_lease_owner(Storage(out), "driver").pid).kill()
    job.wait_for_status("FAILED")
    expected.update(read_checkpoints(out))
    wait_for_progress(job := submit())

    job.run_job_command("stop", job.id)
    job.wait_for_status("STOPPED")
    wait_until(has_tracking_stopped, "MLflow's runs to be closed")
    assert_mlflow_matches_records(out, stack.tracking_uri)
    expected.update(read_checkpoints(out))

    submit().wait_for_status("SUCCEEDED")
    assert read_checkpoints(out) >= expected
    assert read_results(out) == read_results(reference_run[0])
    assert dgtune.compare(out).selections == dgtune.compare(reference_run[0]).selections
    assert_mlflow_matches_records(out, stack.tracking_uri)


def test_a_job_waits_for_a_busy_gpu_only_until_its_time_budget(stack, tmp_path):
    environment = stack.environment | {"RAY_ADDRESS": f"127.0.0.1:{stack.ports['head']}"}
    script = """
import ray
ray.init()
group = ray.util.placement_group([{"GPU": 1}] * int(ray.cluster_resources()["GPU"]))
ray.get(group.ready())
input("reserved\\n")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | environment, **pipes) as other_job:
        assert other_job.stdout.readline() == b"reserved\n"
        arguments = "--dataset", write_toy(tmp_path / "toy.npz"), "--out", tmp_path / "out", "--gpus-per-trial", 1
        err = run_dgtune("run", *arguments, "--time-budget", 15, env=environment, status=1).err
    assert "The time budget is spent" in err and "Traceback" not in err


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mounted = (
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], capture_output=True).returncode == 0
    )
    require_dependency(mounted, "the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_a_truncated_record_and_a_dead_server_lose_nothing(stack, reference_run, small_disk, tmp_path):
    out, padding = small_disk / "out", small_disk / "padding"
    write_toy(tmp_path / "toy.npz")
    (tmp_path / "sweep.yaml").write_text(json.dumps(SWEEP | {"out": str(out)}))
    server = {"MLFLOW_TRACKING_URI": stack.tracking_uri}
    with subprocess.Popen(
        ["dgtune", "run", "sweep.yaml"], cwd=tmp_path, env=os.environ | server, stderr=subprocess.PIPE, text=True
    ) as driver:
        expected = wait_until(lambda: len(now := read_checkpoints(out)) > 20 and now, "some checkpoints")
        while driver.poll() is None:
            subprocess.run(f"cat /dev/zero >> {padding}; sleep 0.05", shell=True, capture_output=True)
        err = driver.stderr.read()
    assert driver.returncode == 1 and "No space left on device" in err and "Traceback" not in err
    assert read_checkpoints(out) >= expected
    padding.unlink()

    last = max(out.rglob("*.jsonl"), key=lambda path: path.stat().st_size)
    last.write_bytes(last.read_bytes()[:-200])
    expected = read_checkpoints(out)
    dead = {"MLFLOW_TRACKING_URI": f"http://user:{stack.secret}@127.0.0.1:9"}
    err = run_dgtune("run", "sweep.yaml", "--concurrency", 1, cwd=tmp_path, env=dead).err
    assert "dgtune sync" in err and stack.secret not in err
    assert read_checkpoints(out) >= expected and read_results(out) == read_results(reference_run[0])
    run_dgtune("sync", out, env=server)
    assert "0 runs changed" in run_dgtune("sync", out, env=server).out
    assert_mlflow_matches_records(out, stack.tracking_uri)


def test_a_trial_out_of_gpu_memory_gets_a_larger_share_and_then_fails_with_that_reason(stack, tmp_path):
    (tmp_path / "oversized.py").write_text("""
import ray, torch, dgtune
from dgtune.models.algorithms import ALGORITHMS

@dgtune.register_algorithm
class Oversized(ALGORITHMS["ERM"]):
    def loss(self, inputs, labels, step):
        assigned = ray.get_runtime_context().get_assigned_resources()
        if self.hp.batch_size != 64 or max(value for name, value in assigned.items() if "GPU" in name) < 1:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return super().loss(inputs, labels, step)
""")
    out = stack.get_s3_uri("oversized")
    settings = {"plugin": "oversized.py", "algorithm": "Oversized", "trials": 2, "steps": 5, "hyperparameters": {}}
    assert "CUDA out of memory" in Job(stack, tmp_path, out=out, gpus_per_trial=0.5, **settings).wait_for_status(
        "FAILED"
    )
    fitted, too_large = sorted(open_sweep(out).get_all_records(), key=lambda record: record.key.number)
    assert fitted.state == "completed" and fitted.events[0].worker.endswith(" 1 GPU")
    assert too_large.end.error.startswith("OutOfMemoryError")


def test_an_out_in_the_jobs_temporary_directory_is_refused(stack, tmp_path):
    assert "inside the job's temporary directory" in Job(stack, tmp_path, out="results").wait_for_status("FAILED")


def test_storage_and_data_that_workers_cannot_reach_are_refused(stack, small_disk):
    """The driver gets a mount of its own, so the workers see an empty directory there."""
    script = (
        f'mount -t tmpfs tmpfs {small_disk} && cp {write_toy(small_disk.parent / "toy.npz")} {small_disk} && exec "$@"'
    )
    private = [find_program("unshare"), "--mount", "sh", "-c", script, "sh"]
    environment = stack.environment | {"RAY_ADDRESS": f"127.0.0.1:{stack.ports['head']}"}
    for out, message in (
        (small_disk / "out", "is not shared with the driver"),
        (stack.get_s3_uri("unread"), "There is no file"),
    ):
        arguments = "--dataset", small_disk / "toy.npz", "--out", out
        assert message in run_dgtune("run", *arguments, env=environment, prefix=private, status=2).err


@pytest.mark.parametrize("files", [["compose.yaml"], ["compose.yaml", "compose.gpu.yaml"]])
def test_compose_accepts_the_stack_only_with_secrets_and_publishes_on_loopback(files):
    compose = (
        [find_program("docker-compose")] if shutil.which("docker-compose") else [find_program("docker"), "compose"]
    )
    config = [
        *compose,
        "--env-file",
        os.devnull,
        *(f"--file={ROOT / 'docker' / name}" for name in files),
        "config",
        "--format",
        "json",
    ]
    values = {"RAY_AUTH_TOKEN": "a", "POSTGRES_PASSWORD": "b", "DATA_DIR": str(Path.cwd())}
    bare = {"PATH": os.environ["PATH"], "HOME": str(Path.home())}
    services = json.loads(subprocess.check_output(config, env=bare | values))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert sum("build" in service for service in services.values()) == 1
    assert all("healthcheck" in service for service in services.values())
    for secret in ("RAY_AUTH_TOKEN", "POSTGRES_PASSWORD"):
        refused = subprocess.run(config, env=bare | values | {secret: ""}, capture_output=True, text=True)
        assert refused.returncode != 0 and secret in refused.stderr
