from dgtune.cli.options import Plugins, SweepDirectory
from dgtune.cli.terminal import create_error_console, show_progress
from dgtune.utils.text import format_count


def sync(directory: SweepDirectory, /, *, plugin: Plugins = ()) -> None:
    """Synchronize the records to MLflow: to MLFLOW_TRACKING_URI if it is set, or else to the sweep's database."""
    from dgtune.store.sweep import open_sweep
    from dgtune.tracking.address import get_tracking_address
    from dgtune.tracking.sync import sync_sweep
    from dgtune.utils.plugins import load_plugins

    load_plugins(plugin)
    sweep = open_sweep(directory)
    address = get_tracking_address(sweep)
    with show_progress():
        changed_run_count = sync_sweep(sweep, address, create_error_console().print)
    print(f"MLflow at {address} is up to date; {format_count(changed_run_count, 'run')} changed.")
