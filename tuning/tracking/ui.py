"""An MLflow server on loopback, and links to a sweep's runs."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dgtune.rules import TRADITIONAL
from dgtune.store.sweep import Sweep
from dgtune.tracking.address import MLFLOW_SWITCHES, TrackingAddress
from dgtune.tracking.run_writer import StoredRun
from dgtune.tracking.runs import SWEEP_KEY, get_selection_key
from dgtune.tracking.views import LEADERBOARD_VIEW, format_link, get_view_links
from dgtune.utils.constants import DEFAULT_OBJECTIVE
from dgtune.utils.errors import DgtuneError, InputError
from dgtune.utils.redaction import redact

_DEFAULT_PORT = 5000
_START_TIMEOUT_SECONDS = 120


def get_links(base_url: str, sweep: Sweep, experiment_id: str, runs: dict[str, StoredRun]) -> dict[str, str]:
    """Return the URLs of the saved views, of a comparison of two rules and of the sweep's run, by title."""
    links = get_view_links(experiment_id)
    objective = sweep.manifest.search.objective
    rules = TRADITIONAL, DEFAULT_OBJECTIVE if objective == TRADITIONAL else objective
    for cell in sweep.cells:
        keys = [get_selection_key(sweep, cell, rule) for rule in rules]
        if all(key in runs for key in keys):
            run_ids, experiment_ids = json.dumps([runs[key].id for key in keys]), json.dumps([experiment_id])
            links[" beside ".join(rules)] = format_link("compare-runs", runs=run_ids, experiments=experiment_ids)
            break
    # The links of version 0.1 keep their line numbers in the output of `dgtune ui`.
    links[LEADERBOARD_VIEW] = links.pop(LEADERBOARD_VIEW)
    if SWEEP_KEY in runs:
        links["Summary"] = format_link(f"experiments/{experiment_id}/runs/{runs[SWEEP_KEY].id}")
    return {title: f"{base_url}/{link}" for title, link in links.items()}


@contextmanager
def serve_database(address: TrackingAddress, port: int | None) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Serve the database at `address` for the duration of the block. Yield the server's URL and its process."""
    port = _find_free_port(port)
    server_address = TrackingAddress(f"http://127.0.0.1:{port}")
    switches = {"MLFLOW_BACKEND_STORE_URI": address.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    if address.artifact_directory is not None:
        options += ["--default-artifact-root", address.artifact_directory.as_uri()]
    with tempfile.TemporaryFile() as log_file, tempfile.TemporaryDirectory() as working_directory:
        server = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *options],
            env=MLFLOW_SWITCHES | dict(os.environ) | switches,
            cwd=working_directory,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + _START_TIMEOUT_SECONDS
            while server_address.get_connection_error():
                if server.poll() is not None or time.monotonic() > deadline:
                    log_file.seek(0)
                    raise DgtuneError(f"The MLflow server did not start:\n{redact(log_file.read().decode())[-2000:]}")
                time.sleep(0.2)
            yield server_address.uri, server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _find_free_port(requested_port: int | None) -> int:
    for port in (_DEFAULT_PORT, 0) if requested_port is None else (requested_port,):
        with suppress(OSError, OverflowError), socket.create_server(("127.0.0.1", port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"Port {requested_port} is in use or not allowed. Choose another with --port.")
