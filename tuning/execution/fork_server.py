"""Forks Ray workers from one process that has imported PyTorch and Tune, so that no worker imports them."""

import gc
import json
import os
import signal
import socket
import traceback
from importlib import import_module
from typing import NoReturn

import numpy as np

from dgtune.execution import ray_compat


def start_fork_server(socket_path: str, private_descriptor: int) -> None:
    """Serve `worker_launcher` from a child process, which closes `private_descriptor`. Call it before Ray starts."""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(socket_path)
        server.listen(socket.SOMAXCONN)
        if os.fork() == 0:
            try:
                os.close(private_descriptor)
                _serve(server)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(1)


def _serve(server: socket.socket) -> NoReturn:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # Ray would set this before a worker imports PyTorch. Each trial sets its own thread count.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    gc.disable()
    import_module("dgtune.execution.trainable")
    # The collector then skips the imported objects, so their memory pages stay shared between workers.
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = server.accept()
        with connection:
            if os.fork() == 0:
                server.close()
                _run_worker(connection)


def _run_worker(connection: socket.socket) -> NoReturn:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # The raylet kills a worker's process group when the worker exits.
    os.setpgid(0, 0)
    np.random.seed()
    with connection.makefile("rb") as request:
        arguments, environment = json.loads(request.readline())
    os.environ.update(environment)
    ray_compat.run_worker(arguments)
    os._exit(0)
