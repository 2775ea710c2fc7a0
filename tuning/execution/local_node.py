"""The driver's handle on a private Ray node, which runs `node_process` as a child. This module does not import Ray."""

import json
import logging
import os
import re
import secrets
import site
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import psutil

from dgtune.data.cache import get_cache_directory
from dgtune.execution.environment import REAL_HOME_VARIABLE, get_cluster_address, get_proxy_bypass
from dgtune.execution.temporary import create_temporary_directory
from dgtune.utils.errors import DgtuneError
from dgtune.utils.logs import get_last_lines, remove_credentials

_logger = logging.getLogger(__name__)
# One token for the process, because Ray caches the first one that it reads.
_TOKEN = secrets.token_hex(32)
_ENTRY_POINT = "import sys; sys.path[:] = sys.argv[2:]; from dgtune.execution.node_process import main; main()"
_NODE_LOG = "node.log"
_MAX_BYTES_PER_LOG = 8 * 2**10
_MAX_LOG_COUNT = 20
# Ray writes lines such as ":job_id:01000000" to each worker's log.
_LOG_HEADER = re.compile(r"^:\w+:.*\n", re.MULTILINE)


def get_auth_token() -> str:
    return os.environ.get("RAY_AUTH_TOKEN") or _TOKEN


class LocalNode:
    """Starts in the background. With `fork_workers`, workers are forked from one process that has imported PyTorch."""

    def __init__(self, fork_workers: bool, forward_output: bool = False) -> None:
        with ExitStack() as stack:
            self._directory = directory = stack.enter_context(create_temporary_directory())
            # A head node queries cloud metadata addresses unless this file is in its HOME.
            (directory / "ray_bootstrap_config.yaml").write_text("{}\n")
            options = {"directory": str(directory), "fork_workers": fork_workers, "forward_output": forward_output}
            with (directory / _NODE_LOG).open("wb") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _ENTRY_POINT, json.dumps(options), *map(str, sys.path)],
                    env=os.environ | _create_environment(directory),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    # Ctrl-C reaches only the driver, which stops the node after recording the trials.
                    start_new_session=True,
                )
            stack.enter_context(self._process)
            stack.callback(kill_process_tree, self._process.pid)
            self._stack = stack.pop_all()

    def wait_for_address(self) -> str:
        assert self._process.stdout is not None
        if address := self._process.stdout.readline().decode().strip():
            return address
        self.copy_logs("gcs_server.out", "raylet.out")
        cause = _read_log(self._directory / _NODE_LOG).rpartition("\n")[2]
        raise DgtuneError(remove_credentials(f"Ray did not start: {cause}"))

    def copy_logs(self, *extra_names: str) -> None:
        """Log the end of each Ray process's standard error, and of the files `extra_names`."""
        patterns = [_NODE_LOG, *(f"session_latest/logs/{name}" for name in (*extra_names, "*.err"))]
        logs = [(path.name, _read_log(path)) for pattern in patterns for path in sorted(self._directory.glob(pattern))]
        for name, text in [log for log in logs if log[1]][:_MAX_LOG_COUNT]:
            _logger.info("Ray's %s:\n%s", name, text)

    def close(self) -> None:
        self._stack.close()


_prestarted_nodes: ContextVar[list[LocalNode]] = ContextVar("prestarted_nodes")


@contextmanager
def prestart_local_node() -> Iterator[None]:
    """Start the node of the block's sweep now, so that it starts during the driver's imports and planning."""
    ray = sys.modules.get("ray")
    if _prestarted_nodes.get(None) is not None or get_cluster_address() or (ray and ray.is_initialized()):
        yield
        return
    nodes = [LocalNode(fork_workers=True)]
    token = _prestarted_nodes.set(nodes)
    try:
        yield
    finally:
        _prestarted_nodes.reset(token)
        for node in nodes:
            node.close()


def acquire_sweep_node() -> LocalNode:
    """The prestarted node, or a new one. The caller closes it."""
    nodes = _prestarted_nodes.get([])
    return nodes.pop() if nodes else LocalNode(fork_workers=True)


def kill_process_tree(pid: int) -> None:
    """Kill the process and its descendants, except the calling process. A node has no state to save."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        processes = [process for process in (root, *root.children(recursive=True)) if process.pid != os.getpid()]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _create_environment(home: Path) -> dict[str, str]:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return get_proxy_bypass() | {
        "HOME": str(home),
        REAL_HOME_VARIABLE: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "DGTUNE_CACHE": str(get_cache_directory().absolute()),
        "HF_HOME": os.environ.get("HF_HOME") or str(user_cache / "huggingface"),
        "RAY_AUTH_TOKEN": get_auth_token(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Tune's actors have their own runtime environment, so prestarted workers would go unused.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        # By default glibc unmaps freed activations, and they cause page faults again in each step.
        "MALLOC_MMAP_THRESHOLD_": str(2**32),
        "MALLOC_TRIM_THRESHOLD_": str(2**32),
    }


def _read_log(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2 * _MAX_BYTES_PER_LOG))
        return _LOG_HEADER.sub("", get_last_lines(file.read(), _MAX_BYTES_PER_LOG).decode(errors="replace")).strip()
