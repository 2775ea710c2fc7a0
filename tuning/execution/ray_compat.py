"""Every use of a private Ray API. tests/unit/execution/test_ray_compat.py fails when one of them changes."""

import argparse
import os
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants, utils, worker
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.runtime_env.context import RuntimeEnvContext

# Only small results pass through the object store, and reserving Ray's default 30% of memory is slow.
_OBJECT_STORE_BYTES = 200 * 2**20


class _HeadNode(Node):
    def start_api_server(self, **options: Any) -> None:
        """Without a dashboard this process would only report usage, and starting it takes over a second."""


def start_head_node(directory: Path, cpu_count: int, worker_launcher: str | None, forward_output: bool) -> str:
    """Start a head node without the autoscaler, dashboard and metrics agent of `ray.init`, and return its address.

    The raylet runs the script `worker_launcher`, if there is one, in place of Ray's setup_worker.py. This function
    modifies Ray for the rest of the process.
    """
    # Ray then starts the node's agent in minimal mode, which imports no web server or metrics exporter.
    utils.get_dashboard_dependency_error = ImportError
    parameters = RayParams(
        num_cpus=cpu_count,
        object_store_memory=_OBJECT_STORE_BYTES,
        temp_dir=str(directory),
        include_dashboard=False,
        include_log_monitor=forward_output,  # type: ignore[arg-type]
        no_monitor=True,
        setup_worker_path=worker_launcher,
    )
    return str(_HeadNode(parameters, head=True, shutdown_at_exit=False, spawn_reaper=True).address)


def run_worker(arguments: list[str]) -> None:
    """Become the worker that the raylet requested with `arguments`. Only environment variables are applied."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--serialized-runtime-env-context", default="{}")
    parser.add_argument("--language")
    options, remaining = parser.parse_known_args(arguments)
    os.environ.update(RuntimeEnvContext.deserialize(options.serialized_runtime_env_context).env_vars)
    # Interpreter flags such as -s precede the script.
    sys.argv = remaining[next(index for index, value in enumerate(remaining) if not value.startswith("-")) :]
    runpy.run_path(sys.argv[0], run_name="__main__")


@contextmanager
def keep_loopback_address() -> Iterator[None]:
    """Stop Ray from replacing 127.0.0.1 by a routable address. Ray reads the variable for this only at import."""
    previous_value, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = previous_value


def is_head_in_process() -> bool:
    """Whether this process started its own node with `ray.init`."""
    return worker._global_node is not None and bool(worker._global_node.is_head())


def is_client_connected() -> bool:
    return bool(ray.util.client.ray.is_connected())
