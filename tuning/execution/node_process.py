"""The process that owns a private Ray node. It prints the node's address and runs until its standard input closes."""

import json
import os
import shutil
import sys
from pathlib import Path

from dgtune.execution import ray_compat, worker_launcher
from dgtune.execution.fork_server import start_fork_server
from dgtune.execution.local_node import kill_process_tree
from dgtune.utils.hardware import get_cpu_count


def main() -> None:
    options = json.loads(sys.argv[1])
    directory = Path(options["directory"])
    # The driver reads end-of-file as a failed start, so no child process may inherit the pipe.
    address_pipe = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    launcher = None
    # On macOS, forking is unsafe once system frameworks are loaded.
    if options["fork_workers"] and sys.platform == "linux":
        os.environ[worker_launcher.SOCKET_VARIABLE] = str(directory / "fork.socket")
        start_fork_server(os.environ[worker_launcher.SOCKET_VARIABLE], address_pipe)
        launcher = worker_launcher.__file__
    try:
        address = ray_compat.start_head_node(directory, get_cpu_count(), launcher, options["forward_output"])
        os.write(address_pipe, f"{address}\n".encode())
        sys.stdin.read()
    except BrokenPipeError:
        pass
    finally:
        kill_process_tree(os.getpid())
    # Reached only if the driver died.
    shutil.rmtree(directory, ignore_errors=True)
    os._exit(0)
