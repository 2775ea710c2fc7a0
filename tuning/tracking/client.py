"""Creation of MLflow's client. MLflow is imported on first use, because the import takes two seconds."""

import os
import sqlite3
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from dgtune.tracking.address import TrackingAddress, apply_mlflow_switches
from dgtune.utils.errors import InputError

if TYPE_CHECKING:
    from mlflow import MlflowClient


def create_client(address: TrackingAddress) -> MlflowClient:
    is_databricks = address.uri.startswith("databricks")
    if is_databricks and not os.environ.get("MLFLOW_EXPERIMENT_NAME"):
        raise InputError("Databricks needs MLFLOW_EXPERIMENT_NAME to be an absolute path, such as /Shared/dgtune.")
    # The probe precedes the import, so that a dead server fails quickly.
    address.check_connection()
    address.exempt_from_proxy()
    apply_mlflow_switches()
    from mlflow import MlflowClient

    if address.embedded_database is not None:
        _disable_fsync(address.embedded_database.resolve())
    # On Databricks, MLflow's default registry is Unity Catalog, whose URI differs from the tracking URI.
    registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or (None if is_databricks else address.uri)
    return MlflowClient(address.uri, registry_uri=registry_uri)


@cache
def _disable_fsync(database: Path) -> None:
    """MLflow commits several transactions for each run, and a corrupt embedded database is rebuilt from the records."""
    from sqlalchemy import Engine, event

    @event.listens_for(Engine, "connect")
    def configure_connection(connection: object, _: object) -> None:
        if isinstance(connection, sqlite3.Connection):
            _, _, file_name = connection.execute("PRAGMA database_list").fetchone()
            if Path(file_name) == database:
                connection.execute("PRAGMA synchronous = OFF")
