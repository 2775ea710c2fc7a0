"""Opening a tracking store, and synchronizing a whole sweep to it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from dgtune.store.lease import Lease, LeaseHeldError, get_lease_owner
from dgtune.store.storage import StorageError
from dgtune.store.sweep import Sweep
from dgtune.tracking.address import TrackingAddress, TrackingError
from dgtune.tracking.client import create_client
from dgtune.tracking.database import prepare_database
from dgtune.tracking.experiment import get_experiment_name, iterate_sweep_runs
from dgtune.tracking.run_writer import StoredRun
from dgtune.tracking.synchronizer import MlflowSynchronizer
from dgtune.utils.errors import DgtuneError

LEASE_ROLE = "tracking"
_logger = logging.getLogger(__name__)


@contextmanager
def translate_errors(address: TrackingAddress) -> Iterator[None]:
    """Raise `TrackingError` for any error of a tracking store. Each store has its own exception types."""
    try:
        yield
    except DgtuneError:
        raise
    except Exception as error:
        raise TrackingError.from_cause(address, error) from error


def create_synchronizer(sweep: Sweep, address: TrackingAddress, notify: Callable[[str], object]) -> MlflowSynchronizer:
    """The caller holds the tracking lease."""
    if address.embedded_database is not None:
        prepare_database(address.embedded_database, notify)
    return MlflowSynchronizer(sweep, address)


def sync_sweep(sweep: Sweep, address: TrackingAddress, notify: Callable[[str], object] = _logger.warning) -> int:
    """Synchronize all records and the report, and return the number of changed runs.

    Raises:
        LeaseHeldError: The worker of a running sweep is synchronizing it.
        TrackingError: The tracking store failed.
    """
    with Lease(sweep.storage, LEASE_ROLE), translate_errors(address):
        synchronizer = create_synchronizer(sweep, address, notify)
        synchronizer.update_all(is_live=get_lease_owner(sweep.storage, "driver") is not None)
        synchronizer.attach_report()
        return synchronizer.changed_run_count


def sync_and_read_runs(
    sweep: Sweep, address: TrackingAddress, notify: Callable[[str], object] = _logger.warning
) -> tuple[str, dict[str, StoredRun]]:
    """Return the experiment's ID and the sweep's runs by key. A running or read-only sweep is not synchronized."""
    with suppress(LeaseHeldError, StorageError):
        sync_sweep(sweep, address, notify)
    if address.embedded_database is None or address.embedded_database.exists():
        with translate_errors(address):
            client = create_client(address)
            if (experiment := client.get_experiment_by_name(get_experiment_name(sweep.manifest))) is not None:
                runs = iterate_sweep_runs(client, experiment.experiment_id, sweep.manifest)
                return experiment.experiment_id, {key: StoredRun.from_entity(run) for key, run in runs}
    raise TrackingError(f"MLflow at {address} has no runs of {sweep.storage} yet: it is starting, or is read-only.")
