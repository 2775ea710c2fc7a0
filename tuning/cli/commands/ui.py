import signal
import sys
import webbrowser
from contextlib import ExitStack, suppress
from typing import Annotated

from cyclopts import Parameter

from dgtune.cli.options import Plugins, SweepDirectory
from dgtune.cli.terminal import create_error_console, show_progress
from dgtune.utils import progress
from dgtune.utils.errors import DgtuneError


def ui(
    directory: SweepDirectory,
    /,
    *,
    port: Annotated[int | None, Parameter(help="Default: 5000, or any free port.")] = None,
    browser: Annotated[bool, Parameter(help="Open the first link, when run in a terminal.")] = True,
    plugin: Plugins = (),
) -> None:
    """Open the MLflow UI on a sweep's runs. Without a tracking server, serve them on loopback until Ctrl-C."""
    from dgtune.store.sweep import open_sweep
    from dgtune.tracking.address import get_tracking_address
    from dgtune.tracking.experiment import get_experiment_name
    from dgtune.tracking.sync import sync_and_read_runs
    from dgtune.tracking.ui import get_links, serve_database
    from dgtune.utils.plugins import load_plugins

    load_plugins(plugin)
    sweep, console = open_sweep(directory), create_error_console()
    address = get_tracking_address(sweep)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    with show_progress(), ExitStack() as stack:
        experiment_id, runs = sync_and_read_runs(sweep, address, console.print)
        if address.is_server:
            base_url, server = address.base_url, None
        elif address.is_database:
            with progress.start_task("Starting the MLflow server", 0):
                base_url, server = stack.enter_context(serve_database(address, port))
        else:
            print(f"The runs are in the experiment {get_experiment_name(sweep.manifest)!r} at {address}.")
            return
        links = get_links(base_url, sweep, experiment_id, runs)
        for title, link in links.items():
            print(f"{title}: {link}", flush=True)
        if browser and sys.stdout.isatty():
            webbrowser.open(next(iter(links.values())))
        if server is not None:
            console.print("To compare two runs, select them and press Compare. Ctrl-C stops the server.")
            with suppress(KeyboardInterrupt):
                raise DgtuneError(f"The MLflow server exited with status {server.wait()}.")
