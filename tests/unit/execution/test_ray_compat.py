"""Each private Ray API that `ray_compat` relies on. Importing it already fails if a module or class is gone."""

import inspect
import os
import subprocess
import sys

from ray._private import ray_constants, services, utils, worker
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.runtime_env.context import RuntimeEnvContext

from dgtune.execution import ray_compat


def test_the_node_accepts_our_parameters_and_overrides():
    names = {"num_cpus", "object_store_memory", "temp_dir", "include_log_monitor", "no_monitor", "setup_worker_path"}
    assert names <= set(inspect.signature(RayParams).parameters)
    assert {"head", "shutdown_at_exit", "spawn_reaper"} <= set(inspect.signature(Node).parameters)
    assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes)
    assert isinstance(Node.address, property) and callable(utils.get_dashboard_dependency_error)
    assert "utils.get_dashboard_dependency_error()" in inspect.getsource(services.start_raylet)


def test_a_worker_gets_its_arguments_and_environment(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["launcher"])
    monkeypatch.setenv("WORKER_VALUE", "old")
    (script := tmp_path / "worker.py").touch()
    context = RuntimeEnvContext(env_vars={"WORKER_VALUE": "new"}).serialize()
    ray_compat.run_worker(["-s", str(script), "--id=1", f"--serialized-runtime-env-context={context}", "--language=A"])
    assert sys.argv == [str(script), "--id=1"] and os.environ["WORKER_VALUE"] == "new"


def test_the_loopback_switch_is_set_and_restored(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    with ray_compat.keep_loopback_address():
        assert not ray_constants.ENABLE_RAY_CLUSTER and "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(
            services
        )
    assert ray_constants.ENABLE_RAY_CLUSTER


def test_connection_state_is_readable():
    assert worker._global_node is None and callable(Node.is_head)
    assert not ray_compat.is_head_in_process() and not ray_compat.is_client_connected()


def test_importing_dgtune_stops_ray_from_uploading_the_directory_under_uv():
    script = "import dgtune; from ray._private import ray_constants as c; print(c.RAY_ENABLE_UV_RUN_RUNTIME_ENV)"
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ENABLE_UV_RUN_RUNTIME_ENV"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "False\n"
