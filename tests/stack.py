"""The services of docker/compose.yaml, by their own commands, as processes on loopback."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
from helpers import ROOT, find_program, get_free_port, require_dependency, wait_until
from ruamel.yaml import YAML

from dgtune.execution.local_node import kill_process_tree

SERVICES = YAML(typ="safe").load(ROOT / "docker/compose.yaml")["services"]

# The switch that keeps Ray on loopback also makes `ray start` refuse to add a node, with a message about Windows.
# This launcher skips that one check. The switch still applies wherever Ray chooses an address.
RAY_LAUNCHER = f"""#!{sys.executable}
import types
from ray.scripts import scripts
scripts.ray_constants = types.SimpleNamespace(**vars(scripts.ray_constants) | dict(ENABLE_RAY_CLUSTER=True))
scripts.main()
"""


class Stack:
    def __init__(self):
        # Short, for Ray's sockets, and open to PostgreSQL's user.
        self.directory = Path(tempfile.mkdtemp(prefix="stack", dir="/tmp"))
        self.directory.chmod(0o755)
        (self.directory / "bin").mkdir()
        (self.directory / "bin/ray").write_text(RAY_LAUNCHER)
        (self.directory / "bin/ray").chmod(0o755)
        (self.directory / "ray_bootstrap_config.yaml").write_text("{}")
        self.ports = {name: get_free_port() for name in ("postgres", "s3", "mlflow", "head", "dashboard")}
        self.secret = secrets.token_hex(16)
        self.tracking_uri = f"http://127.0.0.1:{self.ports['mlflow']}"
        self.jobs_address = f"http://127.0.0.1:{self.ports['dashboard']}"
        self.environment = {
            "HOME": str(self.directory),
            "PATH": f"{self.directory / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_TMPDIR": str(self.directory),
            # At their default low priority, workers starve while another test file uses the CPUs.
            "RAY_worker_niceness": "0",
            "RAY_raylet_start_wait_time_s": "120",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "AWS_EC2_METADATA_DISABLED": "true",
            "HF_HOME": os.environ.get("HF_HOME") or str(Path.home() / ".cache/huggingface"),
            "MLFLOW_TRACKING_URI": f"http://user:{self.secret}@127.0.0.1:{self.ports['mlflow']}",
        }
        self.processes = {}

    def get_s3_uri(self, name):
        options = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{self.ports['s3']}"
        return f"s3://key:{self.secret}@sweeps/{name}?{options}"

    def start(self):
        self._start_postgres()
        self._spawn("s3", ["moto_server", "--host", "127.0.0.1", "--port", str(self.ports["s3"])])
        waits = [
            self.start_mlflow(),
            self._start_ray(
                "head", "head", f"--ray-client-server-port={get_free_port()} --dashboard-agent-listen-port=0"
            ),
        ]
        for wait in waits:
            wait()
        urllib.request.urlopen(
            urllib.request.Request(f"http://127.0.0.1:{self.ports['s3']}/sweeps", method="PUT")
        ).close()
        for wait in [self.start_worker(name) for name in ("first", "second")]:
            wait()

    def start_autoscaling_head(self, head_resources, worker_resources):
        """A head whose workers Ray's own autoscaler starts and stops, through its fake multi-node provider."""
        address = f"127.0.0.1:{self.ports['head']}"
        config = {
            "cluster_name": "test",
            "max_workers": 1,
            "provider": {
                "type": "fake_multinode",
                "gcs_address": address,
                "use_node_id_as_ip": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
            },
            "available_node_types": {
                "ray.head.default": {"resources": head_resources, "node_config": {}, "max_workers": 0},
                "worker": {
                    "resources": worker_resources | {"object_store_memory": 10**8},
                    "node_config": {},
                    "min_workers": 0,
                    "max_workers": 1,
                },
            },
            "head_node_type": "ray.head.default",
            "idle_timeout_minutes": 0.1,
            "auth": {},
            "docker": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            "initialization_commands": [],
            "worker_setup_commands": [],
            "worker_start_ray_commands": [],
        }
        (self.directory / "autoscaler.yaml").write_text(json.dumps(config))
        del self.environment["MLFLOW_TRACKING_URI"]
        self.environment |= {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "0"}
        options = f"--port={self.ports['head']} --num-cpus={head_resources['CPU']} --num-gpus=0"
        options += " --include-dashboard=false --object-store-memory=100000000 --dashboard-agent-listen-port=0"
        options += f" --min-worker-port=0 --max-worker-port=0 --autoscaling-config={self.directory / 'autoscaler.yaml'}"
        environment = self.environment | {"AUTOSCALER_UPDATE_INTERVAL_S": "1", "PYTHONUNBUFFERED": "1"}
        self._spawn("head", ["ray", "start", "--head", "--block", *options.split()], environment)
        self._wait_until_healthy("head", ["grep", "-q", "Ray runtime started", self.directory / "head.log"], {})
        return address

    def count_raylets(self):
        count = 0
        for process in psutil.Process(self.processes["head"].pid).children(recursive=True):
            with suppress(psutil.Error):
                count += process.name() == "raylet" and process.status() != psutil.STATUS_ZOMBIE
        return count

    def stop(self):
        for name in list(self.processes):
            self.kill(name)
        shutil.rmtree(self.directory, ignore_errors=True)

    def get_listening_addresses(self):
        roots = [psutil.Process(process.pid) for process in self.processes.values()]
        pids = {process.pid for root in roots for process in [root, *root.children(recursive=True)]}
        return {entry.laddr.ip for entry in psutil.net_connections() if entry.status == "LISTEN" and entry.pid in pids}

    def kill(self, name):
        process = self.processes.pop(name)
        kill_process_tree(process.pid)
        process.wait()

    def start_mlflow(self):
        return self._start_service(
            "mlflow",
            "mlflow",
            MLFLOW_HOST="127.0.0.1",
            MLFLOW_PORT=str(self.ports["mlflow"]),
            MLFLOW_BACKEND_STORE_URI=f"postgresql+psycopg2://mlflow@127.0.0.1:{self.ports['postgres']}/postgres",
            MLFLOW_ARTIFACTS_DESTINATION=str(self.directory / "artifacts"),
            PGPASSWORD=self.secret,
        )

    def start_worker(self, name):
        return self._start_ray(name, "worker", "--num-cpus=2 --num-gpus=1")

    def _start_ray(self, name, service, options):
        return self._start_service(
            name,
            service,
            HEAD_HOST="127.0.0.1",
            HEAD_PORT=str(self.ports["head"]),
            DASHBOARD_HOST="127.0.0.1",
            DASHBOARD_PORT=str(self.ports["dashboard"]),
            AGENT_PORT=str(get_free_port()),
            DGTUNE_CACHE=str(self.directory / f"cache-{name}"),
            # Nodes on one machine must not share ports, or the directory that a job is unpacked in.
            RAY_OPTIONS=f"{options} --temp-dir={self.directory / name} "
            "--object-store-memory=100000000 --min-worker-port=0 --max-worker-port=0",
        )

    def _start_service(self, name, service, **overrides):
        """Start the Compose service, and return a function that waits for its health check to pass."""
        definition = SERVICES[service]
        environment = definition["environment"] | self.environment | overrides
        self._spawn(name, [part.replace("$$", "$") for part in definition["command"]], environment)
        check = definition["healthcheck"]["test"][1].replace("$$", "$")
        find_program(check.split()[0])
        return lambda: self._wait_until_healthy(name, ["sh", "-c", check], environment)

    def _start_postgres(self):
        initdb_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        binaries = require_dependency(initdb_paths, "PostgreSQL's server")[0]
        binaries, data = binaries.parent, self.directory / "postgres"
        user = "nobody" if os.geteuid() == 0 else None
        data.mkdir()
        if user:
            shutil.chown(data, user)
        (self.directory / "password").write_text(self.secret)
        options = [
            "--username=mlflow",
            "--auth=scram-sha-256",
            f"--pwfile={self.directory / 'password'}",
            "--no-sync",
            "-E",
            "UTF8",
        ]
        subprocess.run(
            [binaries / "initdb", *options, data], user=user, check=True, capture_output=True, cwd=self.directory
        )
        port = str(self.ports["postgres"])
        self._spawn(
            "postgres", [binaries / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"], user=user
        )
        self._wait_until_healthy("postgres", [binaries / "pg_isready", "--host=127.0.0.1", "--port", port], {})

    def _spawn(self, name, command, environment=None, user=None):
        with (self.directory / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command,
                env=os.environ | (environment or {}),
                cwd=self.directory,
                stdout=log,
                stderr=log,
                user=user,
                process_group=0,
            )

    def _wait_until_healthy(self, name, check, environment):
        def is_healthy():
            assert self.processes[name].poll() is None, (self.directory / f"{name}.log").read_text()
            return subprocess.run(check, env=os.environ | environment, capture_output=True).returncode == 0

        wait_until(is_healthy, name, interval=0.5)
